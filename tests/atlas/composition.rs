//! Agents that build on each other: chains, lists that are merged, and work that is carried on after a failure.

use crate::agents::{coder, with_agent};
use crate::support::*;

/// Each agent runs the text between the first pair of `@@` in its prompt.
pub const OBEDIENT: &str = r#"eval "$(printf '%s' "$prompt" | awk -F@@ '{print $2}')"; say"#;

pub fn lines(changed: &[(usize, &str)]) -> String {
    let line = |number: usize| {
        changed.iter().find(|(at, _)| *at == number).map_or(number.to_string(), |(_, text)| (*text).to_owned())
    };
    (1..=12).map(|number| line(number) + "\n").collect()
}

fn obedient() -> Bench {
    let bench = with_agent(OBEDIENT);
    bench.write("project/a.txt", lines(&[]));
    bench
}

pub fn jobs(scripts: &[&str]) -> Value {
    json!({"jobs": Vec::from_iter(scripts.iter().map(|script| format!("@@{script}@@")))})
}

const TEAM: &str = "
name: team
inputs: {jobs: {type: array}}
nodes:
  - {id: split, type: coding_agent, prompt: split, workdir: project, for_each: {over: jobs}, on_error: branch}
  - {id: resolve, type: coding_agent, prompt: '@@sed -i -e /item/d -e /before/d -e /=/d a.txt@@', workdir_from: split, consumes: [split.error]}
  - {id: tests, type: command, workdir_from: [split, resolve, mend], run: [test, '!', -e, broken]}
  - {id: mend, type: coding_agent, prompt: '@@rm broken; echo mended > b.txt@@', workdir_from: [split, resolve]}
  - {id: gate, type: human, prompt: Apply it?}
edges:
  - {from: split, to: tests}
  - {from: split, when: __failed__, to: resolve}
  - {from: resolve, to: tests}
  - {from: tests, when: fail, to: mend}
  - {from: mend, to: tests}
  - {from: tests, when: pass, to: gate}
guards: {max_iterations: 3}
";

/// The names of the diffs that a gate shows.
fn diffs_at(page: &Page, run: &Value) -> Vec<String> {
    assert_eq!(run["status"], "paused", "{}", run["failed_error"]);
    let dossier = page.dossier(&run["gates"][0]);
    let diffs = dossier["materials"].as_array().unwrap().iter().filter(|material| material["change"].is_object());
    diffs.map(|material| text(&material["name"]).to_owned()).collect()
}

#[test]
fn a_list_of_agents_is_merged_tested_mended_approved_and_applied_once() {
    let bench = obedient();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run_with(
        TEAM,
        jobs(&["sed -i s/^2$/two/ a.txt", "sed -i s/^11/eleven/ a.txt; chmod +x a.txt", "touch broken"]),
    );
    assert_eq!(diffs_at(&page, &run), ["mend.diff"]);
    assert_eq!(run["nodes_done"], json!(["split", "tests", "mend", "tests"]));
    page.accepts(&run["gates"][0], "approve", "");
    assert_eq!(mcp.wait(&run)["approved_changes"], json!(["mend"]));
    bench.assert_verified(id(&run));

    let again = json!({"reuse_from": id(&run)});
    assert_eq!(mcp.ok("dry_run_workflow", again.clone())["reused_count"], 6);
    let reused = mcp.ok("run_workflow", again);
    assert_eq!(
        (bench.events_of(id(&reused), "process_started"), mcp.read(&reused, "mend.diff")),
        (vec![], mcp.read(&run, "mend.diff"))
    );

    assert_eq!(mcp.ok("apply_patch", json!({"run_id": id(&run)}))["files"], json!(["a.txt", "b.txt"]));
    assert_eq!(bench.shell("project", "test -x a.txt; cat a.txt"), lines(&[(2, "two"), (11, "eleven")]));
}

