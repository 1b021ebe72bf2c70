//! Runs of every kind of work, written by the first release. Their steps must stay free to reuse.

use crate::support::*;
use crate::tools::using;

const PART: &str = "
name: part
inputs: {style: {type: string}}
nodes:
  - {id: write, type: llm, prompt: write, consumes: [item, style]}
  - {id: trim, type: llm, prompt: trim, consumes: [write.output]}
edges: [{from: write, to: trim}]
";

fn vendor(seen: &Seen) -> Reply {
    match (seen.model.as_str(), seen.tag.as_str()) {
        ("search", _) => {
            Reply::raw(200, "", json!({"results": [{"url": "https://example.com/", "title": "T", "content": "C"}]}))
        }
        (_, "grade") if seen.input("item") == "bad" => Reply::text(""),
        (_, "study") => {
            let calls = [("read_artifact", json!({"name": "notes.output"})), ("web_search", json!({"query": "tides"}))];
            using(seen, &calls)
        }
        _ => seen.done(),
    }
}

fn home() -> Bench {
    let bench = Bench::new(vendor);
    bench.write("workflows/part.yaml", PART);
    let search = "TAVILY_API_KEY=made-up\nTAVILY_BASE_URL=http://vendor.invalid";
    bench.write("config/.env", format!("TEST_KEY={KEY}\n{search}\n"));
    bench
}

fn open(name: &str) -> Bench {
    let bench = home();
    copy_folder(&project_file("tests/ledgers/v1").join(name), &bench.path(&format!("runs/{name}")));
    bench.assert_verified(name);
    bench
}

/// The plans name a host that does not exist, so calls go to the test's vendor as a proxy.
fn atlas(bench: &Bench, args: &[&str]) -> Value {
    Finished::from(bench.command(args).arg("--json").env("HTTP_PROXY", &bench.vendor.url).output().unwrap()).json()
}

fn reused_steps(bench: &Bench, run: &Value) -> usize {
    bench.events_of(id(run), "step_finished").iter().filter(|step| step["reused_from"].is_string()).count()
}

#[test]
fn released_items_sub_workflows_and_summaries_are_reused() {
    let bench = open("lists");
    let run = atlas(&bench, &["run", "--reuse-from", "lists"]);
    assert_eq!((text(&run["status"]), reused_steps(&bench, &run)), ("done", 9));
    assert_eq!(bench.vendor.tags(), ["grade"], "only the item that failed is asked again");
}

#[test]
fn released_searches_and_tool_loops_are_reused() {
    let bench = open("tools");
    let run = atlas(&bench, &["run", "--reuse-from", "tools"]);
    assert_eq!((text(&run["status"]), reused_steps(&bench, &run), bench.vendor.tags()), ("done", 4, vec![]));
}

#[test]
fn a_released_scripts_calls_are_reused() {
    let bench = open("script-done");
    let run = atlas(&bench, &["run", "--reuse-from", "script-done"]);
    assert_eq!((text(&run["status"]), reused_steps(&bench, &run), bench.vendor.tags()), ("done", 3, vec![]));
}

#[test]
fn released_lists_and_tool_loops_resume_from_every_event() {
    for name in ["lists", "tools"] {
        let bench = open(name);
        let whole = atlas(&bench, &["show", name]);
        let ledger = std::fs::read(bench.ledger(name)).unwrap();
        for count in 1..bench.events(name).len() {
            std::fs::write(bench.ledger(name), &ledger).unwrap();
            bench.cut_ledger(name, count);
            let answered = bench.events_of(name, "call_finished").len();
            let resumed = atlas(&bench, &["resume", name]);
            assert_eq!(resumed["outputs"], whole["outputs"], "{name}, cut after event {count}");
            assert_eq!(answered + bench.vendor.take().len(), whole["totals"]["calls"], "{name}, event {count}");
        }
    }
}

#[cfg(unix)]
#[test]
fn released_agents_and_commands_are_reused_and_their_change_is_still_approved() {
    let bench = open("coding");
    assert_eq!(atlas(&bench, &["show", "coding"])["approved_changes"], json!(["code"]));
    bench.write("project/a.txt", "one\n");
    bench.agent_does("exit 1");
    let run = atlas(&bench, &["run", "--reuse-from", "coding", "--set", "code.workdir=project"]);
    assert_eq!((text(&run["status"]), reused_steps(&bench, &run)), ("paused", 3));
    assert_eq!(bench.events_of(id(&run), "process_started"), Vec::<Value>::new());
}

#[test]
fn a_run_on_workers_whose_small_artifacts_are_only_in_its_ledger_opens_whole() {
    let bench = open("workers");
    let run = atlas(&bench, &["show", "workers"]);
    assert_eq!((&run["status"], &run["totals"]["calls"]), (&json!("done"), &json!(1)));
    assert_eq!(run["totals"]["cost_usd"], 0.0002);
    assert_has(&atlas(&bench, &["cat", "workers", "code.diff"])["text"], "+two");
    assert_has(&atlas(&bench, &["cat", "workers", "test.output"])["text"], "two");
    assert_has(atlas(&bench, &["show", "workers", "--node", "code"]), r#""worker":"one""#);
}
