//! The earlier runs that a new one draws on: `reuse_from`, `fork` and `imports`.

use std::collections::{BTreeMap, BTreeSet};

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::{InputRecord, RunState, Status, StepId, StepState};
use atlas_core::step::{StepSpec, Work};
use atlas_core::text::{self, quote};
use atlas_core::workflow::{POST, Plan, Product, Reference, Reuse, Target, is_within};

use super::Planner;
use super::request::PlanArgs;
use crate::engine::run_folder;
use crate::error::{Error, Result};
use crate::graph::{DueStep, Forecast, Graph};
use crate::step::{Reusable, is_in_doubt, is_named};
use crate::store::RunFolder;

/// How many earlier runs with results of a node a repeated job reads. It would otherwise come to read all that it ever had.
const REMEMBERED_RUNS_MAX: usize = 4;

const RECENT_RUNS_MAX: usize = 200;
const WORK_ELSEWHERE_ADVICE: &str =
    "Resume that run, or cancel it, which keeps what has finished. That work would otherwise be paid for twice.";

pub struct SourceRun {
    pub folder: RunFolder,
    pub state: RunState,
    pub status: Status,
    pub graph: Graph,
}

impl SourceRun {
    fn read(folder: RunFolder) -> Result<Self> {
        let (state, status) = folder.read()?;
        Ok(Self { graph: Graph::new(folder.plan(&state)?)?, folder, state, status })
    }

    fn spec(&self, name: &str) -> Option<&StepSpec> {
        self.graph.find(name).map(|(graph, index)| &*graph.specs[index])
    }

    pub fn has_resent(&self) -> bool {
        !self.graph.plan.reuse.resend.is_empty()
    }

    fn is_tool(&self, node: &str) -> bool {
        self.spec(node).is_some_and(|spec| spec.work.own_tool().is_some())
    }

    /// The steps that have a result of their own, or may have acted.
    fn settled_steps(&self) -> impl Iterator<Item = &StepId> {
        let steps = self.state.steps.iter().filter(|(_, step)| step.group.is_none());
        steps.filter(|(_, step)| step.result().is_some() || is_in_doubt(step)).map(|(id, _)| id)
    }

    fn is_untrusted(&self, name: &Reference) -> bool {
        let maker =
            if let Target::Node { id, product: Product::Output } = &name.target { self.graph.find(id) } else { None };
        maker.is_some_and(|(graph, node)| graph.yields_untrusted_text(node))
            || self.graph.plan.given.get(&name.to_string()).is_some_and(|given| given.is_untrusted)
    }

    /// The newest artifact of that name.
    fn artifact(&self, name: &Reference) -> Option<Digest> {
        let produced = match &name.target {
            Target::Node { id, product } => self
                .state
                .passes(id)
                .rev()
                .filter(|(id, _)| id.item.is_none())
                .find_map(|(_, step)| step.product(*product)),
            Target::Given(_) => None,
        };
        produced.or_else(|| Some(self.graph.plan.given.get(&name.to_string())?.sha256))
    }
}

/// In order of preference.
#[derive(Default)]
pub struct Sources(pub Vec<SourceRun>);

impl Sources {
    pub fn get(&self, run_id: &str) -> Option<&SourceRun> {
        self.0.iter().find(|source| source.folder.id.as_str().ends_with(run_id.trim()))
    }

    /// From the run itself or, if that has been deleted, from a run that imported the same. Also says if it holds untrusted text.
    pub fn import(&self, run_id: &str, name: &Reference) -> Result<(Vec<u8>, bool)> {
        let own = self.get(run_id).and_then(|source| Some((source, source.artifact(name)?)));
        let copy = || {
            self.0.iter().find_map(|source| {
                let given = source.graph.plan.given.get(&name.to_string())?;
                (given.imported_from.as_deref() == Some(run_id)).then_some((source, given.sha256))
            })
        };
        let (source, digest) = own.or_else(copy).ok_or_else(|| {
            let message = format!("`{name}` cannot be imported: the run `{run_id}` is gone, or did not produce it");
            Error::new(Code::ArtifactNotFound, message, "See what that run holds with atlas_get_run.")
        })?;
        Ok((source.folder.artifacts().read(digest)?, source.is_untrusted(name)))
    }

