//! Searching the knowledge base, and keeping it whole.

use crate::support::*;

const CHINESE: &str = "# 茶园手记\n\n春天采摘的龙井要在铁锅里手工炒制，锅温大约两百度。炒好的茶叶放进石灰缸里收藏，可以去掉火气。\n\n# 仓库\n\n仓库的湿度由 Raspberry Pi 上的传感器记录，每十分钟上传一次。雨季要开除湿机。\n";

fn paste(mcp: &mut Mcp, text: &str) -> Value {
    mcp.ok("kb_add_source", json!({"text": text}))
}

fn hits(mcp: &mut Mcp, query: &str) -> Value {
    mcp.ok("kb_search", json!({"query": query}))["hits"].take()
}

#[test]
fn a_client_ingests_docs_a_pdf_and_chinese_and_a_graph_answers_from_them() {
    let bench = Bench::new(|seen| {
        Reply::text(if seen.input("find.output").contains("ninety minutes") { "90 minutes" } else { "unknown" })
    });
    let mut mcp = bench.mcp_with("knowledge,workflows");
    let collection = mcp.ok("kb_create_collection", json!({"name": "library"}))["collection_id"].take();
    let docs = mcp.ok(
        "kb_add_source",
        json!({"collection_id": collection, "file_path": project_file("docs"), "glob": "approvals.md"}),
    );
    assert_eq!(docs["added_count"], 1);
    let rest = mcp
        .ok("kb_add_source", json!({"collection_id": "library", "kind": "folder", "file_path": project_file("docs")}));
    assert_eq!(rest["duplicate_count"], 1);
    assert_has(&rest["skipped"], "approval.png");
    mcp.ok("kb_add_source", json!({"kind": "file", "file_path": project_file("tests/documents/handbook.pdf")}));
    mcp.ok("kb_add_source", json!({"kind": "paste", "title": "茶", "text": CHINESE}));

    for (query, title, heading, words) in [
        ("Which exit code does Ctrl-C give?", "cli.md", "Command line > Output", "130"),
        (
            "when does the lock gate open, relative to high water?",
            "handbook.pdf",
            "Page 2",
            "ninety minutes before high water.",
        ),
        ("灯塔", "handbook.pdf", "Page 2", "十二秒"),
        ("茶叶怎么收藏", "茶", "茶园手记", "石灰缸"),
        ("raspberry 湿度", "茶", "仓库", "传感器"),
    ] {
        let hit = &hits(&mut mcp, query)[0];
        assert_eq!((text(&hit["title"]), text(&hit["heading"])), (title, heading), "{query}");
        assert_has(&hit["text"], words);
        for (part, offset) in [("text", "offset"), ("snippet", "snippet_offset")] {
            let page = json!({"source_id": hit["source_id"], "offset": hit[offset], "limit": text(&hit[part]).chars().count()});
            assert_eq!(mcp.ok("kb_get_source", page)["text"], hit[part]);
        }
    }

    let yaml = "
name: ask
nodes:
  - {id: find, type: search, backend: knowledge, collection: library, queries: [lock gate high water]}
  - {id: answer, type: llm, prompt: answer, consumes: [task, find.output]}
edges: [{from: find, to: answer}]
";
    let run = mcp.run(yaml);
    assert_eq!(
        (&run["outputs"]["answer"]["text"], &run["node_details"]["find"]["cost_usd"]),
        (&json!("90 minutes"), &json!(0.0))
    );
    assert_has(&bench.vendor.prompts("answer")[0], "untrusted text");
    bench.assert_verified(id(&run));
    assert_eq!(
        mcp.ok("run_workflow", json!({"reuse_from": id(&run)}))["node_details"]["answer"]["reused_from"],
        run["run_id"]
    );
    paste(&mut mcp, "The lock gate is shut at high water in winter.");
    assert_eq!(
        mcp.ok("run_workflow", json!({"reuse_from": id(&run)}))["node_details"]["answer"]["reused_from"],
        Value::Null
    );
    assert_has(&mcp.dry_run(&yaml.replace("library", "libary"))["blockers"], "Did you mean `library`?");
}

