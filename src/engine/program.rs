//! The three ways in which a run asks for steps.

use std::sync::Arc;

use atlas_core::workflow::{Plan, PlanKind};

use crate::error::Result;
use crate::graph::{Graph, GraphDriver};
use crate::script::ScriptDriver;
use crate::step::{Breakdown, RunContext, StopReason};
use crate::team;

#[derive(Clone)]
pub enum Program {
    Graph(Arc<Graph>),
    Script(Arc<Plan>),
    Team(Arc<Plan>),
}

impl Program {
    pub fn of(plan: Plan) -> Result<Self> {
        Ok(match plan.kind {
            PlanKind::Graph => Self::Graph(Graph::new(plan)?.into()),
            PlanKind::Script { .. } => Self::Script(plan.into()),
            PlanKind::Team => Self::Team(plan.into()),
        })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        match self {
            Self::Graph(graph) => &graph.plan,
            Self::Script(plan) | Self::Team(plan) => plan,
        }
    }

    pub fn graph(&self) -> Option<&Graph> {
        if let Self::Graph(graph) = self { Some(graph) } else { None }
    }
}

/// A program that is under way.
pub(super) enum Driver<'a> {
    Graph(Box<GraphDriver<'a>>),
    Script(Box<ScriptDriver>),
    /// All that a team needs is in its ledger.
    Team,
}

impl<'a> Driver<'a> {
    pub fn new(program: &'a Program, context: &RunContext) -> Self {
        match program {
            Program::Graph(graph) => Self::Graph(GraphDriver::new(graph, context).into()),
            Program::Script(plan) => Self::Script(ScriptDriver::new(plan.clone()).into()),
            Program::Team(_) => Self::Team,
        }
    }

    pub async fn drive(&mut self, context: &Arc<RunContext>) -> std::result::Result<StopReason, Breakdown> {
        match self {
            Self::Graph(driver) => driver.drive(context).await,
            Self::Script(driver) => driver.drive(context).await,
            Self::Team => team::drive(context).await,
        }
    }
}
