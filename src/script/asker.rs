//! A running script, seen as the steps that it asks for. A real run and a rehearsal both drive this.

use std::collections::{HashMap, HashSet};
use std::io;

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Position, Problem};
use atlas_core::run::{FailedCode, RunFailure, StepId};
use atlas_core::text::{self, clip};
use atlas_core::workflow::{Plan, TASK, input_value};
use serde_json::Map;

use super::calls::{Asked, Namer};
use super::protocol::{Ask, End, Told, Traced};
use super::session::Session;
use super::source::Source;
use super::{Fault, Meta, placed};
use crate::store::{ARTIFACT_BYTES_MAX, Stored};

const CALLS_MAX: u32 = 1000;
const REPORTS_MAX: usize = 20;
/// Of logs, phases and warnings together. More are dropped, with a warning.
const REMARKS_MAX: usize = 1000;
const LOG_CHARS_MAX: usize = 2000;
const TITLE_CHARS_MAX: usize = 200;

pub enum Said {
    Call(Box<Asked>),
    Phase(String),
    Log(String),
    Warning(Box<Problem>),
    Report {
        name: String,
        title: String,
        markdown: String,
    },
    /// It comes last.
    End(Result<String, Fault>),
}

pub struct Asker {
    /// As `meta` lists them.
    pub phase_titles: Vec<String>,
    session: Session,
    source: Source,
    namer: Namer,
    /// The number by which the script knows each call that it has not been answered.
    waiting: HashMap<StepId, u32>,
    failures: HashMap<u32, FailedCode>,
    promises_report: bool,
    reports: usize,
    remarks: usize,
    warned: HashSet<String>,
}

/// The script, and what it starts with.
pub struct Start {
    text: String,
    told: Told,
}

impl Start {
    pub fn of(plan: &Plan, read: impl Fn(Digest) -> Stored<String>) -> Stored<Self> {
        let (mut task, mut inputs) = (String::new(), Map::new());
        for (name, given) in &plan.given {
            if name == TASK {
                task = read(given.sha256)?;
            } else if given.summary_only {
                inputs.insert(name.clone(), serde_json::json!({"bytes": given.bytes, "sha256": given.sha256}));
            } else {
                inputs.insert(name.clone(), input_value(plan.workflow.inputs.get(name), read(given.sha256)?));
            }
        }
        Ok(Self { text: read(plan.origin.source)?, told: Told::Start { task, inputs, is_meta_only: false } })
    }
}

