//! Putting files into a collection, so that it has what each holds now.

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_core::problem::Code;
use atlas_core::text::{self, clip, counted};
use schemars::JsonSchema;
use serde::Serialize;

use super::KnowledgeBase;
use super::embed::Embedder;
use crate::blocking::{OffThread, blocking};
use crate::documents::{FILE_BYTES_MAX, Format};
use crate::error::{Error, Result};
use crate::knowledge::chunks::{Chunk, chunks};
use crate::knowledge::extract::{Extracted, extract};
pub use crate::knowledge::store::Change;
use crate::knowledge::{Collection, NewSource, Source, Store};
use crate::platform::RealPath;
use crate::workspace::{list_folder, read_file};

const DEFAULT_COLLECTION: &str = "default";
const TITLE_CHARS_MAX: usize = 300;
const LISTED_MAX: usize = 50;
const FILES_AHEAD_MAX: usize = 2000;
const BYTES_AHEAD_MAX: usize = 4 * text::MIB;

#[derive(Default, Serialize, JsonSchema)]
pub struct AddedFolder {
    pub added_count: usize,
    /// Files whose text has changed since they were added.
    pub replaced_count: usize,
    /// Sources whose files have gone.
    pub removed_count: usize,
    pub duplicate_count: usize,
    pub skipped_count: usize,
    /// The first 50, each with the reason. Files that could not be read come first.
    pub skipped: Vec<String>,
}

impl AddedFolder {
    fn of(&mut self, change: Change) -> &mut usize {
        match change {
            Change::Added => &mut self.added_count,
            Change::Replaced => &mut self.replaced_count,
            Change::None => &mut self.duplicate_count,
        }
    }
}

/// A collection that is being added to. It is not made until there is something to put in it.
pub(super) struct Intake<'a> {
    base: &'a Arc<KnowledgeBase>,
    collection: Option<Collection>,
    pub embedder: Option<Embedder>,
    store: Option<Store>,
    pub warnings: Vec<String>,
}

pub(super) fn about(what: &str, mut error: Error) -> Error {
    error.0.error = format!("{}: {}", clip(what, TITLE_CHARS_MAX), error.0.error);
    error
}

