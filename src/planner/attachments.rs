//! Reading the files and texts that a caller attaches to a run.

use std::fs::File;
use std::io;
use std::path::{Path as FilePath, PathBuf};

use atlas_core::problem::{Code, Path, Problem};
use atlas_core::text::{self, MIB, non_blank, quote};
use atlas_core::workflow::{Checked, TASK, is_attachment_name};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Planner;
use crate::config::Home;
use crate::store::ARRAY_BYTES_MAX;
use crate::workspace::{Listed, list_folder, read_file};

const ATTACHMENT_BYTES_MAX: usize = 16 * MIB;
const TOTAL_BYTES_MAX: usize = 32 * MIB;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// What nodes list in `consumes`: 2 to 64 lower-case letters, digits, `_`, `.` and `-`.
    pub name: String,
    /// A file of up to 16 MiB, or a folder, which becomes an array of {path, text} for `for_each`. Give this or `text`.
    pub path: Option<PathBuf>,
    /// For a folder: take only the files whose path in it matches, such as `*.md` (at any depth) or `src/**/*.{rs,toml}`.
    pub glob: Option<String>,
    /// The content itself.
    pub text: Option<String>,
    /// Show models only the size and hash.
    #[serde(default)]
    pub summary_only: bool,
}

pub struct Attached {
    pub name: String,
    /// Text is held as UTF-8 with no byte order mark.
    pub bytes: Vec<u8>,
    pub summary_only: bool,
    pub whence: Option<Whence>,
}

pub struct Whence {
    pub path: PathBuf,
    pub folder: Option<Listed>,
}

pub const NOT_TEXT: &str = "not UTF-8 text";

impl Planner {
    pub(super) fn read_attachments(
        &self,
        attachments: &[Attachment],
        checked: &Checked,
    ) -> Result<Vec<Attached>, Vec<Problem>> {
        let mut attached = Vec::new();
        let mut problems = Vec::new();
        let mut total = 0;
        let mut in_folders = 0;
        let mut names = std::collections::HashSet::new();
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
                problems.push(Problem::error(
                    Code::InvalidAttachment,
                    place.key("name"),
                    format!("the name {} {fault}", quote(name)),
                    "Rename it.",
                ));
            }
            match self.read_attachment(attachment) {
                Ok(one) => {
                    *if one.whence.as_ref().is_some_and(|whence| whence.folder.is_some()) {
                        &mut in_folders
                    } else {
                        &mut total
                    } += one.bytes.len();
                    attached.push(one);
                }
                Err((fault, hint)) => problems.push(Problem::error(
                    Code::InvalidAttachment,
                    place.clone(),
                    format!("cannot attach {fault}"),
                    hint,
                )),
            }
            if total > TOTAL_BYTES_MAX || in_folders > ARRAY_BYTES_MAX {
                problems.push(Problem::error(
                    Code::TooLarge,
                    place,
                    "the attachments pass the limit of 32 MiB together, or 128 MiB for folders",
                    "Attach less.",
                ));
                break;
            }
        }
        if problems.is_empty() { Ok(attached) } else { Err(problems) }
    }

    fn read_attachment(&self, attachment: &Attachment) -> Result<Attached, (String, &'static str)> {
        let (bytes, path) = match (
            attachment.path.as_deref().filter(|path| !path.as_os_str().is_empty()),
            &attachment.text,
        ) {
            (None, Some(content)) => {
                let bytes = text::read_limited(content.as_bytes(), ATTACHMENT_BYTES_MAX);
                (bytes.map_err(|error| (format!("{}: {error}", quote(&attachment.name)), "Attach less."))?, None)
            }
            (Some(path), None) => {
                let path = Home::resolve(&self.base_dir, path).unwrap_or_else(|_| path.to_owned());
                if path.is_dir() {
                    let hint =
                        "Give a folder of up to 128 MiB of text, with a `glob` if only some of its files are wanted.";
                    let (bytes, listed) = self
                        .read_folder(&path, non_blank(&attachment.glob))
                        .map_err(|error| (format!("{}: {error}", path.display()), hint))?;
                    let whence = Some(Whence { path, folder: Some(listed) });
                    return Ok(Attached {
                        name: attachment.name.clone(),
                        bytes,
                        summary_only: attachment.summary_only,
                        whence,
                    });
                }
                if non_blank(&attachment.glob).is_some() {
                    return Err((
                        format!("{}: it is not a folder", path.display()),
                        "Give a folder as `path`, or leave `glob` out.",
                    ));
                }
                let hint =
                    "Give the full path of a folder, or of a regular file of up to 16 MiB. A pattern goes in `glob`.";
                (
                    read_file(&self.home, &path, ATTACHMENT_BYTES_MAX)
                        .map_err(|error| (format!("{}: {error}", path.display()), hint))?,
                    Some(path),
                )
            }
            _ => return Err((quote(&attachment.name), "Give exactly one of `path` and `text`.")),
        };
        let decoded = text::decode(&bytes).map(|text| text.into_owned().into_bytes());
        let summary_only = attachment.summary_only || decoded.is_none();
        Ok(Attached {
            name: attachment.name.clone(),
            bytes: decoded.unwrap_or(bytes),
            summary_only,
            whence: path.map(|path| Whence { path, folder: None }),
        })
    }

    /// `[{path, text}]` in order of path.
    fn read_folder(&self, path: &FilePath, glob: Option<&str>) -> io::Result<(Vec<u8>, Listed)> {
        let mut array = Vec::new();
        let mut listed = list_folder(&self.home, path, glob)?;
        for name in std::mem::take(&mut listed.files) {
            let bytes = File::open(path.join(&name))
                .and_then(|file| text::read_limited(file, ATTACHMENT_BYTES_MAX))
                .map_err(|error| io::Error::other(format!("{name}: {error}")))?;
            let Some(text) = text::decode(&bytes) else {
                listed.skipped.push((name, NOT_TEXT));
                continue;
            };
            array.extend_from_slice(if array.is_empty() { b"[\n" } else { b",\n" });
            serde_json::to_writer(&mut array, &serde_json::json!({"path": name, "text": text}))?;
            if array.len() + 2 > ARRAY_BYTES_MAX {
                return Err(io::Error::other("its text is over 128 MiB"));
            }
            listed.files.push(name);
        }
        // What a person would least expect comes first.
        listed.skipped.sort_by_key(|(_, why)| *why != NOT_TEXT);
        if array.is_empty() {
            let skipped = text::list(listed.skipped.iter().take(5).map(|(path, why)| format!("{path} ({why})")));
            return Err(io::Error::other(format!(
                "it has no text file to attach. Left out: {}",
                if skipped.is_empty() { "nothing" } else { &skipped }
            )));
        }
        array.extend_from_slice(b"\n]");
        Ok((array, listed))
    }
}
