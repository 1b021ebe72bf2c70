//! A machine whose disk keeps only what was synced when the power goes, and whose processes die at any call.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use atlas_core::digest::Digest;
use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::blocking::locked;
use crate::store::{Company, Lock, Log, System};

pub const RUNS: &str = "/runs";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// The process dies, and the system keeps what it had written.
    Kill,
    /// Every process dies.
    PowerCut,
    /// One call fails, as on a full disk.
    DiskError,
}

pub struct Machine {
    /// By folder, then by name. An entry that is a folder has no bytes.
    folders: BTreeMap<PathBuf, BTreeMap<String, Entry>>,
    /// The process that writes each run.
    writers: BTreeMap<PathBuf, usize>,
    alive: BTreeSet<usize>,
    processes_started: usize,
    booted: Instant,
    /// It strikes at the call that brings the count to zero.
    pub looming: Option<(u32, Mishap)>,
    pub rng: Rng,
    pub happenings: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Entry {
    bytes: Vec<u8>,
    synced_bytes: usize,
    is_name_synced: bool,
}

/// The machine as one process sees it. Once that has died, every call fails.
#[derive(Clone)]
pub struct ProcessSystem {
    machine: Arc<Mutex<Machine>>,
    id: usize,
}

fn split(path: &Path) -> (&Path, &str) {
    (path.parent().unwrap(), path.file_name().unwrap().to_str().unwrap())
}

impl Machine {
    pub fn new(rng: Rng) -> Self {
        Self {
            folders: [RUNS, "/"].map(|folder| (PathBuf::from(folder), BTreeMap::new())).into(),
            writers: BTreeMap::new(),
            alive: BTreeSet::new(),
            processes_started: 0,
            booted: Instant::now(),
            looming: None,
            rng,
            happenings: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, happening: &str) {
        *self.happenings.entry(happening.to_owned()).or_default() += 1;
    }

    pub fn digest(&self) -> Digest {
        let entries = self.folders.values().flatten();
        Digest::of(entries.flat_map(|(name, entry)| [name.as_bytes(), &entry.bytes]).collect::<Vec<_>>().concat())
    }

    pub fn kill(&mut self, process: usize) {
        self.note("kill");
        self.alive.remove(&process);
        self.writers.retain(|_, writer| *writer != process);
    }

    /// A name that was not synced may be gone, and of bytes that were not synced only a start is left.
    pub fn cut_power(&mut self) {
        self.note("power cut");
        self.alive.clear();
        self.writers.clear();
        let mut lost = Vec::new();
        let mut is_any_torn = false;
        for (folder, entries) in &mut self.folders {
            for (name, entry) in entries {
                if !entry.is_name_synced && self.rng.bool() {
                    lost.push(folder.join(name));
                }
                let kept =
                    [entry.synced_bytes, self.rng.usize(entry.synced_bytes..=entry.bytes.len()), entry.bytes.len()];
                let kept = kept[self.rng.usize(..kept.len())];
                is_any_torn |= kept < entry.bytes.len();
                entry.bytes.truncate(kept);
                entry.synced_bytes = kept;
                entry.is_name_synced = true;
            }
        }
        if is_any_torn {
            self.note("torn write");
        }
        for path in lost {
            self.note("lost file");
            self.remove(&path);
        }
    }

    fn remove(&mut self, path: &Path) -> Option<Entry> {
        let (folder, name) = split(path);
        self.folders.retain(|inner, _| !inner.starts_with(path));
        self.folders.get_mut(folder)?.remove(name)
    }

    fn folder(&mut self, path: &Path) -> io::Result<&mut BTreeMap<String, Entry>> {
        Ok(self.folders.get_mut(path).ok_or(ErrorKind::NotFound)?)
    }

    fn entry(&mut self, path: &Path) -> io::Result<&mut Entry> {
        let (folder, name) = split(path);
        Ok(self.folder(folder)?.get_mut(name).ok_or(ErrorKind::NotFound)?)
    }

    fn create(&mut self, path: &Path) -> io::Result<&mut Entry> {
        let (folder, name) = split(path);
        Ok(self.folder(folder)?.entry(name.to_owned()).or_default())
    }
}

impl ProcessSystem {
    pub fn start(machine: &Arc<Mutex<Machine>>) -> Self {
        let mut state = locked(machine);
        state.processes_started += 1;
        let id = state.processes_started;
        state.alive.insert(id);
        Self { machine: machine.clone(), id }
    }

    pub fn is_alive(&self) -> bool {
        self.machine().alive.contains(&self.id)
    }

    pub fn kill(&self) {
        self.machine().kill(self.id);
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        locked(&self.machine)
    }

    fn read(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine();
        if machine.alive.contains(&self.id) { Ok(machine) } else { Err(io::Error::other("the process is dead")) }
    }

