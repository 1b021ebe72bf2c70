//! Gathering a reply from a 200 response.

use std::pin::pin;

use atlas_provider_sdk::{
    Activity, Billing, Failure, FailureCode, Observer, REPLY_BYTES_MAX, Reply, Stop, ToolCall, Usage, describe_error,
};
use futures_util::{Stream, StreamExt, stream};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use sse_stream::SseByteStream;

use crate::error;

/// Each token travels in a few hundred bytes of framing, so the wire is allowed more than the text.
const WIRE_BYTES_MAX: usize = 16 * REPLY_BYTES_MAX;
/// What each tool call counts for against the size of a reply, which so holds about a thousand at most.
const CALL_BYTES_LEAST: usize = 16 * 1024;
const BAD_BODY_BYTES_KEPT: usize = 16 * 1024;
const COMPLETE: [&str; 4] = ["stop", "eos", "end_turn", "stop_sequence"];

/// A protocol's way of reading one JSON message.
pub(crate) type Take = fn(&mut Gathered, &Value);

pub(crate) async fn read_reply(mut response: Response, take: Take, observer: Observer<'_>) -> Result<Reply, Failure> {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    if content_type.is_some_and(|value| value.to_lowercase().contains("text/event-stream")) {
        return read_events(response.bytes_stream(), take, observer).await;
    }
    // Some servers ignore `stream` and answer in one piece; others mislabel their stream.
    read_whole(&read_body(&mut response, 2 * REPLY_BYTES_MAX).await?, take, observer).await
}

pub(crate) async fn read_whole(body: &[u8], take: Take, observer: Observer<'_>) -> Result<Reply, Failure> {
    if [&b"data:"[..], b"event:", b":"].iter().any(|field| body.trim_ascii_start().starts_with(field)) {
        return read_events(stream::iter([Ok::<_, std::io::Error>(body.to_vec())]), take, observer).await;
    }
    let mut gathered = Gathered::default();
    let result = gathered.take(take, &String::from_utf8_lossy(body));
    gathered.ended = true;
    gathered.finish(result).map_err(|failure| with_body(failure, &String::from_utf8_lossy(body)))
}

/// Keeps the start of a response that made no sense, so that a person can see what came.
fn with_body(mut failure: Failure, body: &str) -> Failure {
    if failure.code == FailureCode::BadResponse {
        failure.body = Some(body[..body.floor_char_boundary(BAD_BODY_BYTES_KEPT)].to_owned().into());
    }
    failure
}

pub(crate) async fn read_body(response: &mut Response, bytes_max: usize) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(error::from_transport)? {
        body.extend_from_slice(&chunk);
        if body.len() > bytes_max {
            return Err(too_large());
        }
    }
    Ok(body)
}

async fn read_events<B: AsRef<[u8]>, E: std::error::Error>(
    bytes: impl Stream<Item = Result<B, E>>,
    take: Take,
    observer: Observer<'_>,
) -> Result<Reply, Failure> {
    let mut wire_bytes = 0;
    let bytes = bytes.map(|chunk| {
        let chunk = chunk.map_err(|error| cut(describe_error(&error)))?;
        wire_bytes += chunk.as_ref().len();
        if wire_bytes > WIRE_BYTES_MAX { Err(too_large()) } else { Ok(chunk.as_ref().to_vec()) }
    });
    // The parser drops a last event that lacks its blank line, which is how some servers end.
    let bytes = bytes.chain(stream::iter([Ok(b"\n\n".to_vec())]));
    let mut events = pin!(SseByteStream::new(bytes.map(|chunk| chunk.map(std::io::Cursor::new))));

    let mut gathered = Gathered::default();
    let mut result = Ok(());
    while result.is_ok() && !gathered.ended {
        result = match events.next().await {
            None => break,
            Some(Ok(event)) => gathered.take_event(take, event.data.as_deref().unwrap_or_default()),
            Some(Err(sse_stream::Error::Body(error))) => match error.downcast::<Failure>() {
                Ok(failure) => Err(*failure),
                Err(error) => Err(cut(error.to_string())),
            },
            Some(Err(error)) => Err(bad(error.to_string())),
        };
        observer(Activity::Receiving { bytes: gathered.bytes() as u64 });
    }
    gathered.finish(result)
}

#[derive(Default)]
pub(crate) struct Gathered {
    pub text: String,
    pub reasoning: String,
    pub refusal: String,
    pub reasoning_blocks: Vec<Value>,
    /// Under the protocol's own key: what it needs to send this reply back as it came.
    pub verbatim: Value,
    /// Each with the index that the stream gave it.
    calls: Vec<(Option<u64>, ToolCall)>,
    /// Of calls and signatures.
    other_bytes: usize,
    kept_bytes: usize,
    finish_reason: Option<String>,
    pub usage: Option<Usage>,
    /// For a protocol that spreads its usage over several events.
    pub counts: Value,
    pub saw_message: bool,
    pub saw_thinking: bool,
    pub ended: bool,
}

