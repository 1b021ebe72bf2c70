//! What a plan's agents and commands need of this machine, and of its owner.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use atlas_core::globs::Globs;
use atlas_core::problem::{Code, Path as Place, Problem};
use atlas_core::run::Baseline;
use atlas_core::step::Fingerprints;
use atlas_core::text;
use atlas_core::workflow::{AgentKind, Node, NodeKind, Overrides, Placed, Plan, PlanKind, Workflow};
use atlas_provider_sdk::NotReady;

use crate::config::{Agents, Home, Runner, SandboxPolicy};
use crate::exec::Host;
use crate::knowledge::KnowledgeBase;
use crate::platform::RealPath;
use crate::sandbox::{self, Bubblewrap};
use crate::workspace::{self, Rules, Survey, folder_fingerprint, history_fingerprint};

/// The sandbox, or why there is none.
pub fn sandbox(agents: &Agents) -> Result<Bubblewrap, NotReady> {
    if agents.sandbox == SandboxPolicy::Off {
        Err(NotReady::new("`sandbox` is `off` in agents.json", "Set it to `auto` or `required`."))
    } else {
        Bubblewrap::find()
    }
}

/// `None` if the plan runs no process. Those with `runs_on` need only their folders frozen here.
pub fn open(plan: &Plan, home: &Home) -> Result<Option<Host>, Vec<Problem>> {
    let here = Vec::from_iter(processes_here(plan).map(|placed| (placed.node, placed.place)));
    plan.has(Node::runs_process).then(|| open_for(&here, home)).transpose()
}

fn processes_here(plan: &Plan) -> impl Iterator<Item = Placed<'_>> {
    plan.nodes().filter(|placed| placed.node.runs_process() && placed.node.runs_on.is_none())
}

/// The owner's file is read afresh, so an opt-in can be taken back. An error has at least one problem.
pub fn open_for(nodes: &[(&Node, Place)], home: &Home) -> Result<Host, Vec<Problem>> {
    let place_of = |is_wanted: &dyn Fn(&Node) -> bool| {
        nodes.iter().find(|(node, _)| is_wanted(node)).map(|(_, place)| place.clone())
    };
    let agents = Agents::load(home).map_err(|problem| vec![*problem])?;
    let mut problems = Vec::new();
    let agent = place_of(&Node::is_agent);
    let command = place_of(&|node| node.kind == NodeKind::Command);
    let refused = [
        ("agents", agent.filter(|_| agents.runner != Runner::LocalCli)),
        ("commands", command.filter(|_| !agents.allow_commands)),
    ];
    let refused: Vec<_> = refused.into_iter().filter_map(|(what, node)| Some((what, node?))).collect();
    if let Some((_, node)) = refused.first() {
        let names: Vec<&str> = refused.iter().map(|(what, _)| *what).collect();
        let hint = format!(
            "The owner can allow that by running `atlas init --allow {}`. It is their decision: ask them.",
            names.join(",")
        );
        problems.push(Problem::error(
            Code::NotAllowed,
            node.key("type"),
            format!("{} are not allowed to run here", names.join(" and ")),
            hint,
        ));
    }
    let sandbox = sandbox(&agents);
    if let (Err(NotReady { reason: why, fix, .. }), SandboxPolicy::Required, Some(first)) =
        (&sandbox, agents.sandbox, place_of(&|_| true))
    {
        let hint = format!("{fix} Or the owner can set `sandbox` to `auto` in agents.json, and run unconfined.");
        problems.push(Problem::error(
            Code::SandboxUnavailable,
            first,
            format!("a sandbox is required, and {why}"),
            hint,
        ));
    }
    let mut agent_programs = BTreeMap::new();
    for kind in AgentKind::ALL {
        let user = place_of(&|node| node.is_agent() && node.agent.unwrap_or_default() == kind);
        match user.map(|place| (place, agents.program(kind, home))) {
            Some((_, Ok(program))) => _ = agent_programs.insert(kind, program),
            Some((place, Err(fault))) => problems.push(fault.at(place)),
            None => {}
        }
    }
    let limits = agents.limits();
    let host = Host {
        sandbox: sandbox.ok(),
        limits,
        agent_programs,
        readable: agents.readable_paths,
        private: home.private_paths(),
    };
    if problems.is_empty() { Ok(host) } else { Err(problems) }
}

fn real_path(base: &Path, path: &str) -> String {
    let path = Home::resolve(base, Path::new(path)).unwrap_or_else(|_| base.join(path));
    path.real_path().unwrap_or(path).display().to_string()
}

/// Makes every folder in the workflow absolute, and returns whether it has any.
pub fn resolve_folders(workflow: &mut Workflow, base: &Path) -> bool {
    let folders = workflow.nodes.iter_mut().flat_map(|node| node.workdir.iter_mut().chain(&mut node.allowed_paths));
    folders.map(|folder| *folder = real_path(base, folder)).count() > 0
}

/// An override is the caller's own, whatever the workflow's folders are relative to.
pub fn resolve_overrides(overrides: &mut Overrides, base: &Path) {
    for workdir in overrides.values_mut().filter_map(|fields| fields.get_mut("workdir")) {
        if let Some(path) = workdir.as_str().map(str::trim).filter(|path| !path.is_empty()) {
            *workdir = real_path(base, path).into();
        }
    }
}

