//! A script's dry run.

use std::collections::BTreeMap;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::problem::{Problem, Severity};
use atlas_core::run::StepId;
use atlas_core::text::clip;
use atlas_core::workflow::{CapSource, NodeKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::Views;
use super::preview::Quote;
use crate::error::Result;
use crate::graph::{self, NodeQuote};
use crate::planner::outward::{OutwardAct, acts_of};
use crate::planner::{PlanArgs, Prepared, advice, check_execution, plan_for, spec_of};
use crate::script::{self, RehearsedCall};

const LISTED_MAX: usize = 50;
const AFTER_FAILURE: &str = "It failed on made-up answers, so the quote may be too low. Read the first of `problems`.";
const AFTER_PREVIEW: &str = "Show the user the quote. Then call atlas_run_script with the same arguments, less `dry_run`, and expected_execution_sha256.";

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
    /// All that the calls on made-up answers may send out of this machine, other than to their models.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub outward: Vec<OutwardAct>,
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

impl Views {
    pub fn preview_script(&self, args: &PlanArgs, prepared: &Prepared) -> Result<ScriptPreview> {
        let Prepared { config, artifacts, .. } = prepared;
        let plan = prepared.plan();
        let fingerprints = self.planner.fingerprints_for_reuse(prepared);
        let seen = script::rehearse(plan, artifacts, &prepared.reusable(), &fingerprints, |node| {
            let (alone, faults) = plan_for(plan, &BTreeMap::new(), config, node.clone());
            Ok((spec_of(&alone, node)?, faults))
        })?;
        let quote = |call: &RehearsedCall| {
            (call.node.uses_model() && !call.is_reused)
                .then(|| graph::quote_once(&call.spec, call.request_bytes, plan.cap))
        };
        let quotes: Vec<NodeQuote> = seen.calls.iter().filter_map(quote).collect();
        let mut blockers = prepared.blockers.clone();
        let mut problems = seen.warnings;
        blockers.extend(
            seen.blockers
                .into_iter()
                .filter(|fault| prepared.blockers.iter().all(|known| known.message != fault.message)),
        );
        blockers.extend(check_execution(args, plan).err().map(|problem| *problem));
        match seen.fault.as_ref().map(|fault| fault.problem()) {
            Some(problem) if seen.has_guessed && seen.fault.as_ref().is_some_and(|fault| !fault.is_certain) => {
                let message = format!("on made-up answers: {}", problem.message);
                let hint = format!("{} A made-up answer has only what its schema requires.", problem.hint);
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
            is_gate: call.node.kind == NodeKind::Human,
            chain: call.node.chain().cloned().collect(),
            tools: call.node.tools.clone(),
            prompt: clip(&call.node.prompt, 200),
            reused: call.is_reused,
            expected_usd: quote(call).map_or(Some(0.0), |quote| quote.expected.map(|cost| cost.usd())),
        };
        let warnings = indexmap::IndexSet::<String>::from_iter(
            [
                advice::about_attachments(prepared),
                advice::about_settings(quotes.iter().map(|quote| &*quote.spec)),
                advice::about_cost_and_size(prepared, &quotes, self.left_today(prepared)),
            ]
            .concat(),
        );
        let next = match (blockers.first(), &seen.fault) {
            (Some(first), _) => format!("The run would not get through. {}", first.hint),
            (None, Some(_)) => AFTER_FAILURE.to_owned(),
            (None, None) => AFTER_PREVIEW.to_owned(),
        };
        let labels = indexmap::IndexMap::<_, _>::from_iter(seen.calls.iter().map(|call| (&call.id.node, &call.node)));
        let outward = labels.into_iter().flat_map(|(label, node)| acts_of(label, node));
        Ok(ScriptPreview {
            dry_run: true,
            name: plan.workflow.name.clone(),
            quote: total,
            max_cost_usd: cap,
            max_cost_set_by: plan.cap.map(|cap| cap.set_by),
            next,
            outward: outward.take(LISTED_MAX).collect(),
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
}
