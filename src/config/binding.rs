//! Connecting to a bound model with the owner's key.

use std::sync::Arc;

use atlas_core::model::Binding;
use atlas_core::problem::{Code, Path, Problem};
use atlas_provider_sdk::{NotReady, Provider};

use super::masked::masked;
use super::providers::ProviderEntry;
use super::{Home, Keys, Providers, registry};

/// Why a model cannot be called, and the fix.
#[derive(Clone, Debug)]
pub struct Unavailable {
    pub code: Code,
    pub reason: String,
    pub hint: String,
}

impl Unavailable {
    pub fn not_ready(provider: &str, fault: NotReady) -> Self {
        Self {
            code: Code::ProviderNotReady,
            reason: format!("{provider} cannot be called: {}", fault.reason),
            hint: fault.fix,
        }
    }

    pub(super) fn unset(user: &str, variable: &str, keys: &Keys) -> Self {
        Self {
            code: Code::MissingKey,
            reason: format!("{user} needs {variable}, which is not set"),
            hint: format!("Put {variable}=<its value> in {}.", keys.file().display()),
        }
    }

    pub fn at(self, path: Path) -> Problem {
        Problem::error(self.code, path, self.reason, self.hint)
    }
}

/// A header or query parameter with such a name is masked even if its value is written out.
const SECRET_NAME_MARKS: [&str; 4] = ["key", "auth", "token", "secret"];
pub const MOVED_FIX: &str = "A run keeps the set-up that it began with. Start a new one with reuse_from (--reuse-from), which keeps all finished steps.";

pub struct Connected {
    pub provider: Arc<dyn Provider>,
    /// Equal for providers that are set up alike. It holds the key.
    pub identity: String,
}

/// Reaches no network.
pub fn connect(binding: &Binding, keys: &Keys, home: &Home) -> Result<Connected, Unavailable> {
    let id = &binding.model.provider;
    let module = binding.endpoint.module;
    let mut connection = binding.endpoint.connection();
    let mut path = binding.endpoint.models_dir.clone();
    connection.key = key_of(binding, keys)?;
    // A run's folder can come from anyone, so only the owner's file, as it is now, names code to run or secrets to send.
    let providers = match Providers::load(home) {
        Err(problem) if module.runs_owners_code() || binding.endpoint.has_extras => {
            return Err(Unavailable { code: problem.code, reason: problem.to_string(), hint: problem.hint });
        }
        loaded => loaded.unwrap_or_default(),
    };
    let entry = providers.entry(id, home);
    check_extras(binding, &entry)?;
    if module.runs_owners_code() {
        path = entry.plugin;
        connection.command = entry.command;
        connection.options = entry.options;
    }
    connection.headers = entry.headers;
    connection.query = entry.query;
    let secrets = keys.fill_in(connection.headers.values_mut().chain(connection.query.values_mut()));
    let mut secrets = secrets.map_err(|variable| Unavailable::unset(id, &variable, keys))?;
    let is_secret = |name: &str| SECRET_NAME_MARKS.iter().any(|mark| name.to_lowercase().contains(mark));
    let extras = connection.headers.iter().chain(&connection.query);
    secrets.extend(extras.filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone()));
    // A server that quotes its address back gives them as they were written there.
    let as_in_query = |secret: &String| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect::<String>();
    secrets.extend(Vec::from_iter(secrets.iter().map(as_in_query)));
    secrets.extend(connection.key.clone());
    let identity = serde_json::json!([id, module, connection]).to_string() + &format!("{path:?}");
    let provider = registry::open(module, path.as_deref()).and_then(|module| module.connect(connection));
    Ok(Connected { provider: masked(provider.map_err(|fault| Unavailable::not_ready(id, fault))?, secrets), identity })
}

/// Headers and a query go only to a module that sends them, and only to the address that they were written for.
fn check_extras(binding: &Binding, entry: &ProviderEntry) -> Result<(), Unavailable> {
    let endpoint = &binding.endpoint;
    let addresses = [
        (&entry.openai_base_url, &endpoint.openai_base_url),
        (&entry.anthropic_base_url, &endpoint.anthropic_base_url),
    ];
    let bare =
        |address: &Option<String>| address.as_deref().map(|address| address.trim().trim_end_matches('/').to_owned());
    let has_moved = addresses.iter().any(|(now, then)| now.is_some() && bare(now) != bare(then));
    let fault = if entry.headers.is_empty() && entry.query.is_empty() {
        return Ok(());
    } else if !endpoint.module.is_http() {
        NotReady::new("it cannot send `headers` or a `query`", "Remove them from its entry in providers.json.")
    } else if has_moved {
        NotReady::new("its address has changed since the run began", MOVED_FIX)
    } else {
        return Ok(());
    };
    Err(Unavailable::not_ready(&binding.model.provider, fault))
}

fn key_of(binding: &Binding, keys: &Keys) -> Result<Option<String>, Unavailable> {
    let Some(variable) = &binding.key_variable else {
        return Ok(None);
    };
    let fault = match keys.get(variable) {
        Some(key) if key.chars().all(|c| c.is_ascii_graphic()) => return Ok(Some(key)),
        Some(_) => "holds a space, a curly quote or another character that no key has",
        None => "is not set",
    };
    Err(Unavailable {
        code: Code::MissingKey,
        reason: format!("{} needs {variable}, which {fault}", binding.model.provider),
        hint: format!("Put {variable}=<the key> in {}.", keys.file().display()),
    })
}
