//! Everything that differs between operating systems.

mod paths;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use atlas_core::text;
use filedescriptor::{FileDescriptor, StdioDescriptor};

pub use self::paths::{
    CLOSE_THE_FILE, MEND_THE_NAME, RealPath, has_forbidden_name, is_held_open, is_in_use, is_marked_hidden, remedy,
    without_stray_quotes,
};

/// Makes the names in a folder durable. Windows has no such call, and journals names itself.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Listens from now on; the future resolves when the user or the system asks this process to stop.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        Ok(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        })
    }
    #[cfg(windows)]
    {
        let mut interrupt = tokio::signal::windows::ctrl_c()?;
        Ok(async move {
            interrupt.recv().await;
        })
    }
}

#[cfg(unix)]
pub fn is_readable_by_others(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o044 != 0)
}

/// A user's profile folder is private already.
#[cfg(not(unix))]
pub fn is_readable_by_others(_file: &Path) -> bool {
    false
}

/// Whether a browser that is opened would have a screen to appear on.
pub fn has_desktop() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    is_set("BROWSER")
        || is_set("DISPLAY")
        || is_set("WAYLAND_DISPLAY")
        || (cfg!(any(windows, target_os = "macos")) && !is_set("SSH_CONNECTION"))
}

pub fn open_browser(url: &str) -> io::Result<()> {
    match std::env::var("BROWSER").ok().filter(|program| !program.is_empty()) {
        Some(program) => open::with_detached(url, program),
        None => open::that_detached(url),
    }
}

pub fn is_executable(metadata: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0;
    #[cfg(not(unix))]
    return metadata.is_dir();
}

/// Gives or takes the right to execute, for those who may read.
pub fn set_executable(path: &Path, is_executable: bool) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = path.metadata()?.permissions().mode();
        let mode = if is_executable { mode | (mode & 0o444) >> 2 } else { mode & !0o111 };
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode))
    }
    #[cfg(not(unix))]
    path.metadata().map(|_| _ = is_executable)
}

/// Gives a new file the owner of `like`, or of the nearest folder above that exists. Only root can.
pub fn adopt_owner(file: &Path, like: &Path) {
    #[cfg(unix)]
    if let Some(model) = like.ancestors().find_map(|path| path.symlink_metadata().ok()) {
        use std::os::unix::fs::MetadataExt;
        let _ = std::os::unix::fs::lchown(file, Some(model.uid()), Some(model.gid()));
    }
    #[cfg(not(unix))]
    let _ = (file, like);
}

/// Bounds this process's memory and processor time, where the system can.
pub fn limit_self(memory_bytes: u64, time: std::time::Duration) {
    #[cfg(unix)]
    for (resource, limit) in [
        (rustix::process::Resource::As, memory_bytes),
        (rustix::process::Resource::Cpu, time.as_secs()),
        (rustix::process::Resource::Core, 0),
    ] {
        let _ = rustix::process::setrlimit(
            resource,
            rustix::process::Rlimit { current: Some(limit), maximum: Some(limit) },
        );
    }
    #[cfg(not(unix))]
    let _ = (memory_bytes, time);
}

/// A temporary file with the permissions that any new file would have, since it is to be kept.
pub fn new_shared_file(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    builder.prefix(".atlas-export-").tempfile_in(folder)
}

pub fn symlink(target: &str, link: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::symlink(target, link);
    #[cfg(windows)]
    return std::os::windows::fs::symlink_file(target, link);
}

/// Removes a folder even if its contents were made read-only. Symlinks are not followed.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    std::fs::remove_dir_all(folder).or_else(|error| {
        if error.kind() == io::ErrorKind::NotFound {
            return Ok(());
        }
        make_readable(folder)?;
        std::fs::remove_dir_all(folder)
    })
}

/// Gives the owner full rights to every folder in a tree, and the right to read every file. Symlinks are not followed.
pub fn make_readable(folder: &Path) -> io::Result<()> {
    let mut folders = vec![folder.to_owned()];
    while let Some(next) = folders.pop() {
        add_rights(&next, 0o700)?;
        for entry in std::fs::read_dir(&next)?.flatten() {
            match entry.file_type()? {
                kind if kind.is_dir() => folders.push(entry.path()),
                kind if kind.is_file() => add_rights(&entry.path(), 0o400)?,
                _ => {}
            }
        }
    }
    Ok(())
}

