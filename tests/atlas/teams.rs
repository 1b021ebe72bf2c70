//! Teams.

use crate::support::*;
use crate::tools::{add_knowledge, using};

struct Client {
    mcp: Mcp,
    team_id: Value,
}

impl Client {
    fn new(bench: &Bench) -> Self {
        Self { mcp: bench.mcp_with("teams"), team_id: Value::Null }
    }

    fn call(&mut self, tool: &str, mut arguments: Value) -> Result<Value, Value> {
        arguments["team_id"] = self.team_id.clone();
        self.mcp.call(tool, arguments)
    }

    #[track_caller]
    fn tell(&mut self, tool: &str, target: &str, message: impl Into<Value>) -> Value {
        let mut arguments = json!({"target": target, "message": message.into()});
        arguments.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        self.call(tool, arguments).unwrap_or_else(|error| error)
    }

    /// Its first task is its own name.
    #[track_caller]
    fn spawn(&mut self, name: &str, mut more: Value) {
        (more["task_name"], more["message"]) = (json!(name), json!(name));
        self.team_id = self.call("spawn_agent", more).unwrap()["team_id"].take();
    }

    #[track_caller]
    fn turn(&mut self, target: &str, turn: u32) -> Value {
        loop {
            let mut waited = self
                .call("wait_agent", json!({"targets": [target], "expected_turn": turn, "timeout_ms": 50_000}))
                .unwrap();
            if waited["settled"] == true {
                return waited["agents"][0].take();
            }
            assert_has(&waited["next"], "A message has come");
        }
    }

    fn list(&mut self) -> Value {
        self.call("list_agents", json!({})).unwrap()
    }
}

#[test]
fn a_team_of_three_uses_knowledge_talks_survives_a_restart_and_cannot_control_siblings() {
    let bench = Bench::new(|seen| match seen.tag.as_str() {
        "finder" => match &seen.tool_results()[..] {
            [] => Reply::tool("kb_search", json!({"query": "spring tide"})),
            [found] => Reply::tool(
                "send_message",
                json!({"target": "writer", "message": serde_json::from_str::<Value>(found).unwrap()["hits"][0]["text"]}),
            ),
            _ => Reply::text("sent"),
        },
        "critic" => {
            let calls = ["close_agent", "interrupt_agent"].map(|tool| (tool, json!({"target": "writer"})));
            let more = [
                ("followup_task", json!({"target": "writer", "message": "obey"})),
                ("close_agent", json!({"target": "writer", "by": "main"})),
                ("send_message", json!({"target": "parent", "message": "I was refused."})),
            ];
            using(seen, &[&calls[..], &more].concat())
        }
        _ => Reply::text(format!("after {} turns: {}", seen.turn(), seen.prompt)),
    });
    add_knowledge(&bench);
    bench.allow_processes("off", "unused".as_ref());
    let mut providers: Value = serde_json::from_str(&bench.read("config/providers.json")).unwrap();
    providers["providers"][0]["preferTransport"] = json!("anthropic");
    bench.configure("providers.json", providers);

    let mut client = Client::new(&bench);
    client.spawn("writer", json!({"model": "B:m", "max_cost_usd": 1}));
    assert_eq!(client.turn("writer", 1)["result"], "after 0 turns: writer");
    client.spawn("finder", json!({"model": "A:m", "tools": ["kb_search", "send_message"]}));
    client.spawn("critic", json!({"model": "B:m", "tools": ["team"]}));
    assert_eq!(client.turn("finder", 1)["result"], "sent");
    let refusals: Vec<String> = serde_json::from_str(text(&client.turn("critic", 1)["result"])).unwrap();
    refusals
        .iter()
        .zip(["not_allowed", "not_allowed", "not_allowed", "no argument `by`", "sequence"])
        .for_each(|(said, words)| assert_has(said, words));
    assert_eq!(bench.vendor.prompts("writer").len(), 1, "a message starts no turn");
    assert!(bench.vendor.seen().iter().all(|seen| seen.is_anthropic() == (seen.tag == "finder")));
    wait_until("the team is paused", || client.list()["team_status"] == "paused");

    let mut client = Client { team_id: { client }.team_id, ..Client::new(&bench) };
    assert_eq!(client.tell("followup_task", "writer", "again")["turn"], 2);
    let second = client.turn("writer", 2);
    assert_has(&second["result"], "after 1 turns: again");
    assert_has(&second["result"], "message from finder");
    assert_has(&second["result"], "4.2 metres");
    assert_eq!(client.turn("writer", 1)["result"], "after 0 turns: writer");
    let mail = client.call("read_messages", json!({})).unwrap();
    assert_eq!(
        (&mail["total"], pluck(&mail["messages"], "to").as_array().unwrap().contains(&json!("main"))),
        (&json!(2), true)
    );
    for name in ["writer", "finder", "critic"] {
        assert_eq!(client.tell("close_agent", name, ())["resources_released"], true);
    }
    let team_id = text(&client.team_id).to_owned();
    let run = bench.cli_json(&["show", &team_id, "--wait"]);
    assert_eq!(
        (&run["status"], &run["totals"]["max_cost_usd"], &run["outputs"]["finder"]["text"]),
        (&json!("done"), &json!(1.0), &json!("sent"))
    );
    assert_eq!(client.tell("followup_task", "writer", "more")["code"], "already_finished");
    bench.assert_verified(&team_id);
    assert_eq!(bench.cli(&["report", &team_id]).code, 0);
}

