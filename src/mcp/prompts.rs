//! Workflows as prompts, which editors show as commands. Choosing one asks the assistant to run it, and runs nothing.

use atlas_core::workflow::{self, TASK};
use rmcp::model::{GetPromptResult, Prompt, PromptArgument, PromptMessage, Role};
use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::planner::Planner;

/// Saved ones first. This blocks.
pub fn list(planner: &Planner) -> Vec<Prompt> {
    let mut entries = planner.list_workflows().workflows;
    entries.retain(|entry| entry.valid);
    entries.sort_by_key(|entry| entry.built_in);
    let prompts = entries.into_iter().map(|entry| {
        let text = planner.workflow_file(&entry.id).and_then(|file| file.text()).ok().filter(|_| !entry.is_script);
        let inputs = text.and_then(|text| workflow::validate(&text).checked).map(|checked| checked.workflow.inputs);
        let inputs = inputs.into_iter().flatten().map(|(name, schema)| {
            let about = schema["description"].as_str().unwrap_or("A value, or the path of a file or folder.");
            PromptArgument::new(name).with_description(about).with_required(schema.get("default").is_none())
        });
        let task = PromptArgument::new(TASK).with_description("What to work on.").with_required(false);
        let description =
            Some(entry.description).filter(|text| !text.is_empty()).unwrap_or(format!("Run {}.", entry.name));
        Prompt::new(entry.id, Some(description), Some([task].into_iter().chain(inputs).collect()))
    });
    prompts.collect()
}

/// This blocks.
pub fn get(planner: &Planner, id: &str, mut inputs: Map<String, Value>) -> Result<GetPromptResult> {
    let (id_field, steps) = if planner.workflow_file(id)?.is_script {
        ("script_id", "Preview it with atlas_run_script and dry_run, show me the quote, and then run it.")
    } else {
        (
            "workflow_id",
            "Preview it with atlas_dry_run_workflow, show me the quote, and then run it with atlas_run_workflow.",
        )
    };
    inputs.retain(|_, value| value != "");
    let mut arguments = json!({id_field: id});
    if let Some(task) = inputs.shift_remove(TASK) {
        arguments[TASK] = task;
    }
    if !inputs.is_empty() {
        arguments["inputs"] = inputs.into();
    }
    let text = format!(
        "Run the Atlas workflow `{id}`. {steps} Give any input that is a path as an attachment of that name. The arguments:\n{arguments}"
    );
    Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)]))
}
