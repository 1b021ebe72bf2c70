//! Running the real scheduler and scripts on made-up answers, once for each way that each node can end.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{
    Accepted, Baseline, Change, Decision, Edits, FailedCode, Outcome, RunFailure, RunState, Status, StepId,
};
use atlas_core::step::{Conclusion, StepSpec, Supplied, Unprojectable, Work, scripts};
use atlas_core::text;
use atlas_core::workflow::{POST, Product, Target};
use atlas_provider_sdk::FailureCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::imagined::Imagined;
use super::made_up::made_up_answer;
use super::variants::{Variant, answers};
use crate::graph::lowered::Graph;
use crate::graph::walk::Walk;
use crate::graph::world::World;
use crate::javascript::Evaluators;
use crate::step::Step;
use crate::store::{AtPath, Stored};

const NO_FILES: &str = "[]";
const PATHS_MAX: usize = 100;
/// Over all paths.
const STEPS_MAX: usize = 50_000;
const ITEMS_MAX: usize = 3;
const STEPS_SHOWN_MAX: usize = 40;

#[derive(Default, Serialize, JsonSchema)]
pub struct Rehearsal {
    /// First the usual path. Then each other route value and gate answer, and each node failing.
    pub paths: Vec<RehearsedPath>,
    /// Nodes that no path reached.
    pub never_ran: Vec<String>,
    /// False if it stopped at its bound of 100 paths or 50,000 steps. A for_each is rehearsed on 3 items.
    pub complete: bool,
    pub notes: BTreeSet<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct RehearsedPath {
    /// How it differs from the usual path.
    pub when: String,
    /// In the order in which they ended. Only the first 40, and of a sub-workflow with items only the first item.
    pub steps: Vec<StepId>,
    pub status: Status,
    /// The nodes that ended the graph.
    pub outputs: Vec<String>,
    pub failed_code: Option<String>,
    pub failed_node: Option<String>,
    pub failed_error: Option<String>,
}

/// By node: which of its answers it gives, where that is not the first.
type Scenario<'g> = Vec<(&'g str, usize)>;

pub fn rehearse(graph: &Graph, given: &HashMap<Digest, Vec<u8>>) -> Stored<Rehearsal> {
    let mut rehearsal = Rehearsal::default();
    let nodes = graph.all().into_iter().flat_map(|graph| (0..graph.specs.len()).map(move |node| (graph, node)));
    let answers: BTreeMap<&str, Vec<Variant>> = nodes
        .map(|(graph, node)| (graph.specs[node].name.as_str(), answers(graph, node, &mut rehearsal.notes)))
        .collect();
    let mut scenarios = VecDeque::from([Scenario::new()]);
    let mut failures = VecDeque::new();
    let mut ran = BTreeSet::new();
    let mut stage = Stage {
        graph,
        given,
        answers: &answers,
        steps_left: STEPS_MAX,
        evaluators: Evaluators::default(),
        notes: BTreeSet::new(),
    };
    while rehearsal.paths.len() < PATHS_MAX
        && let Some(scenario) = scenarios.pop_front().or_else(|| failures.pop_front())
    {
        let Some((state, last_steps)) = stage.play(&scenario)? else {
            scenarios.push_back(scenario);
            break;
        };
        // A node's other answers are tried from the first path that reaches it.
        for (name, others) in state
            .steps
            .keys()
            .filter_map(|id| answers.get_key_value(id.node.as_str()))
            .filter(|(name, _)| ran.insert(**name))
        {
            for (index, answer) in others.iter().enumerate().skip(1) {
                if answer.text.is_some() { &mut scenarios } else { &mut failures }
                    .push_back([&scenario[..], &[(*name, index)]].concat());
            }
        }
        let labels = scenario.iter().map(|(name, index)| format!("{name} {}", answers[name][*index].label));
        let failure = state.fatal_failure();
        rehearsal.paths.push(RehearsedPath {
            when: if scenario.is_empty() { "all goes well".to_owned() } else { text::list(labels) },
            steps: state
                .finished_steps()
                .map(|(id, _)| id)
                .filter(|id| id.item.is_none() && id.items().all(|item| item == 0))
                .take(STEPS_SHOWN_MAX)
                .cloned()
                .collect(),
            status: if failure.is_some() { Status::Failed } else { Status::Done },
            outputs: last_steps.into_iter().map(|id| id.node).collect(),
            failed_code: failure.map(|(_, failure)| failure.code.to_string()),
            failed_node: failure.map(|(id, _)| id.node.clone()),
            failed_error: failure.map(|(_, failure)| failure.reason.clone()),
        });
    }
    rehearsal.notes.append(&mut stage.notes);
    if rehearsal.paths.first().is_some_and(|usual| usual.status == Status::Failed) {
        rehearsal.notes.extend(shapeless_tools(graph));
    }
    rehearsal.complete = scenarios.is_empty() && failures.is_empty();
    rehearsal.never_ran =
        answers.keys().filter(|name| !ran.contains(*name)).take(PATHS_MAX).map(|name| (*name).to_owned()).collect();
    Ok(rehearsal)
}

