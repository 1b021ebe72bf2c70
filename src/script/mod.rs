//! A script's way of asking for steps.
//!
//! A script is a pure function of the results that it is handed, in the order in which it is handed
//! them. That order is the ledger's, so running it again from the top is all that a resume takes.

mod calls;
mod driver;
mod fault;
mod interpreter;
mod meta;
mod protocol;
mod rehearsal;
mod running;
mod session;
mod source;

pub use calls::slug;
pub use driver::ScriptDriver;
pub use interpreter::{INTERPRET, interpret};
pub use meta::Meta;
pub use rehearsal::{RehearsedCall, rehearse};
