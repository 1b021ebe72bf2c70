//! Saved workflows, and the examples built into the binary.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::text::{self, non_blank, quote};
use atlas_core::workflow::{self, MetaKind, SOURCE_BYTES_MAX, Workflow, is_id};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::script_draft::heading;
use super::source::SourceText;
use super::{Planner, advice};
use crate::error::{Error, Result};
use crate::store::AtPath;

#[derive(rust_embed::Embed)]
#[folder = "workflows/"]
struct Examples;

/// A workflow file's bytes. `path` is `None` for a built-in example.
pub struct WorkflowFile {
    pub bytes: Vec<u8>,
    pub path: Option<PathBuf>,
    pub is_script: bool,
}

impl WorkflowFile {
    pub fn text(&self) -> Result<String> {
        let path = self.path.clone().unwrap_or_default();
        text::decode_or_explain(&self.bytes).map_err(|error| unreadable(&path, &error))
    }
}

fn unreadable(path: &std::path::Path, error: &io::Error) -> Error {
    Error::new(Code::InvalidWorkflow, format!("{}: {error}", path.display()), "Fix the file, then try again.")
}

#[derive(Deserialize, JsonSchema)]
pub struct SaveArgs {
    /// The name to save under: ASCII letters, digits, `_`, `.` and `-`.
    pub workflow_id: String,
    /// The workflow's text.
    #[serde(default)]
    pub yaml: String,
    /// A script's text, in place of `yaml`.
    pub script: Option<String>,
    /// To replace a saved workflow: its current `file_sha256`, from atlas_validate_workflow.
    pub expected_sha256: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Saved {
    pub saved: bool,
    pub created: bool,
    pub workflow_id: String,
    pub path: String,
    pub file_sha256: Digest,
    pub spec_fingerprint: Digest,
    pub warnings: Vec<String>,
    pub next: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct DeleteArgs {
    /// The saved workflow to delete.
    pub workflow_id: String,
    /// Its current `file_sha256`, from atlas_validate_workflow.
    pub expected_sha256: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    pub deleted: bool,
    pub workflow_id: String,
    pub path: String,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct WorkflowList {
    pub workflows: Vec<WorkflowEntry>,
    pub next: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct WorkflowEntry {
    pub id: String,
    pub name: String,
    pub valid: bool,
    pub description: String,
    pub built_in: bool,
    /// Run it with atlas_run_script and script_id.
    pub is_script: bool,
    pub file_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Planner {
    fn workflow_path(&self, id: &str, is_script: bool) -> Result<PathBuf> {
        if id.is_empty()
            || id.len() > 200
            || id.contains("..")
            || !id.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err(bad_id(id));
        }
        Ok(self.home.workflows_dir().join(file_name(id, is_script)))
    }

    fn saved_workflow(&self, id: &str, is_script: bool) -> Result<Option<WorkflowFile>> {
        let path = self.workflow_path(id, is_script)?;
        match File::open(&path).and_then(|file| text::read_limited(file, SOURCE_BYTES_MAX)) {
            Ok(bytes) => Ok(Some(WorkflowFile { bytes, path: Some(path), is_script })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unreadable(&path, &error)),
        }
    }

    /// A saved workflow hides the example of the same id.
    pub fn workflow_file(&self, id: &str) -> Result<WorkflowFile> {
        let example = |is_script| {
            Examples::get(&file_name(id, is_script)).map(|file| WorkflowFile {
                bytes: file.data.into_owned(),
                path: None,
                is_script,
            })
        };
        let saved =
            self.saved_workflow(id, false)?.map_or_else(|| self.saved_workflow(id, true), |file| Ok(Some(file)))?;
        saved.or_else(|| example(false)).or_else(|| example(true)).ok_or_else(|| {
            let misnamed = self.home.workflows_dir().join(format!("{id}.yml"));
            let next = if misnamed.exists() {
                format!("Rename {} to end in .yaml.", misnamed.display())
            } else {
                text::suggest(id, self.workflow_ids())
            };
            Error::new(Code::WorkflowNotFound, format!("there is no workflow {}", quote(id)), next)
        })
    }

    fn workflow_ids(&self) -> BTreeSet<String> {
        let saved = std::fs::read_dir(self.home.workflows_dir()).into_iter().flatten().flatten();
        let names =
            saved.filter_map(|entry| entry.file_name().into_string().ok()).chain(Examples::iter().map(String::from));
        names
            .filter(|name| !name.starts_with('.'))
            .filter_map(|name| name.strip_suffix(".yaml").or(name.strip_suffix(".js")).map(str::to_owned))
            .collect()
    }

    pub fn list_workflows(&self) -> WorkflowList {
        let describe = |id: String| {
            let mut entry = WorkflowEntry { name: id.clone(), id, ..WorkflowEntry::default() };
            let checked = self.workflow_file(&entry.id).and_then(|file| {
                entry.built_in = file.path.is_none();
                entry.file_sha256 = Some(Digest::of(&file.bytes));
                entry.is_script = file.is_script;
                if file.is_script {
                    return heading(&file.text()?);
                }
                let validation = workflow::validate(&file.text()?);
                validation
                    .checked
                    .map(|checked| checked.workflow)
                    .ok_or_else(|| Error::invalid_workflow(validation.problems))
            });
            match checked {
                Ok(workflow) => WorkflowEntry {
                    valid: true,
                    description: text::clip(&workflow.description, 300),
                    name: workflow.name,
                    ..entry
                },
                Err(error) => WorkflowEntry { error: Some(error.0.error), ..entry },
            }
        };
        let next = "atlas_validate_workflow with a workflow_id returns its text; atlas_dry_run_workflow previews it.";
        WorkflowList { workflows: self.workflow_ids().into_iter().map(describe).collect(), next: next.to_owned() }
    }

    /// Returns whether `id` is new. Saving the same text again needs no hash.
    pub(super) fn check_save(
        &self,
        id: &str,
        text: &str,
        is_script: bool,
        expected_sha256: Option<&str>,
    ) -> Result<bool> {
        if !is_id(id) || !id.contains(|c: char| c.is_ascii_alphabetic()) {
            return Err(bad_id(id));
        }
        if self.saved_workflow(id, !is_script)?.is_some() {
            let message = format!("a {} is saved as `{id}`", if is_script { "graph" } else { "script" });
            return Err(Error::new(Code::WorkflowExists, message, "Choose another id, or delete that one."));
        }
        let Some(current) = self.saved_workflow(id, is_script)? else {
            // A hash for a file that is not there was either an example's, or is stale.
            return expected_sha256
                .map_or(Ok(()), |expected| check_hash(id, &self.workflow_file(id)?, expected))
                .map(|()| true);
        };
        match expected_sha256 {
            Some(expected) => check_hash(id, &current, expected).map(|()| false),
            None if current.bytes == with_final_newline(text).as_bytes() => Ok(false),
            None => {
                let next =
                    "Choose another id, or replace it by saving with its current hash as expected_sha256 (--expect).";
                let hash = Digest::of(&current.bytes).to_string();
                let message = format!("a different workflow is saved as `{id}`, with the hash {hash}");
                Err(Error::new(Code::WorkflowExists, message, next).with("current_sha256", hash))
            }
        }
    }

    pub fn save_workflow(&self, args: &SaveArgs) -> Result<Saved> {
        self.write_workflow(args).map_err(|error| error.with("saved", false))
    }

    fn write_workflow(&self, args: &SaveArgs) -> Result<Saved> {
        let id = args.workflow_id.trim();
        let script = non_blank(&args.script);
        if script.is_some() != args.yaml.trim().is_empty() {
            return Err(Error::argument(
                "give either `yaml` or `script`",
                "A graph is `yaml`, and JavaScript is `script`.",
            ));
        }
        let is_script = script.is_some();
        let text = with_final_newline(script.unwrap_or(&args.yaml));
        let (workflow, warnings) =
            if is_script { (heading(&text)?, Vec::new()) } else { self.graph_to_save(id, &text)? };
        let folder = self.home.workflows_dir();
        let path = self.workflow_path(id, is_script)?;
        let _only_editor = self.lock_library()?;
        let created = self.check_save(id, &text, is_script, non_blank(&args.expected_sha256))?;
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_data()?;
            file.persist(&path)?;
            crate::platform::sync_folder(&folder)
        };
        write().at(&path)?;
        let preview = if is_script {
            "atlas_run_script, dry_run and script_id"
        } else {
            "atlas_dry_run_workflow and workflow_id"
        };
        Ok(Saved {
            saved: true,
            created,
            workflow_id: id.to_owned(),
            path: path.display().to_string(),
            file_sha256: Digest::of(&text),
            spec_fingerprint: workflow.fingerprint(),
            warnings,
            next: format!("Preview it with {preview} `{id}`."),
        })
    }

    /// With its warnings.
    fn graph_to_save(&self, id: &str, yaml: &str) -> Result<(Workflow, Vec<String>)> {
        let source = SourceText {
            text: yaml.to_owned(),
            is_script: false,
            id: Some(id.to_owned()),
            file_sha256: None,
            base_dir: self.base_dir.clone(),
        };
        let (validation, _) = self.validate_whole(&source, true);
        let Some(checked) = validation.checked else { return Err(Error::invalid_workflow(validation.problems)) };
        let mut warnings: Vec<String> = validation.problems.iter().map(advice::sentence).collect();
        warnings.extend(advice::one_vendor(&checked));
        if checked.workflow.meta.as_ref().is_some_and(|meta| meta.kind == MetaKind::Example) {
            warnings.push("meta.kind is `example`; use `custom` for a workflow of your own.".to_owned());
        }
        Ok((checked.workflow, warnings))
    }

    pub fn delete_workflow(&self, args: &DeleteArgs) -> Result<Deleted> {
        let id = args.workflow_id.trim();
        let _only_editor = self.lock_library()?;
        let file = self.workflow_file(id)?;
        let Some(path) = &file.path else {
            return Err(Error::argument(
                format!("`{id}` is built in, and cannot be deleted"),
                "Saving a workflow under that id hides it.",
            ));
        };
        check_hash(id, &file, &args.expected_sha256)?;
        std::fs::remove_file(path).at(path)?;
        let next = "Its runs keep their own copy of it.".to_owned();
        Ok(Deleted { deleted: true, workflow_id: id.to_owned(), path: path.display().to_string(), next })
    }

    /// Several servers share one home, so comparing a hash and writing must be one act.
    fn lock_library(&self) -> Result<File> {
        let folder = self.home.workflows_dir();
        let take = || {
            std::fs::create_dir_all(&folder)?;
            let file = File::create(self.home.root().join(".workflows.lock"))?;
            file.lock().map(|()| file)
        };
        Ok(take().at(&folder)?)
    }
}

fn file_name(id: &str, is_script: bool) -> String {
    format!("{id}.{}", if is_script { "js" } else { "yaml" })
}

fn with_final_newline(yaml: &str) -> String {
    if yaml.ends_with('\n') { yaml.to_owned() } else { format!("{yaml}\n") }
}

fn bad_id(id: &str) -> Error {
    let next = "Use ASCII letters, digits, `_`, `.` and `-`, with at least one letter and no `..`; not a Windows device name such as `con`.";
    Error::argument(format!("{} cannot be a workflow's id", quote(id)), next)
}

fn check_hash(id: &str, file: &WorkflowFile, expected: &str) -> Result<()> {
    let current = Digest::of(&file.bytes);
    if expected.trim().parse() == Ok(current) {
        return Ok(());
    }
    let next = "Read it again with atlas_validate_workflow, and decide from what it says now.";
    Err(Error::new(Code::StaleHash, format!("`{id}` does not have the expected hash"), next)
        .with("current_sha256", current.to_string()))
}
