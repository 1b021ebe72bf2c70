//! What a plan's author should know before it runs.

use std::collections::{BTreeMap, BTreeSet};

use atlas_core::model::{ModelRef, Tense};
use atlas_core::money::NanoUsd;
use atlas_core::problem::Problem;
use atlas_core::step::{Saving, StepSpec};
use atlas_core::text::{self, counted};
use atlas_core::workflow::{Checked, Plan, ReadSource};
use atlas_provider_sdk::{Thinking, ThinkingKind};
use indexmap::{IndexMap, IndexSet};

use super::folders::{Folder, NOT_TEXT};
use super::prepared::Prepared;
use crate::config::{Config, Pricing, download_bytes};
use crate::graph::{Graph, NodeQuote};
use crate::workspace::{MISNAMED, OTHER_CASE};

const NOTES_MAX: usize = 10;
/// Below this, reasoning often uses up the cap before the answer starts.
const REASONING_CAP_TOKENS_MIN: u32 = 16_384;
/// Assumed where capabilities.json gives no size.
const CONTEXT_TOKENS_COMMON: u32 = 128_000;

pub fn sentence(problem: &Problem) -> String {
    format!("{problem}. {}", problem.hint)
}

pub fn add_price(config: &Config, model: &ModelRef) -> String {
    let file = config.home.config_dir().join("pricing.json");
    let add = if config.has_updates_for(&model.provider) { "Run `atlas models --update`, or add" } else { "Add" };
    format!("{add} this under \"prices\" in {}: {}", file.display(), Pricing::line_for(model))
}

/// What will not be sent as it was asked for. Each is said once, however many nodes ask for it.
pub fn about_settings<'a>(specs: impl Iterator<Item = &'a StepSpec>) -> Vec<String> {
    let mut nodes_by_change = IndexMap::<(&ModelRef, String), IndexSet<String>>::new();
    for spec in specs.filter(|spec| spec.work.uses_model()) {
        for binding in &spec.chain {
            let (_, adjustments) = binding.fit(spec.wishes(), &[]);
            for change in adjustments.into_iter().map(|adjustment| adjustment.describe(Tense::Future)) {
                nodes_by_change.entry((&binding.model, change)).or_default().insert(format!("`{}`", spec.name));
            }
        }
    }
    let sentences = nodes_by_change.into_iter();
    sentences.map(|((model, change), nodes)| format!("{} on {model}: {change}.", text::list(nodes))).collect()
}

/// Attachments that will not reach a model as their sender may think.
pub fn about_attachments(prepared: &Prepared) -> Vec<String> {
    let reads = prepared.program.graph().into_iter().flat_map(|graph| graph.checked.wiring.reads.iter().flatten());
    let consumed: BTreeSet<String> = reads.map(|read| read.reference.target.to_string()).collect();
    let attachments = prepared.plan().given.iter().filter(|(_, given)| given.imported_from.is_none());
    let mut warnings = prepared.warnings.clone();
    for (name, given) in attachments {
        let is_unread = |graph: &Graph| !consumed.contains(name) && graph.possible_readers(name).is_empty();
        if prepared.program.graph().is_some_and(is_unread) {
            warnings.push(format!("No node consumes `{name}`, so no model will see it."));
        } else if let Some(whence) = prepared.whence.get(name).filter(|_| !given.summary_only) {
            warnings.extend(whence.folder.iter().flat_map(|folder| about_folder(name, folder)));
            let graph_and_folder = prepared.program.graph().zip(whence.folder.as_ref());
            warnings.extend(graph_and_folder.and_then(|(graph, folder)| about_empty_files(graph, name, folder)));
            warnings.extend(whence.notes.iter().take(NOTES_MAX).map(|note| format!("In `{name}`, {note}.")));
            let hidden = whence.notes.len().saturating_sub(NOTES_MAX);
            warnings.extend((hidden > 0).then(|| format!("`{name}` has {}.", counted(hidden, "more such note"))));
        }
    }
    warnings
}

