"""The simulator as one of Triton's drivers. Triton keeps doing the compiling, specialising and autotuning."""

import ctypes
import math
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.cache import get_cache_manager

from ._launch import launch_described
from ._native import Error
from ._options import Options
from ._report import Report

# Multiprocessors, and the shared memory of a block.
SIZES = {"sm_90": (132, 227 << 10), "sm_89": (128, 99 << 10), "sm_80": (108, 163 << 10)}


class Scratch:
    """Zeroed bytes that pass for a tensor."""

    def __init__(self, size: int) -> None:
        self.data, self.shape = (ctypes.c_longdouble * -(-size // 16))(), (size,)
        self.data_ptr, self.element_size, self.stride = lambda: ctypes.addressof(self.data), lambda: 1, lambda: (1,)


def parameters(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """What the PTX takes for an argument of a type in Triton's signature."""
    if isinstance(kind, tuple):
        for index, (inner, item) in enumerate(zip(kind, value, strict=True)):
            yield from parameters(f"{name}_{index}", inner, item)
    elif kind.startswith("tensordesc"):
        extents = [*value.shape, *value.strides]
        yield name, value.base
        yield from ((f"{name}.{i}", item) for i, item in enumerate([*extents, value.padding == "nan", *extents]))
    elif kind == "bf16":
        yield name, struct.pack("<f", value)[2:]
    elif kind != "constexpr":
        yield name, float(value) if kind.startswith("fp") else value


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        files = get_cache_manager(metadata.hash).get_group(f"{source.name[:150]}.json") or {}
        path = next((path for name, path in files.items() if name.endswith(".ptx")), None)
        if path is None:
            raise Error(f"Triton has kept no PTX of `{metadata.name}`; is TRITON_STORE_BINARY_ONLY set?")
        self.code = {"text": {"path": path, "text": Path(path).read_text()}}
        self.signature, self.metadata = source.signature, metadata

    def __call__(self, x: int, y: int, z: int, stream: int, function: Any, packed: Any, *rest: Any) -> None:
        (described, enter, leave, *values), metadata, grid = rest, self.metadata, [int(x), int(y), int(z)]
        if 0 in grid:
            return
        given = zip(self.signature.items(), values, strict=True)
        arguments = dict(pair for (name, kind), value in given for pair in parameters(str(name), kind, value))
        for name in ["global_scratch", "profile_scratch"]:
            size = getattr(metadata, f"{name}_size", None)
            arguments |= {} if size is None else {f"triton.{name}": Scratch(size * math.prod(grid)) if size else None}
        shape = {"grid": grid, "block": [32 * metadata.num_warps, 1, 1], "shared": metadata.shared}
        description = {"code": self.code, "kernel": metadata.name, "intents": [], **shape}
        if enter:
            enter(described)
        driver.active.launch(description, arguments, metadata.enable_fp_fusion)
        if leave:
            leave(described)


def benchmark(call: Callable[[], None], quantiles: list[float] | None = None, **more: Any) -> Any:
    """Milliseconds, by the cycle model. An autotuner keeps this function, also after the simulation has ended."""
    own = driver.active
    if not isinstance(own, Driver):
        return own.get_benchmarker()(call, quantiles=quantiles, **more)
    own.trials = trials = list[Report]()
    try:
        call()
    finally:
        own.trials = None
    time = sum(trial.data["timing"]["microseconds"] / 1e3 if trial.cycles else math.inf for trial in trials)
    return time if quantiles is None else [time] * len(quantiles)


class Driver:
    launcher_cls = Launcher

    def __init__(self, target: int, options: Options) -> None:
        self.target, self.options, self.utils = target, options, self
        self.runs: list[Report] = []
        # While an autotuner times a configuration.
        self.trials: list[Report] | None = None

    @contextmanager
    def installed(self) -> Iterator[list[Report]]:
        if knobs.runtime.interpret:
            raise Error("TRITON_INTERPRET is set, so Triton compiles nothing that could be simulated")
        # `driver.active` would look for a GPU.
        before = driver._active
        driver.set_active(self)
        try:
            yield self.runs
        finally:
            driver.set_active(before)

    def launch(self, description: dict[str, Any], arguments: dict[str, Any], fuses: bool) -> None:
        options: Options = {"fmad": fuses, **self.options}
        if self.trials is not None:
            options = {**options, "checks": "none", "timing": True}
            self.trials.append(launch_described(description, arguments, options, keeps_writes=False))
        else:
            self.runs.append(launch_described(description, arguments, options))
            sys.stdout.write(self.runs[-1].data["output"])

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by device, so those for a real GPU stay apart."""
        return f"lanescope {self.options.get('arch', 'sm_90')} {self.target}"

    def get_current_stream(self, device: str | None = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.target, 32)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        return benchmark

    def get_device_properties(self, device: str | None = None) -> dict[str, int]:
        multiprocessors, shared = SIZES.get(self.options.get("arch", "sm_90"), SIZES["sm_90"])
        return {
            "max_shared_mem": shared,
            "multiprocessor_count": multiprocessors,
            "max_num_regs": 65536,
            "warpSize": 32,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: str) -> tuple[str, str, int, int, int]:
        """The module, the function, registers, spills and most threads. Only the PTX is run, so they are nominal."""
        return name, name, 32, 0, 1024
