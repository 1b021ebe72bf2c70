//! The ledger's lines: writing one, and reading and checking them all.
//!
//! `prev` ties each line to the one before. `sum` covers the line's own bytes, which protects the
//! last line too and lets damage be placed exactly.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use atlas_core::digest::Digest;
use atlas_core::run::{Event, FORMAT, Header, RunId};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::system::System;
use super::{AtPath, StoreError, Stored};
use crate::blocking::locked;

/// One line of `events.jsonl`. It ends with `sum`: the first 12 digits of the SHA-256 of all before `,"sum"`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Record<E = Event, C = Carried> {
    /// Counts from 1.
    pub seq: u64,
    #[schemars(with = "String")]
    pub ts: Timestamp,
    #[serde(flatten)]
    pub event: E,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carried: Option<C>,
    /// The SHA-256 of the line before, without its newline; zeros on the first.
    pub prev: Digest,
}

/// Small artifacts that are stored here and not as files, so that a step costs one sync and no new file.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Carried {
    /// Empty. An older Atlas looks here for a missing file only if this is not the id of the machine's boot.
    pub boot: String,
    pub texts: Vec<Arc<str>>,
}

/// A line that is sound in itself.
struct Line {
    /// Readers have no use for what it carries.
    record: Record<Event, IgnoredAny>,
    digest: Digest,
}

/// Enough lines to be worth a thread, and few enough to stay in the processor's cache.
const BATCH_LINES: usize = 1024;
/// How many of them a thread takes at a time.
const SHARE_LINES: usize = 32;
const READ_BUFFER_BYTES: usize = 64 * 1024;
const SEAL_BYTES: usize = r#","sum":"123456789012"}"#.len();

fn seal(body: Digest) -> String {
    format!(r#","sum":"{}"}}"#, body.short())
}

/// Replaces `line` with the next one, without its newline. False if that is unfinished, or there is none.
fn read_whole_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    file.read_until(b'\n', line)?;
    Ok(line.pop() == Some(b'\n'))
}

impl Line {
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let (body, sum) = bytes.split_at(bytes.len().saturating_sub(SEAL_BYTES));
        let [of_body, digest] = Digest::of_start_and_whole(body, sum);
        if sum != seal(of_body).as_bytes() {
            return Err("it does not match its own checksum".to_owned());
        }
        let unknown = |error: &dyn std::fmt::Display| format!("it is not an event that this version knows: {error}");
        let text = str::from_utf8(bytes).map_err(|error| unknown(&error))?;
        Ok(Self { record: serde_json::from_str(text).map_err(|error| unknown(&error))?, digest })
    }
}

/// Lines that have been read, and what they parse as.
#[derive(Default)]
struct Batch {
    lines: Vec<Vec<u8>>,
    /// In shares.
    parsed: Vec<Vec<Result<Line, String>>>,
}

impl Batch {
    /// Parsing is most of the time that a long ledger takes. So another thread begins it, and this one joins in after `other_work`.
    fn parse(lines: Vec<Vec<u8>>, other_work: impl FnOnce() -> Stored<()>) -> Stored<Self> {
        let mut parsed = Vec::from_iter(lines.chunks(SHARE_LINES).map(|_| Vec::new()));
        let shares = Mutex::new(lines.chunks(SHARE_LINES).zip(&mut parsed));
        let next_share = || locked(&shares).next();
        let parse_shares = || {
            while let Some((share, results)) = next_share() {
                results.extend(share.iter().map(|bytes| Line::parse(bytes)));
            }
        };
        std::thread::scope(|scope| {
            if lines.len() > BATCH_LINES / 2 {
                scope.spawn(parse_shares);
            }
            other_work().map(|()| parse_shares())
        })?;
        Ok(Self { lines, parsed })
    }
}

/// The end of a whole line of a ledger: where a reader goes on, or where the next line goes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Place {
    pub lines: u64,
    pub offset: u64,
    /// The line before it, without its newline.
    last_digest: Digest,
    last_bytes: u64,
}

impl Place {
    /// Adds an event's line to `buffer`, and moves past it.
    pub fn write(
        &mut self,
        ts: Timestamp,
        event: &Event,
        carried: Option<Carried>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Record { seq: self.lines + 1, ts, event, carried, prev: self.last_digest })?;
        line.pop();
        line.extend_from_slice(seal(Digest::of(&line)).as_bytes());
        *self = self.after(Digest::of(&line), line.len());
        buffer.append(&mut line);
        buffer.push(b'\n');
        Ok(())
    }

    fn follow(&self, line: &Line, bytes: usize) -> Result<Self, String> {
        if line.record.seq != self.lines + 1 || line.record.prev != self.last_digest {
            return Err("it does not follow the line before; a line was changed, moved or removed".to_owned());
        }
        Ok(self.after(line.digest, bytes))
    }

    fn after(&self, last_digest: Digest, bytes: usize) -> Self {
        Self { lines: self.lines + 1, offset: self.offset + bytes as u64 + 1, last_digest, last_bytes: bytes as u64 }
    }
}

