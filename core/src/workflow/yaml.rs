//! YAML text to a tree that keeps every position and every scalar's spelling.
//!
//! Scalars get a type only when a field asks for one, so `when: no` and `name: 1.10` stay text.
//! An alias shares its anchor's subtree and is charged its expanded size, so a bomb costs nothing.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError};

use crate::problem::{Code, Path, Position, Problem, Segment};
use crate::text::{MIB, quote};

pub const SOURCE_BYTES_MAX: usize = MIB;
const NODES_MAX: usize = 20_000;
const DEPTH_MAX: usize = 64;
const ITEMS_MAX: usize = 5_000;
const EXPANDED_BYTES_MAX: usize = 8 * MIB;

#[derive(Clone, Debug)]
pub struct Yaml {
    /// `None` for a value that came from a tool's arguments.
    pub position: Option<Position>,
    pub value: Rc<Kind>,
}

#[derive(Debug)]
pub enum Kind {
    /// `plain` means unquoted, and so open to being a number, a boolean or null.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Yaml>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub position: Option<Position>,
    pub value: Yaml,
}

impl Yaml {
    pub fn is_null(&self) -> bool {
        matches!(&*self.value, Kind::Scalar { text, plain: true } if ["", "~", "null", "Null", "NULL"].contains(&text.as_str()))
    }

    /// The position of the last key or item on `path` that exists.
    pub fn locate(&self, path: &Path) -> Option<Position> {
        let mut node = self;
        let mut position = self.position;
        for segment in &path.0 {
            let found = match (segment, &*node.value) {
                (Segment::Index(index), Kind::List(items)) => items.get(*index).map(|item| (item, item.position)),
                (Segment::Key(key), Kind::Map(entries)) => {
                    entries.iter().find(|entry| entry.key == *key).map(|entry| (&entry.value, entry.position))
                }
                _ => None,
            };
            let Some(found) = found else { break };
            (node, position) = found;
        }
        position
    }

    pub fn from_json(json: &Value) -> Self {
        let kind = match json {
            Value::Array(items) => Kind::List(items.iter().map(Self::from_json).collect()),
            Value::Object(object) => Kind::Map(
                object
                    .iter()
                    .map(|(key, value)| Entry { key: key.clone(), position: None, value: Self::from_json(value) })
                    .collect(),
            ),
            Value::String(text) => Kind::Scalar { text: text.clone(), plain: false },
            other => Kind::Scalar { text: other.to_string(), plain: true },
        };
        Self { position: None, value: Rc::new(kind) }
    }

    /// Unquoted scalars become numbers and booleans only when spelled as JSON spells them.
    pub fn to_json(&self) -> Value {
        match &*self.value {
            _ if self.is_null() => Value::Null,
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), entry.value.to_json())).collect(),
            Kind::Scalar { text, plain } => match text.as_str() {
                "true" | "True" | "TRUE" if *plain => true.into(),
                "false" | "False" | "FALSE" if *plain => false.into(),
                _ => text.parse().ok().filter(|_| *plain).map_or_else(|| text.as_str().into(), Value::Number),
            },
        }
    }
}

