//! `human` nodes: pausing, deciding, evidence and rework.

use crate::support::*;

pub const GATED: &str = "
name: gated
nodes:
  - {id: a, type: llm, prompt: a}
  - {id: gate, type: human, prompt: Ship it?}
  - {id: b, type: llm, prompt: b, consumes: [gate.output]}
edges: [{from: a, to: gate}, {from: gate, to: b}]
";

const TWO_GATES: &str = "
name: two
nodes:
  - {id: left, type: human, prompt: Left?}
  - {id: right, type: human, prompt: Right?}
  - {id: l, type: llm, prompt: l, consumes: [left.output]}
  - {id: r, type: llm, prompt: r, consumes: [right.output]}
edges: [{from: left, to: l}, {from: right, when: approve, to: END}, {from: right, when: reject, to: r}]
";

const REWORK: &str = "
name: rework
entry: author
nodes:
  - {id: author, type: llm, prompt: author}
  - {id: check, type: llm, prompt: check, consumes: [author.output], output_schema: {required: [verdict]}}
  - {id: gate, type: human, prompt: Good?, approval_mode: routed, consumes: [author.output, check.output], consumes_optional: [gate.changes]}
  - {id: ship, type: llm, prompt: ship}
edges:
  - {from: author, to: check}
  - {from: check, when: redo, to: author}
  - {from: check, when: pass, to: gate}
  - {from: gate, when: __changes__, to: author}
  - {from: gate, to: ship}
guards: {max_iterations: 2}
";

fn gate_of<'a>(gates: &'a [Value], node: &str) -> &'a Value {
    gates.iter().find(|gate| gate["node"] == node).unwrap()
}

#[test]
fn a_run_pauses_outlives_its_editor_and_is_carried_on_by_whoever_takes_the_decision() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", json!({"yaml": GATED, "task": "t", "persist_as": "kept"}));
    assert_eq!(
        (&run["status"], &run["node_details"]["gate"]["status"], &run["persisted"]["saved"]),
        (&json!("paused"), &json!("waiting"), &json!(true))
    );
    assert_eq!(http(text(&run["approval_url"]), &[], None).status, 200);
    assert_has(&run["next"], text(&run["approval_url"]));
    assert_has(&mcp.err("resume_run", json!({"run_id": run["run_id"]}))["next"], "atlas approvals");
    assert_eq!(
        mcp.ok("run_workflow", json!({"yaml": GATED, "task": "t", "persist_as": "kept"}))["run_id"],
        run["run_id"]
    );
    drop(mcp);
    #[cfg(target_os = "linux")]
    wait_until("no process is left", || crate::lifecycle::workers(&bench) == 0);

    let (_server, page) = bench.approvals();
    assert_eq!(json!(page.gates()), run["gates"]);
    assert_eq!(pluck(&page.dossier(&run["gates"][0])["materials"], "name"), json!(["task", "a.output"]));
    page.accepts(&run["gates"][0], "approve", " 可以 ");
    let done = bench.cli_json(&["show", id(&run), "--wait"]);
    assert_eq!(
        (&done["status"], &done["node_details"]["gate"]["model_used"], page.gates()),
        (&json!("done"), &json!("human"), vec![])
    );
    assert_has(&bench.vendor.prompts("b")[0], r#"{"decision":"approve","comment":"可以"}"#);
    let decided = &bench.events_of(id(&run), "gate_decided")[0];
    assert_eq!(
        (&decided["evidence_sha256"], &decided["channel"]["server"]),
        (&run["gates"][0]["evidence_sha256"], &json!("atlas approvals"))
    );
    bench.assert_verified(id(&run));

    let again = bench.cli(&["run", "--reuse-from", id(&run)]);
    assert_eq!(
        (again.code, again.stdout.as_str(), bench.vendor.tags().concat()),
        (3, "", "ab".to_owned()),
        "a person is asked again"
    );
    assert_has(again.stderr, "atlas approvals");
}

