//! Git at the end: a change committed on a branch or merged three ways; and the example that reviews a branch.

use crate::agents::{GATED_CODER, with_agent};
use crate::composition::lines;
use crate::support::*;

const EDITS: &str =
    r"sed -i s/^2/two/ a.txt; rm gone; mkdir new; printf '\0' > 'new/b c'; chmod +x new/*; ln -s a.txt link; say";
const COMMIT_ALL: &str = "git init -q -b main; git add .; git commit -qm first";

fn project() -> Bench {
    let bench = with_agent(EDITS);
    bench.write("project/a.txt", lines(&[]));
    bench.shell("project", "echo x > gone; echo x > other");
    bench
}

fn approved(bench: &Bench, workdir: &str) -> String {
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let overrides = json!({"code": {"workdir": bench.path(workdir)}});
    let run = mcp.ok("run_workflow", json!({"yaml": GATED_CODER, "task": "Spell it out", "node_overrides": overrides}));
    page.accepts(&run["gates"][0], "approve", "");
    id(&mcp.wait(&run)).to_owned()
}

#[test]
fn a_branch_gets_exactly_the_change_and_nothing_else_is_touched_or_run() {
    let bench = project();
    let hooks = "for hook in pre-commit post-commit commit-msg reference-transaction post-index-change; do \
        printf '#!/bin/sh\\ntouch $HOME/../hook-ran' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done";
    bench.shell("project", &format!("{COMMIT_ALL}; echo staged >> other; git add other; echo x > untracked; {hooks}"));
    let run = approved(&bench, "project");
    let state = "cat .git/HEAD a.txt gone other; cksum .git/index; ls";
    let before = bench.shell("project", state);

    let applied = bench.cli_json(&["apply", &run, "--branch", "fix/two"]);
    assert_eq!(bench.shell("project", "git rev-parse fix/two").trim(), applied["commit"], "{applied}");
    assert_has(&applied["warnings"], "not on the branch, so test it there: other, untracked");
    assert_eq!(bench.shell("project", state), before);
    assert!(!bench.path("hook-ran").exists());
    let shown =
        bench.shell("project", "git log main..fix/two --format=%B --summary --name-status; git ls-tree -r fix/two");
    assert_has(&shown, &format!("Spell it out\n\nAtlas-Run: {run}\n"));
    assert_has(&shown, "M\ta.txt\nD\tgone\nA\tlink\nA\tnew/b c\n");
    assert!(shown.contains("100755 blob") && shown.contains("120000 blob"), "{shown}");
    assert_eq!(
        bench.shell("project", "git fsck --no-dangling; git show fix/two:other fix/two:a.txt"),
        format!("x\n{}", lines(&[(2, "two")]))
    );

    let again = bench.cli_json(&["apply", &run, "--branch", "fix/two"]);
    assert_eq!((&again["already_applied"], &again["commit"]), (&json!(true), &applied["commit"]));
    for (name, words) in [("main", "exists"), ("a..b", "name"), ("-f", "name"), ("", "name"), ("fix", "git failed")] {
        assert_has(&bench.cli_json(&["apply", &run, &format!("--branch={name}")])["error"], words);
    }
}

#[test]
fn uncommitted_work_under_the_change_is_refused_or_kept_apart() {
    let bench = project();
    bench.shell("project", &format!("{COMMIT_ALL}; sed -i s/^11/mine/ a.txt"));
    let run = approved(&bench, "project");
    let refused = bench.cli_json(&["apply", &run, "--branch", "one"]);
    assert_eq!(refused["code"], "patch_conflict");
    assert_has(&refused["error"], "uncommitted work in a.txt");

    let apart = bench.mcp().ok("apply_patch", json!({"run_id": run, "branch": "one", "three_way": true}));
    assert_has(&apart["warnings"], "not tested");
    assert_eq!(bench.shell("project", "git show one:a.txt"), lines(&[(2, "two")]));

    bench.shell("project", "git commit -qam mine");
    assert!(bench.cli_json(&["apply", &run, "--branch", "two"])["warnings"].is_null());
    assert_eq!(bench.shell("project", "git show two:a.txt"), lines(&[(2, "two"), (11, "mine")]));

    bench.shell("project", "echo later >> other; git commit -qam later");
    let later = bench.cli_json(&["apply", &run, "--branch", "three"]);
    assert_has(&later["warnings"], "not tested with its commits to other.");

    bench.shell("project", "mkdir link; touch link/x; git add .; git commit -qm clash");
    let clash = bench.cli_json(&["apply", &run, "--branch", "four", "--3way"]);
    assert_has(&clash["error"], "link clashes with a folder");
}

