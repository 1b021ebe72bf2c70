//! Where a provider's calls go: the owner's entry laid over its module's defaults.

use atlas_core::model::{Endpoint, ModuleName};
use atlas_provider_sdk::{Description, NotReady, Transport};

use super::providers::{Protocol, ProviderEntry, check_base_url};
use super::{Keys, registry};

/// For OpenAI's protocol, and for Anthropic's.
type Addresses = [Option<String>; 2];

pub(super) fn resolve(
    module: ModuleName,
    entry: &ProviderEntry,
    description: &Description,
    keys: &Keys,
) -> Result<Endpoint, NotReady> {
    let [openai_base_url, anthropic_base_url] = addresses(entry, description, keys)?;
    let transport = match (&openai_base_url, &anthropic_base_url) {
        (Some(_), None) => Transport::Openai,
        (None, Some(_)) => Transport::Anthropic,
        _ if entry.prefer_transport == Some(Protocol::Anthropic) => Transport::Anthropic,
        _ => Transport::Openai,
    };
    Ok(Endpoint {
        module,
        openai_base_url,
        anthropic_base_url,
        transport,
        prefers_responses: entry.prefer_transport == Some(Protocol::Responses),
        output_cap_field: entry.output_cap_field,
        structured_output: entry.structured_output,
        has_extras: !entry.headers.is_empty() || !entry.query.is_empty(),
        models_dir: entry.models_dir.clone().filter(|_| module == ModuleName::Local),
    })
}

/// What the first use of a model will download.
pub fn download_bytes(endpoint: &Endpoint, model: &str) -> u64 {
    endpoint.models_dir.as_deref().map_or(0, |folder| registry::local_download_bytes(folder, model))
}

fn addresses(entry: &ProviderEntry, description: &Description, keys: &Keys) -> Result<Addresses, NotReady> {
    let own = [&entry.openai_base_url, &entry.anthropic_base_url].map(|url| Some(url.as_ref()?.trim().to_owned()));
    let usual = [description.openai_base_url.clone(), description.anthropic_base_url.clone()];
    if own.iter().any(Option::is_some) {
        // A key that is meant for a reseller must not reach the vendor on the other protocol.
        let is_vendors = own
            .iter()
            .zip(&usual)
            .all(|(own, usual)| own.as_deref().is_none_or(|own| Some(own.trim_end_matches('/')) == usual.as_deref()));
        return Ok(if is_vendors { usual } else { own });
    }
    let Some(variable) = &description.base_url_variable else { return Ok(usual) };
    let is_required = usual.iter().all(Option::is_none);
    let address = match keys.get(variable) {
        Some(address) => address,
        None if is_required => {
            let fix = format!("Put {variable}=<the address> in {}.", keys.file().display());
            return Err(NotReady::new(format!("{variable} is not set"), fix));
        }
        None => return Ok(usual),
    };
    let url = check_base_url(&address).map_err(|fix| NotReady::new(format!("{variable} is not a base URL"), fix))?;
    let address = address.trim_end_matches('/');
    let version = if url.path() == "/" { "/v1" } else { "" };
    let [openai, anthropic] = usual.map(|usual| is_required || usual.is_some());
    Ok([openai.then(|| format!("{address}{version}")), anthropic.then(|| address.trim_end_matches("/v1").to_owned())])
}
