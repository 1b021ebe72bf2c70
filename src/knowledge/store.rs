//! The SQLite file. A source goes in, or out, in one transaction.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::text::{self, quote};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, TransactionBehavior, params};
use schemars::JsonSchema;
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use super::chunks::Chunk;
use super::{Vector, terms};
use crate::error::{Error, Result};

/// A file's `user_version` is how many of these it has had. Add to them; never change one.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE collections (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE COLLATE NOCASE, description TEXT NOT NULL,
        embedding_model TEXT, dimensions INTEGER
    ) STRICT;
    CREATE TABLE sources (
        id INTEGER PRIMARY KEY AUTOINCREMENT, collection INTEGER NOT NULL REFERENCES collections ON DELETE CASCADE,
        title TEXT NOT NULL, origin TEXT, identity TEXT NOT NULL, chars INTEGER NOT NULL, chunks INTEGER NOT NULL, added TEXT NOT NULL,
        UNIQUE (collection, identity)
    ) STRICT;
    CREATE TABLE chunks (
        id INTEGER PRIMARY KEY, source INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
        start INTEGER NOT NULL, heading TEXT NOT NULL, text TEXT NOT NULL, UNIQUE (source, start)
    ) STRICT;
"];
/// Another process may be storing a large source.
const BUSY_WAIT: Duration = Duration::from_secs(120);
const COLLECTION: &str = "SELECT c.id, name, description, embedding_model, dimensions, count(s.id), total(chunks) FROM collections c LEFT JOIN sources s ON collection = c.id GROUP BY c.id";
const SOURCE: &str = "SELECT id, collection, title, origin, chars, chunks, added FROM sources";

pub struct Store(pub(super) Connection);

#[derive(Clone, Serialize, JsonSchema)]
pub struct Collection {
    #[serde(skip)]
    pub(super) key: i64,
    pub collection_id: String,
    pub name: String,
    pub description: String,
    /// Null for one that is searched by keyword alone.
    pub embedding_model: Option<String>,
    #[serde(skip)]
    pub dimensions: Option<u32>,
    pub source_count: u32,
    pub chunk_count: u32,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Source {
    #[serde(skip)]
    key: i64,
    #[serde(skip)]
    collection: i64,
    pub source_id: String,
    pub collection_id: String,
    pub title: String,
    /// Its file or URL.
    pub origin: Option<String>,
    pub total_chars: u32,
    pub chunk_count: u32,
    pub added: String,
}

/// What adding a text did to its collection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Added,
    /// Its file or address had another text before.
    Replaced,
    None,
}

pub struct NewSource {
    pub title: String,
    pub origin: Option<String>,
    pub identity: Digest,
    pub chunks: Vec<Chunk>,
    /// One for each chunk, if the collection has a model.
    pub vectors: Vec<Vector>,
}

impl NewSource {
    /// The same for texts that differ only in line endings, outer space or how an accent is encoded.
    pub fn identity_of(text: &str) -> Digest {
        Digest::of(text.trim().replace("\r\n", "\n").replace('\r', "\n").nfc().collect::<String>())
    }
}

fn collection(row: &Row<'_>) -> rusqlite::Result<Collection> {
    let key = row.get(0)?;
    Ok(Collection {
        key,
        collection_id: format!("c{key}"),
        name: row.get(1)?,
        description: row.get(2)?,
        embedding_model: row.get(3)?,
        dimensions: row.get(4)?,
        source_count: row.get(5)?,
        chunk_count: row.get::<_, f64>(6)? as u32,
    })
}

fn source(row: &Row<'_>) -> rusqlite::Result<Source> {
    let key = row.get(0)?;
    let collection = row.get(1)?;
    Ok(Source {
        key,
        collection,
        source_id: format!("s{key}"),
        collection_id: format!("c{collection}"),
        title: row.get(2)?,
        origin: row.get(3)?,
        total_chars: row.get(4)?,
        chunk_count: row.get(5)?,
        added: row.get(6)?,
    })
}

