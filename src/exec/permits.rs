//! Taking a place in several limited pools at once: a provider's calls, a run's slots, a sub-workflow's.
//!
//! A waiter holds none of them until it can have them all. So a queue for one provider keeps no slot from another, and
//! an agent that holds a slot can never be stuck behind a call that holds its provider's last permit.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::blocking::locked;

#[derive(Clone)]
pub struct Pool(Arc<AtomicUsize>);

/// Hands out the places of every pool in a process, oldest request first.
#[derive(Clone, Default)]
pub struct Dispatcher(Arc<Mutex<Queues>>);

#[derive(Default)]
struct Queues {
    tickets_given: u64,
    queues: Vec<Queue>,
}

/// Those who wait for the same pools. If the first must wait, so must the rest.
struct Queue {
    pools: Vec<Pool>,
    waiters: VecDeque<(u64, oneshot::Sender<Places>)>,
}

/// One place in each of some pools, until it is dropped.
pub struct Places {
    dispatcher: Dispatcher,
    pools: Vec<Pool>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self(Arc::new(AtomicUsize::new(size as usize)))
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

// A pool's count is read and changed only under the dispatcher's lock.
fn are_free(pools: &[Pool]) -> bool {
    pools.iter().all(|pool| pool.0.load(Ordering::Relaxed) > 0)
}

impl Dispatcher {
    pub async fn take(&self, pools: &[Pool]) -> Places {
        loop {
            let (sender, granted) = oneshot::channel();
            {
                let mut state = locked(&self.0);
                if are_free(pools) {
                    return self.occupy(pools);
                }
                state.enqueue(pools, sender);
            }
            if let Ok(places) = granted.await {
                return places;
            }
        }
    }

    pub fn try_take(&self, pools: &[Pool]) -> Option<Places> {
        let _state = locked(&self.0);
        are_free(pools).then(|| self.occupy(pools))
    }

    fn occupy(&self, pools: &[Pool]) -> Places {
        for pool in pools {
            pool.0.fetch_sub(1, Ordering::Relaxed);
        }
        Places { dispatcher: self.clone(), pools: pools.to_vec() }
    }

    fn give_back(&self, pools: &[Pool]) {
        let mut state = locked(&self.0);
        for pool in pools {
            pool.0.fetch_add(1, Ordering::Relaxed);
        }
        let mut grants = Vec::new();
        while let Some(queue) = state.oldest_that_can_go() {
            let waiter = queue.waiters.pop_front().map(|(_, waiter)| waiter).filter(|waiter| !waiter.is_closed());
            grants.extend(waiter.map(|waiter| (waiter, self.occupy(&queue.pools))));
        }
        state.queues.retain(|queue| !queue.waiters.is_empty());
        // Sent outside the lock, since places that nobody receives come straight back here.
        drop(state);
        for (waiter, places) in grants {
            let _ = waiter.send(places);
        }
    }
}

impl Queues {
    fn enqueue(&mut self, pools: &[Pool], waiter: oneshot::Sender<Places>) {
        self.tickets_given += 1;
        let waiter = (self.tickets_given, waiter);
        match self.queues.iter_mut().find(|queue| queue.pools == pools) {
            Some(queue) => queue.waiters.push_back(waiter),
            None => self.queues.push(Queue { pools: pools.to_vec(), waiters: [waiter].into() }),
        }
    }

    fn oldest_that_can_go(&mut self) -> Option<&mut Queue> {
        let ready = self.queues.iter_mut().filter(|queue| !queue.waiters.is_empty() && are_free(&queue.pools));
        ready.min_by_key(|queue| queue.waiters[0].0)
    }
}

impl Places {
    /// Gives back all but the place in the first pool.
    pub(super) fn keep_first(&mut self) {
        self.dispatcher.give_back(&self.pools.split_off(1));
    }

    pub(super) fn join(&mut self, mut other: Self) {
        self.pools.append(&mut other.pools);
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        self.dispatcher.give_back(&self.pools);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_waiter_holds_nothing_and_the_oldest_that_can_go_goes_first() {
        let dispatcher = Dispatcher::default();
        let [provider, slots] = [Pool::new(1), Pool::new(1)].map(|pool| [pool]);
        let both = [provider[0].clone(), slots[0].clone()];

        let busy_provider = dispatcher.try_take(&provider).unwrap();
        let mut call = Box::pin(dispatcher.take(&both));
        assert!(call.as_mut().now_or_never().is_none());
        let agent = dispatcher.try_take(&slots).expect("waiting for a permit holds no slot");
        drop(busy_provider);
        assert!(dispatcher.try_take(&provider).is_some(), "waiting for a slot holds no permit");

        let mut later = Box::pin(dispatcher.take(&slots));
        assert!(later.as_mut().now_or_never().is_none());
        drop(agent);
        assert!(later.as_mut().now_or_never().is_none(), "the older waiter has the slot");
        drop(call);
        assert!(later.now_or_never().is_some(), "one that gave up passes its places on");
    }
}
