//! One paid request: admit, commit, execute, judge, record.

use atlas_core::model::ModelRef;
use atlas_core::money::Price;
use atlas_core::pace::Feedback;
use atlas_core::run::{CallEnd, CallStart, Remote};
use atlas_core::step::budget::{self, Grant, Need};
use atlas_core::step::judge::judge_call;
use atlas_core::step::machine::Action;
use atlas_core::step::task::{CallReport, CallTask, Prompt, Task};
use atlas_core::step::{ConversationEntry, request_bytes};
use atlas_provider_sdk::{Failure, Request};
use tokio::time::Instant;

use super::active::{ActiveStep, Setback};
use super::admission::{Admitted, BYTES_PER_TOKEN, Bid, CallBid, Claim, Reservation};
use crate::blocking::blocking_if_large;
use crate::exec::{Assignment, Permits, request_of};
use crate::store::Stored;

struct PreparedCall {
    task: Box<CallTask>,
    request: Box<Request>,
    /// A download that failed is recorded as the call's failure.
    readiness: Result<(), Failure>,
}

fn price_of(task: &CallTask, is_batched: bool) -> Option<Price> {
    task.binding.price.map(|price| if is_batched { price.in_batch() } else { price })
}

impl ActiveStep {
    /// Thousands of these may be in flight, so what is large or brief is boxed.
    pub async fn make_call(&self, task: Box<CallTask>) -> Result<Permits, Setback> {
        let label = self.label_for(&task);
        let _turn = match label {
            Some(_) => Some(Box::pin(self.get_workers_ready(None)).await?),
            None => None,
        };
        let openings = self.openings_for(&task);
        let must_be_warm = !openings.is_empty() && (!task.is_batched || self.may_warm_for_batch(&task)?);
        let warming = match must_be_warm {
            true => {
                self.unless_stopped(Box::pin(self.context.openings.wait_until_warm(&self.step.id, openings))).await?
            }
            false => None,
        };
        // The items of a batch are read side by side, so none could wait for another to fill the cache.
        let is_batched = task.is_batched && warming.is_none();
        let claim = self.claim_for(&task, is_batched);
        let prepare = async |model: &ModelRef| {
            // A later wave has waited for money, and the cache has not.
            if is_batched && must_be_warm && !openings.iter().all(|opening| opening.is_warm()) {
                return Err(Setback::AskAgain);
            }
            self.prepare_call(model, is_batched, label).await
        };
        // The task is made afresh once it is admitted, so a call in the queue holds only its model's name.
        let model = task.binding.model.clone();
        drop(task);
        let Admitted { prepared, mut permits, reservation } = self.admit(claim, || Box::pin(prepare(&model))).await?;
        let Some(reservation) = reservation else { return Ok(permits) };
        if self.is_called_off() {
            reservation.cancel()?;
            return Ok(permits);
        }
        if is_batched {
            return Ok(permits);
        }
        let PreparedCall { task, request, readiness } = prepared;
        if label.is_some() {
            let assignment = Assignment::Call { task: task.clone(), request };
            Box::pin(self.follow(Task::Call(task), Some(assignment), &mut permits)).await?;
            return Ok(permits);
        }
        let sent = Instant::now();
        let report = match readiness {
            Ok(()) => self.unless_aborted(self.executor().call(&task, &request)).await,
            Err(failure) => Ok(CallReport { attempt: task.attempt.clone(), result: Err(failure), duration_ms: 0 }),
        };
        match report {
            Ok(report) => {
                self.learn_from(&task, &report, &mut permits);
                Box::pin(self.record_call(reservation, task, request, report)).await?;
            }
            Err(reason) => {
                let end = CallEnd::unknown(&reservation.start, reason, sent.elapsed().as_millis() as u64);
                reservation.settle(end)?;
            }
        }
        Ok(permits)
    }

    /// A model's searches are made here, as its other tools are.
    fn label_for(&self, task: &CallTask) -> Option<&String> {
        self.step.spec.runs_on.as_ref().filter(|_| matches!(task.prompt, Prompt::Conversation(_)))
    }

    /// Lets later calls know of the vendor's cache and limits.
    pub fn learn_from(&self, task: &CallTask, report: &CallReport, permits: &mut Permits) {
        let openings = self.openings_for(task);
        if report.result.is_ok() && !openings.is_empty() {
            self.context.openings.note_read(&self.step.id, openings);
        }
        permits.tell_pacer(match &report.result {
            Ok(reply) => Feedback::of_answer(&reply.quotas, reply.usage),
            Err(failure) => self.feedback_on(failure, &task.binding.model),
        });
    }