/// A note of the tools whose results had to be guessed, which may be why the usual path failed.
fn shapeless_tools(graph: &Graph) -> Option<String> {
    let specs = graph.all().into_iter().flat_map(|graph| &graph.specs);
    let is_guessed =
        |spec: &&Arc<StepSpec>| spec.schema.is_none() && spec.work.own_tool().is_some_and(|tool| tool.name != POST);
    let names = text::list(specs.filter(is_guessed).map(|spec| &spec.name));
    let advice = "so a failure here may not be real. Give each an output_schema, and the rehearsal will follow it.";
    (!names.is_empty()).then(|| format!("The results of {names} were made up without knowing their shape, {advice}"))
}

struct Stage<'a> {
    graph: &'a Graph,
    given: &'a HashMap<Digest, Vec<u8>>,
    answers: &'a BTreeMap<&'a str, Vec<Variant>>,
    steps_left: usize,
    evaluators: Evaluators,
    notes: BTreeSet<String>,
}

impl Stage<'_> {
    /// One imagined run, and the steps that ended it. `None` if the bound was reached.
    fn play(&mut self, scenario: &Scenario<'_>) -> Stored<Option<(RunState, Vec<StepId>)>> {
        let Self { graph, given, answers, .. } = *self;
        let workdirs = graph.plan.workdirs().into_keys().map(|workdir| (workdir.clone(), Baseline::default()));
        let mut walk = Walk::new(graph);
        let mut world = Imagined::new(given, workdirs);
        let mut answered = BTreeSet::new();
        world.items_max = ITEMS_MAX;
        let diff = world.put(b"a made-up diff".to_vec())?;
        let change = Change { baseline_digest: Digest::default(), patch_digest: diff, result_digest: diff };
        world.made_up_change = Some(change);
        world.put(NO_FILES.into())?;
        let collapses =
            |(name, index): &&(&str, usize)| answers[name][*index].text.is_none() && answers[name][*index].is_always;
        walk.intolerant = scenario.iter().find(collapses).map(|(name, _)| *name);
        while let Some((ticket, supplied)) = walk.next(&mut world, false)? {
            let Some(left) = self.steps_left.checked_sub(1) else { return Ok(None) };
            self.steps_left = left;
            let step = &ticket.step;
            let own = &answers[step.spec.name.as_str()];
            let is_first = answered.insert(step.id.node.clone());
            let chosen = scenario.iter().find(|(name, _)| *name == step.id.node).map(|(_, index)| &own[*index]);
            let answer = chosen.filter(|answer| is_first || answer.is_always).unwrap_or(&own[0]);
            let conclusion = match world.project(&step.spec, &supplied) {
                Ok(_) => match self.evaluate(&mut world, step, &supplied, answer)? {
                    Some(conclusion) => conclusion,
                    None => conclusion(graph, step, answer),
                },
                Err(Unprojectable::Failure(failure)) => step.failing(failure),
                Err(Unprojectable::Read(error)) => return Err(error),
            };
            if step.spec.work.makes_diff() && conclusion.outcome.failure().is_some() {
                world.fail_with_edits(&step.id, Edits::of(change, Vec::new()))?;
            }
            if matches!(world.finish(&mut walk, &ticket, conclusion)?, Outcome::Failed { .. }) {
                break;
            }
        }
        Ok(Some((world.state, walk.last_steps().unwrap_or_default())))
    }

    /// Runs a step's code, and gives its conclusion. A check is run too, but a made-up answer can hardly pass it, so only a
    /// fault in its code is noted.
    fn evaluate(
        &mut self,
        world: &mut Imagined<'_>,
        step: &Step,
        supplied: &Supplied,
        answer: &Variant,
    ) -> Stored<Option<Conclusion>> {
        let Step { id, spec, scope } = step;
        let Some(reply) = answer.text.as_ref().filter(|_| spec.work.is_script() || spec.work.check().is_some()) else {
            return Ok(None);
        };
        let Some(task) = world.script_task(spec, supplied)? else { return Ok(None) };
        let run = |task| self.evaluators.evaluate(&task).at(Path::new("the script"));
        if !spec.work.is_script() {
            let fault = run(task.checking(spec, reply.clone()))?.result().err();
            self.notes
                .extend(fault.map(|fault| {
                    format!("The check of `{}` failed on a made-up answer: {}.", spec.name, fault.reason)
                }));
            return Ok(None);
        }
        let mut conclusion = scripts::conclude(spec, id, scope.catch, run(task)?);
        if let Outcome::Succeeded(result) = &mut conclusion.outcome
            && !answer.route.is_empty()
        {
            result.accepted.route.clone_from(&answer.route);
        }
        Ok(Some(conclusion))
    }
}

