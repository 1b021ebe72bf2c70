//! Many gates at once: telling them apart, and what each answer will do.

use crate::forms::{REPLY, replies};
use crate::support::*;

#[test]
fn gates_are_named_by_their_items_and_listed_by_item_whichever_came_first() {
    let bench = Bench::new(|seen| seen.done().after_ms(if seen.body.to_string().contains("a.txt") { 300 } else { 0 }));
    bench.write("workflows/reply.yaml", REPLY);
    for name in ["a", "b", "c"] {
        bench.write(&format!("in/{name}.txt"), format!("Ticket {name}"));
    }
    bench.write("w.yaml", replies(0).replace("inputs: {tickets: {}}\n", ""));
    let printed = bench.cli(&["run", "w.yaml", "t", "--attach", "tickets=in"]).stderr;
    assert!(
        ["(a.txt) needs a person", "(c.txt) needs a person"].iter().all(|line| printed.contains(line)),
        "{printed}"
    );
    bench.mcp().ok("run_workflow", json!({"yaml": crate::gates::GATED, "task": "## Check the\nrelease notes"}));

    let (_server, page) = bench.approvals();
    let gates = page.gates();
    assert_eq!(pluck(&json!(gates), "subject"), json!(["a.txt", "b.txt", "c.txt", "Check the release notes"]));
    let dossier = page.dossier(&gates[1]);
    assert_has(pluck(&dossier["materials"], "html"), "Ticket b");
    assert_eq!(dossier["standing"]["next_gate_id"], gates[2]["gate_id"]);
    assert_eq!(page.dossier(&gates[2])["standing"]["next_gate_id"], gates[0]["gate_id"]);
}

#[test]
fn each_button_says_what_will_really_happen() {
    let bench = Bench::echo();
    bench.write("workflows/reply.yaml", REPLY);
    let yaml = replies(2) + "  - {id: digest, type: llm, prompt: digest}\nedges: [{from: each, to: digest}]";
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals_as("Reviewer"));
    let run = mcp.run_until_paused(&yaml, json!({"tickets": ["p", "q", "r", "s"]}));
    let gates = page.gates();
    let effects = |gate: &Value| page.dossier(gate)["standing"]["effects"].clone();
    assert_eq!(effects(&gates[0])["approve"], json!({"kind": "ends_part", "is_item": true, "then": ["digest"]}));
    for (gate, spare) in gates.iter().zip([1, 0]) {
        assert_eq!(effects(gate)["reject"], json!({"kind": "drops_item", "spare": spare, "outer": null}));
        page.accepts(gate, "reject", "too blunt");
    }
    assert_eq!(effects(&gates[2])["reject"], json!({"kind": "fails_run", "failures_max": 2}));
    assert_has(&mcp.wait(&run)["warnings"], "rejected by Reviewer, who said “too blunt”");
    page.accepts(&gates[2], "reject", "no");
    assert_eq!(mcp.wait(&run)["failed_code"], "human_rejected");
    assert_eq!(page.dossier(&gates[2])["standing"]["is_rejected"], true);
}

#[test]
fn a_run_whose_server_stopped_during_rework_is_listed_as_needing_to_be_resumed() {
    let bench = Bench::new(|seen| if seen.body.to_string().contains("shorter") { Reply::never() } else { seen.done() });
    bench.write("workflows/reply.yaml", REPLY);
    let run = bench.mcp().run_with(&replies(0), json!({"tickets": ["p"]}));
    let (server, page) = bench.approvals();
    let unfinished = |page: &Page| page.request("gates", None).json()["runs"].clone();
    assert_eq!(unfinished(&page), json!([]));
    page.accepts(&run["gates"][0], "request_changes", "shorter");
    wait_until("the rework has begun", || bench.vendor.seen().len() == 2);
    assert_eq!(pluck(&unfinished(&page), "needs_resuming"), json!([false]));
    drop(server);

    let (_server, page) = bench.approvals();
    assert_eq!(
        unfinished(&page),
        json!([{"run_id": id(&run), "graph": "Replies to customers", "needs_resuming": true}])
    );
}

#[test]
fn a_button_names_the_join_that_it_would_start_and_not_one_that_still_waits() {
    let bench = Bench::echo();
    let nodes = "name: j\nnodes:\n  - {id: lead, type: human, prompt: q}\n  - {id: legal, type: human, prompt: q}\n  \
        - {id: publish, type: llm, prompt: publish}\n  - {id: note, type: llm, prompt: note}\n";
    let edges = "edges: [{from: lead, to: publish}, {from: legal, when: approve, to: publish}, {from: legal, when: reject, to: note}]";
    let (run, (_server, page)) = (bench.mcp().run(&[nodes, edges].concat()), bench.approvals());
    let effects = |gate: usize| page.dossier(&run["gates"][gate])["standing"]["effects"].clone();
    assert_eq!(effects(0)["approve"], json!({"kind": "allows", "nodes": ["publish"]}));
    page.accepts(&run["gates"][0], "approve", "");
    let promised = effects(1)["reject"]["nodes"].clone();
    page.accepts(&run["gates"][1], "reject", "no");
    bench.mcp().wait(&run);
    let started = bench.vendor.tags();
    assert!(
        started.len() == 2 && started.iter().all(|node| promised.as_array().unwrap().contains(&json!(node))),
        "{promised}"
    );
}

#[test]
fn a_rejection_that_takes_a_whole_outer_item_with_it_says_so() {
    let bench = Bench::echo();
    bench.write("workflows/reply.yaml", REPLY);
    bench.write("workflows/thread.yaml", replies(0));
    let yaml = "name: n\ninputs: {threads: {}}\nnodes: [{id: all, type: workflow, workflow: thread, with: {tickets: item}, for_each: {over: threads, max_failures: 1}}]";
    let run = bench.mcp().run_until_paused(yaml, json!({"threads": [["a1", "a2"], ["b1"]]}));
    let (_server, page) = bench.approvals();
    let effects = &page.dossier(&run["gates"][0])["standing"]["effects"];
    assert_eq!(effects["reject"], json!({"kind": "drops_item", "spare": 0, "outer": "a1 · a2"}));
}
