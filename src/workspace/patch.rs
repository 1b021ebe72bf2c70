//! The diff between two trees, in the form that `git apply` takes.

use std::fmt::Write;
use std::time::{Duration, Instant};

use atlas_core::run::FailedCode;
use atlas_core::text::MIB;
use similar::{Algorithm, DiffTag};

use super::binary::{as_text, spelled_out, write_literal};
use super::error::{Result, refuse};
use super::tree::{Difference, Entry, Mode};

/// Of what a reviewer reads.
pub const PATCH_BYTES_MAX: usize = 4 * MIB;
/// Of binary files, as they are encoded.
const LITERAL_BYTES_MAX: usize = 24 * MIB;
/// Of the changed lines of one file that is not UTF-8. With more, only its size is shown.
const SPELLED_OUT_BYTES_MAX: usize = MIB / 4;
const CONTEXT_LINES: usize = 3;
/// Past this the diff is still right, but no longer the shortest.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(5);

pub(super) struct Patch {
    pub text: String,
    /// The files that are not UTF-8 text.
    pub binaries: Vec<String>,
    literal_bytes: usize,
    deadline: Instant,
}

impl Patch {
    pub fn new() -> Self {
        Self { text: String::new(), binaries: Vec::new(), literal_bytes: 0, deadline: Instant::now() + SEARCH_TIME_MAX }
    }

    /// A side that has no file has no bytes.
    pub fn add(&mut self, file: Difference<'_>, before: &[u8], after: &[u8]) -> Result<()> {
        let is_link = |entry: Entry| entry.mode == Mode::Symlink;
        if file.old.zip(file.new).is_some_and(|(old, new)| is_link(old) != is_link(new)) {
            self.write(Difference { new: None, ..file }, before, &[]);
            self.write(Difference { old: None, ..file }, &[], after);
        } else {
            self.write(file, before, after);
        }
        let passed = if self.literal_bytes > LITERAL_BYTES_MAX {
            "the binary files pass their limit of 24 MiB"
        } else if self.text.len() - self.literal_bytes > PATCH_BYTES_MAX {
            "the diff passes its limit of 4 MiB"
        } else {
            return Ok(());
        };
        let reason = format!("{passed}, at `{}`; is build output missing from .gitignore?", file.path);
        refuse(FailedCode::ChangeTooLarge, reason)
    }

    fn write(&mut self, file: Difference<'_>, before: &[u8], after: &[u8]) {
        write_header(&mut self.text, file);
        match as_text(before).zip(as_text(after)) {
            _ if before == after => {}
            Some((before, after)) => {
                write_names(&mut self.text, file);
                write_hunks(&mut self.text, before, after, self.deadline);
            }
            None => self.write_binary(file, before, after),
        }
    }

    /// Git passes over the lines that begin with `#`, which are for the reviewer.
    fn write_binary(&mut self, file: Difference<'_>, before: &[u8], after: &[u8]) {
        let start = self.text.len();
        write_literal(&mut self.text, file.old.map(|_| before), file.new.map(|_| after));
        self.literal_bytes += self.text.len() - start;
        self.binaries.push(file.path.to_owned());
        let sizes = format!("{} bytes before, {} after", before.len(), after.len());
        let mut hunks = format!("Text that is not UTF-8: {sizes}. Its lines, with other bytes as \\xNN:\n");
        let texts = spelled_out(before).zip(spelled_out(after));
        if let Some((before, after)) = &texts {
            write_hunks(&mut hunks, before, after, self.deadline);
        }
        if texts.is_none() || hunks.len() > SPELLED_OUT_BYTES_MAX {
            self.text += &format!("# A binary file: {sizes}.\n");
            return;
        }
        self.text.extend(hunks.split_inclusive('\n').flat_map(|line| ["# ", line]));
    }
}

/// Quoted as git does it, so that no name can pass for a line of the diff. Other scripts stay readable.
fn name(side: char, path: &str) -> String {
    if !path.contains(|c: char| c.is_ascii_control() || matches!(c, '"' | '\\')) {
        return format!("{side}/{path}");
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        c if c.is_ascii_control() => format!("\\{:03o}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{side}/{}\"", path.chars().map(escape).collect::<String>())
}

fn write_header(patch: &mut String, Difference { path, old, new }: Difference<'_>) {
    let _ = writeln!(patch, "diff --git {} {}", name('a', path), name('b', path));
    let _ = match (old, new) {
        (None, Some(new)) => writeln!(patch, "new file mode {}", new.mode.octal()),
        (Some(old), None) => writeln!(patch, "deleted file mode {}", old.mode.octal()),
        (Some(old), Some(new)) if old.mode != new.mode => {
            writeln!(patch, "old mode {}\nnew mode {}", old.mode.octal(), new.mode.octal())
        }
        _ => Ok(()),
    };
}

fn write_names(patch: &mut String, Difference { path, old, new }: Difference<'_>) {
    // A tab marks the end of a name that holds a space.
    let label = |side, entry: Option<Entry>| {
        entry.map_or("/dev/null".to_owned(), |_| name(side, path) + if path.contains(' ') { "\t" } else { "" })
    };
    let _ = writeln!(patch, "--- {}\n+++ {}", label('a', old), label('b', new));
}

fn write_hunks(patch: &mut String, before: &str, after: &str, deadline: Instant) {
    // Only a line feed ends a line: a carriage return is content.
    let [before, after] = [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let edits = similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(deadline));
    for hunk in similar::group_diff_ops(edits, CONTEXT_LINES) {
        let span = |range_of: fn(&similar::DiffOp) -> std::ops::Range<usize>| {
            let start = hunk.iter().map(range_of).find(|range| !range.is_empty()).map_or(0, |range| range.start + 1);
            let count = hunk.iter().map(|edit| range_of(edit).len()).sum::<usize>();
            format!("{start},{count}")
        };
        let _ = writeln!(patch, "@@ -{} +{} @@", span(similar::DiffOp::old_range), span(similar::DiffOp::new_range));
        for (tag, old_range, new_range) in hunk.iter().map(similar::DiffOp::as_tag_tuple) {
            let is_same = tag == DiffTag::Equal;
            let old_lines = before[old_range].iter().map(|line| (if is_same { ' ' } else { '-' }, line));
            for (mark, line) in old_lines.chain(after[new_range].iter().filter(|_| !is_same).map(|line| ('+', line))) {
                let _ = write!(
                    patch,
                    "{mark}{line}{}",
                    if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" }
                );
            }
        }
    }
}
