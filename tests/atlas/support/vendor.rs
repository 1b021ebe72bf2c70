//! A loopback server that speaks both protocols, records what it is sent, and fails to order.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{PATIENCE, wait_until};

#[derive(Clone, Debug)]
pub struct Seen {
    pub head: String,
    pub body: Value,
    pub model: String,
    /// The last message from the user that is not a tool's result.
    pub prompt: String,
    /// The prompt's first word, by which tests name their nodes.
    pub tag: String,
    /// How many requests with this tag and model came before.
    pub nth: usize,
}

impl Seen {
    pub fn is_anthropic(&self) -> bool {
        self.head.lines().next().unwrap().contains("/v1/messages")
    }

    pub fn is_codex(&self) -> bool {
        self.body["input"].as_array().is_some_and(|items| items.iter().any(|item| item["role"] == "developer"))
    }

    /// Has the agent that sent this run a line in its shell.
    #[cfg(unix)]
    pub fn shell(&self, line: impl ToString) -> Reply {
        if self.is_codex() {
            Reply::tool("exec_command", json!({"cmd": line.to_string(), "yield_time_ms": 30_000}))
        } else {
            Reply::tool("Bash", json!({"command": line.to_string()}))
        }
    }

    /// The body without the `messages` that this server adds to a request on the Responses API.
    pub fn as_sent(&self) -> Value {
        let mut body = self.body.clone();
        if body.get("input").is_some() {
            body.as_object_mut().unwrap().remove("messages");
        }
        body
    }

