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

/// The newest `<node>.files`, and the step that left it.
pub fn list_named<'a>(state: &'a RunState, name: &'a str) -> Option<(&'a StepId, Digest)> {
    let passes = state.passes(name.trim().strip_suffix(".files")?).filter(|(id, _)| !id.is_in_item());
    passes.filter_map(|(id, step)| Some((id, step.product(Product::Files)?))).next_back()
}

pub fn write(artifacts: &Artifacts, step: &StepId, list: Digest, destination: &Destination) -> Result<Exported> {
    if destination.format.is_some() {
        return Err(Error::argument("kept files go into a folder", "Give a path that ends in `/`."));
    }
    let files: Vec<KeptFile> = artifacts.read_json(list)?;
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
