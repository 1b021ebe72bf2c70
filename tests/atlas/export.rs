//! Results on their way out, as a table or a folder.

use calamine::{Data, Reader, Xlsx};

use crate::support::*;

pub fn sheet(bench: &Bench, name: &str) -> Vec<Vec<Data>> {
    let mut workbook: Xlsx<_> = calamine::open_workbook(bench.path(name)).unwrap();
    assert!(workbook.worksheet_formula("Sheet1").unwrap().is_empty(), "no cell is a formula");
    workbook.worksheet_range("Sheet1").unwrap().rows().map(<[Data]>::to_vec).collect()
}

/// A run whose only output is this value.
fn run_giving(mcp: &mut Mcp, value: Value) -> String {
    let yaml =
        "name: s\ninputs: {given: {}}\nnodes:\n  - {id: a, type: script, consumes: [given], code: return inputs.given}";
    id(&mcp.run_with(yaml, json!({"given": value}))).to_owned()
}

#[test]
fn a_table_comes_back_with_its_own_columns_the_new_ones_and_each_error() {
    let bench = Bench::new(|seen| match seen.input("item").contains("Bo") {
        true => Reply::error(400, "no"),
        false => Reply::text(r#"{"name": "X", "fee": 1.50, "boat": {"masts": 2}}"#),
    });
    bench.write("in.csv", "\u{feff}Harbour list\r\n\r\nzip;name\r\n02134;\"Åda\r\nL\"\r\n7304512398765432109;Bo\r\n");
    bench.write("w.yaml", single("for_each: {over: rows, max_failures: 1}, output_schema: {required: [fee]}"));
    let run = bench.cli_json(&["run", "w.yaml", "t", "--attach", "rows=in.csv", "--out", "out.csv"]);
    let written = bench.read("out.csv");
    let expected =
        "\u{feff}zip,name,output.name,fee,boat.masts,error\n02134,\"Åda\nL\",X,1.50,2,\n7304512398765432109,Bo,,,,";
    assert!(written.starts_with(expected) && written.contains("400"), "{written}");

    for name in ["out.xlsx", "out.jsonl", "out.json", "out.md", "out.txt"] {
        assert_eq!(bench.cli_json(&["export", id(&run), "--to", name])["rows"], 2);
    }
    let cells = sheet(&bench, "out.xlsx");
    assert_eq!((&cells[1][0], &cells[1][3]), (&Data::String("02134".into()), &Data::Float(1.5)));
    let objects: Value = serde_json::from_str(&bench.read("out.json")).unwrap();
    let lines = Value::from_iter(bench.read("out.jsonl").lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!((&objects[0]["boat"], &objects), (&json!({"masts": 2}), &lines));

    // What was written can be read again.
    bench.vendor.take();
    bench.cli(&["run", "w.yaml", "t", "--attach", "rows=out.xlsx", "--sheet", "rows=Sheet1"]);
    assert!(bench.vendor.seen().iter().any(|seen| seen.input("item").contains("\"7304512398765432109\"")));
}

#[test]
fn a_variable_that_no_shell_has_expanded_makes_no_folder() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run_id = run_giving(&mut mcp, json!("words"));
    for path in ["%USERPROFILE%/a.md", "$HOME/a.md", "${HOME}/a.md", "$env:USERPROFILE/a.md"] {
        assert_eq!(mcp.err("export", json!({"run_id": run_id, "path": path}))["code"], "invalid_argument", "{path}");
    }
    mcp.ok("export", json!({"run_id": run_id, "path": "$5 deals/a.md"}));
    assert_eq!(bench.cli(&["report", &run_id, "--out", "new/report.html"]).code, 0);
}

#[test]
fn a_models_text_stays_text_in_a_spreadsheet() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let texts = ["=1+1", "+SUM(A1)", "-1+A1", "@A1", " =1", "-5", "<r><t>rich</t></r>", "a_x000D_b", "a & <b>", "1e5"];
    let run_id = run_giving(&mut mcp, texts.map(|text| json!({"=cell": text})).into());
    for name in ["out.csv", "out.xlsx"] {
        mcp.ok("export", json!({"run_id": run_id, "path": bench.path(name)}));
    }
    let lines = "'=cell\n'=1+1\n'+SUM(A1)\n'-1+A1\n'@A1\n' =1\n-5\n";
    assert!(bench.read("out.csv").starts_with(lines), "{}", bench.read("out.csv"));
    assert_eq!(sheet(&bench, "out.xlsx")[1..].concat(), texts.map(|text| Data::String(text.into())));

    let run_id = run_giving(&mut mcp, json!([{"note": "short"}, {"note": "x".repeat(32_768)}]));
    let refused = mcp.err("export", json!({"run_id": run_id, "path": bench.path("long/out.xlsx")}));
    assert_has(&refused["error"], "`note` in row 2");
    assert_eq!(files_under(&bench.path("long")).len(), 0);
}

