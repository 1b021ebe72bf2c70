//! Markdown that is laid out but not rewritten.
//!
//! The parser only says where blocks begin and end. What is shown is the source itself, from first byte to last, so a
//! list keeps its own numbers and signs. All that is left out is the frame of a table, a code block, `code` or **bold**.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Alignment, CodeBlockKind, Event, HeadingLevel, OffsetIter, Options, Parser, Tag, TagEnd};
use regex::Regex;

use super::diff;
use super::text::{cell_class, escaped, in_stretches, plain};

/// A browser gives up on much deeper lists and quotes.
const DEPTH_MAX: usize = 32;

static CODE_OR_BOLD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"`[^`\n]+`|\*\*[^\s*/](?:[^*]*[^\s*/])?\*\*").expect("a valid pattern"));

pub fn prose(source: &str) -> String {
    Layout { source, done: 0, blocks: Vec::new(), open: String::new(), indents: Vec::new(), quotes: 0 }
        .run()
        .unwrap_or_else(|| plain(source))
}

struct Layout<'a> {
    source: &'a str,
    /// The source before this offset has been shown.
    done: usize,
    /// The finished outermost blocks, and the one that is being written.
    blocks: Vec<String>,
    open: String,
    /// For each list item or quote that is open: the column at which its text begins.
    indents: Vec<usize>,
    quotes: usize,
}

impl<'a> Layout<'a> {
    /// `None` if it is nested too deeply.
    fn run(mut self) -> Option<String> {
        let mut events = Parser::new_ext(self.source, Options::ENABLE_TABLES).into_offset_iter();
        while let Some((event, span)) = events.next() {
            match event {
                Event::Start(Tag::Paragraph) | Event::Rule => self.text_block("p", span),
                Event::Start(Tag::Heading { level, .. }) => self.heading(level, span),
                Event::Start(Tag::Item) => self.open_item(span.start),
                Event::End(TagEnd::Item) => self.close(span.end, "</div></div>"),
                Event::Start(Tag::BlockQuote(_)) => self.open_quote(span.start),
                Event::End(TagEnd::BlockQuote(_)) => {
                    self.quotes -= 1;
                    self.close(span.end, "</blockquote>");
                }
                // Within a quote each of its lines has a `>`, which the parser would take away.
                Event::Start(Tag::CodeBlock(_) | Tag::Table(_)) if self.quotes > 0 => self.verbatim(span),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Indented) | Tag::HtmlBlock) => self.verbatim(span),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => self.fenced(span, &mut events),
                Event::Start(Tag::Table(columns)) => self.table(span, &columns, &mut events),
                _ => {}
            }
            match self.indents.len() {
                0 if !self.open.is_empty() => self.blocks.push(std::mem::take(&mut self.open)),
                0..=DEPTH_MAX => {}
                _ => return None,
            }
        }
        self.show_up_to(self.source.len(), "p");
        self.blocks.push(self.open);
        Some(in_stretches(self.blocks))
    }

    fn take_up_to(&mut self, end: usize) -> &'a str {
        let taken = self.source.get(self.done..end).unwrap_or_default();
        self.done += taken.len();
        taken
    }

    fn show_up_to(&mut self, end: usize, tag: &str) {
        let text = self.take_up_to(end).trim_end().trim_start_matches(['\n', '\r']);
        if text.is_empty() {
            return;
        }
        // An item's own indentation only says that a line belongs to it. Any more may have a meaning, as in YAML.
        let indent = self.indents.last().copied().unwrap_or_default();
        let unindented = |line: &'a str| &line[line.bytes().take(indent).take_while(|byte| *byte == b' ').count()..];
        let html = inline(&Vec::from_iter(text.split('\n').map(unindented)).join("\n"));
        let is_frame = text.chars().all(|c| c == '>' || c.is_whitespace());
        let class = if is_frame { " class=\"frame\"" } else { "" };
        self.open += &format!("<{tag}{class}>{html}</{tag}>");
    }

    /// Shows what stands on the lines before a block, such as a link's definition or the words of a list item.
    fn show_lines_before(&mut self, start: usize) {
        let pending = self.source.get(self.done..start).unwrap_or_default();
        self.show_up_to(self.done + pending.rfind('\n').map_or(0, |newline| newline + 1), "p");
    }

    fn text_block(&mut self, tag: &str, span: Range<usize>) {
        self.show_lines_before(span.start);
        self.show_up_to(span.end, tag);
    }

    /// The page's own headings outrank a model's. An underlined line may be a sum, so it is no heading.
    fn heading(&mut self, level: HeadingLevel, span: Range<usize>) {
        let is_underlined = self.source[span.clone()].trim_end().contains('\n');
        let tag = match level {
            _ if is_underlined => "p",
            HeadingLevel::H1 | HeadingLevel::H2 => "h4",
            HeadingLevel::H3 => "h5",
            _ => "h6",
        };
        self.text_block(tag, span);
    }

    fn open_item(&mut self, start: usize) {
        let rest = self.source[start..].trim_start();
        let start = self.source.len() - rest.len();
        self.show_lines_before(start);
        let marker_bytes = rest.find(|c: char| !c.is_ascii_digit() && !".)+-*".contains(c)).unwrap_or(rest.len());
        let marker = escaped(self.take_up_to(start + marker_bytes).trim());
        self.open += &format!("<div class=\"item\"><span>{marker}</span><div>");
        let line_start = self.source[..start].rfind('\n').map_or(0, |newline| newline + 1);
        self.indents.push(start - line_start + marker_bytes + 1);
    }

    fn open_quote(&mut self, start: usize) {
        self.show_lines_before(start);
        self.open += "<blockquote>";
        self.indents.push(self.indents.last().copied().unwrap_or_default());
        self.quotes += 1;
    }

    fn close(&mut self, end: usize, tags: &str) {
        self.show_up_to(end, "p");
        self.open += tags;
        self.indents.pop();
    }

    fn verbatim(&mut self, span: Range<usize>) {
        self.show_lines_before(span.start);
        let text = self.take_up_to(span.end);
        self.open += &plain(text.trim_end());
    }

    fn fenced(&mut self, span: Range<usize>, events: &mut OffsetIter<'_>) {
        self.show_up_to(span.start, "p");
        let first_line = self.take_up_to(span.end).lines().next().unwrap_or_default().trim();
        let language = first_line.trim_start_matches(if first_line.starts_with('~') { '~' } else { '`' }).trim();
        let lines = events.map_while(|(event, _)| if let Event::Text(line) = event { Some(line) } else { None });
        let code = String::from_iter(lines.map(|line| line.into_string()));
        if !language.is_empty() {
            self.open += &format!("<div class=\"language\">{}</div>", escaped(language));
        }
        self.open += &if matches!(language, "diff" | "patch") { diff::files(&code) } else { plain(&code) };
    }

    fn table(&mut self, span: Range<usize>, columns: &[Alignment], events: &mut OffsetIter<'_>) {
        events.find(|(event, _)| matches!(event, Event::End(TagEnd::Table)));
        let Some(html) = table(&self.source[span.clone()], columns) else { return self.verbatim(span) };
        self.show_up_to(span.start, "p");
        self.take_up_to(span.end);
        self.open += &html;
    }
}

