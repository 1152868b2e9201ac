"""Adapts Python's GPU libraries to `lanescope exec` as they are imported. A program that imports none pays nothing."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# For a module, the function of this package to call before it is executed, with its spec.
BEFORE = {
    "torch": "pytorch:load_device",
    "cutlass": "cute_dsl:configure",
    "tilelang": "bindings:configure_tilelang",
}
# For a module, the function to call with it once it has been executed.
AFTER = {
    "ctypes": "bindings:adapt_ctypes",
    "cuda.bindings.cyruntime": "bindings:adapt_runtime",
    "cutlass.base_dsl.dsl": "cute_dsl:adapt",
    "torch._C": "pytorch:add_cuda",
    "torch": "pytorch:finish",
    "torch._dynamo.trace_rules": "pytorch:adapt_dynamo",
    "torch._inductor.compile_fx": "pytorch:skip_graph_trees",
    "torch._inductor.runtime.benchmarking": "pytorch:adapt_inductor",
    "triton.backends.nvidia.driver": "triton_hooks:adapt_launcher",
    "triton.compiler.compiler": "triton_hooks:adapt_kernel",
    "triton.runtime.autotuner": "triton_hooks:adapt_autotuner",
    "triton.testing": "triton_hooks:adapt_benchmarks",
}


def _call(hook: str | None, argument: object) -> None:
    if hook:
        module, function = hook.split(":")
        getattr(importlib.import_module(f"{__name__}.{module}"), function)(argument)


class _Loader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, spec: ModuleSpec) -> None:
        self.spec, self.loader = spec, spec.loader

    def __getattr__(self, name: str) -> object:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self.loader
        module.__loader__ = self.spec.loader = self.loader
        _call(BEFORE.get(self.spec.name), self.spec)
        self.loader.exec_module(module)
        _call(AFTER.get(self.spec.name), module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in BEFORE and name not in AFTER:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in [name for name in AFTER if name in sys.modules]:
        _call(AFTER[name], sys.modules[name])
