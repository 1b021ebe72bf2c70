//! Codex's arguments, environment and configuration.

use std::ffi::OsString;

use atlas_provider_sdk::agent::{Job, Payment};
use serde_json::Value;

const TOKEN_VARIABLE: &str = "ATLAS_TOKEN";
const UNATTENDED: [&str; 6] =
    ["exec", "--json", "--ephemeral", "--strict-config", "--ignore-rules", "--skip-git-repo-check"];

/// Left to itself it looks for updates and plugins, starts further agents, and reads the folder's hooks and skills. The
/// engine gives it the project's instructions. A login shell would reset `PATH`.
const SETTINGS: &str = r#"model_provider = "atlas"
approval_policy = "never"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
project_doc_max_bytes = 0
agents.enabled = false
skills.include_instructions = false
skills.bundled.enabled = false
allow_login_shell = false
"#;
const FEATURES_OFF: [&str; 8] = [
    "hooks",
    "plugins",
    "apps",
    "goals",
    "image_generation",
    "fast_mode",
    "shell_snapshot",
    "unbounded_connection_retries",
];
/// The gateway waits out the vendor's failures, and the step's own timeout is the limit.
const GATEWAY_SETTINGS: &str = r#"name = "atlas"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
stream_idle_timeout_ms = 86400000
"#;

/// It always has a shell. With no sandbox round it, only its own can keep a reader from writing.
fn needs_own_sandbox(job: &Job<'_>) -> bool {
    !job.is_confined && !job.may_write
}

pub(crate) fn arguments(job: &Job<'_>) -> Vec<OsString> {
    let powers =
        if needs_own_sandbox(job) { "--sandbox=read-only" } else { "--dangerously-bypass-approvals-and-sandbox" };
    let model = format!("--model={}", job.model);
    UNATTENDED.into_iter().chain([powers, &model, "-"]).map(OsString::from).collect()
}

pub(crate) fn environment(job: &Job<'_>) -> Vec<(OsString, OsString)> {
    let mut variables = Vec::from_iter(job.state_dir.iter().map(|folder| ("CODEX_HOME".into(), folder.into())));
    if let Payment::Gateway { token, .. } = job.payment {
        variables.push((TOKEN_VARIABLE.into(), token.into()));
    }
    variables
}

pub(crate) fn configuration(job: &Job<'_>) -> String {
    // A JSON string is a TOML string too.
    let quoted = |text: &str| Value::from(text).to_string();
    let gateway = if let Payment::Gateway { url, .. } = job.payment { url } else { "" };
    let mut lines = vec![
        format!("web_search = {}", quoted(if job.may_browse { "live" } else { "disabled" })),
        format!("shell_environment_policy.exclude = [{}]", quoted(TOKEN_VARIABLE)),
    ];
    lines.extend(FEATURES_OFF.map(|feature| format!("features.{feature} = false")));
    if !needs_own_sandbox(job) {
        lines.push(format!("projects.{}.trust_level = \"untrusted\"", quoted(&job.folder.to_string_lossy())));
    }
    lines.push("[model_providers.atlas]".to_owned());
    lines.push(format!("base_url = {}", quoted(&format!("{gateway}/v1"))));
    lines.push(format!("env_key = {}", quoted(TOKEN_VARIABLE)));
    format!("{SETTINGS}{}\n{GATEWAY_SETTINGS}", lines.join("\n"))
}
