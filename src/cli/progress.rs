//! A run's progress on stderr: a live line for each step and a bar for each list on a terminal, and a plain log elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use atlas_core::model::ModelRef;
use atlas_core::run::{Attempt, Awaited, Decision, Group, Note, Outcome, RunId, RunState, StepId, StepState, Verdict};
use atlas_core::text::{clip, span_of_time, variant_name};
use atlas_core::workflow::{DEFAULT, FAIL};
use atlas_provider_sdk::Activity;
use console::style;
use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};
use jiff::Timestamp;

use super::terminal::{self, one_line};
use crate::engine::Activities;
use crate::graph::name_of_step;
use crate::store::Runs;
use crate::views::{awaiting, cluster_waits, economy_waits};

const LIVE_LINES_MAX: usize = 16;
const ITEMS_TOLD_MAX: u32 = 20;
const WAIT_TOLD_EVERY: Duration = Duration::from_secs(120);
const SPINNER: &str = "{spinner:.cyan} {prefix:.bold} {wide_msg}";
const LIST: &str = "{spinner:.cyan} {prefix:.bold} {bar:24} {pos} of {len} items; {wide_msg}";
const DOWNLOAD: &str = "{spinner:.cyan} {prefix:.bold} {msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta}";

pub struct Progress {
    runs: Runs,
    /// Known from the first update on.
    pub run_id: Option<RunId>,
    lines: MultiProgress,
    live: BTreeMap<usize, ProgressBar>,
    /// For each unfinished step, by its place in the run: how many of its attempts have been told.
    told_attempts: BTreeMap<usize, usize>,
    told_steps: usize,
    told_finished: usize,
    told_download: bool,
    told_items: BTreeMap<StepId, u32>,
    /// When each list was first seen, and how many of its items had ended by then.
    lists_met: BTreeMap<StepId, (Instant, u32)>,
    /// By step: what its process was last said to be doing.
    told_doing: BTreeMap<usize, String>,
    told_gates: usize,
    told_notes: usize,
    waits: Waits,
}

/// Keeps the lines about a vendor's troubles few, however many there are.
#[derive(Default)]
pub struct Waits {
    /// By model and reason: when a wait was last told, and the end that was told.
    told: BTreeMap<(ModelRef, String), (Instant, Timestamp)>,
    /// How many batches had been created when they were last told, and the cheap hours that were.
    economy_told: (usize, BTreeMap<ModelRef, Timestamp>),
    cluster_told: Vec<String>,
    failures_told: BTreeSet<(ModelRef, String)>,
}

impl Waits {
    pub fn news(&mut self, state: &RunState) -> Vec<String> {
        let mut lines = Vec::new();
        let economy = (state.batches.values().filter(|batch| batch.id.is_some()).count(), state.cheap_hours.clone());
        if std::mem::replace(&mut self.economy_told, economy) != self.economy_told {
            let waits = economy_waits(state, Timestamp::now());
            lines.extend(waits.iter().map(|wait| format!("waiting for {}", one_line(wait))));
        }
        let told = std::mem::replace(&mut self.cluster_told, cluster_waits(state));
        lines.extend(
            self.cluster_told
                .iter()
                .filter(|wait| !told.contains(wait))
                .map(|wait| format!("waiting for {}", one_line(wait))),
        );
        for awaited in state.waiting(Timestamp::now()) {
            let key = (awaited.model.clone(), awaited.reason.to_string());
            let is_told = |(at, until): &(Instant, Timestamp)| {
                let is_far_later = until.duration_until(awaited.until).unsigned_abs() > WAIT_TOLD_EVERY;
                *until == awaited.until || (at.elapsed() < WAIT_TOLD_EVERY && !is_far_later)
            };
            if !self.told.get(&key).is_some_and(is_told) {
                self.told.insert(key, (Instant::now(), awaited.until));
                lines.push(format!("waiting for {}", one_line(&awaiting(awaited))));
            }
        }
        lines
    }

    /// A failure of the vendor's hits every step alike, so only the first of each kind is.
    fn is_worth_telling(&mut self, attempt: &Attempt, code: &str) -> bool {
        let is_vendors = attempt.verdict().and_then(Verdict::rejection).is_none_or(|(code, _)| code.is_outage());
        let model = attempt.model().filter(|_| is_vendors);
        model.is_none_or(|model| self.failures_told.insert((model.clone(), code.to_owned())))
    }
}

