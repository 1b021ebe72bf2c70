//! Writing the files that a command kept into a folder.

use std::io::Write;

use atlas_core::digest::Digest;
use atlas_core::run::{RunState, StepId};
use atlas_core::workflow::Product;

use super::destination::Destination;
use super::exported::Exported;
use crate::error::{Error, Result};
use crate::platform;
use crate::store::{Artifacts, AtPath};
use crate::workspace::KeptFile;

/// Lists of kept files, each with its item's index if its paths do not begin with that yet.
type Lists = Vec<(Option<u32>, Digest)>;

/// The newest `<node>.files`, with those of any item that it leaves out, and the step that left them.
pub fn lists_named<'a>(state: &'a RunState, name: &'a str) -> Option<(&'a StepId, Lists)> {
    let node = name.trim().strip_suffix(".files")?;
    state.passes(node).rev().filter(|(id, _)| !id.is_in_item()).find_map(|(id, step)| {
        let gathered = step.kept_files();
        let items = state.passes(node).filter(|(item, _)| item.item.is_some() && item.parent().as_ref() == Some(id));
        let left_out = items.filter(|(_, item)| gathered.is_none() || item.product(Product::Files).is_none());
        let of_items = left_out.filter_map(|(id, item)| Some((id.item, item.kept_files()?)));
        let lists = Vec::from_iter(gathered.map(|list| (None, list)).into_iter().chain(of_items));
        (!lists.is_empty()).then_some((id, lists))
    })
}

pub fn write(artifacts: &Artifacts, step: &StepId, lists: Lists, destination: &Destination) -> Result<Exported> {
    if destination.format.is_some() {
        return Err(Error::argument("kept files go into a folder", "Give a path that ends in `/`."));
    }
    let mut files = Vec::new();
    for (item, list) in lists {
        let folder = item.map(|index| format!("{index}/")).unwrap_or_default();
        let own = artifacts.read_json::<Vec<KeptFile>>(list)?;
        files.extend(own.into_iter().map(|file| KeptFile { path: format!("{folder}{}", file.path), ..file }));
    }
    // Every path is checked, and every file is on disk, before the first one appears.
    let places = files.iter().map(|file| destination.file_within(&file.path)).collect::<Result<Vec<_>>>()?;
    let mut staged = Vec::new();
    for (file, place) in files.iter().zip(&places) {
        let content = artifacts.read(file.sha256)?;
        staged.push(destination.stage(place, |new| new.write_all(&content))?);
    }
    for ((new, place), file) in staged.into_iter().zip(&places).zip(&files) {
        destination.put_in_place(new, place)?;
        platform::set_executable(place, file.executable).at(place)?;
    }
    let path = destination.path.display().to_string();
    Ok(Exported { path, node: step.node.clone(), rows: None, files: files.len(), warnings: Vec::new() })
}
