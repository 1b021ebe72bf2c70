//! Taking a folder's baseline: its files, the ignored ones that were asked for, and the repository round it.

use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::globs::Globs;
use atlas_core::run::{Baseline, Surroundings};
use serde_json::{Value, json};

use super::dependencies::fingerprint;
use super::error::{Result, WorkspaceError};
use super::left_out::{build_folders, look_needed};
use super::repository::{Repository, outer_folders};
use super::scan::{Listing, Rules};
use super::snapshots::{SnapshotStore, hash_all};
use super::tree::{Tree, is_git_folder};
use crate::store::ArtifactWriter;

/// Reads these files of a folder, and gives the name of their tree.
type Take<'a> = &'a dyn Fn(&Path, &[String]) -> Result<Digest>;

/// Copies all that a copy will be made from.
pub fn freeze(rules: &Rules, include: &Globs, snapshots: &SnapshotStore, store: &ArtifactWriter) -> Result<Baseline> {
    baseline(rules, include, &|root, files| Ok(store.put(snapshots.pack(root, files)?.to_bytes())?))
}

/// What freezing a folder now would give, without copying it.
pub fn baseline_now(rules: &Rules, include: &Globs) -> Result<Baseline> {
    baseline(rules, include, &|root, files| hash_all(root, files).map(|tree: Tree| Digest::of(tree.to_bytes())))
}

/// What a dry run says of a folder's ignored files. It reads none of them.
pub struct Survey {
    pub included: Vec<String>,
    pub left_out: Vec<String>,
    pub dependencies: Vec<String>,
}

impl Survey {
    pub fn of(rules: &Rules, include: &Globs) -> Result<Self> {
        let listing = rules.list_original()?;
        Ok(Self {
            included: included(rules, &listing, include),
            left_out: look_needed(rules.original(), &listing),
            dependencies: listing.dependencies,
        })
    }
}

fn baseline(rules: &Rules, include: &Globs, take: Take<'_>) -> Result<Baseline> {
    let original = rules.original();
    let listing = rules.list_original()?;
    let included = included(rules, &listing, include);
    let repository = Repository::of(original);
    let top = repository.as_ref().map(|repository| &*repository.top).filter(|top| *top != original);
    let surroundings = match top.or_else(|| workspace_root(original)).map(|top| surroundings(rules, top, take)) {
        // The folder can still be worked on if what is round it is too large, or cannot be read.
        None | Some(Err(WorkspaceError::Refused(_))) => None,
        Some(found) => Some(found?),
    };
    let mut dependencies_digest = fingerprint(original, &listing.dependencies);
    if let Some(Surroundings { top, dependencies, .. }) = &surroundings {
        dependencies_digest = Digest::of_json(json!([dependencies_digest, fingerprint(Path::new(top), dependencies)]));
    }
    Ok(Baseline {
        tree: take(original, &listing.files)?,
        included: (!included.is_empty()).then(|| take(original, &included)).transpose()?,
        left_out: look_needed(original, &listing),
        commit: repository.and_then(|repository| repository.head()),
        surroundings: surroundings.map(Box::new),
        dependencies_digest,
        dependencies: listing.dependencies,
        empty_folders: listing.empty_folders,
    })
}

/// A sibling package is used as it was last built, so its build is lent like a dependency.
fn surroundings(rules: &Rules, top: &Path, take: Take<'_>) -> Result<Surroundings> {
    let skipped = rules.private.iter().cloned().chain([rules.original().to_owned()]);
    let listing = Rules::new(top, skipped.collect()).list_original()?;
    Ok(Surroundings {
        top: top.display().to_string(),
        tree: take(top, &listing.files)?,
        dependencies: [build_folders(top, &listing), listing.dependencies].concat(),
    })
}

/// The top of the npm, Yarn or pnpm workspace that a package is in, for one that git does not track.
fn workspace_root(package: &Path) -> Option<&Path> {
    let lists_workspaces = |folder: &Path| {
        let manifest = std::fs::read(folder.join("package.json")).unwrap_or_default();
        serde_json::from_slice::<Value>(&manifest).is_ok_and(|manifest| manifest.get("workspaces").is_some())
    };
    let outer = outer_folders(package).filter(|_| package.join("package.json").is_file());
    outer.into_iter().find(|folder| lists_workspaces(folder) || folder.join("pnpm-workspace.yaml").is_file())
}

/// The ignored files that match, in order. Dependency folders are lent whole, and are not looked into.
fn included(rules: &Rules, listing: &Listing, include: &Globs) -> Vec<String> {
    let mut found = Vec::new();
    let mut paths = Vec::from_iter(listing.ignored.iter().filter(|path| !listing.dependencies.contains(path)).cloned());
    while let Some(path) = paths.pop() {
        let real = rules.original().join(&path);
        let metadata = include.may_match_within(&path).then(|| real.symlink_metadata().ok()).flatten();
        let Some(metadata) = metadata.filter(|_| !rules.private.contains(&real)) else { continue };
        if metadata.is_dir() {
            let names = std::fs::read_dir(&real).into_iter().flatten().flatten();
            let names = names.filter_map(|entry| entry.file_name().into_string().ok());
            paths.extend(names.filter(|name| !is_git_folder(name)).map(|name| format!("{path}/{name}")));
        } else if include.matches(&path) {
            found.push(path);
        }
    }
    found.sort_unstable();
    found
}
