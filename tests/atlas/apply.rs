//! Writing an approved change into the real folder.

use crate::agents::{GATED_CODER, coder, with_agent};
use crate::support::*;

const EDITS: &str = "echo two > a.txt; mkdir new; echo b > new/b.txt; say";

#[test]
fn only_an_approved_change_is_applied_and_only_onto_the_files_that_it_was_made_for() {
    let bench = with_agent(EDITS);
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let refusal = |mcp: &mut Mcp, run: &Value, code: &str, words: &str| {
        let error = mcp.err("apply_patch", json!({"run_id": id(run)}));
        assert_eq!(error["code"], code);
        assert_has(&error["error"], words);
        assert!(!bench.path("project/new").exists());
    };
    let ungated = mcp.run(&coder(""));
    refusal(&mut mcp, &ungated, "not_approved", "no gate");
    let unseen = mcp.run(&GATED_CODER.replace("Apply it?", "Fine?, consumes: [code.output]"));
    page.accepts(&unseen["gates"][0], "approve", "");
    refusal(&mut mcp, &unseen, "not_approved", "no gate");
    let rejected = mcp.run(GATED_CODER);
    refusal(&mut mcp, &rejected, "not_approved", "not been decided");
    page.accepts(&rejected["gates"][0], "reject", "no");
    refusal(&mut mcp, &rejected, "not_approved", "turned it down");
    mcp.wait(&rejected);

    let run = mcp.run(GATED_CODER);
    let dossier = page.dossier(&run["gates"][0]);
    let diff = &dossier["materials"][2];
    assert_eq!(
        (text(&diff["name"]), text(&diff["format"]), &diff["change"]["patch_digest"]),
        ("code.diff", "diff", &diff["sha256"])
    );
    assert_has(&dossier["standing"]["warnings"], "unconfined");
    page.accepts(&run["gates"][0], "approve", "");
    assert_eq!(mcp.wait(&run)["approved_changes"], json!(["code"]));
    bench.write("project/a.txt", "edited meanwhile\n");
    refusal(&mut mcp, &run, "patch_conflict", "a.txt has changed");

    bench.write("project/a.txt", "one\n");
    bench.write("project/other.txt", "does not matter");
    let applied = mcp.ok("apply_patch", json!({"run_id": id(&run)}));
    assert_eq!((&applied["files"], &applied["patch_sha256"]), (&json!(["a.txt", "new/b.txt"]), &diff["sha256"]));
    assert_eq!([bench.read("project/a.txt"), bench.read("project/new/b.txt")], ["two\n", "b\n"]);
    assert_has(bench.cli(&["apply", id(&run)]).stdout, "was already in");
}

#[test]
fn a_damaged_file_of_the_change_or_a_symlink_in_its_way_writes_nothing() {
    let bench = with_agent(EDITS);
    let (run, (_server, page)) = (bench.mcp().run(GATED_CODER), bench.approvals());
    page.accepts(&run["gates"][0], "approve", "");
    bench.write("outside/keep", "");
    std::os::unix::fs::symlink(bench.path("outside"), bench.path("project/new")).unwrap();
    assert_eq!(bench.cli_json(&["apply", id(&run)])["code"], "patch_conflict");
    std::fs::remove_file(bench.path("project/new")).unwrap();

    let content = text(&bench.events_of(id(&run), "process_finished")[0]["contents"][2]).to_owned();
    bench.write(&format!("runs/{}/artifacts/{content}", id(&run)), "something else");
    assert_eq!(bench.cli_json(&["apply", id(&run)])["code"], "artifact_damaged");
    assert_eq!((files_under(&bench.path("project")).len(), &*bench.read("project/a.txt")), (1, "one\n"));
    assert_eq!(files_under(&bench.path("outside")).len(), 1);
}

/// Starts a run of an agent, `code`, with these further nodes and these edges.
fn run_coder_with(mcp: &mut Mcp, nodes: &str, edges: &str) -> Value {
    mcp.run(&format!("{}{nodes}\nedges: [{edges}]\nguards: {{max_iterations: 3}}", coder("")))
}

/// Decides the open gate of this step, and waits until the run rests again.
fn decide(bench: &Bench, page: &Page, step: &str, decision: &str) {
    let gate = page.gates().into_iter().find(|gate| gate["step"] == step).unwrap();
    page.accepts(&gate, decision, "a reason");
    wait_until("the run rests", || bench.cli_json(&["show", id(&gate)])["status"] != "running");
}

#[track_caller]
fn assert_refused(bench: &Bench, run: &Value, words: &str) {
    let error = bench.cli_json(&["apply", id(run)]);
    assert_eq!(error["code"], "not_approved", "{error}");
    assert_has(&error["error"], words);
    assert_eq!(bench.cli_json(&["show", id(run)])["approved_changes"], Value::Null);
    assert_eq!(bench.read("project/a.txt"), "one\n");
}

