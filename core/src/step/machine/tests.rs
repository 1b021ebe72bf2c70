//! The machine as a table: a node, the events so far and the facts go in, and the next action comes out.

use std::time::Duration;

use atlas_provider_sdk::Tool;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::digest::Digest;
use crate::model::Binding;
use crate::money::Price;
use crate::run::{Outcome, RunState, StepId};
use crate::step::conclusion::Catch;
use crate::step::conversation::OfferedTool;
use crate::step::spec::StepSpec;
use crate::step::task::Task;
use crate::step::tool_calls::{ToolAnswer, ToolRequest};
use crate::workflow::Plan;

const STARTED: Timestamp = Timestamp::UNIX_EPOCH;

struct Case {
    spec: StepSpec,
    id: StepId,
    run: RunState,
    tools: Option<ToolRequest>,
}

fn binding(model: &str) -> Binding {
    let endpoint = json!({"module": "compatible"});
    let fields = json!({"model": model, "endpoint": endpoint, "max_output_tokens": 100, "max_concurrency": 1, "thinking": "none"});
    serde_json::from_value(fields).unwrap()
}

/// A step of the node `a` that has just been projected.
fn begun(fields: &str) -> Case {
    let checked = crate::workflow::validate(&format!("name: w\nnodes: [{{id: a, {fields}}}]")).checked.unwrap();
    let models = ["A:m", "B:m", "search:tavily"].map(|model| (model.parse().unwrap(), binding(model)));
    let plan = Plan { models: models.into(), ..Plan::default() };
    let none = Digest::default();
    let header = json!({"format": 1, "run_id": "r", "graph": "w", "plan": none, "execution_sha256": none});
    let case = Case {
        spec: StepSpec::of_node(&plan, "", &checked, 0).unwrap(),
        id: StepId::new(None, "a", 1),
        run: RunState::new(serde_json::from_value(header).unwrap(), STARTED),
        tools: None,
    };
    case.after(json!({"type": "step_started", "key": none, "projection": none, "inputs": []}))
}

fn llm(fields: &str) -> Case {
    begun(&format!("type: llm, prompt: p, model: 'A:m', {fields}"))
}

impl Case {
    fn after(mut self, mut event: Value) -> Self {
        event["step"] = json!(self.id);
        self.run.apply(STARTED, serde_json::from_value(event).unwrap()).unwrap();
        self
    }

    fn calling(self, model: &str) -> Self {
        self.after(json!({"type": "call_started", "model": model}))
    }

    fn called(self, model: &str, mut verdict: Value) -> Self {
        verdict["type"] = json!("call_finished");
        verdict["cost"] = json!({"basis": "unpriced"});
        verdict["duration_ms"] = json!(1);
        self.calling(model).after(verdict)
    }

    fn ran(self, confinement: &str, mut verdict: Value) -> Self {
        verdict["type"] = json!("process_finished");
        verdict["duration_ms"] = json!(1);
        self.after(json!({"type": "process_started", "confinement": confinement})).after(verdict)
    }

