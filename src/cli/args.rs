//! The command line's grammar.

mod knowledge;
mod values;

use std::net::IpAddr;
use std::path::PathBuf;

use atlas_core::run::{RunId, Status};
use atlas_process::SUPERVISE;
use clap::{Args, Parser, Subcommand, ValueEnum};

pub use self::knowledge::Kb;
pub use self::values::Setting;
use self::values::{days, decider_name, loopback, pair, setting};
use crate::documents::EXTRACT;
use crate::javascript::EVALUATE;
use crate::mcp::{ToolSet, WORKER_FLAG};
use crate::notify::NOTIFY;
use crate::script::INTERPRET;
use crate::views::Grouping;

/// Run graphs of language model calls: every reply checked, every artifact hashed, every cent counted.
#[derive(Parser)]
#[command(
    name = "atlas",
    version,
    after_help = "A RUN is a run's id, the end of it, or `last`.\nExit codes: 0 done, 1 failed, 2 invalid input, 3 paused at a gate, 4 cancelled, 5 partial (with --strict), 130 interrupted."
)]
pub struct Cli {
    /// The folder that holds config/, workflows/ and runs/ [default: ~/.atlas]
    #[arg(long, global = true, env = "ATLAS_HOME", value_name = "DIR", value_parser = clap::builder::OsStringValueParser::new())]
    pub home: Option<std::ffi::OsString>,
    /// Print the result as JSON, as the matching MCP tool gives it
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a workflow or a .js script and print its final output
    Run(Box<Run>),
    /// Check a workflow and show every problem
    Validate {
        /// A file, or the id of a saved or built-in workflow
        #[arg(value_name = "FILE|ID")]
        workflow: String,
        /// Print the graph as a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// List saved and built-in workflows, or print one
    Workflows {
        /// The workflow to print
        id: Option<String>,
    },
    /// Save a workflow or a script under an id
    Save {
        id: String,
        #[arg(value_name = "FILE|ID")]
        workflow: String,
        /// Replace the saved workflow that has this hash
        #[arg(long, value_name = "SHA256")]
        expect: Option<String>,
    },
    /// Delete a saved workflow
    Delete {
        id: String,
        /// Refuse unless the file has this hash
        #[arg(long, value_name = "SHA256")]
        expect: Option<String>,
    },
    /// List the models that can be bound, and whether each is ready
    Models {
        /// Only those whose names hold this, among them the ones that an update has priced
        #[arg(value_name = "TEXT", conflicts_with = "update")]
        filter: Option<String>,
        /// Read the built-in vendors' current prices and limits from LiteLLM's table. Nothing is fetched otherwise
        #[arg(long)]
        update: bool,
        /// Where that table is
        #[arg(long, value_name = "FILE|URL", requires = "update")]
        from: Option<String>,
    },
    /// Say what is configured, what is missing, and the fix. It calls no vendor unless asked to
    Doctor {
        /// Try a plain call, a tool call and a schema on each ready provider, or those named, and list its models. This is paid for
        #[arg(long, value_name = "PROVIDER[:MODEL]", num_args = 0.., value_delimiter = ',')]
        probe: Option<Vec<String>>,
    },
    /// List runs, newest first
    Runs {
        #[arg(long)]
        status: Option<StatusName>,
        /// Only the runs of the workflow that has this name
        #[arg(long, value_name = "NAME")]
        workflow: Option<String>,
        /// Only those that began since then: 7d, 12h, today, or a date
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        /// Only those whose task, folders or workflow's name hold this
        #[arg(long, visible_alias = "grep")]
        text: Option<String>,
        #[arg(long, default_value_t = 20)]
        limit: usize,
        /// List the runs older than this one
        #[arg(long, value_name = "RUN")]
        cursor: Option<String>,
    },
    /// Show how a run stands
    Show {
        run: String,
        /// Add this node's passes and attempts
        #[arg(long)]
        node: Option<String>,
        /// Follow the run until it ends
        #[arg(long)]
        wait: bool,
    },
    /// Print all that has happened in a run, with each agent's tool calls
    Logs {
        #[arg(default_value = "last")]
        run: String,
        /// Go on printing until the run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Show what changed between two runs: prompts, outputs by item and field, and cost
    Diff {
        #[arg(value_name = "RUN")]
        a: String,
        #[arg(value_name = "RUN", default_value = "last")]
        b: String,
        /// How many differences to list in each node's output
        #[arg(long, default_value_t = 200)]
        limit: usize,
    },
    /// Show what this home has spent, pruned runs included
    Cost {
        /// 7d, today, or a date. Whole days in UTC are counted [default: all time]
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        #[arg(long, default_value = "workflow")]
        by: Grouping,
    },
    /// Send the notifications that a crash or an outage has left unsent
    #[command(name = NOTIFY)]
    Notify {
        /// Send a made-up one, to try the settings
        #[arg(long)]
        test: bool,
        #[arg(long, hide = true)]
        run: Option<RunId>,
        #[arg(long, hide = true)]
        page: Option<String>,
    },
    /// Print an artifact: <node>.output, .input, .system, .diff, .partial_diff, .files, .transcript, .error or .changes, task, an attachment, or a hash
    Cat {
        run: String,
        name: String,
        /// An earlier pass, as author@1 or 1; or an item, as author@1[7]
        #[arg(long)]
        step: Option<String>,
    },
    /// Write a node's output as .csv, .xlsx, .jsonl, .json, .md or .txt, or as a folder of files
    Export {
        run: String,
        /// [default: the node that ended the run]
        node: Option<String>,
        /// A file, or a folder that ends in /
        #[arg(long, value_name = "PATH")]
        to: PathBuf,
        /// Replace files that exist
        #[arg(long)]
        overwrite: bool,
    },
    /// Write a run as one HTML file: its result, what went wrong, who decided, the cost, and every step
    Report {
        run: String,
        /// - is standard output [default: atlas-<RUN>.html]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Replace the file even if it is not a report
        #[arg(long)]
        overwrite: bool,
    },
    /// Go on with an interrupted run, or a failed one
    Resume(Resume),
    /// Stop a run for good, whichever process has it
    Cancel {
        run: String,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Write a change that a person approved into the real folder, all or nothing
    Apply {
        run: String,
        /// The coding node, if there are several
        #[arg(long)]
        node: Option<String>,
        /// Commit it on a new branch, and leave the working tree alone
        #[arg(long, value_name = "NAME")]
        branch: Option<String>,
        /// Merge it into files that have changed since. The result has not been tested
        #[arg(long = "3way")]
        three_way: bool,
    },
    /// Check a run's hash chain, every artifact, and that its money adds up
    Verify { run: String },
    /// Delete finished runs. With both rules, a run that either one keeps is kept
    #[command(group = clap::ArgGroup::new("rule").required(true).multiple(true))]
    Prune {
        /// Delete runs that ended more than this many days ago
        #[arg(long, value_name = "DAYS", group = "rule", value_parser = days)]
        older_than: Option<std::time::Duration>,
        /// Keep this many of the newest finished runs
        #[arg(long, value_name = "COUNT", group = "rule")]
        keep: Option<usize>,
        /// Only say what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
    /// Do the work of nodes with `runs_on`, for any run of the cluster in settings.json
    Worker {
        /// The labels that it has besides `any`
        #[arg(long, value_delimiter = ',')]
        labels: Vec<String>,
        /// How many attempts it makes at once [default: one for each core]
        #[arg(long, value_name = "COUNT")]
        slots: Option<std::num::NonZeroU16>,
        /// What runs call it [default: the machine's name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Add to, search and prune the knowledge base
    #[command(subcommand)]
    Kb(Kb),
    #[command(name = EXTRACT, hide = true)]
    Extract,
    #[command(name = INTERPRET, hide = true)]
    Interpret,
    #[command(name = EVALUATE, hide = true)]
    Evaluate,
    /// Serve MCP on standard input and output
    Mcp {
        /// The sets of tools to offer
        #[arg(long, value_delimiter = ',', default_value = "workflows")]
        tools: Vec<ToolSet>,
        /// Give only what the assistant's next move needs, unless a call says `brief: false`
        #[arg(long)]
        brief: bool,
        #[arg(long = WORKER_FLAG, hide = true)]
        part: Option<WorkerPart>,
    },
    /// Open the page on which gates are decided, pair this browser with it, and keep serving
    Approvals {
        /// Print the one-time pairing link instead of opening it
        #[arg(long)]
        link: bool,
        /// The name under which that browser's decisions are recorded [default: your account's]
        #[arg(long, value_parser = decider_name)]
        name: Option<String>,
        /// [default: 8321, or any free port if that is taken]
        #[arg(long)]
        port: Option<u16>,
    },
    /// Serve MCP and the approval page over HTTP, on this machine only
    Serve {
        /// 0 takes any free port [default: 8321, or any free port if that is taken]
        #[arg(long)]
        port: Option<u16>,
        /// A loopback address
        #[arg(long, default_value = "127.0.0.1", value_parser = loopback)]
        host: IpAddr,
    },
    /// Write configuration templates and a demo project into the home, overwriting nothing
    Init {
        /// Let workflows run coding agents, commands, or both, on this machine
        #[arg(long, value_delimiter = ',')]
        allow: Vec<Allowed>,
        /// Add Atlas, and its skill, to this editor's settings for the current folder
        #[arg(long)]
        editor: Option<Editor>,
        /// The sets of tools that the editor is offered
        #[arg(long, value_delimiter = ',', requires = "editor")]
        tools: Vec<ToolSet>,
    },
    /// Print the script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = SUPERVISE, hide = true)]
    Supervise {
        #[arg(long)]
        input: Option<PathBuf>,
        #[arg(long)]
        relay: Option<PathBuf>,
        #[arg(long, default_value_t)]
        relay_port: u16,
        #[arg(long)]
        pass_input: bool,
        #[arg(long, num_args = 2, value_names = ["MIB", "PROCESSES"])]
        limits: Vec<u64>,
        #[arg(last = true)]
        argv: Vec<std::ffi::OsString>,
    },
}

impl Command {
    /// Whether it may become the writer of runs, and stays long enough to send what is left unsent.
    pub fn carries_runs(&self) -> bool {
        match self {
            Self::Run(run) => !run.dry_run && !run.rehearse,
            Self::Resume(_) | Self::Mcp { .. } | Self::Serve { .. } | Self::Approvals { .. } => true,
            _ => false,
        }
    }
}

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
    /// Give a declared input. The value is text, or JSON where its schema wants something else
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
    /// Write the result here, as `atlas export` does, in place of printing it
    #[arg(long, value_name = "PATH")]
    pub out: Option<PathBuf>,
    /// Let --out replace files that exist
    #[arg(long, requires = "out")]
    pub overwrite: bool,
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
    #[arg(long, conflicts_with_all = ["run", "retry_failed"])]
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
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Editor {
    Claude,
    Cursor,
    Vscode,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Allowed {
    Agents,
    Commands,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum WorkerPart {
    Launcher,
    Server,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum StatusName {
    Running,
    Paused,
    Interrupted,
    Done,
    Failed,
    Cancelled,
}

impl From<StatusName> for Status {
    fn from(name: StatusName) -> Self {
        match name {
            StatusName::Running => Self::Running,
            StatusName::Paused => Self::Paused,
            StatusName::Interrupted => Self::Interrupted,
            StatusName::Done => Self::Done,
            StatusName::Failed => Self::Failed,
            StatusName::Cancelled => Self::Cancelled,
        }
    }
}
