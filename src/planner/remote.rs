//! What a plan needs for its nodes that run on workers.

use std::path::Path;
use std::sync::Arc;

use atlas_core::model::{Binding, ModelRef};
use atlas_core::problem::{Code, Problem};
use atlas_core::text;
use atlas_core::workflow::{Node, Plan, folder_of, name_within};
use atlas_provider_sdk::{Billing, Failure, FailureCode, Observer, Provider, Reply, Request, async_trait};

use crate::config::{Config, Connected};

/// Enough to keep a team's workers busy, and to leave them a queue while the coordinator sleeps.
const PARALLELISM_DEFAULT: u32 = 128;
/// The signs of dependencies that this machine has not installed either.
const LOCK_FILES: [&str; 5] = ["package-lock.json", "pnpm-lock.yaml", "poetry.lock", "uv.lock", "yarn.lock"];

pub fn has_remote_nodes(plan: &Plan) -> bool {
    plan.has(|node| node.runs_on.is_some())
}

/// The usual default protects this machine, so it stays if that may have to run many processes itself.
pub(super) fn lift_default_parallelism(plan: &mut Plan) {
    let is_repeated = |name: &str, node: &Node| node.for_each.is_some() || name.contains('/');
    let has_many_here = plan.nodes().any(|placed| {
        placed.node.runs_process() && placed.node.runs_on.is_none() && is_repeated(&placed.name, placed.node)
    });
    if has_remote_nodes(plan) && !has_many_here {
        plan.workflow.guards.max_parallelism.get_or_insert(PARALLELISM_DEFAULT);
    }
}

pub(super) fn faults(plan: &Plan, config: &Config) -> Vec<Problem> {
    let remote = || plan.nodes().filter(|placed| placed.node.runs_on.is_some());
    let unusable = remote().next().and_then(|first| Some(config.cluster().err()?.at(first.place.key("runs_on"))));
    let readers = remote().filter(|placed| !placed.node.allowed_paths.is_empty()).map(|placed| {
        let hint =
            "Attach the files, or remove `runs_on`. A worker's owner can list folders in its own readable_paths.";
        Problem::error(
            Code::InvalidValue,
            placed.place.key("allowed_paths"),
            "a worker cannot read this machine's folders",
            hint,
        )
    });
    unusable.into_iter().chain(readers).collect()
}

/// A warning, if nodes would work on this folder without its dependencies.
pub(super) fn lacking_setup(plan: &Plan, workdir: &String, dependencies: &[String]) -> Option<String> {
    let lacking = plan.workflows().flat_map(|(parent, workflow)| {
        let nodes = workflow.nodes.iter().filter(|node| node.runs_on.is_some() && node.setup.is_empty());
        nodes
            .filter(move |node| folder_of(workflow, node) == Some(workdir))
            .map(move |node| name_within(parent, &node.id))
    });
    let names = text::list(lacking);
    let locks = LOCK_FILES.into_iter().filter(|name| Path::new(workdir).join(name).exists());
    let wanted = match text::list(dependencies) {
        folders if folders.is_empty() => format!("what {} lists", locks.min()?),
        folders => folders,
    };
    (!names.is_empty())
        .then(|| format!("{names}: a worker is not sent {wanted}. Add a `setup` command that installs that."))
}

/// Whether only workers call this model, so that this machine needs no key for it.
pub(super) fn is_only_on_workers(plan: &Plan, model: &ModelRef) -> bool {
    let users = || plan.nodes().filter(|placed| placed.node.chain().any(|own| own == model));
    users().next().is_some() && users().all(|placed| placed.node.runs_on.is_some())
}

/// For the lane of such a model, which still paces its calls. Each worker keeps to its own limit of calls at once.
pub(super) fn on_workers(binding: &Binding) -> (Binding, Connected) {
    let connected = Connected { provider: Arc::new(OnWorkers), identity: format!("{} on workers", binding.model) };
    (Binding { max_concurrency: u32::MAX, ..binding.clone() }, connected)
}

struct OnWorkers;

#[async_trait]
impl Provider for OnWorkers {
    async fn call(&self, _: &Request, _: Observer<'_>) -> Result<Reply, Failure> {
        Err(Failure::new(FailureCode::Auth, Billing::Free, "it has no key on this machine"))
    }
}
