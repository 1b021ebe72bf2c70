//! A folder's files and their hashes. Stored as an artifact, a tree's digest names the whole folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use atlas_core::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::platform;
use crate::store::{Artifacts, StoreError, Stored};

/// By path, with `/` between its parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree(pub BTreeMap<String, Entry>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub mode: Mode,
    /// Of the content, or of a symlink's target.
    pub sha256: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    File,
    Executable,
    Symlink,
}

impl Mode {
    /// As git writes it.
    pub(super) fn octal(self) -> &'static str {
        match self {
            Self::File => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

/// A path whose entry differs between two trees.
#[derive(Clone, Copy)]
pub struct Difference<'a> {
    pub path: &'a str,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Entry {
    /// Reads what is at `path`, copying its content to `copy`. `None` if it is neither a file nor a symlink.
    pub fn read(path: &Path, copy: impl Write) -> io::Result<Option<Self>> {
        let metadata = path.symlink_metadata()?;
        let (mode, (sha256, _)) = if metadata.is_symlink() {
            (Mode::Symlink, Digest::of_copy(path.read_link()?.as_os_str().as_encoded_bytes(), copy)?)
        } else if metadata.is_file() {
            (
                if platform::is_executable(&metadata) { Mode::Executable } else { Mode::File },
                Digest::of_copy(File::open(path)?, copy)?,
            )
        } else {
            return Ok(None);
        };
        Ok(Some(Self { mode, sha256 }))
    }
}

impl Tree {
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn load(artifacts: &Artifacts, digest: Digest) -> Stored<Self> {
        Self::parse(&artifacts.read(digest)?, digest)
    }

    pub fn parse(bytes: &[u8], digest: Digest) -> Stored<Self> {
        let tree = serde_json::from_slice(bytes).ok().filter(Self::is_sound);
        tree.ok_or_else(|| StoreError::ArtifactDamaged { digest, fault: "is not a list of files".to_owned() })
    }

    /// A run's folder can come from anyone, so no path may leave the folder, enter `.git` or pass through another entry.
    pub fn is_sound(&self) -> bool {
        self.0.keys().all(|path| is_plain_path(path) && !self.has_entry_above(path))
    }

    /// `None` removes it.
    pub(super) fn set(&mut self, path: &str, entry: Option<Entry>) {
        match entry {
            Some(entry) => self.0.insert(path.to_owned(), entry),
            None => self.0.remove(path),
        };
    }

    /// Whether something else could be put at this path.
    pub fn has_room_for(&self, path: &str) -> bool {
        is_plain_path(path) && !self.0.contains_key(path) && !self.has_entry_above(path) && !self.has_folder(path)
    }

    pub fn has_folder(&self, path: &str) -> bool {
        let inside = format!("{path}/");
        self.0.range(inside.clone()..).next().is_some_and(|(next, _)| next.starts_with(&inside))
    }

    pub fn has_entry_above(&self, path: &str) -> bool {
        path.match_indices('/').any(|(at, _)| self.0.contains_key(&path[..at]))
    }

    /// In order of path.
    pub fn differences<'a>(&'a self, new: &'a Self) -> Vec<Difference<'a>> {
        let paths: std::collections::BTreeSet<&String> = self.0.keys().chain(new.0.keys()).collect();
        let all = paths.into_iter().map(|path| Difference {
            path,
            old: self.0.get(path).copied(),
            new: new.0.get(path).copied(),
        });
        all.filter(|difference| difference.old != difference.new).collect()
    }
}

/// Also the spellings that Windows and macOS take for it.
pub fn is_git_folder(name: &str) -> bool {
    let name = name.split(':').next().unwrap_or(name).trim_end_matches(['.', ' ']);
    name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case("git~1")
}

pub fn is_plain_path(path: &str) -> bool {
    let is_plain = |part: &str| {
        !(matches!(part, "" | "." | "..") || is_git_folder(part) || (cfg!(windows) && part.contains(['\\', ':'])))
    };
    path.split('/').all(is_plain)
}
