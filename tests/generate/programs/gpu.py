"""Launches programs through the CUDA driver. A fault makes a process's context unusable, so a child launches them."""

import ctypes
import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.managers import BaseManager

from .tree import ROW_BYTES
from .values import MAX_THREADS, inputs

NO_END = "the kernel does not end"
# Every program ends within milliseconds, but `ptxas` has faults. So this runs beside each, and if `done` is not set
# after a second, it sets `late` and traps, which ends all kernels of the context.
WATCHDOG = b""".version 8.0
.target sm_80
.address_size 64
.visible .entry watchdog(.param .u64 flags) {
    .reg .pred %p; .reg .b32 %done; .reg .b64 %flags, %now, %deadline;
    ld.param.u64 %flags, [flags]; mov.u64 %deadline, %globaltimer; add.u64 %deadline, %deadline, 1000000000;
POLL:
    ld.volatile.u32 %done, [%flags]; setp.ne.u32 %p, %done, 0; @%p ret;
    mov.u64 %now, %globaltimer; setp.lt.u64 %p, %now, %deadline; @%p bra POLL;
    st.volatile.u32 [%flags+4], 1; fence.sys;
    trap;
}"""
DONE, LATE = 0, 1
NON_BLOCKING = 1
# The driver cannot know what a recursion needs, and its 1,024 bytes are too few for some programs.
STACK_BYTES = 4096


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuCtxSetLimit", 0, ctypes.c_size_t(STACK_BYTES))
        self.inputs = ctypes.c_uint64()
        self.out = ctypes.c_uint64()
        table = inputs().tobytes()
        self.call("cuMemAlloc_v2", ctypes.byref(self.inputs), ctypes.c_size_t(len(table)))
        self.call("cuMemAlloc_v2", ctypes.byref(self.out), ctypes.c_size_t(ROW_BYTES * MAX_THREADS))
        self.call("cuMemcpyHtoD_v2", self.inputs, table, ctypes.c_size_t(len(table)))
        self.watchdog = self.load(WATCHDOG, b"watchdog")[1]
        self.watchdog_stream = ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.byref(self.watchdog_stream), NON_BLOCKING)
        self.flags = ctypes.pointer(ctypes.c_uint32())
        self.call("cuMemAllocHost_v2", ctypes.byref(self.flags), ctypes.c_size_t(8))

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            name = ctypes.c_char_p()
            self.library.cuGetErrorName(code, ctypes.byref(name))
            raise RuntimeError((name.value or b"").decode())

    def load(self, image: bytes, name: bytes) -> tuple[ctypes.c_void_p, ctypes.c_void_p]:
        module = ctypes.c_void_p()
        kernel = ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), image)
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, name)
        return module, kernel

    def launch(self, cubin: bytes, blocks: int, threads: int) -> bytes:
        self.flags[DONE] = self.flags[LATE] = 0
        module, kernel = self.load(cubin, b"program")
        host = ctypes.create_string_buffer(ROW_BYTES * blocks * threads)
        self.call("cuMemcpyHtoD_v2", self.out, host, ctypes.c_size_t(len(host)))
        flags = (ctypes.c_void_p * 1)(ctypes.addressof(self.flags))
        self.call("cuLaunchKernel", self.watchdog, 1, 1, 1, 1, 1, 1, 0, self.watchdog_stream, flags, None)
        arguments = (ctypes.c_void_p * 2)(ctypes.addressof(self.inputs), ctypes.addressof(self.out))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None)
        self.call("cuMemcpyDtoH_v2", host, self.out, ctypes.c_size_t(len(host)))
        self.flags[DONE] = 1
        self.call("cuCtxSynchronize")
        self.call("cuModuleUnload", module)
        return host.raw


def serve(parent: Connection) -> None:
    driver = Driver()
    parent.send("ready")
    try:
        while True:
            parent.send(driver.launch(*parent.recv()))
    except RuntimeError as error:
        parent.send(NO_END if driver.flags[LATE] else str(error))
    except EOFError:
        pass


class Gpu:
    """Launches one program at a time. All workers share one, since contexts that take turns are slow."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.endless_seed: int | None = None
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_end = context.Pipe()
        self.child = context.Process(target=serve, args=(child_end,), daemon=True)
        self.child.start()
        child_end.close()
        self.pipe.recv()

    def launch(self, seed: int, cubin: bytes, blocks: int, threads: int) -> bytes | str:
        """The buffer `out`, or what went wrong. Once the watchdog has had to end a kernel, nothing is launched."""
        with self.lock:
            if self.endless_seed is None:
                self.pipe.send((cubin, blocks, threads))
                result: bytes | str = self.pipe.recv()
                if result != NO_END:
                    if isinstance(result, str):
                        self.child.join()
                        self.start()
                    return result
                self.endless_seed = seed
            raise RuntimeError(f"seed {self.endless_seed}: {NO_END}; find out why before running it again")


class GpuManager(BaseManager):
    """Keeps the `Gpu` in a process of its own, and hands out proxies."""

    gpu: Callable[[], Gpu]


GpuManager.register("gpu", Gpu)