/// One spelling of a path, whether it was typed as `./docs/`, `../docs` or through a link, and whether or not it is still there.
pub(super) fn origin_of(path: &Path) -> String {
    let real = |folder: &Path| Some(folder.real_path().ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().skip(1).find_map(real).unwrap_or_else(|| path.to_owned()).display().to_string()
}

fn embedded_texts(title: &str, chunks: &[Chunk]) -> Vec<String> {
    let with_heading =
        |chunk: &Chunk| format!("{}\n{}", if chunk.heading.is_empty() { title } else { &chunk.heading }, chunk.text);
    chunks.iter().map(with_heading).collect()
}

impl<'a> Intake<'a> {
    pub fn new(base: &'a Arc<KnowledgeBase>, collection: Option<Collection>, embedder: Option<Embedder>) -> Self {
        Self { base, collection, embedder, store: None, warnings: Vec::new() }
    }

    pub async fn read(&mut self, path: &Path) -> Result<Extracted> {
        let path = path.to_owned();
        let read = move |base: &KnowledgeBase| {
            let bytes = read_file(&base.home, &path, FILE_BYTES_MAX).map_err(|error| {
                let is_too_large = error.kind() == std::io::ErrorKind::FileTooLarge;
                let code = if is_too_large { Code::TooLarge } else { Code::UnreadableSource };
                Error::new(
                    code,
                    error.to_string(),
                    "Give the full path of a folder, or of a regular file of up to 100 MiB.",
                )
            })?;
            extract(Format::of_file(&path.to_string_lossy(), &bytes), None, &bytes)
        };
        self.base.blocking(read).await
    }

    /// Each file is a source of its own, so a folder that was cut short can be added again to finish it.
    pub async fn folder(
        &mut self,
        root: PathBuf,
        glob: Option<&str>,
        removes_missing: bool,
        counts: &mut AddedFolder,
    ) -> Result<(Source, Change)> {
        let shown = root.display().to_string();
        let refusal = |message: String| Error::new(Code::UnreadableSource, message, "Check the folder and the glob.");
        let path = root.clone();
        let glob = glob.map(str::to_owned);
        let listed = self.base.blocking(move |base| list_folder(&base.home, &path, glob.as_deref())).await;
        let listed = listed.map_err(|error| refusal(format!("{shown}: {error}")))?;
        let mut first = None;
        // Files with the same text share a source. If its own file changes later in this pass, the others need one again.
        let mut sharing = HashMap::<String, Vec<(&String, Change)>>::new();
        let mut unreadable = Vec::new();
        let mut replaced = HashSet::new();
        let mut names = Vec::from_iter(listed.files.iter().rev());
        let mut ahead = VecDeque::new();
        while let Some((name, read)) = self.next_file(&root, &mut names, &mut ahead).await {
            let origin = origin_of(&root.join(name));
            let extracted = match read {
                Ok(extracted) => extracted,
                Err(error) => {
                    counts.skipped.push(format!("{name}: {}", error.0.error));
                    unreadable.extend((error.0.code == Code::UnreadableSource).then_some(origin));
                    continue;
                }
            };
            let added = self.add(name, Some(origin.clone()), extracted).await;
            let (source, change) = added.map_err(|error| {
                about(&format!("{name}, after adding {}", counted(counts.added_count, "file")), error)
            })?;
            *counts.of(change) += 1;
            if let Some(owner) = source.origin.clone().filter(|owner| *owner != origin) {
                sharing.entry(owner).or_default().push((name, change));
            }
            if change == Change::Replaced && replaced.insert(name) {
                for (other, counted) in sharing.remove(&origin).unwrap_or_default() {
                    *counts.of(counted) -= 1;
                    names.push(other);
                }
            }
            first.get_or_insert(source);
        }
        // Last, so that a file that has only moved keeps its source.
        let removed = if removes_missing { self.remove_missing(&root, unreadable).await? } else { Vec::new() };
        counts.removed_count = removed.len();
        counts.skipped_count = counts.skipped.len() + listed.skipped.len();
        counts.skipped.extend(listed.skipped.iter().take(LISTED_MAX).map(|(path, why)| format!("{path}: {why}")));
        counts.skipped.truncate(LISTED_MAX);
        let none =
            || refusal(format!("{shown} has no file that can be added. {}", text::list(counts.skipped.iter().take(5))));
        let is_unchanged = counts.added_count + counts.replaced_count + counts.removed_count == 0;
        let source = first.or(removed.into_iter().next()).ok_or_else(none)?;
        Ok((source, if is_unchanged { Change::None } else { Change::Added }))
    }

    /// Files are read ahead, so that many small ones are embedded in a few full requests.
    async fn next_file<'n>(
        &mut self,
        root: &Path,
        names: &mut Vec<&'n String>,
        ahead: &mut VecDeque<(&'n String, Result<Extracted>)>,
    ) -> Option<(&'n String, Result<Extracted>)> {
        if !ahead.is_empty() {
            return ahead.pop_front();
        }
        let mut texts = Vec::new();
        let mut bytes = 0;
        while let Some(name) = names.pop_if(|_| bytes < BYTES_AHEAD_MAX && ahead.len() < FILES_AHEAD_MAX) {
            let read = self.read(&root.join(name)).await;
            if let Ok(extracted) = &read {
                bytes += extracted.text.len();
                texts.extend(self.texts_to_embed(name, extracted).await);
            }
            ahead.push_back((name, read));
        }
        if let Some(embedder) = &mut self.embedder {
            embedder.forget();
            // The first file that lacks its vectors meets the failure again, and is named with it.
            let _ = embedder.learn(&texts).await;
        }
        ahead.pop_front()
    }

    /// Nothing, if the collection has that text already.
    async fn texts_to_embed(&mut self, title: &str, extracted: &Extracted) -> Vec<String> {
        let Some(collection) = self.collection.clone().filter(|_| self.embedder.is_some()) else { return Vec::new() };
        let title = clip(title.trim(), TITLE_CHARS_MAX);
        let (text, has_headings) = (extracted.text.clone(), extracted.has_headings);
        let find = move |base: &KnowledgeBase| {
            let existing = base.store(false)?.duplicate(&collection, NewSource::identity_of(&text))?;
            Result::Ok(existing.is_none().then(|| embedded_texts(&title, &chunks(&text, has_headings))))
        };
        self.base.blocking(find).await.ok().flatten().unwrap_or_default()
    }

    async fn remove_missing(&mut self, root: &Path, unreadable: Vec<String>) -> Result<Vec<Source>> {
        let Some(collection) = self.collection.clone() else { return Ok(Vec::new()) };
        let root = root.real_path().unwrap_or_else(|_| root.to_owned());
        let remove = move |base: &KnowledgeBase| {
            let mut store = base.store(true)?;
            respell_origins(&store, &collection)?;
            let unreadable = HashSet::<String>::from_iter(unreadable);
            let has_gone = |origin: &str| {
                unreadable.contains(origin) || (Path::new(origin).starts_with(&root) && is_missing(origin))
            };
            let mut sources = store.sources(&collection, None, usize::MAX)?;
            sources.retain(|source| source.origin.as_deref().is_some_and(has_gone));
            sources.iter().map(|source| store.remove_source(&source.source_id)).collect()
        };
        self.base.blocking(remove).await
    }

    pub async fn add(&mut self, title: &str, origin: Option<String>, extracted: Extracted) -> Result<(Source, Change)> {
        let title = clip(title.trim(), TITLE_CHARS_MAX);
        self.warnings.extend(extracted.notes.iter().map(|note| format!("{title}: {note}")));
        self.warnings.truncate(LISTED_MAX);
        let store = self.store.take();
        let collection = self.collection.clone();
        let prepared = self.base.blocking(move |base| {
            let is_first = store.is_none();
            let mut store = store.map_or_else(|| base.store(true), Ok)?;
            let collection = collection
                .map_or_else(|| store.create(DEFAULT_COLLECTION, "", None).map(|(collection, _)| collection), Ok)?;
            if is_first && origin.is_some() {
                respell_origins(&store, &collection)?;
            }
            let chunks = chunks(&extracted.text, extracted.has_headings);
            let identity = NewSource::identity_of(&extracted.text);
            let new = NewSource { title, origin, identity, chunks, vectors: Vec::new() };
            let existing = store.duplicate(&collection, new.identity)?;
            // A file that has moved takes its source along.
            if let Some((source, origin)) = existing.as_ref().zip(new.origin.as_ref())
                && source.origin.as_deref().is_some_and(is_missing)
            {
                store.move_source(source, &new.title, origin)?;
            }
            Result::Ok((existing, store, collection, new))
        });
        let (existing, mut store, collection, mut new) = prepared.await?;
        self.collection = Some(collection.clone());
        if let Some(embedder) = self.embedder.as_mut().filter(|_| existing.is_none()) {
            new.vectors = embedder.embed(&embedded_texts(&new.title, &new.chunks)).await?;
        }
        let (added, store) = blocking(move || (store.add(&collection, &new), store)).await;
        self.store = Some(store);
        added
    }
}

fn is_missing(origin: &str) -> bool {
    Path::new(origin).is_absolute() && matches!(std::fs::exists(origin), Ok(false))
}

/// The first release kept each path as it was typed.
fn respell_origins(store: &Store, collection: &Collection) -> Result<()> {
    for source in store.sources(collection, None, usize::MAX)? {
        let path = source.origin.as_deref().map(Path::new).filter(|path| path.is_absolute());
        if let Some(origin) = path.map(origin_of).filter(|origin| Some(origin) != source.origin.as_ref()) {
            store.move_source(&source, &source.title, &origin)?;
        }
    }
    Ok(())
}
