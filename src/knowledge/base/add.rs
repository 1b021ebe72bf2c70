//! Adding pasted text, a file, a folder or a URL to a collection.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_core::money::NanoUsd;
use atlas_core::problem::Code;
use atlas_core::text::{self, clip, non_blank};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KnowledgeBase;
use super::embed::Embedder;
use crate::blocking::{OffThread, blocking};
use crate::config::{Config, Home};
use crate::error::{Error, Result};
use crate::knowledge::chunks::chunks;
use crate::knowledge::extract::extract;
use crate::knowledge::fetch::fetch;
use crate::knowledge::{Collection, Extracted, FILE_BYTES_MAX, Format, NewSource, Source, Store};
use crate::workspace::{list_folder, read_file};

const DEFAULT_COLLECTION: &str = "default";
const TITLE_CHARS_MAX: usize = 300;
const LISTED_MAX: usize = 50;

#[derive(Default, Deserialize, JsonSchema)]
pub struct AddArgs {
    /// A collection's id or name. Optional if there is only one; if there is none, `default` is made.
    pub collection_id: Option<String>,
    /// Default: the file's name, the URL, or the text's first line. A folder's files go by their paths.
    pub title: Option<String>,
    /// Optional, since it follows from which of the next three is given: `paste`, `file`, `folder` or `url`.
    pub kind: Option<String>,
    /// The content itself.
    pub text: Option<String>,
    /// A file or a folder: text, Markdown, source code, HTML, CSV, JSON, PDF, docx, pptx or xlsx.
    pub file_path: Option<PathBuf>,
    /// A public http or https address.
    pub url: Option<String>,
    /// For a folder: take only the files whose path in it matches, such as `*.md`.
    pub glob: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Added {
    /// For a folder, of its first file.
    #[serde(flatten)]
    pub source: Source,
    /// The collection had this text already, and this is that source. For a folder: it had every file.
    pub duplicate: bool,
    /// What embedding it cost. Null if that is unknown.
    pub cost_usd: Option<f64>,
    #[serde(flatten)]
    pub folder: Option<AddedFolder>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct AddedFolder {
    pub added_count: usize,
    pub duplicate_count: usize,
    pub skipped_count: usize,
    /// The first 50, each with the reason. Files that could not be read come first.
    pub skipped: Vec<String>,
}

/// A collection that is being added to. It is not made until there is something to put in it.
struct Intake<'a> {
    base: &'a Arc<KnowledgeBase>,
    collection: Option<Collection>,
    embedder: Option<Embedder>,
    store: Option<Store>,
}

fn about(what: &str, mut error: Error) -> Error {
    error.0.error = format!("{}: {}", clip(what, TITLE_CHARS_MAX), error.0.error);
    error
}

impl KnowledgeBase {
    pub async fn add_source(self: &Arc<Self>, args: AddArgs) -> Result<Added> {
        let wanted = non_blank(&args.collection_id).map(str::to_owned);
        let collection = self.blocking(move |base| match base.store(false)?.collection(wanted.as_deref()) {
            Err(fault) if fault.0.code == Code::CollectionNotFound && wanted.is_none() => Ok(None),
            found => Result::Ok(Some(found?)),
        });
        let collection = collection.await?;
        let embedder = collection.as_ref().map(|collection| self.embedder_of(collection)).transpose()?.flatten();
        let mut intake = Intake { base: self, collection, embedder, store: None };

        let kind = non_blank(&args.kind).map(|kind| kind.trim().to_lowercase());
        let title = non_blank(&args.title);
        let path = args
            .file_path
            .as_deref()
            .filter(|path| !path.as_os_str().is_empty())
            .map(|path| Home::resolve(&self.base_dir, path).unwrap_or_else(|_| path.to_owned()));
        let mut folder = None;
        let glob = non_blank(&args.glob);
        let (source, duplicate) =
            match (kind.as_deref(), args.text.as_deref().filter(|text| !text.is_empty()), path, non_blank(&args.url)) {
                (None | Some("file" | "folder"), None, Some(path), None) if path.is_dir() => {
                    intake.folder(path, glob, folder.insert(AddedFolder::default())).await?
                }
                _ if glob.is_some() => {
                    return Err(Error::argument(
                        "`glob` is for a folder",
                        "Give a folder as file_path, or leave `glob` out.",
                    ));
                }
                (None | Some("file" | "folder"), None, Some(path), None) => {
                    let name = path.file_name().unwrap_or_default().to_string_lossy();
                    let extracted =
                        intake.read(&path).await.map_err(|error| about(&path.display().to_string(), error))?;
                    intake.add(title.unwrap_or(&name), Some(path.display().to_string()), extracted).await?
                }
                (None | Some("paste" | "text"), Some(text), None, None) => {
                    let extracted =
                        extract(Format::Markdown, text.into()).await.map_err(|fault| about("the text", fault))?;
                    let first_line = clip(
                        extracted.text.trim().lines().next().unwrap_or_default().trim_start_matches('#').trim(),
                        80,
                    );
                    intake.add(title.unwrap_or(&first_line), None, extracted).await?
                }
                (None | Some("url"), None, None, Some(url)) => {
                    let allowed = Config::load(&self.home)?.settings.allowed_private_hosts;
                    let (format, bytes) = fetch(url, &allowed).await?;
                    let extracted = extract(format, bytes).await.map_err(|fault| about(url, fault))?;
                    intake.add(title.unwrap_or(url), Some(url.trim().to_owned()), extracted).await?
                }
                (_, None, None, None) if args.text.is_some() => {
                    return Err(Error::argument("the text is empty", "Give some text, a file_path or a url."));
                }
                _ => {
                    return Err(Error::argument(
                        "a source is exactly one of `text`, `file_path` and `url`",
                        "Give one of them, with the matching `kind` (paste, file, folder, url) or none.",
                    ));
                }
            };
        Ok(Added {
            source,
            duplicate,
            folder,
            cost_usd: intake.embedder.map_or(Some(NanoUsd::ZERO), |embedder| embedder.cost).map(NanoUsd::usd),
        })
    }
}

impl Intake<'_> {
    async fn read(&mut self, path: &Path) -> Result<Extracted> {
        let file = path.to_owned();
        let format = Format::of_name(&path.to_string_lossy());
        let bytes =
            self.base.blocking(move |base| read_file(&base.home, &file, FILE_BYTES_MAX)).await.map_err(|error| {
                let code = if error.kind() == std::io::ErrorKind::FileTooLarge {
                    Code::TooLarge
                } else {
                    Code::UnreadableSource
                };
                Error::new(
                    code,
                    error.to_string(),
                    "Give the full path of a folder, or of a regular file of up to 100 MiB.",
                )
            })?;
        extract(format, bytes).await
    }

