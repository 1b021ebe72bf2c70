//! Telling the owner of gates, waits and endings.

use crate::support::site::{Site, answer};
use crate::support::*;
use crate::tool_nodes::{connected, pages};

const GATED: &str = "
name: gated <!channel>
nodes: [{id: a, type: llm, prompt: a}, {id: gate, type: human, prompt: Good?}, {id: b, type: llm, prompt: b}]
edges: [{from: a, to: gate}, {from: gate, to: b}]
";

fn notifying(bench: Bench, site: &Site) -> Bench {
    let bench = connected(bench, site);
    bench.set("settings.json", "notify", json!({"endpoint": "chat"}));
    bench.write("w.yaml", single(""));
    bench
}

#[track_caller]
fn events(site: &Site, count: usize) -> Value {
    wait_until("the notifications arrive", || site.visits("/hook").len() >= count);
    pluck(&site.json("/hook"), "event")
}

#[test]
fn a_gate_and_each_ending_are_told_once_and_hold_nothing_private() {
    let site = Site::start(pages);
    let script =
        |seen: &Seen| if seen.tag == "b" && seen.nth == 0 { Reply::error(401, "private words") } else { seen.done() };
    let bench = notifying(Bench::new(script), &site);
    bench.write("gated.yaml", GATED);
    let run = bench.cli_json(&["run", "gated.yaml", "private task"]);
    assert_eq!(events(&site, 1), json!(["gate"]));
    let told = &site.json("/hook")[0];
    assert_eq!([&told["run_id"], &told["approval_url"]], [&run["run_id"], &run["approval_url"]]);
    assert_eq!([&told["workflow"], &told["cost_usd"]], [&run["graph"], &run["totals"]["cost_usd"]]);
    assert!(!text(&told["text"]).contains("<!"), "{told}");

    let (_server, page) = bench.approvals();
    page.accepts(&run["gates"][0], "approve", "");
    assert_eq!(events(&site, 2), json!(["gate", "failed"]));
    bench.cli(&["resume", "last", "--retry-failed"]);
    assert_eq!(events(&site, 3), json!(["gate", "failed", "done"]));
    wait_until("nothing is left to send", || files_under(&bench.path("notices")).is_empty());
    assert_eq!(bench.cli_json(&["notify"])["sent"], json!([]));
    assert!(!site.json("/hook").to_string().contains("private"));
}

#[test]
fn a_long_wait_and_a_partial_result_are_told_to_whoever_asks() {
    let site = Site::start(pages);
    let script = |seen: &Seen| match &*seen.tag {
        "slow" => Reply::raw(429, "Retry-After: 600\r\n", "{}"),
        "bad" => Reply::error(400, "no"),
        _ => seen.done(),
    };
    let bench = notifying(Bench::new(script), &site);
    bench.set("settings.json", "notify", json!({"endpoint": "chat", "on": ["waiting", "partial"]}));
    bench.cli(&["run", "w.yaml", "task"]);
    bench.write("w.yaml", single("on_error: continue"));
    bench.cli(&["run", "w.yaml", "task", "--set", "a.prompt=bad"]);
    assert_eq!(events(&site, 1), json!(["partial"]));
    let _waiting = bench.spawn(&["run", "w.yaml", "task", "--set", "a.prompt=slow"]);
    assert_eq!(events(&site, 2), json!(["partial", "waiting"]));
}

#[test]
fn what_an_outage_or_a_crash_left_unsent_goes_with_the_next_command() {
    let site = Site::start(|visit| answer(if visit.nth == 0 { 500 } else { 200 }, "", ""));
    let bench = notifying(Bench::new(|seen| if seen.tag == "a" { seen.done() } else { Reply::never() }), &site);
    assert_eq!(bench.cli(&["run", "w.yaml", "task"]).code, 0);
    wait_until("the fault is known", || {
        bench.cli(&["doctor"]).stdout.contains("could not be sent: the endpoint `chat` answered 500")
    });
    assert_eq!(bench.cli_json(&["notify"])["faults"], json!([]));
    let keys = site
        .visits("/hook")
        .into_iter()
        .map(|visit| visit.head.split("idempotency-key").nth(1).unwrap()[..60].to_owned());
    assert_eq!(std::collections::BTreeSet::from_iter(keys).len(), 1);

    // The gate opens beside a call that never ends, and the process dies before it has told anyone.
    bench
        .write("both.yaml", "name: both\nnodes: [{id: gate, type: human, prompt: Go?}, {id: b, type: llm, prompt: b}]");
    let killed = bench.spawn(&["run", "both.yaml", "task"]);
    wait_until("the gate is open", || bench.cli(&["logs"]).stdout.contains("needs a person"));
    killed.signal("KILL");
    killed.finish();
    bench.cli(&["run", "w.yaml", "task"]);
    let mut told = events(&site, 4).as_array().unwrap().clone();
    told.sort_by_key(Value::to_string);
    assert_eq!(told, ["done", "done", "done", "gate"]);
}

#[test]
#[cfg(unix)]
fn a_command_gets_the_notice_and_no_key_and_cannot_hold_the_run_up() {
    let bench = Bench::echo();
    let program =
        bench.script("bin/tell", "cat > told; env > seen; until test -e release; do sleep 0.1; done; touch ended");
    bench.set("settings.json", "notify", json!({"command": [program]}));
    bench.write("w.yaml", single(""));
    let finished =
        Finished::from(bench.command(&["run", "w.yaml", "task"]).env("OPENAI_API_KEY", KEY).output().unwrap());
    assert_eq!((finished.code, bench.path("ended").exists()), (0, false));
    bench.write("release", "");
    wait_until("the command ends", || bench.path("ended").exists());
    assert_eq!(serde_json::from_str::<Value>(&bench.read("told")).unwrap()["event"], "done");
    assert!(!bench.read("seen").contains(KEY));

    bench.set("settings.json", "notify", json!({"command": "no-such-program --flag"}));
    assert_has(&bench.cli_json(&["notify", "--test"])["faults"], "there is no program `no-such-program`");
    assert_eq!(bench.cli(&["run", "w.yaml", "task"]).code, 0);
    bench.set("settings.json", "notify", json!({"on": ["gate"]}));
    assert_has(bench.cli(&["notify"]).stderr, "either a `command` or an `endpoint`");
}

#[test]
fn a_run_that_cannot_start_is_told_of_and_a_dry_run_is_not() {
    let site = Site::start(pages);
    let bench = notifying(Bench::echo(), &site);
    bench.cli(&["run", "w.yaml", "--dry-run"]);
    bench.cli(&["run", "w.yaml"]);
    assert_eq!(pluck(&site.json("/hook"), "text"), json!(["Atlas: w.yaml could not start: invalid_argument."]));
}
