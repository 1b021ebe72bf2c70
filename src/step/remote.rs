//! One attempt on a worker: admit, commit, hand over, follow, judge, record. Any later writer can follow it instead.

use atlas_core::money::NanoUsd;
use atlas_core::run::{
    Attempt, CallEnd, CallStart, Confinement, FailedCode, ProcessEnd, ProcessStart, Remote, Verdict,
};
use atlas_core::step::budget::{self, Need};
use atlas_core::step::judge::Circumstances;
use atlas_core::step::task::{AgentLaunch, ProcessReport, ProcessTask, Task};
use tokio::sync::watch;

use super::active::{ActiveStep, Setback};
use super::admission::{Admitted, Bid, CallBid, Claim, Reservation};
use super::breakdown::Breakdown;
use super::context::Abort;
use super::workers::RECALL_TIME;
use crate::exec::{Assignment, Fate, Followed, Permits, Shortfall, Spending, Turn, Wish, WorkersError};
use crate::store::Stored;

/// An agent's request, some way into its work.
const USUAL_REQUEST_BYTES: u64 = 200_000;

impl From<WorkersError> for Setback {
    fn from(error: WorkersError) -> Self {
        match error {
            WorkersError::Cluster(reason) => Self::Breakdown(Breakdown::Cluster(reason)),
            WorkersError::Workspace(error) => error.into(),
        }
    }
}

impl ActiveStep {
    /// This comes before admission, so that an outage or a long upload holds no slot and no money.
    pub async fn get_workers_ready(&self, process: Option<&ProcessTask>) -> Result<Turn, Setback> {
        let waiter = self.context.waiter(&self.step.id, self.patience());
        Ok(self.unless_stopped(self.context.workers()?.get_ready(self.label(), process, &waiter)).await??)
    }

    pub async fn run_on_worker(&self, task: ProcessTask) -> Result<Permits, Setback> {
        let _turn = self.get_workers_ready(Some(&task)).await?;
        let bid = async || {
            let task = self.process_now_due(&task)?;
            let confinement = if task.has_network { Confinement::SharedNetwork } else { Confinement::Confined };
            let launch = task.launch.agent();
            let start = ProcessStart {
                remote: Remote::on(self.step.spec.runs_on.as_ref()),
                ..ProcessStart::of(&task, confinement, launch.and_then(|launch| launch.earlier_work.edits.clone()))
            };
            let call = launch.map(|launch| self.bid_for_allotment(launch));
            Ok(Bid { prepared: task, process: Some(start), call })
        };
        let Admitted { prepared: task, mut permits, reservation } = self.admit(Claim::of_process(None), bid).await?;
        let allotment = reservation.and_then(|allotment| allotment.amount());
        let is_patient = !self.patience().is_none();
        let assignment = Assignment::Process { task: task.clone().into(), allotment, is_patient };
        self.follow(Task::Process(task.into()), Some(assignment), &mut permits).await?;
        Ok(permits)
    }

    fn bid_for_allotment(&self, launch: &AgentLaunch) -> CallBid {
        let usual = |price| budget::reservation(&price, USUAL_REQUEST_BYTES, launch.output_tokens_max);
        let asked = self.with_state(|state| state.tries().iter().rev().find_map(Attempt::next_allotment));
        let need = match launch.binding.price.map(usual) {
            None => Need::Unpriced,
            Some(NanoUsd::ZERO) => Need::Exactly(NanoUsd::ZERO),
            Some(useful) => Need::Allotment { claimants: self.claimants(), useful, asked: asked.unwrap_or_default() },
        };
        CallBid { start: CallStart::of(&launch.binding.model), need, input_bytes: 0 }
    }

    /// Takes up an attempt that an earlier writer began. It is running already, so it does not wait for a slot.
    pub async fn rejoin(&self, task: Task) -> Result<Permits, Setback> {
        let mut permits = Permits::if_free(&self.context.equipment.dispatcher, &self.slots());
        self.follow(task, None, &mut permits).await?;
        Ok(permits)
    }

    /// Records the attempt's end, unless this writer must leave first. The attempt then stays open.
    pub async fn follow(
        &self,
        task: Task,
        assignment: Option<Assignment>,
        permits: &mut Permits,
    ) -> Result<(), Setback> {
        if assignment.is_some() && self.is_called_off() {
            return Ok(self.close_unspent(CallEnd::unsent().verdict)?);
        }
        let _share = self.step.spec.work.is_agent().then(|| self.context.hold_share());
        let (wishes, wish) = watch::channel(Wish::GoOn);
        let waiter = &self.context.waiter(&self.step.id, self.patience());
        let followed = async {
            let workers = self.context.workers()?;
            let label = self.label();
            if let Some(assignment) = assignment {
                workers.hand_over(label, assignment, waiter).await?;
            }
            let process = if let Task::Process(process) = &task { Some(&**process) } else { None };
            Ok::<_, Setback>(workers.follow(Followed { attempt: task.attempt(), label, process }, wish, waiter).await?)
        };
        let fate = tokio::select! {
            biased;
            fate = followed => Some(fate),
            () = self.steer(&wishes) => None,
        };
        match fate {
            Some(Ok(fate)) => self.record_fate(task, fate, permits).await,
            _ if self.context.is_leaving() => Ok(()),
            Some(Err(setback)) if !self.is_called_off() || self.context.has_cluster() => Err(setback),
            _ => Ok(self.context.give_up_on(task.attempt()).await?),
        }
    }

