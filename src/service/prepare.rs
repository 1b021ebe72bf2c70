//! A request to a plan. A dry run and a real one both come through here, so they cannot disagree.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use atlas_core::digest::Digest;
use atlas_core::model::{Binding, ModelRef, search_model};
use atlas_core::money::NanoUsd;
use atlas_core::problem::{Code, Problem};
use atlas_core::text::{self, quote};
use atlas_core::workflow::{
    self, Backend, Cap, CapSource, Collect, Node, NodeKind, Origin, Overrides, Plan, PlanKind, Reference, Reuse, TASK,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::attachments::Whence;
use super::blockers::blockers;
use super::reuse::{SourceRun, Sources};
use super::validate::{SourceText, no_workflow};
use super::{Attachment, Error, Result, Service, given, host};
use crate::config::{Config, Unavailable};
use crate::graph::{self, Forecast, Graph};

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct PlanArgs {
    /// What to work on; nodes consume it as `task`. Required unless no node does, or reuse_from supplies it.
    pub task: Option<String>,
    /// A saved or built-in workflow.
    pub workflow_id: Option<String>,
    /// The workflow's text. It wins over workflow_id.
    pub yaml: Option<String>,
    /// `Provider:model` for every node that names no model. See atlas_list_models.
    pub model: Option<String>,
    /// Node id (`outer/inner` within a sub-workflow) to fields that replace that node's for this run: model, fallback, prompt, system, thinking, max_output_tokens, temperature, seed, timeout_s, retry, max_turns, workdir. Null clears a field.
    pub node_overrides: Option<Overrides>,
    /// A value for each of the workflow's declared `inputs`.
    pub inputs: Option<serde_json::Map<String, serde_json::Value>>,
    /// Files, folders or texts that nodes consume by name. One can also supply a declared input.
    pub attachments: Option<Vec<Attachment>>,
    /// A hard cap in US dollars. The lowest of this, the workflow's and the owner's applies.
    pub max_cost_usd: Option<f64>,
    /// An earlier run whose unchanged steps are taken free. The workflow, task, inputs, attachments, models and cap come from it when left out.
    pub reuse_from: Option<String>,
    /// With reuse_from: nodes to run again even though nothing about them changed.
    pub rerun: Option<Vec<String>>,
    /// The execution_sha256 of a dry run. The run is refused if anything differs from that preview.
    pub expected_execution_sha256: Option<String>,
    /// Save the inline yaml under this id once the run is done. It never overwrites.
    pub persist_as: Option<String>,
    #[serde(skip)]
    pub language: Language,
}

/// What the caller takes the text to be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    Yaml,
    Script,
    /// Whichever the saved file or the earlier run is.
    Either,
}

pub struct Prepared {
    pub graph: Graph,
    pub config: Config,
    pub sources: Sources,
    pub forecast: Forecast,
    /// The bytes of everything that the plan names.
    pub artifacts: HashMap<Digest, Vec<u8>>,
    /// Where attachments were read from.
    pub whence: BTreeMap<String, Whence>,
    /// What stops the plan from running.
    pub blockers: Vec<Problem>,
    /// The validation's warnings.
    pub doubts: Vec<Problem>,
}