const TWO_GATES: &str = "  - {id: lead, type: human, prompt: Good?}\n  - {id: security, type: human, prompt: Safe?}";

#[test]
fn one_rejection_stands_whatever_another_gate_says_afterwards() {
    let bench = with_agent(EDITS);
    let (_server, page) = bench.approvals();
    let edges = "{from: code, to: lead}, {from: code, to: security},
        {from: security, when: approve, to: END}, {from: security, when: reject, to: END}";
    let run = run_coder_with(&mut bench.mcp(), TWO_GATES, edges);
    decide(&bench, &page, "security@1", "reject");
    decide(&bench, &page, "lead@1", "approve");
    assert_eq!(bench.cli_json(&["show", id(&run)])["status"], "done");
    assert_refused(&bench, &run, "turned it down at security@1");
}

#[test]
fn a_change_waits_for_a_later_gate_and_cancelling_does_not_get_round_it() {
    let held = Gate::default();
    let reply = held.clone();
    let bench = Bench::new(move |seen| seen.done().held_by(&reply));
    bench.write("project/a.txt", "one\n");
    bench.agent_does(EDITS);
    let (_server, page) = bench.approvals();
    let nodes = format!("{TWO_GATES}\n  - {{id: scan, type: llm, prompt: scan}}");
    let edges = "{from: code, to: lead}, {from: lead, to: scan}, {from: scan, to: security}";

    let cancelled = run_coder_with(&mut bench.mcp(), &nodes, edges);
    page.accepts(&cancelled["gates"][0], "approve", "");
    assert_refused(&bench, &cancelled, "`security` has yet to see it");
    bench.cli(&["cancel", id(&cancelled)]);
    assert_refused(&bench, &cancelled, "`security` has yet to see it");

    held.open();
    let run = run_coder_with(&mut bench.mcp(), &nodes, edges);
    decide(&bench, &page, "lead@1", "approve");
    assert_refused(&bench, &run, "security@1 has not been decided");
    decide(&bench, &page, "security@1", "approve");
    assert_eq!(bench.cli_json(&["apply", id(&run)])["applied"], true);
}

#[test]
fn a_gate_in_a_sub_workflow_counts_and_one_that_the_run_went_round_does_not() {
    let bench = with_agent(EDITS);
    let audit = "name: audit\ninputs: {patch: {}}\nedges: [{from: brief, to: sign}]\nnodes:
  - {id: brief, type: human, prompt: Ready?, consumes: [task]}
  - {id: sign, type: human, prompt: Safe?, consumes: [patch]}";
    bench.write("workflows/audit.yaml", audit);
    let (_server, page) = bench.approvals();
    let nodes = format!("{TWO_GATES}\n  - {{id: audit, type: workflow, workflow: audit, with: {{patch: code.diff}}}}");
    let edges =
        "{from: code, to: lead}, {from: lead, when: approve, to: audit}, {from: lead, when: reject, to: security}";
    let run = run_coder_with(&mut bench.mcp(), &nodes, edges);
    decide(&bench, &page, "lead@1", "approve");
    assert_refused(&bench, &run, "`audit/sign` has yet to see it");
    decide(&bench, &page, "audit@1/brief@1", "approve");
    decide(&bench, &page, "audit@1/sign@1", "approve");
    assert_eq!(bench.cli_json(&["apply", id(&run)])["applied"], true);
}

#[test]
fn a_request_for_changes_stands_until_the_same_gate_approves() {
    let bench = with_agent(EDITS);
    let (_server, page) = bench.approvals();
    let nodes = "  - {id: explain, type: llm, prompt: explain}\n  - {id: lead, type: human, prompt: Good?, approval_mode: routed}";
    let edges = "{from: code, to: explain}, {from: explain, to: lead}, {from: lead, when: __changes__, to: explain}";
    let run = run_coder_with(&mut bench.mcp(), nodes, edges);
    decide(&bench, &page, "lead@1", "request_changes");
    assert_refused(&bench, &run, "turned it down at lead@1");
    decide(&bench, &page, "lead@2", "approve");
    assert_eq!(bench.cli_json(&["apply", id(&run)])["applied"], true);
}

#[test]
fn ctrl_c_lets_an_apply_finish_and_what_a_killed_one_left_is_removed() {
    let bench = with_agent("mkdir new; for n in $(seq 400); do echo $n > new/$n.txt; done; say");
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run(GATED_CODER);
    page.accepts(&run["gates"][0], "approve", "");
    let staging = || {
        let names = std::fs::read_dir(bench.path("project")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().starts_with(".atlas-apply-")).count()
    };
    bench.write("project/.atlas-apply-killed/new-0", "1\n");
    let mut applying = bench.spawn(&["apply", id(&run)]);
    wait_until("it has begun to write", || staging() == 2 || applying.has_exited());
    if !applying.has_exited() {
        applying.signal("INT");
    }
    assert_eq!(applying.finish().code, 0);
    assert_eq!((files_under(&bench.path("project/new")).len(), staging()), (400, 0));
}
