//! An agent's calls: each is made safe to price, reserved, sent with the real key, and recorded.

use std::time::{Duration, Instant};

use atlas_core::model::Binding;
use atlas_core::run::{CallEnd, CallStart, FailedCode, RunFailure, Verdict};
use atlas_provider_sdk::{Failure, FailureCode};
use axum::http::StatusCode;
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::budget::{affordable_tokens, reservation};
use super::gateway::{Asked, Refusal};
use super::lanes::Held;
use super::{Abort, Lane, Step, chain};
use crate::config::agent_cli;
use crate::store::Stored;

/// With less than this no turn is any use.
const OUTPUT_TOKENS_MIN: u32 = 256;
/// The least that the protocol takes.
const THINKING_TOKENS_MIN: u64 = 1024;
/// Any other field may buy a faster or dearer service than the price is for.
const FIELDS: &str =
    "messages system tools tool_choice thinking output_config temperature top_p top_k stop_sequences stream";

pub struct Meter<'a> {
    pub step: &'a Step,
    pub lane: &'a Lane,
    pub binding: &'a Binding,
    /// Cancelled when the process has ended, and to end it.
    pub stop: &'a CancellationToken,
}

impl Meter<'_> {
    /// Answers one request at a time until `stop`. Returns why the last of them could not be served in full.
    pub async fn serve(&self, requests: &mut mpsc::Receiver<Asked>) -> Stored<Option<RunFailure>> {
        // The CLI counts turns. This bounds its retries, and whatever else has found the token.
        let (calls_max, mut trouble) = (4 * self.step.spec.node.turns() + 8, None);
        for count in 0.. {
            let Some(Some(asked)) = self.stop.run_until_cancelled(requests.recv()).await else { break };
            if count == calls_max {
                trouble = Some(RunFailure::new(
                    FailedCode::MaxTurns,
                    format!("it made {calls_max} requests, far more than max_turns allows"),
                ));
                break;
            }
            let Some(answer) = self.call(asked.body, &asked.betas, &mut trouble).await? else { break };
            let _ = asked.answer.send(answer);
        }
        Ok(trouble)
    }

    /// `None` if the step is stopping.
    async fn call(
        &self,
        mut body: Map<String, Value>,
        betas: &str,
        trouble: &mut Option<RunFailure>,
    ) -> Stored<Option<Result<String, Refusal>>> {
        let (context, binding) = (&self.step.context, self.binding);
        let asked = body.get("max_tokens").and_then(Value::as_u64).and_then(|tokens| u32::try_from(tokens).ok());
        let wanted = asked.unwrap_or(u32::MAX).clamp(1, self.step.spec.output_cap(binding).max(1));
        if let Err(fault) = make_priceable(&mut body, &binding.model.model, self.step.spec.node.allow_web) {
            return Ok(Some(Err(Refusal::new(StatusCode::BAD_REQUEST, fault))));
        }
        let bytes = serde_json::to_vec(&body).unwrap_or_default().len() as u64;
        let admitted = tokio::select! {
            biased;
            () = context.halted.cancelled() => return Ok(None),
            () = self.stop.cancelled() => return Ok(None),
            admitted = self.admit(bytes, wanted) => admitted?,
        };
        let over_budget = |tokens| {
            self.step.over_budget(&binding.model, bytes, reservation(&binding.price.unwrap_or_default(), bytes, tokens))
        };
        let Some((_permit, start, tokens)) = admitted else {
            let failure = trouble.insert(over_budget(wanted.min(OUTPUT_TOKENS_MIN)));
            return Ok(Some(Err(Refusal::new(StatusCode::PAYMENT_REQUIRED, &failure.reason))));
        };
        context.journal.commit().await?;

        limit_output(&mut body, tokens);
        let (sent, betas) = (Instant::now(), agent_cli::safe_betas(betas));
        let result = self
            .stop
            .run_until_cancelled(self.lane.provider.relay(serde_json::to_vec(&body).unwrap_or_default(), &betas))
            .await;
        let duration_ms = sent.elapsed().as_millis() as u64;
        let (end, answer) = match result {
            None => (
                CallEnd::unknown(
                    &start,
                    context.abort_reason().map_or("the agent ended while this was in flight", Abort::reason),
                    duration_ms,
                ),
                None,
            ),
            Some(Ok(mut relayed)) => {
                if let Some((usage, price)) = relayed.usage.as_mut().zip(binding.price).filter(|_| binding.reports_cost)
                {
                    usage.reported_nanousd = Some(price.cost(usage).0);
                }
                let was_cut =
                    tokens < wanted && relayed.usage.is_some_and(|usage| usage.output_tokens >= tokens.into());
                *trouble = was_cut.then(|| over_budget(wanted));
                (
                    CallEnd::billed(Verdict::Relayed, relayed.usage.into(), binding, &start, duration_ms),
                    Some(Ok(relayed.body)),
                )
            }
            Some(Err(failure)) => {
                *trouble = Some(RunFailure::new(failure.code.into(), &failure.reason));
                (
                    CallEnd::billed(Verdict::of_failure(&failure), failure.billing, binding, &start, duration_ms),
                    Some(Err(self.pass_on(&failure))),
                )
            }
        };
        self.step.settle(end)?;
        context.journal.commit().await.map(|()| answer)
    }

    /// Reserves for as much of `wanted` as the cap can pay. `None` if that is too little.
    async fn admit(&self, bytes: u64, wanted: u32) -> Stored<Option<(Held<'_>, CallStart, u32)>> {
        let price = self.binding.price;
        loop {
            let rates = price.unwrap_or_default();
            let is_whole = self.step.wait_for_room(reservation(&rates, bytes, wanted)).await;
            let tokens = if is_whole { wanted } else { affordable_tokens(&rates, bytes, wanted, self.step.room()) };
            if tokens < wanted.min(OUTPUT_TOKENS_MIN) {
                return Ok(None);
            }
            let permit = self.lane.enter(None).await?;
            let start = CallStart {
                mail: Vec::new(),
                model: self.binding.model.clone(),
                reserved_nanousd: price.map(|price| reservation(&price, bytes, tokens)),
                correction: None,
            };
            if self.step.try_reserve(&start)? {
                return Ok(Some((permit, start, tokens)));
            }
        }
    }

    fn pass_on(&self, failure: &Failure) -> Refusal {
        let status = match failure.code {
            FailureCode::RateLimited => {
                chain::pause(failure.retry_after_ms.map(Duration::from_millis), 1)
                    .into_iter()
                    .for_each(|pause| self.lane.pause(pause));
                StatusCode::TOO_MANY_REQUESTS
            }
            FailureCode::BadRequest => StatusCode::BAD_REQUEST,
            code if code.is_retryable() => StatusCode::BAD_GATEWAY,
            // The one status that the CLI does not retry.
            _ => StatusCode::PAYMENT_REQUIRED,
        };
        Refusal::new(status, &failure.reason)
    }
}

