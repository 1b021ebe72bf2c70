//! All that was spent from some day on, read from the ledgers and the log.

use std::collections::{BTreeMap, BTreeSet};

use atlas_core::model::ModelRef;
use atlas_core::run::{RunId, Totals};
use jiff::civil::Date;

use super::log::Line;
use super::{Accounts, just_before};
use crate::store::{StoreError, Stored};

#[derive(Default)]
pub struct Statement {
    pub totals: BTreeMap<Entry, Totals>,
    /// Runs whose ledgers cannot be read, and so are not counted.
    pub unreadable: Vec<RunId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub day: Date,
    pub workflow: String,
    pub model: ModelRef,
}

impl Statement {
    fn entry(&mut self, day: Date, workflow: &str, model: ModelRef) -> &mut Totals {
        self.totals.entry(Entry { day, workflow: workflow.to_owned(), model }).or_default()
    }

    fn add(&mut self, day: Date, workflow: &str, models: BTreeMap<ModelRef, Totals>) {
        for (model, totals) in models {
            let sum = self.entry(day, workflow, model);
            *sum = sum.plus(totals);
        }
    }
}

impl Accounts {
    /// The log is read last, so a run that is pruned meanwhile is found in one or the other. This blocks.
    pub fn statement(&self, since: Date) -> Stored<Statement> {
        let mut statement = Statement::default();
        let mut counted = BTreeSet::new();
        for folder in self.runs.all()?.into_iter().filter(|run| run.ledger().may_have_changed_since(just_before(since)))
        {
            let has_writer = folder.has_writer().unwrap_or(false);
            match folder.tally().map_err(|error| folder.absence().unwrap_or(error)) {
                Ok(tally) => {
                    for (day, models) in tally.spending(has_writer).split_off(&since) {
                        statement.add(day, &tally.graph, models);
                    }
                    counted.insert(folder.id);
                }
                Err(StoreError::NotFound(_) | StoreError::Foreign(_)) => {}
                Err(_) => statement.unreadable.push(folder.id),
            }
        }
        for day in self.logged_days()?.into_iter().filter(|day| *day >= since) {
            let mut pruned = BTreeMap::new();
            for line in self.read_log(day, 0)?.0 {
                match line {
                    Line::Pruned { run_id, workflow, models } => _ = pruned.insert(run_id, (workflow, models)),
                    Line::Held { purpose, model, nanousd } => {
                        let sum = statement.entry(day, &purpose, model);
                        *sum = sum.plus(Totals { calls: 1, accounted: nanousd, unknown_count: 1, ..Totals::default() });
                    }
                    Line::Settled { purpose, model, held_nanousd, totals } => {
                        let sum = statement.entry(day, &purpose, model);
                        sum.accounted = sum.accounted.saturating_sub(held_nanousd);
                        sum.unknown_count = sum.unknown_count.saturating_sub(1);
                        *sum = sum.plus(totals);
                    }
                }
            }
            for (_, (workflow, models)) in pruned.into_iter().filter(|(run_id, _)| !counted.contains(run_id)) {
                statement.add(day, &workflow, models);
            }
        }
        Ok(statement)
    }
}
