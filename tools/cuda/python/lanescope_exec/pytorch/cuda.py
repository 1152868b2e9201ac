"""What a CUDA build of PyTorch has in `torch._C`. With that, the package `torch.cuda` works as it is."""

from __future__ import annotations

import ctypes
import importlib
import itertools
import os
import sys
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..server import ask, call, runtime
from . import toolkit

CUDA = 1  # `c10::DeviceType::CUDA`
CAPTURE_MODES = ["global", "thread_local", "relaxed"]
# The fields of `torch.cuda.get_device_properties()` that are a `cudaDeviceAttr`.
ATTRIBUTES = {
    "major": 75,
    "minor": 76,
    "multi_processor_count": 16,
    "max_threads_per_multi_processor": 39,
    "max_threads_per_block": 1,
    "regs_per_multiprocessor": 82,
    "warp_size": 10,
    "L2_cache_size": 38,
    "shared_memory_per_block": 8,
    "shared_memory_per_block_optin": 97,
    "shared_memory_per_multiprocessor": 81,
    "clock_rate": 13,
    "memory_clock_rate": 36,
    "memory_bus_width": 37,
    "is_integrated": 18,
    "is_multi_gpu_board": 84,
    "pci_bus_id": 33,
    "pci_device_id": 34,
    "pci_domain_id": 50,
}
# The functions that have nothing to do here.
IDLE = """
    _cuda_clearCublasWorkspaces _cuda_emptyCache _cuda_ipc_collect _cuda_resetAccumulatedMemoryStats
    _cuda_setMemoryFraction _cuda_set_sync_debug_mode _cuda_sleep _host_emptyCache
"""


def _free_and_total_bytes(device: object = None) -> tuple[int, int]:
    total = ctypes.c_uint64()
    return ask("cudaMemGetInfo", ctypes.byref(total)), total.value


class DeviceProperties:
    major: int
    minor: int

    def __init__(self, name: str) -> None:
        vars(self).update({field: ask("cudaDeviceGetAttribute", number, 0) for field, number in ATTRIBUTES.items()})
        self.name = self.gcnArchName = name
        self.total_memory = _free_and_total_bytes()[1]
        self.uuid = uuid.UUID(int=0)

    def __repr__(self) -> str:
        return f"_CudaDeviceProperties(name='{self.name}', major={self.major}, minor={self.minor})"


def _stream_class(core: Any) -> type:
    class Stream(core.Stream):  # type: ignore[misc]
        """A stream's ID is its `cudaStream_t`."""

        priority = 0

        def __new__(cls, priority: int = 0, stream_ptr: int | None = None, **identity: int) -> Any:
            if stream_ptr is not None:
                identity = {"stream_id": stream_ptr, "device_index": 0, "device_type": CUDA}
            stream = super().__new__(cls, **identity) if identity else super().__new__(cls, "cuda")
            stream.priority = priority
            return stream

        @property
        def cuda_stream(self) -> int:
            return int(self.stream_id)

        @staticmethod
        def priority_range() -> tuple[int, int]:
            return 0, 0

    return Stream


def _event_class(core: Any) -> type:
    class Event(core.Event):  # type: ignore[misc]
        def __new__(cls, enable_timing: bool = False, **hints: bool) -> Any:
            return super().__new__(cls, "cuda", enable_timing=enable_timing)

        @property
        def cuda_event(self) -> int:
            return int(self.event_id or 0)

        def elapsed_time(self, end: Event) -> float:
            """The base class of some releases takes no subclass for the end."""
            milliseconds = ctypes.c_float()
            call("cudaEventElapsedTime", ctypes.byref(milliseconds), self.cuda_event, end.cuda_event)
            return milliseconds.value

    return Event


def _graph_class(device: ctypes.CDLL, new_pool: Callable[[], tuple[int, int]]) -> type:
    class Graph:
        _graph = _executable = _memory = 0
        _pool = (0, 0)

        def __new__(cls, keep_graph: bool = False) -> Any:
            return super().__new__(cls)

        def capture_begin(self, pool: tuple[int, int] | None = None, capture_error_mode: str = "global") -> None:
            self._pool = pool or new_pool()
            call("cudaStreamBeginCapture", device.lanescope_current_stream(), CAPTURE_MODES.index(capture_error_mode))
            self._memory = device.lanescope_begin_capture()

        def capture_end(self) -> None:
            device.lanescope_end_capture()
            graph = ctypes.c_uint64()
            call("cudaStreamEndCapture", device.lanescope_current_stream(), ctypes.byref(graph))
            self._graph = graph.value

        def instantiate(self) -> None:
            self._executable = ask("cudaGraphInstantiate", self._graph, 0)

        def replay(self) -> None:
            call("cudaGraphLaunch", self.raw_cuda_graph_exec(), device.lanescope_current_stream())

        def reset(self) -> None:
            if self._memory:
                runtime.cudaGraphExecDestroy(ctypes.c_uint64(self._executable))
                runtime.cudaGraphDestroy(ctypes.c_uint64(self._graph))
                runtime.cudaGetLastError()
                device.lanescope_drop_capture(ctypes.c_uint64(self._memory))
            self._graph = self._executable = self._memory = 0

        def __del__(self) -> None:
            if not sys.is_finalizing():
                self.reset()

        def pool(self) -> tuple[int, int]:
            return self._pool

        def raw_cuda_graph(self) -> int:
            return self._graph

        def raw_cuda_graph_exec(self) -> int:
            if not self._executable:
                self.instantiate()
            return self._executable

        def register_generator_state(self, generator: object) -> None:
            """Each replay draws new numbers anyway."""

    return Graph


