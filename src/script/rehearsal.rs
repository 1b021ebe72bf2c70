//! Running a script on made-up answers, and on those that an earlier run can supply. It makes no call and writes nothing.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::problem::Problem;
use atlas_core::run::{Decision, StepId};
use atlas_core::step::{Fingerprints, Selections, StepSpec, project};
use atlas_core::workflow::{Node, Plan};
use indexmap::IndexSet;

use super::calls::{ScriptCall, earlier_result};
use super::fault::{ScriptFault, placed};
use super::running::{RunningScript, ScriptEvent, ScriptStart};
use crate::graph::{made_up, made_up_answer, made_up_text};
use crate::step::Reusable;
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
    pub fault: Option<ScriptFault>,
    /// If not, the real run will go exactly as this did.
    pub has_guessed: bool,
}

pub struct RehearsedCall {
    pub id: StepId,
    pub node: Node,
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
    fingerprints: &Fingerprints,
    bind: impl Fn(&Node) -> Result<(StepSpec, Vec<Problem>), Box<Problem>>,
) -> Stored<Rehearsed> {
    let read =
        |digest| Ok(given.get(&digest).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).unwrap_or_default());
    let (mut script, mut events) =
        RunningScript::start(plan, ScriptStart::of(plan, read)?).at(Path::new("the script"))?;
    // Kept results come first, in their own order, as they do in a real run. Each answer says whether it is a guess.
    let mut answers = BTreeMap::<(bool, usize, usize), (StepId, String)>::new();
    let mut seen = Rehearsed::default();
    seen.phases.extend(script.iter().flat_map(|script| script.phase_titles.clone()));
    loop {
        for event in events {
            match event {
                ScriptEvent::Call(asked) => {
                    let ScriptCall { id, node, supplied, phase, position } = *asked;
                    seen.phases.extend(phase.clone());
                    let (spec, faults) = match bind(&node) {
                        Ok(bound) => bound,
                        Err(problem) => {
                            return Ok(Rehearsed {
                                fault: Some(ScriptFault::of_problem(&problem).at(position)),
                                ..seen
                            });
                        }
                    };
                    let is_new = |fault: &Problem| seen.blockers.iter().all(|known| known.message != fault.message);
                    seen.blockers
                        .extend(Vec::from_iter(faults.into_iter().filter(is_new).map(|fault| placed(fault, position))));
                    let projection = project(&spec, &supplied, &Selections::default(), |_| Err(())).ok();
                    let kept = earlier_result(&spec, &id, &supplied, reusable, fingerprints);
                    let text = kept.map_or_else(
                        || Ok(guess(&spec)),
                        |kept| kept.artifacts.read_text(kept.result.accepted.output),
                    )?;
                    answers.insert(
                        (kept.is_none(), kept.map_or(0, |kept| kept.rank), seen.calls.len()),
                        (id.clone(), text),
                    );
                    let bytes = projection.map_or(spec.prompt.len(), |projection| projection.text.len())
                        + spec.work.system().map_or(0, str::len);
                    seen.calls.push(RehearsedCall {
                        id,
                        node,
                        spec: spec.into(),
                        phase,
                        request_bytes: bytes as u64,
                        is_reused: kept.is_some(),
                    });
                }
                ScriptEvent::Phase(title) => _ = seen.phases.insert(title),
                ScriptEvent::Log(text) => seen.log.push(text),
                ScriptEvent::Warning(problem) => seen.warnings.push(*problem),
                ScriptEvent::Report { title, .. } => seen.reports.push(title),
                ScriptEvent::End(end) => return Ok(Rehearsed { fault: end.err(), ..seen }),
            }
        }
        let (Some(script), Some(((is_guess, ..), (id, text)))) = (&mut script, answers.pop_first()) else {
            return Ok(seen);
        };
        seen.has_guessed |= is_guess;
        events = script.answer(&id, Ok(text)).at(Path::new("the script"))?;
    }
}

fn guess(spec: &StepSpec) -> String {
    match &spec.schema {
        _ if spec.work.is_gate() => serde_json::json!(made_up_answer(&spec.work, Decision::Approve, "")).to_string(),
        Some(schema) => made_up(&schema.json).to_string(),
        None => made_up_text(spec.max_output_tokens),
    }
}
