//! The page: who can reach it, and a real browser using it.

use crate::gates::GATED;
use crate::support::*;

#[test]
fn only_a_paired_browser_on_the_pages_own_origin_can_read_or_decide() {
    let bench = Bench::echo();
    let run = bench.mcp().run(GATED);
    let (_server, url) = bench.serve(|command| _ = command.env("ATLAS_MCP_TOKEN", "for-mcp-only"));
    let page = bench.approvals().1.at(&url);
    let gate = &run["gates"][0];
    let of_gate = format!("runs/{}/gates/{}", id(&run), text(&gate["gate_id"]));
    let projection = page.dossier(gate)["projection_sha256"].clone();
    let decision =
        json!({"gate_id": gate["gate_id"], "evidence_sha256": gate["evidence_sha256"], "decision": "approve"});
    let (cookie, header) = (("Cookie", page.cookie.as_str()), ("X-Atlas-Request", "1"));
    let stored = files_under(&bench.path("config/approval/browsers")).pop().unwrap();
    let from_disk = format!("{}={}", page.cookie.split_once('=').unwrap().0, stored.file_name().unwrap().display());
    let reads =
        ["", "/standing", &format!("/artifacts/{}", text(&projection)), &format!("/sources/{}", text(&projection))];
    let reads =
        reads.map(|rest| format!("{of_gate}{rest}")).into_iter().chain(["gates".to_owned()]).map(|path| (path, None));
    for (path, body) in reads.chain([(format!("runs/{}/approve", id(&run)), Some(&decision))]) {
        for (headers, status) in [
            (vec![header], 401),
            (vec![header, ("Cookie", &from_disk)], 401),
            (vec![header, ("Authorization", "Bearer for-mcp-only")], 401),
            (vec![cookie], 403),
            (vec![cookie, header, ("Origin", "http://evil.example")], 403),
            (vec![cookie, header, ("Origin", "http://127.0.0.1:1")], 403),
            (vec![cookie, header, ("Origin", "null")], 403),
            (vec![cookie, header, ("Host", "127.0.0.1.evil.example")], 403),
            (vec![cookie, header, ("Origin", &page.origin)], 200),
        ] {
            assert_eq!(
                http(&format!("{}/api/{path}", page.origin), &headers, body).status,
                status,
                "{path} {headers:?}"
            );
        }
    }
    assert_eq!(page.request(&format!("{of_gate}/artifacts/{}", text(&run["plan_sha256"])), None).status, 404);
    assert_has(http(&page.origin, &[], None).head, "content-security-policy: default-src 'none'; script-src 'self';");
}

#[test]
fn a_pairing_link_works_once_and_lapses_and_no_secret_is_stored() {
    let bench = Bench::echo();
    let (_server, link) = bench.approvals_link(|_| {});
    let paired = http(&link, &[], None);
    assert_has(&paired.head, "httponly; samesite=strict");
    assert_eq!((paired.status, http(&link, &[], None).status), (303, 401));

    let (_other, late_link) = bench.approvals_link(|_| {});
    let stored = files_under(&bench.path("config/approval/links")).pop().unwrap();
    assert!(!late_link.ends_with(stored.file_name().unwrap().to_str().unwrap()));
    let an_hour_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
    std::fs::File::options().write(true).open(stored).unwrap().set_modified(an_hour_ago).unwrap();
    assert_eq!(http(&late_link, &[], None).status, 401);
}

