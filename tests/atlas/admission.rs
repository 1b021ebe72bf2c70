//! Who gets a slot, a permit or money, and when.

use crate::support::*;

fn numbers(count: usize) -> Value {
    json!({"xs": Vec::from_iter(0..count)})
}

#[test]
fn a_call_that_can_never_fit_the_cap_fails_without_waiting_for_others() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "each" { seen.done().held_by(&held) } else { seen.done() });
    let yaml = "
name: w
inputs: {xs: {type: array}}
nodes:
  - {id: each, type: llm, prompt: each, for_each: {over: xs, max_items: 300}, max_output_tokens: 10}
  - {id: first, type: human, prompt: Go on?}
  - {id: dear, type: llm, prompt: dear, max_output_tokens: 1000000}
edges: [{from: first, to: dear}]
guards: {max_cost_usd: 1}";
    let (mut mcp, (_server, page)) = (bench.mcp(), bench.approvals());
    let run = mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "inputs": numbers(300), "wait": false}));
    wait_until("every slot is taken", || bench.vendor.prompts("each").len() >= 16);
    wait_until("the gate is open", || !page.gates().is_empty());
    page.accepts(&page.gates()[0], "approve", "");
    let has_failed = || bench.events_of(id(&run), "step_finished").iter().any(|event| event["step"] == "dear@1");
    wait_until("it fails while every slot is taken", has_failed);
    gate.open();
    let run = mcp.wait(&run);
    assert_eq!((text(&run["failed_code"]), text(&run["failed_node"])), ("budget_exceeded", "dear"));
    assert!(bench.vendor.prompts("each").len() <= 16);
}

#[test]
fn items_that_wait_for_one_providers_permit_leave_the_slots_to_another() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "each" { seen.done().held_by(&held) } else { seen.done() });
    let provider =
        |id, limit| json!({"id": id, "models": ["*"], "openaiBaseUrl": bench.vendor.url, "maxConcurrency": limit});
    bench.configure("providers.json", json!({"providers": [provider("A", 1), provider("B", 8)]}));
    let yaml = "
name: w
inputs: {xs: {type: array}}
nodes:
  - {id: each, type: llm, prompt: each, for_each: {over: xs}}
  - {id: a, type: llm, prompt: a, model: 'B:m'}
  - {id: b, type: llm, prompt: b, model: 'B:m'}
edges: [{from: a, to: b}]";
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "inputs": numbers(30), "wait": false}));
    bench.vendor.wait_for("b");
    assert!(bench.vendor.prompts("each").len() <= 1);
    gate.open();
    assert_eq!(mcp.wait(&run)["status"], "done");
}

#[test]
#[cfg(unix)]
fn parallel_subscription_agents_are_each_told_what_they_reserved() {
    let spend_it_all = r#"for a; do case $a in --max-budget-usd=*) usd=${a#*=};; esac; done; echo "$usd" > a.txt; sleep 0.2
say ",\"total_cost_usd\":$usd,\"modelUsage\":{\"m\":{\"inputTokens\":10,\"outputTokens\":5,\"costUSD\":$usd}}""#;
    let bench = crate::agents::with_agent(spend_it_all);
    bench.configure("providers.json", json!({"providers": [{"id": "Claude", "command": bench.path("bin/agent")}]}));
    let yaml = crate::agents::coder("model: 'Claude:sonnet', for_each: {over: xs}") + "inputs: {xs: {type: array}}";
    let run =
        bench.mcp().ok("run_workflow", json!({"yaml": yaml, "task": "t", "inputs": numbers(5), "max_cost_usd": 2}));
    assert_eq!(run["totals"]["cost_usd"], 2.0, "{run:#}");
    for finished in bench.events_of(id(&run), "call_finished") {
        let started =
            bench.events_of(id(&run), "call_started").into_iter().find(|event| event["step"] == finished["step"]);
        assert_eq!(started.unwrap()["reserved_nanousd"], finished["cost"]["nanousd"]);
    }
}

#[test]
fn the_same_start_at_once_in_two_servers_is_one_run() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| seen.done().held_by(&held));
    let mut servers = [bench.mcp(), bench.mcp()];
    for round in 1..=5 {
        let arguments = json!({"yaml": single(""), "task": format!("task {round}"), "wait": false});
        let call = json!({"name": "atlas_run_workflow", "arguments": arguments});
        let asked = servers.each_mut().map(|server| server.send("tools/call", call.clone()));
        for (server, request) in servers.iter_mut().zip(asked) {
            server.response_to(request);
        }
        assert_eq!(bench.run_ids().len(), round);
    }
    gate.open();
}

#[test]
#[cfg(unix)]
fn an_agents_call_does_not_wait_for_money_behind_a_step_that_needs_the_agents_slot() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "large" { seen.done().held_by(&held) } else { seen.done() });
    bench.write("project/a.txt", "one\n");
    let (address, go_on) = (bench.path("address"), bench.path("go-on"));
    bench.agent_does(&format!(
        "echo $ANTHROPIC_BASE_URL $ANTHROPIC_API_KEY > {0}.new; mv {0}.new {0}; until [ -e {1} ]; do sleep 0.05; done; echo two > a.txt; say",
        address.display(),
        go_on.display()
    ));
    let inner = "
name: inner
nodes:
  - {id: waits, type: llm, prompt: waits, max_output_tokens: 200000}
  - {id: code, type: coding_agent, prompt: code, workdir: project, max_output_tokens: 200000}
guards: {max_parallelism: 1}";
    let outer = "
name: outer
nodes:
  - {id: large, type: llm, prompt: large, max_output_tokens: 450000}
  - {id: first, type: llm, prompt: first, max_output_tokens: 10}
  - {id: both, type: workflow, workflow: inner}
edges: [{from: first, to: both}]
guards: {max_cost_usd: 1}";
    bench.write("workflows/inner.yaml", inner);
    bench.write("w.yaml", outer);
    let run = bench.spawn(&["run", "w.yaml", "t", "--json"]);
    wait_until("the agent has the slot", || address.exists());
    let asking = std::thread::spawn(move || {
        let address = std::fs::read_to_string(address).unwrap();
        let (url, token) = address.trim().split_once(' ').unwrap();
        let body = json!({"model": "m", "max_tokens": 200_000, "stream": true, "messages": [{"role": "user", "content": "hello"}]});
        http(&format!("{url}/v1/messages"), &[("x-api-key", token)], Some(&body)).status
    });
    // Long enough for its call to find that the money is held.
    std::thread::sleep(std::time::Duration::from_millis(300));
    gate.open();
    bench.vendor.wait_for("hello");
    assert_eq!(asking.join().unwrap(), 200);
    bench.write("go-on", "");
    assert_eq!(run.finish().json()["status"], "done");
}
