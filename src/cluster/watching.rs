//! Watching one activity until it closes, and closing it if its worker falls silent.
//!
//! Silence counts only while Temporal answers and this machine is awake, so an outage loses no attempt.

use std::sync::Arc;
use std::time::Duration;

use atlas_cluster::{Activity, Cursor, Look, Stage};
use atlas_core::run::Confinement;
use atlas_core::step::task::AttemptId;
use atlas_core::text::{clip, span_of_time};
use atlas_core::workflow::label_of_workers;
use atlas_provider_sdk::Activity as Sign;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::link::Link;
use super::protocol::{Host, Progress, Receipt, activity_id};
use super::roster::{Member, ROSTER_QUEUE, members};
use crate::exec::{News, Waiter, Watcher, Wish, WorkersError};

/// The longest that one look waits for a change.
const ROUND: Duration = Duration::from_secs(3);
/// The same for an attempt that only waits its turn. Many do, and a worker's taking one ends the look at once.
const ROUND_IN_LINE: Duration = Duration::from_secs(12);
const ROSTER_KEPT_FOR: Duration = Duration::from_secs(2);
/// No worker polls this queue.
const NOWHERE: &str = "atlas-nowhere";
const ACT_CHARS_MAX: usize = 120;

pub struct Lookout {
    link: Arc<Link>,
    watcher: Watcher,
    /// The workers, and when they were last listed.
    roster: Mutex<Option<(Instant, Arc<[Member]>)>>,
}

pub struct Ending {
    /// `None` unless its worker completed it.
    pub receipt: Option<Receipt>,
    pub worker: Option<String>,
    /// As its worker last reported it, if it did.
    pub confinement: Option<Confinement>,
    /// Why it closed without that.
    pub cause: String,
}

#[derive(Default)]
struct Seen {
    cursor: Option<Cursor>,
    is_queued: bool,
    /// It is queued, and some worker has its label.
    is_in_line: bool,
    note: Vec<u8>,
    confinement: Option<Confinement>,
    /// `None` until the first look. Acts from before that were an earlier writer's to tell.
    acts_told: Option<usize>,
    /// Since its worker's last beat; or, while it is queued, since any worker had its label.
    silence: Duration,
    /// Why this coordinator has closed it.
    cause: Option<String>,
}

impl Lookout {
    pub fn new(link: Arc<Link>, watcher: Watcher) -> Self {
        Self { link, watcher, roster: Mutex::default() }
    }

    pub async fn watch(
        &self,
        label: &str,
        attempt: &AttemptId,
        mut wishes: watch::Receiver<Wish>,
        waiter: &Waiter<'_>,
    ) -> Result<Ending, WorkersError> {
        let id = activity_id(attempt);
        let temporal = &self.link.queue;
        let mut seen = Seen::default();
        let mut is_cancelled = false;
        let mut worker = None;
        loop {
            let wish = *wishes.borrow_and_update();
            if !is_cancelled && (wish == Wish::Stop || (wish == Wish::StopIfQueued && seen.is_queued)) {
                temporal.ask(waiter, |queue| queue.cancel(&id)).await?;
                seen.cause = Some("the run was stopped".to_owned());
                is_cancelled = true;
            }
            let look = tokio::select! {
                look = self.look(&id, &mut seen, waiter) => look?,
                Ok(()) = wishes.changed() => continue,
            };
            match look {
                Look::Unchanged => {}
                Look::Unknown if seen.cursor.take().is_some() => continue,
                Look::Unknown => {
                    // A start that is still on its way, from a writer that has died, must find its id taken.
                    temporal.ask(waiter, |queue| queue.start(&id, NOWHERE, b"null".to_vec())).await?;
                    temporal.ask(waiter, |queue| queue.terminate(&id)).await?;
                    return Ok(Ending {
                        receipt: None,
                        worker,
                        confinement: seen.confinement,
                        cause: "Temporal has no record of it".to_owned(),
                    });
                }
                Look::Now(Activity { stage, worker: taker, note, cursor }) => {
                    worker = taker;
                    let was_queued = std::mem::replace(&mut seen.is_queued, matches!(stage, Stage::Queued));
                    if was_queued && !seen.is_queued {
                        seen.silence = Duration::ZERO;
                        seen.is_in_line = false;
                        (waiter.tell)(News::WaitIsOver { what: worker_with(label) });
                    }
                    self.read_note(attempt, note, &mut seen, waiter);
                    let receipt = match stage {
                        Stage::Queued | Stage::Running => {
                            seen.is_in_line = seen.is_queued && self.has_worker(label, waiter).await?;
                            seen.cursor = Some(cursor);
                            continue;
                        }
                        Stage::Completed(result) => serde_json::from_slice(&result).ok(),
                        Stage::Closed => None,
                    };
                    return Ok(Ending {
                        receipt,
                        worker,
                        confinement: seen.confinement,
                        cause: seen.cause.unwrap_or("Temporal closed it".to_owned()),
                    });
                }
            }
            if seen.is_queued {
                self.check_for_workers(label, &mut seen, waiter).await?;
            } else if seen.silence >= self.link.lost_after {
                temporal.ask(waiter, |queue| queue.terminate(&id)).await?;
                let name = plain_name(worker.as_deref().unwrap_or_default());
                seen.cause =
                    Some(format!("the worker {name} was lost: it gave no sign for {}", span_of_time(seen.silence)));
                seen.cursor = None;
            }
        }
    }

