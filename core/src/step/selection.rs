//! The part of an input that a pointer names.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::value::RawValue;

use crate::digest::Digest;
use crate::text::MIB;

/// Parsing less than this again costs no more than remembering it.
const REMEMBERED_FROM_BYTES: usize = 16 * 1024;
const REMEMBERED_BYTES_MAX: usize = 64 * MIB;

/// A text with its hash, so that many steps can share both.
#[derive(Clone, Debug)]
pub struct HashedText {
    pub digest: Digest,
    pub text: Arc<str>,
}

impl HashedText {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        let text = text.into();
        Self { digest: Digest::of(&*text), text }
    }
}

/// The part, or why there is none.
pub type Selected = Result<HashedText, String>;

/// Remembers parts of large texts. Thousands of items may each want the same few bytes of one file.
#[derive(Default)]
pub struct Selections(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    parts: HashMap<(Digest, String, bool), Selected>,
    bytes: usize,
}

impl Selections {
    /// `read` gives the text whose hash is `whole`, and is called only if the part is not known yet.
    pub fn select<'a, E>(
        &self,
        whole: Digest,
        pointer: &str,
        read: impl FnOnce() -> Result<Cow<'a, str>, E>,
    ) -> Result<Selected, E> {
        self.pick(whole, pointer, false, read)
    }

    /// As `select`, but a string keeps its quotes, so that "12" can be told from 12.
    pub fn select_json<'a, E>(
        &self,
        whole: Digest,
        pointer: &str,
        read: impl FnOnce() -> Result<Cow<'a, str>, E>,
    ) -> Result<Selected, E> {
        self.pick(whole, pointer, true, read)
    }

    fn pick<'a, E>(
        &self,
        whole: Digest,
        pointer: &str,
        keeps_quotes: bool,
        read: impl FnOnce() -> Result<Cow<'a, str>, E>,
    ) -> Result<Selected, E> {
        let remembered = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (whole, pointer.to_owned(), keeps_quotes);
        if let Some(known) = remembered().parts.get(&key) {
            return Ok(known.clone());
        }
        let text = read()?;
        let is_large = text.len() >= REMEMBERED_FROM_BYTES;
        let selected = if keeps_quotes {
            part_at(&text, pointer).map(|part| HashedText::new(part.get()))
        } else {
            select(text, Some(pointer)).map(HashedText::new)
        };
        if is_large {
            let mut remembered = remembered();
            if remembered.bytes > REMEMBERED_BYTES_MAX {
                *remembered = Remembered::default();
            }
            remembered.bytes += pointer.len() + selected.as_ref().map_or(0, |part| part.text.len());
            remembered.parts.insert(key, selected.clone());
        }
        Ok(selected)
    }
}

/// Bytes that are not UTF-8 become replacement characters.
pub fn lossy_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|invalid| String::from_utf8_lossy(invalid.as_bytes()).into_owned())
}

/// The part of a JSON text that a pointer names, spelled as it was; a string loses its quotes.
pub fn select<'a>(text: Cow<'a, str>, pointer: Option<&str>) -> Result<Cow<'a, str>, String> {
    let Some(pointer) = pointer else { return Ok(text) };
    let part = part_at(&text, pointer)?;
    Ok(serde_json::from_str::<String>(part.get()).unwrap_or_else(|_| part.get().to_owned()).into())
}

fn part_at<'a>(text: &'a str, pointer: &str) -> Result<&'a RawValue, String> {
    let mut part: &RawValue = serde_json::from_str(text).map_err(|_| "the artifact is not JSON".to_owned())?;
    for token in pointer.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")) {
        let member = || serde_json::from_str::<BTreeMap<String, &RawValue>>(part.get()).ok()?.remove(&token);
        // A pointer has one spelling of each index: not `01`, nor `+1`.
        let index = token.parse::<usize>().ok().filter(|index| index.to_string() == token);
        let item = || serde_json::from_str::<Vec<&RawValue>>(part.get()).ok()?.get(index?).copied();
        part = member().or_else(item).ok_or_else(|| format!("the artifact has nothing at {pointer}"))?;
    }
    Ok(part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::MIB;
    use std::borrow::Cow;

    #[test]
    fn a_pointer_keeps_the_spelling_of_what_it_selects() {
        let json = r#"{"a/b": [{"id": 123456789012345678901234567890, "v": 1.10, "s": "x\n\"y\""}]}"#;
        let pick = |pointer| select(json.into(), Some(pointer)).map(Cow::into_owned);
        assert_eq!(pick("/a~1b/0/id").unwrap(), "123456789012345678901234567890");
        assert_eq!(pick("/a~1b/0/v").unwrap(), "1.10");
        assert_eq!(pick("/a~1b/0/s").unwrap(), "x\n\"y\"");
        assert_eq!(pick("/a~1b/1").unwrap_err(), "the artifact has nothing at /a~1b/1");
    }

    #[test]
    fn a_large_text_is_read_once_however_many_ask_for_the_same_part() {
        let whole = HashedText::new(format!(r#"{{"style": "plain", "pad": "{}"}}"#, "x".repeat(MIB)));
        let selections = Selections::default();
        let mut reads = 0;
        for _ in 0..100 {
            let read = || {
                reads += 1;
                Ok::<_, ()>(Cow::from(&*whole.text))
            };
            assert_eq!(&*selections.select(whole.digest, "/style", read).unwrap().unwrap().text, "plain");
        }
        assert_eq!(reads, 1);
    }
}
