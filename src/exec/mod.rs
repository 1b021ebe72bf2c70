//! Executors: they turn a step's tasks into reports. They may read and store artifacts, and never see the journal.

mod agent;
mod batches;
mod briefing;
mod command;
mod executor;
mod gateway;
mod lanes;
mod local;
mod pace;
mod permits;
mod stage;
mod workshop;

pub use batches::{BatchExecutor, BatchItem};
pub use command::COMMAND_OUTPUT_BYTES_MAX;
pub use executor::{AttemptReport, Executor, Funding, PreparedProcess, Toolbox, Watcher};
pub use gateway::AgentRequest;
pub use lanes::{Lane, Lanes, Permits, RunLanes};
pub use local::{LocalExecutor, request_of};
pub use pace::{Caller, Closed};
pub use permits::{Dispatcher, Pool};
pub use workshop::{Host, Workshop, clear_scratch};
