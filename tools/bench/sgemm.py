"""Times lanescope on a GEMM and NumPy's sgemm of the same size, each on one thread, and prints the ratio.

    sgemm.py [LAUNCH.toml] [--program PATH] [--runs N]

The launch needs buffers A of M x K and C of M x N. lanescope is timed as a whole process, and sgemm as the call alone.
The two take turns, and each one's best time counts.
"""

import argparse
import os
import subprocess
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "launch", nargs="?", type=Path, default=ROOT.parent / "shared/cases/speed/gemm-1024/launch.toml"
    )
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    parser.add_argument("--runs", type=int, default=15)
    options = parser.parse_args()

    # The BLAS reads these when it is loaded.
    os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"))
    import numpy as np

    buffers = tomllib.loads(options.launch.read_text())["buffers"]
    (m, k), (_, n) = buffers["A"]["shape"], buffers["C"]["shape"]
    a, b = (np.random.default_rng(1).standard_normal(shape, np.float32) for shape in [(m, k), (k, n)])
    command = [options.program, "run", options.launch, "--checks", "none", "--threads", "1"]
    times = [
        (seconds(lambda: subprocess.run(command, check=True, capture_output=True)), seconds(lambda: a @ b))
        for _ in range(options.runs)
    ]
    ours, theirs = map(min, zip(*times, strict=True))
    for name, best in [("lanescope", ours), ("sgemm", theirs)]:
        print(f"{name:10} {best:7.3f} s {m * n * k / best / 1e9:7.2f} GMAC/s")
    print(f"lanescope does 1/{ours / theirs:.1f} of sgemm's MAC/s")


if __name__ == "__main__":
    main()
