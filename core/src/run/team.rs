//! A team's part of a run's state: who is in it, what each was told, and who may tell whom.

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StepId;
use crate::problem::Code;
use crate::text::{self, quote};
use crate::workflow::{Node, holds};

/// The root: whoever calls from outside.
pub const MAIN: &str = "main";
const DEPTH_MAX: usize = 3;
const MEMBERS_MAX: usize = 64;
const FOLLOW_UPS_MAX: usize = 4;
const UNREAD_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    /// An order that is given again under the same id is carried out once.
    pub request_id: String,
    /// The engine fills this in. No argument does.
    pub by: String,
    /// A member's id, which is its parent's, a dot and its own name.
    pub target: String,
    #[serde(flatten)]
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    Spawn { node: Box<Node>, message: String },
    Send { message: String },
    FollowUp { message: String },
    Interrupt,
    Close,
}

#[derive(Clone, Debug, Default)]
pub struct Team {
    pub members: IndexMap<String, Member>,
    /// The first has the sequence number 1.
    pub mail: Vec<Mail>,
    pub receipts: HashMap<String, Receipt>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub node: Node,
    pub parent: String,
    /// What each turn is asked. The first is turn 1.
    pub tasks: Vec<String>,
    /// Turns end in order.
    pub turns_ended: u32,
    /// The turns up to this one have been told to stop.
    pub stopped_through: u32,
    pub is_closed: bool,
    /// Messages that no model call has carried yet.
    pub unread: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Mail {
    pub sequence: u32,
    pub from: String,
    pub to: String,
    pub text: String,
    pub ts: String,
}

/// The turn that an order made or stopped, or its message's sequence number.
#[derive(Clone, Copy, Debug)]
pub struct Receipt(pub u32);

#[derive(Debug)]
pub struct Denial {
    pub code: Code,
    pub reason: String,
    pub next: String,
}

fn deny<T>(code: Code, reason: String, next: impl Into<String>) -> Result<T, Denial> {
    Err(Denial { code, reason, next: next.into() })
}

fn is_below(id: &str, ancestor: &str) -> bool {
    id != MAIN && (ancestor == MAIN || id.strip_prefix(ancestor).is_some_and(|rest| rest.starts_with('.')))
}

impl Member {
    pub fn last_turn(&self) -> u32 {
        self.tasks.len() as u32
    }

    /// The first turn that has not ended.
    pub fn due(&self) -> Option<StepId> {
        (self.turns_ended < self.last_turn()).then(|| StepId::new(None, &self.node.id, self.turns_ended + 1))
    }
}

impl Team {
    pub fn child_id(parent: &str, name: &str) -> String {
        if parent == MAIN { name.to_owned() } else { format!("{parent}.{name}") }
    }

    /// The id that `by` means by a name: `main`, `parent`, an id, or the own name of its child or sibling.
    pub fn resolve(&self, by: &str, name: &str) -> Result<String, Denial> {
        let name = name.trim();
        let parent = self.members.get(by).map_or(MAIN, |member| &member.parent);
        let candidates = [Self::child_id(by, name), name.to_owned(), Self::child_id(parent, name)];
        match (name, candidates.into_iter().find(|id| self.members.contains_key(id))) {
            (MAIN, _) => Ok(MAIN.to_owned()),
            ("parent", _) => Ok(parent.to_owned()),
            (_, Some(id)) => Ok(id),
            (_, None) => deny(
                Code::AgentNotFound,
                format!("the team has no agent {}", quote(name)),
                text::suggest(name, self.members.keys()),
            ),
        }
    }

    /// `id`, and all below it.
    pub fn subtree<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Member> {
        self.members.values().filter(move |member| member.node.id == id || is_below(&member.node.id, id))
    }

