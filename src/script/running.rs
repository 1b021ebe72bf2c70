//! A running script, seen as the steps that it asks for. A real run and a rehearsal both drive this.

use std::collections::{HashMap, HashSet};
use std::io;

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Position, Problem};
use atlas_core::run::{FailedCode, RunFailure, StepId};
use atlas_core::step::ARTIFACT_BYTES_MAX;
use atlas_core::text::{self, clip};
use atlas_core::workflow::{Plan, TASK, input_value};
use serde_json::{Map, Number, Value};

use super::calls::{Namer, ScriptCall};
use super::fault::{ScriptFault, placed};
use super::meta::Meta;
use super::protocol::{Ask, Delivery, End, Traced};
use super::session::Session;
use super::source::ScriptSource;
use crate::store::Stored;

const CALLS_MAX: u32 = 1000;
const REPORTS_MAX: usize = 20;
/// Of logs, phases and warnings together. More are dropped, with a warning.
const REMARKS_MAX: usize = 1000;
const LOG_CHARS_MAX: usize = 2000;
const TITLE_CHARS_MAX: usize = 200;

pub enum ScriptEvent {
    Call(Box<ScriptCall>),
    Phase(String),
    Log(String),
    Warning(Box<Problem>),
    Report {
        name: String,
        title: String,
        markdown: String,
    },
    /// It comes last.
    End(Result<String, ScriptFault>),
}

pub struct RunningScript {
    /// As `meta` lists them.
    pub phase_titles: Vec<String>,
    session: Session,
    source: ScriptSource,
    namer: Namer,
    /// The number by which the script knows each call that it has not been answered.
    waiting: HashMap<StepId, u32>,
    failures: HashMap<u32, (StepId, FailedCode)>,
    promises_report: bool,
    reports: usize,
    remarks: usize,
    warned: HashSet<String>,
}

/// The script, and what it starts with.
pub struct ScriptStart {
    text: String,
    delivery: Delivery,
}

impl ScriptStart {
    pub fn of(plan: &Plan, read: impl Fn(Digest) -> Stored<String>) -> Stored<Self> {
        let mut task = String::new();
        let mut inputs = Map::new();
        for (name, given) in &plan.given {
            if name == TASK {
                task = read(given.sha256)?;
            } else if given.summary_only {
                inputs.insert(name.clone(), serde_json::json!({"bytes": given.bytes, "sha256": given.sha256}));
            } else {
                inputs.insert(name.clone(), input_value(plan.workflow.inputs.get(name), read(given.sha256)?));
            }
        }
        Ok(Self { text: read(plan.origin.source)?, delivery: Delivery::Start { task, inputs, is_meta_only: false } })
    }
}

impl RunningScript {
    /// Runs the script up to its first wait. This blocks, as `answer` does.
    pub fn start(
        plan: &Plan,
        ScriptStart { text, delivery }: ScriptStart,
    ) -> io::Result<(Option<Self>, Vec<ScriptEvent>)> {
        let Meta { phase_titles, phase_models, promises_report, ignored, .. } = match Meta::read(&text)? {
            Ok(meta) => meta,
            Err(fault) => return Ok((None, vec![ScriptEvent::End(Err(fault))])),
        };
        let source = ScriptSource::new(&text);
        let mut script = Self {
            phase_titles,
            session: Session::open(&source.function(true))?,
            source,
            namer: Namer::new(plan, phase_models),
            waiting: HashMap::new(),
            failures: HashMap::new(),
            promises_report,
            reports: 0,
            remarks: 0,
            warned: HashSet::new(),
        };
        let mut events = Vec::from_iter(script.ignore("meta", &ignored, None));
        if let Delivery::Start { inputs, .. } = &delivery {
            events.extend(
                inputs
                    .values()
                    .find_map(inexact_integer)
                    .and_then(|number| script.warn_of_rounding("an input", number)),
            );
        }
        events.extend(script.tell(&delivery)?);
        Ok((Some(script), events))
    }

