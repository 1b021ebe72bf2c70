//! PDFs. pdf-inspector gives the better text; unpdf finds damage, reads what that one will not, and draws scanned pages.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use atlas_core::text;
use pdf_inspector::TextItem;
use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;
use unpdf::model::Page;
use unpdf::parser::raster::RasterOptions;
use unpdf::{ParseOptions, PdfParser};

use super::images::{self, SIDE_PIXELS_MAX};
use super::reading::Document;
use super::{marks, pdf_layout};

const SCANNED_PAGES_MAX: usize = 500;
const SCAN_DPI: f32 = 150.0;
/// A scanner's stamp or a page number does not make a page of text.
const STAMP_CHARS_MAX: usize = 120;
/// Nor does a caption or a browser's header, in a document that has no more than that on any page.
const CAPTION_CHARS_MAX: usize = 500;
/// Of a page. A smaller picture is likely to be a logo.
const LARGE_PICTURE_SHARE: f64 = 0.15;
/// Letters that were turned into shapes take at least this many fills.
const OUTLINED_TEXT_FILLS_MIN: u32 = 20;

enum Content {
    Text(String),
    /// With whatever text it also has.
    Picture(String),
    Blank,
}

pub fn read(bytes: &[u8], image_folder: Option<&Path>) -> Result<Document, String> {
    let unreadable = |error| match error {
        unpdf::Error::Encrypted | unpdf::Error::InvalidPassword => "it is encrypted with a password".to_owned(),
        error => format!("it is not a PDF, or is damaged: {error}"),
    };
    let parser = PdfParser::from_bytes_with_options(bytes, ParseOptions::default()).map_err(unreadable)?;
    let parsed = parser.parse().map_err(unreadable)?;
    let found = &parsed.extraction_quality;
    if found.pages_incomplete || (found.xref_reconstructed && found.skipped_object_count > 0) {
        return Err("it is damaged, and some of its pages are missing".to_owned());
    }
    let mut better = std::panic::catch_unwind(|| better_texts(bytes)).ok().flatten().unwrap_or_default();
    let texts = Vec::from_iter(parsed.pages.iter().map(|page| text_of(page, better.remove(&page.number))));
    let has_only_captions = texts.iter().all(|text| is_caption(text));
    let contents = parsed.pages.iter().zip(texts).map(|(page, text)| content_of(page, text, has_only_captions));
    let contents = Vec::from_iter(contents);
    let picture_count = contents.iter().filter(|content| matches!(content, Content::Picture(_))).count();
    if image_folder.is_some() && picture_count > SCANNED_PAGES_MAX {
        return Err(format!("it has over {SCANNED_PAGES_MAX} scanned pages; split it"));
    }

    let mut document = Document::default();
    let (mut damaged, mut scanned, mut illustrated) = (Vec::new(), Vec::new(), Vec::new());
    let mut has_content = false;
    for (page, content) in parsed.pages.iter().zip(contents) {
        let mut text = match content {
            Content::Text(text) if has_large_picture(page) && is_caption(&text) => {
                illustrated.push(page.number.to_string());
                text + "\n[This page has a large picture, which is not shown.]"
            }
            Content::Text(text) => text,
            Content::Picture(text) => match image_folder.map(|folder| draw(&parser, page, folder, &mut document)) {
                Some(Ok(marker)) => format!("{marker}\n{text}"),
                Some(Err(_)) | None => {
                    scanned.push(page.number.to_string());
                    text
                }
            },
            Content::Blank => String::new(),
        };
        has_content |= !text.is_empty();
        if page.undecodable_content_streams > 0 {
            damaged.push(page.number.to_string());
            text += "\n[This page is damaged, and some or all of it could not be read.]";
        } else if scanned.last() == Some(&page.number.to_string()) {
            text += "\n[This page is a scan, and could not be read.]";
        }
        if !text.is_empty() {
            // A heading for each page, so that a hit or a quotation can name it.
            document.text += &format!("# Page {}\n\n{}\n\n", page.number, text.trim_matches('\n').trim_end());
        }
    }
    match (has_content, damaged.is_empty()) {
        (false, true) => return Err("it has no text; a scan needs OCR first".to_owned()),
        (false, false) => return Err("it is damaged, and none of its pages can be read".to_owned()),
        (true, _) => {}
    }
    let faults = [
        (damaged, "damaged, and so not read"),
        (scanned, "scanned, and so not read"),
        (illustrated, "a large picture is not read"),
    ];
    for (pages, fault) in faults.into_iter().filter(|(pages, _)| !pages.is_empty()) {
        document.notes.push(format!("{fault}: page {}", text::list(pages)));
    }
    Ok(document)
}

