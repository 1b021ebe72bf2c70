//! Whether a step should try a model now, wait for it, or give it up, after its passing failures.

use std::time::Duration;

use jiff::Timestamp;

use crate::digest::Digest;
use crate::model::ModelRef;
use crate::pace::{Hindrance, PAUSE_MAX, WaitsOut};
use crate::run::{
    Attempt, Awaited, Call, FailedCode, Passing, RunFailure, RunState, Spell, StepId, StepState, Weather,
};
use crate::text::span_of_time;

const OUTAGE_PATIENCE: Duration = Duration::from_secs(15 * 60);
const LIMIT_PATIENCE: Duration = Duration::from_secs(6 * 60 * 60);
const BACKOFF_FIRST: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(8);
/// For what looks like a mistake, and for what may be billed.
const TRIES: usize = 3;
/// Once a model has been failing for this long, a fallback is not kept waiting for it.
const FALLBACK_DELAY: Duration = Duration::from_secs(4);
const PROBE_STAGGER: Duration = Duration::from_millis(100);
/// A shorter wait is not worth a line in the ledger.
const NOTABLE: Duration = Duration::from_millis(900);
/// Nor is one that ends so soon after the wait that the ledger has.
const NOTABLY_LATER: Duration = Duration::from_secs(10);

/// How long one step waits after its `count`th failure.
pub fn backoff(count: u32) -> Duration {
    BACKOFF_FIRST.saturating_mul(1 << count.min(16)).min(BACKOFF_MAX)
}

/// How long a model may give no good reply before its steps fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Patience(pub Option<Duration>);

impl Patience {
    /// With none, a passing failure is one like any other.
    pub fn is_none(self) -> bool {
        self.0 == Some(Duration::ZERO)
    }

    pub fn with(self, hindrance: Hindrance) -> Duration {
        self.0.unwrap_or(if hindrance == Hindrance::Limit { LIMIT_PATIENCE } else { OUTAGE_PATIENCE })
    }

