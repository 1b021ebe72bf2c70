//! Running an agent or a command: confined where that is possible, and never outliving its step.

mod bubblewrap;
mod launch;
mod mounts;
mod process;
mod site;

pub use bubblewrap::Bubblewrap;
pub use launch::{RELAY_PORT, SOCKET_NAME, command, inherited_variables};
pub use process::{Finished, Printed, run};
pub use site::{Caches, Job, Outer, Site, confinement};
