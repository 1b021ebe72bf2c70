//! From a request to a plan: workflows and scripts, attachments, sub-workflows, earlier runs, blockers and advice.

pub mod advice;
mod agents;
mod attachments;
mod binder;
mod blockers;
mod build;
mod caps;
mod children;
mod code;
mod files;
mod folders;
mod given_faults;
mod givens;
mod graph_draft;
pub mod host;
mod last;
mod library;
mod list_limits;
mod models;
pub mod outward;
mod prepared;
mod remote;
mod request;
mod reuse;
mod script_draft;
mod source;
mod validate;

pub use attachments::Attachment;
pub use binder::{LiveBinder, plan_for, spec_of};
pub use build::{call_patience, check_execution};
pub use givens::TASK_BYTES_MAX;
pub use library::{DeleteArgs, Deleted, SaveArgs, Saved, WorkflowList};
pub use models::chosen_model;
pub use prepared::Prepared;
pub use remote::has_remote_nodes;
pub use request::{Language, PlanArgs};
pub use reuse::Sources;
pub use validate::{ValidateArgs, Validated, entries};

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Home;
use crate::exec::Lanes;
use crate::knowledge::KnowledgeBase;
use crate::store::Runs;

pub struct Planner {
    pub home: Home,
    /// What relative paths in a request resolve against.
    pub base_dir: PathBuf,
    pub runs: Runs,
    pub lanes: Arc<Lanes>,
    pub knowledge: Arc<KnowledgeBase>,
}
