//! A provider on any of the protocols, shaped by its vendor.

pub(crate) mod batch_results;
mod batches;

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use atlas_provider_sdk::{
    Abilities, Batches, Connection, Description, Embedded, Failure, Module, NotReady, Observer, OutputCapField,
    Provider, REPLY_BYTES_MAX, Relayed, Reply, Request, Setting, StructuredOutput, Thinking, ThinkingKind, Transport,
    async_trait,
};
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::protocol::Protocol;
use crate::{Draft, Vendor, anthropic, cache, client, described, limits, openai, refusal, responses, stream};

pub struct HttpModule<V>(pub V);

impl<V: Vendor> Module for HttpModule<V> {
    fn describe(&self) -> Description {
        let mut description = self.0.describe();
        description.takes_tools = true;
        description
    }

    fn connect(&self, connection: Connection) -> Result<Arc<dyn Provider>, NotReady> {
        let headers = client::headers(&connection.headers)?;
        let provider = HttpProvider { vendor: self.0.clone(), description: self.0.describe(), connection, headers };
        if provider.base_url(provider.connection.transport).is_none() {
            return Err(NotReady::new(
                "it has no address",
                "Give it an openaiBaseUrl or an anthropicBaseUrl in providers.json.",
            ));
        }
        Ok(Arc::new(provider))
    }
}

struct HttpProvider<V> {
    vendor: V,
    description: Description,
    connection: Connection,
    headers: HeaderMap,
}

/// A request, ready to be sent.
struct Outgoing {
    post: RequestBuilder,
    protocol: Protocol,
    settings: Vec<Setting>,
    notes: Vec<String>,
}

impl<V: Vendor> HttpProvider<V> {
    fn base_url(&self, transport: Transport) -> Option<&str> {
        match transport {
            Transport::Openai => self.connection.openai_base_url.as_deref(),
            Transport::Anthropic => self.connection.anthropic_base_url.as_deref(),
        }
    }

    /// The preferred protocol, unless the model is told to think on the other.
    fn transport_for(&self, request: &Request) -> Transport {
        let needed = match request.thinking.map(|_| request.thinking_kind) {
            Some(ThinkingKind::Budget) => Some(Transport::Anthropic),
            Some(ThinkingKind::Effort) if !V::TAKES_EFFORT_ON_ANTHROPIC => Some(Transport::Openai),
            _ => None,
        };
        needed.filter(|needed| self.base_url(*needed).is_some()).unwrap_or(self.connection.transport)
    }

    fn protocol_for(&self, request: &Request, abilities: &Abilities) -> Protocol {
        let needs_responses = abilities.is_only_on_responses(!request.tools.is_empty(), request.thinking);
        match self.transport_for(request) {
            Transport::Anthropic => Protocol::Messages,
            Transport::Openai if needs_responses || self.connection.prefers_responses => Protocol::Responses,
            Transport::Openai => Protocol::Chat,
        }
    }

    fn output_cap_field(&self, model: &str, abilities: &Abilities) -> OutputCapField {
        if abilities.refuses.contains(&Setting::MaxTokens) {
            return OutputCapField::MaxCompletionTokens;
        }
        // On Alibaba's own servers `max_tokens` may leave reasoning uncapped, whatever the owner calls the provider.
        let is_alibaba = self.base_url(Transport::Openai).is_some_and(|url| url.contains(".aliyuncs.com/"));
        let description = if is_alibaba { described("qwen") } else { &self.description };
        let known = description.row_for(model).and_then(|row| row.output_cap_field);
        self.connection.output_cap_field.or(known).unwrap_or_else(|| self.vendor.output_cap_field(model))
    }

    /// The owner's headers come last, so that one of theirs can replace one of ours.
    fn open(&self, method: Method, transport: Transport, resource: &str) -> Result<RequestBuilder, Failure> {
        let base = self.base_url(transport).unwrap_or_default().trim_end_matches('/');
        let key = self.connection.key.as_deref();
        let start = |url: String| client::request(method, &client::with_query(url, &self.connection.query));
        let request = match transport {
            Transport::Openai => openai::authorise(start(format!("{base}/{resource}"))?, key),
            Transport::Anthropic => {
                anthropic::authorise(start(format!("{}/v1/{resource}", base.trim_end_matches("/v1")))?, key)
            }
        };
        Ok(request.headers(self.headers.clone()))
    }

