//! The modules. This is the one file in the engine that uses a vendor's crate.

use std::path::Path;
use std::sync::Arc;

use atlas_core::model::ModuleName;
use atlas_provider_http::search::Search;
use atlas_provider_http::{HttpModule, vendors};
use atlas_provider_sdk::{Description, Module, NotReady};

use super::plugins;

pub(super) use atlas_provider_claude_cli::locate as locate_agent;

/// The program that `coding_agent` and `research` nodes run.
pub const AGENT: &dyn atlas_provider_sdk::agent::Agent = &atlas_provider_claude_cli::ClaudeCli;
pub use atlas_provider_http::search::Query;

/// The provider whose `command` is the agents' program too.
pub(super) const AGENT_PROVIDER: &str = "Claude";

/// The providers that need no entry in `providers.json`.
pub const BUILT_IN: [(&str, ModuleName); 6] = [
    ("Deepseek", ModuleName::Deepseek),
    ("SuperAI", ModuleName::Superai),
    ("OpenAI", ModuleName::Openai),
    ("Anthropic", ModuleName::Anthropic),
    (AGENT_PROVIDER, ModuleName::ClaudeCli),
    ("Local", ModuleName::Local),
];

pub(super) const SEARCH_BACKENDS: [ModuleName; 2] = [ModuleName::Tavily, ModuleName::Searxng];

pub fn built_in(id: &str) -> Option<(&'static str, ModuleName)> {
    BUILT_IN.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(id))
}

/// `path` is a plugin's library, or the folder of the in-process models.
pub(super) fn open(module: ModuleName, path: Option<&Path>) -> Result<Arc<dyn Module>, NotReady> {
    Ok(match (module, path) {
        (ModuleName::Deepseek, _) => Arc::new(atlas_provider_deepseek::module()),
        (ModuleName::Superai, _) => Arc::new(atlas_provider_superai::module()),
        (ModuleName::Openai, _) => Arc::new(HttpModule(vendors::OpenAi)),
        (ModuleName::Anthropic, _) => Arc::new(HttpModule(vendors::Anthropic)),
        (ModuleName::Tavily, _) => Arc::new(Search::Tavily),
        (ModuleName::Searxng, _) => Arc::new(Search::Searxng),
        (ModuleName::Knowledge, _) => {
            return Err(NotReady::new("the knowledge base is not a module", "Search it with a `search` node."));
        }
        (ModuleName::Compatible, _) => Arc::new(HttpModule(vendors::Compatible)),
        (ModuleName::ClaudeCli, _) => Arc::new(atlas_provider_claude_cli::ClaudeCli),
        (ModuleName::Plugin, Some(library)) => plugins::load(library)?,
        (ModuleName::Plugin, None) => {
            return Err(NotReady::new("providers.json no longer names its plugin", "Put its `plugin` entry back."));
        }
        #[cfg(feature = "local")]
        (ModuleName::Local, Some(models_dir)) => Arc::new(atlas_provider_local::Local::new(models_dir.to_owned())),
        (ModuleName::Local, _) => {
            return Err(NotReady::new(
                "this build leaves out the `local` feature",
                "Build Atlas with its default features.",
            ));
        }
    })
}

/// What the first use of an in-process model will download.
#[cfg(feature = "local")]
pub(super) fn local_download_bytes(models_dir: &Path, model: &str) -> u64 {
    atlas_provider_local::Local::download_bytes(models_dir, model)
}

#[cfg(not(feature = "local"))]
pub(super) fn local_download_bytes(_models_dir: &Path, _model: &str) -> u64 {
    0
}

pub(super) fn search_backends() -> impl Iterator<Item = (ModuleName, Description)> {
    SEARCH_BACKENDS.into_iter().filter_map(|module| Some((module, open(module, None).ok()?.describe())))
}

pub(super) fn search_variables() -> impl Iterator<Item = String> {
    search_backends().flat_map(|(_, description)| [description.key_variable, description.base_url_variable]).flatten()
}
