"""The simulator as one of Triton's drivers. Triton keeps doing the compiling, specialising and autotuning."""

import ctypes
import math
import struct
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from ._hooks import active_driver, setting, state
from ._launch import Job, References, TritonSettings, launch_job
from ._native import KEYWORDS, Error
from ._options import Options, open_session
from ._report import Report
from ._tensor_map import TensorMap

# The types and the swizzles of tensor maps, as Triton's metadata numbers them.
MAP_TYPES = ["u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "f32_ftz", "f64", "bf16", "tf32", "tf32_ftz"]
MAP_TYPES += ["u4", "u4_padded", "u6_padded"]
SWIZZLES = ["none", "32B", "64B", "128B"]
BUS_BITS = 5120
# The modelled time of emptying the cache. `do_bench` repeats a call for 100 ms, and this makes it stop after one.
CLEAR_CACHE_MILLISECONDS = 10_000.0


class Scratch:
    """Zeroed bytes that pass for a tensor."""

    def __init__(self, size: int) -> None:
        self.data = (ctypes.c_longdouble * -(-size // 16))()
        self.shape = (size,)

    def data_ptr(self) -> int:
        return ctypes.addressof(self.data)

    def element_size(self) -> int:
        return 1

    def stride(self) -> tuple[int]:
        return (1,)


def tensor_map(descriptor: Any, metadata: dict[str, Any]) -> TensorMap:
    """The map that Triton's launcher encodes for a `TensorDescriptor`."""
    inner, *outer = list(descriptor.shape)[::-1]
    whole = TensorMap(
        descriptor.base,
        swizzle=SWIZZLES[metadata["swizzle"]],
        dtype="tf32" if getattr(descriptor, "round_f32_to_tf32", False) else MAP_TYPES[metadata["elem_type"]],
        dims=[2 * inner if metadata.get("fp4_padded") else inner, *outer],
        strides=[stride * metadata["elem_size"] for stride in list(descriptor.strides)[-2::-1]],
        l2_promotion="128B",
        oob_fill=descriptor.padding,
    )
    if not metadata.get("is_im2col"):
        return replace(whole, box=metadata["block_size"][::-1])
    return replace(
        whole,
        pixels=metadata["block_size"][0],
        channels=metadata["block_size"][-1],
        lower_corner=list(descriptor.pixel_box_lower_corner)[::-1],
        upper_corner=list(descriptor.pixel_box_upper_corner)[::-1],
        element_strides=descriptor.element_strides and list(descriptor.element_strides)[::-1],
    )


def parameters(name: str, kind: Any, value: Any, maps: Iterator[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The names and values of the PTX parameters for one argument, given its type in Triton's signature.

    `maps` has the metadata of the descriptors to come. It is empty if the target has no tensor copies.
    """
    if isinstance(kind, tuple):
        for index, (inner, item) in enumerate(zip(kind, value, strict=True)):
            yield from parameters(f"{name}_{index}", inner, item, maps)
    elif kind.startswith("tensordesc"):
        extents = [*value.shape, *value.strides]
        metadata = next(maps, None)
        yield name, tensor_map(value, metadata) if metadata else value.base
        # Only newer releases have the second flag.
        flags = [value.padding == "nan", *([value.round_f32_to_tf32] if hasattr(value, "round_f32_to_tf32") else [])]
        numbers = extents if metadata else [*extents, *flags, *extents]
        yield from ((f"{name}.{i}", item) for i, item in enumerate(numbers))
    elif kind in ("fp16", "bf16", "fp32", "f32", "fp64"):
        yield name, packed(kind, float(value))
    elif kind != "constexpr":
        yield name, value


def plain(value: Any) -> Any:
    """An argument as a reference takes it: a descriptor as its tensor, and a `constexpr` as its value."""
    attribute = {"TensorDescriptor": "base", "TensorWrapper": "base", "constexpr": "value"}.get(type(value).__name__)
    return getattr(value, attribute) if attribute else value


def packed(kind: str, value: float) -> bytes:
    """Encodes a float as Triton's launcher does: a bf16 is the upper half of the f32, and overflow gives infinity."""
    single = bytes(ctypes.c_float(value))
    if kind == "fp16":
        return struct.pack("<e", math.copysign(math.inf, value) if abs(value) >= 65520 else value)
    return {"bf16": single[2:], "fp64": struct.pack("<d", value)}.get(kind, single)


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        if "ptx" not in state.kernel.asm:
            raise Error(f"Triton has kept no PTX of `{metadata.name}`; is TRITON_STORE_BINARY_ONLY set?")
        self.job = Job(
            path=next(path for name, path in state.kernel.metadata_group.items() if name.endswith(".ptx")),
            text=state.kernel.asm["ptx"],
            kernel=metadata.name,
            grid=[1, 1, 1],
            block=[32 * metadata.num_warps, 1, 1],
            shared=metadata.shared,
            cooperative=metadata.launch_cooperative_grid,
            is_compiled_here=True,
        )
        self.signature = source.signature
        self.metadata = metadata

    def __call__(self, x: int, y: int, z: int, stream: int, function: Any, packed_metadata: Any, *rest: Any) -> None:
        launch_metadata, enter_hook, exit_hook, *values = rest
        metadata = self.metadata
        # A program of several blocks is a cluster along x, which its PTX declares.
        grid = [int(x) * metadata.num_ctas, int(y), int(z)]
        if not all(0 <= extent < 1 << 32 for extent in grid):
            raise Error(f"the grid is {grid}: expected whole numbers that are not negative")
        if 0 in grid:
            return
        given = zip(self.signature.items(), values, strict=True)
        maps = iter(getattr(metadata, "tensordesc_meta", None) or [])
        arguments = [pair for (name, kind), value in given for pair in parameters(str(name), kind, value, maps)]
        for name in ["global_scratch", "profile_scratch"]:
            if (size := getattr(metadata, f"{name}_size", None)) is not None:
                arguments.append((f"triton.{name}", Scratch(size * math.prod(grid)) if size else None))
        if enter_hook:
            enter_hook(launch_metadata)
        named = {str(name): plain(value) for name, value in zip(self.signature, values, strict=True)}
        driver.active.launch(replace(self.job, grid=grid), arguments, metadata.enable_fp_fusion, named)
        if exit_hook:
            exit_hook(launch_metadata)


def benchmark(call: Callable[[], None], quantiles: list[float] | None = None, **more: Any) -> Any:
    """Times a call in modelled milliseconds. An autotuner may keep this function after the simulation has ended."""
    if not isinstance(driver.active, Driver):
        return driver.active.get_benchmarker()(call, quantiles=quantiles, **more)
    with setting("times", times := list[float]()):
        call()
    return sum(times) if quantiles is None else [sum(times)] * len(quantiles)


class Event:
    """A stand-in for `torch.cuda.Event` that measures modelled time."""

    def __init__(self, enable_timing: bool = False) -> None:
        self.time = 0.0

    def record(self, stream: Any = None) -> None:
        self.time = driver.active.time
        driver.active.is_timed = True

    def synchronize(self) -> None:
        """Each launch is over when it returns."""

    def elapsed_time(self, end: "Event") -> float:
        return end.time - self.time


class Driver:
    launcher_cls = Launcher
    Event = Event
    is_simulated = True

    def __init__(self, target: int | None, references: References, options: Options) -> None:
        if target and not options.get("arch"):
            versions = sorted(int(arch.removeprefix("sm_")) for arch in KEYWORDS["arch"])
            version = max((version for version in versions if version <= target), default=versions[0])
            options = {**options, "arch": f"sm_{version}"}
        self.session = open_session(options)
        self.utils = self
        self.arch, self.multiprocessors, self.shared_bytes, self.megahertz, self.bytes_per_cycle = self.session.gpu()
        self.target = target or int(self.arch.removeprefix("sm_"))
        self.runs: list[Report] = []
        self.references = references
        self.launched: set[str | None] = set()
        # Launches add their modelled milliseconds once an event has been recorded.
        self.time = 0.0
        self.is_timed = False

    @contextmanager
    def installed(self) -> Iterator[list[Report]]:
        if knobs.runtime.interpret:
            raise Error("TRITON_INTERPRET is set, so Triton compiles nothing that could be simulated")
        before = active_driver()
        driver.set_active(self)
        try:
            yield self.runs
        finally:
            driver.set_active(before)
        if isinstance(self.references, Mapping) and (unused := set(self.references) - self.launched):
            raise Error(
                f"there is a reference for {', '.join(map(str, sorted(unused)))}, but no such kernel was launched"
            )
        for message, is_error in self.session.unused_waivers():
            if is_error:
                raise Error(message)
            warnings.warn(message, stacklevel=5)

    def launch(self, job: Job, arguments: list[tuple[str, Any]], fmad: bool, named: dict[str, Any]) -> None:
        self.launched.add(job.kernel)
        reference = self.references.get(job.kernel or "") if isinstance(self.references, Mapping) else self.references
        is_trial = state.times is not None
        config = state.trial_config or getattr(state.tuner, "best_config", None)
        settings = config and ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items())
        report = launch_job(
            self.session, job, arguments, TritonSettings(fmad, self.is_timed, is_trial, settings), reference, named
        )
        time = report.data.get("timing", {}).get("microseconds", 0) / 1e3
        if state.times is None:
            self.time += time
            sys.stdout.write(report.data["output"])
        else:
            state.times.append(time if report.ok and report.cycles else math.inf)
        if not is_trial or any(finding.severity != "warning" for finding in report.findings):
            self.runs.append(report)

    def get_current_device(self) -> str:
        """Triton keeps compiled kernels by device, so those for a real GPU stay apart."""
        return f"lanescope {self.arch} {self.target}"

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.target, 32)

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        return divmod(self.target, 10)

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cpu")

    def get_benchmarker(self) -> Callable[..., Any]:
        return benchmark

    def get_device_interface(self) -> "Driver":
        """The driver stands in for `torch.cuda` too, with its `Event` and `synchronize`."""
        return self

    def synchronize(self, device: Any = None) -> None:
        """Each launch is over when it returns."""

    def get_empty_cache_for_benchmark(self) -> None:
        """Each modelled launch starts with an empty cache."""

    def clear_cache(self, cache: None) -> None:
        self.time += CLEAR_CACHE_MILLISECONDS

    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return {
            "max_shared_mem": self.shared_bytes,
            "multiprocessor_count": self.multiprocessors,
            "max_num_regs": 65536,
            "warpSize": 32,
            "sm_clock_rate": round(self.megahertz * 1e3),
            # This is the clock in kHz at which a bus of that width at double data rate has the modelled bandwidth.
            "mem_clock_rate": round(self.bytes_per_cycle * self.megahertz * 1e3 * 8 / (2 * BUS_BITS)),
            "mem_bus_width": BUS_BITS,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: str) -> tuple[str, str, int, int, int]:
        """The module, the function, registers, spills and most threads. Only the PTX is run, so they are nominal."""
        return name, name, 32, 0, 1024
