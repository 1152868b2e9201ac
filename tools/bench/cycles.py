"""Compares the cycle model with an H100 on a sweep of scenarios that had no part in building it.

    cycles.py                  prints each error, their median and the rank correlation, and fails if they are poor
    cycles.py --emit FOLDER    writes the cases, for `micro/record.py FOLDER/* > cycles.csv` on an H100
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOST_MEDIAN_ERROR = 0.15
LEAST_CORRELATION = 0.95

CUBE = "gemm --m 1024 --n 1024 --k 1024"
LONG = "flash-attention --seq 1024 --heads 8"
SWEEP = [
    CUBE,
    f"{CUBE} --smem plain",
    f"{CUBE} --smem padded",
    f"{CUBE} --stages 1",
    f"{CUBE} --stages 3",
    f"{CUBE} --warps 2x4x1",
    f"{CUBE} --tile 128x128x32 --stages 4",
    f"{CUBE} --tile 128x128x32 --smem plain",
    f"{CUBE} --tile 64x64x64",
    f"{CUBE} --tile 64x64x32 --stages 3",
    f"{CUBE} --tile 128x64x64 --b-major k",
    f"{CUBE} --tile 256x128x32 --warps 4x2x1",
    f"{CUBE} --tile 32x32x32",
    f"{CUBE} --dtype bf16 --a-major m",
    f"{CUBE} --dtype tf32 --tile 128x128x32 --b-major k",
    f"{CUBE} --dtype tf32 --tile 64x64x32",
    f"{CUBE} --dtype int8 --tile 128x128x128 --b-major k",
    f"{CUBE} --dtype e4m3 --tile 128x64x64 --b-major k",
    "gemm --m 1000 --n 520 --k 328",
    "gemm --m 2048 --n 2048 --k 256",
    "gemm --m 128 --n 128 --k 4096 --tile 64x64x64",
    "gemm --m 4096 --n 64 --k 64 --tile 64x64x64",
    LONG,
    f"{LONG} --causal",
    f"{LONG} --smem plain",
    f"{LONG} --smem padded",
    f"{LONG} --stages 1",
    f"{LONG} --tile 128x64",
    f"{LONG} --tile 128x64 --warps 8x1x1 --dtype bf16",
    f"{LONG} --head-dim 128",
    "flash-attention --seq 500 --heads 48 --causal",
    "flash-attention --seq 256 --heads 2 --tile 64x32",
]


def simulate(program: Path, scenario: str, *flags: str | Path) -> None:
    command = [program, "scenario", *scenario.split(), "--checks", "none", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def modelled(program: Path, scenario: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        simulate(program, scenario, "--timing", "--json", report)
        return int(json.loads(report.read_text())["timing"]["cycles"])


def ranks(values: list[int]) -> list[float]:
    return [sum(other < value for other in values) + values.count(value) / 2 for value in values]


def summarise(name: str, pairs: list[tuple[int, int]]) -> bool:
    errors = [abs(ours / real - 1) for ours, real in pairs]
    median = statistics.median(errors)
    correlation = statistics.correlation(ranks([ours for ours, _ in pairs]), ranks([real for _, real in pairs]))
    print(f"{name}: {len(pairs)} cases, median error {median:.1%}, worst {max(errors):.1%}, Spearman {correlation:.3f}")
    return median <= MOST_MEDIAN_ERROR and correlation >= LEAST_CORRELATION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--emit", type=Path)
    options = parser.parse_args()
    if options.emit:
        for number, scenario in enumerate(SWEEP):
            simulate(options.program, scenario, "--emit", options.emit / f"{number:02}")
        return

    pairs = {}
    recorded = csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines())
    for scenario, row in zip(SWEEP, recorded, strict=True):
        pairs[scenario] = ours, real = modelled(options.program, scenario), int(row["cycles"])
        print(f"{ours:8} {real:8} {ours / real - 1:+5.0%}  {scenario}")
    summarise("the GEMMs of size 1024", [pair for scenario, pair in pairs.items() if scenario.startswith(CUBE)])
    sys.exit(not summarise("all", list(pairs.values())))


if __name__ == "__main__":
    main()
