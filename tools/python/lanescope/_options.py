"""The flags of `lanescope run`, as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from ._native import Session


class Options(TypedDict, total=False):
    """Each is the flag of that name."""

    arch: Literal["sm_90", "sm_89", "sm_80"]
    fmad: bool
    checks: str | Sequence[str]
    deny: str | Sequence[str]
    allow: str | Sequence[str]
    sources: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
    timing: bool
    threads: int
    max_instructions: int
    max_ptx_size: int | str
    max_nesting: int
    max_registers: int
    max_stack_size: int | str
    max_buffer_memory: int | str
    json: str | os.PathLike[str]
    html: str | os.PathLike[str]
    trace: str | os.PathLike[str]
    out: str | os.PathLike[str]


def open_session(options: Mapping[str, object]) -> Session:
    keywords: list[tuple[str, str | None]] = []
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"there is no option `{name}`; there are {', '.join(Options.__annotations__)}")
        if name == "fmad" and not isinstance(value, str | None):
            value = "on" if value else "off"
        items = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
        for item in items or ["none"] * (name == "checks"):
            if item is not None and item is not False:
                keywords.append(
                    (name, None if item is True else str(os.fspath(item) if isinstance(item, os.PathLike) else item))
                )
    return Session(keywords)
