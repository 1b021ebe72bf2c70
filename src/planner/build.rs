//! The one way from a request to a plan. A dry run and a real one both come through here, so they cannot disagree.

use std::collections::{BTreeMap, HashMap};

use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::Status;
use atlas_core::step::Fingerprints;
use atlas_core::text::{self, non_blank};
use atlas_core::workflow::{Node, NodeKind, Overrides, Plan, PlanKind, Reference, TASK};

use super::binder::plan_for;
use super::blockers::blockers;
use super::caps::{call_cap, lowest_cap};
use super::givens::Givens;
use super::last::LastRuns;
use super::list_limits::lift_default_limits;
use super::models::bind_models;
use super::prepared::{Draft, Prepared};
use super::request::{Language, PlanArgs};
use super::reuse::{SourceRun, Sources};
use super::source::{SourceText, no_workflow};
use super::{Planner, host};
use crate::config::Config;
use crate::engine::{LAST_RUN, Program};
use crate::error::{Error, Result};
use crate::graph::{self, Forecast, Graph};

const TEAM_AT_WORK_MAX: u32 = 8;

impl Planner {
    pub fn prepare(&self, args: &PlanArgs) -> Result<Prepared> {
        if non_blank(&args.reuse_from).is_some_and(|run| run.trim() == LAST_RUN) {
            let last = self.last_runs(args)?;
            let args = PlanArgs { reuse_from: last.newest.clone(), rereads_attachments: true, ..args.clone() };
            return self.prepare_after(&args, &last);
        }
        self.prepare_after(args, &LastRuns::default())
    }

    fn prepare_after(&self, args: &PlanArgs, last: &LastRuns) -> Result<Prepared> {
        let config = Config::load(&self.home)?;
        let mut sources = Sources::default();
        if let Some(run_id) = non_blank(&args.reuse_from) {
            self.draw_on(&mut sources, run_id)?;
        }
        // A run that only carried on an older one, or took a sample, may know nothing of the work before it.
        let has_resent = sources.0.first().is_some_and(SourceRun::has_resent);
        for run_id in last.before_it.iter().filter(|_| has_resent).chain(&last.whole) {
            let _ = self.draw_on(&mut sources, run_id);
        }
        let (source, inherited_overrides) =
            match self.workflow_source(args.inline_text(), &args.workflow_id, args.language)? {
                Some(source) => (source, Overrides::new()),
                None => self.inherited_source(sources.0.first().ok_or_else(no_workflow)?)?,
            };
        let draft = match (source.is_script, args.language) {
            (true, Language::Yaml) => {
                return Err(Error::argument("that is a script, not a graph", "Use atlas_run_script."));
            }
            (false, Language::Script) => {
                return Err(Error::argument("that is a graph, not a script", "Use atlas_run_workflow."));
            }
            (true, _) => self.draft_script(args, source.text, &config, &mut sources)?,
            (false, _) => self.draft_graph(args, source, inherited_overrides, &config, &mut sources)?,
        };
        self.build(draft, args, config, sources)
    }

    /// As `prepare`, but refuses a plan that cannot run, or whose earlier results are damaged.
    pub fn prepare_to_run(&self, args: &PlanArgs) -> Result<Prepared> {
        let prepare = || {
            let prepared = self.prepare(args)?;
            if let Some(graph) = prepared.program.graph().filter(|_| !prepared.sources.0.is_empty()) {
                self.forecast(graph, &prepared)?;
            }
            Result::Ok(prepared)
        };
        // An earlier run may have been pruned while it was read. A second look then says so.
        let prepared =
            prepare().or_else(|error| if error.0.code == Code::ArtifactDamaged { prepare() } else { Err(error) })?;
        if !prepared.blockers.is_empty() {
            return Err(Error::of_problems(prepared.blockers));
        }
        check_execution(args, prepared.plan())?;
        Ok(prepared)
    }

