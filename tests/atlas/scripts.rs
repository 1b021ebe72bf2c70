//! Scripts.

use crate::support::*;

fn result(run: &Value) -> Value {
    assert_eq!(run["status"], "done", "{run:#}");
    serde_json::from_str(text(&run["outputs"]["result"]["text"])).unwrap()
}

fn sorted(mut tags: Vec<String>) -> Vec<String> {
    tags.sort();
    tags
}

/// `bad` is refused; everything else is echoed.
fn picky(seen: &Seen) -> Reply {
    if seen.tag == "bad" { Reply::error(400, "no") } else { seen.done() }
}

#[test]
fn the_built_in_review_is_killed_resumes_without_repeating_and_delivers_its_report() {
    let restarted = Gate::default();
    let gate = restarted.clone();
    let bench = Bench::new(move |seen| match seen.tag.as_str() {
        "Three" => Reply::text(json!({"recommendation": "revise", "summary": "Fix the <script>sum</script>."})),
        _ => {
            let review = Reply::text(
                json!({"summary": "Read.", "findings": [{"severity": "major", "problem": "2 + 2 is not 5.", "fix": "Write 4."}]}),
            );
            if seen.prompt.contains("Check its format") { review.held_by(&gate) } else { review }
        }
    });
    bench.write("q3.md", "# 第三季度\n2 + 2 = 5");
    let process = bench.spawn(&["run", "review-report", "--attach", "report=q3.md"]);
    wait_until("two reviews are in", || {
        bench.vendor.seen().len() == 3 && bench.events_of(&bench.run_ids()[0], "step_finished").len() == 2
    });
    drop(process);
    let run_id = &bench.run_ids()[0];
    assert_eq!(bench.cli_json(&["show", run_id])["status"], "interrupted");
    assert!(bench.vendor.take().iter().all(|seen| seen.prompt.contains("第三季度")));

    restarted.open();
    let run = bench.cli_json(&["resume", run_id]);
    let asked = bench.vendor.seen();
    assert_eq!(result(&run)["recommendation"], "revise");
    assert_eq!((asked.len(), asked[0].prompt.contains("Check its format"), asked[1].tag.as_str()), (2, true, "Three"));
    let html = std::fs::read_to_string(text(&run["reports"][0]["path"])).unwrap();
    assert_eq!(bench.cli(&["cat", run_id, "report-1.html"]).stdout, html);
    assert_has(&html, ">Recommendation: revise</h");
    assert_eq!((html.matches("2 + 2 is not 5.").count(), html.contains("<script")), (3, false));
    bench.assert_verified(run_id);
}

#[test]
fn a_script_cut_at_any_event_resumes_to_the_same_end() {
    let bench = Bench::new(picky);
    let script = "phase('One'); log('begin')
        const all = await parallel(['a', 'bad', 'a'].map(word => () => agent(word)), {failurePolicy: 'collect_errors'})
        const last = await agent('last ' + all.map(one => one.ok), {model: 'B:m'})
        report('R', last.summary); return all.map(one => one.ok ? one.value.summary : one.error)";
    let mut mcp = bench.mcp();
    let whole = mcp.run_script(script);
    assert_eq!(result(&whole), json!(["a done", "bad_request", "a done"]));
    let (run_id, ledger) = (id(&whole), std::fs::read(bench.ledger(id(&whole))).unwrap());
    for count in 1..bench.events(run_id).len() {
        std::fs::write(bench.ledger(run_id), &ledger).unwrap();
        bench.cut_ledger(run_id, count);
        let paid = bench.events_of(run_id, "call_finished").len();
        bench.vendor.take();
        let run = mcp.ok("resume_run", json!({"run_id": run_id}));
        assert_eq!(
            (result(&run), &run["log"], &run["reports"]),
            (result(&whole), &json!(["begin"]), &whole["reports"]),
            "at {count}"
        );
        assert_eq!(bench.vendor.seen().len(), 4 - paid, "at {count}");
        bench.assert_verified(run_id);
    }
}

