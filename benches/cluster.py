"""What attempts on workers cost: in time, in bytes moved, and in Temporal's own CPU.

Usage: scripts/bench cluster [scaling|overhead|tree|server]...
"""

import json
import random
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from client import Json
from cluster_servers import Cluster, Meter, cpu_seconds

COMMANDS = 400
CHAIN = 100
FILES = 20_000
FILE_BYTES = 2_500
AT_ONCE = 200

AGENT = """#!/bin/sh
for file in ?/0; do echo changed >>"$file"; done
echo '{"type": "result", "is_error": false, "num_turns": 1, "result": "Done."}'
"""


def run(cluster: Cluster, nodes: list[Json], items: int = 1, parallelism: int | None = None) -> float:
    """Runs the nodes one after another, and gives the whole process's time in seconds."""
    edges = [{"from": first["id"], "to": second["id"]} for first, second in pairwise(nodes)]
    inputs = {"parts": {"default": list(range(items))}}
    workflow = {"name": "bench", "inputs": inputs, "nodes": nodes, "edges": edges}
    (cluster.home / "w.yaml").write_text(json.dumps({**workflow, "guards": {"max_parallelism": parallelism}}))
    began = time.monotonic()
    result = json.loads(cluster.atlas("run", "w.yaml", "task", "--json"))
    took = time.monotonic() - began
    if result.get("status") != "done":
        raise RuntimeError(result)
    return took


def sleepers(label: str, seconds: int) -> list[Json]:
    each = {"over": "parts", "max_items": 1000}
    return [{"id": "s", "type": "command", "run": ["sleep", str(seconds)], "runs_on": label, "for_each": each}]


def scaling(cluster: Cluster) -> bool:
    # SeaweedFS takes seconds to make its first volumes.
    with cluster.workers("first", 1, slots=1):
        run(cluster, sleepers("first", 0))
    shares = []
    for count in (16, 4, 1):
        with cluster.workers(f"of{count}", count, slots=1):
            before = cpu_seconds(cluster.temporal)
            took = run(cluster, sleepers(f"of{count}", 1), COMMANDS)
            cpu = (cpu_seconds(cluster.temporal) - before) / COMMANDS
        shares.append(COMMANDS / count / took)
        print(f"{count} workers: {took:.1f} s, {shares[-1]:.0%} of linear; Temporal {cpu * 1000:.0f} ms of CPU an attempt")
    return min(shares) >= 0.85


def overhead(cluster: Cluster) -> bool:
    def milliseconds_each(label: str | None) -> float:
        chain = [{"id": f"n{index}", "type": "command", "run": ["true"], "runs_on": label} for index in range(CHAIN)]
        return statistics.median(run(cluster, chain) for _ in range(3)) / CHAIN * 1000

    with cluster.workers("chain", 1, slots=1):
        remote = milliseconds_each("chain")
    print(f"a command that does nothing: {remote:.0f} ms on a worker, {milliseconds_each(None):.0f} ms here")
    return remote < 150


def make_tree(cluster: Cluster) -> None:
    generator = random.Random(1)
    for index in range(FILES):
        file = cluster.home / f"tree/{index // 200}/{index % 200}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(generator.randbytes(FILE_BYTES // 2).hex("\n", 40)[: FILE_BYTES - 1] + "\n")
    agent = cluster.home / "agent"
    agent.write_text(AGENT)
    agent.chmod(0o755)
    files = {
        "agents": {"runner": "local_cli", "allow_commands": True, "cli": {"command": str(agent)}},
        "providers": {"providers": [{"id": "P", "models": ["m"], "anthropicBaseUrl": "http://127.0.0.1:9"}]},
        "pricing": {"prices": {"P": {"input_per_m": 0, "output_per_m": 0}}},
    }
    for name, content in files.items():
        (cluster.home / f"config/{name}.json").write_text(json.dumps(content))


def tree(cluster: Cluster) -> bool:
    make_tree(cluster)
    meters = [Meter(cluster.temporal_port), Meter(cluster.s3_port)]
    cluster.meet_at(meters[0].port, meters[1].port)
    code = {"id": "code", "type": "coding_agent", "prompt": "Go.", "workdir": "tree", "model": "P:m", "runs_on": "tree"}
    test = {"id": "test", "type": "command", "run": ["test", "-s", "99/199"], "workdir_from": "code", "runs_on": "tree"}

    def share_moved(what: str, nodes: list[Json]) -> float:
        before = sum(meter.bytes for meter in meters)
        took = run(cluster, nodes)
        moved = sum(meter.bytes for meter in meters) - before
        print(f"{what}: {moved / 1e6:.2f} MB, {moved / (FILES * FILE_BYTES):.2%} of the tree, in {took:.1f} s")
        return moved / (FILES * FILE_BYTES)

    with cluster.workers("tree", 1, slots=1):
        share_moved("an agent that changes 10 files, the first time", [code])
        again = share_moved("the same in a new run", [code])
        both = share_moved("and a command on its result", [code, test])
        (cluster.home / "tree/50/50").write_text("edited\n")
        share_moved("the agent again, after an edit to one file", [code])
    cluster.meet_at(cluster.temporal_port, cluster.s3_port)
    return max(again, both - again) < 0.01


def server(cluster: Cluster) -> bool:
    with cluster.workers("wide", 1, slots=AT_ONCE):
        job = threading.Thread(target=run, args=(cluster, sleepers("wide", 50), AT_ONCE, AT_ONCE))
        job.start()
        time.sleep(20)
        before = cpu_seconds(cluster.temporal)
        time.sleep(20)
        cores = (cpu_seconds(cluster.temporal) - before) / 20
        job.join()
    print(f"{AT_ONCE} attempts running at once take {cores:.2f} of a core in Temporal")
    return bool(json.loads(cluster.atlas("show", "last", "--json"))["status"] == "done")


def main() -> None:
    parts = {part.__name__: part for part in (overhead, tree, server, scaling)}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        cluster = Cluster(Path(folder), stack)
        missed = [name for name in sys.argv[1:] or parts if not parts[name](cluster)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
