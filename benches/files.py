"""Large tables and folders, on their way in and out.

CPU is the user and system time of every Atlas process. Memory is the peak of the largest.
The exit code is 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from client import ATLAS, ROOT, Json, configure
from scale import CONCURRENCY, print_row
from scale_meter import Atlas, Usage, adopt_orphans

WORKFLOW = (
    "name: each\nnodes: [{id: note, type: llm, model: 'P:0', prompt: Note., for_each: {over: in, max_items: 100000}}]"
)
SCRIPTED = "name: each\nnodes: [{id: note, type: script, code: 'return `Reply ${item.id}`', for_each: {over: in}}]"
RUN = ("run", "each.yaml", "task")
MEGABYTES_MAX = 300
LIMIT_S = 900
LINES_TO_A_PAGE = 45


def pdf(title: str, pages: int, picture_bytes: int = 3) -> bytes:
    """Pages of text. Each shows the same small picture, which is what makes a real file large."""

    def stream(keys: bytes, content: bytes) -> bytes:
        return b"<<%s/Length %d>>\nstream\n%s\nendstream" % (keys, len(content), content)

    side = int((picture_bytes / 3) ** 0.5)
    picture = b"/Subtype/Image/Width %d/Height %d/ColorSpace/DeviceRGB/BitsPerComponent 8" % (side, side)
    kids = b" ".join(b"%d 0 R" % (5 + 2 * page) for page in range(pages))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (pages, kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        stream(picture, os.urandom(3 * side * side)),
    ]
    resources = b"/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>/XObject<</P 4 0 R>>>>"
    for page in range(pages):
        sentence = "(In %s, berth %d was let for the whole season at the usual fee.) '"
        lines = " ".join(sentence % (title, page * LINES_TO_A_PAGE + line) for line in range(LINES_TO_A_PAGE))
        objects.append(b"<</Type/Page/Parent 2 0 R%s/Contents %d 0 R>>" % (resources, 6 + 2 * page))
        content = f"q 50 0 0 50 72 40 cm /P Do Q BT /F 11 Tf 15 TL 72 800 Td {lines} ET"
        objects.append(stream(b"", content.encode()))
    file = bytearray(b"%PDF-1.4\n")
    index = b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return (
        bytes(file)
        + index
        + b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(file))
    )


class Bench:
    def __init__(self, port: int) -> None:
        self.port = port
        self.has_missed = False

    @contextmanager
    def atlas(self) -> Iterator[Atlas]:
        # Not the system's temporary folder, which may be in memory.
        with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:
            home = Path(scratch)
            configure(home, self.port, CONCURRENCY)
            (home / "each.yaml").write_text(WORKFLOW)
            yield Atlas(ATLAS, home)

    def measure(self, job: str, atlas: Atlas, *arguments: str) -> tuple[Json, Usage]:
        answer: Json = {}
        began = time.perf_counter()
        usage = atlas.measure(lambda: answer.update(atlas.ask(*arguments)), LIMIT_S)
        seconds = time.perf_counter() - began
        print_row(job, f"{seconds:.1f} s", f"{usage.cpu_seconds:.1f} s", f"{usage.peak_megabytes:.0f} MB")
        self.expect(usage.finished and usage.peak_megabytes < MEGABYTES_MAX, f"under {MEGABYTES_MAX} MB")
        return answer, usage

    def expect(self, is_met: bool, target: str) -> None:
        if not is_met:
            self.has_missed = True
            print(f"Missed: {target}", file=sys.stderr)

    def rows(self, count: int, calls_model: bool) -> float:
        with self.atlas() as atlas:
            lines = (
                f"{row:07},Boat {row},Brest,2027-03-15,The bilge pump of berth {row} runs all night.\n"
                for row in range(count)
            )
            (atlas.home / "in.csv").write_text("id,name,port,date,note\n" + "".join(lines))
            (atlas.home / "each.yaml").write_text(WORKFLOW if calls_model else SCRIPTED)
            job = f"{count:,} rows of CSV, a {'call' if calls_model else 'script step'} for each, and out as xlsx"
            run, usage = self.measure(job, atlas, *RUN, "--attach", "in=in.csv", "--out", "out.xlsx")
            sheet = zipfile.ZipFile(atlas.home / "out.xlsx").read("xl/worksheets/sheet1.xml")
            assert (run["totals"]["calls"], sheet.count(b"Reply ")) == (count * calls_model, count), run
            return usage.cpu_seconds

    def documents(self, count: int) -> None:
        with self.atlas() as atlas:
            (atlas.home / "in").mkdir()
            for number in range(count):
                (atlas.home / f"in/{number}.pdf").write_bytes(pdf(f"report {number}", pages=5))
            job = f"{count:,} PDFs of five pages: the dry run, which reads them"
            _, reading = self.measure(job, atlas, *RUN, "--attach", "in=in", "--dry-run")
            run, _ = self.measure("their run", atlas, *RUN, "--attach", "in=in")
            (atlas.home / "in/new.pdf").write_bytes(pdf("the new report", pages=5))
            again, reuse = self.measure("one more, with `--reuse`", atlas, *RUN, "--reuse")
            assert (run["totals"]["calls"], again["totals"]["calls"]) == (count, 1)
            self.expect(reuse.cpu_seconds < reading.cpu_seconds / 3, "documents are read once")

    def large_documents(self, count: int, megabytes: int) -> None:
        with self.atlas() as atlas:
            (atlas.home / "in").mkdir()
            for number in range(count):
                (atlas.home / f"in/{number}.pdf").write_bytes(pdf(f"report {number}", 5, megabytes * 10**6))
            run, _ = self.measure(f"{count} PDFs of {megabytes} MB, read and run", atlas, *RUN, "--attach", "in=in")
            assert run["totals"]["calls"] == count, run


def main() -> None:
    adopt_orphans()
    vendor = subprocess.Popen([sys.executable, "-B", str(ROOT / "benches/vendor.py")], stdout=subprocess.PIPE)
    assert vendor.stdout
    try:
        bench = Bench(int(vendor.stdout.readline()))
        print_row("Job", "Time", "CPU", "Peak memory")
        print_row(*["---"] * 4)
        for calls_model in (False, True):
            smaller, larger = (bench.rows(count, calls_model) for count in (10_000, 100_000))
            bench.expect(larger <= 13 * smaller, "ten times the rows take about ten times the CPU")
        bench.documents(1000)
        bench.large_documents(200, megabytes=10)
    finally:
        vendor.kill()
    sys.exit(bench.has_missed)


if __name__ == "__main__":
    main()
