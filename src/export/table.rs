//! A node's output as rows. A `for_each` gives one for each item: its own columns, its output's fields, and its error.

use std::rc::Rc;

use atlas_core::digest::Digest;
use atlas_core::run::{RunState, StepId};
use atlas_core::step::select;
use atlas_core::workflow::{ForEach, Plan, Product, Target, name_within};
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::cells::{self, Json};
use super::unfinished::ItemsSoFar;
use super::work::{Judgements, Work, not_approved};
use crate::graph::{as_array, elements};
use crate::store::{Artifacts, Stored};

/// The fields of a folder's element that say nothing in a row.
const FILE_CONTENTS: [&str; 3] = ["text", "sha256", "unreadable"];
const NESTING_MAX: usize = 3;
const CHAIN_MAX: usize = 16;

/// Where a step's output is, and what it was made from.
pub struct Outputs {
    artifacts: Artifacts,
    output: Output,
    node: String,
    judgements: Rc<Judgements>,
    list: Option<(ForEach, Over)>,
}

enum Output {
    Whole(Digest),
    SoFar(ItemsSoFar),
}

enum Over {
    Artifact(Digest),
    /// An attached table's.
    Rows(Digest),
    /// Another list's output, whose rows carry on into this one's.
    List(Box<Outputs>),
    /// It was made within a sub-workflow, or is absent.
    Unknown,
}

#[derive(Deserialize)]
pub struct Entry<'a> {
    pub index: usize,
    pub path: Option<String>,
    #[serde(borrow)]
    pub output: Option<&'a RawValue>,
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Table {
    pub columns: IndexSet<String>,
    /// Each cell with its column's place.
    pub rows: Vec<Vec<(usize, Json)>>,
    pub failed_count: usize,
    /// The first columns, which came from an attached table.
    pub attached_count: usize,
    /// Whether the last column holds the items' errors.
    has_errors: bool,
    /// Whether the fields of an object within a row become columns too, named `outer.inner`.
    flattens: bool,
}

impl Outputs {
    pub fn of(state: &RunState, plan: &Plan, step: &StepId, artifacts: Artifacts, judgements: Rc<Judgements>) -> Self {
        Self::within(state, plan, step, artifacts, judgements, CHAIN_MAX)
    }

    fn within(
        state: &RunState,
        plan: &Plan,
        step: &StepId,
        artifacts: Artifacts,
        judgements: Rc<Judgements>,
        depth: usize,
    ) -> Self {
        let output_of = |step: &StepId| state.steps.get(step)?.product(Product::Output);
        let node = plan.node(&step.node);
        let outer = step.node.rsplit_once('/').map_or("", |(outer, _)| outer);
        let over = |each: &ForEach| {
            let (outer, source) = plan.passed_down(outer, &each.over)?;
            let given = || plan.given.get(&source.target.to_string());
            let Target::Node { id, .. } = &source.target else {
                let rows = given()?.rows.filter(|_| each.takes_rows());
                return Some(rows.map_or(Over::Artifact(given()?.sha256), Over::Rows));
            };
            let name = name_within(outer, id);
            let is_earlier = |other: &&StepId| state.steps.get_index_of(*other) < state.steps.get_index_of(step);
            let passes = state.passes(&name).rev().map(|(other, _)| other).filter(|other| other.item.is_none());
            let Some(source) = passes.filter(is_earlier).find(|other| output_of(other).is_some()) else {
                return Some(Over::Artifact(given()?.sha256));
            };
            let is_row_for_row =
                plan.node(&name)?.for_each.as_ref().is_some_and(|own| own.batch == 1) && each.takes_rows();
            Some(if is_row_for_row && depth > 0 {
                Over::List(Self::within(state, plan, source, artifacts.clone(), judgements.clone(), depth - 1).into())
            } else {
                Over::Artifact(output_of(source)?)
            })
        };
        Self {
            output: output_of(step).map_or_else(|| Output::SoFar(ItemsSoFar::of(state, step)), Output::Whole),
            node: step.node.clone(),
            list: node
                .and_then(|node| node.for_each.as_ref())
                .map(|each| (each.clone(), over(each).unwrap_or(Over::Unknown))),
            artifacts,
            judgements,
        }
    }

    pub fn is_list(&self) -> bool {
        self.list.is_some()
    }

    pub fn text(&self) -> Stored<String> {
        match &self.output {
            Output::Whole(digest) => self.artifacts.read_text(*digest),
            Output::SoFar(items) => items.text(&self.artifacts),
        }
    }

