//! The one way in for work that takes a slot or costs money: its turn at its model's pace, a permit of its provider
//! and a slot of its run, then room under every cap, then its start in the ledger.

use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{
    CallEnd, CallStart, CapOwner, Event, FailedCode, ProcessStart, ReportedCall, RunFailure, RunState, Tally,
};
use atlas_core::step::budget::{self, Budget, Grant, Need};
use atlas_core::workflow::Cap;
use tokio_util::sync::CancellationToken;

use super::active::{ActiveStep, Setback};
use crate::accounts::{DailyCap, POLL_INTERVAL, Turn};
use crate::blocking::in_place;
use crate::exec::{Caller, Closed, Permits, Pool};
use crate::store::Stored;

/// What tokenisers make of ordinary text.
pub(super) const BYTES_PER_TOKEN: u64 = 4;

/// How long a resumed driver has to come back for an attempt whose money another step is waiting for.
const CLAIM_TIME: Duration = Duration::from_secs(10);

/// What work asks to be let in with.
pub(super) struct Claim {
    /// `None` for a process whose calls, if it makes any, are admitted one by one.
    pub model: Option<ModelRef>,
    /// Roughly, for a limit on tokens.
    pub input_bytes: u64,
    /// An agent's call takes none, since its process has one.
    pub takes_slot: bool,
    /// The least that it will reserve, as far as that is known before it is prepared.
    pub reserves_at_least: NanoUsd,
    /// Cancelled if the work is no longer wanted, as when its agent has died.
    pub given_up: Option<CancellationToken>,
}

impl Claim {
    /// `model` is for an agent that is one call.
    pub fn of_process(model: Option<ModelRef>) -> Self {
        Self { model, input_bytes: 0, takes_slot: true, reserves_at_least: NanoUsd::ZERO, given_up: None }
    }
}

/// Work that is prepared, and needs only its place in the ledger.
pub(super) struct Bid<T> {
    pub prepared: T,
    pub process: Option<ProcessStart>,
    pub call: Option<CallBid>,
}

pub(super) struct CallBid {
    /// Its reservation is filled in when it is granted.
    pub start: CallStart,
    pub need: Need,
    pub input_bytes: u64,
}

pub(super) struct Admitted<'a, T> {
    pub prepared: T,
    pub permits: Permits,
    /// Present if the bid had a call.
    pub reservation: Option<Reservation<'a>>,
}

/// Money that is held for a call in flight. Only `settle` gives it back.
#[must_use]
pub(super) struct Reservation<'a> {
    active: &'a ActiveStep,
    pub start: CallStart,
}

impl<'a> Reservation<'a> {
    /// For a call that an earlier writer began.
    pub fn inherited(active: &'a ActiveStep) -> Option<Self> {
        Some(Self { active, start: active.with_state(|state| state.open_call().cloned())? })
    }

    pub fn amount(&self) -> Option<NanoUsd> {
        self.start.reserved_nanousd
    }

    pub fn settle(self, end: CallEnd) -> Stored<()> {
        self.close(Event::CallFinished { step: self.active.step.id.clone(), end })
    }

    /// For an allotment, with the calls that were paid from it.
    pub fn settle_with(self, calls: Vec<ReportedCall>) -> Stored<()> {
        self.close(Event::CallsReported { step: self.active.step.id.clone(), calls })
    }

    fn close(&self, event: Event) -> Stored<()> {
        let context = &self.active.context;
        context.journal.append(event)?;
        context.settled.notify_waiters();
        if let Some(daily_cap) = self.active.daily_cap(self.amount().unwrap_or_default()) {
            // If this fails, other runs only wait longer for money that is free.
            let _ = in_place(u64::MAX, || self.active.enter_own_run(daily_cap.take_turn()?));
        }
        self.active.update_lane_of(&self.start.model);
        Ok(())
    }

    /// For a call that never left, and so costs nothing.
    pub fn cancel(self) -> Stored<()> {
        self.settle(CallEnd::unsent())
    }
}

