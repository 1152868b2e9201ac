"""Times lanescope and its peers side by side, and prints each ratio beside its target.

    python3 tools/bench/speed [--program PATH] [--runs N] [PART...]

It needs PyTorch, Triton, mmasim, ninja, a NumPy below 2.4 for Triton's interpreter, and lanescope's Python package.
lanescope is timed as a whole process, and a peer as the call alone. The sides of a ratio take turns, and each one's
best time counts. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import launches
import peers
from launches import CASES, Launch
from timer import Timer, repeated

GEMM = Launch(CASES / "gemm-1024.toml")
WGMMA = Launch(CASES / "wgmma-gemm-1024.toml")
GEMM_MACS = 1024**3
MAX_COST_OF_CHECKS = {GEMM.name: 3, WGMMA.name: 2}
MEGABYTE = 1e6
# The memory that a run may take besides a multiple of its buffers.
ALLOWANCE = 200 * MEGABYTE


@dataclass
class Row:
    work: str
    sides: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None

    def holds(self) -> bool:
        return (self.at_least or 0) <= self.ratio <= (self.at_most or self.ratio)

    def __str__(self) -> str:
        target = f">= {self.at_least:g}" if self.at_least else f"<= {self.at_most:g}" if self.at_most else ""
        return (
            f"{self.work:58} {self.sides:22} {self.ratio:7.2f}  {target:8}{'' if self.holds() else 'MISSED'}".rstrip()
        )


def compare(work: str, a: float, b: float, at_least: float | None = None, at_most: float | None = None) -> Row:
    return Row(work, f"{a:7.3f} s {b:7.3f} s", a / b, at_least, at_most)


def cases() -> list[Launch]:
    return [Launch(path) for path in sorted(CASES.glob("*.toml"))]


def products(timer: Timer, folder: Path) -> Iterator[Row]:
    attention = Launch(CASES / "triton-attention-1024.toml")
    types = {name: launches.retyped(GEMM, name, folder) for name in launches.MMA_FORMS}
    others = [timer.run(launch) for launch in [WGMMA, attention, *types.values()]]
    gemm, sgemm, wgmma, slower, *retyped = timer.best(timer.run(GEMM), peers.sgemm(1024), *others)
    yield compare("gemm-1024 / NumPy's sgemm", gemm, sgemm, at_most=7)
    yield compare("wgmma-gemm-1024 / NumPy's sgemm", wgmma, sgemm, at_most=6)
    yield compare("triton-attention-1024 / gemm-1024", slower, gemm, at_most=2.5)
    yield from (
        compare(f"gemm-1024 in {name} / in f16", seconds, gemm, at_most=2)
        for name, seconds in zip(types, retyped, strict=True)
    )


def mmasim(timer: Timer, _: Path) -> Iterator[Row]:
    [gemm] = timer.best(timer.run(GEMM))
    yield compare("mmasim, for as many MACs / gemm-1024", GEMM_MACS / peers.mmasim_rate(), gemm)


def triton(timer: Timer, _: Path) -> Iterator[Row]:
    matmul, softmax = (Launch(CASES / f"{name}.toml") for name in ["triton-matmul-512", "softmax-4096"])
    theirs, bare, checked = timer.best(peers.interpreter(matmul), timer.run(matmul), timer.run(matmul, "all"))
    yield compare("Triton's interpreter / triton-matmul-512", theirs, bare, at_least=50)
    yield compare("Triton's interpreter / triton-matmul-512, all checks", theirs, checked, at_least=15)
    theirs, bare = timer.best(peers.interpreter(softmax), timer.run(softmax))
    yield compare("Triton's interpreter / softmax-4096", theirs, bare, at_least=100)


def checks(timer: Timer, _: Path) -> Iterator[Row]:
    for launch in cases():
        bare, checked, timed = timer.best(
            timer.run(launch), timer.run(launch, "all"), timer.run(launch, flags=["--timing", "--ptxas=off"])
        )
        yield compare(
            f"{launch.name}: all checks / none", checked, bare, at_most=MAX_COST_OF_CHECKS.get(launch.name, 4)
        )
        yield compare(f"{launch.name}: --timing / without", timed, bare)


def threads(timer: Timer, folder: Path) -> Iterator[Row]:
    """Each case with ten times its grid, on all cores."""
    cores = len(os.sched_getaffinity(0))
    for launch in (launches.tenfold(small, folder) for small in cases()):
        for which in ["none", "all"]:
            one, many = timer.best(timer.run(launch, which), timer.run(launch, which, threads=cores), runs=2)
            yield compare(f"{launch.name} ×10, checks {which}: one thread / {cores}", one, many, at_least=0.75 * cores)
    alone, together = timer.best(timer.run(GEMM), timer.run(GEMM, copies=cores))
    yield compare(f"this machine's limit: {cores} processes in turn / at once", cores * alone, together)


def growth(timer: Timer, folder: Path) -> Iterator[Row]:
    for small in cases():
        large = launches.tenfold(small, folder)
        for which, multiple in [("none", 2), ("all", 6)]:
            work = timer.run(large, which)
            # The sides last equally long, since a short one would more often find the machine quiet.
            tenfold, ten = timer.best(work, repeated(timer.run(small, which), 10), runs=3)
            yield compare(f"{small.name}, checks {which}: ten times the work / once", tenfold, ten / 10, at_most=12)
            allowed = multiple * large.buffer_bytes() + ALLOWANCE
            sides = f"{work.peak / MEGABYTE:6.0f} MB {allowed / MEGABYTE:6.0f} MB"
            yield Row(
                f"  its peak memory / {multiple} times the buffers and 200 MB", sides, work.peak / allowed, at_most=1
            )


def counts(timer: Timer, folder: Path) -> Iterator[Row]:
    """What can grow besides the grid."""
    for which in ["none", "all"]:
        sides = {
            "launches": [timer.client(count, 1, which) for count in [10_000, 1000]],
            "allocations": [timer.client(1, count, which) for count in [30_000, 3000]],
            "launches and allocations": [timer.client(count, count, which) for count in [10_000, 1000]],
            "threads on one atomic": [timer.run(launches.counter(blocks, folder), which) for blocks in [4000, 400]],
        }
        for name, pair in sides.items():
            tenfold, once = timer.best(*pair, runs=3)
            yield compare(f"ten times the {name}, checks {which}", tenfold, once, at_most=12)


def python(_: Timer, __: Path) -> Iterator[Row]:
    command = [sys.executable, str(Path(__file__).with_name("second_launch.py"))]
    output = subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"})
    for name, seconds in json.loads(output).items():
        yield Row(f"a second launch of {name} / 1 ms", "", seconds * 1e3, at_most=1)


# A child counts the memory of its parent too, so memory is measured before the peers are loaded.
PARTS: dict[str, Callable[[Timer, Path], Iterator[Row]]] = {
    part.__name__: part for part in [growth, counts, checks, threads, products, mmasim, triton, python]
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--program", type=Path, default=launches.ROOT / "target/release/lanescope")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")

    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        for part in (part for part in PARTS if part in (options.parts or PARTS)):
            for row in PARTS[part](Timer(options.program, options.runs), Path(folder)):
                print(row, flush=True)
                missed += not row.holds()
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
