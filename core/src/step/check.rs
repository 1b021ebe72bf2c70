//! The checks for false success. HTTP 200 gets a reply this far and no further.

use std::collections::BTreeMap;

use atlas_provider_sdk::{FailureCode, Reply, Request, Stop, Thinking};
use serde_json::Value;

use super::extract::{after_thinking, after_thinking_within_line, json_candidates};
use super::spec::StepSpec;
use crate::run::FailedCode;
use crate::text::{self, clip};
use crate::workflow::{DEFAULT, Trigger};

/// No server cuts a prompt by less, and below it the estimate is noise.
const SHORTFALL_TOKENS_MIN: u64 = 64;
const PROVIDER_NOTES_MAX: usize = 5;
const TOOL_CALLS_MAX: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct CheckedReply<'a> {
    pub output: &'a str,
    pub route: Vec<String>,
    pub notes: Vec<String>,
}

pub type Rejection = (FailureCode, String);

pub fn check<'a>(spec: &StepSpec, request: &Request, reply: &'a Reply) -> Result<CheckedReply<'a>, Rejection> {
    let mut notes: Vec<String> = reply.notes.iter().take(PROVIDER_NOTES_MAX).map(|note| clip(note, 200)).collect();
    if spec.work.is_search() {
        return Ok(CheckedReply { output: &reply.text, route: Vec::new(), notes });
    }
    match reply.usage {
        Some(usage) => check_delivery(request, usage.input_tokens)?,
        None => notes.push("the vendor reported no usage, so delivery of the whole prompt is unchecked".to_owned()),
    }
    let mut answer = after_thinking(&reply.text, spec.schema.is_some()).unwrap_or_default();
    let mut reasoned = answer.len() < reply.text.len() || !reply.reasoning.is_empty() || reply.hidden_reasoning;
    let binding = spec.chain.iter().find(|binding| binding.model.model == request.model);
    let keeps_it_apart = binding.is_some_and(|binding| binding.endpoint.module.keeps_reasoning_apart());
    if !reasoned
        && !keeps_it_apart
        && let Some(rest) = after_thinking_within_line(answer)
    {
        notes.push("the text before a closing `think` tag was taken for reasoning, and left out".to_owned());
        answer = rest;
        reasoned = true;
    }
    reasoned |= reply.usage.is_some_and(|usage| usage.reasoning_tokens > 0);
    check_stop(&reply.stop, answer, reasoned, request.max_output_tokens)?;
    notes.extend(request.must_answer.then(|| "it used up max_turns, and was made to answer".to_owned()));
    if !reasoned && request.thinking.is_some_and(|level| level != Thinking::Off) {
        notes.push("`thinking` was asked for, but the reply shows no reasoning".to_owned());
    }
    conform(spec, answer, notes)
}

/// Calls from a reply that was cut short are never carried out.
pub fn check_tool_calls(request: &Request, reply: &Reply) -> Result<(), (FailedCode, String)> {
    let is_whole = reply.usage.map_or(Ok(()), |usage| check_delivery(request, usage.input_tokens));
    is_whole
        .and_then(|()| check_stop(&reply.stop, "tool calls", false, request.max_output_tokens))
        .map_err(|(code, reason)| (code.into(), reason))?;
    let (code, reason) = match reply.tool_calls.len() {
        _ if request.tools.is_empty() => {
            (FailureCode::BadResponse.into(), "the reply calls a tool, and none was offered".to_owned())
        }
        _ if request.must_answer => (FailedCode::MaxTurns, "the model still calls tools in its last turn".to_owned()),
        count if count > TOOL_CALLS_MAX => (
            FailureCode::BadResponse.into(),
            format!("the reply makes {count} tool calls, and the limit is {TOOL_CALLS_MAX}"),
        ),
        _ => return Ok(()),
    };
    Err((code, reason))
}

/// An agent's closing words are held to what a model's reply is.
pub fn check_report<'a>(spec: &StepSpec, report: &'a str) -> Result<CheckedReply<'a>, Rejection> {
    check_stop(&Stop::Complete, report, false, 0).and_then(|()| conform(spec, report, Vec::new()))
}

fn conform<'a>(spec: &StepSpec, answer: &'a str, mut notes: Vec<String>) -> Result<CheckedReply<'a>, Rejection> {
    if spec.schema.is_none() {
        return Ok(CheckedReply { output: answer, route: Vec::new(), notes });
    }
    let (output, value) = conforming_json(spec, answer).map_err(|reason| (FailureCode::SchemaMismatch, reason))?;
    let route = route(spec, &value[&spec.route_field], &mut notes).map_err(|reason| (FailureCode::NoRoute, reason))?;
    Ok(CheckedReply { output, route, notes })
}

/// Some servers drop part of a long prompt and answer anyway. The only sign is the token count.
fn check_delivery(request: &Request, reported_tokens: u64) -> Result<(), Rejection> {
    let floor: u64 = request.texts().map(token_floor).sum();
    if reported_tokens.saturating_add(SHORTFALL_TOKENS_MIN) >= floor {
        return Ok(());
    }
    let bytes: usize = request.texts().map(str::len).sum();
    let reason = format!(
        "the server counted {reported_tokens} input tokens for {bytes} bytes, which hold at least {floor}: it cut the prompt. Raise its context size, or send less"
    );
    Err((FailureCode::InputTruncated, reason))
}

