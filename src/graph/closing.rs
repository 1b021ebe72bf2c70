//! The closing `summary`: one more step, whose failure does not fail the run.

use atlas_core::digest::Digest;
use atlas_core::run::{RunState, StepId};
use atlas_core::step::{Catch, Content, HashedText, Input, Supplied};
use atlas_core::text::clip;
use atlas_core::workflow::{CLOSING, Node, Product, Reference, TASK, Workflow};

use super::lowered::Graph;
use crate::step::{Scope, Step};
use crate::store::Artifacts;

const PROMPT: &str = "Below are a task and the opening of each result that a workflow made for it. In a few sentences, in the task's \
language, tell the person who asked what was done and what came of it. Say only what the results show.";
const RECAP_CHARS_MAX: usize = 200;
const TASK_CHARS_MAX: usize = 400;
pub const RESULTS_CHARS_MAX: usize = 24_000;

pub fn closing_node(workflow: &Workflow) -> Option<Node> {
    let summary = workflow.summary.as_ref()?;
    let prompt = format!("{PROMPT}\n{}", summary.prompt_hint).trim_end().to_owned();
    Some(Node { prompt, model: summary.model.clone(), ..Node::new(CLOSING.to_owned()) })
}

/// The start of an output's first paragraph.
pub fn recap(output: &[u8]) -> String {
    clip(
        String::from_utf8_lossy(&output[..output.len().min(64 * RECAP_CHARS_MAX)])
            .trim()
            .split("\n\n")
            .next()
            .unwrap_or_default(),
        RECAP_CHARS_MAX,
    )
}

pub fn step(graph: &Graph) -> Option<Step> {
    Some(Step {
        spec: graph.closing.clone()?,
        id: StepId::new(None, CLOSING, 1),
        scope: Scope::default().catching(Catch::All),
    })
}

/// The task, then each node's last output, in an order that timing has no part in.
pub fn outputs(graph: &Graph, state: &RunState) -> Vec<(String, Digest)> {
    let newest = |id: &String| {
        (1..).map_while(|pass| state.steps.get(&StepId::new(None, id, pass))).last()?.product(Product::Output)
    };
    let nodes = graph
        .checked
        .topology
        .order
        .iter()
        .map(|&node| &graph.specs[node].name)
        .filter_map(|id| Some((format!("{id}.output"), newest(id)?)));
    graph.plan.given.get(TASK).map(|task| (TASK.to_owned(), task.sha256)).into_iter().chain(nodes).collect()
}

/// This blocks.
pub fn supplied(artifacts: &Artifacts, outputs: &[(String, Digest)]) -> Supplied {
    let lines = outputs.iter().map(|(name, digest)| match artifacts.read(*digest) {
        Ok(task) if name == TASK => format!("{name}: {}\n", clip(&String::from_utf8_lossy(&task), TASK_CHARS_MAX)),
        Ok(output) => format!("{name}: {}\n", recap(&output)),
        Err(_) => format!("{name} is damaged\n"),
    });
    let results = Content::Inline(HashedText::new(clip(&lines.collect::<String>(), RESULTS_CHARS_MAX)));
    Supplied { inputs: vec![Input::new(Reference::given("results"), results)], ..Supplied::default() }
}
