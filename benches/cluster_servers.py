"""Temporal, an S3 server and workers on loopback, with a count of the bytes that pass to and from the two servers."""

import itertools
import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from client import ATLAS, ROOT

SECRET = "made-up-secret"
# Below the range that the system hands out, so that none is taken between being chosen and being used.
PORTS = itertools.count(30_000)


def free_port() -> int:
    while True:
        port = next(PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError("a server or a worker did not start")
        time.sleep(0.2)


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Meter:
    """A relay to a port."""

    def __init__(self, target: int) -> None:
        self.bytes = 0
        self.lock = threading.Lock()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = listener.getsockname()[1]
        threading.Thread(target=self.accept, args=(listener, target), daemon=True).start()

    def accept(self, listener: socket.socket, target: int) -> None:
        while True:
            near, _ = listener.accept()
            far = socket.create_connection(("127.0.0.1", target))
            for ends in ((near, far), (far, near)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while piece := source.recv(1 << 18):
                with self.lock:
                    self.bytes += len(piece)
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)


class Cluster:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.home = folder
        self.temporal_port = free_port()
        self.s3_port = free_port()
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "user"),
            "ATLAS_HOME": str(folder),
            "AWS_ACCESS_KEY_ID": "atlas",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
        }
        tools = subprocess.check_output([ROOT / "scripts/cluster-tools"], text=True).strip()
        options = f"--headless --ip 127.0.0.1 --port {self.temporal_port} --db-filename temporal.db "
        options += "--sqlite-pragma journal_mode=wal"
        self.temporal = self.start(stack, [f"{tools}/temporal", "server", "start-dev", *options.split()])
        (folder / "s3").mkdir()
        ports = ["master.port", "volume.port", "filer.port"]
        ports += [f"{name}.port.grpc" for name in ("master", "volume", "filer", "s3")]
        options = "-s3 -ip=127.0.0.1 -dir=s3 -master.telemetry=false -master.raftHashicorp -s3.port.iceberg=0 "
        options += "-master.volumeSizeLimitMB=256 -volume.max=50 -volume.minFreeSpace=0 "
        options += f"-filer.localSocket=s3/filer -s3.localSocket=s3/s3 -s3.port={self.s3_port}"
        self.start(stack, [f"{tools}/weed", "server", *options.split(), *(f"-{name}={free_port()}" for name in ports)])
        make_bucket = f"curl -fsX PUT --aws-sigv4 aws:amz:us-east-1:s3 -u atlas:{SECRET}".split()
        wait_until(lambda: self.succeeds([*make_bucket, f"http://127.0.0.1:{self.s3_port}/bucket"]))
        self.atlas("init", "--allow", "agents,commands")
        self.meet_at(self.temporal_port, self.s3_port)
        wait_until(lambda: " and the store " in self.atlas("doctor"))

    def meet_at(self, temporal_port: int, s3_port: int) -> None:
        cluster = {"temporal": f"127.0.0.1:{temporal_port}", "store": "s3://bucket"}
        (self.home / "config/settings.json").write_text(json.dumps({"cluster": cluster}))
        self.environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{s3_port}"

    def start(self, stack: ExitStack, command: list[str]) -> subprocess.Popen[bytes]:
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, cwd=self.home, env=self.environment, stdout=quiet, stderr=quiet)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def succeeds(self, command: list[str]) -> bool:
        return subprocess.run(command, env=self.environment, capture_output=True, check=False).returncode == 0

    def atlas(self, *arguments: str) -> str:
        command = [str(ATLAS), *arguments]
        return subprocess.run(command, cwd=self.home, env=self.environment, capture_output=True, text=True, check=False).stdout

    @contextmanager
    def workers(self, label: str, count: int, slots: int) -> Iterator[None]:
        with ExitStack() as stack:
            for index in range(count):
                options = f"worker --name {label}-{index} --labels {label} --slots {slots}"
                self.start(stack, [str(ATLAS), *options.split()])
            wait_until(lambda: f"{label}` has {count * slots} slots" in self.atlas("doctor"))
            yield
