//! A script's report, as a document to send on: GitHub's Markdown, with nothing that loads or runs.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd};
use regex::Regex;

use super::diff;
use super::document::document;
use super::text::{cell_class, escaped, escaped_line, plain};

const OPTIONS: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_FOOTNOTES)
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS)
    .union(Options::ENABLE_GFM);

/// CommonMark sees no bold in `**时间：**3月`, because punctuation touches the marks and no space follows. This character,
/// which no text holds, stands between the two while the text is parsed.
const SPACER: char = '\u{fdd0}';

static BOLD_AT_WIDE_PUNCTUATION: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let patterns = [r"([\p{P}--\p{ASCII}])(\*\*[\p{L}\p{N}])", r"([\p{L}\p{N}]\*\*)([\p{P}--\p{ASCII}])"];
    patterns.map(|pattern| Regex::new(pattern).expect("a valid pattern"))
});

/// These do nothing but lay text out, and are taken only without attributes.
static HARMLESS_TAG: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"</?(br|sub|sup|kbd|mark|ins|del|b|i|em|strong|details|summary)(?: open)? ?/?>";
    Regex::new(pattern).expect("a valid pattern")
});

/// What a reader who is sent the file needs in order to place it.
pub struct Byline {
    /// The task's first words.
    pub subject: String,
    pub workflow: String,
    pub date: jiff::Timestamp,
    pub run_id: String,
}

pub fn article(title: &str, markdown: &str, byline: &Byline) -> String {
    let Byline { subject, workflow, date, run_id } = byline;
    let facts = format!("{} · {} · run {}", date.strftime("%-d %B %Y"), escaped(workflow), escaped(run_id));
    let header = format!(
        "<header class=\"masthead\"><h1>{}</h1><p class=\"subject\">{}</p><p><small>{facts}</small></p></header>",
        escaped(title),
        escaped(subject)
    );
    document(
        title,
        &format!("<div class=\"sheet\">{header}<article class=\"article\">{}</article></div>", body(markdown)),
    )
}

/// The text of a file that `article` made, for showing within another, whose anchors it must not take.
pub fn body_of_article(file: &str) -> Option<String> {
    let end = file.rfind("</article>")? + "</article>".len();
    let body = file.get(file.find("<article ")?..end)?;
    Some(body.replace(" id=\"", " id=\"article-").replace(" href=\"#", " href=\"#article-"))
}

pub(super) fn body(markdown: &str) -> String {
    let spaced = format!("${{1}}{SPACER}${{2}}");
    let source = BOLD_AT_WIDE_PUNCTUATION
        .iter()
        .fold(markdown.to_owned(), |text, pattern| pattern.replace_all(&text, &spaced).into_owned());
    let parsed = Vec::from_iter(Parser::new_ext(&source, OPTIONS).into_offset_iter());
    let mut writer =
        Writer { unpaired_tags: unpaired_tags(parsed.iter().map(|(event, _)| event)), ..Writer::default() };
    let mut events = Vec::new();
    let mut place = 0;
    while let Some((event, span)) = parsed.get(place) {
        place += 1;
        let following = parsed[place..].iter().map(|(event, _)| event);
        match event {
            // The parser cuts a text at each `_` or `&`, even within an address.
            Event::Text(_) | Event::Start(Tag::CodeBlock(_)) => {
                let texts = Vec::from_iter(following.map_while(text_of));
                place += texts.len();
                events.push(ours(writer.text(event, &texts.concat())));
            }
            Event::Start(Tag::Heading { level, .. }) => {
                let words = following.take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
                let id = writer.anchor(&String::from_iter(words.filter_map(words_of)));
                events.push(ours(format!("<{level} id=\"{id}\">")));
            }
            Event::Start(Tag::TableCell) => {
                events.extend([event.clone(), ours(format!("<div class=\"{}\">", cell_class(&source[span.clone()])))]);
            }
            Event::End(TagEnd::TableCell) => {
                // Markdown drops the cells that a row has too many of. They are kept, in its last cell.
                let row = parsed.get(place).filter(|(next, _)| matches!(next, Event::End(TagEnd::TableRow)));
                let surplus = row.and_then(|(_, row)| source.get(span.end..row.end)).unwrap_or_default();
                let surplus = escaped(surplus.trim_end().trim_end_matches('|'));
                events.extend([ours(format!(" {surplus}</div>")), event.clone()]);
            }
            _ => events.extend(writer.other(event.clone())),
        }
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    html.replace(SPACER, "")
}

fn ours(html: String) -> Event<'static> {
    Event::InlineHtml(html.into())
}

fn text_of<'a>(event: &'a Event<'_>) -> Option<&'a str> {
    if let Event::Text(text) = event { Some(text) } else { None }
}

fn words_of<'a>(event: &'a Event<'_>) -> Option<&'a str> {
    if let Event::Text(text) | Event::Code(text) = event { Some(text) } else { None }
}

