//! Keeping each part of a summary small.

use serde::Serialize;

pub const DETAIL_BYTES_BUDGET: usize = 20_000;

pub const PART_BYTES_BUDGET: usize = 6_000;

/// Takes items while they fit in `budget` bytes of JSON, and notes how many did not.
pub fn within<T: Serialize>(
    budget: usize,
    total: usize,
    items: impl Iterator<Item = T>,
    what: &str,
    omitted: &mut Vec<String>,
) -> Vec<T> {
    let mut used = 0;
    let fits = |item: &T| {
        let is_first = used == 0;
        used += serde_json::to_vec(item).map_or(0, |json| json.len());
        is_first || used <= budget
    };
    let kept: Vec<T> = items.take_while(fits).collect();
    omitted.extend((kept.len() < total).then(|| format!("{} of {total} {what}", total - kept.len())));
    kept
}
