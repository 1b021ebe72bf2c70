//! Spans over OTLP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::support::*;

/// Its address, and each request's head and body.
fn collector() -> (String, Receiver<(String, Vec<u8>)>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener.incoming().flatten().try_for_each(|mut socket| {
            let (mut reader, mut head) = (BufReader::new(&socket), String::new());
            while reader.read_line(&mut head).unwrap() > 2 {}
            let mut body =
                vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap()];
            reader.read_exact(&mut body).unwrap();
            sender.send((head, body)).map(|()| {
                socket.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").unwrap()
            })
        })
    });
    (address, requests)
}

#[test]
fn a_run_is_one_trace_across_writers_and_holds_no_text() {
    let bench = Bench::new(|seen| {
        if seen.model == "m" { Reply::error(400, "private reason") } else { Reply::text("private reply").tokens(11, 7) }
    });
    let (address, requests) = collector();
    bench.write("w.yaml", "name: w\nnodes:\n  - {id: a, type: llm, prompt: private prompt, fallback: ['B:spare']}\n  - {id: g, type: human, prompt: private}\nedges: [{from: a, to: g}]");
    let cli = |args: &[&str]| {
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*address),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=7"),
        ];
        bench.command(args).envs(variables).output().unwrap().status.code()
    };
    assert_eq!([cli(&["run", "w.yaml", "private task"]), cli(&["cancel", &bench.run_ids()[0]])], [Some(3), Some(0)]);
    let mut spans = Vec::new();
    for (head, body) in requests.try_iter() {
        assert!(
            head.starts_with("POST /v1/traces")
                && head.contains("x-team: 7")
                && !String::from_utf8_lossy(&body).contains("private"),
            "{head}"
        );
        spans.extend(
            serde_json::from_slice::<Value>(&body).unwrap()["resourceSpans"][0]["scopeSpans"][0]["spans"]
                .as_array()
                .unwrap()
                .clone(),
        );
    }
    let spans = Value::from(spans);
    assert_eq!(pluck(&spans, "name"), json!(["chat m", "chat spare", "invoke_agent a", "invoke_workflow w"]));
    assert_eq!(pluck(&spans, "parentSpanId"), json!([spans[2]["spanId"], spans[2]["spanId"], spans[3]["spanId"], ""]));
    assert_eq!(pluck(&spans, "traceId"), json!(vec![&spans[0]["traceId"]; 4]));
    let attribute = |span: usize, key: &str| {
        spans[span]["attributes"].as_array().unwrap().iter().find(|one| one["key"] == key).unwrap()["value"].clone()
    };
    assert_eq!(
        [attribute(0, "error.type"), attribute(1, "gen_ai.usage.input_tokens")],
        [json!({"stringValue": "bad_request"}), json!({"intValue": "11"})]
    );
}

#[test]
fn protobuf_is_the_default_and_a_collector_that_is_away_costs_nothing() {
    let (bench, (address, requests)) = (Bench::echo(), collector());
    bench.write("w.yaml", CHAIN);
    let closed = format!("http://127.0.0.1:{}", free_port());
    for address in [address, closed] {
        assert!(
            bench
                .command(&["run", "w.yaml", "t"])
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", address)
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    assert_has(requests.try_recv().unwrap().0, "application/x-protobuf");
}
