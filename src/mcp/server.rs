//! Answering MCP requests, on either transport.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use atlas_core::run::{Group, RunState, Status};
use atlas_core::text::{self, counted, quote};
use atlas_provider_sdk::Activity;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelTaskParams, ContentBlock, CreateTaskResult,
    DetailedTask, GetPromptRequestParams, GetPromptResponse, GetTaskParams, GetTaskResult, Implementation,
    InputRequiredResult, ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, ServerCapabilities, ServerConfig, TaskPayload, Tool, UpdateTaskParams,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::elicitation::{GateLink, Offered};
use super::entry::Entry;
use super::sets::{self, Offer, ToolSet};
use super::tasks::{self, EndedTasks, TaskId};
use super::{brief, knowledge, prompts, resources, teams, workflows};
use crate::blocking::OffThread;
use crate::engine::{Activities, CancelArgs};
use crate::error::Error;
use crate::service::{GetArgs, Service};
use crate::skill;
use crate::tools::schema::Object;
use crate::views::{awaiting, cluster_waits, economy_waits};

const PROGRESS_INTERVAL_MIN: Duration = Duration::from_millis(250);
const PROGRESS_INTERVAL_MAX: Duration = Duration::from_secs(5);
/// How long a result is held back while the client offers a gate's link. Hosts drop a call at about a minute.
const LINK_WAIT: Duration = Duration::from_secs(5);
const GET_RUN: &str = "atlas_get_run";
/// The tools that begin work which may outlast a call.
const STARTERS: [&str; 3] = ["atlas_run_workflow", "atlas_run_script", "atlas_resume_run"];

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub struct Server {
    service: Arc<Service>,
    sets: Vec<ToolSet>,
    is_brief: bool,
    links_offered: Arc<Offered>,
    ended_tasks: Arc<EndedTasks>,
}

impl Server {
    pub fn new(service: Arc<Service>, Offer { sets, is_brief }: Offer) -> Self {
        Self { service, sets, is_brief, links_offered: Arc::default(), ended_tasks: Arc::default() }
    }

    fn has_workflows(&self) -> bool {
        self.sets.contains(&ToolSet::Workflows)
    }

    fn tool(&self, name: &str) -> Result<&'static Entry, ErrorData> {
        sets::find(&self.sets, name).ok_or_else(|| {
            let hint = match sets::find(&[ToolSet::Workflows, ToolSet::Knowledge, ToolSet::Teams], name) {
                Some(_) => {
                    "It is in a set that this server does not offer; the owner chooses those with `--tools`.".to_owned()
                }
                None => text::suggest(name, sets::definitions(&self.sets).iter().map(|tool| &tool.name)),
            };
            ErrorData::invalid_params(format!("There is no tool {}. {hint}", quote(name)), None)
        })
    }

    async fn call(
        &self,
        tool: &Entry,
        arguments: Object,
        context: &Context,
    ) -> Result<crate::error::Result<Value>, ErrorData> {
        let (sender, progress) = watch::channel(String::new());
        let is_wanted = context.meta.get_progress_token().is_some();
        let report = move |state: &RunState, activities: &Activities| {
            if is_wanted {
                let now = describe(state, activities);
                sender.send_if_modified(|last| std::mem::replace(last, now) != *last);
            }
        };
        // Giving up drops only the waiting. A run is a task of its own.
        tokio::select! {
            result = (tool.call)(self.service.clone(), arguments, Box::new(report)) => Ok(result),
            never = send_progress(context, progress) => match never {},
            () = context.ct.cancelled() => Err(ErrorData::internal_error("the call was cancelled; any run that it started goes on", None)),
        }
    }

    /// How a task's run stands. A gate ends the task, unless the client can offer its link and go on waiting.
    async fn look_at(&self, id: &TaskId, context: &Context) -> Result<DetailedTask, ErrorData> {
        let mut message = String::new();
        let args = GetArgs { run_id: id.run_id.clone(), ..GetArgs::default() };
        let summary = self.service.get_run(args, &mut |state, activities| message = describe(state, activities)).await;
        let summary = summary.map_err(invalid)?;
        let result = json!(summary);
        let payload = match (summary.status, GateLink::of(&result, context)) {
            (Status::Cancelled, _) => TaskPayload::Cancelled,
            (Status::Running | Status::Paused, Some(link)) if !self.links_offered.has(&link.key) => {
                TaskPayload::InputRequired { input_requests: link.into_requests() }
            }
            (Status::Running | Status::Paused, Some(link)) if !self.links_offered.has(&declined(&link.key)) => {
                TaskPayload::Working
            }
            (Status::Running, _) if summary.gates.is_empty() => TaskPayload::Working,
            _ => tasks::completed(render(GET_RUN, result, id.is_brief, context)),
        };
        Ok(DetailedTask::new(id.task(message), payload))
    }
}

fn declined(link_key: &str) -> String {
    format!("{link_key} declined")
}

fn invalid(error: Error) -> ErrorData {
    ErrorData::invalid_params(format!("{}. {}", error.0.error, error.0.next), Some(json!(error)))
}

fn task_id(text: &str) -> Result<TaskId, ErrorData> {
    TaskId::parse(text).ok_or_else(|| ErrorData::invalid_params(format!("There is no task {}.", quote(text)), None))
}

fn speaks(context: &Context, least: ProtocolVersion) -> bool {
    context.protocol_version().is_some_and(|version| version.as_str() >= least.as_str())
}

