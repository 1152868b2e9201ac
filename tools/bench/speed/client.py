"""A program for `lanescope exec`: `client.py LAUNCHES ALLOCATIONS` launches a small kernel on its buffers in turn."""

import ctypes
import sys
from pathlib import Path

THREADS = 64
driver = ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        sys.exit(f"{function} gave {status}")


def zeroed(size: int) -> ctypes.c_uint64:
    address = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    call("cuMemsetD8_v2", address, 0, ctypes.c_size_t(size))
    return address


def main(launches: int, allocations: int) -> None:
    context, module, kernel = (ctypes.c_void_p() for _ in range(3))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), (Path(__file__).parent / "kernels/counter/kernel.ptx").read_bytes())
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"counter")
    count = zeroed(4)
    buffers = [zeroed(4 * THREADS) for _ in range(allocations)]
    for launch in range(launches):
        arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, [count, buffers[launch % allocations]]))
        call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
    call("cuCtxSynchronize")
    for buffer in buffers:
        call("cuMemFree_v2", buffer)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
