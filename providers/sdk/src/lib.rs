//! What a vendor module implements.
//!
//! Providers report and the engine judges: a provider sends one request and says what came back.
//! It never retries, repairs a reply or works out a price, so every attempt reaches the ledger.
//!
//! The structs are `non_exhaustive` so that they can gain fields: start from `default()` or `new`.

mod abilities;
pub mod agent;
mod batch;
mod failure;
mod message;
mod module;
#[cfg(feature = "plugin")]
pub mod plugin;
mod quota;
mod thinking;

pub use abilities::{Abilities, CacheMarks, NeedsResponses, Setting, TemperatureRule};
pub use async_trait::async_trait;
pub use batch::{BatchSearch, BatchState, Batches};
pub use failure::{Billing, Failure, FailureCode};
pub use message::{Caching, Embedded, Image, Message, Relayed, Reply, Request, Role, Stop, Tool, ToolCall, Usage};
pub use module::{
    ANY_MODEL, Connection, Description, LongInput, ModelInfo, Module, NotReady, OutputCapField, Rates,
    StructuredOutput, Transport,
};
pub use quota::{LimitMet, Measure, Quota};
pub use thinking::{Thinking, ThinkingKind};

/// The most text, answer and reasoning together, that a provider may gather for one reply.
pub const REPLY_BYTES_MAX: usize = 16 * 1024 * 1024;

/// A source of model replies. Dropping a returned future cancels its work.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Free set-up that must not count against a call's timeout, such as a download.
    async fn prepare(&self, _model: &str, _observer: Observer<'_>) -> Result<(), Failure> {
        Ok(())
    }

    /// Makes exactly one request.
    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure>;

    /// Sends an agent's own request, which is in Anthropic's protocol, with the real key. `betas` is its `anthropic-beta` header.
    async fn relay(&self, _body: Vec<u8>, _betas: &str) -> Result<Relayed, Failure> {
        Err(Failure::new(FailureCode::BadRequest, Billing::Free, "this provider cannot serve an agent"))
    }

    /// As [`relay`](Self::relay), for a request on OpenAI's Responses API, with the agent's own `headers`.
    async fn relay_responses(&self, _body: Vec<u8>, _headers: &[(&str, &str)]) -> Result<Relayed, Failure> {
        Err(Failure::new(FailureCode::BadRequest, Billing::Free, "this provider has no Responses API"))
    }

    /// Present if the module's description has a `batch_percent`.
    fn batches(&self) -> Option<&dyn Batches> {
        None
    }

    /// One vector for each text, in order.
    async fn embed(&self, _model: &str, _texts: &[String]) -> Result<Embedded, Failure> {
        Err(Failure::new(FailureCode::BadRequest, Billing::Free, "this provider has no embeddings"))
    }

    /// The models that the server offers. `None` if it cannot be asked.
    async fn list_models(&self) -> Result<Option<Vec<String>>, Failure> {
        Ok(None)
    }

    /// Checks the set-up without calling the vendor, and may say what it found.
    async fn diagnose(&self) -> Result<Option<String>, NotReady> {
        Ok(None)
    }
}

/// Receives signs of life, for display only.
pub type Observer<'a> = &'a (dyn Fn(Activity) + Send + Sync);

/// What a provider is doing right now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    Downloading {
        bytes: u64,
        total_bytes: u64,
    },
    Loading,
    Receiving {
        bytes: u64,
    },
    /// What an agent or a command is at, in a few words.
    Doing(String),
}

/// An error and its causes on one line. HTTP clients keep the useful part in the last cause.
pub fn describe_error(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
