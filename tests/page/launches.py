"""A program for `exec` that needs no compiler: it launches two of the example kernels through the driver."""

import ctypes
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "scenarios/examples"
driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def created(name, *arguments):
    call(name, ctypes.byref(handle := ctypes.c_void_p()), *arguments)
    return handle


def zeros():
    buffer = created("cuMemAlloc_v2", size := ctypes.c_size_t(1 << 16))
    call("cuMemsetD8_v2", buffer, 0, size)
    return buffer


def launch(ptx, name, block, *arguments):
    kernel = created("cuModuleGetFunction", created("cuModuleLoadData", (EXAMPLES / ptx).read_bytes()), name.encode())
    addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    call("cuLaunchKernel", kernel, 1, 1, 1, *block, 0, None, addresses, None)


call("cuInit", 0)
launch("gemm/swizzled.ptx", "gemm", (128, 1, 1), zeros(), zeros(), zeros(), ctypes.c_int(64), ctypes.c_int(128))
launch("transpose/kernel.ptx", "transpose", (32, 32, 1), zeros(), zeros())
call("cuCtxSynchronize")
