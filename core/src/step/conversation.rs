//! The request for a step's next call. It is folded from the ledger every time, so that a resume sends the same.

use std::collections::HashSet;

use atlas_provider_sdk::{Image, Message, Reply, Request, Role, Tool, ToolCall};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::projection::frame;
use super::spec::StepSpec;
use crate::digest::Digest;
use crate::model::{Adjustment, Binding, ModelRef};
use crate::run::{
    Attempt, CallEnd, FailedCode, Outcome, RunState, StepId, StepState, StoredText, Team, ToolEnd, Verdict,
};

/// The most of one tool's result that a model is shown.
const RESULT_BYTES_MAX: usize = 96 * 1024;
/// What vendors add to explain tools to a model, and round each message.
const TOOLS_OVERHEAD_BYTES: usize = 1024;
/// For `[image 100]`, which goes before each of several.
pub const IMAGE_NAME_BYTES: u64 = 16;
const LAST_TURN: &str = "\n\nYou can call no more tools. Give your answer now.";

/// A tool as a step's model is offered it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfferedTool {
    #[serde(flatten)]
    pub tool: Tool,
    /// It may be called again if a crash lost its result.
    pub is_repeatable: bool,
}

/// What a reply that calls tools holds besides its text and reasoning. It is stored as an artifact.
#[derive(Serialize, Deserialize)]
pub struct ToolCalls {
    pub calls: Vec<ToolCall>,
    reasoning_blocks: Vec<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    verbatim: Option<Value>,
}

impl ToolCalls {
    /// `turn` tells its calls from earlier ones, for servers that give them no id.
    pub fn of(reply: &Reply, turn: usize) -> Self {
        let mut calls = reply.tool_calls.clone();
        for (index, call) in calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("call_{turn}_{index}");
        }
        Self { calls, reasoning_blocks: reply.reasoning_blocks.clone(), verbatim: reply.verbatim.clone() }
    }
}

