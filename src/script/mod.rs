//! A script's way of asking for steps.
//!
//! A script is a pure function of the results that it is handed, in the order in which it is handed
//! them. That order is the ledger's, so running it again from the top is all that a resume takes.

mod asker;
mod calls;
mod driver;
mod interpreter;
mod meta;
mod protocol;
mod rehearsal;
mod session;
mod source;

pub use calls::slug;
pub use driver::drive;
pub use interpreter::{INTERPRET, interpret};
pub use meta::Meta;
pub use rehearsal::{RehearsedCall, rehearse};

use atlas_core::problem::{Code, Path, Position, Problem};
use atlas_core::run::{FailedCode, RunFailure};

/// The steps that hold what a script returned, or why it did not.
const RESULT: &str = "result";
const SCRIPT: &str = "script";

/// Why a script ends without a result.
#[derive(Clone, Debug)]
pub struct Fault {
    pub code: FailedCode,
    reason: String,
    position: Option<Position>,
    /// It is a mistake whatever the models answer.
    pub is_certain: bool,
}

impl Fault {
    fn new(code: FailedCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), position: None, is_certain: false }
    }

    fn of_problem(problem: &Problem) -> Self {
        let code = if problem.code == Code::UnknownTool { FailedCode::UnknownTool } else { FailedCode::ScriptError };
        Self {
            is_certain: true,
            ..Self::new(code, format!("{}. {}", problem.message, problem.hint.trim_end_matches('.')))
        }
    }

    fn at(self, position: Option<Position>) -> Self {
        Self { position, ..self }
    }

    fn failure(&self) -> RunFailure {
        let place = self.position.map(|at| format!(" (line {}, column {})", at.line, at.column)).unwrap_or_default();
        RunFailure::new(self.code, format!("{}{place}", self.reason))
    }

    pub fn problem(&self) -> Problem {
        let code = match self.code {
            FailedCode::ScriptTimeLimit => Code::ScriptTimeLimit,
            FailedCode::ScriptMemoryLimit => Code::ScriptMemoryLimit,
            FailedCode::ScriptStalled => Code::ScriptStalled,
            FailedCode::TooManyCalls => Code::TooManyCalls,
            FailedCode::Blocked => Code::Blocked,
            FailedCode::NoDeliverable => Code::NoDeliverable,
            FailedCode::UnknownTool => Code::UnknownTool,
            _ => Code::ScriptError,
        };
        placed(Problem::error(code, Path::default(), &self.reason, self.code.repair().to_owned() + "."), self.position)
    }
}

fn placed(problem: Problem, position: Option<Position>) -> Problem {
    position.into_iter().fold(problem, Problem::at)
}
