//! Writing an output as a folder: a file for each item's `path`, or for each `{path, text}`.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use atlas_core::text::{self, quote};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::cells;
use super::destination::Destination;
use super::exported::Exported;
use super::table::{Entry, Outputs};
use super::work::Work;
use crate::documents::Format;
use crate::error::{Error, Result};
use crate::graph::as_array;

/// By path.
type Files = IndexMap<String, String>;

pub fn write(outputs: &Outputs, destination: &Destination, exported: &mut Exported) -> Result<()> {
    let mut left_out = None;
    let mut files = Files::new();
    let mut failed = indexmap::IndexSet::new();
    if outputs.is_list() {
        let text = outputs.text()?;
        let entries: Vec<Entry<'_>> = serde_json::from_str(&text).unwrap_or_default();
        let pieces = pieces(outputs, &mut files)?;
        for (entry, own_path) in entries.into_iter().zip(own_paths(outputs)?) {
            match (outputs.work_in(&entry).ok(), entry.path.or(own_path)) {
                (Some(work), _) if let Some(named) = named_files(&work.value) => add_all(&mut files, named)?,
                (Some(work), Some(path)) => {
                    left_out = left_out.or_else(|| work.left_out());
                    add_part(&mut files, path, &work, pieces.get(entry.index));
                }
                (Some(_), None) => return Err(no_paths(&exported.node)),
                (None, path) => drop(failed.insert(path.unwrap_or_else(|| format!("item {}", entry.index)))),
            }
        }
    } else {
        let work = outputs.work()?;
        add_all(&mut files, named_files(&work.value).ok_or_else(|| no_paths(&exported.node))?)?;
    }
    // A file that was split must not appear with a part missing.
    files.retain(|name, _| !failed.contains(name) && !name.strip_suffix(".md").is_some_and(|own| failed.contains(own)));
    exported.files = files.len();
    exported.warnings.extend(left_out);
    exported.warnings.extend(
        (!failed.is_empty()).then(|| {
            format!("{} failed or were not approved, and have no file: {}.", failed.len(), text::list(&failed))
        }),
    );

    // Every path is checked, and every file is on disk, before the first one appears.
    let places = files.keys().map(|name| destination.file_within(name)).collect::<Result<Vec<_>>>()?;
    check_apart(&places)?;
    let stage = |(place, text): (&PathBuf, &String)| destination.stage(place, |file| file.write_all(text.as_bytes()));
    let staged = places.iter().zip(files.values()).map(stage).collect::<Result<Vec<_>>>()?;
    staged.into_iter().zip(&places).try_for_each(|(file, place)| destination.put_in_place(file, place))
}

/// Two spellings may name one file, and one file's name may be another's folder.
fn check_apart(places: &[PathBuf]) -> Result<()> {
    let mut taken = HashSet::<&Path>::from_iter(places.iter().flat_map(|place| place.ancestors().skip(1)));
    let shared = places.iter().find(|place| !taken.insert(place));
    shared.map_or(Ok(()), |place| Err(named_twice(place)))
}

fn named_twice(path: &Path) -> Error {
    Error::argument(format!("two outputs name {}", quote(&path.to_string_lossy())), "Have each give its own path.")
}

/// For each item of a list that goes over another: the `path` that has come down to it.
fn own_paths(outputs: &Outputs) -> Result<impl Iterator<Item = Option<String>>> {
    let table = outputs.table(false)?;
    let column = table.columns.get_index_of("path");
    let path_of =
        move |row: Vec<(usize, cells::Json)>| cells::text(&row.iter().find(|(place, _)| Some(*place) == column)?.1);
    Ok(table.rows.into_iter().map(path_of).chain(std::iter::repeat(None)))
}

fn no_paths(node: &str) -> Error {
    let next =
        "Export a for_each over a folder, or an output that is {path, text} or a list of those; or give a file's name.";
    Error::argument(format!("the output of {} names no files", quote(node)), next)
}

/// `{path, text}`, a list of those, or an object that holds such a list.
fn named_files(output: &RawValue) -> Option<Vec<(String, String)>> {
    let file = |value: &RawValue| {
        let fields = cells::fields(value)?;
        Some((cells::text(fields.get("path")?)?, cells::text(fields.get("text")?)?))
    };
    let several =
        |value: &RawValue| cells::list(value).filter(|list| !list.is_empty())?.into_iter().map(file).collect();
    file(output)
        .map(|one| vec![one])
        .or_else(|| several(output))
        .or_else(|| cells::fields(output)?.into_values().find_map(several))
}

fn add_all(files: &mut Files, named: Vec<(String, String)>) -> Result<()> {
    for (path, text) in named {
        if files.insert(path.clone(), text).is_some() {
            return Err(named_twice(Path::new(&path)));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct Piece {
    path: String,
    text: Option<String>,
}

/// The pieces of a folder that was split. A blank file has none, so it is added here as it is.
fn pieces(outputs: &Outputs, files: &mut Files) -> Result<Vec<Piece>> {
    let Some((each, folder)) = outputs.what_was_split()? else { return Ok(Vec::new()) };
    let whole: Vec<Piece> = serde_json::from_str(&folder).unwrap_or_default();
    files.extend(
        whole.into_iter().filter_map(|file| Some((file.path, file.text.filter(|text| text.trim().is_empty())?))),
    );
    Ok(serde_json::from_str(&as_array(each, &folder)).unwrap_or_default())
}

/// The parts of a file that was split are joined by the space that was between them. Text that was read from a PDF is
/// no PDF, so it gains `.md`.
fn add_part(files: &mut Files, path: String, work: &Work, piece: Option<&Piece>) {
    let own_text = || cells::text(cells::fields(&work.value)?.get("text")?);
    let part = work.text().or_else(own_text).unwrap_or_else(|| work.value.get().to_owned());
    let file = files.entry(if Format::of_name(&path).is_text() { path } else { path + ".md" }).or_default();
    if let Some(before) = piece.and_then(|piece| piece.text.as_deref()) {
        let opening = &before[..before.len() - before.trim_start().len()];
        file.extend([opening, part.trim(), &before[before.trim_end().len()..]]);
    } else if file.is_empty() && work.typed_text().is_some() {
        *file = part;
    } else {
        file.extend([if file.is_empty() { "" } else { "\n" }, part.trim_end_matches('\n'), "\n"]);
    }
}