impl Asker {
    /// Runs the script up to its first wait. This blocks, as `answer` does.
    pub fn start(plan: &Plan, Start { text, told }: Start) -> io::Result<(Option<Self>, Vec<Said>)> {
        let Meta { phase_titles, phase_models, promises_report, ignored, .. } = match Meta::read(&text)? {
            Ok(meta) => meta,
            Err(fault) => return Ok((None, vec![Said::End(Err(fault))])),
        };
        let source = Source::new(&text);
        let mut asker = Self {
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
        let mut said = Vec::from_iter(asker.ignore("meta", &ignored, None));
        said.extend(asker.tell(&told)?);
        Ok((Some(asker), said))
    }

    pub fn answer(&mut self, step: &StepId, result: Result<String, RunFailure>) -> io::Result<Vec<Said>> {
        let Some(call) = self.waiting.remove(step) else { return Ok(vec![Said::End(Err(diverged(step)))]) };
        let told = match result {
            Ok(text) => Told::Answered { call, text },
            Err(RunFailure { code, reason }) => {
                self.failures.insert(call, code);
                Told::Failed { call, code: code.to_string(), message: format!("{step}: {reason}") }
            }
        };
        self.tell(&told)
    }

    fn tell(&mut self, told: &Told) -> io::Result<Vec<Said>> {
        let mut said = Vec::new();
        let end = self.session.tell(told)?.and_then(|stretch| {
            for Traced { what, stack } in stretch.asks {
                let position = self.source.locate(&stack);
                self.take(what, position, &mut said).map_err(|fault| fault.at(position))?;
            }
            match stretch.end {
                Some(end) => self.result(end, &mut said).map(Some),
                None if self.waiting.is_empty() => {
                    Err(Fault::new(FailedCode::ScriptStalled, "the script waits for a promise that nothing can settle"))
                }
                None => Ok(None),
            }
        });
        said.extend(end.transpose().map(Said::End));
        Ok(said)
    }

    fn take(&mut self, ask: Ask, position: Option<Position>, said: &mut Vec<Said>) -> Result<(), Fault> {
        let (call, is_gate) = match ask {
            Ask::Agent(call) => (call, false),
            Ask::Gate(call) => (call, true),
            Ask::Report { name, title, markdown } => {
                self.reports += 1;
                if self.reports > REPORTS_MAX || markdown.len() > ARTIFACT_BYTES_MAX / 8 {
                    return Err(Fault::new(
                        FailedCode::ScriptError,
                        format!("a script makes at most {REPORTS_MAX} reports, of 4 MiB each"),
                    ));
                }
                said.push(Said::Report { name, title: clip(&title, TITLE_CHARS_MAX), markdown });
                return Ok(());
            }
            Ask::Phase { title } => return self.remark(Some(Said::Phase(clip(&title, TITLE_CHARS_MAX))), said),
            Ask::Log { text } => return self.remark(Some(Said::Log(clip(&text, LOG_CHARS_MAX))), said),
            Ask::PassedOver { message } => {
                let warning = self.warn(
                    Code::ScriptError,
                    format!("a branch of parallel() threw {}", clip(&message, TITLE_CHARS_MAX)),
                    "Check that this is no mistake in the script.",
                    position,
                );
                return self.remark(warning, said);
            }
            Ask::Ignored { name, options } => {
                let warning = self.ignore(&name, &options, position);
                return self.remark(warning, said);
            }
        };
        if call.call > CALLS_MAX {
            return Err(Fault::new(
                FailedCode::TooManyCalls,
                format!("the script asks for more than {CALLS_MAX} calls"),
            ));
        }
        if let Some(slip) = ["[object Object]", "[object Promise]"].into_iter().find(|slip| call.prompt.contains(slip))
        {
            let warning = self.warn(
                Code::InvalidValue,
                format!("a prompt holds `{slip}`"),
                "Await a promise, and pass an object through JSON.stringify.",
                position,
            );
            self.remark(warning, said)?;
        }
        let number = call.call;
        let (asked, ignored) = if is_gate { self.namer.gate(call) } else { self.namer.agent(call) }
            .map_err(|problem| Fault::of_problem(&problem))?;
        let warning = self.ignore(if is_gate { "gate()" } else { "agent()" }, &ignored, position);
        self.waiting.insert(asked.id.clone(), number);
        said.push(Said::Call(Box::new(Asked { position, ..asked })));
        self.remark(warning, said)
    }

    fn remark(&mut self, remark: Option<Said>, said: &mut Vec<Said>) -> Result<(), Fault> {
        self.remarks += usize::from(remark.is_some());
        let dropped = || format!("only the first {REMARKS_MAX} logs and phases are kept");
        said.extend(if self.remarks <= REMARKS_MAX {
            remark
        } else {
            self.warn(Code::TooLarge, dropped(), "Log less.", None)
        });
        Ok(())
    }

    fn ignore(&mut self, owner: &str, options: &[String], position: Option<Position>) -> Option<Said> {
        let message = (!options.is_empty()).then(|| format!("{owner} ignores: {}", text::list(options)))?;
        self.warn(Code::UnknownField, message, "Remove that, or say it in a prompt.", position)
    }

    /// Each warning is given once.
    fn warn(&mut self, code: Code, message: String, hint: &str, position: Option<Position>) -> Option<Said> {
        self.warned
            .insert(message.clone())
            .then(|| Said::Warning(placed(Problem::warning(code, Path::default(), message, hint), position).into()))
    }

    fn result(&mut self, Traced { what, stack }: Traced<End>, said: &mut Vec<Said>) -> Result<String, Fault> {
        let position = self.source.locate(&stack);
        if let End::Threw { message, call: Some(call) } = &what
            && let Some(&code) = self.failures.get(call)
        {
            return Err(Fault::new(code, message.trim_start_matches("Error: ")).at(position));
        }
        let text = what.result(false).map_err(|fault| fault.at(position))?;
        if text.len() > ARTIFACT_BYTES_MAX {
            return Err(Fault::new(FailedCode::ScriptError, "the script's result is over 32 MiB"));
        }
        if self.promises_report && self.reports == 0 {
            return Err(Fault::new(
                FailedCode::NoDeliverable,
                "`meta` declares a deliverable, and the script ended without calling report()",
            ));
        }
        let unawaited = std::collections::BTreeSet::from_iter(self.waiting.keys().map(ToString::to_string));
        if !unawaited.is_empty() {
            let message = format!("the script ended without waiting for: {}", text::list(unawaited));
            said.extend(self.warn(Code::ScriptError, message, "Await each call whose result matters.", None));
        }
        Ok(text)
    }
}

pub fn diverged(step: &StepId) -> Fault {
    Fault::new(
        FailedCode::ScriptError,
        format!("run again from the top, the script no longer asks for {step} as it was recorded"),
    )
}
