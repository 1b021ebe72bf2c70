//! The calls that wait in vendors' batches. They outlive their writer.

use jiff::Timestamp;

use super::RunState;
use crate::model::ModelRef;
use crate::run::{Call, StepId, StepState};

#[derive(Clone, Debug)]
pub struct Batch {
    pub model: ModelRef,
    pub opened: Timestamp,
    pub item_count: u32,
    /// The vendor's. Without it, nothing says whether the vendor has the batch.
    pub id: Option<String>,
    /// How many calls still wait for it.
    pub open_count: u32,
}

impl StepState {
    /// Its open call, if that is in a batch or waits for the next.
    pub fn batched_call(&self) -> Option<&Call> {
        self.attempts.last()?.calls().last().filter(|call| call.end.is_none() && call.start.is_batched)
    }
}

impl RunState {
    pub(super) fn open_batch(&mut self, at: Timestamp, name: String, steps: &[StepId]) -> Result<(), &'static str> {
        let calls = steps.iter().map(|id| self.step(id)?.batched_call());
        let calls = calls.collect::<Option<Vec<&Call>>>().ok_or("a step has no call for a batch")?;
        let model = calls.first().ok_or("a batch is empty")?.start.model.clone();
        if self.batches.contains_key(&name) {
            return Err("a batch opens twice");
        }
        let item_count = steps.len() as u32;
        let (index, _) =
            self.batches.insert_full(name, Batch { model, opened: at, item_count, id: None, open_count: item_count });
        for id in steps {
            self.leave_batch(id);
            if let Some(call) = self.step_mut(id).and_then(|step| step.attempts.last_mut()?.last_call_mut()) {
                call.batch = Some(index as u32);
            }
        }
        Ok(())
    }

    /// For a call that is about to end, or to move to another batch.
    pub(super) fn leave_batch(&mut self, id: &StepId) {
        let index = self.step(id).and_then(|step| step.batched_call()?.batch);
        if let Some((_, batch)) = index.and_then(|index| self.batches.get_index_mut(index as usize)) {
            batch.open_count = batch.open_count.saturating_sub(1);
        }
    }

    /// The name of the batch that a step's open call was last put in.
    pub fn batch_of(&self, id: &StepId) -> Option<&str> {
        Some(self.batches.get_index(self.step(id)?.batched_call()?.batch? as usize)?.0)
    }

    pub fn open_batches(&self) -> impl Iterator<Item = (&String, &Batch)> {
        self.batches.iter().filter(|(_, batch)| batch.open_count > 0)
    }
}
