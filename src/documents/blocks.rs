//! A Word or PowerPoint document as text. It has no emphasis and no escapes, whose marks would split words.

use anydoc::model::{Block, CellSlot, Document, Inline, LinkTarget, List, Table, TableKind, checkbox_text};

use super::marks;

/// How the library names the start of a slide.
const SLIDE_ANCHOR: &str = "slide-";

pub fn text_of(document: &Document) -> String {
    let mut text = blocks(&document.blocks, "\n\n") + "\n\n";
    for note in &document.notes {
        text += &format!("[^{}]: {}\n\n", note.id, blocks(&note.blocks, "\n"));
    }
    text
}

fn blocks(all: &[Block], gap: &str) -> String {
    Vec::from_iter(all.iter().map(block).filter(|text| !text.trim().is_empty())).join(gap)
}

fn block(one: &Block) -> String {
    match one {
        Block::Heading { level, content, .. } => match inlines(content).trim() {
            "" => String::new(),
            title => format!("{} {}", "#".repeat(usize::from(*level).clamp(1, 6)), title.replace('\n', " ")),
        },
        Block::Paragraph(content) => match &content[..] {
            [Inline::Anchor(name)] if let Some(number) = name.strip_prefix(SLIDE_ANCHOR) => format!("# Slide {number}"),
            _ => inlines(content),
        },
        Block::List(items) => list(items),
        Block::Table(rows) => table(rows),
        Block::BlockQuote(inner) => format!("> {}", blocks(inner, "\n").replace('\n', "\n> ")),
        Block::CodeBlock { text, .. } => format!("```\n{text}\n```"),
        Block::Math(tex) => format!("$${tex}$$"),
        Block::Rule => String::new(),
    }
}

fn list(list: &List) -> String {
    let items = (list.start..).zip(&list.items).map(|(number, item)| {
        let label = item.marker_label.clone().unwrap_or_else(|| list.marker.label(number));
        format!("{label} {}", blocks(&item.blocks, "\n").replace('\n', "\n  "))
    });
    Vec::from_iter(items).join("\n")
}

/// A cell that spans rows is repeated in each, so that every row can be read alone.
fn table(table: &Table) -> String {
    let own_text =
        |slot: &CellSlot| if let CellSlot::Origin(cell) = slot { blocks(&cell.blocks, "\n") } else { String::new() };
    if table.kind == TableKind::Layout {
        return Vec::from_iter(table.grid.iter().flatten().map(own_text)).join("\n\n");
    }
    let text = |(column, slot): (usize, &CellSlot)| match slot {
        CellSlot::Covered { origin_row, origin_col } if *origin_col == column => {
            table.grid.get(*origin_row).and_then(|row| row.get(column)).map(own_text).unwrap_or_default()
        }
        slot => own_text(slot),
    };
    let rows = table.grid.iter().map(|row| marks::table_row(row.iter().enumerate().map(text)));
    rows.collect::<String>().trim_end().to_owned()
}

fn inlines(content: &[Inline]) -> String {
    let inline = |one: &Inline| match one {
        Inline::Text { text, style } if style.strike => marks::struck(text),
        Inline::Text { text, .. } => text.clone(),
        Inline::Link { content, target: LinkTarget::External(url) } => match inlines(content) {
            words if url.contains(words.trim()) => url.clone(),
            words => format!("[{words}]({url})"),
        },
        Inline::Link { content, .. } => inlines(content),
        Inline::Image { alt, .. } if !alt.trim().is_empty() => format!("[Picture: {}]", alt.trim()),
        Inline::Image { .. } | Inline::Anchor(_) => String::new(),
        Inline::NoteRef(id) => format!("[^{id}]"),
        Inline::LineBreak => "\n".to_owned(),
        Inline::Math(tex) => format!("${tex}$"),
        Inline::Checkbox(is_checked) => checkbox_text(*is_checked).to_owned(),
    };
    content.iter().map(inline).collect::<String>().replace("~~~~", "")
}
