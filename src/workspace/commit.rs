//! Committing a change on a new branch. Only git's plumbing is used, with an index of our own, so the user's files,
//! index and `HEAD` are not touched and no hook runs.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::Command;

use atlas_core::digest::Digest;

use super::apply::ApplyError;
use super::merge::Version;
use super::rebase::Rebased;
use super::repository::{Repository, git, printed};
use super::tree::{Difference, Entry, Mode};
use crate::store::StoreError;

const SUBMODULE: &str = "160000";
const UNTESTED_NAMED_MAX: usize = 20;

pub struct Commit<'a> {
    pub folder: &'a Path,
    pub branch: &'a str,
    pub message: &'a str,
    /// What was checked out when the run began.
    pub base: Option<&'a str>,
    pub may_merge: bool,
}

pub struct Committed {
    pub id: String,
    /// The branch already ended in this change.
    pub was_there: bool,
    pub merged: Vec<String>,
    /// Files that the run saw otherwise than the commit has them.
    pub kept_apart: Vec<String>,
    /// Files that later commits have changed under it.
    pub moved_on: Vec<String>,
}

pub enum CommitError {
    /// Or it has no commit yet.
    NoRepository,
    BadName,
    BranchExists,
    /// The change builds on work in these files that no commit holds.
    Uncommitted(Vec<String>),
    InSubmodule(String),
    Unmerged(ApplyError),
    Git(String),
}

impl From<io::Error> for CommitError {
    fn from(error: io::Error) -> Self {
        Self::Git(error.to_string())
    }
}

impl From<StoreError> for CommitError {
    fn from(error: StoreError) -> Self {
        Self::Unmerged(error.into())
    }
}

type Result<T> = std::result::Result<T, CommitError>;

/// A commit to build on.
struct Parent<'a> {
    folder: &'a Path,
    id: String,
    /// The mode and the id of each entry, by its path within the folder.
    entries: BTreeMap<String, (String, String)>,
}

impl Commit<'_> {
    pub fn make(&self, change: Rebased) -> Result<Committed> {
        let repository = Repository::of(self.folder).ok_or(CommitError::NoRepository)?;
        let head = repository.head().ok_or(CommitError::NoRepository)?;
        let reference = format!("refs/heads/{}", self.branch);
        let is_misleading = self.branch.starts_with('-') || ["HEAD", "@"].contains(&self.branch);
        if is_misleading || run(git(self.folder).args(["check-ref-format", &reference]), b"").is_err() {
            return Err(CommitError::BadName);
        }
        let (parent, change) = self.choose_parent(&head, change)?;
        let tree = parent.tree_with(&change, &repository.top)?;
        let kept_apart = parent.differing_files(&change);
        let moved_on = self.base_id().map(|base| parent.changed_since(base, &change)).unwrap_or_default();
        let tip = printed(git(self.folder).args(["rev-parse", "--quiet", "--verify", &reference]));
        let was_there = !tip.is_empty();
        let id =
            if was_there { self.same_commit(tip.trim())? } else { self.add_branch(&reference, &tree, &parent.id)? };
        Ok(Committed { id, was_there, merged: change.merged, kept_apart, moved_on })
    }

    fn base_id(&self) -> Option<&str> {
        self.base.filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()))
    }

    /// The run's own commit, where the change was tested; or else `HEAD`, which may hold what was uncommitted then.
    fn choose_parent(&self, head: &str, change: Rebased) -> Result<(Parent<'_>, Rebased)> {
        let base = self.base_id().filter(|_| !self.may_merge).and_then(|id| Parent::read(self.folder, id).ok());
        if let Some(base) = base.filter(|base| base.misfits(&change).is_ok_and(|paths| paths.is_empty())) {
            return Ok((base, change));
        }
        let head = Parent::read(self.folder, head)?;
        let misfits = head.misfits(&change)?;
        if misfits.is_empty() {
            return Ok((head, change));
        }
        if !self.may_merge {
            return Err(CommitError::Uncommitted(misfits));
        }
        let change = change.onto(|path| head.version(path)).map_err(CommitError::Unmerged)?;
        let blocked = misfits.iter().filter(|path| head.blocks(path, &change));
        let conflicts =
            Vec::from_iter(blocked.map(|path| format!("{path} clashes with a folder or file of that name")));
        if !conflicts.is_empty() {
            return Err(CommitError::Unmerged(ApplyError::Conflicts(conflicts)));
        }
        Ok((head, change))
    }

    /// The message names the run and the diff's hash, so it tells this change from any other.
    fn same_commit(&self, tip: &str) -> Result<String> {
        let object = printed(git(self.folder).args(["cat-file", "commit", tip]));
        if object.ends_with(self.message) { Ok(tip.to_owned()) } else { Err(CommitError::BranchExists) }
    }

    fn add_branch(&self, reference: &str, tree: &str, parent: &str) -> Result<String> {
        let as_user = || {
            let mut git = git(self.folder);
            if printed(self::git(self.folder).args(["var", "GIT_COMMITTER_IDENT"])).is_empty() {
                git.args(["-c", "user.name=Atlas", "-c", "user.email=atlas@localhost"]);
            }
            git
        };
        let id = line(as_user().args(["commit-tree", tree, "-p", parent]), self.message.as_bytes())?;
        // The empty old value has git refuse a branch that has appeared meanwhile.
        run(as_user().args(["update-ref", "-m", "atlas apply", reference, &id, ""]), b"")?;
        Ok(id)
    }
}

