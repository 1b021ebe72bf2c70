//! The flags of `atlas run` and `atlas resume`.

use std::path::PathBuf;

use clap::Args;

use super::values::{Setting, pair, setting};

#[derive(Args)]
pub struct Run {
    /// A file, or the id of a saved or built-in workflow
    #[arg(value_name = "FILE|ID", required_unless_present_any = ["reuse_from", "reuse"])]
    pub workflow: Option<String>,
    /// What to work on; - reads it from standard input
    #[arg(value_name = "TASK|-")]
    pub task: Option<String>,
    /// Provider:model for every node that names none
    #[arg(long)]
    pub model: Option<String>,
    /// Override a node's field, or one of `guards`. An empty value clears it; fallback and include take a comma-separated list, run a command line, and env NAME=VALUE
    #[arg(long, value_name = "NODE.FIELD=VALUE", value_parser = setting)]
    pub set: Vec<Setting>,
    /// Give a declared input. The value is text, or JSON where its schema wants something else. A list of texts may be a,b,c
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub input: Vec<(String, String)>,
    /// Attach a file or folder, which nodes consume by name
    #[arg(long, value_name = "NAME=PATH", value_parser = pair)]
    pub attach: Vec<(String, String)>,
    /// Take only the matching files of an attached folder
    #[arg(long, value_name = "NAME=PATTERN", value_parser = pair)]
    pub glob: Vec<(String, String)>,
    /// Read only this sheet of an attached xlsx
    #[arg(long, value_name = "NAME=SHEET", value_parser = pair)]
    pub sheet: Vec<(String, String)>,
    /// The encoding of an attachment that is not UTF-8, such as gbk
    #[arg(long, value_name = "NAME=ENCODING", value_parser = pair)]
    pub encoding: Vec<(String, String)>,
    #[command(flatten)]
    pub out: Out,
    /// Run only this many items of each outermost for_each, and project the cost of them all
    #[arg(long, value_name = "N")]
    pub sample: Option<u32>,
    /// Wait for a lower price: a vendor's batch API, which may take a day, or its cheap hours
    #[arg(long)]
    pub economy: bool,
    /// Never spend more than this
    #[arg(long, value_name = "USD")]
    pub max_cost: Option<f64>,
    /// How long a model may give no good reply before its steps fail [default: 900 for an outage, 21600 for a limit]
    #[arg(long, value_name = "SECONDS")]
    pub patience: Option<f64>,
    /// Exit with 5 if the run is done but went on from a failure
    #[arg(long)]
    pub strict: bool,
    /// Take every unchanged step of this run free
    #[arg(long, value_name = "RUN")]
    pub reuse_from: Option<String>,
    /// Take every unchanged step of this workflow's newest run free, and read its attached paths afresh
    #[arg(long, conflicts_with = "reuse_from")]
    pub reuse: bool,
    /// Run this node again even if it has not changed
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    pub rerun: Vec<String>,
    /// Show the quote and what would block the run, and call nothing
    #[arg(long)]
    pub dry_run: bool,
    /// A dry run that also plays every route, gate answer and failure on made-up answers
    #[arg(long)]
    pub rehearse: bool,
    /// Refuse unless the plan has this execution hash, from a dry run
    #[arg(long, value_name = "SHA256")]
    pub expect: Option<String>,
    /// Save the file under this id once the run is done or paused
    #[arg(long, value_name = "ID")]
    pub persist_as: Option<String>,
}

#[derive(Args)]
pub struct Resume {
    #[arg(required_unless_present = "all")]
    pub run: Option<String>,
    /// Go on with every interrupted run, side by side
    #[arg(long, conflicts_with_all = ["run", "retry_failed", "out"])]
    pub all: bool,
    /// Try a failed run's failed steps again. All that it has done is kept
    #[arg(long)]
    pub retry_failed: bool,
    /// A new cap on the whole run, counting what it has spent
    #[arg(long, value_name = "USD", requires = "retry_failed")]
    pub max_cost: Option<f64>,
    /// How long a model may give no good reply, from here on
    #[arg(long, value_name = "SECONDS", requires = "retry_failed")]
    pub patience: Option<f64>,
    /// Exit with 5 if the run is done but went on from a failure
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub out: Out,
}

#[derive(Args)]
pub struct Out {
    /// Write the result here, as `atlas export` does, in place of printing it
    #[arg(id = "out", long, value_name = "PATH")]
    pub path: Option<PathBuf>,
    /// Let --out replace files that exist
    #[arg(long, requires = "out")]
    pub overwrite: bool,
}