    fn post(&self, transport: Transport, resource: &str, json: Vec<u8>) -> Result<RequestBuilder, Failure> {
        Ok(self.open(Method::POST, transport, resource)?.header(CONTENT_TYPE, "application/json").body(json))
    }

    /// Sends an agent's request as it is. A header with no value is left out.
    async fn pass_on(&self, protocol: Protocol, body: Vec<u8>, headers: &[(&str, &str)]) -> Result<Relayed, Failure> {
        let mut post = self.post(protocol.transport(), protocol.resource(), body)?;
        for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
            post = post.header(*name, *value);
        }
        let sent = SystemTime::now();
        let mut response = client::send(post).await?;
        let mut relayed = Relayed::default();
        relayed.quotas = limits::quotas(response.headers());
        let body = stream::read_body(&mut response, 4 * REPLY_BYTES_MAX).await?;
        relayed.usage = self.vendor.review(stream::read_whole(&body, protocol.reader(), &|_| {}).await?, sent)?.usage;
        relayed.body = String::from_utf8_lossy(&body).into_owned();
        Ok(relayed)
    }

    fn abilities<'a>(&'a self, request: &'a Request) -> &'a Abilities {
        static UNKNOWN: LazyLock<Abilities> = LazyLock::new(Abilities::default);
        // A run that an earlier release began says nothing of its models.
        let in_table = || self.description.row_for(&request.model).map(|row| &row.abilities);
        request.abilities.as_deref().or_else(in_table).unwrap_or(&UNKNOWN)
    }

    fn outgoing(&self, request: &Request) -> Result<Outgoing, Failure> {
        let abilities = self.abilities(request);
        let protocol = self.protocol_for(request, abilities);
        let Draft { body, notes, .. } = self.draft(request, abilities, protocol);
        let post = self.post(protocol.transport(), protocol.resource(), body.to_string().into_bytes())?;
        let mut settings = refusal::settings_in(&body);
        // A model that is known to think was refused for some other reason, and its answer would suffer.
        settings.retain(|setting| *setting != Setting::Thinking || abilities.thinking_levels.is_empty());
        let is_own_choice = protocol == Protocol::Responses && !self.connection.prefers_responses;
        settings.extend(abilities.cache_marks.map(|_| Setting::Cache));
        settings.extend(is_own_choice.then_some(Setting::ResponsesApi));
        Ok(Outgoing { post, protocol, settings, notes })
    }

    fn draft<'a>(&self, request: &'a Request, abilities: &'a Abilities, protocol: Protocol) -> Draft<'a> {
        let transport = protocol.transport();
        // Many servers that are held to a format can no longer call a tool.
        let structured = if request.tools.is_empty() && !abilities.refuses.contains(&Setting::OutputFormat) {
            self.connection.structured_output.unwrap_or_else(|| self.vendor.structured_output(transport))
        } else {
            StructuredOutput::None
        };
        let mut draft = Draft { request, transport, body: Value::Null, notes: Vec::new(), abilities };
        match protocol {
            Protocol::Chat => {
                openai::write(
                    &mut draft,
                    self.output_cap_field(&request.model, abilities),
                    structured,
                    V::NEEDS_REASONING_BACK,
                );
            }
            Protocol::Responses => responses::write(&mut draft, structured),
            Protocol::Messages => anthropic::write(&mut draft, structured),
        }
        if let Some(temperature) = request.temperature {
            draft.body["temperature"] = temperature.into();
        }
        if let Some(asked) = request.thinking {
            // This protocol has its own lowest setting for a model that may always think.
            let is_lowest = asked == Thinking::Off
                && protocol == Protocol::Messages
                && !request.thinking_kind.is_budget_on(transport);
            self.vendor.ask_to_think(&mut draft, if is_lowest { asked } else { abilities.nearest_level(asked) });
        }
        match protocol {
            Protocol::Chat => self.vendor.adapt_chat(&mut draft.body),
            Protocol::Responses => responses::place_effort(&mut draft.body),
            Protocol::Messages => {}
        }
        cache::mark(&mut draft, protocol, self.vendor.takes_cache_control_in_chat());
        draft
    }
}

