//! Reading what a run holds.

use atlas_core::digest::Digest;
use atlas_core::problem::Code;
use atlas_core::run::{Baseline, Ending, RunState, StepId, StepStart, StepState};
use atlas_core::text::{self, non_blank, quote};
use atlas_core::workflow::{Given, Plan, Product};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Views;
use crate::error::{Error, Result};

const PAGE_CHARS_DEFAULT: usize = 20_000;

type Pick = fn(&StepState) -> Option<Digest>;

/// What `<node>.<suffix>` names in a step.
const SUFFIXES: [(&str, Pick); 9] = [
    ("output", |step| step.product(Product::Output)),
    ("diff", |step| step.product(Product::Diff)),
    ("partial_diff", |step| step.product(Product::PartialDiff)),
    ("files", StepState::kept_files),
    ("transcript", |step| step.attempts.last()?.transcript()),
    ("error", |step| step.product(Product::Error)),
    ("changes", |step| step.product(Product::Changes)),
    ("input", |step| Some(step.start.as_ref()?.projection)),
    ("system", |step| step.start.as_ref()?.system),
];

#[derive(Default, Deserialize, JsonSchema)]
pub struct ReadArgs {
    /// The run's id, the end of it, or `last`.
    pub run_id: String,
    /// `<node>.output`, `<node>.input` (exactly what the model was sent), `<node>.system`, `<node>.diff`, `<node>.partial_diff`, `<node>.files`, `<node>.transcript`, `<node>.error`, `<node>.changes`, `task`, an attachment's or collected file's name, a script's `report-1.html`, or any SHA-256 that atlas_get_run shows. `#/field` selects a part of JSON.
    pub name: String,
    /// An earlier pass of the node, as `author@1` or just `1`; or an item, as `author@1[7]`. Default: the newest that has this artifact.
    pub step: Option<String>,
    /// The character to start at, from 0. Use the last page's next_offset.
    pub offset: Option<usize>,
    /// How many characters to return. Default 20000.
    pub limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct ArtifactPage {
    pub text: String,
    /// Of the whole artifact, verified just now.
    pub sha256: Digest,
    /// Null on the last page.
    pub next_offset: Option<usize>,
    pub total_chars: usize,
    pub step: Option<StepId>,
    /// Empty for the input of an item, if it is stored in parts.
    pub path: String,
}

pub struct Artifact {
    pub bytes: Vec<u8>,
    pub step: Option<StepId>,
    sha256: Digest,
    path: String,
}

#[derive(Serialize)]
pub struct TextPage {
    text: String,
    next_offset: Option<usize>,
    total_chars: usize,
}

impl TextPage {
    pub fn of(whole: &str, offset: Option<usize>, limit: Option<usize>) -> Result<Self> {
        let offset = offset.unwrap_or(0);
        let limit = limit.unwrap_or(PAGE_CHARS_DEFAULT);
        let total_chars = whole.chars().count();
        if limit == 0 || offset > total_chars {
            let message = format!("the artifact has {total_chars} characters, and this page holds none of them");
            return Err(Error::argument(message, "Start at offset 0 with a limit above 0, and follow next_offset."));
        }
        let next_offset = Some(offset.saturating_add(limit)).filter(|next| *next < total_chars);
        Ok(Self { text: whole.chars().skip(offset).take(limit).collect(), next_offset, total_chars })
    }
}

impl Views {
    pub fn artifact(&self, args: &ReadArgs) -> Result<Artifact> {
        let folder = self.folder(&args.run_id)?;
        let read = || {
            let (state, _) = folder.read()?;
            let (name, pointer) = args
                .name
                .trim()
                .split_once("#/")
                .map_or((args.name.trim(), None), |(name, path)| (name, Some(format!("/{path}"))));
            let (sha256, step) = find(&state, &folder.plan(&state)?, name, non_blank(&args.step).map(str::trim))?;
            let artifacts = folder.artifacts();
            let mut bytes = in_parts(&state, sha256)
                .map_or_else(|| artifacts.read(sha256), |start| artifacts.read_projection(start))?;
            if pointer.is_some() {
                let missing = |reason| {
                    Error::new(Code::ArtifactNotFound, reason, format!("Read all of `{name}` to see its parts."))
                };
                bytes = atlas_core::step::select(String::from_utf8_lossy(&bytes), pointer.as_deref())
                    .map_err(missing)?
                    .as_bytes()
                    .to_vec();
            }
            Ok(Artifact {
                bytes,
                step,
                sha256,
                path: if in_parts(&state, sha256).is_some() { String::new() } else { artifacts.path_to_show(sha256) },
            })
        };
        read().map_err(|error: Error| error.in_run(&folder.id))
    }

