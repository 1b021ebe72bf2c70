//! What the engine and the interpreter say to each other: a line of JSON in, then a line out.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Delivery {
    Start { task: String, inputs: Map<String, Value>, is_meta_only: bool },
    Answered { call: u32, text: String },
    Failed { call: u32, code: String, message: String },
}

/// All that the script did before it had to wait again.
#[derive(Deserialize)]
pub struct Stretch {
    pub asks: Vec<Traced<Ask>>,
    pub end: Option<Traced<End>>,
}

#[derive(Serialize, Deserialize)]
pub struct Traced<T> {
    #[serde(flatten)]
    pub what: T,
    pub stack: String,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Ask {
    Agent(CallRequest),
    Gate(CallRequest),
    Phase {
        title: String,
    },
    Log {
        text: String,
    },
    Report {
        name: String,
        title: String,
        markdown: String,
    },
    /// An error that a tolerant `parallel` has caught.
    PassedOver {
        message: String,
    },
    Ignored {
        name: String,
        options: Vec<String>,
    },
}

#[derive(Deserialize)]
pub struct CallRequest {
    pub call: u32,
    pub prompt: String,
    pub options: Map<String, Value>,
    pub phase: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub enum End {
    Finished {
        text: String,
    },
    Blocked {
        reason: String,
    },
    /// With `call` if it is that call's failure, uncaught.
    Threw {
        message: String,
        call: Option<u32>,
    },
    OutOfTime,
    OutOfMemory,
}