impl ActiveStep {
    /// Returns once the work's start is on disk. If the run stops before then, no money or slot stays held.
    ///
    /// `prepare` runs with the permits held, so that work which is only queued holds no request or copy. It runs again
    /// after a wait for money.
    pub async fn admit<T, F>(&self, claim: Claim, prepare: impl Fn() -> F) -> Result<Admitted<'_, T>, Setback>
    where
        F: Future<Output = Result<Bid<T>, Setback>>,
    {
        let given_up = claim.given_up.clone().unwrap_or_default();
        let queued = given_up.run_until_cancelled(Box::pin(self.queue_and_record(claim, prepare)));
        let admitted = self.unless_stopped(queued).await?.ok_or(Setback::AskAgain)??;
        self.context.journal.commit().await?;
        admitted.permits.leave();
        Ok(admitted)
    }

    async fn queue_and_record<T, F>(&self, claim: Claim, prepare: impl Fn() -> F) -> Result<Admitted<'_, T>, Setback>
    where
        F: Future<Output = Result<Bid<T>, Setback>>,
    {
        let context = &self.context;
        let slots = self.slots();
        let least = claim.reserves_at_least;
        let mut place_in_queue = None;
        loop {
            // Work that can never be paid for does not queue to find that out.
            let is_hopeless = least > NanoUsd::ZERO
                && context.journal.with_state(|state| budget::grant(Need::Exactly(least), &self.budgets(state)))
                    == Grant::Never;
            let permits = if is_hopeless {
                Permits::take(&context.equipment.dispatcher, None, &[]).await?
            } else {
                self.take_permits(&claim, if claim.takes_slot { &slots } else { &[] }).await?
            };
            let Bid { prepared, process, call } = prepare().await?;
            if context.is_halted() {
                return Err(Setback::AskAgain);
            }
            let Some(call) = call else {
                let started = process.map(|start| Event::ProcessStarted { step: self.step.id.clone(), start });
                context.journal.append_decided(|_| ((), started))?;
                return Ok(Admitted { prepared, permits, reservation: None });
            };
            if let Some(start) = self.reserve(process, &call)? {
                return Ok(Admitted { prepared, permits, reservation: Some(Reservation { active: self, start }) });
            }
            drop((prepared, permits));
            // An agent's call does not queue: its process holds a slot, which the first in the queue may be waiting for.
            if claim.takes_slot && place_in_queue.is_none() {
                place_in_queue = Some(context.budget_queue.lock().await);
            }
            self.wait_while_short_of(call.need).await?;
        }
    }

    /// Its run's, and those of the lists and workflows that it is in.
    pub fn slots(&self) -> Vec<Pool> {
        [self.context.slots.clone()].into_iter().chain(self.step.scope.slots()).collect()
    }

    async fn take_permits(&self, claim: &Claim, slots: &[Pool]) -> Result<Permits, Setback> {
        let equipment = &self.context.equipment;
        let Some((model, lane)) = claim.model.as_ref().and_then(|model| Some((model, equipment.lanes.get(model)?)))
        else {
            return Ok(Permits::take(&equipment.dispatcher, None, slots).await?);
        };
        let caller = Caller {
            pace: lane.pace(&model.model),
            tokens: claim.input_bytes / BYTES_PER_TOKEN,
            waits_out: self.context.journal.with_state(|run| self.patience().waits_out(run, model)),
        };
        Permits::take_in_turn(&equipment.dispatcher, &lane, &caller, slots).await?.map_err(|Closed| Setback::AskAgain)
    }

    /// Checking the caps and appending the reservation are one act. `None` if it must wait.
    fn reserve(&self, process: Option<ProcessStart>, call: &CallBid) -> Result<Option<CallStart>, Setback> {
        if call.need == Need::Unpriced && self.context.equipment.daily_cap.is_some() {
            let reason = format!("{} has no price in this run, so {} cannot be kept", call.start.model, CapOwner::Day);
            return Err(Setback::Failed(RunFailure::new(FailedCode::BudgetExceeded, reason)));
        }
        match self.daily_cap(call.need.least()) {
            Some(daily_cap) => in_place(u64::MAX, || self.reserve_in_turn(process, call, Some(daily_cap.take_turn()?))),
            None => self.reserve_in_turn(process, call, None),
        }
    }

