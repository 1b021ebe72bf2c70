//! Turning texts into vectors with a collection's model, and checking what comes back.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::money::NanoUsd;
use atlas_core::problem::{Code, Path};
use atlas_core::text::clip;
use atlas_provider_sdk::{Embedded, Failure, FailureCode};

use super::KnowledgeBase;
use crate::accounts::{Purpose, Spender};
use crate::config::{Config, Unavailable, connect, download_bytes};
use crate::error::{Error, Result};
use crate::exec::{Dispatcher, Lane, Permits};
use crate::knowledge::{Collection, Vector};

/// Some vendors take no more.
const BATCH_TEXTS_DEFAULT: u32 = 10;
/// Room for the marks that a tokeniser puts round each text.
const MARK_TOKENS: u64 = 4;
const TIME_MAX: Duration = Duration::from_secs(120);
const RATE_LIMIT_WAITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

pub struct Embedder {
    lane: Arc<Lane>,
    dispatcher: Dispatcher,
    spender: Arc<Spender>,
    binding: Binding,
    batch_texts: usize,
    /// What the collection's vectors have.
    dimensions: Option<u32>,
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
        let model = self.binding.model.clone();
        let mut vectors = Vec::new();
        let failed = |reason: &str| {
            Error::new(
                Code::EmbeddingFailed,
                format!("{model} gave no embeddings: {}", clip(reason, 400)),
                "Check that it is an embedding model, and that its provider is ready; then try again.",
            )
        };
        for batch in texts.chunks(self.batch_texts) {
            let embedded = self.call(batch).await?.map_err(|failure| failed(&failure.to_string()))?;
            self.cost = self
                .cost
                .zip(embedded.usage.zip(self.binding.price))
                .map(|(cost, (usage, price))| cost + price.cost(&usage));
            if embedded.vectors.len() != batch.len() {
                return Err(failed(&format!("{} came back for {} texts", embedded.vectors.len(), batch.len())));
            }
            for numbers in &embedded.vectors {
                let expected = *self.dimensions.get_or_insert(numbers.len() as u32);
                if numbers.len() != expected as usize {
                    return Err(failed(&format!(
                        "one has {} dimensions, and the collection's have {expected}",
                        numbers.len()
                    )));
                }
                vectors.push(Vector::of(numbers).ok_or_else(|| failed("one is empty, or all zeros"))?);
            }
        }
        Ok(vectors)
    }

    async fn call(&self, texts: &[String]) -> Result<std::result::Result<Embedded, Failure>> {
        let name = &self.binding.model.model;
        let mut waits = RATE_LIMIT_WAITS.into_iter();
        let limit =
            if download_bytes(&self.binding.endpoint, &name.to_lowercase()) > 0 { Duration::MAX } else { TIME_MAX };
        loop {
            let late =
                |_| Failure::new(FailureCode::Timeout, None.into(), format!("no reply in {} s", TIME_MAX.as_secs()));
            let permits = Permits::take(&self.dispatcher, Some(&self.lane), &[]).await?;
            let call = async {
                tokio::time::timeout(limit, self.lane.provider.embed(name, texts)).await.map_err(late).flatten()
            };
            let billing = |result: &std::result::Result<Embedded, Failure>| {
                result.as_ref().map_or_else(|failure| failure.billing, |embedded| embedded.usage.into())
            };
            let bytes = texts.iter().map(|text| text.len() as u64 + MARK_TOKENS).sum();
            match (self.spender.pay_for(&self.binding, (bytes, 0), call, billing).await?, waits.next()) {
                (Err(failure), Some(wait)) if failure.code == FailureCode::RateLimited => {
                    drop(permits);
                    tokio::time::sleep(failure.retry_after_ms.map_or(wait, Duration::from_millis).min(TIME_MAX)).await;
                }
                (result, _) => return Ok(result),
            }
        }
    }
}