impl<'a> Parent<'a> {
    fn read(folder: &'a Path, id: &str) -> Result<Self> {
        let listed = run(git(folder).args(["ls-tree", "-r", "-z", id]), b"")?;
        let entry = |line: &str| {
            let (fields, path) = line.split_once('\t')?;
            Some((path.to_owned(), (fields.split(' ').next()?.to_owned(), fields.rsplit(' ').next()?.to_owned())))
        };
        let entries = String::from_utf8_lossy(&listed).split_terminator('\0').filter_map(entry).collect();
        Ok(Self { folder, id: id.to_owned(), entries })
    }

    /// As it would be checked out, with its line endings converted.
    fn version(&self, path: &str) -> Option<Version> {
        let (mode, _) = self.entries.get(path)?;
        let mode =
            [Mode::Executable, Mode::Symlink].into_iter().find(|known| known.octal() == mode).unwrap_or(Mode::File);
        let content =
            run(git(self.folder).args(["cat-file", "--filters", &format!("{}:./{path}", self.id)]), b"").ok()?;
        Some(Version { mode, content })
    }

    /// The files of the change that this commit has otherwise than the run found them.
    fn misfits(&self, change: &Rebased) -> Result<Vec<String>> {
        let mut misfits = Vec::new();
        for Difference { path, old, .. } in change.baseline.differences(&change.result) {
            let is_submodule = |outer: &&str| self.entries.get(*outer).is_some_and(|(mode, _)| mode == SUBMODULE);
            if let Some(submodule) = folders_above(path).find(is_submodule) {
                return Err(CommitError::InSubmodule(submodule.to_owned()));
            }
            if self.blocks(path, change) || !self.holds(path, old, change) {
                misfits.push(path.to_owned());
            }
        }
        Ok(misfits)
    }

    /// Git would silently drop a file that stands where a folder is to be, or the reverse.
    fn blocks(&self, path: &str, change: &Rebased) -> bool {
        let inside = format!("{path}/");
        let below = self.entries.range(inside.clone()..).map(|(other, _)| other.as_str());
        let mut neighbours = folders_above(path).chain(below.take_while(|other| other.starts_with(&inside)));
        neighbours.any(|other| self.entries.contains_key(other) && !change.baseline.0.contains_key(other))
    }

