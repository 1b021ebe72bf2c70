//! Finding the openings that a run's prompts share, and letting one call put each in the vendor's cache before the rest leave.
//!
//! Prompts are compared as they come, so lists, sub-workflows, siblings and scripts all need nothing of their own.
//! None of this is recorded, since it changes only the price.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::run::StepId;
use atlas_core::step::{BATCH_READERS_MIN, CACHED_BYTES_MIN};
use atlas_core::text::MIB;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::Instant;

use crate::blocking::locked;

/// How long the first of several steps waits for a second, which shows what they share.
const COMPANY_WAIT: Duration = Duration::from_millis(300);
/// Anthropic keeps an opening for five minutes after it was last read.
const WARM_FOR: Duration = Duration::from_secs(270);
/// Vendors take four marks, and a conversation needs one of them.
const MARKS_MAX: usize = 3;
const TEXTS_KEPT_MAX: usize = 64;
const BYTES_KEPT_MAX: usize = 32 * MIB;

#[derive(Default)]
pub struct Openings {
    known: Mutex<Known>,
    found: Notify,
    /// The openings that each step's call is putting in the cache. Other steps wait on these locks.
    warming: Mutex<HashMap<StepId, Vec<Claimed>>>,
}

#[derive(Default)]
struct Known {
    /// Oldest first.
    prompts: VecDeque<Arc<Prompt>>,
    openings: VecDeque<Arc<Opening>>,
    /// A step of each has waited for company in vain.
    lone_nodes: HashSet<String>,
}

pub struct Prompt {
    pub step: StepId,
    /// Of all that a vendor puts before the text.
    pub settings: Digest,
    pub system_bytes: usize,
    pub text: String,
}

/// What is known of the calls to come.
pub struct Prospects {
    /// So much of the prompt is expected again in the next pass of its loop.
    pub lasting_bytes: Option<usize>,
    /// Other steps may be about to send theirs.
    pub has_company: bool,
    /// Its call waits for a batch. Nothing stays cached from one of those to the next.
    pub is_batched: bool,
}

pub struct Opening {
    /// It is the start of this one's text.
    prompt: Arc<Prompt>,
    pub bytes: usize,
    pub key: String,
    last_read: Mutex<Option<Instant>>,
    /// Held by the step whose call is putting it in the cache.
    claim: Arc<tokio::sync::Mutex<()>>,
}

type Claimed = (Arc<Opening>, OwnedMutexGuard<()>);

/// Held while a step's call puts openings in the cache.
pub struct Warming<'a> {
    openings: &'a Openings,
    step: &'a StepId,
}

impl Opening {
    pub fn is_warm(&self) -> bool {
        locked(&self.last_read).is_some_and(|time| time.elapsed() <= WARM_FOR)
    }

    fn opens(&self, prompt: &Prompt) -> bool {
        self.prompt.settings == prompt.settings && prompt.text.starts_with(&self.prompt.text[..self.bytes])
    }
}

impl Known {
    /// Shortest first, and each well beyond the one before.
    fn openings_of(&self, prompt: &Prompt) -> Vec<Arc<Opening>> {
        let mut all = Vec::from_iter(self.openings.iter().filter(|opening| opening.opens(prompt)).cloned());
        all.sort_by_key(|opening| opening.bytes);
        all.dedup_by(|longer, shorter| longer.bytes < shorter.bytes + CACHED_BYTES_MIN);
        all.truncate(MARKS_MAX);
        all
    }

    /// Takes the start of a prompt for an opening, if that adds enough to those that it has.
    fn add_opening(&mut self, prompt: &Arc<Prompt>, bytes: usize) {
        let covered = self.openings_of(prompt).last().map_or(0, |opening| prompt.system_bytes + opening.bytes);
        let Some(text) = prompt.text.get(..bytes).filter(|_| prompt.system_bytes + bytes >= covered + CACHED_BYTES_MIN)
        else {
            return;
        };
        let key = Digest::of(format!("{} {}", prompt.settings, Digest::of(text))).short().to_string();
        self.openings.push_back(Arc::new(Opening {
            prompt: prompt.clone(),
            bytes,
            key,
            last_read: Mutex::default(),
            claim: Arc::default(),
        }));
        forget_oldest(&mut self.openings, |opening| opening.prompt.text.len());
    }

    fn add_prompt(&mut self, prompt: &Arc<Prompt>) {
        let others = self.prompts.iter().filter(|other| other.settings == prompt.settings && other.step != prompt.step);
        if let Some(bytes) = others.map(|other| common_opening(&prompt.text, &other.text)).max() {
            self.add_opening(prompt, bytes);
        }
        self.prompts.push_back(prompt.clone());
        forget_oldest(&mut self.prompts, |prompt| prompt.text.len());
    }
}

