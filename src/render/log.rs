//! What a command printed, under its verdict.

use serde::Deserialize;

use super::text::{plain, word};

/// A test runner sums up at its end, so the end is what stays in sight.
const LAST_LINES_SHOWN: usize = 60;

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

    pub(super) fn html(&self) -> String {
        let (class, verdict) =
            if self.has_passed() { ("passed", word("passed", "Passed")) } else { ("failed", word("failed", "Failed")) };
        let exit = match self.exit_code {
            Some(code) => format!("{} {code}", word("exitCode", "exit code")),
            None => word("noExitCode", "it did not end by itself"),
        };
        let streams = stream("stdout", &self.stdout) + &stream("stderr", &self.stderr);
        format!("<p class=\"verdict {class}\"><strong>{verdict}</strong> {exit}</p>{streams}")
    }
}

fn stream(name: &str, printed: &str) -> String {
    // A progress bar rewrites its line after a carriage return. Here each state gets a line.
    let text = console::strip_ansi_codes(printed).replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_end();
    if text.is_empty() {
        return String::new();
    }
    let label = format!("<div class=\"language\">{name}</div>");
    let Some((cut, _)) = text.rmatch_indices('\n').nth(LAST_LINES_SHOWN - 1) else { return label + &plain(text) };
    let (earlier, last) = text.split_at(cut + 1);
    let summary = format!("{} ({})", word("earlierLines", "Earlier lines"), earlier.lines().count());
    format!("{label}<details class=\"fold\"><summary>{summary}</summary>{}</details>{}", plain(earlier), plain(last))
}