/// A request whose texts are still digests, so that a call which waits its turn holds none of them in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    /// The request without its messages and tools.
    pub settings: Request,
    pub adjustments: Vec<Adjustment>,
    pub tools: Option<Digest>,
    pub entries: Vec<ConversationEntry>,
    /// What its last entries hold that no earlier call carried: why the last reply was rejected, and the team's messages.
    pub correction: Option<String>,
    pub mail: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConversationEntry {
    Projection(StoredText),
    /// They belong to the projection before them.
    Images(Vec<Digest>),
    /// More from the user.
    Words(String),
    Reply(PastReply),
    /// A teammate's earlier turn that failed.
    Unanswered(FailedCode),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastReply {
    text: Option<Digest>,
    reasoning: Option<Digest>,
    tool_calls: Option<Digest>,
    /// One for each tool call that was begun.
    results: Vec<Option<ToolEnd>>,
    /// The model that is about to read it wrote it.
    is_own: bool,
}

/// Where a conversation's texts are read from.
pub trait ReadArtifacts {
    type Error;

    fn text(&self, digest: Digest) -> Result<String, Self::Error>;
    fn joined_text(&self, stored: &StoredText) -> Result<String, Self::Error>;
    fn image(&self, digest: Digest) -> Result<Image, Self::Error>;
    fn json<T: DeserializeOwned>(&self, digest: Digest) -> Result<T, Self::Error>;
}

impl Conversation {
    pub(super) fn fold(
        spec: &StepSpec,
        id: &StepId,
        run: &RunState,
        binding: &Binding,
        correction: Option<String>,
    ) -> Self {
        let member = run.team.members.get(&id.node);
        let (mut settings, adjustments) = binding.fit(spec.wishes(), &run.refused_settings(id, &binding.model));
        settings.output_schema = spec.schema.as_ref().map(|schema| schema.json.clone());
        settings.system = spec.work.system().map(str::to_owned);
        let mut conversation = Self {
            settings,
            adjustments,
            tools: None,
            entries: Vec::new(),
            correction,
            mail: member.map(|member| member.unread.clone()).unwrap_or_default(),
        };
        // A teammate remembers its earlier turns.
        let first_pass = if member.is_some() { 1 } else { id.pass };
        for step in (first_pass..=id.pass).filter_map(|pass| run.steps.get(&id.with_pass(pass))) {
            conversation.add_step(step, &run.team, &binding.model);
        }
        conversation.say(&mail_text(&run.team, &conversation.mail));
        conversation.say(&conversation.correction.clone().unwrap_or_default());
        if let Some((step, tools)) = run.steps.get(id).zip(spec.work.tools()) {
            let turns = step.attempts.iter().filter(|attempt| attempt.tool_calls().is_some()).count();
            conversation.tools = step.start.as_ref().and_then(|start| start.tools);
            conversation.settings.must_answer = turns + 1 >= tools.turns_max as usize;
        }
        let has_other_turns = member.is_some() || spec.work.tools().is_some_and(|tools| tools.turns_max > 2);
        conversation.settings.caching.is_conversation =
            has_other_turns && spec.may_cache && binding.abilities.cache_marks.is_some();
        if conversation.settings.must_answer {
            conversation.say(LAST_TURN);
        }
        conversation
    }

    fn say(&mut self, words: &str) {
        if !words.is_empty() {
            self.entries.push(ConversationEntry::Words(words.to_owned()));
        }
    }

    fn add_step(&mut self, step: &StepState, team: &Team, reader: &ModelRef) {
        let was_dropped_unasked = step.outcome.is_some() && step.attempts.is_empty();
        let Some(start) = step.start.as_ref().filter(|_| !was_dropped_unasked) else { return };
        self.entries.push(ConversationEntry::Projection(start.stored_projection()));
        self.entries.extend((!start.images.is_empty()).then(|| ConversationEntry::Images(start.images.to_vec())));
        for (index, attempt) in step.attempts.iter().enumerate() {
            let Attempt::Call(call) = attempt else { continue };
            self.say(&mail_text(team, &call.start.mail));
            // A rejected reply is left out.
            let is_kept = |end: &&CallEnd| matches!(end.verdict, Verdict::Accepted(_) | Verdict::WantsTools { .. });
            let Some(end) = call.end.as_deref().filter(is_kept) else { continue };
            self.say(call.start.correction.as_deref().unwrap_or_default());
            // Reasoning goes back only to the model that wrote it, since it may be signed.
            let is_own = call.start.model == *reader;
            self.entries.push(ConversationEntry::Reply(PastReply {
                text: end.reply,
                reasoning: end.reasoning.filter(|_| is_own),
                tool_calls: attempt.tool_calls(),
                results: step.uses_of(index).map(|used| used.end).collect(),
                is_own,
            }));
        }
        if let Some(failure) = step.outcome.as_ref().and_then(Outcome::failure) {
            self.entries.push(ConversationEntry::Unanswered(failure.code));
        }
    }

    /// Reads its texts.
    pub fn request<A: ReadArtifacts>(&self, artifacts: &A) -> Result<Request, A::Error> {
        let mut request = self.settings.clone();
        request.messages.reserve_exact(self.entries.len());
        let mut call_ids = HashSet::new();
        for entry in &self.entries {
            let messages = &mut request.messages;
            match entry {
                ConversationEntry::Projection(stored) => {
                    messages.push(Message::new(Role::User, artifacts.joined_text(stored)?))
                }
                ConversationEntry::Images(images) => {
                    if let Some(projection) = messages.last_mut() {
                        projection.images =
                            images.iter().map(|image| artifacts.image(*image)).collect::<Result<_, _>>()?;
                    }
                }
                ConversationEntry::Words(words) => match messages.last_mut() {
                    Some(last) if last.role == Role::User => last.text.push_str(words),
                    _ => messages.push(Message::new(Role::User, words.trim_start())),
                },
                ConversationEntry::Reply(reply) => reply.add_to(messages, &mut call_ids, artifacts)?,
                ConversationEntry::Unanswered(code) => {
                    messages
                        .push(Message::new(Role::Assistant, format!("[This turn ended without an answer: {code}.]")));
                }
            }
        }
        if let Some(tools) = self.tools {
            request.tools =
                artifacts.json::<Vec<OfferedTool>>(tools)?.into_iter().map(|offered| offered.tool).collect();
        }
        Ok(request)
    }
}

impl PastReply {
    fn add_to<A: ReadArtifacts>(
        &self,
        messages: &mut Vec<Message>,
        call_ids: &mut HashSet<String>,
        artifacts: &A,
    ) -> Result<(), A::Error> {
        let text = |digest: Option<Digest>| digest.map_or(Ok(String::new()), |digest| artifacts.text(digest));
        let mut reply = Message::new(Role::Assistant, text(self.text)?);
        reply.reasoning = text(self.reasoning)?;
        if let Some(digest) = self.tool_calls {
            let asked: ToolCalls = artifacts.json(digest)?;
            reply.tool_calls = asked.calls;
            if self.is_own {
                reply.reasoning_blocks = asked.reasoning_blocks;
                reply.verbatim = asked.verbatim;
            }
        }
        let mut results = Vec::new();
        for (index, call) in reply.tool_calls.iter_mut().enumerate() {
            // Another vendor's ids may be in a form that this one refuses.
            if !self.is_own || !call_ids.insert(call.id.clone()) {
                call.id = format!("call_{}_{index}", messages.len());
            }
            results.push(tool_result(call, self.results.get(index).copied().flatten(), artifacts)?);
        }
        messages.push(reply);
        messages.extend(results);
        Ok(())
    }
}

fn tool_result<A: ReadArtifacts>(call: &ToolCall, end: Option<ToolEnd>, artifacts: &A) -> Result<Message, A::Error> {
    let mut message = Message::new(Role::Tool, "The turn ended before this had a result.");
    message.tool_call_id = Some(call.id.clone());
    message.is_error = end.is_none_or(|end| end.is_error);
    let Some(ToolEnd { result, .. }) = end else { return Ok(message) };
    message.text = artifacts.text(result)?;
    if message.text.len() > RESULT_BYTES_MAX {
        message.text.truncate(message.text.floor_char_boundary(RESULT_BYTES_MAX));
        let shown = message.text.chars().count();
        message.text +=
            &format!("\n[Cut here. If you have read_artifact, the rest is `{result}` from offset {shown}.]");
    }
    Ok(message)
}

fn mail_text(team: &Team, sequences: &[u32]) -> String {
    let mut text = String::new();
    for mail in sequences.iter().filter_map(|sequence| team.mail.get(sequence.checked_sub(1)? as usize)) {
        frame(&mut text, &format!("message from {}", mail.from), "", &mail.text);
    }
    text
}

/// No tokeniser makes more tokens of the request than this. An image counts for what its vendor may charge, whatever its size.
pub fn request_bytes(request: &Request, binding: &Binding) -> u64 {
    let images = || request.messages.iter().flat_map(|message| &message.images);
    let image_tokens =
        images().count() as u64 * (u64::from(binding.image_tokens_max().unwrap_or(0)) + IMAGE_NAME_BYTES);
    let is_plain = request.tools.is_empty() && request.messages.len() == 1;
    let framed = || {
        let image_bytes: usize = images().map(|image| image.base64.len()).sum();
        serde_json::to_vec(request).map_or(usize::MAX, |json| json.len() + TOOLS_OVERHEAD_BYTES - image_bytes)
    };
    image_tokens.saturating_add((if is_plain { request.texts().map(str::len).sum() } else { framed() }) as u64)
}
