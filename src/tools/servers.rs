//! The MCP servers that the owner lists in `settings.json`, as tools for models.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use atlas_core::run::{FailedCode, RunFailure};
use atlas_core::step::task::ToolReport;
use atlas_core::step::{ARTIFACT_BYTES_MAX, OfferedTool};
use atlas_core::text::{self, clip, quote};
use atlas_core::workflow::{EVERY_TOOL, SERVER_SEPARATOR, served};
use atlas_process::{Pipes, Supervised};
use atlas_provider_sdk::Tool;
use rmcp::model::{CallToolRequestParams, ContentBlock};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Map, Value};

use crate::blocking::blocking;
use crate::config::{Config, Home, ToolServer, mask};
use crate::sandbox::inherited_variables;

/// Long enough for `npx` or `uvx` to fetch a server.
const START_TIME_MAX: Duration = Duration::from_secs(60);
/// The vendors' limit on a tool's name.
const NAME_CHARS_MAX: usize = 64;

/// One run's sessions. Each starts when it is first needed, and ends with the run's writer.
pub struct ToolServers {
    home: Home,
    sessions: Mutex<HashMap<String, Slot>>,
}

type Slot = Arc<tokio::sync::Mutex<Option<Arc<Session>>>>;

struct Session {
    client: RunningService<RoleClient, ()>,
    /// With the server's own name for each.
    tools: Vec<(String, OfferedTool)>,
    secrets: Vec<String>,
    _process: Option<Supervised>,
}

impl ToolServers {
    pub fn new(home: Home) -> Self {
        Self { home, sessions: Mutex::default() }
    }

