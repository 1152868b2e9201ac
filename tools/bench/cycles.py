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
MAX_MEDIAN_ERROR = 0.15
MIN_CORRELATION = 0.9

GEMM = "gemm --m 1280 --n 768 --k 640"
ATTENTION = "flash-attention --seq 768 --heads 12"
SWEEP = [
    f"{GEMM} --b-major k",
    f"{GEMM} --b-major k --smem plain",
    f"{GEMM} --warps 4x2x1 --smem padded",
    f"{GEMM} --warps 4x2x1 --smem Sw<2,3,3>",
    f"{GEMM} --warps 4x2x1 --stages 4",
    f"{GEMM} --tile 64x128x32 --stages 1",
    f"{GEMM} --tile 64x128x32 --stages 3",
    f"{GEMM} --tile 64x128x32 --smem padded",
    f"{GEMM} --tile 64x128x128",
    f"{GEMM} --tile 128x256x64 --warps 2x4x1",
    f"{GEMM} --tile 128x32x64 --warps 4x1x1",
    f"{GEMM} --tile 64x32x32 --warps 2x1x1 --stages 4",
    f"{GEMM} --tile 64x64x16 --smem plain",
    f"{GEMM} --dtype bf16 --a-major m --b-major k --tile 128x64x32",
    f"{GEMM} --dtype tf32 --tile 128x64x16 --b-major k --stages 3",
    f"{GEMM} --dtype int8 --tile 64x128x64 --b-major k",
    f"{GEMM} --dtype int8 --tile 64x64x64",
    f"{GEMM} --dtype e5m2 --tile 64x64x128 --b-major k",
    "gemm --m 777 --n 900 --k 200 --tile 128x64x32",
    "gemm --m 3072 --n 1536 --k 128 --warps 2x4x1",
    "gemm --m 64 --n 512 --k 2048 --tile 32x64x128",
    "gemm --m 256 --n 256 --k 96 --tile 64x64x32",
    f"{ATTENTION} --tile 64x128",
    f"{ATTENTION} --tile 64x128 --causal",
    f"{ATTENTION} --tile 64x32 --stages 3",
    f"{ATTENTION} --tile 32x64 --warps 2x1x1",
    f"{ATTENTION} --tile 128x32 --smem plain",
    f"{ATTENTION} --tile 128x128 --warps 8x1x1 --smem padded",
    f"{ATTENTION} --head-dim 128 --tile 64x32 --dtype bf16",
    f"{ATTENTION} --head-dim 128 --causal --stages 1",
    "flash-attention --seq 2000 --heads 2 --causal",
    "flash-attention --seq 128 --heads 160",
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
    return median <= MAX_MEDIAN_ERROR and correlation >= MIN_CORRELATION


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
    for size in [GEMM, ATTENTION]:
        summarise(size, [pair for scenario, pair in pairs.items() if scenario.startswith(size)])
    sys.exit(not summarise("all", list(pairs.values())))


if __name__ == "__main__":
    main()
