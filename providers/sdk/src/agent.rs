//! A program that works in turns on a folder, and the protocol in which it asks for its model.
//!
//! The engine starts and confines the program, and stands between it and the vendor. These traits tell it how.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{FailureCode, Usage};

pub trait Agent: Send + Sync {
    fn arguments(&self, job: &Job<'_>) -> Vec<OsString>;
    fn environment(&self, job: &Job<'_>) -> Vec<(OsString, OsString)>;
    /// How the names of the variables that steer it begin. A workflow may not set those.
    fn own_variables(&self) -> &'static [&'static str];
    /// The files that it needs in [`Job::state_dir`], each with its name.
    fn state_files(&self, _job: &Job<'_>) -> Vec<(&'static str, String)> {
        Vec::new()
    }
    /// Whether it keeps to [`Job::turns_max`]. If not, the gateway counts its requests.
    fn limits_its_turns(&self) -> bool;
    /// Its standard input, which gives it the prompt.
    fn input(&self, prompt: &str) -> Vec<u8>;
    fn read_line(&self, line: &[u8]) -> Line;
    /// If this line says that a usage limit has stopped the agent: when the limit resets.
    fn limit_reset(&self, _line: &[u8]) -> Option<SystemTime> {
        None
    }
    /// What this line says that the agent said or did, for a person who reads its transcript.
    fn turns(&self, _line: &[u8]) -> Vec<Turn> {
        Vec::new()
    }
    /// The file that holds the user's own login. The agent looks for its name in [`Job::state_dir`].
    fn login_file(&self) -> Option<PathBuf>;
    fn protocol(&self) -> &'static dyn Protocol;
}

/// How an agent's requests look to the gateway that meters them.
pub trait Protocol: Send + Sync {
    fn api(&self) -> Api;
    /// The path to which requests are posted.
    fn path(&self) -> &'static str;
    /// The header that holds the agent's token, and what comes before the token in it.
    fn token_header(&self) -> (&'static str, &'static str);
    /// The header that asks for optional features.
    fn features_header(&self) -> &'static str;
    /// Those of the features that cannot change what a request costs.
    fn safe_features(&self, asked: &str) -> String;
    /// Leaves only what the model's price and the request's size account for, or says why the request cannot be priced.
    fn make_priceable(&self, body: &mut Body, model: &str, may_browse: bool) -> Result<(), &'static str>;
    fn output_cap(&self, body: &Body) -> Option<u32>;
    fn limit_output(&self, body: &mut Body, tokens: u32);
    fn is_streamed(&self, body: &Body) -> bool;
    /// An event that keeps a stream open and says nothing.
    fn ping(&self) -> &'static str;
    /// The body of an error with this HTTP status.
    fn error(&self, status: u16, message: &str) -> Value;
    /// The event that ends a stream with such an error.
    fn error_event(&self, error: &Value) -> String;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// Anthropic's.
    Messages,
    /// OpenAI's.
    Responses,
}

pub type Body = Map<String, Value>;

pub struct Job<'a> {
    pub model: &'a str,
    pub may_write: bool,
    pub may_run_programs: bool,
    pub may_browse: bool,
    /// A sandbox holds it, so its own questions about ordinary files such as `.npmrc` would only get in the way.
    pub is_confined: bool,
    pub turns_max: u32,
    pub output_tokens_max: u32,
    /// The folder that it starts in.
    pub folder: &'a Path,
    /// Further folders that it may use.
    pub readable: &'a [PathBuf],
    /// An empty folder for the agent's own state. `None` leaves it the user's.
    pub state_dir: Option<PathBuf>,
    pub payment: Payment<'a>,
}

#[derive(Clone, Copy)]
pub enum Payment<'a> {
    Gateway { url: &'a str, token: &'a str },
    Subscription { budget_usd: f64 },
}

/// What one line of the agent's output holds. A result with no text stands for the last thing that it said.
pub enum Line {
    /// In a few words.
    ToolUse(String),
    Result(Box<Report>),
    Other,
}

#[non_exhaustive]
pub enum Turn {
    Said(String),
    Thought(String),
    ToolUse { tool: String, input: Value },
    ToolResult { text: String, is_error: bool },
}

pub struct Report {
    pub ending: Ending,
    pub text: String,
    pub usage: Option<Usage>,
    pub denials: Vec<Denial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Completed,
    OutOfTurns,
    OutOfBudget,
    Failed(FailureCode),
}

pub struct Denial {
    pub tool: String,
    pub path: Option<PathBuf>,
    /// Its path or its command.
    pub subject: String,
}