    /// The files that commits since `base` have made otherwise than the run tested them.
    fn changed_since(&self, base: &str, change: &Rebased) -> Vec<String> {
        let changed =
            printed(git(self.folder).args(["diff", "--name-only", "--no-renames", "--relative", "-z", base, &self.id]));
        let is_untested = |path: &&str| !self.holds(path, change.baseline.0.get(*path).copied(), change);
        changed.split_terminator('\0').filter(is_untested).take(UNTESTED_NAMED_MAX).map(str::to_owned).collect()
    }

    fn holds(&self, path: &str, entry: Option<Entry>, change: &Rebased) -> bool {
        let (Some(entry), Some((_, id))) = (entry, self.entries.get(path)) else {
            return entry.is_none() && !self.entries.contains_key(path);
        };
        match change.content(entry.sha256) {
            Ok(content) if self.blob(path, entry.mode, &content, &[]).is_ok_and(|own| own == *id) => true,
            _ => self.version(path).is_some_and(|version| Digest::of(version.content) == entry.sha256),
        }
    }

    /// The id that `git add` would give.
    fn blob(&self, path: &str, mode: Mode, content: &[u8], flags: &[&str]) -> Result<String> {
        let conversion = if mode == Mode::Symlink { "--no-filters".to_owned() } else { format!("--path={path}") };
        line(git(self.folder).args(["hash-object", "--stdin", &conversion]).args(flags), content)
    }

    fn tree_with(&self, change: &Rebased, top: &Path) -> Result<String> {
        let prefix = self.folder.strip_prefix(top).unwrap_or(Path::new("")).iter();
        let prefix = String::from_iter(prefix.map(|part| format!("{}/", part.display())));
        let mut updates = String::new();
        for Difference { path, old, new } in change.baseline.differences(&change.result) {
            let own = self.entries.get(path);
            let (mode, id) = match (new, own) {
                (Some(new), _) => {
                    // A checkout may not keep modes, so only one that the change itself sets is taken from it.
                    let kept =
                        own.filter(|_| old.is_some_and(|old| old.mode == new.mode)).map(|(mode, _)| mode.as_str());
                    (
                        kept.unwrap_or(new.mode.octal()),
                        self.blob(path, new.mode, &change.content(new.sha256)?, &["-w"])?,
                    )
                }
                (None, Some((_, id))) => ("0", id.clone()),
                (None, None) => continue,
            };
            updates += &format!("{mode} {id}\t{prefix}{path}\0");
        }
        let scratch = tempfile::tempdir()?;
        let with_index = |arguments: &[&str], input: &str| {
            let mut git = git(top);
            git.args(["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]).args(arguments);
            line(git.env("GIT_INDEX_FILE", scratch.path().join("index")), input.as_bytes())
        };
        with_index(&["read-tree", &self.id], "")?;
        with_index(&["update-index", "-z", "--index-info"], &updates)?;
        with_index(&["write-tree"], "")
    }

    /// The files outside the change that differ from this commit, and are still as the run found them.
    fn differing_files(&self, change: &Rebased) -> Vec<String> {
        let edited =
            printed(git(self.folder).args(["diff", "--name-only", "--no-renames", "--relative", "-z", &self.id]));
        let untracked = printed(git(self.folder).args(["ls-files", "--others", "--exclude-standard", "-z"]));
        let was_so = |path: &&str| {
            let then = change.baseline.0.get(*path).copied();
            let now = Entry::read(&self.folder.join(path), io::sink()).ok().flatten();
            let is_known = then.is_some() || self.entries.get(*path).is_some_and(|(mode, _)| mode != SUBMODULE);
            is_known && then == now && then == change.result.0.get(*path).copied()
        };
        (edited + &untracked).split_terminator('\0').filter(was_so).map(str::to_owned).collect()
    }
}

fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(at, _)| &path[..at])
}

/// The input goes through a file, so that neither side can wait for the other.
fn run(git: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    let output = git.stdin(file).output()?;
    if output.status.success() {
        Ok(output.stdout)
    } else {
        Err(CommitError::Git(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}

fn line(git: &mut Command, input: &[u8]) -> Result<String> {
    Ok(String::from_utf8_lossy(&run(git, input)?).trim().to_owned())
}