/// A run's `events.jsonl`. An unfinished last line is always left unread.
#[derive(Clone)]
pub struct Ledger {
    pub(super) path: PathBuf,
    pub(super) system: Arc<dyn System>,
}

impl Ledger {
    /// Changes whenever an event is added.
    pub fn size(&self) -> Stored<u64> {
        self.system.size(&self.path).at(&self.path)
    }

    /// False if it is gone, or has had no event since then. This is far quicker than reading it.
    pub fn may_have_changed_since(&self, time: Timestamp) -> bool {
        match self.system.modified(&self.path) {
            Ok(modified) => modified >= time,
            Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }

    /// A line can be read before its writer has synced it. A reader that is about to vouch for one syncs it itself.
    pub fn make_durable(&self) -> Stored<()> {
        self.system.sync_file(&self.path).at(&self.path)
    }

    pub(super) fn read_start(&self, id: &RunId) -> Stored<(Header, Timestamp, Place)> {
        let mut file = match self.system.read_from(&self.path, 0) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Err(StoreError::NotFound(id.clone()));
            }
            file => BufReader::new(file.at(&self.path)?),
        };
        // Until its first event is whole, a run has not begun and has spent nothing.
        let bytes = self.read_lines(&mut file, 1)?.pop().ok_or_else(|| StoreError::NotFound(id.clone()))?;
        if let Ok(serde_json::Value::Object(first)) = serde_json::from_slice(&bytes) {
            match first.get("format").and_then(serde_json::Value::as_u64) {
                Some(format) if format > u64::from(FORMAT) => return Err(StoreError::NewerFormat(format)),
                None if !first.contains_key("prev") => return Err(StoreError::Foreign(id.clone())),
                _ => {}
            }
        }
        let start = Place::default();
        let line = Line::parse(&bytes).map_err(|reason| self.damaged(&start, reason))?;
        let next = start.follow(&line, bytes.len()).map_err(|reason| self.damaged(&start, reason))?;
        match line.record.event {
            Event::RunStarted(header) => Ok((header, line.record.ts, next)),
            _ => Err(self.damaged(&start, "it is not the run's start".to_owned())),
        }
    }

    /// Gives each event after `place` to `fold`, and moves `place` past those that it takes.
    pub(super) fn read_on(
        &self,
        place: &mut Place,
        mut fold: impl FnMut(Timestamp, Event) -> Result<(), &'static str>,
    ) -> Stored<()> {
        let mut file = BufReader::with_capacity(
            READ_BUFFER_BYTES,
            self.system.read_from(&self.path, place.offset).at(&self.path)?,
        );
        let mut fold_batch = |batch: Batch| {
            for (bytes, parsed) in batch.lines.iter().zip(batch.parsed.into_iter().flatten()) {
                let folded = parsed.and_then(|line| {
                    let next = place.follow(&line, bytes.len())?;
                    fold(line.record.ts, line.record.event)?;
                    Ok(next)
                });
                *place = folded.map_err(|reason| self.damaged(place, reason))?;
            }
            Ok(())
        };
        let mut unfolded = Batch::default();
        loop {
            let lines = self.read_lines(&mut file, BATCH_LINES)?;
            unfolded = Batch::parse(lines, || fold_batch(unfolded))?;
            if unfolded.lines.len() < BATCH_LINES {
                return fold_batch(unfolded);
            }
        }
    }

    /// Whether the line before `place` is still there. Each line holds the hash of the one before, so it stands for all.
    pub(super) fn still_has(&self, place: &Place) -> bool {
        let read_line = || {
            let file =
                self.system.read_from(&self.path, place.offset.checked_sub(place.last_bytes.checked_add(1)?)?).ok()?;
            self.read_lines(&mut BufReader::new(file), 1).ok()?.pop()
        };
        read_line().is_some_and(|line| Digest::of(line) == place.last_digest)
    }

    /// Shows each whole line after `place` to `see`, with its offset, and moves `place` past them. Nothing is checked.
    pub(super) fn skim_on(&self, place: &mut Place, mut see: impl FnMut(&[u8], u64)) {
        let Ok(file) = self.system.read_from(&self.path, place.offset) else { return };
        let mut file = BufReader::with_capacity(READ_BUFFER_BYTES, file);
        let mut last = Vec::new();
        let mut line = Vec::new();
        while read_whole_line(&mut file, &mut line).unwrap_or(false) {
            see(&line, place.offset);
            *place = place.after(Digest::default(), line.len());
            std::mem::swap(&mut last, &mut line);
        }
        if !last.is_empty() {
            place.last_digest = Digest::of(last);
        }
    }

    /// Fewer than `count` means that the whole lines have run out.
    fn read_lines(&self, file: &mut impl BufRead, count: usize) -> Stored<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        while lines.len() < count {
            let mut line = Vec::new();
            if !read_whole_line(file, &mut line).at(&self.path)? {
                break;
            }
            lines.push(line);
        }
        Ok(lines)
    }

    fn damaged(&self, after: &Place, reason: String) -> StoreError {
        StoreError::LedgerDamaged { file: self.path.clone(), line: after.lines + 1, reason }
    }
}
