//! The behaviour that every HTTP module must have, on each protocol that it speaks.
//!
//! `recordings/` holds what llama.cpp (build 9222) and Ollama 0.24.0 really sent, running SmolLM2-135M.

mod server;
pub mod strict;
mod wire;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use atlas_provider_sdk::{
    Activity, Billing, Connection, Failure, FailureCode, Message, Module, Provider, REPLY_BYTES_MAX, Reply, Request,
    Role, Stop, Transport,
};
use serde_json::json;

use crate::server::{Received, Response, Server};
use crate::wire::{REASONING, TEXT};

const KEY: &str = "sk-conformance";
const PROMPT: &str = "Say \"hi\"\\n\n\u{0}中文";
/// Only so that a module which hangs fails.
const PATIENCE: Duration = Duration::from_secs(120);

/// Ollama's answer to a prompt of about 2,000 tokens with a context of 512: HTTP 200, `stop`, and a count of 512.
pub const OLLAMA_CUT_PROMPT: &str = include_str!("../recordings/ollama-cut-prompt.sse");

/// Serves the strict mocks on a loopback port until the runtime ends, and returns the address.
pub async fn serve_strict() -> String {
    let respond = |received: &Received| {
        let strict::Answer { status, content_type, body } = strict::answer(&received.head, &received.body);
        Response::new(status, &format!("Content-Type: {content_type}\r\n"), body)
    };
    Server::answering(1, respond).await.url
}

/// As `serve_strict`, for an account that keeps a cache, batches and a bill. It needs a runtime with several threads.
pub async fn serve_account() -> String {
    let account = strict::account::Account::default();
    let respond = move |received: &Received| {
        let answer = || account.answer(&received.head, &received.text);
        let strict::Answer { status, content_type, body } = tokio::task::block_in_place(answer);
        Response::new(status, &format!("Content-Type: {content_type}\r\n"), body)
    };
    Server::answering(1, respond).await.url
}

/// Panics at the first rule that the module breaks.
pub async fn check(module: &dyn Module, transport: Transport) {
    let suite = Suite { module, transport };
    let all = async {
        suite.sends_one_whole_request().await;
        suite.reads_a_reply_however_it_arrives().await;
        suite.reports_why_the_model_stopped().await;
        suite.never_passes_a_broken_response_for_a_reply().await;
        suite.classifies_errors_by_body_and_status().await;
        suite.follows_no_redirect().await;
        suite.calls_at_once_and_hangs_up_when_dropped().await;
        suite.lists_models().await;
        suite.reads_real_servers().await;
    };
    tokio::time::timeout(PATIENCE, all).await.expect("the module hangs");
}

struct Suite<'a> {
    module: &'a dyn Module,
    transport: Transport,
}

fn request() -> Request {
    let mut request = Request::default();
    request.model = "some/model:7b".to_owned();
    request.system = Some("Be brief.".to_owned());
    request.messages = vec![Message::new(Role::User, PROMPT)];
    request.max_output_tokens = 77;
    request
}

