//! Trees on their way to another machine: whole, in packs that are named by their content, or as what differs from another.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::text::MIB;
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::pack::{Span, index_of, write_index};
use super::snapshots::SnapshotStore;
use super::tree::{Entry, Tree};
use crate::store::AtPath;

/// A pack ends after a path whose hash starts so, which is one in 256. Its neighbours then stay the same when a file
/// is added or changed, and need not be sent again.
const LAST_PATH_MARK: &str = "00";
const PACK_BYTES: u64 = 8 * MIB as u64;
/// A file of this size has a pack to itself.
const ALONE_BYTES: u64 = MIB as u64;
const LISTING_BYTES_MAX: u64 = 64 * MIB as u64;

/// By path: the new entry, or `None` where there is none any more.
#[derive(Serialize, Deserialize)]
pub struct Delta(BTreeMap<String, Option<Entry>>);

impl Delta {
    pub fn between(old: &Tree, new: &Tree) -> Self {
        Self(old.differences(new).into_iter().map(|file| (file.path.to_owned(), file.new)).collect())
    }

    pub fn contents(&self) -> impl Iterator<Item = Digest> {
        self.0.values().flatten().map(|entry| entry.sha256)
    }

    /// `None` if that is no tree that could safely be written out.
    pub fn applied_to(&self, old: &Tree) -> Option<Tree> {
        let mut new = old.clone();
        for (path, entry) in &self.0 {
            new.set(path, *entry);
        }
        new.is_sound().then_some(new)
    }
}

impl SnapshotStore {
    /// The files of each pack. A pack's name is the digest of that list.
    pub fn packs_of(&self, tree: &Tree) -> Vec<Tree> {
        let mut packs = Vec::new();
        let mut open = Tree::default();
        let mut open_bytes = 0;
        for (path, entry) in &tree.0 {
            let bytes = self.size(entry.sha256).unwrap_or(0);
            if bytes >= ALONE_BYTES {
                packs.push(Tree([(path.clone(), *entry)].into()));
                continue;
            }
            open.0.insert(path.clone(), *entry);
            open_bytes += bytes;
            if open_bytes >= PACK_BYTES || Digest::of(path).short().starts_with(LAST_PATH_MARK) {
                packs.push(std::mem::take(&mut open));
                open_bytes = 0;
            }
        }
        packs.extend((!open.0.is_empty()).then_some(open));
        packs
    }

    /// One line lists the files. Each file's length in eight bytes follows, and then its content.
    pub fn write_pack(&self, files: &Tree, pack: &Path) -> Result<()> {
        let mut file = &File::create(pack).at(pack)?;
        file.write_all(&[files.to_bytes(), vec![b'\n']].concat()).at(pack)?;
        for (path, entry) in &files.0 {
            let start = file.stream_position().at(pack)?;
            self.copy_verified(path, entry.sha256, pack, |bytes| {
                file.set_len(start)?;
                file.seek(SeekFrom::Start(start))?;
                file.write_all(&bytes.to_be_bytes()).map(|()| file)
            })?;
        }
        Ok(())
    }

    /// Makes the files of a pack that `accept_pack` has passed readable here, and lists them.
    pub fn add_pack(&self, pack: &Path) -> io::Result<Tree> {
        std::fs::create_dir_all(self.folder())?;
        for file in [pack, &index_of(pack)] {
            match std::fs::hard_link(file, self.folder().join(file.file_name().unwrap_or_default())) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(serde_json::from_slice(&first_line(&mut BufReader::new(File::open(pack)?))?)?)
    }
}

pub fn is_accepted(pack: &Path) -> bool {
    pack.exists() && index_of(pack).exists()
}

/// Checks every byte of a pack that has arrived, and indexes it. False if it is not what its name says.
pub fn accept_pack(pack: &Path, name: Digest) -> io::Result<bool> {
    let mut file = BufReader::new(File::options().read(true).write(true).open(pack)?);
    let listing = first_line(&mut file)?;
    let Some(files) = Tree::parse(&listing, name).ok().filter(|_| Digest::of(&listing) == name) else {
        return Ok(false);
    };
    let mut offset = listing.len() as u64 + 1;
    let mut spans = HashMap::new();
    for entry in files.0.values() {
        let mut length = [0; 8];
        if file.read_exact(&mut length).is_err() {
            return Ok(false);
        }
        offset += length.len() as u64;
        let (digest, bytes) = Digest::of_copy((&mut file).take(u64::from_be_bytes(length)), io::sink())?;
        if digest != entry.sha256 {
            return Ok(false);
        }
        spans.insert(digest, Span { offset, bytes });
        offset += bytes;
    }
    // The index vouches for the pack, also after a power cut.
    file.get_ref().sync_all()?;
    write_index(pack, &spans)?.sync_all().map(|()| true)
}

fn first_line(file: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    file.take(LISTING_BYTES_MAX).read_until(b'\n', &mut line)?;
    line.pop();
    Ok(line)
}