/// `None` for an address that could run something, or that means nothing once the file is sent on.
fn opening_of_link(address: &str) -> Option<String> {
    let is_safe = ["https://", "http://", "mailto:", "#"].iter().any(|start| address.to_lowercase().starts_with(start));
    is_safe.then(|| format!("<a href=\"{}\" rel=\"noreferrer\">", escaped_line(address)))
}

#[derive(Default)]
struct Writer {
    /// What closes each link that is open.
    link_endings: Vec<String>,
    /// How often each heading has been used.
    anchors: HashMap<String, usize>,
    unpaired_tags: HashSet<String>,
}

impl Writer {
    fn text(&self, first: &Event<'_>, rest: &str) -> String {
        match first {
            Event::Text(start) if self.link_endings.is_empty() => with_links(&format!("{start}{rest}")),
            Event::Text(start) => escaped(&format!("{start}{rest}")),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language)))
                if matches!(&**language, "diff" | "patch") =>
            {
                diff::files(rest)
            }
            _ => plain(rest),
        }
    }

    /// As GitHub names a heading, so that a table of contents works.
    fn anchor(&mut self, heading: &str) -> String {
        let kept = heading.chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        let name = String::from_iter(kept).to_lowercase().replace(' ', "-");
        let uses = self.anchors.entry(name.clone()).or_default();
        *uses += 1;
        if *uses == 1 { name } else { format!("{name}-{}", *uses - 1) }
    }

    /// An image would load, so it is a link to itself.
    fn open_link(&mut self, kind: LinkType, address: &str, is_image: bool) -> String {
        let address = if kind == LinkType::Email { format!("mailto:{address}") } else { address.to_owned() };
        let opening = opening_of_link(&address).filter(|_| self.link_endings.is_empty());
        let as_text = || format!(" <span class=\"address\">{}</span>", escaped(&address));
        self.link_endings.push(if opening.is_some() { "</a>".to_owned() } else { as_text() });
        opening.unwrap_or_default() + if is_image { "[image] " } else { "" }
    }

    fn other<'a>(&mut self, event: Event<'a>) -> Vec<Event<'a>> {
        let html = match event {
            Event::Start(Tag::Link { link_type, dest_url, .. }) => self.open_link(link_type, &dest_url, false),
            Event::Start(Tag::Image { link_type, dest_url, .. }) => self.open_link(link_type, &dest_url, true),
            Event::End(TagEnd::Link | TagEnd::Image) => self.link_endings.pop().unwrap_or_default(),
            Event::Html(html) | Event::InlineHtml(html) => with_harmless_tags(&html, &self.unpaired_tags),
            Event::Code(code) => format!("<code>{}</code>", escaped(&code)),
            Event::End(TagEnd::CodeBlock) => String::new(),
            Event::Start(Tag::Table(_)) => return vec![ours("<div class=\"scrolls\">".to_owned()), event],
            Event::End(TagEnd::Table) => return vec![event, ours("</div>".to_owned())],
            Event::SoftBreak => return vec![Event::HardBreak],
            event => return vec![event],
        };
        vec![ours(html)]
    }
}

/// A tag that is never closed was only mentioned. Taken as markup, it could hide all that follows.
fn unpaired_tags<'a>(events: impl Iterator<Item = &'a Event<'a>>) -> HashSet<String> {
    let mut depths = HashMap::<String, i64>::new();
    for event in events {
        let (Event::Html(html) | Event::InlineHtml(html)) = event else { continue };
        for tag in HARMLESS_TAG.captures_iter(html).filter(|tag| &tag[1] != "br") {
            let depth = depths.entry(tag[1].to_owned()).or_default();
            if *depth >= 0 {
                *depth += if tag[0].starts_with("</") { -1 } else { 1 };
            }
        }
    }
    depths.into_iter().filter(|(_, depth)| *depth != 0).map(|(name, _)| name).collect()
}

fn with_harmless_tags(html: &str, unpaired: &HashSet<String>) -> String {
    let shown =
        |tag: regex::Captures<'_>| if unpaired.contains(&tag[1]) { escaped(&tag[0]) } else { tag[0].to_owned() };
    let tags = HARMLESS_TAG.captures_iter(html).map(shown).chain([String::new()]);
    HARMLESS_TAG.split(html).zip(tags).map(|(text, tag)| escaped(text) + &tag).collect()
}

fn with_links(text: &str) -> String {
    let mut finder = LinkFinder::new();
    // Chinese runs on straight after an address.
    finder.url_can_be_iri(false);
    let linked = |span: linkify::Span<'_>| {
        let scheme = if *span.kind()? == LinkKind::Email { "mailto:" } else { "" };
        Some(format!("{}{}</a>", opening_of_link(&format!("{scheme}{}", span.as_str()))?, escaped(span.as_str())))
    };
    let shown = |span: linkify::Span<'_>| {
        let words = span.as_str();
        linked(span).unwrap_or_else(|| escaped(words))
    };
    finder.spans(text).map(shown).collect()
}
