//! API keys: the process environment first, then `config/.env`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use atlas_core::problem::{Path, Position, Problem};

use super::Home;

/// Deliberately neither `Debug` nor `Serialize`.
pub struct Keys {
    values: BTreeMap<String, String>,
    file: PathBuf,
}

impl Keys {
    pub(super) fn of_environment(home: &Home) -> Self {
        Self { values: BTreeMap::new(), file: home.config_dir().join(".env") }
    }

    pub fn load(home: &Home) -> Result<Self, Box<Problem>> {
        let Self { file, .. } = Self::of_environment(home);
        parse(&super::read_optional(&file)?.unwrap_or_default())
            .map(|values| Self { values, file: file.clone() })
            .map_err(|line| {
                // The line itself may hold a key, so only its number is shown.
                let hint = "Write one NAME=value to a line, with an ASCII `=` and matching quotes or none.";
                let problem = super::invalid(&file, Path::default(), "a line is not NAME=value", hint);
                Box::new(problem.at(Position { line, column: 1 }))
            })
    }

    pub fn file(&self) -> &std::path::Path {
        &self.file
    }

    /// The names that the file gives a value.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.iter().filter(|(_, value)| !value.is_empty()).map(|(name, _)| name.as_str())
    }

    /// A blank value counts as unset.
    pub fn get(&self, name: &str) -> Option<String> {
        let candidates = [std::env::var(name).ok(), self.values.get(name).cloned()];
        candidates.into_iter().flatten().map(|key| key.trim().to_owned()).find(|key| !key.is_empty())
    }

    /// Puts its value in place of each `${NAME}`, and returns those values. The error is a name that is not set.
    pub(super) fn fill_in<'a>(&self, texts: impl Iterator<Item = &'a mut String>) -> Result<Vec<String>, String> {
        let mut secrets = Vec::new();
        for text in texts {
            let mut filled = String::new();
            let mut rest = text.as_str();
            while let Some((before, variable, after)) = split_at_variable(rest) {
                let secret = self.get(variable).ok_or(variable)?;
                filled.extend([before, &secret]);
                secrets.push(secret);
                rest = after;
            }
            *text = filled + rest;
        }
        Ok(secrets)
    }
}

fn split_at_variable(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    let (variable, after) = rest.split_once('}')?;
    Some((before, variable, after))
}

/// The name in each `${NAME}`.
pub(super) fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    let splits = std::iter::successors(split_at_variable(text), |(_, _, after)| split_at_variable(after));
    splits.map(|(_, variable, _)| variable)
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Values are taken literally. Dotenv libraries expand `$`, which would silently change a key.
fn parse(source: &str) -> Result<BTreeMap<String, String>, usize> {
    let source = source.replace("\r\n", "\n");
    let lines = (1usize..).zip(source.split(['\n', '\r']).map(str::trim));
    let mut values = BTreeMap::new();
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let (name, value) = parse_line(line).ok_or(number)?;
        // The template's blank line for a name must not undo a key that was added above it.
        if !value.is_empty() || !values.contains_key(&name) {
            values.insert(name, value);
        }
    }
    Ok(values)
}

fn parse_line(line: &str) -> Option<(String, String)> {
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let name = name.trim();
    let value = match value.trim_start().chars().next() {
        Some(quote @ ('"' | '\'')) => value.trim_start()[1..].split_once(quote)?.0,
        _ => {
            let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
            value[..comment.unwrap_or(value.len())].trim()
        }
    };
    is_variable_name(name).then(|| (name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_literal_however_the_line_is_typed() {
        for line in ["K=a$b#c", "export K=a$b#c", " K = a$b#c  # mine\r", "K=\"a$b#c\" # mine", "K='a$b#c'"] {
            assert_eq!(parse(&format!("# keys\n\n{line}\n")).unwrap()["K"], "a$b#c", "{line}");
        }
        assert_eq!(parse("K= # paste it here").unwrap()["K"], "");
        assert_eq!(parse("K=v\nK=\n").unwrap()["K"], "v");
        assert_eq!(parse("# keys\rK=v\r").unwrap()["K"], "v");
    }

    #[test]
    fn a_bad_line_is_named_by_number() {
        for line in ["sk-secret", "K＝v", "K=\"open", "two words=v"] {
            assert_eq!(parse(&format!("A=1\n{line}")), Err(2), "{line}");
        }
    }
}
