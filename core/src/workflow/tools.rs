//! The closed list of tools that a model may be given.

use super::fields::Field;
use crate::problem::Code;
use crate::text::{self, quote};

/// Between a server's name and its tool's.
pub const SERVER_SEPARATOR: &str = "__";
pub const WEB_SEARCH: &str = "web_search";
pub const READ_ARTIFACT: &str = "read_artifact";
pub const FETCH_URL: &str = "fetch_url";
pub const POST: &str = "post";
/// The argument of `post` that names where it goes.
pub const ENDPOINT: &str = "endpoint";
const BUILT_IN: [&str; 7] =
    ["kb_search", "kb_get_source", "kb_list_collections", WEB_SEARCH, READ_ARTIFACT, FETCH_URL, POST];
/// Only a teammate can have these.
const TEAM_TOOLS: [&str; 8] = [
    "spawn_agent",
    "send_message",
    "followup_task",
    "wait_agent",
    "list_agents",
    "interrupt_agent",
    "close_agent",
    "read_messages",
];
/// Stands for all of `TEAM_TOOLS`.
const TEAM: &str = "team";
/// As a server's tool: all that it has.
pub const EVERY_TOOL: &str = "*";

/// The server and its own name for the tool, if this is an MCP server's.
pub fn served(name: &str) -> Option<(&str, &str)> {
    name.split_once(SERVER_SEPARATOR).filter(|(server, tool)| !server.is_empty() && !tool.is_empty())
}

/// Whether one who has `held` has `name`.
pub fn holds(held: &[String], name: &str) -> bool {
    let every = served(name).map(|(server, _)| format!("{server}{SERVER_SEPARATOR}{EVERY_TOOL}"));
    held.iter().any(|one| one == name || Some(one) == every.as_ref())
}

/// Sorted, so that their order is no part of a step's key.
pub(super) fn read(list: &Field<'_>, is_teammate: bool) -> Vec<String> {
    let known: Vec<&str> =
        BUILT_IN.into_iter().chain([TEAM].into_iter().chain(TEAM_TOOLS).filter(|_| is_teammate)).collect();
    let mut names = std::collections::BTreeSet::new();
    for field in list.words() {
        match field.label(200) {
            Some(name) if name == TEAM && is_teammate => names.extend(TEAM_TOOLS.map(String::from)),
            Some(name) if known.contains(&&*name) || served(&name).is_some() => _ = names.insert(name),
            Some(name) => {
                let hint = format!(
                    "Use {}, or `<server>__<tool>` of a server under mcp_servers in settings.json.",
                    text::list(&known)
                );
                field.report::<()>(Code::UnknownTool, format!("there is no tool {}", quote(&name)), hint);
            }
            None => {}
        }
    }
    names.into_iter().collect()
}
