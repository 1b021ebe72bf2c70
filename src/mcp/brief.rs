//! Results cut down to what an assistant's next move needs. Whatever is kept is where the full result has it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::tools::schema::Object;

pub const ARGUMENT: &str = "brief";

/// Paths of fields. `*` is every field of an object, and a list stands for each of its entries.
const RUN: &str = "run_id status partial attached waiting economy_waits cluster_waits outputs.*.text outputs.*.complete gates.node gates.question \
    gates.subject approval_url approved_changes applied_changes failed_code failed_node failed_error warnings \
    totals.cost_usd totals.accounted_cost_usd totals.saved_usd sample projected_usd node persisted reports.name reports.path \
    finale.llm_summary.text blockers.code blockers.message blockers.hint next";
const PREVIEW: &str = "dry_run quote.expected_usd quote.economy_usd quote.without_economy_usd quote.worst_case_usd guards.max_cost_usd max_cost_usd call_count warnings \
    blockers.code blockers.message blockers.hint problems outward workers reused_count fork.changed attachment_details.name \
    attachment_details.file_count attachment_details.skipped_count attachment_details.sent_to rehearsal.paths.when \
    rehearsal.paths.status rehearsal.paths.outputs rehearsal.paths.failed_node rehearsal.paths.failed_error \
    rehearsal.never_ran rehearsal.notes execution_sha256 next";
const VALIDATED: &str = "valid problems yaml file_sha256 mermaid next";
const MODELS: &str = "models.model models.blocker models.price.input_per_m models.price.output_per_m models.sees_images \
    not_ready default_model";
const RUNS: &str =
    "runs.run_id runs.graph runs.task runs.folder runs.status runs.partial runs.cost_usd next_cursor unreadable";
const WORKFLOWS: &str = "workflows.id workflows.description workflows.is_script workflows.error";
const PAGE: &str = "text next_offset total_chars step";

/// `None` for a tool whose result is small as it is.
fn fields_of(tool: &str, is_preview: bool) -> Option<&'static str> {
    Some(match tool {
        "atlas_run_workflow" | "atlas_run_script" | "atlas_dry_run_workflow" if is_preview => PREVIEW,
        "atlas_run_workflow" | "atlas_run_script" | "atlas_get_run" | "atlas_resume_run" => RUN,
        "atlas_validate_workflow" => VALIDATED,
        "atlas_list_models" => MODELS,
        "atlas_list_runs" => RUNS,
        "atlas_list_workflows" => WORKFLOWS,
        "atlas_read_artifact" => PAGE,
        _ => return None,
    })
}

/// Adds the argument to a tool that has a brief form. Clients hold results to the schema, so that then requires nothing.
pub fn offer(tool: &str, input: &mut Object, output: &mut Object) {
    if fields_of(tool, true).is_some() {
        input["properties"][ARGUMENT] =
            json!({"type": "boolean", "description": "Return only what the next move needs."});
        drop_requirements(output);
    }
}

fn drop_requirements(schema: &mut Object) {
    if schema.get("required").is_some_and(Value::is_array) {
        schema.shift_remove("required");
    }
    schema.values_mut().filter_map(Value::as_object_mut).for_each(drop_requirements);
}

pub fn shorten(tool: &str, mut result: Value) -> Value {
    let Some(fields) = fields_of(tool, result["dry_run"] == true) else { return result };
    if tool == "atlas_list_models" {
        keep_ready_models(&mut result);
    }
    keep(&mut result, &Vec::from_iter(fields.split_whitespace()));
    result
}

/// The rest are named by their providers, unless nothing is ready and the assistant needs the fixes.
fn keep_ready_models(list: &mut Value) {
    let Value::Array(models) = list["models"].take() else { return };
    let (mut kept, mut others): (Vec<_>, Vec<_>) = models.into_iter().partition(|model| model["ready"] == true);
    let provider = |model: &Value| model["model"].as_str()?.split(':').next().map(str::to_owned);
    list["not_ready"] = json!(BTreeSet::from_iter(others.iter().filter_map(provider)));
    if kept.is_empty() {
        others.dedup_by_key(|model| model["blocker"].clone());
        kept = others;
    }
    for model in kept.iter_mut().filter(|model| model["sees_images"] == false) {
        model["sees_images"].take();
    }
    list["models"] = kept.into();
}

fn keep(value: &mut Value, paths: &[&str]) {
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(|entry| keep(entry, paths)),
        Value::Object(fields) => fields.retain(|name, field| {
            let within =
                paths.iter().filter_map(|path| path.split_once('.').filter(|(own, _)| own == name || *own == "*"));
            let within = Vec::from_iter(within.map(|(_, rest)| rest));
            if within.is_empty() {
                return paths.contains(&name.as_str()) && !field.is_null();
            }
            keep(field, &within);
            !field.is_null() && field.as_object().is_none_or(|kept| !kept.is_empty())
        }),
        _ => {}
    }
}
