"""Launches on the caller's arrays, and launch files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ._live import live_views
from ._memory import Mappings, Memory, View
from ._native import Error, Reference, Session
from ._options import OptionValue, open_session
from ._replay import Snapshot
from ._report import Outcome, Report, report_of
from ._tensor_map import MappedView, TensorMap

Extents = int | Sequence[int]
# A reference takes a launch's arguments by their names, and returns the expected outputs by theirs.
ReferenceFunction = Callable[..., Mapping[str, Any]]
# One reference for all kernels, or one for each of some kernels' names.
References = ReferenceFunction | Mapping[str, ReferenceFunction] | None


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
    allocations: Mappings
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


@contextmanager
def _answering(
    function: ReferenceFunction | None, arguments: Mapping[str, Any]
) -> Iterator[Callable[[str], str] | None]:
    """What answers the simulator's questions about a reference. An error shows what the function has raised."""
    if function is not None and not callable(function):
        raise TypeError(f"`reference` is a {type(function).__name__}: expected a function")
    reference = None if function is None else Reference(function, arguments)
    try:
        yield reference.answer if reference else None
    except Error as error:
        if reference and reference.error and not reference.results:
            raise error from reference.error
        raise


def _why(
    session: Session, job: Job, arguments: Arguments, fmad: bool | None, before: Snapshot, element: str
) -> Outcome:
    with before.restored() as (mappings, current):
        data, text = session.why(job, replace(arguments, allocations=mappings), fmad, element)
    note = f"note: these were not copied before the launch, and were read as they are now: {', '.join(current)}\n"
    return data, text + note * bool(current)


def launch_job(
    session: Session,
    job: Job,
    arguments: Iterable[tuple[str, Any]],
    triton: TritonSettings | None = None,
    reference: ReferenceFunction | None = None,
    named: Mapping[str, Any] | None = None,
) -> Report:
    """Runs a job on the values of its PTX parameters. `named` has the arguments as the reference takes them."""
    values = [_value(name, value) for name, value in arguments]
    unwrapped = [value.view if isinstance(value, MappedView) else value for value in values]
    views = [value for value in unwrapped if isinstance(value, View)]
    has_host_addresses = False
    while True:
        memory = Memory(views)
        given = [_placed(value, memory) for value in values]
        placed = Arguments(memory.mappings(), memory.arrays(), given, has_host_addresses)
        with memory.claimed(), _answering(reference, named or {}) as answer:
            before = Snapshot(memory, has_host_addresses)
            outcome = session.launch(job, placed, triton, answer)
        if outcome:
            return report_of(outcome, partial(_why, session, job, placed, triton.fmad if triton else None, before))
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
    reference: ReferenceFunction | None = None,
    **options: OptionValue,
) -> Report:
    """Runs a kernel on NumPy arrays or CPU tensors, which it changes in place.

    `code` is PTX, or the path of a `.ptx` file, or of a `.cu` file that nvcc compiles with `flags`. If `args` is a
    mapping, in the order of the parameters, findings use its names. `reference` takes the arguments by those names, and
    returns what the outputs should be. The rest is as in a launch file.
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
    named = args if isinstance(args, Mapping) else {f"arg{index}": value for index, value in enumerate(args)}
    plain = {name: value.array if isinstance(value, TensorMap) else value for name, value in named.items()}
    return launch_job(open_session(options), job, named.items(), None, reference, plain)


def run(
    launch_file: str | os.PathLike[str], *, reference: ReferenceFunction | None = None, **options: OptionValue
) -> Report:
    """Runs a launch file, as `lanescope run` does. `reference` takes its buffers, and returns what some should be."""
    session = open_session(options)
    with _answering(reference, {}) as answer:
        outcome = session.run_file(os.fspath(launch_file), answer, None)
    return report_of(outcome, partial(session.run_file, os.path.abspath(launch_file), None))
