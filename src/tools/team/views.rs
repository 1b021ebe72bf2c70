//! Seeing how a team stands.

use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::money::NanoUsd;
use atlas_core::problem::Code;
use atlas_core::run::{FailedCode, Mail, Member, Outcome, RunState, Status, StepId, Team, Totals};
use atlas_core::text::{non_blank, quote};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Teams};
use crate::blocking::{OffThread, blocking};
use crate::error::{Error, Result};
use crate::views::{RunTotals, awaiting, totals};

const WAIT_MS_DEFAULT: u64 = 30_000;
/// Within a tool call's own time limit.
const WAIT_MS_MAX: u64 = 100_000;
const RESULTS_CHARS_BUDGET: usize = 32_000;
const PAGE_AGENTS: usize = 32;
const PAGE_MESSAGES_DEFAULT: usize = 50;
const PAGE_MESSAGE_BYTES_MAX: usize = 48_000;

#[derive(Deserialize, JsonSchema)]
pub struct WaitArgs {
    /// The agent_ids to wait for, all of them.
    targets: Vec<String>,
    /// The turn to wait for, from spawn_agent or followup_task. Default: each one's newest.
    expected_turn: Option<u32>,
    /// How long to wait: default 30000, at most 100000. 0 only looks.
    timeout_ms: Option<u64>,
    /// The character of each result to start at. Use the last next_offset.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct AgentsArgs {
    /// The next_cursor of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct MailArgs {
    /// Only messages with a lower sequence.
    before: Option<u32>,
    /// Only messages with a higher sequence, starting with the oldest.
    after: Option<u32>,
    /// How many to return. Default 50.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Waited {
    /// Every one of those turns has ended.
    pub settled: bool,
    pub agents: Vec<Turn>,
    pub team_status: Status,
    /// The sequence of the team's newest message, or 0.
    pub last_message: usize,
    pub next: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Turn {
    pub agent_id: String,
    /// Of this turn.
    pub status: AgentStatus,
    pub turn: u32,
    pub result: Option<String>,
    /// Present if `result` is only a part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
    /// The model that answered.
    pub model: Option<ModelRef>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentStatus {
    Pending,
    Running,
    Stopping,
    Completed,
    Failed,
    Interrupted,
    Closed,
}

#[derive(Serialize, JsonSchema)]
pub struct AgentList {
    pub agents: Vec<Agent>,
    pub next_cursor: Option<String>,
    pub team_status: Status,
    pub totals: RunTotals,
}

#[derive(Serialize, JsonSchema)]
pub struct Agent {
    pub agent_id: String,
    pub parent: String,
    pub status: AgentStatus,
    /// The one that is going, or else the last.
    pub turn: u32,
    pub queued_followups: u32,
    pub unread_messages: usize,
    pub model: Option<ModelRef>,
    pub tools: Vec<String>,
    pub cost_usd: Option<f64>,
    /// It is closed, and its last turn has ended.
    pub resources_released: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct MailPage {
    /// Oldest first.
    pub messages: Vec<Mail>,
    pub total: usize,
    pub has_more_before: bool,
    pub has_more_after: bool,
}

fn status_of(state: &RunState, member: &Member, turn: u32) -> AgentStatus {
    let step = state.steps.get(&StepId::new(None, &member.node.id, turn));
    match step.and_then(|step| step.outcome.as_ref()).map(Outcome::failure) {
        Some(None) => AgentStatus::Completed,
        Some(Some(failure)) if failure.code != FailedCode::Interrupted => AgentStatus::Failed,
        Some(Some(_)) => AgentStatus::Interrupted,
        None if state.ending.is_some() => AgentStatus::Interrupted,
        None if turn <= member.stopped_through => AgentStatus::Stopping,
        None if step.is_some() => AgentStatus::Running,
        None => AgentStatus::Pending,
    }
}

/// What to do after a wait for these turns.
fn advice(state: &RunState, turns: &[(String, u32)], is_settled: bool, has_mail: bool) -> String {
    if let Some((_, failure)) = state.fatal_failure() {
        let remedy = if failure.is_mended_in_place() {
            " atlas_resume_run takes the team up again, with its team_id as run_id, retry_failed and a higher max_cost_usd."
        } else {
            ""
        };
        return format!("The team has ended with {}: {}.{remedy}", failure.code, failure.reason);
    }
    let failure_of =
        |(id, turn): &(String, u32)| state.steps.get(&StepId::new(None, id, *turn))?.outcome.as_ref()?.failure();
    let mendable = turns.iter().filter_map(failure_of).find(|failure| failure.is_mended_in_place());
    match (mendable, state.waiting(jiff::Timestamp::now()).next()) {
        (Some(failure), _) if is_settled => {
            format!("{}, then give the agent that failed a followup_task.", failure.repair())
        }
        _ if is_settled => "Give more work with followup_task, or end an agent with close_agent.".to_owned(),
        _ if has_mail => "A message has come for you; read_messages has it. Then wait again.".to_owned(),
        (_, Some(awaited)) => {
            format!("The team is waiting for {}, and goes on by itself. Call wait_agent again.", awaiting(awaited))
        }
        (_, None) => "Call wait_agent again.".to_owned(),
    }
}

impl Teams {
    pub async fn wait_agent(&self, caller: Caller, args: WaitArgs) -> Result<Waited> {
        let mut follower = self.follow(&caller).await?;
        let wanted = follower.with_state(|state| awaited_turns(&state.team, &caller, &args))?;
        let is_settled = |state: &RunState| {
            state.ending.is_some() || wanted.iter().all(|(id, turn)| state.team.members[id].turns_ended >= *turn)
        };
        if follower.status() == Status::Interrupted && !follower.with_state(is_settled) {
            let folder = caller.folder.clone();
            match self.engine.blocking(move |engine| engine.resume(&folder)).await {
                Err(error) if !matches!(error.0.code, Code::RunBusy | Code::NotResumable) => return Err(error),
                _ => {}
            }
        }
        // Mail ends a wait, since its sender may need an answer. For `main`, that is mail which comes meanwhile.
        let known = follower.with_state(|state| state.team.mail.len());
        let has_mail = |state: &RunState| {
            let is_new_for_main = || state.team.mail[known..].iter().any(|mail| mail.to == caller.id);
            state.team.members.get(&caller.id).map_or_else(is_new_for_main, |member| !member.unread.is_empty())
        };
        let time = Duration::from_millis(args.timeout_ms.unwrap_or(WAIT_MS_DEFAULT).min(WAIT_MS_MAX));
        follower
            .until(time, |state, status| is_settled(state) || has_mail(state) || status == Status::Interrupted)
            .await?;
        let settled = follower.with_state(is_settled);
        let next = follower.with_state(|state| advice(state, &wanted, settled, has_mail(state)));
        let artifacts = caller.folder.artifacts();
        let team_status = follower.status();
        let report = move |state: &RunState| {
            let offset = args.offset.unwrap_or(0);
            let share = RESULTS_CHARS_BUDGET / wanted.len();
            let turns = wanted.into_iter().map(|(agent_id, turn)| {
                let outcome =
                    state.steps.get(&StepId::new(None, &agent_id, turn)).and_then(|step| step.outcome.as_ref());
                let result = if let Some(Outcome::Succeeded(result)) = outcome { Some(result) } else { None };
                let text = result.map(|result| artifacts.read_text(result.accepted.output)).transpose()?;
                Ok(Turn {
                    status: status_of(state, &state.team.members[&agent_id], turn),
                    next_offset: Some(offset.saturating_add(share))
                        .filter(|next| text.as_ref().is_some_and(|text| text.chars().count() > *next)),
                    result: text.map(|text| text.chars().skip(offset).take(share).collect()),
                    model: result.and_then(|result| result.model.clone()),
                    error: outcome
                        .and_then(Outcome::failure)
                        .map(|failure| format!("{}: {}", failure.code, failure.reason)),
                    agent_id,
                    turn,
                })
            });
            Ok(Waited {
                settled,
                agents: turns.collect::<Result<_>>()?,
                team_status,
                last_message: state.team.mail.len(),
                next,
            })
        };
        blocking(move || follower.with_state(report)).await
    }

    pub async fn list_agents(&self, caller: Caller, args: AgentsArgs) -> Result<AgentList> {
        let follower = self.follow(&caller).await?;
        let team_status = follower.status();
        let report = move |state: &RunState| {
            let members = &state.team.members;
            let after = non_blank(&args.cursor)
                .map(|cursor| {
                    members
                        .get_index_of(cursor)
                        .ok_or_else(|| Error::argument("that is not a cursor of this team", "Leave it out."))
                })
                .transpose()?;
            let start = after.map_or(0, |index| index + 1);
            let agent = |(id, member): (&String, &Member)| {
                let turn = member.due().map_or(member.last_turn(), |due| due.pass);
                let resources_released = member.is_closed && member.due().is_none();
                Agent {
                    agent_id: id.clone(),
                    parent: member.parent.clone(),
                    status: if resources_released { AgentStatus::Closed } else { status_of(state, member, turn) },
                    turn,
                    queued_followups: member.last_turn() - turn.max(member.stopped_through),
                    unread_messages: member.unread.len(),
                    model: member.node.model.clone(),
                    tools: member.node.tools.clone(),
                    cost_usd: state
                        .passes(id)
                        .map(|(_, step)| step.totals())
                        .fold(Totals::default(), Totals::plus)
                        .cost()
                        .map(NanoUsd::usd),
                    resources_released,
                }
            };
            let agents: Vec<Agent> = members.iter().skip(start).take(PAGE_AGENTS).map(agent).collect();
            let next_cursor =
                agents.last().filter(|_| start + PAGE_AGENTS < members.len()).map(|last| last.agent_id.clone());
            Ok(AgentList { agents, next_cursor, team_status, totals: totals(&caller.folder.plan(state)?, state) })
        };
        blocking(move || follower.with_state(report)).await
    }

    pub async fn read_messages(&self, caller: Caller, args: MailArgs) -> Result<MailPage> {
        Ok(self.follow(&caller).await?.with_state(|state| MailPage::of(&state.team.mail, &args)))
    }
}

impl MailPage {
    fn of(all: &[Mail], args: &MailArgs) -> Self {
        let limit = args.limit.unwrap_or(PAGE_MESSAGES_DEFAULT).max(1);
        let end = args.before.map_or(all.len(), |before| (before.saturating_sub(1) as usize).min(all.len()));
        let start = (args.after.unwrap_or(0) as usize).min(end);
        let mut bytes = 0;
        let fits = |mail: &&Mail| {
            bytes += mail.text.len() + 100;
            bytes <= PAGE_MESSAGE_BYTES_MAX
        };
        let page = match args.after {
            Some(_) => start..start + all[start..end].iter().take(limit).take_while(fits).count(),
            None => end - all[start..end].iter().rev().take(limit).take_while(fits).count()..end,
        };
        Self {
            total: all.len(),
            has_more_before: page.start > 0,
            has_more_after: page.end < all.len(),
            messages: all[page].to_vec(),
        }
    }
}

/// Each target's id, and the turn of it to wait for.
fn awaited_turns(team: &Team, caller: &Caller, args: &WaitArgs) -> Result<Vec<(String, u32)>> {
    let wanted = args.targets.iter().map(|name| {
        let member = team.members.get(&team.resolve(&caller.id, name)?).filter(|member| member.node.id != caller.id);
        let member = member.ok_or_else(|| {
            Error::argument(format!("{} has no turn that you can wait for", quote(name)), "Name another agent.")
        })?;
        let turn = args.expected_turn.unwrap_or(member.last_turn());
        let no_turn = || {
            Error::argument(
                format!("`{}` has turns 1 to {}", member.node.id, member.last_turn()),
                "Correct expected_turn, or leave it out.",
            )
        };
        (1..=member.last_turn()).contains(&turn).then(|| (member.node.id.clone(), turn)).ok_or_else(no_turn)
    });
    let wanted = Vec::from_iter(wanted.collect::<Result<indexmap::IndexSet<_>>>()?);
    if wanted.is_empty() {
        return Err(Error::argument("`targets` is empty", "Name the agents to wait for."));
    }
    Ok(wanted)
}