#[test]
fn two_open_gates_each_get_their_own_answer_across_a_restart() {
    let bench = Bench::echo();
    let run = bench.mcp().run(TWO_GATES);
    let (server, page) = bench.approvals();
    let gates = page.gates();
    let (left, right) = (gate_of(&gates, "left"), gate_of(&gates, "right"));
    let mut crossed = left.clone();
    crossed["evidence_sha256"] = right["evidence_sha256"].clone();
    assert_eq!(page.decide(&crossed, "approve", "").status, 409);
    assert_eq!(page.request(&format!("runs/{}/approve", id(&run)), Some(&json!({"decision": "approve"}))).status, 400);
    page.accepts(right, "reject", "not right");
    assert_eq!(pluck(&bench.mcp().wait(&run)["gates"], "node"), json!(["left"]));
    drop(server);

    let (_server, link) = bench.approvals_link(|_| {});
    page.at(&link).accepts(left, "approve", "left is fine");
    assert_eq!(bench.mcp().wait(&run)["status"], "done");
    assert_has(&bench.vendor.prompts("l")[0], r#""approve","comment":"left is fine""#);
    assert_has(&bench.vendor.prompts("r")[0], r#""reject","comment":"not right""#);
}

#[test]
fn a_rejection_needs_a_reason_fails_the_run_and_withdraws_the_other_gates() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let (run, (_server, page)) = (mcp.run(TWO_GATES), bench.approvals());
    let gates = page.gates();
    let left = gate_of(&gates, "left");
    let too_long = "x".repeat(10_001);
    for (decision, comment) in
        [("reject", " \n"), ("request_changes", "it is not routed"), ("maybe", "x"), ("approve", &too_long)]
    {
        assert_eq!(page.decide(left, decision, comment).status, 400, "{decision}");
    }
    page.accepts(left, "reject", "too risky");
    let failed = mcp.wait(&run);
    assert_eq!(
        (&failed["failed_error"], &failed["node_details"]["right"]["status"]),
        (&json!("human_rejected: too risky"), &json!("withdrawn"))
    );
    assert_eq!(
        (page.decide(gate_of(&gates, "right"), "approve", "").status, page.gates(), bench.vendor.tags()),
        (409, vec![], vec![])
    );
}

#[test]
fn a_gate_holds_only_its_own_branch_and_another_process_can_decide_it_mid_run() {
    let hold = Gate::default();
    let shared = hold.clone();
    let bench = Bench::new(move |seen| if seen.tag == "slow" { seen.done().held_by(&shared) } else { seen.done() });
    let mut mcp = bench.mcp();
    let run = mcp.run(&GATED.replace("nodes:", "nodes:\n  - {id: slow, type: llm, prompt: slow}"));
    assert_eq!((&run["status"], pluck(&run["gates"], "node")), (&json!("running"), json!(["gate"])));
    let (_server, page) = bench.approvals();
    page.accepts(&run["gates"][0], "approve", "");
    bench.vendor.wait_for("b");
    hold.open();
    assert_eq!(
        (&mcp.wait(&run)["status"], bench.vendor.tags().len(), bench.events_of(id(&run), "run_resumed")),
        (&json!("done"), 3, vec![])
    );
}

#[test]
fn rework_runs_the_checks_again_restarts_the_counts_and_refuses_the_old_digest() {
    // Every round uses up both of its iterations, and ends on the same bytes.
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "check" => Reply::text(json!({"verdict": if seen.nth % 2 == 0 { "redo" } else { "pass" }})),
        _ => seen.done(),
    });
    let run = bench.mcp().run(REWORK);
    let mut gates = vec![run["gates"][0].clone()];
    for comment in ["shorter", "plainer"] {
        let (_server, page) = bench.approvals();
        page.accepts(gates.last().unwrap(), "request_changes", comment);
        gates.push(bench.mcp().wait(&run)["gates"][0].clone());
    }
    let prompts = bench.vendor.prompts("author");
    assert_eq!((prompts.len(), bench.vendor.prompts("check").len()), (6, 6));
    assert!(
        prompts[2].contains("shorter") && prompts[4].contains("plainer") && !prompts[4].contains("shorter"),
        "{prompts:#?}"
    );

    let (_server, page) = bench.approvals();
    let mut stale = gates[2].clone();
    stale["evidence_sha256"] = gates[1]["evidence_sha256"].clone();
    assert_eq!([&gates[0], &gates[1], &stale].map(|gate| page.decide(gate, "approve", "").status), [409; 3]);
    let dossier = page.dossier(&gates[2]);
    assert_eq!(
        (pluck(&dossier["materials"], "is_earlier"), pluck(&dossier["history"], "comment")),
        (json!([false, false, true]), json!(["shorter", "plainer"]))
    );
    assert_eq!(
        (&dossier["approve_starts"], &dossier["changes_start"], &dossier["reject_starts"]),
        (&json!(["ship"]), &json!(["author"]), &Value::Null)
    );
    page.accepts(&gates[2], "approve", "");
    assert_eq!(bench.mcp().wait(&run)["outputs"]["ship"]["text"], "ship done");
    bench.assert_verified(id(&run));
}

