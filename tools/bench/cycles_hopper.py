"""Compares the ranking of sweeps of scenarios with a Hopper card's, and their best GEMM at 4096³ with cuBLAS.

cycles_hopper.py --record [SWEEP...] > FILE    on the card, with PyTorch: writes each configuration's time and cycles
cycles_hopper.py [--model] FILE                prints the correlations, and fails if they or the GEMM are poor

A kernel is timed only after it has passed all checks, and has given the same bits on the card as in the simulator.
"""

import argparse
import csv
import ctypes
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

from cycles import MIN_CORRELATION, ROOT, modelled, ranks

SWEEPS = {
    "gemm-4096": "gemm --form hopper --m 4096 --n 4096 --k 4096 --tile 64x128x64,128x128x64,128x256x64,256x128x64 "
    "--stages 2,4 --cluster none,2x1",
    "gemm-2048": "gemm --form hopper --m 2048 --n 2048 --k 2048 "
    "--tile 64x64x64,64x256x64,128x64x64,128x128x32,128x128x64,128x256x64 --stages 2,4 --cluster none,2x1 "
    "--persistent none,132",
    "attention": "flash-attention --form hopper --seq 1536 --heads 11 --head-dim 128 "
    "--tile 64x64,128x32,128x64,128x128,192x64 --overlap none,pingpong --stages 1,2",
    "int4": "int4-gemm --m 256 --n 4096 --k 2048 --tile 32x64x64,64x64x128,64x128x64,128x128x64 --warps 1x4,2x2 "
    "--stages 1,3",
}
MIN_SHARE_OF_CUBLAS = 0.7
CUBLAS = "cuBLAS"
MAP_TYPES = {"u8": 0, "f16": 6, "f32": 7, "bf16": 9}
SWIZZLES = ["none", "32B", "64B", "128B"]
PROMOTIONS = ["none", "64B", "128B", "256B"]
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


def configurations(sweep: str) -> list[str]:
    return [" ".join(words) for words in itertools.product(*(word.split(",") for word in sweep.split()))]


def microseconds(launch: Callable[[], object]) -> float:
    """The median of short bursts of launches. The pauses between them keep the card at its full clock."""
    import torch

    def burst(launches: int = 5) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        time.sleep(0.02)
        # The launches queue up behind this, so that the host's time does not count.
        torch.cuda._sleep(2_000_000)
        launch()
        start.record()
        for _ in range(launches):
            launch()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / launches

    return statistics.median(burst() for _ in range(9))


def time_emitted(folder: Path) -> float:
    import torch
    from safetensors.torch import load_file

    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if code := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} gave the error {code}")

    launch = tomllib.loads((folder / "launch.toml").read_text())
    buffers = load_file(folder / "inputs.safetensors", device="cuda")
    output, spec = list(launch["buffers"].items())[-1]
    buffers[output] = torch.empty(spec["shape"], dtype=torch.float32, device="cuda")

    def argument(name: str) -> "ctypes.c_void_p | ctypes.Array[ctypes.c_char]":
        if name in buffers:
            return ctypes.c_void_p(buffers[name].data_ptr())
        fields = launch["tensor_maps"][name]
        rank = len(fields["dims"])
        storage = ctypes.create_string_buffer(192)
        encoded = (ctypes.c_char * 128).from_buffer(storage, -ctypes.addressof(storage) % 64)
        lists = [(ctypes.c_uint64 * rank)(*fields[key]) for key in ["dims", "strides"]]
        boxes = [(ctypes.c_uint32 * rank)(*fields[key]) for key in ["box", "element_strides"]]
        modes = 0, SWIZZLES.index(fields["swizzle"]), PROMOTIONS.index(fields["l2_promotion"]), 0
        address = argument(fields["buffer"])
        call("cuTensorMapEncodeTiled", encoded, MAP_TYPES[fields["dtype"]], rank, address, *lists, *boxes, *modes)
        return encoded

    ptx = (folder / "kernel.ptx").read_bytes()
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), ptx)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, ptx.split(b".entry ")[1].split(b"(")[0])
    call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_SIZE_BYTES, launch["shared"])
    arguments = [argument(name) for name in launch["args"]]
    table = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    extents = *launch["grid"], *launch["block"], launch["shared"]
    return microseconds(lambda: call("cuLaunchKernel", kernel, *extents, None, table, None))


def time_cublas() -> float:
    import torch

    a, b = (torch.randn(4096, 4096, dtype=torch.float16, device="cuda") for _ in range(2))
    c = torch.empty_like(a)
    return microseconds(lambda: torch.matmul(a, b.T, out=c))


def record(program: Path, sweeps: list[str]) -> None:
    print("scenario,microseconds,cycles")
    print(f"{CUBLAS},{time_cublas():.2f},", flush=True)
    for scenario in (scenario for name in sweeps for scenario in configurations(SWEEPS.get(name, name))):
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.json")
            flags = ["--crosscheck", "cuda", "--timing", "--emit", scratch, "--json", str(report)]
            subprocess.run(
                [str(program.resolve()), "scenario", *scenario.split(), *flags], check=True, stdout=subprocess.DEVNULL
            )
            results = json.loads(report.read_text())
            if not results["comparisons"][0]["agrees"]:
                sys.exit(f"the card disagrees on {scenario}")
            print(f"{scenario},{time_emitted(Path(scratch)):.2f},{results['timing']['cycles']}", flush=True)


def compare(program: Path | None, recording: Path) -> bool:
    """With a program, the cycles are modelled again in place of those in the recording."""
    rows = {row["scenario"]: row for row in csv.DictReader(recording.read_text().splitlines())}
    is_good = True
    for name, sweep in SWEEPS.items():
        scenarios = [scenario for scenario in configurations(sweep) if scenario in rows]
        if len(scenarios) < 2:
            continue
        times = [float(rows[scenario]["microseconds"]) for scenario in scenarios]
        cycles = [modelled(program, each) if program else int(rows[each]["cycles"]) for each in scenarios]
        correlation = statistics.correlation(ranks(cycles), ranks([round(1000 * each) for each in times]))
        chosen = times[cycles.index(min(cycles))]
        print(
            f"{name}: {len(times)} cases, Spearman {correlation:.3f}; first {chosen:.1f} µs, best {min(times):.1f} µs"
        )
        is_good &= correlation >= MIN_CORRELATION
        if name == "gemm-4096":
            share = float(rows[CUBLAS]["microseconds"]) / chosen
            print(f"{name}: the first has {share:.0%} of the speed of cuBLAS")
            is_good &= share >= MIN_SHARE_OF_CUBLAS
    return is_good


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--record", nargs="*", metavar="SWEEP", help=f"{', '.join(SWEEPS)}, or a command")
    parser.add_argument("--model", action="store_true", help="model the cycles again, which takes minutes")
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    options = parser.parse_args()
    if options.record is not None:
        record(options.program, options.record or list(SWEEPS))
    elif options.file is None:
        parser.error("give a recording, or --record")
    elif not compare(options.program if options.model else None, options.file):
        sys.exit(1)


if __name__ == "__main__":
    main()