    /// Each call that changes the disk brings the looming mishap one nearer.
    fn change(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.read()?;
        match machine.looming.take() {
            Some((0, Mishap::Kill)) => machine.kill(self.id),
            Some((0, Mishap::PowerCut)) => machine.cut_power(),
            Some((0, Mishap::DiskError)) => machine.note("disk error"),
            looming => {
                machine.looming = looming.map(|(calls, mishap)| (calls - 1, mishap));
                return Ok(machine);
            }
        }
        Err(ErrorKind::StorageFull.into())
    }
}

struct OpenLog(ProcessSystem, PathBuf);

impl Log for OpenLog {
    /// In two writes, so that a mishap can leave half a line.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let middle = self.0.machine().rng.usize(..=bytes.len());
        for half in [&bytes[..middle], &bytes[middle..]] {
            self.0.change()?.entry(&self.1)?.bytes.extend_from_slice(half);
        }
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.sync_file(&self.1)
    }
}

struct WriterLock(ProcessSystem, PathBuf);

impl Drop for WriterLock {
    fn drop(&mut self) {
        if let Ok(mut machine) = self.0.read() {
            machine.writers.remove(&self.1);
        }
    }
}

impl System for ProcessSystem {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + self.machine().booted.elapsed()
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut machine = self.change()?;
        if !machine.folders.contains_key(path) {
            machine.create(path)?;
            machine.folders.insert(path.to_owned(), BTreeMap::new());
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Box<dyn Iterator<Item = String>>> {
        Ok(Box::new(Vec::from_iter(self.read()?.folder(folder)?.keys().cloned()).into_iter()))
    }

    fn size(&self, file: &Path) -> io::Result<u64> {
        Ok(self.read()?.entry(file)?.bytes.len() as u64)
    }

    fn modified(&self, file: &Path) -> io::Result<Timestamp> {
        self.size(file).map(|_| self.now())
    }

    fn read_from(&self, file: &Path, offset: u64) -> io::Result<Box<dyn Read>> {
        let rest = self.read()?.entry(file)?.bytes.get(offset as usize..).unwrap_or_default().to_vec();
        Ok(Box::new(Cursor::new(rest)))
    }

    /// In two steps, so that a mishap can leave it empty.
    fn create(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        if self.size(file).is_ok() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change()?.create(file)?;
        self.change()?.entry(file)?.bytes = bytes.to_vec();
        Ok(())
    }

    fn replace(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        *self.change()?.create(file)? = Entry { bytes: bytes.to_vec(), ..Entry::default() };
        Ok(())
    }

    fn open_log(&self, file: &Path) -> io::Result<Box<dyn Log>> {
        self.change()?.create(file)?;
        Ok(Box::new(OpenLog(self.clone(), file.to_owned())))
    }

    fn truncate(&self, file: &Path, size: u64) -> io::Result<()> {
        let mut machine = self.change()?;
        let entry = machine.entry(file)?;
        entry.bytes.truncate(size as usize);
        entry.synced_bytes = entry.synced_bytes.min(entry.bytes.len());
        Ok(())
    }

    fn remove_file(&self, file: &Path) -> io::Result<()> {
        self.change()?.remove(file).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn remove_tree(&self, folder: &Path) -> io::Result<()> {
        self.change()?.remove(folder);
        Ok(())
    }

    fn check_room(&self, _: &Path, _: usize) -> io::Result<()> {
        self.change().map(drop)
    }

    fn sync_file(&self, file: &Path) -> io::Result<()> {
        let mut machine = self.change()?;
        let entry = machine.entry(file)?;
        entry.synced_bytes = entry.bytes.len();
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        for entry in self.change()?.folder(folder)?.values_mut() {
            entry.is_name_synced = true;
        }
        Ok(())
    }

    fn start_sync(&self, company: Company, work: Box<dyn FnOnce() + Send>) {
        if company == Company::Alone && self.machine().rng.bool() {
            return work();
        }
        let delay = Duration::from_millis(self.machine().rng.u64(..8));
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            work();
        });
    }

    /// It is only held between two awaits, and there is one thread.
    fn lock(&self, _: &Path) -> io::Result<Lock> {
        self.read().map(|_| Box::new(()) as Lock)
    }

    fn try_become_writer(&self, folder: &Path) -> io::Result<Option<Lock>> {
        let mut machine = self.change()?;
        if machine.writers.contains_key(folder) {
            return Ok(None);
        }
        machine.writers.insert(folder.to_owned(), self.id);
        Ok(Some(Box::new(WriterLock(self.clone(), folder.to_owned()))))
    }

    fn has_writer(&self, folder: &Path) -> io::Result<bool> {
        Ok(self.read()?.writers.contains_key(folder))
    }
}
