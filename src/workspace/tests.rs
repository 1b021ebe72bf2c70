//! Real folders, with `git apply` as the judge of every diff.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::globs::Globs;
use atlas_core::run::{FORMAT, Header};

use super::error::Result;
use super::*;
use crate::store::{Journal, RealSystem, Runs};

struct CopyFiles<'a>(WorkingCopy<'a>, &'a Journal);

impl Files for CopyFiles<'_> {
    fn read(&self, path: &str, digest: Digest) -> Result<Vec<u8>> {
        self.0.content(path, digest)
    }

    fn put(&mut self, bytes: Vec<u8>) -> Result<Digest> {
        Ok(self.1.artifacts.put(bytes)?)
    }
}

struct Scene {
    root: tempfile::TempDir,
    journal: Journal,
}

fn shell(folder: &Path, script: &str) {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let identity = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
    let output = command.envs(identity.map(|name| (name, "test"))).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

impl Scene {
    fn new(set_up: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let runs = Runs::new(root.path().join("runs"), Arc::new(RealSystem));
        let folder = runs.create(&runs.lock().unwrap(), &[]).unwrap();
        let header = Header {
            format: FORMAT,
            run_id: folder.id.clone(),
            graph: String::new(),
            plan: Default::default(),
            execution_sha256: Default::default(),
        };
        let scene = Self { journal: Journal::create(folder, header, [].into_iter(), None).unwrap(), root };
        for name in ["project", "copy"].iter() {
            std::fs::create_dir(scene.path(name)).unwrap();
        }
        shell(&scene.path("project"), set_up);
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn rules(&self, folder: &str) -> Rules {
        Rules::new(&self.path(folder), Vec::new())
    }

    fn with_copy<T>(&self, name: &str, start: &Tree, look: impl FnOnce(WorkingCopy<'_>) -> T) -> T {
        let snapshots = &SnapshotStore::of(&self.journal.folder, &self.path("nowhere"));
        look(WorkingCopy { folder: self.path(name), is_layer: false, start, lent: &Default::default(), snapshots })
    }

    /// The baseline, the result and the diff.
    fn edit(&self, edit: impl FnOnce(&Path)) -> Result<(Tree, Tree, String)> {
        let snapshots = SnapshotStore::of(&self.journal.folder, &self.path("nowhere"));
        let artifacts = self.journal.folder.artifacts();
        let frozen = freeze(&self.rules("project"), &Globs::new([]), &snapshots, &self.journal.artifacts)?.tree;
        let baseline = Tree::load(&artifacts, frozen)?;
        snapshots.copy_out(&baseline, &self.path("copy"))?;
        edit(&self.path("copy"));
        self.with_copy("copy", &baseline, |copy| {
            let (result, _) = copy.read(self.rules("project"))?;
            let change = describe((frozen, &baseline), &result, &mut CopyFiles(copy, &self.journal))?.change;
            Ok((baseline.clone(), result, artifacts.read_text(change.patch_digest)?))
        })
    }

    fn apply(&self, baseline: &Tree, result: &Tree) -> std::result::Result<(), ApplyError> {
        apply(&self.path("project"), baseline, result, &|digest| self.journal.folder.artifacts().read(digest), &[])
            .map(drop)
    }

    /// Both git and Atlas must turn the project into what the edit left.
    fn assert_applies(&self, edit: impl FnOnce(&Path)) -> String {
        let (baseline, result, diff) = self.edit(edit).unwrap();
        shell(self.root.path(), "cp -RP project by-git");
        std::fs::write(self.path("change.diff"), &diff).unwrap();
        shell(&self.path("by-git"), "git apply --allow-empty ../change.diff");
        self.apply(&baseline, &result).unwrap();
        for folder in ["by-git", "project"] {
            assert_eq!(
                self.with_copy(folder, &baseline, |copy| copy.read(self.rules(folder))).unwrap().0,
                result,
                "{folder}:\n{diff}"
            );
        }
        diff
    }
}

#[test]
fn every_kind_of_change_to_an_ordinary_repository_applies() {
    let scene = Scene::new(
        r#"git init -q ../lib; echo lib > ../lib/lib.txt; git -C ../lib add .; git -C ../lib commit -qm lib
        git init -q; git -c protocol.file.allow=always submodule -q add "$PWD/../lib" lib
        printf 'build/\n*.log\n' > .gitignore; echo kept > kept.log; git add -f kept.log
        printf 'a\r\nb\r\nc' > crlf.txt; echo x > run.sh; echo x > '报告 1.md'; echo x > gone; : > empty; echo x > to-folder
        mkdir to-file; echo x > to-file/inner; ln -s run.sh link; echo x > to-link; printf '\0\1' > logo.png
        git add .; git commit -qm all
        echo uncommitted >> run.sh; echo x > untracked; mkdir build; echo x > build/out; echo secret > ignored.log"#,
    );
    let diff = scene.assert_applies(|copy| {
        shell(
            copy,
            r#"test ! -e build; test ! -e ignored.log; test ! -e .git; test ! -e lib/.git; grep -q uncommitted run.sh; test -L link
            printf 'a\r\nB\r\nc' > crlf.txt; chmod +x run.sh logo.png; echo 二 >> '报告 1.md'; rm gone empty; : > new-empty
            rm to-folder; mkdir to-folder; echo y > to-folder/inner; rm -r to-file; echo y > to-file
            ln -sf /etc/passwd link; rm to-link; ln -s crlf.txt to-link; echo y >> lib/lib.txt; echo y >> untracked; echo y >> kept.log
            echo y > 'quo"te'; echo y > "$(printf 'new\nline')"; mkdir build .git; echo y > build/new; echo y > .git/config; echo y > new.log"#,
        )
    });
    assert_eq!(diff.matches("diff --git").count(), 19, "{diff}");
    assert!(!diff.contains("root:") && !diff.contains("build/") && !diff.contains(".git/"));
}

#[test]
fn random_edits_apply_with_no_repository_at_all() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fill = |folder: &Path| {
            for name in ["a", "b c", "d"] {
                let pieces = ["x\n", "y\n", "y\r\n", "\n", "z", "\r", "-- a\n", "++ b\n", "\\ n\n", "中\n"];
                let content: String = (0..random.usize(0..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
                let odd_byte = [&b""[..], b"", b"\0", b"\xE9"][random.usize(..4)];
                let content = [content.as_bytes(), odd_byte].concat();
                let _ = if random.u8(..5) == 0 {
                    std::fs::remove_file(folder.join(name))
                } else {
                    std::fs::write(folder.join(name), content)
                };
            }
        };
        let scene = Scene::new(":");
        fill(&scene.path("project"));
        scene.assert_applies(fill);
    }
}

#[test]
fn binary_and_legacy_files_apply_and_a_reviewer_can_read_the_latter() {
    let scene = Scene::new(
        r"printf '\0\1' > old.png; head -c 70000 /dev/urandom > data; printf 'caf\351=1\nb=2\n' > fr.properties; printf '\0' > link",
    );
    let diff = scene.assert_applies(|copy| {
        let edits = r"rm old.png; head -c 999 /dev/urandom > 'new icon.png'; printf x >> data; chmod +x data; rm link; ln -s data link";
        shell(copy, &format!(r"{edits}; printf 'caf\351=3\nb=2\n' > fr.properties; echo text > z.txt"))
    });
    let shown = atlas_core::step::without_binary_data(&diff);
    assert!(
        shown.contains("# -caf\\xE9=1\n# +caf\\xE9=3\n")
            && shown.contains("# A binary file: 0 bytes before, 999 after.")
    );
    assert!(shown.len() < 2000 && shown.ends_with("+text\n"), "{shown}");
}

#[test]
fn a_failure_half_way_through_applying_takes_everything_back() {
    let scene = Scene::new(
        "echo x > a; echo x > b; mkdir z; echo x > z/old; echo '*.log' > .gitignore;  echo x > z/ignored.log",
    );
    let (baseline, result, _) =
        scene.edit(|copy| shell(copy, "echo y > a; rm b; mkdir new; echo y > new/c; rm -r z; echo y > z")).unwrap();
    let conflict = scene.apply(&baseline, &result);
    assert!(matches!(conflict, Err(ApplyError::Conflicts(found)) if found[0].contains("z/ignored.log")));
    // An empty folder keeps `z` a folder, so the last rename fails.
    shell(&scene.path("project"), "rm z/ignored.log; mkdir z/empty");
    assert!(scene.apply(&baseline, &result).is_err());
    assert_eq!(baseline_now(&scene.rules("project"), &Globs::new([])).unwrap().tree, Digest::of(baseline.to_bytes()));
    assert!(!scene.path("project/new").exists());
}
