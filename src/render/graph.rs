//! A picture of a workflow, in SVG. It has classes and no colours, which are the page's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use atlas_core::workflow::Checked;
use console::measure_text_width;

use super::text::escaped_line;

const NEIGHBOURS_MAX: usize = 24;
/// A wider rank goes on in the next row.
const ROW_NODES_MAX: usize = 6;
const WIDTH_MIN: i32 = 96;
const HEIGHT: i32 = 38;
const GAP_ACROSS: i32 = 12;
const GAP_DOWN: i32 = 34;
/// How far the edges that go round stand off from the nodes.
const DETOUR: i32 = 18;
/// In tenths of a pixel: one column of a node's name, and of the smaller type.
const NAME_COLUMN: usize = 74;
const NOTE_COLUMN: usize = 62;

#[derive(Clone, Copy)]
pub enum Scope {
    Whole,
    /// The nodes nearest to this one.
    Around(usize),
}

/// How a node is drawn.
pub struct Shape {
    pub class: &'static str,
    /// A few words under its name.
    pub note: String,
    /// The anchor that a click on it leads to.
    pub anchor: Option<String>,
}

/// How far a run has got in a workflow.
pub trait Progress {
    fn shape(&self, node: usize) -> Shape;
    /// Whether a reply, a verdict or a decision has chosen this edge.
    fn is_taken(&self, edge: usize) -> bool;
}

#[derive(Clone, Copy)]
struct Place {
    left: i32,
    width: i32,
    row: usize,
    rank: usize,
}

impl Place {
    fn top(self) -> i32 {
        4 + self.row as i32 * (HEIGHT + GAP_DOWN)
    }

    fn middle(self) -> i32 {
        self.left + self.width / 2
    }
}

/// Rows are centred on zero.
#[derive(Default)]
struct Layout {
    places: BTreeMap<usize, Place>,
    row_widths: Vec<i32>,
}

fn pixels(text: &str, column: usize) -> i32 {
    (measure_text_width(text) * column / 10) as i32
}

/// Also returns how many nodes it left out.
pub fn graph(checked: &Checked, scope: Scope, progress: &dyn Progress) -> (String, usize) {
    let nodes = &checked.workflow.nodes;
    let shapes = BTreeMap::from_iter(shown(checked, scope).into_iter().map(|node| (node, progress.shape(node))));
    let width_of = |node: usize| {
        let text = pixels(&nodes[node].id, NAME_COLUMN).max(pixels(&shapes[&node].note, NOTE_COLUMN));
        (text + 20).max(WIDTH_MIN)
    };
    let layout = Layout::of(&ranks(checked, |node| shapes.contains_key(&node)), width_of);

    let mut reach = layout.row_widths.iter().max().map_or(0, |width| width / 2) + DETOUR + 4;
    let mut lines = String::new();
    let mut labels = String::new();
    for (index, (edge, link)) in checked.workflow.edges.iter().zip(&checked.topology.links).enumerate() {
        let Some(&from) = link.from.and_then(|node| layout.places.get(&node)) else { continue };
        let Some(&to) = link.to.and_then(|node| layout.places.get(&node)) else { continue };
        let is_back = link.back_of.is_some();
        let route =
            if is_back || to.rank > from.rank + 1 { layout.detour(from, to, is_back) } else { direct(from, to) };
        let back = if is_back { " back" } else { "" };
        let taken = if progress.is_taken(index) { " taken" } else { "" };
        lines += &format!("<path class=\"edge{back}{taken}\" d=\"{}\" marker-end=\"url(#arrow)\"/>", route.path);
        if let Some(when) = edge.when.as_deref().map(|when| when.trim_matches('_')) {
            let (x, y) = route.label;
            reach = reach.max(x.abs() + pixels(when, NOTE_COLUMN) / 2 + 4);
            labels += &format!("<text class=\"route{taken}\" x=\"{x}\" y=\"{y}\">{}</text>", escaped_line(when));
        }
    }
    let boxes =
        String::from_iter(shapes.iter().map(|(node, shape)| node_box(&nodes[*node].id, shape, layout.places[node])));
    let height = layout.row_widths.len() as i32 * (HEIGHT + GAP_DOWN) - GAP_DOWN + 8;
    let width = 2 * reach;
    let svg = format!(
        "<svg viewBox=\"-{reach} 0 {width} {height}\" width=\"{width}\" role=\"img\"><marker id=\"arrow\" viewBox=\"0 0 8 8\" refX=\"7\" refY=\"4\" \
         markerWidth=\"7\" markerHeight=\"7\" markerUnits=\"userSpaceOnUse\" orient=\"auto\"><path d=\"M0 0L8 4L0 8z\"/></marker>{lines}{boxes}{labels}</svg>"
    );
    (svg, nodes.len() - shapes.len())
}