def add_to(core: Any, device: ctypes.CDLL) -> None:
    for name in ["current_stream", "begin_capture", "allocated_bytes", "most_bytes"]:
        getattr(device, f"lanescope_{name}").restype = ctypes.c_uint64
    release = toolkit.release()
    importlib.import_module("torch.version").cuda = release  # type: ignore[attr-defined]
    # Extensions read this, in the layout of their toolkit.
    raw_properties = (ctypes.c_char * 1032).in_dll(device, "lanescope_properties")
    if release.startswith("12"):
        ctypes.CDLL("libcudart.so.12").cudaGetDeviceProperties_v2(raw_properties, 0)
    else:
        runtime.cudaGetDeviceProperties(raw_properties, 0)
    properties = DeviceProperties(raw_properties.value.decode())
    # As on a GPU, a child of `fork` cannot use its parent's device.
    processes = set[int]()
    pools = itertools.count(1)

    def initialize() -> None:
        package = sys.modules["torch.cuda"]
        processes.add(os.getpid())
        device.lanescope_lend_default_generator()
        vars(package).update(
            default_generators=(core.Generator("cuda"),), _get_device_properties=lambda index: properties
        )

    def set_device(index: int) -> int:
        call("cudaSetDevice", max(index, 0))
        return 0 if index >= 0 else -1

    def memory_statistics(index: int) -> dict[str, Any]:
        sizes = {"all": {"current": device.lanescope_allocated_bytes(), "peak": device.lanescope_most_bytes()}}
        return dict.fromkeys(["allocated_bytes", "reserved_bytes", "active_bytes", "requested_bytes"], sizes)

    def is_capturing() -> bool:
        return bool(device.lanescope_is_capturing())

    def new_pool() -> tuple[int, int]:
        return 0, next(pools)

    def nothing(*args: object) -> int:
        return 0

    vars(core).update(
        dict.fromkeys(IDLE.split(), nothing),
        _has_cuda=True,
        _CudaDeviceProperties=DeviceProperties,
        _CudaStreamBase=_stream_class(core),
        _CudaEventBase=_event_class(core),
        _CUDAGraph=_graph_class(device, new_pool),
        _graph_pool_handle=new_pool,
        _cuda_init=initialize,
        _cuda_isInBadFork=lambda: bool(processes) and os.getpid() not in processes,
        _cuda_getDeviceCount=lambda: 1,
        _cuda_getDevice=lambda: 0,
        _cuda_setDevice=set_device,
        _cuda_exchangeDevice=set_device,
        _cuda_maybeExchangeDevice=set_device,
        _cuda_hasPrimaryContext=lambda index: bool(processes),
        _cuda_getArchFlags=lambda: f"sm_{properties.major}{properties.minor}",
        _cuda_getCompiledVersion=lambda: 1000 * int(release.split(".")[0]) + 10 * int(release.split(".")[1]),
        _cuda_getCurrentRawStream=lambda index: device.lanescope_current_stream(),
        _cuda_getCurrentStream=lambda index: (device.lanescope_current_stream(), 0, CUDA),
        _cuda_getDefaultStream=lambda index: (0, 0, CUDA),
        _cuda_getStreamFromExternal=lambda handle, index: (handle, 0, CUDA),
        _cuda_setStream=lambda stream_id, device_index, device_type: device.lanescope_set_stream(
            ctypes.c_uint64(stream_id)
        ),
        _cuda_isCurrentStreamCapturing=is_capturing,
        _cuda_synchronize=lambda: call("cudaDeviceSynchronize"),
        _cuda_get_sync_debug_mode=nothing,
        _cuda_cudaCachingAllocator_is_enabled=lambda: True,
        _cuda_getAllocatorBackend=lambda: "native",
        _cuda_memoryStats=memory_statistics,
        _cuda_resetPeakMemoryStats=lambda index: device.lanescope_reset_most_bytes(),
        _nvtx=SimpleNamespace(**dict.fromkeys(["rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"], nothing)),
        _cudart=SimpleNamespace(
            cudaError=SimpleNamespace(success=0),
            cudaMemGetInfo=_free_and_total_bytes,
            cudaProfilerStart=nothing,
            cudaProfilerStop=nothing,
        ),
    )
