//! Reaching one of the owner's MCP servers, on either transport and in either generation of the protocol.

use std::collections::HashMap;
use std::time::Duration;

use atlas_core::step::ARTIFACT_BYTES_MAX;
use atlas_core::text::quote;
use atlas_process::{Pipes, Supervised};
use reqwest::redirect::{Action, Attempt, Policy};
use rmcp::RoleClient;
use rmcp::model::ProtocolVersion;
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::config::{Home, ToolServer, is_loopback, mask};
use crate::sandbox::inherited_variables;

/// Far more is kept than is shown, so that a secret is whole when it is masked.
const STDERR_BYTES_KEPT: usize = 16 * 1024;
const STDERR_CHARS_SHOWN: usize = 300;
const LAST_WORDS_WAIT: Duration = Duration::from_secs(2);
const REDIRECTS_MAX: usize = 10;

type Fault = Box<dyn std::error::Error + Send + Sync>;

pub(super) struct Link {
    pub client: RunningService<RoleClient, ()>,
    /// It is ours and not the transport's, so that it ends with the session, even in the middle of a call.
    pub process: Option<Supervised>,
}

/// The older handshake goes first, since some older servers crash at any other first request.
pub(super) async fn link(server: &ToolServer, home: &Home, secrets: &[String]) -> Result<Link, Fault> {
    let attempt = async |lifecycle| match &server.command {
        Some(program) => on_stdio(program, server, home, secrets, lifecycle).await,
        None => on_http(server, lifecycle).await,
    };
    let newer = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    match attempt(ClientLifecycleMode::Initialize).await {
        Ok(link) => Ok(link),
        Err(first) => attempt(newer).await.map_err(|_| first),
    }
}

pub(super) fn masked(mut text: String, secrets: &[String]) -> String {
    for secret in secrets {
        mask(&mut text, secret);
    }
    text
}

async fn on_stdio(
    program: &str,
    server: &ToolServer,
    home: &Home,
    secrets: &[String],
    lifecycle: ClientLifecycleMode,
) -> Result<Link, Fault> {
    let path = which::which_in(program, std::env::var_os("PATH"), home.root())
        .map_err(|_| format!("there is no program {}", quote(program)))?;
    let mut command = atlas_process::command(path, &atlas_process::Input::Lifeline)?;
    // It gets no vendor's key, only what its entry names.
    command.args(&server.args).env_clear().envs(inherited_variables(true)).envs(&server.env).current_dir(home.root());
    let (mut process, Pipes { stdout, stderr }) = Supervised::spawn(command).await?;
    let last_words = tokio::spawn(end_of(stderr));
    let transport = AsyncRwTransport::new_client(stdout, process.input()).with_max_line_length(2 * ARTIFACT_BYTES_MAX);
    let error = match ().serve_with_lifecycle(transport, lifecycle).await {
        Ok(client) => return Ok(Link { client, process: Some(process) }),
        Err(error) => error,
    };
    drop(process);
    let said = tokio::time::timeout(LAST_WORDS_WAIT, last_words).await.ok().and_then(Result::ok).unwrap_or_default();
    let said = masked(said, secrets);
    let said = said.trim();
    let start = said.char_indices().rev().nth(STDERR_CHARS_SHOWN - 1).map_or(0, |(at, _)| at);
    Err(if said.is_empty() { error.into() } else { format!("{error}. It said: {}", &said[start..]).into() })
}

async fn end_of(mut stream: impl AsyncRead + Unpin) -> String {
    let mut kept = Vec::new();
    while let Ok(1..) = stream.read_buf(&mut kept).await {
        kept.drain(..kept.len().saturating_sub(STDERR_BYTES_KEPT));
    }
    String::from_utf8_lossy(&kept).into_owned()
}

async fn on_http(server: &ToolServer, lifecycle: ClientLifecycleMode) -> Result<Link, Fault> {
    let url = server.url.clone().unwrap_or_default();
    let mut headers = HashMap::new();
    for (name, value) in &server.headers {
        headers.insert(name.parse()?, value.parse()?);
    }
    // A connection that is used again can stall for 40 ms, and a proxy could not reach this machine's own servers.
    let http = reqwest::Client::builder().redirect(Policy::custom(within_origin)).pool_max_idle_per_host(0);
    let http = if is_loopback(&url) { http.no_proxy() } else { http };
    let config = StreamableHttpClientTransportConfig::with_uri(url).custom_headers(headers);
    let transport = StreamableHttpClientTransport::with_client(http.build()?, config);
    Ok(Link { client: ().serve_with_lifecycle(transport, lifecycle).await?, process: None })
}

/// Servers send `/mcp` on to `/mcp/`. Any other origin would be given the headers, and any other status drops the body.
fn within_origin(attempt: Attempt<'_>) -> Action {
    let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
    let is_same_origin = attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin());
    if keeps_body && is_same_origin && attempt.previous().len() < REDIRECTS_MAX {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
