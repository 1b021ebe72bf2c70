//! One batch, in each vendor's form. The sources are the two SDKs' types, and each vendor's guide to batches.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::strict::Answer;
use crate::strict::history::{list, text};

pub struct Batch {
    pub id: String,
    pub is_anthropic: bool,
    pub created: jiff::Timestamp,
    /// What OpenAI was sent to create it.
    pub order: Value,
    pub items: Vec<Item>,
    pub status: Status,
}

pub struct Item {
    pub id: String,
    pub body: Value,
    /// `None` until it is answered, which may be never.
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Open,
    Cancelling,
    Completed,
    Expired,
    Cancelled,
    /// OpenAI says so only after it has taken the batch.
    OverQueueLimit,
}

/// `field` holds each request's body.
fn items(entries: &[Value], field: &str) -> Result<Vec<Item>, &'static str> {
    let mut ids = HashSet::new();
    let item = |entry: &Value| {
        let id = text(&entry["custom_id"]);
        let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_plain || !(1..=64).contains(&id.len()) || !ids.insert(id.to_owned()) {
            return Err("each custom_id must be unique, and match [a-zA-Z0-9_-]{1,64}");
        }
        if ["stream", "stream_options"].iter().any(|name| entry[field].get(name).is_some()) {
            return Err("a request in a batch cannot be streamed");
        }
        Ok(Item { id: id.to_owned(), body: entry[field].clone(), answer: None })
    };
    if entries.is_empty() { Err("a batch needs a request") } else { entries.iter().map(item).collect() }
}

pub fn anthropic_items(order: &Value) -> Result<Vec<Item>, &'static str> {
    items(list(&order["requests"]), "params")
}

pub fn openai_items(order: &Value, file: &str) -> Result<Vec<Item>, &'static str> {
    let lines = file.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>();
    let lines = lines.map_err(|_| "the file is not JSON Lines")?;
    let is_like_first = |line: &Value| {
        line["method"] == "POST"
            && line["url"] == order["endpoint"]
            && line["body"]["model"] == lines[0]["body"]["model"]
    };
    if order["completion_window"] != "24h" || !lines.iter().all(is_like_first) {
        return Err("a batch has one endpoint and one model, and a completion_window of 24h");
    }
    items(&lines, "body")
}

impl Item {
    fn succeeded(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.status == 200)
    }
}

impl Batch {
    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Open | Status::Cancelling)
    }

    /// Where its requests would go by themselves.
    pub fn path(&self) -> String {
        if self.is_anthropic {
            "/anthropic/v1/messages".to_owned()
        } else {
            format!("/openai{}", text(&self.order["endpoint"]))
        }
    }

    pub fn to_json(&self, host: &str) -> Value {
        if self.is_anthropic { self.as_anthropic(host) } else { self.as_openai() }
    }

    fn as_anthropic(&self, host: &str) -> Value {
        let mut counts = json!({"processing": 0, "succeeded": 0, "errored": 0, "canceled": 0, "expired": 0});
        for item in &self.items {
            let count = &mut counts[if self.is_open() { "processing" } else { self.anthropic_kind(item) }];
            *count = (count.as_u64().unwrap_or(0) + 1).into();
        }
        let status = match self.status {
            Status::Open => "in_progress",
            Status::Cancelling => "canceling",
            _ => "ended",
        };
        let results_url = format!("http://{host}/anthropic/v1/messages/batches/{}/results", self.id);
        json!({
            "id": self.id, "type": "message_batch", "processing_status": status, "request_counts": counts,
            "created_at": self.created.to_string(), "expires_at": self.created.to_string(),
            "archived_at": null, "cancel_initiated_at": null, "ended_at": null,
            "results_url": (!self.is_open()).then_some(results_url),
        })
    }

    fn anthropic_kind(&self, item: &Item) -> &'static str {
        match &item.answer {
            _ if item.succeeded() => "succeeded",
            Some(_) => "errored",
            None if self.status == Status::Cancelled => "canceled",
            None => "expired",
        }
    }

    fn as_openai(&self) -> Value {
        let mut batch = self.order.clone();
        batch["id"] = self.id.as_str().into();
        batch["object"] = "batch".into();
        batch["created_at"] = self.created.as_second().into();
        batch["status"] = json!(match self.status {
            Status::Open => "in_progress",
            Status::Cancelling => "cancelling",
            Status::Completed => "completed",
            Status::Expired => "expired",
            Status::Cancelled => "cancelled",
            Status::OverQueueLimit => "failed",
        });
        if self.status == Status::OverQueueLimit {
            let error =
                json!({"code": "token_limit_exceeded", "message": "Enqueued token limit reached for this model."});
            batch["errors"] = json!({"object": "list", "data": [error]});
        } else if !self.is_open() {
            for (file, has_successes) in [("output", true), ("error", false)] {
                let is_there = self.items.iter().any(|item| item.succeeded() == has_successes);
                batch[format!("{file}_file_id")] = json!(is_there.then(|| format!("{file}-{}", self.id)));
            }
        }
        batch
    }

    /// In no useful order. OpenAI has a file of `successes`, and another of the rest.
    pub fn results(&self, successes: Option<bool>) -> String {
        let wanted = self.items.iter().rev().filter(|item| successes.is_none_or(|wanted| item.succeeded() == wanted));
        wanted.map(|item| self.result(item).to_string() + "\n").collect()
    }

    fn result(&self, item: &Item) -> Value {
        let body = |answer: &Answer| serde_json::from_str::<Value>(&answer.body).unwrap_or_default();
        if self.is_anthropic {
            let mut result = json!({"type": self.anthropic_kind(item)});
            if let Some(answer) = &item.answer {
                result[if item.succeeded() { "message" } else { "error" }] = body(answer);
            }
            return json!({"custom_id": item.id, "result": result});
        }
        let code = if self.status == Status::Cancelled { "batch_cancelled" } else { "batch_expired" };
        let response = item.answer.as_ref().map(|answer| json!({"status_code": answer.status, "body": body(answer)}));
        let error = response.is_none().then(|| json!({"code": code, "message": "It was not run."}));
        json!({"id": "batch_req_1", "custom_id": item.id, "response": response, "error": error})
    }
}
