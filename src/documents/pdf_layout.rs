//! A page with its words where they stand, for a table whose rows the library ran together.
//!
//! The library takes a row with empty cells for the rest of the row above, so an invoice's amounts end up in one cell.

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

/// `None` if `markdown` has a row for each line of the page that sets a number apart.
pub fn if_rows_were_merged(items: &[TextItem], markdown: &str, has_columns: bool) -> Option<String> {
    let lines = lines(items);
    let is_figures = |cells: &&Vec<Cell>| cells.len() > 1 && cells.iter().any(|cell| is_number(&cell.text));
    let rows = markdown.lines().filter(|line| line.starts_with('|'));
    let row_count = rows.filter(|row| row.split('|').any(|cell| cell.split(' ').any(is_number))).count();
    let is_upright = items.iter().all(|item| item.rotation == 0.0);
    // Laid out by line, columns of prose would be mixed.
    let is_prose = has_columns && lines.iter().flatten().filter(|cell| cell.text.len() > 40).count() > lines.len() / 3;
    let line_count = lines.iter().filter(is_figures).count();
    (line_count > row_count.max(2) && is_upright && !is_prose).then(|| laid_out(&lines))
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