/// The number in an id such as `s12`.
fn key_of(prefix: char, id: &str) -> Option<i64> {
    id.trim().strip_prefix([prefix, prefix.to_ascii_uppercase()])?.parse().ok()
}

/// Even to read, SQLite makes files beside this one. Where it cannot, nobody can be writing there either.
fn connect(file: &Path, will_write: bool) -> rusqlite::Result<Connection> {
    let is_read_only = !will_write && file.parent().is_some_and(|folder| tempfile::tempfile_in(folder).is_err());
    match url::Url::from_file_path(file).ok().filter(|_| is_read_only && !file.with_extension("sqlite-wal").exists()) {
        Some(url) => Connection::open_with_flags(
            format!("{url}?immutable=1"),
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
        ),
        None => Connection::open(file),
    }
}

impl Store {
    /// With no file there, reading sees an empty store and makes none.
    pub fn open(file: &Path, creates: bool) -> Result<Self> {
        let unwritable = |error: std::io::Error| {
            Error::new(
                Code::Io,
                format!("{}: {error}", file.display()),
                "Check the folder's permissions, then try again.",
            )
        };
        let is_on_disk = creates || file.exists();
        file.parent().into_iter().filter(|_| creates).try_for_each(std::fs::create_dir_all).map_err(unwritable)?;
        let mut connection = if is_on_disk { connect(file, creates)? } else { Connection::open_in_memory()? };
        connection.busy_timeout(BUSY_WAIT)?;
        let version = |connection: &Connection| {
            connection
                .pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
                .map(|version| version as usize)
        };
        if version(&connection)? > MIGRATIONS.len() {
            return Err(Error::new(Code::NewerFormat, "a newer Atlas wrote the knowledge base", "Upgrade Atlas."));
        }
        if version(&connection)? < MIGRATIONS.len() {
            // SQLite does not wait its turn to change the journal mode.
            let take_lock = || File::create(file.with_extension("lock")).and_then(|lock| lock.lock().map(|()| lock));
            let _only_migrator = is_on_disk.then(take_lock).transpose().map_err(unwritable)?;
            connection.pragma_update(None, "journal_mode", "wal")?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (done, migration) in (1u32..).zip(MIGRATIONS).skip(version(&transaction)?) {
                transaction.execute_batch(migration)?;
                transaction.pragma_update(None, "user_version", done)?;
            }
            transaction.commit()?;
        }
        connection
            .execute_batch("PRAGMA foreign_keys = on; PRAGMA secure_delete = on; PRAGMA mmap_size = 1073741824;")?;
        if creates {
            // An index changes no format, so the first release still opens the file.
            connection.execute_batch("CREATE INDEX IF NOT EXISTS sources_by_origin ON sources (collection, origin)")?;
        }
        Ok(Self(connection))
    }

    pub fn collections(&self) -> Result<Vec<Collection>> {
        Ok(self.0.prepare(COLLECTION)?.query_map([], collection)?.collect::<rusqlite::Result<_>>()?)
    }

    /// By id or name. With neither, the only one that there is.
    pub fn collection(&self, wanted: Option<&str>) -> Result<Collection> {
        let mut all = self.collections()?;
        let is_it = |one: &Collection| {
            wanted.map_or(all.len() == 1, |wanted| {
                key_of('c', wanted) == Some(one.key) || wanted.trim().eq_ignore_ascii_case(&one.name)
            })
        };
        let names = || all.iter().map(|one| &one.name);
        let missing = match (all.iter().position(is_it), wanted) {
            (Some(index), _) => return Ok(all.swap_remove(index)),
            (None, _) if all.is_empty() => Error::new(
                Code::CollectionNotFound,
                "there is no collection yet",
                "Make one with kb_create_collection or `atlas kb create`.",
            ),
            (None, Some(wanted)) => Error::new(
                Code::CollectionNotFound,
                format!("there is no collection {}", quote(wanted)),
                text::suggest(wanted, names()),
            ),
            (None, None) => Error::new(
                Code::InvalidArgument,
                "there are several collections",
                format!("Name one: {}.", text::list(names())),
            ),
        };
        Err(missing)
    }

