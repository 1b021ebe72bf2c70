//! The text of HTML, PDF and Office files, with Markdown's headings. The error says why there is none.

use std::io::{self, Cursor, Read};

use atlas_core::text::MIB;
use ego_tree::iter::Edge;
use scraper::{Html, Node};
use undoc::{Block, HeadingLevel, Paragraph, Table};
use unicode_normalization::UnicodeNormalization;

const UNPACKED_BYTES_MAX: u64 = 256 * MIB as u64;
const OLD_OFFICE_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";
const UNSEEN_ELEMENTS: &str = "script style template noscript svg iframe";
/// Any other element parts words.
const INLINE_ELEMENTS: &str = "a abbr b bdi bdo cite code data del dfn em font i ins kbd mark q rb ruby s samp small span strong sub sup time tt u var wbr";

/// Every text node is kept, whatever it is within, so that no unusual markup can lose any.
pub fn html_text(html: &str) -> String {
    let mut text = String::new();
    let mut unseen = 0;
    let mut preformatted = 0;
    let mut cells = 0;
    let is_among = |names: &str, name: &str| names.split(' ').any(|known| known == name);
    let end_with = |text: &mut String, gap: &str| {
        text.truncate(text.trim_end_matches(' ').len());
        while !(text.is_empty() || text.ends_with(gap)) {
            text.push_str(&gap[..1]);
        }
    };
    for edge in Html::parse_document(html).tree.root().traverse() {
        let ((Edge::Open(node), opens) | (Edge::Close(node), opens)) = (edge, matches!(edge, Edge::Open(_)));
        let step = if opens { 1 } else { -1 };
        match node.value() {
            Node::Element(element) if is_among(UNSEEN_ELEMENTS, element.name()) => unseen += step,
            _ if unseen > 0 => {}
            Node::Text(words) if opens && preformatted > 0 => text.push_str(words),
            Node::Text(words) if opens => {
                for c in words.chars().filter(|c| *c != '\u{ad}') {
                    if !c.is_ascii_whitespace() {
                        text.push(c);
                    } else if !(text.is_empty() || text.ends_with([' ', '\n'])) {
                        text.push(' ');
                    }
                }
            }
            Node::Element(element) => match element.name() {
                name if is_among(INLINE_ELEMENTS, name) => {}
                "td" | "th" => {
                    cells += step;
                    text.push_str(if opens { "| " } else { " " });
                }
                "pre" => {
                    preformatted += step;
                    end_with(&mut text, "\n");
                    text.push_str("```\n");
                }
                "br" | "tr" | "li" | "dt" | "dd" if cells == 0 => end_with(&mut text, "\n"),
                _ if cells > 0 || (opens && text.ends_with("# ")) => end_with(&mut text, " "),
                name => {
                    end_with(&mut text, "\n\n");
                    let level = name
                        .strip_prefix('h')
                        .and_then(|level| level.parse().ok())
                        .filter(|level| opens && *level <= 6);
                    text.extend(level.map(|level| "#".repeat(level) + " "));
                }
            },
            _ => {}
        }
    }
    text
}

/// Each page under a heading, so that a hit can name it. A page that cannot be read fails the whole.
pub fn pdf_text(bytes: &[u8]) -> Result<String, String> {
    let document = unpdf::parse_bytes(bytes).map_err(|error| match error {
        unpdf::Error::Encrypted | unpdf::Error::InvalidPassword => "it is encrypted with a password".to_owned(),
        error => format!("it is not a PDF, or is damaged: {error}"),
    })?;
    let found = &document.extraction_quality;
    if found.pages_incomplete
        || found.undecodable_content_streams > 0
        || (found.xref_reconstructed && found.skipped_object_count > 0)
    {
        return Err("it is damaged, and some of its pages cannot be read".to_owned());
    }
    let mut text = String::new();
    for (number, page) in document
        .pages
        .iter()
        .map(|page| (page.number, page.plain_text()))
        .filter(|(_, page)| page.contains(char::is_alphanumeric))
    {
        text += &format!("# Page {number}\n\n");
        for c in page.trim().chars() {
            // Fonts name some glyphs by a look-alike radical, or a ligature.
            if matches!(c, '\u{2f00}'..='\u{2fdf}' | '\u{fb00}'..='\u{fb06}') {
                text.extend([c].into_iter().nfkc())
            } else {
                text.push(c)
            }
        }
        text += "\n\n";
    }
    Ok(text)
}

pub fn office_text(bytes: &[u8]) -> Result<String, String> {
    if bytes.starts_with(OLD_OFFICE_MAGIC) {
        return Err(
            "it is encrypted with a password, or is in an old Office format; save it as docx, pptx or xlsx".to_owned()
        );
    }
    let damaged = |error: &dyn std::fmt::Display| format!("it is not an Office document, or is damaged: {error}");
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(|error| damaged(&error))?;
    let mut left = UNPACKED_BYTES_MAX;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(|error| damaged(&error))?;
        // The size that it states may be a lie, so what it really holds is counted too.
        let size = if entry.size() > left {
            entry.size()
        } else {
            io::copy(&mut entry.take(left + 1), &mut io::sink()).map_err(|error| damaged(&error))?
        };
        left = left.checked_sub(size).ok_or("it unpacks to more than 256 MiB, as a zip bomb does")?;
    }
    let mut document = undoc::parse_bytes(bytes).map_err(|error| damaged(&error))?;
    for section in &mut document.sections {
        // A slide's title goes under its number, so that a hit names both.
        let is_named = section.name.is_some();
        for block in &mut section.content {
            match block {
                Block::Paragraph(paragraph) => {
                    unstyle(paragraph);
                    if is_named && matches!(paragraph.heading, HeadingLevel::H1 | HeadingLevel::H2) {
                        paragraph.heading = HeadingLevel::H3;
                    }
                }
                Block::Table(table) => unstyle_table(table),
                Block::Note { content, .. } => content.iter_mut().for_each(unstyle),
                _ => {}
            }
        }
    }
    let options = undoc::render::RenderOptions {
        escape_special_chars: false,
        include_images: false,
        preserve_line_breaks: true,
        include_headers_footers: true,
        ..Default::default()
    };
    let has_text = document.plain_text().contains(char::is_alphanumeric);
    undoc::render::to_markdown(&document, &options)
        .map(|text| if has_text { text } else { String::new() })
        .map_err(|error| damaged(&error))
}

/// Emphasis can start in the middle of a word, and its marks would split that.
fn unstyle(paragraph: &mut Paragraph) {
    for run in &mut paragraph.runs {
        run.style = Default::default();
    }
}

fn unstyle_table(table: &mut Table) {
    for cell in table.rows.iter_mut().flat_map(|row| &mut row.cells) {
        cell.content.iter_mut().for_each(unstyle);
        cell.nested_tables.iter_mut().for_each(unstyle_table);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn html_keeps_all_its_words_apart_and_its_rows_together() {
        let html = "<title>Page</title><style>x{}</style><h2><a>Fees</a></h2><section>One</section><section>T<del>w</del>o co&shy;op</section>\
            <dl><div><dt>Term<dd>Sense</div></dl><table><caption>Cap</caption><tr><td><td><p>yes<tfoot><tr><td>Sum<td>3</table><pre># not a heading</pre>";
        assert_eq!(
            html_text(html).trim(),
            "Page\n\n## Fees\n\nOne\n\nTwo coop\n\nTerm\nSense\n\nCap\n\n|  | yes\n\n| Sum | 3\n\n```\n# not a heading\n```"
        );
    }
}