    pub fn is_waiting_for(&self, step: &StepId) -> bool {
        self.waiting.contains_key(step)
    }

    pub fn answer(&mut self, step: &StepId, result: Result<String, RunFailure>) -> io::Result<Vec<ScriptEvent>> {
        let Some(call) = self.waiting.remove(step) else { return Ok(vec![ScriptEvent::End(Err(diverged(step)))]) };
        let mut events = Vec::new();
        let delivery = match result {
            Ok(text) => {
                let unfenced = text.trim().trim_matches('`').trim_start_matches("json");
                let value: Value = serde_json::from_str(unfenced).unwrap_or_default();
                let holder = format!("an answer of `{}`", step.node);
                events.extend(inexact_integer(&value).and_then(|number| self.warn_of_rounding(&holder, number)));
                Delivery::Answered { call, text }
            }
            Err(RunFailure { code, reason, .. }) => {
                self.failures.insert(call, (step.clone(), code));
                Delivery::Failed { call, code: code.to_string(), message: format!("{step}: {reason}") }
            }
        };
        events.extend(self.tell(&delivery)?);
        Ok(events)
    }

    fn warn_of_rounding(&mut self, holder: &str, number: &Number) -> Option<ScriptEvent> {
        let hint = format!("{number} is one. Ask for such a number as a string.");
        self.warn(
            Code::InvalidValue,
            format!("{holder} holds an integer so large that JavaScript rounds it"),
            &hint,
            None,
        )
    }

    fn tell(&mut self, delivery: &Delivery) -> io::Result<Vec<ScriptEvent>> {
        let mut events = Vec::new();
        let end = self.session.tell(delivery)?.and_then(|stretch| {
            for Traced { what, stack } in stretch.asks {
                let position = self.source.locate(&stack);
                self.take(what, position, &mut events).map_err(|fault| fault.at(position))?;
            }
            match stretch.end {
                Some(end) => self.result(end, &mut events).map(Some),
                None if self.waiting.is_empty() => Err(ScriptFault::new(
                    FailedCode::ScriptStalled,
                    "the script waits for a promise that nothing can settle",
                )),
                None => Ok(None),
            }
        });
        events.extend(end.transpose().map(ScriptEvent::End));
        Ok(events)
    }

    fn take(&mut self, ask: Ask, position: Option<Position>, events: &mut Vec<ScriptEvent>) -> Result<(), ScriptFault> {
        let (call, is_gate) = match ask {
            Ask::Agent(call) => (call, false),
            Ask::Gate(call) => (call, true),
            Ask::Report { name, title, markdown } => {
                self.reports += 1;
                if self.reports > REPORTS_MAX || markdown.len() > ARTIFACT_BYTES_MAX / 8 {
                    return Err(ScriptFault::new(
                        FailedCode::ScriptError,
                        format!("a script makes at most {REPORTS_MAX} reports, of 4 MiB each"),
                    ));
                }
                events.push(ScriptEvent::Report { name, title: clip(&title, TITLE_CHARS_MAX), markdown });
                return Ok(());
            }
            Ask::Phase { title } => {
                return self.remark(Some(ScriptEvent::Phase(clip(&title, TITLE_CHARS_MAX))), events);
            }
            Ask::Log { text } => return self.remark(Some(ScriptEvent::Log(clip(&text, LOG_CHARS_MAX))), events),
            Ask::PassedOver { message } => {
                let warning = self.warn(
                    Code::ScriptError,
                    format!("a branch of parallel() threw {}", clip(&message, TITLE_CHARS_MAX)),
                    "Check that this is no mistake in the script.",
                    position,
                );
                return self.remark(warning, events);
            }
            Ask::Ignored { name, options } => {
                let warning = self.ignore(&name, &options, position);
                return self.remark(warning, events);
            }
        };
        if call.call > CALLS_MAX {
            let mut fault =
                ScriptFault::new(FailedCode::TooManyCalls, format!("the script asks for more than {CALLS_MAX} calls"));
            // Real answers might end a loop sooner, but finding out would cost a thousand calls.
            fault.is_certain = true;
            return Err(fault);
        }
        if let Some(slip) = ["[object Object]", "[object Promise]"].into_iter().find(|slip| call.prompt.contains(slip))
        {
            let warning = self.warn(
                Code::InvalidValue,
                format!("a prompt holds `{slip}`"),
                "Await a promise, and pass an object through JSON.stringify.",
                position,
            );
            self.remark(warning, events)?;
        }
        let number = call.call;
        let (asked, ignored) = if is_gate { self.namer.gate(call) } else { self.namer.agent(call) }
            .map_err(|problem| ScriptFault::of_problem(&problem))?;
        let warning = self.ignore(if is_gate { "gate()" } else { "agent()" }, &ignored, position);
        self.waiting.insert(asked.id.clone(), number);
        events.push(ScriptEvent::Call(Box::new(ScriptCall { position, ..asked })));
        self.remark(warning, events)
    }

