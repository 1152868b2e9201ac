"""The GEMMs and flash attention, as `lanescope scenario` builds them.

A keyword is a setting, as in `gemm(m=512, tile=(64, 64, 32), b_major="k")`, or an option of `lanescope run`.
"""

from functools import partial
from typing import Any

from ._native import KEYWORDS
from ._options import open_session
from ._report import Report, report_of

__all__ = ["flash_attention", "gemm", "int4_gemm"]


def _text(value: object) -> str:
    if isinstance(value, tuple | list):
        return "x".join(map(str, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _run(kind: str, keywords: dict[str, Any]) -> Report:
    options = {name: value for name, value in keywords.items() if name in KEYWORDS}
    settings = {name.replace("_", "-"): _text(value) for name, value in keywords.items() if name not in options}
    run = partial(open_session(options).run_scenario, kind, list(settings.items()))
    return report_of(run(None), run)


def gemm(**keywords: Any) -> Report:
    """C = A·B, with a pipeline of `cp.async` stages, or with `form="hopper"` of tensor copies and `wgmma`."""
    return _run("gemm", keywords)


def int4_gemm(**keywords: Any) -> Report:
    """C = A·Wᵀ, for int4 weights with group scales."""
    return _run("int4_gemm", keywords)


def flash_attention(**keywords: Any) -> Report:
    """Flash attention, forward."""
    return _run("flash_attention", keywords)
