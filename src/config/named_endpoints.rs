//! `endpoints` in `settings.json`: the only addresses to which anything is posted.

use std::collections::BTreeMap;

use atlas_core::problem::Code;
use atlas_core::text::{self, quote};
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Position, Url};

use super::{Config, Unavailable};

const WORD_BYTES_MAX: usize = 16;

/// Both fields are secrets. In them, `${NAME}` is a variable from the environment or `config/.env`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedEndpoint {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// What must be masked in whatever it answers, longest first.
    #[serde(skip)]
    pub secrets: Vec<String>,
    /// Parts of the address that may be secret, but are as likely ordinary words of an answer, such as `messages`.
    #[serde(skip)]
    pub words: Vec<String>,
}

impl Config {
    /// With its variables filled in.
    pub fn endpoint(&self, name: &str) -> Result<NamedEndpoint, Unavailable> {
        let endpoints = &self.settings.endpoints;
        let how = format!(
            r#"The owner adds it to settings.json, as "endpoints": {{{}: {{"url": "https://…"}}}}."#,
            serde_json::json!(name)
        );
        let mut endpoint = endpoints.get(name).cloned().ok_or_else(|| Unavailable {
            code: Code::ToolUnavailable,
            reason: format!("there is no endpoint {}", quote(name)),
            hint: if endpoints.is_empty() { how } else { format!("{} {how}", text::suggest(name, endpoints.keys())) },
        })?;
        let variables = self.keys.fill_in([&mut endpoint.url].into_iter().chain(endpoint.headers.values_mut()));
        let mut secrets = variables
            .map_err(|variable| Unavailable::unset(&format!("the endpoint `{name}`"), &variable, &self.keys))?;
        let url = Url::parse(endpoint.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Unavailable {
            code: Code::ToolUnavailable,
            reason: format!("the `url` of the endpoint `{name}` is not an http or https address"),
            hint: "Correct it in settings.json.".to_owned(),
        })?;
        endpoint.url = url.to_string();
        let (words, parts) = parts_of(&url).into_iter().partition::<Vec<_>, _>(|part| is_word(part));
        secrets.extend(parts);
        let secret_headers = endpoint.headers.iter().filter(|(name, _)| !is_about_format(name));
        // The token of `Bearer <token>` may be quoted alone.
        secrets.extend(
            secret_headers.flat_map(|(_, value)| [value, value.rsplit(' ').next().unwrap_or(value)].map(str::to_owned)),
        );
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(NamedEndpoint { secrets, words, ..endpoint })
    }
}

fn is_about_format(header: &str) -> bool {
    ["content-type", "accept"].contains(&header.to_lowercase().as_str())
}

fn is_word(part: &str) -> bool {
    let mut rest = part.chars().skip(1);
    part.len() <= WORD_BYTES_MAX
        && part.starts_with(char::is_alphabetic)
        && rest.all(|one| one.is_lowercase() || one == '_')
}

/// Each piece of an address that a server might quote.
fn parts_of(url: &Url) -> Vec<String> {
    let stretches =
        [url.as_str(), &url[Position::BeforeHost..Position::AfterPort], &url[Position::BeforePath..], url.path()];
    let pieces = [url.host_str(), url.password()].into_iter().flatten().chain(url.path().split(['/', ':']));
    let values = url.query_pairs().map(|(_, value)| value.into_owned());
    stretches.into_iter().chain(pieces).map(str::to_owned).chain(values).collect()
}
