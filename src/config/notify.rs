//! `notify` in `settings.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Give `command` or `endpoint`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
#[schemars(with = "Written")]
pub struct Notify {
    pub on: Vec<Occasion>,
    /// Empty if there is an `endpoint`.
    pub command: Vec<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    Gate,
    Waiting,
    Failed,
    Partial,
    Done,
}

/// Give `command` or `endpoint`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Notify")]
struct Written {
    /// Default: all of them.
    on: Option<Vec<Occasion>>,
    /// A program and its arguments. It reads the notification, as JSON, on its standard input.
    command: Option<CommandLine>,
    /// The name of one of `endpoints`, to which the notification is posted.
    endpoint: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a command, as a list of words or as one line")]
enum CommandLine {
    Words(Vec<String>),
    Line(String),
}

impl TryFrom<Written> for Notify {
    type Error = &'static str;

    fn try_from(Written { on, command, endpoint }: Written) -> Result<Self, Self::Error> {
        use Occasion::{Done, Failed, Gate, Partial, Waiting};
        let command = match command {
            Some(CommandLine::Words(words)) => words,
            Some(CommandLine::Line(line)) => {
                atlas_core::text::command_words(&line).ok_or("`command` has a quote that is never closed")?
            }
            None => Vec::new(),
        };
        if command.is_empty() == endpoint.is_none() {
            return Err("`notify` needs either a `command` or an `endpoint`");
        }
        Ok(Self { on: on.unwrap_or(vec![Gate, Waiting, Failed, Partial, Done]), command, endpoint })
    }
}
