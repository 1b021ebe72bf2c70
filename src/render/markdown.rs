//! Markdown, with every piece of the author's text passed through `escaped`.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::{diff, escaped, plain};

pub fn markdown(text: &str) -> String {
    let parser = Parser::new_ext(text, Options::ENABLE_TABLES);
    // A definition renders as nothing, which would make it a place to hide words.
    let mut definitions: Vec<_> =
        parser.reference_definitions().iter().map(|(_, definition)| definition.span.clone()).collect();
    definitions.sort_by_key(|span| span.start);

    let ours = |html: String| Some(Event::InlineHtml(html.into()));
    let mut addresses = Vec::new();
    let mut block = None::<(bool, String)>;
    let mut text_end = 0;
    let mut nesting = 0;
    let events = parser.into_offset_iter().filter_map(|(event, span)| match (event, &mut block) {
        (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), block) => {
            *block = Some((matches!(&*language, "diff" | "patch"), String::new()));
            (!language.is_empty())
                .then(|| Event::Html(format!("<div class=\"language\">{}</div>", escaped(&language)).into()))
        }
        (Event::Start(Tag::CodeBlock(_) | Tag::HtmlBlock), block) => block.replace((false, String::new())).and(None),
        (Event::Text(part) | Event::Html(part), Some((_, code))) => {
            code.push_str(&part);
            None
        }
        (Event::End(TagEnd::CodeBlock | TagEnd::HtmlBlock), block) => {
            block.take().and_then(|(is_diff, code)| ours(if is_diff { diff::diff(&code) } else { plain(&code) }))
        }
        // From the source, so that a backslash or an entity stays as it was written.
        (Event::Text(_), _) => {
            let is_escaped = text_end < span.start && text[..span.start].ends_with('\\');
            text_end = span.end;
            ours(escaped(&text[span.start - usize::from(is_escaped)..span.end]))
        }
        (Event::Html(part) | Event::InlineHtml(part), _) => ours(escaped(&part)),
        (Event::Start(Tag::Strong), _) if is_bold(text, span.start) => ours("<strong>".to_owned()),
        (Event::End(TagEnd::Strong), _) if is_bold(text, span.start) => ours("</strong>".to_owned()),
        (Event::Start(Tag::Strong) | Event::End(TagEnd::Strong), _) => ours(text[span].chars().take(2).collect()),
        (Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis), _) => ours(text[span].chars().take(1).collect()),
        (event @ Event::Start(Tag::Item), _) => {
            nesting += 1;
            Some(event)
        }
        (event @ Event::End(TagEnd::Item), _) => {
            nesting -= 1;
            Some(event)
        }
        (Event::Code(code), _) => ours(format!("<code>{}</code>", escaped(&code))),
        // Nothing is fetched or followed: a link or image shows its label, and then its address as text.
        (
            Event::Start(Tag::Link { dest_url, title, link_type, .. } | Tag::Image { dest_url, title, link_type, .. }),
            _,
        ) => {
            let is_own_label =
                matches!(link_type, pulldown_cmark::LinkType::Autolink | pulldown_cmark::LinkType::Email);
            addresses.push(if is_own_label { String::new() } else { format!("{dest_url} {title}") });
            None
        }
        (Event::End(TagEnd::Link | TagEnd::Image), _) => {
            let address = addresses.pop().filter(|address| !address.trim().is_empty())?;
            ours(format!(" <span class=\"address\">{}</span>", escaped(address.trim())))
        }
        // The page's own headings outrank a model's.
        (Event::Start(Tag::Heading { level, .. }), _) => ours(format!("<{}>", lowered(level))),
        (Event::End(TagEnd::Heading(level)), _) => ours(format!("</{}>", lowered(level))),
        // Alignment would need an inline style.
        (Event::Start(Tag::Table(columns)), _) => {
            Some(Event::Start(Tag::Table(vec![pulldown_cmark::Alignment::None; columns.len()])))
        }
        (Event::SoftBreak, _) => {
            let indent = text[span.end..].chars().take_while(|c| nesting == 0 && matches!(c, ' ' | '\t'));
            ours(format!(
                "<br />{}",
                indent.map(|c| if c == ' ' { "&nbsp;" } else { "&emsp;&emsp;" }).collect::<String>()
            ))
        }
        (event, _) => Some(event),
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html.extend(
        definitions
            .into_iter()
            .filter_map(|span| text.get(span))
            .map(|definition| format!("<p class=\"address\">{}</p>", escaped(definition))),
    );
    html
}

/// Only `**` at a word's start is surely markup: `2*3*4`, `__init__` and `a/**/b/**` keep their marks.
fn is_bold(text: &str, at: usize) -> bool {
    text[at..].starts_with("**")
        && text[..at].chars().next_back().is_none_or(|c| !c.is_ascii_graphic() || "(|\"".contains(c))
}

fn lowered(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 3).unwrap_or(HeadingLevel::H6)
}
