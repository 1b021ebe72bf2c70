//! `atlas run`, and showing a run while this process carries it.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use atlas_core::problem::Code;
use atlas_core::run::{RunState, Status};
use atlas_core::text;
use atlas_core::workflow::{Overrides, SOURCE_BYTES_MAX};
use serde_json::Value;

use super::args::{Out, Run, Setting};
use super::progress::Progress;
use super::{Exit, Front, snippets, terminal, views};
use crate::approval::Approvals;
use crate::blocking::OffThread;
use crate::engine::{Activities, LAST_RUN};
use crate::error::{Error, Result};
use crate::export::{Caller, ExportArgs};
use crate::planner::{Attachment, Language, PlanArgs, TASK_BYTES_MAX, ValidateArgs};
use crate::platform;
use crate::service::{GetArgs, OnProgress, RunArgs, RunResult, Until};
use crate::views::Summary;

pub const DECIDE_ELSEWHERE: &str = "decide with `atlas approvals`";
pub const FOR_EVER: Option<f64> = Some(Duration::MAX.as_secs_f64());

/// A person at a terminal can answer a gate; a script is told of it by the exit code.
pub(super) fn until() -> Until {
    if io::stderr().is_terminal() { Until::End } else { Until::Rest }
}

/// A workflow as the command line names it.
pub struct Named {
    pub name: String,
    pub text: String,
    pub is_file: bool,
    pub is_script: bool,
}

impl Named {
    /// The arguments that name it to the service.
    pub fn arguments(&self) -> ValidateArgs {
        let language = if self.is_script { Language::Script } else { Language::Yaml };
        let (yaml, workflow_id) =
            if self.is_file { (Some(self.text.clone()), None) } else { (None, Some(self.name.clone())) };
        ValidateArgs { yaml, workflow_id, language, ..ValidateArgs::default() }
    }
}

impl Front {
    pub(super) fn named_workflow(&self, name: &str) -> Result<Named> {
        let path = Path::new(name);
        let extension = path.extension().and_then(|extension| extension.to_str()).map(str::to_lowercase);
        let is_file = path.is_file()
            || path.components().count() > 1
            || matches!(extension.as_deref(), Some("yaml" | "yml" | "js" | "mjs"));
        let (text, is_script) = if is_file {
            let unreadable = |error: io::Error| {
                let next = match error.kind() {
                    io::ErrorKind::FileTooLarge => "Move long texts into files, and pass those with --attach.",
                    io::ErrorKind::InvalidData => "Save it again, then retry.",
                    _ => "Give a workflow's file, or an id from `atlas workflows`.",
                };
                Error::new(Code::InvalidWorkflow, format!("cannot read {name}: {error}"), next)
            };
            (
                platform::read_text_file(path, SOURCE_BYTES_MAX).map_err(unreadable)?,
                matches!(extension.as_deref(), Some("js" | "mjs")),
            )
        } else {
            self.service.planner.workflow_file(name).and_then(|file| Ok((file.text()?, file.is_script)))?
        };
        if text.trim().is_empty() {
            return Err(Error::new(
                Code::InvalidWorkflow,
                format!("{name} is empty"),
                "`atlas workflows pros-and-cons` prints an example to start from.",
            ));
        }
        Ok(Named { name: name.to_owned(), text, is_file, is_script })
    }

    /// Shows a workflow's problems against its text. Returns whether it is valid.
    pub(super) fn show_problems(&self, named: &Named) -> bool {
        let Ok(mut result) = self.service.planner.validate(&named.arguments()) else {
            return true;
        };
        // The run may override the folder, and says so itself if it does not.
        result.problems.retain(|problem| problem.code != Code::MissingWorkdir);
        snippets::show(&result.problems, &named.name, &named.text);
        result.valid
    }

    /// Where nobody is watching, as under cron, the owner is told of a run that cannot start.
    pub(super) async fn run(&self, run: Run) -> Result<Exit> {
        let is_watched = run.dry_run || run.rehearse || io::IsTerminal::is_terminal(&io::stderr());
        let name = run.workflow.clone().unwrap_or_else(|| "a workflow".to_owned());
        let exit = self.start(run).await;
        let refusal = match &exit {
            Ok(Exit::InvalidInput) => Some(Code::InvalidWorkflow),
            Err(error) if !self.service.notifier.has_watched() => Some(error.0.code),
            _ => None,
        };
        if let Some(code) = refusal.filter(|_| !is_watched) {
            crate::notify::deliver_refusal(&self.service.planner.home, &name, code).await;
        }
        exit
    }