/// Returns the tree unless the text is beyond reading. Duplicate keys are reported and passed over.
pub fn parse(source: &str, problems: &mut Vec<Problem>) -> Option<Yaml> {
    let mut builder =
        Builder { problems, stack: Vec::new(), anchors: HashMap::new(), size: Size::default(), root: None };
    match builder.read(source) {
        Ok(root) => Some(root),
        Err(problem) => {
            problems.push(*problem);
            None
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

/// A collection whose end has not been read yet. A map's items are its keys and values in turn.
struct Open {
    position: Position,
    is_map: bool,
    items: Vec<Yaml>,
    anchor: usize,
    size_before: Size,
    height: usize,
}

struct Anchored {
    value: Rc<Kind>,
    size: Size,
    height: usize,
}

struct Builder<'a> {
    problems: &'a mut Vec<Problem>,
    stack: Vec<Open>,
    anchors: HashMap<usize, Anchored>,
    size: Size,
    root: Option<Yaml>,
}

type Built<T> = Result<T, Box<Problem>>;

impl Builder<'_> {
    fn read(&mut self, source: &str) -> Built<Yaml> {
        let start = Position { line: 1, column: 1 };
        if source.len() > SOURCE_BYTES_MAX {
            return Err(self.too_large(start, "1 MiB of text"));
        }
        for event in Parser::new_from_str(source) {
            let (event, span) = event.map_err(|error| syntax_problem(source, &error))?;
            let rest = span.end.byte_offset().and_then(|end| source.get(end..)).unwrap_or_default();
            if matches!(event, Event::Scalar { style: ScalarStyle::Plain { .. }, .. }) && starts_with_hash_number(rest)
            {
                let message = "YAML takes the rest of this line, from `#`, for a comment, so it is left out";
                let warning =
                    Problem::warning(Code::YamlSyntax, self.path(), message, "Put the text in quotes to keep it.");
                self.problems.push(warning.at(position_of(&span.end)));
            }
            self.take(event, position_of(&span.start))?;
        }
        self.root.take().ok_or_else(|| {
            self.refuse(Code::YamlSyntax, start, "the workflow is empty", "A workflow needs `name` and `nodes`.")
        })
    }

    fn take(&mut self, event: Event<'_>, position: Position) -> Built<()> {
        if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
            let message = format!("the YAML tag {} is not supported", quote(&tag.original()));
            return Err(self.refuse(Code::YamlSyntax, position, &message, "Put text that starts with `!` in quotes."));
        }
        let size_before = self.size;
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.grow(Size { nodes: 1, bytes: value.len() }, 0, position)?;
                let plain = matches!(style, ScalarStyle::Plain { .. })
                    && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                self.close(Kind::Scalar { text: value.into_owned(), plain }, position, anchor_id, size_before, 0)
            }
            Event::SequenceStart { anchor_id: anchor, .. } | Event::MappingStart { anchor_id: anchor, .. } => {
                self.grow(Size { nodes: 1, bytes: 0 }, 1, position)?;
                let is_map = matches!(event, Event::MappingStart { .. });
                self.stack.push(Open { position, is_map, items: Vec::new(), anchor, size_before, height: 1 });
                Ok(())
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(open) = self.stack.pop() else { return Ok(()) };
                let kind = if open.is_map { Kind::Map(self.entries(&open.items)?) } else { Kind::List(open.items) };
                self.close(kind, open.position, open.anchor, open.size_before, open.height)
            }
            Event::Alias { anchor_id, .. } => {
                let Some(anchored) = self.anchors.get(&anchor_id) else {
                    return Err(self.refuse(
                        Code::YamlSyntax,
                        position,
                        "an alias is inside its own anchor",
                        "Remove the alias.",
                    ));
                };
                let value = anchored.value.clone();
                let size = anchored.size;
                let height = anchored.height;
                self.grow(size, height, position)?;
                self.attach(Yaml { position: Some(position), value }, position, height)
            }
            _ => Ok(()),
        }
    }

    fn grow(&mut self, by: Size, height: usize, position: Position) -> Built<()> {
        self.size = Size { nodes: self.size.nodes + by.nodes, bytes: self.size.bytes + by.bytes };
        if self.size.nodes > NODES_MAX {
            Err(self.too_large(position, "20,000 keys and values, counting what aliases repeat"))
        } else if self.size.bytes > EXPANDED_BYTES_MAX {
            Err(self.too_large(position, "8 MiB of text once aliases are expanded"))
        } else if self.stack.len() + height > DEPTH_MAX {
            Err(self.too_large(position, "64 levels of nesting"))
        } else {
            Ok(())
        }
    }

    fn close(&mut self, kind: Kind, position: Position, anchor: usize, before: Size, height: usize) -> Built<()> {
        let value = Rc::new(kind);
        if anchor != 0 {
            let size = Size { nodes: self.size.nodes - before.nodes, bytes: self.size.bytes - before.bytes };
            self.anchors.insert(anchor, Anchored { value: value.clone(), size, height });
        }
        self.attach(Yaml { position: Some(position), value }, position, height)
    }

    fn attach(&mut self, node: Yaml, position: Position, height: usize) -> Built<()> {
        match self.stack.last_mut() {
            Some(open) => {
                open.height = open.height.max(height + 1);
                open.items.push(node);
                if open.items.len() > ITEMS_MAX * if open.is_map { 2 } else { 1 } {
                    return Err(self.too_large(position, "5,000 items in one list or mapping"));
                }
            }
            // A stray `---` at either end makes an empty document, which is harmless.
            None if node.is_null() => {}
            None if self.root.is_none() => self.root = Some(node),
            None => {
                let hint = "Keep one workflow to a file, and remove the `---` between documents.";
                return Err(self.refuse(Code::YamlSyntax, position, "there is a second YAML document", hint));
            }
        }
        Ok(())
    }

    /// Pairs keys with values. Keys written here win over those that `<<` merges in.
    fn entries(&mut self, items: &[Yaml]) -> Built<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut seen = HashSet::new();
        for [key, value] in items.as_chunks().0 {
            let position = key.position.unwrap_or(Position { line: 1, column: 1 });
            let Kind::Scalar { text, plain } = &*key.value else {
                let hint = "Put text that holds `{` or `[` in quotes. Atlas has no templating.";
                return Err(self.refuse(Code::YamlSyntax, position, "a key is a list or a mapping", hint));
            };
            if !seen.insert(text) {
                let message = format!("the key {} appears twice", quote(text));
                let hint = "Remove one, or add the `-` that starts a new list item.";
                self.problems
                    .push(Problem::error(Code::DuplicateKey, self.path().key(text), message, hint).at(position));
            } else if *plain && text == "<<" {
                let sources =
                    if let Kind::List(sources) = &*value.value { sources } else { std::slice::from_ref(value) };
                for source in sources {
                    let Kind::Map(inherited) = &*source.value else {
                        return Err(self.refuse(
                            Code::YamlSyntax,
                            position,
                            "`<<` merges only mappings",
                            "Point it at an anchored mapping.",
                        ));
                    };
                    merged.extend(inherited);
                }
            } else {
                entries.push(Entry { key: text.clone(), position: key.position, value: value.clone() });
            }
        }
        entries.extend(merged.into_iter().filter(|entry| seen.insert(&entry.key)).cloned());
        Ok(entries)
    }

    fn path(&self) -> Path {
        let segments = self.stack.iter().filter_map(|open| match open.items.last().map(|key| &*key.value) {
            _ if !open.is_map => Some(Segment::Index(open.items.len())),
            Some(Kind::Scalar { text, .. }) if open.items.len() % 2 == 1 => Some(Segment::Key(text.clone())),
            _ => None,
        });
        Path(segments.collect())
    }

    fn refuse(&self, code: Code, position: Position, message: &str, hint: &str) -> Box<Problem> {
        Box::new(Problem::error(code, self.path(), message, hint).at(position))
    }

    fn too_large(&self, position: Position, limit: &str) -> Box<Problem> {
        let hint = "Split the workflow, and pass large text as an attachment.";
        self.refuse(Code::TooLarge, position, &format!("the workflow passes the limit of {limit}"), hint)
    }
}

