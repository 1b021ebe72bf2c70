//! What a node does, with only the settings that its kind has. A `Node` holds every kind's fields, and is for files.

use std::collections::BTreeMap;

use atlas_provider_sdk::Thinking;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::model::Binding;
use crate::workflow::{
    AgentKind, ApprovalMode, Backend, Collect, Form, ITEM, Instructions, Node, NodeKind, Plan, READ_ARTIFACT,
    Reference, TASK, served,
};

/// The tool that reads the knowledge base is any whose name starts so.
const KNOWLEDGE_TOOL_PREFIX: &str = "kb_";
const SEARCH_RESULTS_DEFAULT: u32 = 5;

#[derive(Debug)]
pub enum Work {
    Llm(LlmWork),
    Agent(AgentWork),
    Command(CommandWork),
    Gate(GateWork),
    Search(SearchWork),
    Workflow(WorkflowWork),
    /// Its code is the spec's `prompt`.
    Script,
    Tool(ToolWork),
}

#[derive(Debug)]
pub struct ToolWork {
    pub name: String,
    pub args: serde_json::Map<String, serde_json::Value>,
    pub with: BTreeMap<String, Reference>,
    pub once_per: Option<Reference>,
}

#[derive(Debug)]
pub struct LlmWork {
    pub system: Option<String>,
    pub thinking: Option<Thinking>,
    pub temperature: Option<f64>,
    pub seed: Option<i64>,
    pub tools: Option<ToolLoop>,
    pub check: Option<String>,
}

#[derive(Debug)]
pub struct ToolLoop {
    pub names: Vec<String>,
    pub turns_max: u32,
    /// The backend behind `web_search`.
    pub searcher: Option<Box<Binding>>,
    /// What `read_artifact` offers of the run's task, inputs and attachments.
    pub readable_givens: BTreeMap<String, Digest>,
    /// The nodes whose outputs `read_artifact` offers. They all come before this one, so timing plays no part.
    pub readable_nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentWork {
    pub kind: AgentKind,
    /// Whether what it does to its copy is kept, as a diff.
    pub writes: bool,
    /// False for a `research` agent, which only reads.
    pub runs_programs: bool,
    pub instructions: Instructions,
    pub allow_no_change: bool,
    pub allow_web: bool,
    pub allowed_paths: Vec<String>,
    pub turns_max: u32,
    pub collect: Option<Collect>,
}

#[derive(Debug)]
pub struct CommandWork {
    pub argv: Vec<String>,
    pub allow_web: bool,
    pub outputs: Vec<String>,
    /// It tries another command on the untouched folder, so a failure is only news.
    pub is_baseline: bool,
}

#[derive(Debug)]
pub struct GateWork {
    pub may_request_changes: bool,
    pub form: Form,
}

#[derive(Debug)]
pub struct SearchWork {
    pub backend: Backend,
    pub queries: Vec<String>,
    pub results_max: u32,
    pub allowed_domains: Vec<String>,
    pub collection: Option<String>,
}

#[derive(Debug)]
pub struct WorkflowWork {
    /// The node's own `with`.
    pub with: BTreeMap<String, Reference>,
    /// All that the workflow is given: `with`, and the task and the item unless `with` replaces them.
    pub passed: Vec<(String, Reference)>,
}

impl Work {
    /// `is_nested` says that the node is in a sub-workflow, which sees nothing of its parent's.
    pub(super) fn lower(plan: &Plan, node: &Node, is_nested: bool) -> Self {
        match node.kind {
            NodeKind::Llm => Self::Llm(LlmWork {
                system: node.system.clone(),
                thinking: node.thinking,
                temperature: node.temperature,
                seed: node.seed,
                tools: (!node.tools.is_empty()).then(|| ToolLoop::lower(plan, node, is_nested)),
                check: node.check.clone(),
            }),
            NodeKind::Script => Self::Script,
            NodeKind::Tool => Self::Tool(ToolWork {
                name: node.tool.clone().unwrap_or_default(),
                args: node.args.clone(),
                once_per: node.once_per.clone(),
                with: node.with.clone(),
            }),
            NodeKind::CodingAgent | NodeKind::Research => Self::Agent(AgentWork {
                kind: node.agent.unwrap_or_default(),
                writes: node.makes_diff(),
                runs_programs: node.kind == NodeKind::CodingAgent,
                instructions: node.instructions,
                allow_no_change: node.allow_no_change,
                allow_web: node.allow_web,
                allowed_paths: node.allowed_paths.clone(),
                turns_max: node.turns(),
                collect: plan.collect.clone(),
            }),
            NodeKind::Command => Self::Command(CommandWork {
                argv: node.run.clone(),
                allow_web: node.allow_web,
                outputs: node.outputs.clone(),
                is_baseline: node.baseline_of.is_some(),
            }),
            NodeKind::Human => Self::Gate(GateWork {
                may_request_changes: node.approval_mode == ApprovalMode::Routed,
                form: node.form.clone(),
            }),
            NodeKind::Search => Self::Search(SearchWork {
                backend: node.backend,
                queries: node.queries.clone(),
                results_max: node.max_results.unwrap_or(SEARCH_RESULTS_DEFAULT),
                allowed_domains: node.allowed_domains.clone(),
                collection: node.collection.clone(),
            }),
            NodeKind::Workflow => {
                let implied = [TASK].into_iter().chain(node.for_each.as_ref().map(|_| ITEM));
                let implied = implied.filter(|name| !node.with.contains_key(*name));
                let implied = implied.map(|name| (name.to_owned(), Reference::given(name)));
                let passed = node.with.clone().into_iter().chain(implied).collect();
                Self::Workflow(WorkflowWork { with: node.with.clone(), passed })
            }
        }
    }