impl Progress {
    pub fn new(runs: Runs) -> Self {
        Self {
            runs,
            run_id: None,
            lines: MultiProgress::new(),
            live: BTreeMap::new(),
            told_attempts: BTreeMap::new(),
            told_steps: 0,
            told_finished: 0,
            told_download: false,
            told_items: BTreeMap::new(),
            lists_met: BTreeMap::new(),
            told_doing: BTreeMap::new(),
            told_gates: 0,
            told_notes: 0,
            waits: Waits::default(),
        }
    }

    /// An item is named by its path or its first words too.
    fn name(&self, state: &RunState, id: &StepId) -> String {
        one_line(&name_of_step(&self.runs.folder(state.header.run_id.clone()).artifacts(), state, id))
    }

    /// A list's failures, its cost so far, and the time left at the pace that has been seen here.
    fn standing(&mut self, id: &StepId, list: &Group) -> String {
        let ended = list.succeeded + list.failed;
        let (since, ended_then) = *self.lists_met.entry(id.clone()).or_insert((Instant::now(), ended));
        let left = list.items.unwrap_or(0).saturating_sub(ended);
        let time_left = since.elapsed().checked_div(ended.saturating_sub(ended_then)).map(|each| each * left);
        let failed = (list.failed > 0).then(|| format!("{} failed so far", list.failed));
        let time_left = time_left.filter(|_| left > 0).map(|time| format!("about {} left", span_of_time(time)));
        Vec::from_iter([failed, Some(list.totals.accounted.to_string()), time_left].into_iter().flatten()).join(", ")
    }

    pub fn update(&mut self, state: &RunState, activities: &Activities) {
        if self.run_id.replace(state.header.run_id.clone()).is_none() {
            self.tell(&format!("Run {} of {}", state.header.run_id, one_line(&state.header.graph)));
        }
        self.told_attempts.extend((self.told_steps..state.steps.len()).map(|index| (index, 0)));
        self.told_steps = state.steps.len();
        for &index in state.finish_order.iter().skip(self.told_finished) {
            let Some((id, step)) = state.steps.get_index(index) else { continue };
            self.tell_failures(state, index, id, step);
            self.told_attempts.remove(&index);
            self.told_doing.remove(&index);
            self.live.remove(&index).inspect(|line| line.finish_and_clear());
            // Of many items, only the failures and every tenth of the way are told.
            let items = id.ancestors().filter_map(|outer| Some((state.group(&outer)?.items?, outer))).last();
            match items.filter(|(total, _)| *total > ITEMS_TOLD_MAX) {
                Some((total, outer)) if id.parent().as_ref() == Some(&outer) => {
                    let count = *self.told_items.entry(outer.clone()).and_modify(|count| *count += 1).or_insert(1);
                    if count.is_multiple_of(total.div_ceil(10)) && count < total && self.lines.is_hidden() {
                        let standing = state.group(&outer).map(|list| self.standing(&outer, list)).unwrap_or_default();
                        self.tell(&format!("  {outer} {count} of {total} items; {standing}"));
                    }
                }
                Some(_) => {}
                None => self.tell(&finished_line(&self.name(state, id), step)),
            }
        }
        self.told_finished = state.finish_order.len();
        for note in state.notes.iter().skip(std::mem::replace(&mut self.told_notes, state.notes.len())) {
            match note {
                Note::Phase { title } => self.tell(&style(one_line(title)).bold().for_stderr().to_string()),
                Note::Log { text } => self.tell(&format!("  {}", one_line(text))),
                Note::Warning { .. } | Note::Report { .. } => {}
            }
        }
        for index in self.told_attempts.keys().copied().collect::<Vec<_>>() {
            let Some((id, step)) = state.steps.get_index(index) else { continue };
            self.tell_failures(state, index, id, step);
            self.show_live(index, id, step, activities.get(id).cloned(), state.waiting(Timestamp::now()).next());
        }
        for line in self.waits.news(state) {
            self.tell(&format!("  {line}"));
        }
    }

