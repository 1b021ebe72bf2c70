//! The store, in an S3 bucket or a shared folder.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, Error, GetResult, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use crate::{Fault, Result, Store, root_cause};

/// Long enough for one part of an upload on a slow line.
const REQUEST_TIME_MAX: Duration = Duration::from_secs(300);
const PIECE_BYTES: u64 = 1 << 20;
const PARTS_AT_ONCE: usize = 2;
/// Each names a source of credentials. With none, the library would ask a cloud machine's metadata service, and a
/// laptop would wait for that in vain.
const CREDENTIAL_VARIABLES: [&str; 6] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
];

pub struct Bucket(Arc<dyn ObjectStore>);

impl Bucket {
    pub fn new(address: &str, variables: &HashMap<String, String>) -> Result<Self> {
        let refused = |reason: &dyn std::fmt::Display| Fault::Refused(format!("the store {address}: {reason}"));
        let url = Url::parse(address).map_err(|error| refused(&error))?;
        if url.scheme() == "file" {
            let folder = url.to_file_path().map_err(|()| refused(&"write file:/// and then the folder's full path"))?;
            let store = LocalFileSystem::new_with_prefix(folder).map_err(|error| refused(&root_cause(&error)))?;
            return Ok(Self(Arc::new(store.with_automatic_cleanup(true))));
        }
        if !CREDENTIAL_VARIABLES.iter().any(|name| variables.contains_key(*name)) {
            return Err(refused(&"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set"));
        }
        let mut builder = AmazonS3Builder::new()
            .with_client_options(ClientOptions::new().with_timeout(REQUEST_TIME_MAX).with_allow_http(true))
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            if let Ok(key) = name.to_lowercase().parse::<AmazonS3ConfigKey>() {
                builder = builder.with_config(key, value);
            }
        }
        let bucket = builder.with_url(address).build().map_err(|error| refused(&error))?;
        let prefix = Key::from_url_path(url.path()).map_err(|error| refused(&error))?;
        Ok(Self(Arc::new(PrefixStore::new(bucket, prefix))))
    }

    async fn open(&self, key: &str, bytes_max: u64) -> Result<Option<GetResult>> {
        let object = if_found(self.0.get(&key.into()).await)?;
        Ok(object.filter(|object| object.meta.size <= bytes_max))
    }
}

fn fault(error: Error) -> Fault {
    match error {
        Error::NotFound { .. } => Fault::Refused("there is no such bucket".to_owned()),
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            Fault::Refused(format!("it refuses this key: {}", root_cause(&error)))
        }
        error => Fault::Unreachable(root_cause(&error)),
    }
}

fn own_disk(error: io::Error) -> Fault {
    Fault::Refused(format!("a file on this machine could not be used: {error}"))
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound { .. }) => Ok(None),
        result => result.map(Some).map_err(fault),
    }
}

#[async_trait]
impl Store for Bucket {
    async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.0.put(&key.into(), bytes.into()).await.map(drop).map_err(fault)
    }

    async fn put_file(&self, key: &str, file: &Path) -> Result<()> {
        let mut file = File::open(file).await.map_err(own_disk)?;
        let mut object = BufWriter::new(self.0.clone(), key.into()).with_max_concurrency(PARTS_AT_ONCE);
        loop {
            let mut piece = Vec::new();
            if (&mut file).take(PIECE_BYTES).read_to_end(&mut piece).await.map_err(own_disk)? == 0 {
                let of_store = |error: io::Error| Fault::Unreachable(root_cause(&error));
                return object.shutdown().await.map_err(|error| error.downcast().map_or_else(of_store, fault));
            }
            object.put(piece.into()).await.map_err(fault)?;
        }
    }

    async fn get(&self, key: &str, bytes_max: u64) -> Result<Option<Vec<u8>>> {
        let Some(object) = self.open(key, bytes_max).await? else { return Ok(None) };
        Ok(Some(object.bytes().await.map_err(fault)?.into()))
    }

    async fn get_file(&self, key: &str, bytes_max: u64, file: &Path) -> Result<bool> {
        let Some(object) = self.open(key, bytes_max).await? else { return Ok(false) };
        let mut file = File::create(file).await.map_err(own_disk)?;
        let mut pieces = object.into_stream();
        while let Some(piece) = pieces.try_next().await.map_err(fault)? {
            file.write_all(&piece).await.map_err(own_disk)?;
        }
        file.flush().await.map(|()| true).map_err(own_disk)
    }

    async fn has(&self, key: &str) -> Result<bool> {
        Ok(if_found(self.0.head(&key.into()).await)?.is_some())
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.0.list(Some(&folder.into())).map_ok(|object| object.location.into()).try_collect().await.map_err(fault)
    }

    async fn delete(&self, keys: Vec<String>) -> Result<()> {
        let mut deleted = self.0.delete_stream(stream::iter(keys).map(|key| Ok(key.into())).boxed());
        while let Some(result) = deleted.next().await {
            if_found(result)?;
        }
        Ok(())
    }
}
