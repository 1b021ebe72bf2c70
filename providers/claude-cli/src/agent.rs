//! The CLI as an agent: its arguments, and what its output says. The engine starts and confines the process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use atlas_provider_http::classify;
use atlas_provider_sdk::FailureCode;
use atlas_provider_sdk::agent::{self, Agent, Protocol};
pub use atlas_provider_sdk::agent::{Denial, Ending, Line, Payment, Report};
use serde_json::Value;

use crate::ClaudeCli;
pub use crate::launch::input;
use crate::launch::{SETTINGS, UNATTENDED};
pub use crate::locate;
use crate::protocol::Messages;
pub use crate::protocol::safe_betas;

/// Within the CLI's own folder.
pub const LOGIN_FILE: &str = ".credentials.json";

/// The CLI's words for a connection that failed or was reset.
const CONNECTION_MARKS: [&str; 5] =
    ["Unable to connect", "Connection error", "ECONN", "ConnectionRefused", "ENOTFOUND"];

/// The SDK's `Job`, with the methods that this crate has published for it.
pub struct Job<'a> {
    pub model: &'a str,
    pub may_write: bool,
    pub may_browse: bool,
    /// A sandbox holds it, so its own questions about ordinary files such as `.npmrc` would only get in the way.
    pub is_confined: bool,
    pub turns_max: u32,
    pub output_tokens_max: u32,
    pub readable: &'a [PathBuf],
    /// An empty folder for the CLI's own state. `None` leaves it the user's.
    pub state_dir: Option<PathBuf>,
    pub payment: Payment<'a>,
}

impl Agent for ClaudeCli {
    fn arguments(&self, job: &agent::Job<'_>) -> Vec<OsString> {
        Job::of(job).arguments_with_shell(job.may_run_programs)
    }

    fn environment(&self, job: &agent::Job<'_>) -> Vec<(OsString, OsString)> {
        Job::of(job).environment()
    }

    fn own_variables(&self) -> &'static [&'static str] {
        &["CLAUDE_", "ANTHROPIC_"]
    }

    fn limits_its_turns(&self) -> bool {
        true
    }

    fn input(&self, prompt: &str) -> Vec<u8> {
        input(prompt)
    }

    fn read_line(&self, line: &[u8]) -> Line {
        read_line(line)
    }

    fn limit_reset(&self, line: &[u8]) -> Option<SystemTime> {
        crate::events::limit_reset(&serde_json::from_slice(line).ok()?)
    }

    fn turns(&self, line: &[u8]) -> Vec<agent::Turn> {
        crate::turns::turns(line)
    }

    fn login_file(&self) -> Option<PathBuf> {
        Some(users_state_dir()?.join(LOGIN_FILE))
    }

    fn protocol(&self) -> &'static dyn Protocol {
        &Messages
    }
}

impl<'a> Job<'a> {
    fn of(job: &agent::Job<'a>) -> Self {
        let agent::Job {
            model,
            may_write,
            may_browse,
            is_confined,
            turns_max,
            output_tokens_max,
            readable,
            payment,
            ..
        } = *job;
        let state_dir = job.state_dir.clone();
        Self { model, may_write, may_browse, is_confined, turns_max, output_tokens_max, readable, state_dir, payment }
    }

    pub fn arguments(&self) -> Vec<OsString> {
        self.arguments_with_shell(self.may_write)
    }

