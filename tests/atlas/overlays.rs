//! Many agents on one large tree share its files.

use crate::agents::{coder, with_agent};
use crate::composition::{OBEDIENT, jobs};
use crate::support::*;

const FILES: usize = 1200;

fn large(agent: &str) -> Bench {
    let bench = with_agent(agent);
    bench.set("agents.json", "sandbox", json!("required"));
    for file in 0..FILES {
        bench.write(&format!("project/d{}/f{file}", file % 100), format!("{file}\n"));
    }
    bench.write("project/d7/.gitignore", "*.log\n");
    bench.write("project/node_modules/p/index.js", "lent");
    bench
}

fn team() -> String {
    format!("inputs: {{jobs: {{type: array}}}}\n{}", coder("for_each: {over: jobs}"))
}

/// Before 0.11, bubblewrap has no overlays, and each agent gets a whole copy.
pub fn has_overlays(bench: &Bench) -> bool {
    bench.shell("", "bwrap --help").contains("--overlay")
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_layer_gives_the_same_change_as_a_whole_copy() {
    let bench = large(OBEDIENT);
    let edits = [
        "echo x >> d1/f1; rm d1/f101; chmod +x d1/f201; touch d1/f301; cat node_modules/p/* > seen",
        "rm -r d2; mkdir d2; echo 2 > d2/f2; echo x > d2/new",
        "rm -r d3; echo x > d3; rm d4/f4; mkdir d4/f4; echo x > d4/f4/inner",
        "mv d5 moved; rm -r d6; ln -s /etc d6",
        "echo x > d7/a.log; echo x > d7/kept",
    ];
    let mut mcp = bench.mcp();
    let layered = mcp.run_with(&team(), jobs(&edits));
    let whole = mcp.run(&coder("").replace("prompt: code", &format!("prompt: '@@{}@@'", edits.join("; "))));
    assert_eq!(mcp.read(&layered, "code.diff"), mcp.read(&whole, "code.diff"));
    assert_has(mcp.read(&layered, "code.diff"), "+lent");
}

#[test]
#[ignore = "needs bubblewrap"]
fn agents_at_work_share_one_tree_and_a_crash_keeps_each_ones_edits() {
    let bench = large(&format!(
        r#"case "$prompt" in *interrupted*) say; exit;; esac; {}; sleep 600"#,
        OBEDIENT.replace("; say", "")
    ));
    bench.write("w.yaml", team());
    let edits = jobs(&["rm d1/f1; touch made0", "touch made1", "touch made2", "touch made3"])["jobs"].to_string();
    let atlas = bench.spawn(&["run", "w.yaml", "t", "--input", &format!("jobs={edits}")]);
    let count = |name: &str| {
        bench.shell("", &format!("find runs -name '{name}' 2>/dev/null | wc -l")).trim().parse::<usize>().unwrap()
    };
    wait_until("all four have edited", || count("made?") == 4);
    assert_eq!(count("f1199"), if has_overlays(&bench) { 1 } else { 4 });
    drop(atlas);
    wait_until("the agents are gone", || processes_with(&bench, "sleep 600").is_empty());

    let run = bench.cli_json(&["resume", &bench.run_ids()[0]]);
    let diff = bench.cli(&["cat", id(&run), "code.diff"]).stdout;
    assert_eq!((diff.matches("diff --git").count(), diff.matches("new file").count()), (5, 4), "{run}\n{diff}");
    assert_eq!(count("f1199"), 0);
}