fn render(tool: &str, result: Value, is_brief: bool, context: &Context) -> CallToolResult {
    let links = resources::links(&result, is_brief);
    let mut rendered = CallToolResult::structured(if is_brief { brief::shorten(tool, result) } else { result });
    rendered.content.extend(links.into_iter().filter(|_| speaks(context, ProtocolVersion::V_2025_06_18)));
    rendered
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        // Some clients keep only the first 2,048 characters, so every set has its say before the example.
        let briefs = self.sets.iter().map(|set| match set {
            ToolSet::Workflows => workflows::INSTRUCTIONS,
            ToolSet::Knowledge => knowledge::INSTRUCTIONS,
            ToolSet::Teams => teams::INSTRUCTIONS,
        });
        let instructions = briefs.chain(self.has_workflows().then(skill::example));
        let capabilities = ServerCapabilities::builder().enable_tools().enable_resources();
        ServerConfig::new(if self.has_workflows() {
            capabilities.enable_prompts().enable_tasks().build()
        } else {
            capabilities.build()
        })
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
        _: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::with_all_items(resources::list()))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::with_all_items(Vec::from_iter(self.has_workflows().then(resources::template))))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let runs = self.has_workflows().then_some(&self.service);
        Ok(ReadResourceResult::new(vec![resources::read(runs, request.uri).await?]).into())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListPromptsResult, ErrorData> {
        let prompts =
            if self.has_workflows() { self.service.planner.blocking(prompts::list).await } else { Vec::new() };
        Ok(ListPromptsResult::with_all_items(prompts))
    }

    async fn get_prompt(&self, request: GetPromptRequestParams, _: Context) -> Result<GetPromptResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let prompt =
            self.service.planner.blocking(move |planner| prompts::get(planner, &request.name, arguments)).await;
        Ok(prompt.map_err(invalid)?.into())
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        let mut tool = self.tool(&request.name)?;
        let mut arguments = request.arguments.unwrap_or_default();
        let asked = arguments.shift_remove(brief::ARGUMENT).filter(|asked| !asked.is_null());
        let is_brief = asked.map_or(self.is_brief, |asked| asked == true || asked == "true");
        // The client has offered a link, and repeats its call. That must not start the run again.
        if let Some(run_id) = request.request_state {
            tool = self.tool(GET_RUN)?;
            arguments.retain(|name, _| name == "node");
            arguments.insert("run_id".to_owned(), run_id.into());
        }
        let name = &*tool.definition.name;
        let says_how_to_wait = ["wait", "wait_s"].iter().any(|field| arguments.contains_key(*field));
        let takes_tasks = context.client_capabilities().is_some_and(|client| client.supports_tasks());
        let is_task = takes_tasks && STARTERS.contains(&name) && !says_how_to_wait;
        if is_task {
            arguments.insert("wait_s".to_owned(), 0.into());
        }
        let result = match self.call(tool, arguments, &context).await? {
            Ok(result) => result,
            // A failure has no structured content, since clients would hold it to the output schema.
            Err(error) => return Ok(CallToolResult::error(vec![ContentBlock::text(json!(error).to_string())]).into()),
        };
        let run_id = result["run_id"].as_str().unwrap_or_default().to_owned();
        if is_task && !run_id.is_empty() {
            let warnings = result["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
            let message = warnings.fold(format!("run {run_id} has begun."), |message, warning| message + " " + warning);
            return Ok(CallToolResponse::Task(CreateTaskResult::new(TaskId::new(&run_id, is_brief).task(message))));
        }
        match GateLink::of(&result, &context).filter(|link| self.links_offered.add(&link.key)) {
            Some(link) if speaks(&context, ProtocolVersion::V_2026_07_28) => {
                return Ok(CallToolResponse::InputRequired(InputRequiredResult::new(
                    Some(link.into_requests()),
                    Some(run_id),
                )));
            }
            Some(link) => link.send(&context, LINK_WAIT).await,
            None => {}
        }
        Ok(render(name, result, is_brief, &context).into())
    }

    async fn get_task(&self, request: GetTaskParams, context: Context) -> Result<GetTaskResult, ErrorData> {
        if let Some(ended) = self.ended_tasks.get(&request.task_id) {
            return Ok(GetTaskResult::new(ended));
        }
        let task = self.look_at(&task_id(&request.task_id)?, &context).await?;
        self.ended_tasks.keep(request.task_id, &task);
        Ok(GetTaskResult::new(task))
    }

    /// An answer says only whether the person opened the link.
    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Result<(), ErrorData> {
        task_id(&request.task_id)?;
        for (key, answer) in &request.input_responses {
            if answer["action"] != "accept" {
                self.links_offered.add(&declined(key));
            }
            self.links_offered.add(key);
        }
        Ok(())
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Result<(), ErrorData> {
        let args =
            CancelArgs { run_id: task_id(&request.task_id)?.run_id, reason: Some("its task was cancelled".into()) };
        if self.ended_tasks.get(&request.task_id).is_some() {
            return Ok(());
        }
        match self.service.engine.cancel(args).await {
            Err(error) if error.0.code != atlas_core::problem::Code::AlreadyFinished => Err(invalid(error)),
            _ => Ok(()),
        }
    }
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
    let now = jiff::Timestamp::now();
    let waits = state
        .waiting(now)
        .map(awaiting)
        .chain(economy_waits(state, now).into_iter().take(1))
        .chain(cluster_waits(state));
    let waiting: String = waits.map(|wait| format!("; waiting for {wait}")).collect();
    format!(
        "run {}: {} finished, {} spent{waiting}{working}",
        state.header.run_id,
        counted(state.finish_order.len(), "step"),
        state.totals.accounted
    )
}
