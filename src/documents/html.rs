//! The text of a web page. Every text node is kept, whatever it is within, so that no unusual markup can lose any.

use anydoc::model::MarkerKind;
use ego_tree::iter::Edge;
use scraper::node::Element;
use scraper::{Html, Node};

use super::marks;

const UNSEEN_ELEMENTS: &str = "script style template noscript svg iframe";
/// Any other element parts words.
const INLINE_ELEMENTS: &str =
    "a abbr b bdi bdo cite code data dfn em font i ins kbd mark q rb ruby samp small span strong time tt u var wbr";
/// Browsers span no more columns than this.
const SPAN_MAX: usize = 1000;
/// A longer cell is not repeated in the rows that it spans.
const REPEATED_BYTES_MAX: usize = 200;

#[derive(Default)]
struct Writer {
    text: String,
    /// The text so far of each cell or marked run that the present one is within.
    outer_texts: Vec<String>,
    unseen: i32,
    preformatted: i32,
    /// The lists that are open, each with the number of its next item.
    lists: Vec<(MarkerKind, u64)>,
    tables: Vec<Table>,
}

#[derive(Default)]
struct Table {
    row: Vec<String>,
    /// By column: a cell from above, and how many more rows it spans.
    spanning: Vec<(String, usize)>,
}

pub fn html_text(html: &str) -> String {
    let mut writer = Writer::default();
    let is_among = |names: &str, name: &str| names.split(' ').any(|known| known == name);
    for edge in Html::parse_document(html).tree.root().traverse() {
        let ((Edge::Open(node), opens) | (Edge::Close(node), opens)) = (edge, matches!(edge, Edge::Open(_)));
        match node.value() {
            Node::Element(element) if is_among(UNSEEN_ELEMENTS, element.name()) => writer.unseen += step(opens),
            _ if writer.unseen > 0 => {}
            Node::Text(words) if opens => writer.write(words),
            Node::Element(element) if !is_among(INLINE_ELEMENTS, element.name()) => writer.meet(element, opens),
            _ => {}
        }
    }
    writer.text
}

fn step(opens: bool) -> i32 {
    if opens { 1 } else { -1 }
}

fn number(element: &Element, attribute: &str) -> Option<usize> {
    element.attr(attribute)?.trim().parse().ok()
}

impl Writer {
    fn write(&mut self, words: &str) {
        if self.preformatted > 0 {
            return self.text.push_str(words);
        }
        for c in words.chars().filter(|c| *c != '\u{ad}') {
            if !c.is_ascii_whitespace() {
                self.text.push(c);
            } else if !(self.text.is_empty() || self.text.ends_with([' ', '\n'])) {
                self.text.push(' ');
            }
        }
    }

