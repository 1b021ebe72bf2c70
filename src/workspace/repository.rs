//! The git repository that a folder is a part of, and a copy's own view of it.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::platform::RealPath;

/// What makes up a history besides its objects. Hooks are not here, nor `FETCH_HEAD`, which holds remotes' addresses.
const SHARED_PARTS: [&str; 6] = ["packed-refs", "shallow", "refs", "reftable", "logs", "info"];
const WORKTREE_PARTS: [&str; 4] = ["HEAD", "index", "ORIG_HEAD", "MERGE_HEAD"];
/// With these set, as they are within a hook, git would look at some other repository.
const REDIRECTIONS: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"];

/// Git in one of the user's own folders, with its hooks and its monitor off.
pub(super) fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).current_dir(folder);
    for name in REDIRECTIONS {
        git.env_remove(name);
    }
    git.env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null());
    git
}

/// Empty without git, or outside a repository.
pub(super) fn printed(git: &mut Command) -> String {
    let output = git.output().ok().filter(|output| output.status.success());
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

/// The folders above one that could be its project's. A repository of the user's whole home is no project.
pub(super) fn outer_folders(folder: &Path) -> impl Iterator<Item = &Path> {
    let home = std::env::home_dir().and_then(|home| home.real_path().ok()).unwrap_or_else(|| "/".into());
    folder.ancestors().skip(1).take_while(move |outer| !home.starts_with(outer))
}

#[derive(Clone)]
pub struct Repository {
    pub top: PathBuf,
    /// A linked worktree has a folder of its own, and shares the rest with the main one.
    pub(super) own: PathBuf,
    pub(super) shared: PathBuf,
}

impl Repository {
    /// A folder that merely lies within a repository, with no file tracked, is no part of it.
    pub fn of(folder: &Path) -> Option<Self> {
        let top = [folder].into_iter().chain(outer_folders(folder)).find(|outer| outer.join(".git").exists())?;
        let is_part = top == folder || !printed(git(folder).args(["ls-files", "-z"])).is_empty();
        Self::at(top).filter(|_| is_part)
    }

    pub(super) fn at(top: &Path) -> Option<Self> {
        let link = std::fs::read_to_string(top.join(".git")).ok();
        let own = top.join(link.as_deref().map_or(Some(".git"), |link| link.trim().strip_prefix("gitdir: "))?);
        let shared = own.join(std::fs::read_to_string(own.join("commondir")).unwrap_or_default().trim());
        let found = Self { top: top.to_owned(), own: own.real_path().ok()?, shared: shared.real_path().ok()? };
        (found.own.join("HEAD").is_file() && found.objects().is_dir()).then_some(found)
    }

    /// Makes a git folder whose one commit holds all that is in `files`. False if git is missing or fails.
    pub fn make_history(files: &Path, git_folder: &Path) -> bool {
        let steps: [&[&str]; 3] = [
            &["init", "--quiet", "--template=", "--initial-branch=main"],
            // One pack is written far sooner than an object for each file.
            &["-c", "core.bigFileThreshold=0", "-c", "core.compression=1", "add", "--all", "--force"],
            &["-c", "gc.auto=0", "commit", "--quiet", "--allow-empty", "--message=The folder as the run found it"],
        ];
        let is_made = steps.iter().all(|step| {
            let mut git = git(files);
            // The machine's own settings could name filters for the project's attributes to run.
            git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", git_folder.join("none"));
            git.args(["-c", "user.name=Atlas", "-c", "user.email=atlas@localhost"]).args(*step);
            git.output().is_ok_and(|output| output.status.success())
        });
        is_made && std::fs::rename(files.join(".git"), git_folder).is_ok()
    }

    /// The folder `top`, with a history that is kept elsewhere.
    pub fn with_history(top: &Path, git_folder: &Path) -> Self {
        Self { top: top.to_owned(), own: git_folder.to_owned(), shared: git_folder.to_owned() }
    }

    pub fn head(&self) -> Option<String> {
        let id = printed(git(&self.top).args(["rev-parse", "--quiet", "--verify", "HEAD^{commit}"]));
        Some(id.trim().to_owned()).filter(|id| !id.is_empty())
    }

    pub fn objects(&self) -> PathBuf {
        self.shared.join("objects")
    }

    /// The stores of objects that it borrows from, as a clone by reference does.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let listed = std::fs::read_to_string(self.objects().join("info/alternates")).unwrap_or_default();
        listed.lines().map(PathBuf::from).filter(|store| store.is_absolute() && store.ends_with("objects")).collect()
    }

    /// Writes a git folder with the same branches and index, which borrows its objects from `objects` and so can never change them.
    pub fn copy_to(&self, folder: &Path, objects: &Path) -> io::Result<()> {
        let is_linked = self.own != self.shared;
        let shared = if is_linked { folder.join("common") } else { folder.to_owned() };
        std::fs::create_dir_all(shared.join("objects/info"))?;
        std::fs::write(shared.join("objects/info/alternates"), objects.as_os_str().as_encoded_bytes())?;
        std::fs::write(shared.join("config"), harmless_settings(&std::fs::read(self.shared.join("config"))?))?;
        copy_parts(&self.shared, &shared, |name| SHARED_PARTS.contains(&name))?;
        if is_linked {
            std::fs::write(folder.join("commondir"), "common\n")?;
        }
        copy_parts(&self.own, folder, |name| {
            WORKTREE_PARTS.contains(&name)
                || name.starts_with("sharedindex.")
                || (is_linked && SHARED_PARTS.contains(&name))
        })
    }
}

/// `[core]` and `[extensions]`, since a remote's address can hold a token. A submodule's `worktree` would lead to the original.
fn harmless_settings(config: &[u8]) -> String {
    let config = String::from_utf8_lossy(config);
    let mut is_kept = false;
    let kept = config.split_inclusive('\n').filter(|line| {
        if line.trim_start().starts_with('[') {
            is_kept = ["[core]", "[extensions]"].contains(&line.trim());
        }
        is_kept && line.split('=').next().is_some_and(|key| !key.trim().eq_ignore_ascii_case("worktree"))
    });
    kept.collect()
}

/// The user's git may be at work, so a file that has gone since it was listed is passed over.
fn copy_parts(from: &Path, to: &Path, is_wanted: impl Fn(&str) -> bool) -> io::Result<()> {
    let parts = std::fs::read_dir(from)?.flatten().filter(|part| part.file_name().to_str().is_some_and(&is_wanted));
    for entry in parts.flat_map(|part| ignore::WalkBuilder::new(part.path()).standard_filters(false).build().flatten())
    {
        let target = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        let copied = match entry.file_type() {
            Some(kind) if kind.is_dir() => std::fs::create_dir_all(target),
            Some(kind) if kind.is_file() && !entry.file_name().to_string_lossy().ends_with(".lock") => {
                std::fs::copy(entry.path(), target).map(drop)
            }
            _ => Ok(()),
        };
        copied.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