/// By page number, from 1.
fn better_texts(bytes: &[u8]) -> Option<BTreeMap<u32, String>> {
    let extracted = pdf_inspector::extract_pages_markdown_mem(bytes, None).ok()?;
    let mut items = BTreeMap::<u32, Vec<TextItem>>::new();
    for item in pdf_inspector::extractor::extract_text_with_positions_mem(bytes).unwrap_or_default() {
        items.entry(item.page).or_default().push(item);
    }
    let texts = extracted.pages.iter().filter(|page| !page.needs_ocr).map(|page| {
        let number = page.page + 1;
        let items = items.remove(&number).unwrap_or_default();
        let has_columns = extracted.pages_with_columns.contains(&number);
        // Where the page itself has asterisks in a row, emphasis cannot be told from them.
        let has_asterisks = items.iter().any(|item| item.text.contains("**"));
        (number, pdf_layout::mended(&items, without_emphasis(&page.markdown, has_asterisks), has_columns))
    });
    Some(texts.collect())
}

fn text_of(page: &Page, better: Option<String>) -> String {
    let has_words = |text: &String| text.contains(char::is_alphanumeric);
    let text = better.filter(has_words).or_else(|| Some(page.plain_text()).filter(has_words));
    text.map(|text| joined_words(&text)).unwrap_or_default()
}

fn is_caption(text: &str) -> bool {
    text.chars().filter(|c| !c.is_whitespace()).count() <= CAPTION_CHARS_MAX
}

fn has_large_picture(page: &Page) -> bool {
    f64::from(page.image_coverage) > LARGE_PICTURE_SHARE
}

fn content_of(page: &Page, text: String, has_only_captions: bool) -> Content {
    let is_stamped = page.image_coverage > 0.5 && text.chars().count() <= STAMP_CHARS_MAX;
    let is_scan = is_stamped || (has_only_captions && has_large_picture(page));
    let is_drawn = page.image_op_count > 0 || page.fill_op_count >= OUTLINED_TEXT_FILLS_MIN;
    let has_lost_text = page.suppressed_text_runs > 0 || page.ocr_text_suppressed;
    match text.is_empty() {
        _ if is_scan => Content::Picture(text),
        true if is_drawn || has_lost_text => Content::Picture(text),
        true => Content::Blank,
        false => Content::Text(text),
    }
}

fn draw(parser: &PdfParser, page: &Page, folder: &Path, document: &mut Document) -> Result<String, String> {
    let dpi = SCAN_DPI.min(72.0 * SIDE_PIXELS_MAX as f32 / page.width.max(page.height));
    let drawn = parser.render_page(page.number, &RasterOptions { dpi, ..RasterOptions::default() });
    let drawn = drawn.map_err(|error| error.to_string())?;
    // A page that is drawn without its scan would pass for a blank one.
    if drawn.gaps.images + drawn.gaps.inline_images > 0 {
        return Err("its image cannot be decoded".to_owned());
    }
    let picture = image::RgbaImage::from_raw(drawn.width, drawn.height, drawn.rgba).ok_or("it has no size")?;
    images::add_drawn(picture.into(), folder, &mut document.images)
}

/// Emphasis would break a search, and a check that a quotation occurs in its source.
fn without_emphasis(markdown: &str, keeps_asterisks: bool) -> String {
    static SHIFTED: LazyLock<Regex> = LazyLock::new(|| pattern(r"<(sup|sub|s|del)>([^<]*)</(?:sup|sub|s|del)>"));
    static EMPHASIS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\*\*\*([^*]+)\*\*\*|\*\*([^*]+)\*\*|\B\*([^*\s](?:[^*\n]*[^*\s])?)\*\B"));
    static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(#{1,5} )"));
    let text = markdown.replace("<u>", "").replace("</u>", "");
    let text = if keeps_asterisks { text.as_str().into() } else { EMPHASIS.replace_all(&text, "$1$2$3") };
    let text = SHIFTED.replace_all(&text, |found: &Captures<'_>| match &found[1] {
        "sup" => marks::raised(&found[2]),
        "sub" => marks::lowered(&found[2]),
        _ => marks::struck(&found[2]),
    });
    // Its headings go under the page's.
    HEADING.replace_all(&text, "#$1").into_owned()
}

/// Joins words that a line's end broke, and spells out ligatures and the radicals that fonts use for their look-alikes.
fn joined_words(text: &str) -> String {
    static BROKEN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\p{L}\p{Ll})- (\p{Ll}{2,})"));
    static LOOK_ALIKE: LazyLock<Regex> = LazyLock::new(|| pattern("[\u{2f00}-\u{2fdf}\u{fb00}-\u{fb06}]"));
    let text = BROKEN.replace_all(text, |found: &Captures<'_>| {
        // As in "pre- and post-war".
        let is_suspended = ["and", "or", "to", "und", "oder", "en", "of"].contains(&&found[2]);
        if is_suspended { found[0].to_owned() } else { [&found[1], &found[2]].concat() }
    });
    LOOK_ALIKE.replace_all(&text, |found: &Captures<'_>| found[0].nfkc().collect::<String>()).into_owned()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a test uses it")
}