fn about_folder(name: &str, folder: &Folder) -> Vec<String> {
    let mut warnings = Vec::new();
    let surprises = [
        (NOT_TEXT, "not in UTF-8"),
        (MISNAMED, "not named in UTF-8"),
        (OTHER_CASE, "that the glob would match but for letter case"),
    ];
    for (reason, which) in surprises {
        let paths =
            Vec::from_iter(folder.listed.skipped.iter().filter(|(_, why)| *why == reason).map(|(path, _)| path));
        warnings.extend(
            (!paths.is_empty()).then(|| {
                format!("`{name}` leaves out {} {which}: {}.", counted(paths.len(), "file"), text::list(paths))
            }),
        );
    }
    if !folder.unreadable.is_empty() {
        let paths = text::list(folder.unreadable.iter().map(|(path, _)| path));
        warnings.push(format!("{} of `{name}` cannot be read: {paths}.", counted(folder.unreadable.len(), "file")));
    }
    warnings
}

/// Asked about nothing, a model often makes an answer up. With `split`, an empty file gives no item.
fn about_empty_files(graph: &Graph, name: &str, folder: &Folder) -> Option<String> {
    let takes_each_file = |spec: &StepSpec| {
        spec.for_each.as_ref().is_some_and(|each| each.over.target.to_string() == name && each.split.is_none())
    };
    let list = graph.specs.iter().find(|spec| takes_each_file(spec))?;
    let reaches_model = graph.readers(name).iter().any(|spec| spec.work.uses_model());
    if folder.empty.is_empty() || !reaches_model {
        return None;
    }
    let (count, paths) = (counted(folder.empty.len(), "empty file"), text::list(&folder.empty));
    let advice = "Remove any that you do not want, or narrow the `glob`.";
    Some(format!("`{name}` has {count}, which `{}` will pay to ask about: {paths}. {advice}", list.name))
}

/// Nodes whose outputs are weighed against each other, or that judge one another, on one vendor.
pub fn one_vendor(checked: &Checked) -> Vec<String> {
    let nodes = &checked.workflow.nodes;
    let vendor = |node: usize| {
        nodes[node].model.as_ref().filter(|_| nodes[node].uses_model()).map(|model| model.provider.to_lowercase())
    };
    let producers = |reader: usize| -> BTreeSet<usize> {
        let sources = checked.wiring.reads[reader].iter().map(|read| read.source);
        sources
            .filter_map(|source| if let ReadSource::Node { producer, .. } = source { Some(producer) } else { None })
            .filter(|&producer| producer != reader)
            .collect()
    };
    let mut groups = BTreeSet::new();
    for reader in 0..nodes.len() {
        let read = producers(reader);
        let mut by_vendor = BTreeMap::<String, Vec<usize>>::new();
        let is_judge =
            checked.topology.outgoing[reader].iter().any(|&link| checked.topology.links[link].trigger.is_routed());
        let peers = read.iter().copied().filter(|&producer| producers(producer).is_disjoint(&read));
        for node in peers.chain(is_judge.then_some(reader)) {
            if let Some(name) = vendor(node) {
                by_vendor.entry(name).or_default().push(node);
            }
        }
        groups.extend(by_vendor.into_values().filter(|group| group.len() > 1));
    }
    let describe = |group: Vec<usize>| {
        let provider = nodes[group[0]].model.as_ref().map_or("", |model| &model.provider);
        let names = text::list(group.iter().map(|&node| &nodes[node].id));
        format!("{names} all run on one vendor, {provider}, so their opinions are not independent.")
    };
    groups.into_iter().map(describe).collect()
}

/// Where `economy` was asked for and does nothing, or will take many batches in a row.
pub fn about_economy(plan: &Plan, quotes: &[NodeQuote], left_today: Option<NanoUsd>) -> Vec<String> {
    let mut warnings = Vec::new();
    for quote in quotes.iter().filter(|quote| quote.spec.economy && quote.calls_max > 0) {
        let (spec, name) = (&quote.spec, &quote.spec.name);
        let Some(binding) = spec.chain.first() else { continue };
        let model = &binding.model;
        let cap = plan.cap_over(name).into_iter().chain(left_today).min();
        let wave = cap.zip(quote.reservation_usual).and_then(|(cap, each)| cap.0.checked_div(each.0));
        match (spec.saving_on(binding), wave) {
            (None, _) if spec.work.turns_max().is_some() => {
                warnings.push(format!("`{name}` takes turns, which cannot go in a batch, so it runs at once at the usual price."));
            }
            (None, _) => warnings.push(format!("{model} has no batch API or cheap hours, so `{name}` runs at once at the usual price.")),
            (Some(Saving::Batch), Some(wave @ 1..)) if quote.expected_calls > wave as f64 => warnings.push(format!(
                "The cap can hold the reservations of {wave} calls of `{name}` at a time, so they go in at least {} batches, one after another, and each may take up to a day. Lower its max_output_tokens or raise the cap.",
                (quote.expected_calls / wave as f64).ceil()
            )),
            _ => {}
        }
    }
    warnings
}

