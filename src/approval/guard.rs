//! Who may reach the page, and what a browser may do with it.

use std::net::IpAddr;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::pairing::Pairing;

/// Even if markup got through, it could run nothing, load nothing and send nothing.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub fn refuse(status: StatusCode, code: &str, error: &str, next: &str) -> Response {
    (status, Json(json!({"error": error, "detail": error, "code": code, "retryable": false, "next": next})))
        .into_response()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Any port will do, since a tunnel may change it.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        !host.contains('@')
            && (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
    })
}

/// A foreign `Host` is a site whose name was pointed at this machine; a foreign `Origin` is another page.
pub async fn same_origin(request: Request, next: Next) -> Response {
    let host = text(request.headers(), "host").filter(|host| is_loopback(host));
    let is_own =
        |host| text(request.headers(), "origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
    let mut response = match host.is_some_and(is_own) {
        true => next.run(request).await,
        false => refuse(
            StatusCode::FORBIDDEN,
            "foreign_origin",
            "this page answers only to itself, on a loopback address",
            "Open it at 127.0.0.1.",
        ),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A page on another port is sent the cookie too, but cannot add a header without our consent.
pub async fn paired(State(pairing): State<Pairing>, mut request: Request, next: Next) -> Response {
    let browser = {
        let cookies = request.headers().get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
        let pairs = cookies.flat_map(|cookies| cookies.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
        pairs.filter(|(name, _)| *name == pairing.cookie_name).find_map(|(_, secret)| pairing.recognise(secret))
    };
    let Some(browser) = browser else {
        return refuse(StatusCode::UNAUTHORIZED, "unpaired", "this browser is not paired", "Run `atlas approvals`.");
    };
    if text(request.headers(), "x-atlas-request") != Some("1") {
        return refuse(
            StatusCode::FORBIDDEN,
            "foreign_origin",
            "the request lacks its header",
            "Send X-Atlas-Request: 1.",
        );
    }
    request.extensions_mut().insert(browser);
    next.run(request).await
}
