//! The folders of one process, on the host and as the process sees them.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use atlas_core::run::Confinement;
use atlas_process::Limits;

use super::bubblewrap::Bubblewrap;

/// Where a job's `shared` folder appears in the sandbox.
pub(super) const SHARED_INSIDE: &str = "/run/atlas";
pub(super) const OBJECTS_INSIDE: &str = "/run/atlas-git-objects";

pub fn confinement(sandbox: Option<&Bubblewrap>, has_network: bool) -> Confinement {
    match (sandbox, has_network) {
        (None, _) => Confinement::Unconfined,
        (Some(_), true) => Confinement::SharedNetwork,
        (Some(_), false) => Confinement::Confined,
    }
}

pub struct Site {
    pub sandbox: Option<Bubblewrap>,
    pub limits: Limits,
    pub has_network: bool,
    /// Holds `copy` and `shared`, and the sandbox's home and temporary folders.
    pub scratch: PathBuf,
    pub copy: PathBuf,
    /// Files that other processes share. If there are any, `copy` is an overlay's top layer, and holds only what changes.
    pub base: Option<PathBuf>,
    /// The folder that `copy` is a copy of.
    pub original: Option<PathBuf>,
    /// Relative to both.
    pub dependencies: Vec<String>,
    pub cwd: Option<String>,
    pub outer: Outer,
    pub caches: Caches,
}

/// Where a sandbox's package managers find what they have downloaded.
#[derive(Clone)]
pub enum Caches {
    Users,
    /// A folder that keeps what they write.
    Filling(PathBuf),
    /// Such a folder, and the user's own for what that lacks.
    Filled(PathBuf),
}

/// The repository that the original is, or is a part of.
#[derive(Default)]
pub struct Outer {
    pub top: PathBuf,
    /// A copy of the rest of it, which other processes share. Only a sandbox needs one.
    pub files: Option<PathBuf>,
    /// An overlay's top layer and working folder, so that a build beside the copy, such as Cargo's `target`, goes to disk and not to memory.
    pub changes: Option<[PathBuf; 2]>,
    /// Relative to `top`.
    pub dependencies: Vec<String>,
    /// Git's objects, and any stores that those borrow from.
    pub objects: Option<(PathBuf, Vec<PathBuf>)>,
}

/// What to run at a site.
#[derive(Default)]
pub struct Job {
    pub argv: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// The workflow's own variables. They are set within the sandbox, so that none can steer bubblewrap itself.
    pub variables: Vec<(OsString, OsString)>,
    /// A file in `shared`, for its standard input.
    pub input: Option<&'static str>,
    pub readable: Vec<PathBuf>,
    /// Hidden even inside what is readable.
    pub private: Vec<PathBuf>,
    /// A file of the host's that it may read and write, and its name in `shared`.
    pub login: Option<(PathBuf, PathBuf)>,
    pub uses_gateway_socket: bool,
}

impl Site {
    pub fn make_folders(&self) -> io::Result<()> {
        [&self.copy, &self.shared(), &self.scratch.join("tmp")].into_iter().try_for_each(std::fs::create_dir_all)
    }

    /// An overlay's own working folder, which marks a copy as a layer.
    pub fn overlay_in(scratch: &Path) -> PathBuf {
        scratch.join("overlay")
    }

    /// With no sandbox, the copy lies within a copy of its whole repository.
    pub fn whole_in(scratch: &Path) -> PathBuf {
        scratch.join("whole")
    }

    pub fn shared(&self) -> PathBuf {
        self.scratch.join("shared")
    }

    /// A path in `shared`, as the process sees it.
    pub fn shared_as_seen(&self, name: impl AsRef<Path>) -> PathBuf {
        if self.sandbox.is_some() { Path::new(SHARED_INSIDE).join(name) } else { self.shared().join(name) }
    }

    /// In the sandbox the copy takes the original's place, so that a virtual environment's paths lead to it.
    pub fn copy_as_seen(&self) -> PathBuf {
        match (&self.sandbox, &self.original) {
            (None, _) => self.copy.clone(),
            (Some(_), Some(original)) => original.clone(),
            (Some(_), None) => "/workspace".into(),
        }
    }

    pub fn confinement(&self) -> Confinement {
        confinement(self.sandbox.as_ref(), self.has_network)
    }

    pub fn cwd_as_seen(&self) -> PathBuf {
        self.cwd.iter().fold(self.copy_as_seen(), |copy, cwd| copy.join(cwd))
    }

    /// The top of the repository, as the process sees it.
    pub fn top_as_seen(&self) -> PathBuf {
        let within = self.original.as_ref().and_then(|original| original.strip_prefix(&self.outer.top).ok());
        let copy = self.copy_as_seen();
        copy.ancestors().nth(within.map_or(0, |path| path.iter().count())).unwrap_or(&copy).to_owned()
    }

    /// Where the process's own git folder is written, and the path by which that finds its objects.
    pub fn git_folder(&self, objects: &Path) -> (PathBuf, PathBuf) {
        match self.sandbox {
            Some(_) => (self.scratch.join("git"), OBJECTS_INSIDE.into()),
            None => (self.top_as_seen().join(".git"), objects.to_owned()),
        }
    }

    /// The project's virtual environment that is nearest above where the process starts, as it sees it.
    pub fn virtual_environment(&self) -> Option<PathBuf> {
        let original = self.original.as_ref()?;
        let own = self.dependencies.iter().map(|folder| (original.join(folder), self.copy_as_seen().join(folder)));
        let outer = self.outer.dependencies.iter();
        let outer = outer.map(|folder| (self.outer.top.join(folder), self.top_as_seen().join(folder)));
        let cwd = self.cwd_as_seen();
        let environments = own.chain(outer).filter(|(real, _)| real.join("pyvenv.cfg").is_file()).map(|(_, seen)| seen);
        let above = environments.filter(|seen| seen.parent().is_some_and(|parent| cwd.starts_with(parent)));
        above.max_by_key(|seen| (seen.iter().count(), seen.ends_with(".venv")))
    }
}
