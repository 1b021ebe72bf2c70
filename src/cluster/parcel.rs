//! One object that holds a message and the small artifacts that it names. Large ones are objects of their own, so
//! that each is sent once.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::run::RunId;
use atlas_core::text::MIB;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::protocol::{blob_key, to_json};
use crate::blocking::{OffThread, blocking, blocking_if_large};
use crate::exec::{Waiter, WorkersError};
use crate::store::{ARRAY_BYTES_MAX, ArtifactWriter, Stored};

/// A request with its images, and all that is enclosed.
pub const PARCEL_BYTES_MAX: u64 = 256 * MIB as u64;
const ENCLOSED_BYTES_MAX: u64 = 64 * 1024;
const ALL_ENCLOSED_BYTES_MAX: u64 = 32 * MIB as u64;
/// More than a command's `outputs` and streams can be.
const UNPACKED_BYTES_MAX: u64 = 2 << 30;

/// The first line. The enclosed artifacts follow it, end to end.
#[derive(Serialize, Deserialize)]
struct Head<T> {
    message: T,
    enclosed: Vec<(Digest, usize)>,
}

pub struct Enclosures {
    bytes: Vec<u8>,
    spans: HashMap<Digest, Range<usize>>,
}

/// Why what came cannot be used.
pub struct Unsound(pub String);

/// `None` unless it is a parcel with such a message.
pub fn open<T: DeserializeOwned>(bytes: Vec<u8>) -> Option<(T, Enclosures)> {
    let mut offset = bytes.iter().position(|&byte| byte == b'\n')?;
    let Head { message, enclosed } = serde_json::from_slice(&bytes[..offset]).ok()?;
    offset += 1;
    let mut spans = HashMap::new();
    for (digest, length) in enclosed {
        let span = offset..offset.checked_add(length).filter(|&end| end <= bytes.len())?;
        offset = span.end;
        spans.insert(digest, span);
    }
    Some((message, Enclosures { bytes, spans }))
}

/// One run's artifacts on this machine, and the way to the other's.
pub struct Post<'a> {
    pub link: &'a Link,
    pub waiter: &'a Waiter<'a>,
    pub run: &'a RunId,
    pub store: &'a Arc<ArtifactWriter>,
}

impl Post<'_> {
    /// Puts the large artifacts in the store, and returns the parcel.
    pub async fn wrap(
        &self,
        message: &(impl Serialize + Sync),
        artifacts: BTreeSet<Digest>,
    ) -> Result<Vec<u8>, WorkersError> {
        let mut room = ALL_ENCLOSED_BYTES_MAX;
        let mut small = Vec::new();
        for digest in artifacts {
            // One that is missing fails when it is read.
            match self.store.size(digest).unwrap_or(0) {
                bytes if bytes <= ENCLOSED_BYTES_MAX.min(room) => {
                    room -= bytes;
                    small.push(digest);
                }
                _ => self.send_apart(digest).await?,
            }
        }
        let store = self.store.clone();
        let read = move || small.into_iter().map(|digest| Ok((digest, store.artifacts.read(digest)?))).collect();
        let read: Stored<Vec<_>> = blocking_if_large(ALL_ENCLOSED_BYTES_MAX - room, read).await;
        let contents = read?;
        let enclosed = contents.iter().map(|(digest, bytes)| (*digest, bytes.len())).collect();
        let mut parcel = to_json(&Head { message, enclosed });
        parcel.push(b'\n');
        parcel.extend(contents.into_iter().flat_map(|(_, bytes)| bytes));
        Ok(parcel)
    }

    async fn send_apart(&self, digest: Digest) -> Result<(), WorkersError> {
        let key = blob_key(self.run, digest);
        if !self.link.store.ask(self.waiter, |store| store.has(&key)).await? {
            // Reading it first checks it.
            let checked = move |store: &ArtifactWriter| {
                store.artifacts.read_start(digest, 0).and_then(|_| store.artifacts.path_to_file(digest))
            };
            let file = self.store.blocking(checked).await?;
            self.link.store.ask(self.waiter, |store| store.put_file(&key, &file)).await?;
        }
        Ok(())
    }

    /// Stores these artifacts, and no others: from the parcel, from what is here, or else from the store.
    pub async fn unpack(
        &self,
        enclosures: Enclosures,
        wanted: Vec<Digest>,
    ) -> Result<Result<(), Unsound>, WorkersError> {
        let store = self.store.clone();
        let lacking = blocking(move || {
            let mut lacking = BTreeSet::new();
            for digest in wanted {
                let enclosed = enclosures.spans.get(&digest).map(|span| enclosures.bytes[span.clone()].to_vec());
                match enclosed.filter(|bytes| Digest::of(bytes) == digest).or_else(|| store.artifacts.read(digest).ok())
                {
                    Some(bytes) => _ = store.put(bytes)?,
                    None => _ = lacking.insert(digest),
                }
            }
            Stored::Ok(lacking)
        });
        let mut room = UNPACKED_BYTES_MAX;
        for digest in lacking.await? {
            let key = blob_key(self.run, digest);
            let bytes =
                self.link.store.ask(self.waiter, |store| store.get(&key, room.min(ARRAY_BYTES_MAX as u64))).await?;
            room -= bytes.as_ref().map_or(0, |bytes| bytes.len() as u64).min(room);
            let put = move |store: &ArtifactWriter| {
                bytes.filter(|bytes| Digest::of(bytes) == digest).map(|bytes| store.put(bytes))
            };
            if self.store.blocking(put).await.transpose()?.is_none() {
                return Ok(Err(Unsound(format!("the artifact {} is missing, too large or changed", digest.short()))));
            }
        }
        Ok(Ok(()))
    }
}
