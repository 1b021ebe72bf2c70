//! A request that could not be carried out.

use std::any::Any;

use atlas_core::problem::{Code, Problem};
use atlas_core::run::RunId;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::task::JoinError;

use crate::store::StoreError;

const REPORT_FAULT: &str = "This is a fault in Atlas, so please report it. A run that it stopped can be resumed.";

pub type Result<T> = std::result::Result<T, Error>;

/// Boxed, so that a `Result` stays small.
#[derive(Debug, Serialize)]
pub struct Error(pub Box<Details>);

#[derive(Debug, Serialize)]
pub struct Details {
    pub error: String,
    pub code: Code,
    /// Whether the same request might succeed later with nothing changed.
    pub retryable: bool,
    pub next: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Error {
    pub fn new(code: Code, error: impl Into<String>, next: impl Into<String>) -> Self {
        let retryable = matches!(code, Code::Io | Code::RunBusy);
        Self(Box::new(Details {
            error: error.into(),
            code,
            retryable,
            next: next.into(),
            run_id: None,
            problems: Vec::new(),
            extra: Map::new(),
        }))
    }

    pub fn argument(error: impl Into<String>, next: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, error, next)
    }

    /// Speaks for the first problem, and carries them all.
    pub fn of_problems(problems: Vec<Problem>) -> Self {
        let mut error = match problems.first() {
            Some(first) => Self::new(first.code, first.to_string(), &first.hint),
            None => Self::argument("the request is not valid", "Check its arguments."),
        };
        error.0.problems = problems;
        error
    }

    pub fn internal(error: impl Into<String>) -> Self {
        Self::new(Code::Internal, error, REPORT_FAULT)
    }

    pub fn of_panic(panic: &(dyn Any + Send)) -> Self {
        Self::internal(format!("Atlas met a fault of its own: {}", panic_message(panic)))
    }

    pub fn invalid_workflow(problems: Vec<Problem>) -> Self {
        let mut error = Self::of_problems(problems).with("valid", false);
        error.0.code = Code::InvalidWorkflow;
        error
    }

    pub fn in_run(mut self, id: &RunId) -> Self {
        if self.0.code != Code::RunNotFound {
            self.0.run_id = Some(id.clone());
        }
        self
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.extra.insert(key.to_owned(), value.into());
        self
    }
}

impl From<Box<Problem>> for Error {
    fn from(problem: Box<Problem>) -> Self {
        Self::of_problems(vec![*problem])
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let (code, next) = match &error {
            StoreError::NotFound(_) | StoreError::Foreign(_) => {
                (Code::RunNotFound, "List the runs with atlas_list_runs or `atlas runs`.")
            }
            StoreError::NewerFormat(_) => (Code::NewerFormat, "Upgrade Atlas."),
            StoreError::LedgerDamaged { .. } => (
                Code::LedgerDamaged,
                "Restore the run's folder from a backup, or start a new run. Atlas has changed nothing in it.",
            ),
            StoreError::ArtifactDamaged { .. } => (
                Code::ArtifactDamaged,
                "Restore the file from a backup, or run its node again with reuse_from and rerun.",
            ),
            StoreError::Refused(_) => (Code::Internal, REPORT_FAULT),
            StoreError::Io { remedy, .. } => (
                Code::Io,
                remedy.unwrap_or("Check the disk's free space and the folder's permissions, then try again."),
            ),
        };
        Self::new(code, error.to_string(), next)
    }
}

impl From<JoinError> for Error {
    fn from(error: JoinError) -> Self {
        match error.try_into_panic() {
            Ok(panic) => Self::of_panic(&*panic),
            Err(_) => Self::new(Code::RunBusy, "Atlas is stopping", "Try again."),
        }
    }
}

pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned()
}
