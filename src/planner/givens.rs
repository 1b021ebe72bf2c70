//! What a run starts with: its task, inputs, attachments and imports.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::text::{self, MIB, non_blank, quote};
use atlas_core::workflow::{AttachedPath, Checked, Given, GivenKind, TASK, conform};
use serde_json::Value;

use super::Planner;
use super::attachments::{Attached, Attachment, Whence};
use super::request::PlanArgs;
use super::reuse::{SourceRun, Sources};
use crate::documents::DocumentCache;
use crate::error::{Error, Result};

pub const TASK_BYTES_MAX: usize = MIB;
const INPUT_BYTES_MAX: usize = 16 * MIB;

#[derive(Default)]
pub struct Givens {
    pub by_name: BTreeMap<String, Given>,
    pub artifacts: HashMap<Digest, Vec<u8>>,
    /// Images, which are left on disk.
    pub files: BTreeMap<Digest, PathBuf>,
    /// A run does not record this.
    pub whence: BTreeMap<String, Whence>,
    pub attached: BTreeMap<String, AttachedPath>,
    pub warnings: Vec<String>,
}

impl Givens {
    pub fn store(&mut self, bytes: Vec<u8>) -> Digest {
        let digest = Digest::of(&bytes);
        self.artifacts.insert(digest, bytes);
        digest
    }

    fn add(&mut self, name: &str, bytes: Vec<u8>) -> &mut Given {
        let given = Given { bytes: bytes.len() as u64, sha256: self.store(bytes), ..Given::default() };
        self.by_name.entry(name.to_owned()).insert_entry(given).into_mut()
    }

    fn inherit(&mut self, earlier: &SourceRun, is_wanted: impl Fn(&str, &Given) -> bool) -> Result<()> {
        for (name, given) in earlier
            .graph
            .plan
            .given
            .iter()
            .filter(|(name, given)| given.imported_from.is_none() && is_wanted(name, given))
        {
            let artifacts = earlier.folder.artifacts();
            for digest in given.forms() {
                self.artifacts.insert(digest, artifacts.read(digest)?);
            }
            self.files.extend(given.images.iter().map(|image| (*image, artifacts.path(*image))));
            self.by_name.insert(name.clone(), given.clone());
            self.attached
                .extend(earlier.graph.plan.origin.attached.get(name).map(|source| (name.clone(), source.clone())));
        }
        Ok(())
    }

    /// A table that is declared as an array is its rows, for every node.
    fn attach(&mut self, mut attached: Attached, declared: &BTreeMap<String, Value>, cache: &DocumentCache) {
        let name = attached.name;
        if declared.get(&name).is_some_and(|schema| schema["type"] == "array")
            && let Some(rows) = attached.rows.take()
        {
            let text = std::mem::replace(&mut attached.bytes, rows.into_bytes());
            attached.original.get_or_insert(text);
        }
        let original =
            attached.original.map(|bytes| (bytes.len() as u64, self.store(bytes))).map(|(size, digest)| (digest, size));
        let rows = attached.rows.map(|rows| self.store(rows.into_bytes()));
        self.files.extend(attached.images.iter().map(|image| (*image, cache.image_file(*image))));
        let given = self.add(&name, attached.bytes);
        given.summary_only = attached.summary_only;
        given.original = original;
        given.rows = rows;
        given.images = attached.images;
        given.unreadable = attached.unreadable;
        self.attached.extend(attached.whence.as_ref().map(|whence| (name.clone(), whence.source.clone())));
        self.whence.extend(attached.whence.map(|whence| (name, whence)));
    }

    /// The attachments that came from an earlier run, as they would be given again.
    fn inherited_paths(&self) -> Vec<Attachment> {
        let again = |(name, source): (&String, &AttachedPath)| {
            let is_summarised =
                self.by_name.get(name).is_some_and(|given| given.summary_only && given.unreadable.is_none());
            Attachment::again(name, source.clone(), is_summarised)
        };
        self.attached.iter().map(again).collect()
    }

    /// Holds each declared input to its schema, whether it came as a value, as an attachment or from the earlier run.
    fn add_inputs(&mut self, declared: &BTreeMap<String, Value>, args: &PlanArgs) -> Vec<Problem> {
        let values = args.inputs.clone().unwrap_or_default();
        let invalid = |name: &str, message: String, hint: String| {
            Problem::error(Code::InvalidInput, Path::of("inputs").key(name), message, hint)
        };
        let unknown = values.keys().filter(|name| !declared.contains_key(*name));
        let mut problems: Vec<Problem> = unknown
            .map(|name| {
                invalid(
                    name,
                    format!("the workflow declares no input {}", quote(name)),
                    text::suggest(name, declared.keys()),
                )
            })
            .collect();
        for (name, schema) in declared {
            let held = self
                .by_name
                .get(name)
                .filter(|given| !given.summary_only)
                .and_then(|given| self.artifacts.get(&given.sha256));
            let (value, kind) = match (values.get(name).filter(|value| !value.is_null()), held, schema.get("default")) {
                (Some(_), ..) if args.attachments.iter().flatten().any(|attachment| attachment.name == *name) => {
                    problems.push(invalid(
                        name,
                        format!("`{name}` is given both as an input and as an attachment"),
                        "Leave one out.".to_owned(),
                    ));
                    continue;
                }
                (Some(value), ..) => {
                    (as_typed_list(schema, value).unwrap_or_else(|| value.clone()), Some(GivenKind::Input))
                }
                (None, Some(bytes), _) => (String::from_utf8_lossy(bytes).into(), None),
                (None, None, Some(default)) if !self.by_name.contains_key(name) => {
                    (default.clone(), Some(GivenKind::InputDefault))
                }
                // A missing one is a blocker, so that a dry run can still quote.
                (None, None, _) => continue,
            };
            let is_list_attached = held.is_some_and(|bytes| bytes.trim_ascii_start().starts_with(b"["));
            match (conform(schema, value), kind) {
                (Ok(text), Some(_)) if text.len() > INPUT_BYTES_MAX => problems.push(Problem {
                    code: Code::TooLarge,
                    ..invalid(name, format!("`{name}` is over 16 MiB"), "Attach it as a folder.".to_owned())
                }),
                (Ok(text), Some(_)) => self.add(name, text.into_bytes()).kind = kind,
                (Ok(_), None) => {}
                (Err(_), None) if schema["type"] == "array" && !is_list_attached => problems.push(invalid(
                    name,
                    format!("the input `{name}` must be a list, and what is attached is not one"),
                    "Attach a folder, a JSON array, or a table whose name ends in .csv, .tsv, .xlsx or .jsonl."
                        .to_owned(),
                )),
                (Err(reason), _) => problems.push(invalid(
                    name,
                    format!("the input `{name}` does not meet its schema: {reason}"),
                    format!("Give a value that meets {}.", text::clip(&schema.to_string(), 300)),
                )),
            }
        }
        problems
    }
}

