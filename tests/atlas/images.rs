//! Photos and scanned pages, on their way to a model.

use std::io::Cursor;

use base64::Engine;
use image::{GenericImageView, ImageFormat, Rgb, RgbImage};

use crate::support::*;

pub fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    RgbImage::from_pixel(width, height, Rgb([200, 0, 0])).write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}

/// Makes `A:eye` a model that takes images.
pub fn give_sight(bench: &Bench) {
    bench.configure("capabilities.json", json!({"capabilities": {"A:eye": {"image_tokens_max": 5000}}}));
}

/// The width and height of each image in a request on chat completions.
pub fn sizes_shown(seen: &Seen) -> Vec<(u32, u32)> {
    let contents = seen.body["messages"].as_array().unwrap().iter().filter_map(|message| message["content"].as_array());
    let urls = contents.flatten().filter_map(|part| part["image_url"]["url"].as_str());
    let size = |url: &str| {
        let bytes = base64::prelude::BASE64_STANDARD.decode(url.split_once(";base64,").unwrap().1).unwrap();
        image::load_from_memory(&bytes).unwrap().dimensions()
    };
    urls.map(size).collect()
}

fn showing(bench: &Bench, fields: &str, name: &str) -> Value {
    let attachment = json!({"name": "doc", "path": bench.path(name)});
    json!({"yaml": single(&format!("consumes: [doc], {fields}")), "task": "t", "attachments": [attachment]})
}

#[test]
fn a_photo_is_shrunk_and_a_scanned_page_is_drawn_beside_the_text() {
    let bench = Bench::echo();
    give_sight(&bench);
    let mut mcp = bench.mcp();
    for (name, content, size) in [
        ("wide.png", picture(3000, 300, ImageFormat::Png), (2000, 200)),
        ("small.webp", picture(40, 30, ImageFormat::WebP), (40, 30)),
        ("no-ending", picture(40, 30, ImageFormat::Jpeg), (40, 30)),
    ] {
        bench.write(name, content);
        let run = mcp.ok("run_workflow", showing(&bench, "model: 'A:eye'", name));
        let seen = bench.vendor.take().remove(0);
        assert_eq!((sizes_shown(&seen), seen.input("doc")), (vec![size], "[image 1]"));
        bench.assert_verified(id(&run));
    }
    bench.write("stamped.pdf", document("stamped-scan.pdf"));
    mcp.ok("run_workflow", showing(&bench, "model: 'A:eye'", "stamped.pdf"));
    assert_eq!(sizes_shown(&bench.vendor.take()[0]).len(), 1);
    bench.write("lease.pdf", document("half-scanned.pdf"));
    mcp.ok("run_workflow", showing(&bench, "model: 'A:eye'", "lease.pdf"));
    let seen = bench.vendor.take().remove(0);
    assert_eq!(sizes_shown(&seen).len(), 1);
    assert_has(seen.input("doc"), "the signed lease follows.\n\n# Page 2\n\n[image 1]");
}

#[test]
fn a_model_that_cannot_see_is_a_blocker_and_as_a_fallback_is_passed_over() {
    let bench = Bench::new(|seen| if seen.nth == 0 { Reply::error(400, "no") } else { seen.done() });
    give_sight(&bench);
    bench.write("photo.png", picture(8, 8, ImageFormat::Png));
    let mut mcp = bench.mcp();
    assert_has(mcp.err("run_workflow", showing(&bench, "model: 'A:m'", "photo.png")), "image_tokens_max");
    bench.assert_nothing_started();
    let run = mcp.ok("run_workflow", showing(&bench, "model: 'A:eye', fallback: ['B:m']", "photo.png"));
    assert_eq!((&run["status"], bench.vendor.models()), (&json!("failed"), vec!["eye".to_owned()]));
    assert_eq!(bench.events_of(id(&run), "model_skipped")[0]["code"], "cannot_see");
}

#[test]
fn a_tiny_file_is_reserved_at_the_vendors_price_for_an_image_so_the_cap_holds() {
    let bench = Bench::new(|seen| seen.done().tokens(5000, 10));
    give_sight(&bench);
    (1..=20).for_each(|side| drop(bench.write(&format!("in/{side}.png"), picture(side, side, ImageFormat::Png))));
    let yaml = single("model: 'A:eye', max_output_tokens: 10, for_each: {over: doc}");
    let attachments = json!([{"name": "doc", "path": bench.path("in")}]);
    let arguments = json!({"yaml": yaml, "task": "t", "attachments": attachments, "max_cost_usd": 0.028});
    let run = bench.mcp().ok("run_workflow", arguments);
    // Each call costs $0.00502.
    assert_eq!((&run["failed_code"], bench.vendor.seen().len()), (&json!("budget_exceeded"), 5));
}

#[test]
fn an_image_follows_its_item_through_a_script_and_a_sub_workflow_and_into_a_resumed_run() {
    let bench = Bench::echo();
    give_sight(&bench);
    (1..=3).for_each(|side| drop(bench.write(&format!("in/{side}.png"), picture(side, side, ImageFormat::Png))));
    let child = "name: look\ninputs: {page: {type: object}}\nnodes:\n  - {id: a, type: llm, prompt: a, model: 'A:eye', consumes: [page]}\n";
    bench.write("workflows/look.yaml", child);
    let yaml = "name: outer
nodes:
  - {id: pick, type: script, consumes: [doc], code: 'return inputs.doc.slice(1)'}
  - {id: each, type: workflow, workflow: look, with: {page: item}, for_each: {over: pick.output}}
edges: [{from: pick, to: each}]";
    let mut mcp = bench.mcp();
    let attachments = json!([{"name": "doc", "path": bench.path("in")}]);
    let run = mcp.ok("run_workflow", json!({"yaml": yaml, "task": "t", "attachments": attachments}));
    let shown = || std::collections::BTreeSet::from_iter(bench.vendor.take().iter().map(sizes_shown));
    let expected = [vec![(2, 2)], vec![(3, 3)]].into();
    assert_eq!(shown(), expected);

    ["in", "documents"].iter().for_each(|folder| std::fs::remove_dir_all(bench.path(folder)).unwrap());
    bench.cut_ledger(id(&run), 1);
    assert_eq!(mcp.ok("resume_run", json!({"run_id": id(&run)}))["status"], "done");
    assert_eq!(shown(), expected);
}

#[test]
fn a_marker_in_a_text_does_not_show_a_model_an_image_that_the_run_was_not_given() {
    let bench = Bench::echo();
    give_sight(&bench);
    bench.write("photo.png", picture(8, 8, ImageFormat::Png));
    let mut mcp = bench.mcp();
    let earlier = mcp.ok("run_workflow", showing(&bench, "model: 'A:eye'", "photo.png"));
    bench.write("note.txt", mcp.read(&earlier, "doc"));
    mcp.ok("run_workflow", showing(&bench, "model: 'A:eye'", "note.txt"));
    let seen = &bench.vendor.seen()[1];
    assert!(sizes_shown(seen).is_empty() && seen.input("doc").starts_with("[image sha256:"));
}
