//! Cut ledgers, real kills, damage and a full disk.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use atlas_core::digest::Digest;

use crate::support::*;

const CAP_USD: f64 = 1.0;

/// Parallel branches of unequal length in a loop of three passes, with a retry, a fallback, a skip and a soft failure.
pub const STORY: &str = "
name: story
entry: [draft, side]
nodes:
  - {id: draft, type: llm, prompt: draft}
  - {id: side, type: llm, prompt: side, on_error: continue}
  - {id: facts, type: llm, prompt: facts, consumes: [draft.output], fallback: ['B:backup']}
  - {id: style, type: llm, prompt: style, consumes: [draft.output]}
  - {id: polish, type: llm, prompt: polish, consumes: [style.output]}
  - {id: judge, type: llm, prompt: judge, consumes: [facts.output, polish.output], retry: 1, output_schema: {required: [verdict]}}
  - {id: reject, type: llm, prompt: reject}
  - {id: publish, type: llm, prompt: publish, consumes: [draft.output], consumes_optional: [side.error]}
edges:
  - {from: draft, to: facts}
  - {from: draft, to: style}
  - {from: style, to: polish}
  - {from: facts, to: judge}
  - {from: polish, to: judge}
  - {from: judge, when: redo, to: draft}
  - {from: judge, when: drop, to: reject}
  - {from: judge, when: pass, to: publish}
guards: {max_iterations: 3, max_cost_usd: 1}
";

/// A function of the request alone, so that every way through the run tells the same story.
pub fn storyteller(seen: &Seen) -> Reply {
    let version = (1..=3).rev().find(|number| seen.prompt.contains(&format!("version-{number}"))).unwrap_or(0);
    match (seen.tag.as_str(), seen.model.as_str()) {
        ("side", _) | ("facts", "m") => Reply::text(""),
        ("draft", _) => Reply::text(format!("version-{}", version + 1)),
        ("judge", _) if !seen.prompt.contains("rejected") => Reply::text("Let me think."),
        ("judge", _) => Reply::text(json!({"verdict": if version == 3 { "pass" } else { "redo" }})),
        (tag, _) => Reply::text(format!("{tag} of version-{version}")),
    }
}

/// What each step was shown and how it ended, and which nodes were skipped.
fn story_of(bench: &Bench, run_id: &str) -> BTreeMap<String, Vec<Value>> {
    let mut story = BTreeMap::<String, Vec<Value>>::new();
    for event in bench.events(run_id) {
        let (name, fields) = match text(&event["type"]) {
            "step_started" => ("step", &["key", "projection"][..]),
            "step_finished" => ("step", &["outcome", "output", "error", "model", "degraded"][..]),
            "node_skipped" => ("node", &["type"][..]),
            "run_finished" => ("type", &["status", "last_steps"][..]),
            _ => continue,
        };
        story.entry(text(&event[name]).to_owned()).or_default().extend(fields.iter().map(|field| event[field].clone()));
    }
    story
}

fn answered_calls(bench: &Bench, run_id: &str) -> Vec<Value> {
    bench.events_of(run_id, "call_finished").into_iter().filter(|call| call["verdict"] != "outcome_unknown").collect()
}

#[test]
fn a_ledger_cut_at_any_event_or_inside_any_line_resumes_to_the_unbroken_run() {
    let bench = Bench::new(storyteller);
    let mut mcp = bench.mcp();
    let unbroken = mcp.run(STORY);
    let (run_id, calls) = (id(&unbroken), bench.vendor.take().len());
    assert_eq!((&unbroken["outputs"]["publish"]["text"], calls), (&json!("publish of version-3"), 23));
    let (story, ledger) = (story_of(&bench, run_id), std::fs::read_to_string(bench.ledger(run_id)).unwrap());
    let line_ends: Vec<usize> = (1..ledger.len()).filter(|&end| ledger.as_bytes()[end - 1] == b'\n').collect();
    for cut in line_ends.iter().flat_map(|&end| [end, end + 1 + end % 150]).chain([ledger.len() - 1]) {
        bench.cut_ledger_at(run_id, &ledger, cut);
        let answered = answered_calls(&bench, run_id).len();
        let resumed = mcp.ok("resume_run", json!({"run_id": run_id}));
        assert_eq!(story_of(&bench, run_id), story, "cut at byte {cut}");
        assert_eq!(bench.vendor.take().len(), calls - answered, "cut at byte {cut}");
        assert_eq!(resumed["totals"]["known_actual_cost_usd"], unbroken["totals"]["cost_usd"], "cut at byte {cut}");
        bench.assert_verified(run_id);
    }
}