    /// What there is to write of a node that is no list.
    pub fn work(&self) -> crate::error::Result<Work> {
        self.judgements.work_in(&self.node, &[], &cells::value_of(&self.text()?)).map_err(not_approved)
    }

    /// The error says why an item has nothing to write.
    pub fn work_in(&self, entry: &Entry<'_>) -> Result<Work, String> {
        let item = entry.index as u32;
        match entry.output {
            Some(output) => self.judgements.work_in(&self.node, &[item], output),
            None => Err(self.judgements.explain(&self.node, item, entry.error.clone().unwrap_or_default())),
        }
    }

    /// The text that it went over and its settings, if it cut that into pieces.
    pub fn what_was_split(&self) -> Stored<Option<(&ForEach, String)>> {
        match &self.list {
            Some((each, Over::Artifact(digest))) if each.split.is_some() && each.batch == 1 => {
                Ok(Some((each, self.artifacts.read_text(*digest)?)))
            }
            _ => Ok(None),
        }
    }

    pub fn table(&self, flattens: bool) -> crate::error::Result<Table> {
        let mut table = Table { flattens, ..Table::default() };
        let Some((each, over)) = &self.list else {
            table.add_value(&self.work()?.value);
            return Ok(table);
        };
        let text = self.text()?;
        let own_rows = match over {
            Over::Artifact(digest) => table.own_rows(each, &self.artifacts.read_text(*digest)?, true),
            Over::Rows(digest) => {
                let rows = table.own_rows(each, &self.artifacts.read_text(*digest)?, false);
                table.attached_count = table.columns.len();
                rows
            }
            Over::List(earlier) => {
                table = Table { failed_count: 0, ..earlier.table(flattens)? };
                std::mem::take(&mut table.rows)
            }
            Over::Unknown => Vec::new(),
        };
        let own_count = table.columns.len();
        let earlier_errors = table.has_errors.then(|| own_count - 1);
        let mut batches = own_rows.into_iter().peekable();
        let mut next_index = 0;
        let mut errors = Vec::new();
        for entry in serde_json::from_str::<Vec<Entry<'_>>>(&text).unwrap_or_default() {
            let size = each.batch.max(1) as usize;
            let mut rows =
                Vec::from_iter(batches.by_ref().skip(entry.index.saturating_sub(next_index) * size).take(size));
            next_index = entry.index + 1;
            let work = self.work_in(&entry);
            if rows.is_empty() {
                rows.push(Vec::from_iter(entry.path.map(|path| (table.column("path"), cells::string(&path)))));
            }
            let output = work.as_ref().ok().map(|work| &*work.value);
            let shares = output.map(|output| shares(output, rows.len(), size)).transpose();
            let error = work.as_ref().err().or(shares.as_ref().err());
            for (place, mut row) in rows.into_iter().enumerate() {
                match &shares {
                    Ok(Some(shares)) => table.add_fields(&mut row, "output", shares[place], own_count),
                    Err(_) => table.add_fields(
                        &mut row,
                        "output",
                        &cells::string(output.map_or("", RawValue::get)),
                        own_count,
                    ),
                    Ok(None) => {}
                }
                errors.extend(error.map(|error| (table.rows.len(), cells::string(error))));
                row.shrink_to_fit();
                table.rows.push(row);
            }
        }
        table.add_errors(errors, earlier_errors);
        Ok(table)
    }
}

/// A batch's output, as a part for each of its items: a list of that length, perhaps as an object's only list.
fn shares(output: &RawValue, count: usize, batch_size: usize) -> Result<Vec<&RawValue>, String> {
    if batch_size == 1 {
        return Ok(vec![output]);
    }
    let within = || cells::fields(output)?.into_values().find_map(cells::list);
    let list = cells::list(output).or_else(within).filter(|list| list.len() == count);
    list.ok_or_else(|| format!("its batch's output is not a list of {count}, so it cannot be matched to rows"))
}

impl Table {
    fn column(&mut self, name: &str) -> usize {
        self.columns.get_index_of(name).unwrap_or_else(|| self.columns.insert_full(name.to_owned()).0)
    }

    fn own_rows(&mut self, each: &ForEach, over: &str, may_be_files: bool) -> Vec<Vec<(usize, Json)>> {
        let over = select(over.into(), each.over.pointer.as_deref()).unwrap_or_default();
        let array = as_array(each, &over);
        let own_row = |(number, element): (usize, &RawValue)| {
            let mut row = Vec::new();
            match cells::fields(element) {
                Some(fields) if may_be_files && is_file(fields.keys()) => {
                    let said = fields.into_iter().filter(|(name, _)| !FILE_CONTENTS.contains(&name.as_str()));
                    row.extend(said.map(|(name, value)| (self.column(&name), value.to_owned())));
                }
                None if each.split.is_some() => row.push((self.column("part"), cells::value_of(&number.to_string()))),
                _ => self.add_fields(&mut row, "item", element, 0),
            }
            row
        };
        (1..).zip(elements(each, &array).unwrap_or_default()).map(own_row).collect()
    }

