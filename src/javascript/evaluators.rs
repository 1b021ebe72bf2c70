//! The processes that evaluate code. Starting one takes far longer than most tasks do, so they are kept until this is dropped.

use std::io;
use std::sync::Mutex;

use atlas_core::step::scripts::{ScriptReport, ScriptTask};
use atlas_process::BlockingSupervised;

use super::evaluate::EVALUATE;
use crate::blocking::locked;

#[derive(Default)]
pub struct Evaluators {
    idle: Mutex<Vec<BlockingSupervised>>,
}

impl Evaluators {
    /// An error is the machine's, and never the code's. This blocks.
    pub fn evaluate(&self, task: &ScriptTask) -> io::Result<ScriptReport> {
        let line = serde_json::to_string(task)? + "\n";
        let idle = locked(&self.idle).pop();
        // A task has no effects, so one whose process has died can simply be given to a new one.
        idle.and_then(|process| self.ask(process, &line).ok()).map_or_else(|| self.ask(start()?, &line), Ok)
    }

    fn ask(&self, mut process: BlockingSupervised, line: &str) -> io::Result<ScriptReport> {
        process.write(line.as_bytes())?;
        let report = serde_json::from_str(&process.read_line()?)?;
        if !matches!(report, ScriptReport::OutOfTime | ScriptReport::OutOfMemory) {
            locked(&self.idle).push(process);
        }
        Ok(report)
    }
}

fn start() -> io::Result<BlockingSupervised> {
    let mut command = atlas_process::command(atlas_process::own_program()?, &atlas_process::Input::Lifeline)?;
    command.arg(EVALUATE);
    BlockingSupervised::spawn(command)
}
