//! Small helpers for text that comes from people and models.

use std::borrow::Cow;
use std::io::{self, Read};

pub const MIB: usize = 1024 * 1024;

/// UTF-8, or what a byte order mark says, without the mark. `None` if the bytes are not text.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed && !text.contains('\0')).then_some(text)
}

/// Reads everything, or fails as soon as there is more than `bytes_max`.
pub fn read_limited(source: impl Read, bytes_max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    source.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > bytes_max {
        let message = format!("it is larger than the limit of {} MiB", bytes_max / MIB);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    // Thousands of short texts may be held at once.
    bytes.shrink_to_fit();
    Ok(bytes)
}

pub fn read_text(source: impl Read, bytes_max: usize) -> io::Result<String> {
    decode_or_explain(&read_limited(source, bytes_max)?)
}

pub fn decode_or_explain(bytes: &[u8]) -> io::Result<String> {
    let not_text = || io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8");
    decode(bytes).map(Cow::into_owned).ok_or_else(not_text)
}

/// At most `chars_max` characters, and an ellipsis if there were more.
pub fn clip(text: &str, chars_max: usize) -> String {
    match text.char_indices().nth(chars_max) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The last `chars_max` characters, after an ellipsis if there were more.
pub fn tail(text: &str, chars_max: usize) -> String {
    match text.char_indices().nth_back(chars_max) {
        Some((at, last_cut)) => format!("…{}", &text[at + last_cut.len_utf8()..]),
        None => text.to_owned(),
    }
}

/// Someone's word, quoted in a message.
pub fn quote(text: &str) -> String {
    format!("`{}`", clip(text, 80))
}

/// `1 file` or `2 files`.
pub fn counted(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    let ending = if number == "1" { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// `a, b, c`, cut short where a list would swamp the message.
pub fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    list_of_at_most(24, items)
}

fn list_of_at_most<T: AsRef<str>>(count: usize, items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(count).map(|item| clip(item.as_ref(), 80)).collect();
    shown.extend(items.next().map(|_| "…".to_owned()));
    shown.join(", ")
}

/// "Did you mean `x`?" for a near miss, else the choices.
pub fn suggest<T: AsRef<str>>(word: &str, choices: impl IntoIterator<Item = T>) -> String {
    let choices: Vec<T> = choices.into_iter().collect();
    let fold = |text: &str| clip(text, 64).trim().to_lowercase();
    let word = fold(word);
    let scored = choices.iter().map(AsRef::as_ref).map(|choice| (strsim::osa_distance(&word, &fold(choice)), choice));
    match scored.min_by_key(|(distance, _)| *distance) {
        Some((distance, choice)) if distance <= word.chars().count().div_ceil(3) => {
            format!("Did you mean {}?", quote(choice))
        }
        Some(_) => format!("Use one of: {}.", list_of_at_most(32, &choices)),
        None => "There is none to choose from.".to_owned(),
    }
}

/// The name that serde gives to a variant without data.
pub fn variant_name(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

/// The conversions behind `#[serde(into = "String", try_from = "String")]`, from `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }

        impl TryFrom<String> for $type {
            type Error = <$type as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Callers leave an argument out by sending an empty string, too.
pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.trim().is_empty())
}

/// The words of a command line, or `None` if a quote is never closed. On Windows `\` is part of a path, and escapes nothing.
pub fn command_words(line: &str) -> Option<Vec<String>> {
    const STAND_IN: &str = "\0";
    if line.contains(STAND_IN) {
        return None;
    }
    if !cfg!(windows) {
        return shlex::split(line);
    }
    let words = shlex::split(&line.replace('\\', STAND_IN))?;
    Some(words.iter().map(|word| word.replace(STAND_IN, "\\")).collect())
}

/// Roughly, as a person would say it.
pub fn span_of_time(time: std::time::Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds < 120.0 => format!("{seconds:.0} s"),
        seconds if seconds < 7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.0} h", seconds / 3600.0),
    }
}