    /// Passes on the run's stops. It returns when the attempt is to be waited for no longer.
    async fn steer(&self, wishes: &watch::Sender<Wish>) {
        let context = &self.context;
        let _ = self.unless_stopped(std::future::pending::<()>()).await;
        if context.is_leaving() {
            return;
        }
        // A halted run lets work in flight finish, but lets no agent make another call.
        wishes.send_replace(if self.step.spec.work.is_agent() { Wish::Stop } else { Wish::StopIfQueued });
        let _ = self.unless_aborted(std::future::pending::<()>()).await;
        if !context.is_leaving() {
            wishes.send_replace(Wish::Stop);
            context.must_leave.run_until_cancelled(tokio::time::sleep(RECALL_TIME)).await;
        }
    }

    async fn record_fate(&self, task: Task, fate: Fate, permits: &mut Permits) -> Result<(), Setback> {
        match (task, fate) {
            (Task::Call(task), Fate::Called(report)) => {
                self.learn_from(&task, &report, permits);
                self.record_inherited_call(task, *report).await?;
            }
            (Task::Process(task), Fate::Ran(report, spending)) => self.record_run(*task, *report, spending).await?,
            (_, Fate::Refused(failure)) => self.close_unspent(Verdict::rejected(failure.code, &failure.reason))?,
            (_, Fate::NeverBegan(reason)) => self.close_unspent(Verdict::void(&reason))?,
            (_, Fate::Lost(reason)) => self.close_as_lost(&reason)?,
            (_, Fate::Called(_) | Fate::Ran(..)) => {
                self.close_as_lost("its worker reported some other kind of work")?
            }
        }
        Ok(())
    }

    fn label(&self) -> &str {
        self.step.spec.runs_on.as_deref().unwrap_or_default()
    }

    fn is_process(&self) -> bool {
        self.step.spec.work.runs_process()
    }

    fn close_unspent(&self, verdict: Verdict) -> Stored<()> {
        let reservation = Reservation::inherited(self);
        if !self.is_process() {
            return reservation.map_or(Ok(()), |call| call.settle(CallEnd::free(verdict)));
        }
        reservation.map(|allotment| allotment.settle_with(Vec::new())).transpose()?;
        self.record_process_end(ProcessEnd::unreported(verdict))
    }

    /// Whatever it had reserved counts as spent.
    fn close_as_lost(&self, reason: &str) -> Stored<()> {
        if let Some(reservation) = Reservation::inherited(self) {
            let end = CallEnd::unknown(&reservation.start, reason, 0);
            reservation.settle(end)?;
        }
        if self.is_process() {
            self.record_process_end(ProcessEnd::unreported(Verdict::OutcomeUnknown { reason: reason.to_owned() }))?;
        }
        Ok(())
    }

    async fn record_run(&self, task: ProcessTask, report: ProcessReport, spending: Spending) -> Result<(), Breakdown> {
        let binding = task.launch.agent().map(|launch| launch.binding.clone());
        let mut allotted = NanoUsd::ZERO;
        // A writer that died just after this has recorded the calls already.
        if let Some((allotment, binding)) = Reservation::inherited(self).zip(binding.as_ref()) {
            allotted = allotment.amount().unwrap_or_default();
            allotment.settle_with(spending.calls.iter().map(|call| call.priced(binding)).collect())?;
        }
        let confinement = self.with_state(|state| match state.open_attempt()? {
            Attempt::Process { start, .. } => Some(start.confinement),
            Attempt::Call(_) | Attempt::Skipped { .. } => None,
        });
        let otherwise =
            if self.context.is_halted() { "the run failed at another step" } else { "its worker was stopped" };
        let circumstances = Circumstances {
            confinement: confinement.unwrap_or(Confinement::Unconfined),
            stop_reason: self.context.abort_reason().map_or(otherwise, Abort::reason),
            trouble: spending.trouble,
        };
        let mut end = self.judge_process(task, report, circumstances).await?;
        let worker = self.with_state(|state| Some(state.open_attempt()?.worker()?.to_owned()));
        if let (Verdict::Rejected { code: FailedCode::NotStarted, reason, .. }, Some(worker)) =
            (&mut end.verdict, worker)
        {
            reason.insert_str(0, &format!("on the worker {worker}, "));
        }
        let has_run_out = matches!(end.verdict.rejection(), Some((FailedCode::BudgetExceeded, _)));
        if let Some((Shortfall { least, most }, binding)) = spending.shortfall.zip(binding).filter(|_| has_run_out) {
            let budgets = self.all_budgets(least)?;
            end.verdict = if budget::can_allot(least, &budgets) {
                let enough = allotted.max(most);
                end.next_allotment_nanousd = Some(enough + enough);
                Verdict::void(&format!("it used up its allotment of {allotted}, and goes on with more"))
            } else {
                Verdict::rejected(
                    FailedCode::BudgetExceeded,
                    &budget::over_budget(&binding.model, 0, least, &budgets).reason,
                )
            };
        }
        Ok(self.record_process_end(end)?)
    }
}