    fn reserve_in_turn(
        &self,
        process: Option<ProcessStart>,
        call: &CallBid,
        mut turn: Option<Turn<'_>>,
    ) -> Result<Option<CallStart>, Setback> {
        let id = &self.step.id;
        let mut decide = |state: &RunState, tally: &Tally| {
            let run_id = &state.header.run_id;
            let mut budgets = self.budgets(state);
            if let Some(turn) = &mut turn {
                turn.enter(run_id, tally, NanoUsd::ZERO);
                budgets.push(turn.budget());
            }
            let reserved_nanousd = match budget::grant(call.need, &budgets) {
                Grant::Now(amount) => amount,
                Grant::Later => return Ok(None),
                Grant::Never => {
                    let failure = budget::over_budget(&call.start.model, call.input_bytes, call.need.least(), &budgets);
                    return Err(Setback::Failed(failure));
                }
            };
            if let Some(turn) = &mut turn {
                turn.enter(run_id, tally, reserved_nanousd.unwrap_or_default());
                turn.save()?;
            }
            Ok(Some(CallStart { reserved_nanousd, ..call.start.clone() }))
        };
        self.context.journal.append_tallied(|state, tally| {
            let decided = decide(state, tally);
            let mut events = Vec::new();
            if let Ok(Some(start)) = &decided {
                events.extend(process.map(|start| Event::ProcessStarted { step: id.clone(), start }));
                events.push(Event::CallStarted { step: id.clone(), start: start.clone() });
            }
            (decided, events)
        })?
    }

    async fn wait_while_short_of(&self, need: Need) -> Stored<()> {
        loop {
            let settled = self.context.settled.notified();
            if budget::grant(need, &self.all_budgets(need.least())?) != Grant::Later {
                return Ok(());
            }
            match self.daily_cap(need.least()) {
                _ if self.context.has_unclaimed() => {
                    if tokio::time::timeout(CLAIM_TIME, settled).await.is_err() {
                        self.context.lose_unclaimed()?;
                    }
                }
                // Another process's settlement wakes nobody here.
                Some(_) => drop(tokio::time::timeout(POLL_INTERVAL, settled).await),
                None => settled.await,
            }
        }
    }

    /// What costs nothing is let through however much the day has cost.
    fn daily_cap(&self, amount: NanoUsd) -> Option<&DailyCap> {
        self.context.equipment.daily_cap.as_ref().filter(|_| amount > NanoUsd::ZERO)
    }

    /// Brings the day's book up to date with this run, and gives the day's budget.
    fn enter_own_run(&self, mut turn: Turn<'_>) -> Stored<Budget> {
        let journal = &self.context.journal;
        journal.with_tally(|tally| turn.enter(&journal.folder.id, tally, NanoUsd::ZERO));
        turn.save()?;
        Ok(turn.budget())
    }

    /// Each cap over a call of this much, the day's included.
    pub fn all_budgets(&self, amount: NanoUsd) -> Stored<Vec<Budget>> {
        let of_day = |daily_cap: &DailyCap| in_place(u64::MAX, || self.enter_own_run(daily_cap.take_turn()?));
        let mut budgets = self.context.journal.with_state(|state| self.budgets(state));
        budgets.extend(self.daily_cap(amount).map(of_day).transpose()?);
        Ok(budgets)
    }

    /// Each of the run's own caps over this step.
    fn budgets(&self, state: &RunState) -> Vec<Budget> {
        let of_run = |cap: Cap| Budget { cap: cap.nanousd, totals: state.totals, owner: CapOwner::Run(cap.set_by) };
        self.context.cap.map(of_run).into_iter().chain(self.step.scope.budgets(state)).collect()
    }
}