#[test]
fn a_crash_at_any_event_of_a_merge_comes_to_the_same_change() {
    let bench = obedient();
    let mut mcp = bench.mcp();
    let run = mcp.run_with(TEAM, jobs(&["sed -i s/^2$/two/ a.txt", "sed -i s/^2$/deux/ a.txt; touch broken"]));
    let (diff, events) = (mcp.read(&run, "mend.diff"), bench.events(id(&run)));
    let ledger = std::fs::read_to_string(bench.ledger(id(&run))).unwrap();
    drop(mcp);
    let kept = events.iter().position(|event| event["type"] == "edits_kept").unwrap();
    for count in kept - 1..kept + 4 {
        bench.cut_ledger_at(id(&run), &ledger, ledger.split_inclusive('\n').take(count).map(str::len).sum());
        assert_eq!(bench.cli_json(&["resume", id(&run)])["status"], "paused", "after {count} events");
        assert_eq!(bench.cli(&["cat", id(&run), "mend.diff"]).stdout, diff);
    }
}

#[test]
fn a_conflict_names_its_files_and_items_and_another_agent_must_really_resolve_it() {
    let bench = obedient();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let clashing =
        jobs(&["sed -i s/^2$/two/ a.txt; touch x", "touch c.txt", "sed -i s/^2$/deux/ a.txt; mkdir x; touch x/y"]);
    let run = mcp.run_with(TEAM, clashing.clone());
    assert_eq!(diffs_at(&page, &run), ["resolve.diff"]);
    let error = mcp.read_json(&run, "split.error");
    assert_eq!(error["error_class"], "merge_conflict");
    assert_has(&error["error"], "a.txt (items 0, 2); x (items 0, 2)");
    assert_has(
        mcp.read(&run, "split.partial_diff"),
        "+<<<<<<< item 0\n+two\n+||||||| before\n 2\n+=======\n+deux\n+>>>>>>> item 2\n",
    );
    assert_has(mcp.read(&run, "resolve.diff"), "c.txt");

    let idle = json!({"resolve": {"prompt": "@@sed -i /^.......\\ item\\ 0/d a.txt@@"}});
    let run = mcp.ok("run_workflow", json!({"reuse_from": id(&run), "node_overrides": idle}));
    assert_eq!((&run["failed_node"], &run["failed_code"]), (&json!("resolve"), &json!("merge_conflict")));
    assert_has(&run["failed_error"], "conflict markers in a.txt");

    let alone = format!("inputs: {{jobs: {{type: array}}}}\n{}", coder("for_each: {over: jobs}"));
    let gated = format!("{alone}  - {{id: gate, type: human, prompt: Good?}}\nedges: [{{from: code, to: gate}}]");
    assert_eq!(mcp.run_with(&gated, clashing.clone())["failed_code"], "merge_conflict");
    // With nothing to take the merged change, the items may be rival answers.
    let rivals = mcp.run_with(&alone, clashing.clone());
    assert_has(&mcp.read_json(&rivals, "code.output")[2]["diff"], "+deux");
    assert_has(&rivals["warnings"], "no merged diff");
    let judge = "  - {id: judge, type: llm, prompt: Pick., consumes: [code.output]}\n  - {id: gate, type: human, prompt: Good?}\n";
    let judged = format!("{alone}{judge}edges: [{{from: code, to: judge}}, {{from: judge, to: gate}}]");
    assert_eq!(mcp.run_with(&judged, clashing)["status"], "paused");
}

