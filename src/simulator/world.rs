//! People who start a run, decide its gates, resume it and now and then cancel it, through two processes that keep dying.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::problem::Code;
use atlas_core::run::{Channel, Decision, Ending, FailedCode, Gate, Retry, RunId, RunState, Status, StepId, Weather};
use atlas_core::text::variant_name;
use atlas_core::workflow::{ApprovalMode, Cap, Plan};
use fastrand::Rng;
use tokio::time::Instant;

use super::checks::{self, Acknowledged};
use super::disk::{Machine, Mishap};
use super::process::Process;
use super::vendor::Vendor;
use super::weather::Climate;
use super::workers::Cluster;
use super::workflows::{AMPLE_CAP, Fairness, Job};
use crate::accounts::Accounts;
use crate::blocking::locked;
use crate::engine::{CancelArgs, DecideArgs, Decider, Environment, NewRun, Program, Retention};
use crate::error::Result;
use crate::step::Breakdown;

/// In virtual time. A run that is still going after this is stuck.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// Only the vendor misbehaves.
    Calm,
    Stormy,
}

pub struct World {
    rng: Rng,
    fairness: Fairness,
    machine: Arc<Mutex<Machine>>,
    vendor: Arc<Mutex<Vendor>>,
    cluster: Arc<Cluster>,
    daily_cap: Option<NanoUsd>,
    processes: [Option<Arc<Process>>; 2],
    mishaps_left: u32,
    spells_left: u32,
    retries_left: u32,
}

impl World {
    pub fn new(rng: &mut Rng, fairness: Fairness) -> Self {
        Self {
            machine: Arc::new(Machine::new(rng.fork()).into()),
            vendor: Arc::new(Vendor::new(rng.fork(), fairness).into()),
            cluster: Arc::default(),
            daily_cap: None,
            processes: [None, None],
            mishaps_left: 0,
            spells_left: 0,
            retries_left: 0,
            rng: rng.fork(),
            fairness,
        }
    }

    pub fn into_trace(self) -> (Digest, BTreeMap<String, u64>) {
        let mut machine = locked(&self.machine);
        let digest = Digest::of(format!("{} {:?}", machine.digest(), locked(&self.vendor).bill));
        (digest, std::mem::take(&mut machine.happenings))
    }

    /// Runs a job to its end, cuts the power, and checks what is left.
    pub async fn carry_out(&mut self, job: &Job, earlier: Option<&RunState>, trouble: Trouble) -> RunState {
        self.mishaps_left = if trouble == Trouble::Stormy { self.rng.u32(1..7) } else { 0 };
        self.spells_left = u32::from(trouble == Trouble::Stormy && self.rng.bool());
        locked(&self.vendor).expects_spell = self.spells_left > 0;
        self.retries_left = self.rng.u32(..3);
        locked(&self.vendor).climates.values_mut().for_each(Climate::end_spell);
        let mut plan = job.plan.clone();
        plan.reuse.runs.extend(earlier.map(|state| state.header.run_id.to_string()));
        let run_id = loop {
            self.stir_up_trouble();
            let process = self.any_process();
            if let Some(run_id) = Self::told(&process, start(&process, &plan, job).await) {
                break run_id;
            }
        };
        let began = Instant::now();
        let mut told = Acknowledged::default();
        while told.ending.is_none() {
            assert!(began.elapsed() < PATIENCE, "the run never ended");
            self.stir_up_trouble();
            let process = self.any_process();
            let attended = self.attend(&process, &run_id, &plan, &mut told).await;
            Self::told(&process, attended);
            assert!(!matches!(process.engine.breakdown(&run_id), Some(Breakdown::Panic(_))), "the engine panicked");
        }
        locked(&self.machine).looming = None;
        locked(&self.machine).cut_power();

        let folder = self.any_process().engine.runs.folder(run_id);
        let (state, _) = folder.read().unwrap();
        checks::nothing_acknowledged_is_lost(&told, &state);
        checks::every_artifact_is_whole(&folder, &state);
        checks::the_bill_is_within_every_cap(&locked(&self.vendor), &plan, &state);
        checks::no_finished_call_is_repeated(&locked(&self.vendor), &state);
        checks::no_batch_is_lost(&state);
        checks::no_unsent_call_is_charged(&locked(&self.vendor), &state);
        checks::every_named_wait_is_kept(&state);
        if self.fairness == Fairness::Fair {
            checks::the_weather_failed_nothing(&state);
        }
        self.note_ending(&state);
        state
    }

