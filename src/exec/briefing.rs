//! What an agent is told besides its projection: the project's own rules, and the work that is already in its copy.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use atlas_core::digest::Digest;
use atlas_core::run::{Baseline, Workspace};
use atlas_core::step::task::AgentLaunch;
use atlas_core::text::{self, list};
use atlas_core::workflow::Instructions;

use super::stage::Stage;
use crate::workspace::{Mode, SnapshotStore, Tree, WorkspaceError};

const RULE_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"];
/// Past this, a file is only named.
const RULES_BYTES_MAX: usize = 64 * 1024;

type Result<T> = std::result::Result<T, WorkspaceError>;

/// Empty if there is nothing to say.
pub(super) fn briefing(stage: &Stage, launch: &AgentLaunch) -> Result<String> {
    let Some((workspace, frozen)) = &stage.task.workspace else { return Ok(String::new()) };
    let loaded = (workspace.start != workspace.baseline).then(|| stage.tree(workspace.baseline)).transpose()?;
    let baseline = loaded.as_ref().unwrap_or(&stage.start);
    let mut briefing = match launch.work.instructions {
        Instructions::Project => project_rules(stage, workspace, frozen, baseline)?,
        Instructions::None => String::new(),
    };
    let changed = list(baseline.differences(&stage.start).iter().map(|file| file.path));
    if !changed.is_empty() {
        let _ = write!(briefing, "\n\nThe folder holds earlier work on this task, which changed: {changed}.");
    }
    if let Some((_, paths)) = &stage.earlier {
        let _ = write!(
            briefing,
            "\n\nWork on this task was interrupted part of the way, and its edits are already in the folder: {}. \
             Read them, and go on from there.",
            list(paths)
        );
    }
    Ok(briefing)
}

/// From the baseline, so that no agent can write the next one's rules. Paths are from the top of the repository.
fn project_rules(stage: &Stage, workspace: &Workspace, frozen: &Baseline, baseline: &Tree) -> Result<String> {
    let within = String::from_iter(stage.path_from_top().iter().map(|part| format!("{}/", part.display())));
    let mut files = frozen.surroundings.as_ref().map(|outer| stage.tree(outer.tree)).transpose()?.unwrap_or_default();
    files.0.extend(baseline.0.iter().map(|(path, entry)| (format!("{within}{path}"), *entry)));
    let top = if within.is_empty() { Path::new(&workspace.workdir) } else { &stage.site.outer.top };
    let snapshots = SnapshotStore::of(&stage.workshop.folder, top);

    let cwd = stage.site.cwd.iter().fold(within.clone(), |folder, cwd| format!("{folder}{cwd}/"));
    let folders = [""].into_iter().chain(cwd.match_indices('/').map(|(at, _)| &cwd[..=at]));
    let mut due = Vec::from_iter(folders.flat_map(|folder| RULE_FILES.map(|name| format!("{folder}{name}"))));
    due.reverse();
    let mut rules = String::new();
    let mut seen = BTreeSet::<Digest>::new();
    let mut unread = Vec::new();
    while let Some(path) = due.pop() {
        let Some(entry) = files.0.get(&path).filter(|entry| seen.insert(entry.sha256)) else { continue };
        let content = snapshots.content(&path, entry.sha256).unwrap_or_default();
        let content = text::decode(&content).unwrap_or_else(|| String::from_utf8_lossy(&content));
        if entry.mode == Mode::Symlink {
            due.push(beside(&path, &content));
        } else if rules.len() + content.len() > RULES_BYTES_MAX {
            unread.push(path);
        } else {
            let _ = write!(rules, "\n\n===== {path} =====\n{}\n===== end of {path} =====", content.trim_end());
            // `@path` takes another file in.
            let imports = content.split_whitespace().rev().filter_map(|word| word.strip_prefix('@'));
            due.extend(imports.map(|import| beside(&path, import.trim_end_matches(['.', ',', ')']))));
        }
    }
    let is_rule_file = |path: &str| RULE_FILES.iter().any(|name| path.ends_with(&format!("/{name}")));
    let deeper = files
        .0
        .iter()
        .filter(|(path, entry)| path.starts_with(&within) && is_rule_file(path) && !seen.contains(&entry.sha256));
    unread.extend(deeper.map(|(path, _)| path.clone()));
    if !unread.is_empty() {
        let top = stage.site.top_as_seen();
        let _ = write!(
            rules,
            "\n\nBefore you work in their folders, read these, within {}: {}.",
            top.display(),
            list(unread)
        );
    }
    Ok(if rules.is_empty() {
        rules
    } else {
        format!("\n\nThe project has instructions of its own. Follow them.{rules}")
    })
}

/// The path that `relative` names, from the folder of `file`.
fn beside(file: &str, relative: &str) -> String {
    let mut parts = Vec::from_iter(file.split('/'));
    parts.pop();
    for part in relative.split('/').filter(|part| *part != ".") {
        if part != ".." || parts.pop().is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}