/// What has cost people money or a run.
pub fn about_cost_and_size(prepared: &Prepared, quotes: &[NodeQuote], left_today: Option<NanoUsd>) -> Vec<String> {
    let plan = prepared.plan();
    let mut warnings = Vec::new();
    let worst_case: Option<NanoUsd> = quotes.iter().map(|quote| quote.worst_case).sum();
    let expected: Option<NanoUsd> = quotes.iter().map(|quote| quote.expected).sum();
    match plan.cap {
        None if worst_case != Some(NanoUsd::ZERO) && left_today.is_none() => {
            warnings.push(
                "There is no cost cap. Set max_cost_usd (--max-cost), and Atlas will never spend more.".to_owned(),
            );
        }
        Some(cap) if expected.is_some_and(|expected| expected > cap.nanousd) => {
            warnings.push(format!(
                "The expected cost is above the cap of {}, so the run may stop with budget_exceeded.",
                cap.nanousd
            ));
        }
        _ => {}
    }
    if let Some(left) = left_today.filter(|left| expected.is_some_and(|expected| expected > *left)) {
        warnings
            .push(format!("Only {left} of max_cost_usd_per_day is left, so the run may stop with budget_exceeded."));
    }
    for binding in plan.models.values() {
        if binding.price.is_none() && plan.cap.is_none() {
            warnings.push(format!(
                "{} has no price in pricing.json, so its cost cannot be quoted or counted.",
                binding.model
            ));
        }
        if plan.is_unmetered(binding) {
            let soft =
                if plan.cap.is_some() { " The cap is soft: such a call can cost more than it reserved." } else { "" };
            warnings.push(format!(
                "{} settles at the cost that it reports, and is quoted at list prices.{soft}",
                binding.model
            ));
        }
        let megabytes = download_bytes(&binding.endpoint, &binding.model.model) / 1_000_000;
        if megabytes > 0 {
            warnings.push(format!("{} downloads {megabytes} MB on first use.", binding.model));
        }
    }

    for quote in quotes.iter().filter(|quote| quote.calls_max > 0) {
        let spec = &quote.spec;
        let id = &quote.spec.name;
        if let Some((needed, cap)) = quote.reservation_min.zip(plan.cap_over(id)).filter(|(needed, cap)| needed > cap) {
            warnings.push(format!(
                "`{id}` must reserve at least {needed} for a call, more than the cap of {cap}, so it would fail with budget_exceeded. Raise the cap or lower max_output_tokens."
            ));
        }
        for binding in spec.chain.iter().filter(|_| spec.work.uses_model()) {
            let model = &binding.model;
            let cap = spec.output_cap(binding);
            let reasons = spec
                .work
                .thinking()
                .map_or(matches!(binding.thinking, ThinkingKind::Effort | ThinkingKind::Budget), |level| {
                    level != Thinking::Off
                });
            if reasons && cap < REASONING_CAP_TOKENS_MIN {
                warnings.push(format!(
                    "`{id}`: {model} reasons, and reasoning may use up its output cap of {cap} tokens. Set max_output_tokens to {REASONING_CAP_TOKENS_MIN} or more."
                ));
            }
            let context = binding.context_tokens.unwrap_or(CONTEXT_TOKENS_COMMON);
            if quote.full_input_tokens + u64::from(cap) > u64::from(context) {
                let whose = if binding.context_tokens.is_some() { "its" } else { "a typical" };
                warnings.push(format!(
                    "`{id}`: about {} input tokens and {cap} of output may not fit {model}: {whose} context is {context}.",
                    quote.full_input_tokens
                ));
            }
        }
    }
    warnings
}
