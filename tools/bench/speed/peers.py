"""What lanescope is compared with, each on one thread. They are imported late, since they take time and memory."""

import os
import runpy
import timeit
from collections.abc import Callable
from pathlib import Path

from launches import Launch

# The libraries read these when they are loaded.
os.environ |= dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "TRITON_INTERPRET"], "1")

# The constants with which the kernels' PTX was compiled.
CONSTANTS = {"matmul": {"BM": 64, "BN": 128, "BK": 32, "GROUP": 3}, "softmax": {"BLOCK": 1024}}


def sgemm(size: int) -> Callable[[], object]:
    import numpy as np

    a, b = np.random.default_rng(1).standard_normal((2, size, size), np.float32)
    return lambda: a @ b


def mmasim_rate() -> float:
    """MACs a second of an H100's f16 mma, at the best of some batch sizes."""
    import torch
    from mmasim.nv_ptx.sim import MMA

    def rate(outputs: int) -> float:
        a = torch.randn(outputs, 16).half()
        b = torch.randn(outputs, 16).half()
        c = torch.randn(outputs)
        return 16 * outputs / min(timeit.repeat(lambda: step(a, b, c), number=1, repeat=5))

    step = MMA("Hopper", "m16n8k16.f32.f16.f16.f32").arithmetic_op.dpa
    return max(rate(1 << power) for power in range(9, 17))


def interpreter(launch: Launch) -> Callable[[], object]:
    """The source of a launch's kernel, in Triton's interpreter."""
    import torch

    keys = launch.keys()
    source = runpy.run_path(str(Path(keys["ptx"]).with_suffix(".py")))
    [name] = CONSTANTS.keys() & source.keys()
    dtypes = {"f16": torch.float16, "f32": torch.float32}
    tensors = {
        name: torch.randn(buffer["shape"]).to(dtypes[buffer["dtype"]]) for name, buffer in keys["buffers"].items()
    }
    # The last two arguments are Triton's own scratch pointers.
    arguments = [tensors.get(argument, argument) for argument in keys["args"][:-2]]
    return lambda: source[name][tuple(keys["grid"])](*arguments, **CONSTANTS[name])
