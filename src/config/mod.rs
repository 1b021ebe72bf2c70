//! The owner's files in the home, and the models that they make available.

mod agents;
mod binding;
mod capabilities;
mod catalog;
mod cluster;
mod endpoint;
mod home;
mod keys;
mod litellm;
mod masked;
mod named_endpoints;
mod notify;
mod plugins;
mod pricing;
mod providers;
mod registry;
mod search;
mod settings;
mod tool_servers;
mod updates;

use std::io;
use std::path::Path;

use atlas_core::problem::{self, Code, Position, Problem};
use atlas_core::text::MIB;
use serde::de::DeserializeOwned;

use crate::platform;

pub use agents::{Agents, Permission, Runner, SandboxPolicy};
pub use binding::{Connected, MOVED_FIX, Unavailable, connect};
pub use capabilities::Capabilities;
pub use catalog::CONCURRENCY_DEFAULT;
pub use cluster::{Cluster, is_cluster_variable};
pub use endpoint::download_bytes;
pub use home::Home;
pub use keys::Keys;
pub use masked::mask;
pub use named_endpoints::NamedEndpoint;
pub use notify::{Notify, Occasion};
pub use pricing::Pricing;
pub use providers::Providers;
pub use registry::{Query, agent, is_loopback, name_in_telemetry, vendor_in_variable};
pub use settings::Settings;
pub use tool_servers::ToolServer;
pub use updates::Updates;

const CONFIG_BYTES_MAX: usize = 4 * MIB;
const PLAIN_TYPE_NAMES: [(&str, &str); 3] = [
    ("expected f64", "expected a number"),
    ("expected u32", "expected a whole number"),
    ("expected a nonzero u32", "expected a whole number above 0"),
];

/// Everything in `config/`, as it was when loaded. Every file is optional.
pub struct Config {
    pub home: Home,
    pub settings: Settings,
    pub keys: Keys,
    pub agents: Agents,
    providers: Providers,
    pricing: Pricing,
    capabilities: Capabilities,
    updates: Updates,
}

impl Config {
    pub fn load(home: &Home) -> Result<Self, Box<Problem>> {
        let (config, problems) = Self::load_what_reads(home);
        problems.into_iter().next().map_or(Ok(config), |first| Err(first.into()))
    }

    /// A file that cannot be read counts as absent, so this is only for saying what is wrong.
    pub fn load_what_reads(home: &Home) -> (Self, Vec<Problem>) {
        fn note<T: Default>(read: Result<T, Box<Problem>>, problems: &mut Vec<Problem>) -> T {
            read.map_err(|problem| problems.push(*problem)).unwrap_or_default()
        }
        let folder = home.config_dir();
        let mut problems = Vec::new();
        let config = Self {
            home: home.clone(),
            providers: note(Providers::load(home), &mut problems),
            settings: note(Settings::load(home), &mut problems),
            keys: Keys::load(home).unwrap_or_else(|problem| {
                problems.push(*problem);
                Keys::of_environment(home)
            }),
            agents: note(Agents::load(home), &mut problems),
            pricing: note(read_json(&folder.join("pricing.json")), &mut problems),
            capabilities: note(read_json(&folder.join("capabilities.json")), &mut problems),
            updates: note(Updates::load(home), &mut problems),
        };
        (config, problems)
    }
}

impl Settings {
    pub fn load(home: &Home) -> Result<Self, Box<Problem>> {
        read_json(&home.config_dir().join("settings.json"))
    }
}

/// The keys that nothing reads, each with its file. They are no error, since the Python Atlas's files have many.
pub fn ignored_keys(home: &Home) -> Vec<(&'static str, String)> {
    fn of<T: DeserializeOwned>(home: &Home, file: &'static str) -> Vec<(&'static str, String)> {
        let source = read_optional(&home.config_dir().join(file)).ok().flatten().unwrap_or_default();
        let mut paths = Vec::new();
        let json = &mut serde_json::Deserializer::from_str(&source);
        let _: Result<T, _> = serde_ignored::deserialize(json, |path| paths.push(path.to_string()));
        let is_comment = |path: &String| path.rsplit('.').next().is_some_and(|key| key.starts_with(['_', '$']));
        paths.into_iter().filter(|path| !is_comment(path)).map(|path| (file, path)).collect()
    }
    let providers = of::<Providers>(home, "providers.json");
    [providers, of::<Pricing>(home, "pricing.json"), of::<Capabilities>(home, "capabilities.json")].concat()
}

fn invalid(file: &Path, path: problem::Path, message: impl std::fmt::Display, hint: &str) -> Problem {
    Problem::error(Code::InvalidConfig, path, format!("{}: {message}", file.display()), hint)
}

/// `None` if there is no such file.
fn read_optional(file: &Path) -> Result<Option<String>, Box<Problem>> {
    match platform::read_text_file(file, CONFIG_BYTES_MAX) {
        Ok(source) => Ok(Some(source)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(invalid(file, problem::Path::default(), error, "Fix the file, then try again.").into()),
    }
}

fn read_json<T: DeserializeOwned + Default>(file: &Path) -> Result<T, Box<Problem>> {
    let Some(source) = read_optional(file)?.filter(|source| source.trim() != "{}") else { return Ok(T::default()) };
    let explain = |path: problem::Path, error: &serde_json::Error| {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        let message =
            PLAIN_TYPE_NAMES.iter().fold(message.to_owned(), |message, (rust, plain)| message.replace(rust, plain));
        let hint = if source.trim().is_empty() {
            // An emptied settings.json must not pass for one with no ceiling.
            "The file is empty. Restore it, or delete it to use the defaults."
        } else if error.is_data() || serde_json::from_str::<serde::de::IgnoredAny>(&source).is_ok() {
            "Fix that key or value (text takes quotes, and a number none). docs/configuration.md lists every field."
        } else {
            "Write plain JSON: straight double quotes, no comments or code fence, no comma after the last item, and `/` in paths."
        };
        let position = Position { line: error.line(), column: error.column().max(1) };
        Box::new(invalid(file, path, message, hint).at(position))
    };
    let mut json = serde_json::Deserializer::from_str(&source);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let segments = error.path().iter().filter_map(|segment| match segment {
            serde_path_to_error::Segment::Seq { index } => Some(problem::Segment::Index(*index)),
            serde_path_to_error::Segment::Map { key } => Some(problem::Segment::Key(key.clone())),
            _ => None,
        });
        explain(problem::Path(segments.collect()), error.inner())
    })?;
    json.end().map_err(|error| explain(problem::Path::default(), &error))?;
    Ok(value)
}
