//! A run's frozen files, and the copies that are made from them.

use std::fs::File;
use std::io::{self, Read, Take, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use atlas_core::digest::Digest;
use atlas_core::step::ARTIFACT_BYTES_MAX;
use atlas_core::text;

use super::error::{Result, if_readable, unreadable};
use super::pack::{Packer, Packs};
use super::tree::Tree;
use super::tree::{Entry, Mode};
use crate::platform;
use crate::store::{Artifacts, AtPath, RunFolder, StoreError};

const THREADS_MAX: usize = 4;

/// The contents of a baseline last only until the run ends. Those that a change adds are artifacts.
pub struct SnapshotStore {
    frozen: PathBuf,
    packs: OnceLock<Packs>,
    artifacts: Artifacts,
    /// Frozen files are not synced. After a power cut, a file here that still has its hash stands in.
    original: PathBuf,
}

/// Shares the items among a few threads.
fn shared<T: Sync, R: Send>(items: &[T], work: impl Fn(&[T]) -> Result<Vec<R>> + Sync) -> Result<Vec<R>> {
    let threads = std::thread::available_parallelism().map_or(1, |count| count.get().min(THREADS_MAX));
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads).max(1));
        let workers: Vec<_> = shares.map(|share| scope.spawn(|| work(share))).collect();
        let results =
            workers.into_iter().map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