/// As in `Fix bug #12 first`, which was hardly meant as a comment.
fn starts_with_hash_number(text: &str) -> bool {
    text.strip_prefix(" #").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn position_of(marker: &Marker) -> Position {
    Position { line: marker.line().max(1), column: marker.col() + 1 }
}

fn syntax_problem(source: &str, error: &ScanError) -> Problem {
    let position = position_of(error.marker());
    let near: Vec<&str> = source.lines().skip(position.line.saturating_sub(2)).take(2).collect();
    let indented_with = |marks: &[char]| near.iter().any(|line| line.trim_start_matches(' ').starts_with(marks));
    let hint = if indented_with(&['\t']) {
        "Indent with spaces: YAML does not allow tabs there."
    } else if indented_with(&['\u{a0}', '\u{3000}'])
        || near.iter().any(|line| line.contains(":\u{a0}") || line.contains(":\u{3000}"))
    {
        "Use ordinary spaces: there are no-break or full-width ones here."
    } else if source.trim_start().starts_with("```") {
        "Remove the Markdown code fence around the YAML."
    } else if near.iter().any(|line| line.contains('：') && !line.contains(':')) {
        "Use an ASCII colon and a space after a key: this line has a full-width `：`."
    } else if error.info().contains("quoted scalar") && near.iter().any(|line| line.contains('\\')) {
        r"In double quotes, `\` starts an escape. Put a Windows path or a pattern in single quotes, as in 'C:\Users'."
    } else {
        "Check the indentation here, and put text that holds `: ` or ` #` in quotes or under `|`."
    };
    Problem::error(Code::YamlSyntax, Path::default(), format!("invalid YAML: {}", error.info()), hint).at(position)
}
