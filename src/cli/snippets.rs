//! Problems, shown against the text that has them.

use std::io::Write;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use atlas_core::problem::Problem;

use super::terminal::one_line;

pub fn show(problems: &[Problem], name: &str, source: &str) {
    let renderer = if console::colors_enabled_stderr() { Renderer::styled() } else { Renderer::plain() };
    let (name, lines): (_, Vec<&str>) = (one_line(name), source.lines().collect());
    for problem in problems {
        let level = if problem.is_error() { Level::ERROR } else { Level::WARNING };
        let code = problem.code.to_string();
        let path = one_line(&problem.path.to_string());
        let mut group = Group::with_title(level.primary_title(one_line(&problem.message)).id(code));
        if let (Some(number), Some(column)) = (problem.line, problem.column) {
            // One character for another, so that columns stay true.
            let line = lines
                .get(number - 1)
                .map_or_else(String::new, |line| line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}"));
            let start = line.char_indices().nth(column - 1).map_or(line.len(), |(at, _)| at);
            let length = line[start..].find([':', ',', ']', '}', ' ']).unwrap_or(line.len() - start);
            let mark = AnnotationKind::Primary.span(start..start + length).label(path);
            group = group.element(Snippet::source(line).line_start(number).path(&name).annotation(mark));
        }
        let report = [group.element(Level::HELP.message(one_line(&problem.hint)))];
        let _ = writeln!(std::io::stderr(), "{}\n", renderer.render(&report));
    }
}