/// A gate that shows several diffs may have the person pick one.
fn first_of_several_diffs(graph: &Graph, gate: &str) -> Option<String> {
    let (own, node) = graph.find(gate)?;
    let mut coders = own.checked.wiring.reads[node].iter().filter_map(|read| match &read.reference.target {
        Target::Node { id, product: Product::Diff } => Some(id.clone()),
        _ => None,
    });
    coders.next().filter(|_| coders.next().is_some())
}

fn conclusion(graph: &Graph, step: &Step, answer: &Variant) -> Conclusion {
    let spec = &step.spec;
    let failing = |code| step.failing(RunFailure::new(code, "as rehearsed"));
    let text = match (&answer.text, answer.decision) {
        (None, _) if matches!(spec.work, Work::Command(_)) => return failing(FailedCode::CommandFailed),
        (None, _) if spec.work.is_script() => return failing(FailedCode::ScriptError),
        (None, _) if matches!(spec.work, Work::Tool(_)) => return failing(FailedCode::ToolFailed),
        (None, _) => return failing(FailureCode::Unavailable.into()),
        (_, Some(decision)) => {
            let mut answer = made_up_answer(&spec.work, decision, "as rehearsed");
            answer.pick = first_of_several_diffs(graph, &spec.name).filter(|_| decision == Decision::Approve);
            return Conclusion::of_answer(spec, &step.id, step.scope.catch, &answer);
        }
        (Some(text), None) => text,
    };
    let output = Digest::of(text);
    let change = Change { baseline_digest: Digest::default(), patch_digest: output, result_digest: output };
    let collects = matches!(&spec.work, Work::Agent(agent) if agent.collect.is_some());
    let own_graph = graph.find(&spec.name).filter(|_| collects);
    let wanted = own_graph.into_iter().flat_map(|(own, _)| own.checked.wiring.reads.iter().flatten());
    let accepted = Accepted {
        output,
        route: answer.route.clone(),
        change: spec.work.makes_diff().then(|| change.into()),
        files: matches!(spec.work, Work::Command(_)).then(|| Digest::of(NO_FILES).into()),
        collected: wanted.map(|read| (read.reference.target.to_string(), output)).collect(),
        ..Accepted::default()
    };
    Conclusion { outcome: Outcome::of(accepted), artifact: Some(text.clone()) }
}
