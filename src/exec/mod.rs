//! Executors: they turn a step's tasks into reports. They may read and store artifacts, and never see the journal.

mod agent;
mod allotment;
mod batches;
mod briefing;
mod command;
mod executor;
mod gateway;
mod lanes;
mod local;
mod metering;
mod pace;
mod permits;
mod setup;
mod stage;
mod workers;
mod workshop;

pub use allotment::{Allotment, Shortfall, Spending};
pub use batches::{BatchExecutor, BatchItem};
pub use command::COMMAND_OUTPUT_BYTES_MAX;
pub use executor::{Executor, Funding, PreparedProcess, Toolbox, Watcher};
pub use gateway::AgentRequest;
pub use lanes::{Lane, Lanes, Permits, RunLanes};
pub use local::{LocalExecutor, prepare_process, request_of, send_call};
pub use metering::{CallsLeft, RequestCost, with_cost};
pub use pace::{Caller, Closed};
pub use permits::{Dispatcher, Pool};
pub use workers::{Assignment, Fate, Followed, News, Turn, Waiter, Wish, Workers, WorkersError};
pub use workshop::{Host, Layers, StandIn, Workshop, clear_scratch};