    async fn start(&self, run: Run) -> Result<Exit> {
        let named = run.workflow.as_deref().map(|name| self.named_workflow(name)).transpose()?;
        if !self.json && named.as_ref().is_some_and(|named| !self.show_problems(named)) {
            return Ok(Exit::InvalidInput);
        }
        let is_strict = run.strict;
        let rehearses = run.rehearse;
        let dry_run = run.dry_run || rehearses;
        let out = self.checked_out(&run.out)?;
        let plan = plan_args(run, named.as_ref())?;
        if dry_run {
            self.print(&self.service.dry_run(plan, rehearses).await?, views::dry_run)?;
            return Ok(Exit::Done);
        }
        let args = RunArgs { plan, wait_s: FOR_EVER, new_run: true, until: until(), ..RunArgs::default() };
        self.carry(is_strict, out, async |on_progress| match self.service.run(args, on_progress).await? {
            RunResult::Summary(summary) => Ok(*summary),
            RunResult::Preview(_) | RunResult::ScriptPreview(_) | RunResult::Starting(_) => {
                Err(Error::argument("the run was not waited for", "Find it with `atlas runs`."))
            }
        })
        .await
    }

    /// A path that cannot be written is refused before anything is spent.
    pub(super) fn checked_out(&self, out: &Out) -> Result<Option<(PathBuf, Caller)>> {
        let Some(path) = &out.path else { return Ok(None) };
        let caller = Caller::Owner { overwrites: out.overwrite };
        self.service.destination(path, caller)?;
        Ok(Some((path.clone(), caller)))
    }

    /// The page may have taken other runs' decisions too, and should get to show how this one ended.
    async fn linger_for_page(&self) {
        let linger = async {
            tokio::time::sleep(Duration::from_millis(1500)).await;
            self.service.engine.idle().await;
        };
        if let Ok(stop) = platform::stop_signal() {
            tokio::select! {
                () = linger => {}
                () = stop => drop(self.service.engine.interrupt_all().await),
            }
        }
    }

