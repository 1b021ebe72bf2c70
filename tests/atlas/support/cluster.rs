//! A real Temporal server and a store, and workers that each have a home of their own.

use std::fs::File;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use super::*;

pub const STORE_SECRET: &str = "store-secret-0123456789";

fn spawn_logged(mut command: Command, log: PathBuf) -> Process {
    let log = File::options().create(true).append(true).open(log).unwrap();
    Process(Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()))
}

pub struct Cluster<'a> {
    bench: &'a Bench,
    pub temporal_port: u16,
    pub temporal: Option<Process>,
    pub s3: Option<Process>,
}

pub struct Worker {
    pub process: Process,
    pub home: PathBuf,
}

impl Worker {
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.home.join("log")).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, words: &str) {
        wait_until(&format!("a worker says {words:?}"), || self.log().contains(words));
    }
}

impl<'a> Cluster<'a> {
    /// Its store is the bench's folder `store`. The bench's settings, as they are now, become those of every worker.
    pub fn start(bench: &'a Bench) -> Self {
        let cluster = Self { bench, temporal_port: free_port(), temporal: None, s3: None };
        std::fs::create_dir(bench.path("store")).unwrap();
        cluster.meet_at(&format!("file://{}", bench.path("store").display()))
    }

    pub fn start_on_s3(bench: &'a Bench) -> Self {
        let port = free_port();
        let mut weed = bench.program(required("ATLAS_TEST_SEAWEEDFS"));
        weed.args(["server", "-s3", "-ip=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]);
        weed.args(["-dir=s3", "-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0"]);
        weed.args([
            "-master.raftHashicorp",
            "-filer.localSocket=s3/filer",
            "-s3.localSocket=s3/s3",
            &format!("-s3.port={port}"),
        ]);
        let others =
            "master.port master.port.grpc volume.port volume.port.grpc filer.port filer.port.grpc s3.port.grpc";
        weed.args(others.split(' ').map(|name| format!("-{name}={}", free_port())));
        weed.envs([("AWS_ACCESS_KEY_ID", "atlas"), ("AWS_SECRET_ACCESS_KEY", STORE_SECRET)]);
        std::fs::create_dir(bench.path("s3")).unwrap();
        let s3 = Some(spawn_logged(weed, bench.path("s3.log")));
        let variables = format!(
            "AWS_ENDPOINT_URL=http://127.0.0.1:{port}\nAWS_ACCESS_KEY_ID=atlas\nAWS_SECRET_ACCESS_KEY={STORE_SECRET}\n"
        );
        bench.write("config/.env", bench.read("config/.env") + &variables);
        wait_until("the store makes its bucket", || {
            let mut curl = bench.program("curl");
            curl.args(["-fsX", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &format!("atlas:{STORE_SECRET}")]);
            std::thread::sleep(Duration::from_millis(200));
            curl.arg(format!("http://127.0.0.1:{port}/bucket")).output().unwrap().status.success()
        });
        Self { bench, temporal_port: free_port(), temporal: None, s3 }.meet_at("s3://bucket/atlas")
    }

    fn meet_at(mut self, store: &str) -> Self {
        let address = format!("127.0.0.1:{}", self.temporal_port);
        self.bench.set("settings.json", "cluster", json!({"temporal": address, "store": store, "lost_after_s": 6}));
        copy_folder(&self.bench.path("config"), &self.bench.path("workers-config"));
        self.start_temporal();
        self
    }

    /// It remembers what it knew before.
    pub fn start_temporal(&mut self) {
        let mut temporal = self.bench.program(required("ATLAS_TEST_TEMPORAL"));
        temporal.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--db-filename", "temporal.db"]);
        temporal.args(["--port", &self.temporal_port.to_string()]).env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        self.temporal = Some(spawn_logged(temporal, self.bench.path("temporal.log")));
        wait_until("Temporal listens", || TcpStream::connect(("127.0.0.1", self.temporal_port)).is_ok());
        wait_until("the cluster answers", || self.bench.cli(&["doctor"]).stdout.contains(" and the store "));
    }

    /// A server that has forgotten everything takes its place.
    pub fn wipe_temporal(&mut self) {
        self.temporal = None;
        self.bench.shell(".", "rm temporal.db*");
        self.start_temporal();
    }

    pub fn worker(&self, name: &str, arguments: &[&str]) -> Worker {
        let home = self.bench.path(&format!("machines/{name}"));
        copy_folder(&self.bench.path("workers-config"), &home.join("config"));
        let _ = std::fs::remove_file(home.join("log"));
        let mut command = self.bench.command(&[&["worker", "--name", name], arguments].concat());
        command.env("ATLAS_HOME", &home);
        let worker = Worker { process: spawn_logged(command, home.join("log")), home };
        worker.wait_for(" is ready");
        worker
    }

    /// The files below one of the store's folders, in order.
    pub fn stored(&self, folder: &str) -> Vec<PathBuf> {
        let folder = self.bench.path("store").join(folder);
        let mut files = if folder.exists() { files_under(&folder) } else { Vec::new() };
        files.sort();
        files
    }
}

impl Bench {
    /// Runs `w.yaml`, and returns once the run has an id.
    pub fn start_run(&self, arguments: &[&str]) -> (Process, String) {
        let earlier = self.run_ids().len();
        let running = self.spawn_quietly(&[&["run", "w.yaml", "t"], arguments].concat());
        let begun = || self.run_ids().get(earlier).filter(|run| !self.events(run).is_empty()).cloned();
        wait_until("the run begins", || begun().is_some());
        (running, begun().unwrap())
    }

    /// With `--json`. What it says as it goes is added to `progress.log`, since nobody would empty a pipe.
    pub fn spawn_quietly(&self, arguments: &[&str]) -> Process {
        let log = File::options().create(true).append(true).open(self.path("progress.log")).unwrap();
        Process(Some(self.command(arguments).arg("--json").stderr(log).spawn().unwrap()))
    }

    #[track_caller]
    pub fn wait_for_events(&self, run_id: &str, kind: &str, count: usize) {
        wait_until(&format!("the run has {count} of {kind}"), || self.events_of(run_id, kind).len() >= count);
    }
}