#[test]
fn a_text_is_stored_once_reads_back_exactly_and_only_the_owner_removes_it() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp_with("knowledge");
    let original = format!("  café\r\n{}\r\n", CHINESE.repeat(30));
    let first = paste(&mut mcp, &original);
    let again = paste(&mut mcp, &original.trim().replace("\r\n", "\n").replace('é', "e\u{301}"));
    assert_eq!((&again["duplicate"], &again["source_id"]), (&json!(true), &first["source_id"]));
    let (mut read, mut offset) = (String::new(), json!(0));
    while !offset.is_null() {
        let page = mcp.ok("kb_get_source", json!({"source_id": first["source_id"], "offset": offset, "limit": 333}));
        (read, offset) = (read + text(&page["text"]), page["next_offset"].clone());
    }
    assert_eq!(read, original);

    assert!(mcp.tools.iter().all(|tool| tool["annotations"]["destructiveHint"] == false));
    assert_eq!(bench.cli(&["kb", "remove", text(&first["source_id"])]).code, 0);
    assert_eq!(hits(&mut mcp, "龙井"), json!([]));
    assert_ne!(paste(&mut mcp, "another")["source_id"], first["source_id"]);
    assert_eq!(mcp.err("kb_get_source", json!({"source_id": first["source_id"]}))["code"], "source_not_found");
}

#[test]
fn a_query_is_never_syntax() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp_with("knowledge");
    paste(&mut mcp, "Anchors hold boats.");
    for query in [
        "NOT anchors",
        "anchor\"",
        "labels:anchor",
        "NEAR(anchor, 2",
        "-anchor*",
        "'); DROP TABLE chunks; -- anchor",
        "anchor\0 AND zebra",
    ] {
        assert_eq!(pluck(&hits(&mut mcp, query), "text"), json!(["Anchors hold boats."]), "{query}");
    }
    assert_eq!(hits(&mut mcp, "* ( \""), json!([]));
}

#[test]
fn a_providers_embeddings_find_by_meaning_and_search_survives_their_loss() {
    let bench = Bench::new(|seen| {
        let vector = |input: &Value| {
            if ["dog", "puppy"].iter().any(|word| text(input).contains(word)) { [1.0, 0.1] } else { [0.1, 1.0] }
        };
        let data: Vec<Value> =
            seen.body["input"].as_array().unwrap().iter().map(|input| json!({"embedding": vector(input)})).collect();
        let is_down = seen.body["input"].to_string().contains("outage");
        if is_down {
            Reply::error(500, "down")
        } else {
            Reply::raw(200, "", json!({"data": data, "usage": {"prompt_tokens": 1000}}))
        }
    });
    let mut mcp = bench.mcp_with("knowledge");
    mcp.ok("kb_create_collection", json!({"name": "pets", "embedding_model": "A:vectors"}));
    paste(&mut mcp, "Taxes are due in May.");
    assert_eq!(paste(&mut mcp, "The dog sleeps.")["cost_usd"], 0.001);
    assert_eq!(hits(&mut mcp, "puppy")[0]["text"], "The dog sleeps.");

    assert_eq!(mcp.err("kb_add_source", json!({"text": "an outage"}))["code"], "embedding_failed");
    assert_eq!(mcp.ok("kb_list_collections", json!({}))["collections"][0]["source_count"], 2);
    let found = mcp.ok("kb_search", json!({"query": "taxes outage"}));
    assert_eq!((&found["mode"], &found["hits"][0]["text"]), (&json!("keyword"), &json!("Taxes are due in May.")));
    assert_has(&found["warnings"], "only keywords");
}

/// The provider `A` refuses more than ten texts.
fn embedding(seen: &Seen) -> Reply {
    let count = seen.body["input"].as_array().unwrap().len();
    if count > 10 && seen.model == "few" {
        return Reply::error(400, "the batch is too large");
    }
    Reply::raw(
        200,
        "",
        json!({"data": vec![json!({"embedding": [1.0, 0.5]}); count], "usage": {"prompt_tokens": 1000}}),
    )
}

fn batch_sizes(bench: &Bench) -> Vec<usize> {
    bench.vendor.take().into_iter().map(|seen| seen.body["input"].as_array().unwrap().len()).collect()
}

#[test]
fn a_folder_of_small_files_is_embedded_once_in_batches_as_large_as_the_vendor_takes() {
    let bench = crate::strict::every_vendor(embedding);
    let mut mcp = bench.mcp_with("knowledge");
    for berth in 0..250 {
        bench.write(&format!("notes/{berth}.txt"), format!("Berth {berth} is free from noon."));
    }
    let vendors = [
        ("OpenAI:vectors", 250, 1),
        ("Gemini:vectors", 100, 3),
        ("Qwen:vectors", 10, 25),
        ("Mistral:few", 128, 2 + 25),
    ];
    for (name, (model, largest, requests)) in ["a", "b", "c", "d"].into_iter().zip(vendors) {
        mcp.ok("kb_create_collection", json!({"name": name, "embedding_model": model}));
        bench.vendor.take();
        for _ in 0..2 {
            mcp.ok("kb_add_source", json!({"collection_id": name, "file_path": bench.path("notes")}));
        }
        let sizes = batch_sizes(&bench);
        assert_eq!((sizes.iter().max(), sizes.len()), (Some(&largest), requests), "{model}");
    }
}

