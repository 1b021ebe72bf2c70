//! What `atlas doctor` says of the cluster.

use atlas_core::text::{self, counted};

use super::finding::{Finding, Health};
use crate::cluster::{Link, check_cluster, slots_by_label};
use crate::config::Config;

/// None unless the owner has set one up.
pub(super) async fn findings(config: &Config) -> Vec<Finding> {
    let Some(cluster) = &config.settings.cluster else { return Vec::new() };
    let link = match Link::open(config) {
        Ok(link) => link,
        Err(fault) => return vec![Finding::new(Health::Broken, fault.reason, fault.hint)],
    };
    let members = match check_cluster(&link, true).await {
        Ok(members) => members,
        Err(reason) => {
            return vec![Finding::new(Health::Broken, reason, "Start it, or mend `cluster` in settings.json.")];
        }
    };
    let mut findings =
        vec![Finding::fine(format!("Temporal at {} and the store {} answer", cluster.temporal, cluster.store))];
    if members.is_empty() {
        findings.push(Finding::new(Health::Warning, "no worker is running", "Run `atlas worker` on each machine."));
    }
    findings.extend(slots_by_label(&members).into_iter().map(|(label, (_, slots))| {
        let having = members.iter().filter(|member| member.has(label));
        Finding::fine(format!(
            "`runs_on: {label}` has {}, on {}",
            counted(slots, "slot"),
            text::list(having.map(|member| &member.name))
        ))
    }));
    findings.extend(members.iter().filter(|member| !member.is_same_version()).map(|member| {
        let message =
            format!("the worker {} is Atlas {}, and will refuse this one's work", member.name, member.version);
        Finding::new(Health::Broken, message, "Install the same version on every machine.")
    }));
    findings
}
