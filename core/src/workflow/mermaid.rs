//! A workflow as a Mermaid flowchart.

use std::fmt::Write;

use super::{Checked, NodeKind};

pub fn mermaid(checked: &Checked) -> String {
    let mut chart = "flowchart TD\n".to_owned();
    for (index, node) in checked.workflow.nodes.iter().enumerate() {
        let (open, close) = if node.kind == NodeKind::Human { ("{{", "}}") } else { ("[", "]") };
        let _ = writeln!(chart, "    n{index}{open}\"{}\"{close}", escape(&node.id));
    }
    for (edge, link) in checked.workflow.edges.iter().zip(&checked.topology.links) {
        let [from, to] = [link.from, link.to]
            .map(|end| end.map_or_else(|| "done([\"END\"])".to_owned(), |index| format!("n{index}")));
        let arrow = if link.back_of.is_some() { "-.->" } else { "-->" };
        let label = edge.when.as_deref().map(|when| format!("|\"{}\"|", escape(when))).unwrap_or_default();
        let _ = writeln!(chart, "    {from} {arrow}{label} {to}");
    }
    chart
}

/// Everything that could be syntax becomes a numeric entity.
fn escape(text: &str) -> String {
    let keep = |c: char| c.is_alphanumeric() || " .-".contains(c);
    text.chars().map(|c| if keep(c) { c.to_string() } else { format!("#{};", u32::from(c)) }).collect()
}
