//! The MCP servers that the owner lists in `settings.json`, as tools for models.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use atlas_core::run::{FailedCode, RunFailure};
use atlas_core::step::OfferedTool;
use atlas_core::step::task::{ToolFault, ToolReport, ToolTask};
use atlas_core::text::{self, clip, quote};
use atlas_core::workflow::{EVERY_TOOL, SERVER_SEPARATOR, served};
use atlas_process::Supervised;
use atlas_provider_sdk::Tool;
use rmcp::model::{CallToolRequestParams, ContentBlock, ErrorCode};
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceError};
use serde_json::Value;

use super::link::{Link, link, masked};
use super::schema;
use crate::blocking::blocking;
use crate::config::{Config, Home, ToolServer};

/// Long enough for `npx` or `uvx` to fetch a server.
const START_TIME_MAX: Duration = Duration::from_secs(60);
const START_ERROR_CHARS_MAX: usize = 450;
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
                    clip(&masked(error.to_string(), &secrets), START_ERROR_CHARS_MAX)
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

    /// Fails unless the servers have all of these tools that are a server's.
    pub async fn check(&self, names: &[String]) -> Result<(), RunFailure> {
        for (server, tool) in names.iter().filter_map(|name| served(name)) {
            self.offer(server, tool).await?;
        }
        Ok(())
    }

    pub async fn call(&self, server: &str, task: &ToolTask) -> ToolReport {
        let (name, arguments) = (&*task.name, task.arguments.clone());
        let session = self.session(server).await.map_err(ToolFault::plain)?;
        let (own, _) = session
            .tools
            .iter()
            .find(|(_, offered)| offered.tool.name == name)
            .ok_or(ToolFault::plain("The server no longer has this tool."))?;
        let called = session.client.call_tool(CallToolRequestParams::new(own.clone()).with_arguments(arguments)).await;
        let result = called.map_err(|error| ToolFault {
            may_have_acted: !matches!(&error, ServiceError::McpError(refusal) if refusal.code == ErrorCode::INVALID_PARAMS),
            words: masked(format!("The call failed: {error}"), &session.secrets),
        })?;
        let words = |block: &ContentBlock| match block {
            ContentBlock::Text(block) => block.text.clone(),
            ContentBlock::Image(_) | ContentBlock::Audio(_) => {
                "[an image or a sound, which is not passed on]".to_owned()
            }
            other => serde_json::json!(other).to_string(),
        };
        let mut parts = Vec::from_iter(result.content.iter().map(words).filter(|text| !text.is_empty()));
        // A later node takes data apart with a pointer, and so needs it whole.
        if let Some(data) = result.structured_content.as_ref().filter(|_| !task.is_for_model) {
            parts = vec![unwrapped(data).map_or_else(
                || data.to_string(),
                |value| value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            )];
        }
        // A server should repeat its data as text, but may give only a summary there.
        if let Some(data) = &result.structured_content
            && !parts.iter().any(|text| repeats(text, data))
        {
            parts.push(data.to_string());
        }
        let text =
            if parts.is_empty() { "[no content]".to_owned() } else { masked(parts.join("\n"), &session.secrets) };
        if result.is_error == Some(true) { Err(ToolFault::plain(text)) } else { Ok(text) }
    }
}

/// The official Python SDK wraps a plain value as `{"result": value}`.
fn unwrapped(data: &Value) -> Option<&Value> {
    data.get("result").filter(|_| data.as_object().is_some_and(|fields| fields.len() == 1))
}

fn repeats(text: &str, data: &Value) -> bool {
    let said = serde_json::from_str::<Value>(text).ok();
    [Some(data), unwrapped(data)].into_iter().flatten().any(|value| said.as_ref() == Some(value) || value == text)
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
    let Link { client, process } = link(&server, home, &secrets).await?;
    let mut taken = HashSet::new();
    let offered = |tool: rmcp::model::Tool| {
        let plain = full_name(name, &tool.name);
        let numbered = (2..).map(|nth| format!("{}_{nth}", &plain[..plain.len().min(NAME_CHARS_MAX - 4)]));
        let unique =
            [plain.clone()].into_iter().chain(numbered).find(|one| taken.insert(one.clone())).unwrap_or_default();
        let is_repeatable = tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
        let mut description = tool.description.clone().unwrap_or_default().into_owned();
        let (parameters, rule) = schema::with_plain_root((*tool.input_schema).clone());
        description.extend(rule.map(|rule| format!("\nIts arguments must also meet this JSON Schema: {rule}")));
        let definition = Tool::new(unique, description, parameters.into());
        (tool.name.into_owned(), OfferedTool { tool: definition, is_repeatable })
    };
    // A name that needs no change keeps it.
    let mut tools = client.list_all_tools().await?;
    tools.sort_by_key(|tool| !full_name(name, &tool.name).ends_with(&*tool.name));
    let tools = tools.into_iter().map(offered).collect();
    Ok(Session { client, tools, secrets, _process: process })
}