    fn end_with(&mut self, gap: &str) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        while !(self.text.is_empty() || self.text.ends_with(gap)) {
            self.text.push_str(&gap[..1]);
        }
    }

    /// What was written since the element that is closing opened.
    fn take_inner(&mut self) -> String {
        let outer = self.outer_texts.pop().unwrap_or_default();
        std::mem::replace(&mut self.text, outer)
    }

    fn meet(&mut self, element: &Element, opens: bool) {
        match (element.name(), opens) {
            ("td" | "th" | "sup" | "sub" | "del" | "s" | "strike", true) => {
                self.outer_texts.push(std::mem::take(&mut self.text));
            }
            ("td" | "th", false) => self.close_cell(element),
            (name @ ("sup" | "sub" | "del" | "s" | "strike"), false) => {
                let mark = match name {
                    "sup" => marks::raised,
                    "sub" => marks::lowered,
                    _ => marks::struck,
                };
                let inner = self.take_inner();
                self.text += &mark(&inner);
            }
            ("tr", false) => self.close_row(),
            ("tr" | "thead" | "tbody" | "tfoot", _) => {}
            ("pre", _) => {
                self.preformatted += step(opens);
                self.end_with("\n");
                self.text.push_str("```\n");
            }
            ("li", true) => self.open_item(element),
            ("br" | "li" | "dt" | "dd", _) => self.end_with("\n"),
            (name, _) => self.meet_block(name, element, opens),
        }
    }

    fn meet_block(&mut self, name: &str, element: &Element, opens: bool) {
        match (name, opens) {
            ("table", true) => self.tables.push(Table::default()),
            ("table", false) => drop(self.tables.pop()),
            ("ul", true) => self.lists.push((MarkerKind::Bullet, 0)),
            ("ol", true) => self.lists.push((marker_of(element), number(element, "start").unwrap_or(1) as u64)),
            ("ul" | "ol", false) => drop(self.lists.pop()),
            _ => {}
        }
        // A heading's or an item's words stay on the line of its mark.
        let line = self.text.rsplit('\n').next().unwrap_or_default();
        if opens && line.len() < 8 && line.ends_with(' ') && line.trim_end().ends_with(['#', '.']) {
            return;
        }
        self.end_with("\n\n");
        let level = name.strip_prefix('h').and_then(|level| level.parse().ok()).filter(|level| opens && *level <= 6);
        self.text.extend(level.map(|level| "#".repeat(level) + " "));
    }

    fn open_item(&mut self, element: &Element) {
        self.end_with("\n");
        if let Some((marker, next)) = self.lists.last_mut().filter(|(marker, _)| marker.ordered()) {
            let own = number(element, "value").map_or(*next, |value| value as u64);
            self.text += &format!("{} ", marker.label(own));
            *next = own.saturating_add(1);
        }
    }

    fn close_cell(&mut self, element: &Element) {
        let text = self.take_inner();
        let Some(table) = self.tables.last_mut() else { return self.text.push_str(&text) };
        table.fill_spanned(false);
        let rows_below = number(element, "rowspan").unwrap_or(1).saturating_sub(1);
        let others = number(element, "colspan").unwrap_or(1).clamp(1, SPAN_MAX) - 1;
        for text in [text].into_iter().chain(vec![String::new(); others]) {
            table.spanning.resize(table.spanning.len().max(table.row.len() + 1), Default::default());
            let repeated = if text.len() <= REPEATED_BYTES_MAX { text.clone() } else { String::new() };
            table.spanning[table.row.len()] = (repeated, rows_below);
            table.row.push(text);
        }
    }

    fn close_row(&mut self) {
        let Some(table) = self.tables.last_mut() else { return };
        table.fill_spanned(true);
        let row = std::mem::take(&mut table.row);
        // A table that only lays a page out has the page's headings in its cells.
        let is_layout = row.iter().any(|cell| cell.starts_with('#') && cell.contains("\n\n") || cell.contains("\n\n#"));
        self.end_with("\n");
        self.text += &if is_layout { row.join("\n\n") } else { marks::table_row(row) };
    }
}

impl Table {
    /// Adds the cells from above that come next in this row.
    fn fill_spanned(&mut self, is_row_end: bool) {
        let end = self.spanning.iter().rposition(|(_, rows)| *rows > 0).map_or(0, |last| last + 1);
        while let Some((text, rows)) =
            self.spanning[..end].get_mut(self.row.len()).filter(|(_, rows)| *rows > 0 || is_row_end)
        {
            self.row.push(if *rows > 0 { text.clone() } else { String::new() });
            *rows = rows.saturating_sub(1);
        }
    }
}

fn marker_of(list: &Element) -> MarkerKind {
    match list.attr("type") {
        Some("a") => MarkerKind::LowerAlpha,
        Some("A") => MarkerKind::UpperAlpha,
        Some("i") => MarkerKind::LowerRoman,
        Some("I") => MarkerKind::UpperRoman,
        _ => MarkerKind::Decimal,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn html_keeps_all_its_words_apart_and_its_rows_together() {
        let html = "<title>Page</title><style>x{}</style><h2><a>Fees</a></h2><section>One</section><section>T<b>w</b>o co&shy;op</section>\
            <dl><div><dt>Term<dd>Sense</div></dl><table><caption>Cap</caption><tr><td><td><p>yes<tfoot><tr><td>Sum<td>3</table><pre># not a heading</pre>";
        assert_eq!(
            html_text(html).trim(),
            "Page\n\n## Fees\n\nOne\n\nTwo coop\n\nTerm\nSense\n\nCap\n\n|  | yes |\n| Sum | 3 |\n\n```\n# not a heading\n```"
        );
    }

    #[test]
    fn numbers_keep_their_meaning() {
        assert_eq!(
            html_text("10<sup>6</sup> H<sub>2</sub>O x<sup>n</sup> <del>40</del>55").trim(),
            "10⁶ H₂O x^(n) ~~40~~55"
        );
        let clauses = "<ol start=7><li><p>Ending</p><ol type=a><li>late<li>sunk</ol><li value=12>Law</ol>";
        assert_eq!(
            Vec::from_iter(html_text(clauses).split_whitespace()).join(" "),
            "7. Ending a. late b. sunk 12. Law"
        );
    }

    #[test]
    fn merged_nested_and_ragged_tables_keep_their_columns() {
        let html = "<table><tr><td rowspan=2>a<td colspan=2>b<td rowspan=3>c<tr><td>d<td><table><tr><td>e<td>f</table><tr><td>g</table>";
        assert_eq!(html_text(html).trim(), "| a | b |  | c |\n| a | d | \\| e \\| f \\| | c |\n| g |  |  | c |");
    }
}
