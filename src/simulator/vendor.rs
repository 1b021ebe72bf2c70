//! A vendor that misbehaves, and keeps the true bill.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::run::{RunId, StepId};
use atlas_core::step::request_bytes;
use atlas_core::step::task::{AttemptId, CallTask};
use atlas_provider_sdk::{Billing, Failure, FailureCode, Reply, Request, Role, Stop, ToolCall, Usage};
use fastrand::Rng;
use serde_json::json;

use super::batches::Batches;
use super::weather::Climate;
use super::workflows::{Fairness, JUDGES, LOOK, MAKES_LIST, MAY_BE_REFUSED, WRITE};

pub struct Vendor {
    rng: Rng,
    fairness: Fairness,
    /// In a fair world with a spell to come, it has no stray outages: one just before the spell would look like a bad request.
    pub expects_spell: bool,
    pub climates: BTreeMap<ModelRef, Climate>,
    /// What it charged for each request that reached it, whether or not anyone heard the reply.
    pub bill: BTreeMap<AttemptId, NanoUsd>,
    /// Each call of the writing tool, with its arguments.
    pub writes: BTreeSet<(RunId, StepId, String)>,
    /// In a fair world it fails each step once at most.
    failed_steps: BTreeSet<(RunId, StepId)>,
    /// Promises that were broken in front of it. A panic here would only be caught by the engine.
    pub complaints: Vec<String>,
    /// Taken out while it is at work.
    batches: Option<Batches>,
}

pub struct Served {
    pub delay: Duration,
    pub result: Result<Reply, Failure>,
}

impl Vendor {
    pub fn new(mut rng: Rng, fairness: Fairness) -> Self {
        Self {
            batches: Some(Batches::new(rng.fork(), fairness)),
            rng,
            fairness,
            expects_spell: false,
            climates: BTreeMap::new(),
            bill: BTreeMap::new(),
            writes: BTreeSet::new(),
            failed_steps: BTreeSet::new(),
            complaints: Vec::new(),
        }
    }

    pub fn at_batches<T>(&mut self, ask: impl FnOnce(&mut Batches, &mut Self) -> T) -> T {
        let mut batches = self.batches.take().unwrap();
        let answer = ask(&mut batches, self);
        self.batches = Some(batches);
        answer
    }

    pub fn serve(&mut self, task: &CallTask, request: &Request) -> Served {
        self.answer(task, request, false)
    }

    pub fn serve_in_batch(&mut self, task: &CallTask, request: &Request) -> Result<Reply, Failure> {
        self.answer(task, request, true).result
    }

