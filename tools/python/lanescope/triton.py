"""Runs unchanged Triton kernels on CPU tensors, in the simulator."""

from collections.abc import Iterator
from contextlib import contextmanager

from ._launch import References
from ._options import OptionValue
from ._report import Report

__all__ = ["simulate"]


@contextmanager
def simulate(target: int | None = None, *, reference: References = None, **options: OptionValue) -> Iterator[list[Report]]:
    """Within it, `kernel[grid](...)` is compiled by Triton for `sm_{target}` and simulated.

    `target` and the option `arch`, which decides the arithmetic, each follow the other. Both default to sm_90.

    `reference` takes a launch's arguments by their names, and returns what its outputs should be. For several kernels it
    is a dictionary of such functions, by the kernels' names.

    It yields a list, to which each launch adds its report. A configuration that an autotuner only tries adds one if it
    has an error. The simulation applies to all threads, since Triton has one driver for them all.
    """
    from ._driver import Driver

    with Driver(target, reference, options).installed() as runs:
        yield runs
