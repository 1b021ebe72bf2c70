//! Text as HTML, with nothing interpreted.

use std::fmt::Write;

/// About a few screens of text.
const STRETCH_BYTES: usize = 16 * 1024;

/// Text for an element's content. Characters that hide or reorder text are spelled out, so that none can mislead a reader.
pub fn escaped(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '<' => html.push_str("&lt;"),
            '>' => html.push_str("&gt;"),
            '&' => html.push_str("&amp;"),
            '"' => html.push_str("&quot;"),
            '\r' if chars.peek() == Some(&'\n') => {}
            c if is_unseen(c) => _ = write!(html, "<span class=\"unseen\">U+{:04X}</span>", u32::from(c)),
            c => html.push(c),
        }
    }
    html
}

/// For a place that takes no markup: a title, an attribute or a drawing.
pub(super) fn escaped_line(text: &str) -> String {
    escaped(&text.replace(|c| is_unseen(c) || c == '\n', " "))
}

/// The joiners U+200C and U+200D are left alone: emoji and several scripts need them.
fn is_unseen(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t'))
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

pub fn plain(text: &str) -> String {
    format!("<div class=\"verbatim\">{}</div>", in_stretches(text.split_inclusive('\n').map(escaped)))
}

/// A browser lays this out only when it comes into sight.
pub(super) fn stretch(html: &str) -> String {
    format!("<div class=\"stretch\">{html}</div>")
}

/// Joins pieces of HTML, in stretches if there is enough for several.
pub(super) fn in_stretches(pieces: impl IntoIterator<Item = String>) -> String {
    let mut groups = Vec::<String>::new();
    for piece in pieces {
        match groups.last_mut() {
            Some(last) if last.len() < STRETCH_BYTES => last.push_str(&piece),
            _ => groups.push(piece),
        }
    }
    if groups.len() > 1 { groups.iter().map(|group| stretch(group)).collect() } else { groups.concat() }
}

/// Words of ours among the author's. The page puts them into its reader's language by their key.
pub(super) fn word(key: &str, english: &str) -> String {
    format!("<span data-word=\"{key}\">{english}</span>")
}

/// A short text keeps to one line, and a long one gets room, so that a narrow table scrolls and is not squeezed.
pub(super) fn cell_class(text: &str) -> &'static str {
    const SHORT_COLUMNS_MAX: usize = 24;
    let is_short = text.len() <= 4 * SHORT_COLUMNS_MAX && console::measure_text_width(text) <= SHORT_COLUMNS_MAX;
    if is_short { "short" } else { "long" }
}
