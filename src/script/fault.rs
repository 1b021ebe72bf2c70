//! Why a script ends without a result.

use atlas_core::problem::Path;

use atlas_core::problem::{Code, Position, Problem};
use atlas_core::run::{FailedCode, RunFailure, StepId};

#[derive(Clone, Debug)]
pub struct ScriptFault {
    pub code: FailedCode,
    reason: String,
    position: Option<Position>,
    uncaught_call: Option<Box<StepId>>,
    /// It is a mistake whatever the models answer.
    pub is_certain: bool,
}

impl ScriptFault {
    pub(super) fn new(code: FailedCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into(), position: None, uncaught_call: None, is_certain: false }
    }

    pub(super) fn of_uncaught_call(call: &StepId, code: FailedCode, reason: impl Into<String>) -> Self {
        Self { uncaught_call: Some(call.clone().into()), ..Self::new(code, reason) }
    }

    pub(super) fn of_problem(problem: &Problem) -> Self {
        let code = if problem.code == Code::UnknownTool { FailedCode::UnknownTool } else { FailedCode::ScriptError };
        Self {
            is_certain: true,
            ..Self::new(code, format!("{}. {}", problem.message, problem.hint.trim_end_matches('.')))
        }
    }

    pub(super) fn at(self, position: Option<Position>) -> Self {
        Self { position, ..self }
    }

    pub(super) fn failure(&self) -> RunFailure {
        let place = self.position.map(|at| format!(" (line {}, column {})", at.line, at.column)).unwrap_or_default();
        let failure = RunFailure::new(self.code, format!("{}{place}", self.reason));
        RunFailure { uncaught_call: self.uncaught_call.clone(), ..failure }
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

pub fn placed(problem: Problem, position: Option<Position>) -> Problem {
    position.into_iter().fold(problem, Problem::at)
}
