//! The team tools. The client and the members call the same code, and differ only in their `Caller`.

mod definitions;
mod orders;
mod views;

pub use definitions::{InTeam, SpawnInTeam, definition};
pub use orders::Spawned;

use std::sync::Arc;

use atlas_core::problem::Code;
use atlas_core::run::MAIN;
use atlas_core::step::task::ToolTask;

use crate::blocking::OffThread;
use crate::engine::{Engine, Follower, run_folder};
use crate::error::{Error, Result};
use crate::planner::Planner;
use crate::store::RunFolder;

pub struct Teams {
    pub engine: Arc<Engine>,
    pub planner: Arc<Planner>,
}

/// Who calls. It comes from the engine, and no argument can change it.
#[derive(Clone)]
pub struct Caller {
    folder: RunFolder,
    /// `main`, or a member's id.
    id: String,
    /// A member's tool call, which keeps this id when it is repeated after a crash.
    use_id: Option<String>,
}

impl Caller {
    pub fn member(folder: RunFolder, task: &ToolTask) -> Self {
        Self { folder, id: task.attempt.step.node.clone(), use_id: Some(task.use_id()) }
    }
}

impl Teams {
    /// The client.
    pub fn main(&self, team_id: &str) -> Result<Caller> {
        Ok(Caller { folder: run_folder(&self.engine.runs, team_id)?, id: MAIN.to_owned(), use_id: None })
    }

    async fn follow(&self, caller: &Caller) -> Result<Follower> {
        let folder = caller.folder.clone();
        let follower = self.engine.blocking(move |engine| engine.follow(&folder)).await?;
        if follower.with_state(|state| state.team.members.is_empty()) {
            let message = format!("the run `{}` is not a team", caller.folder.id);
            return Err(Error::new(Code::RunNotFound, message, "Give a team_id from spawn_agent."));
        }
        Ok(follower)
    }
}
