//! Runs as MCP tasks, for clients that poll those in place of waiting in a call.
//!
//! A task's id names its run, and all else is read from the ledger. So any server of the home can answer for it, even
//! after a restart.

use std::sync::Mutex;

use indexmap::IndexMap;
use jiff::Timestamp;
use rmcp::model::{CallToolResult, DetailedTask, Task, TaskPayload, TaskStatus};
use serde_json::{Value, json};

use crate::blocking::locked;

const POLL_INTERVAL_MS: u64 = 1000;
const ENDED_KEPT_MAX: usize = 200;
const BRIEF_MARK: &str = "brief";

pub struct TaskId {
    pub run_id: String,
    pub is_brief: bool,
    created: Timestamp,
}

/// A task that has ended never changes, though its run may go on after a gate or a retry.
#[derive(Default)]
pub struct EndedTasks(Mutex<IndexMap<String, DetailedTask>>);

impl TaskId {
    pub fn new(run_id: &str, is_brief: bool) -> Self {
        Self { run_id: run_id.to_owned(), is_brief, created: Timestamp::now() }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        let run_id = parts.next()?.to_owned();
        let created = Timestamp::from_millisecond(parts.next()?.parse().ok()?).ok()?;
        Some(Self { run_id, created, is_brief: parts.next() == Some(BRIEF_MARK) })
    }

    pub fn task(&self, message: String) -> Task {
        let mark = if self.is_brief { format!(":{BRIEF_MARK}") } else { String::new() };
        let id = format!("{}:{}{mark}", self.run_id, self.created.as_millisecond());
        Task::new(id, TaskStatus::Working, format!("{:.3}", self.created), format!("{:.3}", Timestamp::now()))
            .with_status_message(message)
            .with_poll_interval_ms(POLL_INTERVAL_MS)
    }
}

impl EndedTasks {
    pub fn get(&self, id: &str) -> Option<DetailedTask> {
        locked(&self.0).get(id).cloned()
    }

    pub fn keep(&self, id: String, task: &DetailedTask) {
        let mut ended = locked(&self.0);
        if task.status().is_terminal() {
            ended.insert(id, task.clone());
        }
        if ended.len() > ENDED_KEPT_MAX {
            ended.shift_remove_index(0);
        }
    }
}

pub fn completed(result: CallToolResult) -> TaskPayload {
    let Value::Object(result) = json!(result) else { return TaskPayload::Working };
    TaskPayload::Completed { result }
}
