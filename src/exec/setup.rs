//! Running a node's `setup`, which installs a project's dependencies on a worker.

use std::path::Path;
use std::time::Duration;

use atlas_core::run::{FailedCode, RunFailure};
use atlas_core::step::CopySettings;
use atlas_core::step::task::ProcessExit;
use atlas_core::text::{quote, tail};
use tokio_util::sync::CancellationToken;

use super::workshop::{Layer, Workshop, lend_history};
use crate::blocking::in_place;
use crate::sandbox::{self, Caches, Job, Outer, Site};
use crate::store::AtPath;
use crate::timer::TimeLimit;
use crate::workspace::WorkspaceError;

const TIME_MAX: Duration = Duration::from_hours(1);
const LAST_WORDS_CHARS: usize = 300;

impl Workshop {
    /// Runs it in `top` itself and not in a copy, since what it installs may name its own path. It has the network,
    /// and what package managers download goes in `caches`. `cwd` is from `top`.
    pub async fn run_setup(
        &self,
        settings: &CopySettings,
        top: &Path,
        cwd: Option<String>,
        caches: &Path,
    ) -> Result<(), WorkspaceError> {
        let scratch = Layer(self.new_folder());
        let mut site = Site {
            sandbox: self.host.sandbox.clone(),
            limits: self.host.limits,
            has_network: true,
            scratch: scratch.0.clone(),
            copy: top.to_owned(),
            base: None,
            original: Some(top.to_owned()),
            dependencies: Vec::new(),
            cwd,
            outer: Outer { top: top.to_owned(), ..Outer::default() },
            caches: Caches::Filling(caches.to_owned()),
        };
        let job =
            self.equipped(Job { argv: settings.setup.iter().map(Into::into).collect(), ..Job::default() }, settings);
        let command = in_place(u64::MAX, || {
            site.make_folders()?;
            if let Some(repository) = self.repository_of(top) {
                lend_history(&mut site, &repository)?;
            }
            sandbox::command(&site, &job)
        });
        let command = command.at(&site.scratch)?;
        let finished =
            sandbox::run(command, &site.scratch, &TimeLimit::new(TIME_MAX), &CancellationToken::new(), None).await;
        let how = match finished.exit {
            ProcessExit::Code(0) => return Ok(()),
            ProcessExit::Code(code) => format!("exited with code {code}"),
            ProcessExit::TimedOut => "did not end within an hour".to_owned(),
            _ => "could not be run".to_owned(),
        };
        let program = quote(&settings.setup.join(" "));
        let reason = format!("its `setup`, {program}, {how}: {}", tail(&finished.last_words(), LAST_WORDS_CHARS));
        let reason = reason.trim_end_matches([':', ' ']);
        Err(WorkspaceError::Refused(RunFailure::new(FailedCode::SetupFailed, reason)))
    }
}
