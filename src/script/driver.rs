//! Running the steps that a script asks for, and handing it their results in the ledger's order.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::run::{Accepted, Event, FailedCode, Note, Outcome, StepId};
use atlas_core::workflow::{Node, NodeKind, Plan};

use super::asker::{Asker, Said, Start, diverged};
use super::calls::Asked;
use super::{Fault, RESULT, SCRIPT};
use crate::render;
use crate::step::{Binder, Catch, Flight, Landing, Rest, RunContext, Step, Supplied, project};
use crate::store::{AtPath, Journal, Stored, blocking};

/// The script and its place in the ledger. Its methods block.
struct Replay {
    context: Arc<RunContext>,
    binder: Arc<dyn Binder>,
    asker: Option<Asker>,
    /// How many finished steps it has been handed.
    delivered: usize,
    /// How many notes it has made. Those that the ledger holds already are not added again.
    noted: usize,
    due: Vec<(Step, Supplied)>,
    /// Calls that an earlier run can supply, by the order in which they finished there.
    kept: BTreeMap<(usize, StepId), (Step, Supplied)>,
    end: Option<Result<String, Fault>>,
}

/// Runs the script from the top until it ends, or only gates remain.
pub async fn drive(plan: &Arc<Plan>, context: &Arc<RunContext>, binder: Arc<dyn Binder>) -> Stored<Rest> {
    let (plan, shared, mut flight) = (plan.clone(), context.clone(), Flight::new(context));
    let mut replay = blocking(move || Replay::start(&plan, shared, binder)).await?;
    let rest = loop {
        replay = blocking(move || replay.catch_up().map(|()| replay)).await?;
        if replay.end.is_some() || context.is_halted() {
            break blocking(move || replay.finish()).await?;
        }
        std::mem::take(&mut replay.due).into_iter().for_each(|(step, supplied)| flight.start(step, supplied, ()));
        // One at a time, so that a race comes out as it did in the earlier run.
        if let Some((_, (step, supplied))) = replay.kept.pop_first() {
            if step.run(supplied).await.is_none() {
                context.halt();
            }
        } else if matches!(flight.next().await, Landing::Idle) && replay.next_finished().is_none() {
            return Ok(flight.rest());
        }
    };
    // Calls in flight are paid for, so they finish and are kept.
    context.halt();
    while !matches!(flight.next().await, Landing::Idle) {}
    Ok(rest)
}

impl Replay {
    fn start(plan: &Plan, context: Arc<RunContext>, binder: Arc<dyn Binder>) -> Stored<Self> {
        let folder = &context.journal.folder;
        let (asker, said) =
            Asker::start(plan, Start::of(plan, |digest| folder.artifacts().read_text(digest))?).at(&folder.path)?;
        let mut replay =
            Self { context, binder, asker, delivered: 0, noted: 0, due: Vec::new(), kept: BTreeMap::new(), end: None };
        replay.take(said).map(|()| replay)
    }

    fn journal(&self) -> &Journal {
        &self.context.journal
    }

    fn next_finished(&self) -> Option<(StepId, Outcome)> {
        self.journal().with_state(|state| {
            let (id, step) = state.steps.get_index(*state.finish_order.get(self.delivered)?)?;
            Some((id.clone(), step.outcome.clone()?))
        })
    }

    fn catch_up(&mut self) -> Stored<()> {
        while let Some((id, outcome)) = self.next_finished().filter(|_| self.end.is_none() && !self.context.is_halted())
        {
            let folder = self.journal().folder.clone();
            let result = match outcome {
                Outcome::Succeeded(result) => Ok(folder.artifacts().read_text(result.accepted.output)?),
                Outcome::ChangesRequested { changes } => Ok(folder.artifacts().read_text(changes)?),
                Outcome::SoftFailed { failure, .. } if failure.code == FailedCode::UnknownTool => {
                    self.end = Some(Err(Fault::new(failure.code, format!("{id}: {}", failure.reason))));
                    break;
                }
                Outcome::SoftFailed { failure, .. } | Outcome::Failed { failure } => Err(failure),
            };
            self.delivered += 1;
            let said = self.asker.as_mut().map(|asker| asker.answer(&id, result)).transpose().at(&folder.path)?;
            self.take(said.unwrap_or_default())?;
        }
        Ok(())
    }

