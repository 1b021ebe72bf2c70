//! The one API. The command line, the MCP server and the approval page parse, call this, and render.
//!
//! Methods that are not `async` block on the disk. The doc comments on argument and result fields
//! become the descriptions in the tools' schemas.

mod advice;
mod apply;
pub mod arguments;
mod attachments;
mod binder;
mod blockers;
mod cancel;
mod children;
mod decide;
mod deliver;
mod doctor;
mod error;
mod evidence;
mod gates;
mod givens;
mod host;
mod knowledge;
mod library;
mod models;
mod prepare;
mod preview;
mod prune;
mod read;
mod report;
mod reuse;
mod runs;
pub mod schema;
mod scripts;
mod start;
mod summary;
mod supplies;
pub mod team;
mod validate;
mod verify;
mod writer;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use atlas_core::run::{RunId, RunState, StepId};
use atlas_provider_sdk::Activity;

use crate::config::Home;
use crate::step::Lanes;
use crate::store::{RunFolder, StoreError};
use crate::telemetry::Tracer;

pub use apply::{Applied, ApplyArgs};
pub use attachments::Attachment;
pub use cancel::{CancelArgs, Cancelled};
pub use decide::DecideArgs;
pub use doctor::{Diagnosis, Health};
pub use error::{Error, Result};
pub use evidence::{Dossier, Material, Standing};
pub use gates::{PORT_DEFAULT, Page, gate_path};
pub use givens::TASK_BYTES_MAX;
pub use knowledge::{
    AddArgs, Added, CollectionList, CreateArgs, Created, Found, SearchArgs, SourceArgs, SourceList, SourcePage,
    SourcesArgs,
};
pub use library::{DeleteArgs, Deleted, SaveArgs, Saved, WorkflowList};
pub use models::ModelList;
pub use prepare::{Language, PlanArgs};
pub use preview::Preview;
pub use prune::Retention;
pub use read::{ArtifactPage, ReadArgs};
pub use runs::{GetArgs, ListArgs, RunList, Until};
pub use scripts::{ScriptArgs, ScriptPreview};
pub use start::{ResumeArgs, RunArgs, RunResult, Starting};
pub use summary::Summary;
pub use validate::{ValidateArgs, Validated};

/// What providers are doing for the steps of a run that this process writes.
pub type Activities = BTreeMap<StepId, Activity>;

/// Is shown a run again and again while a caller waits for it.
pub type OnProgress<'a> = &'a mut (dyn FnMut(&RunState, &Activities) + Send);

pub struct Service {
    home: Home,
    /// What relative paths in a request resolve against.
    base_dir: PathBuf,
    lanes: Lanes,
    pub tracer: Tracer,
    embedders: Arc<knowledge::Embedders>,
    /// Held from looking for an identical run to registering a new one.
    starting: tokio::sync::Mutex<()>,
    writers: Mutex<HashMap<RunId, writer::Handle>>,
    /// Why this process stopped writing a run. The ledger could not be told.
    write_failures: Mutex<HashMap<RunId, StoreError>>,
    /// Set by a front that can serve the approval page.
    page: OnceLock<Arc<dyn Page>>,
    gate_cache: Mutex<HashMap<RunId, gates::Known>>,
}

impl Service {
    pub fn new(home: Home, base_dir: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            home,
            base_dir,
            lanes: Lanes::default(),
            tracer: Tracer::default(),
            embedders: Arc::default(),
            starting: tokio::sync::Mutex::default(),
            writers: Mutex::default(),
            write_failures: Mutex::default(),
            page: OnceLock::new(),
            gate_cache: Mutex::default(),
        })
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Runs one of the blocking methods from async code.
    pub async fn blocking<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let service = self.clone();
        crate::store::blocking(move || work(&service)).await
    }

    fn folder(&self, run_id: &str) -> Result<RunFolder> {
        let id = run_id
            .trim()
            .parse()
            .map_err(|reason| Error::argument(reason, "Copy the id from atlas_list_runs or `atlas runs`."))?;
        Ok(RunFolder::new(&self.home.runs_dir(), id))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Callers leave an argument out by sending an empty string, too.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.trim().is_empty())
}
