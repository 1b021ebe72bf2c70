//! Running the steps that the walk says are due.

use std::collections::BTreeMap;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::{Event, Outcome, RunState};
use tokio::task::block_in_place;

use super::walk::{Walk, World};
use super::{Graph, closing};
use crate::step::{Flight, Landing, Rest, RunContext, Step};
use crate::store::{Stored, blocking};

struct Live<'a> {
    context: &'a RunContext,
    /// A resume skips the same nodes again, and must not record that twice.
    skips_recorded: BTreeMap<String, u32>,
}

impl World for Live<'_> {
    fn with_state<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        self.context.journal.with_state(look)
    }

    fn record(&mut self, event: Event) -> Stored<()> {
        match &event {
            Event::NodeSkipped { node } if let Some(count @ 1..) = self.skips_recorded.get_mut(node) => {
                *count -= 1;
                return Ok(());
            }
            Event::StepFinished { outcome: Outcome::Failed { .. }, .. } if self.context.is_halted() => return Ok(()),
            Event::StepFinished { outcome: Outcome::Failed { .. }, .. } => self.context.halt(),
            _ => {}
        }
        self.context.journal.append(event)
    }

    fn read(&self, digest: Digest) -> Stored<Vec<u8>> {
        block_in_place(|| self.context.journal.folder.artifacts().read(digest))
    }

    fn put(&mut self, bytes: Vec<u8>) -> Stored<Digest> {
        block_in_place(|| self.context.journal.put(&bytes))
    }

    fn items_max(&self) -> usize {
        usize::MAX
    }
}

/// Runs the graph until nothing is in flight. Steps that the ledger already holds are not run again.
pub async fn drive(graph: &Graph, context: &Arc<RunContext>) -> Stored<Rest> {
    let journal = &context.journal;
    let (mut walk, mut world) =
        (Walk::new(graph), Live { context, skips_recorded: journal.with_state(|state| state.skips.clone()) });
    let mut flight = Flight::new(context);
    // Enough items are made ready to keep every slot busy, and no more, so that memory does not grow with their number.
    let window = 2 * graph.checked.workflow.guards.parallelism() as usize;
    loop {
        while let Some((ticket, supplied)) = walk.next(&mut world, flight.running() < window && !context.is_halted())? {
            let step = Step {
                context: context.clone(),
                spec: ticket.spec.clone(),
                id: ticket.id.clone(),
                scope: ticket.scope.clone(),
            };
            flight.start(step, supplied, ticket);
        }
        match flight.next().await {
            Landing::Ended(ticket, outcome) => walk.settle(&ticket, &outcome),
            Landing::Woken => {}
            Landing::Idle => break,
        }
    }
    let Some(last_steps) = walk.last_steps() else { return Ok(flight.rest()) };
    if let Some(step) = closing::step(graph, context).filter(|step| world.outcome(&step.id).is_none()) {
        let (shared, outputs) = (context.clone(), journal.with_state(|state| closing::outputs(graph, state)));
        let supplied = blocking(move || closing::supplied(&shared.journal.folder.artifacts(), &outputs)).await;
        if step.run(supplied).await.is_none() {
            return Ok(Rest::Stopped);
        }
    }
    Ok(Rest::Finished(last_steps))
}