    fn take(&mut self, said: Vec<Said>) -> Stored<()> {
        for said in said {
            match said {
                _ if self.end.is_some() => break,
                Said::Call(asked) => self.end = self.ask(*asked)?.err().map(Err),
                Said::Phase(title) => self.note(Note::Phase { title })?,
                Said::Log(text) => self.note(Note::Log { text })?,
                Said::Warning(problem) => self.note(Note::Warning { text: format!("{problem}. {}", problem.hint) })?,
                Said::Report { name, title, markdown } => {
                    let html = render::report(&title, &markdown);
                    let sha256 = self.journal().put(html.as_bytes())?;
                    let copy = self.journal().folder.report_path(&name);
                    copy.iter().try_for_each(|path| std::fs::write(path, &html).at(path))?;
                    self.note(Note::Report { name, title, sha256 })?;
                }
                Said::End(end) => self.end = Some(end),
            }
        }
        Ok(())
    }

    fn note(&mut self, note: Note) -> Stored<()> {
        self.noted += 1;
        self.journal().append_if(|state| state.notes.len() < self.noted, Event::Noted(note)).map(drop)
    }

    fn ask(&mut self, Asked { id, node, supplied, position, .. }: Asked) -> Stored<Result<(), Fault>> {
        let artifacts = self.journal().folder.artifacts();
        let recorded = self
            .journal()
            .with_state(|state| state.steps.get(&id).map(|step| (step.start.clone(), step.outcome.is_some())));
        let (start, is_finished) = recorded.unwrap_or_default();
        if let Some(start) = &start
            && !artifacts.read_projection(start)?.starts_with(node.prompt.as_bytes())
        {
            return Ok(Err(diverged(&id).at(position)));
        }
        if is_finished {
            return Ok(Ok(()));
        }
        let (spec, scope) = match self.binder.bind(node) {
            Ok(bound) => bound,
            Err(problem) => return Ok(Err(Fault::of_problem(&problem).at(position))),
        };
        let prompt = if spec.node.kind == NodeKind::Human { spec.node.prompt.clone() } else { String::new() };
        self.declare(Node { prompt, system: None, output_schema: None, ..spec.node.clone() })?;
        let may_reuse = !self.context.reusable.is_empty() && spec.node.uses_model() && start.is_none();
        let key = may_reuse
            .then(|| project(&spec, &supplied, |digest| artifacts.read(digest)).ok())
            .flatten()
            .map(|projection| projection.key);
        let rank = key.and_then(|key| self.context.reusable.take(key, &id)).map(|kept| kept.rank);
        let step =
            Step { context: self.context.clone(), spec, id: id.clone(), scope: scope.catching(Catch::AllButFatal) };
        match rank {
            Some(rank) => drop(self.kept.insert((rank, id), (step, supplied))),
            None => self.due.push((step, supplied)),
        }
        Ok(Ok(()))
    }

    fn declare(&self, node: Node) -> Stored<()> {
        let id = node.id.clone();
        self.journal()
            .append_if(|state| !state.declared.contains_key(&id), Event::NodeDeclared { node: node.into() })
            .map(drop)
    }

    /// Records how the script ended, if it did.
    fn finish(mut self) -> Stored<Rest> {
        let (name, outcome) = match self.end.take() {
            None => return Ok(Rest::Stopped),
            Some(Ok(text)) => {
                (RESULT, Outcome::of(Accepted { output: self.journal().put(text.as_bytes())?, ..Accepted::default() }))
            }
            Some(Err(fault)) => (SCRIPT, Outcome::Failed { failure: fault.failure() }),
        };
        let step = StepId::new(None, name, 1);
        self.declare(Node { kind: NodeKind::Workflow, consumes: Vec::new(), ..Node::new(name.to_owned()) })?;
        self.journal()
            .append_if(|state| !state.steps.contains_key(&step), Event::StepFinished { step: step.clone(), outcome })?;
        Ok(Rest::Finished(vec![step]))
    }
}
