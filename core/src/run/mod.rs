//! What can happen in a run, and the state folded from it. Nothing here does I/O.

mod event;
mod failure;
mod gate;
mod ids;
mod process;
mod state;
mod step;
mod tally;
mod team;
mod totals;

pub use event::{
    Accepted, CallEnd, CallStart, Cost, Ending, Event, FORMAT, Header, InputRecord, InputRole, Note, Outcome,
    REASON_CHARS_MAX, Reach, SkipCode, StepResult, StepStart, StoredText, ToolEnd, Verdict,
};
pub use failure::{CapOwner, FailedCode, RunFailure};
pub use gate::{Answer, COMMENT_CHARS_MAX, Channel, Decision, Gate, GateState};
pub use ids::{RunId, StepId};
pub use process::{Baseline, Change, Confinement, ProcessEnd, ProcessStart, Workspace};
pub use state::{RunState, Status};
pub use step::{Attempt, Call, Group, StepState, ToolUse};
pub use tally::Tally;
pub use team::{Command, Denial, MAIN, Mail, Member, Order, Receipt, Team};
pub use totals::{Fit, Totals};
