//! Running a `script` node's code, and a reply's `check`.

use atlas_core::run::{CallEnd, FailedCode, Verdict};
use atlas_core::step::Conclusion;
use atlas_core::step::scripts::{self, ScriptReport, ScriptTask};

use super::active::{ActiveStep, Setback};
use super::breakdown::Breakdown;
use crate::blocking::blocking_if_large;
use crate::store::Stored;

impl ActiveStep {
    pub async fn run_script(&self) -> Result<Conclusion, Setback> {
        let task = self.script_task().await?;
        let report = self.unless_stopped(self.evaluate(task)).await??;
        Ok(scripts::conclude(&self.step.spec, &self.step.id, self.step.scope.catch, report))
    }

    /// Rejects an accepted reply that fails the node's check. The call is paid for either way, so this always gives it back.
    pub async fn checked(&self, end: CallEnd) -> CallEnd {
        let Verdict::Accepted(accepted) = &end.verdict else { return end };
        let judge = async {
            let reply = self.context.journal.artifacts.artifacts.read_text(accepted.output)?;
            self.evaluate(self.script_task().await?.checking(&self.step.spec, reply)).await
        };
        let verdict = match self.unless_aborted(judge).await {
            Ok(Ok(report)) => report.rejection().map(|reason| Verdict::rejected(FailedCode::CheckFailed, &reason)),
            Ok(Err(breakdown)) => {
                let verdict = Verdict::void(&breakdown.to_string());
                self.context.break_down(breakdown);
                Some(verdict)
            }
            Err(reason) => Some(Verdict::void(reason)),
        };
        CallEnd { verdict: verdict.unwrap_or(end.verdict), ..end }
    }

    pub(super) async fn script_task(&self) -> Stored<ScriptTask> {
        let records = self.with_state(|state| Some(state.start.as_ref()?.inputs.clone())).unwrap_or_default();
        let spec = self.step.spec.clone();
        let store = self.context.journal.artifacts.clone();
        let bytes = store.bytes(records.iter().filter_map(|record| record.sha256));
        let read =
            move || ScriptTask::of(&spec, &records, &store.selections, |digest| store.artifacts.read_text(digest));
        blocking_if_large(bytes, read).await
    }

    async fn evaluate(&self, task: ScriptTask) -> Result<ScriptReport, Breakdown> {
        self.executor().evaluate(task).await.map_err(|error| Breakdown::Interpreter(error.to_string()))
    }
}
