//! What a command printed, under its verdict.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::text::{plain, word};

/// A test runner sums up at its end, so the end is what stays in sight.
const LAST_LINES_OF_PASS: usize = 20;
const LAST_LINES_OF_FAILURE: usize = 300;
const COMPLAINTS_MAX: usize = 12;
const COMPLAINT_CHARS_MAX: usize = 200;

/// How the usual test runners and compilers begin or end a line about a failure.
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^\s*(not ok\b|(--- )?FAIL(ED)?\b|ERROR\b|error(\[\w+\])?:.*\w|[✕✖✗●] |\w*(Error|Exception)\b.*:)|\bFAILED$|panicked at|: error\b";
    Regex::new(pattern).expect("a valid pattern")
});

#[derive(Deserialize)]
pub struct Log {
    /// `None` if it was stopped, or never started.
    pub exit_code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Log {
    pub fn parse(transcript: &str) -> Option<Self> {
        serde_json::from_str(transcript).ok()
    }

    pub fn has_passed(&self) -> bool {
        self.exit_code == Some(0)
    }

    /// The first lines that seem to say what failed.
    pub fn complaints(&self) -> Vec<String> {
        let printed = readable(&self.stdout) + "\n" + &readable(&self.stderr);
        let lines = printed.lines().filter(|line| !self.has_passed() && COMPLAINT.is_match(line));
        lines.take(COMPLAINTS_MAX).map(|line| atlas_core::text::clip(line.trim(), COMPLAINT_CHARS_MAX)).collect()
    }

    pub(super) fn html(&self) -> String {
        let (class, verdict) =
            if self.has_passed() { ("passed", word("passed", "Passed")) } else { ("failed", word("failed", "Failed")) };
        let exit = match self.exit_code {
            Some(code) => format!("{} {code}", word("exitCode", "exit code")),
            None => word("noExitCode", "it did not end by itself"),
        };
        let lines_shown = if self.has_passed() { LAST_LINES_OF_PASS } else { LAST_LINES_OF_FAILURE };
        let streams = stream("stdout", &self.stdout, lines_shown) + &stream("stderr", &self.stderr, lines_shown);
        let is_long = self.stdout.lines().chain(self.stderr.lines()).nth(LAST_LINES_OF_PASS).is_some();
        let gist = match self.complaints() {
            lines if is_long && !lines.is_empty() => {
                format!(
                    "<div class=\"language\">{}</div>{}",
                    word("complaints", "Lines that mention a failure"),
                    plain(&lines.join("\n"))
                )
            }
            _ => String::new(),
        };
        format!("<p class=\"verdict {class}\"><strong>{verdict}</strong> {exit}</p>{gist}{streams}")
    }
}

/// A progress bar rewrites its line after a carriage return. Here each state gets a line.
fn readable(printed: &str) -> String {
    console::strip_ansi_codes(printed).replace("\r\n", "\n").replace('\r', "\n")
}

fn stream(name: &str, printed: &str, lines_shown: usize) -> String {
    let text = readable(printed);
    let text = text.trim_end();
    if text.is_empty() {
        return String::new();
    }
    let label = format!("<div class=\"language\">{name}</div>");
    let Some((cut, _)) = text.rmatch_indices('\n').nth(lines_shown - 1) else { return label + &plain(text) };
    let (earlier, last) = text.split_at(cut + 1);
    let summary = format!("{} ({})", word("earlierLines", "Earlier lines"), earlier.lines().count());
    format!("{label}<details class=\"fold\"><summary>{summary}</summary>{}</details>{}", plain(earlier), plain(last))
}
