//! The files that the owner's `collect` rules turn into artifacts.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use atlas_core::run::FailedCode;
use atlas_core::text::{self, MIB};
use atlas_core::workflow::{Collect, CollectRule};

use super::error::{Result, refuse, unreadable};

const FILES_MAX: usize = 20;
const FILE_BYTES_MAX: usize = 16 * MIB;
const TOTAL_BYTES_MAX: usize = 64 * MIB;
const SKIPPED_FOLDERS: [&str; 7] = [".git", "node_modules", ".venv", "dist", "build", "__pycache__", ".trash"];

pub fn may_be_collected(collect: Option<&Collect>, name: &str) -> bool {
    let prefix = name.split_once('.').map(|(prefix, _)| prefix);
    collect.is_some_and(|collect| collect.rules.iter().any(|rule| Some(rule.name_prefix.as_str()) == prefix))
}

fn name_of(rule: &CollectRule, path: &str) -> String {
    let stem = rule.ext.as_deref().and_then(|ext| path.strip_suffix(ext)).unwrap_or(path);
    format!("{}.{}", rule.name_prefix, stem.to_lowercase().replace(['/', '.', ' '], "-"))
}

/// Each regular file that a rule matches, by its artifact's name.
pub fn collect(collect: &Collect, copy: &Path) -> Result<BTreeMap<String, Vec<u8>>> {
    let rules: Vec<_> = collect
        .rules
        .iter()
        .filter_map(|rule| Some((rule, globset::Glob::new(&rule.pattern).ok()?.compile_matcher())))
        .collect();
    let mut found = BTreeMap::new();
    let mut total = 0;
    let mut folders = vec![String::new()];
    while let Some(prefix) = folders.pop() {
        for entry in std::fs::read_dir(copy.join(&prefix)).into_iter().flatten().flatten() {
            let (Ok(name), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else { continue };
            let path = format!("{prefix}{name}");
            let lower = name.to_lowercase();
            if kind.is_dir() && !SKIPPED_FOLDERS.contains(&lower.as_str()) && !collect.excluded_dirs.contains(&lower) {
                folders.push(format!("{path}/"));
            }
            for (rule, _) in rules.iter().filter(|(_, glob)| kind.is_file() && glob.is_match(&path)) {
                if entry.metadata().is_ok_and(|metadata| metadata.len() > FILE_BYTES_MAX as u64) {
                    return refuse(
                        FailedCode::ChangeTooLarge,
                        format!("`{path}` is to be collected, but is over 16 MiB"),
                    );
                }
                let bytes = File::open(entry.path())
                    .and_then(|file| text::read_limited(file, FILE_BYTES_MAX))
                    .map_err(|error| unreadable(&entry.path(), &error))?;
                total += bytes.len();
                if found.insert(name_of(rule, &path), bytes).is_some() {
                    return refuse(
                        FailedCode::WorkspaceFailed,
                        format!("two collected files would both be named `{}`", name_of(rule, &path)),
                    );
                }
                if found.len() > FILES_MAX || total > TOTAL_BYTES_MAX {
                    return refuse(
                        FailedCode::ChangeTooLarge,
                        "`collect` matches more than 20 files, or 64 MiB; narrow it in agents.json",
                    );
                }
            }
        }
    }
    Ok(found)
}
