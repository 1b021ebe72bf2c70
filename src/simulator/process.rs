//! One process of Atlas: the real engine and the real local executor, with the simulated machine and vendor round them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use atlas_core::model::{Binding, ModelRef};
use atlas_core::money::NanoUsd;
use atlas_core::problem::Problem;
use atlas_core::run::{Baseline, RunFailure, RunId, StepId};
use atlas_core::step::scripts::{ScriptReport, ScriptTask};
use atlas_core::step::task::{CallReport, CallTask, ProcessTask, ToolReport, ToolTask};
use atlas_core::step::{Fingerprints, OfferedTool};
use atlas_core::workflow::{Node, Plan};
use atlas_provider_sdk::{
    BatchSearch, BatchState, Billing, Failure, FailureCode, Observer, Provider, Relayed, Reply, Request, Tool,
    async_trait,
};
use serde_json::{Value, json};

use super::batches::Batches;
use super::disk::{Machine, ProcessSystem, RUNS};
use super::vendor::{Served, Vendor};
use super::workers::{Cluster, SimulatedWorkers};
use super::workflows::{LOOK, WRITE};
use crate::accounts::{Accounts, DailyCap};
use crate::blocking::locked;
use crate::config::Connected;
use crate::engine::{Engine, Environment, NewWriter};
use crate::error::Result;
use crate::exec::{
    AgentRequest, BatchExecutor, BatchItem, Executor, Lanes, LocalExecutor, PreparedProcess, RunLanes, Toolbox,
};
use crate::step::{Binder, Bound, Equipment, Reusable};
use crate::store::Runs;
use crate::workspace::WorkspaceError;

tokio::task_local! {
    /// A provider is not told whose request it sends, and the bill must know.
    static CALL: CallTask;
}

type Answered<T> = std::result::Result<T, Failure>;

pub struct Process {
    pub engine: Arc<Engine>,
    pub link: Link,
    lanes: Lanes,
    cluster: Arc<Cluster>,
    daily_cap: Option<NanoUsd>,
}

/// How a process reaches the vendor and its tools, for as long as it lives.
#[derive(Clone)]
pub struct Link {
    pub system: ProcessSystem,
    vendor: Arc<Mutex<Vendor>>,
}

impl Process {
    pub fn start(
        machine: &Arc<Mutex<Machine>>,
        vendor: &Arc<Mutex<Vendor>>,
        cluster: &Arc<Cluster>,
        daily_cap: Option<NanoUsd>,
    ) -> Arc<Self> {
        let system = ProcessSystem::start(machine);
        Arc::new_cyclic(|process: &Weak<Self>| Self {
            engine: Engine::new(Runs::new(RUNS.into(), Arc::new(system.clone())), process.clone()),
            link: Link { system, vendor: vendor.clone() },
            lanes: Lanes::default(),
            cluster: cluster.clone(),
            daily_cap,
        })
    }

    pub fn is_alive(&self) -> bool {
        self.link.system.is_alive()
    }
}

impl Environment for Process {
    fn equip(&self, writer: NewWriter<'_>) -> Result<Equipment> {
        let lanes = Arc::new(RunLanes::default());
        lanes.add(writer.plan.models.iter().map(|(model, binding)| {
            let connected = Connected { provider: Arc::new(self.link.clone()), identity: model.to_string() };
            (model.clone(), self.lanes.open(binding, connected, None))
        }));
        let local = LocalExecutor {
            evaluation: Default::default(),
            lanes: lanes.clone(),
            toolbox: Arc::new(self.link.clone()),
            workshop: None,
            watcher: writer.watcher,
        };
        Ok(Equipment {
            workers: Ok(Some(Arc::new(SimulatedWorkers {
                cluster: self.cluster.clone(),
                system: self.link.system.clone(),
                vendor: self.link.vendor.clone(),
            }))),
            executor: Arc::new(WatchedExecutor(local)),
            batches: Arc::new(self.link.clone()),
            dispatcher: self.lanes.dispatcher.clone(),
            lanes,
            binder: Box::new(NoBinder),
            fingerprints: Fingerprints::default(),
            daily_cap: self.daily_cap.map(|amount| DailyCap::new(Accounts::new(self.engine.runs.clone()), amount)),
        })
    }

    fn reusable(&self, plan: &Plan) -> Result<Reusable> {
        let mut reusable = Reusable::default();
        for run_id in &plan.reuse.runs {
            let folder = self.engine.runs.folder(run_id.parse().unwrap());
            let (state, _) = folder.read()?;
            reusable.add(&folder, &state, |_| None, &BTreeSet::new());
            let steps = state.steps.iter().map(|(id, step)| (id, &**step));
            reusable.add_doubts(&folder, steps.filter(|(_, step)| crate::step::is_in_doubt(step)));
        }
        Ok(reusable)
    }

