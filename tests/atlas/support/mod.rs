//! A scratch home with a vendor behind it, and ways to look at what happened there.

pub mod billed;
#[cfg(all(target_os = "linux", feature = "cluster"))]
pub mod cluster;
mod mcp;
mod page;
pub mod site;
mod vendor;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

pub use mcp::Mcp;
pub use page::{Page, http};
pub use serde_json::{Value, json};
pub use vendor::{Gate, Reply, Seen, Vendor};

pub const KEY: &str = "sk-test-0123456789";
/// Only so that a broken test ends. Nothing is asserted about speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const CHAIN: &str = "
name: chain
nodes:
  - {id: a, type: llm, prompt: a}
  - {id: b, type: llm, prompt: b, consumes: [a.output]}
  - {id: c, type: llm, prompt: c, consumes: [b.output]}
edges: [{from: a, to: b}, {from: b, to: c}]
";

/// A workflow of one node, `a`, with these further fields.
pub fn single(fields: &str) -> String {
    format!("name: single\nnodes:\n  - {{id: a, type: llm, prompt: a, {fields}}}\n")
}

/// The providers `A` and `B` take any model name, and cost $1 in and $2 out per million tokens.
pub struct Bench {
    pub vendor: Vendor,
    folder: tempfile::TempDir,
}

impl Bench {
    pub fn new(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        let bench = Self { vendor: Vendor::start(script), folder: tempfile::tempdir().unwrap() };
        let provider =
            |id| json!({"id": id, "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": bench.vendor.url});
        let price = json!({"input_per_m": 1, "output_per_m": 2, "cached_input_per_m": 0.1});
        bench.configure("providers.json", json!({"providers": [provider("A"), provider("B")]}));
        bench.configure("pricing.json", json!({"prices": {"A:*": price, "B:*": price}}));
        bench.configure("settings.json", json!({"default_model": "A:m"}));
        bench.write("config/.env", format!("TEST_KEY={KEY}\n"));
        bench
    }

    /// Each node answers `<its prompt's first word> done`.
    pub fn echo() -> Self {
        Self::new(Seen::done)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    #[cfg(unix)]
    pub fn script(&self, relative: &str, shell: &str) -> PathBuf {
        let path = self.write(relative, format!("#!/bin/sh\n{shell}\n"));
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        path
    }

    /// Opts in to agents and commands, and lets the provider `A` serve an agent.
    pub fn allow_processes(&self, sandbox: &str, agent_program: &Path) {
        self.configure("agents.json", json!({"runner": "local_cli", "allow_commands": true, "sandbox": sandbox, "cli": {"command": agent_program}}));
        let provider =
            |id| json!({"id": id, "apiKeyEnv": "TEST_KEY", "models": ["*"], "openaiBaseUrl": self.vendor.url});
        let mut for_agents = provider("A");
        for_agents["anthropicBaseUrl"] = json!(self.vendor.url);
        self.configure("providers.json", json!({"providers": [for_agents, provider("B")]}));
    }

    /// Runs a script in a folder of the home, with an identity for git, and gives what it printed.
    #[track_caller]
    #[cfg(unix)]
    pub fn shell(&self, folder: &str, script: &str) -> String {
        std::fs::create_dir_all(self.path(folder)).unwrap();
        let mut shell = self.program("sh");
        let identity = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
        shell.args(["-ec", script]).current_dir(self.path(folder)).envs(identity.map(|name| (name, "test")));
        let finished = Finished::from(shell.output().unwrap());
        assert_eq!(finished.code, 0, "{script}: {finished:?}");
        finished.stdout
    }

    /// Changes one key of a configuration file.
    pub fn set(&self, file: &str, key: &str, value: Value) {
        let mut settings: Value = serde_json::from_str(&self.read(&format!("config/{file}"))).unwrap();
        settings[key] = value;
        self.configure(file, settings);
    }

    /// The lines that a diff adds, with the names of their files.
    #[cfg(unix)]
    pub fn added_lines(&self, run: &Value, name: &str) -> Vec<String> {
        let diff = self.cli(&["cat", id(run), name]);
        assert_eq!(diff.code, 0, "{}: {}", diff.stderr, run["failed_error"]);
        diff.stdout.lines().filter(|line| line.starts_with('+')).map(str::to_owned).collect()
    }

    pub fn read(&self, relative: &str) -> String {
        std::fs::read_to_string(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    pub fn configure(&self, file: &str, content: Value) {
        self.write(&format!("config/{file}"), content.to_string());
    }

    /// A program in this home, with none of the developer's keys or proxies.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let kept = std::env::vars_os().filter(|(name, _)| {
            ["PATH", "SYSTEMROOT", "SYSTEMDRIVE", "PROGRAMFILES", "USERNAME", "TEMP", "LLVM_PROFILE_FILE"]
                .iter()
                .any(|kept| name.eq_ignore_ascii_case(kept))
        });
        command
            .env_clear()
            .envs(kept)
            .env("ATLAS_HOME", self.folder.path())
            .env("HOME", self.path("user"))
            .current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_atlas"));
        command.args(args);
        command
    }