/// `ATLAS_KILLS` sets how many; `scripts/kill-test` asks for 200.
#[test]
fn random_kills_repeat_no_finished_step_lose_no_result_and_stay_under_the_cap() {
    let wanted: usize = std::env::var("ATLAS_KILLS").map_or(12, |count| count.parse().unwrap());
    let bench = Bench::new(|seen| storyteller(seen).after_ms(5 + seen.prompt.len() as u64 % 20));
    bench.write("w.yaml", STORY);
    let began = Instant::now();
    let unbroken = bench.cli_json(&["run", "w.yaml", "the task"]);
    let (duration, story, calls) = (began.elapsed(), story_of(&bench, id(&unbroken)), bench.vendor.take().len());

    let mut random = fastrand::Rng::with_seed(7);
    let (mut kills, mut runs, mut lost, mut dearest) = (0, 0, 0, 0f64);
    while kills < wanted {
        std::fs::remove_dir_all(bench.path("runs")).ok();
        let mut sent = 0;
        let run_id = loop {
            let current = bench.run_ids().pop().filter(|run_id| !bench.events(run_id).is_empty());
            let before = current.as_ref().map_or_else(Vec::new, |run_id| bench.events(run_id));
            let settled = current.as_ref().map_or_else(BTreeSet::new, |run_id| settled_requests(&bench, run_id));
            let mut process = bench
                .spawn(&current.as_ref().map_or(vec!["run", "w.yaml", "the task"], |run_id| vec!["resume", run_id]));
            if kills < wanted {
                std::thread::sleep(duration.mul_f64(random.f64() * 0.6));
            } else {
                wait_until("the last resume ends", || process.has_exited());
            }
            drop(process);

            let seen = bench.vendor.take();
            assert!(
                seen.iter().all(|seen| !settled.contains(&(seen.model.clone(), seen.prompt.clone()))),
                "an answered call was sent again"
            );
            sent += seen.len();
            let Some(run_id) = bench.run_ids().pop().filter(|run_id| !bench.events(run_id).is_empty()) else {
                continue;
            };
            assert!(bench.events(&run_id).starts_with(&before), "a recorded event was lost");
            assert!(sent <= bench.events_of(&run_id, "call_started").len(), "a call was sent without a reservation");
            bench.assert_verified(&run_id);
            match text(&bench.cli_json(&["show", &run_id])["status"]) {
                "interrupted" => kills += 1,
                _ => break run_id,
            }
        };
        let totals = &bench.cli_json(&["show", &run_id])["totals"];
        assert_eq!((story_of(&bench, &run_id), answered_calls(&bench, &run_id).len()), (story.clone(), calls));
        assert_eq!(totals["known_actual_cost_usd"], unbroken["totals"]["cost_usd"]);
        dearest = dearest.max(totals["accounted_cost_usd"].as_f64().unwrap());
        assert!(dearest <= CAP_USD);
        (runs, lost) = (runs + 1, lost + totals["actual_cost_unknown_count"].as_u64().unwrap());
    }
    eprintln!(
        "{kills} kills across {runs} runs; {lost} calls were in flight and redone; the dearest run accounted for ${dearest} of ${CAP_USD}"
    );
}

#[test]
fn under_a_cap_that_binds_kills_never_let_the_vendors_bill_pass_it() {
    // Each reply costs all but a trifle of its reservation, $0.002, so there is no slack for a lost call to hide in.
    let bench = Bench::new(|seen| seen.done().tokens(10, 1000).after_ms(40));
    let items = single("max_output_tokens: 1000, for_each: {over: xs}")
        + "inputs: {xs: {type: array}}\nguards: {max_parallelism: 4}";
    bench.write("w.yaml", items);
    let list = format!("xs={}", json!(Vec::from_iter(0..100)));
    let mut process = bench.spawn(&["run", "w.yaml", "t", "--input", &list, "--max-cost", "0.06"]);
    for kill in 1..=3 {
        wait_until("more calls have left", || bench.vendor.seen().len() >= 6 * kill || process.has_exited());
        drop(process);
        process = bench.spawn(&["resume", &bench.run_ids()[0]]);
    }
    process.finish();
    let run = bench.cli_json(&["show", &bench.run_ids()[0]]);
    let billed = bench.vendor.take().len() as f64 * 0.00201;
    assert_eq!(run["failed_code"], "budget_exceeded");
    assert!(run["totals"]["actual_cost_unknown_count"].as_u64().unwrap() > 0, "no kill met a call in flight");
    assert!((0.03..=0.06).contains(&billed), "{billed}");
}

