//! `atlas worker`: taking attempts from the queues of its labels while it has a free slot.

mod attempt;
mod depot;
mod fetching;
mod project;
mod stand_in;
mod work;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use atlas_cluster::Job;
use atlas_core::problem::{Code, Path};
use atlas_core::text::span_of_time;
use atlas_core::workflow::label_of_workers;
use futures_util::future::join_all;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::depot::Depot;
use super::link::Link;
use super::protocol::{VERSION, queue_of};
use super::roster::{ANY_LABEL, Member, ROSTER_QUEUE, check_cluster};
use crate::blocking::{OffThread, locked};
use crate::config::{Config, Home};
use crate::error::{Error, Result};
use crate::exec::{Lanes, News, Waiter, WorkersError};

/// Work that is waiting comes within this time. Only then is the next label's queue asked too.
const HEAD_START: Duration = Duration::from_millis(50);
/// How long a job that came when no slot was free waits for one.
const SLOT_WAIT: Duration = Duration::from_secs(1);
const AFTER_REFUSAL: Duration = Duration::from_secs(5);
const REST_MIN: Duration = Duration::from_secs(1);
const REST_MAX: Duration = Duration::from_mins(1);
const SWEEP_INTERVAL: Duration = Duration::from_mins(10);
/// Temporal allows a thousand.
const IDENTITY_BYTES_MAX: usize = 900;

pub struct Worker {
    pub member: Member,
    home: Home,
    link: Link,
    depot: Depot,
    lanes: Lanes,
    slots: Arc<Semaphore>,
    attempts: TaskTracker,
    /// It takes no more work.
    pub draining: CancellationToken,
    /// Its attempts stop, and report what they have.
    pub stopping: CancellationToken,
    log: Box<dyn Fn(&str) + Send + Sync>,
    rest: std::sync::Mutex<Rest>,
    /// What it has said that it is waiting for.
    waits: std::sync::Mutex<BTreeSet<String>>,
}

/// A worker that cannot work must not take every attempt from those that can.
#[derive(Default)]
struct Rest {
    until: Option<Instant>,
    /// Of the last one, since an attempt was last done.
    length: Duration,
}

impl Worker {
    /// Fails unless it can use Temporal and the store now.
    pub async fn start(
        home: &Home,
        name: Option<&str>,
        labels: &[String],
        slots: NonZeroU32,
        log: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let plain = |word: &str| {
            label_of_workers(word).map_err(|fault| Error::argument(fault, "Write it like `gpu` or `linux-arm`."))
        };
        let labels = labels.iter().map(String::as_str).filter(|label| !label.trim().is_empty()).chain([ANY_LABEL]);
        let labels = labels.map(plain).collect::<Result<BTreeSet<_>>>()?;
        let name = name.map(plain).transpose()?;
        let link = Link::open(&Config::load(home)?).map_err(|fault| Box::new(fault.at(Path::default())))?;
        let unusable = |reason| Error::new(Code::Io, reason, "Start it, or mend `cluster` in settings.json.");
        check_cluster(&link, true).await.map_err(unusable)?;
        let (name, depot) = Depot::open(home, name)?;
        let member =
            Member { name, labels: labels.into_iter().collect(), slots: slots.get(), version: VERSION.to_owned() };
        if identity_of(&member).len() > IDENTITY_BYTES_MAX {
            return Err(Error::argument("the labels are too long together", "Give fewer, or shorter ones."));
        }
        let stopping = CancellationToken::new();
        Ok(Arc::new(Self {
            member,
            home: home.clone(),
            link,
            depot,
            lanes: Lanes::default(),
            slots: Arc::new(Semaphore::new(slots.get() as usize)),
            attempts: TaskTracker::new(),
            draining: stopping.child_token(),
            stopping,
            log: Box::new(log),
            rest: Default::default(),
            waits: Default::default(),
        }))
    }

    /// Returns once it is draining, and has delivered every attempt.
    pub async fn serve(self: &Arc<Self>) {
        let turns = Mutex::new(());
        let queues = join_all(self.member.labels.iter().map(|label| self.take_from(queue_of(label), &turns)));
        self.draining
            .run_until_cancelled(async { tokio::join!(queues, self.stay_on_roster(), self.keep_tidy()) })
            .await;
        self.attempts.close();
        self.attempts.wait().await;
    }

    pub fn attempt_count(&self) -> usize {
        self.attempts.len()
    }

    /// A poll is never dropped to free a slot, since a job could be lost on its way. One that comes too many is handed back.
    async fn take_from(self: &Arc<Self>, queue: String, turns: &Mutex<()>) {
        loop {
            let mut turn = Some(turns.lock().await);
            drop(self.slots.acquire().await);
            let until = locked(&self.rest).until;
            if let Some(until) = until {
                tokio::time::sleep_until(until).await;
            }
            let mut poll = std::pin::pin!(self.poll(&queue, &self.member.name));
            let job = match tokio::time::timeout(HEAD_START, &mut poll).await {
                Ok(job) => job,
                Err(_) => {
                    turn = None;
                    poll.await
                }
            };
            if let Some(job) = job {
                let slot = tokio::time::timeout(SLOT_WAIT, self.slots.clone().acquire_owned()).await;
                self.attempts.spawn(self.clone().attend(job, slot.ok().and_then(std::result::Result::ok)));
            }
            drop(turn);
        }
    }

    /// Each rest is twice as long as the last.
    fn take_a_rest(&self, why: &str) {
        let mut rest = locked(&self.rest);
        if rest.until.is_none_or(|until| until <= Instant::now()) {
            rest.length = (2 * rest.length).clamp(REST_MIN, REST_MAX);
            rest.until = Some(Instant::now() + rest.length);
        }
        (self.log)(&format!("could not do an attempt, and takes no more for {}: {why}", span_of_time(rest.length)));
    }

    async fn stay_on_roster(&self) {
        loop {
            self.poll(ROSTER_QUEUE, &identity_of(&self.member)).await;
        }
    }

    async fn keep_tidy(self: &Arc<Self>) {
        loop {
            self.blocking(|worker| worker.depot.sweep()).await;
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    async fn poll(&self, queue: &str, identity: &str) -> Option<Job> {
        let polled = self.link.queue.ask(&self.waiter(), |temporal| temporal.poll(queue, identity)).await;
        if let Err(WorkersError::Cluster(reason)) = &polled {
            (self.log)(reason);
            tokio::time::sleep(AFTER_REFUSAL).await;
        }
        polled.ok().flatten()
    }

    /// A worker has nothing better to do than wait.
    fn waiter(&self) -> Waiter<'_> {
        Waiter {
            patience: Duration::MAX,
            is_sure_of_addresses: true,
            has_attempts_out: false,
            tell: Box::new(|news| self.tell(news)),
        }
    }

    fn tell(&self, news: News) {
        match news {
            News::Awaiting { what, reason } if locked(&self.waits).insert(what.clone()) => {
                (self.log)(&format!("waiting for {what}: {reason}"));
            }
            News::WaitIsOver { what } if locked(&self.waits).remove(&what) => {
                (self.log)(&format!("{what} answers again"))
            }
            _ => {}
        }
    }
}

/// It differs each time, so that Temporal lists each poll with its own time.
fn identity_of(member: &Member) -> String {
    let mut identity = serde_json::json!(member);
    identity["poll"] = fastrand::u32(..).into();
    identity.to_string()
}
