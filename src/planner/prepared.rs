//! A plan at its two stages: as its source describes it, and ready to preview or run.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use atlas_core::digest::Digest;
use atlas_core::money::NanoUsd;
use atlas_core::problem::Problem;
use atlas_core::workflow::Plan;

use super::attachments::Whence;
use super::givens::Givens;
use super::reuse::Sources;
use crate::config::Config;
use crate::engine::{NewRun, Program};
use crate::step::Reusable;

/// What a graph, a script or a team brings to the builder.
#[derive(Default)]
pub(super) struct Draft {
    pub plan: Plan,
    pub givens: Givens,
    /// The caller's cap in the run that this one inherits from.
    pub inherited_cap: Option<NanoUsd>,
    pub doubts: Vec<Problem>,
}

pub struct Prepared {
    pub program: Program,
    pub config: Config,
    pub sources: Sources,
    /// The bytes of everything that the plan names.
    pub artifacts: HashMap<Digest, Vec<u8>>,
    /// The rest of it, which is left on disk.
    pub files: BTreeMap<Digest, PathBuf>,
    /// About what it takes from an earlier run.
    pub warnings: Vec<String>,
    /// Where attachments were read from.
    pub whence: BTreeMap<String, Whence>,
    /// What stops the plan from running.
    pub blockers: Vec<Problem>,
    /// The validation's warnings.
    pub doubts: Vec<Problem>,
}

impl Prepared {
    pub fn plan(&self) -> &Plan {
        self.program.plan()
    }

    pub fn reusable(&self) -> Reusable {
        self.sources.reusable(&self.plan().reuse)
    }

    pub fn into_run(self) -> NewRun {
        NewRun {
            reusable: self.reusable(),
            execution_sha256: self.plan().execution_sha256(),
            program: self.program,
            artifacts: self.artifacts,
            files: self.files,
            first_order: None,
            may_attach: false,
        }
    }
}