    fn asked_for(mut self, tool: &str, is_repeatable: bool) -> Self {
        let call = serde_json::from_value(json!({"id": "1", "name": tool, "arguments": r#"{"query": "q"}"#})).unwrap();
        let offered = OfferedTool { tool: Tool::new(tool, "", json!({})), is_repeatable };
        self.tools = Some(ToolRequest {
            attempt: self.run.steps[&self.id].attempts.len(),
            calls: vec![call],
            offered: vec![offered],
        });
        self.called("A:m", json!({"verdict": "wants_tools", "calls": Digest::default()}))
    }

    fn in_tool(self) -> Self {
        self.after(json!({"type": "tool_started", "name": "t"}))
    }

    fn next(&self) -> String {
        self.next_if(|_| {})
    }

    /// The next action, in a few words.
    fn next_if(&self, change: impl FnOnce(&mut Facts<'_>)) -> String {
        let mut facts = Facts {
            now: STARTED,
            is_halted: false,
            is_interrupted: false,
            is_reusable: false,
            may_run_processes: true,
            catch: Catch::Nothing,
            time_left: None,
            call_timeout: Duration::MAX,
            health: &|_| Some(ModelHealth::Good),
            closure: &|_| None,
            patience: Patience::default(),
            tools: self.tools.as_ref(),
        };
        change(&mut facts);
        let named = |task: Task| {
            assert_eq!(serde_json::from_value::<Task>(json!(task)).unwrap(), task, "a task survives the wire");
            match task {
                Task::Call(call) => format!("call {} #{}", call.binding.model, call.attempt.index),
                Task::Process(process) => format!("process #{}", process.attempt.index),
            }
        };
        match next(&self.spec, &self.id, &self.run, &facts) {
            Action::Attempt(task) => named(task),
            Action::Rejoin(task) => format!("rejoin {}", named(task)),
            Action::AnnounceCheapHours { until, .. } => format!("announce cheap hours from {until}"),
            Action::Tool(task) => format!("tool {}", task.use_id()),
            Action::FinishTool(ToolAnswer::Words(Err(_))) => "refuse tool".to_owned(),
            Action::Skip { model, .. } => format!("skip {model}"),
            Action::Wait(until) => format!("wait {} ms", until.as_millisecond()),
            Action::Announce(awaited) => format!("announce {} {} s", awaited.model, awaited.until.as_second()),
            Action::OpenGate(_) => "open gate".to_owned(),
            Action::Finish(conclusion) => match conclusion.outcome {
                Outcome::Failed { failure } => format!("fail {}", failure.code),
                Outcome::SoftFailed { failure, .. } => format!("go on from {}", failure.code),
                Outcome::Succeeded(_) | Outcome::ChangesRequested { .. } => "succeed".to_owned(),
            },
            other => format!("{other:?}"),
        }
    }
}

fn rejected(code: &str) -> Value {
    json!({"verdict": "rejected", "code": code, "reason": "r"})
}

fn accepted() -> Value {
    json!({"verdict": "accepted", "output": Digest::default()})
}

fn lost() -> Value {
    json!({"verdict": "outcome_unknown", "reason": "r"})
}

#[track_caller]
fn assert_table<const N: usize>(rows: [(String, &str); N]) {
    for (row, (action, expected)) in rows.into_iter().enumerate() {
        assert_eq!(action, expected, "row {row}");
    }
}

#[test]
fn a_step_works_down_its_chain_of_models() {
    let chained = || llm("fallback: ['B:m']");
    assert_table([
        (llm("").next(), "call A:m #0"),
        (llm("").called("A:m", accepted()).next(), "succeed"),
        (llm("").called("A:m", rejected("empty_output")).next(), "fail empty_output"),
        (llm("on_error: continue").called("A:m", rejected("refused")).next(), "go on from refused"),
        (llm("retry: 1").called("A:m", rejected("empty_output")).next(), "call A:m #1"),
        (llm("retry: 1").called("A:m", rejected("auth")).next(), "fail auth"),
        (chained().called("A:m", rejected("empty_output")).next(), "call B:m #1"),
        (chained().called("A:m", lost()).next(), "call A:m #1"),
        (chained().called("A:m", rejected("interrupted")).next(), "call A:m #1"),
        (chained().calling("A:m").next(), "rejoin call A:m #0"),
        (chained().next_if(|facts| facts.health = &|_| Some(ModelHealth::BreakerOpen)), "skip A:m"),
        (llm("").next_if(|facts| facts.health = &|_| Some(ModelHealth::BreakerOpen)), "call A:m #0"),
    ]);
}

#[test]
fn facts_park_end_or_delay_a_step() {
    let failed = || llm("retry: 1").called("A:m", rejected("bad_response"));
    let at = |milliseconds| move |facts: &mut Facts<'_>| facts.now = Timestamp::from_millisecond(milliseconds).unwrap();
    assert_table([
        (llm("").next_if(|facts| facts.is_reusable = true), "Reuse"),
        (llm("").next_if(|facts| facts.is_halted = true), "Park(Halted)"),
        (llm("").called("A:m", accepted()).next_if(|facts| facts.is_halted = true), "succeed"),
        (llm("").next_if(|facts| facts.health = &|_| None), "Park(MissingKey)"),
        (llm("").next_if(|facts| facts.is_interrupted = true), "fail interrupted"),
        (llm("").next_if(|facts| facts.time_left = Some(Duration::ZERO)), "fail run_timeout"),
        (failed().next_if(at(499)), "wait 500 ms"),
        (failed().next_if(at(500)), "call A:m #1"),
        (failed().next_if(at(-3_600_000)), "call A:m #1"),
    ]);
}

fn passing(code: &str, kind: &str) -> Value {
    json!({"verdict": "rejected", "code": code, "reason": "r", "passing": kind})
}

fn limited_for(seconds: u64) -> Value {
    json!({"verdict": "rejected", "code": "rate_limited", "reason": "r", "retry_after_ms": seconds * 1000})
}

fn once_backed_off(facts: &mut Facts<'_>) {
    facts.now = Timestamp::from_second(11).unwrap();
}

#[test]
fn passing_failures_use_up_no_retry_and_mistakes_get_three_tries() {
    let failed =
        |case: Case, verdict: Value, times| (0..times).fold(case, |case, _| case.called("A:m", verdict.clone()));
    let answered = || llm("retry: 1").called("A:m", json!({"verdict": "relayed"}));
    let down = || passing("unavailable", "outage");
    let cut = || passing("stream_cut", "cut");
    let impatient = |facts: &mut Facts<'_>| facts.patience = Patience(Some(Duration::ZERO));
    assert_table([
        (failed(llm(""), down(), 2).next_if(once_backed_off), "call A:m #2"),
        (failed(llm(""), down(), 3).next_if(once_backed_off), "fail unavailable"),
        (failed(llm("retry: 4"), down(), 4).next_if(once_backed_off), "call A:m #4"),
        (failed(llm(""), rejected("rate_limited"), 9).next_if(once_backed_off), "call A:m #9"),
        (failed(answered(), down(), 9).next_if(once_backed_off), "call A:m #10"),
        (failed(answered(), down(), 9).called("A:m", rejected("empty_output")).next(), "call A:m #11"),
        (failed(answered(), cut(), 2).next_if(once_backed_off), "call A:m #3"),
        (failed(answered(), cut(), 3).next_if(once_backed_off), "fail stream_cut"),
        (failed(llm(""), down(), 1).next_if(impatient), "fail unavailable"),
        (failed(llm(""), rejected("rate_limited"), 4).next_if(impatient), "fail rate_limited"),
        (llm("").called("A:m", limited_for(3600)).next_if(impatient), "fail rate_limited"),
    ]);
}

#[test]
fn a_fallback_is_tried_before_any_wait_and_then_whichever_model_is_back_first() {
    let limited = |seconds| llm("fallback: ['B:m']").called("A:m", limited_for(seconds));
    let closed = |facts: &mut Facts<'_>| facts.closure = &|_| Some((Hindrance::Limit, Duration::from_secs(5)));
    assert_table([
        (llm("").called("A:m", limited_for(3600)).next(), "announce A:m 3600 s"),
        (llm("").called("A:m", limited_for(86_400)).next(), "fail rate_limited"),
        (llm("").next_if(closed), "announce A:m 5 s"),
        (limited(2).next(), "announce A:m 2 s"),
        (limited(3600).next(), "call B:m #1"),
        (limited(3600).called("B:m", limited_for(600)).next(), "announce B:m 600 s"),
        (limited(600).called("B:m", limited_for(3600)).next(), "announce A:m 600 s"),
        (limited(600).called("B:m", rejected("auth")).next(), "announce A:m 600 s"),
        (limited(86_400).called("B:m", rejected("auth")).next(), "fail auth"),
    ]);
}

#[test]
fn a_tool_that_may_have_acted_is_never_repeated() {
    let asking = |tool, is_repeatable| llm("tools: [web_search, s__t]").asked_for(tool, is_repeatable);
    let searching = || asking("web_search", true).in_tool();
    assert_table([
        (asking("s__t", false).next(), "tool a@1#0.0"),
        (asking("s__t", false).in_tool().next(), "refuse tool"),
        (asking("s__t", true).in_tool().next(), "tool a@1#0.0"),
        (asking("web_search", true).next(), "BeginTool(\"web_search\")"),
        (searching().next(), "call search:tavily #1"),
        (searching().calling("search:tavily").next(), "rejoin call search:tavily #1"),
        (searching().called("search:tavily", lost()).next(), "call search:tavily #2"),
        (searching().called("search:tavily", rejected("auth")).next(), "refuse tool"),
    ]);
}

#[test]
fn a_lost_command_runs_again_only_if_it_was_confined_and_a_gate_opens_once() {
    let command = || begun("type: command, run: [x]");
    let gate = || begun("type: human, prompt: p");
    let opened = json!({"type": "gate_opened", "gate_id": "g", "evidence_sha256": Digest::default()});
    assert_table([
        (command().next(), "process #0"),
        (command().next_if(|facts| facts.may_run_processes = false), "Park(NotAllowed)"),
        (command().ran("confined", lost()).next(), "process #1"),
        (command().ran("unconfined", lost()).next(), "fail outcome_unknown"),
        (command().ran("unconfined", rejected("interrupted")).next(), "process #1"),
        (command().ran("confined", rejected("command_failed")).next(), "fail command_failed"),
        (gate().next(), "open gate"),
        (gate().after(opened).next(), "Park(AtGate)"),
    ]);
}

#[test]
fn economy_waits_out_the_dear_hours_of_a_weekday() {
    let mut case = llm("economy: true");
    case.spec.chain[0].peak_hours = vec![1, 2, 3];
    case.spec.chain[0].price = Some(Price { off_peak_percent: Some(50), ..Price::default() });
    // The epoch was a Thursday.
    let at = |hours: i64, minutes: i64| Timestamp::from_second(3600 * hours + 60 * minutes).unwrap();
    let next_at = |case: &Case, now| case.next_if(|facts| facts.now = now);
    for cheap in [at(0, 54), at(4, 0), at(48 + 2, 0)] {
        assert_eq!(next_at(&case, cheap), "call A:m #0");
    }
    for dear in [at(0, 56), at(3, 59)] {
        assert_eq!(next_at(&case, dear), format!("announce cheap hours from {}", at(4, 0)));
    }
    let mut case = case.after(json!({"type": "cheap_hours_awaited", "model": "A:m", "until": at(4, 0)}));
    assert!(next_at(&case, at(2, 0)).starts_with("wait"));
    case.spec.economy = false;
    assert_eq!(next_at(&case, at(2, 0)), "call A:m #0");
}