    fn remark(&mut self, remark: Option<ScriptEvent>, events: &mut Vec<ScriptEvent>) -> Result<(), ScriptFault> {
        self.remarks += usize::from(remark.is_some());
        let dropped = || format!("only the first {REMARKS_MAX} logs and phases are kept");
        events.extend(if self.remarks <= REMARKS_MAX {
            remark
        } else {
            self.warn(Code::TooLarge, dropped(), "Log less.", None)
        });
        Ok(())
    }

    fn ignore(&mut self, owner: &str, options: &[String], position: Option<Position>) -> Option<ScriptEvent> {
        let message = (!options.is_empty()).then(|| format!("{owner} ignores: {}", text::list(options)))?;
        self.warn(Code::UnknownField, message, "Remove that, or say it in a prompt.", position)
    }

    /// Each warning is given once.
    fn warn(&mut self, code: Code, message: String, hint: &str, position: Option<Position>) -> Option<ScriptEvent> {
        self.warned.insert(message.clone()).then(|| {
            ScriptEvent::Warning(placed(Problem::warning(code, Path::default(), message, hint), position).into())
        })
    }

    fn result(
        &mut self,
        Traced { what, stack }: Traced<End>,
        events: &mut Vec<ScriptEvent>,
    ) -> Result<String, ScriptFault> {
        let position = self.source.locate(&stack);
        if let End::Threw { message, call: Some(call) } = &what
            && let Some((step, code)) = self.failures.get(call)
        {
            return Err(ScriptFault::of_uncaught_call(step, *code, message.trim_start_matches("Error: ")).at(position));
        }
        let text = what.result(false).map_err(|fault| fault.at(position))?;
        if text.len() > ARTIFACT_BYTES_MAX {
            return Err(ScriptFault::new(FailedCode::ScriptError, "the script's result is over 32 MiB"));
        }
        if self.promises_report && self.reports == 0 {
            return Err(ScriptFault::new(
                FailedCode::NoDeliverable,
                "`meta` declares a deliverable, and the script ended without calling report()",
            ));
        }
        let unawaited = std::collections::BTreeSet::from_iter(self.waiting.keys().map(ToString::to_string));
        if !unawaited.is_empty() {
            let message = format!("the script ended without waiting for: {}", text::list(unawaited));
            events.extend(self.warn(Code::ScriptError, message, "Await each call whose result matters.", None));
        }
        Ok(text)
    }
}

/// The first number in it past 2^53, from where a JavaScript number no longer holds every integer.
fn inexact_integer(value: &Value) -> Option<&Number> {
    match value {
        Value::Number(number) => number.as_f64().is_some_and(|float| float.abs() >= 2_f64.powi(53)).then_some(number),
        Value::Array(items) => items.iter().find_map(inexact_integer),
        Value::Object(fields) => fields.values().find_map(inexact_integer),
        _ => None,
    }
}

pub fn diverged(step: &StepId) -> ScriptFault {
    ScriptFault::new(
        FailedCode::ScriptError,
        format!("run again from the top, the script no longer asks for {step} as it was recorded"),
    )
}
