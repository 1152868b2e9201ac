"""Gives a CPU build of PyTorch a "cuda" device. All that depends on PyTorch's unstable interfaces is in this folder.

The C++ files are the device: its memory, its streams, and operators that run on the CPU. `build.py` compiles them once
for each installation of PyTorch, and `cuda.py` is what a CUDA build has in `torch._C`.
"""

from __future__ import annotations

import ctypes
import os
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from .. import launches, server
from . import build

# The device's library, or why there is none.
_device: ctypes.CDLL | str = "PyTorch is not imported"


def load_device(spec: ModuleSpec) -> None:
    """PyTorch asks for its devices once, while it is imported, so ours has to be loaded before."""
    global _device
    try:
        _device = build.load(Path(spec.origin or "").parent)
    except build.Unsupported as error:
        _device = str(error)
    # This launcher is part of a CUDA build, and Inductor's choices here must not reach a real GPU's cache.
    os.environ["TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER"] = "0"
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(server.cache_folder() / "inductor"))


def add_cuda(core: Any) -> None:
    if not isinstance(_device, str):
        from . import cuda

        cuda.add_to(core, _device)


def finish(torch: Any) -> None:
    if isinstance(_device, str):
        message = f"PyTorch cannot use the simulator: {_device}"
        torch.cuda.is_available = torch.cuda._lazy_init = lambda: server.refuse(message)
        return

    def empty_strided(shape: Any, strides: Any, dtype: Any) -> Any:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")

    def new_storage(kind: type, /, *args: Any, **keywords: Any) -> Any:
        if torch.device(keywords.get("device") or "cpu").type != "cuda":
            return torch._C.StorageBase.__new__(kind, *args, **keywords)
        make = torch.tensor if args and not isinstance(args[0], int) else torch.empty
        return make(args[0] if args else 0, dtype=torch.uint8, device=keywords["device"]).untyped_storage()

    # These two take "cuda" only in a CUDA build.
    torch.UntypedStorage.__new__ = new_storage
    torch._C._dynamo.guards._empty_strided_cuda = empty_strided
    launches.start_describing()


def adapt_dynamo(rules: Any) -> None:
    """Keeps Dynamo from compiling this package's functions."""
    rules.SKIP_DIRS.append(str(Path(launches.__file__).parent))
    rules._recompile_re()


def skip_graph_trees(compiler: Any) -> None:
    """`mode="reduce-overhead"` needs the insides of the caching allocator, and changes no result."""
    compiler.cudagraphify = lambda model, *args, **others: model


def adapt_inductor(module: Any) -> None:
    def benchmark(benchmarker: object, function: Any, *args: Any, return_mode: str = "", **others: Any) -> Any:
        time = launches.modelled_milliseconds(function)
        return [time] if return_mode == "all" else time

    for kind in vars(module).values():
        if isinstance(kind, type) and issubclass(kind, module.Benchmarker):
            kind.benchmark_gpu = benchmark  # type: ignore[attr-defined]