    /// A call at the full price is not worth it for a second try, and must fit under the caps.
    fn may_warm_for_batch(&self, task: &CallTask) -> Stored<bool> {
        if self.with_state(|state| state.calls().next().map(drop)).is_some() {
            return Ok(false);
        }
        let Some(price) = task.binding.price else { return Ok(true) };
        let most = budget::reservation(&price, self.input_bytes_roughly(), self.step.spec.output_cap(&task.binding));
        Ok(budget::grant(Need::Exactly(most), &self.all_budgets(most)?) != Grant::Never)
    }

    fn claim_for(&self, task: &CallTask, is_batched: bool) -> Claim {
        let binding = &task.binding;
        let output_cap = self.step.spec.output_cap(binding);
        let is_own_work = matches!(task.prompt, Prompt::Conversation(_));
        let floor =
            price_of(task, is_batched).filter(|_| is_own_work).map(|price| budget::reservation(&price, 0, output_cap));
        Claim {
            // A batch has limits of its own.
            model: (!is_batched).then(|| binding.model.clone()),
            input_bytes: if is_own_work { self.input_bytes_roughly() } else { 0 },
            takes_slot: true,
            reserves_at_least: floor.unwrap_or_default(),
            given_up: None,
        }
    }

    /// Without reading the request: what the step was shown, or what its last call sent if it has made one.
    pub fn input_bytes_roughly(&self) -> u64 {
        let last_sent = self.with_state(|state| {
            state.attempts.iter().rev().find_map(|attempt| attempt.calls().last()?.end.as_ref()?.usage)
        });
        if let Some(usage) = last_sent {
            return usage.input_tokens.saturating_mul(BYTES_PER_TOKEN);
        }
        let system_bytes = self.step.spec.work.system().map_or(0, |system| system.len() as u64);
        system_bytes.saturating_add(self.shown_bytes)
    }

    async fn prepare_call(
        &self,
        model: &ModelRef,
        is_batched: bool,
        label: Option<&String>,
    ) -> Result<Bid<PreparedCall>, Setback> {
        let readiness = if label.is_some() { Ok(()) } else { self.executor().prepare_call(&self.step.id, model).await };
        // While it queued, mail may have come, time run short, or its model's breaker opened.
        let mut task = match self.next_action() {
            Action::Attempt(Task::Call(task)) if task.binding.model == *model && (task.is_batched || !is_batched) => {
                task
            }
            _ => return Err(Setback::AskAgain),
        };
        self.mark_openings(&mut task);
        let (task, request) = self.read_request(task).await?;
        let input_bytes = request_bytes(&request, &task.binding);
        let most = price_of(&task, is_batched)
            .map(|price| budget::reservation(&price, input_bytes, request.max_output_tokens));
        let mut start = CallStart { is_batched, remote: Remote::on(label), ..CallStart::of(&task.binding.model) };
        if let Prompt::Conversation(conversation) = &task.prompt {
            start.correction.clone_from(&conversation.correction);
            start.mail.clone_from(&conversation.mail);
        }
        let call = CallBid { start, need: most.map_or(Need::Unpriced, Need::Exactly), input_bytes };
        Ok(Bid { prepared: PreparedCall { task, request, readiness }, process: None, call: Some(call) })
    }

    async fn read_request(&self, task: Box<CallTask>) -> Stored<(Box<CallTask>, Box<Request>)> {
        let store = self.context.journal.artifacts.clone();
        let bytes = match &task.prompt {
            Prompt::WebSearch(_) => 0,
            Prompt::Conversation(conversation) => match &conversation.entries[..] {
                [ConversationEntry::Projection(_)] => self.shown_bytes,
                // A longer conversation may be large whatever its projection is.
                _ => u64::MAX,
            },
        };
        blocking_if_large(bytes, move || request_of(&task, &store.artifacts).map(|request| (task, request.into())))
            .await
    }

    /// Takes the report of a call that an earlier writer began, or that was in a batch.
    pub async fn record_inherited_call(&self, task: Box<CallTask>, report: CallReport) -> Stored<()> {
        let (task, request) = self.read_request(task).await?;
        match Reservation::inherited(self) {
            Some(reservation) => self.record_call(reservation, task, request, report).await,
            None => Ok(()),
        }
    }

    async fn record_call(
        &self,
        reservation: Reservation<'_>,
        task: Box<CallTask>,
        request: Box<Request>,
        report: CallReport,
    ) -> Stored<()> {
        let reply_bytes = match &report.result {
            Ok(reply) => reply.text.len() + reply.reasoning.len(),
            Err(failure) => failure.partial_text.len(),
        };
        let bytes = request.texts().map(str::len).sum::<usize>() + reply_bytes;
        let spec = self.step.spec.clone();
        let store = self.context.journal.artifacts.clone();
        let start = reservation.start.clone();
        let judge = move || judge_call(&spec, &task, &request, &start, &report, &|text| store.put(text));
        let end = blocking_if_large(bytes as u64, judge).await?;
        let has_check = self.step.spec.work.check().is_some();
        reservation.settle(if has_check { Box::pin(self.checked(end)).await } else { end })
    }
}