    fn arguments_with_shell(&self, has_shell: bool) -> Vec<OsString> {
        let extra = |is_wanted: bool, tools: &'static str| if is_wanted { tools } else { "" };
        let web = extra(self.may_browse, ",WebSearch,WebFetch");
        let shell = extra(has_shell, ",Bash");
        let mut arguments: Vec<OsString> = UNATTENDED.map(OsString::from).into();
        let flags = [
            format!("--model={}", self.model),
            format!("--max-turns={}", self.turns_max),
            format!("--tools=Read,Glob,Grep{}{shell}{web}", extra(self.may_write, ",Edit,Write")),
            // Reads and edits inside its folders need no grant, and one would extend them to everywhere.
            format!(
                "--permission-mode={}",
                if self.is_confined && has_shell { "bypassPermissions" } else { "acceptEdits" }
            ),
            format!("--allowedTools=Glob{shell}{web}"),
        ];
        arguments.extend(flags.map(OsString::from));
        if let Payment::Subscription { budget_usd } = self.payment {
            arguments.push(format!("--max-budget-usd={budget_usd:.6}").into());
        }
        arguments.extend(self.readable.iter().flat_map(|folder| ["--add-dir".into(), folder.into()]));
        arguments
    }

    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let own = [
            // One overloaded reply should not waste the turns before it. The gateway records each try.
            ("CLAUDE_CODE_MAX_RETRIES", "3"),
            ("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1"),
            ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", &self.output_tokens_max.to_string()),
            // The step's own timeout is the limit.
            ("API_TIMEOUT_MS", "86400000"),
        ];
        let mut variables: Vec<(OsString, OsString)> =
            SETTINGS.iter().chain(&own).map(|(name, value)| (name.into(), value.into())).collect();
        // Without this it refuses that mode as root.
        variables.extend(self.is_confined.then(|| ("IS_SANDBOX".into(), "1".into())));
        let inherit = |name: &str| Some((name.into(), std::env::var_os(name)?));
        variables.extend(self.state_dir.iter().map(|folder| ("CLAUDE_CONFIG_DIR".into(), folder.into())));
        match self.payment {
            Payment::Gateway { url, token } => variables
                .extend([("ANTHROPIC_BASE_URL".into(), url.into()), ("ANTHROPIC_API_KEY".into(), token.into())]),
            Payment::Subscription { .. } => {
                variables.extend(inherit("CLAUDE_CODE_OAUTH_TOKEN"));
                variables.extend(inherit("CLAUDE_CONFIG_DIR").filter(|_| self.state_dir.is_none()));
            }
        }
        variables
    }
}

/// Where the user's own CLI keeps its state.
pub fn users_state_dir() -> Option<PathBuf> {
    std::env::var_os("CLAUDE_CONFIG_DIR").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".claude")))
}

pub fn read_line(line: &[u8]) -> Line {
    let event: Value = serde_json::from_slice(line).unwrap_or_default();
    if event["type"] == "result" {
        return Line::Result(report(&event).into());
    }
    let mut blocks = event["message"]["content"].as_array().into_iter().flatten();
    blocks.rfind(|block| block["type"] == "tool_use").map_or(Line::Other, |block| {
        let subject =
            ["file_path", "command", "pattern", "url", "query"].iter().find_map(|key| block["input"][key].as_str());
        let file_name = block["input"]["file_path"].as_str().and_then(|path| Path::new(path).file_name()?.to_str());
        Line::ToolUse(format!(
            "{} {}",
            block["name"].as_str().unwrap_or_default(),
            file_name.or(subject).unwrap_or_default()
        ))
    })
}

/// `subtype` says `success` for most failures, so it is never consulted.
fn report(result: &Value) -> Report {
    let text = result["result"].as_str().or(result["errors"][0].as_str()).unwrap_or_default();
    let status = result["api_error_status"].as_u64().and_then(|status| u16::try_from(status).ok());
    let ending = match (result["terminal_reason"].as_str(), result["stop_reason"].as_str()) {
        (Some("max_turns"), _) => Ending::OutOfTurns,
        (Some("budget_exhausted"), _) => Ending::OutOfBudget,
        (_, Some("refusal")) => Ending::Failed(FailureCode::Refused),
        (_, Some("max_tokens")) => Ending::Failed(FailureCode::OutputTruncated),
        _ if result["is_error"] == false && result["num_turns"] != 0 => Ending::Completed,
        _ if text.contains("output token maximum") => Ending::Failed(FailureCode::OutputTruncated),
        _ if crate::events::is_usage_limit(result) => Ending::Failed(FailureCode::RateLimited),
        _ if text.contains("/login") => Ending::Failed(FailureCode::Auth),
        _ if status.is_none() && CONNECTION_MARKS.iter().any(|mark| text.contains(mark)) => {
            Ending::Failed(FailureCode::Unavailable)
        }
        _ => Ending::Failed(status.map_or(FailureCode::BadResponse, |status| classify(status, text))),
    };
    let denials = result["permission_denials"].as_array().into_iter().flatten().map(|denial| Denial {
        tool: denial["tool_name"].as_str().unwrap_or("a tool").to_owned(),
        subject: ["file_path", "path", "command"]
            .iter()
            .find_map(|key| denial["tool_input"][key].as_str())
            .unwrap_or_default()
            .to_owned(),
        path: ["file_path", "path"].iter().find_map(|key| denial["tool_input"][key].as_str()).map(PathBuf::from),
    });
    let text = if result["num_turns"] == 0 { format!("it took no turn at all. {text}") } else { text.to_owned() };
    Report { ending, text, usage: crate::events::usage(result), denials: denials.collect() }
}
