//! A script's text as a function that QuickJS can compile, with every line and column where it was.

use atlas_core::problem::Position;

pub const FILE_NAME: &str = "script.js";
/// No longer than `export const meta`. The prelude has the setter.
const META: &str = "const meta=$$.set";

pub struct ScriptSource {
    body: String,
    pub has_meta: bool,
}

impl ScriptSource {
    pub fn new(text: &str) -> Self {
        let mut body = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let blank = |body: &mut String, from: usize| {
            let to = body[from..].find('\n').map_or(body.len(), |length| from + length);
            body.replace_range(from..to, "");
        };
        // Models fence what they write.
        if body.trim_start().starts_with("```") && body.trim_end().ends_with("\n```") {
            let first = body.len() - body.trim_start().len();
            let last = body.trim_end().len() - 3;
            blank(&mut body, last);
            blank(&mut body, first);
        } else if body.starts_with("#!") {
            blank(&mut body, 0);
        }
        let start = body.len() - past_comments(&body).len();
        let rest = ["export", "const", "meta"]
            .into_iter()
            .try_fold(&body[start..], |rest, word| rest.trim_start_matches([' ', '\t']).strip_prefix(word));
        let length = rest.filter(|rest| rest.trim_start().starts_with('=')).map(|rest| body.len() - rest.len() - start);
        if let Some(length) = length {
            let padding = " ".repeat(length.saturating_sub(META.len()));
            body.replace_range(start..start + length, &format!("{META}{padding}"));
        }
        Self { body, has_meta: length.is_some() }
    }

    /// The body is an async function's, so that it may `await` and `return`.
    pub fn function(&self, is_run: bool) -> String {
        format!("(async function () {{{}\n{}\n}})", if is_run { "" } else { "return {};" }, self.body)
    }

    pub fn is_past_end(&self, stack: &str) -> bool {
        place(stack).is_some_and(|(line, _)| line > self.body.lines().count())
    }

    /// The innermost place of a stack trace that lies in the script.
    pub fn locate(&self, stack: &str) -> Option<Position> {
        let (line, bytes) = place(stack)?;
        let (text, line) = self.body.trim_end().lines().zip(1..).take(line).last()?;
        Some(Position { line, column: text[..text.floor_char_boundary(bytes.saturating_sub(1))].chars().count() + 1 })
    }
}

/// The line, less the function's opening, and the byte within it.
fn place(stack: &str) -> Option<(usize, usize)> {
    let mut numbers = stack.split_once(&format!("{FILE_NAME}:"))?.1.split([':', ')', '\n']).map(str::parse::<usize>);
    Some((numbers.next()?.ok()?.checked_sub(1)?, numbers.next()?.ok()?))
}

fn past_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let after = |open: &str, close: &str| Some(text.strip_prefix(open)?.split_once(close)?.1);
        match after("//", "\n").or(after("/*", "*/")) {
            Some(rest) => text = rest,
            None => return text,
        }
    }
}
