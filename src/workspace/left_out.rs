//! Guessing which ignored files a project cannot run without.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::scan::Listing;

const NAMED_MAX: usize = 50;
/// An ignored file of these kinds, among files that count, was most likely generated or compiled.
const CODE_ENDINGS: &str = "py js mjs cjs ts rs go rb php java c h cc cpp so pyd node";
const SETTINGS: [&str; 4] = [".env", ".env.local", ".env.test", "Cargo.lock"];
/// The fields of a `package.json` that say where its code is.
const ENTRY_FIELDS: [&str; 5] = ["main", "module", "types", "exports", "bin"];

/// How the usual languages say that an import, or a file, is not there.
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "(?i)No module named|cannot import name|Cannot find (module|package)|(Could not|Failed to) resolve|\
        file not found for module|couldn't read|cannot load such file|No such file or directory";
    Regex::new(pattern).expect("a valid pattern")
});

pub(super) fn look_needed(root: &Path, listing: &Listing) -> Vec<String> {
    let is_needed = |path: &&String| (is_code(path) || SETTINGS.contains(&name_of(path))) && root.join(path).is_file();
    let files = listing.ignored.iter().filter(is_needed).cloned();
    build_folders(root, listing).into_iter().chain(files).take(NAMED_MAX).collect()
}

/// The ignored folders into which a `package.json` beside them points.
pub(super) fn build_folders(root: &Path, listing: &Listing) -> Vec<String> {
    let is_pointed_into = |path: &&String| {
        let folder = root.join(path);
        let manifest = std::fs::read(folder.with_file_name("package.json")).unwrap_or_default();
        let Ok(manifest) = serde_json::from_slice::<Value>(&manifest) else { return false };
        let entries = String::from_iter(ENTRY_FIELDS.map(|field| manifest[field].to_string()));
        let name = name_of(path);
        folder.is_dir() && [format!("\"./{name}/"), format!("\"{name}/")].iter().any(|start| entries.contains(start))
    };
    listing
        .ignored
        .iter()
        .filter(|path| !listing.dependencies.contains(path))
        .filter(is_pointed_into)
        .cloned()
        .collect()
}

/// Those of the files that a failed command says it cannot find.
pub fn missed<'a>(left_out: impl Iterator<Item = &'a String>, printed: &str) -> Vec<String> {
    let complaints = Vec::from_iter(printed.lines().filter(|line| COMPLAINT.is_match(line)));
    let is_named = |path: &&String| {
        let name = name_of(path);
        // Code is imported by its name without an ending.
        let module = name.split('.').next().filter(|_| is_code(path)).unwrap_or(name);
        let pattern = format!(r#"[./'"`\\]{}(['"`/\\]|\.\w+\b['"`:]|:|$)"#, regex::escape(module));
        Regex::new(&pattern).is_ok_and(|pattern| complaints.iter().any(|line| pattern.is_match(line)))
    };
    // Many tools look for a `.env` and do well without, and to ask for it would be to ask for its secrets.
    left_out.filter(|path| !name_of(path).starts_with(".env")).filter(is_named).cloned().collect()
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_code(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| CODE_ENDINGS.split(' ').any(|known| known == ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complaint_that_names_a_file_counts() {
        let left_out = ["src/p/_version.py", "packages/b/dist", "src/gen.rs", "config.py", ".env"].map(str::to_owned);
        for (printed, expected) in [
            ("E   ModuleNotFoundError: No module named 'p._version'", &["src/p/_version.py"][..]),
            ("Error: Cannot find module '/r/node_modules/b/dist/index.js'", &["packages/b/dist"]),
            ("error[E0583]: file not found for module `gen`", &["src/gen.rs"]),
            ("No such file or directory: '.env'", &[]),
            ("AssertionError: 'config' is wrong\nNo module named 'configparser2'", &[]),
        ] {
            assert_eq!(missed(left_out.iter(), printed), expected, "{printed}");
        }
    }
}
