"""How long a browser takes to open a large gate, and the report of a long list.

It needs Chromium, Firefox and `npm ci --prefix tests/peers`. The exit code is 1 if the gate takes 2 s or more.
"""

import difflib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from client import ATLAS, ROOT, Json

GATE = "name: large\nnodes: [{id: gate, type: human, prompt: Good?, consumes: [change, document]}]"
LIST = "name: list\nnodes: [{id: note, type: script, code: 'return item.text.repeat(8)', for_each: {over: in}}]"
PROGRAMS = {"chromium": "chromium", "firefox": "firefox-esr"}
GATE_SECONDS_MAX = 2
FILES = 150
ITEMS = 10_000


def large_diff() -> str:
    """Adds Atlas's own source files, whole."""
    sources = sorted((ROOT / "src").rglob("*.rs"))[:FILES]
    names = [path.relative_to(ROOT) for path in sources]
    diffs = (
        difflib.unified_diff([], path.read_text().splitlines(keepends=True), "/dev/null", f"b/{name}")
        for path, name in zip(sources, names, strict=True)
    )
    return "".join(line for diff in diffs for line in diff)


def large_document() -> str:
    manual = "\n".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md")))
    return (manual * (1 + 2**20 // len(manual)))[: 2**20]


def atlas(home: Path, *arguments: str) -> Json:
    finished = subprocess.run([ATLAS, "--home", home, "--json", *arguments], cwd=home, capture_output=True, check=False)
    result: Json = json.loads(finished.stdout)
    return result


def seconds_to_open(browser: str, first: str, address: str, selector: str) -> float:
    program = {f"ATLAS_TEST_{browser.upper()}": shutil.which(PROGRAMS[browser]) or "", "ATLAS_TEST_BROWSER": browser}
    command = ["node", str(ROOT / "tests/peers/time-opening.mjs"), first, address, selector]
    times: list[float] = json.loads(subprocess.check_output(command, env=os.environ | program))
    return statistics.median(times)


def time_gate(home: Path, browser: str, gate: Json) -> float:
    command = [str(ATLAS), "--home", str(home), "approvals", "--link", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            link = server.stdout.readline().strip()
            address = f"{link.split('/pair/')[0]}/#/{gate['run_id']}/{gate['gate_id']}"
            return seconds_to_open(browser, link, address, ".file-list")
        finally:
            server.terminate()


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        diff = large_diff()
        rows = "text\n" + "".join(f"Row {row} of the list.\n" for row in range(ITEMS))
        files = {"gate.yaml": GATE, "list.yaml": LIST, "c.diff": diff, "d.md": large_document(), "in.csv": rows}
        for name, text in files.items():
            (home / name).write_text(text)
        gate = atlas(home, "run", "gate.yaml", "t", "--attach", "change=c.diff", "--attach", "document=d.md")["gates"][0]
        listed = atlas(home, "run", "list.yaml", "t", "--attach", "in=in.csv")
        began = time.monotonic()
        report = home / atlas(home, "report", listed["run_id"])["path"]
        print(f"report of {ITEMS} items: {report.stat().st_size / 1e6:.1f} MB, in {time.monotonic() - began:.1f} s")
        slowest = 0.0
        for browser in PROGRAMS:
            seconds = time_gate(home, browser, gate)
            slowest = max(slowest, seconds)
            print(f"{browser}: a gate with {FILES} files ({len(diff.splitlines())} lines) and 1 MB, {seconds:.2f} s")
            print(f"{browser}: the report, {seconds_to_open(browser, 'about:blank', report.as_uri(), '.items'):.2f} s")
    return int(slowest >= GATE_SECONDS_MAX)


if __name__ == "__main__":
    sys.exit(main())
