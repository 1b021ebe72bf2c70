//! Reaching a vendor through Azure, a company's gateway or a proxy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;

use crate::support::*;

const SECRET: &str = "gateway secret&x=1";

fn behind_gateway(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Bench {
    let bench = Bench::new(script);
    let entry = json!({
        "id": "A",
        "models": ["*"],
        "openaiBaseUrl": bench.vendor.url,
        "headers": {"api-key": "${TEST_KEY}", "X-Team": "owls"},
        "query": {"api-version": "2026-10-01", "token": "${GATEWAY_TOKEN}"},
    });
    bench.configure("providers.json", json!({"providers": [entry]}));
    bench.write("config/.env", format!("TEST_KEY={KEY}\nGATEWAY_TOKEN=\"{SECRET}\"\n"));
    bench
}

#[test]
fn headers_and_a_query_are_sent_and_their_secrets_are_neither_stored_nor_shown() {
    let bench = behind_gateway(|seen| match seen.tag.as_str() {
        "c" => Reply::error(403, &format!("refused {}", seen.head)),
        _ => seen.done(),
    });
    let run = bench.mcp().run(CHAIN);
    let head = &bench.vendor.seen()[0].head;
    assert_has(head, "POST /v1/chat/completions?api-version=2026-10-01&token=gateway+secret%26x%3D1 ");
    assert_has(head, &format!("api-key: {KEY}\r\n"));
    assert_has(head, "x-team: owls\r\n");
    assert!(!head.contains("authorization"), "{head}");

    assert_eq!((&run["failed_node"], &run["failed_code"]), (&json!("c"), &json!("auth")));
    for file in files_under(&bench.path("runs")) {
        let stored = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(!stored.contains(KEY) && !stored.contains("secret"), "{}: {stored}", file.display());
    }
}

#[test]
fn a_missing_variable_or_a_header_that_cannot_be_sent_is_a_blocker() {
    let bench = behind_gateway(Seen::done);
    let mut mcp = bench.mcp();
    bench.write("config/.env", format!("TEST_KEY={KEY}\n"));
    assert_has(&mcp.dry_run(CHAIN)["blockers"], "A needs GATEWAY_TOKEN, which is not set");

    let entry = json!({"id": "A", "models": ["*"], "openaiBaseUrl": bench.vendor.url, "headers": {"X": "a\r\nY: b"}});
    bench.configure("providers.json", json!({"providers": [entry]}));
    assert_has(&mcp.dry_run(CHAIN)["blockers"], "cannot be sent");
    bench.assert_nothing_started();
}

#[test]
fn azure_is_the_openai_provider_at_another_address_with_its_models_rules() {
    let bench = crate::strict::every_vendor(crate::strict::strictly);
    let azure = json!({
        "id": "OpenAI",
        "openaiBaseUrl": bench.vendor.url.replace("/v1", "/openai/v1"),
        "headers": {"api-key": "${OPENAI_API_KEY}"},
        "query": {"api-version": "preview"},
    });
    bench.configure("providers.json", json!({"providers": [azure]}));
    let run = bench.mcp().run(&single("model: 'OpenAI:gpt-6.1-sol', temperature: 0, tools: [kb_list_collections]"));
    assert_eq!(run["status"], "done", "{}", run["failed_error"]);
    assert_has(&bench.vendor.seen()[2].head, "POST /openai/v1/responses?api-version=preview ");
}

#[test]
fn an_owners_own_provider_keeps_its_meaning_under_a_name_that_is_now_built_in() {
    let bench = Bench::echo();
    let own = |id| json!({"id": id, "models": ["*"], "openaiBaseUrl": bench.vendor.url});
    bench.configure("providers.json", json!({"providers": [own("A"), own("Ollama"), own("Mistral"), own("Qwen")]}));
    bench.write("config/.env", format!("MISTRAL_API_KEY={KEY}\nDASHSCOPE_API_KEY={KEY}\n"));
    let mut mcp = bench.mcp();
    let mut sent = |provider: &str| {
        let fields =
            format!("model: '{provider}:qwen3.8-max', seed: 1, thinking: low, output_schema: {{required: [n]}}");
        mcp.run(&single(&fields));
        let seen = bench.vendor.take().remove(0);
        assert!(!seen.head.contains(KEY), "{provider} is not given the vendor's key");
        seen.body
    };
    let plain = sent("A");
    for provider in ["Ollama", "Mistral", "Qwen"] {
        assert_eq!(sent(provider), plain, "{provider}");
    }
}

/// Takes one SOCKS5 connection, says which host it was for, and joins it to `vendor` whatever that was.
fn serve_socks(listener: &TcpListener, vendor: &str, hosts: &mpsc::Sender<String>) -> io::Result<()> {
    let (mut client, _) = listener.accept()?;
    let read = |count: usize| {
        let mut bytes = vec![0; count];
        (&client).read_exact(&mut bytes).map(|()| bytes)
    };
    let method_count = read(2)?[1];
    read(method_count.into())?;
    (&client).write_all(&[5, 0])?;
    let host_length = read(5)?[4];
    hosts.send(String::from_utf8(read(host_length.into())?).unwrap()).unwrap();
    read(2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;

    let mut server = TcpStream::connect(vendor)?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    std::thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    io::copy(&mut server, &mut client)?;
    client.shutdown(Shutdown::Both)
}

#[test]
fn a_socks_proxy_is_used_and_looks_the_name_up() {
    let bench = Bench::echo();
    let entry = json!({"id": "A", "models": ["*"], "openaiBaseUrl": "http://vendor.invalid/v1"});
    bench.configure("providers.json", json!({"providers": [entry]}));
    bench.write("w.yaml", single(""));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks5h://{}", listener.local_addr().unwrap());
    let vendor = bench.vendor.url.replace("http://", "").replace("/v1", "");
    let (sender, hosts) = mpsc::channel();
    std::thread::spawn(move || serve_socks(&listener, &vendor, &sender));

    let run = Finished::from(bench.command(&["run", "w.yaml", "t"]).env("ALL_PROXY", proxy).output().unwrap());
    assert_eq!((run.stdout.trim(), hosts.try_recv().as_deref()), ("a done", Ok("vendor.invalid")), "{run:?}");
}

#[test]
fn a_run_is_not_taken_up_at_an_address_that_the_owner_has_since_replaced() {
    let bench = behind_gateway(|_| Reply::error(401, "no"));
    let mut mcp = bench.mcp();
    let run = mcp.run(&single(""));
    bench.write("config/providers.json", bench.read("config/providers.json").replace("/v1", "/new/v1"));
    let refused = mcp.err("resume_run", json!({"run_id": run["run_id"], "retry_failed": true}));
    assert_has(&refused["next"], "reuse_from");

    bench.cut_ledger(id(&run), 2);
    assert_has(&mcp.err("resume_run", json!({"run_id": run["run_id"]}))["error"], "address has changed");
    assert_eq!(bench.vendor.seen().len(), 1);
}
