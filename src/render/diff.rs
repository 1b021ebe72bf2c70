//! A unified diff, as a section for each file. Every line is shown, whatever it turns out to be, but the encoded bytes of a binary file.

use atlas_core::digest::Digest;
use atlas_core::step::{BINARY_PATCH, without_binary_data};

use super::text::{escaped, stretch, word};

/// Rows are laid out in groups, as they come into sight. The style sheet knows a group's height, so a link lands on its file.
const STRETCH_ROWS: usize = 24;

pub(super) fn is_diff(text: &str) -> bool {
    let mut lines = text.lines();
    match lines.next() {
        Some(first) if first.starts_with("diff --git ") => true,
        Some(first) => first.starts_with("--- ") && lines.next().is_some_and(|second| second.starts_with("+++ ")),
        None => false,
    }
}

#[derive(Default)]
struct File {
    name: String,
    rows: Vec<String>,
    added: usize,
    removed: usize,
    has_hunk: bool,
    is_binary: bool,
}

/// One side of a hunk: the number of its next line, and how many it has left.
#[derive(Clone, Copy, Default)]
struct Side {
    number: u64,
    left: u64,
}

impl Side {
    fn parse(range: Option<&str>) -> Self {
        let range = range.unwrap_or_default().trim_start_matches(['-', '+']);
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        start.parse().ok().zip(count.parse().ok()).map(|(number, left)| Self { number, left }).unwrap_or_default()
    }

    fn advance(&mut self) -> String {
        let shown = if self.left > 0 { self.number.to_string() } else { String::new() };
        *self = Self { number: self.number.saturating_add(1), left: self.left.saturating_sub(1) };
        shown
    }
}

impl File {
    fn counts(&self) -> String {
        counts(self.added, self.removed)
    }

    fn section(self, anchor: &str) -> String {
        let summary =
            format!("<summary><span class=\"name\">{}</span> {}</summary>", escaped(&self.name), self.counts());
        let group = |rows: &[String]| if rows.len() == STRETCH_ROWS { stretch(&rows.concat()) } else { rows.concat() };
        let rows = String::from_iter(self.rows.chunks(STRETCH_ROWS).map(group));
        format!("<details class=\"file\"{anchor} open>{summary}<div class=\"rows\">{rows}</div></details>")
    }
}

fn counts(added: usize, removed: usize) -> String {
    format!("<ins>+{added}</ins> <del>−{removed}</del>")
}

/// With a list of its files, if it has several.
pub(super) fn diff(text: &str) -> String {
    let files = parse(text);
    if files.len() == 1 {
        return files.into_iter().map(|file| file.section("")).collect();
    }
    let prefix = format!("file-{}", Digest::of(text).short());
    let entry = |(index, file): (usize, &File)| {
        format!("<li><a href=\"#{prefix}-{index}\">{}</a> {}</li>", escaped(&file.name), file.counts())
    };
    let total = counts(files.iter().map(|file| file.added).sum(), files.iter().map(|file| file.removed).sum());
    let list = format!(
        "<details class=\"file-list\" open><summary>{} {} {total}</summary><ul>{}</ul></details>",
        files.len(),
        word("files", "files"),
        String::from_iter(files.iter().enumerate().map(entry)),
    );
    let sections =
        files.into_iter().enumerate().map(|(index, file)| file.section(&format!(" id=\"{prefix}-{index}\"")));
    list + &String::from_iter(sections)
}

pub(super) fn files(text: &str) -> String {
    parse(text).into_iter().map(|file| file.section("")).collect()
}

/// `a/NAME b/NAME`, where the name may itself hold ` b/`.
fn name_in_git_header(names: &str) -> &str {
    let unrenamed = || {
        let (old, new) = names.split_at_checked(names.len() / 2)?;
        old.strip_prefix("a/").filter(|name| new.strip_prefix(" b/") == Some(name))
    };
    unrenamed().unwrap_or(names)
}

fn parse(text: &str) -> Vec<File> {
    let mut files = Vec::new();
    let mut file = File::default();
    let mut old = Side::default();
    let mut new = Side::default();
    for line in without_binary_data(text).split_inclusive('\n') {
        file.is_binary |= line == BINARY_PATCH;
        // What follows a binary file says what it is, and gives the lines of a text in another encoding.
        let (line, is_note) =
            line.strip_prefix("# ").filter(|_| file.is_binary).map_or((line, false), |note| (note, true));
        if file.is_binary && line == "\n" {
            continue;
        }
        // Inside a hunk, `--- x` is a removed line and not a header.
        let is_in_hunk = old.left > 0 || new.left > 0;
        let is_header = |mark| !is_in_hunk && line.starts_with(mark);
        if (line.starts_with("diff --git ") && !file.rows.is_empty()) || (is_header("--- ") && file.has_hunk) {
            files.push(std::mem::take(&mut file));
        }
        let (class, numbers) = if let Some(names) = line.strip_prefix("diff --git ") {
            (old, new) = Default::default();
            file.name = name_in_git_header(names.trim_end()).to_owned();
            ("header", Default::default())
        } else if is_header("--- ") || is_header("+++ ") {
            let name = line[4..].split('\t').next().unwrap_or_default().trim_end();
            if name != "/dev/null" {
                file.name = name.strip_prefix("a/").or(name.strip_prefix("b/")).unwrap_or(name).to_owned();
            }
            ("header", Default::default())
        } else if line.starts_with("@@") {
            let mut ranges = line.split_whitespace().skip(1);
            old = Side::parse(ranges.next());
            new = Side::parse(ranges.next());
            file.has_hunk = true;
            ("hunk", Default::default())
        } else if line.starts_with('+') {
            file.added += 1;
            ("added", [String::new(), new.advance()])
        } else if line.starts_with('-') {
            file.removed += 1;
            ("removed", [old.advance(), String::new()])
        } else if line.starts_with([' ', '\n', '\r']) {
            ("same", [old.advance(), new.advance()])
        } else {
            (if is_note { "hunk" } else { "header" }, Default::default())
        };
        let [old_number, new_number] = numbers;
        // A change of line endings alone would otherwise look like no change.
        let ending = if line.ends_with("\r\n") && matches!(class, "added" | "removed") { " crlf" } else { "" };
        file.rows.push(format!(
            "<div class=\"{class}{ending}\" data-old=\"{old_number}\" data-new=\"{new_number}\"><span>{}</span></div>",
            escaped(line).trim_end_matches('\n')
        ));
    }
    files.push(file);
    files
}
