//! The folder that holds a user's configuration, workflows and runs.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::platform::{RealPath, has_forbidden_name, without_stray_quotes};

/// Each template in the repository's `config/`, and the name that it gets in a home.
const TEMPLATES: [(&str, &str); 6] = [
    (".env", include_str!("../../config/env.example")),
    ("agents.json", include_str!("../../config/agents.example.json")),
    ("capabilities.json", include_str!("../../config/capabilities.example.json")),
    ("pricing.json", include_str!("../../config/pricing.example.json")),
    ("providers.json", include_str!("../../config/providers.example.json")),
    ("settings.json", include_str!("../../config/settings.example.json")),
];

/// In the user's own home folder: where programs keep keys and logins.
const CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .password-store .claude .claude.json \
    .atlas/config .config/temporalio .config/gh .config/gcloud .config/git/credentials .cargo/credentials .cargo/credentials.toml .local/share/keyrings .mozilla \
    .config/google-chrome .config/chromium";

#[derive(rust_embed::Embed)]
#[folder = "demo-project/"]
struct DemoProject;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// The chosen folder, else `~/.atlas`. It need not exist.
    pub fn locate(chosen: Option<PathBuf>) -> io::Result<Self> {
        // Editors pass `~` on from their JSON settings without a shell to expand it.
        let path = chosen.filter(|path| !path.as_os_str().is_empty()).unwrap_or_else(|| "~/.atlas".into());
        let path = expand_tilde(&without_stray_quotes(&path))?;
        if has_forbidden_name(&path) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidFilename,
                format!("{} cannot be the home", path.display()),
            ));
        }
        std::path::absolute(path).map(Self)
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn config_dir(&self) -> PathBuf {
        self.0.join("config")
    }

    pub fn workflows_dir(&self) -> PathBuf {
        self.0.join("workflows")
    }

    pub fn runs_dir(&self) -> PathBuf {
        self.0.join("runs")
    }

    pub fn knowledge_file(&self) -> PathBuf {
        self.0.join("knowledge").join("knowledge.sqlite")
    }

    pub fn documents_dir(&self) -> PathBuf {
        self.0.join("documents")
    }

    pub fn workers_dir(&self) -> PathBuf {
        self.0.join("workers")
    }

    pub fn demo_project(&self) -> PathBuf {
        self.0.join("demo-project")
    }

    /// A path as a user wrote it, made absolute against `base`.
    pub fn resolve(base: &Path, path: &Path) -> io::Result<PathBuf> {
        Ok(base.join(expand_tilde(&without_stray_quotes(path))?))
    }

    /// A path from one of the owner's files.
    pub(super) fn absolute(&self, path: &Path) -> PathBuf {
        Self::resolve(&self.0, path).unwrap_or_else(|_| self.0.join(path))
    }

    /// A bare name is left to be found on `PATH`.
    pub(super) fn program(&self, command: &Path) -> PathBuf {
        if command.components().count() > 1 { self.absolute(command) } else { command.to_owned() }
    }

    /// The real paths of what no agent or command may see, and no patch may touch: keys, logins and runs.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let users = std::env::home_dir()
            .into_iter()
            .flat_map(|home| CREDENTIALS.split_whitespace().map(move |name| home.join(name)));
        let own = [
            self.config_dir(),
            self.config_dir().join(".env"),
            self.runs_dir(),
            self.0.join("locks"),
            self.0.join("accounts"),
            self.0.join("notices"),
            self.0.join("knowledge"),
            self.documents_dir(),
        ];
        // `runs/` may be about to be made.
        let real = |path: PathBuf| {
            path.real_path().ok().or_else(|| Some(self.0.real_path().ok()?.join(path.strip_prefix(&self.0).ok()?)))
        };
        let system = crate::platform::SYSTEM_FOLDERS.iter().map(PathBuf::from);
        own.into_iter().chain(users).chain(system).filter_map(real).collect()
    }

    /// Writes the project that the code-change example works on, unless its folder is there.
    pub fn write_demo_project(&self) -> io::Result<Option<PathBuf>> {
        let folder = self.demo_project();
        if folder.exists() {
            return Ok(None);
        }
        let whole = tempfile::tempdir_in(&self.0)?;
        for (name, file) in DemoProject::iter()
            .filter(|name| !name.contains("__pycache__"))
            .filter_map(|name| Some((name.clone(), DemoProject::get(&name)?)))
        {
            std::fs::write(whole.path().join(&*name), file.data)?;
        }
        std::fs::rename(whole.path(), &folder).map(|()| Some(folder))
    }

    /// Creates what is missing, overwrites nothing, and returns the files that it wrote.
    pub fn init(&self) -> io::Result<Vec<PathBuf>> {
        for folder in [self.config_dir(), self.workflows_dir(), self.runs_dir()] {
            std::fs::create_dir_all(folder)?;
        }
        let mut written = Vec::new();
        for (name, content) in TEMPLATES {
            let path = self.config_dir().join(name);
            if path.exists() {
                continue;
            }
            // A temporary file is readable by its owner alone, which is right for keys.
            let mut file = tempfile::NamedTempFile::new_in(self.config_dir())?;
            file.write_all(content.as_bytes())?;
            match file.persist_noclobber(&path) {
                Ok(_) => written.push(path),
                Err(raced) if raced.error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(failed) => return Err(failed.error),
            }
        }
        Ok(written)
    }
}

fn expand_tilde(path: &Path) -> io::Result<PathBuf> {
    let Ok(rest) = path.strip_prefix("~") else {
        return Ok(path.to_owned());
    };
    let user_home =
        std::env::home_dir().ok_or_else(|| io::Error::other("this user has no home folder; give a full path"))?;
    Ok(user_home.join(rest))
}
