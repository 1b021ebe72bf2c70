//! OpenAI's and Anthropic's batch APIs. Neither can be told not to create a batch twice, so each has a way to find one again.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use atlas_provider_sdk::{
    BatchSearch, BatchState, Batches, Billing, Failure, FailureCode, Reply, Request, Setting, Transport, async_trait,
};
use jiff::Timestamp;
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::HttpProvider;
use super::batch_results::{read_batch_results, refusal_of_item};
use crate::protocol::Protocol;
use crate::{Vendor, client, stream};

const ANSWER_BYTES_MAX: usize = 1 << 30;
/// How far this machine's clock may be ahead of the vendor's.
const CLOCK_ERROR_MAX: Duration = Duration::from_secs(86_400);
/// The key in an OpenAI batch's `metadata` that holds its name.
const NAME_KEY: &str = "atlas_batch";

async fn read(request: RequestBuilder) -> Result<Vec<u8>, Failure> {
    stream::read_body(&mut client::send(request).await?, ANSWER_BYTES_MAX).await
}

async fn read_json(request: RequestBuilder) -> Result<Value, Failure> {
    serde_json::from_slice(&read(request).await?).map_err(|_| stream::bad("the batch API's answer is not JSON"))
}

/// An id goes into an address, so it may hold nothing that would change the rest of that.
fn id_in(value: &Value) -> Result<&str, Failure> {
    let is_plain = |id: &&str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-=".contains(c));
    value.as_str().filter(is_plain).ok_or_else(|| stream::bad("the batch API's answer has no id"))
}

/// Why a whole batch was not taken.
fn refusal_of_batch(mut failure: Failure) -> Failure {
    let reason = failure.reason.to_lowercase();
    let is_absent = ["http 404", "http 405", "http 501"].iter().any(|status| reason.starts_with(status));
    let is_full =
        matches!(failure.code, FailureCode::RateLimited | FailureCode::BadRequest) && reason.contains("queue");
    if is_full || reason.starts_with("http 413") {
        failure.code = FailureCode::RequestTooLarge;
    } else if is_absent || reason.contains("not supported by the batch api") {
        failure.code = FailureCode::BadRequest;
        failure.refused_setting = Some(Setting::BatchApi);
    } else if failure.code == FailureCode::Auth {
        failure.reason += " (from the batch API, which a key may be barred from; without economy it is not used)";
    } else if reason.starts_with("http ") && matches!(failure.code, FailureCode::Unavailable | FailureCode::Timeout) {
        // A gateway may give up on a request that its server goes on with.
        failure.billing = Billing::Unknown;
    }
    failure
}

impl<V: Vendor> HttpProvider<V> {
    /// The vendor's own protocol, which is the one that has its batches.
    fn batch_transport(&self) -> Transport {
        if self.description.anthropic_base_url.is_some() { Transport::Anthropic } else { Transport::Openai }
    }

    /// `rest` follows the address of the list of batches.
    fn at_batches(&self, method: Method, rest: &str) -> Result<RequestBuilder, Failure> {
        let list = if self.batch_transport() == Transport::Anthropic { "messages/batches" } else { "batches" };
        self.open(method, self.batch_transport(), &format!("{list}{rest}"))
    }