#[test]
fn a_race_replays_the_same_way_and_an_edit_pays_only_for_what_changed() {
    let gate = Gate::default();
    let bench = Bench::new(move |seen| match seen.tag.as_str() {
        "slow" => seen.done().held_by(&gate),
        "after" => {
            gate.open();
            seen.done()
        }
        "twin" => Reply::text(format!("twin {}", seen.nth)),
        _ => seen.done(),
    });
    let script = "const both = [agent('slow'), agent('quick')]
        const next = await agent('after ' + (await Promise.race(both)).summary)
        await Promise.all(both)
        const twins = [await agent('twin'), await agent('twin')]
        return [...twins, await agent('end one')].map(String)";
    let mut mcp = bench.mcp();
    let first = mcp.run_script(script);
    assert_eq!(bench.vendor.prompts("after"), ["after quick done"]);
    bench.vendor.take();

    let edited = format!(
        "await agent('new', {{label: 'intro'}})\n{}",
        script.replace("end one", "end two").replace("agent('quick')", "agent('quick', {label: 'q'})")
    );
    let preview = mcp.ok("run_script", json!({"script": edited, "reuse_from": first["run_id"], "dry_run": true}));
    assert_eq!(pluck(&preview["calls"], "reused"), json!([false, true, true, true, true, true, false]));
    let second = mcp.ok("run_script", json!({"script": edited, "reuse_from": first["run_id"]}));
    assert_eq!(
        (result(&second), bench.vendor.tags()),
        (json!(["twin 0", "twin 1", "end done"]), vec!["new".into(), "end".into()])
    );
    bench.vendor.take();
    let third = bench.cli_json(&["run", "--reuse-from", id(&second), "--rerun", "intro"]);
    assert_eq!((result(&third), bench.vendor.tags()), (result(&second), vec!["new".into()]));
}

#[test]
fn the_functions_behave_as_documented() {
    let bench = Bench::new(|seen| {
        if seen.tag == "json" {
            Reply::text(if seen.nth == 0 { "{}" } else { "```json\n{\"n\": 1}\n```" })
        } else {
            picky(seen)
        }
    });
    let mut mcp = bench.mcp();
    let branches = "['a', 'bad', 'c'].map(word => () => agent(word))";
    for (script, expected, asked) in [
        ("return await phase('P')".to_owned(), json!({"title": "P", "sequence": 1}), ""),
        ("const r = await agent('json', {schema: {required: ['n']}, retry: 1}); return [r, r.summary]".to_owned(), json!([{"n": 1, "summary": "{\"n\": 1}"}, "{\"n\": 1}"]), "json json"),
        ("await agent('json'); return [(await agent('json')).n]".to_owned(), json!([1]), "json json"),
        ("async function main() { await agent('a'); await agent('b') }; main()".to_owned(), json!(null), "a b"),
        ("const late = agent('bad'); await agent('a'); await agent('b'); return late.catch(e => [e.code])".to_owned(), json!(["bad_request"]), "a b bad"),
        ("return [await pipeline(1, n => n + 1, [async n => n * 3, n => agent('p ' + n)])]".to_owned(), json!([{"summary": "p done"}]), "p"),
        (format!("return parallel({branches}, {{limit: 1, failurePolicy: 'fail_fast'}}).catch(e => [e.code])"), json!(["bad_request"]), "a bad"),
        (format!("return parallel({branches}, {{limit: 1}}).catch(e => [e.code])"), json!(["bad_request"]), "a bad c"),
        (format!("return (await parallel({branches}, {{failurePolicy: 'quorum', quorum: 2}})).map(String)"), json!(["a done", "c done"]), "a bad c"),
        (format!("return parallel({branches}, {{failurePolicy: 'quorum'}}).catch(e => [e.code])"), json!(["quorum_not_met"]), "a bad c"),
        (format!("return (await parallel({branches}, {{failurePolicy: 'collect_errors'}})).map(r => r.branch ?? r.ok)"), json!([true, "branch-2", true]), "a bad c"),
        ("const r = await workflow.loopUntil({maxIterations: 9, dryRunStreakToStop: 2, iteration: ({iteration}) => ({dry: iteration != 2})}); return [r.reason, r.iterations]".to_owned(), json!(["dry_run_streak", 4]), ""),
        ("try { workflow.finish([1]) } catch {} await agent('never'); return [2]".to_owned(), json!([1]), ""),
        ("return [task, (await agent('half ' + '😀'.slice(0, 1))).summary]".to_owned(), json!(["the task", "half done"]), "half"),
        ("return ['std', 'os', 'process', 'performance', 'WeakRef'].filter(name => name in globalThis)".to_owned(), json!([]), ""),
    ] {
        assert_eq!(result(&mcp.run_script(&script)), expected, "{script}");
        assert_eq!(sorted(bench.vendor.take().into_iter().map(|seen| seen.tag).collect()).join(" "), asked, "{script}");
    }
}

