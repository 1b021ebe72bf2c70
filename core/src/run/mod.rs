//! What can happen in a run, and the state folded from it. Nothing here does I/O.

mod attempt;
mod event;
mod failure;
mod gate;
mod ids;
mod passing;
mod process;
mod remote;
mod retry;
mod start;
mod state;
mod step;
mod tally;
mod team;
mod totals;
mod tries;
mod weather;

pub use attempt::{
    Accepted, CallEnd, CallStart, Cost, FailedOutputs, ProcessEnd, REASON_CHARS_MAX, ReportedCall, SkipCode, Verdict,
};
pub use event::{Ending, Event, FORMAT, Note, Outcome, Retry, StepResult, ToolEnd};
pub use failure::{CapOwner, FailedCode, RunFailure};
pub use gate::{Answer, COMMENT_CHARS_MAX, Channel, Decision, Gate, GateOutput, GateState};
pub use ids::{RunId, StepId};
pub use passing::{Awaited, Passing};
pub use process::{Baseline, Change, Confinement, Edits, ProcessStart, Remote, Surroundings, Workspace};
pub use start::{Header, InputRecord, InputRole, Reach, StepStart, StoredText};
pub use state::{Batch, RunState, Status};
pub use step::{Group, StepState, ToolUse};
pub use tally::{Spending, Tally, day_of};
pub use team::{Command, Denial, MAIN, Mail, Member, Order, Receipt, Team};
pub use totals::{Fit, Totals};
pub use tries::{Attempt, Call};
pub use weather::{Spell, Weather};
