//! What is configured, what is missing, and the fix.

use std::sync::Arc;
use std::time::{Duration, Instant};

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::Code;
use atlas_core::run::Cost;
use atlas_core::text::{self, clip};
use atlas_provider_sdk::{ANY_MODEL, Failure, FailureCode, Message, Provider, Request, Role};
use serde::Serialize;

use crate::config::{Config, Home, Runner, SandboxPolicy, Unavailable, connect, download_bytes};
use crate::error::{Error, Result};
use crate::planner::{advice, host};

const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_OUTPUT_TOKENS: u32 = 64;
/// A server's list also holds models that cannot be chatted with.
const NOT_CHAT_MARKS: [&str; 8] = ["embed", "rerank", "whisper", "tts", "audio", "image", "dall-e", "moderation"];

#[derive(Serialize)]
pub struct Diagnosis {
    /// Nothing that the owner set up is broken.
    pub ok: bool,
    pub home: String,
    /// About the home and its files.
    pub findings: Vec<Finding>,
    pub providers: Vec<ProviderReport>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ready,
    /// A built-in provider that the owner has not begun to set up.
    NotSetUp,
    Warning,
    Broken,
}

#[derive(Serialize)]
pub struct Finding {
    pub health: Health,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Serialize)]
pub struct ProviderReport {
    pub id: String,
    /// The provider's state, then any warnings and what a probe found.
    pub findings: Vec<Finding>,
    /// What its server lists, after a probe.
    pub listed_models: Option<Vec<String>>,
    /// What the probe's call cost. Null if there was none, or its cost is unknown.
    pub probe_cost_usd: Option<f64>,
}

impl Finding {
    fn fine(message: String) -> Self {
        Self { health: Health::Ready, message, fix: None }
    }

    fn new(health: Health, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { health, message: message.into(), fix: Some(fix.into()) }
    }
}

fn home_findings(config: &Config) -> Vec<Finding> {
    let runs = config.home.runs_dir();
    let keys_file = config.keys.file();
    let mut findings = Vec::new();
    if let Some(Err(error)) = runs.ancestors().find(|folder| folder.exists()).map(tempfile::tempfile_in) {
        let message = format!("runs cannot be written under {}: {error}", runs.display());
        findings.push(Finding::new(
            Health::Broken,
            message,
            "Fix the folder's permissions, or choose another with --home.",
        ));
    }
    if config.keys.names().next().is_some() && crate::platform::is_readable_by_others(keys_file) {
        let fix = format!("Run `chmod 600 {}`.", keys_file.display());
        findings.push(Finding::new(Health::Warning, "other users of this machine can read your keys", fix));
    }
    let read = config.variables();
    for name in config.keys.names().filter(|name| !read.iter().any(|known| known == name)) {
        let suggestion = text::suggest(name, &read);
        let fix = if suggestion.starts_with("Did") {
            suggestion
        } else {
            "Name it as a provider's apiKeyEnv, or remove it.".to_owned()
        };
        findings.push(Finding::new(
            Health::Warning,
            format!("no provider reads {name} from {}", keys_file.display()),
            fix,
        ));
    }
    if let Some(model) = &config.settings.default_model
        && let Err(fault) = config.bind(model).and_then(|binding| connect(&binding, &config.keys, &config.home))
    {
        findings.push(Finding::new(
            Health::Broken,
            format!("default_model is {model}, but {}", fault.reason),
            fault.hint,
        ));
    }
    findings
}

fn process_findings(config: &Config) -> Vec<Finding> {
    let agents = &config.agents;
    let allowed = [("agents", agents.runner == Runner::LocalCli), ("commands", agents.allow_commands)];
    let allowed: Vec<&str> = allowed.into_iter().filter(|(_, is_allowed)| *is_allowed).map(|(what, _)| what).collect();
    if allowed.is_empty() {
        return vec![Finding::new(
            Health::NotSetUp,
            "agents and commands may not run",
            "To allow them, run `atlas init --allow agents,commands`.",
        )];
    }
    let what = allowed.join(" and ");
    let confinement = match (host::sandbox(agents), agents.sandbox) {
        (Ok(_), _) => Finding::fine(format!("{what} run in a sandbox")),
        (Err(why), SandboxPolicy::Required) => {
            Finding::new(Health::Broken, format!("a sandbox is required, and {why}"), "Install bubblewrap.")
        }
        (Err(why), _) => Finding::new(
            Health::Warning,
            format!("{what} run unconfined, because {why}"),
            "Install bubblewrap, and set `sandbox` to `auto` or `required`.",
        ),
    };
    let program = agents.program(&config.home).err().filter(|_| agents.runner == Runner::LocalCli);
    [confinement]
        .into_iter()
        .chain(program.map(|fault| Finding::new(Health::Broken, fault.reason, fault.hint)))
        .collect()
}

