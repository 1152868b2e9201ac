"""The calls to `lanescope exec`. `src/support.rs` has those that are not CUDA's."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

Method = Callable[..., Any]

# The folder of the libraries.
FOLDER = Path(__file__).parents[2]

support = ctypes.CDLL(str(FOLDER / "liblanescope_support.so"), ctypes.RTLD_GLOBAL)
support.lanescopeSetTest.restype = ctypes.c_char_p
runtime = ctypes.CDLL("libcudart.so.13")
runtime.cudaGetErrorString.restype = ctypes.c_char_p


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lanescope")


def call(name: str, *arguments: Any) -> None:
    """Makes a call of the runtime, with each integer as a whole word."""
    words = (ctypes.c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments)
    if code := getattr(runtime, name)(*words):
        runtime.cudaGetLastError()
        raise RuntimeError(f"CUDA error: {runtime.cudaGetErrorString(code).decode()}")


def ask(name: str, *arguments: Any) -> int:
    """Makes a call of the runtime whose first argument receives its result."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def refuse(message: str) -> NoReturn:
    """Ends the program with a message in the report, or within a test raises an error."""
    support.lanescopeRefuse(message.encode())
    raise RuntimeError(message)


def around(owner: Any, name: str) -> Callable[[Method], None]:
    """Replaces a method by the decorated function, which gets the original as its first argument."""

    def install(hook: Method) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **keywords: Any) -> Any:
            return hook(original, *args, **keywords)

        setattr(owner, name, method)

    return install
