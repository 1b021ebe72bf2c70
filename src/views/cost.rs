//! What the home has spent, summed by workflow, model or day.

use std::collections::BTreeMap;

use atlas_core::money::NanoUsd;
use atlas_core::run::{RunId, Totals, day_of};
use atlas_core::text::non_blank;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Views;
use super::since::since;
use crate::accounts::Accounts;
use crate::accounts::Entry;
use crate::config::Settings;
use crate::error::Result;

#[derive(Default, Deserialize, JsonSchema)]
pub struct CostArgs {
    /// 7d, today, or a date. Whole days in UTC are counted. Default: all time.
    pub since: Option<String>,
    /// What a row is. Default: workflow.
    pub by: Option<Grouping>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    #[default]
    Workflow,
    Model,
    Day,
}

#[derive(Serialize, JsonSchema)]
pub struct CostReport {
    /// What caps count: known costs, and the most that each call which reported none can have cost. Pruned runs are in it.
    pub total_usd: f64,
    /// The first day that is counted. Null for all time.
    pub since: Option<String>,
    pub by: Grouping,
    /// The dearest first; or by day, the newest.
    pub rows: Vec<CostRow>,
    pub today_usd: f64,
    pub max_cost_usd_per_day: Option<f64>,
    /// Runs that are not counted, since their ledgers cannot be read.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    pub unreadable: Vec<RunId>,
}

#[derive(Serialize, JsonSchema)]
pub struct CostRow {
    /// The workflow, model or day. `(embeddings)` and `(probes)` stand for workflows.
    pub name: String,
    pub cost_usd: f64,
    pub calls: u64,
    /// Those of the calls that are counted at their most, or that have no price.
    pub unknown_cost_calls: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Views {
    pub fn cost(&self, args: &CostArgs) -> Result<CostReport> {
        let accounts = &self.planner.knowledge.accounts;
        let now = self.engine.runs.system.now();
        let first_day = non_blank(&args.since).map(|text| since(text, now, TimeZone::UTC)).transpose()?.map(day_of);
        let statement = accounts.statement(first_day.unwrap_or(Date::MIN))?;
        let by = args.by.unwrap_or_default();
        let mut sums = BTreeMap::<String, Totals>::new();
        for (Entry { day, workflow, model }, totals) in &statement.totals {
            let name = match by {
                Grouping::Workflow => workflow.clone(),
                Grouping::Model => model.to_string(),
                Grouping::Day => day.to_string(),
            };
            let sum = sums.entry(name).or_default();
            *sum = sum.plus(*totals);
        }
        let mut sums = Vec::from_iter(sums);
        match by {
            Grouping::Day => sums.reverse(),
            Grouping::Workflow | Grouping::Model => sums.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.accounted)),
        }
        let of_today = statement.totals.iter().filter(|(entry, _)| entry.day == day_of(now));
        Ok(CostReport {
            total_usd: sums.iter().map(|(_, totals)| totals.accounted).sum::<NanoUsd>().usd(),
            since: first_day.map(|day| day.to_string()),
            by,
            rows: sums.into_iter().map(row).collect(),
            today_usd: of_today.map(|(_, totals)| totals.accounted).sum::<NanoUsd>().usd(),
            max_cost_usd_per_day: Settings::load(&self.planner.home)?.max_cost_usd_per_day.map(NanoUsd::usd),
            unreadable: statement.unreadable,
        })
    }
}

fn row((name, totals): (String, Totals)) -> CostRow {
    CostRow {
        name,
        cost_usd: totals.accounted.usd(),
        calls: totals.calls,
        unknown_cost_calls: totals.unknown_count,
        input_tokens: totals.input_tokens,
        output_tokens: totals.output_tokens,
    }
}

impl Views {
    /// What the daily cap still allows, if there is one.
    pub(super) fn left_today(&self, prepared: &crate::planner::Prepared) -> Option<NanoUsd> {
        let cap = prepared.config.settings.max_cost_usd_per_day?;
        let accounts = Accounts::new(self.planner.runs.clone());
        let statement = accounts.statement(accounts.today()).ok()?;
        Some(cap.saturating_sub(statement.totals.values().map(|totals| totals.accounted).sum()))
    }
}