    /// How many replies an agent has had so far.
    pub fn turn(&self) -> usize {
        self.body["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "assistant").count()
    }

    /// The result of each tool call so far, on either protocol.
    pub fn tool_results(&self) -> Vec<String> {
        let messages = self.body["messages"].as_array().unwrap().iter();
        let parts = messages
            .flat_map(|message| message["content"].as_array().map_or(vec![message], |blocks| blocks.iter().collect()));
        parts
            .filter(|part| part["role"] == "tool" || part["type"] == "tool_result")
            .map(|part| super::text(&part["content"]).to_owned())
            .collect()
    }

    /// The text of one of the prompt's inputs.
    pub fn input(&self, name: &str) -> &str {
        let after = self
            .prompt
            .split_once(&format!("===== {name} "))
            .unwrap_or_else(|| panic!("no {name} in {}", self.prompt))
            .1;
        after.split_once('\n').unwrap().1.split_once("\n===== end of ").unwrap().0
    }

    pub fn done(&self) -> Reply {
        Reply::text(format!("{} done", self.tag))
    }
}

/// Holds replies back until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<AtomicBool>);

impl Gate {
    pub fn open(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_open(&self) -> bool {
        self.0.load(SeqCst)
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    text: String,
    tool: Option<(&'static str, Value)>,
    reasoning: Option<String>,
    finish: Option<Value>,
    usage: Option<Value>,
    /// The status, further headers, and the body.
    raw: Option<(u16, String, String)>,
    delay: Duration,
    gate: Option<Gate>,
}

impl Reply {
    pub fn text(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    pub fn tool(name: &'static str, input: Value) -> Self {
        Self { tool: Some((name, input)), ..Self::text("Working.") }
    }

    pub fn raw(status: u16, headers: &str, body: impl ToString) -> Self {
        Self { raw: Some((status, headers.to_owned(), body.to_string())), ..Self::default() }
    }

    pub fn error(status: u16, message: &str) -> Self {
        Self::raw(status, "Retry-After: 0\r\n", json!({"error": {"message": message}}))
    }

    pub fn stream(events: &str) -> Self {
        Self::raw(200, "Content-Type: text/event-stream\r\n", events)
    }

    pub fn reasoning(self, reasoning: &str) -> Self {
        Self { reasoning: Some(reasoning.to_owned()), ..self }
    }

    pub fn finish(self, reason: impl Into<Value>) -> Self {
        Self { finish: Some(reason.into()), ..self }
    }

    pub fn usage(self, usage: Value) -> Self {
        Self { usage: Some(usage), ..self }
    }

    pub fn tokens(self, input: u64, output: u64) -> Self {
        self.usage(json!({"prompt_tokens": input, "completion_tokens": output}))
    }

    pub fn after_ms(self, milliseconds: u64) -> Self {
        Self { delay: Duration::from_millis(milliseconds), ..self }
    }

    /// Sends keep-alives until the gate opens.
    pub fn held_by(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    pub fn never() -> Self {
        Self::default().held_by(&Gate::default())
    }

    fn for_codex(&self, seen: &Seen, counted: &Value) -> String {
        let usage = self.usage.as_ref().unwrap_or(counted);
        let (input, output) = (usage["prompt_tokens"].as_u64().unwrap(), usage["completion_tokens"].as_u64().unwrap());
        let said =
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": self.text}]});
        let call = self.tool.as_ref().map(|(name, input)| {
            json!({"type": "function_call", "call_id": format!("c{}", seen.nth), "name": name, "arguments": input.to_string()})
        });
        let items =
            [said].into_iter().chain(call).map(|item| json!({"type": "response.output_item.done", "item": item}));
        let mut response = json!({"id": "r", "usage": {"input_tokens": input, "output_tokens": output, "total_tokens": input + output}});
        response["incomplete_details"] = json!(self.finish.as_ref().map(|reason| json!({"reason": reason})));
        let end = json!({"type": if self.finish.is_some() { "response.incomplete" } else { "response.completed" }, "response": response});
        items.chain([end]).map(|event| format!("data: {event}\n\n")).collect()
    }

    fn send(self, seen: &Seen, socket: &mut TcpStream) -> io::Result<()> {
        std::thread::sleep(self.delay);
        let is_held = || self.gate.as_ref().is_some_and(|gate| !gate.0.load(SeqCst));
        if let Some((status, headers, body)) = &self.raw {
            while is_held() {
                std::thread::sleep(Duration::from_millis(5));
            }
            return write!(socket, "HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}\r\n{body}");
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: text/event-stream\r\n\r\n")?;
        while is_held() {
            socket.write_all(b": keep-alive\n\n")?;
            std::thread::sleep(Duration::from_millis(5));
        }
        let (start, rest) = self.text.split_at(self.text.floor_char_boundary(self.text.len() / 2));
        let counted =
            json!({"prompt_tokens": seen.prompt.len().div_ceil(4), "completion_tokens": self.text.len().div_ceil(4)});
        if seen.is_codex() {
            return socket.write_all(self.for_codex(seen, &counted).as_bytes());
        }
        if seen.is_anthropic() {
            let usage = self.usage.as_ref().unwrap_or(&counted);
            let delta = |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}});
            let opening = json!({"input_tokens": usage["prompt_tokens"], "output_tokens": 1});
            let message = json!({"id": format!("m{}", seen.nth), "type": "message", "role": "assistant", "model": seen.model, "content": [], "usage": opening});
            let stop = json!({"stop_reason": self.finish.clone().unwrap_or(if self.tool.is_some() { "tool_use" } else { "end_turn" }.into())});
            let mut events = vec![
                json!({"type": "message_start", "message": message}),
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
                delta(start),
                delta(rest),
                json!({"type": "content_block_stop", "index": 0}),
                json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage["completion_tokens"]}}),
                json!({"type": "message_stop"}),
            ];
            if let Some((name, input)) = &self.tool {
                let block = json!({"type": "tool_use", "id": format!("toolu_{}", seen.nth), "name": name, "input": {}});
                let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
                events.splice(
                    5..5,
                    [
                        json!({"type": "content_block_start", "index": 1, "content_block": block}),
                        json!({"type": "content_block_delta", "index": 1, "delta": delta}),
                        json!({"type": "content_block_stop", "index": 1}),
                    ],
                );
            }
            if let Some(reasoning) = &self.reasoning {
                events
                    .iter_mut()
                    .filter_map(|event| event.get_mut("index"))
                    .for_each(|index| *index = json!(index.as_u64().unwrap() + 1));
                let delta = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
                let block = [
                    json!({"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
                    delta(json!({"type": "thinking_delta", "thinking": reasoning})),
                    delta(json!({"type": "signature_delta", "signature": "signed"})),
                    json!({"type": "content_block_stop", "index": 0}),
                ];
                events.splice(1..1, block);
            }
            let events =
                events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
            return socket.write_all(events.collect::<String>().as_bytes());
        }
        let call = |part: fn(&Seen, &str, String) -> Value| {
            self.tool.as_ref().map(|(name, input)| [part(seen, name, input.to_string())])
        };
        let opening = call(
            |seen, name, input| json!({"index": 0, "id": format!("call_{}", seen.nth), "type": "function", "function": {"name": name, "arguments": input[..1]}}),
        );
        let closing = call(|_, _, input| json!({"index": 0, "function": {"arguments": input[1..]}}));
        let finish = self.finish.unwrap_or(if self.tool.is_some() { "tool_calls" } else { "stop" }.into());
        let chunks = [
            json!({"choices": [{"delta": {"role": "assistant", "content": start, "reasoning_content": self.reasoning, "tool_calls": opening}}]}),
            json!({"choices": [{"delta": {"content": rest, "tool_calls": closing}, "finish_reason": finish}]}),
            json!({"choices": [], "usage": self.usage.unwrap_or(counted)}),
        ];
        socket.write_all((chunks.map(|chunk| format!("data: {chunk}\n\n")).concat() + "data: [DONE]\n\n").as_bytes())
    }
}

#[derive(Default)]
struct Record {
    seen: Mutex<Vec<Seen>>,
    connections: AtomicUsize,
    hung_up: AtomicUsize,
}

pub struct Vendor {
    pub url: String,
    record: Arc<Record>,
}

impl Vendor {
    pub fn start(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let vendor = Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), record: Arc::default() };
        let (record, script) = (Arc::downgrade(&vendor.record), Arc::new(script));
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (Some(record), script) = (record.upgrade(), script.clone()) else { return };
                record.connections.fetch_add(1, SeqCst);
                std::thread::spawn(move || {
                    if let Some(seen) = receive(&socket, &record)
                        && script(&seen).send(&seen, &mut socket).is_err()
                    {
                        record.hung_up.fetch_add(1, SeqCst);
                    }
                    record.connections.fetch_sub(1, SeqCst);
                });
            }
        });
        vendor
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.record.seen.lock().unwrap().clone()
    }

    /// What was seen, which is then forgotten. It first lets requests from a killed process arrive.
    pub fn take(&self) -> Vec<Seen> {
        let address = self.url.trim_start_matches("http://").trim_end_matches("/v1");
        // Connections are accepted in order, so once this one is closed the earlier ones are counted.
        let mut probe = TcpStream::connect(address).unwrap();
        probe.shutdown(std::net::Shutdown::Write).and_then(|()| probe.read_to_end(&mut Vec::new())).unwrap();
        wait_until("the vendor is idle", || self.record.connections.load(SeqCst) == 0);
        std::mem::take(&mut self.record.seen.lock().unwrap())
    }

    pub fn tags(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.tag).collect()
    }

    pub fn models(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.model).collect()
    }

    pub fn prompts(&self, tag: &str) -> Vec<String> {
        self.seen().into_iter().filter(|seen| seen.tag == tag).map(|seen| seen.prompt).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, tag: &str) {
        wait_until(&format!("the vendor is asked for {tag}"), || !self.prompts(tag).is_empty());
    }

    /// How many replies found their client gone.
    pub fn hung_up(&self) -> usize {
        self.record.hung_up.load(SeqCst)
    }
}

