//! Which files of a folder count: those that git tracks, and those that it would not ignore.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use atlas_core::run::FailedCode;
use atlas_core::text::{self, MIB};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};

use super::error::{Result, refuse, unreadable};
use super::repository::{Repository, git, printed};
use super::tree::is_git_folder;

const FILES_MAX: usize = 150_000;
const BYTES_MAX: u64 = 2 << 30;
/// Ignored even with no `.gitignore`, as are a cache folder and a virtual environment of any name.
const ALWAYS_IGNORED: [&str; 9] = [
    "__pycache__/",
    ".pytest_cache/",
    ".mypy_cache/",
    ".ruff_cache/",
    "node_modules",
    ".DS_Store",
    "Thumbs.db",
    "*.pyc",
    "*.pyo",
];
/// What tests and editors leave lying about. In a copy, a new file of such a name is no part of the change.
const LITTER: [&str; 10] = [
    ".coverage",
    ".coverage.*",
    ".hypothesis/",
    ".tox/",
    "*.egg-info/",
    ".eslintcache",
    ".nyc_output/",
    "*.tsbuildinfo",
    "*.profraw",
    ".*.swp",
];
/// Ignored folders that hold what a project needs in order to run. Others may hold secrets, and are not lent.
pub(super) const DEPENDENCY_FOLDERS: [&str; 8] =
    ["node_modules", "vendor", "bower_components", "deps", "Pods", ".yarn", ".bundle", ".pnpm-store"];

/// What is ignored in a folder and in its copies, besides what their own `.gitignore` files say.
pub struct Rules {
    original: PathBuf,
    /// Weakest first.
    outer: Vec<Gitignore>,
    pub(super) private: Vec<PathBuf>,
    /// A folder that is to be copied must be whole and of a modest size. Files that are read one by one need be neither.
    pub(super) is_for_copy: bool,
}

/// A folder to list: the original, or a copy of it.
pub(super) struct Walked<'a> {
    pub root: &'a Path,
    /// These count even where a rule ignores them.
    pub tracked: &'a BTreeSet<String>,
    pub skipped: &'a BTreeSet<String>,
    /// The text of a `.gitignore` that `root` lacks because it holds only what has changed.
    pub unchanged_rules: &'a dyn Fn(&str) -> Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Listing {
    /// Each list is in order of path.
    pub files: Vec<String>,
    /// An ignored folder is not looked into.
    pub ignored: Vec<String>,
    pub dependencies: Vec<String>,
    pub empty_folders: Vec<String>,
    /// Names that are not UTF-8, as near as they can be spelled. Only a folder that is not copied may have any.
    pub misnamed: Vec<String>,
}

/// The `.gitignore` files from a folder up to the top.
struct Chain {
    own: Gitignore,
    outer: Option<Rc<Chain>>,
}