impl Suite<'_> {
    fn either<T>(&self, openai: T, anthropic: T) -> T {
        if self.transport == Transport::Openai { openai } else { anthropic }
    }

    fn good(&self) -> Vec<String> {
        wire::events(self.transport, self.either("stop", "end_turn"))
    }

    fn connect(&self, url: &str) -> std::sync::Arc<dyn Provider> {
        let mut connection = Connection::default();
        *self.either(&mut connection.openai_base_url, &mut connection.anthropic_base_url) =
            Some(format!("{url}/base/"));
        connection.key = Some(KEY.to_owned());
        connection.transport = self.transport;
        self.module.connect(connection).expect("it connects")
    }

    /// Whatever the response, there must have been exactly one request.
    async fn call(&self, response: Response) -> Result<Reply, Failure> {
        let server = Server::start(response).await;
        let result = self.connect(&server.url).call(&request(), &|_| {}).await;
        assert_eq!(server.received().len(), 1, "a provider never retries");
        result
    }

    async fn sends_one_whole_request(&self) {
        let server = Server::start(Response::events(self.good().concat())).await;
        self.connect(&server.url).call(&request(), &|_| {}).await.expect("a good reply");
        let head = &server.received()[0].head;
        let body = &server.received()[0].body;
        assert!(head.starts_with(self.either("post /base/chat/completions ", "post /base/v1/messages ")), "{head}");
        let bearer = format!("authorization: bearer {KEY}");
        let own = format!("x-api-key: {KEY}");
        assert!(head.contains(self.either(&bearer, &own)) && head.matches(KEY).count() == 1, "{head}");
        assert_eq!(head.contains("anthropic-version: "), self.transport == Transport::Anthropic);
        let caps: Vec<_> = ["max_tokens", "max_completion_tokens"].iter().filter_map(|field| body.get(field)).collect();
        assert_eq!((caps, &body["model"], &body["stream"]), (vec![&json!(77)], &json!("some/model:7b"), &json!(true)));
        assert_eq!(self.either(&body["messages"][0]["content"], &body["system"]), "Be brief.");
        assert_eq!(body["messages"][self.either(1, 0)], json!({"role": "user", "content": PROMPT}));
        for unasked in ["temperature", "seed", "thinking", "reasoning_effort", "response_format", "output_config"] {
            assert_eq!(body.get(unasked), None, "{unasked}");
        }
    }

    async fn reads_a_reply_however_it_arrives(&self) {
        let padded =
            format!("\n\n: keep-alive\n\n{}", self.good().join(": keep-alive\n\ndata:\n\ndata: : keepalive\n\n"));
        for response in [
            Response { in_pieces: true, ..Response::events(&padded) },
            Response { hangs: true, ..Response::events(padded.replace('\n', "\r\n")) },
            Response::new(200, "Content-Type: application/json\r\n", &padded),
        ] {
            let reply = self.call(response).await.expect("a good reply");
            assert_eq!((&*reply.text, &*reply.reasoning, &reply.stop), (TEXT, REASONING, &Stop::Complete));
            let usage = reply.usage.expect("usage");
            assert_eq!(
                [usage.input_tokens, usage.cached_input_tokens, usage.output_tokens, usage.reasoning_tokens],
                [1000, 900, 50, 30]
            );
        }
        let reply = self
            .call(Response::new(200, "", format!("\n\n{}", wire::whole(self.transport))))
            .await
            .expect("a whole reply");
        assert_eq!((&*reply.text, reply.usage.map(|usage| usage.output_tokens)), (TEXT, Some(2)));
    }

    async fn reports_why_the_model_stopped(&self) {
        let stop = async |word| {
            self.call(Response::events(wire::events(self.transport, word).concat())).await.expect("a reply").stop
        };
        assert_eq!(stop(self.either("length", "max_tokens")).await, Stop::Length);
        assert_eq!(stop(self.either("model_length", "model_context_window_exceeded")).await, Stop::Length);
        assert!(matches!(stop(self.either("content_filter", "refusal")).await, Stop::Refused(_)));
        for word in [self.either("tool_calls", "pause_turn"), "never_heard_of"] {
            assert_eq!(stop(word).await, Stop::Other(word.to_owned()));
        }
    }

    async fn never_passes_a_broken_response_for_a_reply(&self) {
        let unfinished = wire::unfinished(self.transport);
        let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
        let oversized = self.good().concat().replace("world", &"x".repeat(REPLY_BYTES_MAX));
        for (response, code, partial_text) in [
            (Response::events(&unfinished), FailureCode::StreamCut, TEXT),
            (Response::events(format!("{unfinished}data: {{\"cho")), FailureCode::StreamCut, TEXT),
            (Response::events(format!("{unfinished}event: error\ndata: {error}\n\n")), FailureCode::Unavailable, TEXT),
            (Response::events(oversized), FailureCode::BadResponse, ""),
            (Response::new(200, "Content-Type: text/html\r\n", "<html>Sign in</html>"), FailureCode::BadResponse, ""),
            (Response::new(200, "", "{}"), FailureCode::BadResponse, ""),
        ] {
            let failure = self.call(response).await.expect_err("a failure");
            assert_eq!((failure.code, failure.billing, &*failure.partial_text), (code, Billing::Unknown, partial_text));
        }
    }

    async fn classifies_errors_by_body_and_status(&self) {
        use FailureCode::{Auth, BadRequest, OutOfCredit, RateLimited, Unavailable};
        for (status, error, code) in [
            (400, json!({"type": "invalid_request_error", "message": "Your credit balance is too low"}), OutOfCredit),
            (400, json!({"message": "You have reached your specified API usage limits"}), OutOfCredit),
            (402, json!({"code": 402, "message": "Pay"}), OutOfCredit),
            (403, json!({"code": "AccountOverdueError"}), OutOfCredit),
            (429, json!({"type": "insufficient_quota", "code": null}), OutOfCredit),
            (429, json!({"details": {"error_code": "enforced_spend_limit_reached"}}), OutOfCredit),
            (429, json!({"code": "rate_limit_exceeded"}), RateLimited),
            (401, json!("Who are you?"), Auth),
            (403, json!({"type": "permission_error"}), Auth),
            (404, json!({"code": "ModelNotOpen"}), BadRequest),
            (422, json!({"message": "No such parameter"}), BadRequest),
            (500, json!(null), Unavailable),
            (529, json!({"type": "overloaded_error"}), Unavailable),
        ] {
            let response = Response::new(status, "Retry-After: 3\r\n", json!({"error": error}).to_string());
            let failure = self.call(response).await.expect_err("a failure");
            assert_eq!(
                (failure.code, failure.billing, failure.retry_after_ms),
                (code, Billing::Free, Some(3000)),
                "{status} {error}"
            );
        }
        let stopped = Server::start(Response::default()).await.stop().await;
        let failure = self.connect(&stopped).call(&request(), &|_| {}).await.expect_err("a failure");
        assert_eq!((failure.code, failure.billing), (Unavailable, Billing::Free));
    }

    async fn follows_no_redirect(&self) {
        let elsewhere = Server::start(Response::events(self.good().concat())).await;
        let moved = Response::new(307, &format!("Location: {}/\r\n", elsewhere.url), "");
        assert_eq!(self.call(moved).await.expect_err("a failure").billing, Billing::Free);
        assert!(elsewhere.received().is_empty());
    }

    async fn calls_at_once_and_hangs_up_when_dropped(&self) {
        let server = Server::start(Response { batch: 40, ..Response::events(self.good().concat()) }).await;
        let request = request();
        let provider = self.connect(&server.url);
        let replies = futures_util::future::join_all((0..40).map(|_| provider.call(&request, &|_| {}))).await;
        assert!(replies.iter().all(Result::is_ok));

        let server =
            Server::start(Response { hangs: true, ..Response::events(wire::unfinished(self.transport)) }).await;
        let provider = self.connect(&server.url);
        let shown_bytes = AtomicU64::new(0);
        let observer = |activity| {
            if let Activity::Receiving { bytes } = activity {
                shown_bytes.store(bytes, Ordering::Relaxed);
            }
        };
        let shown = async {
            while shown_bytes.load(Ordering::Relaxed) < TEXT.len() as u64 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            result = provider.call(&request, &observer) => panic!("an unfinished call returned {result:?}"),
            () = shown => server.log.hung_up.notified(),
        }
        .await;
    }

    async fn lists_models(&self) {
        let server = Server::start(Response::new(200, "", r#"{"data": [{"id": "one"}, {"id": "two"}]}"#)).await;
        assert_eq!(self.connect(&server.url).list_models().await, Ok(Some(vec!["one".to_owned(), "two".to_owned()])));
        assert!(server.received()[0].head.starts_with(self.either("get /base/models", "get /base/v1/models")));
    }

    async fn reads_real_servers(&self) {
        let recorded = self.either(
            include_str!("../recordings/llama-openai-truncated.sse"),
            include_str!("../recordings/llama-anthropic-truncated.sse"),
        );
        let reply = self.call(Response::events(recorded)).await.expect("a reply");
        assert_eq!(reply.text, "I'm sorry for the confusion, but");
        assert_eq!((reply.stop, reply.usage.map(|usage| usage.output_tokens)), (Stop::Length, Some(8)));

        let failure = self
            .call(Response::new(400, "", include_str!("../recordings/llama-over-context.json")))
            .await
            .expect_err("a failure");
        assert!(failure.code == FailureCode::BadRequest && failure.reason.contains("context size"), "{failure}");
        if self.transport == Transport::Openai {
            let reply = self.call(Response::events(OLLAMA_CUT_PROMPT)).await.expect("a reply");
            assert_eq!(reply.usage.map(|usage| usage.input_tokens), Some(512));
        }
    }
}
