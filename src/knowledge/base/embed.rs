//! Turning texts into vectors with a collection's model, and checking what comes back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::money::NanoUsd;
use atlas_core::pace::{Feedback, WaitsOut};
use atlas_core::problem::{Code, Path};
use atlas_core::text::clip;
use atlas_provider_sdk::{Billing, Embedded, Failure, FailureCode};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexSet;
use tokio::time::Instant;

use super::KnowledgeBase;
use crate::accounts::{Purpose, Spender};
use crate::config::{Config, Unavailable, connect, download_bytes};
use crate::error::{Error, Result};
use crate::exec::{Caller, Dispatcher, Lane, Permits};
use crate::knowledge::{Collection, Vector};

const BATCH_TEXTS_DEFAULT: u32 = 128;
/// Some vendors take no more. One that refuses a larger batch is sent these.
const BATCH_TEXTS_SAFE: usize = 10;
/// OpenAI takes 300,000 tokens in one request.
const BATCH_BYTES_MAX: usize = 280_000;
const REQUESTS_AT_ONCE: usize = 8;
/// Room for the marks that a tokeniser puts round each text.
const MARK_TOKENS: u64 = 4;
const TIME_MAX: Duration = Duration::from_secs(120);
/// How long one request waits out a rate limit, in all.
const PATIENCE: Duration = Duration::from_secs(300);
const PAUSE_MIN: Duration = Duration::from_millis(200);

type Answer = std::result::Result<Embedded, Failure>;

pub struct Embedder {
    lane: Arc<Lane>,
    dispatcher: Dispatcher,
    spender: Arc<Spender>,
    binding: Binding,
    batch_texts: usize,
    /// What the collection's vectors have.
    dimensions: Option<u32>,
    /// What has been embedded since the last `forget`, by text.
    known: HashMap<String, Vector>,
    /// `None` once a call's cost is unknown.
    pub cost: Option<NanoUsd>,
}

impl KnowledgeBase {
    pub(super) fn embedder(&self, model: &ModelRef) -> Result<Embedder> {
        let config = Config::load(&self.home)?;
        let unavailable = |fault: Unavailable| Error::of_problems(vec![fault.at(Path::default())]);
        let binding = config.bind_embedder(model).map_err(unavailable)?;
        let connected = connect(&binding, &config.keys, &self.home).map_err(unavailable)?;
        Ok(Embedder {
            lane: self.lanes.open(&binding, connected, Some(&self.home)),
            dispatcher: self.lanes.dispatcher.clone(),
            spender: Spender::new(self.accounts.clone(), config.settings.max_cost_usd_per_day, Purpose::Embeddings),
            batch_texts: config.embedding_batch_max(&model.provider).unwrap_or(BATCH_TEXTS_DEFAULT).max(1) as usize,
            binding,
            dimensions: None,
            known: HashMap::new(),
            cost: Some(NanoUsd::ZERO),
        })
    }

    /// `None` for a collection that has no model.
    pub(super) fn embedder_of(&self, collection: &Collection) -> Result<Option<Embedder>> {
        let model = collection.embedding_model.as_deref().and_then(|model| model.parse().ok());
        model.map(|model| Ok(Embedder { dimensions: collection.dimensions, ..self.embedder(&model)? })).transpose()
    }
}

impl Embedder {
    /// The model's name as a collection stores it, and the size of its vectors.
    pub async fn probe(mut self) -> Result<(String, u32)> {
        self.embed(&["a test".to_owned()]).await?;
        Ok((self.binding.model.to_string(), self.dimensions.unwrap_or_default()))
    }

    pub async fn embed(&mut self, texts: &[String]) -> Result<Vec<Vector>> {
        self.learn(texts).await?;
        Ok(texts.iter().filter_map(|text| self.known.get(text).cloned()).collect())
    }

    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Embeds those that are not known yet. If one request fails, what the others brought is kept.
    pub async fn learn(&mut self, texts: &[String]) -> Result<()> {
        loop {
            let new = IndexSet::<&String>::from_iter(texts.iter().filter(|text| !self.known.contains_key(*text)));
            let mut outcome = Ok(());
            let mut is_too_large = false;
            for (batch, result) in self.call_for_all(in_batches(new, self.batch_texts)).await {
                let kept = match result {
                    Ok(Ok(embedded)) => self.keep(batch, &embedded),
                    Ok(Err(failure)) if is_refusal(&failure) && batch.len() > BATCH_TEXTS_SAFE => {
                        is_too_large = true;
                        Ok(())
                    }
                    Ok(Err(failure)) => Err(self.failed(&failure.to_string())),
                    Err(error) => Err(error),
                };
                outcome = outcome.and(kept);
            }
            if outcome.is_err() || !is_too_large {
                return outcome;
            }
            self.batch_texts = BATCH_TEXTS_SAFE;
        }
    }

