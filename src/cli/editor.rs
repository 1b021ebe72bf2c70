//! Adding Atlas to an editor's settings for the current folder.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::text::{self, MIB};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstRootNode};

use super::args::Editor;
use crate::config::Home;
use crate::error::{Error, Result};
use crate::mcp::{BRIEF_FLAG, ToolSet};
use crate::platform::{self, RealPath};
use crate::store::AtPath;

/// The Python Atlas's program, whose entry this one's replaces.
const PYTHON_SERVER: &str = "atlas-mcp";

#[derive(Default)]
pub struct Installed {
    pub written: Vec<PathBuf>,
    /// Files of the skill that were there already, with other content.
    pub kept: Vec<PathBuf>,
}

pub fn install(editor: Editor, tools: &[ToolSet], home: &Home) -> Result<Installed> {
    let (settings, key, skills) = match editor {
        Editor::Claude => (".mcp.json", "mcpServers", ".claude/skills/atlas"),
        Editor::Cursor => (".cursor/mcp.json", "mcpServers", ".cursor/skills/atlas"),
        Editor::Vscode => (".vscode/mcp.json", "servers", ".github/skills/atlas"),
    };
    let folder = std::env::current_dir()?;
    let mut installed = Installed::default();
    let mut options = Vec::new();
    if Home::locate(None).is_ok_and(|usual| usual.root() != home.root()) {
        options.push(("--home", home.root().display().to_string()));
    }
    let sets: Vec<String> = tools.iter().map(text::variant_name).collect();
    options.extend((!sets.is_empty()).then(|| ("--tools", sets.join(","))));

    let file = folder.join(settings);
    let old = match platform::read_text_file(&file, 4 * MIB) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        old => old.at(&file)?,
    };
    let program = lasting_program(home, &mut installed)?;
    let new = with_entry(&old, key, &program.display().to_string(), options).map_err(|reason| {
        Error::new(
            Code::InvalidConfig,
            format!("{} was left as it is: {reason}", file.display()),
            "Fix the file, then try again.",
        )
    })?;
    if new != old {
        replace(&file, &new).at(&file)?;
        installed.written.push(file);
    }
    for (name, content) in crate::skill::files() {
        let file = PathBuf::from_iter(folder.join(skills).join(name).components());
        match std::fs::read(&file) {
            Ok(there) => installed.kept.extend((there != content.as_bytes()).then_some(file)),
            Err(_) => installed.written.push(replace(&file, &content).at(&file).map(|()| file)?),
        }
    }
    Ok(installed)
}

/// This program, or a copy of it in the home if it was started from a package manager's cache.
fn lasting_program(home: &Home, installed: &mut Installed) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    if !own.ancestors().any(is_package_cache) {
        return Ok(own);
    }
    let folder = home.root().join("bin");
    let copy = folder.join(own.file_name().unwrap_or_default());
    let digest_of = |file: &Path| Digest::of_copy(std::fs::File::open(file)?, io::sink());
    if digest_of(&copy).ok() != Some(digest_of(&own).at(&own)?) {
        let new = std::fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(&folder)).at(&folder)?;
        std::fs::copy(&own, new.path().join("new")).at(&folder)?;
        // Windows lets a running program be moved, but not replaced.
        let _ = std::fs::rename(&copy, new.path().join("old"));
        std::fs::rename(new.path().join("new"), &copy).at(&copy)?;
        installed.written.push(copy.clone());
    }
    Ok(copy)
}

/// uv and pipx tag their caches. Cargo's build folder and a virtual environment have the same tag, and are there to stay.
fn is_package_cache(folder: &Path) -> bool {
    let holds = |name: &str| folder.join(name).exists();
    let is_tagged = holds("CACHEDIR.TAG") && !holds("pyvenv.cfg") && !holds(".rustc_info.json");
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    is_tagged || name == "_npx" || name == "dlx" || name.starts_with("bunx-")
}

/// Comments, layout, other servers, and the entry's other fields and arguments stay as they are.
fn with_entry(
    settings: &str,
    key: &str,
    command: &str,
    options: Vec<(&str, String)>,
) -> std::result::Result<String, String> {
    let root = CstRootNode::parse(settings, &ParseOptions::default()).map_err(|error| error.to_string())?;
    let entry =
        root.object_value_or_create().and_then(|top| top.object_value_or_create(key)?.object_value_or_create("atlas"));
    let entry = entry.ok_or_else(|| format!("it is not an object of the form {{\"{key}\": {{\"atlas\": {{}}}}}}"))?;
    let text_of = |node: CstNode| node.as_string_lit()?.decoded_value().ok();
    let program = entry.get("command").and_then(|field| text_of(field.value()?)).unwrap_or(command.to_owned());
    let old_arguments = entry.array_value("args").map(|old| old.elements().into_iter().filter_map(text_of).collect());
    let mut arguments: Vec<String> = old_arguments.unwrap_or(vec!["mcp".to_owned()]);
    let is_called = |word: &str, name: &str| Path::new(word).file_stem() == Some(name.as_ref());
    if is_called(&program, PYTHON_SERVER)
        || (is_called(&program, "uv") && arguments.iter().any(|word| word == PYTHON_SERVER))
    {
        arguments = vec!["mcp".to_owned()];
    } else if entry.get("url").is_some() || !(program == command || is_called(&program, "atlas")) {
        return Err("its `atlas` entry starts another server; remove or rename that entry".to_owned());
    }
    for (flag, value) in options {
        let old = arguments.iter().position(|argument| argument.split('=').next() == Some(flag));
        let replaced = old.map_or(arguments.len()..arguments.len(), |at| {
            at..arguments.len().min(at + 1 + usize::from(arguments[at] == flag))
        });
        arguments.splice(replaced, [flag.to_owned(), value]);
    }
    if !arguments.iter().any(|argument| argument == BRIEF_FLAG) {
        arguments.push(BRIEF_FLAG.to_owned());
    }
    let arguments = CstInputValue::Array(arguments.into_iter().map(CstInputValue::String).collect());
    for (name, value) in [("type", "stdio".into()), ("command", command.into()), ("args", arguments)] {
        match entry.get(name) {
            Some(field) => field.set_value(value),
            None => _ = entry.append(name, value),
        }
    }
    Ok(root.to_string())
}

/// Whole or not at all, through a symlink, and with the permissions that the file had.
fn replace(file: &Path, content: &str) -> io::Result<()> {
    let file = file.real_path().unwrap_or_else(|_| file.to_owned());
    let folder = file.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let permissions = std::fs::File::options().append(true).create(true).open(&file)?.metadata()?.permissions();
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(content.as_bytes()).and_then(|()| new.as_file().set_permissions(permissions))?;
    Ok(new.persist(&file).map(drop)?)
}