    /// Tells of each gate that has opened since the last call; `how` says where it is decided.
    pub fn tell_gates(&mut self, state: &RunState, how: impl Fn(&str) -> String) {
        for (id, _, open) in state.gates().skip(self.told_gates) {
            self.told_gates += 1;
            if open.answer.is_none() {
                let subject =
                    state.subject(id).map(|subject| format!(" ({})", terminal::one_line(&subject))).unwrap_or_default();
                self.tell(&format!(
                    "{} {id}{subject} needs a person: {}",
                    style("?").cyan().for_stderr(),
                    how(&open.gate.gate_id)
                ));
            }
        }
    }

    pub fn has_told_gates(&self) -> bool {
        self.told_gates > 0
    }

    pub fn clear(&mut self) {
        for line in std::mem::take(&mut self.live).into_values() {
            line.finish_and_clear();
        }
    }

    /// `line` is already safe to print.
    fn tell(&self, line: &str) {
        if self.lines.is_hidden() {
            terminal::note(&console::strip_ansi_codes(line));
        } else {
            let _ = self.lines.println(line);
        }
    }

    fn tell_failures(&mut self, state: &RunState, index: usize, id: &StepId, step: &StepState) {
        let settled = step.attempts.len() - usize::from(step.open_attempt().is_some());
        let told = self.told_attempts.insert(index, settled).unwrap_or(settled);
        for attempt in &step.attempts[told.max(step.forgiven).min(settled)..settled] {
            if let Some((code, reason)) =
                attempt.failure().filter(|(code, _)| self.waits.is_worth_telling(attempt, code))
            {
                self.tell(&format!(
                    "{} {} {} {code}: {}",
                    style("!").yellow().for_stderr(),
                    self.name(state, id),
                    attempt.author(),
                    one_line(reason)
                ));
            }
        }
    }

    fn show_live(
        &mut self,
        index: usize,
        id: &StepId,
        step: &StepState,
        activity: Option<Activity>,
        awaited: Option<&Awaited>,
    ) {
        let list = step.group.as_deref().filter(|group| group.items.is_some() && !id.is_in_item());
        let standing = list.map(|list| self.standing(id, list));
        let place =
            step.open_attempt().and_then(Attempt::worker).map(|worker| format!("on {worker}: ")).unwrap_or_default();
        if self.lines.is_hidden() {
            if let Some(Activity::Doing(what)) = &activity
                && self.told_doing.insert(index, what.clone()).as_ref() != Some(what)
            {
                self.tell(&format!("  {id} {place}{}", one_line(what)));
            }
            if let Some(Activity::Downloading { total_bytes, .. }) = activity
                && !std::mem::replace(&mut self.told_download, true)
            {
                self.tell(&format!("Downloading the model ({} MB); this happens once", total_bytes / 1_000_000));
            }
            return;
        }
        // A list's bar stands for its items. Only one that runs a program, or downloads a model, has more to show.
        if id.is_in_item() && !matches!(activity, Some(Activity::Doing(_) | Activity::Downloading { .. })) {
            self.live.remove(&index).inspect(|line| line.finish_and_clear());
            return;
        }
        if !self.live.contains_key(&index) && self.live.len() < LIVE_LINES_MAX {
            let line = self.lines.add(ProgressBar::new_spinner().with_prefix(id.to_string()));
            line.enable_steady_tick(Duration::from_millis(100));
            self.live.insert(index, line);
        }
        let Some(line) = self.live.get(&index) else { return };
        let (template, message) = match (step.open_call(), activity) {
            (None, _)
                if let Some(awaited) =
                    awaited.filter(|awaited| step.attempts.last().and_then(Attempt::model) == Some(&awaited.model)) =>
            {
                (SPINNER, format!("waiting for {}", one_line(&awaiting(awaited))))
            }
            (_, Some(Activity::Doing(what))) => (SPINNER, one_line(&format!("{place}{what}"))),
            _ if step.is_with_workers() && place.is_empty() => (SPINNER, "queued for a worker".to_owned()),
            _ if step.is_with_workers() => (SPINNER, one_line(&format!("{place}at work; Ctrl-C leaves it going"))),
            (Some(call), Some(Activity::Receiving { bytes: bytes @ 1.. })) => {
                (SPINNER, format!("{} writing, {}", call.model, HumanBytes(bytes)))
            }
            (Some(call), _) if call.is_batched => {
                (SPINNER, format!("in a batch for {}; Ctrl-C leaves it open", call.model))
            }
            (Some(call), _) => (SPINNER, format!("{} reading", call.model)),
            (None, Some(Activity::Downloading { bytes, total_bytes })) => {
                line.set_length(total_bytes);
                line.set_position(bytes);
                (DOWNLOAD, "downloading the model".to_owned())
            }
            (None, Some(Activity::Loading)) => (SPINNER, "loading the model".to_owned()),
            (None, _) if let Some((list, standing)) = list.zip(standing) => {
                line.set_length(list.items.unwrap_or(0).into());
                line.set_position((list.succeeded + list.failed).into());
                (LIST, standing)
            }
            (None, _) if step.group.is_some() => (SPINNER, String::new()),
            (None, _) if let Some(used) = step.open_tool_use() => {
                (SPINNER, one_line(&format!("calling {}", used.name)))
            }
            (None, _) if step.gate.is_some() => (SPINNER, "waiting for a decision; Ctrl-C leaves it open".to_owned()),
            (None, _) => (SPINNER, "waiting its turn".to_owned()),
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            line.set_style(style);
        }
        line.set_message(message);
    }
}