    /// A team with no members yet.
    pub fn prepare_team(&self, first_member: &str, max_cost_usd: Option<f64>) -> Result<Prepared> {
        let mut draft = Draft::default();
        draft.plan.kind = PlanKind::Team;
        draft.plan.workflow.name = format!("team of {first_member}");
        draft.plan.workflow.guards.max_parallelism = Some(TEAM_AT_WORK_MAX);
        draft.plan.origin.source = draft.givens.store(Vec::new());
        let args = PlanArgs { max_cost_usd, ..PlanArgs::default() };
        self.build(draft, &args, Config::load(&self.home)?, Sources::default())
    }

    /// What every kind of plan needs: its cap, its bindings and its blockers.
    fn build(&self, draft: Draft, args: &PlanArgs, config: Config, sources: Sources) -> Result<Prepared> {
        let Draft {
            mut plan,
            givens: Givens { by_name, artifacts, files, whence, attached, warnings },
            inherited_cap,
            doubts,
        } = draft;
        plan.given = by_name;
        plan.origin.attached = attached;
        excuse_gates_from_task(&mut plan);
        plan.sample = sample(args.sample, &plan)?;
        plan.economy = economy(args, &plan, &sources)?;
        lift_default_limits(&mut plan, &artifacts);
        super::remote::lift_default_parallelism(&mut plan);
        plan.origin.max_cost_nanousd = call_cap(args.max_cost_usd)?.or(inherited_cap);
        plan.cap = lowest_cap(&config, &plan);
        let inherited_patience = sources.0.first().filter(|_| non_blank(&args.reuse_from).is_some());
        let inherited_patience = inherited_patience.and_then(|earlier| earlier.graph.plan.origin.patience_s);
        plan.origin.patience_s = call_patience(args.patience_s)?.or(inherited_patience);
        plan.patience_s =
            plan.origin.patience_s.or(plan.workflow.guards.patience_s).or(config.settings.default_patience_s);
        bind_models(&mut plan, &config, |_| None);
        super::agents::choose(&mut plan);
        let mut found = Vec::new();
        // The owner's default may go unused by a script, so only a model that the caller named must be ready.
        if let (PlanKind::Script { model }, Some(_)) = (&plan.kind, non_blank(&args.model)) {
            let node = Node { model: model.clone(), ..Node::new("agent".to_owned()) };
            let (alone, faults) = plan_for(&plan, &BTreeMap::new(), &config, node);
            plan.models = alone.models;
            found = faults;
        }
        let program = Program::of(plan)?;
        if let Some(graph) = program.graph() {
            check_task(graph)?;
            found.extend(self.twin_with_work_elsewhere(graph));
        }
        found.extend(blockers(&program, &config, &artifacts, &whence));
        found.extend(self.knowledge.missing_collections(program.plan()));
        Ok(Prepared { program, config, sources, artifacts, files, warnings, whence, blockers: found, doubts })
    }

    fn inherited_source(&self, earlier: &SourceRun) -> Result<(SourceText, Overrides)> {
        let plan = &earlier.graph.plan;
        if plan.kind == PlanKind::Team {
            return Err(Error::argument(
                "a team's turns cannot be reused",
                "Give one of its agents a followup_task, or start a new team.",
            ));
        }
        let source = SourceText {
            text: earlier.folder.artifacts().read_text(plan.origin.source)?,
            is_script: !plan.kind.is_graph(),
            id: None,
            file_sha256: None,
            base_dir: plan.origin.base_dir.clone().unwrap_or_else(|| self.base_dir.clone()),
        };
        Ok((source, plan.origin.overrides.clone()))
    }

    /// Which of a graph's steps the earlier runs can supply.
    pub fn forecast(&self, graph: &Graph, prepared: &Prepared) -> Result<Forecast> {
        let reusable = prepared.reusable();
        let baselines = if reusable.is_empty() { HashMap::new() } else { host::baselines(&graph.plan, &self.home) };
        Ok(graph::forecast(graph, &reusable, &prepared.artifacts, baselines, &self.fingerprints_for_reuse(prepared))?)
    }