async fn examine(config: &Config, id: String, is_named: bool, is_probed: bool) -> ProviderReport {
    let mut report = ProviderReport { id, findings: Vec::new(), listed_models: None, probe_cost_usd: None };
    match check(config, &mut report).await {
        Ok((bindings, provider)) if is_probed => probe(config, &bindings, &*provider, &mut report).await,
        Ok(_) => {}
        Err(fault) => {
            let health = if is_named || config.is_wanted(&report.id) { Health::Broken } else { Health::NotSetUp };
            report.findings.push(Finding::new(health, fault.reason, fault.hint));
        }
    }
    report
}

async fn check(
    config: &Config,
    report: &mut ProviderReport,
) -> std::result::Result<(Vec<Binding>, Arc<dyn Provider>), Unavailable> {
    let id = &report.id;
    let not_ready =
        |reason: &str, fix: &str| Unavailable::not_ready(id, atlas_provider_sdk::NotReady::new(reason, fix));
    let bindings =
        config.models_of(id).iter().map(|model| config.bind(model)).collect::<std::result::Result<Vec<_>, _>>()?;
    let first = bindings
        .first()
        .ok_or_else(|| not_ready("it lists no models", "Add their names, or \"*\", to `models` in providers.json."))?;
    let provider = connect(first, &config.keys, &config.home)?.provider;
    let status = tokio::time::timeout(CHECK_TIMEOUT, provider.diagnose())
        .await
        .map_err(|_| not_ready("checking it took too long", "Run its program yourself to see why."))?
        .map_err(|fault| Unavailable::not_ready(id, fault))?;

    let key = first.key_variable.as_ref().map(|name| {
        let is_in_environment = std::env::var(name).is_ok_and(|key| !key.trim().is_empty());
        format!(
            "{name} from {}",
            if is_in_environment { "this shell's environment, which an editor may lack" } else { ".env" }
        )
    });
    let parts = [Some(status.unwrap_or_else(|| first.endpoint.destination().to_owned())), key];
    report.findings.push(Finding::fine(parts.into_iter().flatten().collect::<Vec<_>>().join("; ")));
    let has_any_price = bindings.iter().any(|binding| binding.price.is_some());
    let is_missed =
        |binding: &&Binding| binding.price.is_none() && !(has_any_price && binding.model.model == ANY_MODEL);
    let unpriced: Vec<&ModelRef> = bindings.iter().filter(is_missed).map(|binding| &binding.model).collect();
    if let Some(model) = unpriced.first() {
        let message = format!(
            "a run with a cap cannot use {}, for want of a price",
            text::list(unpriced.iter().map(|model| &model.model))
        );
        report.findings.push(Finding::new(Health::Warning, message, advice::add_price(config, model)));
    }
    Ok((bindings, provider))
}

async fn probe(config: &Config, bindings: &[Binding], provider: &dyn Provider, report: &mut ProviderReport) {
    let listing =
        tokio::time::timeout(CHECK_TIMEOUT, provider.list_models()).await.unwrap_or_else(|_| Err(late(CHECK_TIMEOUT)));
    report.listed_models = listing.clone().ok().flatten();
    let listed = report.listed_models.as_deref().unwrap_or_default();
    let is_for_chat = |name: &&String| !NOT_CHAT_MARKS.iter().any(|mark| name.to_lowercase().contains(mark));
    let found =
        listed.iter().filter(is_for_chat).map(|name| ModelRef { provider: report.id.clone(), model: name.clone() });
    let default =
        config.settings.default_model.iter().filter(|model| model.provider.eq_ignore_ascii_case(&report.id)).cloned();
    let named = bindings.iter().filter(|binding| binding.model.model != ANY_MODEL).cloned();
    let cheapest =
        named.chain(default.chain(found).filter_map(|model| config.bind(&model).ok())).min_by_key(|binding| {
            let name = &binding.model.model;
            (
                !listed.contains(name),
                download_bytes(&binding.endpoint, name),
                binding.price.is_none(),
                binding.price.map(|price| price.output),
            )
        });
    let finding = match (cheapest, listing, bindings.first()) {
        (Some(binding), ..) if download_bytes(&binding.endpoint, &binding.model.model) > 0 => {
            Finding::fine("not called: that would download a model".to_owned())
        }
        (Some(binding), ..) => call_once(&binding, provider, &mut report.probe_cost_usd).await,
        // A server that merely has no list answers 404.
        (None, Err(failure), Some(binding)) if failure.code != FailureCode::BadRequest => {
            broken("listing its models", binding, &failure)
        }
        _ => Finding::new(
            Health::Warning,
            "not called: it lists no models",
            "Add a model's name to `models` in providers.json.",
        ),
    };
    report.findings.push(finding);
}