impl Gathered {
    /// A later `stop` must not hide an earlier `length`.
    pub fn stop_for(&mut self, reason: &Value) {
        if let Some(reason) = reason.as_str().filter(|reason| !reason.is_empty())
            && self.finish_reason.as_deref().is_none_or(|earlier| COMPLETE.contains(&earlier))
        {
            self.finish_reason = Some(reason.to_owned());
        }
    }

    /// A piece of a tool call. Some servers give every call the index 0, or none, so a new id also begins a new call.
    pub fn take_call(&mut self, index: &Value, id: &Value, name: &Value, arguments: &Value) {
        let index = index.as_u64();
        let id = id.as_str().unwrap_or_default();
        let name = name.as_str().unwrap_or_default();
        let is_same = |(other, call): &(Option<u64>, ToolCall)| {
            *other == index && if id.is_empty() { name.is_empty() || index.is_some() } else { call.id == id }
        };
        let place = match self.calls.iter().rposition(is_same) {
            Some(place) => place,
            // The arguments of a tool that the vendor runs itself.
            None if id.is_empty() && name.is_empty() => return,
            None => {
                self.calls.push((index, ToolCall::default()));
                self.other_bytes += CALL_BYTES_LEAST;
                self.calls.len() - 1
            }
        };
        let call = &mut self.calls[place].1;
        for (field, given) in
            [(&mut call.id, id), (&mut call.name, name)].into_iter().filter(|(field, _)| field.is_empty())
        {
            field.push_str(given);
        }
        let piece = match arguments {
            Value::String(piece) => piece.clone(),
            Value::Object(whole) if !whole.is_empty() => arguments.to_string(),
            _ => String::new(),
        };
        self.other_bytes += id.len() + name.len() + piece.len();
        call.arguments.push_str(&piece);
    }

    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// Adds to a list in `verbatim`.
    pub fn keep(&mut self, list: &str, item: Value) {
        self.kept_bytes += item.to_string().len();
        match &mut self.verbatim[list] {
            Value::Array(items) => items.push(item),
            absent => *absent = Value::Array(vec![item]),
        }
    }

    /// Adds text to a field of the newest item of such a list.
    pub fn extend_kept(&mut self, list: &str, field: &str, piece: &Value) {
        let newest = self.verbatim.get_mut(list).and_then(|items| items.as_array_mut()?.last_mut()?.as_object_mut());
        if let Some((item, piece)) = newest.zip(piece.as_str()) {
            self.kept_bytes += piece.len();
            match item.entry(field).or_insert(Value::Null) {
                Value::String(text) => text.push_str(piece),
                absent => *absent = piece.into(),
            }
        }
    }

    pub fn extend_block(&mut self, field: &str, piece: &Value) {
        if let (Some(Value::Object(block)), Some(piece)) = (self.reasoning_blocks.last_mut(), piece.as_str())
            && let Value::String(text) = block.entry(field).or_insert("".into())
        {
            text.push_str(piece);
            self.other_bytes += if field == "signature" { piece.len() } else { 0 };
        }
    }

    fn bytes(&self) -> usize {
        self.text.len() + self.reasoning.len() + self.refusal.len() + self.other_bytes
    }

    fn take_event(&mut self, take: Take, data: &str) -> Result<(), Failure> {
        match data.trim() {
            "[DONE]" => {
                self.ended = true;
                Ok(())
            }
            // Keep-alives: empty data, or a comment sent as data.
            data if data.is_empty() || data.starts_with(':') => Ok(()),
            data => self.take(take, data).map_err(|failure| with_body(failure, data)),
        }
    }

    fn take(&mut self, take: Take, json: &str) -> Result<(), Failure> {
        let chunk: Value = serde_json::from_str(json).map_err(|error| {
            if error.is_eof() && !json.trim().is_empty() {
                cut("the response ended in the middle of a message")
            } else {
                bad(format!("the response is not JSON ({error}); check the provider's base URL"))
            }
        })?;
        take(self, &chunk);
        let errors = [&chunk["error"], &chunk["choices"][0]["error"], &chunk["response"]["error"]];
        if let Some(error) =
            errors.into_iter().find(|error| !error.is_null()).or((chunk["type"] == "error").then_some(&chunk))
        {
            return Err(error::from_object(error, self.bytes() > 0 || self.saw_thinking));
        }
        // What is kept holds the text again, and its framing.
        let is_too_large = self.bytes() > REPLY_BYTES_MAX || self.kept_bytes > 2 * REPLY_BYTES_MAX;
        if is_too_large { Err(too_large()) } else { Ok(()) }
    }