    /// Runs several jobs at once under a daily cap, while people prune those that have ended. Then checks the day's bill.
    pub async fn share_a_day(&mut self, jobs: &[Job]) {
        let cap = NanoUsd(self.rng.u64(1_000_000..8_000_000));
        self.daily_cap = Some(cap);
        self.mishaps_left = self.rng.u32(..9);
        self.retries_left = self.rng.u32(..4);
        let mut unstarted = Vec::from_iter(jobs);
        let mut going = Vec::<(RunId, &Job, Acknowledged)>::new();
        let began = Instant::now();
        while !unstarted.is_empty() || !going.is_empty() {
            assert!(began.elapsed() < PATIENCE, "the runs never ended");
            self.stir_up_trouble();
            let process = self.any_process();
            if let Some(job) = unstarted.last().copied().filter(|_| going.is_empty() || self.rng.bool()) {
                if let Some(run_id) = Self::told(&process, start(&process, &job.plan, job).await) {
                    going.push((run_id, job, Acknowledged::default()));
                    unstarted.pop();
                }
            } else if self.rng.u32(..6) == 0 {
                let pruned =
                    process.engine.prune(&Retention { younger_than: Duration::ZERO, newest: 0, dry_run: false });
                if Self::told(&process, pruned).is_some_and(|pruned| !pruned.deleted.is_empty()) {
                    locked(&self.machine).note("prune");
                }
            } else {
                let chosen = self.rng.usize(..going.len());
                let (run_id, job, told) = &mut going[chosen];
                let folder = process.engine.runs.folder(run_id.clone());
                let is_pruned = folder.absence().is_some();
                if !is_pruned {
                    Self::told(&process, self.attend(&process, run_id, &job.plan, told).await);
                }
                if folder.read().is_ok_and(|(state, _)| checks::has_met_the_daily_cap(&state)) {
                    locked(&self.machine).note("daily cap");
                }
                if is_pruned || told.ending.is_some() {
                    going.swap_remove(chosen);
                }
            }
        }
        locked(&self.machine).looming = None;
        locked(&self.machine).cut_power();
        let accounts = Accounts::new(self.any_process().engine.runs.clone());
        checks::the_days_bill_is_capped_and_accounted_for(&locked(&self.vendor), &accounts, cap);
    }

    /// What a process answered, if it lived to. A live one may report only a full disk, or that it came too late.
    fn told<T>(process: &Process, result: Result<T>) -> Option<T> {
        let is_excusable = |code| {
            matches!(code, Code::Io | Code::RunBusy | Code::NotResumable | Code::GateNotOpen | Code::AlreadyFinished)
        };
        match result {
            _ if !process.is_alive() => None,
            Err(error) if !is_excusable(error.0.code) => panic!("{error:?}"),
            result => result.ok(),
        }
    }

    fn any_process(&mut self) -> Arc<Process> {
        let place = &mut self.processes[self.rng.usize(..2)];
        place.take_if(|process| !process.is_alive());
        place.get_or_insert_with(|| Process::start(&self.machine, &self.vendor, &self.cluster, self.daily_cap)).clone()
    }

    /// Sets a mishap to strike at some later call to the disk, or has one strike now, between two calls.
    fn stir_up_trouble(&mut self) {
        if self.mishaps_left == 0 || locked(&self.machine).looming.is_some() {
            return;
        }
        self.mishaps_left -= 1;
        let mishap =
            [Mishap::Kill, Mishap::Kill, Mishap::PowerCut, Mishap::PowerCut, Mishap::DiskError][self.rng.usize(..5)];
        match (mishap, self.rng.u32(..4)) {
            (Mishap::Kill, 0) => self.any_process().link.system.kill(),
            (Mishap::PowerCut, 0) => locked(&self.machine).cut_power(),
            (_, 1) => locked(&self.machine).looming = Some((self.rng.u32(..8), mishap)),
            _ => locked(&self.machine).looming = Some((self.rng.u32(..70), mishap)),
        }
    }