impl Service {
    pub(super) fn prepare(&self, args: &PlanArgs) -> Result<Prepared> {
        let config = Config::load(&self.home)?;
        let mut sources = Sources::default();
        given(&args.reuse_from).into_iter().try_for_each(|run| self.draw_on(&mut sources, run))?;
        let (source, inherited_overrides) =
            match (self.workflow_source(&args.yaml, &args.workflow_id, args.language)?, sources.0.first()) {
                (Some(source), _) => (source, Overrides::new()),
                (None, Some(earlier)) if earlier.graph.plan.kind == PlanKind::Team => {
                    return Err(Error::argument(
                        "a team's turns cannot be reused",
                        "Give one of its agents a followup_task, or start a new team.",
                    ));
                }
                (None, Some(earlier)) => {
                    let Origin { source, overrides, base_dir, .. } = earlier.graph.plan.origin.clone();
                    let text = String::from_utf8_lossy(&earlier.folder.artifacts().read(source)?).into_owned();
                    (
                        SourceText {
                            text,
                            is_script: !earlier.graph.plan.kind.is_graph(),
                            id: None,
                            file_sha256: None,
                            base_dir: base_dir.unwrap_or_else(|| self.base_dir.clone()),
                        },
                        overrides,
                    )
                }
                (None, None) => return Err(no_workflow()),
            };
        match (source.is_script, args.language) {
            (true, Language::Yaml) => {
                return Err(Error::argument("that is a script, not a graph", "Use atlas_run_script."));
            }
            (false, Language::Script) => {
                return Err(Error::argument("that is a graph, not a script", "Use atlas_run_workflow."));
            }
            (true, _) => return self.prepare_script(args, source.text, config, sources),
            (false, _) => {}
        }
        let (validation, children) = self.validate_whole(&source, false);
        let Some(checked) = validation.checked else { return Err(Error::invalid_workflow(validation.problems)) };
        let persist_as = self.check_persist_as(args, &source.text)?;

        checked.workflow.fork.iter().try_for_each(|fork| self.draw_on(&mut sources, &fork.run))?;
        let inherits = !sources.0.is_empty();
        checked.workflow.imports().try_for_each(|import| self.draw_on(&mut sources, &import.run))?;
        self.add_ancestors(&mut sources);
        let earlier = sources.0.first().filter(|_| inherits);

        let mut plan = Plan {
            workflow: checked.workflow.clone(),
            children: children.workflows,
            closing: graph::closing_node(&checked.workflow),
            ..Plan::default()
        };
        let base_models = plan.nodes().filter_map(|placed| Some((placed.name, placed.node.model.clone()?))).collect();
        let mut own_overrides = args.node_overrides.clone().unwrap_or_default();
        host::resolve_overrides(&mut own_overrides, &self.base_dir);
        let overrides = merge_overrides(inherited_overrides, own_overrides);
        let problems = workflow::apply_overrides(&mut plan, &overrides);
        if !problems.is_empty() {
            return Err(Error::of_problems(problems));
        }
        fill_models(&mut plan, args, earlier, &overrides, &config)?;

        let mut givens = self.gather(args, &checked, &sources, earlier)?;
        let has_folders = host::resolve_folders(&mut plan.workflow, &source.base_dir) || children.has_folders;
        plan.origin = Origin {
            source: givens.store(source.text.into_bytes()),
            base_spec_sha256: checked.workflow.fingerprint(),
            base_models,
            overrides,
            max_cost_nanousd: call_cap(args.max_cost_usd)?
                .or(earlier.and_then(|earlier| earlier.graph.plan.origin.max_cost_nanousd)),
            persist_as,
            base_dir: has_folders.then_some(source.base_dir),
        };
        bind_models(&mut plan, &config, |_| None);
        plan.cap = lowest_cap(&config, &plan);
        plan.reuse = reuse(args.rerun.iter().flatten().map(|id| id.trim().to_owned()), &plan, &sources)?;
        let collects = plan.has(Node::is_agent) && !config.agents.collect.is_empty();
        plan.collect = collects.then(|| Collect {
            rules: config.agents.collect.clone(),
            excluded_dirs: config.agents.collect_exclude_dirs.clone(),
        });
        plan.given = givens.by_name;

        let (graph, artifacts) = (graph_of(plan)?, givens.artifacts);
        check_task(&graph)?;
        let reusable = sources.reusable(&graph.plan.reuse.rerun);
        let baselines = if reusable.is_empty() { HashMap::new() } else { host::baselines(&graph.plan, &self.home) };
        let forecast = graph::forecast(&graph, &reusable, &artifacts, baselines)?;
        let blockers = [blockers(&graph, &config, &artifacts), self.missing_collections(&graph.plan)].concat();
        Ok(Prepared {
            graph,
            config,
            sources,
            forecast,
            artifacts,
            whence: givens.whence,
            blockers,
            doubts: validation.problems,
        })
    }

    /// Checked before the run, so that nothing is spent on a save that cannot happen.
    fn check_persist_as(&self, args: &PlanArgs, source: &str) -> Result<Option<String>> {
        let Some(id) = given(&args.persist_as).map(str::trim) else { return Ok(None) };
        if given(&args.yaml).is_none() && given(&args.workflow_id).is_some() {
            return Err(Error::argument(
                "persist_as saves inline yaml, and this workflow is saved already",
                "Leave persist_as out.",
            ));
        }
        self.check_save(id, source, None)?;
        Ok(Some(id.to_owned()))
    }
}

fn check_task(graph: &Graph) -> Result<()> {
    let needs_it = |node: &Node| node.kind != NodeKind::Search && !node.consumes_optional.contains(&Reference::task());
    let readers =
        text::list(graph.readers(TASK).into_iter().filter(|spec| needs_it(&spec.node)).map(|spec| &spec.name));
    if readers.is_empty() || graph.plan.given.contains_key(TASK) {
        return Ok(());
    }
    let next = "Say in `task` what the workflow should work on. A node that lists no `consumes` consumes it; `consumes: []` leaves it out.";
    Err(Error::argument(format!("the task is empty, and is consumed by: {readers}"), next))
}

pub(super) fn bind(config: &Config, node: &Node, model: &ModelRef) -> std::result::Result<Binding, Unavailable> {
    if node.kind == NodeKind::Search || node.searcher().as_ref() == Some(model) {
        config.bind_search(model)
    } else {
        config.bind(model)
    }
}

