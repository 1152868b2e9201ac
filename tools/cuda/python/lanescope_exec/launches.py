"""Tells the server about each launch: its tensors' names and shapes, and whether it is being timed."""

from __future__ import annotations

import ctypes
import inspect
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from . import server

# The frames of these packages lie between a launch and the code that has named its tensors.
LIBRARIES = {"_pytest", "cutlass", "lanescope_exec", "pluggy", "tilelang", "torch", "triton", "tvm", "tvm_ffi"}
# How many other frames are searched for tensors, and how many items of a list.
MAX_FRAMES = 3
MAX_ITEMS = 32


class ThreadState(threading.local):
    # The arguments of the Triton kernel that is being launched, with their names.
    arguments: Sequence[tuple[str, Any]] | None = None
    # The autotuner that is running, and the configuration that it is trying.
    tuner: Any = None
    trial: Any = None
    # The last description. The server reads it after `describe` has returned.
    text: Any = None


state = ThreadState()
# A backward pass launches its kernels from another thread, so benchmarks count for all threads.
_benchmarks: list[object] = []


@contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, before)


def modelled_milliseconds(function: Callable[[], object]) -> float:
    """Calls a function once, and returns the time that the cycle model gives its kernels."""
    import torch

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    _benchmarks.append(function)
    try:
        start.record()
        function()
        end.record()
    finally:
        _benchmarks.remove(function)
    torch.cuda.synchronize()
    # Callers divide by it.
    return max(float(start.elapsed_time(end)), 1e-3)


def _variables() -> Iterator[tuple[str, Any]]:
    frame, count = inspect.currentframe(), 0
    while frame and count < MAX_FRAMES:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in LIBRARIES:
            count += 1
            yield from list(frame.f_locals.items())
        frame = frame.f_back


def _arrays(name: str, value: Any, depth: int = 2) -> Iterator[dict[str, Any]]:
    import torch

    if type(value) in (torch.Tensor, torch.nn.Parameter):
        if value.is_cuda and value.layout == torch.strided and torch._C._has_storage(value):
            size = value.element_size()
            axes = [(extent, stride * size) for extent, stride in zip(value.shape, value.stride(), strict=True)]
            yield {
                "name": name,
                "address": value.data_ptr(),
                "dtype": str(value.dtype),
                "element_bytes": size,
                "axes": axes,
            }
    elif depth and issubclass(type(value), list | tuple):
        for index, item in enumerate(value[:MAX_ITEMS]):
            yield from _arrays(f"{name}[{index}]", item, depth - 1)
    elif type(value).__name__ in ("TensorDescriptor", "TensorWrapper"):
        yield from _arrays(name, getattr(value, "base", None), 0)


def _description() -> dict[str, Any]:
    """What `Description` in `src/context/tensors.rs` reads."""
    import torch

    named = _variables() if state.arguments is None else state.arguments
    with torch._C.DisableTorchFunction():
        arrays = [array for name, value in named for array in _arrays(str(name), value)]
    config = state.trial or getattr(state.tuner, "best_config", None)
    return {
        "arrays": arrays,
        "are_arguments": state.arguments is not None,
        "is_trial": state.trial is not None,
        "is_timed": bool(_benchmarks),
        "configuration": config and ", ".join(f"{name}={value}" for name, value in config.all_kwargs().items()),
    }


def _describe() -> int | None:
    try:
        state.text = ctypes.create_string_buffer(json.dumps(_description()).encode())
    except RuntimeError:
        # PyTorch has tensors whose address cannot be asked for. The launch then runs without names.
        return None
    return ctypes.addressof(state.text)


_describer = ctypes.CFUNCTYPE(ctypes.c_void_p)(_describe)


def start_describing() -> None:
    server.support.lanescopeSetDescriber(_describer)
