//! Several agents change the same file, and a person picks one change.

use crate::agents::with_agent;
use crate::support::*;

pub const RIVALS: &str = r#"
name: Fix the rounding of invoice totals
nodes:
  - {id: careful, type: coding_agent, prompt: careful, workdir: project}
  - {id: hasty, type: coding_agent, prompt: hasty, workdir: project}
  - {id: test-careful, type: command, workdir_from: careful, run: [sh, check.sh]}
  - {id: test-hasty, type: command, workdir_from: hasty, run: [sh, check.sh]}
  - {id: choose, type: human, prompt: Which change goes in?}
edges:
  - {from: careful, to: test-careful}
  - {from: hasty, to: test-hasty}
  - {from: test-careful, when: __default__, to: choose}
  - {from: test-hasty, when: __default__, to: choose}
guards: {max_cost_usd: 2}
"#;

/// Each agent writes its prompt's first word, and the project's test wants `careful`.
pub fn prepare_rivals(bench: &Bench) {
    bench.write("project/a.txt", "one\n");
    bench.write(
        "project/check.sh",
        r"grep -q careful a.txt && echo '3 passed' || { printf 'test_total \033[31mFAILED\033[0m\nexpected 10.05, got 10.04\n'; exit 1; }",
    );
    bench.agent_does(
        r#"echo "$prompt" | grep -o 'careful\|hasty' | head -1 > a.txt
        echo '{"type":"assistant","message":{"content":[{"type":"text","text":"I will round at the end."},{"type":"tool_use","name":"Edit","input":{"file_path":"a.txt"}}]}}'
        echo '{"type":"user","message":{"content":[{"type":"tool_result","content":"The file was updated."}]}}'
        say"#,
    );
}

#[test]
fn an_approval_must_pick_one_and_only_that_one_can_be_applied() {
    let bench = with_agent("");
    prepare_rivals(&bench);
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run(RIVALS);
    let gate = &run["gates"][0];
    let dossier = page.dossier(gate);
    assert_eq!(pluck(&dossier["rivals"], "checks"), json!([[["test-careful", true]], [["test-hasty", false]]]));
    assert_has(&dossier["graph_svg"], "node failed");
    assert_has(pluck(&dossier["materials"], "html"), r"test_total FAILED\nexpected 10.05");
    for pick in [Value::Null, json!("choose")] {
        assert_has(&page.send(gate, json!({"decision": "approve", "pick": pick})).json()["next"], "careful, hasty");
    }
    assert_eq!(page.send(gate, json!({"decision": "approve", "pick": "careful"})).status, 200);
    let done = mcp.wait(&run);
    assert_eq!(
        (&done["approved_changes"], &done["node_details"]["choose"]["pick"]),
        (&json!(["careful"]), &json!("careful"))
    );
    assert_has(&bench.cli_json(&["apply", id(&run), "--node", "hasty"])["error"], "picked another");
    assert_eq!(bench.cli(&["apply", id(&run)]).code, 0);
    assert_eq!(bench.read("project/a.txt"), "careful\n");
}

#[test]
fn changes_to_different_files_need_no_pick() {
    let bench = with_agent("");
    prepare_rivals(&bench);
    bench.agent_does(r#"echo x > "$(echo "$prompt" | grep -o 'careful\|hasty' | head -1)"; say"#);
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run(RIVALS);
    page.accepts(&run["gates"][0], "approve", "");
    assert_eq!(mcp.wait(&run)["approved_changes"].as_array().unwrap().len(), 2);
}

#[test]
fn a_gate_says_what_another_has_made_of_the_same_diff() {
    let bench = with_agent("echo two > a.txt; say");
    let gates = "  - {id: lead, type: human, prompt: Good?}\n  - {id: safety, type: human, prompt: Safe?}";
    let edges = "{from: code, to: lead}, {from: code, to: safety}, {from: safety, when: approve, to: END}, {from: safety, when: reject, to: END}";
    let run = bench.mcp().run(&format!("{}{gates}\nedges: [{edges}]", crate::agents::coder("")));
    let (_server, page) = bench.approvals();
    page.accepts(&run["gates"][1], "reject", "It logs the password");
    assert_eq!(
        pluck(&page.dossier(&run["gates"][0])["standing"]["other_answers"], "comment"),
        json!(["It logs the password"])
    );
    page.accepts(&run["gates"][0], "approve", "");
    let shown = bench.cli(&["show", id(&run), "--wait"]);
    assert_has(shown.stdout + &shown.stderr, "safety@1: rejected by a person, who said “It logs the password”");
}

#[test]
fn a_later_gate_does_not_reopen_the_contest() {
    let bench = with_agent("");
    prepare_rivals(&bench);
    let yaml = RIVALS.replace(
        "edges:\n",
        "  - {id: confirm, type: human, prompt: Sure?}\nedges:\n  - {from: choose, to: confirm}\n",
    );
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.run(&yaml);
    assert_eq!(page.send(&run["gates"][0], json!({"decision": "approve", "pick": "careful"})).status, 200);
    wait_until("the second gate opens", || page.gates().len() == 1);
    page.accepts(&page.gates()[0], "approve", "");
    let done = mcp.wait(&run);
    assert_eq!(done["approved_changes"], json!(["careful"]));
    assert!(!done["warnings"].to_string().contains("failed"), "{}", done["warnings"]);
}
