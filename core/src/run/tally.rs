//! The little that a list of runs shows of each. Unlike a run's state, it stays small however long the ledger grows.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use super::attempt::{CallEnd, CallStart};
use super::event::{Event, Outcome};
use super::ids::StepId;
use super::state::Status;
use super::totals::Totals;
use crate::model::ModelRef;

/// By the day on which each call began, then by its model.
pub type Spending = BTreeMap<Date, BTreeMap<ModelRef, Totals>>;

const NODES_DONE_KEPT: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    /// The workflow's name.
    pub graph: String,
    pub started: Timestamp,
    pub updated: Timestamp,
    /// The last 20 nodes to have finished without ending the run.
    pub nodes_done: VecDeque<String>,
    totals: Totals,
    steps_failed: usize,
    spending: Spending,
    /// Each with the day on which it began.
    open_calls: BTreeMap<StepId, (Date, CallStart)>,
    /// `None` while the run needs a writer.
    at_rest: Option<Status>,
}

impl Tally {
    pub fn new(graph: String, started: Timestamp) -> Self {
        Self {
            graph,
            started,
            updated: started,
            nodes_done: VecDeque::new(),
            totals: Totals::default(),
            steps_failed: 0,
            spending: Spending::new(),
            open_calls: BTreeMap::new(),
            at_rest: None,
        }
    }

    pub fn apply(&mut self, at: Timestamp, event: &Event) {
        self.updated = at;
        self.at_rest = None;
        if matches!(event, Event::StepFinished { outcome, .. } if outcome.failure().is_some()) {
            self.steps_failed += 1;
        }
        match event {
            Event::RunRetried(retry) => {
                self.steps_failed = self.steps_failed.saturating_sub(retry.steps.len());
                for group in retry.groups.iter().filter(|group| group.is_listed()) {
                    let place = self.nodes_done.iter().rposition(|node| *node == group.node);
                    place.and_then(|place| self.nodes_done.remove(place));
                }
            }
            Event::CallStarted { step, start } => {
                self.totals.open(start);
                share_of(&mut self.spending, day_of(at), start).open(start);
                self.open_calls.insert(step.clone(), (day_of(at), start.clone()));
            }
            Event::CallFinished { step, end } => {
                if let Some((day, start)) = self.open_calls.remove(step) {
                    share_of(&mut self.spending, day, &start).settle(&start, end);
                    self.totals.settle(&start, end);
                }
            }
            Event::CallsReported { step, calls } => {
                let Some((day, allotment)) = self.open_calls.remove(step) else { return };
                for totals in [share_of(&mut self.spending, day, &allotment), &mut self.totals] {
                    totals.withdraw(&allotment);
                    for call in calls {
                        let start = call.start(&allotment);
                        totals.open(&start);
                        totals.settle(&start, &call.end);
                    }
                }
            }
            Event::StepFinished { step, outcome } if step.is_listed() && !matches!(outcome, Outcome::Failed { .. }) => {
                self.nodes_done.push_back(step.node.clone());
                if self.nodes_done.len() > NODES_DONE_KEPT {
                    self.nodes_done.pop_front();
                }
            }
            Event::RunPaused => self.at_rest = Some(Status::Paused),
            Event::RunFinished(ending) => self.at_rest = Some(Status::of_ending(ending)),
            _ => {}
        }
    }

    pub fn status(&self, has_writer: bool) -> Status {
        self.at_rest.unwrap_or(if has_writer { Status::Running } else { Status::Interrupted })
    }

    /// As `RunState::is_partial`.
    pub fn is_partial(&self) -> bool {
        self.at_rest == Some(Status::Done) && self.steps_failed > 0
    }

    pub fn has_ended(&self) -> bool {
        self.at_rest.is_some_and(|status| status != Status::Paused)
    }

    /// With no writer, a call that is still open counts as lost.
    pub fn totals(&self, has_writer: bool) -> Totals {
        let mut totals = self.totals;
        for (_, start) in self.open_calls.values().filter(|_| !has_writer) {
            totals.settle(start, &CallEnd::unknown(start, "", 0));
        }
        totals
    }

    /// As `totals`.
    pub fn spending(&self, has_writer: bool) -> Spending {
        let mut spending = self.spending.clone();
        for (day, start) in self.open_calls.values().filter(|_| !has_writer) {
            share_of(&mut spending, *day, start).settle(start, &CallEnd::unknown(start, "", 0));
        }
        spending
    }
}

fn share_of<'a>(spending: &'a mut Spending, day: Date, call: &CallStart) -> &'a mut Totals {
    spending.entry(day).or_default().entry(call.model.clone()).or_default()
}

/// In UTC, so that processes in different time zones agree on it.
pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}
