//! Running steps. The machine in `atlas_core::step` decides, an executor acts, and the runner here joins them:
//! admit, commit, execute, record.

mod active;
mod admission;
mod batched_calls;
mod batches;
mod breakdown;
mod caching;
mod calls;
mod context;
mod meter;
mod openings;
mod processes;
mod recall;
mod remote;
mod reuse;
mod runner;
mod running;
mod scope;
mod scripts;
mod tool_node;
mod tools;
mod workers;

pub use batched_calls::cancel_batches;
pub use batches::BATCH_ITEMS_MAX;
pub use breakdown::Breakdown;
pub use context::{Abort, Binder, Bound, Equipment, RunContext};
pub use recall::recall_attempts;
pub use reuse::{Kept, Reusable, is_in_doubt, is_named};
pub use runner::{StepEnd, run_step};
pub use running::{RunningSteps, StepEvent, StopReason};
pub use scope::{Scope, Step};