    pub fn is_gate(&self) -> bool {
        matches!(self, Self::Gate(_))
    }

    /// `None` unless it is a gate that has one.
    pub fn form(&self) -> Option<&Form> {
        if let Self::Gate(gate) = self { Some(&gate.form).filter(|form| !form.is_empty()) } else { None }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self, Self::Agent(_))
    }

    pub fn is_script(&self) -> bool {
        matches!(self, Self::Script)
    }

    pub fn own_tool(&self) -> Option<&ToolWork> {
        if let Self::Tool(tool) = self { Some(tool) } else { None }
    }

    /// The tools whose definitions it needs: its own, or its model's.
    pub fn tool_names(&self) -> Option<&[String]> {
        let own = self.own_tool().map(|tool| std::slice::from_ref(&tool.name));
        own.or(self.tools().map(|tools| &tools.names[..]))
    }

    pub fn check(&self) -> Option<&String> {
        if let Self::Llm(llm) = self { llm.check.as_ref() } else { None }
    }

    pub fn is_search(&self) -> bool {
        matches!(self, Self::Search(_))
    }

    pub fn uses_model(&self) -> bool {
        matches!(self, Self::Llm(_) | Self::Agent(_))
    }

    pub fn runs_process(&self) -> bool {
        matches!(self, Self::Agent(_) | Self::Command(_))
    }

    pub fn makes_diff(&self) -> bool {
        matches!(self, Self::Agent(AgentWork { writes: true, .. }))
    }

    pub fn tools(&self) -> Option<&ToolLoop> {
        if let Self::Llm(llm) = self { llm.tools.as_ref() } else { None }
    }

    pub fn reads_artifacts(&self) -> bool {
        self.tools().is_some_and(ToolLoop::reads_artifacts)
    }

    pub fn system(&self) -> Option<&str> {
        if let Self::Llm(llm) = self { llm.system.as_deref() } else { None }
    }

    pub fn thinking(&self) -> Option<Thinking> {
        if let Self::Llm(llm) = self { llm.thinking } else { None }
    }

    /// The most calls that one step makes, if it makes many of sizes that nobody knows beforehand.
    pub fn turns_max(&self) -> Option<u32> {
        if let Self::Agent(agent) = self { Some(agent.turns_max) } else { Some(self.tools()?.turns_max) }
    }

    pub fn is_baseline(&self) -> bool {
        matches!(self, Self::Command(CommandWork { is_baseline: true, .. }))
    }

    /// What it gives to the workflow that it runs, by that workflow's names.
    pub fn passed(&self) -> &[(String, Reference)] {
        if let Self::Workflow(workflow) = self { &workflow.passed } else { &[] }
    }
}

impl ToolLoop {
    fn lower(plan: &Plan, node: &Node, is_nested: bool) -> Self {
        let reads_givens = node.tools.iter().any(|tool| tool == READ_ARTIFACT) && !is_nested;
        let givens = plan.given.iter().filter(|(_, given)| reads_givens && !given.summary_only);
        Self {
            names: node.tools.clone(),
            turns_max: node.turns(),
            searcher: node.searcher().and_then(|model| plan.models.get(&model).cloned()).map(Box::new),
            readable_givens: givens.map(|(name, given)| (name.clone(), given.sha256)).collect(),
            readable_nodes: Vec::new(),
        }
    }

    pub fn reads_artifacts(&self) -> bool {
        self.names.iter().any(|name| name == READ_ARTIFACT)
    }

    pub fn reads_knowledge(&self) -> bool {
        self.names.iter().any(|name| name.starts_with(KNOWLEDGE_TOOL_PREFIX) && served(name).is_none())
    }
}
