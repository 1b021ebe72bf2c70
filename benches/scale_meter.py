"""Starts Atlas in a scratch home, and measures every process that comes of it.

The benchmark adopts orphans, so the kernel reports to it even on the detached worker of `atlas mcp`.
"""

import ctypes
import json
import os
import signal
import subprocess
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import NamedTuple, NoReturn

from client import Client, Json

PR_SET_CHILD_SUBREAPER = 36
# A direct child's peak memory would start at the benchmark's own, and `subprocess` would discard its usage.
AS_ORPHAN = ("setsid", "--fork")


class Usage(NamedTuple):
    cpu_seconds: float
    peak_megabytes: float
    finished: bool


class OutOfTime(Exception):
    pass


def adopt_orphans() -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphans")


def children() -> set[int]:
    def is_child(folder: Path) -> bool:
        try:
            status = (folder / "status").read_bytes()
        except OSError:
            return False
        return b"\nPPid:\t%d\n" % os.getpid() in status

    return {int(folder.name) for folder in Path("/proc").glob("[0-9]*") if is_child(folder)}


def raise_out_of_time(_signal: int, _frame: FrameType | None) -> NoReturn:
    raise OutOfTime


class Atlas:
    """One program in one home."""

    def __init__(self, program: Path, home: Path) -> None:
        self.program = program
        self.home = home
        self.log = home / "stderr.log"
        # The vendor, for one, is neither measured nor killed.
        self.bystanders = children()
        self.cpu_seconds = 0.0
        self.peak_kilobytes = 0

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        command = [*AS_ORPHAN, str(self.program), "--home", str(self.home), *arguments]
        with self.log.open("wb") as log:
            return subprocess.Popen(
                command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            )

    def output(self, *arguments: str) -> str:
        output, _ = self.start(*arguments).communicate()
        assert output, f"`atlas {arguments[0]}` printed nothing. {self.log.read_text()}"
        return output.decode()

    def ask(self, *arguments: str) -> Json:
        answer: Json = json.loads(self.output(*arguments, "--json"))
        assert "error" not in answer, answer
        return answer

    def connect(self, tools: str) -> Client:
        return Client(self.home, tools, AS_ORPHAN, self.program)

    def measure(self, work: Callable[[], None], limit_s: float) -> Usage:
        self.cpu_seconds = 0.0
        self.peak_kilobytes = 0
        finished = False
        signal.signal(signal.SIGALRM, raise_out_of_time)
        signal.setitimer(signal.ITIMER_REAL, limit_s)
        try:
            work()
            self.wait()
            finished = True
        except OutOfTime:
            pass
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self.kill()
        return Usage(self.cpu_seconds, self.peak_kilobytes / 1000, finished)

    def perform(self, work: Callable[[], None], limit_s: float) -> None:
        usage = self.measure(work, limit_s)
        assert usage.finished, f"{work.__qualname__} took over {limit_s:g} s"

    def wait(self) -> None:
        while pids := children() - self.bystanders:
            self.reap(pids.pop())

    def kill(self) -> None:
        # Each death may leave further orphans.
        while pids := children() - self.bystanders:
            pid = pids.pop()
            os.kill(pid, signal.SIGKILL)
            self.reap(pid)

    def reap(self, pid: int) -> None:
        _, _, usage = os.wait4(pid, 0)
        self.cpu_seconds += usage.ru_utime + usage.ru_stime
        self.peak_kilobytes = max(self.peak_kilobytes, usage.ru_maxrss)
