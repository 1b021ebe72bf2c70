//! A provider on either protocol, shaped by its vendor.

use std::sync::Arc;
use std::time::SystemTime;

use atlas_provider_sdk::{
    Connection, Description, Embedded, Failure, Module, NotReady, Observer, OutputCapField, Provider, REPLY_BYTES_MAX,
    Relayed, Reply, Request, StructuredOutput, Thinking, ThinkingKind, Transport, async_trait,
};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use crate::{anthropic, client, limits, openai, responses, stream};

/// How a server departs from the plain protocols. Each default is what most compatible servers take.
pub trait Vendor: Clone + Send + Sync + 'static {
    /// Whether it takes an effort on Anthropic's protocol as readily as on OpenAI's.
    const TAKES_EFFORT_ON_ANTHROPIC: bool = false;

    /// Whether it refuses a request with tools unless every earlier reply has its `reasoning_content`.
    const NEEDS_REASONING_BACK: bool = false;

    fn describe(&self) -> Description;

    fn output_cap_field(&self, _model: &str) -> OutputCapField {
        OutputCapField::MaxTokens
    }

    /// Whether chat completions would refuse this request, so that it must go to the Responses API.
    fn needs_responses(&self, _request: &Request) -> bool {
        false
    }

    fn structured_output(&self, _transport: Transport) -> StructuredOutput {
        StructuredOutput::None
    }

    /// False if the model would refuse this request with a `temperature` in it.
    fn takes_temperature(&self, _request: &Request) -> bool {
        true
    }

    fn ask_to_think(&self, draft: &mut Draft<'_>, level: Thinking) {
        draft.ask_to_think(level);
    }

    /// The last word on a reply to a request that was sent at `sent`.
    fn review(&self, reply: Reply, _sent: SystemTime) -> Result<Reply, Failure> {
        Ok(reply)
    }
}

/// A request's body, being written.
#[non_exhaustive]
pub struct Draft<'a> {
    pub request: &'a Request,
    pub transport: Transport,
    pub body: Value,
    /// For the user: what could not be sent as asked.
    pub notes: Vec<String>,
}

impl Draft<'_> {
    /// Asks in the protocol's own way.
    pub fn ask_to_think(&mut self, level: Thinking) {
        match self.transport {
            Transport::Openai => openai::ask_to_think(self, level),
            Transport::Anthropic => anthropic::ask_to_think(self, level),
        }
    }
}

pub struct HttpModule<V>(pub V);

impl<V: Vendor> Module for HttpModule<V> {
    fn describe(&self) -> Description {
        let mut description = self.0.describe();
        description.takes_tools = true;
        description
    }

    fn connect(&self, connection: Connection) -> Result<Arc<dyn Provider>, NotReady> {
        let provider = HttpProvider { vendor: self.0.clone(), connection };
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
    connection: Connection,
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

    fn uses_responses(&self, request: &Request) -> bool {
        let is_wanted = self.connection.prefers_responses || self.vendor.needs_responses(request);
        is_wanted && self.transport_for(request) == Transport::Openai
    }

    fn open(&self, method: Method, transport: Transport, resource: &str) -> Result<RequestBuilder, Failure> {
        let base = self.base_url(transport).unwrap_or_default().trim_end_matches('/');
        let key = self.connection.key.as_deref();
        Ok(match transport {
            Transport::Openai => openai::authorise(client::request(method, &format!("{base}/{resource}"))?, key),
            Transport::Anthropic => {
                let url = format!("{}/v1/{resource}", base.trim_end_matches("/v1"));
                anthropic::authorise(client::request(method, &url)?, key)
            }
        })
    }

    fn draft<'a>(&self, request: &'a Request) -> Draft<'a> {
        let transport = self.transport_for(request);
        // Many servers that are held to a format can no longer call a tool.
        let structured = if request.tools.is_empty() {
            self.connection.structured_output.unwrap_or_else(|| self.vendor.structured_output(transport))
        } else {
            StructuredOutput::None
        };
        let mut draft = match transport {
            _ if self.uses_responses(request) => responses::draft(request, structured),
            Transport::Openai => {
                let cap_field =
                    self.connection.output_cap_field.unwrap_or_else(|| self.vendor.output_cap_field(&request.model));
                openai::draft(request, cap_field, structured, V::NEEDS_REASONING_BACK)
            }
            Transport::Anthropic => anthropic::draft(request, structured),
        };
        match request.temperature {
            Some(temperature) if self.vendor.takes_temperature(request) => {
                draft.body["temperature"] = temperature.into()
            }
            Some(_) => draft.notes.push("`temperature` was not sent: this model refuses one".to_owned()),
            None => {}
        }
        if let Some(level) = request.thinking {
            self.vendor.ask_to_think(&mut draft, level);
        }
        if self.uses_responses(request) {
            responses::place_effort(&mut draft.body);
        }
        draft
    }
}

#[async_trait]
impl<V: Vendor> Provider for HttpProvider<V> {
    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure> {
        let Draft { transport, body, notes, .. } = self.draft(request);
        let (resource, take): (_, stream::Take) = match transport {
            _ if self.uses_responses(request) => ("responses", responses::take),
            Transport::Openai => ("chat/completions", openai::take),
            Transport::Anthropic => ("messages", anthropic::take),
        };
        let post = self
            .open(Method::POST, transport, resource)?
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string());
        drop(body);
        let sent = SystemTime::now();
        let response = client::send(post).await?;
        let quotas = limits::quotas(response.headers());
        let mut reply = stream::read_reply(response, take, observer).await?;
        if self.uses_responses(request) {
            responses::catch_unreported_cut(&mut reply, request);
        }
        reply.quotas = quotas;
        reply.notes = notes;
        self.vendor.review(reply, sent)
    }

    async fn relay(&self, body: Vec<u8>, betas: &str) -> Result<Relayed, Failure> {
        let post = self
            .open(Method::POST, Transport::Anthropic, "messages")?
            .header(CONTENT_TYPE, "application/json")
            .body(body);
        let post = if betas.is_empty() { post } else { post.header("anthropic-beta", betas) };
        let sent = SystemTime::now();
        let mut response = client::send(post).await?;
        let mut relayed = Relayed::default();
        relayed.quotas = limits::quotas(response.headers());
        let body = stream::read_body(&mut response, 4 * REPLY_BYTES_MAX).await?;
        relayed.usage = self.vendor.review(stream::read_whole(&body, anthropic::take, &|_| {}).await?, sent)?.usage;
        relayed.body = String::from_utf8_lossy(&body).into_owned();
        Ok(relayed)
    }

    async fn embed(&self, model: &str, texts: &[String]) -> Result<Embedded, Failure> {
        if self.base_url(Transport::Openai).is_none() {
            return Err(stream::bad("embeddings need the provider to have an openaiBaseUrl"));
        }
        let request = serde_json::json!({"model": model, "input": texts, "encoding_format": "float"});
        let post = self
            .open(Method::POST, Transport::Openai, "embeddings")?
            .header(CONTENT_TYPE, "application/json")
            .body(request.to_string());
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
        Ok(Some(models.iter().filter_map(|model| model["id"].as_str().map(str::to_owned)).collect()))
    }
}
