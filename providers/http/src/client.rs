//! Sending a request.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use atlas_provider_sdk::{Billing, Failure, FailureCode, NotReady, describe_error};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};

use crate::{error, stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const ERROR_BODY_BYTES_MAX: usize = 64 * 1024;

/// The process's connection pools. A proxy could not reach this machine's own servers.
static PROXIED: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| client_builder().build());
static DIRECT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| client_builder().no_proxy().build());

/// Loading the system's certificates takes longer than a local call does.
static PLAIN: LazyLock<reqwest::Result<Client>> =
    LazyLock::new(|| client_builder().no_proxy().tls_certs_only([]).build());

/// Redirects are not followed, so a key only goes where it was meant to.
fn client_builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("atlas/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
}

pub fn is_loopback(url: &str) -> bool {
    let is_own = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_own))
}

/// A value is never quoted, since it may be a secret.
pub(crate) fn headers(given: &BTreeMap<String, String>) -> Result<HeaderMap, NotReady> {
    let header = |(name, value): (&String, &String)| {
        let parsed =
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok().filter(|_| value.is_ascii()));
        let fix = "Give it a name with no space or colon, and a value in ASCII on one line, in providers.json.";
        parsed.ok_or_else(|| NotReady::new(format!("its header {name:?} cannot be sent"), fix))
    };
    given.iter().map(header).collect()
}

pub(crate) fn with_query(url: String, query: &BTreeMap<String, String>) -> String {
    if query.is_empty() {
        return url;
    }
    // An address that does not parse is reported when it is used.
    Url::parse_with_params(&url, query).map_or(url, String::from)
}

pub(crate) fn request(method: Method, url: &str) -> Result<RequestBuilder, Failure> {
    let client = match is_loopback(url) {
        true if url.starts_with("http:") => &*PLAIN,
        true => &*DIRECT,
        false => &*PROXIED,
    };
    match client {
        Ok(client) => Ok(client.request(method, url)),
        Err(error) => Err(Failure::new(FailureCode::Unavailable, Billing::Free, describe_error(error))),
    }
}

/// An error status is a failure.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let mut response = request.send().await.map_err(error::from_transport)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let body = stream::read_body(&mut response, ERROR_BODY_BYTES_MAX).await.unwrap_or_default();
    let mut failure = error::from_status(response.status(), response.headers(), &body);
    let path = response.url().path();
    if response.status() == StatusCode::NOT_FOUND && !path.contains("/v1") {
        failure.reason += &format!(" (at {path}; most base URLs end in /v1)");
    }
    Err(failure)
}
