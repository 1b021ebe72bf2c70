//! An agent's calls on a worker. They are paid from an allotment that its coordinator has reserved, and never pass it.

use std::time::Duration;

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::pace::PAUSE_MAX;
use atlas_core::run::{CallEnd, CallStart, FailedCode, Passing, ReportedCall, RunFailure, Verdict};
use atlas_core::step::backoff;
use atlas_core::step::judge::Trouble;
use atlas_core::step::task::{AgentLaunch, ProcessReport};
use atlas_provider_sdk::agent::Ending;
use atlas_provider_sdk::{Billing, Failure};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::executor::{Funding, PreparedProcess};
use super::gateway::AgentRequest;
use super::lanes::{Lane, Permits};
use super::metering::{CallsLeft, RequestCost, with_cost};
use super::permits::Dispatcher;
use crate::store::Stored;

/// For a failure that may be billed, or that looks like a mistake.
const TRIES: u32 = 3;
const DROPPED: &str = "the agent ended while this was in flight";

/// Empty for a command.
#[derive(Default, Serialize, Deserialize)]
pub struct Spending {
    pub calls: Vec<MeteredCall>,
    /// Why its last request was not served in full.
    pub trouble: Option<Trouble>,
    /// Present if that was for want of money.
    pub shortfall: Option<Shortfall>,
}

/// What the request needed to be of any use, and to be served in full.
#[derive(Serialize, Deserialize)]
pub struct Shortfall {
    pub least: NanoUsd,
    pub most: NanoUsd,
}

/// It has no cost of its own: the coordinator works that out from the run's price.
#[derive(Serialize, Deserialize)]
pub struct MeteredCall {
    reserved: Option<NanoUsd>,
    verdict: Verdict,
    billing: Billing,
    duration_ms: u64,
}

impl MeteredCall {
    /// It may come from anyone, so it can name no artifact, and only a call that was turned away can be free.
    pub fn priced(&self, binding: &Binding) -> ReportedCall {
        let start = CallStart { reserved_nanousd: self.reserved, ..CallStart::of(&binding.model) };
        let (verdict, billing) = match (&self.verdict, self.billing) {
            (Verdict::Rejected { .. }, billing) => (self.verdict.clone().clipped(), billing),
            (Verdict::Relayed, billing @ (Billing::Used(_) | Billing::Unknown)) => (Verdict::Relayed, billing),
            _ => (Verdict::OutcomeUnknown { reason: DROPPED.to_owned() }, Billing::Unknown),
        };
        let end = CallEnd::billed(verdict, billing, binding, &start, self.duration_ms);
        ReportedCall { reserved_nanousd: self.reserved, end }
    }
}

pub struct Allotment<'a> {
    pub launch: &'a AgentLaunch,
    /// `None` if its model has no price.
    pub left: Option<NanoUsd>,
    pub is_patient: bool,
    pub dispatcher: &'a Dispatcher,
    pub lane: &'a Lane,
    /// Cancelled when the process has ended, and to end it.
    pub stop: &'a CancellationToken,
    pub spending: Spending,
}

