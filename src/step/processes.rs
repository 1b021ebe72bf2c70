//! One run of a command or an agent: admit, commit, execute, judge, record.

use atlas_core::model::Binding;
use atlas_core::pace::Feedback;
use atlas_core::run::{CallEnd, CallStart, Confinement, Event, ProcessEnd, ProcessStart};
use atlas_core::step::budget::Need;
use atlas_core::step::judge::{Circumstances, Trouble, judge_process};
use atlas_core::step::machine::Action;
use atlas_core::step::task::{AgentLaunch, ProcessReport, ProcessTask, Task};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::active::{ActiveStep, Setback};
use super::admission::{Admitted, Bid, CallBid, Claim, Reservation};
use super::breakdown::Breakdown;
use super::context::Abort;
use super::meter::Meter;
use crate::blocking::blocking;
use crate::exec::{Funding, Permits, PreparedProcess};
use crate::store::Stored;

impl ActiveStep {
    pub async fn run_process(&self, task: ProcessTask) -> Result<Permits, Setback> {
        let launch = task.launch.agent();
        // On a subscription the whole attempt is one call, since there is no key for a gateway to hold.
        let subscription = launch.map(|launch| &launch.binding).filter(|binding| binding.is_subscription());
        let claim = Claim::of_process(subscription.map(|binding| binding.model.clone()));
        let prepare = || self.prepare_process(&task, subscription);
        let Admitted { prepared: (task, process), mut permits, reservation } = self.admit(claim, prepare).await?;
        let confinement = process.confinement();
        if self.is_called_off() {
            reservation.map(Reservation::cancel).transpose()?;
            self.record_process_end(ProcessEnd::unreported(CallEnd::unsent().verdict))?;
            return Ok(permits);
        }
        let stop = self.context.aborted.child_token();
        let (report, trouble) = match (launch, reservation) {
            (Some(launch), Some(share)) => {
                (self.run_on_subscription(process, launch, share, &mut permits, stop).await?, None)
            }
            (Some(launch), None) => {
                let (meter, requests) = mpsc::channel(1);
                let metering = Meter { active: self, launch, stop: &stop, trouble: None }.serve(requests);
                let (report, trouble) = tokio::join!(process.run(Funding::Metered(meter), stop.clone()), metering);
                (report.map_err(Breakdown::from)?, trouble?)
            }
            (None, _) => (process.run(Funding::Nothing, stop).await.map_err(Breakdown::from)?, None),
        };
        self.record_process(task, report, confinement, trouble).await?;
        Ok(permits)
    }

    /// While it queued, its time may have run short, or its model been passed over.
    pub fn process_now_due(&self, queued: &ProcessTask) -> Result<ProcessTask, Setback> {
        let Action::Attempt(Task::Process(task)) = self.next_action() else { return Err(Setback::AskAgain) };
        let [then, now] = [queued, &task].map(|task| task.launch.agent().map(|launch| &launch.binding));
        if then == now { Ok(*task) } else { Err(Setback::AskAgain) }
    }

    async fn prepare_process(
        &self,
        queued: &ProcessTask,
        subscription: Option<&Binding>,
    ) -> Result<Bid<(ProcessTask, Box<dyn PreparedProcess>)>, Setback> {
        let task = self.process_now_due(queued)?;
        let prepared = self.executor().prepare_process(&task).await?;
        let start = ProcessStart::of(&task, prepared.confinement(), prepared.earlier_edits());
        let call = subscription.map(|binding| CallBid {
            start: CallStart::of(&binding.model),
            need: Need::Share { claimants: self.claimants() },
            input_bytes: 0,
        });
        Ok(Bid { prepared: (task, prepared), process: Some(start), call })
    }

    /// The steps that could want money while this one runs, itself included. A list's other items may not have begun yet.
    pub fn claimants(&self) -> u32 {
        let items_left = self.context.journal.with_state(|run| {
            let lists = self.step.id.ancestors().filter_map(|id| run.group(&id));
            lists.filter_map(|list| Some(list.items?.saturating_sub(list.succeeded + list.failed))).max()
        });
        let wanting = self.context.steps.len().max(items_left.unwrap_or(0) as usize);
        wanting.min(self.context.parallelism as usize).saturating_sub(self.context.shares_held()).max(1) as u32
    }

    /// The agent is told to spend no more than it has reserved.
    async fn run_on_subscription(
        &self,
        process: Box<dyn PreparedProcess>,
        launch: &AgentLaunch,
        share: Reservation<'_>,
        permits: &mut Permits,
        stop: CancellationToken,
    ) -> Result<ProcessReport, Breakdown> {
        let _held = self.context.hold_share();
        let report = process.run(Funding::Subscription(share.amount().unwrap_or_default()), stop).await?;
        let (verdict, billing) = report.as_one_call();
        permits.tell_pacer(Feedback::of_verdict(&verdict));
        let end = CallEnd::billed(verdict, billing, &launch.binding, &share.start, report.duration_ms);
        share.settle(end)?;
        Ok(report)
    }

    async fn record_process(
        &self,
        task: ProcessTask,
        report: ProcessReport,
        confinement: Confinement,
        trouble: Option<Trouble>,
    ) -> Result<(), Breakdown> {
        let starvation = report.exit.starvation().map(str::to_owned);
        let stop_reason = self.context.abort_reason().map_or("the run failed at another step", Abort::reason);
        let circumstances = Circumstances { confinement, stop_reason, trouble };
        self.record_process_end(self.judge_process(task, report, circumstances).await?)?;
        starvation.map_or(Ok(()), |reason| Err(Breakdown::Starved(format!("{} was cut short: {reason}", self.step.id))))
    }

    pub async fn judge_process(
        &self,
        task: ProcessTask,
        report: ProcessReport,
        circumstances: Circumstances,
    ) -> Stored<ProcessEnd> {
        let spec = self.step.spec.clone();
        let store = self.context.journal.artifacts.clone();
        blocking(move || judge_process(&spec, &task, report, circumstances, &|text| store.put(text))).await
    }

    pub fn record_process_end(&self, end: ProcessEnd) -> Stored<()> {
        self.context.journal.append(Event::ProcessFinished { step: self.step.id.clone(), end })?;
        if let Some(model) = self.with_state(|state| state.attempts.last()?.model().cloned()) {
            self.update_lane_of(&model);
        }
        Ok(())
    }
}
