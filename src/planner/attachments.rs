//! Reading the files and texts that a caller attaches to a run.

use std::collections::HashSet;
use std::path::{Path as FilePath, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::text::{self, MIB, non_blank, quote};
use atlas_core::workflow::{AttachedPath, Checked, TASK, Target, is_attachment_name};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Planner;
use super::files::{FileReader, Reading, TEXT_BYTES_MAX};
use super::folders::{Folder, read_folder};
use crate::config::Home;
use crate::documents::{DocumentCache, encoding_named};
use crate::platform::remedy;
use crate::store::ARRAY_BYTES_MAX;
use crate::workspace::read_file;

const TEXTS_BYTES_MAX: usize = 32 * MIB;
/// Of folders, documents and tables together.
const OTHERS_BYTES_MAX: usize = 3 * ARRAY_BYTES_MAX;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// What nodes list in `consumes`: 2 to 64 lower-case letters, digits, `_`, `.` and `-`.
    pub name: String,
    /// A text file, a PDF, docx, pptx or xlsx (shown as its text), a PNG, JPEG or WebP (shown as an image), or a folder of them, which becomes an array of {path, text}. `for_each` over a CSV, TSV, xlsx or JSON Lines file gives its rows. Give this or `text`.
    pub path: Option<PathBuf>,
    /// For a folder: take only the files whose path in it matches, such as `*.md` (at any depth) or `src/**/*.{rs,toml}`.
    pub glob: Option<String>,
    /// For an xlsx: the one sheet to read.
    pub sheet: Option<String>,
    /// For text that is not UTF-8: such as gbk, shift_jis or windows-1252.
    pub encoding: Option<String>,
    /// The content itself.
    pub text: Option<String>,
    /// Show models only the size and hash.
    #[serde(default)]
    pub summary_only: bool,
}

impl Attachment {
    pub(super) fn again(
        name: &str,
        AttachedPath { path, glob, sheet, encoding }: AttachedPath,
        summary_only: bool,
    ) -> Self {
        Self { name: name.to_owned(), path: Some(path), glob, sheet, encoding, text: None, summary_only }
    }
}

#[derive(Default)]
pub struct Attached {
    pub name: String,
    /// Text is held as UTF-8 with no byte order mark.
    pub bytes: Vec<u8>,
    pub summary_only: bool,
    /// The file's own bytes, if they are not that text.
    pub original: Option<Vec<u8>>,
    pub rows: Option<String>,
    pub images: Vec<Digest>,
    pub unreadable: Option<String>,
    pub whence: Option<Whence>,
    /// It counts against the limit on plain texts.
    is_plain: bool,
}

pub struct Whence {
    pub source: AttachedPath,
    pub folder: Option<Folder>,
    /// What could not be read of it.
    pub notes: Vec<String>,
}

/// How a workflow uses an attachment that may be a table.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RowUse {
    None,
    /// It goes to a sub-workflow, which may want them.
    Possible,
    Certain,
}

impl RowUse {
    fn of(name: &str, checked: &Checked) -> Self {
        let workflow = &checked.workflow;
        let is_it = |target: &Target| matches!(target, Target::Given(other) if other == name);
        let mut lists = workflow.nodes.iter().filter_map(|node| node.for_each.as_ref());
        let is_array = workflow.inputs.get(name).is_some_and(|schema| schema["type"] == "array");
        if is_array || lists.any(|each| each.takes_rows() && is_it(&each.over.target)) {
            Self::Certain
        } else if workflow.nodes.iter().flat_map(|node| node.with.values()).any(|passed| is_it(&passed.target)) {
            Self::Possible
        } else {
            Self::None
        }
    }
}

