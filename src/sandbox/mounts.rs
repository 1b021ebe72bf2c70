//! What the sandbox can see. It starts empty, so whatever is not listed here, sockets included, is not there.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use super::bubblewrap::{Bubblewrap, ISOLATION};
use super::site::{Caches, Job, OBJECTS_INSIDE, SHARED_INSIDE, Site};
use crate::platform::RealPath;

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix/store /gnu/store /home/linuxbrew /sys/devices/system/cpu";
/// Readable only by root, which Atlas may be.
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/gshadow /etc/ssh /etc/ssl/private";
/// In the user's home folder.
const TOOLCHAINS: &str = ".rustup .cargo/bin .cargo/config.toml .pyenv .nvm .volta .fnm .asdf .sdkman .rbenv .rvm .bun .deno .dotnet .ghcup \
    .local/bin .local/lib .local/share/uv .local/share/pipx .local/share/mise .local/share/fnm .local/share/virtualenvs .virtualenvs";
/// Tools write to these even when they have all that they need, so each gets a layer that is thrown away.
const CACHES: &str = ".cargo/registry .cargo/git .npm/_cacache .cache/pip .cache/uv .cache/yarn .cache/node .cache/pypoetry .cache/go-build \
    .local/share/pnpm go/pkg/mod .m2/repository .gradle/caches .gradle/wrapper .nuget/packages .gem";
const TOOLCHAIN_VARIABLES: &str = "RUSTUP_HOME GOROOT JAVA_HOME VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT NVM_DIR SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS";
const SUPERVISOR_INSIDE: &str = "/run/atlas-supervisor";

struct Mounts<'a> {
    arguments: Vec<OsString>,
    has_overlays: bool,
    private: &'a [PathBuf],
    /// Each real path that is shown, and where.
    shown: Vec<(PathBuf, PathBuf)>,
}

impl Mounts<'_> {
    fn add(&mut self, arguments: &[&dyn AsRef<OsStr>]) {
        self.arguments.extend(arguments.iter().map(|argument| argument.as_ref().to_owned()));
    }

    /// The real path, if it exists and may be shown.
    fn showable(&self, path: &Path) -> Option<PathBuf> {
        let is_private = |real: &Path| {
            self.private.iter().any(|private| real.starts_with(private)) && !real.starts_with("/sys/devices")
        };
        path.real_path().ok().filter(|real| path.is_absolute() && real.parent().is_some() && !is_private(real))
    }

    /// Read-only, at its own path and at its real one.
    fn show(&mut self, path: &Path) {
        let Some(real) = self.showable(path) else { return };
        for place in [real.as_path(), path] {
            if !self.shown.iter().any(|(_, earlier)| place.starts_with(earlier)) {
                self.add(&[&"--ro-bind", &real, &place]);
                self.shown.push((real.clone(), place.to_owned()));
            }
        }
    }

    /// Writable where the kernel allows, and the writes go nowhere.
    fn lend(&mut self, path: &Path, place: &Path) {
        if let Some(real) = self.showable(path).filter(|real| real.is_dir()) {
            self.lend_own(&real, place);
        }
    }

    /// As `lend`, for a folder that Atlas has made.
    fn lend_own(&mut self, folder: &Path, place: &Path) {
        if self.has_overlays {
            self.add(&[&"--overlay-src", &folder, &"--tmp-overlay", &place]);
        } else {
            self.add(&[&"--ro-bind", &folder, &place]);
        }
    }

    fn lend_cache(&mut self, caches: &Caches, name: &str, place: &Path) -> io::Result<()> {
        match caches {
            Caches::Filling(folder) => {
                std::fs::create_dir_all(folder.join(name))?;
                self.add(&[&"--bind", &folder.join(name), &place]);
            }
            Caches::Filled(folder) if folder.join(name).read_dir().is_ok_and(|mut all| all.next().is_some()) => {
                self.lend_own(&folder.join(name), place);
            }
            Caches::Users | Caches::Filled(_) => self.lend(place, place),
        }
        Ok(())
    }

    /// The copy in the original's place, within the rest of its repository.
    fn place_copy(&mut self, site: &Site) {
        let outer = &site.outer;
        if let Some(files) = &outer.files {
            match &outer.changes {
                Some([upper, work]) => self.add(&[&"--overlay-src", files, &"--overlay", upper, work, &outer.top]),
                None => self.lend_own(files, &outer.top),
            }
            for folder in outer.dependencies.iter().map(|folder| outer.top.join(folder)) {
                self.lend(&folder, &folder);
            }
        }
        let place = site.copy_as_seen();
        match &site.base {
            Some(base) => {
                self.add(&[&"--overlay-src", base, &"--overlay", &site.copy, &Site::overlay_in(&site.scratch), &place])
            }
            None => self.add(&[&"--bind", &site.copy, &place]),
        }
        for folder in site.dependencies.iter().map(|folder| place.join(folder)) {
            self.lend(&folder, &folder);
        }
        if let Some((objects, borrowed)) = &outer.objects {
            borrowed.iter().for_each(|store| self.show(store));
            self.add(&[&"--ro-bind", objects, &OBJECTS_INSIDE]);
            self.add(&[&"--bind", &site.git_folder(objects).0, &outer.top.join(".git")]);
        }
    }

    /// Covers each secret that lies inside something shown.
    fn hide(&mut self, secrets: &[PathBuf]) {
        let mut covered = Vec::<PathBuf>::new();
        for secret in secrets.iter().filter(|secret| secret.exists()) {
            let places: Vec<PathBuf> = self
                .shown
                .iter()
                .filter_map(|(real, place)| Some(place.join(secret.strip_prefix(real).ok()?)))
                .collect();
            for place in places.into_iter().filter(|place| place.components().count() > 1) {
                if covered.iter().any(|earlier| place.starts_with(earlier)) {
                    continue;
                }
                if secret.is_dir() {
                    self.add(&[&"--tmpfs", &place])
                } else {
                    self.add(&[&"--ro-bind", &"/dev/null", &place])
                }
                covered.push(place);
            }
        }
    }
}

