//! Running the steps that a script asks for, and handing it their results in the ledger's order.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use atlas_core::run::{Accepted, Event, FailedCode, Note, Outcome, StepId};
use atlas_core::step::{Catch, Supplied};
use atlas_core::workflow::{Node, NodeKind, Plan};

use super::calls::{RESULT, SCRIPT, ScriptCall, earlier_result};
use super::fault::ScriptFault;
use super::running::{RunningScript, ScriptEvent, ScriptStart, diverged};
use crate::blocking::OffThread;
use crate::graph::subject_of_task;
use crate::render::{self, Byline};
use crate::step::{Breakdown, RunContext, RunningSteps, Scope, Step, StepEnd, StepEvent, StopReason, run_step};
use crate::store::{AtPath, Journal, Stored};

/// It holds nothing of a writer, so after a pause the next writer of this process can go on with it.
pub struct ScriptDriver {
    plan: Arc<Plan>,
    /// `None` until the script has been started.
    replay: Option<Replay>,
    running: RunningSteps<()>,
}

/// The script and its place in the ledger. Its methods block.
#[derive(Default)]
struct Replay {
    script: Option<RunningScript>,
    /// How many finished steps it has been handed.
    delivered: usize,
    /// After a retry: those of them that it had not asked for yet, being held up by a call that is now made again.
    held_back: Vec<StepId>,
    /// How many notes it has made. Those that the ledger holds already are not added again.
    noted: usize,
    due: Vec<(Step, Supplied)>,
    /// Calls that an earlier run can supply, by the order in which they finished there.
    kept: BTreeMap<(usize, StepId), (Step, Supplied)>,
    end: Option<Result<String, ScriptFault>>,
}

impl ScriptDriver {
    pub fn new(plan: Arc<Plan>) -> Self {
        Self { plan, replay: None, running: RunningSteps::default() }
    }

    /// Runs the script until it ends, or only gates remain. A new driver runs it from the top.
    pub async fn drive(&mut self, context: &Arc<RunContext>) -> Result<StopReason, Breakdown> {
        loop {
            let begun = self.replay.take();
            let plan = self.plan.clone();
            let catch_up =
                move |context: &RunContext| begun.map_or_else(|| Replay::start(&plan, context), Ok)?.catch_up(context);
            let mut replay = context.blocking(catch_up).await?;
            if replay.end.is_some() || context.is_halted() {
                return Ok(context.blocking(|context| replay.finish(context)).await?);
            }
            for (step, supplied) in replay.due.drain(..) {
                self.running.start(context, step, supplied, ());
            }
            let replay = self.replay.insert(replay);
            // One at a time, so that a race comes out as it did in the earlier run.
            if let Some((_, (step, supplied))) = replay.kept.pop_first() {
                if matches!(run_step(context.clone(), step, supplied).await, StepEnd::Parked(_)) {
                    context.halt();
                }
            } else if matches!(self.running.next(context).await?, StepEvent::Idle)
                && replay.next_finished(context).is_none()
            {
                return Ok(self.running.stop_reason(context));
            }
        }
    }
}

fn interpreter_stopped(error: io::Error) -> Breakdown {
    Breakdown::Interpreter(error.to_string())
}

/// It is dated by the run's start, so that a replay makes the same bytes.
fn byline(journal: &Journal) -> Stored<Byline> {
    journal.with_state(|state| {
        Ok(Byline {
            subject: subject_of_task(&journal.folder.artifacts(), &journal.folder.plan(state)?),
            workflow: state.header.graph.clone(),
            date: state.started,
            run_id: state.header.run_id.to_string(),
        })
    })
}

impl Replay {
    fn start(plan: &Plan, context: &RunContext) -> Result<Self, Breakdown> {
        let start = ScriptStart::of(plan, |digest| context.journal.folder.artifacts().read_text(digest))?;
        let (script, events) = RunningScript::start(plan, start).map_err(interpreter_stopped)?;
        let mut replay = Self { script, ..Self::default() };
        replay.take(events, context)?;
        Ok(replay)
    }

    /// The next result to hand over. The same one is given until `mark_delivered`.
    fn next_finished(&mut self, context: &RunContext) -> Option<(StepId, Outcome)> {
        let is_asked = |id: &StepId| self.script.as_ref().is_some_and(|script| script.is_waiting_for(id));
        context.journal.with_state(|state| {
            let mut next = self.held_back.iter().find(|id| is_asked(id)).cloned();
            while next.is_none() {
                let (id, _) = state.steps.get_index(*state.finish_order.get(self.delivered)?)?;
                if is_asked(id) || state.retried_after.is_none() {
                    next = Some(id.clone());
                } else {
                    self.held_back.push(id.clone());
                    self.delivered += 1;
                }
            }
            let outcome = state.steps.get(next.as_ref()?)?.outcome.clone();
            next.zip(outcome)
        })
    }

    fn mark_delivered(&mut self, id: &StepId) {
        match self.held_back.iter().position(|held| held == id) {
            Some(place) => drop(self.held_back.remove(place)),
            None => self.delivered += 1,
        }
    }

