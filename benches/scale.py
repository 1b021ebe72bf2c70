"""Whether ten times the items, messages or gates cost at most about ten times the CPU.

CPU is the user and system time of every Atlas process. Memory is the peak of the largest.
The exit code is 1 if a case grows too fast, or runs out of time.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from client import ATLAS, ROOT, configure
from scale_cases import CASES, Case
from scale_meter import Atlas, Usage, adopt_orphans

GROWTH = 10
CONCURRENCY = 16
# Where even the larger size takes less, a ratio is mostly noise.
MEANINGFUL_CPU_SECONDS = 0.25
# Making a large run may well take longer than what is then measured on it.
UNMEASURED_LIMIT_S = 600


@dataclass
class Bench:
    program: Path
    port: int
    scale: float
    limit_s: float

    def measure(self, kind: type[Case], size: int) -> Usage:
        # Not the system's temporary folder, which may be in memory.
        with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:
            home = Path(scratch)
            configure(home, self.port, CONCURRENCY)
            atlas = Atlas(self.program, home)
            case = kind(atlas, size)
            atlas.perform(case.prepare, UNMEASURED_LIMIT_S)
            usage = atlas.measure(case.work, self.limit_s)
            if usage.finished:
                atlas.perform(case.verify, UNMEASURED_LIMIT_S)
            return usage

    def describe_cpu(self, usage: Usage) -> str:
        return f"{usage.cpu_seconds:.2f} s" if usage.finished else f"over {self.limit_s:g} s"

    def compare(self, name: str) -> bool:
        """Prints the case's row, and says whether it passed."""
        kind = CASES[name]
        smaller_size = max(1, round(kind.smaller_size * self.scale))
        larger_size = GROWTH * smaller_size
        smaller = self.measure(kind, smaller_size)
        larger = self.measure(kind, larger_size) if smaller.finished else Usage(0, 0, finished=False)
        ratio, passed = judge(smaller, larger, kind.ratio_max)
        print_row(
            f"`{name}`",
            f"{smaller_size:,} and {larger_size:,}",
            self.describe_cpu(smaller),
            self.describe_cpu(larger) if smaller.finished else "not run",
            ratio,
            " and ".join(describe_memory(usage) for usage in (smaller, larger) if usage.peak_megabytes),
            "yes" if passed else "no",
        )
        return passed


def judge(smaller: Usage, larger: Usage, ratio_max: float) -> tuple[str, bool]:
    if not smaller.finished:
        return "unknown", False
    ratio = larger.cpu_seconds / smaller.cpu_seconds
    if not larger.finished:
        return f"at least {ratio:.1f}", False
    if larger.cpu_seconds < MEANINGFUL_CPU_SECONDS:
        return f"{ratio:.1f}, too brief to judge", True
    return f"{ratio:.1f}", ratio <= ratio_max


def describe_memory(usage: Usage) -> str:
    megabytes = f"{usage.peak_megabytes:.0f} MB"
    return megabytes if usage.finished else f"at least {megabytes}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench scale", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--atlas", type=Path, default=ATLAS, metavar="PATH", help="the program to measure")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="shrinks the sizes to this share")
    parser.add_argument("--limit", type=float, default=60, metavar="SECONDS", help="wall time for each measurement")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no such case: {', '.join(unknown)}")
    if not options.atlas.is_file():
        parser.error(f"no such program: {options.atlas}")
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0, and at most 1")
    if options.limit <= 0:
        parser.error("--limit must be above 0")
    return options


def main() -> None:
    options = parse_options()
    adopt_orphans()
    vendor = subprocess.Popen([sys.executable, "-B", str(ROOT / "benches/vendor.py")], stdout=subprocess.PIPE)
    assert vendor.stdout
    try:
        port = int(vendor.stdout.readline())
        bench = Bench(options.atlas.resolve(), port, options.scale, options.limit)
        headings = ["Case", "Sizes", "CPU, smaller", "CPU, larger", "Ratio", "Peak memory", "Met"]
        print_row(*headings)
        print_row(*["---"] * len(headings))
        passes = [bench.compare(name) for name in options.cases or CASES]
    finally:
        vendor.kill()
    sys.exit(0 if all(passes) else 1)


if __name__ == "__main__":
    main()
