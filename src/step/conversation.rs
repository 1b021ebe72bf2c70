//! The request for a step's next call, rebuilt from the ledger every time so that a resume sends the same.

use std::collections::HashSet;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::run::{Call, Mail, StepState, ToolUse, Verdict};
use atlas_provider_sdk::{Message, Reply, Request, Role, Thinking, ThinkingKind, ToolCall};
use serde::{Deserialize, Serialize};

use super::tools::Offered;
use super::{Step, projection};
use crate::store::{Artifacts, Stored};

/// The most of one tool's result that a model is shown.
const RESULT_BYTES_MAX: usize = 96 * 1024;
/// What vendors add to explain tools to a model, and round each message.
const TOOLS_OVERHEAD_BYTES: usize = 1024;
const LAST_TURN: &str = "\n\nYou can call no more tools. Give your answer now.";

/// What a reply that calls tools holds besides its text and reasoning.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub calls: Vec<ToolCall>,
    reasoning_blocks: Vec<serde_json::Value>,
}

impl Wanted {
    /// `turn` tells its calls from earlier ones, for servers that give them no id.
    pub fn of(reply: &Reply, turn: usize) -> Self {
        let mut calls = reply.tool_calls.clone();
        for (index, call) in calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("call_{turn}_{index}");
        }
        Self { calls, reasoning_blocks: reply.reasoning_blocks.clone() }
    }
}

/// No tokeniser makes more tokens of the request than this.
pub fn request_bytes(request: &Request) -> u64 {
    let is_plain = request.tools.is_empty() && request.messages.len() == 1;
    let framed = || serde_json::to_vec(request).map_or(usize::MAX, |json| json.len() + TOOLS_OVERHEAD_BYTES);
    (if is_plain { request.texts().map(str::len).sum() } else { framed() }) as u64
}

struct Transcript<'a> {
    artifacts: Artifacts,
    /// Who is about to read it.
    model: &'a ModelRef,
    /// The messages that are addressed to it.
    mail: Vec<Mail>,
    messages: Vec<Message>,
    call_ids: HashSet<String>,
}

impl Step {
    /// Also returns the team's messages that the request is the first to carry. This blocks.
    pub(super) fn request(&self, binding: &Binding, correction: Option<&str>) -> Stored<(Request, Vec<u32>)> {
        let (node, journal) = (&self.spec.node, &self.context.journal);
        let (steps, unread, mail) = journal.with_state(|state| {
            let member = state.team.members.get(&self.id.node);
            // A teammate remembers its earlier turns.
            let passes = member.map_or(self.id.pass, |_| 1)..=self.id.pass;
            let steps: Vec<StepState> =
                passes.filter_map(|pass| state.steps.get(&self.id.with_pass(pass)).cloned()).collect();
            let mail = state.team.mail.iter().filter(|mail| mail.to == self.id.node).cloned().collect();
            (steps, member.map(|member| member.unread.clone()).unwrap_or_default(), mail)
        });
        let mut transcript = Transcript {
            artifacts: journal.folder.artifacts(),
            model: &binding.model,
            mail,
            messages: Vec::new(),
            call_ids: HashSet::new(),
        };
        steps.iter().try_for_each(|step| transcript.add_step(step))?;
        transcript.add_mail(&unread);
        transcript.say(correction.unwrap_or_default());

        let mut request = Request::default();
        if let Some((step, tools)) = steps.last().and_then(|step| Some((step, step.start.as_ref()?.tools?))) {
            request.tools = transcript
                .artifacts
                .read_json::<Vec<Offered>>(tools)?
                .into_iter()
                .map(|offered| offered.tool)
                .collect();
            request.must_answer = step.attempts.iter().filter(|attempt| attempt.tool_calls().is_some()).count() + 1
                >= node.turns() as usize;
            transcript.say(if request.must_answer { LAST_TURN } else { "" });
        }
        request.model.clone_from(&binding.model.model);
        request.system.clone_from(&node.system);
        request.messages = transcript.messages;
        request.max_output_tokens = self.spec.output_cap(binding);
        request.temperature = node.temperature;
        request.seed = node.seed;
        // A model that cannot think need not be told not to, and may refuse the field.
        request.thinking =
            node.thinking.filter(|level| *level != Thinking::Off || binding.thinking != ThinkingKind::None);
        request.thinking_kind = binding.thinking;
        request.output_schema.clone_from(&node.output_schema);
        Ok((request, unread))
    }
}