    /// What a writer would find now. With no earlier run, nothing is compared with it.
    pub fn fingerprints_for_reuse(&self, prepared: &Prepared) -> Fingerprints {
        if prepared.sources.0.is_empty() {
            return Fingerprints::default();
        }
        host::fingerprints(prepared.plan(), &self.knowledge)
    }
}

/// A run that carries on an unfinished one is as thrifty as that was.
fn economy(args: &PlanArgs, plan: &Plan, sources: &Sources) -> Result<bool> {
    if args.economy == Some(true) && !plan.kind.is_graph() {
        return Err(Error::argument("a script cannot use economy", "Write the job as a graph, or leave economy out."));
    }
    let carried_on =
        sources.0.first().filter(|earlier| earlier.status != Status::Done && non_blank(&args.reuse_from).is_some());
    Ok(args
        .economy
        .unwrap_or(carried_on.is_some_and(|earlier| earlier.graph.plan.economy && !args.rereads_attachments)))
}

fn sample(size: Option<u32>, plan: &Plan) -> Result<Option<u32>> {
    match size {
        Some(0) => Err(Error::argument("a sample of 0 would run nothing", "Give 1 or more, or leave it out.")),
        Some(_) if !plan.has(|node| node.for_each.is_some()) => {
            Err(Error::argument("a sample is of a for_each, and this has none", "Leave `sample` out."))
        }
        size => Ok(size),
    }
}

/// A gate that lists no inputs is shown the task, but can do without one.
fn excuse_gates_from_task(plan: &mut Plan) {
    if plan.given.contains_key(TASK) {
        return;
    }
    let task = Reference::task();
    for (name, gate) in plan.nodes_mut().filter(|(_, node)| node.has_default_inputs && node.consumes.contains(&task)) {
        gate.consumes.retain(|input| *input != task);
        // A sub-workflow may be passed a task of its own.
        if name.contains('/') {
            gate.consumes_optional.insert(0, task.clone());
        }
    }
}

fn check_task(graph: &Graph) -> Result<()> {
    let needs_it = |node: &Node| node.kind != NodeKind::Search && !node.consumes_optional.contains(&Reference::task());
    let readers = text::list(
        graph
            .readers(TASK)
            .into_iter()
            .filter(|spec| graph.plan.node(&spec.name).is_some_and(needs_it))
            .map(|spec| &spec.name),
    );
    if readers.is_empty() || graph.plan.given.contains_key(TASK) {
        return Ok(());
    }
    let next = "Say in `task` what the workflow should work on. A node that lists no `consumes` consumes it; `consumes: []` leaves it out.";
    Err(Error::argument(format!("the task is empty, and is consumed by: {readers}"), next))
}

pub fn call_patience(seconds: Option<f64>) -> Result<Option<f64>> {
    if seconds.is_none_or(|seconds| seconds.is_finite() && seconds >= 0.0) {
        return Ok(seconds);
    }
    Err(Error::argument(
        "patience_s must be a number from 0 up",
        "Give seconds, such as 3600, or 0 to wait for nothing.",
    ))
}

pub fn check_execution(args: &PlanArgs, plan: &Plan) -> std::result::Result<(), Box<Problem>> {
    if non_blank(&args.expected_execution_sha256)
        .is_none_or(|expected| expected.trim().parse() == Ok(plan.execution_sha256()))
    {
        return Ok(());
    }
    Err(Box::new(Problem::error(
        Code::ExecutionChanged,
        Path::of("expected_execution_sha256"),
        "the workflow, task, inputs, attachments, models, prices or cap differ from those that were previewed",
        "Dry-run it again, check the new quote, and pass the new execution_sha256.",
    )))
}
