//! Keeping all that runs in a sandbox within so much memory and so many processes.
//!
//! The kernel's own bounds do not serve. Control groups need rights that most users lack, a limit on address space breaks
//! the usual runtimes, and root is exempt from the limit on processes. So the supervisor looks, several times a second.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub memory_mib: u64,
    pub processes: u64,
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn enforce(_: Limits) {}

#[cfg(target_os = "linux")]
pub(crate) use linux::enforce;

#[cfg(target_os = "linux")]
mod linux {
    use std::io::Write;
    use std::time::Duration;

    use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal};

    use super::Limits;

    const INTERVAL: Duration = Duration::from_millis(100);
    /// The kernel's limit counts threads too.
    const THREADS_PER_PROCESS: u64 = 8;
    /// If the machine runs out of memory between two looks, the kernel ends one of these first.
    const OUT_OF_MEMORY_RANK: &str = "500";

    /// It acts only as process 1 of a sandbox, where `/proc` shows nothing but what it has started.
    pub(crate) fn enforce(limits: Limits) {
        if !rustix::process::getpid().is_init() {
            return;
        }
        let _ = std::fs::write("/proc/self/oom_score_adj", OUT_OF_MEMORY_RANK);
        let threads = limits.processes.saturating_mul(THREADS_PER_PROCESS);
        let threads = Some(rustix::process::getrlimit(Resource::Nproc).current.map_or(threads, |own| own.min(threads)));
        let _ = rustix::process::setrlimit(Resource::Nproc, Rlimit { current: threads, maximum: threads });
        // A child could otherwise trace this process, and stop it.
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(INTERVAL);
                look(limits);
            }
        });
    }

    fn look(limits: Limits) {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let processes = Vec::from_iter(ids.filter(|id| !id.is_init()));
        if processes.len() as u64 > limits.processes {
            complain(&format!("there were over {} processes, so all were ended", limits.processes), "max_processes");
            // The kernel ends the rest with process 1, however fast they fork.
            std::process::exit(137);
        }
        let limit_kib = limits.memory_mib.saturating_mul(1024);
        // The first measure is quick, but counts a page that a fork shares once for each process.
        let is_over = |file, field| processes.iter().map(|id| kibibytes(*id, file, field)).sum::<u64>() > limit_kib;
        if is_over("status", "RssAnon:") && is_over("smaps_rollup", "Pss_Anon:") {
            let what =
                format!("over {} MiB of memory were in use, so the largest process was ended", limits.memory_mib);
            complain(&what, "max_memory_mb");
            if let Some(largest) = processes.iter().max_by_key(|id| kibibytes(**id, "status", "RssAnon:")) {
                let _ = rustix::process::kill_process(*largest, Signal::KILL);
            }
        }
    }

    fn kibibytes(id: Pid, file: &str, field: &str) -> u64 {
        let text = std::fs::read(format!("/proc/{}/{file}", id.as_raw_nonzero())).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        value.unwrap_or(0)
    }

    fn complain(what: &str, setting: &str) {
        let _ = writeln!(std::io::stderr(), "\natlas: in the sandbox, {what} ({setting} in agents.json)");
    }
}
