//! The expected cost of a node's calls, with what caching and waiting take off.

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::step::{BATCH_READERS_MIN, Saving, StepSpec};
use atlas_provider_sdk::Usage;

/// All the calls of a node.
#[derive(Clone, Copy)]
pub struct Calls {
    pub count: f64,
    /// Of each.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The part of each input that the vendor is asked to cache, or does by itself.
    pub shared_tokens: u64,
    /// How many of the calls put that in the cache. The rest read it.
    pub writers: f64,
    /// How many that share it are sent at one time.
    pub side_by_side: f64,
    /// What each call adds to the cache besides, as a turn does.
    pub added_tokens: u64,
}

impl Calls {
    /// Dear hours are assumed, unless `has_economy` waits for the cheap ones.
    pub fn cost(&self, spec: &StepSpec, binding: &Binding, has_economy: bool) -> Option<NanoUsd> {
        let price = binding.price?;
        let saving = spec.saving_on(binding).filter(|_| has_economy);
        // The passes of a loop are in different batches, and nothing stays cached between them.
        let is_apart = saving == Some(Saving::Batch) && self.side_by_side < BATCH_READERS_MIN as f64;
        let is_cached = spec.work.is_agent() || (spec.is_cached_on(binding) && !is_apart);
        let (shared_tokens, added_tokens) = if is_cached { (self.shared_tokens, self.added_tokens) } else { (0, 0) };
        let mut reader = Usage::new(self.input_tokens, self.output_tokens);
        reader.off_peak = saving == Some(Saving::CheapHours);
        let mut writer = reader;
        writer.cache_write_tokens = shared_tokens + added_tokens;
        reader.cached_input_tokens = shared_tokens;
        reader.cache_write_tokens = added_tokens;
        reader.batched = saving == Some(Saving::Batch);
        let writers = if shared_tokens > 0 { self.writers.min(self.count) } else { 0.0 };
        let total = price.cost(&writer).0 as f64 * writers + price.cost(&reader).0 as f64 * (self.count - writers);
        Some(NanoUsd(total.round() as u64))
    }
}
