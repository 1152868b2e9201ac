"""Triton runs on its own CUDA driver. These hooks add the PTX, the names of arguments, and benchmarks of one call."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from . import server
from .launches import modelled_milliseconds, setting
from .server import Method, around


def adapt_launcher(module: Any) -> None:
    os.environ["TRITON_LIBCUDA_PATH"] = str(server.FOLDER)

    @around(module.CudaLauncher, "__init__")
    def remember_names(original: Method, launcher: Any, source: Any, metadata: Any) -> None:
        original(launcher, source, metadata)
        launcher.argument_names = [str(name) for name in source.signature]

    @around(module.CudaLauncher, "__call__")
    def launch(original: Method, launcher: Any, /, *args: Any) -> Any:
        names = launcher.argument_names
        with setting("arguments", list(zip(names, args[len(args) - len(names) :], strict=True))):
            return original(launcher, *args)


def adapt_kernel(module: Any) -> None:
    @around(module.CompiledKernel, "_init_handles")
    def keep_ptx(original: Method, kernel: Any) -> Any:
        """The cubin may come from Triton's cache, so that `ptxas` has not run under `exec`."""
        if kernel.module is None and "ptx" in kernel.asm:
            server.support.lanescopeKeepPtx(kernel.kernel, kernel.asm["ptx"].encode())
        return original(kernel)


def adapt_autotuner(module: Any) -> None:
    @around(module.Autotuner, "run")
    def run(original: Method, tuner: Any, /, *args: Any, **keywords: Any) -> Any:
        with setting("tuner", tuner):
            return original(tuner, *args, **keywords)

    @around(module.Autotuner, "_bench")
    def try_config(original: Method, tuner: Any, /, *args: Any, config: Any, **keywords: Any) -> Any:
        with setting("trial", config):
            return original(tuner, *args, config=config, **keywords)

    @around(module.Autotuner, "check_disk_cache")
    def skip_disk(original: Method, tuner: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
        """A real GPU would reuse modelled times, and its cached times would skip the checks."""
        benchmark()
        return False


def _do_bench(
    fn: Callable[[], object],
    *args: Any,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
    **others: Any,
) -> float | list[float]:
    time = modelled_milliseconds(fn)
    if quantiles is not None and len(quantiles) > 1:
        return [time] * len(quantiles)
    return [time] if quantiles is None and return_mode == "all" else time


def adapt_benchmarks(module: Any) -> None:
    module.do_bench = module.do_bench_cudagraph = _do_bench
