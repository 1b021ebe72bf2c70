"""Atlas, three other engines and a floor in turn against one loopback vendor; then Atlas's own start-up, queries and disk.

Atlas is timed from an MCP tool call to its result, and as a whole process. Validating, planning and summing up count in both.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from client import ATLAS, Client, Json, configure, kilobytes, processes
from floor import FAN_MODEL, PARALLELISM

HERE = Path(__file__).parent
ROUNDS = 7
PEERS = {"LangGraph": "peer_langgraph.py", "Restate": "peer_restate.py", "DBOS": "peer_dbos.py"}
DISK_ITEMS = 50_000


class Figure(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{1000 * self.seconds:.0f} ms, {self.megabytes:.0f} MB"


def middle(figures: list[Figure]) -> Figure:
    return Figure(median(one.seconds for one in figures), median(one.megabytes for one in figures))


def chain(count: int) -> str:
    nodes = [
        f"- {{id: n{n}, type: llm, model: 'P:0', prompt: Go on., consumes: [{f'n{n - 1}.output' if n else 'task'}]}}"
        for n in range(count)
    ]
    edges = [f"- {{from: n{n}, to: n{n + 1}}}" for n in range(count - 1)]
    return "\n".join(["name: chain", "nodes:", *nodes, "edges:", *edges])


def fan(count: int, model: str = FAN_MODEL) -> Json:
    each = {"over": "items", "max_items": count}
    note = {"id": "note", "type": "llm", "model": f"P:{model}", "prompt": "Note.", "for_each": each}
    join = {"id": "join", "type": "llm", "model": "P:0", "prompt": "Join.", "consumes": ["note.output"]}
    workflow = {
        "name": "fan",
        "inputs": {"items": {"type": "array"}},
        "nodes": [note, join],
        "edges": [{"from": "note", "to": "join"}],
        "guards": {"max_parallelism": PARALLELISM},
    }
    return {"yaml": json.dumps(workflow), "inputs": {"items": [f"item {n}" for n in range(count)]}}


class Bench:
    def __init__(self, scratch: Path, port: int) -> None:
        self.scratch, self.port = scratch, port

    def folder(self) -> Path:
        # What the last contestant left unsynced must not slow this one.
        os.sync()
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def home(self) -> Path:
        home = self.folder()
        configure(home, self.port, PARALLELISM)
        return home

    def python(self, program: str, work: str, count: int) -> Figure:
        command = [sys.executable, "-B", str(HERE / program), work, str(count), str(self.port), str(self.folder())]
        seconds, peak = subprocess.check_output(command).split()
        return Figure(float(seconds), int(peak) / 1000)

    def atlas(self, work: str, count: int) -> Figure:
        home = self.home()
        client, arguments = Client(home), {"yaml": chain(count)} if work == "chain" else fan(count)
        began = time.perf_counter()
        run = client.call("atlas_run_workflow", task="task", wait_s=600, **arguments)
        figure = Figure(time.perf_counter() - began, peak_megabytes(home))
        assert run["status"] == "done" and run["totals"]["calls"] == count + (work == "fan"), run["failed_error"]
        client.close()
        return figure

    def atlas_process(self, work: str, count: int) -> Figure:
        home = self.home()
        job: Json = {"yaml": chain(count)} if work == "chain" else fan(count)
        (home / "w.yaml").write_text(job["yaml"])
        inputs = [f"--input={name}={json.dumps(value)}" for name, value in job.get("inputs", {}).items()]
        command = [str(ATLAS), "--home", str(home), "run", str(home / "w.yaml"), "task", "--json", *inputs]
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            result = process.stdout.read()
            _, _, usage = os.wait4(process.pid, 0)
            figure = Figure(time.perf_counter() - began, usage.ru_maxrss / 1000)
        assert json.loads(result)["totals"]["calls"] == count + (work == "fan")
        return figure

    def compare(self, work: str, count: int) -> None:
        contestants: dict[str, Callable[[str, int], Figure]] = {
            **{name: partial(self.python, program) for name, program in {"floor": "floor.py", **PEERS}.items()},
            "Atlas over MCP": self.atlas,
            "Atlas as a whole process": self.atlas_process,
        }
        rounds = [{name: run(work, count) for name, run in contestants.items()} for _ in range(ROUNDS)]
        figures = {name: middle([one[name] for one in rounds]) for name in contestants}
        floor = figures["floor"].seconds
        best_peer = min(figures[name].seconds for name in PEERS)
        print(f"{work} of {count}:")
        for name, figure in figures.items():
            share = (figure.seconds - floor) / (best_peer - floor)
            print(f"  {name}: {figure}; {share:.2f} of the best peer's time above the floor")

    def disk(self) -> None:
        home = self.home()
        client = Client(home)
        assert client.call("atlas_run_workflow", task="task", wait_s=600, **fan(DISK_ITEMS, "0"))["status"] == "done"
        client.close()
        used = sum(path.stat().st_blocks * 512 for path in (home / "runs").rglob("*"))
        print(f"a run of {DISK_ITEMS} items: {used / 1e6:.0f} MB of disk")

    def scale(self) -> None:
        small, large = (middle([self.atlas("fan", count) for _ in range(3)]) for count in (1000, 10_000))
        print(
            f"fan of 10000: {large}; {large.seconds / small.seconds:.1f} times the time of 1000, and {large.megabytes / small.megabytes:.1f} times the memory"
        )

    def start(self) -> None:
        home, figures = self.home(), []
        for _ in range(3 * ROUNDS):
            began = time.perf_counter()
            client = Client(home)
            assert client.request("tools/list", {})["tools"]
            figures.append(Figure(time.perf_counter() - began, peak_megabytes(home)))
            client.close()
            while processes(home):
                time.sleep(0.01)
        print(f"start to tools/list: {middle(figures)}")

    def queries(self) -> None:
        home = self.home()
        client, source = Client(home), chain(1000)
        timed("validate 1000 nodes", lambda: client.call("atlas_validate_workflow", yaml=source)["valid"])
        small = home / "runs" / client.call("atlas_run_workflow", task="task", yaml=chain(10))["run_id"]
        for n in range(9999):
            shutil.copytree(small, small.with_name(f"20200101-000000-{n:06x}"), copy_function=os.link)
        os.sync()
        timed("first page of 10000 runs", lambda: len(client.call("atlas_list_runs")["runs"]) == 20)
        large = client.call("atlas_run_workflow", task="task", wait_s=600, **fan(25_000, "0"))["run_id"]
        events = (home / "runs" / large / "events.jsonl").read_bytes().count(b"\n")
        os.sync()
        timed(f"get_run on {events} events", lambda: client.call("atlas_get_run", run_id=large)["status"] == "done")
        client.close()


def peak_megabytes(home: Path) -> float:
    """The worker's peak, and what the relay has besides the program's pages, which the two share."""
    relay, worker = sorted(processes(home), key=lambda process: b"--worker" in (process / "cmdline").read_bytes())
    return (kilobytes(worker, "VmHWM") + kilobytes(relay, "RssAnon")) / 1000


def timed(what: str, ask: Callable[[], bool]) -> None:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        assert ask(), what
        times.append(time.perf_counter() - began)
    print(f"{what}: {1000 * median(times):.0f} ms")


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    vendor = subprocess.Popen([sys.executable, "-B", str(HERE / "vendor.py")], stdout=subprocess.PIPE)
    assert vendor.stdout
    try:
        # Not the system's temporary folder, which may be in memory.
        with tempfile.TemporaryDirectory(dir=HERE.parent / "target") as scratch:
            bench = Bench(Path(scratch), int(vendor.stdout.readline()))
            parts: dict[str, Callable[[], None]] = {
                "chain": lambda: bench.compare("chain", 300),
                "fan": lambda: bench.compare("fan", 1000),
                "scale": bench.scale,
                "start": bench.start,
                "queries": bench.queries,
                "disk": bench.disk,
            }
            for name in sys.argv[1:] or parts:
                parts[name]()
    finally:
        vendor.kill()


if __name__ == "__main__":
    main()
