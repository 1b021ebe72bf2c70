//! Each command: call the service, and print what it says.

use std::io::Read;
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::RunId;
use atlas_core::run::Status;
use atlas_core::text::{counted, variant_name};
use clap::CommandFactory;

use super::args::{Cli, Command};
use super::progress::Progress;
use super::run::{DECIDE_ELSEWHERE, FOR_EVER};
use super::{Exit, Front, history, terminal, views};
use crate::cluster::prune_store;
use crate::engine::{CancelArgs, Cancelled, Retention};
use crate::error::{Error, Result};
use crate::export::{Caller, ExportArgs};
use crate::mcp::Offer;
use crate::notify::{deliver, deliver_test};
use crate::planner::{DeleteArgs, SaveArgs, ValidateArgs};
use crate::service::{ApplyArgs, GetArgs, Until};
use crate::setup::{doctor, list_models, update_models};
use crate::store::AtPath;
use crate::views::{CompareArgs, CostArgs, ListArgs, ReadArgs, usual_origin};

impl Front {
    pub(super) async fn execute(&self, command: Command) -> Result<Exit> {
        let service = &self.service;
        match command {
            Command::Run(run) => return self.run(*run).await,
            Command::Resume(resume) => return self.resume(resume).await,
            Command::Mcp { tools, brief, .. } => return self.serve_stdio(Offer { sets: tools, is_brief: brief }).await,
            Command::Notify { test, run, page } => return self.notify(test, run, page).await,
            Command::Logs { run, follow } => self.logs(&run, follow).await?,
            Command::Cost { since, by } => {
                self.print(&service.views.cost(&CostArgs { since, by: Some(by) })?, history::cost)?
            }
            Command::Diff { a, b, limit } => self.print(
                &service.views.compare(&CompareArgs { run_a: a, run_b: b, limit: Some(limit) })?,
                history::comparison,
            )?,
            Command::Kb(command) => self.knowledge(command).await?,
            Command::Serve { host, port } => return self.serve_http(host, port).await,
            Command::Approvals { link, name, port } => return self.serve_approvals(link, name, port).await,
            Command::Validate { workflow, mermaid } => return self.validate(&workflow, mermaid),
            Command::Doctor { probe } => {
                let diagnosis = doctor(service.home(), service.knowledge.accounts.clone(), probe.as_deref()).await?;
                self.print(&diagnosis, views::diagnosis)?;
                return Ok(if diagnosis.ok { Exit::Done } else { Exit::Failed });
            }
            Command::Verify { run } => return self.verify(&run),
            Command::Workflows { id: None } => self.print(&service.planner.list_workflows(), views::workflows)?,
            Command::Workflows { id: Some(id) } if self.json => return self.validate(&id, false),
            Command::Workflows { id: Some(id) } => terminal::artifact(&service.planner.workflow_file(&id)?.bytes)?,
            Command::Models { update: true, from, .. } => {
                self.print(&update_models(service.home(), from.as_deref()).await?, views::updated)?
            }
            Command::Models { filter, .. } => {
                self.print(&list_models(service.home(), filter.as_deref())?, views::models)?
            }
            Command::Runs { status, workflow, since, text, limit, cursor } => {
                let args =
                    ListArgs { limit: Some(limit), cursor, status: status.map(Into::into), workflow, since, text };
                self.print(&service.views.list_runs(&args)?, history::runs)?
            }
            Command::Save { id, workflow, expect } => {
                let named = self.named_workflow(&workflow)?;
                if !self.json && !self.show_problems(&named) {
                    return Ok(Exit::InvalidInput);
                }
                let (yaml, script) =
                    if named.is_script { (String::new(), Some(named.text)) } else { (named.text, None) };
                let saved = service.planner.save_workflow(&SaveArgs {
                    workflow_id: id,
                    yaml,
                    script,
                    expected_sha256: expect,
                })?;
                self.print(&saved, |saved| format!("Saved {} (sha256 {})", saved.path, saved.file_sha256))?;
            }
            Command::Delete { id, expect } => {
                let expected_sha256 = expect.map_or_else(
                    || service.planner.workflow_file(&id).map(|file| Digest::of(file.bytes).to_string()),
                    Ok,
                )?;
                self.print(
                    &service.planner.delete_workflow(&DeleteArgs { workflow_id: id, expected_sha256 })?,
                    |deleted| format!("Deleted {}", deleted.path),
                )?;
            }
            Command::Show { run, node, wait } => {
                let mut progress = Progress::new(service.engine.runs.clone());
                let args = GetArgs { run_id: run, node, wait_s: FOR_EVER.filter(|_| wait), until: Until::End };
                let summary = service
                    .get_run(args, &mut |state, activities| {
                        if wait {
                            progress.update(state, activities);
                            progress.tell_gates(state, |_| DECIDE_ELSEWHERE.to_owned());
                        }
                    })
                    .await;
                progress.clear();
                self.print(&summary?, views::summary)?;
            }
            Command::Cat { run, name, step } => {
                let args = ReadArgs { run_id: run, name, step, offset: None, limit: Some(usize::MAX) };
                if self.json {
                    terminal::json(&service.views.read_artifact(&args)?)?
                } else {
                    let artifact = service.views.artifact(&args)?;
                    if let Some(step) = artifact.step.filter(|step| step.is_in_item() && args.step.is_none()) {
                        terminal::note(&format!("This is {step}'s. Choose another item with --step."));
                    }
                    terminal::artifact(&artifact.bytes)?
                }
            }
            Command::Export { run, node, to, overwrite } => {
                let args = ExportArgs { run_id: run, node, path: to };
                self.print(&service.export(&args, Caller::Owner { overwrites: overwrite })?, views::exported)?
            }
            Command::Cancel { run, reason } => {
                let cancelled = self.cancel(run, reason).await?;
                self.print(&cancelled, |result| format!("Run {} is {}", result.run_id, variant_name(&result.status)))?;
            }
            Command::Worker { labels, slots, name } => return self.work(name.as_deref(), &labels, slots).await,
            Command::Prune { older_than, keep, dry_run } => {
                let pruned = service.engine.prune(&Retention {
                    younger_than: older_than.unwrap_or_default(),
                    newest: keep.unwrap_or(0),
                    dry_run,
                })?;
                if !dry_run {
                    service.planner.document_cache().prune(older_than.unwrap_or_default());
                    if let Err(reason) = prune_store(service.home(), &pruned.deleted).await {
                        terminal::note(&format!(
                            "warning: {reason}\n  help: The next `atlas prune` deletes these runs from the store."
                        ));
                    }
                }
                self.print(&pruned, |pruned| {
                    let verb = if dry_run { "Would delete" } else { "Deleted" };
                    let deleted = pruned.deleted.iter().map(|run| format!("{verb} {run}\n"));
                    let kept =
                        pruned.kept_for_reuse.iter().map(|run| format!("Kept {run}: an unfinished run reuses it\n"));
                    deleted.chain(kept).collect::<String>()
                        + &format!("{verb} {}", counted(pruned.deleted.len(), "run"))
                })?;
            }
            Command::Apply { run, node, branch, three_way } => {
                // With a handler in place, Ctrl-C cannot end the process between two files.
                let _held_signal = crate::platform::stop_signal()?;
                self.print(&service.apply(ApplyArgs { run_id: run, node, branch, three_way }).await?, views::applied)?
            }
            Command::Init { allow, editor, tools } => self.init(&allow, editor, &tools)?,
            Command::Completions { shell } => {
                // Rebuilt from the visible commands, since the generators offer hidden ones too.
                let whole = Cli::command();
                let mut script = Vec::new();
                let visible = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
                clap_complete::generate(
                    shell,
                    &mut clap::Command::new("atlas").args(whole.get_arguments().cloned()).subcommands(visible),
                    "atlas",
                    &mut script,
                );
                terminal::artifact(&script)?;
            }
            Command::Report { run, out, overwrite } => self.report(&run, out, overwrite)?,
            Command::Supervise { .. } | Command::Extract | Command::Interpret | Command::Evaluate => {}
        }
        Ok(Exit::Done)
    }

