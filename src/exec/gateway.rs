//! The server that an agent takes for its vendor. It knows one token, and hands each request to the runner to be metered.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use atlas_core::run::{Confinement, FailedCode, RunFailure};
use atlas_core::step::ARTIFACT_BYTES_MAX;
use atlas_provider_sdk::agent::{self, Api, Protocol};
use atlas_provider_sdk::{Failure, FailureCode, Provider, Relayed};
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::platform;
use crate::sandbox::{RELAY_PORT, SOCKET_NAME, Site};
use crate::timer::TimeLimit;

/// A reply is passed on only once it is whole and paid for. Until then, pings keep the agent waiting.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const EVENT_STREAM: &str = "text/event-stream";

/// What one agent may ask for.
pub(super) struct Terms {
    pub protocol: &'static dyn Protocol,
    pub model: String,
    pub may_browse: bool,
    pub meter: mpsc::Sender<AgentRequest>,
    pub time_limit: TimeLimit,
}

/// A request that holds only what its model's price accounts for.
pub struct AgentRequest {
    protocol: &'static dyn Protocol,
    body: agent::Body,
    features: String,
    time_limit: TimeLimit,
    answer: oneshot::Sender<Result<String, RunFailure>>,
}

impl AgentRequest {
    pub fn bytes(&self) -> u64 {
        serde_json::to_vec(&self.body).unwrap_or_default().len() as u64
    }

    pub fn output_cap(&self) -> Option<u32> {
        self.protocol.output_cap(&self.body)
    }

    /// With this cap on its output.
    pub(super) async fn send(&self, provider: &dyn Provider, tokens: u32) -> Result<Relayed, Failure> {
        let mut body = self.body.clone();
        self.protocol.limit_output(&mut body, tokens);
        let body = serde_json::to_vec(&body).unwrap_or_default();
        match self.protocol.api() {
            Api::Responses => {
                provider.relay_responses(body, &[(self.protocol.features_header(), &self.features)]).await
            }
            _ => provider.relay(body, &self.features).await,
        }
    }

    /// Time that it spends waiting for the vendor to take it does not count against the agent.
    pub fn excuse(&self, time: Duration) {
        self.time_limit.extend(time);
    }

    /// Gives the agent the vendor's reply, or the reason that there is none.
    pub fn answer(self, reply: Result<String, RunFailure>) {
        let _ = self.answer.send(reply);
    }
}

/// It stops listening when dropped.
pub(super) struct Gateway {
    /// As the agent sees it.
    pub url: String,
    pub token: String,
    pub is_on_socket: bool,
    _server: JoinSet<io::Result<()>>,
}

struct Shared {
    terms: Terms,
    token: String,
}

impl Gateway {
    pub async fn open(site: &Site, terms: Terms) -> io::Result<Self> {
        let token = platform::secret()?;
        let shared = Arc::new(Shared { terms, token: token.clone() });
        let router = axum::Router::new()
            .route(shared.terms.protocol.path(), post(serve))
            .layer(DefaultBodyLimit::max(ARTIFACT_BYTES_MAX))
            .layer(middleware::from_fn_with_state(shared.clone(), check_token))
            .with_state(shared);
        let mut server = JoinSet::new();
        let is_on_socket = site.confinement() == Confinement::Confined;
        let url = if is_on_socket {
            server.spawn(axum::serve(platform::listen_in(&site.shared(), SOCKET_NAME)?, router).into_future());
            format!("http://127.0.0.1:{RELAY_PORT}")
        } else {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            let url = format!("http://{}", listener.local_addr()?);
            server.spawn(axum::serve(listener, router).into_future());
            url
        };
        Ok(Self { url, token, is_on_socket, _server: server })
    }
}

struct Refusal {
    status: StatusCode,
    body: Value,
}

impl Refusal {
    fn new(protocol: &dyn Protocol, status: StatusCode, message: &str) -> Self {
        Self { status, body: protocol.error(status.as_u16(), message) }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Json(self.body)).into_response()
    }
}

fn status_of(code: FailedCode) -> StatusCode {
    match code {
        FailedCode::Attempt(FailureCode::RateLimited) => StatusCode::TOO_MANY_REQUESTS,
        FailedCode::Attempt(FailureCode::BadRequest) => StatusCode::BAD_REQUEST,
        FailedCode::Attempt(code) if code.is_retryable() => StatusCode::BAD_GATEWAY,
        // The one status that agents do not retry.
        _ => StatusCode::PAYMENT_REQUIRED,
    }
}

async fn check_token(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let protocol = shared.terms.protocol;
    let (header, scheme) = protocol.token_header();
    match request.headers().get(header).and_then(|given| given.as_bytes().strip_prefix(scheme.as_bytes())) {
        Some(given) if bool::from(given.ct_eq(shared.token.as_bytes())) => next.run(request).await,
        _ => Refusal::new(protocol, StatusCode::UNAUTHORIZED, "that is not this step's token").into_response(),
    }
}

async fn serve(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Result<Response, Refusal> {
    let Terms { protocol, model, may_browse, meter, time_limit } = &shared.terms;
    let protocol = *protocol;
    let bad_request = |message: &str| Refusal::new(protocol, StatusCode::BAD_REQUEST, message);
    let mut body: agent::Body = serde_json::from_slice(&body).map_err(|error| bad_request(&error.to_string()))?;
    protocol.make_priceable(&mut body, model, *may_browse).map_err(bad_request)?;
    let is_streamed = protocol.is_streamed(&body);
    let features = headers.get(protocol.features_header()).and_then(|asked| asked.to_str().ok()).unwrap_or_default();
    let features = protocol.safe_features(features);
    let meter = meter.clone();
    let time_limit = time_limit.clone();
    let mut reply = Box::pin(async move {
        let (answer, answered) = oneshot::channel();
        let _ = meter.send(AgentRequest { protocol, body, features, time_limit, answer }).await;
        let ended = |_| Refusal::new(protocol, StatusCode::PAYMENT_REQUIRED, "the step has ended");
        answered
            .await
            .map_err(ended)?
            .map_err(|failure| Refusal::new(protocol, status_of(failure.code), &failure.reason))
    });
    let (patience, content_type) =
        if is_streamed { (PING_INTERVAL, EVENT_STREAM) } else { (Duration::MAX, "application/json") };
    if let Ok(reply) = tokio::time::timeout(patience, &mut reply).await {
        return Ok(([(header::CONTENT_TYPE, content_type)], reply?).into_response());
    }
    let events = futures_util::stream::unfold(Some(reply), move |reply| async move {
        let mut reply = reply?;
        let (text, rest) = match tokio::time::timeout(PING_INTERVAL, &mut reply).await {
            Ok(whole) => (whole.unwrap_or_else(|refusal| protocol.error_event(&refusal.body)), None),
            Err(_) => (protocol.ping().to_owned(), Some(reply)),
        };
        Some((Ok::<_, Infallible>(text), rest))
    });
    Ok(([(header::CONTENT_TYPE, EVENT_STREAM)], Body::from_stream(events)).into_response())
}
