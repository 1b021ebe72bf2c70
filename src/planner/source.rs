//! Finding the text that a request names.

use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::text::non_blank;

use super::Planner;
use super::request::Language;
use crate::error::{Error, Result};

pub(super) struct SourceText {
    pub text: String,
    pub is_script: bool,
    /// These two are present if it came by id.
    pub id: Option<String>,
    pub file_sha256: Option<Digest>,
    /// What its folders are relative to. A built-in example's are in the home.
    pub base_dir: PathBuf,
}

impl Planner {
    /// The text that a request names.
    pub(super) fn workflow_source(
        &self,
        inline: Option<&str>,
        id: &Option<String>,
        language: Language,
    ) -> Result<Option<SourceText>> {
        match (inline, non_blank(id)) {
            (None, Some(id)) => self.saved_source(id.trim(), &self.base_dir).map(Some),
            (yaml, _) => Ok(yaml.map(|yaml| SourceText {
                text: yaml.to_owned(),
                is_script: language == Language::Script,
                id: None,
                file_sha256: None,
                base_dir: self.base_dir.clone(),
            })),
        }
    }

    pub(super) fn saved_source(&self, id: &str, base_dir: &Path) -> Result<SourceText> {
        let file = self.workflow_file(id)?;
        let base_dir = if file.path.is_none() { self.home.root() } else { base_dir };
        Ok(SourceText {
            text: file.text()?,
            is_script: file.is_script,
            id: Some(id.to_owned()),
            file_sha256: Some(Digest::of(&file.bytes)),
            base_dir: base_dir.to_owned(),
        })
    }
}

pub(super) fn no_workflow() -> Error {
    Error::argument("no workflow was given", "Give its text as `yaml`, or a `workflow_id` from atlas_list_workflows.")
}
