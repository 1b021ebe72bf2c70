//! Keeping hold of all that a process starts.

use std::process::{Child, Command};

pub fn prepare(_relay: Option<(u16, &std::path::Path)>) -> std::io::Result<()> {
    Ok(())
}

pub fn wait(mut child: Child) -> i32 {
    child.wait().ok().and_then(|status| status.code()).unwrap_or(1)
}

pub fn kill_all(leader: u32) {
    let _ = Command::new("taskkill").args(["/F", "/T", "/PID", &leader.to_string()]).output();
}
