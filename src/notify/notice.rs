//! Which notification a run owes next.

use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::run::{Ending, RunId, RunState};
use atlas_core::text::clip;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::Occasion;
use crate::views::{awaiting, gate_path};

/// A job that lives at a rate limit waits again and again.
const WAITS_APART: Duration = Duration::from_secs(3600);

/// It holds nothing of the task, of any output or of an error's reason, since those may be private.
#[derive(Serialize)]
pub(super) struct Notice {
    pub event: Occasion,
    pub run_id: Option<RunId>,
    pub workflow: String,
    pub cost_usd: f64,
    pub approval_url: Option<String>,
    /// The same in a sentence. A chat's webhook shows this field.
    pub text: String,
}

impl Notice {
    pub fn of_refusal(workflow: &str, code: Code) -> Self {
        Self {
            event: Occasion::Failed,
            run_id: None,
            workflow: workflow.to_owned(),
            cost_usd: 0.0,
            approval_url: None,
            text: format!("Atlas: {} could not start: {code}.", for_chat(workflow)),
        }
    }
}

/// Chats read `<…>` and `@…` as links and calls to everyone.
fn for_chat(name: &str) -> String {
    clip(name, 100).replace(['<', '>', '@'], "_")
}

/// What has been told of a run. It is kept in the run's folder.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Told {
    /// How many gates had opened.
    gates: usize,
    /// When the cause of the last wait began.
    wait: Option<Timestamp>,
    /// When it last ended. A run that is retried ends again.
    ending: Option<Timestamp>,
}

impl Told {
    /// The next notice, and what will have been told with it. Gates that opened together share one.
    pub fn next(&self, state: &RunState, page_origin: &str) -> Option<(Notice, Self)> {
        let run_id = &state.header.run_id;
        let notice = |event, what: String, approval_url| {
            let name = for_chat(&state.header.graph);
            Notice {
                event,
                run_id: Some(run_id.clone()),
                workflow: state.header.graph.clone(),
                cost_usd: state.totals.accounted.usd(),
                approval_url,
                text: format!("Atlas: {name} (run {run_id}, {}) {what}", state.totals.accounted),
            }
        };
        if let Some(ending) = state.ending.as_ref().filter(|_| self.ending != Some(state.updated)) {
            let (event, what) = match ending {
                Ending::Cancelled => return None,
                Ending::Failed { failure, node } => {
                    let place = node.as_ref().map(|node| format!(" at {}", for_chat(node))).unwrap_or_default();
                    (Occasion::Failed, format!("failed{place} with {}.", failure.code))
                }
                Ending::Done { .. } if state.is_partial() => {
                    (Occasion::Partial, "is done, but a part of it failed.".to_owned())
                }
                Ending::Done { .. } => (Occasion::Done, "is done.".to_owned()),
            };
            return Some((notice(event, what, None), Self { ending: Some(state.updated), ..self.clone() }));
        }
        let new_gates = state.gates().skip(self.gates).map(|(_, _, opened)| &opened.gate.gate_id);
        let open = Vec::from_iter(new_gates.filter(|gate_id| state.open_gate(gate_id).is_some()));
        if let Some(first) = open.first() {
            let url = format!("{page_origin}{}", gate_path(run_id, first));
            let decisions = if open.len() == 1 { "a decision".to_owned() } else { format!("{} decisions", open.len()) };
            let notice = notice(Occasion::Gate, format!("needs {decisions}: {url}"), Some(url));
            return Some((notice, Self { gates: state.gate_count(), ..self.clone() }));
        }
        let is_news =
            |began: Timestamp| self.wait.is_none_or(|told| told.duration_until(began).unsigned_abs() >= WAITS_APART);
        let (awaited, began) = state.long_wait().filter(|(_, began)| is_news(*began))?;
        let what = format!("is waiting for {}, and goes on by itself.", awaiting(awaited));
        Some((notice(Occasion::Waiting, what, None), Self { wait: Some(began), ..self.clone() }))
    }
}
