//! Running a script on made-up answers, and on those that an earlier run can supply. It makes no call and writes nothing.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::problem::Problem;
use atlas_core::run::StepId;
use atlas_core::workflow::{Node, NodeKind, Plan};
use indexmap::IndexSet;

use super::asker::{Asker, Said, Start};
use super::calls::Asked;
use super::{Fault, placed};
use crate::graph::{made_up, made_up_text};
use crate::step::{Reusable, StepSpec, project};
use crate::store::{AtPath, Stored};

#[derive(Default)]
pub struct Rehearsed {
    pub calls: Vec<RehearsedCall>,
    pub phases: IndexSet<String>,
    pub log: Vec<String>,
    pub reports: Vec<String>,
    pub warnings: Vec<Problem>,
    /// What would stop a call: a model that is unknown, or has no key or price.
    pub blockers: Vec<Problem>,
    pub fault: Option<Fault>,
    /// If not, the real run will go exactly as this did.
    pub has_guessed: bool,
}

pub struct RehearsedCall {
    pub id: StepId,
    pub spec: Arc<StepSpec>,
    pub phase: Option<String>,
    pub request_bytes: u64,
    pub is_reused: bool,
}

/// `bind` gives a node's step as far as it can be bound, and what is wrong with it.
pub fn rehearse(
    plan: &Plan,
    given: &HashMap<Digest, Vec<u8>>,
    reusable: &Reusable,
    bind: impl Fn(Node) -> Result<(StepSpec, Vec<Problem>), Box<Problem>>,
) -> Stored<Rehearsed> {
    let read =
        |digest| Ok(given.get(&digest).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default());
    let (mut asker, mut said) = Asker::start(plan, Start::of(plan, read)?).at(Path::new("the script"))?;
    // Kept results come first, in their own order, as they do in a real run. Each answer says whether it is a guess.
    let (mut seen, mut answers) = (Rehearsed::default(), BTreeMap::<(bool, usize, usize), (StepId, String)>::new());
    seen.phases.extend(asker.iter().flat_map(|asker| asker.phase_titles.clone()));
    loop {
        for said in said {
            match said {
                Said::Call(asked) => {
                    let Asked { id, node, supplied, phase, position } = *asked;
                    seen.phases.extend(phase.clone());
                    let (spec, faults) = match bind(node) {
                        Ok(bound) => bound,
                        Err(problem) => {
                            return Ok(Rehearsed { fault: Some(Fault::of_problem(&problem).at(position)), ..seen });
                        }
                    };
                    let is_new = |fault: &Problem| seen.blockers.iter().all(|known| known.message != fault.message);
                    seen.blockers
                        .extend(Vec::from_iter(faults.into_iter().filter(is_new).map(|fault| placed(fault, position))));
                    let projection = project(&spec, &supplied, |_| Ok(Vec::new())).ok();
                    let kept = projection.as_ref().and_then(|projection| reusable.take(projection.key, &id));
                    let text = kept.map_or_else(
                        || Ok(guess(&spec)),
                        |kept| kept.artifacts.read_text(kept.result.accepted.output),
                    )?;
                    answers.insert(
                        (kept.is_none(), kept.map_or(0, |kept| kept.rank), seen.calls.len()),
                        (id.clone(), text),
                    );
                    let bytes = projection.map_or(spec.node.prompt.len(), |projection| projection.text.len())
                        + spec.node.system.as_ref().map_or(0, String::len);
                    seen.calls.push(RehearsedCall {
                        id,
                        spec: spec.into(),
                        phase,
                        request_bytes: bytes as u64,
                        is_reused: kept.is_some(),
                    });
                }
                Said::Phase(title) => _ = seen.phases.insert(title),
                Said::Log(text) => seen.log.push(text),
                Said::Warning(problem) => seen.warnings.push(*problem),
                Said::Report { title, .. } => seen.reports.push(title),
                Said::End(end) => return Ok(Rehearsed { fault: end.err(), ..seen }),
            }
        }
        let (Some(asker), Some(((is_guess, ..), (id, text)))) = (&mut asker, answers.pop_first()) else {
            return Ok(seen);
        };
        seen.has_guessed |= is_guess;
        said = asker.answer(&id, Ok(text)).at(Path::new("the script"))?;
    }
}

fn guess(spec: &StepSpec) -> String {
    match &spec.schema {
        _ if spec.node.kind == NodeKind::Human => r#"{"decision":"approve","comment":""}"#.to_owned(),
        Some(schema) => made_up(&schema.json).to_string(),
        None => made_up_text(spec.node.max_output_tokens),
    }
}
