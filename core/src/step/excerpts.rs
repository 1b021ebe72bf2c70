//! What is left out of a log or a diff for a reader, who would only pay for it.

use std::borrow::Cow;

use serde_json::Value;

use crate::workflow::FAIL;

/// The line after which git's diff holds a file's bytes.
pub const BINARY_PATCH: &str = "GIT binary patch\n";
/// How a terminal's colour code begins.
const ESCAPE_IN_JSON: &str = "\\u001b[";
/// Of each stream.
const LOG_BYTES_SHOWN: usize = 16 * 1024;

/// At most about `bytes_max` of a text, with a line that says what is missing. A test runner sums up at its end, so most is from there.
pub fn start_and_end(text: &str, bytes_max: usize) -> Cow<'_, str> {
    if text.len() <= bytes_max {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(bytes_max / 4)];
    let end = &text[text.ceil_char_boundary(text.len() - bytes_max / 4 * 3)..];
    let missing = text.len() - start.len() - end.len();
    format!("{start}\n[{missing} bytes are left out here: only the start and the end are shown]\n{end}").into()
}

/// When a command's output is a log, of which a model is shown only the start and the end, with no colour codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Log {
    OfTests,
    IfFailed,
}

impl Log {
    pub(super) fn shortened(self, output: &str) -> Cow<'_, str> {
        let has_waste = output.len() > LOG_BYTES_SHOWN || output.contains(ESCAPE_IN_JSON);
        let parsed = has_waste.then(|| serde_json::from_str::<Value>(output));
        let is_log = |parsed: &Value| self == Self::OfTests || parsed["verdict"] == FAIL;
        let Some(mut log) = parsed.and_then(Result::ok).filter(is_log) else { return output.into() };
        for name in ["stdout", "stderr"] {
            if let Some(Value::String(printed)) = log.get_mut(name) {
                let plain = anstream::adapter::strip_str(printed).to_string();
                *printed = start_and_end(&plain, LOG_BYTES_SHOWN).into_owned();
            }
        }
        log.to_string().into()
    }
}

/// A diff without the encoded bytes of its binary files. The note that follows each says what it is.
pub fn without_binary_data(diff: &str) -> Cow<'_, str> {
    if !diff.contains(BINARY_PATCH) {
        return diff.into();
    }
    let mut is_in_data = false;
    let kept = diff.split_inclusive('\n').filter(|line| {
        let is_data = is_in_data && (line.starts_with("literal ") && is_size(line) || is_encoded(line.trim_end()));
        is_in_data = is_data || *line == BINARY_PATCH;
        !is_data
    });
    String::from_iter(kept).into()
}

fn is_size(line: &str) -> bool {
    line.trim_start_matches("literal ").trim_end().parse::<u64>().is_ok()
}

/// A letter says how many bytes the line holds, and every four of them take five characters.
fn is_encoded(line: &str) -> bool {
    let bytes = match line.bytes().next() {
        Some(letter @ b'A'..=b'Z') => letter - b'A' + 1,
        Some(letter @ b'a'..=b'z') => letter - b'a' + 27,
        _ => return false,
    };
    line.len() == 1 + usize::from(bytes).div_ceil(4) * 5 && !line.contains(' ')
}
