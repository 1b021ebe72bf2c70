//! What the runner asks of the executor whose attempts are made on other machines, and outlive their writer.

use std::time::Duration;

use atlas_core::money::NanoUsd;
use atlas_core::run::{Confinement, RunFailure};
use atlas_core::step::task::{AttemptId, CallReport, CallTask, ProcessReport, ProcessTask};
use atlas_provider_sdk::{Request, async_trait};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::allotment::Spending;
use crate::workspace::WorkspaceError;

/// Dropping one of these futures leaves its attempt going.
#[async_trait]
pub trait Workers: Send + Sync {
    /// Returns once the cluster can be reached, has the frozen folder that this process would work on, and is due another attempt.
    async fn get_ready(
        &self,
        label: &str,
        process: Option<&ProcessTask>,
        waiter: &Waiter<'_>,
    ) -> Result<Turn, WorkersError>;
    async fn hand_over(&self, label: &str, assignment: Assignment, waiter: &Waiter<'_>) -> Result<(), WorkersError>;
    /// What becomes of an attempt, whichever writer handed it over, if any did. Its artifacts are checked and stored.
    /// Whatever this returns, no later result of the attempt counts.
    async fn follow(
        &self,
        followed: Followed<'_>,
        wish: watch::Receiver<Wish>,
        waiter: &Waiter<'_>,
    ) -> Result<Fate, WorkersError>;
    /// Tries once to close an attempt, whatever has become of it. The error says why it may still begin.
    async fn abandon(&self, attempt: &AttemptId) -> Result<(), String>;
}

#[derive(Clone, Copy)]
pub struct Followed<'a> {
    pub attempt: &'a AttemptId,
    pub label: &'a str,
    /// `None` for a call.
    pub process: Option<&'a ProcessTask>,
}

#[derive(Serialize, Deserialize)]
pub enum Assignment {
    Call {
        task: Box<CallTask>,
        request: Box<Request>,
    },
    Process {
        task: Box<ProcessTask>,
        /// The most that an agent may spend. `None` if its model has no price.
        allotment: Option<NanoUsd>,
        /// Whether an agent is kept waiting through a vendor's passing failures.
        is_patient: bool,
    },
}

impl Assignment {
    pub fn attempt(&self) -> &AttemptId {
        match self {
            Self::Call { task, .. } => &task.attempt,
            Self::Process { task, .. } => &task.attempt,
        }
    }
}

/// An attempt holds it until it ends, so that those behind it can be paced.
pub type Turn = Box<dyn Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wish {
    GoOn,
    StopIfQueued,
    Stop,
}

pub enum Fate {
    Called(Box<CallReport>),
    Ran(Box<ProcessReport>, Spending),
    /// Its worker would not or could not do it, and has spent nothing.
    Refused(RunFailure),
    /// It is known not to have acted.
    NeverBegan(String),
    Lost(String),
}

/// Whoever waits for the cluster.
pub struct Waiter<'a> {
    /// How long an outage is waited out.
    pub patience: Duration,
    /// Unless it is, a service that has never answered is taken for a wrong address.
    pub is_sure_of_addresses: bool,
    /// The run has handed over attempts that it has not collected.
    pub has_attempts_out: bool,
    pub tell: Box<dyn Fn(News) + Send + Sync + 'a>,
}

pub enum News {
    Assigned { worker: String, confinement: Option<Confinement> },
    Awaiting { what: String, reason: String },
    WaitIsOver { what: String },
}

pub enum WorkersError {
    /// The cluster refuses Atlas, or has been out for too long.
    Cluster(String),
    Workspace(WorkspaceError),
}

impl<E: Into<WorkspaceError>> From<E> for WorkersError {
    fn from(error: E) -> Self {
        Self::Workspace(error.into())
    }
}