impl Allotment<'_> {
    pub async fn run(mut self, process: Box<dyn PreparedProcess>) -> Stored<(ProcessReport, Spending)> {
        if self.launch.binding.is_subscription() {
            let report = process.run(Funding::Subscription(self.left.unwrap_or_default()), self.stop.clone()).await?;
            let is_short = report.agent.as_ref().is_some_and(|agent| agent.ending == Ending::OutOfBudget);
            self.spending.shortfall =
                self.left.filter(|_| is_short).map(|most| Shortfall { least: NanoUsd(most.0 / 2), most });
            let (verdict, billing) = report.as_one_call();
            self.record(MeteredCall { reserved: self.left, verdict, billing, duration_ms: report.duration_ms });
            return Ok((report, self.spending));
        }
        let (meter, requests) = mpsc::channel(1);
        let running = process.run(Funding::Metered(meter), self.stop.clone());
        let (report, served) = tokio::join!(running, self.serve(requests));
        served?;
        Ok((report?, self.spending))
    }

    /// Answers one request at a time, and stops the process when it can answer no more.
    async fn serve(&mut self, mut requests: mpsc::Receiver<AgentRequest>) -> Stored<()> {
        let _stop_process = self.stop.drop_guard_ref();
        let mut calls_left = CallsLeft::of(&self.launch.work);
        while let Some(request) = self.stop.run_until_cancelled(requests.recv()).await.flatten() {
            if let Err(failure) = calls_left.take() {
                self.spending.trouble = Some(Trouble::Failure(failure));
                break;
            }
            let Some(reply) = self.call_in_any_weather(&request).await? else { break };
            if let Err(failure) = &reply {
                self.spending.trouble = Some(Trouble::Failure(failure.clone()));
            }
            request.answer(reply);
        }
        Ok(())
    }

    /// `None` if the agent must stop. A long wait is its coordinator's, which holds no slot meanwhile.
    async fn call_in_any_weather(&mut self, request: &AgentRequest) -> Stored<Option<Result<String, RunFailure>>> {
        let cost = RequestCost::of(request, self.launch);
        let mut waited = Duration::ZERO;
        let mut doubtful_tries = 0;
        for tries in 1.. {
            if self.left.is_some_and(|left| left < cost.need().least()) {
                return Ok(Some(Err(self.fall_short(cost.need().least(), &cost))));
            }
            let failure = match self.call(request, &cost).await? {
                None => break,
                Some(Ok(reply)) => return Ok(Some(Ok(reply))),
                Some(Err(failure)) => failure,
            };
            let Some(passing) = Passing::of(&failure).filter(|_| self.is_patient) else {
                return Ok(Some(Err(RunFailure::new(failure.code.into(), failure.reason))));
            };
            let has_answered = self.spending.calls.iter().any(|call| call.verdict == Verdict::Relayed);
            doubtful_tries += u32::from(passing == Passing::Cut || (passing == Passing::Outage && !has_answered));
            let wait = failure.retry_after_ms.map_or(Duration::ZERO, Duration::from_millis).max(backoff(tries));
            waited = waited.saturating_add(wait);
            if waited > PAUSE_MAX || doubtful_tries == TRIES {
                self.spending.trouble = Some(Trouble::Weather(failure.code, failure.reason));
                break;
            }
            request.excuse(wait);
            self.stop.run_until_cancelled(tokio::time::sleep(wait)).await;
        }
        Ok(None)
    }

    /// `None` if the agent has been stopped.
    async fn call(&mut self, request: &AgentRequest, cost: &RequestCost) -> Stored<Option<Result<String, Failure>>> {
        let queued = Instant::now();
        let permits = self.stop.run_until_cancelled(Permits::take(self.dispatcher, Some(self.lane), &[])).await;
        let Some(_permits) = permits.transpose()? else { return Ok(None) };
        request.excuse(queued.elapsed());
        let reserved = self.left.map(|left| left.min(cost.most()));
        let output_cap = cost.output_cap(reserved);
        let sent = Instant::now();
        let result = self.stop.run_until_cancelled(request.send(&*self.lane.provider, output_cap)).await;
        let (verdict, billing) = match &result {
            None => (Verdict::OutcomeUnknown { reason: DROPPED.to_owned() }, Billing::Unknown),
            Some(Err(failure)) => (Verdict::of_failure(failure), failure.billing),
            Some(Ok(reply)) => {
                self.spending.shortfall = None;
                let shortfall =
                    cost.has_cut(output_cap, reply.usage).then(|| self.fall_short(reserved.unwrap_or_default(), cost));
                self.spending.trouble = shortfall.map(Trouble::Failure);
                (Verdict::Relayed, with_cost(reply.usage, &self.launch.binding).into())
            }
        };
        self.record(MeteredCall { reserved, verdict, billing, duration_ms: sent.elapsed().as_millis() as u64 });
        Ok(result.map(|result| result.map(|reply| reply.body)))
    }

    fn fall_short(&mut self, least: NanoUsd, cost: &RequestCost) -> RunFailure {
        self.spending.shortfall = Some(Shortfall { least, most: cost.most() });
        RunFailure::new(FailedCode::BudgetExceeded, "it has used up its allotment")
    }

    fn record(&mut self, call: MeteredCall) {
        let spent = call.priced(&self.launch.binding).end.cost.accounted().unwrap_or_default();
        self.left = self.left.map(|left| left.saturating_sub(spent));
        self.spending.calls.push(call);
    }
}
