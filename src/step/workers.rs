//! A writer's way to its workers, whichever step it is for.

use std::time::Duration;

use atlas_core::pace::Hindrance;
use atlas_core::run::{Attempt, Event, RunState, StepId, StepState};
use atlas_core::step::Patience;
use atlas_core::step::task::AttemptId;

use super::breakdown::Breakdown;
use super::context::RunContext;
use crate::exec::{News, Waiter, Workers};

/// How long a worker has to stop and report, before its attempt counts as lost.
pub(super) const RECALL_TIME: Duration = Duration::from_secs(15);

impl RunContext {
    pub(super) fn has_cluster(&self) -> bool {
        !matches!(self.equipment.workers, Ok(None))
    }

    pub(super) fn workers(&self) -> Result<&dyn Workers, Breakdown> {
        let workers = self.equipment.workers.as_ref().map_err(|reason| Breakdown::Cluster(reason.clone()))?;
        workers.as_deref().ok_or_else(|| Breakdown::Cluster("settings.json has no `cluster`".to_owned()))
    }

    pub(super) fn waiter<'a>(&'a self, id: &'a StepId, patience: Patience) -> Waiter<'a> {
        self.journal.with_state(|run| Waiter {
            patience: patience.with(Hindrance::Outage),
            is_sure_of_addresses: patience.0.is_some() || run.has_reached_workers,
            has_attempts_out: run.steps_with_workers().next().is_some(),
            tell: Box::new(|news| self.note(id, news)),
        })
    }

    /// If the ledger cannot be written, the attempt's end finds that out.
    fn note(&self, id: &StepId, news: News) {
        let _ = match news {
            News::Assigned { worker, confinement } => {
                let is_news =
                    |run: &RunState| run.step(id).and_then(StepState::open_attempt).map(Attempt::worker) == Some(None);
                self.journal.append_if(is_news, Event::WorkerAssigned { step: id.clone(), worker, confinement })
            }
            News::Awaiting { what, reason } => {
                let event = Event::ClusterAwaited { what: what.clone(), reason: Some(reason) };
                self.journal.append_if(|run| !run.cluster_waits.contains_key(&what), event)
            }
            News::WaitIsOver { what } => {
                let event = Event::ClusterAwaited { what: what.clone(), reason: None };
                self.journal.append_if(|run| run.cluster_waits.contains_key(&what), event)
            }
        };
    }

    /// Records an attempt as lost once it can no longer begin. Until then its run must not end: a worker could take it
    /// from the queue days later. An owner whose cluster has gone for good removes it from the settings.
    pub(super) async fn give_up_on(&self, attempt: &AttemptId) -> Result<(), Breakdown> {
        if self.has_cluster() {
            let untold = |reason| {
                Breakdown::Cluster(format!("the run cannot end until its workers have been told, and {reason}"))
            };
            self.workers()?.abandon(attempt).await.map_err(untold)?;
        }
        Ok(self.lose_attempt(&attempt.step)?)
    }
}
