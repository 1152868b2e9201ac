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
gemm --form hopper
gemm --form hopper --m 600 --n 520 --tile 128x256x64 --stages 4 --cluster 2x1 --persistent 4
gemm --form hopper --m 200 --k 136 --a-major m --b-major n --cluster 2x2 --dtype bf16
gemm --form hopper --m 1 --n 1 --k 8 --tile 64x8x16 --stages 1
gemm --form hopper --m 300 --n 99 --k 200 --tile 192x48x48 --persistent none --stages 5
gemm --form hopper --tile 256x128x32 --b-major n --smem 64B --cluster 1x2 --persistent 2
gemm --form hopper --tile 256x128x32 --warps 16 --a-major m --b-major n --smem 16B
gemm --form hopper --m 400 --tile 192x192x32 --smem 32B --a-major m --cluster 3x1
gemm --form hopper --dtype tf32 --m 100 --n 90 --k 52 --tile 64x64x16
gemm --form hopper --dtype int8 --k 400 --tile 128x128x128 --cluster 2x1
gemm --form hopper --dtype e5m2 --k 512
gemm --form hopper --dtype e4m3 --k 512 --tile 128x128x128 --scale-block 128
gemm --form hopper --dtype e4m3 --m 130 --n 200 --k 208 --tile 64x96x32 --scale-block 64 --cluster 1x2 --persistent 2
flash-attention --form hopper
flash-attention --form hopper --seq 500 --head-dim 128 --tile 128x128 --causal
flash-attention --form hopper --seq 333 --tile 192x32 --dtype bf16 --stages 3 --heads 6 --kv-heads 2
flash-attention --form hopper --seq 1 --heads 1 --tile 64x16 --head-dim 16
flash-attention --form hopper --seq 300 --head-dim 96 --overlap none --stages 1 --window 50 --causal
flash-attention --form hopper --seq 200 --head-dim 256 --heads 1
flash-attention --form hopper --lengths 100+37+256 --window 70 --heads 4 --kv-heads 2
flash-attention --form hopper --lengths 1+129+64 --causal --dtype bf16 --warps 4 --smem 64B
flash-attention --heads 6 --kv-heads 2 --seq 130
flash-attention --seq 300 --window 33 --dtype bf16
flash-attention --lengths 100+37+256 --window 70 --heads 4 --kv-heads 1 --causal
int4-gemm
int4-gemm --m 1 --n 100 --k 416 --group 32 --tile 16x64x128 --dtype bf16
int4-gemm --m 70 --n 200 --k 384 --group 96 --tile 64x64x64 --warps 2x2 --stages 3
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        golden = Path(scratch, "golden.safetensors")
        for settings in SPREAD.splitlines():
            command = [sys.argv[1], "scenario", *settings.split(), "--crosscheck", "cuda", "--record", str(golden)]
            subprocess.run(command, stdout=sys.stderr, check=True)
            tensors = dict(deserialize(golden.read_bytes()))  # type: ignore[no-untyped-call]
            output = tensors["O" if settings.startswith("flash") else "C"]
            print(hashlib.sha256(output["data"]).hexdigest()[:32], settings)


if __name__ == "__main__":
    main()