    /// Any other node's output: a list's elements, or the rows that an object holds and then its other fields.
    fn add_value(&mut self, value: &RawValue) {
        let is_rows = |field: &RawValue| {
            cells::list(field).is_some_and(|list| list.first().is_some_and(|first| first.get().starts_with('{')))
        };
        let (tables, others): (Vec<_>, Vec<_>) =
            cells::fields(value).unwrap_or_default().into_iter().partition(|(_, field)| is_rows(field));
        let (rows, others) = match &tables[..] {
            [(_, rows)] => (cells::list(rows), others),
            _ => (cells::list(value), Vec::new()),
        };
        for element in rows.unwrap_or_else(|| vec![value]) {
            let mut row = Vec::new();
            self.add_fields(&mut row, "output", element, 0);
            self.rows.push(row);
        }
        let mut last = Vec::new();
        for (name, field) in others {
            self.add_cell(&mut last, &name, field, 0, NESTING_MAX);
        }
        self.rows.extend((!last.is_empty()).then_some(last));
        if let Some(place) = self.columns.get_index_of("error") {
            self.put_errors_last(place);
        }
    }

    /// An object's fields, or anything else under `name`. The first `reserved` columns are the item's own.
    fn add_fields(&mut self, row: &mut Vec<(usize, Json)>, name: &str, value: &RawValue, reserved: usize) {
        match cells::fields(value) {
            Some(fields) => {
                fields.iter().for_each(|(name, field)| self.add_cell(row, name, field, reserved, NESTING_MAX))
            }
            None => self.add_cell(row, name, value, reserved, 0),
        }
    }

    fn add_cell(&mut self, row: &mut Vec<(usize, Json)>, name: &str, value: &RawValue, reserved: usize, depth: usize) {
        if let Some(fields) = cells::fields(value).filter(|fields| self.flattens && depth > 0 && !fields.is_empty()) {
            return fields
                .iter()
                .for_each(|(inner, field)| self.add_cell(row, &format!("{name}.{inner}"), field, reserved, depth - 1));
        }
        let mut name = name.to_owned();
        while self
            .columns
            .get_index_of(&name)
            .is_some_and(|place| place < reserved || row.iter().any(|(taken, _)| *taken == place))
        {
            name.insert_str(0, "output.");
        }
        row.push((self.column(&name), value.to_owned()));
    }

    /// The last column. An earlier list's `error` carries on; one of the user's own columns or fields keeps its name.
    fn add_errors(&mut self, errors: Vec<(usize, Json)>, earlier: Option<usize>) {
        let mut name = "error".to_owned();
        while self.columns.contains(&name) {
            name.insert_str(0, "item_");
        }
        let place = earlier.unwrap_or_else(|| self.column(&name));
        for (row, error) in errors {
            if self.rows[row].iter().all(|(taken, _)| *taken != place) {
                self.rows[row].push((place, error));
            }
        }
        self.put_errors_last(place);
    }

    fn put_errors_last(&mut self, place: usize) {
        let last = self.columns.len() - 1;
        self.columns.move_index(place, last);
        for (column, _) in self.rows.iter_mut().flatten().filter(|(column, _)| *column >= place) {
            *column = if *column == place { last } else { *column - 1 };
        }
        let is_error = |(column, value): &(usize, Json)| *column == last && !["null", "\"\""].contains(&value.get());
        self.failed_count = self.rows.iter().filter(|row| row.iter().any(is_error)).count();
        self.has_errors = true;
    }

    /// A row's cells, in the order of the columns.
    pub fn cells<'a>(&self, row: &'a [(usize, Json)]) -> Vec<&'a RawValue> {
        let mut cells = vec![RawValue::NULL; self.columns.len()];
        for (column, value) in row {
            cells[*column] = value;
        }
        cells
    }
}

fn is_file<'a>(names: impl Iterator<Item = &'a String> + Clone) -> bool {
    let is_known = |name: &String| ["path", "part"].contains(&name.as_str()) || FILE_CONTENTS.contains(&name.as_str());
    names.clone().any(|name| name == "path") && names.into_iter().all(is_known)
}
