"""Launches on the caller's arrays, and launch files."""

import os
import re
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._memory import Memory, View
from ._native import Error
from ._options import Options
from ._report import Report, simulate

if TYPE_CHECKING:
    from typing_extensions import Unpack

Extents = int | Sequence[int]


def _extents(what: str, given: Extents) -> list[int]:
    extents = [int(extent) for extent in (given if isinstance(given, Sequence) else [given])]
    if not 1 <= len(extents) <= 3 or not all(0 <= extent < 1 << 32 for extent in extents):
        raise Error(f"the {what} is {given}: expected one to three positive whole numbers")
    return [*extents, 1, 1][:3]


def _scalar(name: str, value: Any) -> dict[str, Any]:
    if value is None or isinstance(value, int):
        return {"integer": int(value or 0)}
    if isinstance(value, float):
        return {"float": int.from_bytes(struct.pack("<d", value), "little")}
    if hasattr(value, "__index__"):
        return {"integer": value.__index__()}
    try:
        return {"bytes": list(value.tobytes() if hasattr(value, "tobytes") else memoryview(value).tobytes())}
    except TypeError:
        raise Error(f"`{name}` is a {type(value).__name__}: expected an array, a tensor, a number or bytes") from None


def launch_described(
    description: dict[str, Any], arguments: Mapping[str, Any], options: Options, keeps_writes: bool = True
) -> Report:
    """The description has all of the job that does not follow from the arguments."""
    views = {name: view for name, value in arguments.items() if (view := View.of(name, value))}
    memory = Memory(views.values())
    given = [{"address": memory.place(views[n])} if n in views else _scalar(n, value) for n, value in arguments.items()]
    report, after = simulate({"launch": description | memory.describe() | {"arguments": given}}, options, memory.before)
    if keeps_writes:
        memory.update(after)
    return report


def launch(
    code: str | os.PathLike[str],
    grid: Extents,
    block: Extents,
    args: Sequence[Any] | Mapping[str, Any] = (),
    *,
    kernel: str | None = None,
    shared: int = 0,
    registers: int | None = None,
    intent: str | Sequence[str] = (),
    flags: Sequence[str] = (),
    **options: "Unpack[Options]",
) -> Report:
    """Runs a kernel on NumPy arrays or CPU tensors, which it changes in place.

    `code` is PTX, or the path of a `.ptx` file, or of a `.cu` file that nvcc compiles with `flags`. If `args` is a
    mapping, in the order of the parameters, findings use its names. The rest is as in a launch file.
    """
    is_text = isinstance(code, str) and re.search(r"\.version\s", code)
    source = {"text": {"path": "kernel.ptx", "text": code}}
    description = {
        "code": source if is_text else {"file": {"path": os.fspath(code), "flags": list(flags)}},
        "grid": _extents("grid", grid),
        "block": _extents("block", block),
        "intents": [intent] if isinstance(intent, str) else list(intent),
        **{"kernel": kernel, "shared": int(shared), "registers": registers},
    }
    named = args if isinstance(args, Mapping) else {f"arg{index}": value for index, value in enumerate(args)}
    return launch_described(description, named, options)


def run(launch_file: str | os.PathLike[str], **options: "Unpack[Options]") -> Report:
    """As `lanescope run`."""
    return simulate({"file": os.fspath(launch_file)}, options, [])[0]
