//! The files that a command's `outputs` keep.

use std::fs::File;
use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::globs::Globs;
use atlas_core::run::FailedCode;
use atlas_core::text::{self, MIB};
use serde::{Deserialize, Serialize};

use super::binary::as_text;
use super::error::{Result, refuse, unreadable};
use super::tree::is_git_folder;
use crate::platform;
use crate::store::{ARRAY_BYTES_MAX, ArtifactWriter};

const FILES_MAX: usize = 10_000;
const TOTAL_BYTES_MAX: u64 = 1 << 30;
/// Of the texts in the list together, which a later step may be shown whole.
const TEXT_BYTES_MAX: usize = 8 * MIB;

/// An element of `<node>.files`.
#[derive(Serialize, Deserialize)]
pub struct KeptFile {
    pub path: String,
    pub sha256: Digest,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// Stores each regular file that matches, in order of path.
pub fn keep_outputs(globs: &Globs, copy: &Path, store: &ArtifactWriter) -> Result<Vec<KeptFile>> {
    let mut text_bytes = 0;
    let mut kept = Vec::new();
    for (path, executable) in matching(globs, copy)? {
        let file = copy.join(&path);
        let read = File::open(&file).and_then(|file| text::read_limited(file, ARRAY_BYTES_MAX));
        let content = read.map_err(|error| unreadable(&file, &error))?;
        let text = as_text(&content).filter(|text| text_bytes + text.len() <= TEXT_BYTES_MAX).map(str::to_owned);
        text_bytes += text.as_ref().map_or(0, String::len);
        kept.push(KeptFile { path, sha256: store.put(&content)?, bytes: content.len() as u64, executable, text });
    }
    Ok(kept)
}

/// Each path, and whether it can be run.
fn matching(globs: &Globs, copy: &Path) -> Result<Vec<(String, bool)>> {
    let mut found = Vec::new();
    let mut total = 0;
    let mut folders = vec![String::new()];
    while let Some(prefix) = folders.pop() {
        for entry in std::fs::read_dir(copy.join(&prefix)).into_iter().flatten().flatten() {
            let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata()) else { continue };
            let path = format!("{prefix}{name}");
            if is_git_folder(&name) {
                continue;
            }
            if metadata.is_dir() && globs.may_match_within(&path) {
                folders.push(path + "/");
            } else if metadata.is_file() && globs.matches(&path) {
                total += metadata.len();
                if metadata.len() > ARRAY_BYTES_MAX as u64 || total > TOTAL_BYTES_MAX || found.len() == FILES_MAX {
                    let reason = format!(
                        "`outputs` passes its limit at `{path}`: {FILES_MAX} files, 128 MiB each and 1 GiB in all"
                    );
                    return refuse(FailedCode::OutputTooLarge, reason);
                }
                found.push((path, platform::is_executable(&metadata)));
            }
        }
    }
    found.sort_unstable();
    Ok(found)
}