    fn batch_body(&self, request: &Request, protocol: Protocol) -> Value {
        let mut body = self.draft(request, self.abilities(request), protocol).body;
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|name, _| !["stream", "stream_options", "service_tier"].contains(&name.as_str()));
        }
        body
    }

    async fn create_on_anthropic(&self, items: Vec<(String, Request)>) -> Result<Value, Failure> {
        let entry = |(id, request): (String, Request)| json!({"custom_id": id, "params": self.batch_body(&request, Protocol::Messages)});
        let body = json!({"requests": Value::from_iter(items.into_iter().map(entry))}).to_string();
        read_json(self.post(Transport::Anthropic, "messages/batches", body.into_bytes())?).await
    }

    async fn create_on_openai(&self, name: &str, items: Vec<(String, Request)>) -> Result<Value, Failure> {
        let needs_responses = |(_, request): &(String, Request)| {
            self.protocol_for(request, self.abilities(request)) == Protocol::Responses
        };
        let protocol = if items.iter().any(needs_responses) { Protocol::Responses } else { Protocol::Chat };
        let url = format!("/v1/{}", protocol.resource());
        let mut lines = String::new();
        for (id, request) in items {
            let line =
                json!({"custom_id": id, "method": "POST", "url": url, "body": self.batch_body(&request, protocol)});
            lines += &line.to_string();
            lines.push('\n');
        }
        let form =
            Form::new().text("purpose", "batch").part("file", Part::text(lines).file_name(format!("{name}.jsonl")));
        let file = read_json(self.open(Method::POST, Transport::Openai, "files")?.multipart(form)).await?;
        let batch = json!({"input_file_id": id_in(&file["id"])?, "endpoint": url, "completion_window": "24h", "metadata": {NAME_KEY: name}});
        read_json(self.post(Transport::Openai, "batches", batch.to_string().into_bytes())?).await
    }

    /// The batches that were created since about then.
    async fn batches_since(&self, time: SystemTime) -> Result<Vec<Value>, Failure> {
        let oldest = Timestamp::try_from(time - CLOCK_ERROR_MAX).unwrap_or(Timestamp::MIN);
        let is_recent = |batch: &Value| {
            let created = &batch["created_at"];
            let in_seconds = || Timestamp::from_second(created.as_i64()?).ok();
            in_seconds().or_else(|| created.as_str()?.parse().ok()).is_none_or(|created| created >= oldest)
        };
        let cursor = if self.batch_transport() == Transport::Anthropic { "after_id" } else { "after" };
        let mut recent = Vec::new();
        let mut query = "?limit=100".to_owned();
        loop {
            let page = read_json(self.at_batches(Method::GET, &query)?).await?;
            let batches = page["data"].as_array().ok_or_else(|| stream::bad("the answer is not a list of batches"))?;
            recent.extend(batches.iter().filter(|batch| is_recent(batch)).cloned());
            match batches.last().filter(|last| page["has_more"] == true && is_recent(last)) {
                Some(last) => query = format!("?limit=100&{cursor}={}", id_in(&last["id"])?),
                None => return Ok(recent),
            }
        }
    }

    /// Anthropic's batches carry no name, so only the ids in their results tell one from another of its size.
    async fn find_on_anthropic(&self, name: &str, item_count: u32, batches: &[Value]) -> Result<BatchSearch, Failure> {
        let size = |batch: &Value| -> u64 {
            batch["request_counts"].as_object().into_iter().flatten().filter_map(|(_, count)| count.as_u64()).sum()
        };
        let mut search = BatchSearch::Absent;
        for batch in batches.iter().filter(|batch| size(batch) == u64::from(item_count)) {
            let id = id_in(&batch["id"])?;
            if batch["processing_status"] != "ended" {
                search = BatchSearch::Undecided;
            } else if self.anthropic_results(id).await?.keys().any(|item| item.starts_with(name)) {
                return Ok(BatchSearch::Found(id.to_owned()));
            }
        }
        Ok(search)
    }

    /// Not from the batch's `results_url`, so that the key goes only to the owner's address.
    async fn anthropic_results(&self, id: &str) -> Result<HashMap<String, Result<Reply, Failure>>, Failure> {
        self.results(self.at_batches(Method::GET, &format!("/{id}/results"))?).await
    }

    async fn results(&self, request: RequestBuilder) -> Result<HashMap<String, Result<Reply, Failure>>, Failure> {
        read_batch_results(&read(request).await?, self.batch_transport()).await
    }

    async fn openai_state(&self, batch: &Value) -> Result<BatchState, Failure> {
        let files =
            Vec::from_iter([&batch["output_file_id"], &batch["error_file_id"]].into_iter().filter(|id| id.is_string()));
        match batch["status"].as_str() {
            Some("failed") if files.is_empty() => {
                let refusal = refusal_of_item(400, &json!({"error": batch["errors"]["data"][0]}));
                return Ok(BatchState::Refused(refusal_of_batch(refusal)));
            }
            Some("completed" | "expired" | "cancelled" | "failed") => {}
            _ => return Ok(BatchState::Working),
        }
        let mut results = HashMap::new();
        for file in files {
            let content = self.open(Method::GET, Transport::Openai, &format!("files/{}/content", id_in(file)?))?;
            results.extend(self.results(content).await?);
        }
        Ok(BatchState::Ended(results))
    }
}

#[async_trait]
impl<V: Vendor> Batches for HttpProvider<V> {
    async fn create(&self, name: &str, items: Vec<(String, Request)>) -> Result<String, Failure> {
        let batch = match self.batch_transport() {
            Transport::Anthropic => self.create_on_anthropic(items).await,
            Transport::Openai => self.create_on_openai(name, items).await,
        };
        Ok(id_in(&batch.map_err(refusal_of_batch)?["id"])?.to_owned())
    }

    async fn find(&self, name: &str, item_count: u32, asked: SystemTime) -> Result<BatchSearch, Failure> {
        let batches = match self.batches_since(asked).await.map_err(refusal_of_batch) {
            Err(failure) if failure.refused_setting == Some(Setting::BatchApi) => return Ok(BatchSearch::Absent),
            batches => batches?,
        };
        if self.batch_transport() == Transport::Anthropic {
            return self.find_on_anthropic(name, item_count, &batches).await;
        }
        Ok(match batches.iter().find(|batch| batch["metadata"][NAME_KEY] == name) {
            Some(batch) => BatchSearch::Found(id_in(&batch["id"])?.to_owned()),
            None => BatchSearch::Absent,
        })
    }

    async fn poll(&self, id: &str) -> Result<BatchState, Failure> {
        let batch = read_json(self.at_batches(Method::GET, &format!("/{id}"))?).await?;
        match self.batch_transport() {
            Transport::Openai => self.openai_state(&batch).await,
            Transport::Anthropic if batch["processing_status"] == "ended" => {
                Ok(BatchState::Ended(self.anthropic_results(id).await?))
            }
            Transport::Anthropic => Ok(BatchState::Working),
        }
    }

    async fn cancel(&self, id: &str) -> Result<(), Failure> {
        read(self.at_batches(Method::POST, &format!("/{id}/cancel"))?).await.map(drop)
    }
}