    pub fn check(&self, Order { by, target, command, .. }: &Order) -> Result<(), Denial> {
        let caller = self.members.get(by);
        let member = self.members.get(target);
        if caller.is_some_and(|caller| caller.is_closed) {
            return deny(Code::AgentClosed, format!("`{by}` is closed"), "Stop.");
        }
        match (command, member) {
            (Command::Spawn { .. }, Some(_)) => deny(
                Code::AgentExists,
                format!("the team already has `{target}`"),
                "Choose another task_name, or give it a followup_task.",
            ),
            (Command::Spawn { .. }, None) if target.split('.').count() > DEPTH_MAX => {
                deny(Code::TeamLimit, format!("a team is at most {DEPTH_MAX} deep"), "Do the work yourself.")
            }
            (Command::Spawn { .. }, None) if self.members.len() >= MEMBERS_MAX => deny(
                Code::TeamLimit,
                format!("a team has at most {MEMBERS_MAX} agents in its life"),
                "Give an idle one a followup_task.",
            ),
            (Command::Spawn { node, .. }, None) => match caller.and_then(|caller| {
                Some((node.tools.iter().find(|tool| !holds(&caller.node.tools, tool))?, &caller.node.tools))
            }) {
                Some((tool, own)) => deny(
                    Code::NotAllowed,
                    format!("`{by}` does not have {}, so it cannot give it", quote(tool)),
                    format!("Give only: {}.", text::list(own)),
                ),
                None => Ok(()),
            },
            (Command::FollowUp { .. } | Command::Interrupt | Command::Close, _) if !is_below(target, by) => deny(
                Code::NotAllowed,
                format!("`{target}` is not a descendant of `{by}`, so `{by}` cannot control it"),
                "Ask it with send_message.",
            ),
            (Command::Send { .. } | Command::FollowUp { .. }, Some(member)) if member.is_closed => {
                deny(Code::AgentClosed, format!("`{target}` is closed"), "Spawn another agent.")
            }
            (Command::Send { .. }, _) if by == target => {
                deny(Code::InvalidArgument, format!("`{by}` is the sender"), "Name another agent.")
            }
            (Command::Send { .. }, Some(member)) if member.unread.len() >= UNREAD_MAX => deny(
                Code::TeamLimit,
                format!("`{target}` has {UNREAD_MAX} unread messages"),
                "It reads them in its next turn.",
            ),
            (Command::FollowUp { .. }, Some(member))
                if member.tasks.len() - member.turns_ended.max(member.stopped_through) as usize > FOLLOW_UPS_MAX =>
            {
                deny(
                    Code::TeamLimit,
                    format!("`{target}` has {FOLLOW_UPS_MAX} follow-ups queued"),
                    "Wait for it with wait_agent.",
                )
            }
            _ => Ok(()),
        }
    }

    pub(super) fn apply(&mut self, at: Timestamp, order: Order) -> Result<(), &'static str> {
        let Order { request_id, by, target, command } = order;
        let unknown = "the team has no such agent";
        let number = match command {
            Command::Spawn { .. } if self.members.contains_key(&target) => return Err("an agent is spawned twice"),
            Command::Interrupt | Command::Close if !self.members.contains_key(&target) => return Err(unknown),
            Command::Spawn { node, message } => {
                let member = Member {
                    node: *node,
                    parent: by,
                    tasks: vec![message],
                    turns_ended: 0,
                    stopped_through: 0,
                    is_closed: false,
                    unread: Vec::new(),
                };
                self.members.insert(target, member);
                1
            }
            Command::Send { message } => {
                let sequence = self.mail.len() as u32 + 1;
                if let Some(member) = self.members.get_mut(&target) {
                    member.unread.push(sequence);
                }
                self.mail.push(Mail { sequence, from: by, to: target, text: message, ts: at.to_string() });
                sequence
            }
            Command::FollowUp { message } => {
                let member = self.members.get_mut(&target).ok_or(unknown)?;
                member.tasks.push(message);
                member.last_turn()
            }
            Command::Interrupt | Command::Close => {
                let closes = command == Command::Close;
                for (_, member) in
                    self.members.iter_mut().filter(|(id, _)| **id == target || (closes && is_below(id, &target)))
                {
                    (member.stopped_through, member.is_closed) = (member.last_turn(), member.is_closed || closes);
                }
                self.members.get(&target).ok_or(unknown)?.last_turn()
            }
        };
        self.receipts.insert(request_id, Receipt(number));
        Ok(())
    }
}
