"""The same work in Restate: its server with one partition, and the service in restate/service.mjs.

It takes and prints what floor.py does. Only the second run of the work is timed.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import Request, urlopen

from client import Json, kilobytes
from floor import FAN_MODEL

PROJECT = Path(__file__).parent / "restate"
INGRESS, ADMIN, SERVICE_PORT = "http://127.0.0.1:8080", "http://127.0.0.1:9070", "9080"
START_SECONDS = 60


def post(url: str, body: Json) -> bytes:
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as reply:
        content: bytes = reply.read()
        return content


def post_once_up(url: str, body: Json) -> None:
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            post(url, body)
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def main(work: str, count: int, port: str, folder: str) -> None:
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        sys.exit("Restate's server looks for a newer release, so run this with no network, as scripts/bench does")
    environment = {
        "PATH": os.environ["PATH"],
        "RESTATE_DEFAULT_NUM_PARTITIONS": "1",
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_LOGGING": "ERROR",
    }
    server = next(PROJECT.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))
    with ExitStack() as stack:
        processes = []
        for command in ([str(server)], ["node", str(PROJECT / "service.mjs"), port, SERVICE_PORT]):
            quiet = subprocess.DEVNULL
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        post_once_up(f"{ADMIN}/deployments", {"uri": f"http://127.0.0.1:{SERVICE_PORT}"})
        url, job = f"{INGRESS}/bench/{work}", {"count": count, "model": FAN_MODEL}
        post_once_up(url, job)
        began = time.perf_counter()
        assert b"Reply" in post(url, job)
        seconds = time.perf_counter() - began
        print(seconds, sum(kilobytes(Path(f"/proc/{process.pid}"), "VmHWM") for process in processes))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4])
