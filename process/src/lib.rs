//! The one way in which Atlas owns a child process.
//!
//! The child runs under a supervisor, which is Atlas's own binary. The supervisor's standard input is a lifeline: when it
//! closes, because the owner let go or died in any way, the supervisor kills everything that the child started.
//!
//! This crate is internal to Atlas, and its items may change in any release.

#[cfg_attr(unix, path = "children_unix.rs")]
#[cfg_attr(windows, path = "children_windows.rs")]
mod children;
mod limits;
mod owner;
mod supervisor;
mod system;
#[cfg(windows)]
mod windows;

pub use limits::Limits;
pub use owner::{BlockingSupervised, Pipes, Supervised, command};
pub use supervisor::{Input, NOT_STARTED, STARVED, SUPERVISE, arguments, supervise};
pub use system::{detach, is_exhaustion, is_out_of_files, keep_streams_from_children, own_program, spawn_free};