#[test]
fn a_list_that_is_sent_back_goes_on_from_all_of_its_work() {
    let bench = obedient();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let yaml = "
name: again
inputs: {jobs: {type: array}}
entry: split
nodes:
  - {id: split, type: coding_agent, prompt: split, workdir: project, for_each: {over: jobs}}
  - {id: polish, type: coding_agent, prompt: '@@echo p >> polish@@', workdir_from: split}
  - {id: gate, type: human, prompt: Good?, approval_mode: routed}
edges: [{from: split, to: polish}, {from: polish, to: gate}, {from: gate, when: __changes__, to: split}, {from: gate, to: END}]
guards: {max_iterations: 3}
";
    let run = mcp.run_with(yaml, jobs(&["echo x > x", "cat x polish >> seen"]));
    page.accepts(&run["gates"][0], "request_changes", "more");
    let run = mcp.wait(&run);
    assert_eq!(diffs_at(&page, &run), ["polish.diff"]);
    assert_eq!(
        bench.added_lines(&run, "polish.diff"),
        ["+++ b/polish", "+p", "+p", "+++ b/seen", "+x", "+p", "+++ b/x", "+x"]
    );
}

#[test]
fn every_path_of_a_team_can_be_rehearsed_and_a_chain_must_lead_to_a_folder() {
    let bench = obedient();
    let mut mcp = bench.mcp();
    let preview =
        mcp.ok("dry_run_workflow", json!({"yaml": TEAM, "task": "t", "inputs": jobs(&["a", "b"]), "rehearse": true}));
    assert_eq!(preview["rehearsal"]["never_ran"], json!([]));
    assert!(!preview["rehearsal"].to_string().contains("missing_input"), "{}", preview["rehearsal"]);
    for (fields, words) in [
        ("type: coding_agent, prompt: p, workdir_from: two", "names a folder"),
        ("type: coding_agent, prompt: p, workdir_from: code, workdir: project", "cannot stand beside"),
        ("type: coding_agent, prompt: p, workdir_from: [code, nobody]", "no node `nobody`"),
        ("type: command, baseline_of: code", "not a command"),
        ("type: command, run: [x], workdir: project, cwd: ../up", "leads out of the copy"),
        ("type: command, run: [x], outputs: ['a[']", "not a pattern"),
        ("type: command, run: [x], env: {'A=B': c}", "not the name of a variable"),
    ] {
        let validated = mcp.ok("validate_workflow", json!({"yaml": format!("{}  - {{id: two, {fields}}}", coder(""))}));
        assert_has(&validated["error"], words);
    }
}

const OUT_OF_TURNS: &str = r#"say ',"is_error":true,"terminal_reason":"max_turns"'; exit 1"#;

#[test]
fn a_failed_agents_edits_are_kept_and_each_way_of_going_on_starts_from_them() {
    let bench = with_agent(&format!("echo step >> a.txt; [ $(wc -l < a.txt) -gt 2 ] || {{ {OUT_OF_TURNS}; }}; say"));
    let mut mcp = bench.mcp();
    let twice = ["+++ b/a.txt", "+step", "+step"];
    let failed = mcp.run(&coder(""));
    assert_eq!(failed["failed_code"], "max_turns");
    assert_eq!(bench.added_lines(&failed, "code.partial_diff"), twice[..2]);
    bench.assert_verified(id(&failed));

    let more_turns = mcp.ok(
        "run_workflow",
        json!({"reuse_from": id(&failed), "node_overrides": {"code": {"max_turns": 300, "allow_no_change": "true"}}}),
    );
    assert_eq!(bench.added_lines(&more_turns, "code.diff"), twice);
    bench.assert_verified(id(&more_turns));
    assert_eq!(
        mcp.ok("run_workflow", json!({"reuse_from": id(&failed), "rerun": ["code"]}))["failed_code"],
        "max_turns"
    );
    assert_eq!(bench.added_lines(&mcp.run(&coder("retry: 1")), "code.diff"), twice);
    let handed_on = coder("on_error: continue")
        + "  - {id: next, type: coding_agent, prompt: next, workdir_from: code}\nedges: [{from: code, to: next}]";
    assert_eq!(bench.added_lines(&mcp.run(&handed_on), "next.diff"), twice);
    let retried = bench.cli_json(&["resume", id(&failed), "--retry-failed"]);
    assert_eq!(bench.added_lines(&retried, "code.diff"), twice);

    bench.agent_does("echo good >> a.txt; say");
    let misspoke = mcp.run(&coder("output_schema: {required: [verdict]}"));
    assert_eq!(misspoke["failed_code"], "schema_mismatch");
    assert_has(mcp.read(&misspoke, "code.partial_diff"), "+good");
}

