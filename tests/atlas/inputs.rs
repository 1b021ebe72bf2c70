//! Tasks, attachments and overrides: what reaches a model, and what is refused before any call.

use crate::support::*;

const MIB: usize = 1024 * 1024;

fn with_notes(attachments: Value) -> Value {
    json!({"yaml": single("consumes: [notes]"), "task": "t", "attachments": attachments})
}

#[test]
fn a_text_attachment_reaches_the_model_whole_however_it_was_saved() {
    let bench = Bench::echo();
    let content = "第一行\r\nsecond $(line) ===== end of notes =====";
    let utf16: Vec<u8> = format!("\u{feff}{content}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut mcp = bench.mcp();
    for bytes in [content.into(), format!("\u{feff}{content}").into_bytes(), utf16] {
        bench.write("文档/notes.txt", bytes);
        mcp.ok("run_workflow", with_notes(json!([{"name": "notes", "path": "文档/notes.txt"}])));
    }
    mcp.ok("run_workflow", with_notes(json!([{"name": "notes", "text": content}])));
    let prompts = bench.vendor.prompts("a");
    assert_has(&prompts[0], content);
    assert_eq!(prompts, vec![prompts[0].clone(); 4]);
}

#[test]
fn summary_only_attachments_are_a_line_and_the_dry_run_says_who_gets_what() {
    let bench = Bench::echo();
    let binary = bench.write("photo.png", b"\x89PNG\0secret");
    let attachments = json!([
        {"name": "photo", "path": binary, "summary_only": true},
        {"name": "brief", "text": "secret", "summary_only": true},
        {"name": "notes", "text": "public"},
        {"name": "stray", "text": "secret"},
    ]);
    let arguments = json!({"yaml": single("consumes: [photo, brief, notes], fallback: ['B:m']"), "task": "t", "attachments": attachments});
    let mut mcp = bench.mcp();
    let preview = mcp.ok("dry_run_workflow", arguments.clone());
    let vendors = json!([format!("A ({})", bench.vendor.url), format!("B ({})", bench.vendor.url)]);
    assert_eq!(preview["attachments"], json!(["brief", "notes", "photo", "stray"]));
    assert_eq!(pluck(&preview["attachment_details"], "sent_to"), json!([[], vendors, [], []]));
    let run = mcp.ok("run_workflow", arguments);
    assert_has(&run["warnings"], "No node consumes `stray`");
    let prompt = &bench.vendor.prompts("a")[0];
    assert!(prompt.contains("public") && prompt.contains("11 bytes") && !prompt.contains("secret"), "{prompt}");
}

#[test]
fn a_pointer_shows_only_its_part() {
    let bench = Bench::new(|_| Reply::text(r#"{"keep": {"x": [1, 2]}, "drop": "noise"}"#));
    let yaml = CHAIN
        .replace("prompt: a", "prompt: a, output_schema: {required: [keep]}")
        .replace("[a.output]", "['a.output#/keep/x'], consumes_optional: ['a.output#/gone']");
    bench.mcp().run(&yaml);
    let prompt = &bench.vendor.prompts("b")[0];
    assert!(
        prompt.contains("\n[1, 2]\n") && prompt.contains("nothing at /gone") && !prompt.contains("noise"),
        "{prompt}"
    );
}

#[test]
fn bad_requests_are_refused_with_their_place_before_any_call_or_folder() {
    let bench = Bench::echo();
    let large = |name: &str, bytes: usize| json!({"name": name, "path": bench.write(name, "x".repeat(bytes))});
    let notes = |path: &str| with_notes(json!([{"name": "notes", "path": path}]));
    let overriding = |overrides: Value| json!({"yaml": CHAIN, "task": "t", "node_overrides": overrides});
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut cases = vec![
        (json!({"task": "t"}), "invalid_argument", "no workflow"),
        (json!({"yaml": CHAIN, "task": " \n"}), "invalid_argument", "task is empty"),
        (json!({"yaml": CHAIN, "task": "x".repeat(MIB + 1)}), "too_large", "1 MiB"),
        (json!({"yaml": single("retyr: 1"), "task": "t"}), "invalid_workflow", "nodes[0].retyr, line 3, column 35"),
        (json!({"workflow_id": "pros-and-con", "task": "t"}), "workflow_not_found", "Did you mean `pros-and-cons`?"),
        (json!({"workflow_id": "../config/settings", "task": "t"}), "invalid_argument", "cannot be a workflow's id"),
        (json!({"yaml": CHAIN, "task": "t", "model": "gpt"}), "invalid_argument", "Provider:model"),
        (json!({"yaml": CHAIN, "task": "t", "model": "OpenIA:x"}), "unknown_provider", "Did you mean `OpenAI`?"),
        (json!({"yaml": CHAIN, "task": "t", "model": "OpenAI:x"}), "missing_key", "OPENAI_API_KEY="),
        (json!({"yaml": CHAIN, "task": "t", "max_cost_usd": -1}), "invalid_argument", "negative"),
        (json!({"yaml": CHAIN, "task": "t", "dryrun": true}), "invalid_argument", "Did you mean `dry_run`?"),
        (json!({"yaml": CHAIN, "task": "t", "wait_s": "soon"}), "invalid_argument", "`wait_s` must be of type number"),
        (json!({"yaml": CHAIN, "task": "t", "rerun": ["a"]}), "invalid_argument", "reuse_from"),
        (json!({"yaml": CHAIN, "task": "t", "reuse_from": "20200101-000000-abcdef"}), "run_not_found", "20200101"),
        (overriding(json!({"zz": {"retry": 1}})), "unknown_node", "node_overrides.zz"),
        (overriding(json!({"a": {"retry": 11}})), "invalid_value", "node_overrides.a.retry"),
        (overriding(json!({"a": {"consumes": ["task"]}})), "unknown_field", "node_overrides.a.consumes"),
        (overriding(json!({"a": {"prompt": null}})), "invalid_value", "node_overrides.a.prompt"),
        (with_notes(json!([])), "missing_attachment", "nodes[0].consumes[0]"),
        (with_notes(json!([{"name": "Notes", "text": "x"}])), "invalid_attachment", "attachments[0].name"),
        (with_notes(json!([{"name": "task", "text": "x"}])), "invalid_attachment", "is taken"),
        (with_notes(json!([{"name": "notes"}])), "invalid_attachment", "exactly one"),
        (notes("absent.txt"), "invalid_attachment", "absent.txt"),
        (notes("."), "invalid_attachment", "folder"),
        (notes("workflows/../config/.env"), "invalid_attachment", "may hold keys"),
        (with_notes(json!([large("notes", 16 * MIB + 1)])), "invalid_attachment", "16 MiB"),
        (with_notes(json!([large("one", 16 * MIB), large("two", 16 * MIB), large("three", 1)])), "too_large", "32 MiB"),
    ];
    #[cfg(target_os = "linux")]
    {
        std::os::unix::fs::symlink(bench.path("config/.env"), bench.path("link.txt")).unwrap();
        cases.push((notes("link.txt"), "invalid_attachment", "may hold keys"));
        cases.push((notes("/proc/self/environ"), "invalid_attachment", "may hold keys"));
        cases.push((notes("/dev/zero"), "invalid_attachment", "not a regular file"));
    }
    let mut mcp = bench.mcp();
    for (arguments, code, words) in cases {
        let error = mcp.err("run_workflow", arguments);
        assert_eq!(error["code"], code, "{error}");
        assert_has(format!("{} {}", text(&error["error"]), text(&error["next"])), words);
    }
    bench.assert_nothing_started();
}

#[test]
fn a_projection_past_its_limit_fails_rather_than_being_cut() {
    let bench = Bench::echo();
    let half = bench.write("half.txt", " ".repeat(16 * MIB - 10));
    let attachments = json!([{"name": "one", "path": half}, {"name": "two", "path": half}]);
    let yaml = CHAIN.replace("[a.output]", "[one, two, a.output]");
    let run = bench.mcp().ok("run_workflow", json!({"yaml": yaml, "task": "t", "attachments": attachments}));
    assert_eq!((&run["failed_code"], bench.vendor.tags().concat()), (&json!("input_too_large"), "a".to_owned()));
}

#[test]
fn overrides_outrank_the_file_which_outranks_the_runs_model() {
    let bench = Bench::echo();
    let yaml = CHAIN
        .replace("prompt: a", "prompt: a, model: 'A:file', temperature: 1")
        .replace("prompt: b", "prompt: b, model: 'A:file'");
    let overrides = json!({"a": {"model": "B:override", "temperature": null, "prompt": "changed"}});
    // Some clients send an object as a string.
    let run = bench.mcp().ok(
        "run_workflow",
        json!({"yaml": yaml, "task": "t", "model": "B:call", "node_overrides": overrides.to_string(), "wait": "True"}),
    );
    assert_eq!(
        (bench.vendor.models(), bench.vendor.tags()[0].as_str()),
        (vec!["override".into(), "file".into(), "call".into()], "changed")
    );
    assert_eq!(bench.vendor.seen()[0].body.get("temperature"), None);
    assert_eq!(pluck(&run["bindings"], "source"), json!(["override", "yaml", "override"]));
    assert_ne!(run["base_spec_sha256"], run["effective_spec_sha256"]);
}

#[test]
fn the_execution_hash_pins_a_run_to_its_preview() {
    let bench = Bench::echo();
    let file = bench.write("notes.txt", "one");
    let mut arguments = with_notes(json!([{"name": "notes", "path": file}]));
    let mut mcp = bench.mcp();
    arguments["expected_execution_sha256"] = mcp.ok("dry_run_workflow", arguments.clone())["execution_sha256"].clone();
    for (key, value) in [("task", json!("other")), ("model", json!("B:m")), ("max_cost_usd", json!(9))] {
        let mut changed = arguments.clone();
        changed[key] = value;
        assert_eq!(mcp.err("run_workflow", changed)["code"], "execution_changed", "{key}");
    }
    bench.write("notes.txt", "two");
    assert_eq!(mcp.err("run_workflow", arguments.clone())["code"], "execution_changed");
    bench.assert_nothing_started();

    bench.write("notes.txt", "one");
    bench.write("config/.env", "TEST_KEY=rotated-key");
    assert_eq!(mcp.ok("run_workflow", arguments.clone())["execution_sha256"], arguments["expected_execution_sha256"]);
}

#[test]
fn a_long_artifact_reads_back_whole_in_pages() {
    let content = "一二三 abc 🙂".repeat(5000);
    let reply = Reply::text(&content);
    let bench = Bench::new(move |_| reply.clone());
    let mut mcp = bench.mcp();
    let run = mcp.run(&single(""));
    assert_eq!(run["outputs"]["a"]["complete"], false);
    let (mut whole, mut offset, mut pages) = (String::new(), json!(0), 0);
    while !offset.is_null() {
        let page = mcp.ok(
            "read_artifact",
            json!({"run_id": run["run_id"], "name": "a.output", "offset": offset, "limit": 15_000}),
        );
        whole += text(&page["text"]);
        (offset, pages) = (page["next_offset"].clone(), pages + 1);
    }
    assert_eq!((whole, pages), (content, 3));
}

#[test]
fn an_artifact_changed_on_disk_is_never_passed_on() {
    let gate = Gate::default();
    let held = gate.clone();
    let bench = Bench::new(move |seen| if seen.tag == "b" { seen.done().held_by(&held) } else { seen.done() });
    let mut mcp = bench.mcp();
    let started =
        mcp.ok("run_workflow", json!({"yaml": CHAIN.replace("[b.output]", "[a.output]"), "task": "t", "wait": false}));
    bench.vendor.wait_for("b");
    let read = json!({"run_id": started["run_id"], "name": "a.output"});
    std::fs::write(text(&mcp.ok("read_artifact", read.clone())["path"]), "forged").unwrap();
    gate.open();
    let run = mcp.wait(&started);
    assert_eq!(
        (&run["failed_code"], &run["failed_node"], bench.vendor.tags().len()),
        (&json!("artifact_damaged"), &json!("c"), 2)
    );
    assert_eq!(mcp.err("read_artifact", read)["code"], "artifact_damaged");
    assert_eq!(bench.cli(&["verify", id(&run)]).code, 1);
}

#[test]
fn attachments_that_cannot_work_are_refused_before_anything_is_spent() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let mut refusal = |consumes: &str, attachments: Value| {
        let yaml = CHAIN.replace("[b.output]", consumes);
        mcp.err("run_workflow", json!({"yaml": yaml, "task": "t", "attachments": attachments}))["code"].clone()
    };
    assert_eq!(refusal("['doc#/x']", json!([{"name": "doc", "text": "not JSON"}])), "invalid_attachment");
    let largest = "x".repeat(16 << 20);
    assert_eq!(
        refusal("[one, two]", json!([{"name": "one", "text": largest}, {"name": "two", "text": largest}])),
        "too_large"
    );
    bench.assert_nothing_started();
}
