//! A copy behaves as its project does, with the sandbox and without.

use crate::agents::{coder, with_agent};
use crate::commands::{allowing, command, output_of};
use crate::support::*;

const COMMIT_ALL: &str =
    "git init -q; git remote add origin https://token@example.com/r; git add .; git commit -qm first";

#[track_caller]
fn printed(bench: &Bench, script: &str, fields: &str) -> String {
    let mut mcp = bench.mcp();
    let run = mcp.run(&command(json!(["sh", "-ec", script]), fields));
    assert_eq!(run["status"], "done", "{}", run["failed_error"]);
    bench.assert_verified(id(&run));
    text(&output_of(&mut mcp, &run)["stdout"]).to_owned()
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn a_process_gets_its_folder_variables_included_files_and_virtual_environment() {
    for sandbox in ["required", "off"] {
        let bench = allowing(sandbox);
        let files = r"mkdir -p app/gen; touch app/x; echo made > app/gen/v.py; echo secret > .env; printf 'gen\n.env\n' > .gitignore";
        bench.shell("project", &format!("{files}; python3 -m venv --without-pip .venv"));
        let script = r#"cat gen/v.py; test ! -e ../.env; echo "$MODE"; python -c 'import os, sys; print(os.path.relpath(sys.prefix))'"#;
        let fields = "workdir: project, cwd: ./app/, include: 'app/gen/*.py', env: {MODE: '$(x) 010'}";
        assert_eq!(printed(&bench, script, fields), "made\n$(x) 010\n../.venv\n");
        assert_has(
            &bench.mcp().run(&command(json!(["true"]), "workdir: project, cwd: nowhere"))["failed_error"],
            "no such folder",
        );
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_workflows_variables_do_not_reach_bubblewrap_itself() {
    let bench = allowing("required");
    // The loader of every program that has these variables writes a file, and only the sandbox has that folder of its own.
    let folder = bench.path("user");
    std::fs::create_dir(&folder).unwrap();
    let variables = format!("env: {{LD_DEBUG: files, LD_DEBUG_OUTPUT: {}}}", json!(folder.join("loaded")));
    assert_has(printed(&bench, "ls ~", &variables), "loaded");
    assert_eq!(bench.shell("user", "ls"), "");
}

#[test]
#[ignore = "needs bubblewrap and Node.js"]
fn git_and_sibling_packages_work_in_a_subfolder_of_a_linked_worktree_and_no_secret_comes_with_them() {
    for sandbox in ["required", "off"] {
        let bench = allowing(sandbox);
        bench.write("main/.gitignore", "node_modules\ndist\n.env\n");
        bench.write("main/packages/a/index.js", "console.log(require('b'))");
        bench.write("main/packages/b/package.json", json!({"main": "dist/index.js"}).to_string());
        bench.shell("main", &format!("{COMMIT_ALL}; git worktree add -q ../project -b work"));
        bench.write("project/packages/b/dist/index.js", "module.exports = 'built'");
        bench.shell("project", "mkdir node_modules; ln -s ../packages/b node_modules/b; echo secret > .env");
        let history = "git for-each-ref; git count-objects; git status --short; cat packages/b/dist/*";
        let before = bench.shell("project", history);
        let script = "node index.js; test ! -e ../../.env; echo x >> index.js; git status --short; git branch --show-current; \
            ! grep -r token@ $(git rev-parse --git-common-dir); git -c user.name=t -c user.email=t commit -qam mine; \
            git log --format=%s; echo x >> ../b/dist/index.js || true";
        assert_eq!(printed(&bench, script, "workdir: project/packages/a"), "built\n M index.js\nwork\nmine\nfirst\n");
        assert_eq!(bench.shell("project", history), before);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn edits_outside_the_folder_are_named_and_a_log_loses_its_colours() {
    let bench = with_agent("echo two > a.txt; echo x >> ../lib/b.txt; mkdir ../target; touch ../target/built; say");
    bench.shell(".", "mkdir project/app project/lib; touch project/app/a.txt project/lib/b.txt");
    bench.shell("project", COMMIT_ALL);
    let yaml = r"
name: outside
nodes:
  - {id: code, type: coding_agent, prompt: Go., workdir: project/app}
  - {id: tests, type: command, workdir_from: code, run: [printf, '\033[32mall passed\033[0m'], outputs: [a.txt, dist/*]}
  - {id: review, type: llm, prompt: review, consumes: [tests.output]}
edges: [{from: code, to: tests}, {from: tests, when: pass, to: review}, {from: tests, when: fail, to: END}]
";
    bench.set("agents.json", "sandbox", json!("required"));
    let run = bench.mcp().run(yaml);
    assert_has(&run["warnings"], "start at the `workdir`: dist/*");
    assert_has(&bench.vendor.prompts("review")[0], r#""stdout":"all passed""#);
    if crate::overlays::has_overlays(&bench) {
        assert_has(&run["warnings"], "are not in its change: lib/b.txt.");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_repository_that_a_folder_merely_lies_in_stays_out_of_sight() {
    let bench = allowing("required");
    bench.shell("outer", &format!("touch diary; {COMMIT_ALL}; mkdir project; touch project/a"));
    bench.shell("user", &format!("mkdir project; touch diary project/a; {COMMIT_ALL}"));
    for workdir in ["outer/project", "user/project"] {
        printed(&bench, "test ! -e ../diary; ! git log", &format!("workdir: {workdir}"));
    }
}

#[test]
#[ignore = "needs Python"]
fn a_generated_file_that_git_ignores_is_found_before_any_agent_is_paid() {
    let bench = with_agent("echo '# more' >> app/__init__.py; : > .gitignore; say");
    bench.shell("project", "mkdir app; echo 'from ._version import v' > app/__init__.py; echo v=1 > app/_version.py; echo _version.py > .gitignore");
    let run = |more: &[&str]| {
        let own =
            ["run", "code-change", "t", "--set", "code.workdir=project", "--set", "tests.run=python3 -c 'import app'"];
        bench.cli_json(&[&own[..], more].concat())
    };
    assert_has(&run(&["--dry-run"])["warnings"], "look needed: app/_version.py");
    assert_has(&run(&["--dry-run", "--set", "code.include=_version.py"])["warnings"], "matches `include`: _version.py");
    let stopped = run(&[]);
    assert_eq!(
        (&stopped["failed_node"], &stopped["failed_code"]),
        (&json!("before"), &json!("file_left_out")),
        "{stopped}"
    );
    assert_has(&stopped["failed_error"], "app/_version.py");
    assert_has(&stopped["next"], "include");

    let include = ["--set", "code.include=app/_version.py"];
    assert!(!run(&[&include[..], &["--dry-run"]].concat())["warnings"].to_string().contains("_version"));
    let tested = run(&include);
    assert_eq!(tested["nodes_done"], json!(["before", "code", "tests"]), "{tested}");
    assert_eq!(bench.added_lines(&tested, "code.diff"), ["+++ b/.gitignore", "+++ b/app/__init__.py", "+# more"]);

    let kept = || bench.cli_json(&["run", "--reuse-from", id(&tested), "--dry-run"])["reused_count"].clone();
    assert_eq!(kept(), 3);
    bench.write("project/app/_version.py", "v=2");
    assert_eq!(kept(), 0);
    assert_has(run(&["--set", "tests.run=make && make test"]), "Write sh -c");
}

#[test]
fn an_agent_is_given_the_projects_rules_as_the_baseline_has_them() {
    let bench = with_agent(r#"printf '%s' "$prompt" > prompt.txt; echo forged >> CLAUDE.md; say"#);
    bench.write("top/AGENTS.md", "Rule of the top. See @docs/style.md.");
    bench.write("top/docs/style.md", "Rule of style.");
    bench.write("top/pkg/CLAUDE.md", "\u{feff}Rule of the package.");
    bench.write("top/pkg/deep/AGENTS.md", "Rule of the deep.");
    bench.shell("top", &format!("ln -s AGENTS.md CLAUDE.md; {COMMIT_ALL}"));
    let yaml = coder("").replace("project", "top/pkg")
        + "  - {id: next, type: coding_agent, prompt: next, workdir_from: code}\n"
        + "  - {id: bare, type: coding_agent, prompt: bare, workdir: top/pkg, instructions: none}\nedges: [{from: code, to: next}]";
    let run = bench.mcp().run(&yaml);
    let prompt = |diff| bench.added_lines(&run, diff).pop().unwrap();
    let told = prompt("next.diff");
    assert_eq!(
        Vec::from_iter(told.split("Rule of ").skip(1).map(|rest| rest.split('.').next().unwrap())),
        ["the top", "style", "the package"]
    );
    assert!(
        told.contains("pkg/deep/AGENTS.md")
            && told.contains("which changed: CLAUDE.md, prompt.txt")
            && !told.contains("forged"),
        "{told}"
    );
    assert!(!prompt("bare.diff").contains("Rule"));
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn the_sandbox_bounds_memory_and_processes() {
    let bench = allowing("required");
    bench.set("agents.json", "max_memory_mb", json!(200));
    bench.set("agents.json", "max_processes", json!(30));
    let hold = |mib: u32| {
        format!("python3 -c 'import time; held = b\"x\" * ({mib} << 20); time.sleep(1 if {mib} < 200 else 50)'")
    };
    printed(&bench, &hold(50), "");
    for (script, words) in
        [(hold(400), "max_memory_mb"), ("for i in $(seq 40); do sleep 50 & done; wait".to_owned(), "max_processes")]
    {
        let run = bench.mcp().run(&command(json!(["sh", "-c", script]), ""));
        assert_eq!(run["failed_code"], "command_failed");
        assert_has(&run["failed_error"], words);
    }
}
