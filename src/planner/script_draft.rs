//! A script's draft: its `meta`, its inputs, and the model for calls that name none.

use std::path::Path;

use atlas_core::problem::Problem;
use atlas_core::text::non_blank;
use atlas_core::workflow::{Checked, Origin, Plan, PlanKind, Workflow};
use serde_json::json;

use super::Planner;
use super::models::chosen_model;
use super::prepared::Draft;
use super::request::PlanArgs;
use super::reuse::Sources;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::script::{self, Meta};
use crate::store::AtPath;

pub(super) fn read_meta(text: &str) -> Result<std::result::Result<Workflow, Problem>> {
    Ok(Meta::read(text).at(Path::new("the script"))?.map(|meta| meta.heading).map_err(|fault| fault.problem()))
}

pub fn heading(text: &str) -> Result<Workflow> {
    read_meta(text)?.map_err(|problem| Error::of_problems(vec![problem]))
}

impl Planner {
    pub(super) fn draft_script(
        &self,
        args: &PlanArgs,
        text: String,
        config: &Config,
        sources: &mut Sources,
    ) -> Result<Draft> {
        if args.node_overrides.as_ref().is_some_and(|overrides| !overrides.is_empty())
            || non_blank(&args.persist_as).is_some()
        {
            return Err(Error::argument(
                "--set and --persist-as are for graphs",
                "Edit the script. To save it, put it in the home's workflows/ folder.",
            ));
        }
        let mut workflow = heading(&text)?;
        self.add_ancestors(sources, args);
        let earlier = sources.0.first();
        let before = earlier.map(|run| &*run.graph.plan);
        // A script that declares no inputs takes any, and each keeps its type.
        let takes_any = workflow.inputs.is_empty();
        if takes_any {
            let values = args.inputs.iter().flatten().filter(|(_, value)| !value.is_null());
            let typed = values.map(|(name, value)| {
                (name.clone(), if value.is_string() { json!({}) } else { json!({"not": {"type": "string"}}) })
            });
            let inherited = before
                .iter()
                .flat_map(|plan| plan.workflow.inputs.clone())
                .filter(|(name, _)| args.attachments.iter().flatten().all(|attached| attached.name != *name));
            workflow.inputs = inherited.chain(typed).collect();
        }
        let checked = Checked::trusting(workflow.clone()).map_err(Error::of_problems)?;
        let mut givens = self.gather(args, &checked, sources, earlier)?;
        workflow.inputs.retain(|name, _| !takes_any || givens.by_name.contains_key(name));
        for (name, _) in givens.whence.iter().filter(|(_, whence)| whence.folder.is_some()) {
            workflow.inputs.entry(name.clone()).or_insert(json!({"type": "array"}));
        }
        let inherited_model =
            before.and_then(|plan| if let PlanKind::Script { model } = &plan.kind { model.clone() } else { None });
        let model = chosen_model(&args.model, config)?.or(inherited_model).or(config.settings.default_model.clone());
        let origin = Origin {
            source: givens.store(text.into_bytes()),
            base_spec_sha256: workflow.fingerprint(),
            ..Origin::default()
        };
        let mut plan = Plan { kind: PlanKind::Script { model }, workflow, origin, ..Plan::default() };
        let labels = args.rerun.iter().flatten().map(|label| script::slug(label).unwrap_or_default());
        plan.reuse = sources.reuse(labels, before.unwrap_or(&plan))?;
        let inherited_cap = before.and_then(|plan| plan.origin.max_cost_nanousd);
        Ok(Draft { plan, givens, inherited_cap, doubts: Vec::new() })
    }
}