/// Leaves only what the plan's price and the request's size account for, and nothing that has the vendor fetch for the agent.
fn make_priceable(body: &mut Map<String, Value>, model: &str, may_browse: bool) -> Result<(), &'static str> {
    body.retain(|field, _| FIELDS.split(' ').any(|known| known == field));
    body.insert("model".to_owned(), model.into());
    if let Some(Value::Array(tools)) = body.get_mut("tools") {
        tools.retain(|tool| {
            tool["type"].as_str().is_none_or(|kind| kind == "custom" || (may_browse && kind.starts_with("web_")))
        });
    }
    let mut blocks: Vec<&mut Value> = body.values_mut().collect();
    while let Some(block) = blocks.pop() {
        match block {
            Value::Array(items) => blocks.extend(items),
            Value::Object(fields) => {
                if fields.get("source").is_some_and(|source| source["type"] == "url" || source["type"] == "file") {
                    return Err("a request must hold its own images and documents");
                }
                // A longer life for a cache entry has a price of its own.
                fields.get_mut("cache_control").and_then(Value::as_object_mut).map(|control| control.remove("ttl"));
                blocks.extend(
                    fields
                        .iter_mut()
                        .filter(|(name, _)| matches!(name.as_str(), "content" | "source"))
                        .map(|(_, inner)| inner),
                );
            }
            _ => {}
        }
    }
    Ok(())
}

/// A thinking budget must be below the output cap.
fn limit_output(body: &mut Map<String, Value>, tokens: u32) {
    body.insert("max_tokens".to_owned(), tokens.into());
    let tokens = u64::from(tokens);
    if let Some(thinking) = body
        .get_mut("thinking")
        .filter(|thinking| thinking["budget_tokens"].as_u64().is_some_and(|budget| budget >= tokens))
    {
        if tokens > THINKING_TOKENS_MIN {
            thinking["budget_tokens"] = (tokens - 1).into();
        } else {
            *thinking = serde_json::json!({"type": "disabled"});
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(value: Value) -> Map<String, Value> {
        value.as_object().unwrap().clone()
    }

    #[test]
    fn a_request_keeps_only_what_its_price_covers() {
        let request = json!({
            "model": "dearer", "service_tier": "priority", "mcp_servers": [{}],
            "system": [{"text": "s", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
            "tools": [{"name": "Read"}, {"type": "web_search_1"}, {"type": "code_execution_1"}],
        });
        let cleaned = |may_browse| {
            let mut body = object(request.clone());
            make_priceable(&mut body, "m", may_browse).map(|()| Value::Object(body)).unwrap()
        };
        let system = json!([{"text": "s", "cache_control": {"type": "ephemeral"}}]);
        assert_eq!(cleaned(false), json!({"model": "m", "system": system, "tools": [{"name": "Read"}]}));
        assert_eq!(cleaned(true)["tools"], json!([{"name": "Read"}, {"type": "web_search_1"}]));

        let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/?secret"}});
        let mut fetching = object(json!({"messages": [{"content": [{"type": "tool_result", "content": [image]}]}]}));
        assert!(make_priceable(&mut fetching, "m", false).is_err());
    }

    #[test]
    fn a_thinking_budget_follows_a_lowered_cap() {
        let thinking = |tokens| {
            let mut body = object(json!({"thinking": {"type": "enabled", "budget_tokens": 4000}}));
            limit_output(&mut body, tokens);
            body["thinking"].clone()
        };
        assert_eq!((&thinking(8000)["budget_tokens"], &thinking(2000)["budget_tokens"]), (&json!(4000), &json!(1999)));
        assert_eq!(thinking(1024), json!({"type": "disabled"}));
    }
}
