//! What is certain to go wrong with a run's task, inputs and attachments.

use std::collections::{BTreeMap, HashMap};

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::FailedCode;
use atlas_core::step::{ARTIFACT_BYTES_MAX, IMAGES_MAX, StepSpec, Work, fixed_bytes, select};
use atlas_core::text::{MIB, clip, counted};
use atlas_core::workflow::{Given, NOW, NodeKind, ReadSource, Target, node_path};

use super::attachments::{UNREADABLE_HINT, Whence};
use crate::engine::Program;
use crate::graph::{self, Graph};

/// Files that cannot be read, and images that a model cannot see. Paying for an answer about either would be a false success.
pub fn of_contents(program: &Program, whence: &BTreeMap<String, Whence>) -> Vec<Problem> {
    let mut faults = Vec::new();
    for (name, given) in &program.plan().given {
        let mut refuse = |message: String, hint: &str| {
            faults.push(Problem::error(Code::InvalidAttachment, Path::of("attachments"), message, hint))
        };
        let readers = program.graph().map(|graph| graph.readers(name));
        let needs_text = |spec: &&StepSpec| spec.work.uses_model() || matches!(spec.work, Work::Script | Work::Tool(_));
        let is_text_needed = readers.as_ref().is_none_or(|readers| readers.iter().any(needs_text));
        if let Some(reason) = given.unreadable.as_ref().filter(|_| is_text_needed) {
            refuse(
                format!("`{name}` cannot be read: {reason}"),
                &format!("{UNREADABLE_HINT} `summary_only` would show only its size and hash."),
            );
        }
        let Some((graph, readers)) = program.graph().zip(readers).filter(|_| !given.summary_only) else { continue };
        let unreadable =
            whence.get(name).and_then(|whence| whence.folder.as_ref()).map_or(&[][..], |folder| &folder.unreadable);
        if is_text_needed && unreadable.len() > failures_allowed(graph, name) {
            let named = unreadable.iter().take(5).map(|(path, reason)| format!("{path} ({})", clip(reason, 120)));
            refuse(
                format!(
                    "{} of `{name}` cannot be read: {}",
                    counted(unreadable.len(), "file"),
                    Vec::from_iter(named).join(", ")
                ),
                "Give the `encoding` of text, or leave them out with `glob`; or let them fail as items, with for_each.max_failures.",
            );
        }
        for spec in readers.into_iter().filter(|spec| spec.work.uses_model()) {
            if let Some((message, hint)) = image_fault(graph, name, given, spec) {
                refuse(message, hint);
            }
        }
    }
    faults
}

/// How many items may fail in every list that goes over an attachment.
fn failures_allowed(graph: &Graph, name: &str) -> usize {
    let lists = graph.all().into_iter().flat_map(|graph| &graph.specs).filter_map(|spec| spec.for_each.as_ref());
    lists.filter(|each| each.over.target.to_string() == name).map(|each| each.max_failures as usize).min().unwrap_or(0)
}

fn image_fault(graph: &Graph, name: &str, given: &Given, spec: &StepSpec) -> Option<(String, &'static str)> {
    let binding = spec.chain.first().filter(|_| !given.images.is_empty())?;
    let holds = format!("`{name}` holds {} images or scanned pages", given.images.len());
    let is_shown_whole = spec.for_each.is_none() && graph.specs.iter().any(|own| own.name == spec.name);
    if spec.work.is_agent() {
        Some((
            format!("{holds}, and the agent `{}` cannot be shown them", spec.name),
            "Have an `llm` node read them first.",
        ))
    } else if binding.image_tokens_max().is_none() {
        let hint = "Choose a model that sees images, or give this one image_tokens_max in capabilities.json; or leave them out with `glob`.";
        Some((format!("{holds}, and {} is not known to take images", binding.model), hint))
    } else if is_shown_whole && given.images.len() > IMAGES_MAX {
        Some((format!("{holds}, and one call takes {IMAGES_MAX}"), "Take it apart with `for_each`, and its `split`."))
    } else {
        None
    }
}

/// What is already certain to be wrong with the task, inputs and attachments that a node consumes.
pub fn of_node(graph: &Graph, index: usize, artifacts: &HashMap<Digest, Vec<u8>>) -> Vec<Problem> {
    let node = &graph.checked.workflow.nodes[index];
    let mut faults = Vec::new();
    let mut bytes = fixed_bytes(&graph.specs[index]) as usize;
    for read in graph.checked.wiring.reads[index]
        .iter()
        .filter(|read| read.source == ReadSource::Outside && !read.is_item(node))
    {
        let (Target::Given(name), pointer) = (&read.reference.target, read.reference.pointer.as_deref()) else {
            continue;
        };
        let each = node.for_each.as_ref().filter(|each| each.over == read.reference);
        let mut refuse =
            |code, message: String, hint: &str| faults.push(Problem::error(code, read.path.clone(), message, hint));
        match graph.plan.given.get(name) {
            None if name == NOW => {}
            None if graph.plan.workflow.inputs.contains_key(name) || graph.collectors(index, name).next().is_some() => {
            }
            Some(given) if pointer.is_none() && each.is_none() => {
                bytes += if given.summary_only { 0 } else { given.bytes as usize }
            }
            Some(given) if !given.summary_only => {
                let whole = each.map_or(given.sha256, |each| given.list_for(each));
                match select(String::from_utf8_lossy(artifacts.get(&whole).map_or(&[], Vec::as_slice)), pointer) {
                    Ok(part) => {
                        bytes += if read.is_shown { part.len() } else { 0 };
                        match each.and_then(|each| graph::elements(each, &graph::as_array(each, &part)).err()) {
                            Some(failure) if failure.code == FailedCode::TooManyItems => {
                                refuse(Code::TooManyItems, failure.reason, "Raise for_each.max_items, or give fewer.")
                            }
                            Some(failure) => refuse(
                                Code::InvalidInput,
                                failure.reason,
                                "Give a JSON array, a folder, or a .csv, .tsv, .xlsx or .jsonl file; or cut a text up with for_each.split.",
                            ),
                            None => {}
                        }
                    }
                    Err(_) if read.optional => {}
                    Err(reason) => refuse(
                        Code::InvalidAttachment,
                        format!("`{}` is consumed, but {reason}", read.reference),
                        "Correct the pointer or the content, or list it in `consumes_optional`.",
                    ),
                }
            }
            _ if read.optional => {}
            // `of_contents` gives the reason.
            Some(given) if given.unreadable.is_some() => {}
            _ => refuse(
                Code::MissingAttachment,
                format!("`{name}` is consumed, but no attachment of that name has content to give"),
                &format!("Attach it as `{name}` (--attach {name}=PATH), or list it in `consumes_optional`."),
            ),
        }
    }
    if bytes > ARTIFACT_BYTES_MAX && node.kind != NodeKind::Workflow {
        let message =
            format!("the prompt and inputs of `{}` pass the limit of {} MiB", node.id, ARTIFACT_BYTES_MAX / MIB);
        faults.push(Problem::error(
            Code::TooLarge,
            node_path(index).key("consumes"),
            message,
            "Have the node consume less, or take it apart with `for_each`.",
        ));
    }
    faults
}