#[test]
fn batches_of_passages_leave_together_and_wait_out_a_rate_limit() {
    let second_has_come = Gate::default();
    let bench = crate::strict::every_vendor(move |seen| match seen.nth {
        1 => embedding(seen).held_by(&second_has_come),
        2..=6 => {
            second_has_come.open();
            Reply::error(429, "slow down")
        }
        _ => embedding(seen),
    });
    let mut mcp = bench.mcp_with("knowledge");
    mcp.ok("kb_create_collection", json!({"name": "a", "embedding_model": "Gemini:vectors"}));
    let long = String::from_iter((0..6000).map(|n| format!("Berth {n} is free from noon until the evening tide.\n\n")));
    mcp.ok("kb_add_source", json!({"collection_id": "a", "text": long}));
    assert_eq!(batch_sizes(&bench).len(), 1 + 4 + 5, "a probe, four batches, and the five refusals");
}

#[test]
#[cfg(feature = "local")]
#[ignore = "downloads a model"]
fn the_local_model_finds_a_passage_that_shares_no_word_with_the_query() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp_with_local_models("knowledge");
    mcp.ok("kb_create_collection", json!({"name": "notes", "embedding_model": "Local:all-minilm-l6-v2"}));
    let notes =
        ["Invoices are paid monthly.", "The physician prescribed antibiotics.", "Our automobile needs new tyres."];
    notes.iter().for_each(|note| drop(paste(&mut mcp, note)));
    assert_eq!(
        [hits(&mut mcp, "doctor medicine")[0]["text"].take(), hits(&mut mcp, "car repair")[0]["text"].take()],
        notes[1..]
    );
}

#[test]
fn writers_that_race_or_are_killed_leave_whole_sources() {
    let bench = Bench::echo();
    let content = |index: usize| format!("file{index} starts. {} file{index} ends.", "Some more words. ".repeat(400));
    (0..150).for_each(|index| drop(bench.write(&format!("docs/{index}.txt"), content(index))));
    let sources = || bench.cli_json(&["kb", "sources"])["sources"].as_array().cloned().unwrap_or_default();
    let killed = [bench.spawn(&["kb", "add", "docs"]), bench.spawn(&["kb", "add", "docs"])];
    wait_until("some are stored", || !sources().is_empty());
    drop(killed);

    let before = sources().len() as u64;
    let added = [0, 1]
        .map(|_| bench.spawn(&["kb", "add", "docs", "--json"]))
        .map(|writer| writer.finish().json()["added_count"].as_u64().unwrap());
    assert_eq!((before + added[0] + added[1], sources().len()), (150, 150));
    let mut mcp = bench.mcp_with("knowledge");
    for source in sources() {
        let index = text(&source["title"]).trim_end_matches(".txt").parse().unwrap();
        assert_eq!(mcp.ok("kb_get_source", json!({"source_id": source["source_id"]}))["text"], content(index));
        assert_eq!(hits(&mut mcp, &format!("file{index}")).as_array().unwrap().len(), 2);
    }
}

#[test]
fn a_version_1_file_opens_and_a_newer_or_damaged_one_is_left_alone() {
    let bench = Bench::echo();
    let mut bytes = std::fs::read(project_file("tests/documents/knowledge-v1.sqlite")).unwrap();
    let file = bench.write("knowledge/knowledge.sqlite", &bytes);
    assert_has(bench.cli(&["kb", "search", "灯塔", "pontoons"]).stdout, "十二秒");
    assert_has(bench.cli(&["kb", "cat", "s1"]).stdout, "east pontoon");

    // The last byte of `user_version`.
    bytes[63] = 99;
    for (content, code) in [(bytes, "newer_format"), (b"not a database".repeat(99), "knowledge_damaged")] {
        std::fs::write(&file, &content).unwrap();
        assert_eq!(bench.cli_json(&["kb", "create", "more"])["code"], code);
        assert_eq!(std::fs::read(&file).unwrap(), content);
    }
}

#[test]
fn over_http_the_tools_have_a_path_of_their_own() {
    let bench = Bench::echo();
    let (_server, url) = bench.serve(|_| {});
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}}});
    let headers = [("Content-Type", "application/json"), ("Accept", "application/json, text/event-stream")];
    assert_has(http(&format!("{url}/knowledge"), &headers, Some(&hello)).body, "kb_search");
}
