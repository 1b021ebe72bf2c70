//! What a run starts with: its task, inputs, attachments and imports.

use std::collections::{BTreeMap, HashMap};

use atlas_core::digest::Digest;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::text::{self, MIB, non_blank, quote};
use atlas_core::workflow::{Checked, Given, GivenKind, TASK, conform};
use serde_json::Value;

use super::Planner;
use super::attachments::Whence;
use super::request::PlanArgs;
use super::reuse::{SourceRun, Sources};
use crate::error::{Error, Result};

pub const TASK_BYTES_MAX: usize = MIB;
const INPUT_BYTES_MAX: usize = 16 * MIB;

#[derive(Default)]
pub struct Givens {
    pub by_name: BTreeMap<String, Given>,
    pub artifacts: HashMap<Digest, Vec<u8>>,
    /// A run does not record this.
    pub whence: BTreeMap<String, Whence>,
}

impl Givens {
    pub fn store(&mut self, bytes: Vec<u8>) -> Digest {
        let digest = Digest::of(&bytes);
        self.artifacts.insert(digest, bytes);
        digest
    }

    fn add(&mut self, name: &str, bytes: Vec<u8>) -> &mut Given {
        let given = Given {
            bytes: bytes.len() as u64,
            sha256: self.store(bytes),
            summary_only: false,
            imported_from: None,
            kind: None,
            is_untrusted: false,
        };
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
            *self.add(name, earlier.folder.artifacts().read(given.sha256)?) = given.clone();
        }
        Ok(())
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
                (Some(value), ..) => (value.clone(), Some(GivenKind::Input)),
                (None, Some(bytes), _) => (String::from_utf8_lossy(bytes).into(), None),
                (None, None, Some(default)) if !self.by_name.contains_key(name) => {
                    (default.clone(), Some(GivenKind::InputDefault))
                }
                // A missing one is a blocker, so that a dry run can still quote.
                (None, None, _) => continue,
            };
            match (conform(schema, value), kind) {
                (Ok(text), Some(_)) if text.len() > INPUT_BYTES_MAX => problems.push(Problem {
                    code: Code::TooLarge,
                    ..invalid(name, format!("`{name}` is over 16 MiB"), "Attach it as a folder.".to_owned())
                }),
                (Ok(text), Some(_)) => self.add(name, text.into_bytes()).kind = kind,
                (Ok(_), None) => {}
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
        for attached in self
            .read_attachments(args.attachments.as_deref().unwrap_or_default(), checked)
            .map_err(Error::of_problems)?
        {
            givens.add(&attached.name, attached.bytes).summary_only = attached.summary_only;
            givens.whence.extend(attached.whence.map(|whence| (attached.name, whence)));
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
        Ok(givens)
    }
}
