//! The knowledge base: one SQLite file of collections, sources and chunks.

mod base;
mod chunks;
mod documents;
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
pub use extract::{EXTRACT, Extracted, FILE_BYTES_MAX, Format, extract_here};
pub use search::Hit;
pub use store::{Collection, NewSource, Source, Store};
pub use vectors::Vector;