    /// The sources that drew on this run.
    fn descendants(&self, run_id: &str) -> impl Iterator<Item = &SourceRun> {
        self.0.iter().filter(move |source| source.graph.plan.reuse.runs.iter().any(|run| run == run_id.trim()))
    }

    pub fn reusable(&self, reuse: &Reuse) -> Reusable {
        let mut reusable = Reusable::default();
        // Outside a list, a repeated job acts whenever it has something other to say than last time: up, down, up.
        let mut outdated = BTreeSet::new();
        for source in &self.0 {
            // What a later run was told to replace stays replaced, even if that run never got to it.
            let replaced = self.descendants(source.folder.id.as_str()).flat_map(|later| &later.graph.plan.reuse.rerun);
            let except = reuse.rerun.iter().chain(replaced).chain(outdated.iter().copied()).collect();
            reusable.add(&source.folder, &source.state, |name| source.spec(name), &except);
            reusable.add_doubts(&source.folder, self.doubts_of(source).filter(|(id, _)| !is_named(id, &except)));
            if reuse.reads_afresh {
                let lone = source.settled_steps().filter(|id| !id.is_in_item() && source.is_tool(&id.node));
                outdated.extend(lone.map(|id| &id.node));
            }
        }
        reusable
    }

    /// Its calls that may have acted, unless a later run was told to make them again.
    fn doubts_of<'a>(&'a self, source: &'a SourceRun) -> impl Iterator<Item = (&'a StepId, &'a StepState)> {
        let later = self.descendants(source.folder.id.as_str());
        let resent = BTreeSet::from_iter(later.flat_map(|later| &later.graph.plan.reuse.resend));
        let steps = source.state.steps.iter().map(|(id, step)| (id, &**step));
        steps.filter(move |(id, step)| is_in_doubt(step) && !resent.contains(&id.node))
    }

    /// `rerun` may name the nodes of `plan`.
    pub(super) fn reuse(&self, rerun: impl Iterator<Item = String>, plan: &Plan) -> Result<Reuse> {
        let nodes: BTreeSet<String> = rerun.collect();
        if !nodes.is_empty() && self.0.is_empty() {
            return Err(Error::argument(
                "rerun has no earlier run to refer to",
                "Give reuse_from too, or leave rerun out.",
            ));
        }
        let doubts = self.0.iter().flat_map(|source| self.doubts_of(source)).filter(|(id, _)| id.is_in_item());
        let resend = BTreeSet::from_iter(doubts.map(|(id, _)| id.node.clone()).filter(|node| nodes.contains(node)));
        match nodes.iter().find(|id| plan.node(id).is_none()) {
            Some(id) => Err(Error::new(
                Code::UnknownNode,
                format!("rerun names {}, which is not a node", quote(id)),
                text::suggest(id, plan.nodes().map(|placed| placed.name)),
            )),
            None => Ok(Reuse {
                runs: self.0.iter().map(|source| source.folder.id.to_string()).collect(),
                rerun: &nodes - &resend,
                resend,
                reads_afresh: false,
            }),
        }
    }

    /// Why none of a node's earlier results can be taken, whatever its inputs turn out to be.
    pub fn own_change(&self, spec: &StepSpec, plan: &Plan) -> Option<String> {
        if spec.work.is_gate() {
            return Some("a person is always asked again".to_owned());
        }
        if matches!(&spec.work, Work::Search(search) if search.collection.is_some()) {
            return Some("the knowledge base is always searched afresh".to_owned());
        }
        if plan.reuse.reads_afresh && spec.work.own_tool().is_some_and(|tool| tool.name != POST) {
            return Some("its tool is called afresh, if it is one that only reads".to_owned());
        }
        if plan.reuse.rerun.iter().any(|named| is_within(&spec.name, named)) {
            return Some("it is named in rerun".to_owned());
        }
        let has_result = |source: &&SourceRun| source.state.passes(&spec.name).any(|(_, step)| step.result().is_some());
        let Some(source) = self.0.iter().find(has_result) else {
            return Some("the earlier run has no accepted result for it".to_owned());
        };
        let old = source.spec(&spec.name)?;
        let parts = spec.key_parts.iter().chain(&old.key_parts);
        let changed = parts.filter(|part| !(spec.key_parts.contains(part) && old.key_parts.contains(part)));
        let changed = indexmap::IndexSet::<&str>::from_iter(changed.map(|(name, _)| *name));
        (!changed.is_empty()).then(|| format!("its {} changed", text::list(changed)))
    }

    /// Why a step cannot be taken.
    pub fn why_not(&self, spec: &StepSpec, plan: &Plan, DueStep { id: step, inputs, reach }: &DueStep) -> String {
        self.own_change(spec, plan).unwrap_or_else(|| {
            let accepted = self
                .0
                .iter()
                .filter_map(|source| source.state.steps.get(step))
                .find(|before| before.result().is_some());
            let Some(before) = accepted.and_then(|before| before.start.as_ref()) else {
                return "the earlier run has no accepted result for it".to_owned();
            };
            let is_new = |input: &&InputRecord| {
                !before.inputs.iter().any(|old| (&old.name, old.sha256) == (&input.name, input.sha256))
            };
            let changed = |now: &BTreeMap<String, Digest>, then: &BTreeMap<String, Digest>| {
                Vec::from_iter(
                    now.iter().filter(|(name, digest)| then.get(*name) != Some(digest)).map(|(name, _)| name.clone()),
                )
            };
            let readable = [
                changed(&reach.outputs, &before.reach.outputs),
                changed(&reach.givens, &before.reach.givens),
                changed(&reach.outside, &before.reach.outside),
            ]
            .concat();
            match text::list(inputs.iter().filter(is_new).map(|input| &input.name)) {
                names if names.is_empty() && !readable.is_empty() => {
                    format!("what it can read changed ({})", text::list(readable))
                }
                names if names.is_empty() && before.workspace.is_some() => "the files in its folder changed".to_owned(),
                names if names.is_empty() => "its list of inputs changed".to_owned(),
                names => format!("its input changed ({names})"),
            }
        })
    }
}

