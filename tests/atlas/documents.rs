//! Documents, as a model is shown them and as the knowledge base stores them.

use crate::support::*;

const READS_ONE: &str = "name: one\nnodes:\n  - {id: a, type: llm, prompt: a, consumes: [doc]}\n";
const READS_EACH: &str = "name: each\nnodes:\n  - {id: a, type: llm, prompt: a, for_each: {over: doc}}\n";

fn attaching(yaml: &str, path: std::path::PathBuf) -> Value {
    json!({"yaml": yaml, "task": "t", "attachments": [{"name": "doc", "path": path}]})
}

fn with_single_spaces(text: &str) -> String {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    Vec::from_iter(lines).join("\n")
}

#[test]
fn a_model_and_the_knowledge_base_get_what_each_document_shows() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let cases: [(&str, &[&str]); 11] = [
        ("lone-numbers.pdf", &["Invoice number\n4711", "Units delivered\n36"]),
        ("asterisks.pdf", &["**** **** **** 1234"]),
        ("chinese-from-chromium.pdf", &["长江沿岸的民用码头：车辆从西门进入"]),
        (
            "formats.xlsx",
            &["zip | 02134", "chinese date | 2027-03-15", "time | 13:30", "hours | 36:00", "days | 45 days", "7.5%"],
        ),
        ("powers.docx", &["10⁶ cells", "~~40~~55"]),
        ("invoice.pdf", &["\nPaint 210\nRigging 2 45 90\nCrane 75\n"]),
        ("two-columns.pdf", &["boat 0 came in before dark The left column says that boat 1"]),
        ("hyphen.pdf", &["a certificate against"]),
        ("form.pdf", &["Boat name:", "Marigold"]),
        ("equation.docx", &["\\frac{17}{23}"]),
        ("clauses.docx", &["7.2 The owner may end it if:\n(a) rent is late;\n(b) the boat sinks."]),
    ];
    for (name, passages) in cases {
        let path = bench.write(name, document(name));
        let run = mcp.ok("run_workflow", attaching(READS_ONE, path));
        let shown = bench.vendor.take().remove(0).input("doc").to_owned();
        passages.iter().for_each(|passage| assert_has(with_single_spaces(&shown), passage));
        assert_eq!(bench.stored_in_knowledge_base(name).trim(), shown.trim());
        let kept = files_under(&bench.path("runs").join(id(&run)));
        assert!(kept.iter().any(|file| std::fs::read(file).unwrap() == document(name)), "{name} is kept as it came");
        bench.assert_verified(id(&run));
    }
    for (name, passage) in [("rowspan.html", "| Brest | B | 55 |"), ("declared-1252.html", "The café opens")] {
        bench.write(name, document(name));
        assert_has(bench.stored_in_knowledge_base(name), passage);
    }
    for (words, name) in [("长江", "chinese-from-chromium.pdf"), ("certificate", "hyphen.pdf"), ("10⁶", "powers.docx")]
    {
        assert_eq!(bench.cli_json(&["kb", "search", words])["hits"][0]["title"], name);
    }
    bench.write("half.pdf", document("half-scanned.pdf"));
    assert_has(&bench.cli_json(&["kb", "add", "half.pdf"])["warnings"][0], "page 2");
}

#[test]
fn what_cannot_be_read_is_refused_by_cause_before_any_call() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let cut = |name| document(name)[..600].to_vec();
    for (name, content, cause) in [
        ("locked.pdf", document("locked.pdf"), "password"),
        ("cut.docx", cut("powers.docx"), "damaged"),
        ("cut.xlsx", cut("formats.xlsx"), "damaged"),
        ("gbk.csv", b"port,fee\n\xb3\xa4\xbd\xad,5\n".to_vec(), "encoding"),
        ("photo.heic", b"\0\0\0\x18ftypheic".to_vec(), "PNG, JPEG or WebP"),
        ("program", b"\x7fELF\0\0\xff".to_vec(), "cannot be read"),
    ] {
        assert_has(mcp.err("run_workflow", attaching(READS_ONE, bench.write(name, content))), cause);
    }
    bench.assert_nothing_started();

    let mut arguments = attaching(READS_ONE, bench.path("gbk.csv"));
    arguments["attachments"][0]["encoding"] = json!("gbk");
    mcp.ok("run_workflow", arguments);
    assert_has(bench.vendor.seen()[0].input("doc"), "长江,5");
}

#[test]
fn every_document_of_a_folder_is_an_item_and_one_that_cannot_be_read_fails_for_free() {
    let bench = Bench::echo();
    for name in ["invoice.pdf", "minutes.docx", "regatta.pptx", "fees.xlsx", "rowspan.html"] {
        bench.write(&format!("in/{name}"), document(name));
    }
    bench.write("in/~$minutes.docx", "Word's lock file");
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", attaching(READS_EACH, bench.path("in")));
    assert_eq!(run["node_details"]["a"]["items"], json!({"total": 5, "done": 5, "failed": 0}));

    bench.write("in/locked.pdf", document("locked.pdf"));
    assert_has(mcp.err("run_workflow", attaching(READS_EACH, bench.path("in"))), "locked.pdf");
    let tolerant = READS_EACH.replace("over: doc", "over: doc, max_failures: 1");
    let run = mcp.ok("run_workflow", attaching(&tolerant, bench.path("in")));
    let failed = &mcp.read_json(&run, "a.output")[2];
    assert_eq!((&run["totals"]["calls"], &failed["path"]), (&json!(5), &json!("locked.pdf")));
    assert_has(&failed["error"], "password");
}

