//! Connecting to a bound model with the owner's key.

use std::sync::Arc;

use atlas_core::model::Binding;
use atlas_core::problem::{Code, Path, Problem};
use atlas_provider_sdk::{NotReady, Provider};

use super::masked::masked;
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
    if module.runs_owners_code() {
        path = entry.plugin;
        connection.command = entry.command;
        connection.options = entry.options;
    }
    connection.headers = entry.headers;
    connection.query = entry.query;
    let secrets = keys.fill_in(connection.headers.values_mut().chain(connection.query.values_mut()));
    let mut secrets = secrets.map_err(|variable| Unavailable::unset(id, &variable, keys))?;
    // A server that quotes its address back gives them as they were written there.
    let as_in_query = |secret: &String| url::form_urlencoded::byte_serialize(secret.as_bytes()).collect::<String>();
    secrets.extend(Vec::from_iter(secrets.iter().map(as_in_query)));
    secrets.extend(connection.key.clone());
    let identity = serde_json::json!([id, module, connection]).to_string() + &format!("{path:?}");
    let provider = registry::open(module, path.as_deref()).and_then(|module| module.connect(connection));
    Ok(Connected { provider: masked(provider.map_err(|fault| Unavailable::not_ready(id, fault))?, secrets), identity })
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
