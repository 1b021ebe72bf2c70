//! Prompt caching and the quote, against vendors that keep a cache and a bill.

use crate::support::billed::{Billed, MODELS, THREE_PASSES, list, passed_to};
use crate::support::site::answer;
use crate::support::*;

fn writes_and_reads(billed: &Billed) -> (u64, u64) {
    (billed.bill().cache_writes, billed.bill().cache_reads)
}

#[track_caller]
fn assert_near(estimate: &Value, actual: f64) {
    let ratio = estimate.as_f64().unwrap() / actual;
    assert!((0.85..1.15).contains(&ratio), "{estimate} for {actual}");
}

#[test]
fn one_item_caches_what_a_list_shares_wherever_the_author_put_it() {
    for (model, inputs) in MODELS.into_iter().flat_map(|model| [(model, "[brief]"), (model, "[item, brief]")]) {
        let billed = Billed::new(model);
        let run = billed.run(&list(&format!("consumes: {inputs}")), 40, &[]);
        billed.assert_done_for_its_bill(&run);
        assert_eq!(writes_and_reads(&billed), (1, 39), "{model} {inputs}");
        assert_eq!(billed.bench.mcp().read_json(&run, "a.output")[39]["output"], "row 39.");
        let bill = billed.bill();
        assert_eq!(run["totals"]["saved_usd"], (bill.list_nanousd - bill.nanousd) as f64 / 1e9);
        assert_has(billed.bench.cli(&["show", id(&run)]).stdout, "against list price");

        let uncached = billed.run(&list(&format!("consumes: {inputs}, cache: false")), 40, &["--reuse"]);
        assert_eq!(uncached["totals"]["calls"], 0, "caching is no part of a key");
    }
}

#[test]
fn the_parts_that_are_sent_make_up_what_was_recorded() {
    let billed = Billed::new(MODELS[1]);
    let run = billed.run(&list("consumes: [brief]"), 2, &[]);
    let recorded = pluck(&json!(billed.bench.events_of(id(&run), "step_started")), "projection");
    for request in billed.site.json("/anthropic").as_array().unwrap() {
        let parts = pluck(&request["messages"][0]["content"], "text");
        let whole = atlas_core::digest::Digest::of(format!("{}{}", text(&parts[0]), text(&parts[1])));
        assert_has(&recorded, &whole.to_string());
    }
}

#[test]
fn no_premium_is_paid_for_a_prompt_that_is_read_once() {
    for model in MODELS {
        for (yaml, row_count) in [
            (single("consumes: [brief]"), 1),
            (list("consumes: [brief]"), 1),
            (list("consumes: [brief], cache: false"), 5),
        ] {
            let billed = Billed::new(model);
            let run = billed.run(&yaml, row_count, &[]);
            assert_eq!(
                (billed.bill().share_of_list(), &run["totals"]["saved_usd"]),
                (1.0, &Value::Null),
                "{model} {yaml}"
            );
        }
    }
}

#[test]
fn siblings_passes_sub_workflows_and_a_scripts_calls_each_write_once() {
    let siblings = "
name: panel
nodes:
  - {id: a, type: llm, prompt: Find errors., consumes: [rows, brief]}
  - {id: b, type: llm, prompt: Find gaps., consumes: [brief]}
  - {id: c, type: llm, prompt: Find risks., consumes: [brief]}
";
    let nested = "name: nested\nnodes: [{id: each, type: workflow, workflow: inner, for_each: {over: rows}, with: {brief: brief}}]";
    let script = "export const meta = {name: 's'};\nreturn await parallel([1, 2, 3].map(n => () => agent(`${task}\\n\\nPart ${n}`)));";
    for model in MODELS {
        for yaml in [siblings, THREE_PASSES, nested] {
            let billed = Billed::new(model);
            billed.bench.write("workflows/inner.yaml", single("consumes: [item, brief]"));
            billed.assert_done_for_its_bill(&billed.run(yaml, 3, &[]));
            assert_eq!(writes_and_reads(&billed), (1, 2), "{model} {yaml}");
        }
        let billed = Billed::new(model);
        billed.bench.write("s.js", script);
        billed.assert_done_for_its_bill(&billed.bench.cli_json(&["run", "s.js", &billed.bench.read("brief.txt")]));
        assert_eq!(writes_and_reads(&billed), (1, 2), "{model}");
    }
}

