//! A few words that tell one item, or one task, from another.

use atlas_core::digest::Digest;
use atlas_core::run::{RunState, StepId};
use atlas_core::text::{MIB, clip};
use atlas_core::workflow::{ITEM, Plan, TASK};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::store::Artifacts;

/// Enough for a folder's file to be read as JSON, and so be named by its path.
const BYTES_READ: usize = 16 * MIB;
const CHARS_MAX: usize = 80;
const DEPTH_MAX: usize = 4;
/// An earlier list numbers its entries, which says nothing of them.
const INDEX: &str = "index";

/// Its path if it has one, or else its first words.
pub fn subject_of(text: &str) -> String {
    let is_structured = text.trim_start().starts_with(['{', '[']);
    let value = Some(text).filter(|_| is_structured).and_then(|json| serde_json::from_str::<&RawValue>(json).ok());
    value.map_or_else(|| first_words(text), |value| of_value(value, DEPTH_MAX))
}

/// `None` if it is damaged, or has no words.
pub fn subject_of_artifact(artifacts: &Artifacts, digest: Digest) -> Option<String> {
    let start = artifacts.read_start(digest, BYTES_READ).ok()?;
    Some(subject_of(&String::from_utf8_lossy(&start))).filter(|subject| !subject.is_empty())
}

/// Of an item, or of the item that a step lies in. `None` if it failed before it could begin.
pub fn subject_of_item(artifacts: &Artifacts, state: &RunState, id: &StepId) -> Option<String> {
    let own = || {
        let inputs = &state.step(id)?.start.as_ref()?.inputs;
        let item = inputs.iter().find(|input| input.name.split('#').next() == Some(ITEM) && id.item.is_some())?;
        subject_of_artifact(artifacts, item.sha256?)
    };
    own().or_else(|| state.subject(id))
}

/// Such as `read@1[7] (in/a.pdf)`.
pub fn name_of_step(artifacts: &Artifacts, state: &RunState, id: &StepId) -> String {
    subject_of_item(artifacts, state, id).map_or_else(|| id.to_string(), |subject| format!("{id} ({subject})"))
}

/// Empty if there is none.
pub fn subject_of_task(artifacts: &Artifacts, plan: &Plan) -> String {
    plan.given.get(TASK).and_then(|task| subject_of_artifact(artifacts, task.sha256)).unwrap_or_default()
}

fn of_value(value: &RawValue, depth: usize) -> String {
    let json = value.get();
    let text_of = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok();
    let parts: Vec<&RawValue> = match json.as_bytes() {
        [b'{' | b'[', ..] if depth == 0 => Vec::new(),
        [b'[', ..] => serde_json::from_str(json).unwrap_or_default(),
        [b'{', ..] => {
            let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
            if let Some(path) = fields.get("path").copied().and_then(text_of) {
                let part = fields.get("part").map(|part| format!(" ({})", clip(part.get(), 8))).unwrap_or_default();
                return atlas_core::text::tail(&path, 2 * CHARS_MAX) + &part;
            }
            fields.shift_remove(INDEX);
            fields.into_values().collect()
        }
        b"null" => Vec::new(),
        _ => return first_words(text_of(value).as_deref().unwrap_or(json)),
    };
    let subjects = parts.into_iter().map(|part| of_value(part, depth - 1)).filter(|subject| !subject.is_empty());
    clip(&Vec::from_iter(subjects.take(CHARS_MAX / 4)).join(" · "), CHARS_MAX)
}

fn first_words(text: &str) -> String {
    let words = text.split_whitespace().skip_while(|word| word.chars().all(|c| c == '#'));
    clip(&Vec::from_iter(words.take(CHARS_MAX).map(|word| clip(word, CHARS_MAX))).join(" "), CHARS_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_a_path_or_the_first_words() {
        for (text, subject) in [
            (r#"{"path": "in/a b.pdf", "part": 2, "text": "Dear"}"#, "in/a b.pdf (2)"),
            (r#"{"id": 1.50, "note": null, "name": "Acme\nLtd"}"#, "1.50 · Acme Ltd"),
            (r#"{"index": 3, "output": {"title": "Refund"}}"#, "Refund"),
            (r#"[{"path": "a"}, {"path": "b"}]"#, "a · b"),
            ("## Late  parcel\n\nIt came", "Late parcel It came"),
            ("[urgent] call back", "[urgent] call back"),
        ] {
            assert_eq!(subject_of(text), subject);
        }
        assert_eq!(subject_of(&"长".repeat(500)).chars().count(), CHARS_MAX + 1);
    }
}
