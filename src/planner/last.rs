//! Which earlier runs `reuse_from: last` means.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use atlas_core::text;
use atlas_core::workflow::Plan;

use super::Planner;
use super::request::PlanArgs;
use super::script_draft::heading;
use crate::config::Home;
use crate::error::{Error, Result};
use crate::platform::RealPath;
use crate::store::RunFolder;

const RUNS_SEARCHED: usize = 200;

/// A first run has none of these, and needs none.
#[derive(Default)]
pub(super) struct LastRuns {
    pub newest: Option<String>,
    pub before_it: Option<String>,
    /// If the newest is a sample: the newest that was not.
    pub whole: Option<String>,
}

/// An earlier run. Its plan is read only if it is needed, and then once.
struct Candidate {
    folder: RunFolder,
    plan: OnceCell<Option<Plan>>,
}

impl Candidate {
    fn new(folder: RunFolder) -> Self {
        Self { folder, plan: OnceCell::new() }
    }

    fn id(&self) -> String {
        self.folder.id.to_string()
    }

    fn plan(&self) -> Option<&Plan> {
        self.plan.get_or_init(|| self.folder.first_plan().ok()).as_ref()
    }
}

/// One folder may be spelled in many ways: through a link, with `..`, or on Windows in any letter case.
fn places(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    plan.attached_paths().map(|path| path.real_as_far_as_it_exists())
}

fn listed_paths(plan: &Plan) -> String {
    Vec::from_iter(plan.attached_paths().map(|path| path.display().to_string())).join(", ")
}

impl Planner {
    /// The newest runs of the workflow that `args` names, or of any if it names none; if it can, on the same files.
    pub(super) fn last_runs(&self, args: &PlanArgs) -> Result<LastRuns> {
        let name = self.workflow_name(args)?;
        let is_of_it = |folder: &RunFolder| {
            folder.tally().is_ok_and(|tally| name.as_ref().is_none_or(|name| *name == tally.graph))
        };
        let runs =
            Vec::from_iter(self.runs.all()?.into_iter().filter(is_of_it).take(RUNS_SEARCHED).map(Candidate::new));
        if name.is_some() && args.attachments.is_none() {
            self.check_same_folder(&runs)?;
        }
        let given = args.attachments.iter().flatten().filter_map(|attachment| attachment.path.as_ref());
        let resolved = given.filter_map(|path| Home::resolve(&self.base_dir, path).ok());
        let paths = Vec::from_iter(resolved.map(|path| path.real_as_far_as_it_exists()));
        let on_its_paths = || {
            let planned = runs.iter().filter_map(|run| Some((run.id(), run.plan()?)));
            planned.filter(|(_, plan)| paths.iter().all(|path| places(plan).any(|own| own == *path)))
        };
        let mut matching = on_its_paths();
        let Some((newest, plan)) = matching.next() else {
            return Ok(LastRuns { newest: runs.first().map(Candidate::id), ..LastRuns::default() });
        };
        let is_whole = |other: &Plan| {
            other.sample.is_none() && other.workflow.name == plan.workflow.name && places(other).eq(places(plan))
        };
        let whole = plan.sample.and_then(|_| on_its_paths().find(|(_, other)| is_whole(other)));
        Ok(LastRuns {
            newest: Some(newest),
            before_it: matching.next().map(|(id, _)| id),
            whole: whole.map(|(id, _)| id),
        })
    }

    /// By its name, or by where it leads.
    pub(super) fn is_in_this_folder(&self, path: &Path) -> bool {
        let stays_within = path.starts_with(&self.base_dir) && path.iter().all(|part| part != "..");
        stays_within || path.real_as_far_as_it_exists().starts_with(self.base_dir.real_as_far_as_it_exists())
    }

    fn workflow_name(&self, args: &PlanArgs) -> Result<Option<String>> {
        Ok(match self.workflow_source(args.inline_text(), &args.workflow_id, args.language)? {
            Some(source) if source.is_script => Some(heading(&source.text)?.name),
            Some(source) => self.validate_whole(&source, false).0.checked.map(|checked| checked.workflow.name),
            None => None,
        })
    }

    /// Someone who does one job in several folders means this folder's files, and someone who has moved the job means the newest.
    fn check_same_folder(&self, runs: &[Candidate]) -> Result<()> {
        let mut plans = runs.iter().filter_map(Candidate::plan);
        let is_here = |plan: &&Plan| plan.attached_paths().any(|path| self.is_in_this_folder(path));
        let newest_elsewhere = plans.next().filter(|plan| !plan.origin.attached.is_empty() && !is_here(plan));
        let Some(elsewhere) = newest_elsewhere else { return Ok(()) };
        let Some(here) = plans.find(is_here) else { return Ok(()) };
        let message = format!(
            "{} last ran on {}, and before that on {}",
            text::quote(&elsewhere.workflow.name),
            listed_paths(elsewhere),
            listed_paths(here)
        );
        let next = "Say which you mean, in `attachments` (--attach NAME=PATH). What was done on it is still reused.";
        Err(Error::argument(message, next))
    }
}
