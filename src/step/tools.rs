//! A step's tool calls. Each is in the ledger before it acts.

use atlas_core::run::{Event, RunState, ToolEnd};
use atlas_core::step::task::{ToolFault, ToolTask};
use atlas_core::step::{ARTIFACT_BYTES_MAX, ToolAnswer, ToolCalls, ToolRequest};

use super::active::{ActiveStep, Setback};
use crate::blocking::{blocking, blocking_if_large};
use crate::store::Stored;

const INTERRUPTED: &str = "The turn was interrupted. The call may still have had its effect.";

impl ActiveStep {
    /// Reads what the newest reply asked for, if that is not known yet. The machine cannot read artifacts itself.
    pub async fn load_tool_request(&mut self) -> Stored<()> {
        let newest = self.with_state(|state| state.last_tool_calls().zip(state.start.as_ref()?.tools));
        let is_known = |attempt| self.tools.as_ref().is_some_and(|known| known.attempt == attempt);
        let Some(((attempt, calls), offered)) = newest.filter(|((attempt, _), _)| !is_known(*attempt)) else {
            return Ok(());
        };
        let artifacts = self.context.journal.folder.artifacts();
        let read = move || {
            let calls = artifacts.read_json::<ToolCalls>(calls)?.calls;
            Stored::Ok(ToolRequest { attempt, calls, offered: artifacts.read_json(offered)? })
        };
        self.tools = Some(blocking(read).await?);
        Ok(())
    }

    pub fn begin_tool(&self, name: String) -> Stored<()> {
        let id = &self.step.id;
        let is_new = |run: &RunState| run.steps.get(id).is_some_and(|state| state.open_tool_use().is_none());
        self.context.journal.append_if(is_new, Event::ToolStarted { step: id.clone(), name })
    }

    pub async fn call_tool(&self, task: &ToolTask) -> Result<(), Setback> {
        self.begin_tool(task.name.clone())?;
        self.context.journal.commit().await?;
        let report = if task.is_repeatable {
            // It is simply called again after a resume, so it need not hold up a halt.
            match self.unless_stopped(self.executor().call_tool(task)).await {
                Err(_) if self.step.scope.is_interrupted() => Err(ToolFault::in_doubt(INTERRUPTED)),
                report => report?,
            }
        } else if self.is_called_off() {
            Err(ToolFault::plain("Atlas stopped before this call was made, so it had no effect. Make it again."))
        } else {
            match self.unless_aborted(self.executor().call_tool(task)).await {
                Ok(report) => report,
                Err(_) if self.step.scope.is_interrupted() => Err(ToolFault::in_doubt(INTERRUPTED)),
                Err(_) => return Err(Setback::AskAgain),
            }
        };
        Ok(self.finish_tool(ToolAnswer::Words(report)).await?)
    }

    pub async fn finish_tool(&self, answer: ToolAnswer) -> Stored<()> {
        let store = self.context.journal.artifacts.clone();
        let keep = |text: String, is_error, may_have_acted| {
            let end = move |result| ToolEnd { result, is_error, may_have_acted };
            blocking_if_large(text.len() as u64, move || store.put(text).map(end))
        };
        let end = match answer {
            ToolAnswer::Stored(result) => ToolEnd { result, is_error: false, may_have_acted: false },
            ToolAnswer::Words(Ok(text) | Err(ToolFault { words: text, .. })) if text.len() > ARTIFACT_BYTES_MAX => {
                keep("The result is over 32 MiB. Ask for less.".to_owned(), true, true).await?
            }
            ToolAnswer::Words(Ok(text)) => keep(text, false, false).await?,
            ToolAnswer::Words(Err(fault)) => keep(fault.words, true, fault.may_have_acted).await?,
        };
        self.context.journal.append(Event::ToolFinished { step: self.step.id.clone(), end })
    }
}