    async fn notify(&self, is_test: bool, run: Option<RunId>, page: Option<String>) -> Result<Exit> {
        let home = self.service.home();
        let delivery = if is_test {
            deliver_test(home).await?
        } else {
            deliver(home, &self.service.engine.runs, run, &page.unwrap_or_else(usual_origin)).await?
        };
        self.print(&delivery, views::delivery)?;
        Ok(if delivery.faults.is_empty() { Exit::Done } else { Exit::Failed })
    }

    fn validate(&self, workflow: &str, mermaid: bool) -> Result<Exit> {
        let named = self.named_workflow(workflow)?;
        let result = self.service.planner.validate(&ValidateArgs { mermaid, ..named.arguments() })?;
        if !self.json {
            super::snippets::show(&result.problems, &named.name, &named.text);
        }
        self.print(&result, |result| match (&result.mermaid, &result.outline) {
            (Some(chart), _) => chart.clone(),
            (None, Some(outline)) => {
                format!(
                    "{} is valid: {}, {}",
                    named.name,
                    counted(outline.nodes.len(), "node"),
                    counted(outline.edges.len(), "edge")
                )
            }
            (None, None) if result.valid => {
                format!("{} compiles; `atlas run --dry-run` runs it on made-up answers", named.name)
            }
            (None, None) => format!("{} is not valid", named.name),
        })?;
        Ok(if result.valid { Exit::Done } else { Exit::InvalidInput })
    }

