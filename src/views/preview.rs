//! The dry run: what a run would do and cost. It makes no call and writes nothing.

use std::collections::BTreeSet;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::{FailedCode, StepId};
use atlas_core::step::StepSpec;
use atlas_core::text::{self, non_blank};
use atlas_core::workflow::{
    AgentKind, ApprovalMode, Backend, CapSource, ForEach, Node, NodeKind, OnError, Plan, ReadSource, Reference, TASK,
    is_within,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Views;
use super::summary::{NodeBinding, NodeOverride, bindings, overrides};
use crate::error::Result;
use crate::graph::{self, DueStep, Fate, Forecast, Graph, NodeQuote, Rehearsal};
use crate::planner::outward::{self, OutwardAct};
use crate::planner::{PlanArgs, Prepared, advice, check_execution, host};

const WARNINGS_MAX: usize = 30;
const REUSED_LISTED_MAX: usize = 200;
const FILES_LISTED_MAX: usize = 50;
const CLOSING_NOTE: &str = "One more call when the run is done. It is in the quote.";
const AFTER_PREVIEW: &str = "Show the user the quote. Then call atlas_run_workflow with the same arguments, less `rehearse`, and expected_execution_sha256.";

#[derive(Serialize, JsonSchema)]
pub struct Preview {
    pub dry_run: bool,
    /// The workflow's id, or `inline`.
    pub workflow: String,
    pub name: String,
    pub task_chars: usize,
    pub quote: Quote,
    /// Everything that would stop the real run.
    pub blockers: Vec<Problem>,
    pub warnings: Vec<String>,
    /// All that it may send out of this machine, other than to its models.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub outward: Vec<OutwardAct>,
    /// Each label in a `runs_on`, with the workers that have it now.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub workers: Vec<LabelPreview>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
    pub nodes: Vec<NodePreview>,
    pub guards: GuardsPreview,
    /// The first 200 of the steps that an earlier run supplies free.
    pub reused: Vec<StepId>,
    pub reused_count: usize,
    /// The earlier run, if any, and the nodes that will (`changed`) or may (`closure`) run again.
    pub fork: Option<Map<String, Value>>,
    /// The closing summary, if the workflow has one.
    pub summary: Option<Map<String, Value>>,
    pub attachments: Vec<String>,
    pub attachment_details: Vec<AttachmentPreview>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persist_as: Option<String>,
    pub base_spec_sha256: Digest,
    pub effective_spec_sha256: Digest,
    /// Pass it as expected_execution_sha256 to run exactly this. Null while a model cannot be bound.
    pub execution_sha256: Option<Digest>,
    pub bindings: Vec<NodeBinding>,
    pub overrides: Vec<NodeOverride>,
    pub unconfigured_nodes: Vec<String>,
    pub prompt_overridden: Vec<String>,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct LabelPreview {
    pub label: String,
    pub workers: u32,
    pub slots: u32,
}

/// In US dollars; null where a model is unbound or has no price.
#[derive(Serialize, JsonSchema)]
pub struct Quote {
    /// An estimate, if nothing fails.
    pub expected_usd: Option<f64>,
    /// The estimate if every node had `economy`, where that is lower.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub economy_usd: Option<f64>,
    /// The estimate if none had, where that is higher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_economy_usd: Option<f64>,
    /// If every loop, retry and fallback is used up and every reply fills its cap. The cost cap may stop the run sooner, and is all that bounds an agent.
    pub worst_case_usd: Option<f64>,
    pub expected_calls: f64,
    pub worst_case_calls: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct NodePreview {
    pub node: String,
    #[serde(rename = "type")]
    pub kind: NodeKind,
    pub model: Option<ModelRef>,
    pub chain: Vec<ModelRef>,
    pub prompt: String,
    pub prompt_overridden: bool,
    pub prompt_chars: usize,
    pub consumes: Vec<Reference>,
    pub upstream_outputs_inline: Vec<Reference>,
    pub est_prompt_tokens: u64,
    pub on_error: OnError,
    /// Present on a `human` node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_mode: Option<ApprovalMode>,
    /// The folder that it gets a copy of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// Present on an agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentKind>,
    /// A command's program and arguments.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub run: Vec<String>,
    pub quote: Quote,
    /// Present when there is an earlier run to draw on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<ReusePreview>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub for_each: Option<ForEach>,
    #[serde(flatten)]
    pub search: Option<SearchPreview>,
}

#[derive(Serialize, JsonSchema)]
pub struct SearchPreview {
    pub backend: Backend,
    pub queries_explicit: Vec<String>,
    pub allowed_domains: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ReusePreview {
    pub status: ReuseStatus,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReuseStatus {
    Kept,
    Skipped,
    WillRun,
    MayRun,
}

#[derive(Serialize, JsonSchema)]
pub struct GuardsPreview {
    pub max_iterations_effective: u32,
    /// The cap that applies.
    pub max_cost_usd: Option<f64>,
    pub max_cost_set_by: Option<CapSource>,
    /// A model settles at the cost that it reports, which can pass what it reserved.
    pub max_cost_is_soft: bool,
    pub timeout_s: Option<f64>,
    pub max_parallelism: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct AttachmentPreview {
    pub name: String,
    pub path: Option<String>,
    pub bytes: u64,
    pub sha256: Digest,
    pub summary_only: bool,
    /// The providers that may be sent its content, fallbacks included.
    pub sent_to: BTreeSet<String>,
    #[serde(flatten)]
    pub folder: Option<FolderPreview>,
}

#[derive(Serialize, JsonSchema)]
pub struct FolderPreview {
    pub file_count: usize,
    /// The first 50.
    pub files: Vec<String>,
    pub skipped_count: usize,
    /// The first 50, each with the reason.
    pub skipped: Vec<String>,
}

impl Quote {
    pub(super) fn of(plan: &Plan, quotes: &[NodeQuote]) -> Self {
        let quotes = || quotes.iter();
        let total = |part: fn(&NodeQuote) -> Option<NanoUsd>| quotes().map(part).sum::<Option<NanoUsd>>();
        let is_unbounded = |node: &Node| node.takes_turns() || node.kind == NodeKind::Tool;
        let has_turns = quotes().any(|quote| quote.spec.work.turns_max().is_some());
        // Nothing but the cap bounds a conversation, or what a tool may return.
        let ceiling =
            plan.cap.filter(|_| has_turns || plan.has(is_unbounded)).map_or(NanoUsd(u64::MAX), |cap| cap.nanousd);
        let expected = total(|quote| quote.expected);
        let if_other = |amount: Option<NanoUsd>| amount.filter(|_| amount != expected).map(NanoUsd::usd);
        Self {
            expected_usd: expected.map(NanoUsd::usd),
            economy_usd: if_other(total(|quote| quote.with_economy)),
            without_economy_usd: if_other(total(|quote| quote.without_economy)),
            worst_case_usd: total(|quote| quote.worst_case).map(|amount| amount.min(ceiling).usd()),
            expected_calls: (quotes().map(|quote| quote.expected_calls).sum::<f64>() * 100.0).round() / 100.0,
            worst_case_calls: quotes().map(|quote| quote.calls_max).fold(0, u64::saturating_add),
        }
    }
}

impl Views {
    pub fn preview(&self, args: &PlanArgs, prepared: &Prepared, graph: &Graph, rehearses: bool) -> Result<Preview> {
        let plan = &graph.plan;
        let workflow = &plan.workflow;
        let mut forecast = self.planner.forecast(graph, prepared)?;
        self.planner.learn_sizes(&mut forecast, graph, &prepared.sources);
        let forecast = &forecast;
        let quotes = graph::quote(graph, forecast, &prepared.artifacts);
        let nodes: Vec<NodePreview> =
            (0..quotes.len()).filter_map(|index| node_preview(prepared, forecast, &quotes[index..])).collect();
        let ids = |is_wanted: fn(&NodePreview) -> bool| {
            nodes.iter().filter(|node| is_wanted(node)).map(|node| node.node.clone()).collect::<Vec<_>>()
        };
        let is_bound =
            !plan.has(|node| node.is_unbound() || !node.chain().all(|model| plan.models.contains_key(model)));
        let mut blockers = prepared.blockers.clone();
        if let Some((step, failure)) = forecast.failure.as_ref().filter(|_| blockers.is_empty()) {
            let code = if failure.code == FailedCode::TooManyItems { Code::TooManyItems } else { Code::InvalidInput };
            let message = format!("{step} is certain to fail with {}: {}", failure.code, failure.reason);
            blockers.push(Problem::error(code, Path::default(), message, failure.repair() + "."));
        }
        blockers.extend(check_execution(args, plan).err().filter(|_| is_bound).map(|problem| *problem));
        let attachment_details = attachments(prepared, graph);
        let task = plan.given.get(TASK).and_then(|task| prepared.artifacts.get(&task.sha256));
        let fork = prepared.sources.0.first().map(|source| {
            let changed = ids(|node| node.reuse.as_ref().is_some_and(|reuse| reuse.status == ReuseStatus::WillRun));
            let closure = ids(|node| node.quote.worst_case_calls > 0);
            let (run, status) = (&source.folder.id, source.status);
            object(json!({"source_run": run, "source_status": status, "changed": changed, "closure": closure}))
        });
        let kept = || quotes.iter().flat_map(|quote| &forecast.of(&quote.spec.name).kept);
        let summary = workflow.summary.as_ref().zip(plan.closing.as_ref()).map(|(summary, node)| {
            object(json!({"model": node.model, "prompt_hint": summary.prompt_hint, "note": CLOSING_NOTE}))
        });
        let workflow_id = non_blank(&args.workflow_id).filter(|_| non_blank(&args.yaml).is_none());
        let unbound = plan.nodes().filter(|placed| placed.node.is_unbound());
        Ok(Preview {
            dry_run: true,
            workflow: workflow_id.unwrap_or("inline").to_owned(),
            name: workflow.name.clone(),
            task_chars: task.map_or(0, |bytes| String::from_utf8_lossy(bytes).chars().count()),
            quote: Quote::of(plan, &quotes),
            warnings: warnings(prepared, graph, &quotes, self.left_today(prepared)),
            outward: outward::acts(graph),
            workers: Vec::new(),
            rehearsal: rehearses.then(|| graph::rehearse(graph, &prepared.artifacts)).transpose()?,
            guards: GuardsPreview::of(plan),
            reused: kept().take(REUSED_LISTED_MAX).cloned().collect(),
            reused_count: kept().count(),
            fork,
            summary,
            attachments: attachment_details.iter().map(|attachment| attachment.name.clone()).collect(),
            attachment_details,
            persist_as: plan.origin.persist_as.clone(),
            base_spec_sha256: plan.origin.base_spec_sha256,
            effective_spec_sha256: workflow.fingerprint(),
            execution_sha256: is_bound.then(|| plan.execution_sha256()),
            bindings: bindings(plan).collect(),
            overrides: overrides(plan).collect(),
            unconfigured_nodes: unbound.map(|placed| placed.name).collect(),
            prompt_overridden: ids(|node| node.prompt_overridden),
            next: match blockers.first() {
                Some(first) => format!("The run would be refused. {}", first.hint),
                None => AFTER_PREVIEW.to_owned(),
            },
            blockers,
            nodes,
        })
    }
}

impl GuardsPreview {
    fn of(plan: &Plan) -> Self {
        let guards = &plan.workflow.guards;
        Self {
            max_iterations_effective: guards.iterations(),
            max_cost_usd: plan.cap.map(|cap| cap.nanousd.usd()),
            max_cost_set_by: plan.cap.map(|cap| cap.set_by),
            max_cost_is_soft: plan.cap.is_some() && plan.models.values().any(|binding| plan.is_unmetered(binding)),
            timeout_s: guards.timeout_s,
            max_parallelism: guards.parallelism(),
        }
    }
}

fn object(value: Value) -> Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

fn warnings(prepared: &Prepared, graph: &Graph, quotes: &[NodeQuote], left_today: Option<NanoUsd>) -> Vec<String> {
    let mut warnings = host::warnings(prepared.plan(), &prepared.config.agents);
    warnings.extend(outward::warnings(graph));
    warnings.extend(host::left_out(prepared.plan(), &prepared.config.home));
    warnings.extend(advice::about_attachments(prepared));
    warnings.extend(advice::about_cost_and_size(prepared, quotes, left_today));
    warnings.extend(advice::about_economy(prepared.plan(), quotes, left_today));
    warnings.extend(advice::about_settings(quotes.iter().map(|quote| &*quote.spec)));
    warnings.extend(prepared.doubts.iter().map(advice::sentence));
    warnings.extend(graph.all().into_iter().flat_map(|graph| advice::one_vendor(&graph.checked)));
    if let Some(hidden @ 1..) = warnings.len().checked_sub(WARNINGS_MAX) {
        warnings.truncate(WARNINGS_MAX);
        warnings.push(format!("{hidden} more warnings are not shown."));
    }
    warnings
}

/// Of the node whose quote comes first. Those within it follow.
fn node_preview(prepared: &Prepared, forecast: &Forecast, quotes: &[NodeQuote]) -> Option<NodePreview> {
    let quote = quotes.first()?;
    let spec = &quote.spec;
    let (graph, index) = prepared.program.graph()?.find(&spec.name)?;
    let node = &graph.checked.workflow.nodes[index];
    let reads = &graph.checked.wiring.reads[index];
    let own = quotes.iter().take_while(|other| is_within(&other.spec.name, &spec.name)).count();
    Some(NodePreview {
        node: spec.name.clone(),
        kind: node.kind,
        model: node.model.clone(),
        chain: node.chain().cloned().collect(),
        prompt: node.prompt.clone(),
        prompt_overridden: graph
            .plan
            .origin
            .overrides
            .get(&spec.name)
            .is_some_and(|fields| fields.get("prompt").is_some()),
        prompt_chars: node.prompt.chars().count(),
        consumes: reads.iter().map(|read| read.reference.clone()).collect(),
        upstream_outputs_inline: reads
            .iter()
            .filter(|read| read.source != ReadSource::Outside)
            .map(|read| read.reference.clone())
            .collect(),
        est_prompt_tokens: quote.expected_input_tokens,
        on_error: node.on_error,
        approval_mode: (node.kind == NodeKind::Human).then_some(node.approval_mode),
        workdir: node.workdir.clone(),
        agent: node.is_agent().then(|| node.agent.unwrap_or_default()),
        run: node.run.clone(),
        quote: Quote::of(&graph.plan, &quotes[..own]),
        reuse: (!prepared.sources.0.is_empty()).then(|| reuse_preview(prepared, forecast, spec)),
        for_each: node.for_each.clone(),
        search: (node.kind == NodeKind::Search).then(|| SearchPreview {
            backend: node.backend,
            queries_explicit: node.queries.clone(),
            allowed_domains: node.allowed_domains.clone(),
        }),
    })
}

fn reuse_preview(prepared: &Prepared, forecast: &Forecast, spec: &StepSpec) -> ReusePreview {
    let sources = &prepared.sources;
    let outlook = forecast.of(&spec.name);
    let (status, reason) = match outlook.fate() {
        Fate::Settled if outlook.kept.is_empty() && !outlook.is_pass_kept => {
            (ReuseStatus::Skipped, "the kept results route round it".to_owned())
        }
        Fate::Settled => (ReuseStatus::Kept, "nothing that decides its answer changed".to_owned()),
        Fate::WillRun(DueStep { id: step, .. }) if step.node != spec.name => {
            (ReuseStatus::WillRun, format!("{step} runs again"))
        }
        Fate::WillRun(due) => {
            let step = &due.id;
            let count = if step.is_in_item() {
                format!("; {} of its steps run, and {} are kept", outlook.due, outlook.kept.len())
            } else {
                String::new()
            };
            (ReuseStatus::WillRun, format!("{step}: {}{count}", sources.why_not(spec, prepared.plan(), due)))
        }
        Fate::MayRun => {
            let running = prepared.plan().nodes().map(|placed| placed.name).filter(|name| forecast.of(name).due > 0);
            let own = sources
                .own_change(spec, prepared.plan())
                .map_or("it is free if its inputs come out the same".to_owned(), |why| {
                    format!("if reached it runs again, since {why}")
                });
            (ReuseStatus::MayRun, format!("it depends on what runs again ({}); {own}", text::list(running)))
        }
    };
    ReusePreview { status, reason }
}

fn attachments(prepared: &Prepared, graph: &Graph) -> Vec<AttachmentPreview> {
    let attached = graph
        .plan
        .given
        .iter()
        .filter(|(name, given)| *name != TASK && given.imported_from.is_none() && given.kind.is_none());
    let previews = attached.map(|(name, given)| {
        let models =
            graph.possible_readers(name).into_iter().filter(|_| !given.summary_only).flat_map(|spec| &spec.chain);
        let whence = prepared.whence.get(name);
        AttachmentPreview {
            name: name.clone(),
            path: whence.map(|whence| whence.source.path.display().to_string()),
            bytes: given.bytes,
            sha256: given.sha256,
            summary_only: given.summary_only,
            sent_to: models
                .map(|binding| format!("{} ({})", binding.model.provider, binding.endpoint.destination()))
                .collect(),
            folder: whence.and_then(|whence| whence.folder.as_ref()).map(|folder| &folder.listed).map(|listed| {
                FolderPreview {
                    file_count: listed.files.len(),
                    files: listed.files.iter().take(FILES_LISTED_MAX).cloned().collect(),
                    skipped_count: listed.skipped.len(),
                    skipped: listed
                        .skipped
                        .iter()
                        .take(FILES_LISTED_MAX)
                        .map(|(path, why)| format!("{path}: {why}"))
                        .collect(),
                }
            }),
        }
    });
    previews.collect()
}
