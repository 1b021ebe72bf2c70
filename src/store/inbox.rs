//! How other processes ask a run's writer for something. The ledger holds the answer.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use atlas_core::run::{Answer, Order};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AtPath, Stored};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Message {
    Cancel {
        request_id: String,
        reason: String,
    },
    /// It lapses, so that an answer whose sender died does not beat one given later.
    Decide {
        answer: Answer,
        expires: Timestamp,
    },
    Order {
        order: Box<Order>,
        expires: Timestamp,
    },
}

impl Message {
    pub fn request_id(&self) -> &str {
        match self {
            Self::Cancel { request_id, .. } | Self::Decide { answer: Answer { request_id, .. }, .. } => request_id,
            Self::Order { order, .. } => &order.request_id,
        }
    }
}

pub struct Inbox(pub(super) PathBuf);

impl Inbox {
    pub fn send(&self, message: &Message) -> Stored<()> {
        let request_id = message.request_id();
        let write = || {
            std::fs::create_dir_all(&self.0)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(&serde_json::to_vec(message)?)?;
            file.persist(self.0.join(format!("{request_id}.json")))?;
            std::io::Result::Ok(())
        };
        let written = write().or_else(|error| match message {
            // A full disk must not keep a run spending, and an empty file needs no room.
            Message::Cancel { .. } => File::create(self.0.join(format!("{request_id}.cancel"))).map(drop),
            Message::Decide { .. } | Message::Order { .. } => Err(error),
        });
        written.at(&self.0)
    }

    /// For a sender that has its answer, or has given up.
    pub fn withdraw(&self, request_id: &str) {
        let _ = std::fs::remove_file(self.0.join(format!("{request_id}.json")));
    }

    /// A message that cannot be read is left for a later look; its sender is still waiting.
    pub fn messages(&self) -> Vec<Message> {
        let paths = std::fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |path: PathBuf| match path.extension()?.to_str()? {
            "json" => serde_json::from_slice(&std::fs::read(path).ok()?).ok(),
            "cancel" => {
                Some(Message::Cancel { request_id: path.file_stem()?.to_str()?.to_owned(), reason: String::new() })
            }
            _ => None,
        };
        paths.filter_map(read).collect()
    }

    /// For a finished run, whose ledger has answered every message. A leftover does no harm.
    pub fn clear(&self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
