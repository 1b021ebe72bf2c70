//! `workers/<name>/`: what a worker keeps between attempts. All of it can be fetched or made again.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{RunFailure, RunId};
use atlas_core::workflow::label_of_workers;

use super::project::Project;
use crate::blocking::locked;
use crate::config::Home;
use crate::error::{Error, Result};
use crate::exec::Layers;
use crate::platform::{self, RealPath};
use crate::store::{AtPath, RealSystem, RunFolder, Stored, try_lock_file};

const RUNS: &str = "runs";
const PACKS: &str = "packs";
const PROJECTS: &str = "projects";
const USED_FILE: &str = "used";
const RUN_KEPT_FOR: Duration = Duration::from_hours(1);
const CACHE_KEPT_FOR: Duration = Duration::from_hours(7 * 24);

/// Whoever holds it may make the thing that it is for. It keeps when and how the last try failed.
pub type Turn = Arc<tokio::sync::Mutex<Option<(Instant, RunFailure)>>>;

pub struct Depot {
    folder: PathBuf,
    _lock: File,
    /// Each with the time of its last use.
    sites: Mutex<HashMap<RunId, (Arc<RunSite>, Instant)>>,
    turns: Mutex<HashMap<Digest, Turn>>,
}

/// What the attempts of one run share.
pub struct RunSite {
    pub folder: RunFolder,
    pub layers: Arc<Layers>,
    pub projects: tokio::sync::Mutex<HashMap<Digest, Arc<Project>>>,
}

impl Depot {
    /// With no name, it takes the machine's, and a number if that is in use in this home.
    pub fn open(home: &Home, name: Option<String>) -> Result<(String, Self)> {
        let machine = platform::machine_name().and_then(|name| label_of_workers(name.split('.').next()?).ok());
        let first = name.clone().or(machine).unwrap_or("worker".to_owned());
        let numbered = (2..).map(|number| format!("{first}-{number}")).take_while(|_| name.is_none());
        for name in [first.clone()].into_iter().chain(numbered) {
            let folder = home.workers_dir().join(&name);
            std::fs::create_dir_all(&folder).at(&folder)?;
            let folder = folder.real_path().at(&folder)?;
            if let Some(lock) = try_lock_file(&folder.join("lock")).at(&folder)? {
                let _ = platform::remove_tree(&folder.join(RUNS));
                return Ok((name, Self { folder, _lock: lock, sites: Mutex::default(), turns: Mutex::default() }));
            }
        }
        Err(Error::new(
            Code::RunBusy,
            format!("a worker called {first} is running in this home"),
            "Give another --name.",
        ))
    }

    pub fn site_of(&self, run: &RunId) -> Stored<Arc<RunSite>> {
        let mut sites = locked(&self.sites);
        if let Some((site, used)) = sites.get_mut(run) {
            *used = Instant::now();
            return Ok(site.clone());
        }
        // A folder of the same run may still be on its way out.
        let path = self.folder.join(RUNS).join(format!("{run}-{:08x}", fastrand::u32(..)));
        let folder = RunFolder::at(run.clone(), path, Arc::new(RealSystem));
        std::fs::create_dir_all(folder.artifacts().folder()).at(&folder.path)?;
        let site = Arc::new(RunSite { folder, layers: Arc::default(), projects: Default::default() });
        sites.insert(run.clone(), (site.clone(), Instant::now()));
        Ok(site)
    }

    pub fn pack(&self, name: Digest) -> PathBuf {
        self.folder.join(PACKS).join(name.to_string()).join(name.to_string())
    }

    pub fn project(&self, key: Digest) -> PathBuf {
        self.folder.join(PROJECTS).join(key.short())
    }

    pub fn turn_for(&self, key: Digest) -> Turn {
        locked(&self.turns).entry(key).or_default().clone()
    }

    /// Removes what has not been used for a while. This blocks.
    pub fn sweep(&self) {
        locked(&self.turns).retain(|_, turn| Arc::strong_count(turn) > 1);
        let is_idle = |_: &RunId, (site, used): &mut (Arc<RunSite>, Instant)| {
            Arc::strong_count(site) == 1 && used.elapsed() > RUN_KEPT_FOR
        };
        let idle = Vec::from_iter(locked(&self.sites).extract_if(is_idle));
        for (_, (site, _)) in idle {
            let _ = site.folder.remove();
        }
        let cached = [PACKS, PROJECTS]
            .into_iter()
            .flat_map(|kind| std::fs::read_dir(self.folder.join(kind)).into_iter().flatten());
        for folder in cached.flatten().map(|entry| entry.path()) {
            let used =
                folder.join(USED_FILE).metadata().or_else(|_| folder.metadata()).and_then(|found| found.modified());
            if used.is_ok_and(|time| time.elapsed().unwrap_or_default() > CACHE_KEPT_FOR) {
                let _ = platform::remove_tree(&folder);
            }
        }
    }
}

/// Makes a pack's or a project's folder if it is missing, and keeps it from the next sweeps.
pub fn mark_used(folder: &Path) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    File::create(folder.join(USED_FILE))?.set_modified(SystemTime::now())
}
