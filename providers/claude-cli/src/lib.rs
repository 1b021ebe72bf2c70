//! The installed `claude`: as a plain model with no tools, so that a subscription works without a key, and as an [`agent`].

pub mod agent;
mod events;
mod launch;
mod process;
mod protocol;
mod turns;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_process::Input;
use atlas_provider_http::vendors::Anthropic;
use atlas_provider_http::{HttpModule, Vendor};
use atlas_provider_sdk::{
    ANY_MODEL, Activity, Billing, Connection, Description, Failure, FailureCode, ModelInfo, Module, NotReady, Observer,
    Provider, Relayed, Reply, Request, Setting, Thinking, ThinkingKind, async_trait,
};
use serde_json::Value;

use crate::events::Transcript;

const INSTALL: &str =
    "Install it with `npm install -g @anthropic-ai/claude-code`, or give its path as \"command\" in providers.json.";

pub struct ClaudeCli;

impl Module for ClaudeCli {
    fn describe(&self) -> Description {
        let api = Anthropic.describe();
        let priced = api.models.iter().filter(|model| model.price.is_some());
        let like = |name: &str, model: &ModelInfo| {
            let mut model = model.clone();
            model.name = name.to_owned();
            model.thinking = ThinkingKind::Effort;
            // The CLI has no such flags, and no way to turn thinking off.
            model.abilities.refuses = vec![Setting::Temperature, Setting::Seed];
            model.abilities.thinking_levels = vec![Thinking::Low, Thinking::Medium, Thinking::High, Thinking::Xhigh];
            model
        };
        // An alias means the newest of its family.
        let aliases = ["sonnet", "opus", "haiku", "fable"].into_iter().filter_map(|alias| {
            let newest = priced.clone().find(|model| model.name.contains(alias))?;
            let mut model = like(alias, newest);
            model.alias_of = Some(newest.name.clone());
            Some(model)
        });
        let named = priced.clone().map(|model| like(&model.name, model));
        let mut description = Description::default();
        description.models = aliases.chain(named).chain([like(ANY_MODEL, &ModelInfo::default())]).collect();
        description.prices_as_of = api.prices_as_of;
        description.max_output_tokens = api.max_output_tokens;
        // Each call is a process of a few hundred megabytes.
        description.max_concurrency = Some(4);
        description.reports_cost = true;
        description
    }

    fn connect(&self, connection: Connection) -> Result<Arc<dyn Provider>, NotReady> {
        Ok(Arc::new(Cli { program: locate(connection.command.as_deref())?, connection }))
    }
}

/// An editor's `PATH` often lacks the folder that the CLI's own installer uses.
pub fn locate(command: Option<&Path>) -> Result<PathBuf, NotReady> {
    let installed = || which::which(std::env::home_dir().filter(|_| command.is_none())?.join(".local/bin/claude")).ok();
    let name = command.unwrap_or(Path::new("claude"));
    let found = which::which(name).ok().or_else(installed);
    found.ok_or_else(|| NotReady::new(format!("the program `{}` was not found", name.display()), INSTALL))
}

struct Cli {
    program: PathBuf,
    connection: Connection,
}

#[async_trait]
impl Provider for Cli {
    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure> {
        let not_started = |error: std::io::Error| {
            let reason = format!("could not run {}: {error}", self.program.display());
            Failure::new(FailureCode::Unavailable, Billing::Free, reason)
        };
        let [message] = &request.messages[..] else {
            return Err(Failure::new(
                FailureCode::BadRequest,
                Billing::Free,
                "the Claude CLI takes one message, not a conversation",
            ));
        };
        // An empty folder has no hooks, MCP servers or instructions for it to pick up.
        let scratch = tempfile::tempdir().map_err(not_started)?;
        let input = scratch.path().join("input.json");
        std::fs::write(&input, launch::input(&message.text)).map_err(not_started)?;
        let mut command = launch::command(&self.program, &self.connection, scratch.path(), &Input::File(input))
            .map_err(not_started)?;
        launch::ask_once(&mut command, request, scratch.path()).map_err(not_started)?;
        let mut transcript = Transcript::default();
        let on_line = |line: &[u8]| {
            transcript.take(line);
            observer(Activity::Receiving { bytes: transcript.bytes() as u64 });
            transcript.is_over()
        };
        let exit = process::run(command, on_line).await.map_err(not_started)?;
        let mut reply = transcript.into_reply(&exit).map_err(|mut failure| {
            if failure.code == FailureCode::Auth && self.connection.key.is_none() {
                failure.reason.push_str(" (run `claude auth login`)");
            }
            failure
        })?;
        let unsent = [("temperature", request.temperature.is_some()), ("seed", request.seed.is_some())];
        let unsent = unsent.iter().filter(|(_, is_set)| *is_set);
        reply
            .notes
            .extend(unsent.map(|(name, _)| format!("`{name}` was not sent: the Claude CLI has no such setting")));
        if request.thinking == Some(Thinking::Off) {
            reply.notes.push("`thinking: off` was sent as the lowest effort: this model may always think".to_owned());
        }
        Ok(reply)
    }

    /// With a key, an agent is metered like any other, on Anthropic's own API unless the entry names another.
    async fn relay(&self, body: Vec<u8>, betas: &str) -> Result<Relayed, Failure> {
        let mut connection = self.connection.clone();
        connection.anthropic_base_url = connection.anthropic_base_url.or(Anthropic.describe().anthropic_base_url);
        connection.transport = atlas_provider_sdk::Transport::Anthropic;
        let api = HttpModule(Anthropic)
            .connect(connection)
            .map_err(|fault| Failure::new(FailureCode::BadRequest, Billing::Free, fault.reason))?;
        api.relay(body, betas).await
    }

    async fn diagnose(&self) -> Result<Option<String>, NotReady> {
        let broken =
            |fault: String| NotReady::new(format!("{} does not run: {fault}", self.program.display()), INSTALL);
        let scratch = tempfile::tempdir().map_err(|error| broken(error.to_string()))?;
        let ask = async |args: &[&str]| {
            let mut command = launch::command(&self.program, &self.connection, scratch.path(), &Input::Nothing)?;
            command.args(args);
            let mut printed = Vec::new();
            let keep = |line: &[u8]| {
                printed.extend_from_slice(line);
                false
            };
            process::run(command, keep).await.map(|exit| (exit, printed))
        };
        let (exit, version) = ask(&["--version"]).await.map_err(|error| broken(error.to_string()))?;
        if !exit.status.is_some_and(|status| status.success()) {
            return Err(broken(exit.stderr));
        }
        let (_, status) = ask(&["auth", "status"]).await.map_err(|error| broken(error.to_string()))?;
        let status: Value = serde_json::from_slice(&status).unwrap_or_default();
        if status["loggedIn"] == false {
            return Err(NotReady::new("the Claude CLI is not logged in", "Run `claude auth login`."));
        }
        Ok(Some(format!("{} at {}", String::from_utf8_lossy(&version).trim(), self.program.display())))
    }
}