    fn answer(&mut self, task: &CallTask, request: &Request, is_batched: bool) -> Served {
        let attempt = &task.attempt;
        let climate = self.climates.entry(task.binding.model.clone()).or_insert_with(|| Climate::new(&mut self.rng));
        if let Err(failure) = climate.admit() {
            self.charge(attempt, NanoUsd::ZERO);
            return Served { delay: Duration::from_millis(self.rng.u64(..30)), result: Err(failure) };
        }
        // Up to the most that a tokeniser can make, so that a reservation has no slack to hide in.
        let input_tokens = request_bytes(request, &task.binding) / self.rng.u64(1..4);
        let mut usage = Usage::new(input_tokens, self.rng.u64(1..=request.max_output_tokens.into()));
        usage.batched = is_batched;
        let mut delay = Duration::from_millis(self.rng.u64(..400));
        let mut is_billed = true;
        let mut result = true_answer(request, usage);
        let may_fail = self.fairness == Fairness::Hostile
            || !self.failed_steps.contains(&(attempt.run.clone(), attempt.step.clone()));
        // A step that can be refused would have the failure in its error, which later steps read.
        let has_no_trace =
            !request.texts().any(|text| text.starts_with("Work on") && opening(text).contains(MAY_BE_REFUSED));
        if may_fail && (has_no_trace || self.fairness == Fairness::Hostile) && self.rng.u32(..6) == 0 {
            self.failed_steps.insert((attempt.run.clone(), attempt.step.clone()));
            let fail = |code, billing| Err(Failure::new(code, billing, "simulated"));
            match (self.rng.u32(..8), &mut result) {
                (0, _) => result = fail(FailureCode::RateLimited, Billing::Free),
                (1 | 2, _) if self.expects_spell && self.fairness == Fairness::Fair => {}
                (1, _) => result = fail(FailureCode::Unavailable, Billing::Free),
                (2, _) => result = fail(FailureCode::StreamCut, Billing::Unknown),
                (3, Ok(reply)) => reply.stop = Stop::Length,
                (4, Ok(reply)) => reply.usage = None,
                (5, Ok(reply)) => {
                    reply.text.clear();
                    reply.tool_calls.clear();
                }
                (6, _) => delay *= 10,
                _ if task.timeout < Duration::from_secs(10) => delay = task.timeout * 2,
                _ => result = fail(FailureCode::BadResponse, Billing::Used(usage)),
            }
        }
        if matches!(&result, Err(failure) if failure.billing == Billing::Free) {
            is_billed = false;
        }
        let cost = task.binding.price.filter(|_| is_billed).map_or(NanoUsd::ZERO, |price| price.cost(&usage));
        self.charge(attempt, cost);
        Served { delay, result }
    }

    fn charge(&mut self, attempt: &AttemptId, cost: NanoUsd) {
        if self.bill.insert(attempt.clone(), cost).is_some() {
            self.complaints.push(format!("{attempt:?} was sent twice, so its reservation was not on disk"));
        }
    }

    pub fn write(&mut self, attempt: &AttemptId, arguments: String) {
        if !self.writes.insert((attempt.run.clone(), attempt.step.clone(), arguments)) {
            self.complaints.push(format!("{attempt:?} repeated a writing tool"));
        }
    }
}

/// The prompt, without the inputs that follow it.
fn opening(projection: &str) -> &str {
    projection.lines().next().unwrap_or_default()
}

/// It depends on what the step was shown and on nothing else, so any change in that reaches every later step.
fn true_answer(request: &Request, usage: Usage) -> Result<Reply, Failure> {
    let first = &request.messages[0].text;
    let shown = first.split("\n\nYour previous reply was rejected").next().unwrap_or_default();
    let prompt = opening(shown);
    let hash = Digest::of(shown).short().to_string();
    let mut rng = Rng::with_seed(u64::from_str_radix(&hash, 16).unwrap());
    let turn = request.messages.iter().filter(|message| message.role == Role::Assistant).count();
    let mut reply = Reply::default();
    reply.usage = Some(usage);
    reply.stop = Stop::Complete;
    if prompt.contains(MAY_BE_REFUSED) && rng.u32(..3) == 0 {
        return Err(Failure::new(FailureCode::BadRequest, Billing::Free, format!("refused {hash}")));
    } else if prompt.contains(MAKES_LIST) {
        reply.text = json!(Vec::from_iter((0..rng.u32(..5)).map(|index| format!("{hash} {index}")))).to_string();
    } else if prompt.contains(JUDGES) {
        reply.text = json!({"verdict": if rng.bool() { "again" } else { "done" }, "why": hash}).to_string();
    } else if !request.tools.is_empty() && turn < rng.usize(1..3) {
        let call = |name: &str| {
            let mut call = ToolCall::default();
            call.id = format!("{name}{turn}");
            call.name = name.to_owned();
            call.arguments = json!({"turn": turn}).to_string();
            call
        };
        reply.tool_calls = vec![call(WRITE), call(LOOK)];
    } else {
        // Some are too large for the ledger to carry, and need a sync of their own.
        reply.text = format!("Answer {hash}{}", if rng.u32(..8) == 0 { ".".repeat(4100) } else { String::new() });
    }
    Ok(reply)
}
