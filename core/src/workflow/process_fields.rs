//! Reading the fields of agents and commands.

use std::collections::BTreeMap;

use super::fields::{Field, Fields};
use super::spec::{Node, NodeKind};
use crate::globs::Globs;
use crate::problem::Code;
use crate::text::{command_words, quote};

const PATH_CHARS_MAX: usize = 4096;
const RUN_HINT: &str = "List the program and each argument, as in `run: [cargo, test]`. There is no shell; for one, use `[sh, -c, \"...\"]`, or on Windows `[cmd, /c, \"...\"]`.";
const SHELL_OPERATORS: [&str; 8] = ["&&", "||", "|", ";", ">", ">>", "<", "2>&1"];
/// A command with `baseline_of` takes these from the other.
const TAKEN_FROM_OTHER: [&str; 9] =
    ["run", "workdir", "workdir_from", "include", "cwd", "env", "allow_web", "runs_on", "setup"];

/// Those that decide the graph's shape, and so come before `tunables`.
pub fn read_sources(fields: &mut Fields<'_>, node: &mut Node) {
    if node.kind == NodeKind::Command {
        node.baseline_of = fields.optional("baseline_of").and_then(|id| id.label(usize::MAX));
    }
    if node.baseline_of.is_some() {
        for key in TAKEN_FROM_OTHER {
            let hint = "Remove it here, and set it on that command.";
            fields.refuse(key, Code::InvalidValue, "comes from the command that `baseline_of` names", hint);
        }
    } else if matches!(node.kind, NodeKind::CodingAgent | NodeKind::Command) {
        let sources = fields.optional("workdir_from").map(|list| list.words()).unwrap_or_default();
        node.workdir_from = sources.iter().filter_map(|id| id.label(usize::MAX)).collect();
    }
}

/// Those that a run may override.
pub fn tunables(fields: &mut Fields<'_>, node: &mut Node) {
    if node.is_agent() {
        if let Some(agent) = fields.present("agent") {
            node.agent = Some(agent).filter(|agent| !agent.is_blank()).and_then(|agent| agent.choice());
        }
        if let Some(choice) = fields.present("instructions") {
            node.instructions = if choice.is_blank() { None } else { choice.choice() }.unwrap_or_default();
        }
    }
    if !node.runs_process() || node.baseline_of.is_some() {
        return;
    }
    if let Some(variables) = fields.present("env") {
        node.env = if variables.is_blank() { BTreeMap::new() } else { read_variables(&variables) };
    }
    if node.kind == NodeKind::Research {
        return;
    }
    if !node.workdir_from.is_empty() {
        let hint = "Remove one. To work on another folder, set `workdir` on the first agent of the chain.";
        fields.refuse("workdir", Code::InvalidValue, "cannot stand beside `workdir_from`", hint);
    } else if let Some(workdir) = fields.present("workdir") {
        let is_cleared = node.kind == NodeKind::Command && workdir.is_blank();
        node.workdir = if is_cleared { None } else { workdir.label(PATH_CHARS_MAX) };
    }
    if let Some(globs) = fields.present("include") {
        node.include = read_globs(&globs);
    }
    if let Some(setup) = fields.present("setup") {
        node.setup = if setup.is_blank() { None } else { read_list_or_line(&setup) }.unwrap_or_default();
    }
    if let Some(cwd) = fields.present("cwd") {
        node.cwd = if cwd.is_blank() { None } else { path_within(&cwd) };
    }
}

/// The fields of a process that a run may change. `run` may then be one line, as a person types a command.
pub fn apply_overrides(fields: &mut Fields<'_>, node: &mut Node) {
    if node.kind == NodeKind::CodingAgent
        && let Some(is_allowed) = fields.optional("allow_no_change").and_then(|field| field.boolean())
    {
        node.allow_no_change = is_allowed;
    }
    if node.kind != NodeKind::Command || node.baseline_of.is_some() {
        return;
    }
    let Some(run) = fields.present("run") else { return };
    node.run = read_list_or_line(&run).unwrap_or_default();
}

fn read_list_or_line(run: &Field<'_>) -> Option<Vec<String>> {
    if run.list().is_some() { read_argv(run) } else { split(run, &run.text()?) }
}

