//! The elements of a `for_each`: those of an array, or the pieces of a text.

use std::borrow::Cow;

use atlas_core::run::{FailedCode, RunFailure};
use atlas_core::step::split;
use atlas_core::text::clip;
use atlas_core::workflow::ForEach;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

/// What an element may say of the file that it comes from.
#[derive(Default, Deserialize)]
pub struct Provenance {
    pub path: Option<String>,
    /// Why the file has no text.
    pub unreadable: Option<String>,
}

impl Provenance {
    pub fn of(element: &RawValue) -> Self {
        let own =
            Some(element.get()).filter(|json| json.starts_with('{')).and_then(|json| serde_json::from_str(json).ok());
        own.filter(|own: &Self| own.path.is_some()).unwrap_or_default()
    }
}

/// The JSON array that `elements` reads: `over` itself, unless it is split.
pub fn as_array<'a>(each: &ForEach, over: &'a str) -> Cow<'a, str> {
    #[derive(Deserialize)]
    struct File {
        path: String,
        text: Option<String>,
        unreadable: Option<String>,
    }
    let Some(chars_max) = each.split.map(|chars| chars as usize) else { return over.into() };
    let is_folder = |files: &Vec<File>| files.iter().all(|file| file.text.is_some() || file.unreadable.is_some());
    let Some(files) = serde_json::from_str(over).ok().filter(is_folder) else {
        return json!(split(over, chars_max)).to_string().into();
    };
    let pieces = |File { path, text, unreadable }: &File| match text {
        Some(text) => Vec::from_iter(
            (1..).zip(split(text, chars_max)).map(|(part, text)| json!({"path": path, "part": part, "text": text})),
        ),
        None => vec![json!({"path": path, "unreadable": unreadable})],
    };
    serde_json::Value::from_iter(files.iter().flat_map(pieces)).to_string().into()
}

/// The elements of an array, each spelled as it was.
pub fn elements<'a>(each: &ForEach, array: &'a str) -> Result<Vec<&'a RawValue>, RunFailure> {
    let not_array = |_| {
        let start = json!(clip(array.trim(), 60));
        RunFailure::new(FailedCode::InvalidInput, format!("`{}` is not a JSON array: it starts {start}", each.over))
    };
    let elements: Vec<&RawValue> = serde_json::from_str(array).map_err(not_array)?;
    if elements.len() > each.max_items as usize {
        let reason = format!("`{}` has {} items, and max_items is {}", each.over, elements.len(), each.max_items);
        return Err(RunFailure::new(FailedCode::TooManyItems, reason));
    }
    Ok(elements)
}

/// Which of `count` items a sample of `size` takes: the middle one of each of so many equal stretches.
pub fn spread(count: usize, size: u32) -> Option<Vec<u32>> {
    let (count, size) = (count as u64, u64::from(size));
    (size < count).then(|| (0..size).map(|nth| ((2 * nth + 1) * count / (2 * size)) as u32).collect())
}