#[cfg(unix)]
#[test]
fn on_a_desktop_the_first_gate_opens_a_pairing_link_and_no_result_holds_it() {
    let bench = Bench::echo();
    let opened = bench.path("opened");
    let browser = bench.script("browser.sh", &format!("echo \"$1\" >> {}", opened.display()));
    let editor = || {
        let mut command = bench.command(&["mcp"]);
        command.env("BROWSER", &browser);
        Mcp::connect(command)
    };
    let mut mcp = editor();
    let run = mcp.run(GATED);
    wait_until("a browser opens", || std::fs::read_to_string(&opened).is_ok_and(|link| link.ends_with('\n')));
    let link = std::fs::read_to_string(&opened).unwrap();
    assert!(link.trim().ends_with(text(&run["gates"][0]["gate_id"])) && !run.to_string().contains("/pair/"), "{link}");
    Page::pair(link.trim()).accepts(&run["gates"][0], "approve", "");
    assert_eq!(mcp.wait(&run)["status"], "done");
    assert_eq!(editor().run(GATED)["status"], "paused");
    assert_eq!(std::fs::read_to_string(&opened).unwrap(), link, "a paired browser is not asked again");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs util-linux's `script`, for a terminal"]
fn on_a_terminal_atlas_run_serves_the_page_and_waits() {
    let bench = Bench::echo();
    bench.write("w.yaml", GATED);
    let (page, log) = (bench.approvals().1, bench.path("terminal.log"));
    let mut script = bench.program("script");
    script
        .args(["--quiet", "--flush", "--return", "--command", &format!("{} run w.yaml t", env!("CARGO_BIN_EXE_atlas"))])
        .arg(&log);
    let run = Process(Some(script.stdin(std::process::Stdio::piped()).spawn().unwrap()));
    let url = || Some(std::fs::read_to_string(&log).ok()?.split_once("decide at ")?.1.split_once("#/")?.0.to_owned());
    wait_until("it says where to decide", || url().is_some());
    let page = page.at(&url().unwrap());
    page.accepts(&page.gates()[0], "approve", "");
    let finished = run.finish();
    assert!(finished.code == 0 && finished.stdout.contains("b done"), "{finished:?}");
}

const HOSTILE: &str = "
name: 发布前审查 <i>x</i>
nodes:
  - {id: draft, type: llm, prompt: hostile}
  - {id: patch, type: llm, prompt: patch}
  - {id: gate, type: human, prompt: '请确认**全部改动**可以发布。<script>alert(0)</script>'}
edges: [{from: draft, to: gate}, {from: patch, to: gate}]
";

const ANNOUNCEMENT: &str = "
name: Maintenance announcement
entry: draft
nodes:
  - {id: draft, type: llm, prompt: draft}
  - {id: facts, type: llm, prompt: facts, model: 'A:down', fallback: ['B:m'], consumes: [draft.output]}
  - {id: tone, type: llm, prompt: tone, consumes: [draft.output]}
  - id: sign-off
    type: human
    prompt: Send this announcement to **all customers**?
    approval_mode: routed
    consumes: [draft.output, facts.output, tone.output]
  - {id: translate, type: llm, prompt: translate}
edges:
  - {from: draft, to: facts}
  - {from: draft, to: tone}
  - {from: facts, to: sign-off}
  - {from: tone, to: sign-off}
  - {from: sign-off, when: __changes__, to: draft}
  - {from: sign-off, to: translate}
guards: {max_iterations: 3, max_cost_usd: 0.5}
";

fn showcase(seen: &Seen) -> Reply {
    let file = |number| {
        let lines = |mark| {
            (1..=500)
                .map(|line| format!("{mark}    let value_{line} = \"第{line}行 <b>{mark}</b>\";\n"))
                .collect::<String>()
        };
        format!(
            "diff --git a/src/模块{number}.rs b/src/模块{number}.rs\n--- a/src/模块{number}.rs\n+++ b/src/模块{number}.rs\n@@ -1,501 +1,501 @@\n fn main() {{\n{}{}",
            lines('-'),
            lines('+')
        )
    };
    match seen.tag.as_str() {
        _ if seen.model == "down" => Reply::error(503, "overloaded"),
        "hostile" => Reply::text(format!(
            "# 发布说明\n\n<script>alert(1)</script>\n\n![pixel](http://tracker.invalid/p.png) <img src=x onerror=alert(2)> [点这里](javascript:alert(3))\n\n\
             invoice\u{202e}fdp.exe\n\n| 项目 | 结果 |\n|:-:|--:|\n| 测试 | 通过 |\n\n{}\n\n{}",
            "这是一段很长的中文说明，用来检查换行。".repeat(12),
            "unbroken".repeat(40)
        )),
        "patch" => Reply::text((1..=5).map(file).collect::<String>()),
        "draft" => Reply::text(
            "## Planned maintenance\n\nWe are moving our database to faster hardware on **Saturday, 02:00-03:00 UTC**.\n\n\
             - The dashboard will be read-only.\n- API writes will get `503`, and are safe to retry.",
        ),
        "facts" => Reply::text(json!({"verdict": "pass", "issues": ["The date is given as a weekday only."]})),
        "tone" => Reply::text("Plain and calm. No change needed."),
        _ => seen.done(),
    }
}

#[track_caller]
fn browse(bench: &Bench, script: &str, browser: &str, link: String, runs: &Value) {
    let shots =
        std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots").join(format!("{script}-{browser}"));
    let program = format!("ATLAS_TEST_{}", browser.to_uppercase());
    let mut node = bench.program("node");
    node.arg(project_file("tests/peers").join(script)).args([link, runs.to_string()]).arg(shots);
    node.env(&program, required(&program)).env("ATLAS_TEST_BROWSER", browser);
    std::fs::create_dir_all(bench.path("user")).unwrap();
    let finished = Finished::from(node.output().unwrap());
    assert_eq!(finished.code, 0, "{}", finished.stderr);
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_pairs_reads_rejects_requests_changes_and_approves() {
    let bench = Bench::new(showcase);
    let mut mcp = bench.mcp();
    let [hostile, reworked, tampered, raced] =
        [HOSTILE, ANNOUNCEMENT, GATED, &GATED.replace("gated", "raced")].map(|yaml| mcp.run(yaml));
    drop(mcp);
    #[cfg(target_os = "linux")]
    wait_until("the editor's server is gone", || crate::lifecycle::workers(&bench) == 0);

    let (_server, link) = bench.approvals_link(|_| {});
    let runs = json!({
        "hostile": id(&hostile), "reworked": id(&reworked), "raced": id(&raced),
        "tampered": id(&tampered), "tamperedFile": tampered["node_details"]["a"]["output_path"],
    });
    browse(&bench, "browser.mjs", "chromium", link, &runs);

    let decisions =
        [&hostile, &reworked, &raced].map(|run| pluck(&json!(bench.events_of(id(run), "gate_decided")), "decision"));
    assert_eq!(json!(decisions), json!([["reject"], ["request_changes", "approve"], ["approve"]]));
    assert_has(&bench.vendor.prompts("draft")[1], "Say who is affected, and when.");
    assert_eq!(bench.cli_json(&["show", id(&reworked)])["outputs"]["translate"]["text"], "translate done");
}

#[cfg(unix)]
fn work_through_a_batch(browser: &str) {
    const DRAFT: &str = "Dear customer,\n\nThank you for writing. These clauses of our terms apply to your order:\n\n\
        3. Delivery\n7. Returns\n12. Liability\n\nYour balance:\n\n- 1,500.00 EUR\n\n**时间：**3月14日\n\n\
        | 订单编号 | 商品名称 | 下单日期 | 退款金额 | 处理状态 | 负责部门 |\n|---|---|---|--:|---|---|\n\
        | A-1042 | 无线降噪耳机 | 3月2日 | 1,500.00 | 已受理 | 售后服务部 |";
    let bench = Bench::new(|_| Reply::text(DRAFT));
    bench.write("workflows/reply.yaml", crate::forms::REPLY);
    bench.write("photo.png", crate::images::picture(300, 200, image::ImageFormat::Png));
    crate::rivals::prepare_rivals(&bench);
    let subjects = ["My parcel came two weeks late", "Who is this? Stop writing to me", "耳机左边没有声音，想申请退款"];
    let mut mcp = bench.mcp();
    let batch = mcp.run_with(&crate::forms::replies(1), json!({"tickets": subjects}));
    let rivals = mcp.run(crate::rivals::RIVALS);
    let photo = json!({"name": "photo", "path": bench.path("photo.png")});
    let yaml = "name: photo\nnodes:\n  - {id: look, type: human, prompt: Legible?, consumes: [photo]}";
    mcp.ok("run_workflow", json!({"yaml": yaml, "task": "A receipt", "attachments": [photo]}));

    let (_server, link) = bench.approvals_link(|command| _ = command.args(["--name", "Reviewer"]));
    let typed = " Sorry!\n\n\t<b>3.</b> 好 ";
    let runs = json!({"atlas": env!("CARGO_BIN_EXE_atlas"), "batch": id(&batch), "rivals": id(&rivals), "subjects": subjects, "typed": typed});
    browse(&bench, "batch.mjs", browser, link, &runs);

    bench.cli(&["export", id(&batch), "--to", "out.json"]);
    let rows: Value = bench.read("out.json").parse().unwrap();
    assert_eq!(
        [pluck(&rows, "text"), pluck(&rows, "refund"), pluck(&rows, "tone")],
        [json!([typed, null, DRAFT]), json!([12.5, null, 0]), json!(["formal", null, "friendly"])]
    );
    assert_eq!(bench.cli_json(&["show", id(&rivals)])["approved_changes"], json!(["careful"]));
}

#[cfg(unix)]
#[test]
#[ignore = "needs Chromium"]
fn chromium_edits_approves_rejects_and_picks_through_a_batch() {
    work_through_a_batch("chromium");
}

#[cfg(unix)]
#[test]
#[ignore = "needs Firefox"]
fn firefox_edits_approves_rejects_and_picks_through_a_batch() {
    work_through_a_batch("firefox");
}