    async fn look(&self, id: &str, seen: &mut Seen, waiter: &Waiter<'_>) -> Result<Look, WorkersError> {
        let began = Instant::now();
        let round = if seen.is_in_line { ROUND_IN_LINE } else { ROUND };
        let mut tries = 0;
        // A cursor may not outlast a server's restart.
        let look = self.link.queue.ask(waiter, |queue| {
            tries += 1;
            queue.look(id, seen.cursor.as_ref().filter(|_| tries == 1), round)
        });
        let look = look.await?;
        seen.silence = if tries == 1 { seen.silence + began.elapsed().min(ROUND) } else { Duration::ZERO };
        Ok(look)
    }

    fn read_note(&self, attempt: &AttemptId, note: Vec<u8>, seen: &mut Seen, waiter: &Waiter<'_>) {
        if note == seen.note {
            seen.acts_told.get_or_insert(0);
            return;
        }
        let Progress { host, acts, act_count, .. } = serde_json::from_slice(&note).unwrap_or_default();
        seen.note = note;
        seen.silence = Duration::ZERO;
        if let Some(host) = host {
            seen.confinement = host.confinement;
            tell_host(waiter, host);
        }
        let new_count = act_count.saturating_sub(seen.acts_told.replace(act_count).unwrap_or(act_count));
        for act in &acts[acts.len().saturating_sub(new_count)..] {
            (self.watcher)(&attempt.step, Sign::Doing(clip(act, ACT_CHARS_MAX)));
        }
    }

    /// A busy worker is waited for without limit, and a missing one as an outage is.
    async fn check_for_workers(&self, label: &str, seen: &mut Seen, waiter: &Waiter<'_>) -> Result<(), WorkersError> {
        let what = worker_with(label);
        seen.is_in_line = self.has_worker(label, waiter).await?;
        if seen.is_in_line {
            seen.silence = Duration::ZERO;
            (waiter.tell)(News::WaitIsOver { what });
        } else if seen.silence >= waiter.patience {
            return Err(WorkersError::Cluster(format!("there has not been {what} for {}", span_of_time(seen.silence))));
        } else {
            (waiter.tell)(News::Awaiting { what, reason: format!("start one with `atlas worker --labels {label}`") });
        }
        Ok(())
    }

    async fn has_worker(&self, label: &str, waiter: &Waiter<'_>) -> Result<bool, WorkersError> {
        Ok(self.members(waiter).await?.iter().any(|member| member.has(label)))
    }

    pub async fn members(&self, waiter: &Waiter<'_>) -> Result<Arc<[Member]>, WorkersError> {
        let mut kept = self.roster.lock().await;
        if let Some((_, members)) = kept.as_ref().filter(|(asked, _)| asked.elapsed() < ROSTER_KEPT_FOR) {
            return Ok(members.clone());
        }
        let pollers = self.link.queue.ask(waiter, |queue| queue.pollers(ROSTER_QUEUE)).await?;
        Ok(kept.insert((Instant::now(), members(pollers).into())).1.clone())
    }
}

fn worker_with(label: &str) -> String {
    format!("a worker with the label `{label}`")
}

pub fn plain_name(worker: &str) -> String {
    label_of_workers(worker).unwrap_or_else(|_| "unnamed".to_owned())
}

pub fn tell_host(waiter: &Waiter<'_>, Host { worker, confinement }: Host) {
    (waiter.tell)(News::Assigned { worker: plain_name(&worker), confinement });
}
