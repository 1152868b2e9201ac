"""The flags of `lanescope run`, as keyword arguments."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict


class Options(TypedDict, total=False):
    """Each is the flag of that name."""

    arch: Literal["sm_90", "sm_89", "sm_80"]
    fmad: bool
    checks: str | Sequence[str]
    deny: str | Sequence[str]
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


def flags(options: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"there is no option `{name}`; there are {', '.join(Options.__annotations__)}")
        if name == "fmad" and not isinstance(value, str | None):
            value = "on" if value else "off"
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, list | tuple):
            value = ",".join(value) or ("none" if name == "checks" else None)
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
    return words
