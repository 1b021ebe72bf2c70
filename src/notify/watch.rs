//! Starting `atlas notify` whenever a run of this process has news.

use std::io;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use atlas_core::run::RunId;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{mark_of, marked_runs, marks_dir};
use crate::config::{Home, Settings};
use crate::platform;
use crate::store::RunFolder;
use crate::views::{PageLink, usual_origin};

/// The command that sends.
pub const NOTIFY: &str = "notify";
/// Gates that open within this time of each other share a notification.
const GATHER_TIME: Duration = Duration::from_secs(2);
/// How long an ending process waits, in case its container ends with it. The senders go on afterwards.
const FLUSH_TIME_MAX: Duration = Duration::from_secs(3);

pub struct Notifier {
    home: Home,
    page: Arc<PageLink>,
    senders: TaskTracker,
    has_watched: AtomicBool,
}

impl Notifier {
    pub fn new(home: Home, page: Arc<PageLink>) -> Arc<Self> {
        Arc::new(Self { home, page, senders: TaskTracker::new(), has_watched: AtomicBool::new(false) })
    }

    /// Marks a run that has a new writer, and returns how that says it has news. `None` if nobody is to be told. This blocks.
    pub fn watch(self: &Arc<Self>, folder: &RunFolder, stopped: CancellationToken) -> Option<Arc<Notify>> {
        Settings::load(&self.home).ok()?.notify?;
        self.has_watched.store(true, Ordering::Relaxed);
        if let Err(error) = self.mark(&folder.id) {
            tracing::warn!(%error, "a crash of this run would lose its notifications");
        }
        let news = Arc::new(Notify::new());
        let (notifier, heard, folder) = (self.clone(), news.clone(), folder.clone());
        self.senders.spawn(async move {
            let gathered = || async {
                heard.notified().await;
                tokio::time::sleep(GATHER_TIME).await;
            };
            while stopped.run_until_cancelled(gathered()).await.is_some() {
                stopped.run_until_cancelled(notifier.send(Some(&folder.id), notifier.page.origin())).await;
            }
            // Asking for the page's address starts it, which a run that has ended has no use for.
            let has_ended = folder.tally().is_ok_and(|tally| tally.has_ended());
            notifier.send(Some(&folder.id), if has_ended { usual_origin() } else { notifier.page.origin() }).await;
        });
        Some(news)
    }

    /// Whether a run has begun, and so will tell of its own failure.
    pub fn has_watched(&self) -> bool {
        self.has_watched.load(Ordering::Relaxed)
    }

    /// Sends what crashes and outages have left unsent.
    pub fn catch_up(self: &Arc<Self>) {
        if !marked_runs(&self.home).is_empty() {
            let notifier = self.clone();
            self.senders.spawn(async move { notifier.send(None, usual_origin()).await });
        }
    }

    pub async fn flush(&self) {
        self.senders.close();
        let _ = tokio::time::timeout(FLUSH_TIME_MAX, self.senders.wait()).await;
    }

    fn mark(&self, run: &RunId) -> io::Result<()> {
        std::fs::create_dir_all(marks_dir(&self.home))?;
        std::fs::File::options().append(true).create(true).open(mark_of(&self.home, run))?;
        platform::sync_folder(&marks_dir(&self.home))
    }

    /// The sender outlives this future, and this process.
    async fn send(&self, run: Option<&RunId>, page_origin: String) {
        let send = async {
            let mut command = Command::new(atlas_process::own_program()?);
            command.args([NOTIFY, "--home"]).arg(self.home.root()).args(["--page", &page_origin]);
            command.args(run.map(|run| format!("--run={run}")));
            atlas_process::detach(&mut command).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            tokio::process::Command::from(command).status().await
        };
        match send.await {
            Ok(status) if status.success() => {}
            Ok(_) => tracing::warn!("a notification was not sent; `atlas notify` tries again, and says why"),
            Err(error) => tracing::warn!(%error, "a notification was not sent"),
        }
    }
}
