//! Streamable HTTP, for this machine only.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use subtle::ConstantTimeEq;

use super::server::Server;
use super::sets::Offer;
use super::{MESSAGE_BYTES_MAX, ToolSet};
use crate::service::Service;

/// For a client that reconnects to fetch a result. A run's can always be asked for again, and a busy server holds many.
const RESULT_KEPT: Duration = Duration::from_secs(5);

/// A web page can make a browser call loopback, so a foreign `Host` or `Origin` is refused.
pub fn router(service: Arc<Service>, address: SocketAddr, token: Option<String>) -> Router {
    let hosts = ["localhost".to_owned(), "127.0.0.1".to_owned(), "::1".to_owned(), address.ip().to_string()];
    let origins = ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("http://{host}:{}", address.port()));
    let config = StreamableHttpServerConfig::default()
        .with_allowed_hosts(hosts)
        .with_allowed_origins(origins)
        .with_max_request_body_bytes(MESSAGE_BYTES_MAX);
    let router = [("/mcp", ToolSet::Workflows), ("/mcp/knowledge", ToolSet::Knowledge), ("/mcp/teams", ToolSet::Teams)]
        .into_iter()
        .fold(Router::new(), |router, (path, set)| {
            let server = Server::new(service.clone(), Offer { sets: vec![set], is_brief: false });
            let mut sessions = LocalSessionManager::default();
            sessions.session_config.completed_cache_ttl = RESULT_KEPT;
            let mcp = StreamableHttpService::new(move || Ok(server.clone()), Arc::new(sessions), config.clone());
            router.route_service(path, mcp.clone()).route_service(&format!("{path}/"), mcp)
        });
    router.route_layer(middleware::from_fn_with_state(token, require_token))
}

async fn require_token(State(token): State<Option<String>>, request: Request, next: Next) -> Response {
    let offered = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_offered = |token: String| {
        offered.is_some_and(|(scheme, offered)| {
            scheme.eq_ignore_ascii_case("bearer") && offered.trim().as_bytes().ct_eq(token.as_bytes()).into()
        })
    };
    if token.is_none_or(is_offered) {
        return next.run(request).await;
    }
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], "Send ATLAS_MCP_TOKEN as a bearer token.\n")
        .into_response()
}
