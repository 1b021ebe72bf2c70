//! Reading the values of flags.

use std::net::IpAddr;

#[derive(Clone)]
pub struct Setting {
    pub node: String,
    pub field: String,
    pub value: String,
}

/// No name starts with `'`, so the shell is one that does not take it for a quote.
fn check_unquoted(text: &str) -> Result<(), &'static str> {
    if text.starts_with('\'') { Err("this shell does not take single quotes; use double ones") } else { Ok(()) }
}

pub fn setting(text: &str) -> Result<Setting, &'static str> {
    check_unquoted(text)?;
    let parts = text.split_once('=').and_then(|(target, value)| Some((target.rsplit_once('.')?, value)));
    let ((node, field), value) = parts.ok_or("write it like reviewer.retry=2")?;
    Ok(Setting { node: node.to_owned(), field: field.to_owned(), value: value.to_owned() })
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    check_unquoted(text)?;
    text.split_once('=')
        .map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
        .ok_or("write a name, `=` and its value, like notes=docs/notes.md")
}

pub fn days(text: &str) -> Result<std::time::Duration, &'static str> {
    let count = text.strip_suffix('d').unwrap_or(text).parse::<f64>().ok();
    count
        .and_then(|days| std::time::Duration::try_from_secs_f64(days * 86_400.0).ok())
        .ok_or("give a number of days, such as 30")
}

pub fn loopback(text: &str) -> Result<IpAddr, &'static str> {
    let address = if text == "localhost" { Some([127, 0, 0, 1].into()) } else { text.parse().ok() };
    address.filter(IpAddr::is_loopback).ok_or("Atlas spends money and reads files for whoever calls it, so it listens on loopback only; use 127.0.0.1, and an SSH tunnel from elsewhere")
}

pub fn decider_name(text: &str) -> Result<String, String> {
    const CHARS_MAX: usize = 100;
    let name = text.trim();
    let is_fit = (1..=CHARS_MAX).contains(&name.chars().count()) && !name.contains(char::is_control);
    is_fit.then(|| name.to_owned()).ok_or_else(|| format!("give a name of one line, up to {CHARS_MAX} characters"))
}
