//! `agents.json`: what the owner lets a workflow run on this machine.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Component, PathBuf};

use atlas_core::problem::{Path, Problem};
use atlas_core::workflow::{AgentKind, CollectRule};
use atlas_process::Limits;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::registry::{AGENT_PROVIDER, locate_agent};
use super::{Home, Providers, Unavailable};

const FILE: &str = "agents.json";
const COLLECT_RULES_MAX: usize = 8;
const PROCESSES_DEFAULT: u64 = 2048;

/// What agents and commands may do. No tool call can change it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agents {
    /// Notes for the reader.
    _readme: Value,
    /// Where an editor finds this schema.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// `local_cli` lets `coding_agent` and `research` nodes run.
    pub runner: Runner,
    /// Lets `command` nodes run.
    pub allow_commands: bool,
    pub sandbox: SandboxPolicy,
    /// Further folders that the sandbox may read, such as a toolchain in an unusual place.
    pub readable_paths: Vec<PathBuf>,
    /// The most memory that all the processes of one sandbox may use, in MiB. Default: three quarters of the machine's.
    max_memory_mb: Option<NonZeroU64>,
    /// The most processes in one sandbox. Default 2048.
    max_processes: Option<NonZeroU64>,
    cli: Cli,
    codex: Program,
    /// Files that become artifacts after an agent succeeds.
    pub collect: Vec<CollectRule>,
    /// Further folder names that `collect` does not look in.
    pub collect_exclude_dirs: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    #[default]
    FailClosed,
    LocalCli,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SandboxPolicy {
    #[default]
    Auto,
    Required,
    Off,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Cli {
    kind: Option<String>,
    /// The program's path, or its name on `PATH`.
    command: Option<PathBuf>,
    /// Only `--verbose`, which is always passed.
    extra_args: Vec<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Program {
    /// Its path, or its name on `PATH`.
    command: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Agents,
    Commands,
}

impl Agents {
    pub fn load(home: &Home) -> Result<Self, Box<Problem>> {
        let file = home.config_dir().join(FILE);
        let mut agents: Self = super::read_json(&file)?;
        if let Some((path, message, hint)) = agents.fault() {
            return Err(super::invalid(&file, path, message, hint).into());
        }
        for path in &mut agents.readable_paths {
            *path = home.absolute(path);
        }
        Ok(agents)
    }

    fn fault(&self) -> Option<(Path, &'static str, &'static str)> {
        if self.cli.kind.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case(AGENT_PROVIDER)) {
            return Some((
                Path::of("cli").key("kind"),
                "`cli` is for the Claude CLI",
                "Remove `kind`. A node chooses Codex with `agent: codex`.",
            ));
        }
        if self.cli.extra_args.iter().any(|argument| argument != "--verbose") {
            return Some((
                Path::of("cli").key("extra_args"),
                "further arguments could undo the agent's limits",
                "Leave the list empty.",
            ));
        }
        if self.collect.len() > COLLECT_RULES_MAX {
            return Some((Path::of("collect"), "there are more than 8 rules", "Remove some."));
        }
        self.collect.iter().enumerate().find_map(|(index, rule)| {
            let place = |key| Path::of("collect").index(index).key(key);
            let is_inside =
                std::path::Path::new(&rule.pattern).components().all(|part| matches!(part, Component::Normal(_)));
            let is_prefix = rule.name_prefix.starts_with(|first: char| first.is_ascii_lowercase())
                && rule.name_prefix.len() <= 32
                && rule.name_prefix.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c));
            if !is_inside
                || rule.pattern.is_empty()
                || rule.pattern.contains('\\')
                || globset::Glob::new(&rule.pattern).is_err()
            {
                Some((
                    place("pattern"),
                    "this is not a pattern",
                    "Write a relative path with `/` and no `..`, such as reports/*.md.",
                ))
            } else if !is_prefix || self.collect[..index].iter().any(|earlier| earlier.name_prefix == rule.name_prefix)
            {
                Some((
                    place("name_prefix"),
                    "this is not a prefix of its own",
                    "Use up to 32 lower-case letters, digits, `_` and `-`, differently in each rule.",
                ))
            } else {
                None
            }
        })
    }

    pub fn limits(&self) -> Limits {
        let most_of_machine = || crate::platform::memory_mib().map_or(u64::MAX, |all| all / 4 * 3);
        Limits {
            memory_mib: self.max_memory_mb.map_or_else(most_of_machine, NonZeroU64::get),
            processes: self.max_processes.map_or(PROCESSES_DEFAULT, NonZeroU64::get),
        }
    }

    pub fn program(&self, kind: AgentKind, home: &Home) -> Result<PathBuf, Unavailable> {
        let command = match kind {
            AgentKind::Claude => self.cli_command(home),
            AgentKind::Codex => self.codex.command.as_deref().map(|command| home.program(command)),
        };
        locate_agent(kind, command.as_deref()).map_err(|fault| Unavailable::not_ready("an agent", fault))
    }

    /// The one named here, else that of its provider.
    fn cli_command(&self, home: &Home) -> Option<PathBuf> {
        let own =
            self.cli.command.as_deref().filter(|command| !command.as_os_str().eq_ignore_ascii_case(AGENT_PROVIDER));
        own.map(|command| home.program(command))
            .or_else(|| Providers::load(home).ok()?.entry(AGENT_PROVIDER, home).command)
    }

    /// Turns opt-ins on, and leaves the rest of the file as it is.
    pub fn grant(home: &Home, grants: &[Permission]) -> Result<(), Box<Problem>> {
        Self::load(home)?;
        let file = home.config_dir().join(FILE);
        let mut fields: serde_json::Map<String, Value> = super::read_json(&file)?;
        fields.extend(grants.iter().map(|grant| match grant {
            Permission::Agents => ("runner".to_owned(), "local_cli".into()),
            Permission::Commands => ("allow_commands".to_owned(), true.into()),
        }));
        let write = || -> io::Result<()> {
            let mut new = tempfile::NamedTempFile::new_in(home.config_dir())?;
            writeln!(new, "{:#}", Value::Object(fields))?;
            Ok(new.persist(&file).map(drop)?)
        };
        write().map_err(|error| super::invalid(&file, Path::default(), error, "Check the folder's permissions.").into())
    }
}
