//! Trying a provider for real: a plain call, a tool loop and a schema, each sent as a run would send it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use atlas_core::model::{Binding, ModelRef, Wishes};
use atlas_core::money::NanoUsd;
use atlas_core::run::Cost;
use atlas_core::step::{after_thinking, json_candidates, request_bytes};
use atlas_core::text::{clip, variant_name};
use atlas_provider_sdk::{
    ANY_MODEL, Billing, Failure, FailureCode, Message, Provider, Reply, Request, Role, Setting, Tool,
};
use serde_json::{Value, json};

use super::finding::{Finding, Health, ProviderReport};
use crate::accounts::Spender;
use crate::config::{Config, download_bytes};
use crate::error::Error;

pub(super) const CHECK_TIMEOUT: Duration = Duration::from_secs(20);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const PLAIN_OUTPUT_TOKENS: u32 = 64;
/// Enough to reason a little before the answer, which must be whole.
const TRIAL_OUTPUT_TOKENS: u32 = 2048;
/// A server's list also holds models that cannot be chatted with.
const NOT_CHAT_MARKS: [&str; 8] = ["embed", "rerank", "whisper", "tts", "audio", "image", "dall-e", "moderation"];

/// `chosen` is the model to try. Without it, the cheapest is.
pub(super) async fn probe(
    config: &Config,
    bindings: &[Binding],
    chosen: Option<&str>,
    provider: &dyn Provider,
    spender: &Arc<Spender>,
    report: &mut ProviderReport,
) {
    let listing =
        tokio::time::timeout(CHECK_TIMEOUT, provider.list_models()).await.unwrap_or_else(|_| Err(late(CHECK_TIMEOUT)));
    report.listed_models = listing.clone().ok().flatten();
    let binding = match chosen.map(|name| config.bind(&ModelRef::new(&report.id, name))) {
        Some(Err(fault)) => return report.findings.push(Finding::new(Health::Broken, fault.reason, fault.hint)),
        Some(Ok(binding)) => Some(binding),
        None => cheapest(config, bindings, report),
    };
    let findings = match (binding, listing, bindings.first()) {
        (Some(binding), ..) if download_bytes(&binding.endpoint, &binding.model.model) > 0 => {
            vec![Finding::fine("not called: that would download a model".to_owned())]
        }
        (Some(binding), ..) => {
            let mut trial = Trial {
                binding: &binding,
                provider,
                spender,
                refused: Vec::new(),
                cost: Some(NanoUsd::ZERO),
                stop: None,
            };
            let mut findings = trial.run().await;
            if let Some(Error(stop)) = trial.stop.take() {
                findings = vec![Finding::new(Health::Warning, format!("not tried in full: {}", stop.error), stop.next)];
            }
            let has_answered = findings.first().is_some_and(|first| first.health == Health::Ready);
            report.probe_cost_usd = trial.cost.filter(|_| has_answered).map(|cost| cost.usd());
            findings
        }
        // A server that merely has no list answers 404.
        (None, Err(failure), Some(binding)) if failure.code != FailureCode::BadRequest => {
            vec![broken("listing its models", binding, &failure)]
        }
        _ => {
            let fix = format!("Name one, as in `--probe {}:<model>`.", report.id);
            vec![Finding::new(Health::Warning, "not called: it lists no models", fix)]
        }
    };
    report.findings.extend(findings);
}

fn cheapest(config: &Config, bindings: &[Binding], report: &ProviderReport) -> Option<Binding> {
    let listed = report.listed_models.as_deref().unwrap_or_default();
    let is_for_chat = |name: &&String| !NOT_CHAT_MARKS.iter().any(|mark| name.to_lowercase().contains(mark));
    let found = listed.iter().filter(is_for_chat).map(|name| ModelRef::new(&report.id, name));
    let default =
        config.settings.default_model.iter().filter(|model| model.provider.eq_ignore_ascii_case(&report.id)).cloned();
    let named = bindings.iter().filter(|binding| binding.model.model != ANY_MODEL).cloned();
    named.chain(default.chain(found).filter_map(|model| config.bind(&model).ok())).min_by_key(|binding| {
        let name = &binding.model.model;
        (
            !listed.contains(name),
            download_bytes(&binding.endpoint, name),
            // An update also prices models that are no use for a job.
            !bindings.contains(binding),
            binding.price.is_none(),
            binding.price.map(|price| price.output),
        )
    })
}

