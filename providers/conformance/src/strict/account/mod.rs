//! An account at OpenAI and Anthropic: their strict mocks, with a prompt cache, batches and a bill.
//!
//! `GET /bill` gives the bill, and `DELETE /bill` also opens a new account.

mod batch;
mod bill;
mod cache;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};

use self::batch::{Batch, Status, anthropic_items, openai_items};
pub use self::bill::Bill;
use self::cache::Cache;
use super::history::text;
use super::{Answer, check_key, checked_call, error, path_of, replies, vendor_of};

/// What is cached can be read only once its reply has begun, so calls that leave together each pay to write it.
const READING_TIME: Duration = Duration::from_millis(20);
/// A batch's items are read this many at a time.
const SIDE_BY_SIDE: usize = 16;
const PAGE_SIZE: usize = 2;

#[derive(Default)]
pub struct Account(Mutex<State>);

#[derive(Default)]
pub struct State {
    pub bill: Bill,
    /// Batches stay open until `end_batches`. Otherwise each ends when it is first asked about.
    pub holds_batches: bool,
    /// The most requests that open batches may hold together.
    pub queue_limit: Option<usize>,
    /// Each is the error of the next item in a batch whose prompt has those words.
    pub item_errors: Vec<(String, u16)>,
    cache: Cache,
    files: Vec<String>,
    batches: Vec<Batch>,
}

fn ok(body: &Value) -> Answer {
    Answer { status: 200, content_type: "application/json", body: body.to_string() }
}

fn lines(body: String) -> Answer {
    Answer { status: 200, content_type: "application/x-jsonl", body }
}

/// The value of a field in a `multipart/form-data` body.
fn form_field<'a>(form: &'a str, name: &str) -> Option<&'a str> {
    let mut parts = form.split(form.lines().next()?).filter_map(|part| part.split_once("\r\n\r\n"));
    parts.find(|(head, _)| head.contains(&format!("; name=\"{name}\"")))?.1.strip_suffix("\r\n")
}

impl Account {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `head` is the request line and the headers, in lower case. This blocks.
    pub fn answer(&self, head: &str, body: &str) -> Answer {
        let path = path_of(head);
        if path == "/bill" {
            let bill =
                if head.starts_with("delete") { std::mem::take(&mut *self.state()).bill } else { self.state().bill };
            return ok(&bill.to_json());
        }
        let answered = check_key(head).and_then(|()| match path.contains("/batches") || path.contains("/files") {
            true => self.state().at_batch_api(head, body),
            false => self.call(path, &serde_json::from_str(body).unwrap_or_default()),
        });
        answered.unwrap_or_else(|refusal| refusal)
    }

    fn call(&self, path: &str, body: &Value) -> Result<Answer, Answer> {
        let call = checked_call(path, body)?;
        let used = self.state().cache.look_up(&call);
        std::thread::sleep(READING_TIME);
        let mut state = self.state();
        state.cache.store(used.entries);
        state.bill.add(used.tokens, false);
        Ok(replies::reply(&call, used.tokens))
    }
}

impl State {
    /// Of each batch that was taken.
    pub fn batch_sizes(&self) -> Vec<usize> {
        self.batches
            .iter()
            .filter(|batch| batch.status != Status::OverQueueLimit)
            .map(|batch| batch.items.len())
            .collect()
    }

    pub fn open_batch_count(&self) -> usize {
        self.batches.iter().filter(|batch| batch.is_open()).count()
    }

    /// Answers the first items of each open batch, and leaves it open.
    pub fn work_on_batches(&mut self, items_max: usize) {
        (0..self.batches.len()).for_each(|index| self.work_on(index, items_max));
    }

    /// Any item past the first `items_max` of its batch expires.
    pub fn end_batches(&mut self, items_max: usize) {
        (0..self.batches.len()).for_each(|index| self.end(index, items_max));
    }

    fn work_on(&mut self, index: usize, items_max: usize) {
        let batch = &mut self.batches[index];
        let path = batch.path();
        // Items join a batch in any order, and one that is to fail must not expire instead.
        let is_to_fail = |body: String| self.item_errors.iter().any(|(words, _)| body.contains(words));
        batch.items.sort_by_cached_key(|item| !is_to_fail(item.body.to_string()));
        let count = if batch.status == Status::Open { items_max.min(batch.items.len()) } else { 0 };
        for items in batch.items[..count].chunks_mut(SIDE_BY_SIDE) {
            let mut entries = Vec::new();
            for item in items.iter_mut().filter(|item| item.answer.is_none()) {
                let answered = checked_call(&path, &item.body).map(|call| {
                    if let Some(place) = self.item_errors.iter().position(|(words, _)| call.prompt().contains(words)) {
                        return item_error(call.vendor, self.item_errors.remove(place).1);
                    }
                    let used = self.cache.look_up(&call);
                    entries.extend(used.entries);
                    self.bill.add(used.tokens, true);
                    replies::reply(&call, used.tokens)
                });
                item.answer = Some(answered.unwrap_or_else(|refusal| refusal));
            }
            self.cache.store(entries);
        }
    }

    fn end(&mut self, index: usize, items_max: usize) {
        self.work_on(index, items_max);
        let batch = &mut self.batches[index];
        batch.status = match batch.status {
            Status::Open if batch.items.iter().all(|item| item.answer.is_some()) => Status::Completed,
            Status::Open => Status::Expired,
            Status::Cancelling => Status::Cancelled,
            ended => ended,
        };
    }

