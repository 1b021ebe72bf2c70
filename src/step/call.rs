//! One paid request: permit, reserve, commit, call, check, record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use atlas_core::digest::Digest;
use atlas_core::model::Binding;
use atlas_core::run::{Accepted, CallEnd, CallStart, Verdict};
use atlas_core::workflow::NodeKind;
use atlas_provider_sdk::{Billing, Failure, FailureCode, Message, Reply, Request, Role};

use super::budget::reservation;
use super::chain::{self, Try};
use super::check::{check, check_tool_calls};
use super::context::Abort;
use super::conversation::{Wanted, request_bytes};
use super::lanes::Held;
use super::{Break, Lane, RunContext, Step, StepSpec};
use crate::store::{Journal, Stored, blocking_if_large};

const SEARCH_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);

pub struct Call<'a> {
    pub step: &'a Step,
    pub lane: &'a Lane,
    pub binding: &'a Binding,
    pub ask: Ask,
}

pub enum Ask {
    /// The step's own work.
    Answer(Try),
    /// A query that its model has made.
    Search(String),
}

/// A call that has its slot and its reservation.
struct Admitted<'a> {
    held: Held<'a>,
    start: CallStart,
    request: Request,
    prepared: Result<(), Failure>,
}

impl<'a> Call<'a> {
    fn context(&self) -> &'a Arc<RunContext> {
        &self.step.context
    }

    fn next(&self) -> Option<&Try> {
        if let Ask::Answer(next) = &self.ask { Some(next) } else { None }
    }

    /// Makes the call and records it. The slot comes back still held, so that a failure that ends
    /// the run can halt it before a waiting step takes that slot and spends more.
    pub async fn make(self) -> Result<Held<'a>, Break> {
        let context = self.context();
        let Admitted { held, start, request, prepared } = self.step.unless_stopped(Box::pin(self.admit())).await??;
        context.journal.commit().await?;
        let sent = Instant::now();
        let result = tokio::select! {
            biased;
            result = self.send(&request, prepared), if !context.aborted.is_cancelled() => Ok(result),
            () = context.aborted.cancelled() => Err(context.abort_reason().map_or("", Abort::reason)),
            () = self.step.scope.interrupt.cancelled() => Err("the turn was interrupted while this was in flight"),
        };
        let duration_ms = sent.elapsed().as_millis() as u64;
        let end = match result {
            Err(reason) => CallEnd::unknown(&start, reason, duration_ms),
            Ok(result) => {
                self.pause_if_rate_limited(&result);
                let (context, spec) = (context.clone(), self.next().map(|_| self.step.spec.clone()));
                let judged = Judged { start, binding: self.binding.clone(), duration_ms };
                let bytes = result
                    .as_ref()
                    .map_or_else(|failure| failure.partial_text.len(), |reply| reply.text.len() + reply.reasoning.len())
                    as u64;
                blocking_if_large(bytes.saturating_add(request_bytes(&request)), move || {
                    judged.record(&context.journal, spec.as_deref(), &request, result)
                })
                .await?
            }
        };
        self.step.settle(end)?;
        Ok(held)
    }

    /// Waits for a slot, a permit and room under the cap. Its last act appends the reservation, so
    /// dropping it at any wait leaves nothing behind.
    async fn admit(&self) -> Result<Admitted<'a>, Break> {
        let (context, id, model) = (self.context(), &self.step.id, &self.binding.model);
        if let Some(next) = self.next().filter(|next| !next.delay.is_zero()) {
            tokio::time::sleep(next.delay).await;
        }
        let mut place_in_queue = None;
        loop {
            let held = self.lane.enter(Some(&context.slots)).await?;
            let prepared = self.lane.provider.prepare(&model.model, &|activity| (context.watcher)(id, activity)).await;
            let (request, mail) = self.request().await?;
            let bytes = request_bytes(&request);
            let start = CallStart {
                model: model.clone(),
                reserved_nanousd: self.binding.price.map(|price| reservation(&price, bytes, request.max_output_tokens)),
                correction: self.next().and_then(|next| next.correction.clone()),
                mail,
            };
            if self.step.try_reserve(&start)? {
                return Ok(Admitted { held, start, request, prepared });
            }
            drop((held, request));
            if place_in_queue.is_none() {
                place_in_queue = Some(context.budget_queue.lock().await);
            }
            let wanted = start.reserved_nanousd.unwrap_or_default();
            if !self.step.wait_for_room(wanted).await {
                return Err(Break::Failed(self.step.over_budget(model, bytes, wanted)));
            }
        }
    }

    /// It is built only now, so that a queued step holds none of it in memory.
    async fn request(&self) -> Stored<(Request, Vec<u32>)> {
        match &self.ask {
            Ask::Answer(next) => {
                let (step, binding, correction) = (self.step.clone(), self.binding.clone(), next.correction.clone());
                let bytes = self.projection_bytes_if_alone().unwrap_or(u64::MAX);
                blocking_if_large(bytes, move || step.request(&binding, correction.as_deref())).await
            }
            Ask::Search(query) => {
                let mut request = Request::default();
                request.messages = vec![Message::new(Role::User, query)];
                Ok((request, Vec::new()))
            }
        }
    }

    /// `None` for a conversation, which may be long whatever its projection is.
    fn projection_bytes_if_alone(&self) -> Option<u64> {
        let journal = &self.context().journal;
        let stored = journal.with_state(|state| {
            let start = state.steps.get(&self.step.id)?.start.as_ref()?;
            (start.tools.is_none() && state.team.members.is_empty()).then(|| start.stored().to_vec())
        })?;
        Some(journal.folder.artifacts().bytes(stored))
    }

    /// The deadline covers the whole call, so that keep-alives cannot extend it.
    async fn send(&self, request: &Request, prepared: Result<(), Failure>) -> Result<Reply, Failure> {
        prepared?;
        let context = self.context();
        let is_search = self.step.spec.node.kind == NodeKind::Search || self.next().is_none();
        let default = if is_search { Some(SEARCH_TIMEOUT_DEFAULT) } else { context.call_timeout };
        let limit = self.step.time_limit(default.unwrap_or(Duration::MAX));
        let observer = |activity| (context.watcher)(&self.step.id, activity);
        tokio::time::timeout(limit, self.lane.provider.call(request, &observer)).await.unwrap_or_else(|_| {
            let reason = format!("no complete reply within {} s; raise the node's timeout_s", limit.as_secs_f64());
            Err(Failure::new(FailureCode::Timeout, Billing::Unknown, reason))
        })
    }

    fn pause_if_rate_limited(&self, result: &Result<Reply, Failure>) {
        let count = self.next().map_or(0, |next| next.rate_limits) + 1;
        if let Err(failure @ Failure { code: FailureCode::RateLimited, .. }) = result
            && let Some(pause) = chain::pause(failure.retry_after_ms.map(Duration::from_millis), count)
        {
            self.lane.pause(pause);
        }
    }
}