/// Leaves out a model that cannot be bound; `blockers` says why.
pub(super) fn bind_models(plan: &mut Plan, config: &Config, known: impl Fn(&ModelRef) -> Option<Binding>) {
    for (_, node) in plan.nodes_mut().filter(|(_, node)| node.searcher().is_some()) {
        node.backend = config.web_backend([Backend::Tavily, Backend::Searxng]);
    }
    let models: BTreeMap<ModelRef, &Node> = plan
        .nodes()
        .flat_map(|placed| {
            placed.node.chain().cloned().chain(placed.node.searcher()).map(move |model| (model, placed.node))
        })
        .collect();
    let bound = |(model, node)| Some((known(&model).or_else(|| bind(config, node, &model).ok())?, model));
    plan.models = models.into_iter().filter_map(bound).map(|(binding, model)| (model, binding)).collect();
}

pub(super) fn graph_of(plan: Plan) -> Result<Graph> {
    Graph::new(plan)
        .map_err(|reason| Error::new(Code::InvalidWorkflow, reason, "Validate the workflow, and start a new run."))
}

/// A new override replaces the same field of an inherited one, and leaves its other fields.
fn merge_overrides(mut merged: Overrides, new: Overrides) -> Overrides {
    for (node, fields) in new {
        match (merged.get_mut(&node).and_then(|old| old.as_object_mut()), fields) {
            (Some(old), serde_json::Value::Object(fields)) => old.extend(fields),
            (_, fields) => drop(merged.insert(node, fields)),
        }
    }
    merged
}

/// An unbound node takes the call's model, else the one that it had in the earlier run, else the owner's default.
fn fill_models(
    plan: &mut Plan,
    args: &PlanArgs,
    earlier: Option<&SourceRun>,
    overrides: &Overrides,
    config: &Config,
) -> Result<()> {
    let chosen = chosen_model(&args.model, config)?;
    for (name, node) in plan.nodes_mut().filter(|(_, node)| node.is_unbound() || node.kind == NodeKind::Search) {
        if node.kind == NodeKind::Search {
            node.model = Some(search_model(&node.backend));
            continue;
        }
        let before = earlier
            .filter(|_| chosen.is_none())
            .and_then(|run| run.graph.plan.node(&name))
            .filter(|node| node.uses_model());
        node.model = chosen.clone().or_else(|| before?.model.clone()).or_else(|| config.settings.default_model.clone());
        // A fallback that came with the model as an override comes along with it.
        let overrides_fallback =
            |overrides: &Overrides| overrides.get(&name).is_some_and(|fields| fields.get("fallback").is_some());
        if let (Some(before), Some(earlier)) = (before, earlier)
            && overrides_fallback(&earlier.graph.plan.origin.overrides)
            && !overrides_fallback(overrides)
            && node.fallback.is_empty()
        {
            node.fallback.clone_from(&before.fallback);
        }
        node.fallback.retain(|fallback| node.model.as_ref().is_none_or(|model| !model.is_same(fallback)));
    }
    Ok(())
}

pub(super) fn chosen_model(model: &Option<String>, config: &Config) -> Result<Option<ModelRef>> {
    let chosen = given(model).map(str::parse).transpose();
    chosen.map_err(|reason: String| {
        Error::argument(reason, format!("Ready models: {}.", text::list(config.ready_models())))
    })
}

pub(super) fn call_cap(usd: Option<f64>) -> Result<Option<NanoUsd>> {
    let checked = |usd| {
        NanoUsd::from_usd(usd).ok_or_else(|| {
            Error::argument("max_cost_usd cannot be negative", "Give an amount in US dollars, such as 0.5.")
        })
    };
    usd.map(checked).transpose()
}

pub(super) fn lowest_cap(config: &Config, plan: &Plan) -> Option<Cap> {
    let (own, from_call) =
        (plan.workflow.guards.max_cost_usd.and_then(NanoUsd::from_usd), plan.origin.max_cost_nanousd);
    let needs_one = own.or(from_call).is_none() && (plan.has(Node::takes_turns) || !plan.kind.is_graph());
    let limits = [
        (config.settings.max_cost_usd, CapSource::Settings),
        (own, CapSource::Workflow),
        (from_call, CapSource::Call),
        (needs_one.then(|| config.settings.default_cap()), CapSource::Default),
    ];
    limits.into_iter().filter_map(|(limit, set_by)| Some(Cap { nanousd: limit?, set_by })).min_by_key(|cap| cap.nanousd)
}

/// `rerun` may name the nodes of `plan`.
pub(super) fn reuse(rerun: impl Iterator<Item = String>, plan: &Plan, sources: &Sources) -> Result<Reuse> {
    let nodes: BTreeSet<String> = rerun.collect();
    if !nodes.is_empty() && sources.0.is_empty() {
        return Err(Error::argument(
            "rerun has no earlier run to refer to",
            "Give reuse_from too, or leave rerun out.",
        ));
    }
    match nodes.iter().find(|id| plan.node(id).is_none()) {
        Some(id) => Err(Error::new(
            Code::UnknownNode,
            format!("rerun names {}, which is not a node", quote(id)),
            text::suggest(id, plan.nodes().map(|placed| placed.name)),
        )),
        None => Ok(Reuse { runs: sources.0.iter().map(|source| source.folder.id.to_string()).collect(), rerun: nodes }),
    }
}