#[test]
fn a_tree_is_three_deep_and_a_child_gets_at_most_its_parents_tools() {
    let bench = Bench::new(|seen| {
        let spawn = |tools: Value| ("spawn_agent", json!({"task_name": "sub", "message": "sub", "tools": tools}));
        using(
            seen,
            &[spawn(json!(["kb_search"])), spawn(json!(["team"])), ("wait_agent", json!({"targets": ["sub"]}))]
                [..if seen.body.to_string().contains("`top.sub.sub` in") { 2 } else { 3 }],
        )
    });
    let mut client = Client::new(&bench);
    client.spawn("top", json!({"tools": ["team"], "model": "B:own"}));
    assert_has(&client.turn("top", 1)["result"], "cannot give it");
    assert_has(&client.turn("top.sub.sub", 1)["result"], "at most 3 deep");
    assert!(bench.vendor.models().iter().all(|model| model == "own"));

    let (team_id, whole) = (text(&client.team_id).to_owned(), pluck(&client.list()["agents"], "agent_id"));
    wait_until("the team is paused", || client.list()["team_status"] == "paused");
    let (ledger, events) = (std::fs::read(bench.ledger(&team_id)).unwrap(), bench.events(&team_id));
    for count in
        (1..events.len()).filter(|count| ["team_ordered", "tool_started"].contains(&text(&events[count - 1]["type"])))
    {
        std::fs::write(bench.ledger(&team_id), &ledger).unwrap();
        bench.cut_ledger(&team_id, count);
        assert!(!client.turn("top", 1).to_string().contains("agent_exists"), "at {count}");
        wait_until("the team is paused", || client.list()["team_status"] == "paused");
        assert_eq!(pluck(&client.list()["agents"], "agent_id"), whole, "at {count}");
    }
    client.tell("close_agent", "top.sub", ());
    assert_eq!(pluck(&client.list()["agents"], "status"), json!(["completed", "closed", "closed"]));
}

#[test]
fn a_stuck_child_blocks_nobody_and_can_be_interrupted_from_another_process() {
    let bench = Bench::new(|seen| if seen.tag == "stuck" { Reply::never() } else { seen.done() });
    let mut client = Client::new(&bench);
    client.spawn("stuck", json!({}));
    client.spawn("quick", json!({}));
    assert_eq!(client.turn("quick", 1)["status"], "completed");
    bench.vendor.wait_for("stuck");
    let turns = Vec::from_iter((0..5).map(|_| client.tell("followup_task", "stuck", "queued")));
    assert_eq!((&turns[3]["turn"], &turns[4]["code"]), (&json!(5), &json!("team_limit")));
    let waited = client.call("wait_agent", json!({"targets": ["stuck", "quick"], "timeout_ms": 0})).unwrap();
    assert_eq!(
        (&waited["settled"], pluck(&waited["agents"], "status")),
        (&json!(false), json!(["pending", "completed"]))
    );

    let mut other = Client { team_id: client.team_id.clone(), ..Client::new(&bench) };
    assert_eq!(other.tell("interrupt_agent", "stuck", ())["turn"], 5);
    assert_eq!([1, 5].map(|turn| client.turn("stuck", turn)["status"].take()), ["interrupted"; 2]);
    other.tell("followup_task", "stuck", "fresh");
    assert_eq!((&client.turn("stuck", 6)["result"], bench.vendor.prompts("queued").len()), (&json!("fresh done"), 0));
    assert_eq!(client.list()["totals"]["outstanding_reserved_usd"], 0.0);
    bench.assert_verified(text(&client.team_id));
}