#[test]
fn options_apply_or_are_reported() {
    let bench = Bench::echo();
    let run = bench.mcp().run_script(
        "export const meta = {name: 'n', riskClass: 'read_only', phases: [{title: 'Two', model: 'B:phase'}]}
        await agent('a', {label: '事实 核查', model: 'B:own', maxOutputTokens: 77, system: 'Be brief.', role: 'critic', permissions: {}})
        phase('Two'); await agent('b'); phase('One')
        await parallel([() => agnet('x'), () => agent('in')], {phase: 'Two', quorum: 1}); await agent('c ' + {}); agent('unawaited'); return 1",
    );
    assert_eq!(bench.vendor.models(), ["own", "phase", "phase", "m"]);
    let first = &bench.vendor.seen()[0].body;
    assert_eq!((&first["max_tokens"], &first["messages"][0]["content"]), (&json!(77), &json!("Be brief.")));
    for warning in [
        "meta ignores: riskClass",
        "agent() ignores: role, permissions (line 2,",
        "[object Object]",
        "without waiting for: agent@4",
        "threw ReferenceError: agnet",
    ] {
        assert_has(&run["warnings"], warning);
    }
    assert_eq!(bench.cli(&["cat", id(&run), "事实-核查.output"]).stdout, "a done");
    assert_eq!(bench.cli(&["report", id(&run)]).code, 0);
}

#[test]
fn inputs_keep_their_types() {
    let bench = Bench::echo();
    bench.write("notes/a.md", "A");
    let mut mcp = bench.mcp();
    let attachments = json!([{"name": "notes", "path": "notes"}, {"name": "raw", "text": "[1]"}]);
    let run = mcp.ok(
        "run_script",
        json!({"script": "return inputs", "inputs": {"count": 3, "word": "3"}, "attachments": attachments}),
    );
    let expected = json!({"count": 3, "word": "3", "notes": [{"path": "a.md", "text": "A"}], "raw": "[1]"});
    assert_eq!(result(&run), expected);
    assert_eq!(result(&mcp.ok("run_script", json!({"reuse_from": run["run_id"]}))), expected);
    bench.write("typed.js", "export const meta = {inputs: {count: {type: 'integer'}}}\nreturn [inputs.count + 1]");
    assert_eq!(result(&bench.cli_json(&["run", "typed.js", "--input", "count=3"])), json!([4]));
    assert_eq!(bench.cli_json(&["run", "typed.js"])["code"], "missing_input");
}

