//! The names by which a step asks for its inputs.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::quote;

pub const TASK: &str = "task";
/// The time at which the run began, unless something else has this name.
pub const NOW: &str = "now";
const ID_BYTES_MAX: usize = 128;

/// `task`, the name of an input or attachment, `item`, `now`, or `<node>.output`, `.diff`, `.partial_diff`, `.files`, `.error` or `.changes`; `#/json/pointer` selects a part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct Reference {
    pub target: Target,
    pub pointer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// The task or an attachment.
    Given(String),
    Node {
        id: String,
        product: Product,
    },
}

/// What a node can leave behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Product {
    Output,
    Error,
    Diff,
    /// What an agent that failed had changed.
    PartialDiff,
    /// What a command's `outputs` matched.
    Files,
    Changes,
}

impl Product {
    /// `.files` may also end an attachment's name, so only the wiring can tell which is meant.
    const ALL: [Self; 5] = [Self::Output, Self::Error, Self::Diff, Self::PartialDiff, Self::Changes];

    /// The product that tells how a pass ended, if it also left this one.
    pub fn principal(self) -> Self {
        match self {
            Self::Diff | Self::Files => Self::Output,
            Self::PartialDiff => Self::Error,
            other => other,
        }
    }

    fn suffix(self) -> &'static str {
        match self {
            Self::Output => ".output",
            Self::Error => ".error",
            Self::Diff => ".diff",
            Self::PartialDiff => ".partial_diff",
            Self::Files => ".files",
            Self::Changes => ".changes",
        }
    }
}

impl Reference {
    pub fn task() -> Self {
        Self::given(TASK)
    }

    pub fn given(name: &str) -> Self {
        Self { target: Target::Given(name.to_owned()), pointer: None }
    }

    pub fn product(id: &str, product: Product) -> Self {
        Self { target: Target::Node { id: id.to_owned(), product }, pointer: None }
    }
}

/// Ids of nodes and workflows. They stay legal as file names on every system.
pub fn is_id(id: &str) -> bool {
    is_spelled_as_id(id) && !is_windows_device(id)
}

fn is_spelled_as_id(id: &str) -> bool {
    id.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        && id.len() <= ID_BYTES_MAX
}

pub fn is_windows_device(id: &str) -> bool {
    let stem = id.split('.').next().unwrap_or(id).to_ascii_uppercase();
    matches!(
        stem.as_bytes(),
        b"CON" | b"PRN" | b"AUX" | b"NUL" | [b'C', b'O', b'M', b'1'..=b'9'] | [b'L', b'P', b'T', b'1'..=b'9']
    )
}

pub fn is_attachment_name(name: &str) -> bool {
    (2..=64).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_.-".contains(c))
        && !Product::ALL.iter().any(|product| name.ends_with(product.suffix()))
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, pointer) = text.split_once('#').map_or((text, None), |(name, pointer)| (name, Some(pointer)));
        let is_pointer = |pointer: &str| {
            pointer.starts_with('/')
                && pointer.split('~').skip(1).all(|escaped| escaped.starts_with(['0', '1']))
                && !pointer.contains(char::is_control)
        };
        if pointer.is_some_and(|pointer| !is_pointer(pointer)) {
            return Err(format!("{} does not end in a JSON pointer such as #/items/0", quote(text)));
        }
        let produced = Product::ALL.iter().find_map(|product| Some((name.strip_suffix(product.suffix())?, *product)));
        let target = match produced {
            Some((id, product)) if is_spelled_as_id(id) => Target::Node { id: id.to_owned(), product },
            None if is_attachment_name(name) => Target::Given(name.to_owned()),
            _ => return Err(format!("{} does not name an input", quote(text))),
        };
        Ok(Self { target, pointer: pointer.map(str::to_owned) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(name) => formatter.write_str(name),
            Self::Node { id, product } => write!(formatter, "{id}{}", product.suffix()),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(formatter)?;
        if let Some(pointer) = &self.pointer {
            write!(formatter, "#{pointer}")?;
        }
        Ok(())
    }
}

crate::text::serde_as_text!(Reference);

pub const REFERENCE_HINT: &str = "Use `task`, `<node>.output`, `<node>.diff`, `<node>.error`, `<node>.changes` or the name of an input or attachment (2 to 64 lower-case characters); separate several with ASCII commas inside `[ ]`.";

/// A worker's name, or one of its labels. Case does not count.
pub fn label_of_workers(written: &str) -> Result<String, String> {
    let label = written.trim().to_lowercase();
    if is_id(&label) {
        return Ok(label);
    }
    Err(format!("{} is not one word of ASCII letters, digits, `_`, `.` and `-`", crate::text::quote(written)))
}