    fn report(&self, run: &str, out: Option<PathBuf>, overwrites: bool) -> Result<()> {
        let report = self.service.views.report(run)?;
        let file = out.unwrap_or_else(|| format!("atlas-{}.html", report.run_id).into());
        if file.as_os_str() == "-" {
            return Ok(terminal::artifact(report.html.as_bytes())?);
        }
        if !overwrites && holds_other_work(&file).at(&file)? {
            let message = format!("{} exists, and is not a report", file.display());
            return Err(Error::argument(message, "Choose a new path, or add --overwrite."));
        }
        std::fs::create_dir_all(file.parent().unwrap_or(&file)).at(&file)?;
        std::fs::write(&file, &report.html).at(&file)?;
        let path = file.display().to_string();
        Ok(self.print(&serde_json::json!({"run_id": report.run_id, "path": path}), |_| path.clone())?)
    }

    fn verify(&self, run: &str) -> Result<Exit> {
        let report = self.service.views.verify(run)?;
        self.print(&report, |report| {
            let remarks = report
                .faults
                .iter()
                .map(|fault| format!("Fault: {fault}\n"))
                .chain(report.notes.iter().map(|note| format!("Note: {note}\n")));
            let verdict = if report.ok { "verified" } else { "FAILED verification" };
            let counts = format!(
                "{}, {}, {}, ${} counted as spent",
                counted(report.events, "event"),
                counted(report.artifacts, "artifact"),
                counted(report.calls, "call"),
                report.accounted_cost_usd
            );
            remarks.collect::<String>() + &format!("Run {} {verdict}: {counts}", report.run_id)
        })?;
        Ok(if report.ok { Exit::Done } else { Exit::Failed })
    }

    /// If no other process has the run, this one stays until the vendor has ended its batches.
    async fn cancel(&self, run_id: String, reason: Option<String>) -> Result<Cancelled> {
        let engine = &self.service.engine;
        let cancelled = engine.cancel(CancelArgs { run_id, reason }).await?;
        if cancelled.status == Status::Cancelled || futures_util::FutureExt::now_or_never(engine.idle()).is_some() {
            return Ok(cancelled);
        }
        terminal::note(
            "Waiting for the run's workers or batches to stop. A vendor can take ten minutes to end a batch.",
        );
        engine.idle().await;
        let run_id = cancelled.run_id.to_string();
        let summary = self.service.get_run(GetArgs { run_id, ..GetArgs::default() }, &mut |_, _| {}).await?;
        match summary.status {
            Status::Interrupted if !summary.blockers.is_empty() => Err(Error::of_problems(summary.blockers)),
            status => Ok(Cancelled { status, ..cancelled }),
        }
    }
}

fn holds_other_work(file: &Path) -> std::io::Result<bool> {
    if !file.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    std::fs::File::open(file)?.take(1024).read_to_end(&mut start)?;
    Ok(!start.is_empty() && !crate::render::is_document(&start))
}
