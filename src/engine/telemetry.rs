//! Runs as OpenTelemetry traces, read from the ledger like everything else that is shown. No prompt, reply or reason is in them.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use atlas_core::digest::Digest;
use atlas_core::model::search_model;
use atlas_core::run::{CallEnd, CallStart, Ending, Event, RunState, StepId, Verdict};
use atlas_core::workflow::Backend;
use jiff::Timestamp;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::blocking::blocking;
use crate::config::name_in_telemetry;
use crate::store::{Journal, RunFolder};

const ENDPOINT_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];
const PROTOCOL_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"];
const EXPORT_INTERVAL: Duration = Duration::from_secs(2);
const BATCH_SPANS_MAX: usize = 512;
/// How long a collector may keep the process from exiting.
const FLUSH_TIME_MAX: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Tracer {
    exporter: OnceLock<Option<Arc<SpanExporter>>>,
    tasks: TaskTracker,
}

fn exporter() -> Option<Arc<SpanExporter>> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let is_off = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
        || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
    ENDPOINT_VARIABLES.into_iter().find_map(variable).filter(|_| !is_off)?;
    let is_json = PROTOCOL_VARIABLES.into_iter().find_map(variable).is_some_and(|protocol| protocol == "http/json");
    let builder = SpanExporter::builder().with_http().with_protocol(if is_json {
        Protocol::HttpJson
    } else {
        Protocol::HttpBinary
    });
    let mut exporter = builder.build().inspect_err(|error| tracing::warn!(%error, "spans cannot be exported")).ok()?;
    exporter.set_resource(
        &Resource::builder().with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or("atlas".to_owned())).build(),
    );
    Some(exporter.into())
}

impl Tracer {
    /// Exports what this writer adds to its run, until `stopped`. A collector that is slow or away costs the run nothing.
    pub fn follow(&self, journal: &Journal, stopped: CancellationToken) {
        if let Some(exporter) = self.exporter.get_or_init(exporter).clone() {
            let folder = journal.folder.clone();
            let known = journal.events_inherited;
            self.tasks.spawn(async move {
                if let Err(error) = export(&exporter, folder, known, stopped).await {
                    tracing::warn!(%error, "spans could not be exported");
                }
            });
        }
    }

    pub async fn flush(&self) {
        self.tasks.close();
        let _ = tokio::time::timeout(FLUSH_TIME_MAX, self.tasks.wait()).await;
    }
}

/// Returns the last failure. A batch that fails is not sent again.
async fn export(
    exporter: &SpanExporter,
    folder: RunFolder,
    known: u64,
    stopped: CancellationToken,
) -> Result<(), String> {
    let mut reader = blocking(move || folder.reader()).await.map_err(|error| error.to_string())?;
    let mut result = Ok(());
    loop {
        let is_last = tokio::time::timeout(EXPORT_INTERVAL, stopped.cancelled()).await.is_ok();
        let read = blocking(move || {
            let mut sequence = reader.events();
            let mut spans = Vec::new();
            let read = reader.catch_up_with(|state, at, event| {
                sequence += 1;
                spans.extend((sequence > known).then(|| spans_of(state, sequence, at, event)).into_iter().flatten());
            });
            read.map(|()| (reader, spans))
        });
        let spans;
        (reader, spans) = read.await.map_err(|error| error.to_string())?;
        for batch in spans.chunks(BATCH_SPANS_MAX) {
            result = exporter.export(batch.to_vec()).await.map_err(|error| error.to_string()).and(result);
        }
        if is_last {
            return result;
        }
    }
}

/// What an event ends.
struct Ended {
    name: String,
    kind: SpanKind,
    began: Timestamp,
    error: Option<String>,
    attributes: Vec<KeyValue>,
}

/// The calls that a worker reports together are all placed at the time of its report.
fn spans_of(state: &RunState, sequence: u64, at: Timestamp, event: &Event) -> Vec<SpanData> {
    let Event::CallsReported { step, calls } = event else {
        return Vec::from_iter(span(state, &sequence.to_string(), at, event));
    };
    let finished = calls.iter().map(|call| Event::CallFinished { step: step.clone(), end: call.end.clone() });
    finished.enumerate().filter_map(|(index, event)| span(state, &format!("{sequence}.{index}"), at, &event)).collect()
}