    fn save_workflow(&self, _: String, _: String) -> Value {
        unreachable!("no simulated plan has persist_as")
    }

    fn gate_is_open(&self, _: &RunId, _: &str) {}
}

struct NoBinder;

impl Binder for NoBinder {
    fn bind(&self, _: &Node, _: &BTreeMap<ModelRef, Binding>) -> std::result::Result<Bound, Box<Problem>> {
        unreachable!("a graph is bound before it runs")
    }
}

#[async_trait]
impl Provider for Link {
    async fn call(&self, request: &Request, _: Observer<'_>) -> std::result::Result<Reply, Failure> {
        if !self.system.is_alive() {
            return Err(Failure::new(FailureCode::Unavailable, Billing::Free, "the process is dead"));
        }
        let Served { delay, result } = CALL.with(|task| locked(&self.vendor).serve(task, request));
        tokio::time::sleep(delay).await;
        result
    }
}

impl Link {
    async fn at_batches<T>(&self, ask: impl FnOnce(&mut Batches, &mut Vendor) -> Answered<T>) -> Answered<T> {
        if !self.system.is_alive() {
            return Err(Failure::new(FailureCode::Auth, Billing::Free, "the process is dead"));
        }
        let answer = locked(&self.vendor).at_batches(ask);
        let delay = Duration::from_millis(self.system.machine().rng.u64(..300));
        tokio::time::sleep(delay).await;
        answer
    }
}

#[async_trait]
impl BatchExecutor for Link {
    async fn create(&self, _: &ModelRef, name: &str, items: Vec<BatchItem>) -> Answered<String> {
        self.system.machine().note("batch");
        self.at_batches(|batches, vendor| batches.create(vendor, name, items)).await
    }

    async fn find(&self, _: &ModelRef, name: &str, _: u32, _: SystemTime) -> Answered<BatchSearch> {
        let search = self.at_batches(|batches, _| Ok(batches.find(name))).await?;
        if matches!(search, BatchSearch::Found(_)) {
            self.system.machine().note("batch found again");
        }
        Ok(search)
    }

    async fn poll(&self, _: &ModelRef, id: &str) -> Answered<BatchState> {
        self.at_batches(|batches, _| batches.poll(id)).await
    }

    async fn cancel(&self, _: &ModelRef, _: &str) -> Answered<()> {
        self.system.machine().note("batch cancelled");
        Ok(())
    }
}

#[async_trait]
impl Toolbox for Link {
    async fn offer(&self, name: &str) -> std::result::Result<Vec<OfferedTool>, RunFailure> {
        Ok(vec![OfferedTool { tool: Tool::new(name, "", json!({})), is_repeatable: name == LOOK }])
    }

    async fn call(&self, task: &ToolTask) -> ToolReport {
        if task.name == WRITE && self.system.is_alive() {
            self.system.machine().note("writing tool");
            locked(&self.vendor).write(&task.attempt, json!(task.arguments).to_string());
        }
        let delay = Duration::from_millis(self.system.machine().rng.u64(..100));
        tokio::time::sleep(delay).await;
        Ok("ok".to_owned())
    }
}

/// The local executor, with each call's task made known to the vendor.
struct WatchedExecutor(LocalExecutor);

#[async_trait]
impl Executor for WatchedExecutor {
    async fn prepare_call(&self, step: &StepId, model: &ModelRef) -> std::result::Result<(), Failure> {
        self.0.prepare_call(step, model).await
    }

    async fn call(&self, task: &CallTask, request: &Request) -> CallReport {
        CALL.scope(task.clone(), self.0.call(task, request)).await
    }

    async fn offer_tools(&self, names: &[String]) -> std::result::Result<Vec<OfferedTool>, RunFailure> {
        self.0.offer_tools(names).await
    }

    async fn call_tool(&self, task: &ToolTask) -> ToolReport {
        self.0.call_tool(task).await
    }

    async fn evaluate(&self, task: ScriptTask) -> std::io::Result<ScriptReport> {
        self.0.evaluate(task).await
    }

    fn runs_processes(&self) -> bool {
        false
    }

    async fn freeze(&self, workdir: &str, include: Vec<String>) -> std::result::Result<Baseline, WorkspaceError> {
        self.0.freeze(workdir, include).await
    }

    async fn prepare_process(
        &self,
        task: &ProcessTask,
    ) -> std::result::Result<Box<dyn PreparedProcess>, WorkspaceError> {
        self.0.prepare_process(task).await
    }

    async fn relay(
        &self,
        model: &ModelRef,
        request: &AgentRequest,
        output_tokens: u32,
    ) -> std::result::Result<Relayed, Failure> {
        self.0.relay(model, request, output_tokens).await
    }
}
