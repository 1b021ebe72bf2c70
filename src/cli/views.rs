//! The service's results as text for a person.

use atlas_core::money::NanoUsd;
use atlas_core::problem::Problem;
use atlas_core::run::{FailedCode, RunFailure, Status};
use atlas_core::text::{clip, counted, variant_name};
use indexmap::IndexSet;

use super::terminal::{one_line, table};
use crate::export::Exported;
use crate::graph::Rehearsal;
use crate::notify::Delivery;
use crate::planner::WorkflowList;
use crate::planner::outward::OutwardAct;
use crate::service::{Applied, RunResult};
use crate::setup::{Diagnosis, Health, ModelList, Updated};
use crate::views::{Preview, ScriptPreview, Summary, awaiting};

pub fn usd(amount: Option<f64>) -> String {
    amount.and_then(NanoUsd::from_usd).map_or("unknown".to_owned(), |amount| amount.to_string())
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub fn labelled(label: &str, lines: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    lines.into_iter().map(|line| format!("{label}: {line}\n")).collect()
}

pub fn workflows(list: &WorkflowList) -> String {
    let rows = list.workflows.iter().map(|entry| {
        let about = entry.error.as_ref().map_or(entry.description.clone(), |error| format!("INVALID: {error}"));
        [entry.id.clone(), if entry.built_in { "built in" } else { "saved" }.to_owned(), clip(&about, 100)]
    });
    table(["ID", "WHERE", "DESCRIPTION"], rows)
}

/// The models that are ready, then the rest, then each fix once.
pub fn models(list: &ModelList) -> String {
    if list.models.is_empty() {
        return "No model has that in its name. `atlas models --update` reads the newest ones.".to_owned();
    }
    let rows = list.models.iter().map(|entry| {
        let price = entry.price.as_ref();
        let state = match (entry.ready, entry.download_bytes / 1_000_000) {
            (false, _) => "not ready".to_owned(),
            (true, 0) => "ready".to_owned(),
            (true, megabytes) => format!("ready; downloads {megabytes} MB on first use"),
        };
        let [input, output] = [price.map(|price| price.input_per_m), price.map(|price| price.output_per_m)].map(usd);
        let as_of = or_dash(price.and_then(|price| price.as_of.as_ref()));
        [entry.model.to_string(), input, output, as_of, or_dash(entry.context_tokens), state]
    });
    let fixes: IndexSet<String> =
        list.models.iter().filter_map(|entry| entry.blocker.as_deref().map(one_line)).collect();
    let gap = if fixes.is_empty() && list.default_model.is_none() { "" } else { "\n" };
    let rest = labelled("Default", &list.default_model) + &labelled("Fix", fixes);
    table(["MODEL", "IN/M", "OUT/M", "AS OF", "CONTEXT", "STATE"], rows) + gap + &rest
}

pub fn updated(Updated { models, file, as_of, changed }: &Updated) -> String {
    let read = format!("Read the prices and limits of {models} models, as of {as_of}, into {file}.");
    format!("{read} `atlas models TEXT` shows those whose names hold TEXT.\n{}", labelled("Changed", changed))
}

pub fn exported(exported: &Exported) -> String {
    let what = exported.rows.map_or(counted(exported.files, "file"), |rows| counted(rows, "row"));
    labelled("Warning", &exported.warnings) + &format!("Wrote {what} from {} to {}", exported.node, exported.path)
}

pub fn diagnosis(diagnosis: &Diagnosis) -> String {
    let of_home = diagnosis.findings.iter().map(|finding| ("home", finding));
    let of_providers =
        diagnosis.providers.iter().flat_map(|one| one.findings.iter().map(|finding| (one.id.as_str(), finding)));
    let rows = of_home.chain(of_providers).flat_map(|(subject, finding)| {
        let state = match finding.health {
            Health::Ready => "ready",
            Health::NotSetUp if subject == "home" => "off",
            Health::NotSetUp => "not set up",
            Health::Warning => "warning",
            Health::Broken => "BROKEN",
        };
        let fix = finding.fix.iter().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
        [[subject.to_owned(), state.to_owned(), finding.message.clone()]].into_iter().chain(fix)
    });
    let lists = diagnosis
        .providers
        .iter()
        .filter_map(|one| Some(format!("\n{} lists: {}\n", one.id, one_line(&one.listed_models.as_ref()?.join(", ")))));
    format!("Home: {}\n\n", diagnosis.home) + &table(["PART", "STATE", ""], rows) + &lists.collect::<String>()
}

pub fn applied(applied: &Applied) -> String {
    let verb = if applied.already_applied { "was already" } else { "is now" };
    let place = match applied.branch.as_ref().zip(applied.commit.as_ref()) {
        Some((branch, commit)) => format!("on the branch {}, as {commit:.12}", one_line(branch)),
        None => format!("in {}", applied.workdir),
    };
    labelled("File", applied.files.iter().map(|file| one_line(file)))
        + &labelled("Warning", applied.warnings.iter().map(|warning| one_line(warning)))
        + &format!("The change of {}, to {}, {verb} {place}", applied.step, counted(applied.file_count, "file"))
}

pub fn status_in_words(status: Status, is_partial: bool) -> String {
    variant_name(&status) + if is_partial { " (partial)" } else { "" }
}

pub fn delivery(Delivery { sent, faults }: &Delivery) -> String {
    let lines = labelled("Sent", sent.iter().map(|text| one_line(text)))
        + &labelled("Not sent", faults.iter().map(|fault| one_line(fault)));
    if lines.is_empty() { "Nothing is waiting to be sent.".to_owned() } else { lines }
}

pub fn dry_run(result: &RunResult) -> String {
    match result {
        RunResult::Preview(graph) => preview(graph),
        RunResult::ScriptPreview(script) => script_preview(script),
        RunResult::Starting(_) | RunResult::Summary(_) => String::new(),
    }
}

fn problems(label: &str, problems: &[Problem]) -> String {
    labelled(label, problems.iter().map(|problem| format!("[{}] {problem}. {}", problem.code, problem.hint)))
}

fn outward(acts: &[OutwardAct]) -> String {
    labelled("Outward", acts.iter().map(|one| one_line(&format!("{} {}", one.node, one.act))))
}

fn script_preview(preview: &ScriptPreview) -> String {
    let rows = preview.calls.iter().map(|call| {
        let models = if call.is_gate {
            "(gate)".to_owned()
        } else {
            Vec::from_iter(call.chain.iter().map(ToString::to_string)).join(" > ")
        };
        let cost = if call.reused { "reused".to_owned() } else { usd(call.expected_usd) };
        [call.step.to_string(), or_dash(call.phase.as_ref()), models, cost, clip(&call.prompt, 50)]
    });
    table(["CALL", "PHASE", "MODELS", "EXPECTED", "PROMPT"], rows)
        + &format!(
            "\nOn made-up answers: {}, expected {}, cap {}\n",
            counted(preview.call_count, "call"),
            usd(preview.quote.expected_usd),
            usd(preview.max_cost_usd)
        )
        + &labelled("Execution hash", [preview.execution_sha256])
        + &outward(&preview.outward)
        + &labelled("Report", preview.report_titles.iter().map(|title| one_line(title)))
        + &labelled("Warning", &preview.warnings)
        + &problems("Warning", &preview.problems)
        + &problems("Blocker", &preview.blockers)
}

fn preview(preview: &Preview) -> String {
    let rows = preview.nodes.iter().map(|node| {
        let chain: Vec<String> = node.chain.iter().map(ToString::to_string).collect();
        let models = match &node.model {
            Some(_) => chain.join(" > "),
            None if preview.unconfigured_nodes.contains(&node.node) => "unbound".to_owned(),
            None => format!("({})", variant_name(&node.kind)),
        };
        let reuse = node.reuse.as_ref().map(|reuse| format!("{}: {}", variant_name(&reuse.status), reuse.reason));
        [
            node.node.clone(),
            models,
            node.quote.worst_case_calls.to_string(),
            usd(node.quote.expected_usd),
            usd(node.quote.worst_case_usd),
            reuse.unwrap_or_default(),
        ]
    });
    let reuse_header = if preview.fork.is_some() { "REUSE" } else { "" };
    let attachments = preview.attachment_details.iter().map(|one| {
        let sent_to = if one.sent_to.is_empty() { "nobody".to_owned() } else { atlas_core::text::list(&one.sent_to) };
        let files = one.folder.as_ref().map(|folder| {
            let list = |label: String, paths: &[String], count| {
                if count == 0 {
                    String::new()
                } else {
                    format!("\n  {label}: {}", one_line(&atlas_core::text::list(paths)))
                }
            };
            list(counted(folder.file_count, "file"), &folder.files, folder.file_count)
                + &list(format!("{} skipped", folder.skipped_count), &folder.skipped, folder.skipped_count)
        });
        format!(
            "{} ({}, {} bytes), sent to {sent_to}{}",
            one.name,
            or_dash(one.path.as_ref()),
            one.bytes,
            files.unwrap_or_default()
        )
    });
    let soft = if preview.guards.max_cost_is_soft { " (soft)" } else { "" };
    let cap = preview.guards.max_cost_usd.map_or("none".to_owned(), |cap| usd(Some(cap)) + soft);
    table(["NODE", "MODELS", "MAX CALLS", "EXPECTED", "WORST CASE", reuse_header], rows)
        + &format!(
            "\nExpected {}, worst case {}, cap {cap}\n",
            usd(preview.quote.expected_usd),
            usd(preview.quote.worst_case_usd)
        )
        + &labelled("With --economy", preview.quote.economy_usd.map(|cost| usd(Some(cost))))
        + &labelled("Without economy", preview.quote.without_economy_usd.map(|cost| usd(Some(cost))))
        + &labelled("Execution hash", preview.execution_sha256)
        + &labelled("Attachment", attachments)
        + &labelled(
            "Folder",
            preview
                .nodes
                .iter()
                .filter_map(|node| Some(format!("{} gets a copy of {}", node.node, node.workdir.as_ref()?))),
        )
        + &labelled(
            "Command",
            preview
                .nodes
                .iter()
                .filter(|node| !node.run.is_empty())
                .map(|node| format!("{} runs {}", node.node, serde_json::json!(node.run))),
        )
        + &labelled(
            "Workers",
            preview
                .workers
                .iter()
                .map(|one| format!("{}: {}, with {}", one.label, one.workers, counted(one.slots, "slot"))),
        )
        + &outward(&preview.outward)
        + &preview.rehearsal.as_ref().map(rehearsal).unwrap_or_default()
        + &labelled("Warning", &preview.warnings)
        + &problems("Blocker", &preview.blockers)
}

fn rehearsal(rehearsal: &Rehearsal) -> String {
    let paths = rehearsal.paths.iter().map(|path| {
        let steps: Vec<String> = path.steps.iter().map(|step| step.to_string().replace("@1", "")).collect();
        let ending = match (&path.failed_code, &path.failed_error) {
            (Some(code), Some(reason)) => {
                format!("FAILS at {} with {code}: {reason}", or_dash(path.failed_node.as_ref()))
            }
            _ => format!("done at {}", path.outputs.join(", ")),
        };
        format!("If {}:\n  {}\n  {}\n", one_line(&path.when), steps.join(" > "), one_line(&ending))
    });
    format!("\n{}\n", paths.collect::<String>())
        + &labelled("Never ran", &rehearsal.never_ran)
        + &labelled("Note", &rehearsal.notes)
        + &labelled(
            "Note",
            (!rehearsal.complete).then_some("The rehearsal stopped at its bound, so other paths exist."),
        )
}

fn saving_in_words(saved: f64) -> String {
    let amount = usd(Some(saved.abs()));
    if saved > 0.0 {
        format!("{amount} against list price")
    } else {
        format!("nothing; cached text that went unread added {amount}")
    }
}

/// The run's state and cost, and what to do about it.
pub fn verdict(summary: &Summary) -> String {
    let id = &summary.run_id;
    let totals = &summary.totals;
    let unknown = format!("{} of unknown cost", counted(totals.actual_cost_unknown_count, "call"));
    let cost = match totals.cost_usd {
        Some(cost) => usd(Some(cost)),
        None if totals.accounted_cost_usd > 0.0 => {
            format!("about {}, with {unknown}", usd(Some(totals.accounted_cost_usd)))
        }
        None => format!("with {unknown}"),
    };
    let new_run =
        format!("atlas run --reuse-from {id}    (finished steps are free; add a FILE or --set to change the rest)");
    let retry = summary.failure.iter().filter(|failure| failure.is_mended_in_place()).map(|failure| {
        let cap = if failure.wants_higher_cap() { " --max-cost USD" } else { "" };
        let repeated = match failure.code {
            FailedCode::OutcomeUnknown => "runs that command again",
            _ => "nothing is repeated",
        };
        format!("atlas resume {id} --retry-failed{cap}    ({repeated})")
    });
    let next = match summary.status {
        Status::Interrupted => Some(format!("atlas resume {id}")),
        Status::Failed | Status::Cancelled => Some(new_run),
        Status::Running | Status::Paused if !summary.gates.is_empty() => Some("atlas approvals".to_owned()),
        Status::Running | Status::Paused => Some(format!("atlas show {id} --wait")),
        Status::Done if summary.sample.is_some() => {
            Some(format!("atlas run --reuse-from {id}    (runs the rest; these items are free)"))
        }
        Status::Done => {
            let unapplied = summary.approved_changes.iter().find(|node| !summary.applied_changes.contains_key(*node));
            let apply = unapplied.map(|node| format!("atlas apply {id} --node {node}"));
            // A new run would put every decision to the person again.
            let has_gates = summary.node_details.values().any(|node| node.model_used.as_deref() == Some("human"));
            let again = format!("atlas run --reuse-from {id}    (does again only what failed, and what follows)");
            apply.or((summary.partial && !has_gates).then_some(again))
        }
    };
    let failure =
        summary.failed_error.iter().map(|error| format!("{}: {error}", or_dash(summary.failed_node.as_ref())));
    let unsaved = summary.persisted.iter().filter_map(|result| result.get("error")?.as_str());
    let status = status_in_words(summary.status, summary.partial);
    labelled("Warning", &summary.warnings)
        + &labelled("Not saved", unsaved)
        + &labelled("Summary", summary.finale.iter().filter_map(|finale| Some(&finale.llm_summary.as_ref()?.text)))
        + &format!(
            "Run {id} {status}: {}, {} tokens in, {} out, {cost}\n",
            counted(totals.calls, "call"),
            totals.input_tokens,
            totals.output_tokens
        )
        + &labelled("Saved", totals.saved_usd.map(saving_in_words))
        + &labelled(
            "All items",
            summary.projected_usd.map(|projected| format!("about ${projected:.4}, going by this sample")),
        )
        + &labelled("Report", summary.script.iter().flat_map(|script| &script.reports).map(|report| &report.path))
        + &labelled(
            "Applied",
            summary.applied_changes.iter().map(|(node, place)| one_line(&format!("{node}, {place}"))),
        )
        + &labelled("Failed at", failure)
        + &labelled(
            "Waiting",
            summary.gates.iter().map(|gate| one_line(&format!("{}: {} ({})", gate.node, gate.question, gate.subject))),
        )
        + &labelled(
            "Waiting",
            summary
                .waiting
                .iter()
                .map(awaiting)
                .chain(summary.economy_waits.iter().chain(&summary.cluster_waits).map(|wait| one_line(wait))),
        )
        + &labelled("Fix", summary.failure.iter().map(RunFailure::repair))
        + &labelled("Blocker", summary.blockers.iter().map(|blocker| format!("{blocker}. {}", blocker.hint)))
        + &labelled("Next", retry.chain(next))
}

pub fn summary(summary: &Summary) -> String {
    let rows = summary.node_details.iter().map(|(id, node)| {
        let failures: IndexSet<_> = node.failures.iter().map(|failure| &failure.code).collect();
        let remark = node
            .reused_from
            .iter()
            .map(|run| format!("reused from {run}"))
            .chain(node.items.iter().map(|items| format!("{} of {} items done", items.done, items.total)))
            .chain(failures.into_iter().cloned())
            .collect::<Vec<_>>();
        let tokens = format!("{}/{}", node.input_tokens, node.output_tokens);
        [
            id.clone(),
            variant_name(&node.status),
            node.passes.to_string(),
            or_dash(node.model_used.as_ref()),
            tokens,
            usd(node.cost_usd),
            remark.join(", "),
        ]
    });
    let attempts = summary.node.iter().map(|node| {
        let rows = node.steps.iter().flat_map(|step| {
            step.attempts.iter().map(|attempt| {
                let open = if attempt.accepted { "accepted" } else { "open" };
                let verdict = attempt.code.clone().unwrap_or(open.to_owned());
                let worker = attempt.worker.iter().map(|worker| format!("on the worker {worker}"));
                let reason = Vec::from_iter(worker.chain(attempt.reason.clone())).join("; ");
                [
                    step.step.to_string(),
                    or_dash(attempt.model.as_ref()),
                    usd(attempt.cost_usd),
                    or_dash(
                        attempt.reply_sha256.or(attempt.process.as_ref().and_then(|process| process.transcript_sha256)),
                    ),
                    verdict,
                    reason,
                ]
            })
        });
        table(["STEP", "MODEL", "COST", "REPLY", "VERDICT", ""], rows) + "\n"
    });
    let about = [("Workflow", &summary.graph), ("Task", &summary.about.task), ("Folder", &summary.about.folder)];
    let about =
        about.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| labelled(label, [one_line(text)]));
    about.collect::<String>()
        + "\n"
        + &table(["NODE", "STATUS", "PASSES", "MODEL", "TOKENS IN/OUT", "COST", ""], rows)
        + "\n"
        + &attempts.collect::<String>()
        + &labelled(
            "Not shown",
            summary.omitted.iter().filter(|what| what.contains("node_details") || what.contains("passes")),
        )
        + &verdict(summary)
        + &labelled("Output", summary.outputs.keys().map(|node| format!("atlas cat {} {node}.output", summary.run_id)))
}
