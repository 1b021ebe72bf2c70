//! The pacer against made-up vendors, in made-up time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// With the share of its first window that has gone when the job begins.
    Window(f64),
    Sliding,
    Bucket,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tells {
    Nothing,
    RetryAfter,
    Headers,
}

#[derive(Clone, Debug)]
struct Limiter {
    kind: Kind,
    measure: Measure,
    limit: f64,
    period: f64,
    /// When it stops limiting.
    lifted: f64,
    /// It also refuses one request in this many, whatever the pace.
    whim: Option<u64>,
    /// Now and then requests are held up on their way, and arrive together.
    has_stalls: bool,
    level: f64,
    updated: f64,
    log: VecDeque<(f64, f64)>,
}

impl Limiter {
    fn new(kind: Kind, limit: f64, period: f64) -> Self {
        let measure = Measure::Requests;
        Self {
            kind,
            measure,
            limit,
            period,
            lifted: f64::MAX,
            whim: None,
            has_stalls: false,
            level: limit,
            updated: 0.0,
            log: VecDeque::new(),
        }
    }

    fn window_end(&self, now: f64, phase: f64) -> f64 {
        ((now / self.period + phase).floor() + 1.0 - phase) * self.period
    }

    /// The error is how long to wait.
    fn take(&mut self, now: f64, tokens: u64) -> Result<(), f64> {
        let amount = if self.measure == Measure::Requests { 1.0 } else { tokens as f64 };
        let wait = match self.kind {
            Kind::Window(phase) => {
                if now >= self.window_end(self.updated, phase) {
                    self.level = self.limit;
                }
                self.window_end(now, phase) - now
            }
            Kind::Sliding => {
                while let Some((_, freed)) = self.log.pop_front_if(|(at, _)| *at + self.period <= now) {
                    self.level += freed;
                }
                self.log.front().map_or(0.0, |(at, _)| at + self.period - now)
            }
            Kind::Bucket => {
                self.level = self.limit.min(self.level + (now - self.updated) * self.limit / self.period);
                (amount - self.level) * self.period / self.limit
            }
        };
        self.updated = now;
        if now >= self.lifted {
            return Ok(());
        }
        if self.level < amount {
            return Err(wait);
        }
        self.level -= amount;
        self.log.push_back((now, amount));
        Ok(())
    }

    fn quota(&self, now: f64) -> Quota {
        let reset = match self.kind {
            Kind::Window(phase) => self.window_end(now, phase) - now,
            Kind::Sliding => self.log.back().map_or(0.0, |(at, _)| at + self.period - now),
            Kind::Bucket => (self.limit - self.level) * self.period / self.limit,
        };
        Quota::new(self.measure, self.limit as u64, self.level as u64, (reset * 1000.0).ceil() as u64)
    }
}

const ITEMS: usize = 500;
const IN_FLIGHT: usize = 16;

fn tokens_of(item: usize) -> u64 {
    100 + (item as u64 * 7919) % 800
}

/// How long a client takes that knows the limit exactly.
fn least_time(mut limiter: Limiter, latency: f64) -> f64 {
    let mut ends = VecDeque::from([0.0; IN_FLIGHT]);
    let mut now = 0.0_f64;
    for item in 0..ITEMS {
        now = now.max(ends.pop_front().unwrap());
        while let Err(wait) = limiter.take(now, tokens_of(item)) {
            now += wait + 1e-6;
        }
        ends.push_back(now + latency);
    }
    now + latency
}

