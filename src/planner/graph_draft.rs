//! A workflow's draft: its text validated, its overrides applied, and a model named for every node.

use atlas_core::model::search_model;
use atlas_core::run::Status;
use atlas_core::text::non_blank;
use atlas_core::workflow::{self, Collect, Node, NodeKind, Origin, Overrides, Plan};

use super::models::chosen_model;
use super::prepared::Draft;
use super::request::PlanArgs;
use super::reuse::{SourceRun, Sources};
use super::source::SourceText;
use super::{Planner, host};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::graph;

impl Planner {
    pub(super) fn draft_graph(
        &self,
        args: &PlanArgs,
        source: SourceText,
        inherited_overrides: Overrides,
        config: &Config,
        sources: &mut Sources,
    ) -> Result<Draft> {
        let (validation, mut children) = self.validate_whole(&source, false);
        let Some(mut checked) = validation.checked else { return Err(Error::invalid_workflow(validation.problems)) };
        let base_spec_sha256 = checked.workflow.fingerprint();
        let mut own_overrides = args.node_overrides.clone().unwrap_or_default();
        host::resolve_overrides(&mut own_overrides, &self.base_dir);
        let overrides = merge_overrides(inherited_overrides, own_overrides);
        let written_iterations = checked.workflow.guards.max_iterations;
        let mut problems = workflow::override_guards(&mut checked.workflow, &overrides);
        if checked.workflow.guards.max_iterations != written_iterations {
            children = self.children_of(&checked.workflow, &source);
        }
        let persist_as = self.check_persist_as(args, &source.text)?;

        if let Some(fork) = &checked.workflow.fork {
            self.draw_on(sources, &fork.run)?;
        }
        let inherits = !sources.0.is_empty();
        for import in checked.workflow.imports() {
            self.draw_on(sources, &import.run)?;
        }
        self.add_ancestors(sources, args);
        let earlier = sources.0.first().filter(|_| inherits);

        let mut plan = Plan {
            workflow: checked.workflow.clone(),
            children: children.workflows,
            closing: graph::closing_node(&checked.workflow),
            ..Plan::default()
        };
        let base_models = plan.nodes().filter_map(|placed| Some((placed.name, placed.node.model.clone()?))).collect();
        problems.extend(workflow::apply_overrides(&mut plan, &overrides));
        if !problems.is_empty() {
            return Err(Error::of_problems(problems));
        }
        fill_models(&mut plan, args, earlier, &overrides, config)?;

        let mut givens = self.gather(args, &checked, sources, earlier)?;
        let has_folders = host::resolve_folders(&mut plan.workflow, &source.base_dir) || children.has_folders;
        let problems = workflow::hand_down_settings(&mut plan);
        if !problems.is_empty() {
            return Err(Error::of_problems(problems));
        }
        let carried_on = earlier.filter(|earlier| earlier.status != Status::Done && !args.rereads_attachments);
        let local_offset = jiff::ZonedDateTime::now().offset().seconds();
        plan.origin = Origin {
            source: givens.store(source.text.into_bytes()),
            base_spec_sha256,
            base_models,
            overrides,
            max_cost_nanousd: None,
            patience_s: None,
            persist_as,
            base_dir: has_folders.then_some(source.base_dir),
            attached: Default::default(),
            utc_offset_s: carried_on.and_then(|run| run.graph.plan.origin.utc_offset_s).or(Some(local_offset)),
            now: carried_on.map(|run| run.graph.plan.origin.now.unwrap_or(run.state.started)),
        };
        plan.reuse = sources.reuse(args.rerun.iter().flatten().map(|id| id.trim().to_owned()), &plan)?;
        plan.reuse.reads_afresh = args.rereads_attachments && plan.has(|node| node.tool.is_some());
        if plan.has(Node::is_agent) && !config.agents.collect.is_empty() {
            let excluded_dirs = config.agents.collect_exclude_dirs.clone();
            plan.collect = Some(Collect { rules: config.agents.collect.clone(), excluded_dirs });
        }
        let inherited_cap = earlier.and_then(|earlier| earlier.graph.plan.origin.max_cost_nanousd);
        Ok(Draft { plan, givens, inherited_cap, doubts: validation.problems })
    }

    /// Checked before the run, so that nothing is spent on a save that cannot happen.
    fn check_persist_as(&self, args: &PlanArgs, source: &str) -> Result<Option<String>> {
        let Some(id) = non_blank(&args.persist_as).map(str::trim) else { return Ok(None) };
        if non_blank(&args.yaml).is_none() && non_blank(&args.workflow_id).is_some() {
            return Err(Error::argument(
                "persist_as saves inline yaml, and this workflow is saved already",
                "Leave persist_as out.",
            ));
        }
        self.check_save(id, source, false, None)?;
        Ok(Some(id.to_owned()))
    }
}

/// A new override replaces the same field of an inherited one, and leaves its other fields.
fn merge_overrides(mut merged: Overrides, new: Overrides) -> Overrides {
    for (node, fields) in new {
        match (merged.get_mut(&node).and_then(|old| old.as_object_mut()), fields) {
            (Some(old), serde_json::Value::Object(fields)) => old.extend(fields),
            (_, fields) => drop(merged.insert(node, fields)),
        }
    }
    merged
}

/// An unbound node takes the call's model, else the one that it had in the earlier run, else the owner's default.
fn fill_models(
    plan: &mut Plan,
    args: &PlanArgs,
    earlier: Option<&SourceRun>,
    overrides: &Overrides,
    config: &Config,
) -> Result<()> {
    let chosen = chosen_model(&args.model, config)?;
    for (name, node) in plan.nodes_mut().filter(|(_, node)| node.is_unbound() || node.kind == NodeKind::Search) {
        if node.kind == NodeKind::Search {
            node.model = Some(search_model(&node.backend));
            continue;
        }
        let before = earlier
            .filter(|_| chosen.is_none())
            .and_then(|run| run.graph.plan.node(&name))
            .filter(|node| node.uses_model());
        node.model = chosen.clone().or_else(|| before?.model.clone()).or_else(|| config.settings.default_model.clone());
        // A fallback that came with the model as an override comes along with it.
        let overrides_fallback =
            |overrides: &Overrides| overrides.get(&name).is_some_and(|fields| fields.get("fallback").is_some());
        if let (Some(before), Some(earlier)) = (before, earlier)
            && overrides_fallback(&earlier.graph.plan.origin.overrides)
            && !overrides_fallback(overrides)
            && node.fallback.is_empty()
        {
            node.fallback.clone_from(&before.fallback);
        }
        node.fallback.retain(|fallback| node.model.as_ref().is_none_or(|model| !model.is_same(fallback)));
    }
    Ok(())
}
