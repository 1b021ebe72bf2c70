//! Finding bubblewrap, and what it can do on this machine.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use atlas_provider_sdk::NotReady;

/// The supervisor is process 1, so its end is the end of every process inside.
pub(super) const ISOLATION: [&str; 10] = [
    "--unshare-all",
    "--die-with-parent",
    "--new-session",
    "--as-pid-1",
    "--cap-drop",
    "ALL",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
];
/// How bubblewrap fails where AppArmor keeps user namespaces from programs that have no profile.
const APPARMOR_SIGNS: [&str; 2] = ["setting up uid map: Permission denied", "Failed RTM_NEWADDR"];

#[derive(Clone, Debug)]
pub struct Bubblewrap {
    pub(super) program: PathBuf,
    pub(super) has_overlays: bool,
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
        attempt(&program, &[], ":")?;
        let overlay = ["--overlay-src", "/usr/bin", "--tmp-overlay", "/usr/bin"].map(OsStr::new);
        let has_overlays = attempt(&program, &overlay, ":").is_ok();
        Ok(WORKING.get_or_init(|| Self { program, has_overlays }).clone())
    }

    /// Whether an overlay can keep its changes in this empty folder. Network file systems and containers' own overlays cannot.
    pub fn can_keep_layer_in(&self, folder: &Path) -> bool {
        let [lower, upper, work] = ["lower", "upper", "work"].map(|name| folder.join(name));
        let is_made =
            [&lower.join("old"), &upper, &work].into_iter().all(|folder| std::fs::create_dir_all(folder).is_ok());
        let overlay = [
            OsStr::new("--overlay-src"),
            lower.as_os_str(),
            OsStr::new("--overlay"),
            upper.as_os_str(),
            work.as_os_str(),
            OsStr::new("/tmp"),
        ];
        self.has_overlays
            && is_made
            && attempt(&self.program, &overlay, "rmdir /tmp/old && mkdir /tmp/old").is_ok()
            && crate::platform::is_opaque(&upper.join("old"))
    }
}

fn attempt(program: &Path, mounts: &[&OsStr], script: &str) -> Result<(), NotReady> {
    let mut command = Command::new(program);
    command.args(["--ro-bind", "/", "/"]).args(ISOLATION).args(mounts).args(["/bin/sh", "-c", script]);
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(explain_refusal(String::from_utf8_lossy(&output.stderr).trim())),
        Err(error) => Err(NotReady::new(format!("bubblewrap does not run: {error}"), "Install bubblewrap again.")),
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
