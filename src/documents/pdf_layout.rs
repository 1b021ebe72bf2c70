//! A page with its words where they stand, for when the library has lost a number or its place.
//!
//! The library takes a row with empty cells for the rest of the row above, so an invoice's amounts end up in one cell.
//! It also takes a number that is alone on its line for the page's number, and drops it.

use std::collections::HashSet;

use pdf_inspector::TextItem;
use pdf_inspector::types::ItemType;

use super::marks;

/// About the width of a letter at 10 points.
const COLUMN_POINTS: f32 = 5.0;
const COLUMNS_MAX: f32 = 400.0;

struct Cell {
    left: f32,
    right: f32,
    text: String,
}

/// `markdown` itself, if it has every number, and a row for each line of the page that sets a number apart.
pub fn mended(items: &[TextItem], markdown: String, has_columns: bool) -> String {
    let lines = lines(items);
    let is_figures = |cells: &&Vec<Cell>| cells.len() > 1 && cells.iter().any(|cell| is_number(&cell.text));
    let rows = markdown.lines().filter(|line| line.starts_with('|'));
    let row_count = rows.filter(|row| row.split('|').any(|cell| cell.split(' ').any(is_number))).count();
    let is_upright = items.iter().all(|item| item.rotation == 0.0);
    // Laid out by line, columns of prose would be mixed.
    let is_prose = has_columns && lines.iter().flatten().filter(|cell| cell.text.len() > 40).count() > lines.len() / 3;
    let line_count = lines.iter().filter(is_figures).count();
    let lost = lost_numbers(&lines, &markdown);
    match (line_count > row_count.max(2), lost.is_empty()) {
        (true, _) | (_, false) if is_upright && !is_prose => laid_out(&lines),
        (_, false) => format!("{markdown}\nNumbers that stand alone on this page: {}", lost.join(" ")),
        (_, true) => markdown,
    }
}

/// A page's own number is on its first or last line.
fn lost_numbers<'a>(lines: &'a [Vec<Cell>], markdown: &str) -> Vec<&'a str> {
    let kept = HashSet::<&str>::from_iter(markdown.split(|c: char| !c.is_ascii_digit()));
    let body = lines.get(1..lines.len().saturating_sub(1)).unwrap_or_default();
    let texts = body.iter().flatten().map(|cell| cell.text.as_str());
    texts.filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()) && !kept.contains(text)).collect()
}

fn is_number(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit()) && !text.contains(char::is_alphabetic)
}

/// From the top, each from the left. Pieces with less than a wide space between them are one cell.
fn lines(items: &[TextItem]) -> Vec<Vec<Cell>> {
    let is_text = |item: &&TextItem| matches!(item.item_type, ItemType::Text | ItemType::FormField);
    let mut items = Vec::from_iter(items.iter().filter(is_text).filter(|item| !item.text.trim().is_empty()));
    let baseline = |item: &TextItem| item.y - item.baseline_shift;
    items.sort_by(|one, other| baseline(other).total_cmp(&baseline(one)));
    let is_level = |one: &&TextItem, next: &&TextItem| baseline(one) - baseline(next) < 0.4 * one.font_size.max(1.0);
    items.chunk_by_mut(is_level).map(cells).collect()
}

fn cells(line: &mut [&TextItem]) -> Vec<Cell> {
    line.sort_by(|one, other| one.x.total_cmp(&other.x));
    let mut cells = Vec::<Cell>::new();
    let mut ends_in_space = false;
    for item in line {
        let text = match item.text.trim() {
            text if item.is_strikeout => marks::struck(text),
            text if item.baseline_shift > 0.0 => marks::raised(text),
            text if item.baseline_shift < 0.0 => marks::lowered(text),
            text => text.to_owned(),
        };
        let right = item.x + item.width;
        let follows_space =
            std::mem::replace(&mut ends_in_space, item.text.ends_with(' ')) || item.text.starts_with(' ');
        match cells.last_mut().filter(|last| item.x - last.right < 0.8 * item.font_size) {
            Some(last) => {
                last.text.extend((follows_space || item.x - last.right > 0.15 * item.font_size).then_some(' '));
                last.text += &text;
                last.right = right;
            }
            None => cells.push(Cell { left: item.x, right, text }),
        }
    }
    cells
}

fn laid_out(lines: &[Vec<Cell>]) -> String {
    let margin = lines.iter().flatten().map(|cell| cell.left).fold(f32::MAX, f32::min);
    let mut text = String::new();
    for cells in lines {
        let mut column = 0;
        for (index, cell) in cells.iter().enumerate() {
            let wanted = ((cell.left - margin) / COLUMN_POINTS).min(COLUMNS_MAX) as usize;
            let gap = wanted.saturating_sub(column).max(if index == 0 { 0 } else { 2 });
            text += &" ".repeat(gap);
            text += &cell.text;
            column += gap + console::measure_text_width(&cell.text);
        }
        text.push('\n');
    }
    text
}