/// The small artifacts, by their hashes.
fn carried_texts(bench: &Bench, run_id: &str) -> BTreeMap<String, String> {
    let events = bench.events(run_id);
    let texts = events.iter().filter_map(|event| event["carried"]["texts"].as_array()).flatten().map(text);
    texts.map(|text| (Digest::of(text).to_string(), text.to_owned())).collect()
}

/// The model and prompt of every call whose answer the ledger holds.
fn settled_requests(bench: &Bench, run_id: &str) -> BTreeSet<(String, String)> {
    let (mut projections, mut open, mut settled) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    let carried = carried_texts(bench, run_id);
    for event in bench.events(run_id) {
        let step = event["step"].to_string();
        match text(&event["type"]) {
            "step_started" => {
                projections.insert(step, carried[text(&event["projection"])].clone());
            }
            "call_started" => {
                let prompt = projections[&step].clone() + event["correction"].as_str().unwrap_or_default();
                open.insert(step, (text(&event["model"])[2..].to_owned(), prompt));
            }
            "call_finished" if event["verdict"] != "outcome_unknown" => settled.extend(open.remove(&step)),
            _ => {}
        }
    }
    settled
}

#[test]
fn damage_to_any_line_is_reported_and_never_trimmed_away() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run = mcp.run(CHAIN);
    bench.cut_ledger(id(&run), 8);
    let lines: Vec<String> =
        std::fs::read_to_string(bench.ledger(id(&run))).unwrap().split_inclusive('\n').map(str::to_owned).collect();
    for index in 0..lines.len() {
        let changed = lines[index].replacen("\"ts\":\"2", "\"ts\":\"1", 1);
        let removal = (index + 1 < lines.len()).then(String::new);
        for replacement in [changed, "\0\0\0\n".to_owned()].into_iter().chain(removal) {
            let damaged = [lines[..index].concat(), replacement, lines[index + 1..].concat()].concat();
            std::fs::write(bench.ledger(id(&run)), &damaged).unwrap();
            for tool in ["get_run", "resume_run", "cancel_run"] {
                let error = mcp.err(tool, json!({"run_id": run["run_id"]}));
                assert_eq!((&error["code"], &error["run_id"]), (&json!("ledger_damaged"), &run["run_id"]));
                assert_has(&error["error"], &format!("line {} of", index + 1));
            }
            assert_eq!(
                (bench.cli(&["verify", id(&run)]).code, std::fs::read_to_string(bench.ledger(id(&run))).unwrap()),
                (1, damaged)
            );
        }
    }
    assert_eq!(mcp.ok("list_runs", json!({}))["unreadable"][0]["run_id"], run["run_id"]);
    assert_eq!((&bench.cli_json(&["prune", "--keep", "0"])["deleted"], bench.vendor.tags().len()), (&json!([]), 3));
}