    fn at_batch_api(&mut self, head: &str, body: &str) -> Result<Answer, Answer> {
        let path = path_of(head);
        let vendor = vendor_of(path);
        let host = head.lines().find_map(|line| line.strip_prefix("host: ")).unwrap_or_default();
        let refuse = |reason: &str| error(vendor, 400, reason);
        let missing = || error(vendor, 404, &format!("there is nothing at {path}"));
        let rest =
            path.strip_prefix("/anthropic/v1/messages/").or(path.strip_prefix("/openai/v1/")).ok_or_else(missing)?;
        let is_anthropic = vendor == "anthropic";
        let place =
            |id: &str| self.batches.iter().position(|batch| batch.id == id && batch.is_anthropic == is_anthropic);
        match (head.starts_with("post"), &Vec::from_iter(rest.split('/'))[..]) {
            (true, ["files"]) if !is_anthropic => {
                let file = form_field(body, "file")
                    .filter(|_| form_field(body, "purpose") == Some("batch") && body.contains(".jsonl\""));
                self.files.push(file.ok_or_else(|| refuse("give a .jsonl file, whose purpose is batch"))?.to_owned());
                let id = format!("file-{}", self.files.len() - 1);
                Ok(ok(
                    &json!({"id": id, "object": "file", "bytes": 1, "created_at": 1, "filename": "f", "purpose": "batch", "status": "processed"}),
                ))
            }
            (true, ["batches"]) => self.create(vendor, host, serde_json::from_str(body).unwrap_or_default()),
            (false, ["batches"]) => Ok(self.page(head, host, is_anthropic)),
            (false, ["batches", id]) => {
                let index = place(id).ok_or_else(missing)?;
                if !self.holds_batches || self.batches[index].status == Status::Cancelling {
                    self.end(index, usize::MAX);
                }
                Ok(ok(&self.batches[index].to_json(host)))
            }
            (true, ["batches", id, "cancel"]) => {
                let index = place(id).ok_or_else(missing)?;
                let batch = Some(&mut self.batches[index])
                    .filter(|batch| batch.is_open())
                    .ok_or_else(|| refuse("it has ended"))?;
                batch.status = Status::Cancelling;
                Ok(ok(&batch.to_json(host)))
            }
            (false, ["batches", id, "results"]) if is_anthropic => {
                let batch = &self.batches[place(id).ok_or_else(missing)?];
                if batch.is_open() { Err(refuse("it has not ended")) } else { Ok(lines(batch.results(None))) }
            }
            (false, ["files", file, "content"]) => {
                let (kind, id) = file.split_once('-').ok_or_else(missing)?;
                Ok(lines(self.batches[place(id).ok_or_else(missing)?].results(Some(kind == "output"))))
            }
            _ => Err(missing()),
        }
    }

    fn create(&mut self, vendor: &str, host: &str, order: Value) -> Result<Answer, Answer> {
        let is_anthropic = vendor == "anthropic";
        let file = text(&order["input_file_id"])
            .strip_prefix("file-")
            .and_then(|index| self.files.get(index.parse::<usize>().ok()?));
        let items =
            if is_anthropic { anthropic_items(&order) } else { openai_items(&order, file.map_or("", String::as_str)) };
        let items = items.map_err(|reason| error(vendor, 400, reason))?;
        let queued: usize = self.batches.iter().filter(|batch| batch.is_open()).map(|batch| batch.items.len()).sum();
        let is_too_many = self.queue_limit.is_some_and(|limit| queued + items.len() > limit);
        if is_too_many && is_anthropic {
            return Err(error(vendor, 429, "too many requests are in the processing queue"));
        }
        let batch = Batch {
            id: format!("batch_{}", self.batches.len()),
            is_anthropic,
            created: jiff::Timestamp::now(),
            order: if is_anthropic { Value::Null } else { order },
            items,
            status: if is_too_many { Status::OverQueueLimit } else { Status::Open },
        };
        let answer = ok(&batch.to_json(host));
        self.batches.push(batch);
        Ok(answer)
    }

    /// Newest first, and short, so that a client must turn pages.
    fn page(&mut self, head: &str, host: &str, is_anthropic: bool) -> Answer {
        if !self.holds_batches {
            self.end_batches(usize::MAX);
        }
        let cursor = if is_anthropic { "after_id=" } else { "after=" };
        let after = head.split([' ', '?', '&']).find_map(|word| word.strip_prefix(cursor));
        let own = Vec::from_iter(self.batches.iter().rev().filter(|batch| batch.is_anthropic == is_anthropic));
        let rest = &own[own.iter().position(|batch| Some(batch.id.as_str()) == after).map_or(0, |place| place + 1)..];
        let data = Vec::from_iter(rest.iter().take(PAGE_SIZE).map(|batch| batch.to_json(host)));
        let [first_id, last_id] = [data.first(), data.last()].map(|batch| batch.map(|batch| &batch["id"]));
        ok(
            &json!({"object": "list", "data": data, "has_more": rest.len() > PAGE_SIZE, "first_id": first_id, "last_id": last_id}),
        )
    }
}

fn item_error(vendor: &str, status: u16) -> Answer {
    let mut answer = error(vendor, status, "this request failed");
    if status >= 500 {
        answer.body = answer.body.replace("invalid_request_error", "api_error");
    }
    answer
}