fn late(limit: Duration) -> Failure {
    Failure::new(FailureCode::Timeout, None.into(), format!("no reply in {} s", limit.as_secs()))
}

fn broken(what: &str, binding: &Binding, failure: &Failure) -> Finding {
    let fix = match (failure.code, &binding.key_variable) {
        (FailureCode::Auth, Some(variable)) => format!("Check the key in {variable}."),
        (FailureCode::Auth, None) if binding.endpoint.has_extras => {
            "Check the key in its `headers` or `query`, where a variable is written ${NAME}.".to_owned()
        }
        (FailureCode::Auth, None) => "Log in, or give the provider an apiKeyEnv in providers.json.".to_owned(),
        (FailureCode::OutOfCredit, _) => "Top up the account, or raise its spending limit.".to_owned(),
        (FailureCode::RateLimited, _) => "Try again later.".to_owned(),
        (FailureCode::BadRequest, _) => {
            "Check the address in providers.json, and name a chat model that it has, as in `--probe <provider>:<model>`.".to_owned()
        }
        _ => format!("Check that {} is the right address, and is up.", binding.endpoint.destination()),
    };
    Finding::new(Health::Broken, format!("{what} failed with {}", clip(&failure.to_string(), 400)), fix)
}

/// The calls to one model.
struct Trial<'a> {
    binding: &'a Binding,
    provider: &'a dyn Provider,
    spender: &'a Arc<Spender>,
    /// Why the accounts let no more calls through.
    stop: Option<Error>,
    refused: Vec<Setting>,
    /// `None` once a call's cost is unknown.
    cost: Option<NanoUsd>,
}

