//! `cluster` in `settings.json`: where a coordinator and its workers meet.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use atlas_cluster::{Addresses, Services};
use atlas_core::problem::Code;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Config, Unavailable};

const LOST_AFTER_DEFAULT: Duration = Duration::from_secs(30);
/// A few of a worker's beats.
const LOST_AFTER_MIN: Duration = Duration::from_secs(5);
const VARIABLE_PREFIXES: [&str; 2] = ["TEMPORAL_", "AWS_"];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    /// Temporal's `host:port`. TLS and keys come from its usual `TEMPORAL_` variables.
    #[serde(deserialize_with = "host_and_port")]
    pub temporal: String,
    /// Default `default`.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// An `s3://bucket/folder` or `file:///folder` URL. Its address and keys come from the usual `AWS_` variables.
    #[serde(deserialize_with = "store_url")]
    pub store: String,
    /// Seconds that a worker may be silent before its attempts count as lost. Default 30, and at least 5.
    lost_after_s: Option<NonZeroU32>,
}

fn default_namespace() -> String {
    "default".to_owned()
}

fn host_and_port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let address = String::deserialize(deserializer)?.trim().to_owned();
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains(['/', '@']) && port.parse::<u16>().is_ok() => {
            Ok(address)
        }
        _ => Err(D::Error::custom("write host:port, such as localhost:7233")),
    }
}

fn store_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let address = String::deserialize(deserializer)?.trim().to_owned();
    match url::Url::parse(&address) {
        Ok(url) if !url.username().is_empty() => Err(D::Error::custom("keys go in AWS_ variables, not in the address")),
        Ok(url) if matches!(url.scheme(), "s3" | "file") => Ok(address),
        _ => Err(D::Error::custom(
            "write s3://bucket/folder or file:///folder; a server's address goes in AWS_ENDPOINT_URL",
        )),
    }
}

impl Cluster {
    pub fn lost_after(&self) -> Duration {
        self.lost_after_s
            .map_or(LOST_AFTER_DEFAULT, |seconds| Duration::from_secs(seconds.get().into()))
            .max(LOST_AFTER_MIN)
    }
}

pub fn is_cluster_variable(name: &str) -> bool {
    VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Config {
    /// Reaches no network.
    pub fn cluster(&self) -> Result<(Cluster, Services), Unavailable> {
        let fault =
            |reason: &str, hint: &str| Unavailable { code: Code::NoCluster, reason: reason.into(), hint: hint.into() };
        if !atlas_cluster::IS_BUILT_IN {
            let hint = "Install a release package, or build with `--features cluster`.";
            return Err(fault("this Atlas was built without support for workers", hint));
        }
        let Some(cluster) = self.settings.cluster.clone() else {
            let hint = "The owner can add `cluster` to settings.json, as docs/cluster.md shows. With no `runs_on`, a node runs here.";
            return Err(fault("workers need a cluster, and none is set up", hint));
        };
        let in_environment = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = in_environment.chain(self.keys.names().map(str::to_owned)).filter(|name| is_cluster_variable(name));
        let variables = HashMap::from_iter(names.filter_map(|name| Some((name.clone(), self.keys.get(&name)?))));
        let addresses = Addresses { temporal: &cluster.temporal, namespace: &cluster.namespace, store: &cluster.store };
        let hint = format!("Mend `cluster` in settings.json, or its variables in {}.", self.keys.file().display());
        let services = atlas_cluster::open(&addresses, &variables).map_err(|error| fault(&error.to_string(), &hint))?;
        Ok((cluster, services))
    }
}
