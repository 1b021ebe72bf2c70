//! Workers that go on when a process is killed or the power goes, and that are now and then lost themselves.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::step::task::{AttemptId, CallReport, CallTask, ProcessTask};
use atlas_provider_sdk::{Failure, Observer, Provider, Reply, Request, async_trait};
use tokio::sync::watch;
use tokio::time::sleep;

use super::disk::ProcessSystem;
use super::vendor::{Served, Vendor};
use crate::blocking::locked;
use crate::exec::{Assignment, Fate, Followed, News, Turn, Waiter, Watcher, Wish, Workers, WorkersError, send_call};

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
enum Stage {
    Queued,
    Running,
    Done(Box<CallReport>),
    Withdrawn,
    Lost,
}

#[derive(Default)]
pub struct Cluster(Mutex<BTreeMap<AttemptId, Stage>>);

impl Cluster {
    /// Gives the stage that it ends at. An attempt that is closed before it comes is never taken.
    fn close(&self, attempt: &AttemptId) -> Stage {
        let mut stages = locked(&self.0);
        let stage = stages.entry(attempt.clone()).or_insert(Stage::Queued);
        match stage {
            Stage::Queued => *stage = Stage::Withdrawn,
            Stage::Running => *stage = Stage::Lost,
            _ => {}
        }
        stage.clone()
    }

    /// False if it was not at a stage that `is_due`.
    fn advance(&self, attempt: &AttemptId, is_due: fn(&Stage) -> bool, next: Stage) -> bool {
        locked(&self.0).get_mut(attempt).filter(|stage| is_due(stage)).map(|stage| *stage = next).is_some()
    }
}

/// One process's way to the cluster.
pub struct SimulatedWorkers {
    pub cluster: Arc<Cluster>,
    pub system: ProcessSystem,
    pub vendor: Arc<Mutex<Vendor>>,
}

struct WorkersLine {
    vendor: Arc<Mutex<Vendor>>,
    task: Box<CallTask>,
}

#[async_trait]
impl Provider for WorkersLine {
    async fn call(&self, request: &Request, _: Observer<'_>) -> Result<Reply, Failure> {
        let Served { delay, result } = locked(&self.vendor).serve(&self.task, request);
        sleep(delay).await;
        result
    }
}

impl SimulatedWorkers {
    fn some_time(&self, milliseconds_max: u64) -> Duration {
        Duration::from_millis(self.system.machine().rng.u64(..milliseconds_max))
    }

    fn check_alive(&self) -> Result<(), WorkersError> {
        if self.system.is_alive() { Ok(()) } else { Err(WorkersError::Cluster("the process is dead".to_owned())) }
    }
}

#[async_trait]
impl Workers for SimulatedWorkers {
    async fn get_ready(&self, _: &str, _: Option<&ProcessTask>, _: &Waiter<'_>) -> Result<Turn, WorkersError> {
        self.check_alive()?;
        Ok(Box::new(()))
    }

    async fn hand_over(&self, _: &str, assignment: Assignment, _: &Waiter<'_>) -> Result<(), WorkersError> {
        let Assignment::Call { task, request } = assignment else { unreachable!("no simulated node is a process") };
        sleep(self.some_time(30)).await;
        self.check_alive()?;
        let attempt = task.attempt.clone();
        locked(&self.cluster.0).entry(attempt.clone()).or_insert(Stage::Queued);
        let cluster = self.cluster.clone();
        let line = WorkersLine { vendor: self.vendor.clone(), task };
        let queued_for = self.some_time(200);
        let is_lost = self.system.machine().rng.u32(..40) == 0;
        tokio::spawn(async move {
            sleep(queued_for).await;
            if cluster.advance(&attempt, |stage| matches!(stage, Stage::Queued), Stage::Running) {
                let unwatched: Watcher = Arc::new(|_, _| ());
                let report = send_call(&line, &line.task, &request, &unwatched).await;
                let end = if is_lost { Stage::Lost } else { Stage::Done(report.into()) };
                cluster.advance(&attempt, |stage| matches!(stage, Stage::Running), end);
            }
        });
        Ok(())
    }

    async fn follow(
        &self,
        followed: Followed<'_>,
        wish: watch::Receiver<Wish>,
        waiter: &Waiter<'_>,
    ) -> Result<Fate, WorkersError> {
        let mut is_first_look = true;
        loop {
            self.check_alive()?;
            let known = locked(&self.cluster.0).get(followed.attempt).cloned();
            let stage = match (known, *wish.borrow()) {
                (None, _) | (_, Wish::Stop) | (Some(Stage::Queued), Wish::StopIfQueued) => {
                    self.cluster.close(followed.attempt)
                }
                (Some(stage), _) => stage,
            };
            if !matches!(stage, Stage::Queued | Stage::Withdrawn) {
                (waiter.tell)(News::Assigned { worker: "w".to_owned(), confinement: None });
                if is_first_look {
                    self.system.machine().note("rejoined call");
                }
            }
            match stage {
                Stage::Queued | Stage::Running => sleep(LOOK_INTERVAL).await,
                Stage::Done(report) => return Ok(Fate::Called(report)),
                Stage::Withdrawn => return Ok(Fate::NeverBegan("no worker took it".to_owned())),
                Stage::Lost => {
                    self.system.machine().note("lost worker");
                    return Ok(Fate::Lost("its worker was lost".to_owned()));
                }
            }
            is_first_look = false;
        }
    }

    async fn abandon(&self, attempt: &AttemptId) -> Result<(), String> {
        self.system.is_alive().then(|| drop(self.cluster.close(attempt))).ok_or("the process is dead".to_owned())
    }
}
