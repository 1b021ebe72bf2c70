//! Keeping a key out of what a provider says. Vendors quote the key that they refuse.

use std::sync::Arc;
use std::time::SystemTime;

use atlas_provider_sdk::{
    BatchSearch, BatchState, Batches, Billing, Embedded, Failure, FailureCode, NotReady, Observer, Provider, Relayed,
    Reply, Request, Stop, async_trait,
};
use serde_json::Value;

/// Shorter keys are placeholders for local servers, and masking them would garble messages.
const MASKED_KEY_BYTES_MIN: usize = 6;
/// An answer is changed only for a key too long to be an ordinary word.
const MASKED_IN_ANSWERS_BYTES_MIN: usize = 20;

pub(super) fn masked(provider: Arc<dyn Provider>, mut keys: Vec<String>) -> Arc<dyn Provider> {
    keys.retain(|key| key.len() >= MASKED_KEY_BYTES_MIN);
    if keys.is_empty() { provider } else { Arc::new(Masked { provider, keys }) }
}

pub fn mask(text: &mut String, key: &str) {
    if key.len() >= MASKED_KEY_BYTES_MIN && text.contains(key) {
        *text = text.replace(key, "[key]");
    }
}

struct Masked {
    provider: Arc<dyn Provider>,
    keys: Vec<String>,
}

impl Masked {
    fn mask(&self, text: &mut String) {
        self.keys.iter().for_each(|key| mask(text, key));
    }

    fn mask_answer(&self, text: &mut String) {
        self.keys.iter().filter(|key| key.len() >= MASKED_IN_ANSWERS_BYTES_MIN).for_each(|key| mask(text, key));
    }

    fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.mask_answer(text),
            Value::Array(parts) => parts.iter_mut().for_each(|part| self.mask_json(part)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }

    fn result(&self, result: Result<Reply, Failure>) -> Result<Reply, Failure> {
        let mut reply = result.map_err(|failure| self.failure(failure))?;
        if let Stop::Refused(words) | Stop::Other(words) = &mut reply.stop {
            self.mask(words);
        }
        for note in &mut reply.notes {
            self.mask(note);
        }
        self.mask_answer(&mut reply.text);
        self.mask_answer(&mut reply.reasoning);
        for call in &mut reply.tool_calls {
            self.mask_answer(&mut call.arguments);
        }
        for part in reply.verbatim.iter_mut().chain(&mut reply.reasoning_blocks) {
            self.mask_json(part);
        }
        Ok(reply)
    }

    fn own_batches(&self) -> Result<&dyn Batches, Failure> {
        let none = || Failure::new(FailureCode::BadRequest, Billing::Free, "this provider has no batch API");
        self.provider.batches().ok_or_else(none)
    }

    fn failure(&self, mut failure: Failure) -> Failure {
        self.mask(&mut failure.reason);
        self.mask(&mut failure.partial_text);
        failure.body.iter_mut().for_each(|body| self.mask(body));
        failure
    }
}

#[async_trait]
impl Batches for Masked {
    async fn create(&self, name: &str, items: Vec<(String, Request)>) -> Result<String, Failure> {
        self.own_batches()?.create(name, items).await.map_err(|failure| self.failure(failure))
    }

    async fn find(&self, name: &str, item_count: u32, asked: SystemTime) -> Result<BatchSearch, Failure> {
        self.own_batches()?.find(name, item_count, asked).await.map_err(|failure| self.failure(failure))
    }

    async fn poll(&self, id: &str) -> Result<BatchState, Failure> {
        Ok(match self.own_batches()?.poll(id).await.map_err(|failure| self.failure(failure))? {
            BatchState::Refused(failure) => BatchState::Refused(self.failure(failure)),
            BatchState::Ended(results) => {
                BatchState::Ended(results.into_iter().map(|(item, result)| (item, self.result(result))).collect())
            }
            other => other,
        })
    }

    async fn cancel(&self, id: &str) -> Result<(), Failure> {
        self.own_batches()?.cancel(id).await.map_err(|failure| self.failure(failure))
    }
}

#[async_trait]
impl Provider for Masked {
    async fn prepare(&self, model: &str, observer: Observer<'_>) -> Result<(), Failure> {
        self.provider.prepare(model, observer).await.map_err(|failure| self.failure(failure))
    }

    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure> {
        self.result(self.provider.call(request, observer).await)
    }

    fn batches(&self) -> Option<&dyn Batches> {
        self.provider.batches().map(|_| self as &dyn Batches)
    }

    async fn relay(&self, body: Vec<u8>, betas: &str) -> Result<Relayed, Failure> {
        let mut relayed = self.provider.relay(body, betas).await.map_err(|failure| self.failure(failure))?;
        self.mask_answer(&mut relayed.body);
        Ok(relayed)
    }

    async fn relay_responses(&self, body: Vec<u8>, headers: &[(&str, &str)]) -> Result<Relayed, Failure> {
        let relayed = self.provider.relay_responses(body, headers).await;
        let mut relayed = relayed.map_err(|failure| self.failure(failure))?;
        self.mask_answer(&mut relayed.body);
        Ok(relayed)
    }

    async fn embed(&self, model: &str, texts: &[String]) -> Result<Embedded, Failure> {
        self.provider.embed(model, texts).await.map_err(|failure| self.failure(failure))
    }

    async fn list_models(&self) -> Result<Option<Vec<String>>, Failure> {
        self.provider.list_models().await.map_err(|failure| self.failure(failure))
    }

    async fn diagnose(&self) -> Result<Option<String>, NotReady> {
        let mut found = self.provider.diagnose().await;
        match &mut found {
            Ok(status) => status.iter_mut().for_each(|status| self.mask(status)),
            Err(fault) => self.mask(&mut fault.reason),
        }
        found
    }
}
