//! Fetching a model's files from Hugging Face, or from the mirror that `HF_ENDPOINT` names.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use atlas_provider_sdk::{Activity, Billing, Failure, FailureCode, Observer, describe_error};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::catalog::{Entry, File};

const HUB: &str = "https://huggingface.co";
const SILENCE_MAX: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("its SHA-256 is not the published one")]
struct WrongBytes;

pub(crate) async fn fetch_missing(model: &Entry, folder: &Path, observer: Observer<'_>) -> Result<(), Failure> {
    let missing: Vec<&File> = model.missing(folder).collect();
    let total_bytes = missing.iter().map(|file| file.bytes).sum();
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| HUB.to_owned());
    let base = format!("{}/{}/resolve/{}", hub.trim_end_matches('/'), model.repository, model.revision);
    let mut done = 0;
    for file in missing {
        let url = format!("{base}/{}", file.name);
        let report = move |bytes| observer(Activity::Downloading { bytes: done + bytes, total_bytes });
        fetch(&url, file, folder, report).await.map_err(|error| {
            let reason = format!(
                "could not download {url}: {}. Try again, set HF_ENDPOINT to a mirror, or put the file in {}",
                describe_error(&*error),
                folder.display(),
            );
            // An outage is tried again, and the same wrong bytes are not worth a second download.
            let code = if error.is::<WrongBytes>() { FailureCode::BadResponse } else { FailureCode::Unavailable };
            Failure::new(code, Billing::Free, reason)
        })?;
        done += file.bytes;
    }
    Ok(())
}

/// The file gets its name only once it is whole and verified.
async fn fetch(
    url: &str,
    file: &File,
    folder: &Path,
    report: impl Fn(u64),
) -> Result<(), Box<dyn Error + Send + Sync>> {
    report(0);
    let client = reqwest::Client::builder().read_timeout(SILENCE_MAX).build()?;
    let mut response = client.get(url).send().await?.error_for_status()?;
    tokio::fs::create_dir_all(folder).await?;
    let (partial, partial_path) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
    let mut partial = tokio::fs::File::from_std(partial);
    let mut hasher = Sha256::new();
    let mut bytes = 0;
    while bytes <= file.bytes
        && let Some(chunk) = response.chunk().await?
    {
        bytes += chunk.len() as u64;
        hasher.update(&chunk);
        partial.write_all(&chunk).await?;
        report(bytes);
    }
    if const_hex::encode(hasher.finalize()) != file.sha256 {
        return Err(WrongBytes.into());
    }
    partial.flush().await?;
    partial.sync_all().await?;
    drop(partial);
    Ok(partial_path.persist(folder.join(file.name))?)
}
