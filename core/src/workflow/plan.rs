//! The plan: all that a run needs but the keys. It is stored with the run, which never looks elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ForEach, Node, Reference, Target, Workflow, folder_of, name_within};
use crate::digest::Digest;
use crate::model::{Binding, ModelRef};
use crate::money::NanoUsd;
use crate::problem::Path;

/// The name of the step that writes the `summary`. No node can have it.
pub const CLOSING: &str = "(summary)";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    #[serde(default, skip_serializing_if = "PlanKind::is_graph")]
    pub kind: PlanKind,
    /// With overrides applied and models bound. A script or team has no nodes here: its ledger declares them.
    pub workflow: Workflow,
    /// The workflow that each `workflow` node runs, by that node's name, such as `outer/inner`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub children: BTreeMap<String, Workflow>,
    /// The node that writes the `summary`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closing: Option<Node>,
    /// The task, the inputs, the attachments and the imports, by the names that nodes consume.
    pub given: BTreeMap<String, Given>,
    pub models: BTreeMap<ModelRef, Binding>,
    pub cap: Option<Cap>,
    /// The caller's, or else the workflow's, or else the owner's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patience_s: Option<f64>,
    /// How many items of each outermost list are run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<u32>,
    /// For the nodes that do not say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub economy: bool,
    pub reuse: Reuse,
    pub origin: Origin,
    /// Present if the plan has an agent, and the owner has files collected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collect: Option<Collect>,
}

/// The way in which a run asks for its steps.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum PlanKind {
    #[default]
    Graph,
    /// Its text is `origin.source`.
    Script {
        /// For calls that name none.
        model: Option<ModelRef>,
    },
    Team,
}

impl PlanKind {
    pub fn is_graph(&self) -> bool {
        *self == Self::Graph
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Collect {
    pub rules: Vec<CollectRule>,
    pub excluded_dirs: Vec<String>,
}

/// An artifact that the run starts with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Given {
    pub sha256: Digest,
    pub bytes: u64,
    /// The model is shown its name, size and hash, and not its content.
    pub summary_only: bool,
    pub imported_from: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<GivenKind>,
    /// It was imported from a search or a tool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_untrusted: bool,
    /// The file that its text was read from, and that file's size. A command is given this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<(Digest, u64)>,
    /// Of a table: its rows, as a JSON array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Digest>,
    /// The images whose markers are in its text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Digest>,
    /// Why it has no text, though it was not attached as `summary_only`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
}

impl Given {
    pub fn artifacts(&self) -> impl Iterator<Item = Digest> {
        self.forms().chain(self.images.iter().copied())
    }

    /// Its text, its file and its rows.
    pub fn forms(&self) -> impl Iterator<Item = Digest> {
        [Some(self.sha256), self.original.map(|(digest, _)| digest), self.rows].into_iter().flatten()
    }

    /// The artifact that a `for_each` takes its items from.
    pub fn list_for(&self, each: &ForEach) -> Digest {
        self.rows.filter(|_| each.takes_rows()).unwrap_or(self.sha256)
    }
}

/// Where an attachment was read from, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttachedPath {
    pub path: PathBuf,
    pub glob: Option<String>,
    pub sheet: Option<String>,
    pub encoding: Option<String>,
}

/// Absent for the task, an attachment or an import.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GivenKind {
    Input,
    InputDefault,
}

/// A node of a plan, at any depth.
pub struct Placed<'a> {
    /// Such as `outer/inner`.
    pub name: String,
    pub place: Path,
    pub node: &'a Node,
}

impl Placed<'_> {
    /// Where a problem of the workflow that `parent` runs is reported.
    pub fn path_within(parent: &str, path: Path) -> Path {
        if parent.is_empty() { path } else { Path([Path::of(&format!("<{parent}>")).0, path.0].concat()) }
    }
}

/// The lowest of the limits that were set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cap {
    pub nanousd: NanoUsd,
    pub set_by: CapSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapSource {
    Settings,
    Workflow,
    Call,
    Default,
}

impl CapSource {
    /// Where to change it.
    pub fn place(self) -> &'static str {
        match self {
            Self::Settings => "max_cost_usd in the owner's settings.json",
            Self::Workflow => "the workflow's guards.max_cost_usd",
            Self::Call => "the run's max_cost_usd",
            Self::Default => "the run's max_cost_usd, whose default is default_max_cost_usd in settings.json",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reuse {
    /// The runs whose results may be taken; an earlier one is preferred.
    pub runs: Vec<String>,
    /// Nodes that run again whatever those runs hold.
    pub rerun: BTreeSet<String>,
    /// A `tool` node that only reads is called again, as attached paths are read again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_afresh: bool,
    /// `tool` nodes in a list that were named in `rerun`, of which only the calls that were left in doubt are made again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub resend: BTreeSet<String>,
}

/// How the plan was asked for, so that `reuse_from` can fill in what a later call leaves out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The artifact that holds the workflow's text.
    pub source: Digest,
    pub base_spec_sha256: Digest,
    /// The models that the text itself names, by node.
    pub base_models: BTreeMap<String, ModelRef>,
    pub overrides: Overrides,
    pub max_cost_nanousd: Option<NanoUsd>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patience_s: Option<f64>,
    /// The id under which to save the text once the run is done.
    pub persist_as: Option<String>,
    /// What the relative folders in the text were resolved against, if it names any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_dir: Option<PathBuf>,
    /// By name, so that a later run can read them again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attached: BTreeMap<String, AttachedPath>,
    /// Of the local time when it was asked for, so that `now` is the same for every process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utc_offset_s: Option<i32>,
    /// The `now` of an unfinished run that this one carries on. A new one would make it pay for, and post, its work again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub now: Option<jiff::Timestamp>,
}

impl Plan {
    pub fn attached_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.origin.attached.values().map(|attached| &attached.path)
    }

