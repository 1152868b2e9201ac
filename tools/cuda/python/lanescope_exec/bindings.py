"""Libraries that would go past the preloaded ones: `cuda-python`'s runtime, NVRTC through `ctypes`, and TileLang."""

from __future__ import annotations

import os
import sys
from typing import Any

# The functions of NVRTC that the shim stands in front of.
WRAPPED = ("nvrtcCompileProgram", "nvrtcGetCUBIN")
# CUDA 12's headers turn these names into those of their second versions.
RENAMED_IN_12 = ("cudaGetDeviceProperties", "cudaStreamGetCaptureInfo")


def adapt_ctypes(ctypes: Any) -> None:
    original = ctypes.CDLL.__getitem__

    def find(library: Any, name: Any) -> Any:
        function = original(library, name)
        return original(ctypes.CDLL("liblanescope.so"), name) if name in WRAPPED else function

    ctypes.CDLL.__getitem__ = find


def adapt_runtime(module: Any) -> None:
    """`cuda.bindings` has a runtime linked in. Its other modules take their functions from this one's capsules."""
    import ctypes

    is_12 = str(getattr(sys.modules["cuda.bindings"], "__version__", "")).startswith("12")
    library = ctypes.CDLL("libcudart.so.12" if is_12 else "libcudart.so.13")
    for name, capsule in module.__pyx_capi__.items():
        if function := getattr(library, f"{name}_v2" if is_12 and name in RENAMED_IN_12 else name, None):
            ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(capsule), function)


def configure_tilelang(spec: object) -> None:
    """Gives the kernels the lines of the Python source."""
    os.environ.setdefault("TILELANG_EMIT_LINE_DIRECTIVES", "2")
