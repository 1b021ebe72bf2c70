//! Becoming a run's writer: of a new run, or of one that has none.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{Event, FORMAT, Header, Order, RunId, Status};
use atlas_core::workflow::Plan;
use atlas_provider_sdk::Activity;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::environment::{Environment, IfMissing, NewWriter};
use super::program::Program;
use super::writer::Writer;
use super::writers::{Activities, Tenure, WaitingDriver, WriterHandle};
use crate::blocking::{OffThread, locked};
use crate::error::{Error, Result};
use crate::exec::{Watcher, clear_scratch};
use crate::step::{Reusable, RunContext};
use crate::store::{AtPath, Journal, RunFolder, StoreError, Stored};

/// A retry follows its start closely.
const RUNS_SEARCHED: usize = 32;

pub struct NewRun {
    pub program: Program,
    /// Its plan's, which takes a while to work out.
    pub execution_sha256: Digest,
    /// The bytes of everything that the plan names.
    pub artifacts: HashMap<Digest, Vec<u8>>,
    /// And where the rest of it is: images, which are too many to hold.
    pub files: BTreeMap<Digest, PathBuf>,
    pub reusable: Reusable,
    /// For a team: the order that spawns its first member.
    pub first_order: Option<Order>,
    /// Whether an identical run that is still going will do.
    pub may_attach: bool,
}

pub struct Started {
    pub run_id: RunId,
    pub is_attached: bool,
}

/// A run whose lock this process has just taken.
pub(super) struct TakenOver {
    pub journal: Journal,
    driver: Option<WaitingDriver>,
}

impl Engine {
    pub async fn start(self: &Arc<Self>, run: NewRun) -> Result<Started> {
        let engine = self.clone();
        // In a task of its own, so that a caller who gives up cannot leave a run half started.
        let start = tokio::spawn(async move {
            let _not_while_stopping = engine.hold_off_stopping().await;
            engine.blocking(|engine| engine.attach_or_create(run)).await
        });
        start.await?
    }

    /// The lock makes looking for an identical run and creating one a single act, and keeps `prune` from the runs that
    /// the new one draws on.
    fn attach_or_create(&self, run: NewRun) -> Result<Started> {
        let plan = run.program.plan();
        let lock = self.runs.lock()?;
        let newest = self.runs.newest(RUNS_SEARCHED)?;
        if let Some(run_id) = run.may_attach.then(|| self.identical_run(&run, &newest)).flatten() {
            return Ok(Started { run_id, is_attached: true });
        }
        for source in plan.reuse.runs.iter().filter_map(|id| id.parse().ok()) {
            self.runs.folder(source).reader()?;
        }
        if let Some(last) = newest.first() {
            self.runs.sweep(&lock, last);
        }
        let folder = self.runs.create(&lock, &newest)?;
        // Nothing has been spent, so a run that could not begin leaves nothing.
        let remove = |_: &Error| drop(folder.remove());
        let journal = create_journal(&folder, &run).inspect_err(remove)?;
        drop(lock);
        drop(run.artifacts);
        let tenure = self.equip(journal, plan, run.reusable.into(), IfMissing::Refuse, None).inspect_err(remove)?;
        self.spawn_writer(run.program, tenure);
        Ok(Started { run_id: folder.id, is_attached: false })
    }

    /// An editor that restarts has a new server, so the home is searched and not just this process.
    fn identical_run(&self, run: &NewRun, newest: &[RunFolder]) -> Option<RunId> {
        let plan = run.program.plan();
        let is_identical = |folder: &RunFolder| {
            let has_same_plan =
                folder.reader().is_ok_and(|reader| reader.state.header.execution_sha256 == run.execution_sha256);
            has_same_plan
                && folder.tally().is_ok_and(|tally| !tally.has_ended())
                && folder.read().is_ok_and(|(state, status)| {
                    matches!(status, Status::Running | Status::Paused)
                        && state.cancel.is_none()
                        && folder.plan(&state).is_ok_and(|other| other.origin.persist_as == plan.origin.persist_as)
                })
        };
        let own = self.writers.all().into_iter().map(|(id, _)| self.runs.folder(id));
        newest.iter().cloned().chain(own).find(is_identical).map(|folder| folder.id)
    }

    /// `None` if the run has a writer. It adds nothing to the ledger. This blocks.
    pub(super) fn take_over(&self, folder: &RunFolder) -> Stored<Option<TakenOver>> {
        let mut driver = None;
        let known = || {
            let paused = self.writers.take_paused(&folder.id)?;
            driver = Some(paused.driver).filter(|_| paused.reader.is_current());
            Some(paused.reader)
        };
        let journal = Journal::take_over(folder.clone(), known)?;
        Ok(journal.map(|journal| TakenOver {
            driver: driver.filter(|driver| driver.events == journal.events_inherited),
            journal,
        }))
    }