fn compile(folder: &Path, lines: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new(folder);
    // Git, too, passes over a line that is no pattern.
    for line in lines.lines() {
        _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

fn read_file(file: &Path) -> Option<Vec<u8>> {
    let is_regular = file.symlink_metadata().is_ok_and(|metadata| metadata.is_file());
    is_regular.then(|| text::read_limited(std::fs::File::open(file).ok()?, MIB).ok()).flatten()
}

fn rules_in(bytes: Option<Vec<u8>>) -> String {
    String::from_utf8_lossy(&bytes.unwrap_or_default()).trim_start_matches('\u{feff}').to_owned()
}

fn read_rules(file: &Path) -> String {
    rules_in(read_file(file))
}

/// The rules that a folder has from outside itself, weakest first. Each text starts so many folders above it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OuterRules(Vec<(usize, String)>);

impl OuterRules {
    pub fn of(original: &Path) -> Self {
        let Some((height, top)) = original.ancestors().enumerate().find(|(_, folder)| folder.join(".git").exists())
        else {
            return Self::default();
        };
        // Unlike a project's rules, the user's own are often a symlink.
        let global = ignore::gitignore::gitconfig_excludes_path().and_then(|file| std::fs::read(file).ok());
        let excluded = Repository::at(top).map(|repository| read_rules(&repository.shared.join("info/exclude")));
        let above = Vec::from_iter(original.ancestors().enumerate().skip(1).take(height));
        let above = above.into_iter().rev().map(|(height, folder)| (height, read_rules(&folder.join(".gitignore"))));
        let rules = Self(
            [(height, rules_in(global)), (height, excluded.unwrap_or_default())].into_iter().chain(above).collect(),
        );
        // A folder that its repository ignores as a whole is no part of that repository.
        let is_ignored = |rules: Gitignore| rules.matched_path_or_any_parents(original, true).is_ignore();
        if height > 0 && rules.compiled(original).any(is_ignored) { Self::default() } else { rules }
    }

    fn compiled(&self, original: &Path) -> impl Iterator<Item = Gitignore> {
        self.0.iter().filter_map(|(height, lines)| Some(compile(original.ancestors().nth(*height)?, lines)))
    }
}

impl Rules {
    pub fn new(original: &Path, private: Vec<PathBuf>) -> Self {
        Self::with_outer(original, &OuterRules::of(original), private)
    }

    pub fn with_outer(original: &Path, rules: &OuterRules, private: Vec<PathBuf>) -> Self {
        let outer =
            [compile(original, &ALWAYS_IGNORED.join("\n"))].into_iter().chain(rules.compiled(original)).collect();
        Self { original: original.to_owned(), outer, private, is_for_copy: true }
    }

    pub fn original(&self) -> &Path {
        &self.original
    }

    /// For what a process leaves.
    pub(super) fn for_result(mut self) -> Self {
        self.outer.insert(0, compile(&self.original, &LITTER.join("\n")));
        Self { is_for_copy: false, ..self }
    }

    pub fn list_original(&self) -> Result<Listing> {
        let tracked = printed(git(&self.original).args(["ls-files", "-z", "--recurse-submodules"]));
        let tracked = &tracked.split_terminator('\0').map(str::to_owned).collect();
        self.list(&Walked { root: &self.original, tracked, skipped: &BTreeSet::new(), unchanged_rules: &|_| None })
    }

    /// Paths are judged as if they were the original's.
    pub(super) fn list(&self, &Walked { root, tracked, skipped, unchanged_rules }: &Walked<'_>) -> Result<Listing> {
        let mut listing = Listing::default();
        let mut bytes = 0;
        let mut all_folders = Vec::new();
        let mut folders = vec![(String::new(), None::<Rc<Chain>>, false)];
        while let Some((prefix, outer, is_inside_ignored)) = folders.pop() {
            let folder = root.join(&prefix);
            let own = read_file(&folder.join(".gitignore")).or_else(|| unchanged_rules(&format!("{prefix}.gitignore")));
            let own = compile(&self.original.join(&prefix), &rules_in(own));
            let chain = Rc::new(Chain { own, outer });
            for entry in std::fs::read_dir(&folder).map_err(|error| unreadable(&folder, &error))? {
                let (entry, kind) = entry
                    .and_then(|entry| entry.file_type().map(|kind| (entry, kind)))
                    .map_err(|error| unreadable(&folder, &error))?;
                let name = entry.file_name();
                let path = format!("{prefix}{}", name.to_string_lossy());
                let as_original = self.original.join(&path);
                if is_git_folder(&name.to_string_lossy())
                    || self.private.contains(&as_original)
                    || skipped.contains(&path)
                {
                    continue;
                }
                let holds = |marker| !kind.is_file() && entry.path().join(marker).symlink_metadata().is_ok();
                let is_named_dependency = !kind.is_file() && DEPENDENCY_FOLDERS.iter().any(|known| name == *known);
                // `vendor/*` leaves the folder itself unignored.
                let is_ignored = is_inside_ignored
                    || (is_named_dependency && self.ignores(&chain, &as_original.join("anything"), true))
                    || self.ignores(&chain, &as_original, kind.is_dir())
                    || holds("CACHEDIR.TAG")
                    || holds("pyvenv.cfg");
                let inside = format!("{path}/");
                let is_tracked = tracked.contains(&path)
                    || (kind.is_dir()
                        && tracked.range(inside.clone()..).next().is_some_and(|next| next.starts_with(&inside)));
                if is_ignored && !is_tracked {
                    let is_dependency = is_named_dependency || holds("pyvenv.cfg");
                    listing.dependencies.extend(is_dependency.then(|| path.clone()));
                    listing.ignored.push(path);
                } else if name.to_str().is_none() && !self.is_for_copy {
                    listing.misnamed.push(path);
                } else if name.to_str().is_none() {
                    return refuse(
                        FailedCode::WorkspaceFailed,
                        format!("the name of `{path}` is not UTF-8; rename it, or ignore it in .gitignore"),
                    );
                } else if kind.is_dir() {
                    all_folders.push(path);
                    folders.push((inside, Some(chain.clone()), is_ignored));
                } else if kind.is_file() || kind.is_symlink() {
                    bytes += entry.metadata().map_or(0, |metadata| metadata.len());
                    listing.files.push(path);
                }
                if listing.files.len() > FILES_MAX || (bytes > BYTES_MAX && self.is_for_copy) {
                    let reason = format!(
                        "{} holds more than {FILES_MAX} files or 2 GiB; ignore what is not source in .gitignore",
                        self.original.display()
                    );
                    return refuse(FailedCode::WorkspaceFailed, reason);
                }
            }
        }
        for paths in [&mut listing.files, &mut listing.ignored, &mut listing.dependencies] {
            paths.sort_unstable();
        }
        let has_files = |folder: &String| {
            let inside = format!("{folder}/");
            listing
                .files
                .get(listing.files.partition_point(|file| *file < inside))
                .is_some_and(|file| file.starts_with(&inside))
        };
        all_folders.retain(|folder| !has_files(folder));
        all_folders.sort_unstable();
        Ok(Listing { empty_folders: all_folders, ..listing })
    }

    fn ignores(&self, chain: &Chain, path: &Path, is_dir: bool) -> bool {
        let inner = std::iter::successors(Some(chain), |chain| chain.outer.as_deref()).map(|chain| &chain.own);
        let mut verdicts = inner.chain(self.outer.iter().rev()).map(|rules| rules.matched(path, is_dir));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}