fn node_box(name: &str, shape: &Shape, place: Place) -> String {
    let Place { left, width, .. } = place;
    let top = place.top();
    let line = |class: &str, down: i32, text: &str| {
        format!("<text class=\"{class}\" x=\"{}\" y=\"{}\">{}</text>", place.middle(), top + down, escaped_line(text))
    };
    let words = match shape.note.as_str() {
        "" => line("name", HEIGHT / 2, name),
        note => line("name", 13, name) + &line("note", 27, note),
    };
    let frame = format!("<rect x=\"{left}\" y=\"{top}\" width=\"{width}\" height=\"{HEIGHT}\" rx=\"6\"/>");
    let drawn = format!("<g class=\"node {}\">{frame}{words}</g>", shape.class);
    match &shape.anchor {
        Some(anchor) => format!("<a href=\"#{anchor}\">{drawn}</a>"),
        None => drawn,
    }
}

struct Route {
    path: String,
    label: (i32, i32),
}

fn direct(from: Place, to: Place) -> Route {
    let (start, end) = (from.middle(), to.middle());
    let (top, bottom) = (from.top() + HEIGHT, to.top());
    let bend = bottom - GAP_DOWN / 2;
    let path = format!("M{start} {top}C{start} {bend} {end} {} {end} {bottom}", bend - 6);
    Route { path, label: ((start + end) / 2, bend - 2) }
}

impl Layout {
    fn of(ranks: &[Vec<usize>], width_of: impl Fn(usize) -> i32) -> Self {
        let mut layout = Self::default();
        for (rank, members) in ranks.iter().enumerate() {
            for row in members.chunks(ROW_NODES_MAX) {
                let row_width = row.iter().map(|&node| width_of(node) + GAP_ACROSS).sum::<i32>() - GAP_ACROSS;
                let mut left = -row_width / 2;
                for &node in row {
                    let place = Place { left, width: width_of(node), row: layout.row_widths.len(), rank };
                    layout.places.insert(node, place);
                    left += place.width + GAP_ACROSS;
                }
                layout.row_widths.push(row_width);
            }
        }
        layout
    }

    /// An edge that passes other rows goes round them: forwards on the left, and back on the right.
    fn detour(&self, from: Place, to: Place, is_back: bool) -> Route {
        let passed = &self.row_widths[from.row.min(to.row)..=from.row.max(to.row)];
        let outwards = if is_back { 1 } else { -1 };
        let side = outwards * (passed.iter().max().map_or(0, |width| width / 2) + DETOUR);
        let turn = side - 8 * outwards;
        let flank = |place: Place| if is_back { place.left + place.width } else { place.left };
        let (leaves, arrives) = (from.top() + HEIGHT / 2 + 6, to.top() + HEIGHT / 2 - 6);
        let onwards = if arrives > leaves { 6 } else { -6 };
        let path = format!(
            "M{} {leaves}H{turn}Q{side} {leaves} {side} {}V{}Q{side} {arrives} {turn} {arrives}H{}",
            flank(from),
            leaves + onwards,
            arrives - onwards,
            flank(to)
        );
        let gap = if is_back { from.top() - GAP_DOWN / 2 } else { from.top() + HEIGHT + GAP_DOWN / 2 };
        Route { path, label: (side, gap.max(8)) }
    }
}

fn shown(checked: &Checked, scope: Scope) -> BTreeSet<usize> {
    let topology = &checked.topology;
    let focus = match scope {
        Scope::Around(focus) if topology.order.len() > NEIGHBOURS_MAX => focus,
        _ => return topology.order.iter().copied().collect(),
    };
    let mut shown = BTreeSet::new();
    let mut queue = VecDeque::from([focus]);
    while let Some(node) = queue.pop_front().filter(|_| shown.len() < NEIGHBOURS_MAX) {
        if shown.insert(node) {
            let links =
                topology.outgoing[node].iter().chain(&topology.incoming[node]).map(|&link| &topology.links[link]);
            queue.extend(links.flat_map(|link| [link.from, link.to]).flatten());
        }
    }
    shown
}

/// Each node one rank below the lowest that leads to it.
fn ranks(checked: &Checked, is_shown: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
    let topology = &checked.topology;
    let mut ranks = Vec::<Vec<usize>>::new();
    let mut rank_of = BTreeMap::<usize, usize>::new();
    for &node in topology.order.iter().filter(|node| is_shown(**node)) {
        let above = topology.forward_into(node).filter_map(|link| rank_of.get(&topology.links[link].from?));
        let rank = above.max().map_or(0, |rank| rank + 1);
        ranks.resize(ranks.len().max(rank + 1), Vec::new());
        ranks[rank].push(node);
        rank_of.insert(node, rank);
    }
    ranks.iter_mut().for_each(|rank| rank.sort_unstable());
    ranks
}
