//! A home whose OpenAI and Anthropic keep a cache, batches and a bill.

use std::sync::Arc;

use atlas_provider_conformance::strict::account::{Account, Bill};

use super::site::{Site, Visit, answer};
use super::*;

pub const MODELS: [&str; 2] = ["OpenAI:gpt-6.1-sol", "Anthropic:claude-sonnet-5-5"];

pub const THREE_PASSES: &str = r#"
name: looped
entry: a
nodes:
  - {id: a, type: llm, prompt: Write., consumes: [brief]}
  - {id: b, type: script, code: 'return {verdict: "again"}'}
edges: [{from: a, to: b}, {from: b, when: again, to: a}, {from: b, when: done, to: END}, {from: b, when: __exhausted__, to: END}]
guards: {max_iterations: 3}
"#;

pub struct Billed {
    pub bench: Bench,
    pub account: Arc<Account>,
    pub site: Site,
}

pub fn passed_to(account: &Account, visit: &Visit) -> String {
    let given = account.answer(&visit.head, &visit.body);
    answer(given.status, &format!("Content-Type: {}\r\n", given.content_type), &given.body)
}

impl Billed {
    pub fn new(model: &str) -> Self {
        Self::behind(model, passed_to)
    }

    pub fn behind(model: &str, gateway: impl Fn(&Account, &Visit) -> String + Send + Sync + 'static) -> Self {
        let account = Arc::<Account>::default();
        let served = account.clone();
        let site = Site::start(move |visit| gateway(&served, visit));
        let bench = Bench::echo();
        let moved = ["openai", "anthropic"].map(|vendor| {
            format!("{0}_BASE_URL={1}\n{0}_API_KEY={KEY}\n", vendor.to_uppercase(), site.url(&format!("/{vendor}/v1")))
        });
        bench.write("config/.env", moved.concat() + &format!("TEST_KEY={KEY}\n"));
        bench.configure("settings.json", json!({"default_model": model, "default_max_cost_usd": 100}));
        bench.write("brief.txt", "The harbour's rules, at some length.\n".repeat(1000));
        Self { bench, account, site }
    }

    pub fn bill(&self) -> Bill {
        self.account.state().bill
    }

    /// The arguments that run this workflow, on `rows` and a long `brief`.
    pub fn job(&self, yaml: &str, row_count: usize) -> Vec<&'static str> {
        let rows = Value::from_iter((0..row_count).map(|row| format!("Reply with: row {row}.")));
        self.bench.write("rows.json", rows.to_string());
        self.bench.write("w.yaml", yaml);
        vec!["run", "w.yaml", "--attach", "rows=rows.json", "--attach", "brief=brief.txt"]
    }

    pub fn run(&self, yaml: &str, row_count: usize, flags: &[&'static str]) -> Value {
        self.bench.cli_json(&[&self.job(yaml, row_count), flags].concat())
    }

    /// The run is done, and its ledger holds exactly what the vendor billed.
    #[track_caller]
    pub fn assert_done_for_its_bill(&self, run: &Value) {
        assert_eq!(run["status"], "done", "{}", run["failed_error"]);
        assert_eq!(run["totals"]["cost_usd"], self.bill().usd());
        self.bench.assert_verified(id(run));
    }
}

pub fn list(fields: &str) -> String {
    format!(
        "name: list\nnodes:\n  - {{id: a, type: llm, prompt: Answer., for_each: {{over: rows, max_items: 500}}, {fields}}}\n"
    )
}
