//! A `tool` node's one call.

use std::time::Duration;

use atlas_core::money::NanoUsd;
use atlas_core::run::{StepStart, ToolEnd};
use atlas_core::step::task::ToolTask;
use atlas_core::step::{Conclusion, OfferedTool, ToolAnswer, ToolRequest, tool_node};

use super::Step;
use super::active::{ActiveStep, Setback};
use super::admission::{Bid, Claim};
use super::reuse::Doubt;
use crate::blocking::blocking_if_large;
use crate::exec::Permits;
use crate::store::Stored;

/// How long a run that is told to stop waits for an act in flight. Dropping it would leave its effect unknown.
const GRACE: Duration = Duration::from_secs(3);

impl ActiveStep {
    /// Reads the tool's definition, and decides what an earlier run's call means for this one.
    pub fn take_up_own_tool(&mut self, start: &StepStart) -> Result<(), Setback> {
        let Some((work, definition)) = self.step.spec.work.own_tool().zip(start.tools) else { return Ok(()) };
        let offered = self.context.journal.artifacts.artifacts.read_json(definition)?;
        self.tools = Some(ToolRequest { attempt: 0, calls: Vec::new(), offered });
        let reusable = &self.context.reusable;
        let reuse = &self.context.reuse;
        if self.is_own_tool_repeatable() {
            self.kept.take_if(|_| reuse.reads_afresh);
            return Ok(());
        }
        let same_act = reusable.doubt_of_act(start);
        if reuse.resend.contains(&self.step.id.node) {
            self.kept.take_if(|_| same_act.is_some());
            return Ok(());
        }
        // A repeated job has new acts to do under the old ids.
        let doubt = same_act.or_else(|| reusable.doubt_of_step(&self.step.id).filter(|_| !reuse.reads_afresh));
        match doubt.filter(|_| self.kept.is_none()) {
            None => {}
            // The owner has been told. To fail on it at every repeat would hold back all that is new.
            Some(doubt) if doubt.was_reported && reuse.reads_afresh => self.left_in_doubt = Some(doubt.run.clone()),
            Some(Doubt { run, .. }) => {
                return Err(Setback::Failed(tool_node::in_doubt(&format!("the run {run} called `{}`", work.name))));
            }
        }
        Ok(())
    }

    pub fn pass_over_own_tool(&self) -> Option<Conclusion> {
        let Step { id, spec, scope } = &self.step;
        self.left_in_doubt.as_ref().map(|run| tool_node::passed_over(spec, id, scope.catch, run))
    }

    fn own_tool(&self) -> Option<&OfferedTool> {
        self.tools.as_ref()?.offered.first()
    }

    fn is_own_tool_repeatable(&self) -> bool {
        self.own_tool().is_some_and(|tool| tool.is_repeatable)
    }

    pub async fn call_own_tool(&self, mut task: ToolTask) -> Result<Permits, Setback> {
        let claim =
            Claim { model: None, input_bytes: 0, takes_slot: true, reserves_at_least: NanoUsd::ZERO, given_up: None };
        let prepare = async || Ok(Bid { prepared: self.script_task().await?.inputs, process: None, call: None });
        let admitted = self.admit(claim, || Box::pin(prepare())).await?;
        if let Some((work, tool)) = self.step.spec.work.own_tool().zip(self.own_tool()) {
            task.arguments = tool_node::arguments(work, &admitted.prepared, &tool.tool.parameters);
        }
        if self.context.is_halted() {
            return Err(Setback::AskAgain);
        }
        if task.is_repeatable {
            return self.call_tool(&task).await.map(|()| admitted.permits);
        }
        self.begin_tool(task.name.clone())?;
        self.context.journal.commit().await?;
        let given_up = async {
            self.context.aborted().await;
            tokio::time::sleep(GRACE).await;
        };
        let report = tokio::select! {
            biased;
            report = self.executor().call_tool(&task) => report,
            () = given_up => return Err(Setback::AskAgain),
        };
        self.finish_tool(ToolAnswer::Words(report)).await?;
        self.context.journal.commit().await?;
        Ok(admitted.permits)
    }

    pub async fn conclude_own_tool(&self, end: ToolEnd) -> Stored<Conclusion> {
        let store = self.context.journal.artifacts.clone();
        let step = self.step.clone();
        let is_repeatable = self.is_own_tool_repeatable();
        let bytes = store.bytes([end.result]);
        let conclude = move || {
            let text = store.artifacts.read_text(end.result)?;
            Ok(tool_node::conclude(&step.spec, &step.id, step.scope.catch, end, is_repeatable, text))
        };
        blocking_if_large(bytes, conclude).await
    }
}