#[test]
fn no_path_leaves_the_folder_and_one_bad_path_writes_nothing() {
    let bench = Bench::echo();
    bench.write("elsewhere/keep.md", "kept");
    std::fs::create_dir(bench.path("out")).unwrap();
    let mut paths =
        vec!["../escape.md", "/escape.md", "a/../../escape.md", "a\\b.md", ".git/hooks/x.md", "", "good.md"];
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(bench.path("elsewhere"), bench.path("out/link")).unwrap();
        paths.push("link/new.md");
    }
    paths.extend(["./good.md", "good.md/inner.md"]);
    let mut mcp = bench.mcp();
    for path in paths {
        let run_id = run_giving(&mut mcp, json!([{"path": "good.md", "text": "a"}, {"path": path, "text": "b"}]));
        let refused = bench.cli(&["export", &run_id, "--to", "out/", "--overwrite"]);
        assert!(refused.code != 0 && !bench.path("out/good.md").exists(), "{path}: {refused:?}");
    }
    assert!(!bench.path("escape.md").exists() && !bench.path("elsewhere/new.md").exists());
}

#[test]
fn the_tool_writes_only_new_data_files_and_the_command_overwrites_only_when_told() {
    let bench = Bench::echo();
    let mut mcp = bench.mcp();
    let run_id = id(&mcp.run(CHAIN)).to_owned();
    bench.write("old.md", "old");
    for name in ["old.md", ".hidden.md", ".vscode/tasks.json", "run.sh", "config/agents.json", "workflows/a.json"] {
        mcp.err("export", json!({"run_id": run_id, "path": bench.path(name)}));
    }
    let program = run_giving(&mut mcp, json!({"path": "run.sh", "text": "true"}));
    assert_has(mcp.err("export", json!({"run_id": program, "path": "new/"})), "atlas export");

    bench.vendor.take();
    bench.write("w.yaml", CHAIN);
    assert_has(bench.cli(&["run", "w.yaml", "t", "--out", "old.md"]).stderr, "--overwrite");
    assert_eq!((bench.read("old.md"), bench.vendor.seen().len()), ("old".to_owned(), 0));
    bench.cli(&["export", &run_id, "b", "--to", "old.md", "--overwrite"]);
    assert_eq!(bench.read("old.md"), "b done\n");
}

