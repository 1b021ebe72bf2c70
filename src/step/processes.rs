//! One run of a command or an agent: admit, commit, execute, judge, record.

use std::sync::atomic::Ordering;

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::pace::Feedback;
use atlas_core::run::{CallEnd, CallStart, Confinement, Event, FailedCode, ProcessEnd, ProcessStart, Verdict};
use atlas_core::step::budget::Need;
use atlas_core::step::judge::{Circumstances, Trouble, judge_process};
use atlas_core::step::machine::Action;
use atlas_core::step::task::{AgentLaunch, AgentReport, ProcessExit, ProcessReport, ProcessTask, Task};
use atlas_provider_sdk::Billing;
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
        let claim = Claim {
            model: subscription.map(|binding| binding.model.clone()),
            input_bytes: 0,
            takes_slot: true,
            reserves_at_least: NanoUsd::ZERO,
            given_up: None,
        };
        let prepare = || self.prepare_process(launch.map(|launch| &launch.binding));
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

    async fn prepare_process(
        &self,
        queued: Option<&Binding>,
    ) -> Result<Bid<(ProcessTask, Box<dyn PreparedProcess>)>, Setback> {
        // While it queued, its time may have run short, or its model been passed over.
        let Action::Attempt(Task::Process(task)) = self.next_action() else { return Err(Setback::AskAgain) };
        if task.launch.agent().map(|launch| &launch.binding) != queued {
            return Err(Setback::AskAgain);
        }
        let subscription = queued.filter(|binding| binding.is_subscription());
        let prepared = self.executor().prepare_process(&task).await?;
        let launch = task.launch.agent();
        let start = ProcessStart {
            model: launch.map(|launch| launch.binding.model.clone()),
            confinement: prepared.confinement(),
            correction: launch.and_then(|launch| launch.correction.clone()),
            edits: prepared.earlier_edits(),
        };
        let call = subscription.map(|binding| CallBid {
            start: CallStart::of(&binding.model),
            need: Need::Share { claimants: self.claimants() },
            input_bytes: 0,
        });
        Ok(Bid { prepared: (*task, prepared), process: Some(start), call })
    }

    /// The steps that could want money while this one runs, itself included.
    fn claimants(&self) -> u32 {
        let running = self.context.steps.len().min(self.context.parallelism as usize);
        running.saturating_sub(self.context.agents_with_a_share.load(Ordering::Relaxed)).max(1) as u32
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
        self.context.agents_with_a_share.fetch_add(1, Ordering::Relaxed);
        let report = process.run(Funding::Subscription(share.amount().unwrap_or_default()), stop).await;
        self.context.agents_with_a_share.fetch_sub(1, Ordering::Relaxed);
        let report = report?;
        let usage = report.agent.as_ref().and_then(|agent| agent.usage);
        let (verdict, billing) = match report.exit {
            ProcessExit::NotStarted | ProcessExit::Unstartable(_) => {
                (Verdict::rejected(FailedCode::NotStarted, "it never started"), Billing::Free)
            }
            // With no usage, it was turned away at its first request.
            _ if let Some(verdict) = report.agent.as_ref().and_then(AgentReport::passing_failure) => {
                (verdict, usage.map_or(Billing::Free, Billing::Used))
            }
            _ => (Verdict::Relayed, usage.into()),
        };
        permits.tell_pacer(Feedback::of_verdict(&verdict));
        let end = CallEnd::billed(verdict, billing, &launch.binding, &share.start, report.duration_ms);
        share.settle(end)?;
        Ok(report)
    }

    pub async fn record_process(
        &self,
        task: ProcessTask,
        report: ProcessReport,
        confinement: Confinement,
        trouble: Option<Trouble>,
    ) -> Result<(), Breakdown> {
        let starvation = report.exit.starvation().map(str::to_owned);
        let stop_reason = self.context.abort_reason().map_or("the run failed at another step", Abort::reason);
        let circumstances = Circumstances { confinement, stop_reason, trouble };
        let model = task.launch.agent().map(|launch| launch.binding.model.clone());
        let spec = self.step.spec.clone();
        let store = self.context.journal.artifacts.clone();
        let end = blocking(move || judge_process(&spec, &task, report, circumstances, &|text| store.put(text))).await?;
        self.record_process_end(end)?;
        if let Some(model) = model {
            self.update_lane_of(&model);
        }
        starvation.map_or(Ok(()), |reason| Err(Breakdown::Starved(format!("{} was cut short: {reason}", self.step.id))))
    }

    fn record_process_end(&self, end: ProcessEnd) -> Stored<()> {
        self.context.journal.append(Event::ProcessFinished { step: self.step.id.clone(), end })
    }
}
