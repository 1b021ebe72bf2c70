//! What must hold of our parsers for any input. `scripts/fuzz` searches for inputs, and `tests/fuzzer/inputs/` keeps what it has found.

mod readers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_core::digest::Digest;
use atlas_core::step::{after_thinking, json_candidates, select};
use atlas_core::workflow::{self, Reference};
use serde_json::{Value, json};

use crate::config::Home;
use crate::platform;
use crate::service::{GetArgs, Service};
use crate::store::{RealSystem, Runs};
use crate::workspace::{self, Entry, Mode, Tree};

#[cfg(not(test))]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(&std::env::var("FUZZ_TARGET").unwrap(), bytes));

fn check(target: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match target {
        "reference" => reference(&text),
        "json" => json(&text),
        "workflow" => workflow(&text),
        "ledger" => ledger(&text),
        "patch" => patch(bytes),
        "rows" => readers::rows(&text),
        "form" => readers::form(&text),
        "batch" => readers::batch(bytes),
        _ => panic!("there is no target {target}"),
    }
}

fn reference(text: &str) {
    let (name, document) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(reference) = name.parse::<Reference>() else { return };
    assert_eq!(reference.to_string(), name);
    if let (Some(pointer), Ok(whole)) = (&reference.pointer, serde_json::from_str::<Value>(document)) {
        let part = select(document.into(), Some(pointer)).ok();
        let value = |wanted: &Value| {
            if wanted.is_string() {
                part.as_deref().map(Value::from)
            } else {
                serde_json::from_str(part.as_deref()?).ok()
            }
        };
        assert!(
            whole.pointer(pointer).map_or(part.is_none(), |wanted| value(wanted).as_ref() == Some(wanted)),
            "{part:?}"
        );
    }
}

fn json(text: &str) {
    for answer in [false, true].into_iter().filter_map(|anywhere| after_thinking(text, anywhere)) {
        assert!(text.ends_with(answer));
        assert!(json_candidates(answer).iter().map(|found| found.len()).sum::<usize>() <= answer.len());
    }
    if let Ok(value @ Value::Object(_)) = serde_json::from_str(text) {
        let whole = value.to_string();
        assert_eq!(json_candidates(&format!("Here it is: {whole} Done.")), [whole]);
    }
}

fn workflow(text: &str) {
    let validation = workflow::validate(text);
    assert_eq!(validation.checked.is_none(), validation.problems.iter().any(|problem| problem.is_error()));
    if let Some(checked) = &validation.checked {
        drop(workflow::mermaid(checked));
    }
}

