//! The CLI's arguments, environment and input.

use std::io;
use std::path::Path;
use std::process::Command;

use atlas_process::Input;
use atlas_provider_sdk::{Connection, Request, Thinking};
use serde_json::json;

/// What the CLI needs to find its login and the network. `ANTHROPIC_API_KEY` is left out on purpose:
/// with it, the CLI would bill that key and not the subscription.
const INHERITED: &str = "PATH HOME USER LOGNAME LANG LC_ALL TMPDIR XDG_CONFIG_HOME CLAUDE_CONFIG_DIR CLAUDE_CODE_OAUTH_TOKEN \
    HTTP_PROXY HTTPS_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    SYSTEMROOT WINDIR COMSPEC PATHEXT TEMP TMP USERPROFILE APPDATA LOCALAPPDATA CLAUDE_CODE_GIT_BASH_PATH";

/// Retrying and falling back are the engine's, so that each attempt reaches the ledger.
pub(crate) const SETTINGS: [(&str, &str); 5] = [
    ("CLAUDE_CODE_MAX_RETRIES", "0"),
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
    ("CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK", "1"),
    ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
];

/// JSON lines in and out, and no hook, MCP server, skill or instruction from the user's or the folder's own files.
pub(crate) const UNATTENDED: [&str; 10] = [
    "--print",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--setting-sources",
    "",
    "--safe-mode",
    "--strict-mcp-config",
    "--disable-slash-commands",
    "--no-session-persistence",
];

/// In place of the CLI's own, which is long and about coding.
const SYSTEM_DEFAULT: &str = "Do what the user's message asks, and reply with the result alone.";

pub(crate) fn command(program: &Path, connection: &Connection, folder: &Path, input: &Input) -> io::Result<Command> {
    let mut command = atlas_process::command(program, input)?;
    // A proxy could not reach this machine's own servers.
    let is_direct = connection.anthropic_base_url.as_deref().is_some_and(atlas_provider_http::is_loopback);
    let kept = || INHERITED.split_whitespace().filter(move |name| !(is_direct && name.ends_with("_PROXY")));
    let is_inherited = |name: &std::ffi::OsStr| kept().any(|kept| name.eq_ignore_ascii_case(kept));
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name))).envs(SETTINGS);
    command.envs(connection.key.iter().map(|key| ("ANTHROPIC_API_KEY", key)));
    command.envs(
        connection
            .anthropic_base_url
            .iter()
            .map(|url| ("ANTHROPIC_BASE_URL", url.trim_end_matches('/').trim_end_matches("/v1"))),
    );
    command.current_dir(folder);
    Ok(command)
}

/// Sets the CLI up to get one reply, with no tools and none of the user's customisations.
pub(crate) fn ask_once(command: &mut Command, request: &Request, folder: &Path) -> io::Result<()> {
    let system = folder.join("system.txt");
    std::fs::write(&system, request.system.as_deref().unwrap_or(SYSTEM_DEFAULT))?;
    command
        .args(UNATTENDED)
        .args(["--tools", "", "--include-partial-messages"])
        // After a cut, empty or refused reply the CLI asks again by itself, whatever `--max-turns` says.
        // It checks its budget after each reply, so one that any reply passes holds it to one.
        .args(["--max-turns=1", "--max-budget-usd=0.000001"])
        .arg(format!("--model={}", request.model))
        .arg("--system-prompt-file")
        .arg(system)
        .env("CLAUDE_CODE_MAX_OUTPUT_TOKENS", request.max_output_tokens.to_string());
    match request.thinking {
        Some(Thinking::Off) => command.arg("--effort=low").env("MAX_THINKING_TOKENS", "0"),
        Some(level) => {
            // Only a model that takes a budget heeds the second.
            command
                .arg(format!("--effort={}", level.as_str()))
                .env("MAX_THINKING_TOKENS", level.budget_tokens().to_string())
        }
        None => command,
    };
    Ok(())
}

/// Without `client_composed`, a leading `/` is a command, and `@path` sends that file even with tools off.
pub fn input(text: &str) -> Vec<u8> {
    let message = json!({"type": "user", "message": {"role": "user", "content": text}, "client_composed": true});
    format!("{message}\n").into_bytes()
}