/// What is wrong, and what to do.
type Refusal = (String, &'static str);

impl Planner {
    pub fn document_cache(&self) -> DocumentCache {
        DocumentCache::new(self.home.documents_dir())
    }

    pub(super) fn read_attachments(
        &self,
        attachments: &[Attachment],
        checked: &Checked,
    ) -> Result<Vec<Attached>, Vec<Problem>> {
        let mut attached = Vec::<Attached>::new();
        let mut problems = Vec::new();
        let mut names = HashSet::new();
        for (index, attachment) in attachments.iter().enumerate() {
            let place = Path::of("attachments").index(index);
            let name = &attachment.name;
            let name_fault = if !is_attachment_name(name) {
                Some(
                    "is not 2 to 64 lower-case letters, digits, `_`, `.` and `-` that start with a letter and do not end like `.output`",
                )
            } else if name == TASK || checked.topology.index_of.contains_key(name) || !names.insert(name) {
                Some("is taken by the task, a node or another attachment")
            } else {
                None
            };
            if let Some(fault) = name_fault {
                let message = format!("the name {} {fault}", quote(name));
                problems.push(Problem::error(Code::InvalidAttachment, place.key("name"), message, "Rename it."));
            }
            match self.read_attachment(attachment, RowUse::of(name, checked)) {
                Ok(one) => attached.push(Attached { name: name.clone(), ..one }),
                Err((fault, hint)) => problems.push(Problem::error(
                    Code::InvalidAttachment,
                    place.clone(),
                    format!("cannot attach {fault}"),
                    hint,
                )),
            }
            let size = |one: &Attached| {
                one.bytes.len() + one.original.as_ref().map_or(0, Vec::len) + one.rows.as_ref().map_or(0, String::len)
            };
            let total = |is_plain| attached.iter().filter(|one| one.is_plain == is_plain).map(size).sum::<usize>();
            if total(true) > TEXTS_BYTES_MAX || total(false) > OTHERS_BYTES_MAX {
                let message =
                    "the attachments pass the limit of 32 MiB together, or 384 MiB for folders, documents and tables";
                problems.push(Problem::error(Code::TooLarge, place, message, "Attach less."));
                break;
            }
        }
        if problems.is_empty() { Ok(attached) } else { Err(problems) }
    }

    fn read_attachment(&self, attachment: &Attachment, row_use: RowUse) -> Result<Attached, Refusal> {
        let Attachment { name, summary_only, .. } = attachment;
        let path = match (attachment.path.as_deref().filter(|path| !path.as_os_str().is_empty()), &attachment.text) {
            (Some(path), None) => Home::resolve(&self.base_dir, path).unwrap_or_else(|_| path.to_owned()),
            (None, Some(content)) => {
                let bytes = text::read_limited(content.trim_start_matches('\u{feff}').as_bytes(), TEXT_BYTES_MAX);
                let bytes = bytes.map_err(|error| (format!("{}: {error}", quote(name)), "Attach less."))?;
                return Ok(Attached { bytes, summary_only: *summary_only, is_plain: true, ..Attached::default() });
            }
            _ => return Err((quote(name), "Give exactly one of `path` and `text`.")),
        };
        let [glob, sheet, encoding] = [&attachment.glob, &attachment.sheet, &attachment.encoding]
            .map(|text| non_blank(text).map(|text| text.trim().to_owned()));
        let source = AttachedPath { path: path.components().collect(), glob, sheet, encoding };
        let about = |fault: &dyn std::fmt::Display| format!("{}: {fault}", source.path.display());
        if let Some(Err(fault)) = source.encoding.as_deref().map(encoding_named) {
            return Err((about(&fault), "Correct `encoding`, or leave it out for UTF-8."));
        }
        let is_folder = source.path.is_dir();
        let reader = FileReader { cache: self.document_cache(), source: &source, is_folder, wants_rows: false };
        let (attached, folder, notes) = if is_folder {
            let hint = "Give a folder of up to 128 MiB of text, with a `glob` if only some of its files are wanted.";
            let read = read_folder(&self.home, &reader).map_err(|error| (about(&error), hint))?;
            let attached =
                Attached { bytes: read.array, images: read.images, summary_only: *summary_only, ..Attached::default() };
            (attached, Some(read.folder), read.notes)
        } else if source.glob.is_some() {
            return Err((about(&"it is not a folder"), "Give a folder as `path`, or leave `glob` out."));
        } else {
            let reader = FileReader { wants_rows: row_use != RowUse::None, ..reader };
            let (attached, notes) =
                self.read_one_file(&reader, *summary_only, row_use).map_err(|(fault, hint)| (about(&fault), hint))?;
            (attached, None, notes)
        };
        Ok(Attached { whence: Some(Whence { source, folder, notes }), ..attached })
    }

    fn read_one_file(
        &self,
        reader: &FileReader<'_>,
        summary_only: bool,
        row_use: RowUse,
    ) -> Result<(Attached, Vec<String>), Refusal> {
        let path: &FilePath = &reader.source.path;
        let name = path.to_string_lossy();
        let hint = "Give the full path of a folder, or of a regular file: up to 16 MiB of text, or a document or table of up to 100 MiB. A pattern goes in `glob`.";
        let bytes = read_file(&self.home, path, FileReader::bytes_max(&name))
            .map_err(|error| (error.to_string(), remedy(&error).unwrap_or(hint)))?;
        let is_plain = FileReader::bytes_max(&name) == TEXT_BYTES_MAX;
        if summary_only {
            let bytes = text::decode(&bytes).map(|text| text.into_owned().into_bytes()).unwrap_or(bytes);
            return Ok((Attached { bytes, summary_only, is_plain, ..Attached::default() }, Vec::new()));
        }
        let reading =
            reader.read(&name, &bytes).map_err(|error| (error.to_string(), "Check that the home can be written."))?;
        let (document, is_converted) = match reading {
            Reading::Text(document) => (document, text::decode(&bytes).is_none()),
            Reading::Converted(document, _) => (document, true),
            Reading::Unreadable(reason) | Reading::Binary(reason) if row_use == RowUse::Certain => {
                return Err((reason, UNREADABLE_HINT));
            }
            Reading::Unreadable(reason) | Reading::Binary(reason) => {
                return Ok((
                    Attached { bytes, summary_only: true, unreadable: Some(reason), is_plain, ..Attached::default() },
                    Vec::new(),
                ));
            }
        };
        let rows = match document.rows {
            Some(Ok(rows)) if rows.len() > ARRAY_BYTES_MAX => {
                return Err(("its rows are over 128 MiB".to_owned(), "Split the table."));
            }
            Some(Err(reason)) if row_use == RowUse::Certain => {
                return Err((reason, "Do as that says, then try again."));
            }
            rows => rows.and_then(Result::ok),
        };
        let attached = Attached {
            bytes: document.text.into_bytes(),
            original: is_converted.then_some(bytes),
            rows,
            images: document.images,
            is_plain,
            ..Attached::default()
        };
        Ok((attached, document.notes))
    }
}

pub const UNREADABLE_HINT: &str =
    "If it is text, give its `encoding` (--encoding NAME=gbk). Otherwise attach a copy that can be read.";
