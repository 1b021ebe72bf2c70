//! Telling a team's members what to do.

use std::sync::Arc;
use std::time::Duration;

use atlas_core::digest::Digest;
use atlas_core::model::Binding;
use atlas_core::money::NanoUsd;
use atlas_core::problem::{Code, Path, Problem};
use atlas_core::run::{Command, Ending, Event, FailedCode, MAIN, Order, Receipt, RunId, RunState, Team};
use atlas_core::text::quote;
use atlas_core::workflow::{Guards, Node, Origin, Plan, PlanKind, Workflow, asked_node};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Seat, Watch};
use crate::config::Config;
use crate::service::binder::plan_for;
use crate::service::deliver::{expiry, not_taken};
use crate::service::prepare::{call_cap, chosen_model, lowest_cap};
use crate::service::start::MissingKeys;
use crate::service::supplies::Supplies;
use crate::service::{Error, Result, Service, TASK_BYTES_MAX, writer};
use crate::step;
use crate::store::Message;

const AT_WORK_MAX: u32 = 8;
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

fn order_of(seat: Option<&Seat>, target: String, command: Command) -> Order {
    let request_id = if let Some(Seat::Member { use_id, .. }) = seat {
        use_id.clone()
    } else {
        format!("{:016x}", fastrand::u64(..))
    };
    Order { request_id, by: seat.map_or(MAIN, Seat::id).to_owned(), target, command }
}

impl Service {
    /// With no seat, it starts a team under this cap.
    pub async fn spawn_agent(
        self: &Arc<Self>,
        seat: Option<Seat>,
        cap: Option<f64>,
        args: SpawnArgs,
    ) -> Result<Spawned> {
        if seat.is_some() && cap.is_some() {
            return Err(Error::argument(
                "a team has one budget, which is set when it starts",
                "Leave max_cost_usd out, or team_id.",
            ));
        }
        let state = match &seat {
            Some(seat) => Some(Watch::open(seat).await?.reader.state),
            None => None,
        };
        let (message, caller) = (checked(args.message.clone(), TASK_BYTES_MAX)?, seat.clone());
        let (plan, node) =
            self.blocking(move |service| service.plan_member(caller.as_ref().zip(state.as_ref()), cap, args)).await?;
        step::offer(&Supplies::new(self, None), &node.tools).await.map_err(|failure| {
            Error::new(
                if failure.code == FailedCode::UnknownTool { Code::UnknownTool } else { Code::ToolUnavailable },
                failure.reason,
                failure.code.repair(),
            )
        })?;
        let agent_id = node.id.clone();
        let order = order_of(seat.as_ref(), agent_id.clone(), Command::Spawn { node: node.into(), message });
        let team_id = match seat {
            Some(seat) => self.give(&seat, order).await.map(|_| seat.folder().id.clone())?,
            None => self.start_team(plan, order).await?,
        };
        Ok(Spawned { team_id, agent_id, turn: 1 })
    }