    pub fn cli(&self, args: &[&str]) -> Finished {
        self.command(args).output().unwrap().into()
    }

    pub fn cli_json(&self, args: &[&str]) -> Value {
        self.cli(&[args, &["--json"]].concat()).json()
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process(Some(self.command(args).spawn().unwrap()))
    }

    pub fn mcp(&self) -> Mcp {
        Mcp::connect(self.command(&["mcp"]))
    }

    pub fn mcp_with(&self, sets: &str) -> Mcp {
        Mcp::connect(self.command(&["mcp", "--tools", sets]))
    }

    /// Models are kept from run to run, and downloading them needs this machine's proxy and certificates.
    #[cfg(feature = "local")]
    pub fn mcp_with_local_models(&self, sets: &str) -> Mcp {
        let models_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("models");
        self.configure("providers.json", json!({"providers": [{"id": "Local", "modelsDir": models_dir}]}));
        let mut command = self.command(&["mcp", "--tools", sets]);
        command.envs(std::env::vars_os().filter(|(name, _)| name != "ATLAS_HOME"));
        Mcp::connect(command)
    }

    /// `atlas serve` on a free port, and its address.
    pub fn serve(&self, configure: impl FnOnce(&mut Command)) -> (Process, String) {
        let mut command = self.command(&["serve", "--port", "0"]);
        let log = self.path("serve.log");
        configure(command.stderr(std::fs::File::create(&log).unwrap()));
        let process = Process(Some(command.spawn().unwrap()));
        let announced = || std::fs::read_to_string(&log).unwrap();
        wait_until("the server listens", || announced().contains("/mcp\n"));
        (process, announced().split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_owned())
    }

    /// Oldest first.
    pub fn stored_in_knowledge_base(&self, source: &str) -> String {
        let added = self.cli_json(&["kb", "add", source]);
        assert!(added["error"].is_null(), "{added}");
        self.cli(&["kb", "cat", text(&added["source_id"])]).stdout
    }

    pub fn run_ids(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.path("runs")).into_iter().flatten();
        let mut ids: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        ids.sort();
        ids
    }

    pub fn ledger(&self, run_id: &str) -> PathBuf {
        self.path(&format!("runs/{run_id}/events.jsonl"))
    }

    /// The whole lines of a ledger.
    pub fn events(&self, run_id: &str) -> Vec<Value> {
        let bytes = std::fs::read(self.ledger(run_id)).unwrap_or_default();
        let lines = bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        lines.map(|line| serde_json::from_slice(line).unwrap()).collect()
    }

    pub fn events_of(&self, run_id: &str, kind: &str) -> Vec<Value> {
        self.events(run_id).into_iter().filter(|event| event["type"] == kind).collect()
    }

    /// Leaves the run as a crash after its first `count` events would have.
    pub fn cut_ledger(&self, run_id: &str, count: usize) {
        let text = std::fs::read_to_string(self.ledger(run_id)).unwrap();
        self.cut_ledger_at(run_id, &text, text.split_inclusive('\n').take(count).map(str::len).sum());
    }

    /// Keeps the start of `ledger`, and takes away the artifacts that only its later lines name.
    pub fn cut_ledger_at(&self, run_id: &str, ledger: &str, bytes: usize) {
        std::fs::write(self.ledger(run_id), &ledger.as_bytes()[..bytes]).unwrap();
        let (kept, lost) =
            ledger.split_at(ledger.as_bytes()[..bytes].iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
        let first: Value = serde_json::from_str(ledger.lines().next().unwrap()).unwrap();
        let plan = self.read(&format!("runs/{run_id}/artifacts/{}", text(&first["plan"])));
        // They are put aside, since a test may go on to cut the same ledger further along.
        let artifacts = self.path(&format!("runs/{run_id}/artifacts"));
        let aside = self.path(&format!("cut-artifacts/{run_id}"));
        std::fs::create_dir_all(&aside).unwrap();
        for file in [files_under(&artifacts), files_under(&aside)].concat() {
            let digest = file.file_name().unwrap().to_str().unwrap();
            let is_named = kept.contains(digest) || plan.contains(digest);
            if is_named || lost.contains(digest) {
                std::fs::rename(&file, if is_named { &artifacts } else { &aside }.join(digest)).unwrap();
            }
        }
    }

    pub fn assert_verified(&self, run_id: &str) {
        let verified = self.cli(&["verify", run_id]);
        assert_eq!(verified.code, 0, "{verified:?}");
    }

    pub fn assert_nothing_started(&self) {
        assert_eq!((self.run_ids(), self.vendor.tags()), (vec![], vec![]));
    }
}

