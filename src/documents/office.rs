//! Word and PowerPoint files. The library reads them, after their XML is amended where it would lose something.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use atlas_core::text::{MIB, clip};
use indexmap::IndexSet;
use regex::{Captures, Regex};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::format::Format;
use super::reading::Document;
use super::{blocks, images, marks};
use crate::blocking::locked;

const UNPACKED_BYTES_MAX: u64 = 256 * MIB as u64;
const OLD_OFFICE_MAGIC: &[u8] = b"\xd0\xcf\x11\xe0";
const BODY: &str = "word/document.xml";
const SLIDE_LINK: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/slide";

/// A package's files, by name.
type Parts = BTreeMap<String, Vec<u8>>;

pub fn damaged(error: impl std::fmt::Display) -> String {
    format!("it is not an Office document, or is damaged: {error}")
}

/// Gives each file of the package to `take`, and refuses one that unpacks to too much.
pub fn unpack(bytes: &[u8], mut take: impl FnMut(String, &mut dyn Read) -> io::Result<u64>) -> Result<(), String> {
    if bytes.starts_with(OLD_OFFICE_MAGIC) {
        let advice = "save it as docx, pptx or xlsx";
        return Err(format!("it is encrypted with a password, or is in an old Office format; {advice}"));
    }
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let mut left = UNPACKED_BYTES_MAX;
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?.into_owned();
        // The size that it states may be a lie, so what it really holds is counted too.
        let size =
            if entry.size() > left { entry.size() } else { take(name, &mut entry.take(left + 1)).map_err(damaged)? };
        left = left.checked_sub(size).ok_or("it unpacks to more than 256 MiB, as a zip bomb does")?;
    }
    Ok(())
}

pub fn read(bytes: &[u8], format: Format, image_folder: Option<&Path>) -> Result<Document, String> {
    let mut parts = Parts::new();
    unpack(bytes, |name, content| content.read_to_end(parts.entry(name).or_default()).map(|size| size as u64))?;
    amend(&mut parts);
    if log::set_logger(&SKIPPED).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    let kind = if format == Format::Slides { anydoc::Format::Pptx } else { anydoc::Format::Docx };
    let parsed = parse(&parts, kind)?;
    let mut document = Document::of_text(blocks::text_of(&parsed));
    let has_words =
        document.text.lines().any(|line| !line.starts_with("# Slide") && line.contains(char::is_alphanumeric));
    match image_folder {
        // People paste scans into Word.
        Some(folder) if !has_words => {
            for asset in &parsed.assets {
                document.text += &(images::add_file(&asset.bytes, folder, &mut document.images)? + "\n");
            }
        }
        _ if !has_words => document.text.clear(),
        _ if !parsed.assets.is_empty() => {
            document.notes.push(format!("its pictures are not read (it has {})", parsed.assets.len()))
        }
        _ => {}
    }
    for margin in headers_and_footers(&parts) {
        document.text += &format!("Header or footer: {margin}\n\n");
    }
    document.notes.append(&mut locked(&SKIPPED.0));
    Ok(document)
}

fn parse(parts: &Parts, kind: anydoc::Format) -> Result<anydoc::model::Document, String> {
    let mut package = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        package.start_file(name, stored).map_err(damaged)?;
        package.write_all(content).map_err(damaged)?;
    }
    anydoc::to_document(package.finish().map_err(damaged)?.get_ref(), kind).map_err(damaged)
}

/// The library passes over these, so each is given to it as a document's body.
fn headers_and_footers(parts: &Parts) -> IndexSet<String> {
    static ROOT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)<w:(?:hdr|ftr)(\s[^>]*)>(.*)</w:(?:hdr|ftr)>"));
    let margins = parts.iter().filter(|(name, _)| name.starts_with("word/header") || name.starts_with("word/footer"));
    let texts = margins.filter_map(|(_, xml)| {
        let body = ROOT.replace(str::from_utf8(xml).ok()?, "<w:document$1><w:body>$2</w:body></w:document>");
        let parsed = parse(&Parts::from([(BODY.to_owned(), body.as_bytes().to_vec())]), anydoc::Format::Docx).ok()?;
        Some(blocks::text_of(&parsed).trim().to_owned()).filter(|text| text.contains(char::is_alphabetic))
    });
    let already = locked(&SKIPPED.0).len();
    let texts = texts.collect();
    // Alone, their links to pictures lead nowhere.
    locked(&SKIPPED.0).truncate(already);
    texts
}