    /// The team's plan and the new member's node, if its models can be called.
    fn plan_member(&self, team: Option<(&Seat, &RunState)>, cap: Option<f64>, args: SpawnArgs) -> Result<(Plan, Node)> {
        let (config, name) = (Config::load(&self.home)?, args.task_name.trim());
        if !(1..=64).contains(&name.len())
            || !name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'))
            || [MAIN, "parent"].contains(&name)
        {
            return Err(Error::argument(
                format!("{} cannot be a task_name", quote(name)),
                "Use 1 to 64 of a-z, 0-9 and `_`, other than `main` and `parent`.",
            ));
        }
        let plan = match team {
            Some((seat, state)) => seat.folder().plan(state)?,
            None => {
                let guards = Guards { max_parallelism: Some(AT_WORK_MAX), ..Guards::default() };
                let origin = Origin { source: Digest::of(""), max_cost_nanousd: call_cap(cap)?, ..Origin::default() };
                let plan = Plan {
                    kind: PlanKind::Team,
                    workflow: Workflow { name: format!("team of {name}"), guards, ..Workflow::default() },
                    origin,
                    ..Plan::default()
                };
                Plan { cap: lowest_cap(&config, &plan), ..plan }
            }
        };
        let parent = team.map_or(MAIN, |(seat, _)| seat.id());
        let (id, inherited) = (Team::child_id(parent, name), plan.node(parent).and_then(|node| node.model.clone()));
        let mut fields = json!({
            "model": chosen_model(&args.model, &config)?.or(inherited).or(config.settings.default_model.clone()),
            "system": format!("You are the agent `{id}` in a team, and `{parent}` gives you your tasks. Your last reply in a turn is its result."),
            "tools": args.tools.filter(|tools| !tools.is_empty()),
            "fallback": args.fallback,
            "max_output_tokens": args.max_output_tokens,
            "max_turns": args.max_turns,
        });
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        let node = asked_node(&id, &fields, true)?;
        let (alone, mut faults) = plan_for(&plan, &plan.models, &config, node.clone());
        // Its first call would end the whole team.
        let room = plan.cap.map(|cap| cap.nanousd.0.saturating_sub(team.map_or(0, |(_, state)| state.totals.known.0)));
        let least = |binding: &Binding| {
            Some(step::reservation(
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
        if faults.is_empty() { Ok((plan, node)) } else { Err(Error::of_problems(faults)) }
    }

    async fn start_team(self: &Arc<Self>, plan: Plan, first: Order) -> Result<RunId> {
        let (service, _not_while_stopping) = (self.clone(), self.starting.lock().await);
        let start = move || {
            let journal = service.create_journal(&plan, [Vec::new()].iter())?;
            journal.append(Event::TeamOrdered(first.into()))?;
            tokio::runtime::Handle::current().block_on(journal.commit())?;
            Ok(service.launch(service.go_on(journal, MissingKeys::StopTheirSteps)?))
        };
        crate::store::blocking(start).await
    }

    /// Returns once the order is on disk.
    async fn give(self: &Arc<Self>, seat: &Seat, order: Order) -> Result<Receipt> {
        let message = Message::Order { order: order.clone().into(), expires: expiry() };
        let Seat::Member { step, .. } = seat else {
            return self.deliver(seat.folder().clone(), message, move |state| receipt(state, &order)).await;
        };
        let journal = &step.context.journal;
        writer::accept(journal, message)?;
        step.context.decided.notify_one();
        journal.commit().await?;
        journal.with_state(|state| receipt(state, &order))?.ok_or_else(not_taken)
    }

    async fn command(self: &Arc<Self>, seat: &Seat, target: &str, command: Command) -> Result<(String, u32, Watch)> {
        let watch = Watch::open(seat).await?;
        let target = watch.state().team.resolve(seat.id(), target)?;
        let Receipt(number) = self.give(seat, order_of(Some(seat), target.clone(), command)).await?;
        Ok((target, number, watch))
    }

    pub async fn send_message(self: &Arc<Self>, seat: Seat, args: MessageArgs) -> Result<Sent> {
        let (agent_id, sequence, _) = self
            .command(&seat, &args.target, Command::Send { message: checked(args.message, MESSAGE_BYTES_MAX)? })
            .await?;
        Ok(Sent { agent_id, sequence })
    }

    pub async fn followup_task(self: &Arc<Self>, seat: Seat, args: MessageArgs) -> Result<FollowedUp> {
        let (agent_id, turn, _) = self
            .command(&seat, &args.target, Command::FollowUp { message: checked(args.message, TASK_BYTES_MAX)? })
            .await?;
        Ok(FollowedUp { agent_id, turn })
    }

    pub async fn interrupt_agent(self: &Arc<Self>, seat: Seat, args: TargetArgs) -> Result<Interrupted> {
        let (agent_id, turn, watch) = self.command(&seat, &args.target, Command::Interrupt).await?;
        let has_stopped =
            |state: &RunState| state.team.members.get(&agent_id).is_some_and(|member| member.turns_ended >= turn);
        let stopped = has_stopped(watch.until(&seat, STOP_WAIT, |watch| has_stopped(watch.state())).await?.state());
        Ok(Interrupted { agent_id, accepted: true, turn, stopped })
    }

    pub async fn close_agent(self: &Arc<Self>, seat: Seat, args: TargetArgs) -> Result<Closed> {
        let (agent_id, _, watch) = self.command(&seat, &args.target, Command::Close).await?;
        let is_released =
            |state: &RunState| state.team.subtree(&agent_id).all(|member| member.is_closed && member.due().is_none());
        let resources_released =
            is_released(watch.until(&seat, STOP_WAIT, |watch| is_released(watch.state())).await?.state());
        Ok(Closed { agent_id, accepted: true, resources_released })
    }
}
