//! The command that starts a job at a site, with no variable but those that it needs.

use std::ffi::OsString;
use std::process::Command;

use atlas_core::run::Confinement;

use super::mounts;
use super::site::{Job, Site};

/// Inside the sandbox, the gateway's socket is relayed to this loopback port.
pub const RELAY_PORT: u16 = 48_321;
pub const SOCKET_NAME: &str = "gateway.sock";

/// What finds toolchains, and nothing that holds a key.
const INHERITED: &str = "PATH HOME USER LOGNAME LANG LC_ALL TZ CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT JAVA_HOME VIRTUAL_ENV \
    CONDA_PREFIX PYENV_ROOT PYENV_VERSION NVM_DIR SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS";
/// Without these, much does not start on Windows.
const INHERITED_ON_WINDOWS: &str = "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT USERPROFILE USERNAME HOMEDRIVE HOMEPATH APPDATA LOCALAPPDATA TEMP TMP \
    PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 PROGRAMDATA PROCESSOR_ARCHITECTURE NUMBER_OF_PROCESSORS";
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY";

pub fn inherited_variables(has_network: bool) -> impl Iterator<Item = (OsString, OsString)> {
    let lists =
        [INHERITED, if cfg!(windows) { INHERITED_ON_WINDOWS } else { "" }, if has_network { PROXIES } else { "" }];
    let kept = move || lists.into_iter().flat_map(str::split_whitespace);
    std::env::vars_os().filter(move |(name, _)| kept().any(|kept| name.eq_ignore_ascii_case(kept)))
}

/// The supervisor, in the sandbox if there is one. This blocks.
pub fn command(site: &Site, job: &Job) -> std::io::Result<Command> {
    let atlas = atlas_process::own_program()?;
    let mut command = Command::new(site.sandbox.as_ref().map_or(&atlas, |sandbox| &sandbox.program));
    let is_offline = site.confinement() == Confinement::Confined;
    command.env_clear().envs(inherited_variables(!is_offline));
    let inherited_no_proxy = std::env::var("NO_PROXY").or(std::env::var("no_proxy")).unwrap_or_default();
    let no_proxy = format!("127.0.0.1,localhost,{inherited_no_proxy}");
    command.envs([("TERM", "dumb"), ("NO_PROXY", &no_proxy), ("no_proxy", &no_proxy)]);
    command.envs(is_offline.then_some(("CARGO_NET_OFFLINE", "true")));

    let is_free = |(name, _): &(OsString, OsString)| job.environment.iter().all(|(taken, _)| taken != name);
    let variables = Vec::from_iter(activation(site).into_iter().chain(job.variables.clone()).filter(is_free));
    if let Some(sandbox) = &site.sandbox {
        // A subfolder's copy is a mount of its own, and git stops looking for its repository at one.
        command.env("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
        command.args(mounts::arguments(sandbox, site, job, &variables, &atlas)?).current_dir(&site.scratch);
    } else {
        // Git in the copy must not find a repository that the home happens to lie in.
        command.env("GIT_CEILING_DIRECTORIES", &site.scratch).current_dir(site.cwd_as_seen());
        command.envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, site.scratch.join("tmp")))).envs(variables);
    }
    command.envs(job.environment.iter().cloned());

    let input =
        job.input.map_or(atlas_process::Input::Nothing, |name| atlas_process::Input::File(site.shared_as_seen(name)));
    let socket = site.shared_as_seen(SOCKET_NAME);
    let relay = job.uses_gateway_socket.then_some((RELAY_PORT, socket.as_path()));
    let limits = site.sandbox.as_ref().map(|_| site.limits);
    command.args(atlas_process::arguments(&input, relay, limits)).args(&job.argv);
    Ok(command)
}

/// What activating the project's virtual environment would set.
fn activation(site: &Site) -> Vec<(OsString, OsString)> {
    let Some(environment) = site.virtual_environment() else { return Vec::new() };
    let programs = environment.join(if cfg!(windows) { "Scripts" } else { "bin" });
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths([programs].into_iter().chain(std::env::split_paths(&inherited)));
    let path = path.unwrap_or_else(|_| inherited.clone());
    // A copy's files look new to `uv run`, which would want the network to install the project again.
    let no_sync = (site.confinement() == Confinement::Confined).then(|| ("UV_NO_SYNC".into(), "1".into()));
    [("PATH".into(), path), ("VIRTUAL_ENV".into(), environment.into())].into_iter().chain(no_sync).collect()
}
