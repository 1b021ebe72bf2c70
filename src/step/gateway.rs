//! The server that an agent takes for its vendor. It knows one token, and hands each request to the meter.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde_json::{Map, Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::sandbox::{RELAY_PORT, SOCKET_NAME, Site};
use crate::store::ARTIFACT_BYTES_MAX;

/// A reply is passed on only once it is whole and paid for. Until then, these keep the agent waiting.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING: &str = "event: ping\ndata: {\"type\": \"ping\"}\n\n";
const EVENT_STREAM: &str = "text/event-stream";

pub struct Asked {
    pub body: Map<String, Value>,
    pub betas: String,
    pub answer: oneshot::Sender<Result<String, Refusal>>,
}

pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

/// It stops listening when dropped.
pub struct Gateway {
    /// As the agent sees it.
    pub url: String,
    pub token: String,
    pub is_on_socket: bool,
    pub requests: mpsc::Receiver<Asked>,
    _server: JoinSet<io::Result<()>>,
}

impl Gateway {
    pub async fn open(site: &Site) -> io::Result<Self> {
        let (token, (sender, requests), mut server) = (crate::platform::secret()?, mpsc::channel(1), JoinSet::new());
        let router = Router::new()
            .route("/v1/messages", post(messages))
            .layer(DefaultBodyLimit::max(ARTIFACT_BYTES_MAX))
            .layer(middleware::from_fn_with_state(Arc::<str>::from(&*token), check_token))
            .with_state(sender);
        if site.confinement() == atlas_core::run::Confinement::Confined {
            server.spawn(axum::serve(crate::platform::listen_in(&site.shared(), SOCKET_NAME)?, router).into_future());
            return Ok(Self {
                url: format!("http://127.0.0.1:{RELAY_PORT}"),
                token,
                is_on_socket: true,
                requests,
                _server: server,
            });
        }
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        server.spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, token, is_on_socket: false, requests, _server: server })
    }
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    fn json(&self) -> Value {
        let kind = if self.status.is_server_error() { "api_error" } else { "invalid_request_error" };
        json!({"type": "error", "error": {"type": kind, "message": self.message}})
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Json(self.json())).into_response()
    }
}

async fn check_token(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    match request.headers().get("x-api-key") {
        Some(given) if bool::from(given.as_bytes().ct_eq(token.as_bytes())) => next.run(request).await,
        _ => Refusal::new(StatusCode::UNAUTHORIZED, "that is not this step's token").into_response(),
    }
}

async fn messages(
    State(meter): State<mpsc::Sender<Asked>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let body: Map<String, Value> =
        serde_json::from_slice(&body).map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))?;
    let is_stream = body.get("stream") == Some(&Value::Bool(true));
    let betas = headers.get("anthropic-beta").and_then(|betas| betas.to_str().ok()).unwrap_or_default().to_owned();
    let mut answer = Box::pin(async move {
        let (answer, answered) = oneshot::channel();
        let _ = meter.send(Asked { body, betas, answer }).await;
        answered.await.unwrap_or_else(|_| Err(Refusal::new(StatusCode::PAYMENT_REQUIRED, "the step has ended")))
    });
    if let Ok(reply) = tokio::time::timeout(if is_stream { PING_INTERVAL } else { Duration::MAX }, &mut answer).await {
        return Ok(([(header::CONTENT_TYPE, if is_stream { EVENT_STREAM } else { "application/json" })], reply?)
            .into_response());
    }
    let events = futures_util::stream::unfold(Some(answer), async |answer| {
        let mut answer = answer?;
        let (text, rest) = match tokio::time::timeout(PING_INTERVAL, &mut answer).await {
            Ok(reply) => (reply.unwrap_or_else(|refusal| format!("event: error\ndata: {}\n\n", refusal.json())), None),
            Err(_) => (PING.to_owned(), Some(answer)),
        };
        Some((Ok::<_, Infallible>(text), rest))
    });
    Ok(([(header::CONTENT_TYPE, EVENT_STREAM)], Body::from_stream(events)).into_response())
}