/// The time that the job takes, and its refusals for each item.
fn run(mut limiter: Limiter, tells: Tells, latency: f64, seed: u64) -> (f64, f64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut pacer = Pacer::default();
    let mut queue: VecDeque<usize> = (0..ITEMS).collect();
    let mut flying = BTreeMap::new();
    let mut events = BinaryHeap::new();
    let mut now = Duration::ZERO;
    let mut refusals = 0;
    let mut stalled_until = Duration::ZERO;
    loop {
        let mut wake = None;
        while let Some(&item) = queue.front().filter(|_| flying.len() < IN_FLIGHT && wake.is_none()) {
            match pacer.turn(now, tokens_of(item)) {
                Turn::At(at) | Turn::Closed(_, at) => wake = Some(at),
                Turn::Now => {
                    queue.pop_front();
                    flying.insert(item, (pacer.send(now, tokens_of(item)), None));
                    let longest = if rng.u64(0..20) == 0 { 25_000 } else { 8000 };
                    if limiter.has_stalls && rng.u64(0..40) == 0 {
                        stalled_until = now + Duration::from_millis(rng.u64(50..400));
                    }
                    let arrives = now.max(stalled_until) + Duration::from_micros(rng.u64(1000..longest));
                    events.push(Reverse((arrives, item)));
                }
            }
        }
        let next = events.peek().map(|Reverse((at, _))| *at);
        let Some(at) = wake.into_iter().chain(next).min() else {
            return (now.as_secs_f64(), f64::from(refusals) / ITEMS as f64);
        };
        now = at;
        let Some(Reverse((_, item))) = (next == Some(at)).then(|| events.pop()).flatten() else { continue };
        let (ticket, fate) = flying.remove(&item).unwrap();
        let Some((taken, quota)) = fate else {
            let is_whim = limiter.whim.is_some_and(|one_in| rng.u64(0..one_in) == 0);
            let taken = if is_whim { Err(1.0) } else { limiter.take(now.as_secs_f64(), tokens_of(item)) };
            let back = if taken.is_ok() { latency } else { latency.min(0.5) / 10.0 };
            flying.insert(item, (ticket, Some((taken, limiter.quota(now.as_secs_f64())))));
            events.push(Reverse((now + Duration::from_secs_f64(back), item)));
            continue;
        };
        let is_told = tells == Tells::Headers && now.as_secs_f64() < limiter.lifted;
        let quotas = &[quota][..usize::from(is_told)];
        let feedback = match taken {
            Ok(()) => Feedback::Answered { quotas, output_tokens: 0 },
            Err(wait) => {
                refusals += 1;
                queue.push_back(item);
                let asked = (tells != Tells::Nothing).then(|| Duration::from_secs_f64(f64::ceil(wait)));
                Feedback::Refused { quotas, measure: Some(limiter.measure), asked }
            }
        };
        pacer.hear(now, ticket, feedback);
    }
}

const EVERY_WAY_OF_TELLING: [Tells; 3] = [Tells::Nothing, Tells::RetryAfter, Tells::Headers];

fn assert_near_the_least(limiter: &Limiter, tells: Tells, latency: f64) {
    let least = least_time(limiter.clone(), latency);
    for seed in 0..3 {
        let (time, refusals) = run(limiter.clone(), tells, latency, seed);
        let case = format!("{limiter:?}, telling {tells:?}, {latency} s a call, seed {seed}");
        assert!(time <= 1.15 * least, "{time} s against {least} s: {case}");
        assert!(refusals <= 0.2, "{refusals} refusals an item: {case}");
    }
}

#[test]
fn a_limit_on_requests_is_found_and_kept_to() {
    for (limit, period) in [(3.0, 1.0), (10.0, 1.0), (50.0, 1.0), (10.0, 60.0), (60.0, 60.0), (300.0, 60.0)] {
        for (kind, tells) in [Kind::Window(0.0), Kind::Bucket]
            .into_iter()
            .flat_map(|kind| EVERY_WAY_OF_TELLING.map(|tells| (kind, tells)))
        {
            for latency in [0.01, 0.2, 1.0, 4.0] {
                assert_near_the_least(&Limiter::new(kind, limit, period), tells, latency);
            }
        }
    }
}