fn amend(parts: &mut Parts) {
    let numbering = parts.get("word/styles.xml").map(|xml| numbering_by_style(&String::from_utf8_lossy(xml)));
    let numbering = numbering.unwrap_or_default();
    for (name, content) in parts {
        let Ok(xml) = str::from_utf8(content) else { continue };
        let amended = match name.strip_prefix("ppt/slides/_rels/").and_then(|rest| rest.strip_suffix(".rels")) {
            // The library marks where a slide begins only if something links to it.
            Some(slide) => {
                let link = format!(r#"<Relationship Id="itself" Type="{SLIDE_LINK}" Target="{slide}"/>"#);
                xml.replace("</Relationships>", &format!("{link}</Relationships>"))
            }
            None if name.ends_with(".xml") && name != "word/styles.xml" && name != "word/numbering.xml" => {
                let xml = with_shifted_runs(xml).replace("<w:noBreakHyphen/>", "<w:t>-</w:t>");
                with_numbering(&xml, &numbering).into_owned()
            }
            None => continue,
        };
        *content = amended.into_bytes();
    }
}

/// Raised and lowered text is marked in the text itself, since the library keeps no such style.
fn with_shifted_runs(xml: &str) -> Cow<'_, str> {
    static SHIFTED: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"<w:(?:vertAlign w:val="(?:(?<sub>sub)|super)script|position w:val="[6-9])"\s*/>(?:\s*<[^>]*/>)*\s*</w:rPr>(?:\s*<[^>]*/>)*\s*<w:t(?: [^>]*)?>"#;
        let slides = r#"<a:r>\s*<a:rPr [^>]*baseline="(?<minus>-)?[1-9](?s:.*?)<a:t>"#;
        pattern(&format!("(?<opening>{word}|{slides})(?<text>[^<]*)"))
    });
    SHIFTED.replace_all(xml, |found: &Captures<'_>| {
        let shift = if found.name("sub").or(found.name("minus")).is_some() { marks::lowered } else { marks::raised };
        format!("{}{}", &found["opening"], shift(&found["text"]))
    })
}

/// Of each style that names its level in a list.
fn numbering_by_style(styles: &str) -> BTreeMap<String, String> {
    static ID: LazyLock<Regex> = LazyLock::new(|| pattern(r#"w:styleId="([^"]*)""#));
    static LEVEL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"<w:numPr>\s*<w:ilvl [^>]*>\s*<w:numId [^>]*>\s*</w:numPr>"));
    let of_style = |style: &str| Some((ID.captures(style)?[1].to_owned(), LEVEL.find(style)?.as_str().to_owned()));
    styles.split("</w:style>").filter_map(of_style).collect()
}

/// The library takes a heading for the first level of its list unless the list names its style, and 1.1 becomes 2.
fn with_numbering<'a>(xml: &'a str, numbering: &BTreeMap<String, String>) -> Cow<'a, str> {
    static STYLED: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?s)(<w:pStyle w:val="([^"]*)"\s*/>)(.*?</w:pPr>)"#));
    STYLED.replace_all(xml, |found: &Captures<'_>| {
        let own = numbering.get(&found[2]).filter(|_| !found[3].contains("<w:numPr"));
        format!("{}{}{}", &found[1], own.map_or("", String::as_str), &found[3])
    })
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a test uses it")
}

/// The library only logs that it has passed over a damaged part.
struct Skipped(Mutex<Vec<String>>);

static SKIPPED: Skipped = Skipped(Mutex::new(Vec::new()));

impl log::Log for Skipped {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let message = record.args().to_string();
        if message.starts_with("skipping") || message.starts_with("recovered") {
            locked(&self.0).push(format!("a part is damaged: {}", clip(&message, 120)));
        }
    }

    fn flush(&self) {}
}
