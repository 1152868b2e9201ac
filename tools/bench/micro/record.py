"""Times cases on a GPU, and prints `name,cycles,instructions,registers`.

    record.py [--runs N] [CASE...]

A case is a folder with a `launch.toml`, and without cases it times the microbenchmarks. `lanescope crosscheck` launches
each under Nsight Compute's `ncu`. The cycles are `sm__cycles_active.max` with warm caches, the median of the runs.
"""

import argparse
import csv
import statistics
import subprocess
import tempfile
from pathlib import Path

from kernel import ROOT
from suite import write_all

METRICS = ["sm__cycles_active.max", "smsp__inst_executed.sum", "launch__registers_per_thread"]
# The counters of the source take several passes, and so the caches are warm in the one that counts cycles.
PROFILER = "ncu --clock-control none --cache-control none --section SourceCounters --csv --page raw --print-units base"


def measure(program: Path, case: Path) -> list[int]:
    launch = [str(program), "crosscheck", str(case / "launch.toml"), "--checks", "none"]
    done = subprocess.run([*PROFILER.split(), "--metrics", ",".join(METRICS), *launch], capture_output=True, text=True)
    # A row of units comes first. The exit status is 1 where atomics add in another order, which does not matter here.
    rows = list(csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"')))
    if len(rows) != 2:
        raise SystemExit(f"{case} was not launched:\n{done.stdout}{done.stderr}")
    return [int(rows[1][metric].replace(",", "")) for metric in METRICS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("name,cycles,instructions,registers")
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases or write_all(Path(scratch)):
            runs = [measure(options.program, case) for _ in range(options.runs)]
            print(case.name, *map(statistics.median_low, zip(*runs, strict=True)), sep=",", flush=True)


if __name__ == "__main__":
    main()
