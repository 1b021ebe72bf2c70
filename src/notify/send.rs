//! `atlas notify`: sending what is due.

use std::fs::File;
use std::io::{Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::RunId;
use atlas_core::text::{self, quote};
use serde::Serialize;
use serde_json::{Value, json};

use super::notice::{Notice, Told};
use super::{mark_of, marked_runs};
use crate::config::{Config, Home, Notify, Occasion};
use crate::error::{Error, Result};
use crate::sandbox::inherited_variables;
use crate::store::{RunFolder, Runs, StoreError, try_lock_file};
use crate::webhook::Webhook;

const SEND_TIME_MAX: Duration = Duration::from_secs(60);
const LOCK_INTERVAL: Duration = Duration::from_millis(50);
/// News that could not be sent for this long is no longer news.
const AGE_MAX: Duration = Duration::from_secs(3 * 86_400);
/// What a program needs to show a notification on the desktop.
const DESKTOP_VARIABLES: [&str; 4] = ["DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"];

#[derive(Default, Serialize)]
pub struct Delivery {
    /// The text of each.
    pub sent: Vec<String>,
    /// Why one could not be sent. It is tried again later.
    pub faults: Vec<String>,
}

struct Sender<'a> {
    config: &'a Config,
    notify: &'a Notify,
}

/// For `own` if that is given, and otherwise for every marked run.
pub async fn deliver(home: &Home, runs: &Runs, own: Option<RunId>, page_origin: &str) -> Result<Delivery> {
    let config = Config::load(home)?;
    let mut delivery = Delivery::default();
    let is_of_all = own.is_none();
    for run in own.map_or_else(|| marked_runs(home), |own| vec![own]) {
        let folder = runs.folder(run);
        let mark = mark_of(home, &folder.id);
        // A run that has a writer is looked after by that.
        if is_of_all && folder.has_writer().unwrap_or(false) {
            continue;
        }
        let sender = config.settings.notify.as_ref().map(|notify| Sender { config: &config, notify });
        let told = match sender {
            Some(sender) => sender.tell_all(&folder, page_origin, &mut delivery.sent).await,
            None => Ok(()),
        };
        match told {
            Ok(()) if folder.has_writer().unwrap_or(false) => {}
            Ok(()) => drop(std::fs::remove_file(mark)),
            Err(fault) => {
                let _ = std::fs::write(mark, &fault);
                delivery.faults.push(format!("{}: {fault}", folder.id));
            }
        }
    }
    Ok(delivery)
}

/// Sends a made-up notification, to show that the settings work.
pub async fn deliver_test(home: &Home) -> Result<Delivery> {
    let config = Config::load(home)?;
    let notify = config.settings.notify.as_ref().ok_or_else(|| {
        Error::argument("settings.json has no `notify`", r#"Add one, such as "notify": {"endpoint": "chat"}."#)
    })?;
    let text = "Atlas: this is a test.";
    let body =
        json!({"event": "test", "run_id": null, "workflow": null, "cost_usd": 0, "approval_url": null, "text": text});
    Ok(match (Sender { config: &config, notify }).send(&body, &fastrand::u64(..).to_string()).await {
        Ok(()) => Delivery { sent: vec![text.to_owned()], ..Delivery::default() },
        Err(fault) => Delivery { faults: vec![fault], ..Delivery::default() },
    })
}

/// Tells of a run that could not start, which has no ledger to tell from.
pub async fn deliver_refusal(home: &Home, workflow: &str, code: Code) {
    let Ok(config) = Config::load(home) else { return };
    let Some(notify) = config.settings.notify.as_ref().filter(|notify| notify.on.contains(&Occasion::Failed)) else {
        return;
    };
    let sender = Sender { config: &config, notify };
    if let Err(fault) = sender.send(&json!(Notice::of_refusal(workflow, code)), &fastrand::u64(..).to_string()).await {
        tracing::warn!(fault, "a notification was not sent");
    }
}

impl Sender<'_> {
    /// Each is recorded after it is sent, so a crash between the two repeats it, under the same key.
    async fn tell_all(
        &self,
        folder: &RunFolder,
        page_origin: &str,
        sent: &mut Vec<String>,
    ) -> std::result::Result<(), String> {
        if folder.absence().is_some() {
            return Ok(());
        }
        let _lock = lock(folder).await.map_err(|error| error.to_string())?;
        let (state, _) = match folder.read().and_then(|read| folder.ledger().make_durable().map(|()| read)) {
            Err(error @ StoreError::Io { .. }) => return Err(error.to_string()),
            Err(_) => return Ok(()),
            Ok(read) => read,
        };
        let is_stale = state.updated.duration_until(folder.system.now()).unsigned_abs() > AGE_MAX;
        let record = folder.path.join("notified.json");
        let mut told: Told = serde_json::from_slice(&std::fs::read(&record).unwrap_or_default()).unwrap_or_default();
        while let Some((notice, next)) = told.next(&state, page_origin).filter(|_| !is_stale) {
            told = next;
            let json = json!(told).to_string();
            if self.wants(&notice) {
                let key = Digest::of(format!("{} {json}", folder.id));
                self.send(&json!(notice), &key.to_string()).await?;
                sent.push(notice.text);
            }
            folder.system.replace(&record, json.as_bytes()).map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// Whoever asks only for `done` also wants to hear of a run that is done in part.
    fn wants(&self, notice: &Notice) -> bool {
        let on = &self.notify.on;
        on.contains(&notice.event) || (notice.event == Occasion::Partial && on.contains(&Occasion::Done))
    }

    async fn send(&self, body: &Value, key: &str) -> std::result::Result<(), String> {
        let send = async {
            let Some(name) = &self.notify.endpoint else { return self.run_command(body).await };
            let endpoint = self.config.endpoint(name).map_err(|fault| fault.reason)?;
            let posted = Webhook::new(endpoint).post(body, key, SEND_TIME_MAX).await;
            posted.map(drop).map_err(|refusal| format!("the endpoint `{name}` {}", refusal.reason))
        };
        let late = |_| Err(format!("there was no answer within {} s", SEND_TIME_MAX.as_secs()));
        tokio::time::timeout(SEND_TIME_MAX, send).await.unwrap_or_else(late)
    }

    /// It gets no vendor's key.
    async fn run_command(&self, body: &Value) -> std::result::Result<(), String> {
        let Some((program, arguments)) = self.notify.command.split_first() else { return Ok(()) };
        let home = self.config.home.root();
        let path = which::which_in(program, std::env::var_os("PATH"), home)
            .map_err(|_| format!("there is no program {}", quote(program)))?;
        let desktop = DESKTOP_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = tokio::process::Command::new(path);
        command.args(arguments).env_clear().envs(inherited_variables(true)).envs(desktop).current_dir(home);
        let run = async {
            let mut input = tempfile::tempfile()?;
            writeln!(input, "{body}")?;
            input.rewind()?;
            command
                .stdin(input)
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?
                .wait_with_output()
                .await
        };
        let output = run.await.map_err(|error| format!("{} could not be run: {error}", quote(program)))?;
        let said = text::tail(String::from_utf8_lossy(&output.stderr).trim(), 200);
        if output.status.success() {
            Ok(())
        } else {
            Err(format!("{} ended with {}. {said}", quote(program), output.status))
        }
    }
}

async fn lock(folder: &RunFolder) -> std::io::Result<File> {
    loop {
        match try_lock_file(&folder.path.join("notified.lock"))? {
            Some(lock) => return Ok(lock),
            None => tokio::time::sleep(LOCK_INTERVAL).await,
        }
    }
}
