//! A script's `agent` and `gate` calls as nodes, each with an id that a replay gives it again.

use std::collections::{BTreeMap, HashMap};

use atlas_core::model::ModelRef;
use atlas_core::problem::{Code, Path, Position, Problem};
use atlas_core::run::StepId;
use atlas_core::step::{
    Content, Fingerprints, HashedText, Input, Selections, StepSpec, Supplied, project, reach_outside, reuse_keys,
};
use atlas_core::workflow::{ApprovalMode, Node, NodeKind, Plan, PlanKind, Reference, asked_form, asked_node};
use serde_json::{Map, Value, json};

use super::protocol::CallRequest;
use crate::step::{Kept, Reusable};

/// The steps that hold what a script returned, or why it did not.
pub const RESULT: &str = "result";
pub const SCRIPT: &str = "script";

const LABEL_CHARS_MAX: usize = 64;
/// An `llm` node's fields that `agent` takes. Each may also be written in camel case.
const FIELDS: [&str; 13] = [
    "model",
    "fallback",
    "schema",
    "system",
    "tools",
    "max_turns",
    "thinking",
    "max_output_tokens",
    "runs_on",
    "temperature",
    "seed",
    "timeout_s",
    "retry",
];

pub struct ScriptCall {
    pub id: StepId,
    pub node: Node,
    pub supplied: Supplied,
    pub phase: Option<String>,
    pub position: Option<Position>,
}

pub struct Namer {
    model: Option<ModelRef>,
    phase_models: BTreeMap<String, Value>,
    /// By node: the question if it is a gate, and how often it has been asked.
    nodes: HashMap<String, (Option<String>, u32)>,
}

/// With the names of the options that were not applied.
type Named = Result<(ScriptCall, Vec<String>), Box<Problem>>;

impl Namer {
    pub fn new(plan: &Plan, phase_models: BTreeMap<String, Value>) -> Self {
        let model = if let PlanKind::Script { model } = &plan.kind { model.clone() } else { None };
        Self { model, phase_models, nodes: HashMap::new() }
    }

    pub fn agent(&mut self, CallRequest { prompt, mut options, phase, .. }: CallRequest) -> Named {
        let id = self.next_id(&mut options, None);
        let named = ["phase", "phaseTitle"].map(|key| options.shift_remove(key)).into_iter().flatten().next();
        let phase = named.and_then(|title| title.as_str().map(str::to_owned)).or(phase);
        let mut fields = Map::new();
        let mut ignored = Vec::new();
        for (key, value) in
            options.into_iter().filter(|(key, value)| !(value.is_null() || (key == "required" && *value == true)))
        {
            match FIELDS.into_iter().find(|field| field.replace('_', "").eq_ignore_ascii_case(&key.replace('_', ""))) {
                Some(field) => drop(fields.insert(field.to_owned(), value)),
                None => ignored.push(key),
            }
        }
        let of_phase = phase.as_ref().and_then(|title| self.phase_models.get(title)).cloned();
        if let Some(model) = of_phase.or(self.model.as_ref().map(|model| json!(model))) {
            fields.entry("model").or_insert(model);
        }
        let node = Node { prompt, ..asked_node(&id.node, &fields.into(), false)? };
        Ok((ScriptCall { id, node, supplied: Supplied::default(), phase, position: None }, ignored))
    }

    pub fn gate(&mut self, CallRequest { prompt, mut options, phase, .. }: CallRequest) -> Named {
        let allows_changes = match options.shift_remove("allowChanges") {
            Some(Value::Bool(allows)) => allows,
            None | Some(Value::Null) => false,
            Some(_) => {
                return Err(Problem::error(
                    Code::InvalidValue,
                    Path::default(),
                    "allowChanges must be true or false",
                    "Correct it.",
                )
                .into());
            }
        };
        let form = asked_form(&options.shift_remove("form").unwrap_or_default())?;
        let id = self.next_id(&mut options, Some(json!([allows_changes, prompt, form]).to_string()));
        let shown = match options.shift_remove("show") {
            Some(Value::Object(named)) => named,
            None | Some(Value::Null) => Map::new(),
            Some(one) => Map::from_iter([("material".to_owned(), one)]),
        };
        let input = |(name, value): (String, Value)| {
            let text = value.as_str().map_or_else(|| format!("{value:#}"), str::to_owned);
            Input::new(
                Reference::given(&slug(&name).unwrap_or("material".to_owned())),
                Content::Inline(HashedText::new(text)),
            )
        };
        let approval_mode = if allows_changes { ApprovalMode::Routed } else { ApprovalMode::Binary };
        let node = Node {
            kind: NodeKind::Human,
            prompt,
            approval_mode,
            form,
            consumes: Vec::new(),
            ..Node::new(id.node.clone())
        };
        let supplied = Supplied { inputs: shown.into_iter().map(input).collect(), ..Supplied::default() };
        let is_shown = |from: &Reference| supplied.inputs.iter().any(|input| input.reference == *from);
        if let Some((name, from)) = node.form_sources().find(|(_, from)| !is_shown(from)) {
            let message = format!("the form's `from` names `{from}`, which is not in `show`");
            let hint = "Name one of `show`'s keys, or give the field a `default`.";
            return Err(Problem::error(Code::InvalidValue, Path::of("form").key(name), message, hint).into());
        }
        Ok((
            ScriptCall { id, node, supplied, phase, position: None },
            options.into_iter().map(|(key, _)| key).collect(),
        ))
    }

    /// A node is one label's agents, or one question. Another with the same label is numbered.
    fn next_id(&mut self, options: &mut Map<String, Value>, question: Option<String>) -> StepId {
        let label = options.shift_remove("label").filter(|label| !label.is_null());
        let label = label.and_then(|label| slug(&label.as_str().map_or_else(|| label.to_string(), str::to_owned)));
        let label = label.unwrap_or(if question.is_some() { "gate" } else { "agent" }.to_owned());
        let is_free = |id: &String| {
            ![RESULT, SCRIPT].contains(&id.as_str()) && self.nodes.get(id).is_none_or(|(asked, _)| *asked == question)
        };
        let id = [label.clone()]
            .into_iter()
            .chain((2..).map(|nth| format!("{label}-{nth}")))
            .find(is_free)
            .unwrap_or_default();
        let (_, count) = self.nodes.entry(id.clone()).or_insert((question, 0));
        *count += 1;
        StepId::new(None, &id, *count)
    }
}

/// Letters and digits of any script, joined by `-`.
pub fn slug(label: &str) -> Option<String> {
    let words: Vec<&str> =
        label.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect();
    (!words.is_empty()).then(|| words.join("-").chars().take(LABEL_CHARS_MAX).collect())
}

/// What an earlier run has for a call. Its inputs are all inline, so no artifact is read.
pub fn earlier_result<'a>(
    spec: &StepSpec,
    id: &StepId,
    supplied: &Supplied,
    reusable: &'a Reusable,
    fingerprints: &Fingerprints,
) -> Option<&'a Kept> {
    let key = project(spec, supplied, &Selections::default(), |_| Err(())).ok()?.key;
    reusable.take(&reuse_keys(spec, key, None, &reach_outside(spec, None, fingerprints)), id)
}
