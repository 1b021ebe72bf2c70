//! Answering MCP requests, on either transport.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use atlas_core::run::{Group, RunState};
use atlas_core::text::{self, quote};
use atlas_provider_sdk::Activity;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListResourcesResult,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, Resource, ResourceContents, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::json;
use tokio::sync::watch;

use super::sets::{self, ToolSet};
use super::{knowledge, teams, workflows};
use crate::engine::Activities;
use crate::service::Service;
use crate::skill;
use crate::views::awaiting;

const PROGRESS_INTERVAL_MIN: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL_MAX: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Server {
    pub service: Arc<Service>,
    pub sets: Vec<ToolSet>,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        // Some clients keep only the first 2,048 characters, so every set has its say before the example.
        let briefs = self.sets.iter().map(|set| match set {
            ToolSet::Workflows => workflows::INSTRUCTIONS,
            ToolSet::Knowledge => knowledge::INSTRUCTIONS,
            ToolSet::Teams => teams::INSTRUCTIONS,
        });
        let instructions = briefs.chain(self.sets.contains(&ToolSet::Workflows).then(skill::example));
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
            .with_server_info(Implementation::new("atlas", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions.collect::<Vec<_>>().join("\n\n"))
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        sets::find(&self.sets, name).map(|entry| entry.definition.clone())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(sets::definitions(&self.sets)))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let listed = resources().map(|(uri, kind, text)| {
            let title =
                text.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or("The JSON Schema of a workflow");
            Resource::new(&uri, uri.trim_start_matches("atlas://")).with_description(title).with_mime_type(kind)
        });
        Ok(ListResourcesResult::with_all_items(listed.collect()))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let (uri, kind, text) = resources().find(|(uri, ..)| *uri == request.uri).ok_or_else(|| {
            let hint = text::suggest(&request.uri, resources().map(|(uri, ..)| uri));
            ErrorData::resource_not_found(format!("There is no resource {}. {hint}", quote(&request.uri)), None)
        })?;
        Ok(ReadResourceResult::new(vec![ResourceContents::text(text, uri).with_mime_type(kind)]).into())
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = sets::find(&self.sets, &request.name) else {
            let hint = match sets::find(&[ToolSet::Workflows, ToolSet::Knowledge, ToolSet::Teams], &request.name) {
                Some(_) => {
                    "It is in a set that this server does not offer; the owner chooses those with `--tools`.".to_owned()
                }
                None => text::suggest(&request.name, sets::definitions(&self.sets).iter().map(|tool| &tool.name)),
            };
            return Err(ErrorData::invalid_params(format!("There is no tool {}. {hint}", quote(&request.name)), None));
        };
        let (sender, progress) = watch::channel(String::new());
        let is_wanted = context.meta.get_progress_token().is_some();
        let report = move |state: &RunState, activities: &Activities| {
            if is_wanted {
                let now = describe(state, activities);
                sender.send_if_modified(|last| std::mem::replace(last, now) != *last);
            }
        };
        // Giving up drops only the waiting. A run is a task of its own.
        let result = tokio::select! {
            result = (tool.call)(self.service.clone(), request.arguments.unwrap_or_default(), Box::new(report)) => result,
            never = send_progress(&context, progress) => match never {},
            () = context.ct.cancelled() => return Err(ErrorData::internal_error("the call was cancelled; any run that it started goes on", None)),
        };
        // A failure has no structured content, since clients would hold it to the output schema.
        Ok(result
            .map_or_else(
                |error| CallToolResult::error(vec![ContentBlock::text(json!(error).to_string())]),
                CallToolResult::structured,
            )
            .into())
    }
}

/// Each one's address, media type and text.
fn resources() -> impl Iterator<Item = (String, &'static str, String)> {
    let schema = ("atlas://schemas/workflow.json".to_owned(), "application/json", skill::WORKFLOW_SCHEMA.to_owned());
    skill::files().map(|(name, text)| (format!("atlas://skill/{name}"), "text/markdown", text)).chain([schema])
}

/// Sends each change, and repeats the last so that a long call shows signs of life.
async fn send_progress(context: &RequestContext<RoleServer>, mut progress: watch::Receiver<String>) -> Infallible {
    if let Some(token) = context.meta.get_progress_token() {
        for count in 1u32.. {
            if let Ok(Err(_)) = tokio::time::timeout(PROGRESS_INTERVAL_MAX, progress.changed()).await {
                break;
            }
            let message = progress.borrow_and_update().clone();
            let notification = ProgressNotificationParam::new(token.clone(), count.into()).with_message(message);
            if context.peer.notify_progress(notification).await.is_err() {
                break;
            }
            tokio::time::sleep(PROGRESS_INTERVAL_MIN).await;
        }
    }
    std::future::pending().await
}

fn describe(state: &RunState, activities: &Activities) -> String {
    let working =
        state.steps.iter().filter(|(_, step)| step.outcome.is_none()).map(|(id, step)| match activities.get(id) {
            Some(Activity::Downloading { bytes, total_bytes }) if step.open_call().is_none() => {
                format!("{id} (downloading its model, {}%)", bytes * 100 / total_bytes.max(&1))
            }
            _ if let Some(Group { items: Some(total), succeeded, failed, .. }) = step.group.as_deref() => {
                format!("{id} ({} of {total})", succeeded + failed)
            }
            Some(Activity::Doing(what)) => format!("{id} ({what})"),
            _ => id.to_string(),
        });
    let working = Some(text::list(working))
        .filter(|list| !list.is_empty())
        .map(|list| format!("; working on {list}"))
        .unwrap_or_default();
    let waiting: String =
        state.waiting(jiff::Timestamp::now()).map(|awaited| format!("; waiting for {}", awaiting(awaited))).collect();
    format!(
        "run {}: {} steps finished, {} spent{waiting}{working}",
        state.header.run_id,
        state.finish_order.len(),
        state.totals.accounted
    )
}