    /// Looks at the run through one process, and does one thing about it.
    async fn attend(&mut self, process: &Process, run_id: &RunId, plan: &Plan, told: &mut Acknowledged) -> Result<()> {
        let engine = &process.engine;
        let folder = engine.runs.folder(run_id.clone());
        tokio::time::sleep(Duration::from_millis(self.rng.u64(..600))).await;
        let mut follower = engine.follow(&folder)?;
        follower.with_state(|state| checks::nothing_acknowledged_is_lost(told, state));
        follower.until(Duration::ZERO, |_, _| true).await?;
        if !process.is_alive() {
            return Ok(());
        }
        let status = follower.status();
        told.steps_finished = follower.with_state(|state| state.finish_order.len());
        let gates: Vec<(StepId, Gate)> = follower
            .with_state(|state| state.open_gates().map(|(id, _, open)| (id.clone(), open.gate.clone())).collect());
        let may_cancel = self.fairness == Fairness::Hostile && self.rng.u32(..40) == 0;
        follower.with_state(|state| self.watch_the_weather(state));
        match (status, self.rng.choice(gates)) {
            (Status::Failed, _) if follower.with_state(|state| self.wants_retry(state)) => {
                // The steps that are retried are no longer finished.
                told.steps_finished = 0;
                let raised =
                    if self.fairness == Fairness::Fair { AMPLE_CAP } else { NanoUsd(self.rng.u64(..5_000_000)) };
                let raise = move |plan: &Plan, _: &RunState, retry: &mut Retry| {
                    retry.cap = plan.cap.map(|cap| Cap { nanousd: cap.nanousd + raised, ..cap });
                    Ok(())
                };
                engine.retry_failed(&folder, raise).await?;
                locked(&self.machine).note("retry");
            }
            (Status::Done | Status::Failed | Status::Cancelled, _) => told.ending = Some(status),
            _ if may_cancel => {
                let cancelled = engine.cancel(CancelArgs { run_id: run_id.to_string(), reason: None }).await?;
                told.is_cancelled |= process.is_alive() && cancelled.status == Status::Cancelled;
                locked(&self.machine).note("cancel");
            }
            (_, Some((step, gate))) => {
                let decision = self.decision(plan, &step);
                let evidence_sha256 = gate.evidence_sha256.to_string();
                let args = DecideArgs {
                    gate_id: gate.gate_id.clone(),
                    evidence_sha256,
                    decision,
                    comment: Some("Why not.".to_owned()),
                    values: None,
                    pick: None,
                };
                let channel = Channel::Page { server: String::new(), browser: String::new() };
                engine.decide(run_id.as_str(), args, Decider { name: None, channel }).await?;
                told.decisions.extend(process.is_alive().then_some((gate.gate_id, decision)));
                locked(&self.machine).note("decision");
            }
            (Status::Interrupted, None) => engine.resume(&folder)?,
            (Status::Running, None) if self.mishaps_left > 0 && self.rng.u32(..10) == 0 => {
                drop(engine.interrupt_all().await)
            }
            (Status::Running | Status::Paused, None) => {}
        }
        Ok(())
    }

    /// A model that has never answered is taken for a mistake, so a fair spell waits for its first answer.
    fn watch_the_weather(&mut self, state: &RunState) {
        if state.weather.values().any(|weather| weather.spell.as_ref().is_some_and(|spell| spell.awaited.is_some())) {
            locked(&self.machine).note("wait");
        }
        let is_due = |(_, weather): &(_, &Weather)| weather.has_answered() || self.fairness == Fairness::Hostile;
        let models: Vec<_> = state.weather.iter().filter(is_due).map(|(model, _)| model).collect();
        let Some(model) = self.rng.choice(models).filter(|_| self.spells_left > 0) else { return };
        self.spells_left -= 1;
        if let Some(climate) = locked(&self.vendor).climates.get_mut(model) {
            locked(&self.machine).note(&format!("spell of {}", climate.begin_spell(&mut self.rng)));
        }
    }

    fn wants_retry(&mut self, state: &RunState) -> bool {
        if self.fairness == Fairness::Fair {
            return state.fatal_failure().is_some_and(|(_, failure)| failure.code == FailedCode::BudgetExceeded);
        }
        self.retries_left.checked_sub(1).map(|left| self.retries_left = left).is_some()
    }

    fn decision(&mut self, plan: &Plan, gate: &StepId) -> Decision {
        let may_send_back = plan.node(&gate.node).is_some_and(|node| node.approval_mode == ApprovalMode::Routed);
        if self.fairness == Fairness::Hostile && self.rng.u32(..6) == 0 {
            Decision::Reject
        } else if may_send_back && gate.pass == 1 {
            Decision::RequestChanges
        } else {
            Decision::Approve
        }
    }

    fn note_ending(&self, state: &RunState) {
        let mut machine = locked(&self.machine);
        match &state.ending {
            Some(Ending::Failed { failure, .. }) => {
                assert_ne!(failure.code, FailedCode::ArtifactDamaged, "{}", failure.reason);
                machine.note(&failure.code.to_string());
            }
            _ => machine.note(&variant_name(&state.status(false))),
        }
        for _ in
            state.steps.values().filter_map(|step| step.outcome.as_ref()?.failure()).filter(|failure| failure.is_final)
        {
            machine.note("act in doubt");
        }
        for _ in state.steps.values().filter_map(|step| step.result()?.reused_from) {
            machine.note("reused step");
        }
    }
}

pub async fn start(process: &Process, plan: &Plan, job: &Job) -> Result<RunId> {
    let run = NewRun {
        files: Default::default(),
        execution_sha256: plan.execution_sha256(),
        program: Program::of(plan.clone())?,
        artifacts: job.artifacts.clone(),
        reusable: process.reusable(plan)?,
        first_order: None,
        may_attach: false,
    };
    Ok(process.engine.start(run).await?.run_id)
}