/// What is known about a call besides its result.
struct Judged {
    start: CallStart,
    binding: Binding,
    duration_ms: u64,
}

impl Judged {
    /// Stores the reply, accepted or not. With no `spec` to hold it to, it is only passed on.
    fn record(
        &self,
        journal: &Journal,
        spec: Option<&StepSpec>,
        request: &Request,
        result: Result<Reply, Failure>,
    ) -> Stored<CallEnd> {
        let keep = |text: &str| (!text.is_empty()).then(|| journal.put(text.as_bytes())).transpose();
        let (verdict, billing, reply, reasoning) = match &result {
            Err(failure) => (Verdict::of_failure(failure), failure.billing, keep(&failure.partial_text)?, None),
            Ok(reply) => {
                let raw = keep(&reply.text)?;
                let verdict = spec.map_or(Ok(Verdict::Relayed), |spec| judge(journal, spec, request, reply, raw))?;
                (verdict, reply.usage.into(), raw, keep(&reply.reasoning)?)
            }
        };
        Ok(CallEnd {
            reply,
            reasoning,
            ..CallEnd::billed(verdict, billing, &self.binding, &self.start, self.duration_ms)
        })
    }
}

/// `raw` holds the reply's text.
fn judge(journal: &Journal, spec: &StepSpec, request: &Request, reply: &Reply, raw: Option<Digest>) -> Stored<Verdict> {
    if !reply.tool_calls.is_empty() {
        let wanted = serde_json::json!(Wanted::of(reply, request.messages.len()));
        return match check_tool_calls(request, reply) {
            Ok(()) => Ok(Verdict::WantsTools { calls: journal.put(wanted.to_string().as_bytes())? }),
            Err((code, reason)) => Ok(Verdict::rejected(code, &reason)),
        };
    }
    Ok(match check(spec, request, reply) {
        Ok(answer) => {
            let same = raw.filter(|_| answer.output.len() == reply.text.len());
            let output = same.map_or_else(|| journal.put(answer.output.as_bytes()), Ok)?;
            Verdict::Accepted(Accepted { output, route: answer.route, notes: answer.notes, ..Accepted::default() })
        }
        Err((code, reason)) => Verdict::rejected(code, &reason),
    })
}
