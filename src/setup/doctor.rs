//! What is configured, what is missing, and the fix.

use std::sync::Arc;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::Code;
use atlas_core::text::{self, variant_name};
use atlas_core::workflow::AgentKind;
use atlas_provider_sdk::{ANY_MODEL, Provider};
use serde::Serialize;

use super::finding::{Finding, Health, ProviderReport};
use super::probe::{CHECK_TIMEOUT, probe};
use crate::accounts::{Accounts, Purpose, Spender};
use crate::config::{
    Config, Home, Runner, SandboxPolicy, Unavailable, connect, ignored_keys, is_cluster_variable, vendor_in_variable,
};
use crate::error::{Error, Result};
use crate::planner::{advice, host};

#[derive(Serialize)]
pub struct Diagnosis {
    /// Nothing that the owner set up is broken.
    pub ok: bool,
    pub home: String,
    /// About the home and its files.
    pub findings: Vec<Finding>,
    pub providers: Vec<ProviderReport>,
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
    let is_for_cluster = |name: &str| config.settings.cluster.is_some() && is_cluster_variable(name);
    for name in config.keys.names().filter(|name| !read.iter().any(|known| known == name) && !is_for_cluster(name)) {
        let fix = match meant_variable(name, &read) {
            Some(meant) => format!("Did you mean `{meant}`?"),
            None if is_address(name) => {
                "Give the address as the provider's openaiBaseUrl in providers.json, or remove it.".to_owned()
            }
            None => "Name it as a provider's apiKeyEnv, or remove it.".to_owned(),
        };
        findings.push(Finding::new(
            Health::Warning,
            format!("no provider reads {name} from {}", keys_file.display()),
            fix,
        ));
    }
    for same_file in ignored_keys(&config.home).chunk_by(|one, next| one.0 == next.0) {
        let message = format!(
            "{} has keys that are ignored: {}",
            same_file[0].0,
            text::list(same_file.iter().map(|(_, key)| key))
        );
        findings.push(Finding::new(Health::Warning, message, "Check their spelling against docs/configuration.md."));
    }
    if let Some(model) = &config.settings.default_model
        && let Err(fault) = config.bind(model).and_then(|binding| connect(&binding, &config.keys, &config.home))
    {
        let message = format!("default_model is {model}, but {}", fault.reason);
        findings.push(if config.settings.cluster.is_some() && fault.code == Code::MissingKey {
            Finding::new(Health::Warning, message + ", so only nodes with `runs_on` can use it", fault.hint)
        } else {
            Finding::new(Health::Broken, message, fault.hint)
        });
    }
    findings
}

fn is_address(variable: &str) -> bool {
    ["URL", "BASE", "HOST"].iter().any(|word| variable.contains(word))
}

/// Only the same vendor's variable of the same kind will do: following any other advice would send a key astray.
fn meant_variable<'a>(name: &str, known: &'a [String]) -> Option<&'a String> {
    let is_meant = |other: &&String| {
        vendor_in_variable(other) == vendor_in_variable(name) && is_address(other) == is_address(name)
    };
    known.iter().find(is_meant)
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
        (Err(fault), SandboxPolicy::Required) => {
            Finding::new(Health::Broken, format!("a sandbox is required, and {}", fault.reason), fault.fix)
        }
        (Err(fault), _) => {
            Finding::new(Health::Warning, format!("{what} run unconfined, because {}", fault.reason), fault.fix)
        }
    };
    let mut findings = vec![confinement];
    if agents.runner == Runner::LocalCli {
        let programs = AgentKind::ALL.map(|kind| (kind, agents.program(kind, &config.home)));
        // Either agent is enough.
        let lack = if programs.iter().any(|(_, found)| found.is_ok()) { Health::NotSetUp } else { Health::Broken };
        findings.extend(programs.map(|(kind, found)| match found {
            Ok(program) => Finding::fine(format!("`agent: {}` is {}", variant_name(&kind), program.display())),
            Err(fault) => Finding::new(lack, fault.reason, fault.hint),
        }));
    }
    findings
}