fn work_elsewhere(state: &RunState) -> Option<&'static str> {
    let batch = state.open_batches().next().map(|_| "a batch open");
    batch.or(state.steps_with_workers().next().map(|_| "attempts on workers"))
}

impl Planner {
    /// Adds a run that the caller named. It must exist and be at rest, unless a source has already drawn on it.
    pub(super) fn draw_on(&self, sources: &mut Sources, run_id: &str) -> Result<()> {
        if sources.get(run_id).is_none() && sources.descendants(run_id).next().is_none() {
            let folder = run_folder(&self.runs, run_id)?;
            let source = SourceRun::read(folder.clone()).map_err(|error| error.in_run(&folder.id))?;
            if source.status == Status::Running {
                let next = "Wait for it with atlas_get_run or `atlas show RUN --wait`, or cancel it: its calls in flight would be paid for twice.";
                return Err(Error::new(Code::RunBusy, format!("the run `{}` is still going", folder.id), next)
                    .in_run(&folder.id));
            }
            if let Some(work) = work_elsewhere(&source.state) {
                let message = format!("the run `{}` has {work}", folder.id);
                return Err(Error::new(Code::RunBusy, message, WORK_ELSEWHERE_ADVICE).in_run(&folder.id));
            }
            sources.0.push(source);
        }
        Ok(())
    }

    /// Typing a command again is the natural thing to do after a restart, and would pay twice for what a batch or a worker has.
    pub(super) fn twin_with_work_elsewhere(&self, graph: &Graph) -> Option<Problem> {
        let plan = &graph.plan;
        if !plan.economy && !plan.has(|node| node.economy == Some(true) || node.runs_on.is_some()) {
            return None;
        }
        let is_stopped = |folder: &RunFolder| {
            let is_of_it = folder.tally().is_ok_and(|tally| tally.graph == plan.workflow.name && !tally.has_ended());
            is_of_it && folder.has_writer().is_ok_and(|has_writer| !has_writer)
        };
        let is_twin = |other: &SourceRun| {
            let is_same_job = other.graph.plan.workflow.fingerprint() == plan.workflow.fingerprint()
                && other.graph.plan.given == plan.given;
            is_same_job && other.state.has_work_elsewhere()
        };
        let stopped = self.runs.all().ok()?.into_iter().take(RECENT_RUNS_MAX).filter(is_stopped);
        let twin = stopped.filter_map(|folder| SourceRun::read(folder).ok()).find(is_twin)?;
        let message = format!(
            "the run `{}` of this same job was stopped, and has {}",
            twin.folder.id,
            work_elsewhere(&twin.state)?
        );
        Some(Problem::error(Code::RunBusy, Path::default(), message, WORK_ELSEWHERE_ADVICE))
    }

