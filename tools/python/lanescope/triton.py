"""Runs unchanged Triton kernels on CPU tensors, in the simulator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ._options import Options
from ._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["simulate"]


@contextmanager
def simulate(target: int = 89, **options: "Unpack[Options]") -> Iterator[list[Report]]:
    """Within it, `kernel[grid](...)` is compiled by Triton for `sm_{target}` and simulated.

    It gives a list, to which each launch adds its report, and each configuration that an autotuner tries and that
    has an error. Triton has one driver for all threads, and so has this.
    """
    from ._driver import Driver

    with Driver(target, options).installed() as runs:
        yield runs