#[test]
fn a_split_file_is_joined_again_and_is_not_written_with_a_part_missing() {
    let bench = Bench::new(|seen| match text(&seen.input("item").parse::<Value>().unwrap()["text"]) {
        piece if piece.contains("bad") => Reply::error(400, "no"),
        piece => Reply::text(piece.to_uppercase()),
    });
    let long = format!("# One\n\n{}\n\n# Two\n\n{}\n", "a".repeat(80), "b".repeat(80));
    bench.write("in/deep/long.md", &long);
    bench.write("in/torn.md", long.replace("Two", "bad"));
    bench.write("w.yaml", single("for_each: {over: docs, split: 100, max_failures: 1}"));
    let run = bench.cli(&["run", "w.yaml", "t", "--attach", "docs=in", "--out", "out/"]);
    assert_eq!(files_under(&bench.path("out")), [bench.path("out/deep/long.md")]);
    assert_eq!(bench.read("out/deep/long.md"), long.to_uppercase());
    assert_has(run.stderr, "torn.md");

    let table = "| a row | Some words. More words. |\n".repeat(9) + &"    indented()\n".repeat(20);
    let files = [("table.md", &*table), ("empty.md", "")];
    files.iter().for_each(|(name, text)| drop(bench.write(&format!("more/{name}"), text)));
    bench.cli(&["run", "w.yaml", "t", "--attach", "docs=more", "--out", "again/"]);
    files.iter().for_each(|(name, text)| assert_eq!(bench.read(&format!("again/{name}")), text.to_uppercase()));
}

#[test]
fn a_batch_and_a_second_list_still_give_a_row_for_each_row() {
    let bench = Bench::new(|seen| {
        let rows: Vec<Value> = serde_json::from_str(seen.input("item")).unwrap();
        Reply::text(
            json!({"all": Vec::from_iter(rows.iter().map(|row| json!({"upper": text(&row["name"]).to_uppercase()})))}),
        )
    });
    bench.write("in.tsv", "name\tn\nada\t1\nbo\t2\ncy\t3\n");
    bench.write("batch.yaml", single("for_each: {over: rows, batch: 2}, output_schema: {required: [all]}"));
    bench.cli(&["run", "batch.yaml", "t", "--attach", "rows=in.tsv", "--out", "batch.csv"]);
    assert_eq!(bench.read("batch.csv"), "name,n,upper,error\nada,1,ADA,\nbo,2,BO,\ncy,3,CY,\n");

    let chain = "name: c
nodes:
  - {id: a, type: script, for_each: {over: rows}, code: 'return {twice: item.n * 2}'}
  - {id: b, type: script, for_each: {over: a.output}, code: 'return {more: item.output.twice + 1}'}
edges: [{from: a, to: b}]";
    bench.write("chain.yaml", chain);
    bench.cli(&["run", "chain.yaml", "t", "--attach", "rows=in.tsv", "--out", "chain.csv"]);
    assert_eq!(bench.read("chain.csv"), "name,n,twice,more,error\nada,1,2,3,\nbo,2,4,5,\ncy,3,6,7,\n");
}

#[test]
fn a_long_table_keeps_all_its_columns_through_two_lists_in_a_sub_workflow() {
    let bench = Bench::echo();
    let inner = "name: inner
inputs: {rows: {type: array}}
nodes:
  - {id: a, type: script, for_each: {over: rows}, code: 'return {n: Number(item.text)}'}
  - {id: b, type: script, for_each: {over: a.output, max_failures: 1}, code: 'if (item.index) return {ok: true}; throw `first`'}
edges: [{from: a, to: b}]";
    bench.write("workflows/inner.yaml", inner);
    bench.write("w.yaml", "name: o\nnodes: [{id: w, type: workflow, workflow: inner, with: {rows: table}}]");
    bench.write("in.csv", format!("path,text,error\n{}", "p,1.10,own\n".repeat(150)));
    let run = bench.cli(&["run", "w.yaml", "--attach", "table=in.csv", "--out", "out.xlsx"]);
    assert_eq!(run.code, 0, "{run:?}");
    let rows = sheet(&bench, "out.xlsx");
    assert_eq!(rows[0], ["path", "text", "error", "n", "ok", "item_error"].map(|name| Data::String(name.into())));
    assert_eq!((rows.len(), &rows[1][1], &rows[1][2]), (151, &Data::Float(1.1), &Data::String("own".into())));
    assert_has(&rows[1][5], "first");
}