fn late(limit: Duration) -> Failure {
    Failure::new(FailureCode::Timeout, None.into(), format!("no reply in {} s", limit.as_secs()))
}

fn broken(what: &str, binding: &Binding, failure: &Failure) -> Finding {
    let fix = match (failure.code, &binding.key_variable) {
        (FailureCode::Auth, Some(variable)) => format!("Check the key in {variable}."),
        (FailureCode::Auth, None) => "Log in, or give the provider an apiKeyEnv in providers.json.".to_owned(),
        (FailureCode::OutOfCredit, _) => "Top up the account, or raise its spending limit.".to_owned(),
        (FailureCode::RateLimited, _) => "Try again later.".to_owned(),
        (FailureCode::BadRequest, _) => {
            "Check the address, and put a chat model that it has first in `models` in providers.json.".to_owned()
        }
        _ => format!("Check that {} is the right address, and is up.", binding.endpoint.destination()),
    };
    Finding::new(Health::Broken, format!("{what} failed with {}", clip(&failure.to_string(), 400)), fix)
}

/// Any reply proves the address, key and credit, even one that the tiny cap cut short.
async fn call_once(binding: &Binding, provider: &dyn Provider, cost_usd: &mut Option<f64>) -> Finding {
    let mut request = Request::default();
    request.model.clone_from(&binding.model.model);
    request.messages = vec![Message::new(Role::User, "Reply with the word OK.")];
    request.max_output_tokens = PROBE_OUTPUT_TOKENS;
    let began = Instant::now();
    let call = async {
        provider.prepare(&request.model, &|_| {}).await?;
        provider.call(&request, &|_| {}).await
    };
    match tokio::time::timeout(PROBE_TIMEOUT, call).await.unwrap_or_else(|_| Err(late(PROBE_TIMEOUT))) {
        Ok(reply) => {
            let cost = reply
                .usage
                .and_then(|usage| if let Cost::Known(cost) = Cost::of(binding, &usage) { Some(cost) } else { None });
            *cost_usd = cost.map(|cost| cost.usd());
            let cost = cost.map_or("an unknown cost".to_owned(), |cost| cost.to_string());
            Finding::fine(format!("{} answered in {:.1} s, for {cost}", binding.model, began.elapsed().as_secs_f64()))
        }
        Err(failure) => broken(&binding.model.to_string(), binding, &failure),
    }
}

/// Calls no vendor unless `probe` is given: the providers to try, or none for all that are ready.
pub async fn doctor(home: &Home, probe: Option<&[String]>) -> Result<Diagnosis> {
    let (config, problems) = Config::load_what_reads(home);
    let ids = config.provider_ids();
    if let Some(unknown) = probe.into_iter().flatten().find(|name| !ids.iter().any(|id| id.eq_ignore_ascii_case(name)))
    {
        let message = format!("no provider is called {}", text::quote(unknown));
        return Err(Error::new(Code::UnknownProvider, message, text::suggest(unknown, &ids)));
    }
    let mut findings: Vec<Finding> =
        problems.iter().map(|problem| Finding::new(Health::Broken, problem.to_string(), &problem.hint)).collect();
    findings.extend(home_findings(&config));
    findings.extend(process_findings(&config));
    let examine_one = |id: &&str| {
        let is_named = probe.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(id));
        // With a file unread, a key might go to an address that the owner has replaced.
        let is_probed = problems.is_empty() && (is_named || probe.is_some_and(<[_]>::is_empty));
        examine(&config, id.to_string(), is_named, is_probed)
    };
    let providers = futures_util::future::join_all(ids.iter().map(examine_one)).await;
    let all = findings.iter().chain(providers.iter().flat_map(|provider| &provider.findings));
    let ok = !all.into_iter().any(|finding| finding.health == Health::Broken);
    Ok(Diagnosis { ok, home: home.root().display().to_string(), findings, providers })
}
