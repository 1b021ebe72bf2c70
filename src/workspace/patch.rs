//! The diff between two trees, in the form that `git apply` takes.

use std::fmt::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use atlas_core::run::FailedCode;
use atlas_core::step::ARTIFACT_BYTES_MAX;
use atlas_core::text::{self, MIB};
use similar::{Algorithm, DiffTag};

use super::error::{Result, refuse, unreadable};
use super::tree::{Difference, Entry, Mode};
use super::{SnapshotStore, Tree};

pub const PATCH_BYTES_MAX: usize = 4 * MIB;
const CONTEXT_LINES: usize = 3;
/// Past this the diff is still right, but no longer the shortest.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(5);

/// `copy` holds `result`. `keep` is given the new content of each file that changed.
pub fn patch(
    snapshots: &SnapshotStore,
    baseline: &Tree,
    result: &Tree,
    copy: &Path,
    mut keep: impl FnMut(&[u8]) -> Result<()>,
) -> Result<String> {
    let mut patch = String::new();
    let mut binaries = Vec::new();
    let deadline = Instant::now() + SEARCH_TIME_MAX;
    for Difference { path, old, new } in baseline.differences(result) {
        let too_large = |what: &str| refuse(FailedCode::ChangeTooLarge, format!("{what}, at `{path}`"));
        let file = copy.join(path);
        if old.is_some_and(|old| snapshots.is_too_large(old.sha256))
            || file.symlink_metadata().is_ok_and(|found| found.len() > ARTIFACT_BYTES_MAX as u64)
        {
            return too_large("a file of more than 32 MiB changed");
        }
        let before = old.map(|old| snapshots.content(path, old.sha256)).transpose()?.unwrap_or_default();
        let mut after = Vec::new();
        if new.is_some() {
            Entry::read(&file, &mut after).map_err(|error| unreadable(&file, &error))?;
            keep(&after)?;
        }
        let is_link = |entry: Entry| entry.mode == Mode::Symlink;
        let changes_kind = old.zip(new).is_some_and(|(old, new)| is_link(old) != is_link(new));
        let texts =
            if before == after && !changes_kind { Some(("", "")) } else { as_text(&before).zip(as_text(&after)) };
        match texts {
            None => binaries.push(path),
            Some((before, after)) if changes_kind => {
                write_file(&mut patch, Difference { path, old, new: None }, before, "", deadline);
                write_file(&mut patch, Difference { path, old: None, new }, "", after, deadline);
            }
            Some((before, after)) => write_file(&mut patch, Difference { path, old, new }, before, after, deadline),
        }
        if patch.len() > PATCH_BYTES_MAX {
            return too_large("the diff passes its limit of 4 MiB; is build output missing from .gitignore?");
        }
    }
    if !binaries.is_empty() {
        let reason = format!(
            "a person cannot review a change to a file that is not UTF-8 text: {}. If it is build output, add it to .gitignore",
            text::list(binaries)
        );
        return refuse(FailedCode::BinaryChange, reason);
    }
    Ok(patch)
}

fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn octal(mode: Mode) -> &'static str {
    match mode {
        Mode::File => "100644",
        Mode::Executable => "100755",
        Mode::Symlink => "120000",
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

fn write_file(
    patch: &mut String,
    Difference { path, old, new }: Difference<'_>,
    before: &str,
    after: &str,
    deadline: Instant,
) {
    let _ = writeln!(patch, "diff --git {} {}", name('a', path), name('b', path));
    let _ = match (old, new) {
        (None, Some(new)) => writeln!(patch, "new file mode {}", octal(new.mode)),
        (Some(old), None) => writeln!(patch, "deleted file mode {}", octal(old.mode)),
        (Some(old), Some(new)) if old.mode != new.mode => {
            writeln!(patch, "old mode {}\nnew mode {}", octal(old.mode), octal(new.mode))
        }
        _ => Ok(()),
    };
    if before == after {
        return;
    }
    // A tab marks the end of a name that holds a space.
    let label = |side, entry: Option<Entry>| {
        entry.map_or("/dev/null".to_owned(), |_| name(side, path) + if path.contains(' ') { "\t" } else { "" })
    };
    let _ = writeln!(patch, "--- {}\n+++ {}", label('a', old), label('b', new));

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