fn forget_oldest<T>(kept: &mut VecDeque<T>, bytes: impl Fn(&T) -> usize) {
    while kept.len() > TEXTS_KEPT_MAX || (kept.len() > 1 && kept.iter().map(&bytes).sum::<usize>() > BYTES_KEPT_MAX) {
        kept.pop_front();
    }
}

/// How much two texts share, back to the end of a paragraph or a line, so that a chance likeness beyond it does not count.
fn common_opening(one: &str, other: &str) -> usize {
    const STRIDE: usize = 256;
    if one == other {
        return one.len();
    }
    let pieces = one.as_bytes().chunks_exact(STRIDE).zip(other.as_bytes().chunks_exact(STRIDE));
    let skipped = STRIDE * pieces.take_while(|(own, theirs)| own == theirs).count();
    let rest = one.as_bytes()[skipped..].iter().zip(&other.as_bytes()[skipped..]);
    let common = &one[..one.floor_char_boundary(skipped + rest.take_while(|(own, theirs)| own == theirs).count())];
    let is_near = |end: &usize| common.len() - end < CACHED_BYTES_MIN;
    let end = ["\n\n", "\n", " "].into_iter().find_map(|seam| common.rfind(seam).filter(is_near));
    let end = end.unwrap_or(common.len() - common.len() % CACHED_BYTES_MIN);
    common[..common.floor_char_boundary(end)].trim_end().len()
}

impl Openings {
    /// What a prompt shares with others.
    pub async fn of(&self, prompt: Prompt, prospects: Prospects) -> Vec<Arc<Opening>> {
        let prompt = Arc::new(prompt);
        let (mut openings, is_lone) = {
            let mut known = locked(&self.known);
            known.add_prompt(&prompt);
            if let Some(bytes) = prospects.lasting_bytes.filter(|_| !prospects.is_batched) {
                known.add_opening(&prompt, bytes);
            }
            (known.openings_of(&prompt), !prospects.has_company || known.lone_nodes.contains(&prompt.step.node))
        };
        self.found.notify_waiters();
        // Each step that waits to be sent holds its openings, as does the list of those that are known.
        let is_worth_it =
            |opening: &Arc<Opening>| !prospects.is_batched || Arc::strong_count(opening) > BATCH_READERS_MIN;
        let deadline = Instant::now() + COMPANY_WAIT;
        loop {
            let found = self.found.notified();
            let latest = locked(&self.known).openings_of(&prompt);
            let has_joined = latest.len() > openings.len();
            openings = latest;
            if has_joined {
                self.found.notify_waiters();
            }
            if is_lone || openings.iter().any(is_worth_it) {
                break;
            }
            if tokio::time::timeout_at(deadline, found).await.is_err() {
                locked(&self.known).lone_nodes.insert(prompt.step.node.clone());
                break;
            }
        }
        openings.retain(is_worth_it);
        openings
    }

    /// Waits for any call that is caching one of these. If one is still cold, that falls to this step's call.
    pub async fn wait_until_warm<'a>(&'a self, step: &'a StepId, openings: &[Arc<Opening>]) -> Option<Warming<'a>> {
        let mut cold = Vec::new();
        for opening in openings.iter().filter(|opening| !opening.is_warm()) {
            let claim = opening.claim.clone().lock_owned().await;
            cold.extend((!opening.is_warm()).then(|| (opening.clone(), claim)));
        }
        if cold.is_empty() {
            return None;
        }
        locked(&self.warming).insert(step.clone(), cold);
        Some(Warming { openings: self, step })
    }

    /// The vendor has read this step's prompt, so others may follow.
    pub fn note_read(&self, step: &StepId, openings: &[Arc<Opening>]) {
        let own = locked(&self.warming).remove(step).unwrap_or_default();
        for opening in openings.iter().chain(own.iter().map(|(opening, _)| opening)) {
            *locked(&opening.last_read) = Some(Instant::now());
        }
    }
}

impl Drop for Warming<'_> {
    fn drop(&mut self) {
        locked(&self.openings.warming).remove(self.step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_ends_at_a_seam_and_never_inside_a_character() {
        let brief = "潮".repeat(2000);
        let with = |rest: &str| format!("{brief}{rest}");
        assert_eq!(common_opening(&with("\n\nItem 10"), &with("\n\nItem 11")), brief.len());
        assert_eq!(common_opening(&with("\nItem 10"), &with("\nItem 11")), brief.len());
        assert_eq!(common_opening(&with("汐"), &with("汛")), 4095);
        assert_eq!(common_opening(&with("a"), &with("a")), brief.len() + 1);
        assert_eq!(common_opening("one", "two"), 0);
    }
}
