//! A small instruct model that runs inside the process, on the CPU.
//!
//! It exists so that Atlas can be tried without a key. Its answers are not fit for real work.

mod catalog;
mod download;
mod embedder;
mod model;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use atlas_provider_sdk::{
    Activity, Billing, Connection, Description, Embedded, Failure, FailureCode, ModelInfo, Module, NotReady, Observer,
    Provider, Rates, Reply, Request, ThinkingKind, async_trait,
};
use tokio::sync::{Mutex, mpsc};

use crate::embedder::Embedder;
use crate::model::Model;

/// The context window of the models that can be downloaded.
const CONTEXT_TOKENS: u32 = 8192;

/// Runs the models under one folder, which holds a subfolder for each.
#[derive(Clone)]
pub struct Local {
    models_dir: PathBuf,
    /// Only the model last used stays in memory. Holding the lock is the right to use the CPU.
    loaded: Arc<Mutex<Option<(String, Model)>>>,
    embedders: Arc<Mutex<HashMap<&'static str, Arc<Embedder>>>>,
}

impl Local {
    pub fn new(models_dir: PathBuf) -> Self {
        Self { models_dir, loaded: Arc::default(), embedders: Arc::default() }
    }

    /// The models that can be downloaded, then any others that the owner put in `models_dir`.
    fn models(models_dir: &Path) -> Vec<String> {
        let folders = std::fs::read_dir(models_dir).into_iter().flatten().flatten();
        let mut own: Vec<String> = folders
            .filter(|folder| folder.path().join(catalog::WEIGHTS).is_file())
            .filter_map(|folder| folder.file_name().into_string().ok())
            .filter(|name| catalog::find(name).is_none() && catalog::find_embedder(name).is_none())
            .collect();
        own.sort();
        catalog::MODELS.iter().map(|model| model.name.to_owned()).chain(own).collect()
    }

    /// How much the first use of `model` will download.
    pub fn download_bytes(models_dir: &Path, model: &str) -> u64 {
        let folder = models_dir.join(model);
        catalog::find(model)
            .or(catalog::find_embedder(model))
            .map_or(0, |model| model.missing(&folder).map(|file| file.bytes).sum())
    }

    /// Runs `work` off the async threads, with the named model loaded and the lock held.
    async fn with_model<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Model) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let mut loaded = self.loaded.clone().lock_owned().await;
        let (name, folder) = (name.to_owned(), self.models_dir.join(name));
        let task = tokio::task::spawn_blocking(move || {
            let current = match loaded.take().filter(|(current, _)| *current == name) {
                Some(current) => current,
                None => (name, Model::load(&folder)?),
            };
            work(&loaded.insert(current).1)
        });
        task.await.map_err(unavailable)?
    }
}

impl Module for Local {
    fn describe(&self) -> Description {
        let free = Rates::per_million(0.0, 0.0, 0.0);
        let models = Self::models(&self.models_dir).into_iter();
        let mut description = Description::default();
        description.models =
            models.map(|name| ModelInfo::new(&name, free, ThinkingKind::None, CONTEXT_TOKENS)).collect();
        description.max_output_tokens = Some(512);
        description.max_concurrency = Some(1);
        description
    }

    fn connect(&self, _: Connection) -> Result<Arc<dyn Provider>, NotReady> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Provider for Local {
    async fn prepare(&self, model: &str, observer: Observer<'_>) -> Result<(), Failure> {
        if let Some(entry) = catalog::find(model) {
            let _only_download = self.loaded.lock().await;
            download::fetch_missing(entry, &self.models_dir.join(model), observer).await?;
        }
        observer(Activity::Loading);
        self.with_model(model, |_| Ok(())).await
    }

    async fn embed(&self, model: &str, texts: &[String]) -> Result<Embedded, Failure> {
        let known = || catalog::EMBEDDERS.iter().map(|entry| entry.name).collect::<Vec<_>>().join(" and ");
        let entry = catalog::find_embedder(model).ok_or_else(|| {
            Failure::new(FailureCode::BadRequest, Billing::Free, format!("its embedding models are {}", known()))
        })?;
        let mut embedders = self.embedders.lock().await;
        let folder = self.models_dir.join(entry.name);
        let embedder = match embedders.get(entry.name) {
            Some(embedder) => embedder.clone(),
            None => {
                download::fetch_missing(entry, &folder, &|_| {}).await?;
                let load = move || {
                    Embedder::load(&folder).map_err(|error| {
                        format!(
                            "could not load the model in {}: {error}; delete a damaged file to download it again",
                            folder.display()
                        )
                    })
                };
                let loaded = tokio::task::spawn_blocking(load).await.map_err(unavailable)?.map_err(unavailable)?;
                embedders.entry(entry.name).or_insert(loaded.into()).clone()
            }
        };
        drop(embedders);
        let texts = texts.to_vec();
        let mut embedded = Embedded::default();
        let vectors = tokio::task::spawn_blocking(move || {
            texts.iter().map(|text| embedder.embed(text)).collect::<Result<_, _>>()
        });
        embedded.vectors = vectors.await.map_err(unavailable)?.map_err(unavailable)?;
        embedded.usage = Some(Default::default());
        Ok(embedded)
    }

    async fn call(&self, request: &Request, observer: Observer<'_>) -> Result<Reply, Failure> {
        // Dropping this future closes the channel, which stops the model at its next token.
        let (sender, mut progress) = mpsc::unbounded_channel();
        let owned = request.clone();
        let generate =
            self.with_model(&request.model, move |model| model.generate(&owned, |bytes| sender.send(bytes).is_ok()));
        let report = async {
            while let Some(bytes) = progress.recv().await {
                observer(Activity::Receiving { bytes });
            }
        };
        tokio::join!(generate, report).0
    }
}

fn unavailable(reason: impl ToString) -> Failure {
    Failure::new(FailureCode::Unavailable, Billing::Free, reason.to_string())
}