impl Trial<'_> {
    async fn run(&mut self) -> Vec<Finding> {
        let model = &self.binding.model;
        let began = Instant::now();
        // Any reply proves the address, key and credit, even one that the tiny cap cut short.
        let plain = [Message::new(Role::User, "Reply with the word OK.")];
        if let Err(failure) = self.call(&plain, PLAIN_OUTPUT_TOKENS, &[], None).await {
            return vec![broken(&model.to_string(), self.binding, &failure)];
        }
        let seconds = began.elapsed().as_secs_f64();
        let mut findings = Vec::new();
        // The Claude CLI and the local model are only ever sent plain text, which has just been tried.
        if self.binding.takes_tools {
            let outcome = self.try_tool().await;
            findings.push(self.judge("a tool call", outcome));
            let outcome = self.try_schema().await;
            findings.push(self.judge("a schema", outcome));
        }
        findings.extend(self.refused.iter().map(|setting| {
            let name = variant_name(setting);
            let fix = format!(
                "To spare each run a refused request, give {model} \"refuses\": [\"{name}\"] in capabilities.json."
            );
            Finding::new(Health::Warning, format!("{model} refuses `{name}`, and answers without it"), fix)
        }));
        let cost = self.cost.map_or("is unknown".to_owned(), |cost| format!("was {cost}"));
        findings.insert(0, Finding::fine(format!("{model} answered in {seconds:.1} s; the probe's cost {cost}")));
        findings
    }

    /// A refusal means that every such job would fail. A poor answer may be no more than a small model.
    fn judge(&self, what: &str, outcome: Result<bool, Failure>) -> Finding {
        let model = &self.binding.model;
        match outcome {
            Ok(true) => Finding::fine(format!("{what} works")),
            Ok(false) => {
                let fix = format!("Try a larger model, with `--probe {}:<model>`.", model.provider);
                Finding::new(
                    Health::Warning,
                    format!("{what} was accepted, but {model} did not do as it was asked"),
                    fix,
                )
            }
            Err(failure) if failure.code == FailureCode::BadRequest => {
                let fix =
                    "Use another model for that, or say what this one takes in capabilities.json or providers.json.";
                Finding::new(Health::Broken, format!("{what} failed with {}", clip(&failure.to_string(), 400)), fix)
            }
            Err(failure) => broken(what, self.binding, &failure),
        }
    }

    /// Two turns, since many vendors refuse only the second, which must carry their first reply back.
    async fn try_tool(&mut self) -> Result<bool, Failure> {
        let parameters = json!({"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]});
        let tools = [Tool::new("get_code", "Gives the code of a door.", parameters)];
        let mut messages = vec![Message::new(Role::User, "Call get_code for the front door, then tell me the code.")];
        let reply = self.call(&messages, TRIAL_OUTPUT_TOKENS, &tools, None).await?;
        if reply.tool_calls.is_empty() {
            return Ok(false);
        }
        let mut asked = Message::new(Role::Assistant, reply.text);
        asked.tool_calls = reply.tool_calls;
        asked.reasoning = reply.reasoning;
        asked.reasoning_blocks = reply.reasoning_blocks;
        asked.verbatim = reply.verbatim;
        let mut results = Vec::new();
        for (index, call) in asked.tool_calls.iter_mut().enumerate() {
            if call.id.is_empty() {
                call.id = format!("call_1_{index}");
            }
            let mut result = Message::new(Role::Tool, "4711");
            result.tool_call_id = Some(call.id.clone());
            results.push(result);
        }
        messages.push(asked);
        messages.extend(results);
        Ok(self.call(&messages, TRIAL_OUTPUT_TOKENS, &tools, None).await?.text.contains("4711"))
    }

    async fn try_schema(&mut self) -> Result<bool, Failure> {
        let schema = json!({"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"], "additionalProperties": false});
        let messages =
            [Message::new(Role::User, format!("What is 2 + 3? Answer in JSON that meets this schema: {schema}"))];
        let reply = self.call(&messages, TRIAL_OUTPUT_TOKENS, &[], Some(&schema)).await?;
        let answer = after_thinking(&reply.text, true).unwrap_or_default();
        let conforms = |json: &str| serde_json::from_str(json).is_ok_and(|value| jsonschema::is_valid(&schema, &value));
        Ok(json_candidates(answer).into_iter().any(conforms))
    }

    /// With `temperature: 0`, as many workflows have. A setting that is refused is left out, as in a run.
    async fn call(
        &mut self,
        messages: &[Message],
        cap: u32,
        tools: &[Tool],
        schema: Option<&Value>,
    ) -> Result<Reply, Failure> {
        let wishes =
            Wishes { temperature: Some(0.0), output_cap: Some(cap), has_tools: !tools.is_empty(), ..Wishes::default() };
        loop {
            let (mut request, _) = self.binding.fit(wishes, &self.refused);
            request.messages = messages.to_vec();
            request.tools = tools.to_vec();
            request.output_schema = schema.cloned();
            let result = self.send(&request).await;
            match result.as_ref().err().and_then(|failure| failure.refused_setting) {
                Some(setting) if !self.refused.contains(&setting) => self.refused.push(setting),
                _ => return result,
            }
        }
    }

    async fn send(&mut self, request: &Request) -> Result<Reply, Failure> {
        let call = async {
            self.provider.prepare(&request.model, &|_| {}).await?;
            self.provider.call(request, &|_| {}).await
        };
        let call = async { tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(late(CALL_TIMEOUT))) };
        let billing = |result: &Result<Reply, Failure>| {
            result.as_ref().map_or_else(|failure| failure.billing, |reply| reply.usage.into())
        };
        let size = (request_bytes(request, self.binding), request.max_output_tokens);
        let result = self.spender.pay_for(self.binding, size, call, billing).await.unwrap_or_else(|stop| {
            self.stop = Some(stop);
            Err(Failure::new(FailureCode::Unavailable, Billing::Free, "it was not sent"))
        });
        let cost = match billing(&result) {
            Billing::Free => Some(NanoUsd::ZERO),
            Billing::Used(usage) if let Cost::Known(cost) = Cost::of(self.binding, &usage) => Some(cost),
            Billing::Used(_) | Billing::Unknown => None,
        };
        self.cost = self.cost.zip(cost).map(|(before, cost)| before + cost);
        result
    }
}