/// `None` if some `|` may be text and not a border.
fn table(source: &str, columns: &[Alignment]) -> Option<String> {
    let row = |tag: &str, line: &str| {
        let cells = cells_of(line);
        let splits_code = cells.iter().any(|cell| cell.matches('`').count() % 2 == 1);
        let cell = |(text, alignment): (&&str, &Alignment)| {
            let side = if *alignment == Alignment::Right { " right" } else { "" };
            format!("<{tag} class=\"{}{side}\">{}</{tag}>", cell_class(text), inline(text))
        };
        let html = String::from_iter(cells.iter().zip(columns).map(cell));
        (cells.len() <= columns.len() && !splits_code).then(|| format!("<tr>{html}</tr>"))
    };
    let mut lines = source.lines();
    let head = row("th", lines.next()?)?;
    lines.next().filter(|rule| rule.chars().all(|c| "|:- \t".contains(c)))?;
    let body = lines.map(|line| row("td", line)).collect::<Option<String>>()?;
    Some(format!("<div class=\"scrolls\"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>"))
}

fn cells_of(line: &str) -> Vec<&str> {
    let line = line.trim();
    let line = line.strip_prefix('|').unwrap_or(line);
    let borders = line.match_indices('|').map(|(at, _)| at).filter(|&at| !line[..at].ends_with('\\'));
    let mut cells = Vec::new();
    let mut start = 0;
    for border in borders {
        cells.push(line[start..border].trim());
        start = border + 1;
    }
    cells.extend(Some(line[start..].trim()).filter(|last| !last.is_empty()));
    cells
}

/// Only `code` and **bold**.
pub fn inline(text: &str) -> String {
    let mut html = String::new();
    let mut done = 0;
    for found in CODE_OR_BOLD.find_iter(text) {
        let before = text[..found.start()].chars().next_back().unwrap_or(' ');
        let after = text[found.end()..].chars().next().unwrap_or(' ');
        let inner = found.as_str().trim_matches(if found.as_str().starts_with('`') { '`' } else { '*' });
        let marked = match found.as_str().as_bytes() {
            [b'`', ..] if before != '`' && after != '`' => format!("<code>{}</code>", escaped(inner)),
            [b'*', ..] if is_bold(before, inner, after) => format!("<strong>{}</strong>", inline(inner)),
            _ => continue,
        };
        html += &escaped(&text[done..found.start()]);
        html += &marked;
        done = found.end();
    }
    html + &escaped(&text[done..])
}

/// Only `**` around whole words is surely markup: `2**3**4` and `x **2 + y**2` keep theirs. Chinese has no spaces to go by.
fn is_bold(before: char, inner: &str, after: char) -> bool {
    let opens = !before.is_ascii_graphic() || "([|\"".contains(before) || inner.starts_with(|c: char| !c.is_ascii());
    let closes = !after.is_ascii_alphanumeric() || inner.ends_with(|c: char| !c.is_ascii() || c == ':');
    opens && closes && before != '*' && after != '*'
}
