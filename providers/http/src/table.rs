//! The built-in vendors and their models, from `models.json`. `docs/providers.md` gives its sources.
//!
//! Each vendor's entry is a `Description`. A row whose name ends in `*` is a family: every later row whose name starts
//! the same way is laid over it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use atlas_provider_sdk::{ANY_MODEL, Description, ModelInfo};
use serde_json::{Map, Value};

static VENDORS: LazyLock<BTreeMap<String, Description>> = LazyLock::new(|| {
    let vendors: Map<String, Value> = serde_json::from_str(include_str!("../models.json")).expect("a test reads it");
    vendors.into_iter().map(|(id, entry)| (id, resolve(entry).expect("a test reads it"))).collect()
});

/// A vendor's part of the built-in table. It is empty for a vendor that the table lacks.
pub fn described(vendor: &str) -> &'static Description {
    static UNKNOWN: LazyLock<Description> = LazyLock::new(Description::default);
    VENDORS.get(vendor).unwrap_or(&UNKNOWN)
}

fn resolve(mut entry: Value) -> serde_json::Result<Description> {
    let rows: Vec<Value> = serde_json::from_value(entry["models"].take())?;
    entry["models"] = Value::Array(Vec::new());
    let mut description: Description = serde_json::from_value(entry)?;
    let mut others = None;
    for (index, row) in rows.iter().enumerate() {
        let mut whole = Value::Null;
        for layer in rows[..index].iter().filter(|earlier| is_family_of(earlier, row)).chain([row]) {
            lay_over(&mut whole, layer);
        }
        let mut model: ModelInfo = serde_json::from_value(whole)?;
        if model.name == ANY_MODEL {
            others = Some(model);
        } else if model.name.ends_with('*') {
            model.name.pop();
            description.families.push(model);
        } else {
            description.models.push(model);
        }
    }
    description.models.extend(others);
    Ok(description)
}

fn is_family_of(family: &Value, row: &Value) -> bool {
    let start = family["name"].as_str().and_then(|name| name.strip_suffix('*'));
    let bare_name = row["name"].as_str().and_then(|name| name.rsplit('/').next());
    start.zip(bare_name).is_some_and(|(start, name)| name.starts_with(start))
}

fn lay_over(below: &mut Value, above: &Value) {
    match above {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| lay_over(&mut below[name], value)),
        _ => *below = above.clone(),
    }
}

#[cfg(test)]
mod tests {
    use atlas_provider_sdk::{NeedsResponses, OutputCapField, Thinking};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_row_has_what_its_families_have_unless_it_says_otherwise() {
        let openai = described("openai");
        let [luna, unlisted, old] =
            ["gpt-6-luna", "Azure/GPT-6.9-nova", "gpt-4o"].map(|name| openai.row_for(name).unwrap());
        assert_eq!([luna, unlisted].map(|row| row.abilities.needs_responses), [Some(NeedsResponses::ForTools); 2]);
        assert_eq!(
            [luna, unlisted].map(|row| row.abilities.nearest_level(Thinking::Off)),
            [Thinking::Off, Thinking::Low]
        );
        assert_eq!([luna, unlisted].map(|row| row.price.is_some()), [true, false]);
        assert!(old.abilities.is_unknown() && old.output_cap_field == Some(OutputCapField::MaxCompletionTokens));
    }

    /// Fields that are not known are skipped, so a misspelt one would otherwise pass for a model with no such rule.
    #[test]
    fn every_field_in_the_table_is_read() {
        fn assert_kept(written: &Value, read: &Value, place: &str) {
            for (name, value) in written.as_object().into_iter().flatten().filter(|(name, _)| *name != "models") {
                assert!(!read[name].is_null(), "{place}: {name}");
                assert_kept(value, &read[name], place);
            }
        }
        let table: Map<String, Value> = serde_json::from_str(include_str!("../models.json")).unwrap();
        for (vendor, entry) in &table {
            let description = described(vendor);
            assert_kept(entry, &json!(description), vendor);
            for row in entry["models"].as_array().unwrap() {
                let name = row["name"].as_str().unwrap();
                assert_kept(row, &json!(description.row_for(name.trim_end_matches('*'))), name);
            }
        }
    }
}
