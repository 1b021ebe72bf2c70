//! Web search as a provider. A request's one message is a [`Query`], and the reply is a JSON array of results.

use std::sync::Arc;

use atlas_provider_sdk::{
    Billing, Connection, Description, Failure, FailureCode, ModelInfo, Module, NotReady, Observer, Provider,
    REPLY_BYTES_MAX, Rates, Reply, Request, Usage, async_trait,
};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Url};
use serde_json::{Value, json};

use crate::{client, stream};

const SNIPPET_CHARS_MAX: usize = 2000;
const TITLE_CHARS_MAX: usize = 300;
const URL_BYTES_MAX: usize = 2000;

#[derive(Clone, Copy)]
pub enum Search {
    Tavily,
    Searxng,
}

pub struct Query<'a> {
    pub text: &'a str,
    pub results_max: u32,
    /// In lower case. None means any.
    pub domains: &'a [String],
    /// For a backend that has several.
    pub collection: Option<&'a str>,
}

impl Query<'_> {
    /// More than one result can take, as JSON.
    pub const RESULT_BYTES_MAX: u64 = (6 * (SNIPPET_CHARS_MAX + 2 * TITLE_CHARS_MAX) + URL_BYTES_MAX + 128) as u64;

    pub fn to_message(&self) -> String {
        let scope =
            self.collection.map_or(("include_domains", json!(self.domains)), |name| ("collection", json!(name)));
        json!({"query": self.text, "max_results": self.results_max, scope.0: scope.1}).to_string()
    }
}

impl Module for Search {
    fn describe(&self) -> Description {
        let mut description = Description::default();
        let mut model = ModelInfo::named("search");
        let mut rates = Rates::default();
        match self {
            Self::Tavily => {
                description.key_variable = Some("TAVILY_API_KEY".to_owned());
                description.base_url_variable = Some("TAVILY_BASE_URL".to_owned());
                description.openai_base_url = Some("https://api.tavily.com".to_owned());
                // One credit, at the dearest plan's rate.
                rates.per_call_usd = Some(0.008);
            }
            Self::Searxng => {
                description.base_url_variable = Some("ATLAS_SEARXNG_BASE_URL".to_owned());
                rates.per_call_usd = Some(0.0);
            }
        }
        model.price = Some(rates);
        description.models = vec![model];
        description
    }

    fn connect(&self, connection: Connection) -> Result<Arc<dyn Provider>, NotReady> {
        let address = format!(
            "{}/search",
            connection.openai_base_url.unwrap_or_default().trim_end_matches('/').trim_end_matches("/search")
        );
        let url = Url::parse(&address).map_err(|error| NotReady::new(error.to_string(), "Correct its address."))?;
        Ok(Arc::new(Searcher { backend: *self, url, key: connection.key.unwrap_or_default() }))
    }
}

struct Searcher {
    backend: Search,
    url: Url,
    key: String,
}

impl Searcher {
    fn request(&self, query: &Value) -> Result<RequestBuilder, Failure> {
        let mut url = self.url.clone();
        Ok(match self.backend {
            Search::Tavily => {
                let mut body = query.clone();
                // Left to itself it may choose a depth that costs two credits.
                body["search_depth"] = "basic".into();
                client::request(Method::POST, url.as_str())?
                    .bearer_auth(&self.key)
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_string())
            }
            Search::Searxng => {
                // A word that starts so would choose an engine, a language or a redirect.
                let words: Vec<&str> = query["query"]
                    .as_str()
                    .unwrap_or_default()
                    .split_whitespace()
                    .map(|word| word.trim_start_matches(['!', ':', '<']))
                    .collect();
                // Without these, only the first page of all the web would be there to filter.
                let domains = query["include_domains"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let sites = Vec::from_iter(domains.map(|domain| format!("site:{domain}"))).join(" OR ");
                let search = format!("{} {sites}", words.join(" "));
                url.query_pairs_mut().append_pair("q", search.trim_end()).append_pair("format", "json");
                client::request(Method::GET, url.as_str())?
            }
        })
    }
}

#[async_trait]
impl Provider for Searcher {
    async fn call(&self, request: &Request, _: Observer<'_>) -> Result<Reply, Failure> {
        let query: Value = serde_json::from_str(request.texts().next().unwrap_or_default()).unwrap_or_default();
        let mut response = client::send(self.request(&query)?).await.map_err(|mut failure| {
            if matches!((self.backend, failure.code), (Search::Searxng, FailureCode::Auth)) {
                failure.reason = format!("is `json` among search.formats in its settings.yml? {}", failure.reason);
            }
            failure
        })?;
        let body: Value =
            serde_json::from_slice(&stream::read_body(&mut response, REPLY_BYTES_MAX).await?).unwrap_or_default();
        let billed = |code, reason| Failure::new(code, Billing::Used(Usage::default()), reason);
        let found = body["results"].as_array().ok_or_else(|| {
            billed(FailureCode::BadResponse, "the response holds no `results`; check the address".to_owned())
        })?;
        if let Some(silent) =
            body["unresponsive_engines"].as_array().filter(|silent| found.is_empty() && !silent.is_empty())
        {
            return Err(billed(
                FailureCode::Unavailable,
                format!("it found nothing, and its engines did not answer: {}", json!(silent)),
            ));
        }
        let results: Vec<Value> = found
            .iter()
            .filter_map(|found| result(found, &query))
            .take(query["max_results"].as_u64().unwrap_or_default() as usize)
            .collect();
        let mut reply = Reply::default();
        reply.notes.extend(results.is_empty().then(|| "the search found nothing".to_owned()));
        reply.text = json!(results).to_string();
        reply.usage = Some(Usage::default());
        Ok(reply)
    }
}

/// `None` unless it is a web page in a domain that was asked for.
fn result(found: &Value, query: &Value) -> Option<Value> {
    let url = Url::parse(found["url"].as_str()?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= URL_BYTES_MAX)?;
    let host = url.host_str()?;
    let domains = query["include_domains"].as_array()?;
    let is_within = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let cut = |key: &str, chars_max| found[key].as_str().map(|text| text.chars().take(chars_max).collect::<String>());
    (domains.is_empty() || domains.iter().filter_map(Value::as_str).any(is_within)).then(|| {
        json!({
            "query": query["query"],
            "url": url.as_str(),
            "title": cut("title", TITLE_CHARS_MAX).unwrap_or_default(),
            "snippet": cut("content", SNIPPET_CHARS_MAX).unwrap_or_default(),
            "published": cut("published_date", TITLE_CHARS_MAX).or_else(|| cut("publishedDate", TITLE_CHARS_MAX)),
        })
    })
}