#[cfg(unix)]
fn add_rights(path: &Path, rights: u32) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = path.symlink_metadata()?.permissions().mode();
    if mode & rights == rights {
        return Ok(());
    }
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode | rights))
}

#[cfg(not(unix))]
fn add_rights(_path: &Path, _rights: u32) -> io::Result<()> {
    Ok(())
}

/// Whether a folder in an overlay's top layer hides what the layers below have in it.
#[cfg(target_os = "linux")]
pub fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

#[cfg(not(target_os = "linux"))]
pub fn is_opaque(_folder: &Path) -> bool {
    false
}

/// Gives freed memory back to the system. glibc would keep it for the thread that allocated it, where no other can use it.
pub fn release_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        #[expect(unsafe_code, reason = "this is glibc's signature, and any argument is valid")]
        unsafe extern "C" {
            safe fn malloc_trim(bytes_kept: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

/// `None` where there is no `/proc`.
pub fn memory_mib() -> Option<u64> {
    let figures = std::fs::read_to_string("/proc/meminfo").ok()?;
    Some(figures.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}

/// 256 bits that nobody can guess, in hexadecimal.
pub fn secret() -> io::Result<String> {
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(const_hex::encode(random))
}

/// Folders whose files show the state of processes, keys in their environment included.
pub const SYSTEM_FOLDERS: &[&str] = if cfg!(unix) { &["/proc", "/sys"] } else { &[] };

/// The process's real standard input and output, once they have been reserved.
pub struct Streams {
    pub input: File,
    pub output: File,
}

static STREAMS: OnceLock<Result<Streams, String>> = OnceLock::new();

/// Takes stdin and stdout for Atlas alone. A plugin that prints then reaches stderr, and one that reads gets nothing.
pub fn reserve_standard_streams() -> io::Result<&'static Streams> {
    let reserve = || -> Result<Streams, filedescriptor::Error> {
        let nothing = File::open(if cfg!(windows) { "NUL" } else { "/dev/null" })?;
        let input = FileDescriptor::redirect_stdio(&nothing, StdioDescriptor::Stdin)?.as_file()?;
        let output = FileDescriptor::redirect_stdio(&io::stderr(), StdioDescriptor::Stdout)?.as_file()?;
        Ok(Streams { input, output })
    };
    STREAMS
        .get_or_init(|| reserve().map_err(|error| error.to_string()))
        .as_ref()
        .map_err(|error| io::Error::other(error.clone()))
}

pub fn reserved_streams() -> Option<&'static Streams> {
    STREAMS.get()?.as_ref().ok()
}

/// Differs after every restart of the machine. `None` where the system has no such thing.
pub fn boot_id() -> Option<&'static str> {
    static BOOT_ID: OnceLock<Option<String>> = OnceLock::new();
    BOOT_ID
        .get_or_init(|| Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.get(..8)?.to_owned()))
        .as_deref()
}

/// Each call in flight is a socket, and the usual soft limit is 1,024 on Linux and 256 on macOS.
pub fn raise_open_files_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        // The most that macOS grants.
        const WANTED: u64 = 10_240;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let raised = current.map(|current| current.max(WANTED.min(maximum.unwrap_or(WANTED))));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
    }
}

/// Listens on a socket that is a file, which a process with no network can still reach.
#[cfg(target_os = "linux")]
pub fn listen_in(folder: &Path, name: &str) -> io::Result<tokio::net::UnixListener> {
    // A socket's path may be only 107 bytes long, so it is named through an open folder.
    let folder = File::open(folder)?;
    tokio::net::UnixListener::bind(format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(&folder)))
}

#[cfg(not(target_os = "linux"))]
pub fn listen_in(_folder: &Path, _name: &str) -> io::Result<tokio::net::TcpListener> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn read_text_file(path: &Path, bytes_max: usize) -> io::Result<String> {
    text::read_text(File::open(path)?, bytes_max)
}

/// A file that these options create can be read by its owner alone. On Windows a profile's folder is private already.
pub fn for_owner_only(options: &mut std::fs::OpenOptions) -> &mut std::fs::OpenOptions {
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(options, 0o600);
    options
}

pub fn user_name() -> Option<String> {
    std::env::var(if cfg!(windows) { "USERNAME" } else { "USER" }).ok()
}

pub fn machine_name() -> Option<String> {
    #[cfg(unix)]
    return rustix::system::uname().nodename().to_str().ok().map(str::to_owned);
    #[cfg(windows)]
    return std::env::var("COMPUTERNAME").ok();
}
