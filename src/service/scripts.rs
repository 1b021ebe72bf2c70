//! A script's plan, and its dry run.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::problem::{Problem, Severity};
use atlas_core::run::StepId;
use atlas_core::text::clip;
use atlas_core::workflow::{CapSource, Checked, Node, NodeKind, Origin, Plan, PlanKind, Workflow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::binder::{plan_for, spec_of};
use super::blockers::blockers;
use super::prepare::{Prepared, call_cap, chosen_model, graph_of, lowest_cap, reuse};
use super::preview::Quote;
use super::reuse::Sources;
use super::start::check_execution;
use super::validate::SourceText;
use super::{Attachment, Error, Language, PlanArgs, Result, RunArgs, Service, Validated, advice, given};
use crate::config::Config;
use crate::graph::{self, NodeQuote};
use crate::script::{self, Meta, RehearsedCall};
use crate::store::AtPath;

const LISTED_MAX: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct ScriptArgs {
    /// JavaScript: the body of an async function, after an optional `export const meta = {...}`.
    script: Option<String>,
    /// A saved or built-in script, such as review-report, in place of `script`.
    script_id: Option<String>,
    /// The script's `task`.
    task: Option<String>,
    /// `Provider:model` for every agent() that names none. See atlas_list_models.
    model: Option<String>,
    /// The script's `inputs`, by lower-case name.
    inputs: Option<Map<String, Value>>,
    /// Files, folders or texts. Each is added to `inputs`.
    attachments: Option<Vec<Attachment>>,
    /// A hard cap in US dollars. Default: the owner's, usually 5.
    max_cost_usd: Option<f64>,
    /// An earlier run whose unchanged calls are taken free. What is left out of this call comes from it.
    reuse_from: Option<String>,
    /// With reuse_from: labels whose calls are made again even if unchanged.
    rerun: Option<Vec<String>>,
    /// The execution_sha256 of a dry run. The run is refused if anything differs from that preview.
    expected_execution_sha256: Option<String>,
    /// Run it free on made-up answers: returns errors with their lines, phases, calls and a quote.
    #[serde(default)]
    dry_run: bool,
    /// Default true: wait for the run to end or open a gate, up to wait_s. False: return its id at once.
    wait: Option<bool>,
    /// Seconds to wait (default 50). The run goes on afterwards.
    wait_s: Option<f64>,
    /// Start another run even if an identical one is still going.
    #[serde(default)]
    new_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ScriptPreview {
    pub dry_run: bool,
    pub name: String,
    /// Real answers may lead to other calls, so only the cap bounds the worst case.
    pub quote: Quote,
    pub max_cost_usd: Option<f64>,
    pub max_cost_set_by: Option<CapSource>,
    /// What would stop the real run.
    pub blockers: Vec<Problem>,
    /// Ignored options, and how the script failed if that may be due to the made-up answers.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// Whether it returned a result.
    pub finished: bool,
    /// Of these, `calls` and `log`, the first 50.
    pub phases: Vec<String>,
    pub calls: Vec<CallPreview>,
    pub call_count: usize,
    pub reused_count: usize,
    pub log: Vec<String>,
    pub report_titles: Vec<String>,
    /// Pass it as expected_execution_sha256 to run exactly this.
    pub execution_sha256: Digest,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct CallPreview {
    pub step: StepId,
    pub phase: Option<String>,
    pub is_gate: bool,
    pub chain: Vec<ModelRef>,
    pub tools: Vec<String>,
    /// Its first 200 characters.
    pub prompt: String,
    pub reused: bool,
    pub expected_usd: Option<f64>,
}

impl ScriptArgs {
    pub fn into_run(self) -> Result<RunArgs> {
        if [&self.script, &self.script_id, &self.reuse_from].into_iter().all(|named| given(named).is_none()) {
            return Err(Error::argument(
                "no script was given",
                "Give its text as `script`, or a `script_id` from atlas_list_workflows.",
            ));
        }
        let Self {
            script: yaml,
            script_id: workflow_id,
            task,
            model,
            inputs,
            attachments,
            max_cost_usd,
            reuse_from,
            rerun,
            expected_execution_sha256,
            dry_run,
            wait,
            wait_s,
            new_run,
        } = self;
        let plan = PlanArgs {
            yaml,
            workflow_id,
            task,
            model,
            inputs,
            attachments,
            max_cost_usd,
            reuse_from,
            rerun,
            expected_execution_sha256,
            language: Language::Script,
            ..PlanArgs::default()
        };
        Ok(RunArgs { plan, dry_run, wait, wait_s, new_run, ..RunArgs::default() })
    }
}

fn read_meta(text: &str) -> Result<std::result::Result<Workflow, Problem>> {
    Ok(Meta::read(text).at(Path::new("the script"))?.map(|meta| meta.heading).map_err(|fault| fault.problem()))
}

pub(super) fn heading(text: &str) -> Result<Workflow> {
    read_meta(text)?.map_err(|problem| Error::of_problems(vec![problem]))
}

impl Service {
    pub(super) fn validate_script(&self, SourceText { text, file_sha256, .. }: SourceText) -> Result<Validated> {
        let problem = read_meta(&text)?.err();
        Ok(Validated {
            valid: problem.is_none(),
            error: problem.as_ref().map(ToString::to_string),
            next: problem
                .as_ref()
                .map_or("It is a script: preview it with atlas_run_script and dry_run.", |problem| &problem.hint)
                .to_owned(),
            problems: problem.into_iter().collect(),
            outline: None,
            mermaid: None,
            yaml: file_sha256.is_some().then_some(text),
            file_sha256,
        })
    }

    pub(super) fn prepare_script(
        &self,
        args: &PlanArgs,
        text: String,
        config: Config,
        mut sources: Sources,
    ) -> Result<Prepared> {
        if args.node_overrides.as_ref().is_some_and(|overrides| !overrides.is_empty())
            || given(&args.persist_as).is_some()
        {
            return Err(Error::argument(
                "--set and --persist-as are for graphs",
                "Edit the script. To save it, put it in the home's workflows/ folder.",
            ));
        }
        let mut workflow = heading(&text)?;
        self.add_ancestors(&mut sources);
        let earlier = sources.0.first();
        let before = earlier.map(|run| &*run.graph.plan);
        // A script that declares no inputs takes any, and each keeps its type.
        let takes_any = workflow.inputs.is_empty();
        if takes_any {
            let values = args.inputs.iter().flatten().filter(|(_, value)| !value.is_null());
            let typed = values.map(|(name, value)| {
                (name.clone(), if value.is_string() { json!({}) } else { json!({"not": {"type": "string"}}) })
            });
            let inherited = before
                .iter()
                .flat_map(|plan| plan.workflow.inputs.clone())
                .filter(|(name, _)| args.attachments.iter().flatten().all(|attached| attached.name != *name));
            workflow.inputs = inherited.chain(typed).collect();
        }
        let checked = Checked::trusting(workflow.clone()).map_err(Error::of_problems)?;
        let mut givens = self.gather(args, &checked, &sources, earlier)?;
        workflow.inputs.retain(|name, _| !takes_any || givens.by_name.contains_key(name));
        for (name, _) in givens.whence.iter().filter(|(_, whence)| whence.folder.is_some()) {
            workflow.inputs.entry(name.clone()).or_insert(json!({"type": "array"}));
        }
        let inherited_model =
            before.and_then(|plan| if let PlanKind::Script { model } = &plan.kind { model.clone() } else { None });
        let model = chosen_model(&args.model, &config)?.or(inherited_model).or(config.settings.default_model.clone());
        let origin = Origin {
            source: givens.store(text.into_bytes()),
            base_spec_sha256: workflow.fingerprint(),
            max_cost_nanousd: call_cap(args.max_cost_usd)?.or(before.and_then(|plan| plan.origin.max_cost_nanousd)),
            ..Origin::default()
        };
        let mut plan = Plan {
            kind: PlanKind::Script { model: model.clone() },
            workflow,
            given: givens.by_name,
            origin,
            ..Plan::default()
        };
        plan.cap = lowest_cap(&config, &plan);
        let labels = args.rerun.iter().flatten().map(|label| script::slug(label).unwrap_or_default());
        plan.reuse = reuse(labels, before.unwrap_or(&plan), &sources)?;
        // The owner's default may go unused, so only a model that the caller named must be ready.
        let (probe, faults) =
            plan_for(&plan, &BTreeMap::new(), &config, Node { model, ..Node::new("agent".to_owned()) });
        let faults = if given(&args.model).is_some() { faults } else { Vec::new() };
        plan.models = probe.models.into_iter().filter(|_| given(&args.model).is_some()).collect();
        let (graph, artifacts) = (graph_of(plan)?, givens.artifacts);
        let forecast = graph::forecast(&graph, &Default::default(), &artifacts, HashMap::new())?;
        let blockers = [faults, blockers(&graph, &config, &artifacts)].concat();
        Ok(Prepared {
            graph,
            config,
            sources,
            forecast,
            artifacts,
            whence: givens.whence,
            blockers,
            doubts: Vec::new(),
        })
    }
}

pub(super) fn preview(args: &PlanArgs, prepared: &Prepared) -> Result<ScriptPreview> {
    let Prepared { config, sources, artifacts, .. } = prepared;
    let plan = &prepared.graph.plan;
    let seen = script::rehearse(plan, artifacts, &sources.reusable(&plan.reuse.rerun), |node| {
        let (alone, faults) = plan_for(plan, &BTreeMap::new(), config, node.clone());
        Ok((spec_of(&alone, node)?, faults))
    })?;
    let quote = |call: &RehearsedCall| {
        (call.spec.node.uses_model() && !call.is_reused)
            .then(|| graph::quote_once(&call.spec, call.request_bytes, plan.cap))
    };
    let quotes: Vec<NodeQuote> = seen.calls.iter().filter_map(quote).collect();
    let (mut blockers, mut problems) = (prepared.blockers.clone(), seen.warnings);
    blockers.extend(
        seen.blockers.into_iter().filter(|fault| prepared.blockers.iter().all(|known| known.message != fault.message)),
    );
    blockers.extend(check_execution(args, plan).err().map(|problem| *problem));
    match seen.fault.as_ref().map(|fault| fault.problem()) {
        Some(problem) if seen.has_guessed && seen.fault.as_ref().is_some_and(|fault| !fault.is_certain) => {
            let (message, hint) = (
                format!("on made-up answers: {}", problem.message),
                format!("{} A made-up answer has only what its schema requires.", problem.hint),
            );
            problems.insert(0, Problem { severity: Severity::Warning, message, hint, ..problem });
        }
        certain => blockers.extend(certain),
    }
    let cap = plan.cap.map(|cap| cap.nanousd.usd());
    let mut total = Quote::of(plan, &quotes);
    total.worst_case_usd = if quotes.is_empty() && !seen.has_guessed { Some(0.0) } else { cap };
    let call = |call: &RehearsedCall| CallPreview {
        step: call.id.clone(),
        phase: call.phase.clone(),
        is_gate: call.spec.node.kind == NodeKind::Human,
        chain: call.spec.node.chain().cloned().collect(),
        tools: call.spec.node.tools.clone(),
        prompt: clip(&call.spec.node.prompt, 200),
        reused: call.is_reused,
        expected_usd: quote(call).map_or(Some(0.0), |quote| quote.expected.map(|cost| cost.usd())),
    };
    let warnings = indexmap::IndexSet::<String>::from_iter(
        [advice::about_attachments(prepared), advice::about_cost_and_size(prepared, &quotes)].concat(),
    );
    Ok(ScriptPreview {
        dry_run: true,
        name: plan.workflow.name.clone(),
        quote: total,
        max_cost_usd: cap,
        max_cost_set_by: plan.cap.map(|cap| cap.set_by),
        next: match (blockers.first(), &seen.fault) {
            (Some(first), _) => format!("The run would not get through. {}", first.hint),
            (None, Some(_)) => "It failed on made-up answers, so the quote may be too low. Read the first of `problems`.".to_owned(),
            (None, None) => "Show the user the quote. Then call atlas_run_script with the same arguments, less `dry_run`, and expected_execution_sha256.".to_owned(),
        },
        blockers,
        problems: problems.into_iter().take(LISTED_MAX).collect(),
        warnings: warnings.into_iter().take(LISTED_MAX).collect(),
        finished: seen.fault.is_none(),
        phases: seen.phases.into_iter().take(LISTED_MAX).collect(),
        calls: seen.calls.iter().take(LISTED_MAX).map(call).collect(),
        call_count: seen.calls.len(),
        reused_count: seen.calls.iter().filter(|call| call.is_reused).count(),
        log: seen.log.iter().take(LISTED_MAX).map(|line| clip(line, 200)).collect(),
        report_titles: seen.reports,
        execution_sha256: plan.execution_sha256(),
    })
}