#[derive(Debug)]
pub struct Finished {
    /// -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// Killed outright when dropped.
pub struct Process(pub Option<Child>);

impl Process {
    pub fn finish(mut self) -> Finished {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    pub fn has_exited(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    #[cfg(unix)]
    pub fn signal(&self, name: &str) {
        send_signal(name, &self.0.as_ref().unwrap().id().to_string());
    }

    #[cfg(windows)]
    pub fn signal(&self, name: &str) {
        assert_eq!(name, "KILL", "Windows has no other signal");
        let id = self.0.as_ref().unwrap().id().to_string();
        Command::new("taskkill").args(["/F", "/PID", &id]).output().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Below the range that the system hands out, so that no other test takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 40) as u16 * 200;
    let mut ports = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub fn project_file(relative: &str) -> PathBuf {
    // Built on Linux for Windows, the path lacks a drive.
    std::path::absolute(env!("CARGO_MANIFEST_DIR")).unwrap().join(relative)
}

/// Something that `.ci/run` installed.
pub fn required(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; see .ci/run")).into()
}

/// A plugin that Cargo built as an example.
pub fn built_plugin(name: &str) -> PathBuf {
    let file = format!("{}{name}_plugin{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
    let path = Path::new(env!("CARGO_BIN_EXE_atlas")).with_file_name("examples").join(file);
    assert!(path.exists(), "{} is missing; a bare `cargo test` or `cargo build --examples` builds it", path.display());
    path
}

/// The failure codes of a node's attempts.
pub fn failures(summary: &Value, node: &str) -> Value {
    pluck(&summary["node_details"][node]["failures"], "code")
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

pub fn id(summary: &Value) -> &str {
    text(&summary["run_id"])
}

/// One field of each object in a list.
#[track_caller]
pub fn pluck(list: &Value, field: &str) -> Value {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
pub fn assert_has(haystack: impl ToString, needle: &str) {
    let haystack = haystack.to_string();
    assert!(haystack.contains(needle), "{needle:?} is not in: {haystack}");
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_under(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::write(target, std::fs::read(file).unwrap()).unwrap();
    }
}

/// The ids of the processes whose command lines hold this text and whose home is the bench's.
#[cfg(target_os = "linux")]
pub fn processes_with(bench: &Bench, words: &str) -> Vec<String> {
    let home = bench.path("").display().to_string();
    let holds = |id: &str, file: &str, part: &str| {
        let bytes = std::fs::read(format!("/proc/{id}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).replace('\0', " ").contains(part)
    };
    let ids = std::fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    ids.filter(|id| holds(id, "cmdline", words) && holds(id, "environ", home.trim_end_matches('/'))).collect()
}

#[cfg(unix)]
pub fn send_signal(name: &str, process_id: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -s {name} {process_id}")]).status().unwrap().success());
}

pub fn document(name: &str) -> Vec<u8> {
    std::fs::read(project_file("tests/documents").join(name)).unwrap()
}
