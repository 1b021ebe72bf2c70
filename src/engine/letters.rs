//! What a writer does with a request from outside.

use atlas_core::run::{Event, RunState};
use jiff::Timestamp;

use crate::store::{Journal, Letter, Stored};

/// Records the first request to cancel, the first answer to each gate, and each order that is new and allowed.
/// The sender has checked an answer's evidence, and finds out for itself why a letter was passed over.
pub(super) fn accept(journal: &Journal, letter: Letter) -> Stored<()> {
    let now = journal.folder.system.now();
    journal.append_decided(|state| ((), event_for(letter, state, now)))
}

pub(super) fn accept_inbox(journal: &Journal) -> Stored<()> {
    journal.folder.inbox().letters().into_iter().try_for_each(|letter| accept(journal, letter))
}

fn event_for(letter: Letter, state: &RunState, now: Timestamp) -> Option<Event> {
    match letter {
        Letter::Cancel { request_id, reason } => {
            state.cancel.is_none().then_some(Event::CancelRequested { request_id, reason })
        }
        Letter::Decide { expires, .. } | Letter::Order { expires, .. } if now >= expires => None,
        Letter::Decide { answer, .. } => {
            let (step, ..) = state.open_gate(&answer.gate.gate_id).filter(|(_, _, open)| open.gate == answer.gate)?;
            Some(Event::GateDecided { step: step.clone(), answer })
        }
        Letter::Order { order, .. } => {
            let is_new = !state.team.receipts.contains_key(&order.request_id);
            (is_new && state.is_going() && state.team.check(&order).is_ok()).then_some(Event::TeamOrdered(order))
        }
    }
}