    pub fn read_artifact(&self, args: &ReadArgs) -> Result<ArtifactPage> {
        let Artifact { bytes, step, sha256, path } = self.artifact(args)?;
        let whole = String::from_utf8(bytes)
            .map_err(|_| Error::argument(format!("{} is not text", quote(&args.name)), format!("Open {path}.")))?;
        let TextPage { text, next_offset, total_chars } = TextPage::of(&whole, args.offset, args.limit)?;
        Ok(ArtifactPage { text, sha256, next_offset, total_chars, step, path })
    }

    /// The whole output of each node that ended a finished run.
    pub fn final_outputs(&self, run_id: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let folder = self.folder(run_id)?;
        let (state, _) = folder.read()?;
        let Some(Ending::Done { last_steps }) = &state.ending else { return Ok(Vec::new()) };
        let digests =
            last_steps.iter().filter_map(|id| Some((id.node.clone(), state.steps.get(id)?.product(Product::Output)?)));
        digests.map(|(node, digest)| Ok((node, folder.artifacts().read(digest)?))).collect()
    }
}

fn in_parts(state: &RunState, projection: Digest) -> Option<&StepStart> {
    state
        .steps
        .values()
        .filter_map(|step| step.start.as_ref())
        .find(|start| start.projection == projection && !start.parts.is_empty())
}

/// Every artifact that the ledger or the plan names.
pub(super) fn all_digests<'a>(state: &'a RunState, plan: &'a Plan) -> impl Iterator<Item = Digest> {
    let given = plan.given.values().flat_map(Given::artifacts);
    [state.header.plan, plan.origin.source]
        .into_iter()
        .chain(given)
        .chain(state.reports().map(|(_, digest)| digest))
        .chain(state.baselines.values().flat_map(Baseline::artifacts))
        .chain(state.steps.values().flat_map(|step| step.artifacts()))
}

fn find(state: &RunState, plan: &Plan, name: &str, wanted_step: Option<&str>) -> Result<(Digest, Option<StepId>)> {
    let of_node = name
        .rsplit_once('.')
        .and_then(|(node, suffix)| Some((node, SUFFIXES.iter().find(|(known, _)| *known == suffix)?.1)));
    let is_wanted = |id: &StepId| {
        wanted_step.is_none_or(|wanted| {
            wanted == id.to_string()
                || wanted == id.pass.to_string()
                || id.item.is_some_and(|item| wanted == format!("[{item}]"))
        })
    };
    let collected = state
        .steps
        .iter()
        .filter(|_| plan.collect.is_some())
        .filter_map(|(id, step)| Some((*step.result()?.accepted.collected.get(name)?, id)));
    let holders: Vec<(Digest, &StepId)> = (of_node.into_iter())
        .flat_map(|(node, pick)| state.passes(node).filter_map(move |(id, step)| Some((pick(step)?, id))))
        .chain(collected)
        .collect();
    // Items begin in no fixed order, so among them the id decides.
    let wanted = holders.iter().filter(|(_, id)| is_wanted(id));
    if let Some((digest, id)) = wanted.max_by_key(|(_, id)| (id.item.is_none(), id.is_in_item().then_some(*id))) {
        return Ok((*digest, Some((*id).clone())));
    }
    let report = || state.reports().find_map(|(known, digest)| (known == name).then_some(digest));
    let by_hash = || {
        name.parse().ok().filter(|digest| {
            all_digests(state, plan).any(|known| known == *digest) || in_parts(state, *digest).is_some()
        })
    };
    if let Some(digest) =
        plan.given.get(name).map(|given| given.sha256).or_else(report).or_else(by_hash).filter(|_| holders.is_empty())
    {
        return Ok((digest, None));
    }

    let (message, next) = if let (Some(wanted), false) = (wanted_step, holders.is_empty()) {
        (
            format!("the step {} has no {}", quote(wanted), quote(name)),
            text::suggest(wanted, holders.iter().map(|(_, id)| id.to_string())),
        )
    } else {
        let of_steps = state.steps.iter().flat_map(|(id, step)| {
            SUFFIXES.iter().filter(|(_, pick)| pick(step).is_some()).map(|(suffix, _)| format!("{}.{suffix}", id.node))
        });
        let names: indexmap::IndexSet<String> =
            plan.given.keys().chain(state.reports().map(|(name, _)| name)).cloned().chain(of_steps).collect();
        let is_known_node = of_node.is_some_and(|(node, _)| plan.node(node).is_some());
        let next = if is_known_node {
            format!("That node has not produced it. The run holds: {}.", text::list(&names))
        } else {
            text::suggest(name, &names)
        };
        (format!("the run has no artifact {}", quote(name)), next)
    };
    Err(Error::new(Code::ArtifactNotFound, message, next))
}
