//! Running an agent or a command: confined where that is possible, and never outliving its step.

mod mounts;
mod process;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use atlas_core::run::Confinement;
use atlas_provider_sdk::NotReady;

pub use process::{Finished, run};

/// Inside the sandbox, the gateway's socket is relayed to this loopback port.
pub const RELAY_PORT: u16 = 48_321;
pub const SOCKET_NAME: &str = "gateway.sock";
/// Where a job's `shared` folder appears in the sandbox.
const SHARED_INSIDE: &str = "/run/atlas";

/// What finds toolchains, and nothing that holds a key.
const INHERITED: &str = "PATH HOME USER LOGNAME LANG LC_ALL TZ CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN GOPATH GOROOT JAVA_HOME VIRTUAL_ENV \
    CONDA_PREFIX PYENV_ROOT PYENV_VERSION NVM_DIR SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
    SYSTEMROOT WINDIR COMSPEC PATHEXT USERPROFILE APPDATA LOCALAPPDATA";
const PROXIES: &str = "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY";
/// How bubblewrap fails where AppArmor keeps user namespaces from programs that have no profile.
const APPARMOR_SIGNS: [&str; 2] = ["setting up uid map: Permission denied", "Failed RTM_NEWADDR"];

#[derive(Clone, Debug)]
pub struct Bubblewrap {
    program: PathBuf,
    has_overlays: bool,
}

impl Bubblewrap {
    /// Tries it for real, since being installed is not enough. The error says why it cannot be used.
    pub fn find() -> Result<Self, NotReady> {
        static WORKING: OnceLock<Bubblewrap> = OnceLock::new();
        if let Some(working) = WORKING.get() {
            return Ok(working.clone());
        }
        if !cfg!(target_os = "linux") {
            return Err(NotReady::new("the sandbox is bubblewrap, which only Linux has", "Run Atlas on Linux."));
        }
        let program = which::which("bwrap")
            .map_err(|_| NotReady::new("bubblewrap (`bwrap`) is not installed", "Install bubblewrap."))?;
        let attempt = |more: &[&str]| {
            let mut command = Command::new(&program);
            command.args(["--ro-bind", "/", "/"]).args(mounts::ISOLATION).args(more).args(["/bin/sh", "-c", ":"]);
            match command.stdin(Stdio::null()).output() {
                Ok(output) if output.status.success() => Ok(()),
                Ok(output) => Err(explain_refusal(String::from_utf8_lossy(&output.stderr).trim())),
                Err(error) => {
                    Err(NotReady::new(format!("bubblewrap does not run: {error}"), "Install bubblewrap again."))
                }
            }
        };
        attempt(&[])?;
        let has_overlays = attempt(&["--overlay-src", "/usr/bin", "--tmp-overlay", "/usr/bin"]).is_ok();
        Ok(WORKING.get_or_init(|| Self { program, has_overlays }).clone())
    }
}

fn explain_refusal(stderr: &str) -> NotReady {
    let fix = if APPARMOR_SIGNS.iter().any(|sign| stderr.contains(sign)) {
        "On Ubuntu 24.04 and later, AppArmor needs a profile for it: run `sudo apt install apparmor-profiles && \
         sudo ln -s /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo systemctl reload apparmor`."
    } else {
        "Let unprivileged programs make user namespaces, on this machine or in this container."
    };
    NotReady::new(format!("bubblewrap does not work here: {stderr}"), fix)
}

pub fn inherited_variables(has_network: bool) -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    let kept = move || INHERITED.split_whitespace().chain(PROXIES.split_whitespace().filter(move |_| has_network));
    std::env::vars_os().filter(move |(name, _)| kept().any(|kept| name.eq_ignore_ascii_case(kept)))
}

pub fn confinement(sandbox: Option<&Bubblewrap>, has_network: bool) -> Confinement {
    match (sandbox, has_network) {
        (None, _) => Confinement::Unconfined,
        (Some(_), true) => Confinement::SharedNetwork,
        (Some(_), false) => Confinement::Confined,
    }
}

/// The folders of one process, on the host.
pub struct Site {
    pub sandbox: Option<Bubblewrap>,
    pub has_network: bool,
    /// Holds `copy` and `shared`, and the sandbox's home and temporary folders.
    pub scratch: PathBuf,
    /// The folder that `copy` is a copy of.
    pub original: Option<PathBuf>,
    /// Relative to both.
    pub dependencies: Vec<String>,
}

/// What to run at a site.
#[derive(Default)]
pub struct Job {
    pub argv: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    /// A file in `shared`, for its standard input.
    pub input: Option<&'static str>,
    pub readable: Vec<PathBuf>,
    /// Hidden even inside what is readable.
    pub private: Vec<PathBuf>,
    /// A file of the host's that it may read and write, and its name in `shared`.
    pub login: Option<(PathBuf, PathBuf)>,
    pub uses_gateway_socket: bool,
}

impl Site {
    pub fn copy(&self) -> PathBuf {
        Self::copy_in(&self.scratch)
    }

    pub fn copy_in(scratch: &Path) -> PathBuf {
        scratch.join("copy")
    }

    pub fn shared(&self) -> PathBuf {
        self.scratch.join("shared")
    }

    /// A path in `shared`, as the process sees it.
    pub fn shared_as_seen(&self, name: impl AsRef<Path>) -> PathBuf {
        if self.sandbox.is_some() { Path::new(SHARED_INSIDE).join(name) } else { self.shared().join(name) }
    }

    /// In the sandbox the copy takes the original's place, so that a virtual environment's paths lead to it.
    pub fn copy_as_seen(&self) -> PathBuf {
        match (&self.sandbox, &self.original) {
            (None, _) => self.copy(),
            (Some(_), Some(original)) => original.clone(),
            (Some(_), None) => "/workspace".into(),
        }
    }

    pub fn confinement(&self) -> Confinement {
        confinement(self.sandbox.as_ref(), self.has_network)
    }

    /// The supervisor, in the sandbox if there is one. This blocks.
    pub fn command(&self, job: &Job) -> std::io::Result<Command> {
        let atlas = atlas_process::own_program()?;
        let mut command = match &self.sandbox {
            Some(sandbox) => {
                let mut command = Command::new(&sandbox.program);
                command.args(mounts::arguments(sandbox, self, job, &atlas)?);
                command
            }
            None => Command::new(atlas),
        };
        let input = job
            .input
            .map_or(atlas_process::Input::Nothing, |name| atlas_process::Input::File(self.shared_as_seen(name)));
        let socket = self.shared_as_seen(SOCKET_NAME);
        let relay = job.uses_gateway_socket.then_some((RELAY_PORT, socket.as_path()));
        command.args(atlas_process::arguments(&input, relay)).args(&job.argv).current_dir(self.copy());

        let is_offline = self.confinement() == Confinement::Confined;
        command.env_clear().envs(inherited_variables(!is_offline));
        let no_proxy = format!(
            "127.0.0.1,localhost,{}",
            std::env::var("NO_PROXY").or(std::env::var("no_proxy")).unwrap_or_default()
        );
        command.envs([("TERM", "dumb"), ("NO_PROXY", &no_proxy), ("no_proxy", &no_proxy)]);
        command.envs(is_offline.then_some(("CARGO_NET_OFFLINE", "true")));
        if self.sandbox.is_none() {
            // Git in the copy must not find a repository that the home happens to lie in.
            command
                .env("GIT_CEILING_DIRECTORIES", &self.scratch)
                .envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, self.scratch.join("tmp"))));
        }
        command.envs(job.environment.iter().cloned());
        Ok(command)
    }
}