fn fixtures() -> impl Iterator<Item = PathBuf> {
    children(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/ledgers/v1"))
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
}

/// Each line that is an object gets a true checksum, or nothing would get past the first check.
fn ledger(text: &str) {
    thread_local! {
        static HOME: tempfile::TempDir = {
            let home = tempfile::tempdir().unwrap();
            std::fs::create_dir_all(home.path().join("runs/r/artifacts")).unwrap();
            for file in fixtures().flat_map(|run| children(&run.join("artifacts"))) {
                std::fs::copy(&file, home.path().join("runs/r/artifacts").join(file.file_name().unwrap())).unwrap();
            }
            home
        };
    }
    let home = HOME.with(|home| home.path().to_owned());
    let mut sealed = String::new();
    let mut prev = Digest::default();
    for (seq, line) in (1..).zip(text.lines()) {
        let line = serde_json::from_str::<serde_json::Map<_, _>>(line).map_or(line.to_owned(), |mut record| {
            record.shift_remove("sum");
            record.extend([("seq".to_owned(), json!(seq)), ("prev".to_owned(), json!(prev))]);
            let body = Value::from(record).to_string();
            format!(r#"{},"sum":"{}"}}"#, &body[..body.len() - 1], Digest::of(&body[..body.len() - 1]).short())
        });
        prev = Digest::of(&line);
        sealed += &(line + "\n");
    }
    std::fs::write(home.join("runs/r/events.jsonl"), sealed).unwrap();
    let service = Service::new(Home::locate(Some(home.clone())).unwrap(), home);
    let args = GetArgs { run_id: "r".to_owned(), ..GetArgs::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let is_shown = runtime.unwrap().block_on(service.get_run(args, &mut |_, _| {})).is_ok();
    assert!(
        is_shown || !service.views.verify("r").is_ok_and(|report| report.ok),
        "a run that cannot be shown was verified"
    );
    drop((service.views.report("r"), service.views.list_gates()));
}

/// Three trees: what was frozen, what was approved, and what the folder holds by now. It changes wholly or not at all, and nothing outside it does.
fn patch(bytes: &[u8]) {
    const PATHS: [&str; 8] = ["a", "b", "a/a", "a/b", "b/a", "a/a/a", "a-b", "c"];
    const CONTENTS: [(Mode, &str); 6] = [
        (Mode::File, "1"),
        (Mode::File, "2"),
        (Mode::Executable, "1"),
        (Mode::Symlink, "../outside"),
        (Mode::Symlink, "b"),
        (Mode::Symlink, "c"),
    ];
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("project");
    let outside = root.path().join("outside");
    let artifacts = Runs::new(root.path().into(), Arc::new(RealSystem)).folder("r".parse().unwrap()).artifacts();
    let write = |path: &Path, (mode, content): (Mode, &str)| {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        match mode {
            Mode::Symlink => platform::symlink(content, path).unwrap(),
            _ => std::fs::write(path, content)
                .and_then(|()| platform::set_executable(path, mode == Mode::Executable))
                .unwrap(),
        }
    };
    for (_, content) in &CONTENTS {
        write(&artifacts.path(Digest::of(content)), (Mode::File, content));
    }
    write(&outside.join("a"), CONTENTS[0]);
    std::fs::create_dir(&folder).unwrap();
    let mut trees = [Tree::default(), Tree::default(), Tree::default()];
    for &[place, content] in bytes.as_chunks().0 {
        let path = PATHS[usize::from(place) % 8];
        let content = CONTENTS[usize::from(content) % 6];
        for (index, tree) in trees.iter_mut().enumerate().filter(|(index, _)| place >> (3 + index) & 1 == 1) {
            if !tree.has_entry_above(path) && !tree.0.keys().any(|other| Path::new(other).starts_with(path)) {
                tree.0.insert(path.to_owned(), Entry { mode: content.0, sha256: Digest::of(content.1) });
                (index == 2).then(|| write(&folder.join(path), content));
            }
        }
    }
    let ([baseline, result, now], untouched) = (trees, files(&outside, ""));
    let mut expected = now.0;
    if workspace::apply(&folder, &baseline, &result, &|digest| artifacts.read(digest), &[]).is_ok() {
        for difference in baseline.differences(&result) {
            expected.remove(difference.path);
            expected.extend(difference.new.map(|new| (difference.path.to_owned(), new)));
        }
    }
    assert_eq!((files(&folder, ""), files(&outside, "")), (expected, untouched), "from {baseline:?} to {result:?}");
}

fn files(folder: &Path, prefix: &str) -> BTreeMap<String, Entry> {
    let of = |path: PathBuf| {
        let name = format!("{prefix}{}", path.file_name().unwrap().display());
        Entry::read(&path, std::io::sink())
            .unwrap()
            .map_or_else(|| files(&path, &format!("{name}/")), |entry| [(name.clone(), entry)].into())
    };
    children(folder).flat_map(of).collect()
}

#[cfg(unix)]
#[test]
fn what_the_fuzzer_found_stays_fixed() {
    let kept = children(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzzer/inputs"));
    let kept =
        kept.map(|file| (file.file_name().unwrap().to_string_lossy().split('-').next().unwrap().to_owned(), file));
    let inputs = Vec::from_iter(kept.chain(fixtures().map(|run| ("ledger".to_owned(), run.join("events.jsonl")))));
    assert!(inputs.len() > 10);
    for (target, file) in inputs {
        check(&target, &std::fs::read(file).unwrap());
    }
}
