//! A small picture of a workflow, in SVG. It has classes and no colours, which are the page's.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;

use atlas_core::text::clip;
use atlas_core::workflow::Checked;

use super::escaped;

const NODES_SHOWN_MAX: usize = 24;
const WIDTH: i32 = 124;
const HEIGHT: i32 = 30;
const GAP_ACROSS: i32 = 12;
const GAP_DOWN: i32 = 26;
/// Room at each side for the edges that go round.
const MARGIN: i32 = 34;
const LABEL_CHARS_MAX: usize = 15;

/// Draws the nodes nearest to `focus`, each with the class that `class_of` gives it. Returns how many it left out.
pub fn graph(checked: &Checked, focus: usize, class_of: impl Fn(usize) -> String) -> (String, usize) {
    let topology = &checked.topology;
    let nodes = &checked.workflow.nodes;
    let rows = rows(checked, &nearest(checked, focus));
    let across = |count: usize| count as i32 * (WIDTH + GAP_ACROSS) - GAP_ACROSS;
    let width = across(rows.iter().map(Vec::len).max().unwrap_or(1)) + 2 * MARGIN;
    let height = rows.len() as i32 * (HEIGHT + GAP_DOWN) - GAP_DOWN + 8;
    let mut corners = BTreeMap::new();
    for (row, members) in (0..).zip(&rows) {
        let left = (width - across(members.len())) / 2;
        corners.extend(
            (0..)
                .zip(members)
                .map(|(column, &node)| (node, (left + column * (WIDTH + GAP_ACROSS), 4 + row * (HEIGHT + GAP_DOWN)))),
        );
    }

    let mut svg = format!(
        "<svg viewBox=\"0 0 {width} {height}\" width=\"{width}\" role=\"img\"><marker id=\"arrow\" viewBox=\"0 0 8 8\" refX=\"7\" refY=\"4\" \
         markerWidth=\"6\" markerHeight=\"6\" orient=\"auto\"><path d=\"M0 0L8 4L0 8z\"/></marker>"
    );
    for (edge, link) in checked.workflow.edges.iter().zip(&topology.links) {
        let [Some(&(x1, y1)), Some(&(x2, y2))] = [link.from, link.to].map(|end| corners.get(&end?)) else { continue };
        let middle1 = y1 + HEIGHT / 2 + 6;
        let middle2 = y2 + HEIGHT / 2 - 6;
        // An edge that passes other rows goes round everything in them.
        let passed = corners.values().filter(|(_, y)| (y1.min(y2)..=y1.max(y2)).contains(y)).map(|(x, _)| *x);
        let round = |from: i32, side: i32, to: i32, turn: i32| {
            let down = if y2 > y1 { 8 } else { -8 };
            format!(
                "M{from} {middle1}H{}Q{side} {middle1} {side} {}V{}Q{side} {middle2} {} {middle2}H{to}",
                side - turn,
                middle1 + down,
                middle2 - down,
                side - turn
            )
        };
        let (class, path) = if link.back_of.is_some() {
            ("edge back", round(x1 + WIDTH, passed.max().unwrap_or(x1) + WIDTH + MARGIN / 2, x2 + WIDTH, 8))
        } else if y2 - y1 > HEIGHT + GAP_DOWN {
            ("edge", round(x1, passed.min().unwrap_or(x1) - MARGIN / 2, x2, -8))
        } else {
            let start = x1 + WIDTH / 2;
            let end = x2 + WIDTH / 2;
            let bend = y2 - GAP_DOWN / 2;
            ("edge", format!("M{start} {}C{start} {bend} {end} {} {end} {y2}", y1 + HEIGHT, bend - 6))
        };
        let title = edge.when.as_deref().map(|when| format!("<title>{}</title>", escaped(when))).unwrap_or_default();
        let _ = write!(svg, "<path class=\"{class}\" d=\"{path}\" marker-end=\"url(#arrow)\">{title}</path>");
    }
    for (&node, (x, y)) in &corners {
        let _ = write!(
            svg,
            "<g class=\"node {}\"><title>{}</title><rect x=\"{x}\" y=\"{y}\" width=\"{WIDTH}\" height=\"{HEIGHT}\" rx=\"6\"/><text x=\"{}\" y=\"{}\">{}</text></g>",
            class_of(node),
            escaped(&nodes[node].id),
            x + WIDTH / 2,
            y + HEIGHT / 2,
            escaped(&clip(&nodes[node].id, LABEL_CHARS_MAX)),
        );
    }
    (svg + "</svg>", nodes.len() - corners.len())
}

fn nearest(checked: &Checked, focus: usize) -> Vec<usize> {
    let topology = &checked.topology;
    if checked.workflow.nodes.len() <= NODES_SHOWN_MAX {
        return topology.order.clone();
    }
    let mut shown = Vec::new();
    let mut queue = VecDeque::from([focus]);
    while let Some(node) = queue.pop_front().filter(|_| shown.len() < NODES_SHOWN_MAX) {
        if !shown.contains(&node) {
            shown.push(node);
            let links =
                topology.outgoing[node].iter().chain(&topology.incoming[node]).map(|&link| &topology.links[link]);
            queue.extend(links.flat_map(|link| [link.from, link.to]).flatten());
        }
    }
    shown
}

/// Each node one row below the lowest that leads to it.
fn rows(checked: &Checked, shown: &[usize]) -> Vec<Vec<usize>> {
    let topology = &checked.topology;
    let mut rows = Vec::<Vec<usize>>::new();
    let mut row_of = BTreeMap::<usize, usize>::new();
    for &node in topology.order.iter().filter(|node| shown.contains(node)) {
        let above = topology.forward_into(node).filter_map(|link| row_of.get(&topology.links[link].from?));
        let row = above.max().map_or(0, |row| row + 1);
        rows.resize(rows.len().max(row + 1), Vec::new());
        rows[row].push(node);
        row_of.insert(node, row);
    }
    for row in rows.iter_mut() {
        row.sort_unstable();
    }
    rows
}