/// Ids are hashes of the run's own, so that every writer of a run adds to one trace.
fn span(state: &RunState, place: &str, at: Timestamp, event: &Event) -> Option<SpanData> {
    let hash = |name: &str| Digest::of(format!("{} {name}", state.header.run_id)).to_string();
    let id = |name: &str| SpanId::from_hex(&hash(name)[..16]).unwrap_or(SpanId::INVALID);
    let of_step = |step: Option<&StepId>| id(&step.map(ToString::to_string).unwrap_or_default());
    let (own, parent, ended) = match event {
        Event::RunFinished(ending) => (of_step(None), SpanId::INVALID, of_run(state, ending)),
        Event::StepFinished { step, outcome } => {
            let began = state.steps.get(step).map_or(at, |step| step.began);
            let error = outcome.failure().map(|failure| failure.code.to_string());
            let attributes = vec![
                operation("invoke_agent"),
                KeyValue::new("gen_ai.agent.name", step.node.clone()),
                KeyValue::new("atlas.step.id", step.to_string()),
            ];
            (
                of_step(Some(step)),
                of_step(step.parent().as_ref()),
                Ended {
                    name: format!("invoke_agent {}", step.node),
                    kind: SpanKind::Internal,
                    began,
                    error,
                    attributes,
                },
            )
        }
        Event::CallFinished { step, end } => {
            (id(place), of_step(Some(step)), of_call(state.steps.get(step)?.open_call()?, end, at))
        }
        Event::ToolFinished { step, end } => {
            let (own, tool) = state.steps.get(step).and_then(|own| Some((own, &own.tool_uses.last()?.name)))?;
            let attributes = vec![operation("execute_tool"), KeyValue::new("gen_ai.tool.name", tool.clone())];
            let error = end.is_error.then(|| "tool_error".to_owned());
            (
                id(place),
                of_step(Some(step)),
                Ended {
                    name: format!("execute_tool {tool}"),
                    kind: SpanKind::Internal,
                    began: own.updated,
                    error,
                    attributes,
                },
            )
        }
        _ => return None,
    };
    let Ended { name, kind, began, error, mut attributes } = ended;
    attributes.push(KeyValue::new("atlas.run.id", state.header.run_id.to_string()));
    attributes.extend(error.clone().map(|code| KeyValue::new("error.type", code)));
    Some(SpanData {
        span_context: SpanContext::new(
            TraceId::from_hex(&hash("")[32..]).ok()?,
            own,
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: parent,
        parent_span_is_remote: false,
        span_kind: kind,
        name: name.into(),
        start_time: system_time(began),
        end_time: system_time(at),
        attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("atlas").with_version(env!("CARGO_PKG_VERSION")).build(),
    })
}

fn system_time(at: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + at.duration_since(Timestamp::UNIX_EPOCH).unsigned_abs()
}

fn operation(name: &'static str) -> KeyValue {
    KeyValue::new("gen_ai.operation.name", name)
}

fn of_run(state: &RunState, ending: &Ending) -> Ended {
    let error = match ending {
        Ending::Done { .. } => None,
        Ending::Failed { failure, .. } => Some(failure.code.to_string()),
        Ending::Cancelled => Some("cancelled".to_owned()),
    };
    let name = &state.header.graph;
    let attributes = vec![
        operation("invoke_workflow"),
        KeyValue::new("gen_ai.workflow.name", name.clone()),
        KeyValue::new("atlas.cost.usd", state.totals.accounted.usd()),
    ];
    Ended { name: format!("invoke_workflow {name}"), kind: SpanKind::Internal, began: state.started, error, attributes }
}

fn of_call(CallStart { model, .. }: &CallStart, end: &CallEnd, at: Timestamp) -> Ended {
    let verb = if model.provider == search_model(&Backend::default()).provider { "retrieval" } else { "chat" };
    let mut attributes = vec![
        operation(verb),
        KeyValue::new("gen_ai.provider.name", name_in_telemetry(&model.provider)),
        KeyValue::new("gen_ai.request.model", model.model.clone()),
    ];
    let tokens = end.usage.into_iter().flat_map(|usage| {
        [
            ("gen_ai.usage.input_tokens", usage.input_tokens),
            ("gen_ai.usage.output_tokens", usage.output_tokens),
            ("gen_ai.usage.cache_read.input_tokens", usage.cached_input_tokens),
            ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens),
            ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
        ]
    });
    attributes.extend(tokens.map(|(name, count)| KeyValue::new(name, count as i64)));
    attributes.extend(end.cost.accounted().map(|cost| KeyValue::new("atlas.cost.usd", cost.usd())));
    let error = match &end.verdict {
        Verdict::Rejected { code, .. } => Some(code.to_string()),
        Verdict::OutcomeUnknown { .. } => Some("outcome_unknown".to_owned()),
        Verdict::Accepted(_) | Verdict::Relayed | Verdict::WantsTools { .. } => None,
    };
    let began = at.checked_sub(Duration::from_millis(end.duration_ms)).unwrap_or(at);
    Ended { name: format!("{verb} {}", model.model), kind: SpanKind::Client, began, error, attributes }
}
