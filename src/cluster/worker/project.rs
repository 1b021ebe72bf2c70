//! A task's frozen files as one project, and the folders that are made from them.

use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::run::Baseline;
use atlas_core::step::CopySettings;

use crate::cluster::parcel::Unsound;
use crate::cluster::protocol::{Place, to_json};
use crate::platform;
use crate::store::{Artifacts, AtPath, Stored};
use crate::workspace::{Repository, SnapshotStore, Tree, WorkspaceError, is_plain_path};

/// Written last, with the folders that were installed.
pub const READY_FILE: &str = "ready.json";
/// What decides which dependencies are installed.
const LOCK_FILES: &str = "package.json package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb deno.lock \
    pyproject.toml setup.py setup.cfg uv.lock poetry.lock pdm.lock Pipfile Pipfile.lock pixi.lock environment.yml Cargo.toml Cargo.lock \
    go.mod go.sum Gemfile Gemfile.lock composer.json composer.lock mix.lock pom.xml build.gradle build.gradle.kts gradle.lockfile packages.lock.json";

/// A task's frozen files, from the top of their project.
pub struct Project {
    pub place: Place,
    files: Tree,
    /// Those and the ignored files that were asked for.
    pub all_files: Tree,
    pub snapshots: SnapshotStore,
}

impl Project {
    /// This blocks.
    pub fn read(
        baseline: &Baseline,
        place: Place,
        artifacts: &Artifacts,
        snapshots: SnapshotStore,
    ) -> Stored<Result<Self, Unsound>> {
        let load = |tree: Option<Digest>, within: &str| {
            let files = tree.map(|tree| Tree::load(artifacts, tree)).transpose()?.unwrap_or_default();
            Stored::Ok(Vec::from_iter(files.0.into_iter().map(|(path, entry)| (format!("{within}{path}"), entry))))
        };
        let outer = load(baseline.surroundings.as_ref().map(|outer| outer.tree), "")?;
        let files = Tree(outer.into_iter().chain(load(Some(baseline.tree), &place.within)?).collect());
        let mut all_files = files.clone();
        all_files.0.extend(load(baseline.included, &place.within)?);
        let is_inside =
            is_plain_path(&format!("{}/{}x", place.name, place.within)) && !all_files.has_entry_above(&place.within);
        if !is_inside || !all_files.is_sound() {
            return Ok(Err(Unsound("its files do not make one folder".to_owned())));
        }
        Ok(Ok(Self { place, files, all_files, snapshots }))
    }

    pub fn top_in(&self, folder: &Path) -> PathBuf {
        folder.join("files").join(&self.place.name)
    }

    /// The files that `setup` names count as lock files too.
    pub fn lock_files(&self, settings: &CopySettings) -> Tree {
        let mut words = names_in(&settings.setup);
        words.extend(LOCK_FILES.split_whitespace());
        let mut files = self.all_files.clone();
        files.0.retain(|path, _| {
            let name = path.rsplit('/').next().unwrap_or(path);
            words.contains(&name) || (path.contains("requirements") && name.ends_with(".txt"))
        });
        files
    }

    /// This blocks.
    pub fn finish(&self, folder: &Path, installed: &[String]) -> Stored<()> {
        std::fs::create_dir_all(self.top_in(folder).join(&self.place.within)).at(folder)?;
        std::fs::write(folder.join(READY_FILE), to_json(&installed)).at(folder)
    }

    /// This blocks.
    pub fn make_history(&self, folder: &Path) -> Result<(), WorkspaceError> {
        let checkout = folder.join("checkout");
        std::fs::create_dir_all(&checkout).at(&checkout)?;
        self.snapshots.copy_out(&self.files, &checkout)?;
        Repository::make_history(&checkout, &folder.join("git"));
        Ok(platform::remove_tree(&checkout).at(&checkout)?)
    }
}

/// Each word of a command that could be the name of a file or a folder.
pub fn names_in(command: &[String]) -> Vec<&str> {
    command.iter().flat_map(|argument| argument.split([' ', '/', '=', '"', '\'', ';'])).collect()
}
