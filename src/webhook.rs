//! Posting to one of the owner's endpoints. Nothing that this returns holds the address or a header.

use std::time::{Duration, Instant};

use atlas_core::text::{MIB, clip};
use atlas_provider_sdk::describe_error;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::Value;

use crate::config::{NamedEndpoint, is_loopback, mask};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
const TRY_TIME_MIN: Duration = Duration::from_secs(2);
const ANSWER_BYTES_MAX: usize = MIB;
/// Between the tries of a request that was turned away, unless the server names a wait.
pub const RETRY_WAITS: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(2), Duration::from_secs(5)];
const ASKED_WAIT_MAX: Duration = Duration::from_secs(30);

pub struct Webhook {
    endpoint: NamedEndpoint,
}

pub struct Answer {
    pub status: u16,
    /// A text, unless it is JSON.
    pub body: Value,
}

pub struct Refusal {
    /// Follows the endpoint's name.
    pub reason: String,
    pub may_have_acted: bool,
    /// Present if it was turned away unread, for a cause that may pass. Zero if no wait was named.
    retry_after: Option<Duration>,
}

/// The wait that a server which is too busy asks for. Zero if it names none.
pub fn asked_wait(response: &Response) -> Duration {
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    Duration::from_secs(seconds.unwrap_or(0)).min(ASKED_WAIT_MAX)
}

impl Webhook {
    pub fn new(endpoint: NamedEndpoint) -> Self {
        Self { endpoint }
    }

    /// It is sent again only if it was certainly not taken. `key` lets the receiver tell a repeat too.
    /// No wait runs past `time_max`, at which the caller could no longer tell that nothing was taken.
    pub async fn post(&self, body: &Value, key: &str, time_max: Duration) -> Result<Answer, Refusal> {
        let began = Instant::now();
        let mut waits = RETRY_WAITS.into_iter();
        loop {
            let result = self.send(body, key).await;
            let asked = result.as_ref().err().and_then(|refusal| refusal.retry_after);
            match asked.zip(waits.next()).map(|(asked, usual)| asked.max(usual)) {
                Some(wait) if began.elapsed() + wait + TRY_TIME_MIN < time_max => tokio::time::sleep(wait).await,
                _ => return result,
            }
        }
    }

    async fn send(&self, body: &Value, key: &str) -> Result<Answer, Refusal> {
        let broken = |error: reqwest::Error| Refusal {
            may_have_acted: !error.is_connect() && !error.is_builder(),
            retry_after: error.is_connect().then_some(Duration::ZERO),
            reason: format!("gave no answer: {}", self.masked(describe_error(&error.without_url()))),
        };
        // A redirect would take the body to an address that the owner has not named.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = client.user_agent(concat!("atlas/", env!("CARGO_PKG_VERSION"))).connect_timeout(CONNECT_TIME_MAX);
        let client = if is_loopback(&self.endpoint.url) { client.no_proxy() } else { client };
        let (kind, text) = match body {
            Value::String(text) => ("text/plain; charset=utf-8", text.clone()),
            json => ("application/json", json.to_string()),
        };
        let request = client.build().map_err(broken)?.post(&self.endpoint.url).body(text);
        let request = request.header(CONTENT_TYPE, kind).header("Idempotency-Key", key).headers(self.headers()?);
        let response = request.send().await.map_err(broken)?;
        let status = response.status();
        let is_busy = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let retry_after = is_busy.then(|| asked_wait(&response));
        let body = start_of(response).await;
        if status.is_success() {
            let mut body = serde_json::from_str(&body).unwrap_or(Value::String(body));
            self.mask_values(&mut body);
            return Ok(Answer { status: status.as_u16(), body });
        }
        let body = self.masked(body);
        let was_refused = is_busy || status.is_client_error() || matches!(status.as_u16(), 301 | 307 | 308);
        let said = Some(clip(body.trim(), 300)).filter(|said| !said.is_empty()).map(|said| format!(": {said}"));
        let reason = format!("answered {status}{}", said.unwrap_or_default());
        Err(Refusal { reason, may_have_acted: !was_refused, retry_after })
    }

    fn headers(&self) -> Result<HeaderMap, Refusal> {
        let header = |(name, value): (&String, &String)| {
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(|| Refusal {
                reason: "has a header that HTTP does not allow".to_owned(),
                may_have_acted: false,
                retry_after: None,
            })
        };
        self.endpoint.headers.iter().map(header).collect()
    }

    fn masked(&self, mut text: String) -> String {
        self.endpoint.secrets.iter().chain(&self.endpoint.words).for_each(|secret| mask(&mut text, secret));
        text
    }

    /// Later steps read an answer, so an ordinary word is masked only where it is a whole value.
    fn mask_values(&self, value: &mut Value) {
        match value {
            Value::String(text) if self.endpoint.words.contains(text) => *text = self.masked(text.clone()),
            Value::String(text) => self.endpoint.secrets.iter().for_each(|secret| mask(text, secret)),
            Value::Array(parts) => parts.iter_mut().for_each(|part| self.mask_values(part)),
            Value::Object(fields) => {
                for (mut name, mut field) in std::mem::take(fields) {
                    self.endpoint.secrets.iter().for_each(|secret| mask(&mut name, secret));
                    self.mask_values(&mut field);
                    fields.insert(name, field);
                }
            }
            _ => {}
        }
    }
}

/// The status has said what became of the request, so a body that breaks off is no failure.
async fn start_of(mut response: Response) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < ANSWER_BYTES_MAX
        && let Ok(Some(piece)) = response.chunk().await
    {
        bytes.extend_from_slice(&piece);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
