"""Starts the `atlas` that was installed with this module."""

import os
import signal
import subprocess
import sys
from importlib.metadata import files


def main() -> None:
    installed = files("atlas-workflows") or []
    program = next(str(file.locate()) for file in installed if file.name in ("atlas", "atlas.exe"))
    command = [program, *sys.argv[1:]]
    if os.name != "nt":
        os.execv(program, command)
    # Windows cannot replace a process. Ctrl-C reaches Atlas by itself, and this must stay until Atlas has stopped.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))