#[test]
fn each_turn_of_a_tool_loop_reads_the_turns_before_it() {
    let yaml = "name: tools\nnodes: [{id: a, type: llm, prompt: 'Turns with tools: 11', consumes: [brief], tools: [kb_list_collections], max_turns: 20}]";
    for model in MODELS {
        let billed = Billed::new(model);
        billed.assert_done_for_its_bill(&billed.run(yaml, 1, &[]));
        let bill = billed.bill();
        assert_eq!((bill.calls, bill.cache_reads), (12, 11), "{model}");
        assert!(bill.share_of_list() < 0.25, "{bill:?}");
        assert_near(&billed.run(yaml, 1, &["--dry-run"])["quote"]["expected_usd"], bill.usd());
    }
}

#[test]
fn a_gateway_that_refuses_the_marks_is_sent_none() {
    for model in MODELS {
        let billed = Billed::behind(model, |account, visit| {
            match ["cache_control", "prompt_cache"].into_iter().find(|mark| visit.body.contains(mark)) {
                Some(mark) => answer(400, "", &format!("messages.0.content.0.{mark}: Extra inputs are not permitted")),
                None => passed_to(account, visit),
            }
        });
        let run = billed.run(&list("consumes: [brief]"), 3, &[]);
        billed.assert_done_for_its_bill(&run);
        assert_has(&run["warnings"], "the request to cache the prompt was not sent");
    }
}

#[test]
fn a_sample_makes_the_projection_and_the_next_quote_true() {
    for (model, flags) in [(MODELS[0], &[][..]), (MODELS[1], &["--economy"])] {
        let billed = Billed::new(model);
        let yaml = list("consumes: [brief], max_output_tokens: 1000");
        let sample = billed.run(&yaml, 200, &[&["--sample", "10"], flags].concat());
        let quote = billed.run(&yaml, 200, &[&["--dry-run"], flags].concat())["quote"].clone();
        *billed.account.state() = Default::default();
        billed.assert_done_for_its_bill(&billed.run(&yaml, 200, flags));
        assert_near(&sample["projected_usd"], billed.bill().usd());
        assert_near(&quote["expected_usd"], billed.bill().usd());
        let [dear, cheap] =
            if flags.is_empty() { ["expected_usd", "economy_usd"] } else { ["without_economy_usd", "expected_usd"] };
        assert!(quote[cheap].as_f64().unwrap() < 0.65 * quote[dear].as_f64().unwrap(), "{quote}");
    }
}

#[test]
fn a_quote_carries_counts_through_lists_and_takes_failure_as_rare() {
    let billed = Billed::new(MODELS[1]);
    let chained = list("consumes: []")
        + "  - {id: b, type: llm, prompt: b, consumes: [], for_each: {over: a.output, max_items: 500}}
  - {id: c, type: llm, prompt: c, consumes: [], for_each: {over: b.output, max_items: 500, batch: 2}}
edges: [{from: a, to: b}, {from: b, to: c}]";
    let quote = &billed.run(&chained, 3, &["--dry-run"])["quote"];
    assert_eq!((&quote["expected_calls"], &quote["worst_case_calls"]), (&json!(8.0), &json!(8)));

    let mending = "
name: mending
entry: a
nodes:
  - {id: a, type: llm, prompt: a, consumes: [], on_error: branch}
  - {id: mend, type: llm, prompt: mend, consumes: [], tools: [kb_list_collections]}
edges: [{from: a, to: END}, {from: a, when: __failed__, to: mend}, {from: mend, to: a}]
guards: {max_iterations: 50, max_cost_usd: 5}
";
    let preview = billed.run(mending, 1, &["--dry-run"]);
    assert_eq!((&preview["quote"]["expected_calls"], &preview["quote"]["worst_case_usd"]), (&json!(1.0), &json!(5.0)));
    assert_eq!(preview["nodes"][0]["quote"]["worst_case_usd"], 5.0);
}
