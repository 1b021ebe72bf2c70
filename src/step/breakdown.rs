//! A stop that is no fault of the work.

use std::any::Any;

use atlas_core::problem::{Code, Path, Problem};

use crate::error::{Details, Error, panic_message};
use crate::store::StoreError;

/// Why a writer cannot go on, through no fault of the work. The run can be resumed once the cause has gone.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Breakdown {
    #[error("the run could not be written: {0}")]
    Store(#[from] StoreError),
    #[error("the script's interpreter stopped: {0}")]
    Interpreter(String),
    /// The machine ran out of disk space, open files or processes.
    #[error("{0}")]
    Starved(String),
    #[error("{0}")]
    Batch(String),
    #[error("{0}")]
    Cluster(String),
    #[error("Atlas met a fault of its own: {0}")]
    Panic(String),
}

impl Breakdown {
    pub fn of_panic(panic: &(dyn Any + Send)) -> Self {
        Self::Panic(panic_message(panic))
    }

    pub fn problem(&self) -> Problem {
        let Details { code, next, .. } = *match self {
            Self::Store(error) => Error::from(error.clone()),
            Self::Interpreter(reason) => Error::new(Code::Io, reason, "Resume the run, which starts another."),
            Self::Starved(reason) => {
                Error::new(Code::Io, reason, "Free some of what ran out, or lower guards.max_parallelism.")
            }
            Self::Batch(reason) => Error::new(
                Code::Io,
                reason,
                "The batch goes on. Give Atlas the key that created it if it lacks that, and resume the run.",
            ),
            Self::Cluster(reason) => Error::new(
                Code::Io,
                reason,
                "`atlas doctor` checks the cluster. Attempts that workers have taken go on, and a resume collects them.",
            ),
            Self::Panic(message) => Error::internal(message),
        }
        .0;
        Problem::error(code, Path::default(), self.to_string(), next)
    }
}
