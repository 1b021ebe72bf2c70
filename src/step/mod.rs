//! Running steps. The machine in `atlas_core::step` decides, an executor acts, and the runner here joins them:
//! admit, commit, execute, record.

mod active;
mod admission;
mod calls;
mod context;
mod meter;
mod processes;
mod reuse;
mod runner;
mod running;
mod scope;
mod scripts;
mod tool_node;
mod tools;
pub use context::{Abort, Binder, Bound, Breakdown, Equipment, RunContext};
pub use reuse::{Kept, Reusable, is_in_doubt, is_named};
pub use runner::{StepEnd, run_step};
pub use running::{RunningSteps, StepEvent, StopReason};
pub use scope::{Scope, Step};
