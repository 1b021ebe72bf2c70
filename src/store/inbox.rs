//! How other processes ask a run's writer for something. The ledger holds the answer.

use std::io::BufReader;
use std::path::PathBuf;
use std::sync::Arc;

use atlas_core::run::{Answer, Order};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::system::System;
use super::{AtPath, Stored};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Letter {
    Cancel {
        request_id: String,
        reason: String,
    },
    /// It lapses, so that an answer whose sender died does not beat one given later.
    Decide {
        answer: Box<Answer>,
        expires: Timestamp,
    },
    Order {
        order: Box<Order>,
        expires: Timestamp,
    },
}

impl Letter {
    pub fn request_id(&self) -> &str {
        match self {
            Self::Cancel { request_id, .. } => request_id,
            Self::Decide { answer, .. } => &answer.request_id,
            Self::Order { order, .. } => &order.request_id,
        }
    }
}

pub struct Inbox {
    pub(super) folder: PathBuf,
    pub(super) system: Arc<dyn System>,
}

impl Inbox {
    pub fn send(&self, letter: &Letter) -> Stored<()> {
        let write = || {
            self.system.create_folder(&self.folder)?;
            self.system.replace(&self.path(letter, "json"), &serde_json::to_vec(letter)?)
        };
        let written = write().or_else(|error| match letter {
            // A full disk must not keep a run spending, and an empty file needs no room.
            Letter::Cancel { .. } => self.system.open_log(&self.path(letter, "cancel")).map(drop),
            Letter::Decide { .. } | Letter::Order { .. } => Err(error),
        });
        written.at(&self.folder)
    }

    /// For a sender that has its answer, or has given up.
    pub fn withdraw(&self, letter: &Letter) {
        let _ = self.system.remove_file(&self.path(letter, "json"));
    }

    fn path(&self, letter: &Letter, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", letter.request_id()))
    }

    /// A letter that cannot be read is left for a later look; its sender is still waiting.
    pub fn letters(&self) -> Vec<Letter> {
        let read = |name: String| match name.rsplit_once('.')? {
            (_, "json") => {
                let file = self.system.read_from(&self.folder.join(&name), 0).ok()?;
                serde_json::from_reader(BufReader::new(file)).ok()
            }
            (request_id, "cancel") => Some(Letter::Cancel { request_id: request_id.to_owned(), reason: String::new() }),
            _ => None,
        };
        self.system.list(&self.folder).into_iter().flatten().filter_map(read).collect()
    }

    /// For a finished run, whose ledger has answered every letter. A leftover does no harm.
    pub fn clear(&self) {
        let _ = self.system.remove_tree(&self.folder);
    }
}
