//! Objects by key. A key is made of plain words with `/` between them.

use std::path::Path;

use async_trait::async_trait;

use crate::Result;

#[async_trait]
pub trait Store: Send + Sync {
    async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()>;
    /// For an object that may be too large to hold.
    async fn put_file(&self, key: &str, file: &Path) -> Result<()>;
    /// `None` if there is none, or it is larger than `bytes_max`.
    async fn get(&self, key: &str, bytes_max: u64) -> Result<Option<Vec<u8>>>;
    /// As `get`, into a file. False in place of `None`.
    async fn get_file(&self, key: &str, bytes_max: u64, file: &Path) -> Result<bool>;
    async fn has(&self, key: &str) -> Result<bool>;
    /// Every key below this folder.
    async fn list(&self, folder: &str) -> Result<Vec<String>>;
    /// A key that names nothing is passed over.
    async fn delete(&self, keys: Vec<String>) -> Result<()>;
}