fn receive(socket: &TcpStream, record: &Record) -> Option<Seen> {
    if cfg!(windows) {
        // Wine never closes the connection of a client that was killed while it was sending.
        socket.set_read_timeout(Some(PATIENCE / 6)).ok()?;
    }
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    if head.starts_with("GET /v1/models") {
        let list = json!({"data": [{"id": "listed-1"}, {"id": "listed-2"}]});
        return write!(reader.get_mut(), "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{list}").ok().and(None);
    }
    let (is_search, length) = (
        head.split(' ').nth(1)?.contains("/search"),
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()),
    );
    let length = length.or(is_search.then_some(0))?;
    let mut body = vec![0; length];
    reader.read_exact(&mut body).ok()?;
    let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
    if is_search {
        let address = url::Url::parse(&format!("http://vendor{}", head.split(' ').nth(1)?)).ok()?;
        let query = address
            .query_pairs()
            .find(|(name, _)| name == "q")
            .map_or(body["query"].clone(), |(_, query)| json!(query));
        (body["model"], body["messages"]) = (json!("search"), json!([{"role": "user", "content": query}]));
    }
    if head.split(' ').nth(1)?.ends_with("/responses") {
        body["messages"] = body["input"].clone();
    } else if body["input"].is_array() {
        body["messages"] = json!([{"role": "user", "content": "embed"}]);
    }
    let content = &body["messages"]
        .as_array()?
        .iter()
        .rfind(|message| message["role"] == "user" && message["content"][0]["type"] != "tool_result")?["content"];
    let prompt = content.as_str().or_else(|| content.as_array()?.last()?["text"].as_str())?.to_owned();
    let model = body["model"].as_str()?.to_owned();
    let tag = prompt.split_whitespace().next()?.to_owned();
    let mut all = record.seen.lock().unwrap();
    let nth = all.iter().filter(|earlier| earlier.tag == tag && earlier.model == model).count();
    all.push(Seen { head, body, model, prompt, tag, nth });
    all.last().cloned()
}
