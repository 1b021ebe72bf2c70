//! The one change that a list of agents makes together.

use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::run::{Accepted, Edits, Event, FailedCode, RunFailure, StepId, Workspace};
use atlas_core::step::{StepSpec, Work};

use super::world::{GroupError, World};
use crate::blocking::in_place;
use crate::workspace::{self, Described, Files, Merge, Tree, WorkspaceError};

const CONFLICTS_NAMED_MAX: usize = 40;

/// One pass of a `for_each` agent, once its items have ended.
pub struct ListOfAgents<'a> {
    pub spec: &'a StepSpec,
    pub id: &'a StepId,
    /// What every item began with.
    pub start: &'a Workspace,
    pub items: Vec<u32>,
}

struct RunFiles<'a, W> {
    world: &'a mut W,
    workdir: &'a Path,
}

impl<W: World> Files for RunFiles<'_, W> {
    /// A step from the first release did not store files as they were before it, so those come from the folder.
    fn read(&self, path: &str, digest: Digest) -> Result<Vec<u8>, WorkspaceError> {
        let stored = self.world.read(digest).ok().filter(|bytes| Digest::of(bytes) == digest);
        stored.or_else(|| workspace::content_at(&self.workdir.join(path), digest)).ok_or_else(|| {
            let reason = format!("`{path}` is no longer as the run found it, so the items cannot be merged");
            WorkspaceError::Refused(RunFailure::new(FailedCode::WorkspaceFailed, reason))
        })
    }

    fn put(&mut self, bytes: Vec<u8>) -> Result<Digest, WorkspaceError> {
        Ok(self.world.put(bytes)?)
    }
}

impl ListOfAgents<'_> {
    /// Adds the merged change to the list's result. If the list fails, what its items come to is kept as its partial diff.
    pub fn finish(
        &self,
        gathered: Result<Accepted, GroupError>,
        world: &mut impl World,
    ) -> Result<Accepted, GroupError> {
        let (described, conflicts) = match in_place(u64::MAX, || self.merge(gathered.is_err(), world)) {
            Ok(merged) => merged,
            Err(error) => {
                let failure = error.into_failure()?;
                return gathered.and_then(|accepted| self.without_change(accepted, failure));
            }
        };
        let failure = match (gathered, self.flaw(&described, &conflicts)) {
            (Ok(mut accepted), None) => {
                accepted.notes.extend(described.notes);
                return Ok(Accepted {
                    change: Some(described.change.into()),
                    contents: described.contents,
                    ..accepted
                });
            }
            (Ok(accepted), Some(flaw)) if !self.spec.copy.must_merge => return self.without_change(accepted, flaw),
            (Ok(_), Some(flaw)) => GroupError::Failure(flaw),
            (Err(error), _) => error,
        };
        self.keep(described.into_edits(), world)?;
        Err(failure)
    }

    fn keep(&self, edits: Edits, world: &mut impl World) -> Result<(), GroupError> {
        Ok(world.record(Event::EditsKept { step: self.id.clone(), edits: edits.into() })?)
    }

    fn flaw(&self, described: &Described, conflicts: &[String]) -> Option<RunFailure> {
        let may_be_idle = matches!(&self.spec.work, Work::Agent(agent) if agent.allow_no_change) || self.id.pass == 1;
        if !conflicts.is_empty() {
            let named = conflicts[..conflicts.len().min(CONFLICTS_NAMED_MAX)].join("; ");
            let reason = format!("its items' edits overlap in {} of the files: {named}", conflicts.len());
            Some(RunFailure::new(FailedCode::MergeConflict, reason))
        } else if described.change.result_digest == self.start.start && !may_be_idle {
            Some(RunFailure::new(FailedCode::NoChange, "none of its items changed a file"))
        } else {
            None
        }
    }

    /// Where nothing wants the merged change, each item's own diff is still in the output.
    fn without_change(&self, mut accepted: Accepted, failure: RunFailure) -> Result<Accepted, GroupError> {
        if self.spec.copy.must_merge {
            return Err(GroupError::Failure(failure));
        }
        accepted.notes.push(format!("it has no merged diff, since {} ({})", failure.reason, failure.code));
        Ok(accepted)
    }

    /// In order of index, so that timing has no part in it. Only a list that has failed takes in what its failed items did.
    fn merge(&self, has_failed: bool, world: &mut impl World) -> Result<(Described, Vec<String>), WorkspaceError> {
        if let Some(change) = world.made_up_change() {
            return Ok((Described { change, contents: Vec::new(), notes: Vec::new() }, Vec::new()));
        }
        let left = |item: &u32| {
            world.with_state(|state| {
                let step = state.step(&self.id.with_item(*item))?;
                let unfinished = || step.unfinished_edits().filter(|_| has_failed).map(|edits| edits.tree);
                Some((
                    *item,
                    step.result().and_then(|result| Some(result.accepted.change?.result_digest)).or_else(unfinished)?,
                ))
            })
        };
        let results = Vec::from_iter(self.items.iter().filter_map(left));
        let mut files = RunFiles { world, workdir: Path::new(&self.start.workdir) };
        let load = |files: &RunFiles<'_, _>, digest| Tree::parse(&World::read(files.world, digest)?, digest);
        let start = load(&files, self.start.start)?;
        let mut merge = Merge::new(&start);
        for (item, result) in results {
            merge.add(item, &load(&files, result)?, &mut files)?;
        }
        let baseline = load(&files, self.start.baseline)?;
        Ok((workspace::describe((self.start.baseline, &baseline), &merge.tree, &mut files)?, merge.conflicts()))
    }
}