    /// Each file is a source of its own, so a folder that was cut short can be added again to finish it.
    async fn folder(&mut self, root: PathBuf, glob: Option<&str>, counts: &mut AddedFolder) -> Result<(Source, bool)> {
        let path = root.clone();
        let glob = glob.map(str::to_owned);
        let shown = root.display().to_string();
        let listed = self.base.blocking(move |base| list_folder(&base.home, &path, glob.as_deref())).await;
        let listed = listed.map_err(|error| {
            Error::new(Code::UnreadableSource, format!("{shown}: {error}"), "Check the folder and the glob.")
        })?;
        let mut first = None;
        for name in &listed.files {
            let extracted = match self.read(&root.join(name)).await {
                Ok(extracted) => extracted,
                Err(error) => {
                    counts.skipped.push(format!("{name}: {}", error.0.error));
                    continue;
                }
            };
            let added = self.add(name, Some(root.join(name).display().to_string()), extracted).await;
            let (source, is_duplicate) = added
                .map_err(|error| about(&format!("{name}, after {} files were added", counts.added_count), error))?;
            *if is_duplicate { &mut counts.duplicate_count } else { &mut counts.added_count } += 1;
            first.get_or_insert(source);
        }
        counts.skipped_count = counts.skipped.len() + listed.skipped.len();
        counts.skipped.extend(listed.skipped.iter().take(LISTED_MAX).map(|(path, why)| format!("{path}: {why}")));
        counts.skipped.truncate(LISTED_MAX);
        let none = || {
            Error::new(
                Code::UnreadableSource,
                format!("{shown} has no file that can be added. {}", text::list(counts.skipped.iter().take(5))),
                "Check the folder and the glob.",
            )
        };
        Ok((first.ok_or_else(none)?, counts.added_count == 0))
    }

    async fn add(&mut self, title: &str, origin: Option<String>, extracted: Extracted) -> Result<(Source, bool)> {
        let title = clip(title.trim(), TITLE_CHARS_MAX);
        let store = self.store.take();
        let collection = self.collection.clone();
        let prepared = self.base.blocking(move |base| {
            let mut store = store.map_or_else(|| base.store(true), Ok)?;
            let collection = collection
                .map_or_else(|| store.create(DEFAULT_COLLECTION, "", None).map(|(collection, _)| collection), Ok)?;
            let chunks = chunks(&extracted.text, extracted.has_headings);
            let new = NewSource {
                title,
                origin,
                identity: NewSource::identity_of(&extracted.text),
                chunks,
                vectors: Vec::new(),
            };
            Result::Ok((store.duplicate(&collection, new.identity)?, store, collection, new))
        });
        let (existing, mut store, collection, mut new) = prepared.await?;
        self.collection = Some(collection.clone());
        if let Some(embedder) = self.embedder.as_mut().filter(|_| existing.is_none()) {
            let texts: Vec<String> = new
                .chunks
                .iter()
                .map(|chunk| {
                    format!("{}\n{}", if chunk.heading.is_empty() { &new.title } else { &chunk.heading }, chunk.text)
                })
                .collect();
            new.vectors = embedder.embed(&texts).await?;
        }
        let (added, store) = blocking(move || {
            (existing.map_or_else(|| store.add(&collection, &new), |source| Ok((source, true))), store)
        })
        .await;
        self.store = Some(store);
        added
    }
}