    /// Returns the collection of that name, and whether it is new. Each has an index of its own, so that one's words do not weigh on another's.
    pub fn create(&mut self, name: &str, description: &str, model: Option<(&str, u32)>) -> Result<(Collection, bool)> {
        if key_of('c', name).is_some() {
            return Err(Error::new(
                Code::InvalidArgument,
                format!("{} looks like a collection's id", quote(name)),
                "Choose another name.",
            ));
        }
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let is_new = !transaction.prepare("SELECT 1 FROM collections WHERE name = ?")?.exists([name])?;
        if is_new {
            transaction.execute(
                "INSERT INTO collections VALUES (NULL, ?, ?, ?, ?)",
                params![name, description, model.unzip().0, model.unzip().1],
            )?;
            transaction.execute_batch(&format!(
                "CREATE VIRTUAL TABLE words_{0} USING fts5 (labels, body, content = '', contentless_delete = 1, tokenize = 'porter unicode61 remove_diacritics 2');
                 CREATE TABLE vectors_{0} (chunk INTEGER PRIMARY KEY, vector BLOB NOT NULL) STRICT;",
                transaction.last_insert_rowid()
            ))?;
        }
        transaction.commit()?;
        Ok((self.collection(Some(name))?, is_new))
    }

    pub fn duplicate(&self, collection: &Collection, identity: Digest) -> Result<Option<Source>> {
        Ok(self
            .0
            .query_row(
                &format!("{SOURCE} WHERE collection = ? AND identity = ?"),
                params![collection.key, identity.to_string()],
                source,
            )
            .optional()?)
    }

    pub fn move_source(&self, source: &Source, title: &str, origin: &str) -> Result<()> {
        let sql = "UPDATE sources SET title = ?, origin = ? WHERE id = ?";
        Ok(self.0.execute(sql, params![title, origin, source.key]).map(drop)?)
    }