#[async_trait]
impl<V: Vendor> Provider for HttpProvider<V> {
    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure> {
        let Outgoing { post, protocol, settings, notes } = self.outgoing(request)?;
        let sent = SystemTime::now();
        let response = client::send(post).await.map_err(|mut failure| {
            failure.refused_setting = refusal::refused_setting(&failure, &settings);
            failure
        })?;
        let quotas = limits::quotas(response.headers());
        let mut reply = stream::read_reply(response, protocol.reader(), observer).await?;
        if protocol == Protocol::Responses {
            responses::catch_unreported_cut(&mut reply, request);
        }
        if let Some(usage) = reply.usage.as_mut().filter(|_| !self.description.reports_cost) {
            usage.reported_nanousd = None;
        }
        reply.quotas = quotas;
        reply.notes = notes;
        self.vendor.review(reply, sent)
    }

    async fn relay(&self, body: Vec<u8>, betas: &str) -> Result<Relayed, Failure> {
        self.pass_on(Protocol::Messages, body, &[("anthropic-beta", betas)]).await
    }

    async fn relay_responses(&self, body: Vec<u8>, headers: &[(&str, &str)]) -> Result<Relayed, Failure> {
        self.pass_on(Protocol::Responses, body, headers).await
    }

    fn batches(&self) -> Option<&dyn Batches> {
        self.description.batch_percent.map(|_| self as &dyn Batches)
    }

    async fn embed(&self, model: &str, texts: &[String]) -> Result<Embedded, Failure> {
        if self.base_url(Transport::Openai).is_none() {
            return Err(stream::bad("embeddings need the provider to have an openaiBaseUrl"));
        }
        let request = serde_json::json!({"model": model, "input": texts, "encoding_format": "float"});
        let post = self.post(Transport::Openai, "embeddings", request.to_string().into_bytes())?;
        let body: Value =
            serde_json::from_slice(&stream::read_body(&mut client::send(post).await?, REPLY_BYTES_MAX).await?)
                .unwrap_or_default();
        let mut rows: Vec<&Value> = body["data"].as_array().into_iter().flatten().collect();
        rows.sort_by_key(|row| row["index"].as_u64());
        let vectors = rows
            .into_iter()
            .map(|row| row["embedding"].as_array()?.iter().map(|number| Some(number.as_f64()? as f32)).collect());
        let mut embedded = Embedded::default();
        embedded.vectors =
            vectors.collect::<Option<_>>().ok_or_else(|| stream::bad("the response is not a list of embeddings"))?;
        embedded.usage =
            body["usage"]["prompt_tokens"].as_u64().map(|tokens| atlas_provider_sdk::Usage::new(tokens, 0));
        Ok(embedded)
    }

    async fn list_models(&self) -> Result<Option<Vec<String>>, Failure> {
        // Servers that speak both protocols often list models on OpenAI's alone.
        let get = match self.base_url(Transport::Openai) {
            Some(_) => self.open(Method::GET, Transport::Openai, "models")?,
            None => self.open(Method::GET, Transport::Anthropic, "models?limit=1000")?,
        };
        let body = stream::read_body(&mut client::send(get).await?, REPLY_BYTES_MAX).await?;
        let list: Value = serde_json::from_slice(&body).unwrap_or_default();
        let models = list["data"].as_array().ok_or_else(|| stream::bad("the response is not a list of models"))?;
        // Gemini lists `models/<name>`.
        let ids = models.iter().filter_map(|model| model["id"].as_str());
        Ok(Some(
            ids.map(|id| id.strip_prefix("models/").filter(|name| name.starts_with("gem")).unwrap_or(id).to_owned())
                .collect(),
        ))
    }
}
