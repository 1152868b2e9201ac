"""Times cases on a GPU as the reference cases were timed, and prints `name,cycles,instructions,registers`.

    record.py [--recorder FOLDER] [--runs N] [CASE...]

Without cases it times the microbenchmarks. The cycles are Nsight Compute's `sm__cycles_active.max` with warm caches,
the median of the runs. The folder has the reference cases' `record.py`. Needs `ptxas`, `ncu` and NumPy.
"""

import argparse
import csv
import io
import runpy
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernel import ROOT
from suite import write_all

COLUMNS = ["sm__cycles_active.max", "smsp__inst_executed.sum", "launch__registers_per_thread"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--recorder", type=Path, default=ROOT.parent / "shared/tools")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    script = options.recorder / "record.py"
    sys.path.append(str(options.recorder))
    recorder = runpy.run_path(str(script))

    with tempfile.TemporaryDirectory() as scratch:
        cases: list[Path] = options.cases or write_all(Path(scratch))
        with ThreadPoolExecutor() as pool:
            cubins = pool.map(
                lambda case: recorder["assemble"](case, Path(tempfile.mkdtemp(dir=scratch)), "fmad"), cases
            )
        pairs = [path for pair in zip(cases, cubins, strict=True) for path in pair] * options.runs
        # The counters of the source take several passes, and so the caches are warm in the one that counts cycles.
        flags = ["--clock-control", "none", "--cache-control", "none", "--section", "SourceCounters"]
        flags += ["--metrics", ",".join(recorder["METRICS"].values()), "-f", "-o", f"{scratch}/all.ncu-rep"]
        recorder["shell"]("ncu", *flags, sys.executable, script, "--cubins", *pairs)
        table = recorder["shell"]("ncu", "-i", flags[-1], "--csv", "--page", "raw", "--print-units", "base")

    rows = list(csv.DictReader(io.StringIO(table)))[1:]
    print("name,cycles,instructions,registers")
    for index, case in enumerate(cases):
        runs = rows[index :: len(cases)]
        print(case.name, *(statistics.median_low(recorder["number"](run[c]) for run in runs) for c in COLUMNS), sep=",")


if __name__ == "__main__":
    main()
