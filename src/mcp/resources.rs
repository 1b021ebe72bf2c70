//! What a client can read by address: the skill, the workflow schema, and runs' artifacts.

use std::sync::Arc;

use atlas_core::text::{self, quote};
use rmcp::ErrorData;
use rmcp::model::{ContentBlock, Resource, ResourceContents, ResourceTemplate};
use serde_json::{Value, json};

use crate::blocking::OffThread;
use crate::service::Service;
use crate::skill;
use crate::views::ReadArgs;

const RUNS: &str = "atlas://runs/";

/// Each one's address, media type and text.
fn built_in() -> impl Iterator<Item = (String, &'static str, String)> {
    let schema = ("atlas://schemas/workflow.json".to_owned(), "application/json", skill::WORKFLOW_SCHEMA.to_owned());
    skill::files().map(|(name, text)| (format!("atlas://skill/{name}"), "text/markdown", text)).chain([schema])
}

pub fn list() -> Vec<Resource> {
    let listed = built_in().map(|(uri, kind, text)| {
        let title = text.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or("The JSON Schema of a workflow");
        Resource::new(&uri, uri.trim_start_matches("atlas://")).with_description(title).with_mime_type(kind)
    });
    listed.collect()
}

pub fn template() -> ResourceTemplate {
    ResourceTemplate::new(format!("{RUNS}{{run_id}}/{{+name}}"), "artifact")
        .with_description("A run's artifact, such as `draft.output`, whole.")
}

/// `runs` is `None` for a server that does not offer the workflow tools.
pub async fn read(runs: Option<&Arc<Service>>, uri: String) -> Result<ResourceContents, ErrorData> {
    if let Some((service, (run_id, name))) = runs.zip(uri.strip_prefix(RUNS).and_then(|path| path.split_once('/'))) {
        let args =
            ReadArgs { run_id: run_id.into(), name: name.into(), limit: Some(usize::MAX), ..ReadArgs::default() };
        let page = service.blocking(move |service| service.views.read_artifact(&args)).await;
        let page = page.map_err(|error| ErrorData::resource_not_found(error.0.error.clone(), Some(json!(error))))?;
        return Ok(ResourceContents::text(page.text, uri).with_mime_type("text/plain"));
    }
    let (uri, kind, text) = built_in().find(|(known, ..)| *known == uri).ok_or_else(|| {
        let hint = text::suggest(&uri, built_in().map(|(uri, ..)| uri));
        ErrorData::resource_not_found(format!("There is no resource {}. {hint}", quote(&uri)), None)
    })?;
    Ok(ResourceContents::text(text, uri).with_mime_type(kind))
}

/// To the outputs of a run's result. A brief result links only to those that it does not hold whole.
pub fn links(result: &Value, is_brief: bool) -> Vec<ContentBlock> {
    let Some((run_id, outputs)) = result["run_id"].as_str().zip(result["outputs"].as_object()) else {
        return Vec::new();
    };
    let linked = outputs.iter().filter(|(_, output)| !is_brief || output["complete"] == false);
    let link = |name: String| Resource::new(format!("{RUNS}{run_id}/{name}"), name).with_mime_type("text/plain");
    linked.map(|(node, _)| ContentBlock::resource_link(link(format!("{node}.output")))).collect()
}