#[test]
fn a_bad_script_ends_its_run_with_a_code_and_the_server_carries_on() {
    let bench = Bench::new(picky);
    let mut mcp = bench.mcp();
    for (script, code, words) in [
        ("await agent('a')\nfor (;;) { try { for (;;) {} } catch {} }", "script_time_limit", "3 s"),
        ("for (;;) await null", "script_time_limit", "3 s"),
        ("/^(a+)+$/.test('a'.repeat(99) + '!')", "script_time_limit", "3 s"),
        ("const all = []; for (;;) all.push(new Uint8Array(1e7))", "script_memory_limit", "256 MiB"),
        ("await agent('a'); await new Promise(() => {})", "script_stalled", "promise"),
        ("for (let n = 0; n < 1001; n++) agent('flood')", "too_many_calls", "1000"),
        ("const again = () => again(); again()", "script_error", "stack"),
        ("\n  const 词 = null; 词.x", "script_error", "(line 2, column 19)"),
        ("try { Date.now() } catch {}", "script_error", "no clock"),
        ("Math.random()", "script_error", "no randomness"),
        ("await import('os')", "script_error", "module"),
        ("await parallel([agent('flood')])", "script_error", "not promises"),
        ("await agent('flood', {model: 'Nobody:m'})", "script_error", "Nobody"),
        ("await agent('flood', {tools: ['kb_serch']})", "unknown_tool", "kb_search"),
        ("\nawait agent('bad')", "bad_request", "agent@1: A:m"),
        (
            "const a = agent('a'); [1].forEach(async () => { await a; null.x }); await a; return await agent('c')",
            "script_error",
            "(line 1, column",
        ),
        ("async function main() { await agent('bad') }; main()", "bad_request", "agent@1"),
        ("await parallel([() => agent('bad')], {quorum: 1})", "bad_request", "quorum is 1"),
        ("workflow.block({reason: 'no data'})", "blocked", "no data"),
        ("export const meta = {outputKind: 'task_deliverable'}\nreturn 1", "no_deliverable", "report()"),
        (
            "export const meta = {guards: {max_cost_usd: 0.0001}}\nawait agent('flood').catch(() => {})",
            "budget_exceeded",
            "cap",
        ),
    ] {
        let run = mcp.run_script(script);
        assert_eq!(run["failed_code"], code, "{script}: {run:#}");
        assert_has(&run["failed_error"], words);
        bench.assert_verified(id(&run));
    }
    assert_eq!(bench.vendor.prompts("flood"), [""; 0]);
}

#[test]
fn a_dry_run_gives_calls_a_quote_and_errors_with_their_place() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let mut dry = |script: &str| mcp.call("run_script", json!({"script": script, "dry_run": true}));
    let preview = dry("phase('Plan')
        const {items} = await agent('plan', {schema: {required: ['items'], properties: {items: {type: 'array'}}}})
        phase('Work'); await parallel(items.map(item => () => agent(item, {label: 'work', model: 'Deepseek:deepseek-flash'})))
        await gate('Good?'); report('R', 'text')")
    .unwrap();
    assert_eq!(
        (pluck(&preview["calls"], "step"), &preview["phases"]),
        (json!(["agent@1", "work@1", "work@2", "gate@1"]), &json!(["Plan", "Work"]))
    );
    assert_eq!(
        (&preview["calls"][0]["expected_usd"].as_f64().map(|usd| usd > 0.002), &preview["quote"]["worst_case_usd"]),
        (&Some(true), &json!(5.0))
    );
    assert_eq!(
        (pluck(&preview["blockers"], "code"), pluck(&preview["blockers"], "line")),
        (json!(["missing_key"]), json!([3]))
    );

    let syntax = &dry("export const meta = {name: 'x'}\nconst a = 1 +* 2").unwrap_err()["problems"][0];
    assert_eq!((&syntax["code"], &syntax["line"], &syntax["column"]), (&json!("script_error"), &json!(2), &json!(14)));
    assert_eq!(dry("await agent('a')\nagnet('a')").unwrap()["blockers"][0]["line"], 2);
    assert_has(&dry("if (task) {\n  await agent('a')\n").unwrap_err()["error"], "still open");
    let doubtful = dry("const r = await agent('a')\nr.list.map(x => x)").unwrap();
    assert_eq!(
        (&doubtful["blockers"], &doubtful["problems"][0]["line"], &doubtful["finished"]),
        (&json!([]), &json!(2), &json!(false))
    );
    assert_eq!(mcp.err("run_workflow", json!({"workflow_id": "review-report"}))["next"], "Use atlas_run_script.");
    bench.assert_nothing_started();
}