#[test]
fn among_unrelated_agents_one_that_failed_hides_no_finished_work() {
    let bench = obedient();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let yaml = |second: &str| {
        format!(
            "
name: either
nodes:
  - {{id: a, type: coding_agent, prompt: '@@echo a > a@@', workdir: project, on_error: continue}}
  - {{id: b, type: coding_agent, prompt: '@@{second}@@', workdir: project, on_error: continue}}
  - {{id: c, type: coding_agent, prompt: '@@echo c > c@@', workdir_from: [a, b]}}
  - {{id: gate, type: human, prompt: Good?}}
edges: [{{from: a, to: c}}, {{from: b, to: c}}, {{from: c, to: gate}}]
"
        )
    };
    let run = mcp.run(&yaml("exit 1"));
    assert_eq!(bench.added_lines(&run, "c.diff"), ["+++ b/a", "+a", "+++ b/c", "+c"]);
    let run = mcp.run(&yaml("echo b > b"));
    assert_eq!(bench.added_lines(&run, "c.diff"), ["+++ b/b", "+b", "+++ b/c", "+c"]);
    assert_eq!(diffs_at(&page, &run), ["a.diff", "c.diff"]);
}

#[test]
fn large_and_unreadable_files_do_not_cost_the_fix() {
    let odd = r"rm big.txt; yes $(printf 'caf\351') | head -c 5000000 > old.csv; mkdir shut; echo s > shut/s; chmod 0 shut/s shut";
    let bench = with_agent(&format!("echo two > a.txt; echo more >> edited.txt; {odd}; say"));
    bench.shell("project", "seq 900000 > big.txt; cp big.txt edited.txt");
    let mut mcp = bench.mcp();
    let run = mcp.run(&coder(""));
    assert_has(&run["warnings"], "left out of its change: big.txt (its own diff is over 4 MiB)");
    let added = bench.added_lines(&run, "code.diff");
    assert_eq!(added, ["+++ b/a.txt", "+two", "+++ b/edited.txt", "+more", "+++ b/shut/s", "+s"]);
}

#[test]
fn odd_files_do_not_cost_the_fix_and_the_reviewer_is_told_of_them() {
    let odd = r"touch .coverage; head -c 50000 /dev/urandom > icon.png; printf 'caf\351=2\n' > fr.properties; truncate -s 40M core";
    let bench = with_agent(&format!("echo two > a.txt; {odd}; say"));
    bench.write("project/fr.properties", b"caf\xE9=1\n");
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let nodes = "  - {id: review, type: llm, prompt: review, consumes: [code.diff]}\n  - {id: gate, type: human, prompt: Good?}\n";
    let run = mcp.run(&(coder("") + nodes + "edges: [{from: code, to: review}, {from: review, to: gate}]"));
    let shown = &bench.vendor.prompts("review")[0];
    assert!(shown.len() < 2000 && shown.contains("# +caf\\xE9=2"), "{shown}");
    let dossier = page.dossier(&run["gates"][0]);
    assert_has(&dossier["standing"]["warnings"], "not UTF-8: fr.properties, icon.png");
    assert_has(&dossier["standing"]["warnings"], "core (over 32 MiB)");
    assert_has(&dossier["materials"][2]["html"], "A binary file: 0 bytes before, 50000 after.");
    page.accepts(&run["gates"][0], "approve", "");
    assert_eq!(
        mcp.ok("apply_patch", json!({"run_id": id(&run)}))["files"],
        json!(["a.txt", "fr.properties", "icon.png"])
    );
    assert_eq!(std::fs::read(bench.path("project/fr.properties")).unwrap(), b"caf\xE9=2\n");
}
