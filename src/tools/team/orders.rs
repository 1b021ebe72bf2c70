//! Telling a team's members what to do.

use std::time::Duration;

use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::{Command, Denial, Ending, FailedCode, MAIN, Order, Receipt, RunId, RunState, Team};
use atlas_core::step::budget::reservation;
use atlas_core::text::quote;
use atlas_core::workflow::{Node, Plan, asked_node};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Caller, Teams};
use crate::blocking::{OffThread, blocking};
use crate::config::Config;
use crate::engine::{Follower, NewRun, new_request_id};
use crate::error::{Error, Result};
use crate::planner::{TASK_BYTES_MAX, chosen_model, plan_for};
use crate::store::Letter;
use crate::tools::servers::ToolServers;

const MESSAGE_BYTES_MAX: usize = 16 * 1024;
/// How long an interrupt or a close waits to see the turns stop.
const STOP_WAIT: Duration = Duration::from_secs(2);

#[derive(Deserialize, JsonSchema)]
pub struct SpawnArgs {
    /// The agent's name: 1 to 64 of a-z, 0-9 and `_`.
    task_name: String,
    /// Its first task, with all that it needs to know.
    message: String,
    /// `Provider:model`. Default: its parent's, or the owner's default_model.
    model: Option<String>,
    /// From kb_search, kb_get_source, kb_list_collections, web_search, read_artifact, `<server>__<tool>`, and `team` (all the team tools) or any of those by name. At most its parent's. Default: none.
    tools: Option<Vec<String>>,
    /// Models to try in order if `model` fails.
    fallback: Option<Vec<String>>,
    /// The most that one reply may hold.
    max_output_tokens: Option<u32>,
    /// With tools: the most model calls in one turn.
    max_turns: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub struct MessageArgs {
    /// An agent_id, or `parent` or `main`.
    target: String,
    /// The text. A send_message holds up to 16 KiB.
    message: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct TargetArgs {
    /// An agent_id.
    target: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Spawned {
    pub team_id: RunId,
    pub agent_id: String,
    pub turn: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Sent {
    pub agent_id: String,
    /// Its place in read_messages.
    pub sequence: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct FollowedUp {
    pub agent_id: String,
    /// It is accepted, and may not have begun.
    pub turn: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Interrupted {
    pub agent_id: String,
    /// The request is in the ledger.
    pub accepted: bool,
    /// The last turn that it applies to.
    pub turn: u32,
    /// Those turns have ended.
    pub stopped: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Closed {
    pub agent_id: String,
    /// The request is in the ledger.
    pub accepted: bool,
    /// Neither it nor any agent below it has a call in flight or money reserved.
    pub resources_released: bool,
}

fn checked(message: String, bytes_max: usize) -> Result<String> {
    match message.len() {
        _ if message.trim().is_empty() => {
            Err(Error::argument("the message is empty", "Say what the agent should know or do."))
        }
        bytes if bytes > bytes_max => Err(Error::new(
            Code::TooLarge,
            format!("the message is over {} KiB", bytes_max / 1024),
            "Shorten it, or put the text in the knowledge base.",
        )),
        _ => Ok(message),
    }
}

/// `None` while the order may yet be taken.
fn receipt(state: &RunState, order: &Order) -> Result<Option<Receipt>> {
    let why = match (state.team.receipts.get(&order.request_id), &state.ending) {
        (Some(receipt), _) => return Ok(Some(*receipt)),
        (None, Some(Ending::Done { .. })) if order.command == Command::Close => return Ok(Some(Receipt(0))),
        _ if state.is_going() => return Ok(state.team.check(order).map(|()| None)?),
        (_, Some(Ending::Done { .. })) => "all its agents are closed".to_owned(),
        _ => state
            .fatal_failure()
            .map_or("it was cancelled".to_owned(), |(_, failure)| format!("{}: {}", failure.code, failure.reason)),
    };
    Err(Error::new(
        Code::AlreadyFinished,
        format!("the team has ended: {why}"),
        "wait_agent still gives its results. Start a new team with spawn_agent and no team_id.",
    ))
}

fn order_of(caller: Option<&Caller>, target: String, command: Command) -> Order {
    let request_id = caller.and_then(|caller| caller.use_id.clone()).unwrap_or_else(new_request_id);
    Order { request_id, by: caller.map_or(MAIN, |caller| &caller.id).to_owned(), target, command }
}

impl Teams {
    /// With no caller, it starts a team under this cap.
    pub async fn spawn_agent(&self, caller: Option<Caller>, cap: Option<f64>, args: SpawnArgs) -> Result<Spawned> {
        if caller.is_some() && cap.is_some() {
            return Err(Error::argument(
                "a team has one budget, which is set when it starts",
                "Leave max_cost_usd out, or team_id.",
            ));
        }
        let message = checked(args.message.clone(), TASK_BYTES_MAX)?;
        let name = checked_name(&args.task_name)?;
        let mut new_team = None;
        let (plan, spent) = match &caller {
            Some(caller) => {
                let team = self.follow(caller).await?;
                blocking(move || {
                    team.with_state(|state| team.folder.plan(state).map(|plan| (plan, state.totals.known)))
                })
                .await?
            }
            None => {
                let prepared = self.planner.blocking(move |planner| planner.prepare_team(&name, cap)).await?;
                (new_team.insert(prepared).plan().clone(), NanoUsd::ZERO)
            }
        };
        let parent = caller.as_ref().map_or(MAIN, |caller| &caller.id).to_owned();
        let node = self
            .planner
            .blocking(move |planner| member_node(&Config::load(&planner.home)?, &plan, spent, &parent, args))
            .await?;
        ToolServers::new(self.planner.home.clone()).check(&node.tools).await.map_err(|failure| {
            Error::new(
                if failure.code == FailedCode::UnknownTool { Code::UnknownTool } else { Code::ToolUnavailable },
                failure.reason,
                failure.code.repair(),
            )
        })?;
        let agent_id = node.id.clone();
        let order = order_of(caller.as_ref(), agent_id.clone(), Command::Spawn { node: node.into(), message });
        let team_id = match (caller, new_team) {
            (Some(caller), _) => self.give(&caller, order).await.map(|_| caller.folder.id)?,
            (None, prepared) => {
                let run = prepared.ok_or_else(|| Error::internal("a new team has no plan"))?.into_run();
                self.engine.start(NewRun { first_order: Some(order), ..run }).await?.run_id
            }
        };
        Ok(Spawned { team_id, agent_id, turn: 1 })
    }

    /// Returns once the order is on disk.
    async fn give(&self, caller: &Caller, order: Order) -> Result<Receipt> {
        let letter = Letter::Order { order: order.clone().into(), expires: self.engine.expiry() };
        let find_receipt = move |state: &RunState| receipt(state, &order);
        match caller.use_id {
            Some(_) => self.engine.deliver_while_awaited(&caller.folder, letter, find_receipt).await,
            None => self.engine.deliver(&caller.folder, letter, find_receipt).await,
        }
    }

    async fn command(&self, caller: &Caller, target: &str, command: Command) -> Result<(String, u32, Follower)> {
        let follower = self.follow(caller).await?;
        let target = follower.with_state(|state| state.team.resolve(&caller.id, target))?;
        let Receipt(number) = self.give(caller, order_of(Some(caller), target.clone(), command)).await?;
        Ok((target, number, follower))
    }

    pub async fn send_message(&self, caller: Caller, args: MessageArgs) -> Result<Sent> {
        let (agent_id, sequence, _) = self
            .command(&caller, &args.target, Command::Send { message: checked(args.message, MESSAGE_BYTES_MAX)? })
            .await?;
        Ok(Sent { agent_id, sequence })
    }

    pub async fn followup_task(&self, caller: Caller, args: MessageArgs) -> Result<FollowedUp> {
        let (agent_id, turn, _) = self
            .command(&caller, &args.target, Command::FollowUp { message: checked(args.message, TASK_BYTES_MAX)? })
            .await?;
        Ok(FollowedUp { agent_id, turn })
    }

    pub async fn interrupt_agent(&self, caller: Caller, args: TargetArgs) -> Result<Interrupted> {
        let (agent_id, turn, mut follower) = self.command(&caller, &args.target, Command::Interrupt).await?;
        let has_stopped =
            |state: &RunState| state.team.members.get(&agent_id).is_some_and(|member| member.turns_ended >= turn);
        follower.until(STOP_WAIT, |state, _| has_stopped(state)).await?;
        let stopped = follower.with_state(has_stopped);
        Ok(Interrupted { agent_id, accepted: true, turn, stopped })
    }

    pub async fn close_agent(&self, caller: Caller, args: TargetArgs) -> Result<Closed> {
        let (agent_id, _, mut follower) = self.command(&caller, &args.target, Command::Close).await?;
        let is_released =
            |state: &RunState| state.team.subtree(&agent_id).all(|member| member.is_closed && member.due().is_none());
        follower.until(STOP_WAIT, |state, _| is_released(state)).await?;
        let resources_released = follower.with_state(is_released);
        Ok(Closed { agent_id, accepted: true, resources_released })
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        Self::new(denial.code, denial.reason, denial.next)
    }
}

fn checked_name(task_name: &str) -> Result<String> {
    let name = task_name.trim();
    let is_plain = (1..=64).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if is_plain && ![MAIN, "parent"].contains(&name) {
        return Ok(name.to_owned());
    }
    Err(Error::argument(
        format!("{} cannot be a task_name", quote(name)),
        "Use 1 to 64 of a-z, 0-9 and `_`, other than `main` and `parent`.",
    ))
}

/// A new member's node, if its models can be called.
fn member_node(config: &Config, plan: &Plan, spent: NanoUsd, parent: &str, args: SpawnArgs) -> Result<Node> {
    let id = Team::child_id(parent, args.task_name.trim());
    let inherited = plan.node(parent).and_then(|node| node.model.clone());
    let mut fields = json!({
        "model": chosen_model(&args.model, config)?.or(inherited).or(config.settings.default_model.clone()),
        "system": format!("You are the agent `{id}` in a team, and `{parent}` gives you your tasks. Your last reply in a turn is its result."),
        "tools": args.tools.filter(|tools| !tools.is_empty()),
        "fallback": args.fallback,
        "max_output_tokens": args.max_output_tokens,
        "max_turns": args.max_turns,
    });
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    let node = asked_node(&id, &fields, true)?;
    let (alone, mut faults) = plan_for(plan, &plan.models, config, node.clone());
    // Its first call would end the whole team.
    let room = plan.cap.map(|cap| cap.nanousd.0.saturating_sub(spent.0));
    let least = |binding: &Binding| {
        Some(reservation(
            &binding.price?,
            args.message.len() as u64,
            node.max_output_tokens.unwrap_or(binding.max_output_tokens),
        ))
    };
    if let Some((needed, room)) =
        alone.chain(&node).filter_map(least).max().zip(room.map(NanoUsd)).filter(|(needed, room)| needed > room)
    {
        let message = format!("a call of `{id}` must reserve {needed}, and the team has {room} left");
        faults.push(Problem::error(
            Code::TeamLimit,
            Path::default(),
            message,
            "Lower max_output_tokens, or choose a cheaper model.",
        ));
    }
    if faults.is_empty() { Ok(node) } else { Err(Error::of_problems(faults)) }
}