    /// After a failure, no further batch is begun.
    async fn call_for_all(&self, batches: Vec<Vec<String>>) -> Vec<(Vec<String>, Result<Answer>)> {
        let call = |batch: Vec<String>| async move {
            let result = self.call(&batch).await;
            (batch, result)
        };
        let mut batches = batches.into_iter();
        let mut calls = FuturesUnordered::from_iter(batches.by_ref().take(REQUESTS_AT_ONCE).map(call));
        let mut results = Vec::new();
        let mut has_failed = false;
        while let Some((batch, result)) = calls.next().await {
            has_failed |= !matches!(result, Ok(Ok(_)));
            calls.extend(batches.next().filter(|_| !has_failed).map(call));
            results.push((batch, result));
        }
        results
    }

    fn keep(&mut self, batch: Vec<String>, embedded: &Embedded) -> Result<()> {
        let cost = embedded.usage.zip(self.binding.price).map(|(usage, price)| price.cost(&usage));
        self.cost = self.cost.zip(cost).map(|(so_far, cost)| so_far + cost);
        if embedded.vectors.len() != batch.len() {
            return Err(self.failed(&format!("{} came back for {} texts", embedded.vectors.len(), batch.len())));
        }
        for (text, numbers) in batch.into_iter().zip(&embedded.vectors) {
            let expected = *self.dimensions.get_or_insert(numbers.len() as u32);
            if numbers.len() != expected as usize {
                let reason = format!("one has {} dimensions, and the collection's have {expected}", numbers.len());
                return Err(self.failed(&reason));
            }
            let vector = Vector::of(numbers).ok_or_else(|| self.failed("one is empty, or all zeros"))?;
            self.known.insert(text, vector);
        }
        Ok(())
    }

    fn failed(&self, reason: &str) -> Error {
        Error::new(
            Code::EmbeddingFailed,
            format!("{} gave no embeddings: {}", self.binding.model, clip(reason, 400)),
            "Check that it is an embedding model, and that its provider is ready; then try again.",
        )
    }

    /// At the model's pace, as a run's calls are.
    async fn call(&self, texts: &[String]) -> Result<Answer> {
        let name = &self.binding.model.model;
        let limit =
            if download_bytes(&self.binding.endpoint, &name.to_lowercase()) > 0 { Duration::MAX } else { TIME_MAX };
        let bytes: u64 = texts.iter().map(|text| text.len() as u64 + MARK_TOKENS).sum();
        let caller = Caller { pace: self.lane.pace(name), tokens: bytes / 4, waits_out: WaitsOut::Limits };
        let deadline = Instant::now() + PATIENCE;
        let mut refusal = Failure::new(FailureCode::RateLimited, Billing::Free, "it is at a rate limit");
        loop {
            if let Ok(mut permits) = Permits::take_in_turn(&self.dispatcher, &self.lane, &caller, &[]).await? {
                let late = |_| {
                    Failure::new(FailureCode::Timeout, None.into(), format!("no reply in {} s", TIME_MAX.as_secs()))
                };
                let call = async {
                    permits.leave();
                    tokio::time::timeout(limit, self.lane.provider.embed(name, texts)).await.map_err(late).flatten()
                };
                let billing = |result: &Answer| {
                    result.as_ref().map_or_else(|failure| failure.billing, |embedded| embedded.usage.into())
                };
                let result = self.spender.pay_for(&self.binding, (bytes, 0), call, billing).await?;
                permits.tell_pacer(match &result {
                    Ok(embedded) => Feedback::of_answer(&[], embedded.usage),
                    Err(failure) => Feedback::of_failure(failure),
                });
                match result {
                    Err(failure) if failure.code == FailureCode::RateLimited => refusal = failure,
                    result => return Ok(result),
                }
            }
            let pause = caller.pace.closure().map_or(PAUSE_MIN, |(_, left)| left.max(PAUSE_MIN));
            if Instant::now() + pause > deadline {
                return Ok(Err(refusal));
            }
            tokio::time::sleep(pause).await;
        }
    }
}

fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.code, FailureCode::BadRequest | FailureCode::RequestTooLarge)
}

fn in_batches<'a>(texts: impl IntoIterator<Item = &'a String>, texts_max: usize) -> Vec<Vec<String>> {
    let mut batches: Vec<Vec<String>> = Vec::new();
    let mut bytes = 0;
    for text in texts {
        bytes += text.len();
        match batches.last_mut().filter(|batch| batch.len() < texts_max && bytes <= BATCH_BYTES_MAX) {
            Some(batch) => batch.push(text.clone()),
            None => {
                batches.push(vec![text.clone()]);
                bytes = text.len();
            }
        }
    }
    batches
}