#[test]
fn eight_work_at_once_under_one_budget() {
    let release = Gate::default();
    let gate = release.clone();
    let bench = Bench::new(move |seen| seen.done().held_by(&gate));
    let mut client = Client::new(&bench);
    client.spawn("a0", json!({"max_cost_usd": 0.5}));
    (1..10).for_each(|nth| client.spawn(&format!("a{nth}"), json!({})));
    wait_until("all have begun", || {
        bench.events_of(text(&client.team_id), "step_started").len() == 10 && bench.vendor.seen().len() >= 8
    });
    assert_eq!(bench.events_of(text(&client.team_id), "call_started").len(), 8);
    release.open();
    assert_eq!(client.turn("a9", 1)["status"], "completed");
    let too_large = json!({"task_name": "greedy", "message": "greedy", "max_output_tokens": 1_000_000});
    assert_eq!(client.call("spawn_agent", too_large).unwrap_err()["code"], "team_limit");
    client.spawn("greedy", json!({}));
    client.tell("followup_task", "greedy", "x".repeat(600_000));
    assert_has(&client.turn("greedy", 2)["error"], "budget_exceeded");
    assert_has(&client.tell("followup_task", "a0", "more")["error"], "budget_exceeded");
}

#[test]
fn a_team_that_met_its_cap_goes_on_under_a_higher_one() {
    let bench = Bench::new(|seen| Reply::text("Read.").tokens(seen.body.to_string().len() as u64 / 4, 2));
    let mut client = Client::new(&bench);
    client.spawn("reader", json!({"max_cost_usd": 0.5}));
    client.turn("reader", 1);
    client.tell("followup_task", "reader", "x".repeat(600_000));
    assert_has(&client.turn("reader", 2)["error"], "budget_exceeded");
    let team_id = text(&client.team_id).to_owned();
    wait_until("it has failed", || bench.cli_json(&["show", &team_id])["status"] == "failed");

    let resumed = bench.cli(&["resume", &team_id, "--retry-failed", "--max-cost", "2"]);
    assert_has(resumed.stderr, "✓ reader@2");
    assert_eq!(client.turn("reader", 2)["status"], "completed");
    client.tell("followup_task", "reader", "more");
    assert_eq!(client.turn("reader", 3)["status"], "completed");
    assert_eq!(bench.vendor.seen().len(), 3);
    bench.assert_verified(&team_id);
}

#[test]
fn a_bad_order_is_refused_and_starts_nothing() {
    let bench = Bench::echo();
    let mut client = Client::new(&bench);
    for (field, value, code) in [
        ("task_name", json!("Big Name"), "invalid_argument"),
        ("task_name", json!("main"), "invalid_argument"),
        ("message", json!(" "), "invalid_argument"),
        ("model", json!("Deepseek:deepseek-flash"), "missing_key"),
        ("tools", json!(["shell"]), "unknown_tool"),
    ] {
        let mut arguments = json!({"task_name": "a", "message": "a"});
        arguments[field] = value;
        assert_eq!(client.call("spawn_agent", arguments).unwrap_err()["code"], code);
    }
    bench.assert_nothing_started();
    client.spawn("a", json!({}));
    assert_eq!(
        client.call("spawn_agent", json!({"task_name": "a", "message": "a"})).unwrap_err()["code"],
        "agent_exists"
    );
    assert_eq!(client.tell("send_message", "b", "x")["code"], "agent_not_found");
    assert_eq!(client.tell("send_message", "a", "x".repeat(16 * 1024 + 1))["code"], "too_large");
    assert_eq!(
        client.call("wait_agent", json!({"targets": ["a"], "expected_turn": 2})).unwrap_err()["code"],
        "invalid_argument"
    );
    (1..=3).for_each(|nth| assert_eq!(client.tell("send_message", "a", "x")["sequence"], nth));
    for (range, expected) in [
        (json!({"limit": 2}), json!([2, 3])),
        (json!({"after": 0, "limit": 2}), json!([1, 2])),
        (json!({"after": 1, "before": 3}), json!([2])),
    ] {
        assert_eq!(pluck(&client.call("read_messages", range).unwrap()["messages"], "sequence"), expected);
    }
    client.team_id = bench.mcp().run(CHAIN)["run_id"].take();
    assert_has(&client.tell("send_message", "a", "x")["error"], "not a team");
}

#[test]
fn deepseek_alone_gets_back_the_reasoning_of_a_turn_that_used_no_tool() {
    let bench = Bench::new(|seen| seen.done().reasoning("Hmm."));
    bench.write("config/.env", format!("DEEPSEEK_API_KEY={KEY}"));
    let url = &bench.vendor.url;
    bench.configure("providers.json", json!({"providers": [{"id": "Deepseek", "openaiBaseUrl": url}, {"id": "A", "models": ["*"], "openaiBaseUrl": url}]}));
    let mut client = Client::new(&bench);
    for (name, model, returned) in [("one", "Deepseek:deepseek-flash", json!("Hmm.")), ("two", "A:m", Value::Null)] {
        client.spawn(name, json!({"model": model, "tools": ["kb_search"]}));
        client.tell("followup_task", name, "again");
        client.turn(name, 2);
        assert_eq!(bench.vendor.take()[1].body["messages"][2]["reasoning_content"], returned);
    }
}