    /// A server that has died is started again.
    async fn session(&self, name: &str) -> Result<Arc<Session>, String> {
        let slot =
            self.sessions.lock().unwrap_or_else(PoisonError::into_inner).entry(name.to_owned()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(session) = slot.as_ref().filter(|session| !session.client.is_transport_closed()) {
            return Ok(session.clone());
        }
        let home = self.home.clone();
        let config = blocking(move || Config::load(&home)).await.map_err(|problem| problem.to_string())?;
        let (server, secrets) =
            config.tool_server(name).map_err(|fault| format!("{}. {}", fault.reason, fault.hint))?;
        let started = tokio::time::timeout(START_TIME_MAX, start(name, server, secrets.clone(), &self.home)).await;
        let session = started
            .unwrap_or_else(|_| Err(format!("it did not answer within {} s", START_TIME_MAX.as_secs()).into()))
            .map_err(|error| {
                format!(
                    "the MCP server `{name}` could not be started: {}",
                    clip(&masked(error.to_string(), &secrets), 300)
                )
            })?;
        Ok(slot.insert(session.into()).clone())
    }

    pub async fn offer(&self, server: &str, tool: &str) -> Result<Vec<OfferedTool>, RunFailure> {
        let session =
            self.session(server).await.map_err(|reason| RunFailure::new(FailedCode::ToolUnavailable, reason))?;
        let is_named = |(own, offered): &&(String, OfferedTool)| {
            tool == EVERY_TOOL || tool == own || served(&offered.tool.name) == Some((server, tool))
        };
        let offered: Vec<OfferedTool> =
            session.tools.iter().filter(is_named).map(|(_, offered)| offered.clone()).collect();
        let unknown = || {
            format!(
                "the MCP server `{server}` has no tool {}. It has: {}",
                quote(tool),
                text::list(session.tools.iter().map(|(_, offered)| &offered.tool.name))
            )
        };
        if offered.is_empty() { Err(RunFailure::new(FailedCode::UnknownTool, unknown())) } else { Ok(offered) }
    }

    /// `name` is the one that the model was given.
    /// Fails unless the servers have all of these tools that are a server's.
    pub async fn check(&self, names: &[String]) -> Result<(), RunFailure> {
        for (server, tool) in names.iter().filter_map(|name| served(name)) {
            self.offer(server, tool).await?;
        }
        Ok(())
    }

    pub async fn call(&self, server: &str, name: &str, arguments: Map<String, Value>) -> ToolReport {
        let session = self.session(server).await?;
        let (own, _) = session
            .tools
            .iter()
            .find(|(_, offered)| offered.tool.name == name)
            .ok_or("The server no longer has this tool.")?;
        let called = session.client.call_tool(CallToolRequestParams::new(own.clone()).with_arguments(arguments)).await;
        let result = called.map_err(|error| masked(format!("The call failed: {error}"), &session.secrets))?;
        let words = |block: &ContentBlock| match block {
            ContentBlock::Text(block) => block.text.clone(),
            ContentBlock::Image(_) | ContentBlock::Audio(_) => {
                "[an image or a sound, which is not passed on]".to_owned()
            }
            other => serde_json::json!(other).to_string(),
        };
        let blocks = Some(Vec::from_iter(result.content.iter().map(words)).join("\n")).filter(|text| !text.is_empty());
        let text = masked(
            blocks.or(result.structured_content.map(|json| json.to_string())).unwrap_or("[no content]".to_owned()),
            &session.secrets,
        );
        if result.is_error == Some(true) { Err(text) } else { Ok(text) }
    }
}

fn masked(mut text: String, secrets: &[String]) -> String {
    for secret in secrets.iter() {
        mask(&mut text, secret);
    }
    text
}

fn full_name(server: &str, tool: &str) -> String {
    format!("{server}{SERVER_SEPARATOR}{tool}")
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
        .chars()
        .take(NAME_CHARS_MAX)
        .collect()
}

async fn start(
    name: &str,
    server: ToolServer,
    secrets: Vec<String>,
    home: &Home,
) -> Result<Session, Box<dyn std::error::Error + Send + Sync>> {
    let mut process = None;
    let client = match server.command {
        Some(program) => {
            let path = which::which_in(&program, std::env::var_os("PATH"), home.root())
                .map_err(|_| format!("there is no program {}", quote(&program)))?;
            let mut command = atlas_process::command(path, &atlas_process::Input::Lifeline)?;
            // It gets no vendor's key, only what its entry names.
            command
                .args(server.args)
                .env_clear()
                .envs(inherited_variables(true))
                .envs(server.env)
                .current_dir(home.root());
            let (child, Pipes { stdout: output, mut stderr }) = Supervised::spawn(command).await?;
            tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
            // The child is ours and not the transport's, so that it ends with the session, even in the middle of a call.
            let input = process.insert(child).input();
            ().serve(AsyncRwTransport::new_client(output, input).with_max_line_length(2 * ARTIFACT_BYTES_MAX)).await?
        }
        None => {
            let mut headers = HashMap::new();
            for (name, value) in server.headers {
                headers.insert(name.parse()?, value.parse()?);
            }
            let config =
                StreamableHttpClientTransportConfig::with_uri(server.url.unwrap_or_default()).custom_headers(headers);
            ().serve(StreamableHttpClientTransport::from_config(config)).await?
        }
    };
    let mut taken = HashSet::new();
    let offered = |tool: rmcp::model::Tool| {
        let plain = full_name(name, &tool.name);
        let numbered = (2..).map(|nth| format!("{}_{nth}", &plain[..plain.len().min(NAME_CHARS_MAX - 4)]));
        let unique =
            [plain.clone()].into_iter().chain(numbered).find(|one| taken.insert(one.clone())).unwrap_or_default();
        let is_repeatable = tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
        let definition = Tool::new(unique, tool.description.clone().unwrap_or_default(), tool.schema_as_json_value());
        (tool.name.into_owned(), OfferedTool { tool: definition, is_repeatable })
    };
    // A name that needs no change keeps it.
    let mut tools = client.list_all_tools().await?;
    tools.sort_by_key(|tool| !full_name(name, &tool.name).ends_with(&*tool.name));
    let tools = tools.into_iter().map(offered).collect();
    Ok(Session { client, tools, secrets, _process: process })
}
