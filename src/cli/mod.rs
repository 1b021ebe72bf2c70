//! The command line front: results on stdout, progress and problems on stderr.

mod args;
mod commands;
mod editor;
mod history;
mod init;
mod knowledge;
mod progress;
mod resume;
mod run;
mod serve;
mod snippets;
mod terminal;
mod views;
mod worker;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;

use atlas_core::problem::Code;
use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use self::args::{Cli, Command, WorkerPart};
use crate::config::Home;
use crate::error::{Error, Result};
use crate::service::Service;
use crate::{mcp, platform};

/// Each can hold a 32 MiB projection, so this bounds memory as well as threads.
const BLOCKING_THREADS_MAX: usize = 32;
/// In effect for ever. Linux kills a sandbox when the thread that started it ends, and any of them may have started one.
const THREAD_LIFE: std::time::Duration = std::time::Duration::from_hours(1_000_000);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    InvalidInput = 2,
    Paused = 3,
    Cancelled = 4,
    Partial = 5,
    Interrupted = 130,
}

struct Front {
    service: Arc<Service>,
    json: bool,
}

impl Front {
    fn print<T: Serialize>(&self, result: &T, as_text: impl FnOnce(&T) -> String) -> io::Result<()> {
        if self.json { terminal::json(result) } else { terminal::say(&as_text(result)) }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(Code::Io, error.to_string(), platform::remedy(&error).unwrap_or("Remove the cause, then try again."))
    }
}

/// Runs the `atlas` command with this process's arguments.
pub fn main() -> ExitCode {
    atlas_process::keep_streams_from_children();
    let (result, json) = match Cli::try_parse().map_err(clarified) {
        Ok(cli) => {
            let json = cli.json;
            (start(cli), json)
        }
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") => {
            (Err(Error::argument(error.render().to_string().trim(), "See `atlas --help`.")), true)
        }
        Err(error) => error.exit(),
    };
    ExitCode::from(result.unwrap_or_else(|error| report(&error, json)) as u8)
}

fn clarified(mut error: clap::Error) -> clap::Error {
    // clap's list would have the commands that are only for Atlas itself.
    if error.kind() == ErrorKind::MissingSubcommand {
        error.remove(ContextKind::ValidSubcommand);
    }
    let has_swallowed_others = |argument: OsString| argument.to_string_lossy().contains("\" ");
    if cfg!(windows) && std::env::args_os().any(has_swallowed_others) {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![platform::MEND_THE_NAME.into()]));
    }
    error
}

fn start(cli: Cli) -> Result<Exit> {
    if let Command::Supervise { input, pass_input, relay, relay_port, limits, argv } = &cli.command {
        let otherwise = if *pass_input { atlas_process::Input::Lifeline } else { atlas_process::Input::Nothing };
        let input = input.clone().map_or(otherwise, atlas_process::Input::File);
        let limits =
            limits.first_chunk().map(|&[memory_mib, processes]| atlas_process::Limits { memory_mib, processes });
        atlas_process::supervise(argv, &input, relay.as_deref().map(|socket| (*relay_port, socket)), limits);
    }
    if matches!(cli.command, Command::Interpret) {
        return Ok(crate::script::interpret().map(|()| Exit::Done)?);
    }
    let home = Home::locate(cli.home.map(Into::into))?;
    let base_dir = match &cli.command {
        Command::Evaluate => return Ok(crate::javascript::evaluate_here().map(|()| Exit::Done)?),
        Command::Extract => return Ok(crate::documents::extract_here().map(|()| Exit::Done)?),
        Command::Mcp { part: part @ (None | Some(WorkerPart::Launcher)), tools, brief } => {
            let start = if part.is_none() { mcp::relay } else { mcp::launch_worker };
            return Ok(start(&home, &mcp::Offer { sets: tools.clone(), is_brief: *brief }).map(|()| Exit::Done)?);
        }
        // HTTP clients cannot know where the server was started.
        Command::Serve { .. } => home.root().to_owned(),
        _ => std::env::current_dir()?,
    };
    let filter = EnvFilter::try_from_env("ATLAS_LOG").unwrap_or_else(|_| EnvFilter::new("atlas=warn"));
    // A worker outlives its stderr, and must not die of that.
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .log_internal_errors(false)
        .init();

    platform::raise_open_files_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(BLOCKING_THREADS_MAX)
        .thread_keep_alive(THREAD_LIFE)
        .enable_all()
        .build()?;
    let front = Front { service: Service::new(home, base_dir), json: cli.json };
    let result = runtime.block_on(async {
        if cli.command.carries_runs() {
            front.service.notifier.catch_up();
        }
        let result = front.execute(cli.command).await;
        tokio::join!(front.service.engine.tracer.flush(), front.service.notifier.flush());
        result
    });
    // Everything that matters is on disk. A read of stdin or a model being loaded is not waited for.
    runtime.shutdown_background();
    result
}

fn report(error: &Error, json: bool) -> Exit {
    let details = &error.0;
    if json {
        let _ = terminal::json(error);
    } else if details.problems.is_empty() {
        terminal::note(&format!("error[{}]: {}\n  help: {}", details.code, details.error, details.next));
    } else {
        for problem in &details.problems {
            terminal::note(&format!("error[{}]: {problem}\n  help: {}", problem.code, problem.hint))
        }
    }
    match details.code {
        Code::Io
        | Code::LedgerDamaged
        | Code::ArtifactDamaged
        | Code::NewerFormat
        | Code::RunBusy
        | Code::KnowledgeDamaged
        | Code::FetchFailed
        | Code::EmbeddingFailed
        | Code::NotApproved
        | Code::BudgetExceeded
        | Code::PatchConflict => Exit::Failed,
        _ => Exit::InvalidInput,
    }
}