    /// Until a model has answered, an outage looks like a mistake, which must show at once.
    pub fn waits_out(self, run: &RunState, model: &ModelRef) -> WaitsOut {
        if self.is_none() {
            WaitsOut::Nothing
        } else if run.weather.get(model).is_some_and(Weather::has_answered) {
            WaitsOut::LimitsAndOutages
        } else {
            WaitsOut::Limits
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prospect {
    Ready,
    Wait(Wait),
    Hopeless(RunFailure),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub awaited: Awaited,
    pub left: Duration,
    /// The ledger does not have it yet.
    pub is_news: bool,
    /// Another model should be tried meanwhile, if there is one.
    pub is_prolonged: bool,
    /// How long the model will have been failing by its end.
    pub spell_length: Duration,
}

/// One step's view of one model.
pub(super) struct Outlook<'a> {
    pub run: &'a RunState,
    pub id: &'a StepId,
    pub step: &'a StepState,
    pub model: &'a ModelRef,
    /// The node's own `retry`, which can only add tries.
    pub retry: u32,
    pub patience: Patience,
    /// Why this process sends the model nothing just now, and for how much longer.
    pub closure: Option<(Hindrance, Duration)>,
    pub now: Timestamp,
}

impl Outlook<'_> {
    pub fn prospect(&self) -> Prospect {
        let failures = self.step.passing_failures(self.model);
        if let Some(failure) = self.out_of_tries(&failures).or_else(|| self.out_of_restarts()) {
            return Prospect::Hopeless(failure);
        }
        let spell = self.spell();
        let asked = self
            .weather()
            .and_then(|weather| weather.spell.as_ref())
            .map(|spell| (spell.hindrance(), spell.asked_left(self.now)));
        let asked =
            asked.filter(|(hindrance, left)| spell.is_some() || (*hindrance == Hindrance::Limit && *left <= PAUSE_MAX));
        let waits_out = self.patience.waits_out(self.run, self.model);
        let closure = self.closure.filter(|(hindrance, _)| waits_out.includes(*hindrance));
        // The step that can best afford to lose a try wakes first, and so is the probe.
        let cuts = failures.iter().filter(|call| call.passing() == Some(Passing::Cut)).count() as u32;
        let closure = closure.map(|(hindrance, left)| (hindrance, left + cuts * PROBE_STAGGER));
        let waits = [self.own_backoff(&failures), asked, closure].into_iter().flatten();
        let Some((hindrance, left)) = waits.max_by_key(|(_, left)| *left).filter(|(_, left)| !left.is_zero()) else {
            return Prospect::Ready;
        };
        if let Some(failure) = spell.and_then(|spell| self.out_of_patience(spell)) {
            return Prospect::Hopeless(failure);
        }
        let until = self.now.saturating_add(left).unwrap_or(Timestamp::MAX);
        let known = self.weather().and_then(|weather| weather.spell.as_ref()?.awaited.as_ref());
        let is_covered = |known: &Awaited| {
            known.until > self.now && known.until.duration_until(until).as_secs_f64() < NOTABLY_LATER.as_secs_f64()
        };
        let is_prolonged = |spell: &Spell| spell.length() > FALLBACK_DELAY || spell.asked_left(self.now) > PAUSE_MAX;
        Prospect::Wait(Wait {
            awaited: Awaited { model: self.model.clone(), reason: hindrance.code(), until },
            left,
            is_news: left >= NOTABLE && !known.is_some_and(is_covered),
            is_prolonged: spell.is_some_and(is_prolonged),
            spell_length: spell.map_or(Duration::ZERO, Spell::length).saturating_add(left),
        })
    }

    fn weather(&self) -> Option<&Weather> {
        self.run.weather.get(self.model)
    }

    /// With no patience, a spell counts for nothing.
    fn spell(&self) -> Option<&Spell> {
        self.weather()?.spell.as_ref().filter(|_| !self.patience.is_none())
    }

    fn out_of_tries(&self, failures: &[&Call]) -> Option<RunFailure> {
        if self.patience.is_none() {
            return None;
        }
        let own_tries = self.retry as usize + 1;
        let tries = own_tries.max(TRIES);
        let own_calls = || self.step.failed_calls().filter(|call| call.start.model == *self.model);
        let (code, reason) = own_calls().next()?.end.as_ref()?.verdict.rejection()?;
        let cuts = self.step.failed_calls().filter(|call| call.passing() == Some(Passing::Cut)).count();
        let own_billed = own_calls().filter(|call| matches!(call.passing(), None | Some(Passing::Cut))).count();
        let outages = failures.iter().filter(|call| call.passing() != Some(Passing::Limit)).count();
        // Once one step has found the model dead, five hundred more need not.
        let is_known_dead = self.spell().is_some_and(|spell| spell.most_tries >= tries);
        let tries_unanswered = if is_known_dead { own_tries } else { tries };
        let why = if cuts >= TRIES && own_billed >= own_tries {
            format!("{cuts} tries broke off, and each may have been billed")
        } else if outages >= tries_unanswered && !self.weather().is_some_and(Weather::has_answered) {
            "It has not answered once in this run".to_owned()
        } else if failures.iter().filter(|call| call.is_singled_out).count() + 1 >= tries {
            format!("This request failed {outages} times while later ones were answered")
        } else {
            return None;
        };
        Some(self.failure(code, reason, &why))
    }

    /// An agent that is started again pays to read its files again. Only a limit may have that go on, and only while
    /// the edits grow.
    fn out_of_restarts(&self) -> Option<RunFailure> {
        let is_wasted = |attempt: &&Attempt| {
            let Attempt::Process { start, calls, end: Some(end) } = attempt else { return false };
            let is_paid = calls.iter().any(Call::is_answered);
            let has_gained = end.edits.is_some() && end.edits != start.edits;
            is_paid && end.verdict.passing().is_some_and(|passing| passing != Passing::Limit || !has_gained)
        };
        let own = self.step.tries().iter().filter(|attempt| attempt.model() == Some(self.model));
        let wasted: Vec<&Attempt> = own.filter(is_wasted).collect();
        let (code, reason) = wasted.last()?.verdict()?.rejection()?;
        let why = format!("The agent was stopped by such failures {} times, and each was paid for", wasted.len());
        (wasted.len() >= TRIES.max(self.retry as usize + 1)).then(|| self.failure(code, reason, &why))
    }

    fn out_of_patience(&self, spell: &Spell) -> Option<RunFailure> {
        let patience = self.patience.with(spell.hindrance());
        let asked = spell.asked_left(self.now);
        let why = if spell.length() >= patience {
            format!("It has given no good reply for {}", span_of_time(spell.length()))
        } else if spell.length().saturating_add(asked) > patience {
            format!("It asks for a wait of {}", span_of_time(asked))
        } else {
            return None;
        };
        Some(self.failure(
            spell.code.into(),
            &spell.reason,
            &format!("{why}, and the run's patience is {}", span_of_time(patience)),
        ))
    }

    fn failure(&self, code: FailedCode, reason: &str, why: &str) -> RunFailure {
        RunFailure::new(code, format!("{}: {}. {why}", self.model, reason.trim_end_matches('.')))
    }

    /// It runs from the failure's own time in the ledger, so it neither restarts nor is skipped after a crash.
    fn own_backoff(&self, failures: &[&Call]) -> Option<(Hindrance, Duration)> {
        let last = failures.first()?;
        let jittered = || backoff(failures.len() as u32).mul_f64(1.0 + self.jitter(failures.len()) / 4.0);
        let delay = last.end.as_ref()?.verdict.asked_wait().filter(|asked| !asked.is_zero()).unwrap_or_else(jittered);
        // A clock that was set back must not stretch the wait.
        let waited = Duration::try_from(last.updated.duration_until(self.now)).ok()?;
        Some((last.passing()?.hindrance(), delay.saturating_sub(waited)))
    }

    /// From 0 to 1. It differs from step to step, and is the same for every writer.
    fn jitter(&self, failures: usize) -> f64 {
        let hash = Digest::of(format!("{} {} {failures}", self.run.header.run_id, self.id)).to_string();
        f64::from(u8::from_str_radix(&hash[..2], 16).unwrap_or(0)) / 255.0
    }
}
