//! Real folders, with `git apply` as the judge of every diff.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use atlas_core::run::{FORMAT, FailedCode, Header};

use super::error::{Result, WorkspaceError};
use super::*;
use crate::store::{Journal, RealSystem, Runs};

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

    /// The baseline, the result and the diff.
    fn edit(&self, edit: impl FnOnce(&Path)) -> Result<(Tree, Tree, String)> {
        let snapshots = SnapshotStore::of(&self.journal.folder, &self.path("nowhere"));
        let copy = self.path("copy");
        let (baseline, _) = snapshots.freeze(&self.rules("project"))?;
        snapshots.copy_out(&baseline, &copy)?;
        edit(&copy);
        let result = SnapshotStore::read_copy(&self.rules("project"), &copy, &baseline, &[])?;
        let diff = patch(&snapshots, &baseline, &result, &copy, |content| {
            Ok(self.journal.artifacts.put(content).map(drop)?)
        })?;
        Ok((baseline, result, diff))
    }

    /// Both git and Atlas must turn the project into what the edit left.
    fn assert_applies(&self, edit: impl FnOnce(&Path)) -> String {
        let (baseline, result, diff) = self.edit(edit).unwrap();
        shell(self.root.path(), "cp -RP project by-git");
        std::fs::write(self.path("change.diff"), &diff).unwrap();
        shell(&self.path("by-git"), "git apply --allow-empty ../change.diff");
        apply(&self.path("project"), &baseline, &result, &self.journal.folder.artifacts(), &[]).unwrap();
        for folder in ["by-git", "project"] {
            assert_eq!(
                SnapshotStore::read_copy(&self.rules(folder), &self.path(folder), &baseline, &[]).unwrap(),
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
fn a_binary_change_is_refused_by_name() {
    let Err(WorkspaceError::Refused(failure)) =
        Scene::new(r"printf '\0\1' > logo.png").edit(|copy| shell(copy, r"rm logo.png; printf '\351' > latin.txt"))
    else {
        panic!("it was not refused")
    };
    assert!(failure.code == FailedCode::BinaryChange && failure.reason.contains("latin.txt, logo.png"), "{failure:?}");
}

#[test]
fn a_failure_half_way_through_applying_takes_everything_back() {
    let scene = Scene::new(
        "echo x > a; echo x > b; mkdir z; echo x > z/old; echo '*.log' > .gitignore;  echo x > z/ignored.log",
    );
    let (baseline, result, _) =
        scene.edit(|copy| shell(copy, "echo y > a; rm b; mkdir new; echo y > new/c; rm -r z; echo y > z")).unwrap();
    let conflict = apply(&scene.path("project"), &baseline, &result, &scene.journal.folder.artifacts(), &[]);
    assert!(matches!(conflict, Err(ApplyError::Conflicts(found)) if found[0].contains("z/ignored.log")));
    // An empty folder keeps `z` a folder, so the last rename fails.
    shell(&scene.path("project"), "rm z/ignored.log; mkdir z/empty");
    assert!(apply(&scene.path("project"), &baseline, &result, &scene.journal.folder.artifacts(), &[]).is_err());
    assert_eq!(
        baseline_now(&scene.rules("project")).unwrap().tree,
        atlas_core::digest::Digest::of(baseline.to_bytes())
    );
    assert!(!scene.path("project/new").exists());
}