/// A file that has gone since it was listed is left out.
fn read_all(
    root: &Path,
    files: &[String],
    mut read: impl FnMut(&Path) -> io::Result<Option<Entry>>,
) -> Result<Vec<(String, Entry)>> {
    let entries = files.iter().map(|file| match read(&root.join(file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        entry => Ok(entry.map_err(|error| unreadable(&root.join(file), &error))?.map(|entry| (file.clone(), entry))),
    });
    entries.filter_map(Result::transpose).collect()
}

pub(super) fn hash_all(root: &Path, files: &[String]) -> Result<Tree> {
    Ok(Tree(shared(files, |share| read_all(root, share, |file| Entry::read(file, io::sink())))?.into_iter().collect()))
}

/// Its limit is its size.
type Source = Take<Box<dyn Read>>;

fn source(bytes: u64, reader: impl Read + 'static) -> Source {
    (Box::new(reader) as Box<dyn Read>).take(bytes)
}

fn whole(path: &Path) -> io::Result<Option<Source>> {
    let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else { return Ok(None) };
    Ok(if_readable(File::open(path))?.map(|file| source(metadata.len(), file)))
}

/// What a file or symlink holds, if that still has this hash and is small enough to be an artifact.
pub fn content_at(file: &Path, digest: Digest) -> Option<Vec<u8>> {
    file.symlink_metadata().ok().filter(|found| found.len() <= ARTIFACT_BYTES_MAX as u64)?;
    let mut bytes = Vec::new();
    let entry = Entry::read(file, &mut bytes).ok()??;
    (entry.sha256 == digest).then_some(bytes)
}

impl SnapshotStore {
    pub fn of(run: &RunFolder, original: &Path) -> Self {
        Self {
            frozen: run.work_dir().join("frozen"),
            packs: OnceLock::new(),
            artifacts: run.artifacts(),
            original: original.to_owned(),
        }
    }

    /// Copies these files of `root`.
    pub(super) fn pack(&self, root: &Path, files: &[String]) -> Result<Tree> {
        std::fs::create_dir_all(&self.frozen).at(&self.frozen)?;
        let entries = shared(files, |share| {
            let mut packer = Packer::create(&self.frozen).at(&self.frozen)?;
            let entries = read_all(root, share, |file| packer.add(file))?;
            Ok(packer.finish().map(|()| entries).at(&self.frozen)?)
        })?;
        Ok(Tree(entries.into_iter().collect()))
    }

    /// Writes a tree into a folder that has none of its files, verifying every byte.
    pub fn copy_out(&self, tree: &Tree, folder: &Path) -> Result<()> {
        let entries: Vec<(&String, &Entry)> = tree.0.iter().collect();
        let parents: std::collections::BTreeSet<&str> =
            tree.0.keys().filter_map(|path| Some(path.rsplit_once('/')?.0)).collect();
        parents.into_iter().try_for_each(|parent| std::fs::create_dir_all(folder.join(parent))).at(folder)?;
        let copy = |&(path, entry): &(&String, &Entry)| {
            let target = folder.join(path);
            if entry.mode == Mode::Symlink {
                return Ok(platform::symlink(&String::from_utf8_lossy(&self.content(path, entry.sha256)?), &target)
                    .at(&target)?);
            }
            self.copy_verified(path, entry.sha256, &target, |_| File::create(&target))?;
            if entry.mode == Mode::Executable {
                platform::set_executable(&target, true).at(&target)?;
            }
            Ok(())
        };
        shared(&entries, |share| share.iter().map(copy).collect()).map(drop)
    }

    /// Copies from each place that may have a file, until one has. `begin` is told the size, and starts `target` afresh.
    pub(super) fn copy_verified<W: Write>(
        &self,
        path: &str,
        digest: Digest,
        target: &Path,
        mut begin: impl FnMut(u64) -> io::Result<W>,
    ) -> Result<()> {
        let original = std::iter::once_with(|| whole(&self.original.join(path))).filter_map(io::Result::transpose);
        for source in self.sources(digest).chain(original) {
            let source = source.at(&self.frozen)?;
            let (copied, _) = begin(source.limit()).and_then(|copy| Digest::of_copy(source, copy)).at(target)?;
            if copied == digest {
                return Ok(());
            }
        }
        Err(lost(digest).into())
    }

    pub(super) fn folder(&self) -> &Path {
        &self.frozen
    }

    /// The verified content of a file that is small enough to be an artifact.
    pub fn content(&self, path: &str, digest: Digest) -> Result<Vec<u8>> {
        for source in self.sources(digest) {
            let bytes = text::read_limited(source.at(&self.frozen)?, ARTIFACT_BYTES_MAX).ok();
            if let Some(bytes) = bytes.filter(|bytes| Digest::of(bytes) == digest) {
                return Ok(bytes);
            }
        }
        Ok(content_at(&self.original.join(path), digest).ok_or_else(|| lost(digest))?)
    }

    pub fn bytes(&self, tree: &Tree) -> u64 {
        tree.0.values().filter_map(|entry| self.size(entry.sha256)).sum()
    }

    pub(super) fn size(&self, digest: Digest) -> Option<u64> {
        self.sources(digest).flatten().next().map(|file| file.limit())
    }

    /// Makes empty folders, such as those on which dependencies are lent, and returns those that the tree leaves room for.
    pub fn make_room(tree: &Tree, folder: &Path, dependencies: &[String]) -> Vec<String> {
        dependencies
            .iter()
            .filter(|path| tree.has_room_for(path))
            .filter(|path| std::fs::create_dir_all(folder.join(path)).is_ok())
            .cloned()
            .collect()
    }

    fn sources(&self, digest: Digest) -> impl Iterator<Item = io::Result<Source>> {
        let packs = match self.packs.get() {
            Some(packs) => Ok(packs),
            None => Packs::open(&self.frozen).map(|packs| self.packs.get_or_init(|| packs)),
        };
        let packed =
            packs.and_then(|packs| packs.get(digest)).map(|found| found.map(|file| source(file.limit(), file)));
        let stored = std::iter::once_with(move || whole(&self.artifacts.path(digest)));
        let carried = std::iter::once_with(move || {
            Ok(self.artifacts.read_from_ledger(digest).map(|text| source(text.len() as u64, io::Cursor::new(text))))
        });
        [packed].into_iter().chain(stored).chain(carried).filter_map(io::Result::transpose)
    }
}

fn lost(digest: Digest) -> StoreError {
    StoreError::ArtifactDamaged {
        digest,
        fault: "is a file of the workspace, and is missing or has changed".to_owned(),
    }
}
