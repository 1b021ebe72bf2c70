//! Who writes a run, and how everyone else reaches it.
//!
//! A `writer` carries a run until it ends or pauses. `launch` makes this process the writer of a new run or of one that
//! has none. A `follower` reads a ledger as it grows, and the `mailbox` gets a request into one.

mod cancel;
mod decide;
mod environment;
mod follower;
mod launch;
mod letters;
mod lookup;
mod mailbox;
mod program;
mod prune;
mod resume;
mod telemetry;
mod writer;
mod writers;

pub use cancel::{CancelArgs, Cancelled};
pub use decide::{DecideArgs, Decider};
pub use environment::{Environment, IfMissing, NewWriter};
pub use follower::{Follower, Wake};
pub use launch::{NewRun, Started};
pub use lookup::{LAST_RUN, run_folder};
pub use mailbox::new_request_id;
pub use program::Program;
pub use prune::Retention;
pub use writers::Activities;

use std::sync::{Arc, Weak};

use atlas_core::run::RunId;

use self::follower::Readers;
use self::telemetry::Tracer;
use self::writers::Writers;
use crate::step::{Abort, Breakdown};
use crate::store::{RunFolder, Runs, Stored};

pub struct Engine {
    pub runs: Runs,
    pub tracer: Tracer,
    /// Weak, since whoever provides it also owns the engine.
    environment: Weak<dyn Environment>,
    writers: Arc<Writers>,
    readers: Readers,
    /// Held by work that must not be cut short when the process is asked to stop.
    uninterruptible: tokio::sync::Mutex<()>,
}

impl Engine {
    pub fn new(runs: Runs, environment: Weak<dyn Environment>) -> Arc<Self> {
        Arc::new(Self {
            runs,
            tracer: Tracer::default(),
            environment,
            writers: Arc::default(),
            readers: Readers::default(),
            uninterruptible: tokio::sync::Mutex::default(),
        })
    }

    /// A follower that starts from what this process has already read of the run. This blocks.
    pub fn follow(&self, folder: &RunFolder) -> Stored<Follower> {
        self.readers.follow(folder, &self.writers)
    }

    /// Frees what this process has read of a run that has ended, and so will take no more letters.
    pub fn forget_if_ended(&self, follower: &Follower) {
        if follower.with_state(|state| state.ending.is_some()) {
            self.readers.forget(&follower.folder.id);
        }
    }

    /// Why this process stopped writing a run. The ledger could not be told.
    pub fn breakdown(&self, id: &RunId) -> Option<Breakdown> {
        self.writers.breakdown(id)
    }

    /// Resolves when this process writes no run.
    pub async fn idle(&self) {
        while let Some((_, writer)) = self.writers.all().pop() {
            writer.stopped.cancelled().await;
        }
    }

    /// `interrupt_all` waits until this is dropped.
    pub async fn hold_off_stopping(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.uninterruptible.lock().await
    }

    /// Drops the calls in flight, leaves every run of this process resumable, and names those runs.
    pub async fn interrupt_all(&self) -> Vec<RunId> {
        let _no_new_runs = self.uninterruptible.lock().await;
        let writers = self.writers.all();
        for context in writers.iter().filter_map(|(_, writer)| writer.context.upgrade()) {
            context.abort(Abort::Interrupted);
        }
        self.idle().await;
        writers.into_iter().map(|(id, _)| id).collect()
    }
}