#[test]
fn a_reviser_on_the_way_back_is_given_the_comment_and_a_rework_loop_is_quoted_once() {
    let yaml = "
name: reviser
nodes:
  - {id: a, type: llm, prompt: a}
  - {id: gate, type: human, prompt: Good?, approval_mode: routed}
  - {id: fix, type: llm, prompt: fix}
edges:
  - {from: a, to: gate}
  - {from: gate, when: __changes__, to: fix}
  - {from: fix, to: gate}
  - {from: fix, when: __exhausted__, to: END}
  - {from: gate, to: END}
guards: {max_iterations: 1}";
    let bench = Bench::echo();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let quote = &mcp.dry_run(&yaml.replace("iterations: 1", "iterations: 9"))["quote"];
    assert_eq!((&quote["expected_calls"], &quote["worst_case_calls"]), (&json!(1.0), &json!(2)));
    let run = mcp.run(yaml);
    page.accepts(&run["gates"][0], "request_changes", "in French");
    let again = mcp.wait(&run);
    assert_has(&bench.vendor.prompts("fix")[0], "in French");
    assert_has(mcp.read(&again, "gate.input"), "fix.output (from an earlier pass) =====\nfix done");
}

#[test]
fn a_tampered_artifact_blocks_every_decision_until_it_is_restored() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let (run, (_server, page)) = (mcp.run(GATED), bench.approvals());
    let gate = &run["gates"][0];
    for name in ["task", "a.output", "gate.input"] {
        let path = text(&mcp.ok("read_artifact", json!({"run_id": run["run_id"], "name": name}))["path"]).to_owned();
        let original = std::fs::read(&path).unwrap();
        std::fs::write(&path, "something else").unwrap();
        for refused in [page.decide(gate, "approve", ""), page.decide(gate, "reject", "no")] {
            assert_eq!((refused.status, &refused.json()["code"]), (409, &json!("artifact_damaged")), "{name}");
        }
        let dossier = page.dossier(gate);
        assert!(dossier["damage"][0].is_string() && !dossier.to_string().contains("something else"), "{dossier}");
        std::fs::write(&path, original).unwrap();
    }
    page.accepts(gate, "approve", "");
}

#[test]
fn of_many_decisions_at_once_through_two_servers_one_is_taken() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let (_server, page) = bench.approvals();
    for _ in 0..5 {
        let run = mcp.run(GATED);
        let (pages, gate) = ([page.clone(), page.at(text(&run["approval_url"]))], &run["gates"][0]);
        let mut statuses: Vec<u16> = std::thread::scope(|scope| {
            let tabs: Vec<_> = pages
                .iter()
                .cycle()
                .take(8)
                .map(|page| scope.spawn(|| page.decide(gate, "approve", "").status))
                .collect();
            tabs.into_iter().map(|tab| tab.join().unwrap()).collect()
        });
        statuses.sort_unstable();
        assert_eq!(
            (statuses, &mcp.wait(&run)["status"]),
            (vec![200, 409, 409, 409, 409, 409, 409, 409], &json!("done"))
        );
    }
    assert_eq!(bench.vendor.tags().concat(), "ab".repeat(5));
}

#[test]
fn a_process_without_the_key_records_the_decision_and_goes_as_far_as_it_can() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let needs_key = mcp.run(GATED);
    let ends_at_gate = mcp.run(&GATED.replace("type: llm, prompt: b", "type: human, prompt: b"));
    bench.write("config/.env", "");
    let (_server, page) = bench.approvals();
    page.accepts(&needs_key["gates"][0], "approve", "");
    let stopped = mcp.wait(&needs_key);
    assert_eq!(
        (&stopped["status"], pluck(&stopped["blockers"], "code")),
        (&json!("interrupted"), json!(["missing_key"]))
    );
    assert_has(&page.dossier(&needs_key["gates"][0])["standing"]["troubles"], "TEST_KEY");
    for status in ["paused", "done"] {
        page.accepts(&mcp.wait(&ends_at_gate)["gates"][0], "approve", "");
        assert_eq!(mcp.wait(&ends_at_gate)["status"], status);
    }
    bench.write("config/.env", format!("TEST_KEY={KEY}"));
    assert_eq!(mcp.ok("resume_run", json!({"run_id": needs_key["run_id"]}))["status"], "done");
}

