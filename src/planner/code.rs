//! Compiling a workflow's JavaScript when it is validated, so that a typo is found before anything is paid for.

use atlas_core::problem::{Code, Problem};
use atlas_core::step::scripts::{ScriptReport, ScriptTask};
use atlas_core::workflow::{Workflow, node_path};

use crate::javascript::Evaluators;

/// If no evaluator can be started, this finds nothing, and the run says so. This blocks.
pub fn syntax_faults(workflow: &Workflow) -> Vec<Problem> {
    let evaluators = Evaluators::default();
    let mut faults = Vec::new();
    for (index, node) in workflow.nodes.iter().enumerate() {
        for (key, code) in [("code", &node.code), ("check", &node.check)] {
            let Some(code) = code.clone() else { continue };
            let place = node_path(index).key(key);
            if !code.contains("return") && !code.contains("throw") {
                let hint = "It is the body of a function: write `return` before its result.";
                faults.push(Problem::error(Code::ScriptError, place, format!("`{key}` never returns anything"), hint));
            } else if let Ok(ScriptReport::Threw(message)) =
                evaluators.evaluate(&ScriptTask { code, is_syntax_check: true, ..ScriptTask::default() })
            {
                let hint = format!(
                    "Correct it. Write `{key}: |` and put the code on the lines below, so that YAML leaves it alone."
                );
                faults.push(Problem::error(Code::ScriptError, place, message, hint));
            }
        }
    }
    faults
}
