//! `atlas models`, and reading new prices into it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::strict::{every_vendor, strictly};
use crate::support::*;

const NEW_MODEL: &str = "OpenAI:gpt-6.9-nova";

/// In LiteLLM's format, with one model that Atlas does not know and one that it does.
fn table() -> Value {
    json!({
        "sample_spec": {"litellm_provider": "one of the providers", "input_cost_per_token": "a number"},
        "gpt-6.9-nova": {
            "litellm_provider": "openai", "mode": "chat", "input_cost_per_token": 3e-6, "output_cost_per_token": 1.2e-5,
            "max_input_tokens": 400_000, "max_output_tokens": 9000,
        },
        "groq/openai/gpt-oss-20b": {"litellm_provider": "groq", "input_cost_per_token": 2e-7, "output_cost_per_token": 4e-7},
    })
}

fn update(bench: &Bench, table: impl ToString) -> Finished {
    bench.write("table.json", table.to_string());
    bench.cli(&["models", "--update", "--from", "table.json"])
}

fn price(bench: &Bench, model: &str) -> Value {
    let price = &bench.cli_json(&["models", model])["models"][0]["price"];
    json!([price["input_per_m"], price["output_per_m"]])
}

#[test]
fn after_an_update_a_new_model_runs_under_a_cap_and_the_owners_price_still_wins() {
    let bench = every_vendor(strictly);
    bench.write("w.yaml", single(&format!("model: '{NEW_MODEL}', temperature: 0")));
    let capped = ["run", "w.yaml", "t", "--max-cost", "1"];
    let refused = bench.cli(&capped);
    assert_eq!(refused.code, 2);
    assert_has(refused.stderr, "atlas models --update");

    assert_has(update(&bench, table()).stdout, "Groq:openai/gpt-oss-20b: $0.20 in and $0.40 out, from $0.17 in");
    let run = bench.cli_json(&capped);
    let sent = bench.vendor.take().remove(0);
    assert_eq!((&run["status"], &sent.body["max_completion_tokens"]), (&json!("done"), &json!(9000)), "{run}");
    let [input, output] = ["input_tokens", "output_tokens"].map(|count| run["totals"][count].as_u64().unwrap());
    assert_eq!(run["totals"]["cost_usd"], (3 * input + 12 * output) as f64 / 1e6);
    assert_eq!(price(&bench, "Groq:openai/gpt-oss-20b"), json!([0.2, 0.4]));

    bench.configure("pricing.json", json!({"prices": {NEW_MODEL: {"input_per_m": 1, "output_per_m": 2}}}));
    assert_eq!(price(&bench, NEW_MODEL), json!([1.0, 2.0]));
}

#[test]
fn a_damaged_or_absurd_table_changes_nothing() {
    let bench = every_vendor(strictly);
    assert_eq!(update(&bench, table()).code, 0);
    let before = bench.read("config/model-table.json");
    let with = |model: &str, field: &str, value: Value| {
        let mut table = table();
        table[model][field] = value;
        table.to_string()
    };
    for (table, words) in [
        (table().to_string()[..200].to_owned(), "not a JSON object"),
        ("<html>Sign in</html>".to_owned(), "not a JSON object"),
        ("{}".to_owned(), "no price"),
        (with("gpt-6.9-nova", "input_cost_per_token", json!(-1e-6)), "input_cost_per_token"),
        (with("gpt-6.9-nova", "output_cost_per_token", json!(12)), "output_cost_per_token"),
        (with("gpt-6.9-nova", "output_cost_per_token", json!("1.2e-5")), "output_cost_per_token"),
        (table().to_string().replace("3e-6", "3e-12").replace("0.000012", "1.2e-11"), "costs less than"),
        (with("gpt-6.9-nova", "max_input_tokens", json!(1e12)), "max_input_tokens"),
        (with("groq/openai/gpt-oss-20b", "input_cost_per_token", json!(0)), "in Atlas's own table"),
    ] {
        let refused = update(&bench, &table);
        assert_eq!(refused.code, 2, "{table}");
        assert_has(&refused.stderr, words);
        assert_eq!(bench.read("config/model-table.json"), before);
    }
}

#[test]
fn an_old_copy_adds_its_models_and_replaces_no_newer_price() {
    let bench = every_vendor(strictly);
    let built_in = price(&bench, "Groq:openai/gpt-oss-20b");
    let copy = std::fs::File::options().write(true).open(bench.write("table.json", table().to_string())).unwrap();
    copy.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(bench.cli_json(&["models", "--update", "--from", "table.json"])["as_of"], "1970-01-01");
    assert_eq!([price(&bench, "Groq:openai/gpt-oss-20b"), price(&bench, NEW_MODEL)], [built_in, json!([3.0, 12.0])]);
}

#[test]
fn a_table_is_fetched_from_an_address() {
    let bench = every_vendor(strictly);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/table.json", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (mut socket, status) in listener.incoming().flatten().zip([404, 200]) {
            BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
            // A client that has seen the 404 need not stay for the rest.
            let _ = write!(socket, "HTTP/1.1 {status} X\r\n\r\n{}", table());
        }
    });
    let fetch = || bench.cli(&["models", "--update", "--from", &url]);
    assert_has(fetch().stderr, "404");
    assert_eq!((fetch().code, price(&bench, NEW_MODEL)), (0, json!([3.0, 12.0])));
}

#[test]
fn the_list_shows_what_is_ready_first_and_each_fix_once() {
    let bench = Bench::echo();
    std::fs::remove_dir_all(bench.path("config")).unwrap();
    bench.write("config/.env", format!("MISTRAL_API_KEY={KEY}\n"));
    let listed = Finished::from(bench.command(&["models"]).env("PATH", bench.path("empty")).output().unwrap()).stdout;
    assert!(listed.lines().nth(1).unwrap().starts_with("Mistral:"), "{listed}");
    assert!(listed.rfind("Mistral:") < listed.find("not ready"), "{listed}");
    for fix in ["OPENAI_API_KEY=", "GEMINI_API_KEY=", "DASHSCOPE_API_KEY=", "OLLAMA_BASE_URL"] {
        assert_eq!(listed.matches(fix).count(), 1, "{fix} in {listed}");
    }
}
