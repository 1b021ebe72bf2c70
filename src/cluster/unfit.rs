//! The workers that keep failing to do what they take, as one with a full disk, another version or no key does.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::roster::Member;
use crate::blocking::locked;

/// Long enough for what a worker found missing to have been sent again.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct UnfitWorkers {
    /// By name: since when each has done nothing else.
    since: Mutex<HashMap<String, Instant>>,
    /// By node: those whose owners do not let them do it.
    refusing: Mutex<HashMap<String, HashSet<String>>>,
}

impl UnfitWorkers {
    pub fn note(&self, worker: &str, is_fit: bool) {
        let mut since = locked(&self.since);
        if is_fit {
            since.remove(worker);
        } else {
            since.entry(worker.to_owned()).or_insert_with(Instant::now);
        }
    }

    /// Notes a refusal, and says whether any worker with the label has yet to refuse this node.
    pub fn is_another_willing(&self, node: &str, worker: &str, label: &str, members: &[Member]) -> bool {
        let mut by_node = locked(&self.refusing);
        let refusing = by_node.entry(node.to_owned()).or_default();
        refusing.insert(worker.to_owned());
        members.iter().any(|member| member.has(label) && !refusing.contains(&member.name))
    }

    /// Whether there are workers with this label, and waiting for any of them is no use.
    pub fn are_all_with(&self, label: &str, members: &[Member]) -> bool {
        let since = locked(&self.since);
        let mut having = members.iter().filter(|member| member.has(label)).peekable();
        having.peek().is_some()
            && having.all(|member| since.get(&member.name).is_some_and(|since| since.elapsed() > GRACE))
    }
}
