//! `Provider:model`.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{quote, variant_name};

const MODEL_REF_BYTES_MAX: usize = 256;

/// A model, as `Provider:model`. The model's name may hold `/` and `:`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "String")]
#[schemars(with = "String", inline)]
pub struct ModelRef(Arc<ModelName>);

/// Every call and result names its model, so a long run shares one copy of this.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModelName {
    pub provider: String,
    pub model: String,
}

impl Deref for ModelRef {
    type Target = ModelName;

    fn deref(&self) -> &ModelName {
        &self.0
    }
}

impl ModelRef {
    pub fn new(provider: impl Into<String>, model: impl Into<String>) -> Self {
        Self(Arc::new(ModelName { provider: provider.into(), model: model.into() }))
    }

    /// Provider ids match in any letter case; model names are the vendor's, and exact.
    pub fn is_same(&self, other: &Self) -> bool {
        self.provider.eq_ignore_ascii_case(&other.provider) && self.model == other.model
    }
}

pub fn is_provider_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

impl FromStr for ModelRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_model = |name: &str| !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control());
        match text.trim().split_once(':') {
            Some((provider, model))
                if is_provider_id(provider) && is_model(model) && text.len() <= MODEL_REF_BYTES_MAX =>
            {
                Ok(Self::new(provider, model))
            }
            _ => Err(format!("{} is not a model in the form Provider:model", quote(text))),
        }
    }
}

impl fmt::Display for ModelRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.provider, self.model)
    }
}

crate::text::serde_as_text!(ModelRef);

/// A search backend is bound as a model, so that a query is a call like any other.
pub fn search_model(backend: &impl serde::Serialize) -> ModelRef {
    ModelRef::new("search", variant_name(backend))
}