/// Fewer tokens than any tokeniser makes of `text`. Runs of spaces and rules compress too well to count.
fn token_floor(text: &str) -> u64 {
    let mut letters = 0;
    let mut words = 0;
    let mut ideographs = 0;
    let mut in_word = false;
    for c in text.chars() {
        let is_letter = c.is_alphanumeric();
        let is_ideograph = is_letter && c >= '\u{2e80}';
        letters += u64::from(is_letter);
        ideographs += u64::from(is_ideograph);
        words += u64::from(is_letter && !is_ideograph && !in_word);
        in_word = is_letter;
    }
    (letters / 10).max(words / 2 + ideographs / 4)
}

fn check_stop(stop: &Stop, answer: &str, reasoned: bool, cap: u32) -> Result<(), Rejection> {
    let is_blank = answer
        .chars()
        .all(|c| c.is_whitespace() || matches!(c, '\0' | '\u{200b}'..='\u{200d}' | '\u{2060}' | '\u{feff}'));
    let (code, reason) = match stop {
        Stop::Complete if !is_blank => return Ok(()),
        Stop::Complete if reasoned => (FailureCode::EmptyOutput, "the reply holds reasoning and no answer".to_owned()),
        Stop::Complete => (FailureCode::EmptyOutput, "the reply is empty".to_owned()),
        Stop::Length if is_blank => (
            FailureCode::EmptyOutput,
            format!("reasoning used up the output cap of {cap} tokens before any answer; raise max_output_tokens"),
        ),
        Stop::Length => {
            let reason = format!(
                "the reply was cut off at the output cap of {cap} tokens, or at the end of the context; raise max_output_tokens"
            );
            (FailureCode::OutputTruncated, reason)
        }
        Stop::Refused(words) => (FailureCode::Refused, format!("the model or its filter declined: {words}")),
        Stop::Other(word) if word == "schema_enforcement_failed" => {
            (FailureCode::SchemaMismatch, "the vendor could not hold the reply to the schema".to_owned())
        }
        Stop::Other(word) => (
            FailureCode::BadResponse,
            format!("the reply stopped for the reason {}, which is not a finished answer", text::quote(word)),
        ),
        other => (FailureCode::BadResponse, format!("the reply stopped with {other:?}")),
    };
    Err((code, reason))
}

/// The one JSON value in the answer that meets the schema. Two that differ are not guessed between.
fn conforming_json<'a>(spec: &StepSpec, answer: &'a str) -> Result<(&'a str, Value), String> {
    let mut found: Option<(&str, Value)> = None;
    // By its first bracket: the longest candidate that does not conform, and why.
    let mut faults = BTreeMap::<Option<char>, (usize, String)>::new();
    for candidate in json_candidates(answer) {
        let parsed =
            serde_json::from_str::<Value>(candidate).map_err(|error| format!("the reply's JSON is broken: {error}"));
        let checked =
            parsed.and_then(|value| spec.schema.iter().try_for_each(|schema| schema.check(&value)).map(|()| value));
        match (checked, &found) {
            (Ok(value), None) => found = Some((candidate, value)),
            (Ok(value), Some((_, first))) if value != *first => {
                return Err("the reply holds several different JSON values that meet the schema".to_owned());
            }
            (Ok(_), Some(_)) => {}
            (Err(reason), _) => {
                // A list of objects may be a misshapen answer; any other list is prose to an object.
                let shape = if candidate.contains('{') { Some('{') } else { candidate.chars().next() };
                let longest = faults.entry(shape).or_default();
                if candidate.len() > longest.0 {
                    *longest = (candidate.len(), reason);
                }
            }
        }
    }
    // A small valid example must not stand in for a larger answer that is wrong.
    let is_outweighed = |text: &str| {
        [Some('{'), text.chars().next()]
            .iter()
            .any(|shape| faults.get(shape).is_some_and(|(bytes, _)| *bytes > text.len()))
    };
    found
        .filter(|(text, _)| !is_outweighed(text))
        .ok_or_else(|| faults.into_values().max().map_or("the reply holds no JSON".to_owned(), |(_, reason)| reason))
}

pub(super) fn route(spec: &StepSpec, value: &Value, notes: &mut Vec<String>) -> Result<Vec<String>, String> {
    if spec.routes.is_empty() {
        return Ok(Vec::new());
    }
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let mut route: Vec<String> = (spec.routes.iter())
        .filter_map(|(trigger, _)| match trigger {
            Trigger::Value(key) if values.iter().any(|value| trigger.takes(value)) => Some(key.clone()),
            _ => None,
        })
        .collect();
    let stray = values.iter().find(|value| !spec.routes.iter().any(|(trigger, _)| trigger.takes(value)));
    let show = |value: &Value| clip(&value.to_string(), 80);
    if spec.has_default_route() && (stray.is_some() || values.is_empty()) {
        route.push(DEFAULT.to_owned());
    } else if route.is_empty() {
        let field = text::quote(&spec.route_field);
        return Err(format!("{field} is {}, which is not one of: {}", show(value), text::list(spec.route_values())));
    } else if let Some(stray) = stray {
        notes.push(format!("no edge takes the route value {}", show(stray)));
    }
    Ok(route)
}

#[cfg(test)]
mod tests;