pub fn folder_faults<'a>(nodes: impl Iterator<Item = (&'a Node, Place)>, base: &Path, home: &Home) -> Vec<Problem> {
    let folders = nodes.flat_map(|(node, place)| {
        let workdir = node.workdir.as_ref().map(|folder| (folder, place.key("workdir")));
        let allowed = node
            .allowed_paths
            .iter()
            .enumerate()
            .map(move |(item, folder)| (folder, place.key("allowed_paths").index(item)));
        workdir.into_iter().chain(allowed)
    });
    let faults = folders.filter_map(|(folder, place)| {
        let real = real_path(base, folder);
        let path = Path::new(&real);
        if !path.is_dir() {
            let hint = if path == home.demo_project() {
                "Run `atlas init`, which writes it."
            } else {
                "Give the folder's full path. A run can override `workdir`."
            };
            return Some(Problem::error(Code::MissingWorkdir, place, format!("there is no folder {real}"), hint));
        }
        let is_private =
            path.parent().is_none() || home.private_paths().iter().any(|private| path.starts_with(private));
        is_private.then(|| {
            Problem::error(
                Code::NotAllowed,
                place,
                format!("{real} may hold keys or runs"),
                "Name a project's own folder.",
            )
        })
    });
    faults.collect()
}

/// Every reason that the plan's processes cannot run.
pub fn blockers(plan: &Plan, home: &Home) -> Vec<Problem> {
    let mut blockers = open(plan, home).err().unwrap_or_default();
    blockers.extend(folder_faults(plan.nodes().map(|placed| (placed.node, placed.place)), home.root(), home));
    blockers.extend(super::agents::faults(plan));
    blockers
}

pub fn warnings(plan: &Plan, agents: &Agents) -> Vec<String> {
    let processes = || processes_here(plan);
    let about = |is_so: &dyn Fn(&Node) -> bool, what: &str| {
        let names = text::list(processes().filter(|placed| is_so(placed.node)).map(|placed| placed.name));
        (!names.is_empty()).then(|| format!("{names}: {what}."))
    };
    if processes().next().is_none() {
        return Vec::new();
    }
    let confinement = match sandbox(agents) {
        Ok(sandbox) => {
            let shares = |node: &Node| node.allow_web || plan.chain(node).any(|binding| binding.is_subscription());
            about(&shares, sandbox::confinement(Some(&sandbox), true).warning().unwrap_or_default())
        }
        Err(NotReady { reason: why, .. }) => {
            let unconfined = sandbox::confinement(None, true).warning().unwrap_or_default();
            let fix = if cfg!(target_os = "linux") { ". `atlas doctor` has the fix" } else { "" };
            about(&|_| true, &format!("{unconfined}, because {why}{fix}"))
        }
    };
    let retry = about(
        &|node| node.is_agent() && node.retry > 0,
        "`retry` starts the agent again on its edits, and pays for as many turns again",
    );
    confinement.into_iter().chain(retry).collect()
}

/// What freezing each folder now would give. One that cannot be read is left out, and so nothing of it is reused.
pub fn baselines(plan: &Plan, home: &Home) -> HashMap<String, Baseline> {
    let frozen = |(workdir, include): (&String, Vec<String>)| {
        let rules = Rules::new(Path::new(workdir), home.private_paths());
        Some((workdir.clone(), workspace::baseline_now(&rules, &Globs::new(&include)).ok()?))
    };
    plan.workdirs().into_iter().filter_map(frozen).collect()
}

/// What the copies will lack, for a dry run.
pub fn left_out(plan: &Plan, home: &Home) -> Vec<String> {
    let mut warnings = Vec::new();
    for (workdir, patterns) in plan.workdirs() {
        let include = Globs::new(&patterns);
        let Ok(survey) = Survey::of(&Rules::new(Path::new(workdir), home.private_paths()), &include) else { continue };
        let needed = text::list(survey.left_out.iter().filter(|path| !include.may_match_within(path)));
        if !needed.is_empty() {
            warnings.push(format!(
                "Git ignores these, so copies of {workdir} will lack them, though they look needed: {needed}. \
                 If the project uses one, list it in `include`; an agent can read what is included."
            ));
        }
        warnings.extend(super::remote::lacking_setup(plan, workdir, &survey.dependencies));
        let is_idle = |pattern: &&String| {
            let alone = Globs::new([*pattern]);
            !survey.included.iter().any(|path| alone.matches(path))
        };
        let idle = text::list(patterns.iter().filter(is_idle));
        if !idle.is_empty() {
            warnings.push(format!(
                "No ignored file of {workdir} matches `include`: {idle}. A pattern starts at the folder's top."
            ));
        }
    }
    warnings
}

/// Hashes of what the plan's steps can read outside their run.
pub fn fingerprints(plan: &Plan, knowledge: &KnowledgeBase) -> Fingerprints {
    let workdirs = plan.workdirs().into_keys();
    let folders: BTreeSet<&String> = plan.nodes().flat_map(|placed| &placed.node.allowed_paths).collect();
    let may_read_knowledge = matches!(plan.kind, PlanKind::Script { .. }) || plan.has(|node| !node.tools.is_empty());
    Fingerprints {
        histories: workdirs
            .filter_map(|workdir| Some((workdir.clone(), history_fingerprint(Path::new(workdir))?)))
            .collect(),
        folders: folders.into_iter().map(|folder| (folder.clone(), folder_fingerprint(Path::new(folder)))).collect(),
        knowledge: may_read_knowledge.then(|| knowledge.fingerprint().ok()).flatten(),
    }
}
