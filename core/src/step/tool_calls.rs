//! Working through the tool calls that a reply asks for, one after another, each in the ledger before it acts.

use atlas_provider_sdk::ToolCall;
use serde_json::{Map, Value};

use super::conversation::OfferedTool;
use super::patience::Patience;
use super::task::{ToolFault, ToolReport};
use crate::digest::Digest;
use crate::run::{Attempt, FailedCode, StepState, Verdict};
use crate::text::{self, clip, quote};
use crate::workflow::WEB_SEARCH;

const NAME_CHARS_MAX: usize = 200;
const QUERY_CHARS_MAX: usize = 400;

/// A reply's tool calls, and the tools that its model was offered.
pub struct ToolRequest {
    /// The index of the attempt that made the reply.
    pub attempt: usize,
    pub calls: Vec<ToolCall>,
    pub offered: Vec<OfferedTool>,
}

/// A tool call's result that takes no executor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolAnswer {
    Words(ToolReport),
    /// The reply to a search, which is an artifact already.
    Stored(Digest),
}

impl ToolAnswer {
    pub(super) fn failed_search(code: FailedCode, reason: &str) -> Self {
        Self::Words(Err(ToolFault::plain(format!("The search failed with {code}: {reason}"))))
    }
}

pub(super) enum ToolStep<'a> {
    Begin(String),
    Answer(ToolAnswer),
    /// A search is paid for, so it is a call of the step's own.
    Search(String),
    Call {
        attempt: usize,
        index: usize,
        tool: &'a OfferedTool,
        arguments: Map<String, Value>,
    },
}

/// `None` once every call has its result.
pub(super) fn next_tool_step<'a>(
    step: &StepState,
    request: &'a ToolRequest,
    patience: Patience,
) -> Option<ToolStep<'a>> {
    let index = step.uses_of(request.attempt).filter(|used| used.end.is_some()).count();
    let call = request.calls.get(index)?;
    let begun = step.open_tool_use();
    let refuse = |reason: String| ToolStep::Answer(ToolAnswer::Words(Err(ToolFault::plain(reason))));
    let tool = request.offered.iter().find(|offered| offered.tool.name == call.name);
    let next = match (tool, arguments(call)) {
        (None, _) => {
            let names = text::list(request.offered.iter().map(|offered| &offered.tool.name));
            refuse(format!("There is no tool {}. Your tools are: {names}.", quote(&call.name)))
        }
        (_, Err(reason)) => refuse(reason),
        (Some(tool), _) if begun.is_some() && !tool.is_repeatable => refuse(
            "Atlas stopped during this call, so it may or may not have had its effect. Check before you repeat it."
                .to_owned(),
        ),
        (_, Ok(arguments)) if call.name == WEB_SEARCH => {
            search(&arguments, begun.and_then(|used| step.attempts.get(used.attempts_before..)?.last()), patience)
        }
        (Some(tool), Ok(arguments)) => {
            return Some(ToolStep::Call { attempt: request.attempt, index, tool, arguments });
        }
    };
    Some(if begun.is_some() { next } else { ToolStep::Begin(clip(&call.name, NAME_CHARS_MAX)) })
}

/// `made` is the call that this search has made so far. One that was paid for before a crash is not made again.
fn search<'a>(arguments: &Map<String, Value>, made: Option<&Attempt>, patience: Patience) -> ToolStep<'a> {
    let words = |report| ToolStep::Answer(ToolAnswer::Words(report));
    let query = arguments.get("query").and_then(Value::as_str).map(str::trim);
    let Some(query) = query.filter(|query| (1..=QUERY_CHARS_MAX).contains(&query.chars().count())) else {
        return words(Err(ToolFault::plain(format!("Give a `query` of 1 to {QUERY_CHARS_MAX} characters."))));
    };
    let end = made.filter(|attempt| !attempt.is_void()).and_then(|attempt| attempt.calls().last()?.end.as_deref());
    match end.map(|end| (&end.verdict, end.reply)) {
        Some((verdict @ Verdict::Rejected { code, reason, .. }, _))
            if verdict.passing().is_none() || patience.is_none() =>
        {
            ToolStep::Answer(ToolAnswer::failed_search(*code, reason))
        }
        Some((Verdict::Relayed, Some(reply))) => ToolStep::Answer(ToolAnswer::Stored(reply)),
        Some((Verdict::Relayed, None)) => words(Ok("[]".to_owned())),
        _ => ToolStep::Search(query.to_owned()),
    }
}

fn arguments(call: &ToolCall) -> Result<Map<String, Value>, String> {
    let text = Some(call.arguments.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    serde_json::from_str(text)
        .map_err(|error| format!("The arguments are not a JSON object ({error}): {}", clip(text, 500)))
}
