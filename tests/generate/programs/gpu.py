"""Launches programs through the CUDA driver. A fault spoils a whole process, so that is a child."""

import ctypes
import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.managers import BaseManager

from .tree import ROW_BYTES
from .values import MAX_THREADS, inputs

# Programs take milliseconds, unless `ptxas` has assembled one wrongly.
PATIENCE_SECONDS = 3
NO_END = "the kernel does not end"
# The driver cannot know what a recursion needs, and its 1,024 bytes are too few for some programs.
STACK_BYTES = 4096


class Driver:
    def __init__(self) -> None:
        self.library, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuCtxSetLimit", 0, ctypes.c_size_t(STACK_BYTES))
        self.inputs, self.out, table = ctypes.c_uint64(), ctypes.c_uint64(), inputs().tobytes()
        self.call("cuMemAlloc_v2", ctypes.byref(self.inputs), ctypes.c_size_t(len(table)))
        self.call("cuMemAlloc_v2", ctypes.byref(self.out), ctypes.c_size_t(ROW_BYTES * MAX_THREADS))
        self.call("cuMemcpyHtoD_v2", self.inputs, table, ctypes.c_size_t(len(table)))

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            name = ctypes.c_char_p()
            self.library.cuGetErrorName(code, ctypes.byref(name))
            raise RuntimeError((name.value or b"").decode())

    def launch(self, cubin: bytes, blocks: int, threads: int) -> bytes:
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        host = ctypes.create_string_buffer(ROW_BYTES * blocks * threads)
        self.call("cuModuleLoadData", ctypes.byref(module), cubin)
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"program")
        self.call("cuMemcpyHtoD_v2", self.out, host, ctypes.c_size_t(len(host)))
        arguments = (ctypes.c_void_p * 2)(ctypes.addressof(self.inputs), ctypes.addressof(self.out))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, arguments, None)
        self.call("cuMemcpyDtoH_v2", host, self.out, ctypes.c_size_t(len(host)))
        self.call("cuModuleUnload", module)
        return host.raw


def serve(parent: Connection) -> None:
    driver = Driver()
    parent.send("ready")
    try:
        while True:
            parent.send(driver.launch(*parent.recv()))
    except RuntimeError as error:
        parent.send(str(error))
    except EOFError:
        pass


class Gpu:
    """Launches one program at a time. All workers share one, since contexts that take turns are slow."""

    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.child = context.Process(target=serve, args=(theirs,), daemon=True)
        self.child.start()
        theirs.close()
        self.pipe.recv()

    def launch(self, cubin: bytes, blocks: int, threads: int) -> bytes | str:
        """The buffer `out`, or what went wrong."""
        with self.turn:
            self.pipe.send((cubin, blocks, threads))
            result: bytes | str = self.pipe.recv() if self.pipe.poll(PATIENCE_SECONDS) else NO_END
            if isinstance(result, str):
                self.child.kill()
                self.child.join()
                self.start()
        return result


class Sharing(BaseManager):
    """Keeps the `Gpu` in a process of its own, and hands out proxies."""

    gpu: Callable[[], Gpu]


Sharing.register("gpu", Gpu)
