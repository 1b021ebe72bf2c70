//! The Codex CLI as an agent. The engine starts and confines it, and stands between it and the vendor.

mod events;
mod launch;
mod protocol;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use atlas_provider_sdk::NotReady;
use atlas_provider_sdk::agent::{Agent, Job, Line, Protocol, Turn};

pub struct Codex;

pub fn locate(command: Option<&Path>) -> Result<PathBuf, NotReady> {
    let name = command.unwrap_or(Path::new("codex"));
    let fix = "Run `npm install --global @openai/codex`, or give its path as codex.command in agents.json.";
    which::which(name).map_err(|_| NotReady::new(format!("the program `{}` was not found", name.display()), fix))
}

impl Agent for Codex {
    fn arguments(&self, job: &Job<'_>) -> Vec<OsString> {
        launch::arguments(job)
    }

    fn environment(&self, job: &Job<'_>) -> Vec<(OsString, OsString)> {
        launch::environment(job)
    }

    fn own_variables(&self) -> &'static [&'static str] {
        &["CODEX_"]
    }

    fn state_files(&self, job: &Job<'_>) -> Vec<(&'static str, String)> {
        vec![("config.toml", launch::configuration(job))]
    }

    fn limits_its_turns(&self) -> bool {
        false
    }

    fn input(&self, prompt: &str) -> Vec<u8> {
        prompt.into()
    }

    fn read_line(&self, line: &[u8]) -> Line {
        events::read_line(line)
    }

    fn turns(&self, line: &[u8]) -> Vec<Turn> {
        events::turns(line)
    }

    /// It is always paid for through the gateway.
    fn login_file(&self) -> Option<PathBuf> {
        None
    }

    fn protocol(&self) -> &'static dyn Protocol {
        &protocol::Responses
    }
}
