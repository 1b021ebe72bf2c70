//! Which cap a run is under.

use atlas_core::money::NanoUsd;
use atlas_core::workflow::{Cap, CapSource, Node, Plan};

use super::Planner;
use crate::config::Config;
use crate::error::{Error, Result};

pub(super) fn call_cap(usd: Option<f64>) -> Result<Option<NanoUsd>> {
    let checked = |usd| {
        NanoUsd::from_usd(usd).ok_or_else(|| {
            Error::argument("max_cost_usd cannot be negative", "Give an amount in US dollars, such as 0.5.")
        })
    };
    usd.map(checked).transpose()
}

pub(super) fn lowest_cap(config: &Config, plan: &Plan) -> Option<Cap> {
    let own = plan.workflow.guards.max_cost_usd.and_then(NanoUsd::from_usd);
    let from_call = plan.origin.max_cost_nanousd;
    let needs_one = own.or(from_call).is_none() && (plan.has(Node::takes_turns) || !plan.kind.is_graph());
    lowest([
        (config.settings.max_cost_usd, CapSource::Settings),
        (own, CapSource::Workflow),
        (from_call, CapSource::Call),
        (needs_one.then(|| config.settings.default_cap()), CapSource::Default),
    ])
}

fn lowest<const COUNT: usize>(limits: [(Option<NanoUsd>, CapSource); COUNT]) -> Option<Cap> {
    limits.into_iter().filter_map(|(limit, set_by)| Some(Cap { nanousd: limit?, set_by })).min_by_key(|cap| cap.nanousd)
}

impl Planner {
    /// The cap of a run that is retried. A run's workflow cannot be edited, so the caller's amount replaces the
    /// workflow's own. The owner's ceiling holds as it stands now. This blocks.
    pub fn cap_for_retry(&self, plan: &Plan, spent: NanoUsd, max_cost_usd: Option<f64>) -> Result<Option<Cap>> {
        let config = Config::load(&self.home)?;
        let asked = call_cap(max_cost_usd)?.map(|nanousd| Cap { nanousd, set_by: CapSource::Call });
        if let Some(unpriced) =
            plan.models.values().find(|binding| binding.price.is_none()).filter(|_| plan.cap.is_none())
        {
            let message = format!("{} has no price in this run, so no cap could hold", unpriced.model);
            return asked.map_or(Ok(None), |_| Err(Error::argument(message, "Leave max_cost_usd out.")));
        }
        if let Some(cap) = asked.filter(|cap| cap.nanousd < spent) {
            let message = format!("the run has spent {spent} already, which is more than {}", cap.nanousd);
            return Err(Error::argument(message, "The cap counts the whole run, so give a higher one."));
        }
        let is_owners = |cap: &Cap| matches!(cap.set_by, CapSource::Settings | CapSource::Default);
        let as_owner_has_it_now = plan.cap.filter(is_owners).and_then(|_| lowest_cap(&config, plan));
        let Some(Cap { nanousd, set_by }) = asked.or(as_owner_has_it_now).or(plan.cap) else { return Ok(None) };
        let cap = lowest([(config.settings.max_cost_usd, CapSource::Settings), (Some(nanousd), set_by)]);
        // What is spent was within the cap of its time, and must not look like an overrun.
        Ok(cap.map(|cap| Cap { nanousd: cap.nanousd.max(spent), ..cap }))
    }
}