#[test]
fn time_at_a_gate_is_not_running_time_and_a_paused_run_can_be_cancelled() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let (timed, other, (_server, page)) =
        (mcp.run(&format!("{GATED}guards: {{timeout_s: 3}}")), mcp.run(GATED), bench.approvals());
    assert_eq!(mcp.ok("cancel_run", json!({"run_id": other["run_id"]}))["status"], "cancelled");
    assert_eq!(page.decide(&other["gates"][0], "approve", "").status, 409);
    std::thread::sleep(std::time::Duration::from_millis(3100));
    page.accepts(&timed["gates"][0], "approve", "");
    assert_eq!(mcp.wait(&timed)["status"], "done");
}

#[test]
fn a_crash_at_any_event_neither_skips_a_gate_nor_loses_a_decision() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let (run, (_server, page)) = (mcp.run(GATED), bench.approvals());
    page.accepts(&run["gates"][0], "approve", "");
    mcp.wait(&run);
    let (ledger, events) = (std::fs::read(bench.ledger(id(&run))).unwrap(), bench.events(id(&run)));
    let decided_at = events.iter().position(|event| event["type"] == "gate_decided").unwrap();
    for count in 1..events.len() {
        std::fs::write(bench.ledger(id(&run)), &ledger).unwrap();
        bench.cut_ledger(id(&run), count);
        bench.cli(&["resume", id(&run)]);
        let after = bench.cli_json(&["show", id(&run)]);
        let (status, gates) =
            if count > decided_at { ("done", json!([])) } else { ("paused", pluck(&run["gates"], "evidence_sha256")) };
        assert_eq!(
            (&after["status"], pluck(&after["gates"], "evidence_sha256")),
            (&json!(status), gates),
            "cut at {count}"
        );
    }
}

#[test]
fn the_page_says_what_an_answer_would_really_do_and_which_material_is_new() {
    let bench = Bench::echo();
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let second_pass = || {
        wait_until("the gate opens again", || page.gates().last().is_some_and(|gate| gate["pass"] == 2));
        page.dossier(&page.gates().pop().unwrap())
    };
    let nodes = "name: n\nentry: a\nguards: {max_iterations: 2}\nnodes:\n  - {id: a, type: llm, prompt: a}\n  - {id: b, type: llm, prompt: b}\n";
    let routed = "type: human, prompt: q, approval_mode: routed";

    let run = mcp.run(&format!("{nodes}  - {{id: g, type: human, prompt: q}}\nedges: [{{from: a, to: g}}, {{from: g, when: reject, to: a}}, {{from: g, when: approve, to: b}}]"));
    assert_eq!(page.dossier(&run["gates"][0])["reject_starts"], json!(["a"]));
    page.accepts(&run["gates"][0], "reject", "again");
    assert_eq!(second_pass()["reject_starts"], Value::Null, "a third pass would fail the run");
    mcp.ok("cancel_run", json!({"run_id": id(&run)}));

    let run = mcp.run(&format!("{nodes}  - {{id: g, {routed}}}\nedges: [{{from: a, to: g}}, {{from: g, when: __changes__, to: b}}, {{from: b, to: g}}]"));
    page.accepts(&run["gates"][0], "request_changes", "more");
    let materials = &second_pass()["materials"];
    let marks = |name: &str| {
        materials
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["name"] == name)
            .map(|one| json!([one["is_earlier"], one["is_new"]]))
    };
    assert_eq!(json!([marks("a.output"), marks("b.output")]), json!([[true, false], [false, true]]));

    let edges =
        |gate| format!("{{from: a, to: {gate}}}, {{from: {gate}, when: __changes__, to: a}}, {{from: {gate}, to: b}}");
    let run = mcp.run(&format!(
        "{nodes}  - {{id: g, {routed}}}\n  - {{id: h, {routed}}}\nedges: [{}, {}]",
        edges("g"),
        edges("h")
    ));
    let gates = mcp.wait(&run)["gates"].clone();
    let is_sent_back = || page.dossier(&gates[1])["standing"]["is_sent_back"] == true;
    assert!(!is_sent_back());
    page.accepts(&gates[0], "request_changes", "more");
    wait_until("the other gate says so", is_sent_back);
    assert_eq!(page.dossier(&gates[1])["standing"]["effects"]["approve"]["kind"], "is_overruled");
}
