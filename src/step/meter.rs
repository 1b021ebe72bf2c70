//! An agent's calls. Each is admitted, sent with the real key and recorded before the agent sees its reply.

use atlas_core::pace::{Feedback, PAUSE_MAX};
use atlas_core::run::{CallEnd, CallStart, Event, FailedCode, Passing, RunFailure, Verdict};
use atlas_core::step::budget;
use atlas_core::step::judge::Trouble;
use atlas_core::step::task::AgentLaunch;
use atlas_core::step::{Prospect, Wait};
use atlas_provider_sdk::{FailureCode, Relayed};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::active::{ActiveStep, NAP_MAX, Setback};
use super::admission::{Admitted, Bid, CallBid, Claim};
use super::breakdown::Breakdown;
use super::context::Abort;
use crate::exec::{AgentRequest, CallsLeft, RequestCost, with_cost};

pub(super) struct Meter<'a> {
    pub active: &'a ActiveStep,
    pub launch: &'a AgentLaunch,
    /// Cancelled when the process has ended, and to end it.
    pub stop: &'a CancellationToken,
    /// Why the last request could not be served in full.
    pub trouble: Option<Trouble>,
}

impl Meter<'_> {
    /// Answers one request at a time, and stops the process when it can answer no more. Returns its trouble.
    pub async fn serve(mut self, mut requests: mpsc::Receiver<AgentRequest>) -> Result<Option<Trouble>, Breakdown> {
        let _stop_process = self.stop.drop_guard_ref();
        let mut calls_left = CallsLeft::of(&self.launch.work);
        while let Some(request) = self.next_request(&mut requests).await {
            if let Err(failure) = calls_left.take() {
                return Ok(Some(Trouble::Failure(failure)));
            }
            match self.call_in_any_weather(&request).await {
                Ok(reply) => request.answer(Ok(reply)),
                Err(Setback::Failed(failure)) => {
                    self.trouble = Some(Trouble::Failure(failure.clone()));
                    request.answer(Err(failure));
                }
                Err(Setback::AskAgain) => break,
                Err(Setback::Breakdown(breakdown)) => return Err(breakdown),
            }
        }
        Ok(self.trouble)
    }

    async fn next_request(&self, requests: &mut mpsc::Receiver<AgentRequest>) -> Option<AgentRequest> {
        self.stop.run_until_cancelled(requests.recv()).await.flatten()
    }

    /// The agent sees no passing failure. It is kept waiting through a short one, which keeps what it has read so far.
    async fn call_in_any_weather(&mut self, request: &AgentRequest) -> Result<String, Setback> {
        let model = &self.launch.binding.model;
        while !self.stop.is_cancelled() && !self.active.context.is_halted() {
            match self.active.prospect(model) {
                Prospect::Ready => match self.call(request).await {
                    Err(Setback::AskAgain) => {}
                    reply => return reply,
                },
                Prospect::Wait(wait) if self.is_worth_staying_for(&wait) => {
                    let until = wait.awaited.until;
                    self.active.context.journal.append_if(|_| wait.is_news, Event::ModelAwaited(wait.awaited))?;
                    request.excuse(wait.left.min(NAP_MAX));
                    self.stop.run_until_cancelled(self.active.nap_until(until)).await.transpose()?;
                }
                Prospect::Wait(Wait { awaited, .. }) => return Err(self.stop_for_weather(awaited.reason)),
                Prospect::Hopeless(_) => return Err(self.stop_for_weather(FailureCode::Unavailable)),
            }
        }
        Err(Setback::AskAgain)
    }

    /// A running agent holds a slot, so for a longer wait it is stopped, and later goes on from its edits.
    fn is_worth_staying_for(&self, wait: &Wait) -> bool {
        let has_fallback = self.active.step.spec.chain.len() > 1;
        wait.spell_length <= PAUSE_MAX && !(wait.is_prolonged && has_fallback)
    }

    /// In the vendor's own words, if this agent has heard any.
    fn stop_for_weather(&mut self, otherwise: FailureCode) -> Setback {
        let heard = self.active.with_state(|state| {
            let last = *state.passing_failures(&self.launch.binding.model).first()?;
            let (FailedCode::Attempt(code), reason) = last.end.as_ref()?.verdict.rejection()? else { return None };
            Some(Trouble::Weather(code, reason.to_owned()))
        });
        self.trouble = heard.or(Some(Trouble::Weather(otherwise, "the model is turning away other calls".to_owned())));
        Setback::AskAgain
    }

    async fn call(&mut self, request: &AgentRequest) -> Result<String, Setback> {
        let binding = &self.launch.binding;
        let cost = RequestCost::of(request, self.launch);
        let input_bytes = cost.input_bytes;
        let need = cost.need();
        let claim = Claim {
            model: Some(binding.model.clone()),
            input_bytes,
            takes_slot: false,
            reserves_at_least: need.least(),
            given_up: Some(self.stop.clone()),
        };
        let bid = || {
            let call = CallBid { start: CallStart::of(&binding.model), need, input_bytes };
            std::future::ready(Ok(Bid { prepared: (), process: None, call: Some(call) }))
        };
        let queued = Instant::now();
        let Admitted { mut permits, reservation, .. } = self.active.admit(claim, bid).await?;
        request.excuse(queued.elapsed());
        let reservation = reservation.ok_or(Setback::AskAgain)?;
        if self.stop.is_cancelled() {
            reservation.cancel()?;
            return Err(Setback::AskAgain);
        }
        let tokens = cost.output_cap(reservation.amount());

        let sent = Instant::now();
        let result = self.stop.run_until_cancelled(self.active.executor().relay(&binding.model, request, tokens)).await;
        let duration_ms = sent.elapsed().as_millis() as u64;
        let billed = |verdict, billing| CallEnd::billed(verdict, billing, binding, &reservation.start, duration_ms);
        let context = &self.active.context;
        let (end, reply) = match result {
            None => {
                let reason = context.abort_reason().map_or("the agent ended while this was in flight", Abort::reason);
                (CallEnd::unknown(&reservation.start, reason, duration_ms), Err(Setback::AskAgain))
            }
            Some(Err(failure)) => {
                let end = billed(Verdict::of_failure(&failure), failure.billing);
                permits.tell_pacer(self.active.feedback_on(&failure, &binding.model));
                if Passing::of(&failure).is_some() && !self.active.patience().is_none() {
                    (end, Err(Setback::AskAgain))
                } else {
                    (end, Err(Setback::Failed(RunFailure::new(failure.code.into(), failure.reason))))
                }
            }
            Some(Ok(Relayed { body, usage, quotas, .. })) => {
                permits.tell_pacer(Feedback::of_answer(&quotas, usage));
                let budgets =
                    cost.has_cut(tokens, usage).then(|| self.active.all_budgets(cost.most()).unwrap_or_default());
                let over_budget =
                    |budgets: Vec<_>| budget::over_budget(&binding.model, input_bytes, cost.most(), &budgets);
                self.trouble = budgets.map(over_budget).map(Trouble::Failure);
                (billed(Verdict::Relayed, with_cost(usage, binding).into()), Ok(body))
            }
        };
        reservation.settle(end)?;
        context.journal.commit().await?;
        reply
    }
}
