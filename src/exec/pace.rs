//! One model's pacer, on this process's clock, with the line of calls that wait for it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use atlas_core::pace::{Feedback, Hindrance, Pacer, Ticket, Turn, WaitsOut};
use tokio::sync::{MutexGuard, Notify};
use tokio::time::Instant;

use crate::blocking::locked;

pub struct Pace {
    pacer: Mutex<Pacer>,
    began: Instant,
    /// Only the first in line watches the pacer, so a change wakes one call and not all.
    line: tokio::sync::Mutex<()>,
    heard: Notify,
}

/// A call that asks for its turn.
#[derive(Clone)]
pub struct Caller {
    pub pace: Arc<Pace>,
    /// An estimate of its input.
    pub tokens: u64,
    pub waits_out: WaitsOut,
}

/// The model takes no calls for now. The step's machine decides what to do about that.
pub struct Closed;

/// A call that has been let go. Unless it is told what came of that, the pacer forgets it.
pub struct Departure {
    pace: Arc<Pace>,
    ticket: Option<Ticket>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            pacer: Mutex::default(),
            began: Instant::now(),
            line: tokio::sync::Mutex::default(),
            heard: Notify::new(),
        }
    }
}

impl Pace {
    /// Why the model is sent nothing, and for how much longer.
    pub fn closure(&self) -> Option<(Hindrance, Duration)> {
        let (hindrance, until) = locked(&self.pacer).closure();
        Some((hindrance, until.checked_sub(self.began.elapsed())?))
    }
}

impl Caller {
    fn turn(&self, pacer: &mut Pacer) -> Turn {
        let (hindrance, _) = pacer.closure();
        if self.waits_out.includes(hindrance) { pacer.turn(self.pace.began.elapsed(), self.tokens) } else { Turn::Now }
    }

    /// If it had to stand in line, it keeps the head of the line until the guard is dropped.
    pub(super) async fn wait_for_turn(&self) -> Result<Option<MutexGuard<'_, ()>>, Closed> {
        let Pace { pacer, began, line, heard } = &*self.pace;
        let mut head = None;
        loop {
            let news = heard.notified();
            let turn = self.turn(&mut locked(pacer));
            match turn {
                Turn::Now => return Ok(head),
                Turn::Closed(..) => return Err(Closed),
                Turn::At(_) if head.is_none() => head = Some(line.lock().await),
                Turn::At(at) => _ = tokio::time::timeout_at(*began + at, news).await,
            }
        }
    }

    /// `None` if its turn has gone again.
    pub(super) fn depart(&self) -> Option<Departure> {
        let mut pacer = locked(&self.pace.pacer);
        let ticket =
            (self.turn(&mut pacer) == Turn::Now).then(|| pacer.send(self.pace.began.elapsed(), self.tokens))?;
        Some(Departure { pace: self.pace.clone(), ticket: Some(ticket) })
    }
}

impl Departure {
    pub fn leave(&self) {
        if let Some(ticket) = self.ticket {
            locked(&self.pace.pacer).note_leaving(self.pace.began.elapsed(), ticket);
        }
    }

    pub fn tell(&mut self, feedback: Feedback<'_>) {
        if let Some(ticket) = self.ticket.take() {
            locked(&self.pace.pacer).hear(self.pace.began.elapsed(), ticket, feedback);
            self.pace.heard.notify_waiters();
        }
    }
}

impl Drop for Departure {
    fn drop(&mut self) {
        self.tell(Feedback::Void);
    }
}