    fn finish(self, result: Result<(), Failure>) -> Result<Reply, Failure> {
        // Either mark proves that the server got to the end: Ollama has sent no finish reason on
        // good replies, and other servers send no `[DONE]`.
        let result = result.and_then(|()| match (&self.finish_reason, self.ended) {
            (None, false) => Err(cut("the stream closed with no finish reason and no end marker")),
            (None, true) if !self.saw_message => {
                Err(bad("the response holds no message; check the provider's base URL"))
            }
            _ => Ok(()),
        });
        if let Err(mut failure) = result {
            // Some servers send running counts, which are the bill only once generation is over.
            if failure.billing != Billing::Free {
                failure.billing = self.usage.filter(|_| self.finish_reason.is_some()).into();
            }
            if self.text.len() <= REPLY_BYTES_MAX {
                failure.partial_text = self.text;
            }
            return Err(failure);
        }
        let mut reply = Reply::default();
        reply.stop = match self.finish_reason.as_deref() {
            _ if !self.refusal.is_empty() => Stop::Refused(self.refusal),
            None => Stop::Complete,
            Some(reason) if COMPLETE.contains(&reason) => Stop::Complete,
            Some("tool_calls" | "tool_use") if !self.calls.is_empty() => Stop::Complete,
            Some("length" | "max_tokens" | "model_length" | "model_context_window_exceeded" | "max_output_tokens") => {
                Stop::Length
            }
            Some(reason @ ("content_filter" | "refusal")) => Stop::Refused(reason.to_owned()),
            Some(reason) => Stop::Other(reason.to_owned()),
        };
        reply.text = self.text;
        reply.hidden_reasoning = self.saw_thinking && self.reasoning.is_empty();
        reply.reasoning = self.reasoning;
        reply.usage = self.usage;
        reply.tool_calls = self.calls.into_iter().map(|(_, call)| call).collect();
        reply.verbatim = Some(self.verbatim).filter(|kept| !kept.is_null() && !reply.tool_calls.is_empty());
        reply.reasoning_blocks = self.reasoning_blocks;
        Ok(reply)
    }
}

fn cut(reason: impl Into<String>) -> Failure {
    Failure::new(FailureCode::StreamCut, Billing::Unknown, reason)
}

pub(crate) fn bad(reason: impl Into<String>) -> Failure {
    Failure::new(FailureCode::BadResponse, Billing::Unknown, reason)
}

fn too_large() -> Failure {
    bad(format!("the reply is larger than {} MiB", REPLY_BYTES_MAX >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"你好 \"}}]}\n\n";
    const STOP: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"world\"},\"finish_reason\":\"stop\"}]}\n\n";
    const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":7,\"completion_tokens\":2}}\n\n";
    const DONE: &str = "data: [DONE]\n\n";

    async fn read(chunks: &[&[u8]]) -> Result<Reply, Failure> {
        read_events(stream::iter(chunks.iter().map(Ok::<_, std::io::Error>)), crate::openai::take, &|_| {}).await
    }

    #[tokio::test]
    async fn keep_alives_and_any_split_give_the_same_text() {
        let wire = format!(": keep-alive\n\n\n{TEXT}data:\n\ndata: : keepalive\n\n{STOP}{USAGE}{DONE}");
        for wire in [wire.replace('\n', "\r\n"), wire] {
            for at in 0..=wire.len() {
                let (head, tail) = wire.as_bytes().split_at(at);
                let reply = read(&[head, tail]).await.unwrap();
                assert_eq!(reply.text, "你好 world", "split at {at}");
                assert_eq!(reply.usage, Some(Usage::new(7, 2)));
            }
        }
    }

    #[tokio::test]
    async fn no_cut_before_the_finish_reason_passes_for_a_reply() {
        let wire = format!("{TEXT}{STOP}");
        for length in 0..wire.trim_end().len() {
            let result = read(&[&wire.as_bytes()[..length]]).await;
            assert_eq!(result.unwrap_err().billing, Billing::Unknown, "cut at {length}");
        }
    }

    #[tokio::test]
    async fn an_overload_is_free_only_before_the_reply_begins() {
        let overload = "data: {\"error\":{\"type\":\"overloaded_error\"}}\n\n";
        for (wire, billing) in [(overload.to_owned(), Billing::Free), (format!("{TEXT}{overload}"), Billing::Unknown)] {
            let failure = read(&[wire.as_bytes()]).await.unwrap_err();
            assert_eq!((failure.code, failure.billing), (FailureCode::Unavailable, billing));
        }
    }

    #[tokio::test]
    async fn either_end_mark_is_enough() {
        for wire in [format!("{TEXT}{USAGE}data: [DONE]"), format!("{TEXT}{STOP}")] {
            assert_eq!(read(&[wire.as_bytes()]).await.unwrap().stop, Stop::Complete);
        }
    }

    #[tokio::test]
    async fn an_error_in_the_stream_fails_and_keeps_what_came() {
        let wire = format!("{TEXT}data: {{\"error\":{{\"code\":402,\"message\":\"no credit\"}}}}\n\n{DONE}");
        let failure = read(&[wire.as_bytes()]).await.unwrap_err();
        assert_eq!((failure.code, failure.partial_text.as_str()), (FailureCode::OutOfCredit, "你好 "));
    }
}
