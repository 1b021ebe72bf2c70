//! A gate's form, as the page first shows it.

use atlas_core::workflow::{FieldKind, Form, FormField, Values};
use serde::Serialize;
use serde_json::Value;

use super::materials::Material;

#[derive(Serialize)]
pub struct ShownField {
    pub name: String,
    pub title: String,
    pub description: Option<String>,
    pub kind: FieldKind,
    pub choices: Vec<Value>,
    /// The material that fills it in.
    pub from: Option<String>,
    /// A number is given as its text, which a browser cannot round.
    pub initial: Option<Value>,
}

/// `decided` is what a person entered for this very material, and `earlier` what they entered on the pass before.
pub fn fields(
    form: &Form,
    materials: &[Material],
    decided: Option<&Values>,
    earlier: Option<&Values>,
) -> Vec<ShownField> {
    let show = |(name, field): (&String, &FormField)| {
        let keyword = |key: &str| field.schema.get(key)?.as_str().map(str::to_owned);
        let from = field.from.as_ref().map(ToString::to_string);
        let source = materials.iter().find(|material| Some(&material.name) == from.as_ref());
        let initial =
            match (decided.and_then(|values| values.get(name)), source.and_then(|material| material.text.as_deref())) {
                (Some(value), _) => Some(value.clone()),
                (None, Some(text)) => field.value_of(text),
                (None, None) => earlier.and_then(|values| values.get(name)).or(field.schema.get("default")).cloned(),
            };
        let kind = field.kind()?;
        let as_typed = |value: Value| {
            if kind == FieldKind::Number && value.is_number() { value.to_string().into() } else { value }
        };
        Some(ShownField {
            name: name.clone(),
            title: keyword("title").unwrap_or_else(|| name.clone()),
            description: keyword("description"),
            kind,
            choices: field.choices().to_vec(),
            from,
            initial: initial.map(as_typed),
        })
    };
    form.iter().filter_map(show).collect()
}
