//! What the account has been charged.

use serde_json::{Value, json};

use crate::strict::replies::{InputTokens, OUTPUT_TOKENS};

/// In billionths of a dollar for each token. `gpt-6.1-sol` and `claude-sonnet-5-5` both have these prices.
const INPUT: u64 = 2000;
const CACHE_READ: u64 = 100;
const CACHE_WRITE: u64 = 2500;
const OUTPUT: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bill {
    pub nanousd: u64,
    /// The same tokens, with no cache and no batch.
    pub list_nanousd: u64,
    pub calls: u64,
    pub batched_calls: u64,
    pub cache_writes: u64,
    pub cache_reads: u64,
}

impl Bill {
    /// Both vendors halve every rate in a batch, those of the cache too.
    pub(super) fn add(&mut self, InputTokens { all, cached, written }: InputTokens, is_batched: bool) {
        let output = OUTPUT_TOKENS * OUTPUT;
        let cost = (all - cached - written) * INPUT + cached * CACHE_READ + written * CACHE_WRITE + output;
        self.nanousd += if is_batched { cost / 2 } else { cost };
        self.list_nanousd += all * INPUT + output;
        self.calls += 1;
        self.batched_calls += u64::from(is_batched);
        self.cache_writes += u64::from(written > 0);
        self.cache_reads += u64::from(cached > 0);
    }

    pub fn usd(&self) -> f64 {
        self.nanousd as f64 / 1e9
    }

    pub fn share_of_list(&self) -> f64 {
        self.nanousd as f64 / self.list_nanousd as f64
    }

    pub(super) fn to_json(self) -> Value {
        json!({"usd": self.usd(), "list_usd": self.list_nanousd as f64 / 1e9, "calls": self.calls, "batched_calls": self.batched_calls})
    }
}
