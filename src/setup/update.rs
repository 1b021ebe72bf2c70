//! `atlas models --update`.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use atlas_core::model::ModelRef;
use atlas_core::problem::Code;
use atlas_core::text::{self, MIB};
use atlas_provider_sdk::describe_error;
use serde::Serialize;

use crate::config::{Config, Home, Updates, is_loopback};
use crate::error::{Error, Result};
use crate::platform;
use crate::store::{AtPath, RealSystem, System};

const SOURCE_DEFAULT: &str =
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json";
/// The table has about 5 MB.
const BYTES_MAX: usize = 64 * MIB;
const TIME_MAX: Duration = Duration::from_secs(120);

#[derive(Serialize)]
pub struct Updated {
    /// How many models of the built-in vendors the table has a price for.
    pub models: usize,
    pub as_of: String,
    pub file: String,
    /// Each listed model whose price is now another.
    pub changed: Vec<String>,
}

/// `source` is a file or an address.
pub async fn update_models(home: &Home, source: Option<&str>) -> Result<Updated> {
    let source = source.unwrap_or(SOURCE_DEFAULT);
    let mut read_at = jiff::Timestamp::now();
    let json = if source.starts_with("http://") || source.starts_with("https://") {
        download(source).await.map_err(|error| {
            let message = format!("the table could not be fetched: {}", describe_error(&*error));
            Error::new(
                Code::FetchFailed,
                message,
                "Check the address; or download it yourself, and give it with --from.",
            )
        })?
    } else {
        // An old copy must not pass for today's, and so replace newer prices.
        let saved_at = std::fs::metadata(source).and_then(|file| file.modified()).ok();
        read_at = saved_at.and_then(|time| time.try_into().ok()).map_or(read_at, |time| read_at.min(time));
        platform::read_text_file(Path::new(source), BYTES_MAX).map_err(|error| {
            Error::argument(
                format!("{source} cannot be read: {error}"),
                "Give --from a JSON file, or an https:// address.",
            )
        })?
    };
    let as_of = read_at.strftime("%Y-%m-%d").to_string();
    let updates = Updates::from_litellm(&json, as_of.clone()).map_err(|fault| {
        let hint = "Give --from a whole copy of LiteLLM's model_prices_and_context_window.json, or put the price that you need in pricing.json.";
        Error::argument(format!("the table was refused, and no price has changed: {fault}"), hint)
    })?;
    let file = Updates::file(home);
    let before = prices(home);
    save(&file, &updates).at(&file)?;
    let changed = prices(home).into_iter().filter_map(|(model, now)| {
        let then = before.get(&model).filter(|then| **then != now)?;
        Some(format!("{model}: {now}, from {then}"))
    });
    Ok(Updated { models: updates.model_count(), as_of, file: file.display().to_string(), changed: changed.collect() })
}

/// Of each listed model, for people.
fn prices(home: &Home) -> BTreeMap<ModelRef, String> {
    let (config, _) = Config::load_what_reads(home);
    let price_of = |model: ModelRef| {
        let price = config.bind(&model).ok()?.price?;
        Some((model, format!("{} in and {} out", price.input, price.output)))
    };
    config.listed_models().into_iter().filter_map(price_of).collect()
}

async fn download(url: &str) -> std::result::Result<String, Box<dyn std::error::Error + Send + Sync>> {
    let client = reqwest::Client::builder().user_agent(concat!("atlas/", env!("CARGO_PKG_VERSION"))).timeout(TIME_MAX);
    let client = if is_loopback(url) { client.no_proxy() } else { client };
    let mut response = client.build()?.get(url).send().await?.error_for_status()?;
    let mut bytes = Vec::new();
    while bytes.len() <= BYTES_MAX
        && let Some(piece) = response.chunk().await?
    {
        bytes.extend_from_slice(&piece);
    }
    Ok(text::read_text(&bytes[..], BYTES_MAX)?)
}

fn save(file: &Path, updates: &Updates) -> io::Result<()> {
    RealSystem.create_folder(file.parent().unwrap_or(file))?;
    RealSystem.replace(file, &serde_json::to_vec(updates)?)?;
    RealSystem.sync_file(file)
}