impl Transcript<'_> {
    fn say(&mut self, text: &str) {
        match self.messages.last_mut() {
            _ if text.is_empty() => {}
            Some(last) if last.role == Role::User => last.text.push_str(text),
            _ => self.messages.push(Message::new(Role::User, text.trim_start())),
        }
    }

    fn add_mail(&mut self, sequences: &[u32]) {
        let mut text = String::new();
        for mail in self.mail.iter().filter(|mail| sequences.contains(&mail.sequence)) {
            projection::frame(&mut text, &format!("message from {}", mail.from), "", &mail.text);
        }
        self.say(&text);
    }

    fn add_step(&mut self, step: &StepState) -> Stored<()> {
        let Some(start) = step.start.as_ref().filter(|_| step.outcome.is_none() || !step.attempts.is_empty()) else {
            return Ok(());
        };
        let projection = String::from_utf8_lossy(&self.artifacts.read_projection(start)?).into_owned();
        self.messages.push(Message::new(Role::User, projection));
        for (index, attempt) in step.attempts.iter().enumerate() {
            attempt.calls().iter().try_for_each(|call| self.add_call(call, step.uses_of(index)))?;
        }
        if let Some(failure) = step.outcome.as_ref().and_then(|outcome| outcome.failure()) {
            self.messages
                .push(Message::new(Role::Assistant, format!("[This turn ended without an answer: {}.]", failure.code)));
        }
        Ok(())
    }

    /// A rejected reply is left out. Reasoning goes back only to the model that wrote it, since it may be signed.
    fn add_call<'a>(&mut self, call: &Call, mut uses: impl Iterator<Item = &'a ToolUse>) -> Stored<()> {
        self.add_mail(&call.start.mail);
        let Some(end) =
            call.end.as_ref().filter(|end| matches!(end.verdict, Verdict::Accepted(_) | Verdict::WantsTools { .. }))
        else {
            return Ok(());
        };
        self.say(call.start.correction.as_deref().unwrap_or_default());
        let text = |digest: Option<_>| digest.map_or(Ok(String::new()), |digest| self.artifacts.read_text(digest));
        let (is_own, mut reply) = (call.start.model == *self.model, Message::new(Role::Assistant, text(end.reply)?));
        reply.reasoning = text(end.reasoning.filter(|_| is_own))?;
        if let Verdict::WantsTools { calls } = end.verdict {
            let wanted: Wanted = self.artifacts.read_json(calls)?;
            (reply.tool_calls, reply.reasoning_blocks) =
                (wanted.calls, if is_own { wanted.reasoning_blocks } else { Vec::new() });
        }
        // Another vendor's ids may be in a form that this one refuses.
        for (index, call) in reply.tool_calls.iter_mut().enumerate() {
            if !is_own || !self.call_ids.insert(call.id.clone()) {
                call.id = format!("call_{}_{index}", self.messages.len());
            }
        }
        let results = reply.tool_calls.iter().map(|call| self.result(call, uses.next())).collect::<Stored<Vec<_>>>()?;
        self.messages.extend([reply].into_iter().chain(results));
        Ok(())
    }

    fn result(&self, call: &ToolCall, used: Option<&ToolUse>) -> Stored<Message> {
        let mut message = Message::new(Role::Tool, "The turn ended before this had a result.");
        (message.tool_call_id, message.is_error) = (Some(call.id.clone()), true);
        if let Some(end) = used.and_then(|used| used.end) {
            (message.text, message.is_error) = (self.artifacts.read_text(end.result)?, end.is_error);
            if message.text.len() > RESULT_BYTES_MAX {
                message.text.truncate(message.text.floor_char_boundary(RESULT_BYTES_MAX));
                let shown = message.text.chars().count();
                message.text += &format!(
                    "\n[Cut here. If you have read_artifact, the rest is `{}` from offset {shown}.]",
                    end.result
                );
            }
        }
        Ok(message)
    }
}
