//! Which workers there are. Each keeps a poll open on a queue that has no work, and Temporal lists its pollers.

use std::collections::BTreeMap;
use std::time::Duration;

use atlas_cluster::{Fault, Poller};
use atlas_core::workflow::label_of_workers;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::protocol::VERSION;

pub const ANY_LABEL: &str = "any";
/// No label's queue can have this name.
pub const ROSTER_QUEUE: &str = "atlas-workers";
/// Two polls. Temporal itself remembers a poller for five minutes.
const PRESENT_FOR: Duration = Duration::from_secs(45);
const CHECK_TIME: Duration = Duration::from_secs(5);
const PROBE_KEY: &str = "probe";

/// As JSON, this is the identity with which it polls.
#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub labels: Vec<String>,
    pub slots: u32,
    pub version: String,
}

impl Member {
    pub fn has(&self, label: &str) -> bool {
        self.labels.iter().any(|own| own == label)
    }

    pub fn is_same_version(&self) -> bool {
        self.version == VERSION
    }
}

/// By name. Of a worker that was started again, only what it says now.
pub fn members(mut pollers: Vec<Poller>) -> Vec<Member> {
    pollers.retain(|poller| poller.last_seen.elapsed().unwrap_or_default() < PRESENT_FOR);
    pollers.sort_by_key(|poller| poller.last_seen);
    let members = pollers.iter().filter_map(|poller| serde_json::from_str::<Member>(&poller.identity).ok());
    let is_plain = |member: &Member| {
        [&member.name, &member.version].into_iter().chain(&member.labels).all(|word| label_of_workers(word).is_ok())
    };
    BTreeMap::from_iter(members.filter(is_plain).map(|member| (member.name.clone(), member))).into_values().collect()
}

/// How many workers have each label, and how many slots those have.
pub fn slots_by_label(members: &[Member]) -> BTreeMap<&str, (u32, u32)> {
    let mut by_label = BTreeMap::<&str, (u32, u32)>::new();
    for member in members {
        for label in &member.labels {
            let (workers, slots) = by_label.entry(label).or_default();
            *workers += 1;
            *slots = slots.saturating_add(member.slots);
        }
    }
    by_label
}

/// Tries Temporal and the store once, and writes to the store only if told to. The error says what is wrong.
pub async fn check_cluster(link: &Link, may_write: bool) -> Result<Vec<Member>, String> {
    async fn in_time<T>(asked: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let late = |_| Err(Fault::Unreachable("it does not answer".to_owned()));
        tokio::time::timeout(CHECK_TIME, asked).await.unwrap_or_else(late)
    }
    let of_temporal = in_time(async {
        // A server without standalone activities refuses this.
        link.queue.client.look(PROBE_KEY, None, Duration::ZERO).await?;
        link.queue.client.pollers(ROSTER_QUEUE).await
    });
    let of_store = in_time(async {
        if may_write {
            // A store takes writes to one key in turn, and many workers may be starting.
            let own_key = format!("{PROBE_KEY}-{:016x}", fastrand::u64(..));
            link.store.client.put(&own_key, Vec::new()).await?;
            let _ = link.store.client.delete(vec![own_key]).await;
        }
        link.store.client.has(PROBE_KEY).await
    });
    let (pollers, probed) = tokio::join!(of_temporal, of_store);
    let pollers = pollers.map_err(|fault| link.queue.explain(&fault))?;
    probed.map_err(|fault| link.store.explain(&fault))?;
    Ok(members(pollers))
}