    /// Where an input of the sub-workflow `outer` comes from: a node or the run's own inputs, and the workflow that names it so.
    /// `None` if only an item or a part is passed down.
    pub fn passed_down<'a>(&'a self, outer: &'a str, input: &'a Reference) -> Option<(&'a str, &'a Reference)> {
        let (Target::Given(name), false) = (&input.target, outer.is_empty()) else { return Some((outer, input)) };
        let node = self.node(outer).filter(|node| node.for_each.is_none())?;
        let passed = node.with.get(name).filter(|passed| passed.pointer.is_none())?;
        self.passed_down(outer.rsplit_once('/').map_or("", |(above, _)| above), passed)
    }

    /// Covers everything that decides what the run does and may spend.
    pub fn execution_sha256(&self) -> Digest {
        let mut covered = json!({
        "spec": self.workflow.fingerprint(),
                    "given": self.given,
                    "models": self.models,
                    "cap": self.cap.map(|cap| cap.nanousd),
                    "reuse": self.reuse,
        });
        if !self.children.is_empty() {
            covered["children"] = self.children.values().map(|child| json!(child.fingerprint())).collect();
        }
        if let Some(sample) = self.sample {
            covered["sample"] = sample.into();
        }
        if self.economy {
            covered["economy"] = true.into();
        }
        if !self.kind.is_graph() {
            covered["kind"] = json!([self.kind, self.origin.source]);
        }
        Digest::of_json(covered)
    }

    /// The root, and each child with the name of the node that runs it.
    pub fn workflows(&self) -> impl Iterator<Item = (&str, &Workflow)> {
        [("", &self.workflow)].into_iter().chain(self.children.iter().map(|(parent, child)| (parent.as_str(), child)))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Placed<'_>> {
        let written = self.workflows().flat_map(|(parent, workflow)| {
            workflow.nodes.iter().enumerate().map(move |(index, node)| Placed {
                name: name_within(parent, &node.id),
                place: Placed::path_within(parent, super::node_path(index)),
                node,
            })
        });
        written.chain(self.closing.iter().map(|node| Placed {
            name: CLOSING.to_owned(),
            place: Path::of("summary"),
            node,
        }))
    }

    pub fn nodes_mut(&mut self) -> impl Iterator<Item = (String, &mut Node)> {
        let workflows = [("", &mut self.workflow)]
            .into_iter()
            .chain(self.children.iter_mut().map(|(parent, child)| (parent.as_str(), child)));
        let written = workflows.flat_map(|(parent, workflow)| {
            workflow.nodes.iter_mut().map(move |node| (name_within(parent, &node.id), node))
        });
        written.chain(self.closing.iter_mut().map(|node| (CLOSING.to_owned(), node)))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        let (workflow, id) =
            name.rsplit_once('/').map_or((Some(&self.workflow), name), |(parent, id)| (self.children.get(parent), id));
        workflow?.nodes.iter().chain(&self.closing).find(|node| node.id == id)
    }

    pub fn has(&self, is_wanted: impl Fn(&Node) -> bool) -> bool {
        self.workflows().flat_map(|(_, workflow)| &workflow.nodes).chain(&self.closing).any(is_wanted)
    }

    /// Each folder that is copied, with the patterns of all that any node includes in it.
    pub fn workdirs(&self) -> BTreeMap<&String, Vec<String>> {
        let mut workdirs = BTreeMap::<&String, BTreeSet<String>>::new();
        for (_, workflow) in self.workflows() {
            for node in &workflow.nodes {
                if let Some(workdir) = folder_of(workflow, node) {
                    workdirs.entry(workdir).or_default().extend(node.include.iter().cloned());
                }
            }
        }
        workdirs.into_iter().map(|(workdir, patterns)| (workdir, Vec::from_iter(patterns))).collect()
    }

    /// The lowest cap over a node: the run's, or that of a workflow which it is in.
    pub fn cap_over(&self, name: &str) -> Option<NanoUsd> {
        let parents = name.match_indices('/').filter_map(|(at, _)| self.children.get(&name[..at]));
        parents
            .filter_map(|child| NanoUsd::from_usd(child.guards.max_cost_usd?))
            .chain(self.cap.map(|cap| cap.nanousd))
            .min()
    }

    /// Whether some call to this model settles at a cost that it reports, which no reservation bounds.
    pub fn is_unmetered(&self, binding: &Binding) -> bool {
        binding.reports_cost
            && (binding.is_subscription()
                || self.has(|node| !node.is_agent() && self.chain(node).any(|other| other == binding)))
    }

    /// The node's models that could be bound, in the order in which they are tried.
    pub fn chain<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Binding> {
        node.chain().filter_map(|model| self.models.get(model))
    }
}

impl Workflow {
    /// Covers everything but `description` and `meta`.
    pub fn fingerprint(&self) -> Digest {
        let Self { name, nodes, edges, entry, guards, fork, inputs, summary, description: _, meta: _ } = self;
        let mut covered = vec![json!(name), json!(nodes), json!(edges), json!(entry), json!(guards), json!(fork)];
        covered.extend((!inputs.is_empty() || summary.is_some()).then(|| json!([inputs, summary])));
        Digest::of_json(covered.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CollectRule {
    /// Relative, with `/`. A `*` also crosses folders.
    pub pattern: String,
    /// An artifact is named `<name_prefix>.<its path>`.
    pub name_prefix: String,
    /// A label: `output`, `raw` or `report`.
    #[serde(default, skip_serializing)]
    pub role: Option<String>,
    /// An ending to leave out of the name, such as `.md`.
    pub ext: Option<String>,
}

/// Node id to the fields that replace that node's.
pub type Overrides = Map<String, Value>;
