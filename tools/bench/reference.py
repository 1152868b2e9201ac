"""What a reference costs beside a plain run, on one thread.

    reference.py LAUNCH.toml

The launch is one of attention without a mask, with the buffers Q, K, V and O. It needs the wheel and PyTorch.
"""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import lanescope


def attention(Q: Tensor, K: Tensor, V: Tensor, is_causal: bool = False, **_: Tensor) -> dict[str, Tensor]:
    inputs = (it.float()[None] for it in (Q, K, V))
    return {"O": torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=is_causal)[0]}


def seconds(
    launch: str, is_right: bool, checks: str, reference: Callable[..., dict[str, Tensor]] | None = None
) -> float:
    """The least processor time of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        report = lanescope.run(launch, threads=1, checks=checks, reference=reference)
        times.append(time.process_time() - start)
        assert report.ok == is_right, report
    return min(times)


def main(launch: str) -> None:
    torch.set_num_threads(1)
    for checks in ["none", "all"]:
        plain = seconds(launch, True, checks=checks)
        agreeing = seconds(launch, True, checks=checks, reference=attention)
        print(f"checks {checks}: {plain:.2f} s, and {agreeing / plain:.2f} times that with a reference that agrees")
    differing = seconds(launch, False, checks="all", reference=partial(attention, is_causal=True))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"with a causal one: {differing / plain:.2f} times, and a peak of {peak} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
