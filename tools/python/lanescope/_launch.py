"""Launches on the caller's arrays, and launch files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._live import live_views
from ._memory import Memory, View
from ._native import Error, Session
from ._options import OptionValue, open_session
from ._report import Report, report_of
from ._tensor_map import MappedView, TensorMap

Extents = int | Sequence[int]


@dataclass(frozen=True)
class Job:
    """The parts of a launch that do not depend on its arguments."""

    path: str
    # The PTX, unless it is to be read from the path.
    text: str | None
    kernel: str | None
    grid: list[int]
    block: list[int]
    shared: int
    cluster: list[int] | None = None
    registers: int | None = None
    cooperative: bool | None = None
    intents: Sequence[str] = ()
    flags: Sequence[str] = ()
    # Whether this process has made the PTX, so that the sources that it names may be quoted wherever they are.
    is_compiled_here: bool = False


@dataclass(frozen=True)
class TritonSettings:
    """The settings that a launch from Triton adds to the session's options."""

    fmad: bool
    is_timed: bool
    # Whether an autotuner is only trying this configuration, so that the kernel's writes are dropped.
    is_trial: bool
    configuration: str | None


@dataclass(frozen=True)
class Arguments:
    allocations: list[tuple[str, int, int, bool]]
    views: list[tuple[Any, ...]]
    # A pair is an address: the index of an allocation, and an offset in it. A tensor map adds its name and keys.
    values: list[tuple[int, int] | tuple[int, int, str, str] | int | float | bytes]
    has_host_addresses: bool


def _extents(what: str, given: Extents) -> list[int]:
    extents = [int(extent) for extent in (given if isinstance(given, Sequence) else [given])]
    if not 1 <= len(extents) <= 3 or not all(0 <= extent < 1 << 32 for extent in extents):
        raise Error(f"the {what} is {given}: expected one to three positive whole numbers")
    return [*extents, 1, 1][:3]


def _count(what: str, given: int) -> int:
    if not 0 <= given < 1 << 32:
        raise Error(f"`{what}` is {given}: expected a whole number that is not negative")
    return int(given)


def _value(name: str, value: Any) -> View | MappedView | int | float | bytes:
    if isinstance(value, TensorMap):
        return MappedView.of(name, value)
    if view := View.of(name, value):
        return view
    if isinstance(value, float):
        return value
    if value is None or hasattr(value, "__index__"):
        integer = int(value or 0)
        if integer.bit_length() > 127:
            raise Error(f"`{name}` is {integer}, which fits no parameter")
        return integer
    if hasattr(value, "data_ptr"):
        return int(value.data_ptr())
    try:
        return bytes(value.tobytes() if hasattr(value, "tobytes") else memoryview(value))
    except TypeError:
        raise Error(f"`{name}` is a {type(value).__name__}: expected an array, a tensor, a number or bytes") from None


def _placed(value: View | MappedView | int | float | bytes, memory: Memory) -> Any:
    if isinstance(value, MappedView):
        return (*memory.places[value.view], value.view.name, value.keys)
    return memory.places[value] if isinstance(value, View) else value


def launch_job(
    session: Session, job: Job, arguments: Iterable[tuple[str, Any]], triton: TritonSettings | None = None
) -> Report:
    values = [_value(name, value) for name, value in arguments]
    unwrapped = [value.view if isinstance(value, MappedView) else value for value in values]
    views = [value for value in unwrapped if isinstance(value, View)]
    has_host_addresses = False
    while True:
        memory = Memory(views)
        given = [_placed(value, memory) for value in values]
        with memory.claimed():
            outcome = session.launch(
                job, Arguments(memory.mappings(), memory.arrays(), given, has_host_addresses), triton
            )
        if outcome:
            return report_of(outcome)
        # The kernel has followed a pointer that was no argument, so it runs again with all that it could point to.
        owners = {id(view.owner) for view in views}
        views += [view for view in live_views() if id(view.owner) not in owners]
        has_host_addresses = True


def launch(
    code: str | os.PathLike[str],
    grid: Extents,
    block: Extents,
    args: Sequence[Any] | Mapping[str, Any] = (),
    *,
    kernel: str | None = None,
    cluster: Extents | None = None,
    shared: int = 0,
    registers: int | None = None,
    cooperative: bool | None = None,
    intent: str | Sequence[str] = (),
    flags: Sequence[str] = (),
    **options: OptionValue,
) -> Report:
    """Runs a kernel on NumPy arrays or CPU tensors, which it changes in place.

    `code` is PTX, or the path of a `.ptx` file, or of a `.cu` file that nvcc compiles with `flags`. If `args` is a
    mapping, in the order of the parameters, findings use its names. The rest is as in a launch file.
    """
    text = code if isinstance(code, str) and re.search(r"\.version\s", code) else None
    job = Job(
        path="kernel.ptx" if text else os.fspath(code),
        text=text,
        kernel=kernel,
        grid=_extents("grid", grid),
        block=_extents("block", block),
        cluster=None if cluster is None else _extents("cluster", cluster),
        shared=_count("shared", shared),
        registers=None if registers is None else _count("registers", registers),
        cooperative=cooperative,
        intents=[intent] if isinstance(intent, str) else list(intent),
        flags=list(flags),
    )
    named = args.items() if isinstance(args, Mapping) else ((f"arg{index}", value) for index, value in enumerate(args))
    return launch_job(open_session(options), job, named)


def run(launch_file: str | os.PathLike[str], **options: OptionValue) -> Report:
    """Runs a launch file, as `lanescope run` does."""
    return report_of(open_session(options).run_file(os.fspath(launch_file)))
