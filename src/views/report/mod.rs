//! A run as one HTML file that needs nothing else and runs no script. It is ordered for someone who was not there.

mod contents;
mod costs;
mod decisions;
mod html;
mod items;
mod opening;
mod pictures;
mod result;
mod run;
mod setup;
mod spend;
mod steps;

use atlas_core::run::RunId;

use self::contents::Contents;
use self::run::Run;
use super::Views;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::render;

pub struct Report {
    pub run_id: RunId,
    pub html: String,
}

impl Views {
    pub fn report(&self, run_id: &str) -> Result<Report> {
        let folder = self.folder(run_id)?;
        let read = || {
            let (state, status) = folder.read()?;
            Result::Ok((Graph::new(folder.plan(&state)?)?, state, status))
        };
        let (graph, state, status) = read().map_err(|error: Error| error.in_run(&folder.id))?;
        let run = Run::new(&folder, &graph, &state, status);
        let mut contents = Contents::new(&run);

        // A large text is written out where it first appears, so the order of these decides where that is.
        let result = result::section(&run, &mut contents);
        let items = items::section(&run, &mut contents);
        let setup = setup::section(&run, &mut contents);
        let steps = steps::section(&run, &mut contents);
        let sections = [
            ("result", "Result", result),
            ("problems", "What went wrong", opening::problems(&run)),
            ("decisions", "Decisions", decisions::section(&run)),
            ("items", "Items", items),
            ("cost", "Cost", costs::section(&run)),
            ("graph", "Graph", pictures::graphs(&run)),
            ("timeline", "Timeline", pictures::timeline(&run)),
            ("log", "The script’s log", setup::script_log(&run)),
            ("setup", "What it was given", setup),
            ("steps", "Steps", steps),
        ];
        let filled = || sections.iter().filter(|(.., html)| !html.is_empty());
        let links = String::from_iter(filled().map(|(id, title, _)| format!("<a href=\"#{id}\">{title}</a> ")));
        let mut body = opening::banner(&run, &contents.damage) + &format!("<nav>{links}</nav>");
        body.extend(filled().map(|(id, title, html)| format!("<section id=\"{id}\"><h2>{title}</h2>{html}</section>")));
        let title = format!("{} · run {}", state.header.graph, folder.id);
        Ok(Report { html: render::document(&title, &body), run_id: folder.id.clone() })
    }
}