    fn catch_up(mut self, context: &RunContext) -> Result<Self, Breakdown> {
        let artifacts = context.journal.folder.artifacts();
        while let Some((id, outcome)) =
            self.next_finished(context).filter(|_| self.end.is_none() && !context.is_halted())
        {
            let result = match outcome {
                Outcome::Succeeded(result) => Ok(artifacts.read_text(result.accepted.output)?),
                Outcome::ChangesRequested { changes } => Ok(artifacts.read_text(changes)?),
                Outcome::SoftFailed { failure, .. } if failure.code == FailedCode::UnknownTool => {
                    self.end = Some(Err(ScriptFault::of_uncaught_call(
                        &id,
                        failure.code,
                        format!("{id}: {}", failure.reason),
                    )));
                    break;
                }
                Outcome::SoftFailed { failure, .. } | Outcome::Failed { failure } => Err(failure),
            };
            self.mark_delivered(&id);
            if let Some(script) = &mut self.script {
                let events = script.answer(&id, result).map_err(interpreter_stopped)?;
                self.take(events, context)?;
            }
        }
        Ok(self)
    }

    fn take(&mut self, events: Vec<ScriptEvent>, context: &RunContext) -> Stored<()> {
        let journal = &context.journal;
        for event in events {
            match event {
                _ if self.end.is_some() => break,
                ScriptEvent::Call(call) => self.end = self.ask(*call, context)?.err().map(Err),
                ScriptEvent::Phase(title) => self.note(Note::Phase { title }, journal)?,
                ScriptEvent::Log(text) => self.note(Note::Log { text }, journal)?,
                ScriptEvent::Warning(problem) => {
                    self.note(Note::Warning { text: format!("{problem}. {}", problem.hint) }, journal)?
                }
                ScriptEvent::Report { name, title, markdown } => {
                    let html = render::article(&title, &markdown, &byline(journal)?);
                    let sha256 = journal.artifacts.put(&html)?;
                    if let Some(copy) = journal.folder.report_path(&name) {
                        std::fs::write(&copy, &html).at(&copy)?;
                    }
                    self.note(Note::Report { name, title, sha256 }, journal)?;
                }
                ScriptEvent::End(end) => self.end = Some(end),
            }
        }
        Ok(())
    }

    fn note(&mut self, note: Note, journal: &Journal) -> Stored<()> {
        self.noted += 1;
        journal.append_if(|state| state.notes.len() < self.noted, Event::Noted(note))
    }

    fn ask(
        &mut self,
        ScriptCall { id, node, supplied, position, .. }: ScriptCall,
        context: &RunContext,
    ) -> Stored<Result<(), ScriptFault>> {
        let journal = &context.journal;
        let recorded =
            journal.with_state(|state| state.steps.get(&id).map(|step| (step.start.clone(), step.outcome.is_some())));
        let (start, is_finished) = recorded.unwrap_or_default();
        if let Some(start) = &start
            && !journal.folder.artifacts().read_projection(start)?.starts_with(node.prompt.as_bytes())
        {
            return Ok(Err(diverged(&id).at(position)));
        }
        if is_finished {
            return Ok(Ok(()));
        }
        let spec = match context.bind(&node)? {
            Ok(spec) => spec,
            Err(problem) => return Ok(Err(ScriptFault::of_problem(&problem).at(position))),
        };
        let prompt = if spec.work.is_gate() { node.prompt.clone() } else { String::new() };
        declare(Node { prompt, system: None, output_schema: None, ..node }, journal)?;
        let may_reuse = !context.reusable.is_empty() && start.is_none();
        let kept = may_reuse
            .then(|| earlier_result(&spec, &id, &supplied, &context.reusable, &context.equipment.fingerprints));
        let step = Step { id: id.clone(), spec, scope: Scope::default().catching(Catch::AllButFatal) };
        match kept.flatten() {
            Some(kept) => drop(self.kept.insert((kept.rank, id), (step, supplied))),
            None => self.due.push((step, supplied)),
        }
        Ok(Ok(()))
    }

    /// Records how the script ended, if it did.
    fn finish(self, context: &RunContext) -> Stored<StopReason> {
        let journal = &context.journal;
        let (name, outcome) = match self.end {
            None => return Ok(StopReason::Stopped),
            Some(Ok(text)) => {
                (RESULT, Outcome::of(Accepted { output: journal.artifacts.put(text)?, ..Accepted::default() }))
            }
            Some(Err(fault)) => (SCRIPT, Outcome::Failed { failure: fault.failure() }),
        };
        let step = StepId::new(None, name, 1);
        declare(Node { kind: NodeKind::Workflow, consumes: Vec::new(), ..Node::new(name.to_owned()) }, journal)?;
        journal
            .append_if(|state| !state.steps.contains_key(&step), Event::StepFinished { step: step.clone(), outcome })?;
        Ok(StopReason::Finished(vec![step]))
    }
}

fn declare(node: Node, journal: &Journal) -> Stored<()> {
    let id = node.id.clone();
    journal.append_if(|state| !state.declared.contains_key(&id), Event::NodeDeclared { node: node.into() })
}
