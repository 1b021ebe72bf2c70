//! The task for each kind of work, once the machine has chosen it.

use std::collections::BTreeMap;
use std::time::Duration;

use atlas_provider_sdk::Setting;
use serde_json::{Map, Value};

use super::Machine;
use crate::model::Binding;
use crate::run::{Verdict, Workspace};
use crate::step::conversation::{Conversation, OfferedTool};
use crate::step::reach::readable_outputs;
use crate::step::task::{
    AgentLaunch, AttemptId, CallTask, CommandLaunch, EarlierWork, Launch, ProcessTask, Prompt, Task, ToolTask,
};
use crate::step::work::{AgentWork, CommandWork, Work};
use crate::workflow::READ_ARTIFACT;

const SEARCH_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
const TOOL_TIMEOUT_DEFAULT: Duration = Duration::from_secs(120);
const COMMAND_TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);
const AGENT_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30 * 60);

impl Machine<'_> {
    /// `None` if the backend lacks its key.
    pub(super) fn search_task(self, query: String, index: usize) -> Option<Task> {
        let searcher = self.spec.work.tools()?.searcher.as_ref()?;
        (self.facts.health)(&searcher.model)?;
        Some(self.call_task(searcher, Prompt::WebSearch(query), SEARCH_TIMEOUT_DEFAULT, index))
    }

    pub(super) fn tool_task(
        self,
        attempt: usize,
        index: usize,
        tool: &OfferedTool,
        arguments: Map<String, Value>,
    ) -> Option<ToolTask> {
        let mut task = ToolTask {
            attempt: self.attempt_id(attempt),
            index,
            name: tool.tool.name.clone(),
            arguments,
            is_repeatable: tool.is_repeatable,
            is_for_model: self.spec.work.uses_model(),
            readable: BTreeMap::new(),
            own_results: Vec::new(),
            timeout: self.time_limit(TOOL_TIMEOUT_DEFAULT),
        };
        if task.name == READ_ARTIFACT {
            task.readable = self.spec.work.tools()?.readable_givens.clone();
            task.readable.extend(self.start.reach.givens.clone());
            task.readable.extend(readable_outputs(self.spec, self.id, self.run));
            let passes = (1..=self.id.pass).filter_map(|pass| self.run.steps.get(&self.id.with_pass(pass)));
            let uses = passes.flat_map(|step| &step.tool_uses);
            task.own_results = uses.filter_map(|used| Some(used.end?.result)).collect();
        }
        Some(task)
    }

    pub(super) fn model_task(self, binding: &Binding, correction: Option<String>, index: usize) -> Task {
        if let Work::Agent(agent) = &self.spec.work {
            // What sent a list round again may concern only some of its items. The merge checks that one did something.
            let is_one_of_many = self.spec.copy.must_merge && self.id.pass > 1;
            let launch = AgentLaunch {
                work: AgentWork {
                    allow_no_change: agent.allow_no_change || is_one_of_many,
                    turns_max: agent.turns_max.saturating_sub(self.step.turns_on_earlier_allotments(index)).max(1),
                    ..agent.clone()
                },
                binding: binding.clone(),
                projection: self.start.stored_projection(),
                correction,
                earlier_work: self.earlier_work(index),
                output_tokens_max: self.spec.output_cap(binding),
            };
            let has_network = agent.allow_web || binding.is_subscription();
            let task = self.process_task(Launch::Agent(launch.into()), has_network, AGENT_TIMEOUT_DEFAULT, index);
            return Task::Process(task.into());
        }
        let conversation = Conversation::fold(self.spec, self.id, self.run, binding, correction);
        let timeout = if self.spec.work.is_search() { SEARCH_TIMEOUT_DEFAULT } else { self.facts.call_timeout };
        self.call_task(binding, Prompt::Conversation(conversation.into()), timeout, index)
    }

    /// An agent goes on from the newest edits, however the attempt that made them ended.
    fn earlier_work(self, index: usize) -> EarlierWork {
        let mut work = EarlierWork::default();
        for (earlier, attempt) in self.step.attempts.iter().enumerate().take(index).rev() {
            let Some(verdict) = attempt.verdict() else { continue };
            if matches!(verdict, Verdict::OutcomeUnknown { .. }) && work.lost.is_none() {
                work.lost = Some(self.attempt_id(earlier));
            }
            work.edits = attempt.edits().next().cloned();
            if work.edits.is_some() {
                return work;
            }
        }
        EarlierWork { edits: self.step.kept_edits.as_deref().cloned(), ..work }
    }

    fn call_task(self, binding: &Binding, prompt: Prompt, default_timeout: Duration, index: usize) -> Task {
        let has_no_batches = || self.run.refused_settings(self.id, &binding.model).contains(&Setting::BatchApi);
        let task = CallTask {
            is_batched: self.spec.is_batched_on(binding) && !has_no_batches(),
            attempt: self.attempt_id(index),
            binding: binding.clone(),
            prompt,
            timeout: self.time_limit(default_timeout),
        };
        Task::Call(task.into())
    }

    pub(super) fn command_task(self, command: &CommandWork, index: usize) -> ProcessTask {
        let launch = Launch::Command(CommandLaunch {
            argv: command.argv.clone(),
            inputs: self.start.inputs.clone(),
            file_lists: self.spec.copy.file_lists.clone(),
            outputs: command.outputs.clone(),
        });
        self.process_task(launch, command.allow_web, COMMAND_TIMEOUT_DEFAULT, index)
    }

    fn process_task(self, launch: Launch, has_network: bool, default_timeout: Duration, index: usize) -> ProcessTask {
        let with_baseline = |workspace: &Workspace| {
            (workspace.clone(), self.run.baselines.get(&workspace.workdir).cloned().unwrap_or_default())
        };
        ProcessTask {
            attempt: self.attempt_id(index),
            launch,
            workspace: self.start.workspace.as_deref().map(with_baseline),
            settings: self.spec.copy.settings.clone(),
            has_company: self.spec.copy.has_company || self.id.is_in_item(),
            has_network,
            timeout: self.time_limit(default_timeout),
        }
    }

    fn attempt_id(self, index: usize) -> AttemptId {
        AttemptId { run: self.run.header.run_id.clone(), step: self.id.clone(), index }
    }

    /// A step's own limit, or less if a sub-workflow that it is in has less left.
    fn time_limit(self, default: Duration) -> Duration {
        self.spec.timeout.unwrap_or(default).min(self.facts.time_left.unwrap_or(Duration::MAX))
    }
}