fn finished_line(name: &str, step: &StepState) -> String {
    let totals = step.totals();
    let (mark, detail) = match &step.outcome {
        Some(_) if let Some(answer) = step.answer() => {
            let mark = if answer.decision == Decision::Reject { style("✗").red() } else { style("✓").green() };
            (mark, format!("{} {}", variant_name(&answer.decision), clip(&answer.comment, 200)))
        }
        Some(Outcome::Succeeded(result)) => match &result.reused_from {
            Some(run) => (style("✓").green(), format!("reused from {run}")),
            None => {
                let cost = match totals.cost() {
                    Some(cost) => cost.to_string(),
                    None if totals.accounted > totals.known => format!("about {}", totals.accounted),
                    None => "cost unknown".to_owned(),
                };
                let seconds = step.attempts.iter().map(Attempt::duration_ms).sum::<u64>() as f64 / 1000.0;
                let route = if result.accepted.route.is_empty() {
                    String::new()
                } else {
                    format!(", route {}", result.accepted.route.join(" + "))
                };
                let degraded = if result.degraded { " (fallback)" } else { "" };
                let tokens = format!("{} tokens in, {} out", totals.input_tokens, totals.output_tokens);
                let detail = match &result.model {
                    Some(model) => format!("{model}{degraded}, {seconds:.1} s, {tokens}, {cost}{route}"),
                    None if let Some(group) = &step.group => {
                        let items = group
                            .items
                            .map(|total| format!("{} of {total} items, ", group.succeeded))
                            .unwrap_or_default();
                        format!("{items}{:.1} s, {tokens}, {cost}", step.duration().as_secs_f64())
                    }
                    None if !step.tool_uses.is_empty() => format!("{:.1} s{route}", step.duration().as_secs_f64()),
                    None => format!("{seconds:.1} s{route}"),
                };
                // A command that an edge leads on from has succeeded as a step, whatever its verdict.
                let mark = match result.accepted.route.first().filter(|_| result.model.is_none()).map(String::as_str) {
                    Some(FAIL) => style("✗").red(),
                    Some(DEFAULT) => style("·"),
                    _ => style("✓").green(),
                };
                (mark, detail)
            }
        },
        // No attempt has told why, as for a file that cannot be read.
        Some(Outcome::SoftFailed { failure, .. }) if !step.has_begun() => {
            (style("!").yellow(), format!("failed with {}: {}", failure.code, failure.reason))
        }
        Some(Outcome::SoftFailed { failure, .. }) => (style("!").yellow(), format!("failed with {}", failure.code)),
        Some(Outcome::Failed { failure }) => (style("✗").red(), format!("failed with {}", failure.code)),
        Some(Outcome::ChangesRequested { .. }) | None => (style(" "), String::new()),
    };
    format!("{} {name} {}", mark.for_stderr(), one_line(&detail))
}