#[test]
fn a_subfolder_of_a_linked_worktree_with_converted_line_endings_lands_on_the_commit_that_was_tested() {
    let bench = project();
    let set_up = format!(
        "mkdir pkg; mv a.txt gone pkg; {COMMIT_ALL}; git config core.autocrlf true; git worktree add -q ../linked"
    );
    bench.shell("project", &set_up);
    let run = approved(&bench, "linked/pkg");
    let tested = bench.shell("linked", "git rev-parse HEAD; git commit -q --allow-empty -m later");
    let applied = bench.cli_json(&["apply", &run, "--branch", "fix"]);
    assert_eq!(applied["applied"], true, "{applied}");
    assert_eq!(bench.shell("project", "git rev-parse fix^; git show fix:pkg/a.txt"), tested + &lines(&[(2, "two")]));
}

#[test]
fn three_way_merges_into_edited_files_or_writes_nothing() {
    let bench = project();
    let run = approved(&bench, "project");
    assert_has(&bench.cli_json(&["apply", &run, "--branch", "b"])["error"], "not in a git repository");
    bench.write("project/a.txt", lines(&[(2, "deux")]));
    assert_has(&bench.cli_json(&["apply", &run])["next"], "--3way");
    assert_has(&bench.cli_json(&["apply", &run, "--3way"])["error"], "a.txt has changed in the same place");
    assert!(bench.path("project/gone").exists());

    bench.write("project/a.txt", lines(&[(9, "nine")]));
    assert_has(
        bench.cli(&["apply", &run, "--3way", "--node", "code@1"]).stdout,
        "a.txt, and the result was not tested",
    );
    assert_eq!(bench.read("project/a.txt"), lines(&[(2, "two"), (9, "nine")]));
    assert_eq!(bench.cli_json(&["apply", &run, "--3way"])["already_applied"], true);
}

#[test]
fn the_review_of_a_branch_counts_agreement_and_outlasts_one_vendor() {
    let bench = Bench::new(|seen| {
        let finding = |line, problem| json!({"file": "a.txt", "line": line, "severity": "high", "problem": problem});
        match seen.model.as_str() {
            "x" => Reply::text(json!({"findings": [finding(12, "alone"), finding(2, "wrong")]})),
            "y" => Reply::text(json!({"findings": [finding(3, "also wrong")]})),
            _ => Reply::error(401, "no"),
        }
    });
    bench.allow_processes("off", "unused".as_ref());
    bench.write("project/a.txt", lines(&[]));
    bench.shell("project", COMMIT_ALL);
    let settings = ["changes.workdir=project", "first.model=A:x", "second.model=B:y", "third.model=B:z"];
    let review =
        || bench.cli_json(&[&["run", "branch-review"][..], &settings.map(|one| ["--set", one]).concat()].concat());
    assert_has(&review()["failed_error"], "HEAD has no commit that main lacks");
    assert_eq!(bench.vendor.tags(), [""; 0]);

    bench.shell("project", "git checkout -qb work; sed -i s/^2/two/ a.txt; git commit -qam two");
    let run = review();
    let expected = "Reviewers: 2. Places with a finding: 2. Named by more than one: 1.\n\n## a.txt:2 (high, 2 of 2)\n\n\
        - first: wrong\n- second: also wrong\n\n## a.txt:12 (high, 1 of 2)\n\n- first: alone";
    assert_eq!(run["outputs"]["agreement"]["text"], expected, "{run}");
    assert_has(&bench.vendor.prompts("Review")[0], "-2\n+two\n");
}
