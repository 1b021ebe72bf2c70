//! The page's files and its API.

use std::sync::Arc;

use atlas_core::problem::Code;
use atlas_core::run::Channel;
use atlas_core::text;
use atlas_core::workflow::VALUES_BYTES_MAX;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use serde_json::{Value, json};

use super::guard;
use super::pairing::{Browser, Pairing};
use crate::blocking::OffThread;
use crate::engine::{DecideArgs, Decider};
use crate::error::{Error, Result};
use crate::render;
use crate::service::Service;

/// Well above what a decision may hold, so that one which is too long is told which part is.
const BODY_BYTES_MAX: usize = 4 * VALUES_BYTES_MAX;
/// The longest that browsers allow.
const COOKIE_LIFE_S: u32 = 400 * 24 * 3600;

#[derive(rust_embed::Embed)]
#[folder = "web/"]
struct Files;

#[derive(Clone)]
struct Shared {
    service: Arc<Service>,
    pairing: Pairing,
    server: &'static str,
}

pub fn router(service: Arc<Service>, pairing: Pairing, server: &'static str) -> Router {
    Router::new()
        .route("/api/gates", get(gates))
        .route("/api/runs/{run}/approve", post(decide))
        .route("/api/runs/{run}/gates/{gate}", get(dossier))
        .route("/api/runs/{run}/gates/{gate}/standing", get(standing))
        .route("/api/runs/{run}/gates/{gate}/picture", get(picture))
        .route("/api/runs/{run}/gates/{gate}/artifacts/{sha256}", get(raw))
        .route("/api/runs/{run}/gates/{gate}/sources/{sha256}", get(source))
        .route_layer(middleware::from_fn_with_state(pairing.clone(), guard::paired))
        .route("/pair/{link}", get(pair))
        .route("/", get(async || file("index.html")))
        .route("/{file}", get(async |Path(name): Path<String>| file(&name)))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(middleware::from_fn(guard::same_origin))
        .with_state(Shared { service, pairing, server })
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::RunNotFound | Code::ArtifactNotFound => StatusCode::NOT_FOUND,
            Code::GateNotOpen | Code::StaleEvidence | Code::ArtifactDamaged | Code::LedgerDamaged => {
                StatusCode::CONFLICT
            }
            Code::RunBusy => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        // The Python Atlas's clients read `detail`.
        let detail = self.0.error.clone();
        (status, Json(self.with("detail", detail))).into_response()
    }
}

fn file(name: &str) -> Response {
    let kind = match name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Files::get(name).map_or(StatusCode::NOT_FOUND.into_response(), |file| {
        ([(header::CONTENT_TYPE, kind)], file.data).into_response()
    })
}

/// The redirect takes the secret out of the address bar. A used link gets the page, which then says how to pair.
async fn pair(State(Shared { pairing, .. }): State<Shared>, Path(link): Path<String>) -> Result<Response> {
    let Some(secret) = pairing.redeem(&link)? else {
        return Ok((StatusCode::UNAUTHORIZED, file("index.html")).into_response());
    };
    let cookie =
        format!("{}={secret}; Path=/api; Max-Age={COOKIE_LIFE_S}; HttpOnly; SameSite=Strict", pairing.cookie_name);
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

async fn gates(State(shared): State<Shared>, Extension(browser): Extension<Browser>) -> Result<Json<Value>> {
    let inbox = shared.service.blocking(|service| service.views.list_gates()).await?;
    Ok(Json(json!({"gates": inbox.gates, "runs": inbox.runs, "name": browser.name})))
}

async fn decide(
    State(shared): State<Shared>,
    Extension(browser): Extension<Browser>,
    Path(run): Path<String>,
    body: Bytes,
) -> Result<Response> {
    let args: DecideArgs = serde_json::from_slice(&body).map_err(|error| {
        Error::argument(
            text::clip(&error.to_string(), 300),
            "Send {gate_id, evidence_sha256, decision, comment} as JSON.",
        )
    })?;
    let channel = Channel::Page { server: shared.server.to_owned(), browser: browser.id };
    Ok(Json(shared.service.engine.decide(&run, args, Decider { name: browser.name, channel }).await?).into_response())
}

async fn dossier(State(shared): State<Shared>, Path((run, gate)): Path<(String, String)>) -> Result<Response> {
    shared.service.blocking(move |service| Ok(Json(service.views.dossier(&run, &gate)?).into_response())).await
}

async fn standing(State(shared): State<Shared>, Path((run, gate)): Path<(String, String)>) -> Result<Response> {
    shared.service.blocking(move |service| Ok(Json(service.views.standing(&run, &gate)?).into_response())).await
}

async fn picture(State(shared): State<Shared>, Path((run, gate)): Path<(String, String)>) -> Result<Response> {
    shared.service.blocking(move |service| Ok(Json(service.views.picture(&run, &gate)?).into_response())).await
}

async fn raw(
    State(shared): State<Shared>,
    Path((run, gate, sha256)): Path<(String, String, String)>,
) -> Result<Response> {
    let bytes = shared.service.blocking(move |service| service.views.evidence_bytes(&run, &gate, &sha256)).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")], bytes)
        .into_response())
}

async fn source(
    State(shared): State<Shared>,
    Path((run, gate, sha256)): Path<(String, String, String)>,
) -> Result<Json<Value>> {
    let render = move |service: &Service| {
        let bytes = service.views.evidence_bytes(&run, &gate, &sha256)?;
        Ok(Json(json!({"html": render::plain(&String::from_utf8_lossy(&bytes))})))
    };
    shared.service.blocking(render).await
}