#[test]
fn a_window_need_not_begin_with_the_job_and_may_slide() {
    for (limit, period) in [(3.0, 1.0), (10.0, 1.0), (50.0, 1.0), (60.0, 60.0), (300.0, 60.0)] {
        for kind in [Kind::Window(0.5), Kind::Sliding] {
            assert_near_the_least(&Limiter::new(kind, limit, period), Tells::Nothing, 0.05);
            assert_near_the_least(&Limiter::new(kind, limit, period), Tells::RetryAfter, 0.05);
        }
    }
}

#[test]
fn a_limit_on_tokens_is_kept_to_by_requests_of_many_sizes() {
    for kind in [Kind::Window(0.0), Kind::Bucket] {
        let limiter = Limiter { measure: Measure::Tokens, ..Limiter::new(kind, 60_000.0, 60.0) };
        for tells in EVERY_WAY_OF_TELLING {
            assert_near_the_least(&limiter, tells, 0.2);
        }
    }
}

#[test]
fn headers_spare_most_refusals() {
    let bucket = Limiter::new(Kind::Bucket, 60.0, 60.0);
    assert!(run(bucket, Tells::Headers, 0.2, 0).1 < 0.01);
}

#[test]
fn full_speed_returns_when_the_limit_lifts() {
    for (limit, period, lifted, noticed_within) in [(3.0, 1.0, 20.0, 35.0), (60.0, 60.0, 70.0, 155.0)] {
        for kind in [Kind::Window(0.0), Kind::Bucket] {
            for tells in EVERY_WAY_OF_TELLING {
                let (time, _) = run(Limiter { lifted, ..Limiter::new(kind, limit, period) }, tells, 0.05, 0);
                assert!(time < lifted + noticed_within, "{time} s at {limit}, {kind:?}, {tells:?}");
            }
        }
    }
}

#[test]
fn an_outage_is_probed_by_one_request_at_a_time_and_ever_more_rarely() {
    let mut pacer = Pacer::default();
    let mut now = Duration::ZERO;
    let mut requests = 0;
    while now < Duration::from_secs(900) {
        match pacer.turn(now, 1) {
            Turn::At(at) | Turn::Closed(_, at) => now = at,
            Turn::Now => {
                let ticket = pacer.send(now, 1);
                requests += 1;
                assert!(requests <= 3 || pacer.turn(now, 1) != Turn::Now, "a second request followed a probe");
                now += Duration::from_millis(5);
                pacer.hear(now, ticket, Feedback::Failed { asked: None });
            }
        }
    }
    assert!((15..35).contains(&requests), "{requests}");
}

#[test]
fn stray_refusals_are_not_taken_for_a_limit() {
    let limiter = Limiter { whim: Some(100), ..Limiter::new(Kind::Bucket, 1e9, 1.0) };
    let least = least_time(limiter.clone(), 0.5);
    for tells in [Tells::Nothing, Tells::RetryAfter] {
        let mean = (0..10).map(|seed| run(limiter.clone(), tells, 0.5, seed).0).sum::<f64>() / 10.0;
        assert!(mean < 1.5 * least, "{mean} s against {least} s, telling {tells:?}");
    }
}

#[test]
fn one_spell_of_refusals_is_not_taken_for_a_limit_for_each_minute() {
    for tells in [Tells::Nothing, Tells::RetryAfter] {
        let (time, _) = run(Limiter { lifted: 19.0, ..Limiter::new(Kind::Window(0.0), 10.0, 20.0) }, tells, 0.05, 0);
        assert!(time < 30.0, "{time} s, telling {tells:?}");
    }
}

#[test]
fn requests_that_arrive_in_a_bunch_do_not_lower_the_pace_for_good() {
    for kind in [Kind::Window(0.0), Kind::Bucket] {
        let limiter = Limiter { has_stalls: true, ..Limiter::new(kind, 3.0, 1.0) };
        assert_near_the_least(&limiter, Tells::Nothing, 0.1);
        assert_near_the_least(&limiter, Tells::RetryAfter, 0.1);
    }
}
