"""Prints the median seconds of a repeated launch from Python, with all checks, for some small Triton kernels."""

import json
import statistics
import timeit

import torch
import triton
import triton.language as tl

import lanescope.triton

LAUNCHES = 300


@triton.jit  # type: ignore[untyped-decorator]
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit  # type: ignore[untyped-decorator]
def softmax(x: tl.tensor, out: tl.tensor, columns: int, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, column < columns, float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), column < columns)


@triton.jit  # type: ignore[untyped-decorator]
def product(a: tl.tensor, b: tl.tensor, out: tl.tensor, SIZE: tl.constexpr) -> None:
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at)))


def main() -> None:
    x, y, out = (torch.randn(1024) for _ in range(3))
    a, b = x.half(), y.half()
    launches = {
        "a sum of 1,000 elements": lambda: add[(4,)](x, y, out, 1000, 256),
        "a softmax of 4×100": lambda: softmax[(4,)](x, out, 100, 128),
        "a product of 32×32×32": lambda: product[(1,)](a, b, out, 32),
    }
    with lanescope.triton.simulate():
        times = {name: timeit.repeat(launch, number=1, repeat=LAUNCHES)[1:] for name, launch in launches.items()}
    print(json.dumps({name: statistics.median(each) for name, each in times.items()}))


if __name__ == "__main__":
    main()
