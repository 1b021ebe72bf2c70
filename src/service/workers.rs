//! What a dry run says of the workers that its nodes would need.

use std::collections::BTreeSet;

use atlas_core::workflow::Plan;

use crate::cluster::{Link, check_cluster, slots_by_label};
use crate::config::Config;
use crate::views::{LabelPreview, Preview};

/// A cluster that is not set up is a blocker already.
pub(super) async fn add_workers(preview: &mut Preview, plan: &Plan, config: &Config) {
    let labels = BTreeSet::from_iter(plan.nodes().filter_map(|placed| placed.node.runs_on.as_deref()));
    let Some(link) = labels.first().and_then(|_| Link::open(config).ok()) else { return };
    let members = match check_cluster(&link, false).await {
        Ok(members) => members,
        Err(reason) => {
            return preview.warnings.insert(0, format!("The run would stop at its first `runs_on`: {reason}."));
        }
    };
    let by_label = slots_by_label(&members);
    for label in labels {
        let (workers, slots) = by_label.get(label).copied().unwrap_or_default();
        if workers == 0 {
            let warning =
                format!("No worker has the label `{label}`, so its steps would wait. `atlas doctor` lists the labels.");
            preview.warnings.insert(0, warning);
        }
        preview.workers.push(LabelPreview { label: label.to_owned(), workers, slots });
    }
}
