//! MCP on stdio, arranged so that runs outlive the editor.
//!
//! The process that an editor starts is only a relay. The server is a worker outside the editor's
//! process group and tree, so killing the relay looks to it like the end of its input: it finishes
//! the runs that it has, and exits.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use atlas_core::text;
use rmcp::ServiceExt;
use rmcp::transport::async_rw::AsyncRwTransport;

use super::server::Server;
use super::{MESSAGE_BYTES_MAX, Offer};
use crate::blocking::blocking;
use crate::config::Home;
use crate::platform;
use crate::service::Service;

/// The hidden flag of `atlas mcp` that names a process's part: `launcher` or `server`.
pub const WORKER_FLAG: &str = "worker";
pub const BRIEF_FLAG: &str = "--brief";
/// No JSON-RPC message is an empty line, so the worker sends one to say that it has answered all it will.
const GOODBYE: &[u8] = b"\n";

fn worker_command(home: &Home, offer: &Offer, part: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["mcp", &format!("--{WORKER_FLAG}"), part, "--home"]).arg(home.root());
    command.args(offer.is_brief.then_some(BRIEF_FLAG));
    command.args(offer.sets.iter().map(|set| format!("--tools={}", text::variant_name(set))));
    Ok(command)
}

/// Starts the worker and exits, which takes the worker out of the tree that some editors kill.
pub fn launch_worker(home: &Home, offer: &Offer) -> io::Result<()> {
    atlas_process::spawn_free(&mut worker_command(home, offer, "server")?).map(drop)
}

/// The worker gets pipes of its own: if it held the editor's, the editor would wait for it.
pub fn relay(home: &Home, offer: &Offer) -> io::Result<()> {
    let mut launcher = worker_command(home, offer, "launcher")?;
    let mut launcher =
        atlas_process::spawn_free(launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let (Some(mut requests), Some(replies), Some(logs)) =
        (launcher.stdin.take(), launcher.stdout.take(), launcher.stderr.take())
    else {
        return Err(io::Error::other("the worker has no pipes"));
    };
    std::thread::spawn(move || forward(io::stdin().lock(), &mut requests, None));
    let log_thread = std::thread::spawn(move || forward(BufReader::new(logs), &mut io::stderr(), None));
    launcher.wait()?;
    if forward(BufReader::new(replies), &mut io::stdout(), Some(GOODBYE))? {
        return Ok(());
    }
    // Its last words say why.
    let _ = log_thread.join();
    Err(io::Error::other("the server process has stopped; any run that it had is interrupted and can be resumed"))
}

/// Copies lines. Returns whether it met `last`, which is not copied.
fn forward(mut from: impl BufRead, to: &mut impl Write, last: Option<&[u8]>) -> io::Result<bool> {
    loop {
        let mut line = Vec::new();
        if from.read_until(b'\n', &mut line)? == 0 || last == Some(&line) {
            return Ok(!line.is_empty());
        }
        to.write_all(&line)?;
        to.flush()?;
    }
}

/// Serves until the client has gone and every run has ended.
pub async fn serve_stdio(service: Arc<Service>, offer: Offer) -> io::Result<()> {
    let streams = platform::reserve_standard_streams()?;
    let [input, output] =
        [&streams.input, &streams.output].map(|stream| stream.try_clone().map(tokio::fs::File::from_std));
    let transport = AsyncRwTransport::new_server(input?, output?).with_max_line_length(MESSAGE_BYTES_MAX);
    match Server::new(service.clone(), offer).serve(transport).await {
        Ok(session) => drop(session.waiting().await),
        Err(error) => tracing::info!(%error, "the client left before a session began"),
    }
    // The relay may be dead already.
    let _ = blocking(|| (&streams.output).write_all(GOODBYE)).await;
    service.engine.idle().await;
    Ok(())
}
