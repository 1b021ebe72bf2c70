//! The modules. This is the one file in the engine that uses a vendor's crate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_core::model::ModuleName;
use atlas_core::workflow::AgentKind;
use atlas_provider_http::HttpModule;
use atlas_provider_http::search::Search;
use atlas_provider_http::vendors::{self, Chat};
use atlas_provider_sdk::agent::Agent;
use atlas_provider_sdk::{Description, Module, NotReady, Rates};

use super::plugins;

pub use atlas_provider_http::is_loopback;
pub use atlas_provider_http::search::Query;

/// The provider whose `command` is the agents' program too.
pub(super) const AGENT_PROVIDER: &str = "Claude";

/// The providers that need no entry in `providers.json`.
pub const BUILT_IN: [(&str, ModuleName); 12] = [
    ("Deepseek", ModuleName::Deepseek),
    ("SuperAI", ModuleName::Superai),
    ("OpenAI", ModuleName::Openai),
    ("Anthropic", ModuleName::Anthropic),
    ("Gemini", ModuleName::Gemini),
    ("OpenRouter", ModuleName::Openrouter),
    ("Groq", ModuleName::Groq),
    ("Mistral", ModuleName::Mistral),
    ("Qwen", ModuleName::Qwen),
    ("Ollama", ModuleName::Ollama),
    (AGENT_PROVIDER, ModuleName::ClaudeCli),
    ("Local", ModuleName::Local),
];

pub(super) const SEARCH_BACKENDS: [ModuleName; 2] = [ModuleName::Tavily, ModuleName::Searxng];

/// The programs that `coding_agent` and `research` nodes run.
pub fn agent(kind: AgentKind) -> &'static dyn Agent {
    match kind {
        AgentKind::Claude => &atlas_provider_claude_cli::ClaudeCli,
        AgentKind::Codex => &atlas_provider_codex::Codex,
    }
}

pub(super) fn locate_agent(kind: AgentKind, command: Option<&Path>) -> Result<PathBuf, NotReady> {
    match kind {
        AgentKind::Claude => atlas_provider_claude_cli::locate(command),
        AgentKind::Codex => atlas_provider_codex::locate(command),
    }
}

pub fn built_in(id: &str) -> Option<(&'static str, ModuleName)> {
    BUILT_IN.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(id))
}

/// The first release had no such provider, so an owner may have given its id to a server of their own.
pub(super) fn was_a_free_id(module: ModuleName) -> bool {
    use ModuleName::{Gemini, Groq, Mistral, Ollama, Openrouter, Qwen};
    matches!(module, Gemini | Openrouter | Groq | Mistral | Qwen | Ollama)
}

/// The vendor's name in LiteLLM's table of prices.
pub(super) fn name_in_litellm(module: ModuleName) -> Option<&'static str> {
    match module {
        ModuleName::Openai => Some("openai"),
        ModuleName::Anthropic | ModuleName::ClaudeCli => Some("anthropic"),
        ModuleName::Deepseek => Some("deepseek"),
        ModuleName::Gemini => Some("gemini"),
        ModuleName::Openrouter => Some("openrouter"),
        ModuleName::Groq => Some("groq"),
        ModuleName::Mistral => Some("mistral"),
        ModuleName::Qwen => Some("dashscope"),
        _ => None,
    }
}

pub(super) fn built_in_rates(module: ModuleName, model: &str) -> Option<Rates> {
    open(module, None).ok()?.describe().row_for(model)?.price
}

/// For a server that needs no key, so that nothing else shows whether the owner has it. It can be named all the same.
pub(super) fn seeming_absence(module: ModuleName) -> Option<NotReady> {
    let fix = "Install it, or set OLLAMA_BASE_URL to where it runs.";
    let is_absent = module == ModuleName::Ollama && which::which("ollama").is_err();
    is_absent.then(|| NotReady::new("the program `ollama` was not found", fix))
}

/// A variable's first word, where a vendor that goes by two names has one of them.
pub fn vendor_in_variable(variable: &str) -> String {
    match variable.split('_').next().unwrap_or_default().to_uppercase().as_str() {
        "GOOGLE" => "GEMINI".to_owned(),
        "DASHSCOPE" => "QWEN".to_owned(),
        "CLAUDE" => "ANTHROPIC".to_owned(),
        word => word.to_owned(),
    }
}

/// OpenTelemetry's own word for a vendor, where that is not its id in lower case.
pub fn name_in_telemetry(provider: &str) -> String {
    match built_in(provider).map(|(_, module)| module) {
        Some(ModuleName::ClaudeCli) => "anthropic".to_owned(),
        Some(ModuleName::Gemini) => "gcp.gemini".to_owned(),
        Some(ModuleName::Mistral) => "mistral_ai".to_owned(),
        _ => provider.to_lowercase(),
    }
}

/// `path` is a plugin's library, or the folder of the in-process models.
pub(super) fn open(module: ModuleName, path: Option<&Path>) -> Result<Arc<dyn Module>, NotReady> {
    Ok(match (module, path) {
        (ModuleName::Deepseek, _) => Arc::new(atlas_provider_deepseek::module()),
        (ModuleName::Superai, _) => Arc::new(atlas_provider_superai::module()),
        (ModuleName::Openai, _) => Arc::new(HttpModule(vendors::OpenAi)),
        (ModuleName::Anthropic, _) => Arc::new(HttpModule(vendors::Anthropic)),
        (ModuleName::Gemini, _) => Arc::new(HttpModule(Chat::Gemini)),
        (ModuleName::Openrouter, _) => Arc::new(HttpModule(Chat::OpenRouter)),
        (ModuleName::Groq, _) => Arc::new(HttpModule(Chat::Groq)),
        (ModuleName::Mistral, _) => Arc::new(HttpModule(Chat::Mistral)),
        (ModuleName::Qwen, _) => Arc::new(HttpModule(Chat::Qwen)),
        (ModuleName::Ollama, _) => Arc::new(HttpModule(Chat::Ollama)),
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
