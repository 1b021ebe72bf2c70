//! All that the store asks of the operating system. The simulator puts one in its place that crashes and loses writes.

use std::fs::File;
use std::io::Seek;
use std::io::{self, Read, SeekFrom, Write};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::lock::{self, WriterLock, open_lock};
use super::syncing::{self, Company};
use crate::platform;

const OPEN_TRIES: u32 = 50;
const OPEN_RETRY_DELAY: Duration = Duration::from_millis(10);

/// Released when it is dropped, or when its process dies.
pub type Lock = Box<dyn Send + Sync>;

pub trait System: Send + Sync {
    fn now(&self) -> Timestamp;

    fn create_folder(&self, path: &Path) -> io::Result<()>;
    fn list(&self, folder: &Path) -> io::Result<Box<dyn Iterator<Item = String>>>;
    fn size(&self, file: &Path) -> io::Result<u64>;
    fn modified(&self, file: &Path) -> io::Result<Timestamp>;
    fn read_from(&self, file: &Path, offset: u64) -> io::Result<Box<dyn Read>>;
    /// Fails if the file exists. It costs half what `replace` does, but a crash may leave a part of it.
    fn create(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Readers see the old bytes or the new, never a part. It is not durable until the file and its folder are synced.
    fn replace(&self, file: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Opens a file to add to it, and makes it if it is missing.
    fn open_log(&self, file: &Path) -> io::Result<Box<dyn Log>>;
    fn truncate(&self, file: &Path, size: u64) -> io::Result<()>;
    fn remove_file(&self, file: &Path) -> io::Result<()>;
    fn remove_tree(&self, folder: &Path) -> io::Result<()>;
    /// Fails unless this many bytes could be written in the folder.
    fn check_room(&self, folder: &Path, bytes: usize) -> io::Result<()>;

    fn sync_file(&self, file: &Path) -> io::Result<()>;
    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Starts work that waits for syncs. It runs to its end whatever becomes of the caller.
    fn start_sync(&self, company: Company, work: Box<dyn FnOnce() + Send>);

    /// Waits until no other process holds this file.
    fn lock(&self, file: &Path) -> io::Result<Lock>;
    /// `None` if the run in this folder has a writer.
    fn try_become_writer(&self, folder: &Path) -> io::Result<Option<Lock>>;
    fn has_writer(&self, folder: &Path) -> io::Result<bool>;
}

pub trait Log: Send {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}

/// This machine.
pub struct RealSystem;

impl Log for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Programs that are being started can take the last open files for a moment. That must not lose a finished result.
fn opening<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..OPEN_TRIES {
        match open() {
            Err(error) if atlas_process::is_out_of_files(&error) => std::thread::sleep(OPEN_RETRY_DELAY),
            result => return result,
        }
    }
    open()
}

fn open_new(file: &Path) -> io::Result<File> {
    opening(|| platform::for_owner_only(File::options().write(true).create_new(true)).open(file))
}

impl System for RealSystem {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        std::fs::create_dir_all(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Box<dyn Iterator<Item = String>>> {
        Ok(Box::new(
            opening(|| std::fs::read_dir(folder))?.flatten().filter_map(|entry| entry.file_name().into_string().ok()),
        ))
    }

    fn size(&self, file: &Path) -> io::Result<u64> {
        Ok(file.metadata()?.len())
    }

    fn modified(&self, file: &Path) -> io::Result<Timestamp> {
        file.metadata()?.modified()?.try_into().map_err(io::Error::other)
    }

    fn read_from(&self, file: &Path, offset: u64) -> io::Result<Box<dyn Read>> {
        let mut file = opening(|| File::open(file))?;
        if offset > 0 {
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(Box::new(file))
    }

    fn create(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        open_new(file)?.write_all(bytes)
    }

    fn replace(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut new = tempfile::Builder::new().make_in(file.parent().unwrap_or(file), open_new)?;
        new.write_all(bytes)?;
        new.persist(file)?;
        Ok(())
    }

    fn open_log(&self, file: &Path) -> io::Result<Box<dyn Log>> {
        Ok(Box::new(platform::for_owner_only(File::options().append(true).create(true)).open(file)?))
    }

    fn truncate(&self, file: &Path, size: u64) -> io::Result<()> {
        File::options().write(true).open(file)?.set_len(size)
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        std::fs::remove_file(file)
    }

    fn remove_tree(&self, folder: &Path) -> io::Result<()> {
        platform::remove_tree(folder)
    }

    fn check_room(&self, folder: &Path, bytes: usize) -> io::Result<()> {
        let mut file = opening(|| tempfile::tempfile_in(folder))?;
        file.write_all(&vec![1; bytes])?;
        file.sync_data()
    }

    fn sync_file(&self, file: &Path) -> io::Result<()> {
        // Only Windows needs the right to write in order to sync.
        opening(|| File::options().read(true).write(cfg!(windows)).open(file))?.sync_data()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        opening(|| platform::sync_folder(folder))
    }

    fn start_sync(&self, company: Company, work: Box<dyn FnOnce() + Send>) {
        syncing::start(company, work);
    }

    fn lock(&self, file: &Path) -> io::Result<Lock> {
        let file = open_lock(file)?;
        file.lock()?;
        Ok(Box::new(file))
    }

    fn try_become_writer(&self, folder: &Path) -> io::Result<Option<Lock>> {
        Ok(WriterLock::try_take(folder)?.map(|lock| Box::new(lock) as Lock))
    }

    fn has_writer(&self, folder: &Path) -> io::Result<bool> {
        opening(|| lock::has_writer(folder))
    }
}