    /// Gives a forecast the sizes that its sources met or, with none, the workflow's last run, wherever the prompt is the same.
    pub fn learn_sizes(&self, forecast: &mut Forecast, graph: &Graph, sources: &Sources) {
        let is_of_it = |folder: &RunFolder| {
            folder.tally().is_ok_and(|tally| {
                tally.graph == graph.plan.workflow.name && tally.has_ended() && tally.totals(false).output_tokens > 0
            })
        };
        let last_run = || SourceRun::read(self.runs.all().ok()?.into_iter().take(RECENT_RUNS_MAX).find(is_of_it)?).ok();
        let last_run = sources.0.is_empty().then(last_run).flatten();
        for source in sources.0.iter().take(REMEMBERED_RUNS_MAX).chain(&last_run) {
            let alike = |name: &str| {
                let spec = graph.find(name).map(|(graph, index)| &*graph.specs[index])?;
                let models = |spec: &StepSpec| spec.chain.first().map(|binding| binding.model.clone());
                source.spec(name).filter(|old| old.prompt == spec.prompt && models(old) == models(spec)).map(|_| spec)
            };
            forecast.learn_from(&source.state, &source.folder.artifacts(), alike);
        }
    }

    /// Adds the runs that the sources drew on, as far as they can still be read. The dry run shows what that leaves to pay for.
    pub(super) fn add_ancestors(&self, sources: &mut Sources, args: &PlanArgs) {
        let ancestors: Vec<String> = sources.0.iter().flat_map(|source| source.graph.plan.reuse.runs.clone()).collect();
        if args.rereads_attachments {
            return self.add_remembered(sources, ancestors);
        }
        for run_id in ancestors {
            let _ = self.add_remaining_sources(sources, &[run_id]);
        }
    }

    /// Keeps the newest few runs for each node. Those that never got to it, as in an outage, push none out.
    fn add_remembered(&self, sources: &mut Sources, mut ancestors: Vec<String>) {
        let nodes_of = |source: &SourceRun| BTreeSet::from_iter(source.settled_steps().map(|id| id.node.clone()));
        let mut counts = BTreeMap::<String, usize>::new();
        for node in sources.0.iter().flat_map(nodes_of) {
            *counts.entry(node).or_default() += 1;
        }
        let mut seen = BTreeSet::new();
        ancestors.retain(|run_id| sources.get(run_id).is_none() && seen.insert(run_id.clone()));
        let Some(last) = sources.0.first() else { return };
        let graph = &last.graph;
        let mut remembered = Vec::new();
        for source in ancestors.iter().filter_map(|run_id| SourceRun::read(run_folder(&self.runs, run_id).ok()?).ok()) {
            let mut is_needed = false;
            for node in nodes_of(&source).into_iter().filter(|node| graph.find(node).is_some()) {
                let count = counts.entry(node).or_default();
                *count += 1;
                is_needed |= *count <= REMEMBERED_RUNS_MAX;
            }
            remembered.extend(is_needed.then_some(source));
        }
        sources.0.extend(remembered);
    }

    /// Adds runs that an earlier plan drew on, leaving out those that have since been pruned.
    pub fn add_remaining_sources(&self, sources: &mut Sources, run_ids: &[String]) -> Result<()> {
        for run_id in run_ids {
            if sources.get(run_id).is_none() {
                match SourceRun::read(run_folder(&self.runs, run_id)?) {
                    Err(error) if error.0.code == Code::RunNotFound => {}
                    source => sources.0.push(source?),
                }
            }
        }
        Ok(())
    }
}