    /// Gathers what a writer needs, and starts one. `first_event` is recorded only once that is certain. This blocks.
    pub(super) fn carry_on(
        &self,
        TakenOver { journal, driver }: TakenOver,
        if_missing: IfMissing,
        first_event: Option<Event>,
    ) -> Result<()> {
        let folder = &journal.folder;
        folder.check_room()?;
        clear_scratch(folder);
        let (program, reusable) = match &driver {
            Some(driver) => (driver.program.clone(), driver.reusable.clone()),
            None => {
                let program = Program::of(journal.with_state(|state| folder.plan(state))?)?;
                let reusable = self.environment()?.reusable(program.plan())?;
                (program, Arc::new(journal.with_state(|state| reusable.without_those_in(state))))
            }
        };
        let mut tenure = self.equip(journal, program.plan(), reusable, if_missing, first_event)?;
        if let Some(driver) = driver {
            match driver.next_tenure.send(tenure) {
                Ok(()) => return Ok(()),
                Err(unwanted) => tenure = unwanted,
            }
        }
        self.spawn_writer(program, tenure);
        Ok(())
    }

    fn environment(&self) -> Result<Arc<dyn Environment>> {
        self.environment.upgrade().ok_or_else(|| Error::new(Code::RunBusy, "Atlas is stopping", "Try again."))
    }

    /// From here on, this process is known as the run's writer.
    fn equip(
        &self,
        journal: Journal,
        plan: &Arc<Plan>,
        reusable: Arc<Reusable>,
        if_missing: IfMissing,
        first_event: Option<Event>,
    ) -> Result<Tenure> {
        let activities = Arc::<Mutex<Activities>>::default();
        let seen = activities.clone();
        let own_context = Arc::new(OnceLock::<Weak<RunContext>>::new());
        let recorder = own_context.clone();
        let watcher: Watcher = Arc::new(move |step, activity| {
            if let Activity::Doing(what) = &activity
                && let Some(context) = recorder.get().and_then(Weak::upgrade)
            {
                context.note_agents_act(step, what);
            }
            if let Activity::Receiving { bytes: 1.. } = &activity
                && let Some(context) = recorder.get().and_then(Weak::upgrade)
            {
                context.note_reply(step);
            }
            // There may be thousands of items, and nobody watches each.
            if !step.is_in_item() || !matches!(activity, Activity::Receiving { .. }) {
                locked(&seen).insert(step.clone(), activity);
            }
        });
        let new_writer =
            NewWriter { plan, folder: &journal.folder, store: journal.artifacts.clone(), watcher, if_missing };
        let environment = self.environment()?;
        let equipment = environment.equip(new_writer)?;
        let recorded = first_event.map(|event| journal.append(event));
        let context = Arc::new(RunContext::new(journal, plan, equipment, reusable));
        own_context.get_or_init(|| Arc::downgrade(&context));
        if let Some(Err(error)) = recorded {
            context.break_down(error);
        }
        let stopped = CancellationToken::new();
        let (sender, letters) = mpsc::unbounded_channel();
        let handle = WriterHandle {
            context: Arc::downgrade(&context),
            letters: sender,
            commits: context.journal.commits.clone(),
            activities,
            stopped: stopped.clone(),
        };
        self.writers.add(context.journal.folder.id.clone(), handle);
        self.tracer.follow(&context.journal, stopped.clone());
        let listener = environment.watch(&context.journal.folder, stopped.clone());
        Ok(Tenure { context, letters, listener, stopped })
    }

    fn spawn_writer(&self, program: Program, tenure: Tenure) {
        let writer = Writer { program, writers: self.writers.clone(), environment: self.environment.clone() };
        tokio::spawn(writer.carry(tenure));
    }
}

fn create_journal(folder: &RunFolder, run: &NewRun) -> Result<Journal> {
    let NewRun { artifacts, files, first_order, .. } = run;
    let plan = run.program.plan();
    let json = serde_json::to_vec(plan).map_err(io::Error::from).at(&folder.path)?;
    let header = Header {
        format: FORMAT,
        run_id: folder.id.clone(),
        graph: plan.workflow.name.clone(),
        plan: Digest::of(&json),
        execution_sha256: run.execution_sha256,
    };
    // In order of hash, so that the same run writes the same files in the same order.
    let held = BTreeMap::from_iter(artifacts).into_values().map(Vec::as_slice).chain([&json[..]]);
    let read = |(&digest, path): (&Digest, &PathBuf)| match std::fs::read(path) {
        Ok(bytes) if Digest::of(&bytes) == digest => Ok(bytes.into()),
        _ => Err(StoreError::ArtifactDamaged {
            digest,
            fault: format!("is missing, or has changed ({})", path.display()),
        }),
    };
    let artifacts = held.map(|bytes| Ok(bytes.into())).chain(files.iter().map(read));
    let first_event = first_order.clone().map(|order| Event::TeamOrdered(order.into()));
    Ok(Journal::create(folder.clone(), header, artifacts, first_event)?)
}
