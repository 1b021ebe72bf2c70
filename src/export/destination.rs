//! Where an export may write, and writing a file there whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Component, Path, PathBuf};

use atlas_core::problem::Code;
use atlas_core::text::quote;
use tempfile::TempPath;

use crate::config::Home;
use crate::error::{Error, Result};
use crate::platform::{self, RealPath};
use crate::store::AtPath;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Xlsx,
    JsonLines,
    Json,
    Markdown,
    Text,
}

const KINDS: &str = ".csv, .xlsx, .jsonl, .json, .md or .txt";

impl FileFormat {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "csv" => Some(Self::Csv),
            "xlsx" => Some(Self::Xlsx),
            "jsonl" => Some(Self::JsonLines),
            "json" => Some(Self::Json),
            "md" => Some(Self::Markdown),
            "txt" => Some(Self::Text),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Owner {
        overwrites: bool,
    },
    /// A model may have chosen the path, so it writes only data: no program, no setting, and over nothing.
    Tool,
}

#[derive(Clone)]
pub struct Destination {
    /// With its links followed.
    pub path: PathBuf,
    /// `None` for a folder.
    pub format: Option<FileFormat>,
    caller: Caller,
    base_dir: PathBuf,
    private: Vec<PathBuf>,
}

/// No shell has expanded a tool's argument, and a folder named `%USERPROFILE%` or `$HOME` is never what was meant.
fn starts_with_variable(path: &Path) -> bool {
    let first = path.iter().next().unwrap_or_default().to_string_lossy();
    let name = first.strip_prefix('$').or_else(|| first.strip_prefix('%')?.strip_suffix('%'));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphabetic() || "_:{}".contains(c)))
}

impl Destination {
    /// Everything that can be refused before there is anything to write is refused here.
    pub fn new(home: &Home, base_dir: &Path, given: &Path, caller: Caller) -> Result<Self> {
        let given = &platform::without_stray_quotes(given);
        let unfit = || format!("{} cannot be written", given.display());
        if platform::has_forbidden_name(given) {
            return Err(Error::argument(unfit(), platform::MEND_THE_NAME));
        }
        let path = Home::resolve(base_dir, given).at(given)?.real_as_far_as_it_exists();
        if starts_with_variable(given) && !path.parent().is_some_and(Path::exists) {
            return Err(Error::argument(
                unfit(),
                "Atlas expands no variable in a path. Use `~` for the user's folder.",
            ));
        }
        let is_folder = given.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir();
        let format = FileFormat::of(given).filter(|_| !is_folder);
        if format.is_none() && !is_folder {
            let message = format!("{} is not a kind of file that Atlas writes", quote(&given.to_string_lossy()));
            return Err(Error::argument(message, format!("End it in {KINDS}; or in `/`, for a folder.")));
        }
        let private =
            home.private_paths().into_iter().chain([home.workflows_dir().real_as_far_as_it_exists()]).collect();
        let destination = Self { path, format, caller, base_dir: base_dir.real_as_far_as_it_exists(), private };
        if is_folder {
            destination.check_place(&destination.path)?
        } else {
            destination.check_file(&destination.path)?
        }
        Ok(destination)
    }

    /// The place in this folder of a file that a model may have named.
    pub fn file_within(&self, name: &str) -> Result<PathBuf> {
        let relative = Path::new(name);
        let is_plain = relative.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            && relative.file_name().is_some()
            && !name.contains(|c: char| c == '\\' || c.is_control())
            && !platform::has_forbidden_name(relative);
        let path = self.path.join(relative).real_as_far_as_it_exists();
        let is_in_git = relative.components().any(|part| part.as_os_str().eq_ignore_ascii_case(".git"));
        if !is_plain || is_in_git || !path.starts_with(&self.path) || self.path.join(relative).is_symlink() {
            let message = format!("the path {} does not stay within the folder, so nothing was written", quote(name));
            return Err(Error::new(
                Code::NotAllowed,
                message,
                "Have the node give relative paths, with `/` and no `..`.",
            ));
        }
        self.check_file(&path).map(|()| path)
    }

    fn check_place(&self, path: &Path) -> Result<()> {
        let mut base = self.base_dir.components().peekable();
        let mut own_parts = path.components().skip_while(|part| base.next_if_eq(part).is_some());
        let is_hidden = own_parts.any(|part| part.as_os_str().to_string_lossy().starts_with('.'));
        let fault = if self.private.iter().any(|private| path.starts_with(private)) {
            "holds keys, settings or runs"
        } else if is_hidden && self.caller == Caller::Tool {
            "is hidden, and the tool writes nothing hidden"
        } else {
            return Ok(());
        };
        Err(Error::new(Code::NotAllowed, format!("{} {fault}", path.display()), "Choose another path."))
    }

    fn check_file(&self, path: &Path) -> Result<()> {
        self.check_place(path)?;
        let shown = path.display();
        match self.caller {
            Caller::Tool if FileFormat::of(path).is_none() => {
                let message = format!("the tool writes only {KINDS} files, and not {shown}");
                Err(Error::new(Code::NotAllowed, message, "The user can write it with `atlas export`."))
            }
            Caller::Tool if path.symlink_metadata().is_ok() => {
                Err(Error::argument(format!("{shown} exists"), "Choose a new path."))
            }
            Caller::Owner { overwrites } if path.is_dir() || (!overwrites && path.symlink_metadata().is_ok()) => Err(
                Error::argument(format!("{shown} exists"), "Choose a new path, or add --overwrite to replace a file."),
            ),
            _ => check_closed(path),
        }
    }

    /// Writes a file under another name beside its place. It is removed if it is dropped.
    pub fn stage(&self, path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<TempPath> {
        let stage = || {
            let folder = path.parent().unwrap_or(path);
            std::fs::create_dir_all(folder)?;
            let file = platform::new_shared_file(folder)?;
            let mut writer = BufWriter::new(file.as_file());
            write(&mut writer).and_then(|()| writer.flush())?;
            drop(writer);
            file.as_file().sync_all()?;
            io::Result::Ok(file.into_temp_path())
        };
        stage().map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                Error::new(Code::TooLarge, error.to_string(), "Write it as .csv or .jsonl, which have no such limit.")
            }
            _ => Error::new(
                Code::Io,
                format!("{}: {error}", path.display()),
                "Check the folder's permissions and free space.",
            ),
        })
    }

    pub fn put_in_place(&self, staged: TempPath, path: &Path) -> Result<()> {
        let placed = if self.caller == (Caller::Owner { overwrites: true }) {
            staged.persist(path)
        } else {
            staged.persist_noclobber(path)
        };
        if placed.is_err() {
            check_closed(path)?;
        }
        Ok(placed.map_err(io::Error::from).at(path)?)
    }
}

fn check_closed(file: &Path) -> Result<()> {
    if platform::is_held_open(file) {
        return Err(Error::new(Code::Io, format!("{} is in use", file.display()), platform::CLOSE_THE_FILE));
    }
    Ok(())
}