/// About the endpoints and `notify`. Nothing is sent.
fn sending_findings(config: &Config) -> Vec<Finding> {
    let notified = config.settings.notify.iter().filter_map(|notify| notify.endpoint.as_ref());
    let names = indexmap::IndexSet::<&String>::from_iter(config.settings.endpoints.keys().chain(notified));
    let faults = names.into_iter().filter_map(|name| config.endpoint(name).err());
    let mut findings = Vec::from_iter(faults.map(|fault| Finding::new(Health::Broken, fault.reason, fault.hint)));
    findings.extend(crate::notify::last_fault(&config.home).map(|fault| {
        let fix = "Mend `notify` in settings.json, then run `atlas notify`.";
        Finding::new(Health::Warning, format!("a notification could not be sent: {fault}"), fix)
    }));
    findings
}

/// What `--probe` asks of one provider.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Probing<'a> {
    No,
    /// It was not named, but every provider that is ready is tried.
    IfReady,
    /// With the model to try, if that was named too.
    Named(Option<&'a str>),
}

async fn examine(config: &Config, id: String, probing: Probing<'_>, spender: &Arc<Spender>) -> ProviderReport {
    let mut report = ProviderReport { id, findings: Vec::new(), listed_models: None, probe_cost_usd: None };
    let (is_named, model) = if let Probing::Named(model) = probing { (true, model) } else { (false, None) };
    let is_wanted = is_named || config.is_wanted(&report.id);
    match check(config, is_named, &mut report).await {
        // A server with no key that the owner has never mentioned may simply not be running.
        Ok((bindings, _)) if !is_wanted && bindings.iter().any(|binding| binding.endpoint.module.is_http()) => {}
        Ok((bindings, provider)) if probing != Probing::No => {
            probe(config, &bindings, model, &*provider, spender, &mut report).await;
        }
        Ok(_) => {}
        Err(fault) => {
            let health = if is_wanted { Health::Broken } else { Health::NotSetUp };
            report.findings.push(Finding::new(health, fault.reason, fault.hint));
        }
    }
    report
}

async fn check(
    config: &Config,
    is_named: bool,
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
    let connected =
        if is_named { connect(first, &config.keys, &config.home) } else { config.check_ready(&first.model) };
    let provider = connected?.provider;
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
            text::list(unpriced.iter().map(|model| if model.model == ANY_MODEL { "its models" } else { &model.model }))
        );
        report.findings.push(Finding::new(Health::Warning, message, advice::add_price(config, model)));
    }
    Ok((bindings, provider))
}

/// Calls no vendor unless `probe` is given: the providers or models to try, or none for all that are ready.
pub async fn doctor(home: &Home, accounts: Accounts, probe: Option<&[String]>) -> Result<Diagnosis> {
    let (config, problems) = Config::load_what_reads(home);
    // With a file unread, a key might go to an address that the owner has replaced.
    if let Some(problem) = problems.first().filter(|_| probe.is_some()) {
        return Err(Box::new(problem.clone()).into());
    }
    let ids = config.provider_ids();
    let named: Vec<(&str, Option<&str>)> = probe
        .into_iter()
        .flatten()
        .map(|name| name.split_once(':').map_or((name.as_str(), None), |(id, model)| (id, Some(model))))
        .collect();
    if let Some((unknown, _)) = named.iter().find(|(name, _)| !ids.iter().any(|id| id.eq_ignore_ascii_case(name))) {
        let message = format!("no provider is called {}", text::quote(unknown));
        return Err(Error::new(Code::UnknownProvider, message, text::suggest(unknown, &ids)));
    }
    let mut findings: Vec<Finding> =
        problems.iter().map(|problem| Finding::new(Health::Broken, problem.to_string(), &problem.hint)).collect();
    findings.extend(home_findings(&config));
    findings.extend(process_findings(&config));
    findings.extend(sending_findings(&config));
    findings.extend(super::cluster::findings(&config).await);
    let spender = Spender::new(accounts, config.settings.max_cost_usd_per_day, Purpose::Probes);
    let examine_one = |id: &&str| {
        let probing = match named.iter().find(|(name, _)| name.eq_ignore_ascii_case(id)) {
            Some((_, model)) => Probing::Named(*model),
            None if probe.is_some_and(<[_]>::is_empty) => Probing::IfReady,
            None => Probing::No,
        };
        examine(&config, id.to_string(), probing, &spender)
    };
    let providers = futures_util::future::join_all(ids.iter().map(examine_one)).await;
    let all = findings.iter().chain(providers.iter().flat_map(|provider| &provider.findings));
    let ok = !all.into_iter().any(|finding| finding.health == Health::Broken);
    Ok(Diagnosis { ok, home: home.root().display().to_string(), findings, providers })
}