pub(super) fn arguments(
    sandbox: &Bubblewrap,
    site: &Site,
    job: &Job,
    variables: &[(OsString, OsString)],
    atlas: &Path,
) -> io::Result<Vec<OsString>> {
    let arguments = ISOLATION.map(OsString::from).into();
    let mut mounts = Mounts { arguments, has_overlays: sandbox.has_overlays, private: &job.private, shown: Vec::new() };
    let home = std::env::home_dir()
        .filter(|home| home.is_absolute() && home.parent().is_some())
        .unwrap_or_else(|| "/home/agent".into());
    for path in SYSTEM.split_whitespace() {
        mounts.show(Path::new(path));
    }
    for (name, place) in [("tmp", Path::new("/tmp")), ("home", &home)] {
        std::fs::create_dir_all(site.scratch.join(name))?;
        mounts.add(&[&"--bind", &site.scratch.join(name), &place]);
    }
    mounts.add(&[&"--setenv", &"HOME", &home]);
    if site.has_network {
        mounts.add(&[&"--share-net"]);
        if let Ok(real) = &Path::new("/etc/resolv.conf").real_path() {
            mounts.show(real);
        }
    }

    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let in_home = |name: &str| match (name.strip_prefix(".cargo/"), &cargo_home) {
        (Some(rest), Some(cargo_home)) => cargo_home.join(rest),
        _ => home.join(name),
    };
    // Cargo takes a lock in its home.
    for folder in cargo_home.iter().filter(|folder| folder.is_dir()) {
        mounts.add(&[&"--tmpfs", folder]);
    }
    let named = TOOLCHAIN_VARIABLES.split_whitespace().filter_map(std::env::var_os).map(PathBuf::from);
    let tools = TOOLCHAINS.split_whitespace().map(in_home).chain(named).chain(programs(job, &home));
    for path in tools.chain(job.readable.iter().cloned()) {
        mounts.show(&path);
    }
    // A package of an npm workspace finds its dependencies above it.
    for outer in site.original.iter().flat_map(|original| original.ancestors().skip(1)) {
        mounts.show(&outer.join("node_modules"));
    }
    for name in CACHES.split_whitespace() {
        mounts.lend_cache(&site.caches, name, &in_home(name))?;
    }
    let system_secrets = SYSTEM_SECRETS.split_whitespace().filter_map(|path| Path::new(path).real_path().ok());
    mounts.hide(&job.private.iter().cloned().chain(system_secrets).collect::<Vec<_>>());

    mounts.place_copy(site);
    mounts.add(&[&"--bind", &site.shared(), &SHARED_INSIDE, &"--ro-bind", &atlas, &SUPERVISOR_INSIDE]);
    if let Some((file, name)) = &job.login {
        mounts.add(&[&"--bind-try", file, &site.shared_as_seen(name)]);
    }
    for (name, value) in variables {
        mounts.add(&[&"--setenv", name, value]);
    }
    mounts.add(&[&"--remount-ro", &"/", &"--chdir", &site.cwd_as_seen(), &"--", &SUPERVISOR_INSIDE]);
    Ok(mounts.arguments)
}

/// The folders on `PATH`, each with the installation or version manager that it belongs to; and the program that is to run.
fn programs(job: &Job, home: &Path) -> Vec<PathBuf> {
    let is_installation = |folder: &&Path| {
        ["lib", "versions", "installs"].iter().any(|part| folder.join(part).is_dir())
            && !home.starts_with(folder)
            && !folder.ends_with(".local")
    };
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let on_path = on_path.iter().filter(|folder| !home.starts_with(folder)).map(|folder| {
        folder
            .parent()
            .filter(|_| folder.ends_with("bin") || folder.ends_with("shims"))
            .filter(is_installation)
            .unwrap_or(folder)
            .to_owned()
    });
    let program = job.argv.first().map(PathBuf::from).filter(|program| program.is_absolute() && program.is_file());
    let real = program.as_ref().and_then(|program| program.real_path().ok());
    let package = real
        .and_then(|real| real.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(Path::to_owned));
    on_path.chain(package).chain(program).collect()
}
