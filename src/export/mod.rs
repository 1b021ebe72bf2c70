//! Writing a node's output to a spreadsheet, a file or a folder.

mod cells;
mod destination;
mod exported;
mod folder;
mod formats;
mod kept;
mod table;
mod unfinished;
mod work;

pub use destination::{Caller, Destination};
pub use exported::Exported;

use std::path::PathBuf;
use std::rc::Rc;

use atlas_core::problem::Code;
use atlas_core::run::{Ending, RunState, StepId};
use atlas_core::text::{self, counted, quote};
use atlas_core::workflow::{Plan, Product, name_within};
use schemars::JsonSchema;
use serde::Deserialize;

use self::table::Outputs;
use self::work::{Judgements, not_approved};
use crate::error::{Error, Result};
use crate::store::RunFolder;

#[derive(Deserialize, JsonSchema)]
pub struct ExportArgs {
    /// The run.
    pub run_id: String,
    /// Whose output to write. Default: the node that ended the run. `<node>.files` writes the files that a command kept.
    pub node: Option<String>,
    /// A new file that ends in .csv, .xlsx, .jsonl, .json, .md or .txt; or a folder, ending in `/`, which gets a file for each item's `path`.
    pub path: PathBuf,
}

/// This blocks.
pub fn export(folder: &RunFolder, node: Option<&str>, destination: &Destination) -> Result<Exported> {
    let mut reader = folder.reader()?;
    reader.catch_up_then(RunState::forget_last_items_work)?;
    let state = reader.state;
    let plan = folder.plan(&state)?;
    if let Some((step, lists)) = node.and_then(|name| kept::lists_named(&state, name)) {
        return kept::write(&folder.artifacts(), step, lists, destination);
    }
    let batch = chosen_batch(&state, node);
    let is_unfinished = batch.is_some();
    let step = batch.map_or_else(|| chosen_step(&state, &plan, node), Ok)?;
    let maker = maker_of(&state, &plan, folder, step.clone())?;
    let judgements = Rc::new(Judgements::of(&state, &plan));
    let objections = objections(&judgements, &maker, node.is_some())?;
    let outputs = Outputs::of(&state, &plan, &maker, folder.artifacts(), judgements);
    // With many items, the state is larger than all that is written.
    drop(state);
    let mut exported = Exported {
        path: destination.path.display().to_string(),
        node: step.node,
        rows: None,
        files: 1,
        warnings: objections,
    };
    exported.warnings.extend(plan.sample.map(|size| format!("The run was a sample of {}.", counted(size, "item"))));
    exported.warnings.extend(
        is_unfinished.then(|| "The list has not finished, so this is what has been approved so far.".to_owned()),
    );
    match destination.format {
        Some(format) => formats::write(&outputs, format, destination, &mut exported)?,
        None => folder::write(&outputs, destination, &mut exported)?,
    }
    Ok(exported)
}

/// What people made of an output, if that was not to approve it as it is. Only who names a rejected one gets it.
fn objections(judgements: &Judgements, step: &StepId, is_named: bool) -> Result<Vec<String>> {
    let rejection = judgements.rejection_of(step);
    if let Some(reason) = rejection.filter(|_| !is_named) {
        return Err(not_approved(reason.clone()));
    }
    let turned_down = rejection.map(|reason| format!("A person turned this down ({reason})."));
    let replaced = judgements
        .replacement_of(step)
        .map(|gate| format!("This is the draft. What a person approved is the output of `{gate}`."));
    Ok(turned_down.into_iter().chain(replaced).collect())
}

/// A sub-workflow with one ending stands for that ending, whose list has its own columns.
fn maker_of(state: &RunState, plan: &Plan, folder: &RunFolder, step: StepId) -> Result<StepId> {
    let is_workflow = plan.node(&step.node).is_some_and(|node| node.workflow.is_some() && node.for_each.is_none());
    let output = state.steps.get(&step).and_then(|step| step.product(Product::Output)).filter(|_| is_workflow);
    let Some(output) = output else { return Ok(step) };
    let output = cells::value_of(&folder.artifacts().read_text(output)?);
    let endings = cells::fields(&output).filter(|endings| endings.len() == 1);
    let name = endings.and_then(|endings| Some(name_within(&step.node, endings.first()?.0)));
    let ending = name.and_then(|name| Some(state.passes(&name).rfind(|(id, _)| id.item.is_none())?.0.clone()));
    ending.map_or(Ok(step), |ending| maker_of(state, plan, folder, ending))
}

/// A person's edits are not held up by the gates that remain, nor lost with a run that failed.
fn chosen_batch(state: &RunState, node: Option<&str>) -> Option<StepId> {
    let is_done = matches!(state.ending, Some(Ending::Done { .. }));
    let is_meant = |list: &StepId| node.map_or(!is_done, |node| node.trim().trim_end_matches(".output") == list.node);
    unfinished::batches(state).into_iter().rfind(is_meant)
}

fn chosen_step(state: &RunState, plan: &Plan, node: Option<&str>) -> Result<StepId> {
    let has_output = |id: &&StepId| {
        !id.is_in_item() && state.steps.get(*id).is_some_and(|step| step.product(Product::Output).is_some())
    };
    let with_output = || state.finished_steps().map(|(id, _)| id).filter(has_output);
    let names = || indexmap::IndexSet::<&String>::from_iter(with_output().map(|id| &id.node));
    let Some(node) = node.map(|node| node.trim().trim_end_matches(".output")) else {
        let last_steps = if let Some(Ending::Done { last_steps }) = &state.ending { &last_steps[..] } else { &[] };
        let (gates, others): (Vec<_>, Vec<_>) = (last_steps.iter().filter(has_output))
            .partition(|id| state.step(id).is_some_and(|step| step.gate.is_some()));
        let forms = Vec::from_iter(
            gates.into_iter().filter(|id| plan.node(&id.node).is_some_and(|gate| !gate.form.is_empty())),
        );
        return match (&forms[..], &others[..]) {
            ([only], _) | ([], [only]) => Ok((*only).clone()),
            _ if names().is_empty() => Err(no_output("no node of the run has an output yet".to_owned())),
            _ => Err(Error::argument(
                "the run did not end in one output",
                format!("Name a node: {}.", text::list(names())),
            )),
        };
    };
    match with_output().rfind(|id| id.node == node) {
        Some(step) => Ok(step.clone()),
        None if let Some(list) = state.passes(node).find_map(|(id, _)| unfinished::outermost_list(id)) => {
            Err(Error::argument(
                format!("{} runs once for each item", quote(node)),
                format!("Export {}, which has a row for each.", quote(&list.node)),
            ))
        }
        None if let Some(command) = node.strip_suffix(".files").filter(|command| plan.node(command).is_some()) => {
            Err(no_output(format!("{} has kept no files", quote(command))))
        }
        None if plan.node(node).is_some() => Err(no_output(format!("{} has no output", quote(node)))),
        None => Err(Error::new(
            Code::UnknownNode,
            format!("there is no node {}", quote(node)),
            text::suggest(node, names()),
        )),
    }
}

fn no_output(message: String) -> Error {
    let next = "Wait for the run, or mend it and go on with retry_failed. With for_each.max_failures, a list keeps the items that worked.";
    Error::new(Code::ArtifactNotFound, message, next)
}