    /// A new text from a file or address that the collection has takes the old one's place, and its id.
    pub fn add(&mut self, collection: &Collection, new: &NewSource) -> Result<(Source, Change)> {
        let title = terms::indexed(&new.title);
        let words: Vec<_> = new
            .chunks
            .iter()
            .map(|chunk| (format!("{title} {}", terms::indexed(&chunk.heading)), terms::indexed(&chunk.text)))
            .collect();
        let chars = new.chunks.last().map_or(0, |last| last.offset + last.text.chars().count());
        let transaction = rusqlite::Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        let mut outdated = transaction
            .prepare_cached(&format!("{SOURCE} WHERE collection = ? AND origin = ? AND identity != ? ORDER BY id"))?;
        let identity = new.identity.to_string();
        let old = outdated
            .query_map(params![collection.key, new.origin, identity], source)?
            .collect::<rusqlite::Result<Vec<_>>>()?;
        drop(outdated);
        old.iter().try_for_each(|source| self.delete(source))?;
        if let Some(existing) = self.duplicate(collection, new.identity)? {
            transaction.commit()?;
            return Ok((existing, if old.is_empty() { Change::None } else { Change::Replaced }));
        }
        let row = params![
            old.last().map(|newest| newest.key),
            collection.key,
            new.title,
            new.origin,
            identity,
            chars as i64,
            new.chunks.len() as i64,
            jiff::Timestamp::now().to_string()
        ];
        let key = transaction.prepare_cached("INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.insert(row)?;
        {
            let mut add_chunk = transaction.prepare_cached("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?)")?;
            let mut add_words = transaction.prepare_cached(&format!(
                "INSERT INTO words_{} (rowid, labels, body) VALUES (?, ?, ?)",
                collection.key
            ))?;
            let mut add_vector =
                transaction.prepare_cached(&format!("INSERT INTO vectors_{} VALUES (?, ?)", collection.key))?;
            for (index, (chunk, (labels, body))) in new.chunks.iter().zip(&words).enumerate() {
                let id = add_chunk.insert(params![key, chunk.offset as i64, chunk.heading, chunk.text])?;
                add_words.execute(params![id, labels, body])?;
                new.vectors.get(index).map(|vector| add_vector.execute(params![id, vector.0])).transpose()?;
            }
        }
        let added = self.source(&format!("s{key}"))?;
        transaction.commit()?;
        Ok((added, if old.is_empty() { Change::Added } else { Change::Replaced }))
    }

    pub fn source(&self, id: &str) -> Result<Source> {
        let found = self.0.query_row(&format!("{SOURCE} WHERE id = ?"), [key_of('s', id)], source).optional()?;
        found.ok_or_else(|| {
            Error::new(
                Code::SourceNotFound,
                format!("there is no source {}", quote(id)),
                "Copy a source_id from a search, kb_list_sources or `atlas kb sources`.",
            )
        })
    }

    /// Oldest first, from after the source `cursor`.
    pub fn sources(&self, collection: &Collection, cursor: Option<&str>, limit: usize) -> Result<Vec<Source>> {
        let after = cursor.map_or(Some(0), |cursor| key_of('s', cursor)).ok_or_else(|| {
            Error::new(Code::InvalidArgument, "that is not a cursor", "Pass the last page's next_cursor.")
        })?;
        let mut statement = self.0.prepare(&format!("{SOURCE} WHERE collection = ? AND id > ? ORDER BY id LIMIT ?"))?;
        Ok(statement
            .query_map(params![collection.key, after, i64::try_from(limit).unwrap_or(-1)], source)?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// Offsets count characters.
    pub fn read(&self, source: &Source, offset: u32, limit: u32) -> Result<String> {
        let mut statement = self.0.prepare(
            "SELECT start, text FROM chunks WHERE source = ?1 AND start < ?3 AND start >= (SELECT max(start) FROM chunks WHERE source = ?1 AND start <= ?2) ORDER BY start",
        )?;
        let rows = statement.query_map(params![source.key, offset, offset.saturating_add(limit)], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })?;
        let chunks: Vec<(u32, String)> = rows.collect::<rusqlite::Result<_>>()?;
        let before = chunks.first().map_or(0, |(start, _)| offset - start);
        Ok(chunks.iter().flat_map(|(_, text)| text.chars()).skip(before as usize).take(limit as usize).collect())
    }

    pub fn remove_source(&mut self, id: &str) -> Result<Source> {
        let transaction = rusqlite::Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        let source = self.source(id)?;
        self.delete(&source)?;
        transaction.commit()?;
        Ok(source)
    }

    /// Within a transaction.
    fn delete(&self, source: &Source) -> Result<()> {
        for (table, column) in [("words", "rowid"), ("vectors", "chunk")] {
            let chunks = "SELECT id FROM chunks WHERE source = ?";
            self.0.execute(
                &format!("DELETE FROM {table}_{} WHERE {column} IN ({chunks})", source.collection),
                [source.key],
            )?;
        }
        Ok(self.0.execute("DELETE FROM sources WHERE id = ?", [source.key]).map(drop)?)
    }

    pub fn remove_collection(&mut self, collection: &Collection) -> Result<()> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(&format!(
            "DROP TABLE words_{0}; DROP TABLE vectors_{0}; DELETE FROM collections WHERE id = {0};",
            collection.key
        ))?;
        Ok(transaction.commit()?)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let reason = format!("the knowledge base: {error}");
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => Self::new(
                Code::KnowledgeDamaged,
                reason,
                "Restore the home's knowledge/ folder from a backup, or move it away to start afresh.",
            ),
            _ => {
                Self::new(Code::Io, reason, "Check the disk's free space and the folder's permissions, then try again.")
            }
        }
    }
}
