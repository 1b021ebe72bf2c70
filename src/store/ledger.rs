//! The ledger's lines: writing one, and reading and checking them all.
//!
//! `prev` ties each line to the one before. `sum` covers the line's own bytes, which protects the
//! last line too and lets damage be placed exactly.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::{Event, FORMAT, RunId, RunState};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{AtPath, StoreError, Stored};
use crate::platform;

pub(super) const LEDGER_NAME: &str = "events.jsonl";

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

/// Small artifacts whose own files were written but not synced, so that a step costs one sync and not four.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Carried {
    /// Identifies the machine's boot. Only a restart can lose those files, so only after one are they restored from here.
    pub boot: String,
    pub texts: Vec<String>,
}

/// A line that is sound in itself.
struct Line {
    /// Readers have no use for what it carries.
    record: Record<Event, IgnoredAny>,
    digest: Digest,
}

/// Enough lines to be worth a thread, and few enough to stay in the processor's cache.
const BATCH_LINES: usize = 512;
const SEAL_BYTES: usize = r#","sum":"123456789012"}"#.len();

fn seal(body: Digest) -> String {
    format!(r#","sum":"{}"}}"#, body.short())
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

    /// Parsing is most of the time that a long ledger takes, so a second batch gets a thread of its own.
    fn parse_all(lines: &[Vec<u8>]) -> impl Iterator<Item = Result<Self, String>> {
        let parse = |lines: &[Vec<u8>]| lines.iter().map(|line| Self::parse(line)).collect::<Vec<_>>();
        let (first, second) = lines.split_at(lines.len().min(BATCH_LINES));
        std::thread::scope(|scope| {
            let helper = (!second.is_empty()).then(|| scope.spawn(|| parse(second)));
            let first = parse(first);
            let second = helper.map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            first.into_iter().chain(second.unwrap_or_default())
        })
    }
}

/// Where the next line goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain {
    pub lines: u64,
    last: Digest,
}

impl Chain {
    pub fn write(
        &mut self,
        ts: Timestamp,
        event: &Event,
        carried: Option<Carried>,
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        let mut line = serde_json::to_vec(&Record { seq: self.lines + 1, ts, event, carried, prev: self.last })?;
        line.pop();
        line.extend_from_slice(seal(Digest::of(&line)).as_bytes());
        *self = self.after(Digest::of(&line));
        buffer.append(&mut line);
        buffer.push(b'\n');
        Ok(())
    }

    fn follow(&self, line: &Line) -> Result<Self, String> {
        if line.record.seq != self.lines + 1 || line.record.prev != self.last {
            return Err("it does not follow the line before; a line was changed, moved or removed".to_owned());
        }
        Ok(self.after(line.digest))
    }

    fn after(&self, line: Digest) -> Self {
        Self { lines: self.lines + 1, last: line }
    }
}

/// Reads a ledger, and can go on reading as it grows. An unfinished last line is left unread. It holds no file open meanwhile.
pub struct LedgerReader {
    pub state: RunState,
    pub(super) cursor: Cursor,
}

pub(super) struct Cursor {
    path: PathBuf,
    pub chain: Chain,
    /// The end of the last whole line.
    pub offset: u64,
}

impl LedgerReader {
    /// Reads the first event only.
    pub(super) fn open(path: PathBuf, id: &RunId) -> Stored<Self> {
        let mut file = match File::open(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Err(StoreError::NotFound(id.clone()));
            }
            file => BufReader::new(file.at(&path)?),
        };
        let mut cursor = Cursor { path, chain: Chain::default(), offset: 0 };
        // Until its first event is whole, a run has not begun and has spent nothing.
        let line = cursor.read_lines(&mut file, 1)?.pop().ok_or_else(|| StoreError::NotFound(id.clone()))?;
        if let Ok(serde_json::Value::Object(first)) = serde_json::from_slice(&line) {
            match first.get("format").and_then(serde_json::Value::as_u64) {
                Some(format) if format > u64::from(FORMAT) => return Err(StoreError::NewerFormat(format)),
                None if !first.contains_key("prev") => return Err(StoreError::Foreign(id.clone())),
                _ => {}
            }
        }
        match cursor.check(Line::parse(&line))? {
            (Record { event: Event::RunStarted(header), ts, .. }, chain) => {
                cursor.accept(&line, chain);
                Ok(Self { state: RunState::new(header, ts), cursor })
            }
            _ => Err(cursor.damaged("it is not the run's start".to_owned())),
        }
    }

    /// Folds in whatever has been written since the last call.
    pub fn catch_up(&mut self) -> Stored<()> {
        self.catch_up_with(|_, _, _| {})
    }

    /// Shows each event to `observe` first, with the state before it.
    pub fn catch_up_with(&mut self, mut observe: impl FnMut(&RunState, Timestamp, &Event)) -> Stored<()> {
        let cursor = &mut self.cursor;
        let mut file = BufReader::with_capacity(64 * 1024, File::open(&cursor.path).at(&cursor.path)?);
        file.seek(SeekFrom::Start(cursor.offset)).at(&cursor.path)?;
        loop {
            let lines = cursor.read_lines(&mut file, 2 * BATCH_LINES)?;
            for (line, parsed) in lines.iter().zip(Line::parse_all(&lines)) {
                let (record, chain) = cursor.check(parsed)?;
                observe(&self.state, record.ts, &record.event);
                self.state.apply(record.ts, record.event).map_err(|reason| cursor.damaged(reason.to_owned()))?;
                cursor.accept(line, chain);
            }
            if lines.len() < 2 * BATCH_LINES {
                return Ok(());
            }
        }
    }

    pub fn events(&self) -> u64 {
        self.cursor.chain.lines
    }

    /// Whether bytes follow the last whole line.
    pub fn has_torn_line(&self) -> Stored<bool> {
        Ok(self.cursor.path.metadata().at(&self.cursor.path)?.len() > self.cursor.offset)
    }
}

impl Cursor {
    /// Fewer than `count` means that the whole lines have run out.
    fn read_lines(&self, file: &mut BufReader<File>, count: usize) -> Stored<Vec<Vec<u8>>> {
        let mut lines = Vec::new();
        while lines.len() < count {
            let mut line = Vec::new();
            file.read_until(b'\n', &mut line).at(&self.path)?;
            if line.pop() != Some(b'\n') {
                break;
            }
            lines.push(line);
        }
        Ok(lines)
    }

    fn check(&self, parsed: Result<Line, String>) -> Stored<(Record<Event, IgnoredAny>, Chain)> {
        let followed = parsed.and_then(|line| self.chain.follow(&line).map(|chain| (line.record, chain)));
        followed.map_err(|reason| self.damaged(reason))
    }

    fn accept(&mut self, line: &[u8], chain: Chain) {
        self.chain = chain;
        self.offset += line.len() as u64 + 1;
    }

    fn damaged(&self, reason: String) -> StoreError {
        StoreError::LedgerDamaged { file: self.path.clone(), line: self.chain.lines + 1, reason }
    }
}

/// What the ledger carries from before the machine last started. A text is its own proof, since it is named by its hash.
pub(super) fn carried_over_restart(path: &Path) -> impl Iterator<Item = String> {
    #[derive(Deserialize)]
    struct Carrier {
        carried: Carried,
    }
    let lines = File::open(path).into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    let carried = lines.filter_map(|line| serde_json::from_slice::<Carrier>(&line).ok()).map(|line| line.carried);
    carried.filter(|carried| Some(&*carried.boot) != platform::boot_id()).flat_map(|carried| carried.texts)
}
