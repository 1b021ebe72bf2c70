//! The ids of runs and steps.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::quote;
use crate::workflow::{CLOSING, name_within};

const TIME_FORMAT: &str = "%Y%m%d-%H%M%S";

/// Safe as one component of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct RunId(String);

impl RunId {
    /// `YYYYMMDD-HHMMSS-xxxxxx` in local time. The digits start with the fraction of the second,
    /// so that ids sort by age even within one.
    pub fn at(now: &jiff::ZonedDateTime, salt: u8) -> Self {
        let fraction = i64::from(now.subsec_nanosecond()) * 0x1_0000 / 1_000_000_000;
        Self(format!("{}-{fraction:04x}{salt:02x}", now.strftime(TIME_FORMAT)))
    }

    /// This id, or if it would not sort after `others`, one that does. Local time goes back when summer time ends or the
    /// time zone changes, and a newer run must still sort as the newer.
    pub fn after<'a>(self, others: impl Iterator<Item = &'a Self>) -> Self {
        let Some((own_time, _)) = self.parts() else { return self };
        // No two time zones are further apart, so an id beyond this is not one of ours.
        let is_plausible = |time: &jiff::civil::DateTime| time.duration_since(own_time).as_hours() <= 26;
        let later =
            others.filter(|other| **other >= self).filter_map(Self::parts).filter(|(time, _)| is_plausible(time));
        let Some((time, digits)) = later.max() else { return self };
        let carry = Duration::from_secs((digits + 1) >> 24);
        let time = time.checked_add(carry).unwrap_or(time);
        Self(format!("{}-{:06x}", time.strftime(TIME_FORMAT), (digits + 1) & 0xff_ffff))
    }

    /// Its second and its six digits, if it has the usual form.
    fn parts(&self) -> Option<(jiff::civil::DateTime, u64)> {
        let (time, digits) = self.0.rsplit_once('-').filter(|(_, digits)| digits.len() == 6)?;
        Some((jiff::civil::DateTime::strptime(TIME_FORMAT, time).ok()?, u64::from_str_radix(digits, 16).ok()?))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_safe = text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.len() <= 128
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if is_safe { Ok(Self(text.to_owned())) } else { Err(format!("{} is not a run id", quote(text))) }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

crate::text::serde_as_text!(RunId);

/// `node@pass`, where the pass counts that node's executions from 1; then `[index]` for an item, and `/` into a sub-workflow.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct StepId {
    /// Such as `outer/inner`.
    pub node: String,
    /// The pass and item of each `workflow` node that it is within, outermost first.
    within: Vec<(u32, Option<u32>)>,
    pub pass: u32,
    pub item: Option<u32>,
}

impl StepId {
    /// A pass of the node `id`, in the workflow that `parent` runs.
    pub fn new(parent: Option<&Self>, id: &str, pass: u32) -> Self {
        let node = name_within(parent.map_or("", |parent| &parent.node), id);
        Self { node, within: parent.iter().flat_map(|parent| parent.levels()).collect(), pass, item: None }
    }

    /// The node's id in its own workflow.
    pub fn local_node(&self) -> &str {
        self.node.rsplit('/').next().unwrap_or_default()
    }

    pub fn with_pass(&self, pass: u32) -> Self {
        Self { pass, ..self.clone() }
    }

    pub fn with_item(&self, item: u32) -> Self {
        Self { item: Some(item), ..self.clone() }
    }

    fn levels(&self) -> impl Iterator<Item = (u32, Option<u32>)> {
        self.within.iter().copied().chain([(self.pass, self.item)])
    }

    /// Its own index, after that of each item that it is within.
    pub fn items(&self) -> impl Iterator<Item = u32> {
        self.levels().filter_map(|(_, item)| item)
    }

    pub fn is_in_item(&self) -> bool {
        self.items().next().is_some()
    }

    /// Summaries list a node's passes. They count items, and leave out the closing summary.
    pub fn is_listed(&self) -> bool {
        !self.is_in_item() && self.node != CLOSING
    }

    /// The step that this is a part of.
    pub fn parent(&self) -> Option<Self> {
        if self.item.is_some() {
            return Some(Self { item: None, ..self.clone() });
        }
        let ((node, _), (&(pass, item), within)) = (self.node.rsplit_once('/')?, self.within.split_last()?);
        Some(Self { node: node.to_owned(), within: within.to_vec(), pass, item })
    }

    /// Innermost first.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }
}

impl FromStr for StepId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let level = |parent: Option<Self>, part: &str| {
            let (id, rest) = part.rsplit_once('@')?;
            let (pass, item) = match rest.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
                Some((pass, item)) => (pass, Some(item.parse().ok()?)),
                None => (rest, None),
            };
            Some(Some(Self { item, ..Self::new(parent.as_ref(), id, pass.parse().ok()?) }))
        };
        text.split('/')
            .try_fold(None, level)
            .flatten()
            .ok_or_else(|| format!("{} is not a step id such as author@2", quote(text)))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, (id, (pass, item))) in self.node.split('/').zip(self.levels()).enumerate() {
            write!(formatter, "{}{id}@{pass}", if depth == 0 { "" } else { "/" })?;
            if let Some(item) = item {
                write!(formatter, "[{item}]")?;
            }
        }
        Ok(())
    }
}

crate::text::serde_as_text!(StepId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_id_sorts_last_even_when_local_time_has_gone_back() {
        let after = |others: &[&str]| {
            let others: Vec<RunId> = others.iter().map(|id| id.parse().unwrap()).collect();
            RunId("20261101-011000-000100".to_owned()).after(others.iter()).0
        };
        assert_eq!(after(&["20261101-005900-ffffff", "by-hand", "29991231-000000-000000"]), "20261101-011000-000100");
        assert_eq!(after(&["20261101-015000-8000ff", "20261101-012000-000000"]), "20261101-015000-800100");
        assert_eq!(after(&["20261101-235959-ffffff"]), "20261102-000000-000000");
        assert_eq!(after(&["20261101-011000-000100"]), "20261101-011000-000101");
    }
}
