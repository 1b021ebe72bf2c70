//! An agent's calls. Each is admitted, sent with the real key and recorded before the agent sees its reply.

use atlas_core::run::{CallEnd, CallStart, FailedCode, RunFailure, Verdict};
use atlas_core::step::budget::{self, Need};
use atlas_core::step::task::AgentLaunch;
use atlas_provider_sdk::Relayed;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::active::{ActiveStep, Setback};
use super::admission::{Admitted, Bid, CallBid, Claim};
use super::context::{Abort, Breakdown};
use crate::exec::AgentRequest;

/// With less than this no turn is any use.
const OUTPUT_TOKENS_MIN: u32 = 256;

pub(super) struct Meter<'a> {
    pub active: &'a ActiveStep,
    pub launch: &'a AgentLaunch,
    /// Cancelled when the process has ended, and to end it.
    pub stop: &'a CancellationToken,
    /// Why the last request could not be served in full.
    pub trouble: Option<RunFailure>,
}

impl Meter<'_> {
    /// Answers one request at a time, and stops the process when it can answer no more. Returns its trouble.
    pub async fn serve(mut self, mut requests: mpsc::Receiver<AgentRequest>) -> Result<Option<RunFailure>, Breakdown> {
        let _stop_process = self.stop.drop_guard_ref();
        // The agent counts turns. This bounds its retries, and whatever else has found the token.
        let mut calls_left = 4 * self.launch.work.turns_max + 8;
        let calls_max = calls_left;
        while let Some(request) = self.next_request(&mut requests).await {
            if calls_left == 0 {
                let reason = format!("it made {calls_max} requests, far more than max_turns allows");
                return Ok(Some(RunFailure::new(FailedCode::MaxTurns, reason)));
            }
            calls_left -= 1;
            match self.call(&request).await {
                Ok(reply) => request.answer(Ok(reply)),
                Err(Setback::Failed(failure)) => request.answer(Err(self.trouble.insert(failure).clone())),
                Err(Setback::AskAgain) => break,
                Err(Setback::Breakdown(breakdown)) => return Err(breakdown),
            }
        }
        Ok(self.trouble)
    }

    async fn next_request(&self, requests: &mut mpsc::Receiver<AgentRequest>) -> Option<AgentRequest> {
        self.stop.run_until_cancelled(requests.recv()).await.flatten()
    }

    /// The output cap is lowered to what the budget can pay for, so that an agent can spend its cap to the end.
    async fn call(&mut self, request: &AgentRequest) -> Result<String, Setback> {
        let binding = &self.launch.binding;
        let input_bytes = request.bytes();
        let wanted = request.output_cap().unwrap_or(u32::MAX).clamp(1, self.launch.output_tokens_max.max(1));
        let cost_of = |tokens| budget::reservation(&binding.price.unwrap_or_default(), input_bytes, tokens);
        let need = match binding.price {
            Some(_) => Need::Between { least: cost_of(wanted.min(OUTPUT_TOKENS_MIN)), most: cost_of(wanted) },
            None => Need::Unpriced,
        };
        let lane = self.active.context.equipment.lanes.get(&binding.model);
        let claim =
            Claim { lane, takes_slot: false, reserves_at_least: need.least(), given_up: Some(self.stop.clone()) };
        let bid = || {
            let call = CallBid { start: CallStart::of(&binding.model), need, input_bytes };
            std::future::ready(Ok(Bid { prepared: (), process: None, call: Some(call) }))
        };
        let Admitted { permits: _permits, reservation, .. } = self.active.admit(claim, bid).await?;
        let reservation = reservation.ok_or(Setback::AskAgain)?;
        if self.stop.is_cancelled() {
            reservation.cancel()?;
            return Err(Setback::AskAgain);
        }
        let affordable = |(price, amount)| budget::affordable_tokens(&price, input_bytes, wanted, amount);
        let tokens = binding.price.zip(reservation.amount()).map_or(wanted, affordable);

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
                (end, Err(Setback::Failed(RunFailure::new(failure.code.into(), failure.reason))))
            }
            Some(Ok(Relayed { body, mut usage, .. })) => {
                // The vendor's API reports no cost, as the program that this binding names would have.
                if let Some((usage, price)) = usage.as_mut().zip(binding.price).filter(|_| binding.reports_cost) {
                    usage.reported_nanousd = Some(price.cost(usage).0);
                }
                let was_cut = tokens < wanted && usage.is_some_and(|usage| usage.output_tokens >= tokens.into());
                let budgets = context.journal.with_state(|state| self.active.budgets(state));
                self.trouble =
                    was_cut.then(|| budget::over_budget(&binding.model, input_bytes, cost_of(wanted), &budgets));
                (billed(Verdict::Relayed, usage.into()), Ok(body))
            }
        };
        reservation.settle(end)?;
        context.journal.commit().await?;
        reply
    }
}
