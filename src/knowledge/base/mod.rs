//! What can be asked of the knowledge base.

mod add;
mod collections;
mod embed;
mod intake;
mod search;

pub use add::{AddArgs, Added};
pub use collections::{CollectionList, CreateArgs, Created, SourceArgs, SourceList, SourcePage, SourcesArgs};
pub use search::{Found, SearchArgs};

use std::path::PathBuf;
use std::sync::Arc;

use super::store::Store;
use crate::accounts::Accounts;
use crate::config::Home;
use crate::error::Result;
use crate::exec::Lanes;

#[derive(Clone)]
pub struct KnowledgeBase {
    pub home: Home,
    /// What relative paths in a request resolve against.
    pub base_dir: PathBuf,
    /// Embeddings keep to the same limits as a provider's other calls.
    pub lanes: Arc<Lanes>,
    pub accounts: Accounts,
}

impl KnowledgeBase {
    fn store(&self, creates: bool) -> Result<Store> {
        Store::open(&self.home.knowledge_file(), creates)
    }
}