/// Writes events back as docs/runs.md describes the lines.
fn rewrite(bench: &Bench, run_id: &str, events: Vec<Value>) {
    let sha256 = |text: &str| const_hex::encode(<sha2::Sha256 as sha2::Digest>::digest(text));
    let (mut ledger, mut prev) = (String::new(), "0".repeat(64));
    for mut event in events {
        event.as_object_mut().unwrap().shift_remove("sum");
        event["prev"] = prev.into();
        let json = event.to_string();
        let body = &json[..json.len() - 1];
        let line = format!(r#"{body},"sum":"{}"}}"#, &sha256(body)[..12]);
        prev = sha256(&line);
        ledger += &(line + "\n");
    }
    std::fs::write(bench.ledger(run_id), ledger).unwrap();
}

#[test]
fn damage_far_into_a_long_ledger_is_placed_exactly() {
    let bench = Bench::echo();
    let run = bench.mcp().run(CHAIN);
    let mut events = bench.events(id(&run))[..1].to_vec();
    let ts = events[0]["ts"].clone();
    events.extend((2..=2048).map(|seq| json!({"seq": seq, "ts": ts, "type": "run_resumed"})));
    rewrite(&bench, id(&run), events);
    assert_eq!(bench.cli_json(&["verify", id(&run)])["events"], 2048);
    let sound = std::fs::read_to_string(bench.ledger(id(&run))).unwrap();
    // Lines are read in batches, and these lie at their ends.
    for line in [513, 514, 1025, 1026, 2048] {
        std::fs::write(bench.ledger(id(&run)), sound.replacen(&format!("\"seq\":{line},"), "\"seq\":0,", 1)).unwrap();
        assert_has(bench.cli_json(&["verify", id(&run)]), &format!("line {line} of"));
    }
}

#[test]
fn verify_finds_money_that_does_not_add_up_and_every_missing_artifact() {
    let bench = Bench::new(storyteller);
    let run = bench.mcp().run(STORY);
    let (run_id, events) = (id(&run), bench.events(id(&run)));
    let faults_with = |kind: &str, pointer: &str, value: u64| {
        let mut forged = events.clone();
        *forged.iter_mut().find(|event| event["type"] == kind).unwrap().pointer_mut(pointer).unwrap() = value.into();
        rewrite(&bench, run_id, forged);
        bench.cli_json(&["verify", run_id])
    };
    assert_has(&faults_with("call_finished", "/cost/nanousd", 1)["faults"], "does not follow from its usage");
    assert_has(
        &faults_with("call_started", "/reserved_nanousd", 2_000_000_000)["faults"],
        "without room under the cap",
    );
    assert_eq!(faults_with("run_started", "/format", 2)["code"], "newer_format");
    assert_eq!(faults_with("run_started", "/format", 1)["ok"], true);

    let carried = carried_texts(&bench, run_id);
    let mut files = files_under(&bench.path(&format!("runs/{run_id}/artifacts")));
    files.retain(|file| !carried.contains_key(file.file_name().unwrap().to_str().unwrap()));
    assert!(files.len() > 1);
    for artifact in files {
        std::fs::rename(&artifact, bench.path("aside")).unwrap();
        assert_has(
            &bench.cli_json(&["verify", run_id])["faults"],
            &format!("{} is missing", artifact.file_name().unwrap().display()),
        );
        std::fs::rename(bench.path("aside"), &artifact).unwrap();
    }
}

/// A limit on file size fails a write part way, as a full disk does, and needs no privileges.
#[cfg(unix)]
#[test]
fn a_disk_that_fills_stops_the_run_cleanly_and_leaves_it_resumable() {
    let bench = Bench::new(storyteller);
    bench.write("w.yaml", STORY);
    let run_within = |blocks: u32| -> Finished {
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" run w.yaml 'the task'");
        bench.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_atlas")]).output().unwrap().into()
    };
    assert_eq!(run_within(1).code, 1);
    bench.assert_nothing_started();
    for blocks in [12, 19, 26] {
        let (stopped, run_id) = (run_within(blocks), bench.run_ids().pop().unwrap());
        assert!(
            stopped.code == 1
                && stopped.stderr.contains("could not be written")
                && stopped.stderr.contains("atlas resume"),
            "{stopped:?}"
        );
        assert!(bench.vendor.take().len() <= bench.events_of(&run_id, "call_started").len());
        let answered = answered_calls(&bench, &run_id).len();
        let script = format!("trap '' XFSZ; ulimit -f 64; exec \"$0\" resume {run_id}");
        let early = bench.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_atlas")]).output().unwrap();
        assert_eq!((early.status.code(), bench.vendor.take().len()), (Some(1), 0), "a nearly full disk buys nothing");
        assert_eq!(
            (bench.cli(&["resume", &run_id]).stdout.as_str(), bench.vendor.take().len()),
            ("publish of version-3\n", 23 - answered)
        );
        bench.assert_verified(&run_id);
    }
}

#[test]
fn prune_removes_the_folder_of_a_run_that_was_killed_before_it_began() {
    let bench = Bench::echo();
    bench.write("runs/20260101-000000-000001/writer.lock", "");
    bench.write("runs/20260101-000000-000001/artifacts/plan", "{}");
    bench.write("runs/notes/mine.txt", "not a run");
    bench.cli_json(&["prune", "--keep", "5", "--dry-run"]);
    assert_eq!(bench.run_ids().len(), 2);
    bench.cli_json(&["prune", "--keep", "5"]);
    assert_eq!(bench.run_ids(), ["notes"]);
}