/// The rest.
pub fn read(fields: &mut Fields<'_>, node: &mut Node) {
    let flag = |fields: &mut Fields<'_>, key| fields.optional(key).and_then(|field| field.boolean());
    if node.baseline_of.is_none() {
        node.allow_web = flag(fields, "allow_web").unwrap_or(false);
    }
    if node.kind == NodeKind::CodingAgent {
        node.writable = flag(fields, "writable");
        node.allow_no_change = flag(fields, "allow_no_change").unwrap_or(false);
        if node.workdir_from.is_empty() && fields.present("workdir").is_none() {
            let hint =
                "Name the folder to work on, of which the agent gets a copy; or another agent, in `workdir_from`.";
            fields.required("workdir", hint);
        }
    }
    if node.is_agent() {
        return read_allowed_paths(fields, node);
    }
    node.outputs = fields.optional("outputs").map(|globs| read_globs(&globs)).unwrap_or_default();
    if node.baseline_of.is_none() {
        node.run = fields.required("run", RUN_HINT).and_then(|run| read_argv(&run)).unwrap_or_default();
    }
}

fn read_allowed_paths(fields: &mut Fields<'_>, node: &mut Node) {
    let Some(list) = fields.optional("allowed_paths") else { return };
    node.allowed_paths = list.words().iter().filter_map(|path| path.label(PATH_CHARS_MAX)).collect();
    if node.makes_diff() && !node.allowed_paths.is_empty() {
        let message = "an agent that can write has no `allowed_paths`";
        list.report::<()>(Code::InvalidValue, message, "Remove them, or set `writable: false`.");
    }
}

fn read_argv(run: &Field<'_>) -> Option<Vec<String>> {
    match run.list() {
        Some(words) if !words.is_empty() => Some(words.iter().filter_map(Field::argument).collect()),
        _ => run.report(Code::InvalidValue, format!("{} must be a list that is not empty", run.name()), RUN_HINT),
    }
}

fn split(run: &Field<'_>, line: &str) -> Option<Vec<String>> {
    let words = command_words(line).filter(|words| !words.is_empty());
    let Some(words) = words else {
        return run.report(Code::InvalidValue, format!("{} is not a command line", run.name()), "Close each quote.");
    };
    let is_assignment = words[0].split_once('=').is_some_and(|(name, _)| is_variable_name(name));
    if is_assignment || words.iter().any(|word| SHELL_OPERATORS.contains(&word.as_str())) {
        let hint = if cfg!(windows) {
            format!("Write cmd /c '{line}'.")
        } else {
            format!("Write sh -c {}.", shlex::try_quote(line).unwrap_or_default())
        };
        return run.report(Code::InvalidValue, format!("{} needs a shell, and there is none", run.name()), hint);
    }
    Some(words)
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn read_variables(field: &Field<'_>) -> BTreeMap<String, String> {
    let entries = field.fields().map(Fields::named).unwrap_or_default();
    let variable = |(name, value): (&str, Field<'_>)| {
        if !is_variable_name(name) {
            let message = format!("{} is not the name of a variable", quote(name));
            return value.report(Code::InvalidValue, message, "Write `NAME: value`, with letters, digits and `_`.");
        }
        Some((name.to_owned(), value.argument()?))
    };
    entries.into_iter().filter_map(variable).collect()
}

fn read_globs(list: &Field<'_>) -> Vec<String> {
    let glob = |field: &Field<'_>| {
        let pattern = path_within(field)?;
        match Globs::fault(&pattern) {
            Some(fault) => {
                let message = format!("{} is not a pattern: {fault}", quote(&pattern));
                field.report(Code::InvalidValue, message, "Write it like reports/*.xml or src/**/gen_*.py.")
            }
            None if pattern == "." => Some("**".to_owned()),
            None => Some(pattern),
        }
    };
    if list.is_blank() { Vec::new() } else { list.words().iter().filter_map(glob).collect() }
}

/// With `/` between its parts. The folder itself is `.`.
fn path_within(field: &Field<'_>) -> Option<String> {
    let written = field.label(PATH_CHARS_MAX)?.replace('\\', "/");
    let parts = Vec::from_iter(written.split('/').filter(|part| !matches!(*part, "" | ".")));
    let has_drive = written.as_bytes().get(1) == Some(&b':');
    if written.starts_with(['/', '~']) || has_drive || parts.contains(&"..") || written.contains('\0') {
        let message = format!("{} leads out of the copy", quote(&written));
        return field.report(Code::InvalidValue, message, "Write a path from the top of `workdir`, with no `..`.");
    }
    Some(if parts.is_empty() { ".".to_owned() } else { parts.join("/") })
}
