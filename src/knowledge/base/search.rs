//! Searching a collection: for a tool, the command line, or a `search` node.

use atlas_core::problem::Problem;
use atlas_core::text::non_blank;
use atlas_core::workflow::Plan;
use atlas_provider_sdk::{Billing, Failure, FailureCode, Observer, Provider, Reply, Request, Usage, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::KnowledgeBase;
use crate::blocking::blocking;
use crate::error::{Error, Result};
use crate::knowledge::{Hit, Store};

const HITS_DEFAULT: usize = 10;
const HITS_MAX: usize = 50;
const QUERY_CHARS_MAX: usize = 2000;

#[derive(Deserialize, JsonSchema)]
pub struct SearchArgs {
    /// Plain words or a question, in any language. Quotes and operators mean nothing.
    pub query: String,
    /// A collection's id or name. Optional if there is only one.
    pub collection_id: Option<String>,
    /// How many passages to return: 1 to 50, default 10.
    pub top_k: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Found {
    pub collection_id: String,
    /// `keyword`, or `hybrid` for a collection with an embedding model.
    pub mode: String,
    /// Best first.
    pub hits: Vec<Hit>,
    pub warnings: Vec<String>,
}

impl KnowledgeBase {
    pub async fn search(&self, args: SearchArgs) -> Result<Found> {
        let count = args.top_k.unwrap_or(HITS_DEFAULT);
        if !(1..=HITS_MAX).contains(&count) || !(1..=QUERY_CHARS_MAX).contains(&args.query.trim().chars().count()) {
            return Err(Error::argument("a query has 1 to 2,000 characters, and top_k is from 1 to 50", "Correct it."));
        }
        let file = self.home.knowledge_file();
        let wanted = non_blank(&args.collection_id).map(str::to_owned);
        let (collection, store) = blocking(move || {
            Store::open(&file, false).and_then(|store| Ok((store.collection(wanted.as_deref())?, store)))
        })
        .await?;
        let embedded = async {
            let Some(mut embedder) = self.embedder_of(&collection)? else { return Ok(None) };
            Result::Ok(embedder.embed(std::slice::from_ref(&args.query)).await?.pop())
        };
        let (vector, warnings) = embedded.await.map_or_else(
            |error| (None, vec![format!("only keywords were searched, because {}", error.0.error)]),
            |vector| (vector, Vec::new()),
        );
        let collection_id = collection.collection_id.clone();
        let mode = if vector.is_some() { "hybrid" } else { "keyword" }.to_owned();
        let hits = blocking(move || store.search(&collection, &args.query, vector.as_ref(), count)).await?;
        Ok(Found { collection_id, mode, hits, warnings })
    }
}

#[async_trait]
impl Provider for KnowledgeBase {
    async fn call(&self, request: &Request, _: Observer<'_>) -> std::result::Result<Reply, Failure> {
        let asked: Value = serde_json::from_str(request.texts().next().unwrap_or_default()).unwrap_or_default();
        let text = |key: &str| asked[key].as_str().map(str::to_owned);
        let args = SearchArgs {
            query: text("query").unwrap_or_default(),
            collection_id: text("collection"),
            top_k: asked["max_results"].as_u64().map(|count| count as usize),
        };
        let found = self
            .search(args)
            .await
            .map_err(|error| Failure::new(FailureCode::BadRequest, Billing::Free, error.0.error))?;
        // Scores move with every source that is added, and would make the steps after this one pay again for the same passages.
        let result = |hit: &Hit| json!({"query": asked["query"], "source_id": hit.source_id, "title": hit.title, "heading": hit.heading, "offset": hit.offset, "text": hit.text});
        let mut reply = Reply::default();
        reply.text = Value::from_iter(found.hits.iter().map(result)).to_string();
        reply.usage = Some(Usage::default());
        reply.notes = found.warnings;
        reply.notes.extend(found.hits.is_empty().then(|| "the search found nothing".to_owned()));
        Ok(reply)
    }
}

impl KnowledgeBase {
    pub fn missing_collections(&self, plan: &Plan) -> Vec<Problem> {
        let missing = plan.nodes().filter_map(|placed| {
            let wanted = placed.node.collection.as_deref()?;
            let fault = self.store(false).and_then(|store| store.collection(Some(wanted))).err()?;
            Some(Problem::error(fault.0.code, placed.place.key("collection"), fault.0.error, fault.0.next))
        });
        missing.collect()
    }
}
