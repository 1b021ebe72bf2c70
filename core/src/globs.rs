//! Patterns that choose files within a folder.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// `*` stays within a folder, and `**` crosses folders. A pattern that matches a folder takes all that is in it.
pub struct Globs {
    whole: GlobSet,
    /// Each pattern's leading parts, which are the folders that it can lead through.
    leading: GlobSet,
}

impl Globs {
    /// A pattern that is not valid matches nothing. Validation has refused those.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Self {
        let mut whole = GlobSetBuilder::new();
        let mut leading = GlobSetBuilder::new();
        for pattern in patterns {
            add(&mut whole, pattern);
            add(&mut whole, &format!("{pattern}/**"));
            for (at, _) in pattern.match_indices('/') {
                add(&mut leading, &pattern[..at]);
            }
        }
        Self { whole: whole.build().unwrap_or_default(), leading: leading.build().unwrap_or_default() }
    }

    pub fn fault(pattern: &str) -> Option<String> {
        GlobBuilder::new(pattern).build().err().map(|error| error.kind().to_string())
    }

    pub fn matches(&self, path: &str) -> bool {
        self.whole.is_match(path)
    }

    pub fn may_match_within(&self, folder: &str) -> bool {
        self.matches(folder) || self.leading.is_match(folder)
    }
}

fn add(set: &mut GlobSetBuilder, pattern: &str) {
    if let Ok(glob) = GlobBuilder::new(pattern).literal_separator(true).case_insensitive(cfg!(windows)).build() {
        set.add(glob);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_entered_only_if_a_pattern_can_match_in_it() {
        let globs = Globs::new(&["packages/*/dist".to_owned(), "src/**/gen_*.py".to_owned()]);
        for (path, is_matched, is_entered) in [
            ("packages/a", false, true),
            ("packages/a/dist/deep/index.js", true, true),
            ("packages/a/b/dist", false, false),
            ("src/x/y", false, true),
            ("src/gen_a.py", true, true),
            ("target", false, false),
        ] {
            assert_eq!((globs.matches(path), globs.may_match_within(path)), (is_matched, is_entered), "{path}");
        }
    }
}
