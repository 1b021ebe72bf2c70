//! The knowledge base: one SQLite file of collections, sources and chunks.

mod base;
mod chunks;
mod extract;
mod fetch;
mod search;
mod store;
mod terms;
mod vectors;

pub use base::{
    AddArgs, Added, CollectionList, CreateArgs, Created, Found, KnowledgeBase, SearchArgs, SourceArgs, SourceList,
    SourcePage, SourcesArgs,
};
pub use fetch::fetch_text;
pub use search::Hit;
pub use store::{Collection, NewSource, Source, Store};
pub use vectors::Vector;
