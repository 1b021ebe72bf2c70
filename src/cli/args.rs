//! The command line's grammar.

mod knowledge;
mod run;
mod values;

use std::net::IpAddr;
use std::path::PathBuf;

use atlas_core::run::{RunId, Status};
use atlas_process::SUPERVISE;
use clap::{Parser, Subcommand, ValueEnum};

pub use self::knowledge::Kb;
pub use self::run::{Out, Resume, Run};
pub use self::values::Setting;
use self::values::{days, decider_name, loopback};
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