    /// Shows a run of this process until it stops. Ctrl-C stops it in a state that can be resumed.
    pub(super) async fn carry(
        &self,
        is_strict: bool,
        out: Option<(PathBuf, Caller)>,
        work: impl AsyncFnOnce(OnProgress<'_>) -> Result<Summary>,
    ) -> Result<Exit> {
        let stop = platform::stop_signal()?;
        let mut progress = Progress::new(self.service.engine.runs.clone());
        let page = (until() == Until::End).then(|| Approvals::install(&self.service, "atlas run"));
        let mut on_progress = |state: &RunState, activities: &Activities| {
            progress.update(state, activities);
            progress.tell_gates(state, |gate_id| {
                let url = self.service.views.page.approval_url(&state.header.run_id, gate_id);
                match &page {
                    Some(page) if page.has_browser() || platform::has_desktop() => format!("decide at {url}"),
                    Some(_) => format!("pair a browser with `atlas approvals --link`, then decide at {url}"),
                    None => DECIDE_ELSEWHERE.to_owned(),
                }
            });
        };
        let finished = tokio::select! {
            summary = work(&mut on_progress) => Some(summary),
            () = stop => None,
        };
        progress.clear();
        if page.is_some() && finished.is_some() && progress.has_told_gates() {
            self.linger_for_page().await;
        }
        let (summary, was_stopped) = match finished {
            Some(summary) => (summary?, false),
            None => {
                let Some(run_id) = progress.run_id.or(self.service.engine.interrupt_all().await.pop()) else {
                    return Ok(Exit::Interrupted);
                };
                (
                    self.service
                        .get_run(GetArgs { run_id: run_id.into(), ..GetArgs::default() }, &mut |_, _| {})
                        .await?,
                    true,
                )
            }
        };
        if self.json {
            terminal::json(&summary)?;
        } else {
            terminal::note(&views::verdict(&summary));
        }
        match out {
            Some((path, caller)) => {
                if !self.write_out(&summary, path, caller).await {
                    return Ok(Exit::Failed);
                }
            }
            None if self.json => {}
            None => print_outputs(self.service.views.final_outputs(summary.run_id.as_str())?)?,
        }
        Ok(exit_of(&summary, is_strict, was_stopped))
    }

    /// Exports a run that is done, or says how to later. Returns false if the export failed.
    async fn write_out(&self, summary: &Summary, path: PathBuf, caller: Caller) -> bool {
        let (run_id, shown) = (&summary.run_id, path.display().to_string());
        let later = format!("`atlas export {run_id} [NODE] --to {shown}` writes it once it can be.");
        if summary.status == Status::Interrupted {
            terminal::note(&format!("Not written: `atlas resume {run_id} --out {shown}` goes on, and writes it."));
            return true;
        }
        if summary.status != Status::Done {
            terminal::note(&format!("Not written: {later}"));
            return true;
        }
        let args = ExportArgs { run_id: run_id.to_string(), node: None, path };
        let exported = self.service.blocking(move |service| service.export(&args, caller)).await;
        terminal::note(&match &exported {
            Ok(exported) => views::exported(exported),
            Err(error) => format!("Not written: {}. {} {later}", error.0.error, error.0.next),
        });
        exported.is_ok()
    }
}

pub(super) fn exit_of(summary: &Summary, is_strict: bool, was_stopped: bool) -> Exit {
    match summary.status {
        Status::Done if is_strict && summary.partial => Exit::Partial,
        Status::Done => Exit::Done,
        Status::Cancelled => Exit::Cancelled,
        Status::Interrupted if was_stopped => Exit::Interrupted,
        Status::Paused => Exit::Paused,
        Status::Failed | Status::Interrupted | Status::Running => Exit::Failed,
    }
}

/// One output stands alone, so that it can be piped. Several get headings.
fn print_outputs(outputs: Vec<(String, Vec<u8>)>) -> io::Result<()> {
    let mut text = Vec::new();
    for (node, output) in &outputs {
        if outputs.len() > 1 {
            text.extend(format!("{}## {node}\n\n", if text.is_empty() { "" } else { "\n" }).bytes());
        }
        text.extend(output);
        text.extend((!output.ends_with(b"\n")).then_some(b'\n'));
    }
    if text.is_empty() { Ok(()) } else { terminal::artifact(&text) }
}

fn plan_args(run: Run, named: Option<&Named>) -> Result<PlanArgs> {
    let task = match run.task.as_deref() {
        Some("-") => Some(text::read_text(io::stdin(), TASK_BYTES_MAX).map_err(|error| {
            Error::argument(
                format!("cannot read the task from standard input: {error}"),
                "Pass large or binary input with --attach.",
            )
        })?),
        _ => run.task,
    };
    for (flag, values) in [("--glob", &run.glob), ("--sheet", &run.sheet), ("--encoding", &run.encoding)] {
        if let Some((name, _)) = values.iter().find(|(name, _)| run.attach.iter().all(|(attached, _)| attached != name))
        {
            let message = format!("{flag} names {}, which is not attached", text::quote(name));
            return Err(Error::argument(message, format!("Add --attach {name}=PATH.")));
        }
    }
    let value_for = |values: &[(String, String)], name: &str| {
        values.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.clone())
    };
    let attachments = run.attach.iter().map(|(name, path)| Attachment {
        name: name.clone(),
        path: Some(path.into()),
        glob: value_for(&run.glob, name),
        sheet: value_for(&run.sheet, name),
        encoding: value_for(&run.encoding, name),
        ..Attachment::default()
    });
    let ValidateArgs { yaml, workflow_id, language, .. } =
        named.map_or(ValidateArgs { language: Language::Either, ..ValidateArgs::default() }, Named::arguments);
    Ok(PlanArgs {
        script: None,
        task,
        workflow_id,
        yaml,
        model: run.model,
        node_overrides: Some(overrides(run.set)),
        attachments: Some(attachments.collect::<Vec<_>>()).filter(|list| !list.is_empty()),
        inputs: Some(run.input.into_iter().map(|(name, value)| (name, value.into())).collect()),
        max_cost_usd: run.max_cost,
        patience_s: run.patience,
        reuse_from: run.reuse.then(|| LAST_RUN.to_owned()).or(run.reuse_from),
        sample: run.sample,
        economy: run.economy.then_some(true),
        rereads_attachments: false,
        rerun: Some(run.rerun),
        expected_execution_sha256: run.expect,
        persist_as: run.persist_as,
        language,
    })
}

/// At each comma that is not within a pattern's `{a,b}`.
fn split_globs(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    })
}

/// Values stay text: the workflow reader gives each field its type.
fn overrides(settings: Vec<Setting>) -> Overrides {
    let mut overrides = Overrides::new();
    for Setting { node, field, value } in settings {
        let value = match field.as_str() {
            _ if value.is_empty() => Value::Null,
            "fallback" => value
                .trim_matches(['[', ']'])
                .split(',')
                .map(|model| model.trim().trim_matches('"'))
                .filter(|model| !model.is_empty())
                .collect(),
            "run" | "include" | "env" if let Ok(json @ (Value::Array(_) | Value::Object(_))) = value.parse() => json,
            "include" => split_globs(&value).collect(),
            "env" if let Some((name, text)) = value.split_once('=') => {
                let earlier = overrides.get(&node).and_then(|fields| fields["env"].as_object());
                let mut variables = earlier.cloned().unwrap_or_default();
                variables.insert(name.to_owned(), text.into());
                variables.into()
            }
            _ => value.into(),
        };
        overrides.entry(node).or_insert_with(|| serde_json::json!({}))[field] = value;
    }
    overrides
}