/// `a, b` for a list of texts. Each shell needs JSON quoted in its own way, and Windows' drop the quotes from `["a", "b"]`.
fn as_typed_list(schema: &Value, value: &Value) -> Option<Value> {
    let wants_texts = schema["type"] == "array" && schema["items"]["type"] == "string";
    let typed = value.as_str()?.trim();
    if !wants_texts || typed.is_empty() || serde_json::from_str::<Value>(typed).is_ok() {
        return None;
    }
    let inner = typed.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(typed);
    let is_faulty_json = inner.contains(['"', '[', ']', '{', '}', '\n']) || inner.trim_start().starts_with('\'');
    let texts = inner.split([',', '，']).map(str::trim).filter(|text| !text.is_empty());
    (!is_faulty_json).then(|| texts.collect())
}

impl Planner {
    pub(super) fn gather(
        &self,
        args: &PlanArgs,
        checked: &Checked,
        sources: &Sources,
        earlier: Option<&SourceRun>,
    ) -> Result<Givens> {
        let mut givens = Givens::default();
        let declared = &checked.workflow.inputs;
        if let Some(earlier) = earlier {
            givens.inherit(earlier, |name, given| match given.kind {
                None => name == TASK || args.attachments.is_none(),
                Some(GivenKind::Input) => declared.contains_key(name),
                Some(GivenKind::InputDefault) => false,
            })?;
        }
        match non_blank(&args.task).map(|task| task.trim_start_matches('\u{feff}').trim()) {
            Some(task) if task.len() > TASK_BYTES_MAX => {
                return Err(Error::new(
                    Code::TooLarge,
                    "the task is larger than 1 MiB",
                    "Pass the bulk of it as an attachment.",
                ));
            }
            Some(task) => _ = givens.add(TASK, task.into()),
            None => {}
        }
        let inherited = givens.inherited_paths();
        if !args.rereads_attachments {
            givens
                .warnings
                .extend(Vec::from_iter(inherited.iter().filter_map(|one| self.change_to(one, &givens, checked))));
        } else if args.attachments.is_none() {
            givens.warnings.extend(inherited.iter().filter_map(|one| self.note_if_elsewhere(one)));
        }
        let attachments =
            args.attachments.as_deref().unwrap_or(if args.rereads_attachments { &inherited } else { &[] });
        for attached in self.read_attachments(attachments, checked).map_err(Error::of_problems)? {
            givens.attach(attached, declared, &self.document_cache());
        }
        let problems = givens.add_inputs(declared, args);
        if !problems.is_empty() {
            return Err(Error::of_problems(problems));
        }
        for import in checked.workflow.imports() {
            let (bytes, is_untrusted) = sources.import(&import.run, &import.name)?;
            let imported = givens.add(&import.name.to_string(), bytes);
            imported.imported_from = Some(import.run.clone());
            imported.is_untrusted = is_untrusted;
        }
        // What was inherited and then read again is no longer needed.
        let needed: HashSet<Digest> = givens.by_name.values().flat_map(Given::artifacts).collect();
        givens.artifacts.retain(|digest, _| needed.contains(digest));
        givens.files.retain(|digest, _| needed.contains(digest));
        Ok(givens)
    }

    fn note_if_elsewhere(&self, inherited: &Attachment) -> Option<String> {
        let path = inherited.path.as_ref().filter(|path| !self.is_in_this_folder(path))?;
        Some(format!("`{}` is {}, as in the last run. That is not in this folder.", inherited.name, path.display()))
    }

    /// A warning, if an inherited attachment is no longer what its path holds.
    fn change_to(&self, inherited: &Attachment, givens: &Givens, checked: &Checked) -> Option<String> {
        let Attachment { name, path, .. } = inherited;
        let then = givens.by_name.get(name)?;
        let now = self.read_attachments(std::slice::from_ref(inherited), checked).ok().and_then(|mut read| read.pop());
        let is_same = |now: Attached| {
            let file_then = then.original.map_or(then.sha256, |(digest, _)| digest);
            Digest::of(now.original.as_ref().unwrap_or(&now.bytes)) == file_then
        };
        let path = path.as_ref()?.display();
        let advice = "Attach it again, or use `reuse_from: last` (--reuse), which reads it afresh";
        (!now.is_some_and(is_same))
            .then(|| format!("{path} has changed, and `{name}` is still the earlier run's copy. {advice}."))
    }
}