#[test]
fn a_document_is_read_once_and_a_damaged_cache_is_passed_over() {
    let bench = Bench::echo();
    let arguments = attaching(READS_ONE, bench.write("invoice.pdf", document("invoice.pdf")));
    let mut mcp = bench.mcp();
    mcp.ok("dry_run_workflow", arguments.clone());
    let [entry] = &files_under(&bench.path("documents"))[..] else { panic!("one document has one entry") };
    let marked = std::fs::read_to_string(entry).unwrap().replace("Rigging", "From the cache");
    for (content, words) in [(&*marked, "From the cache"), (&marked[..20], "Rigging")] {
        std::fs::write(entry, content).unwrap();
        mcp.ok("run_workflow", arguments.clone());
        assert_has(bench.vendor.take()[0].input("doc"), words);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_command_gets_the_file_itself_and_a_name_that_is_not_utf8_is_skipped_by_name() {
    use std::os::unix::ffi::OsStrExt;
    let bench = Bench::echo();
    bench.allow_processes("off", &bench.path("no-agent"));
    let yaml = "name: c\nnodes:\n  - {id: a, type: command, run: [sh, -c, 'head -c 5 \"$ATLAS_INPUTS\"/doc*'], consumes: [doc]}\n";
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", attaching(yaml, bench.write("in/invoice.pdf", document("invoice.pdf"))));
    assert_has(mcp.read(&run, "a.output"), "%PDF-");

    std::fs::write(bench.path("in").join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt")), "text").unwrap();
    let run = mcp.ok("run_workflow", attaching(READS_EACH, bench.path("in")));
    assert_eq!(run["node_details"]["a"]["items"]["total"], 1);
    assert_has(mcp.ok("dry_run_workflow", attaching(READS_EACH, bench.path("in"))), "caf\u{fffd}.txt");
}

#[test]
fn a_long_text_is_split_at_headings_and_loses_nothing() {
    let bench = Bench::new(|seen| Reply::text(seen.input("item")));
    let section = |number| format!("# Part {number}\n\n{}\n\n", "码头 harbour. ".repeat(20).trim());
    let whole = String::from_iter((1..=150).map(section));
    let yaml = READS_EACH.replace("over: doc", "over: doc, split: 300");
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", attaching(&yaml, bench.write("book.md", &whole)));
    let pieces = pluck(&mcp.read_json(&run, "a.output"), "output");
    let expected = Vec::from_iter((1..=150).map(|number| section(number).trim().to_owned()));
    assert_eq!(Vec::from_iter(pieces.as_array().unwrap().iter().map(|piece| text(piece).trim())), expected);
}

#[test]
fn a_sheet_keeps_each_sign_and_scale_and_fills_merged_rows() {
    use rust_xlsxwriter::{Format, Workbook};
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet.write_row(0, 0, ["region", "fee"]).unwrap().merge_range(1, 0, 2, 0, "North", &Format::new()).unwrap();
    for (row, fee, look) in [(1, -1234.5, "#,##0.00;[Red]#,##0.00"), (2, 5000.0, "#,##0,")] {
        sheet.write_number_with_format(row, 1, fee, &Format::new().set_num_format(look)).unwrap();
    }
    let bench = Bench::new(|seen| Reply::text(seen.input("item")));
    let mut mcp = bench.mcp();
    let run = mcp.ok("run_workflow", attaching(READS_EACH, bench.write("in.xlsx", workbook.save_to_buffer().unwrap())));
    let rows = json!([r#"{"region":"North","fee":"-1234.5"}"#, r#"{"region":"North","fee":"5000"}"#]);
    assert_eq!(pluck(&mcp.read_json(&run, "a.output"), "output"), rows);
}

#[test]
fn a_folder_may_mix_utf8_with_its_encoding_and_a_file_that_needs_one_says_so_in_full() {
    let bench = Bench::echo();
    bench.write("in/new.txt", "北京星辰");
    bench.write("in/old.txt", b"\xb3\xa4\xbd\xad");
    bench.write("w.yaml", single("for_each: {over: docs, max_failures: 1}"));
    let arguments = ["run", "w.yaml", "t", "--attach", "docs=in"];
    let said = bench.cli(&arguments).stderr;
    assert_has(&said, "a@1[1] failed with missing_input: the input `item` is missing: old.txt");
    assert_has(&said, "other text needs its `encoding`): it failed");

    bench.cli(&[&arguments[..], &["--encoding", "docs=gbk"]].concat());
    let shown = bench.vendor.prompts("a")[1..].concat();
    assert!(shown.contains("北京星辰") && shown.contains("长江"), "{shown}");
}
