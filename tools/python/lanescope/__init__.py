"""Runs GPU kernels on a CPU, bit for bit as an H100 does, and reports their faults at their source lines."""

from . import _native
from . import layout as layout
from . import scenarios as scenarios
from . import triton as triton
from ._launch import launch, run
from ._native import Error
from ._options import Options
from ._report import Account, Finding, Location, Report
from ._tensor_map import TensorMap

__all__ = ["Account", "Error", "Finding", "Location", "Options", "Report", "TensorMap", "launch", "run"]
__version__ = _native.VERSION
