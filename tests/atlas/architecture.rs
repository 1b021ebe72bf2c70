//! The shape that `docs/architecture.md` describes, held against the source.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Modules that exist only for tests, and may use anything.
const FOR_TESTS: [&str; 4] = ["fuzz", "schemas", "simulator", "tests"];

/// A path from a crate's root, such as `["store", "Journal"]`.
type ModulePath = Vec<String>;

#[derive(Default)]
struct SourceFile {
    /// Every path that it names, from the root of its own crate or starting with another crate's name.
    named: Vec<ModulePath>,
    /// What each of its `pub use` names stands for.
    exports: BTreeMap<String, ModulePath>,
}

struct Crate(BTreeMap<ModulePath, SourceFile>);

fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

impl Crate {
    fn read(folder: &str) -> Self {
        let mut files = BTreeMap::new();
        read_folder(&root().join(folder), &[], &mut files);
        Self(files)
    }

    /// The file that defines what a path names, following re-exports.
    fn definer(&self, path: &[String]) -> Option<&ModulePath> {
        let (module, file) = (1..=path.len()).rev().find_map(|length| self.0.get_key_value(&path[..length]))?;
        match path.get(module.len()).and_then(|name| file.exports.get(name)) {
            Some(original) => self.definer(original),
            None => Some(module),
        }
    }

    /// For each file, the others whose items it names.
    fn imports(&self) -> BTreeMap<&ModulePath, BTreeSet<&ModulePath>> {
        let of_file = |own, file: &SourceFile| {
            file.named.iter().filter_map(|path| self.definer(path)).filter(|other| *other != own).collect()
        };
        self.0.iter().map(|(own, file)| (own, of_file(own, file))).collect()
    }
}

fn read_folder(folder: &Path, module: &[String], files: &mut BTreeMap<ModulePath, SourceFile>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own = if name == "mod" { module.to_vec() } else { [module, &[name.to_owned()]].concat() };
        if FOR_TESTS.contains(&name) || ["lib", "main"].contains(&name) {
            continue;
        }
        if path.is_dir() {
            read_folder(&path, &own, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let without_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            files.insert(own.clone(), SourceFile::parse(without_tests, &own));
        }
    }
}

impl SourceFile {
    fn parse(text: &str, own: &[String]) -> Self {
        let mut file = Self::default();
        file.scan(text.parse().unwrap(), own, &[], false);
        file
    }

    /// `prefix` is the path before the braces that these tokens stand in.
    fn scan(&mut self, tokens: TokenStream, own: &[String], prefix: &[String], is_in_export: bool) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let word = |at: usize| tokens.get(at).map(ToString::to_string).unwrap_or_default();
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let is_export = is_in_export || (at >= 2 && word(at - 2) == "pub" && word(at - 1) == "use");
            let mut path = prefix.to_vec();
            while matches!(tokens.get(at), Some(TokenTree::Ident(_))) && word(at + 1) == ":" && word(at + 2) == ":" {
                path.push(word(at));
                at += 3;
            }
            match tokens.get(at).unwrap_or(token) {
                TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                    self.scan(group.stream(), own, &path, is_export)
                }
                TokenTree::Group(group) => self.scan(group.stream(), own, &[], false),
                TokenTree::Ident(name) if !path.is_empty() => {
                    path.push(name.to_string());
                    let alias = (word(at + 1) == "as").then(|| word(at + 2));
                    at += if alias.is_some() { 2 } else { 0 };
                    if is_export {
                        self.exports.insert(alias.unwrap_or(name.to_string()), absolute(&path, own, true));
                    } else {
                        self.named.push(absolute(&path, own, false));
                    }
                }
                _ => {}
            }
            at += 1;
        }
    }
}

/// A path in the file's own crate loses its `crate`. Any other gains a `::`, so that it is never taken for a module.
fn absolute(path: &[String], own: &[String], is_export: bool) -> ModulePath {
    let ups = path.iter().take_while(|part| *part == "super").count();
    match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        "self" => [own, &path[1..]].concat(),
        "super" => [&own[..own.len() - ups], &path[ups..]].concat(),
        _ if is_export && !path[0].starts_with("atlas_") => [own, path].concat(),
        _ => [&["::".to_owned()], path].concat(),
    }
}

/// The modules in the rows of the code map, from the top down.
fn documented_order(folder: &str) -> Vec<String> {
    let doc = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let paths = doc
        .lines()
        .filter(|line| line.starts_with("| `"))
        .filter_map(|row| row.split('|').nth(1))
        .flat_map(|cell| cell.split('`'));
    let names = paths
        .filter_map(|path| path.strip_prefix(folder))
        .map(|name| name.trim_end_matches(".rs").trim_end_matches('/'));
    names.filter(|name| !name.contains('/') && !FOR_TESTS.contains(name)).map(str::to_owned).collect()
}

#[test]
fn a_module_imports_only_from_those_below_it_in_the_code_map() {
    let mut wrong = BTreeSet::new();
    for folder in ["src/", "core/src/"] {
        let order = documented_order(folder);
        let place = |file: &ModulePath| {
            order
                .iter()
                .position(|name| *name == file[0])
                .unwrap_or_else(|| panic!("the code map lacks {folder}{}", file[0]))
        };
        for (file, imported) in Crate::read(folder).imports() {
            let above = imported.into_iter().filter(|other| place(other) < place(file));
            wrong.extend(above.map(|other| format!("{} imports {}", file.join("/"), other.join("/"))));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for folder in ["src", "core/src"] {
        let source = Crate::read(folder);
        let imports = source.imports();
        assert!(imports.values().flatten().count() > imports.len(), "few imports were found in {folder}");
        for &start in imports.keys() {
            let mut seen = BTreeSet::new();
            let mut ways = VecDeque::from([(start, start.join("/"))]);
            while let Some((file, way)) = ways.pop_front() {
                let onward = imports[file].iter().filter(|next| seen.insert(**next));
                ways.extend(onward.map(|next| (*next, format!("{way} -> {}", next.join("/")))));
                if imports[file].contains(start) {
                    circles.push(format!("{way} -> {}", start.join("/")));
                    break;
                }
            }
        }
    }
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn executors_never_see_the_journal_or_the_state() {
    let source = Crate::read("src");
    for (file, content) in source.0.iter().filter(|(file, _)| file[0] == "exec") {
        let forbidden = content
            .named
            .iter()
            .flatten()
            .find(|name| ["Journal", "RunState", "Event", "LedgerReader"].contains(&name.as_str()));
        assert_eq!(forbidden, None, "in {}", file.join("/"));
    }
}

#[test]
fn the_core_has_no_files_processes_threads_or_clock() {
    let forbidden = [
        "std::fs",
        "std::net",
        "std::process",
        "std::env",
        "std::thread",
        "tokio::",
        "fastrand::",
        "Instant",
        "SystemTime",
        "::now",
    ];
    for (file, content) in &Crate::read("core/src").0 {
        let mut paths = content.named.iter().map(|path| path.join("::"));
        assert_eq!(paths.find(|path| forbidden.iter().any(|part| path.contains(part))), None, "in {}", file.join("/"));
    }
}
