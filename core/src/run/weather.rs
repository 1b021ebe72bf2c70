//! What a run has seen of each model's passing failures: its limits, outages and broken connections.

use std::ops::Range;
use std::time::Duration;

use atlas_provider_sdk::FailureCode;
use jiff::Timestamp;

use super::step::elapsed;
use super::{Awaited, Call, CallEnd, FailedCode, Passing, Verdict};
use crate::pace::Hindrance;

/// A longer silence than was asked for, by more than this, means that the machine slept. It is not counted.
const SILENCE_MAX: Duration = Duration::from_secs(600);

/// A spell that has hit this many requests afresh is about the model, and not about them.
const VICTIMS_OF_OUTAGE: usize = 3;

/// Of one model in one run.
#[derive(Clone, Debug, Default)]
pub struct Weather {
    /// When the newest call that it answered began.
    answered: Option<Timestamp>,
    /// It has failed some request again and again while it answered others.
    fails_some_requests: bool,
    pub spell: Option<Spell>,
}

/// The passing failures since a model last answered.
#[derive(Clone, Debug)]
pub struct Spell {
    pub began: Timestamp,
    /// Of the newest failure.
    pub code: FailureCode,
    pub reason: String,
    /// The wait that the vendor asked for.
    pub asked: Option<Range<Timestamp>>,
    pub awaited: Option<Awaited>,
    /// The most tries that any one step has lost to an outage.
    pub most_tries: usize,
    /// The requests that it has hit which had not been failing already.
    new_victims: usize,
    /// The run's running time when it was last heard of.
    heard_after: Duration,
    limited_for: Duration,
    down_for: Duration,
}

/// A time, and the run's running time then.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub at: Timestamp,
    pub running_time: Duration,
}

impl Spell {
    pub fn hindrance(&self) -> Hindrance {
        if self.code == FailureCode::RateLimited { Hindrance::Limit } else { Hindrance::Outage }
    }

    /// The running time that its present kind of hindrance has taken, up to when it was last heard of.
    pub fn length(&self) -> Duration {
        match self.hindrance() {
            Hindrance::Limit => self.limited_for,
            Hindrance::Outage => self.down_for,
        }
    }

    /// What is left of the wait that the vendor asked for. A clock that was set back must not stretch it.
    pub fn asked_left(&self, now: Timestamp) -> Duration {
        self.asked.as_ref().filter(|asked| asked.contains(&now)).map_or(Duration::ZERO, |asked| elapsed(now, asked.end))
    }

    fn advance(&mut self, running_time: Duration) {
        let asked = self.asked.as_ref().map_or(Duration::ZERO, |asked| elapsed(asked.start, asked.end));
        let passed = running_time.saturating_sub(self.heard_after).min(asked + SILENCE_MAX);
        self.heard_after = running_time;
        match self.hindrance() {
            Hindrance::Limit => self.limited_for += passed,
            Hindrance::Outage => self.down_for += passed,
        }
    }
}

impl Weather {
    pub fn has_answered(&self) -> bool {
        self.answered.is_some()
    }

    /// Whether one more failure of a request, after these, would be about that request and not about the model.
    pub fn singles_out(&self, failed_before: &[&Call]) -> bool {
        let Some(first) = failed_before.iter().rfind(|call| call.passing() != Some(Passing::Limit)) else {
            return false;
        };
        let is_outage = self.spell.as_ref().is_some_and(|spell| spell.new_victims >= VICTIMS_OF_OUTAGE);
        // The last bad item of a list has no later ones to be compared with.
        !is_outage && (self.answered > Some(first.updated) || self.fails_some_requests)
    }

    fn spell_at(&mut self, now: Moment, code: FailureCode) -> &mut Spell {
        let spell = self.spell.get_or_insert_with(|| Spell {
            began: now.at,
            code,
            reason: "it takes no more requests for now".to_owned(),
            asked: None,
            awaited: None,
            most_tries: 0,
            new_victims: 0,
            heard_after: now.running_time,
            limited_for: Duration::ZERO,
            down_for: Duration::ZERO,
        });
        spell.advance(now.running_time);
        spell
    }

    pub(super) fn note_wait(&mut self, now: Moment, awaited: Awaited) {
        let spell = self.spell_at(now, awaited.reason);
        spell.awaited = Some(awaited);
    }

    /// `failed_before` are the same request's passing failures, newest first. Returns whether this call has failed
    /// again although later ones were answered.
    pub(super) fn note_call(&mut self, now: Moment, began: Timestamp, end: &CallEnd, failed_before: &[&Call]) -> bool {
        if end.is_answered() {
            self.answered = self.answered.max(Some(began));
            // A call that was already under way says nothing about a spell that began after it.
            let worked_then_failed = end.verdict.passing().is_some();
            self.spell.take_if(|spell| began >= spell.began || worked_then_failed);
        }
        let Some(passing) = end.verdict.passing() else { return false };
        let Verdict::Rejected { code: FailedCode::Attempt(code), reason, .. } = &end.verdict else { return false };
        let is_singled_out = self.singles_out(failed_before);
        let spell = self.spell_at(now, *code);
        // A call that was under way when a limit named its wait does not turn that wait into an outage.
        if passing == Passing::Limit || spell.hindrance() == Hindrance::Outage || spell.asked_left(now.at).is_zero() {
            spell.code = *code;
            spell.reason.clone_from(reason);
        }
        if let Some(until) = end.verdict.asked_wait().map(|wait| now.at.saturating_add(wait).unwrap_or(Timestamp::MAX))
            && spell.asked.as_ref().is_none_or(|asked| asked.end < until)
        {
            spell.asked = Some(now.at..until);
        }
        if passing == Passing::Limit {
            return false;
        }
        let outages = || failed_before.iter().filter(|call| call.passing() != Some(Passing::Limit));
        spell.most_tries = spell.most_tries.max(outages().count() + 1);
        spell.new_victims += usize::from(outages().next().is_none());
        self.fails_some_requests |= is_singled_out && outages().any(|call| call.is_singled_out);
        is_singled_out
    }
}
