//! Collections and their sources: making, listing, reading and removing them.

use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::model::ModelRef;
use atlas_core::problem::Code;
use atlas_core::text::{non_blank, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::KnowledgeBase;
use crate::blocking::OffThread;
use crate::error::{Error, Result};
use crate::knowledge::store::{Collection, Source};

const NAME_CHARS_MAX: usize = 100;
const DESCRIPTION_CHARS_MAX: usize = 1000;
const PAGE_CHARS_DEFAULT: u32 = 20_000;
const PAGE_SOURCES_DEFAULT: usize = 50;

#[derive(Default, Deserialize, JsonSchema)]
pub struct CreateArgs {
    /// Up to 100 characters. Other tools take it in place of the id.
    pub name: String,
    /// What it holds.
    pub description: Option<String>,
    /// Adds search by meaning, and cannot be changed later: `Local:all-minilm-l6-v2` (English; downloads 91 MB), `Local:paraphrase-multilingual-minilm-l12-v2` (480 MB), or a provider's embedding model, which is sent every text and charges for it. Default: keywords only.
    pub embedding_model: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Created {
    #[serde(flatten)]
    pub collection: Collection,
    /// False if it was there already.
    pub created: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct CollectionList {
    pub collections: Vec<Collection>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct SourcesArgs {
    /// A collection's id or name. Optional if there is only one.
    pub collection_id: Option<String>,
    /// How many to return. Default 50.
    pub limit: Option<usize>,
    /// The next_cursor of the page before.
    pub cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SourceList {
    /// Oldest first.
    pub sources: Vec<Source>,
    pub next_cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct SourceArgs {
    /// From kb_search, kb_add_source or kb_list_sources.
    pub source_id: String,
    /// The character to start at, from 0: a hit's offset, or the last page's next_offset.
    pub offset: Option<u32>,
    /// How many characters to return. Default 20000.
    pub limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub struct SourcePage {
    #[serde(flatten)]
    pub source: Source,
    pub text: String,
    /// Null on the last page.
    pub next_offset: Option<u32>,
}

impl KnowledgeBase {
    pub async fn create_collection(self: &Arc<Self>, args: CreateArgs) -> Result<Created> {
        let name = args.name.trim().to_owned();
        let description = args.description.unwrap_or_default();
        if !(1..=NAME_CHARS_MAX).contains(&name.chars().count())
            || name.contains(char::is_control)
            || description.chars().count() > DESCRIPTION_CHARS_MAX
        {
            return Err(Error::argument(
                "a collection's name is one line of 1 to 100 characters, and its description has up to 1,000",
                "Correct it.",
            ));
        }
        let model = non_blank(&args.embedding_model)
            .map(str::parse::<ModelRef>)
            .transpose()
            .map_err(|reason| Error::argument(reason, "Write it like Local:all-minilm-l6-v2."))?;
        // Trying the model now saves a collection that nothing could be added to.
        let model = match model {
            Some(model) => Some(self.embedder(&model)?.probe().await?),
            None => None,
        };
        self.blocking(move |base| {
            let (collection, created) = base.store(true)?.create(
                &name,
                &description,
                model.as_ref().map(|(model, dimensions)| (model.as_str(), *dimensions)),
            )?;
            if collection.embedding_model != model.map(|(model, _)| model) {
                let message = format!(
                    "{} is there already, with another embedding model: {}",
                    quote(&name),
                    collection.embedding_model.as_deref().unwrap_or("none")
                );
                return Err(Error::new(Code::CollectionExists, message, "Use it as it is, or choose another name."));
            }
            Ok(Created { collection, created })
        })
        .await
    }

    /// Changes whenever a collection or a source is added or removed.
    pub fn fingerprint(&self) -> Result<Digest> {
        let store = self.store(false)?;
        let mut contents = Vec::new();
        for collection in store.collections()? {
            contents.push(json!([store.sources(&collection, None, usize::MAX)?, collection]));
        }
        Ok(Digest::of_json(contents.into()))
    }

    pub fn list_collections(&self) -> Result<CollectionList> {
        Ok(CollectionList { collections: self.store(false)?.collections()? })
    }

    pub fn list_sources(&self, args: &SourcesArgs) -> Result<SourceList> {
        let store = self.store(false)?;
        let limit = args.limit.unwrap_or(PAGE_SOURCES_DEFAULT).max(1);
        let mut sources = store.sources(
            &store.collection(non_blank(&args.collection_id))?,
            non_blank(&args.cursor),
            limit.saturating_add(1),
        )?;
        let has_more = sources.len() > limit;
        sources.truncate(limit);
        Ok(SourceList { next_cursor: sources.last().filter(|_| has_more).map(|last| last.source_id.clone()), sources })
    }

    pub fn get_source(&self, args: &SourceArgs) -> Result<SourcePage> {
        let store = self.store(false)?;
        let source = store.source(&args.source_id)?;
        let offset = args.offset.unwrap_or(0);
        let limit = args.limit.unwrap_or(PAGE_CHARS_DEFAULT);
        if limit == 0 || offset > source.total_chars {
            let message = format!("the source has {} characters, and this page holds none of them", source.total_chars);
            return Err(Error::argument(message, "Start at offset 0 with a limit above 0, and follow next_offset."));
        }
        Ok(SourcePage {
            text: store.read(&source, offset, limit)?,
            next_offset: Some(offset.saturating_add(limit)).filter(|next| *next < source.total_chars),
            source,
        })
    }

    pub fn remove_source(&self, id: &str) -> Result<Source> {
        self.store(false)?.remove_source(id)
    }

    pub fn remove_collection(&self, id: &str) -> Result<Collection> {
        let mut store = self.store(false)?;
        let collection = store.collection(Some(id))?;
        store.remove_collection(&collection).map(|()| collection)
    }
}
