//! Adding pasted text, a file, a folder or a URL to a collection.

use std::path::PathBuf;
use std::sync::Arc;

use atlas_core::money::NanoUsd;
use atlas_core::problem::Code;
use atlas_core::text::{clip, non_blank};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KnowledgeBase;
use super::intake::{AddedFolder, Change, Intake, about, origin_of};
use crate::blocking::{OffThread, blocking};
use crate::config::{Config, Home};
use crate::documents::Format;
use crate::error::{Error, Result};
use crate::knowledge::Source;
use crate::knowledge::extract::extract;
use crate::knowledge::fetch::{Fetched, fetch};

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
    /// A file or a folder: text, Markdown, source code, HTML, CSV, JSON, PDF, docx, pptx or xlsx. Adding a path again replaces its text.
    pub file_path: Option<PathBuf>,
    /// A public http or https address.
    pub url: Option<String>,
    /// For a folder: take only the files whose path in it matches, such as `*.md`.
    pub glob: Option<String>,
    /// For a folder: also remove the sources whose files have gone from it. Only the owner can ask for that.
    #[serde(skip)]
    pub removes_missing: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Added {
    /// For a folder, of its first file.
    #[serde(flatten)]
    pub source: Source,
    /// The collection had this text already, and this is that source. For a folder: it had every file.
    pub duplicate: bool,
    /// The parts that could not be read, such as scanned pages. Only the first 50.
    pub warnings: Vec<String>,
    /// What embedding it cost. Null if that is unknown.
    pub cost_usd: Option<f64>,
    #[serde(flatten)]
    pub folder: Option<AddedFolder>,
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
        let mut intake = Intake::new(self, collection, embedder);

        let kind = non_blank(&args.kind).map(|kind| kind.trim().to_lowercase());
        let title = non_blank(&args.title);
        let path = args
            .file_path
            .as_deref()
            .filter(|path| !path.as_os_str().is_empty())
            .map(|path| Home::resolve(&self.base_dir, path).unwrap_or_else(|_| path.to_owned()));
        let mut folder = None;
        let glob = non_blank(&args.glob);
        let (source, change) =
            match (kind.as_deref(), args.text.as_deref().filter(|text| !text.is_empty()), path, non_blank(&args.url)) {
                (None | Some("file" | "folder"), None, Some(path), None) if path.is_dir() => {
                    intake.folder(path, glob, args.removes_missing, folder.insert(AddedFolder::default())).await?
                }
                _ if args.removes_missing => {
                    return Err(Error::argument("that is not a folder", "Give a folder that exists."));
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
                    intake.add(title.unwrap_or(&name), Some(origin_of(&path)), extracted).await?
                }
                (None | Some("paste" | "text"), Some(text), None, None) => {
                    let extracted =
                        extract(Format::Markdown, None, text.as_bytes()).map_err(|fault| about("the text", fault))?;
                    let first_line = clip(
                        extracted.text.trim().lines().next().unwrap_or_default().trim_start_matches('#').trim(),
                        80,
                    );
                    intake.add(title.unwrap_or(&first_line), None, extracted).await?
                }
                (None | Some("url"), None, None, Some(url)) => {
                    let allowed = Config::load(&self.home)?.settings.allowed_private_hosts;
                    let Fetched { format, encoding, bytes } = fetch(url, &allowed).await?;
                    let extracted =
                        blocking(move || extract(format, encoding, &bytes)).await.map_err(|fault| about(url, fault))?;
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
            duplicate: change == Change::None,
            warnings: intake.warnings,
            folder,
            cost_usd: intake.embedder.map_or(Some(NanoUsd::ZERO), |embedder| embedder.cost).map(NanoUsd::usd),
        })
    }
}
