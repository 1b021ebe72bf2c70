//! A simulated model's rate limit, and the spells in which it answers nobody.

use std::time::Duration;

use atlas_provider_sdk::{Billing, Failure, FailureCode};
use fastrand::Rng;
use tokio::time::Instant;

pub struct Climate {
    /// Requests in each second, if it has a limit.
    limit: Option<u32>,
    names_its_waits: bool,
    window: (Instant, u32),
    spell: Option<(FailureCode, Instant)>,
}

impl Climate {
    pub fn new(rng: &mut Rng) -> Self {
        let limit = (rng.u32(..3) == 0).then(|| rng.u32(1..4));
        Self { limit, names_its_waits: rng.bool(), window: (Instant::now(), 0), spell: None }
    }

    /// An outage, or a usage limit. Some last longer than a lane stays closed.
    pub fn begin_spell(&mut self, rng: &mut Rng) -> FailureCode {
        let code = if rng.bool() { FailureCode::Unavailable } else { FailureCode::RateLimited };
        let seconds = if rng.u32(..8) == 0 { 130 } else { rng.u64(1..20) };
        self.spell = Some((code, Instant::now() + Duration::from_secs(seconds)));
        code
    }

    pub fn end_spell(&mut self) {
        self.spell = None;
    }

    /// Counts a request, or turns it away.
    pub fn admit(&mut self) -> Result<(), Failure> {
        let now = Instant::now();
        if now >= self.window.0 {
            self.window = (now + Duration::from_secs(1), 0);
        }
        let (code, until) = match self.spell {
            Some((code, until)) if now < until => (code, until),
            _ if self.limit == Some(self.window.1) => (FailureCode::RateLimited, self.window.0),
            _ => {
                self.window.1 += 1;
                return Ok(());
            }
        };
        let mut failure = Failure::new(code, Billing::Free, "simulated weather");
        let is_named = self.names_its_waits && code == FailureCode::RateLimited;
        failure.retry_after_ms = is_named.then(|| (until - now).as_millis() as u64);
        Err(failure)
    }
}
