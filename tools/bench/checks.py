"""Times lanescope with some checks and with none, on one thread, and prints the ratios and the peak memory.

    checks.py [LAUNCH.toml...] [--checks LIST | --timing] [--program PATH] [--runs N]

Whole processes are timed. The two take turns, and each one's best time counts.
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def measure(program: Path, launch: Path, checks: str, timing: bool = False) -> tuple[float, int]:
    """Seconds, and the peak of resident memory in kilobytes."""
    start = time.perf_counter()
    command: list[str | Path] = [program, "run", launch, "--checks", checks, "--threads", "1", *["--timing"] * timing]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status != 0:
        raise SystemExit(f"{launch} does not run cleanly with --checks {checks}")
    return time.perf_counter() - start, usage.ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("launches", nargs="*", type=Path)
    parser.add_argument("--checks", default="all")
    parser.add_argument("--timing", action="store_true", help="time the cycle model in place of the checks")
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()

    sides = [("none", False), ("none", True) if options.timing else (options.checks, False)]
    print(f"{'':22} {'none':>17} {'timing' if options.timing else options.checks:>17}  ratio")
    for launch in options.launches or sorted((ROOT.parent / "shared/cases/speed").glob("*/launch.toml")):
        runs = [[measure(options.program, launch, *side) for side in sides] for _ in range(options.runs)]
        best = [min(side) for side in zip(*runs, strict=True)]
        cells = " ".join(f"{seconds:7.3f} s {kilobytes / 1000:4.0f} MB" for seconds, kilobytes in best)
        print(f"{launch.parent.name:22} {cells} {best[1][0] / best[0][0]:6.1f}")


if __name__ == "__main__":
    main()