#[test]
fn a_script_reads_the_same_however_it_was_saved() {
    let bench = Bench::echo();
    let clean = "// A note.\nexport  const meta = {name: '名'}\nreturn [`a\nb`]";
    let utf16 = [0xff, 0xfe].into_iter().chain(clean.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    for bytes in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\n```js\n{clean}\n```\n").into_bytes(),
        utf16,
    ] {
        bench.write("s.js", bytes);
        let run = bench.cli_json(&["run", "s.js"]);
        assert_eq!((result(&run), &run["graph"]), (json!(["a\nb"]), &json!("名")));
    }
}

#[test]
fn a_script_at_a_gate_is_paused_and_replays_on_each_decision() {
    let bench = Bench::echo();
    bench.write(
        "s.js",
        "let note = '', said
        do {
          const draft = await agent('draft ' + note)
          said = await gate('Publish?', {show: {draft: draft.summary}, allowChanges: true})
          note = said.comment
        } while (!said.approved)
        await gate('Really?')",
    );
    assert_eq!(bench.cli(&["run", "s.js"]).code, 3);
    let (run_id, (_server, page)) = (&bench.run_ids()[0], bench.approvals());
    let dossier = page.dossier(&page.gates()[0]);
    assert_has(&dossier, "draft done");
    assert_eq!(dossier["is_in_script"], true);
    for (step, decision, comment) in
        [("gate@1", "request_changes", "shorter"), ("gate@2", "approve", ""), ("gate-2@1", "reject", "No.")]
    {
        wait_until("it pauses", || bench.cli_json(&["show", run_id])["status"] == "paused");
        assert_eq!(pluck(&page.gates().into(), "step"), json!([step]));
        page.accepts(&page.gates()[0], decision, comment);
    }
    assert_eq!(bench.cli_json(&["show", run_id, "--wait"])["failed_code"], "human_rejected");
    assert_eq!(bench.vendor.prompts("draft"), ["draft ", "draft shorter"]);
    bench.assert_verified(run_id);
}

#[test]
fn every_script_in_the_docs_runs_on_made_up_answers() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let described = mcp.tools.iter().find(|tool| tool["name"] == "atlas_run_script").unwrap();
    let example =
        text(&described["description"]).split_once("Example:").unwrap().1.split_once("Also:").unwrap().0.to_owned();
    let pages = ["docs/scripts.md", "skill/references/scripts.md"]
        .map(|page| std::fs::read_to_string(project_file(page)).unwrap());
    for script in
        pages.iter().map(|page| page.split("```js").nth(1).unwrap().split_once("```").unwrap().0).chain([&*example])
    {
        let preview = mcp.ok("run_script", json!({"script": script, "task": "t", "dry_run": true}));
        assert_eq!(
            (&preview["finished"], &preview["blockers"], &preview["problems"]),
            (&json!(true), &json!([]), &json!([])),
            "{script}"
        );
    }
}

#[test]
fn any_amount_of_space_may_follow_export() {
    let bench = Bench::echo();
    let script = format!("export{}const meta = {{name: 'wide'}}\nreturn 1", " ".repeat(70_000));
    assert_eq!(bench.mcp().run_script(&script)["graph"], "wide");
}

#[test]
fn an_integer_that_javascript_rounds_brings_a_warning() {
    let bench = Bench::new(|seen| Reply::text(format!(r#"{{"id": {}}}"#, seen.tag)));
    let mut mcp = bench.mcp();
    assert_has(&mcp.run_script("return (await agent('7304512398765432109')).id")["warnings"], "7304512398765432109");
    assert_eq!(mcp.run_script("return (await agent('9007199254740991')).id")["warnings"], json!([]));
}
