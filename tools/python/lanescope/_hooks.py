"""Wrappers around private methods of Triton. Outside `simulate()` they only call the original."""

import copy
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from triton.compiler.compiler import CompiledKernel
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner


class ThreadState(threading.local):
    # The compiled kernel whose launcher is being made.
    kernel: Any = None
    # The autotuner that is running, and the configuration that it is trying.
    tuner: Any = None
    trial_config: Any = None
    # The modelled milliseconds of each launch, while a benchmark runs.
    times: list[float] | None = None


state = ThreadState()


@contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        yield
    finally:
        setattr(state, name, before)


def active_driver() -> Any:
    """`driver.active` would look for a GPU."""
    return driver._active


def _around(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    def install(hook: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def method(*args: Any, **keywords: Any) -> Any:
            is_ours = getattr(active_driver(), "is_simulated", False)
            return hook(original, *args, **keywords) if is_ours else original(*args, **keywords)

        setattr(owner, name, method)

    return install


@_around(CompiledKernel, "_init_handles")
def _load(original: Callable[..., Any], kernel: Any, /) -> Any:
    with setting("kernel", kernel):
        return original(kernel)


_unload_from_gpu = getattr(CompiledKernel, "__del__", None)


def _unload(kernel: Any) -> None:
    """Newer releases ask the active driver to unload a kernel, which may be a GPU's by then. Our modules are names."""
    if not isinstance(getattr(kernel, "module", ""), str) and _unload_from_gpu:
        _unload_from_gpu(kernel)


CompiledKernel.__del__ = _unload


@_around(Autotuner, "run")
def _run(original: Callable[..., Any], tuner: Any, /, *args: Any, **keywords: Any) -> Any:
    with setting("tuner", tuner):
        return original(tuner, *args, **keywords)


@_around(Autotuner, "_bench")
def _try(original: Callable[..., Any], tuner: Any, /, *args: Any, config: Any, **keywords: Any) -> Any:
    """One launch gives the modelled time, whatever benchmark the autotuner was given."""
    tuner = copy.copy(tuner)
    tuner.do_bench = active_driver().get_benchmarker()
    with setting("trial_config", config):
        return original(tuner, *args, config=config, **keywords)


@_around(Autotuner, "check_disk_cache")
def _skip_disk(original: Callable[..., Any], tuner: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
    """Skips the disk cache: a real GPU would reuse modelled times, and its cached times would skip the checks."""
    benchmark()
    return False
