"""Runs a spread of scenarios on a GPU, and prints `../data/hardware/scenarios.txt`: outputs' hashes, and settings.

scenarios.py LANESCOPE
"""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors import deserialize

SPREAD = """\
gemm
gemm --smem plain --stages 1
gemm --smem padded --stages 3 --dtype bf16
gemm --smem Sw<2,3,3> --stages 4 --tile 64x64x32
gemm --a-major m --b-major k --dtype bf16 --tile 64x128x32 --warps 1x4
gemm --m 1000 --n 300 --k 77 --dtype bf16
gemm --m 1 --n 1 --k 1
gemm --m 130 --n 66 --k 202 --a-major m --tile 64x64x64
gemm --m 300 --n 200 --k 512 --tile 256x128x32 --warps 4x2 --stages 3
gemm --m 33 --n 17 --k 100 --tile 16x16x16 --warps 1x1 --smem padded
gemm --dtype tf32 --tile 128x128x32 --b-major k
gemm --dtype tf32 --tile 64x64x16 --a-major m --m 100 --n 90 --k 51 --smem padded
gemm --dtype int8 --b-major k --tile 128x128x128
gemm --dtype int8 --m 70 --n 50 --k 131 --a-major m --tile 64x64x64
gemm --dtype e4m3 --b-major k --stages 3
gemm --dtype e5m2 --m 96 --n 200 --k 72 --tile 64x64x32 --smem plain
flash-attention
flash-attention --causal
flash-attention --dtype bf16 --head-dim 128
flash-attention --dtype bf16 --causal --seq 333 --heads 3
flash-attention --seq 1 --heads 1
flash-attention --seq 500 --head-dim 128 --causal --stages 1
flash-attention --seq 200 --tile 128x64 --warps 8x1x1 --smem padded --stages 3
flash-attention --seq 129 --tile 128x32 --causal --smem plain
flash-attention --seq 77 --head-dim 32 --tile 32x16 --warps 2x1x1
flash-attention --seq 300 --head-dim 96 --tile 64x128 --dtype bf16
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        golden = Path(scratch, "golden.safetensors")
        for settings in SPREAD.splitlines():
            command = [sys.argv[1], "scenario", *settings.split(), "--crosscheck", "cuda", "--record", str(golden)]
            subprocess.run(command, stdout=sys.stderr, check=True)
            tensors = dict(deserialize(golden.read_bytes()))  # type: ignore[no-untyped-call]
            output = tensors["C" if settings.startswith("gemm") else "O"]
            print(hashlib.sha256(output["data"]).hexdigest()[:32], settings)


if __name__ == "__main__":
    main()
