"""The kinds of values that registers hold, and the table of inputs that all programs read."""

import random
from functools import cache

import numpy as np
from forms import FLOATS, POOLS, hard_value
from numpy.typing import NDArray

INTEGERS = ("i16", "i32", "i64")
FLOATING = ("f16", "bf16", "f16x2", "bf16x2", "f32", "f64")
NUMBERS = INTEGERS + FLOATING
BITS = {kind: POOLS[kind] for kind in NUMBERS}
MAX_THREADS = 128
# The number of inputs of each kind. A register reads a window of them, one for each thread.
COLUMNS = 512


def encode(kind: str, exponent: int, fraction: int, negative: bool) -> int:
    exponent_bits, fraction_bits = FLOATS[kind]
    biased: int = exponent + 2 ** (exponent_bits - 1) - 1
    return (negative << exponent_bits | biased) << fraction_bits | fraction


def value(rng: random.Random, kind: str) -> int:
    """Hard values alone would soon leave only zeros, infinities and NaNs, so half are ordinary."""
    if kind.endswith("x2"):
        return value(rng, kind[:-2]) << 16 | value(rng, kind[:-2])
    if rng.random() < 0.5:
        return hard_value(rng, kind)
    if kind in FLOATS:
        return encode(kind, rng.randint(-3, 4), rng.getrandbits(FLOATS[kind][1]), rng.random() < 0.4)
    return rng.choice([rng.randint(-9, 40), rng.getrandbits(rng.randint(1, BITS[kind]))]) % (1 << BITS[kind])


def constant(rng: random.Random, kind: str) -> int:
    """A constant. It is often one such as 0, 1 or a power of two, for which a compiler has algebraic identities."""
    if rng.random() < 0.6:
        return value(rng, kind)
    if kind.endswith("x2"):
        return constant(rng, kind[:-2]) * 0x10001
    if kind in INTEGERS:
        return rng.choice([0, 1, -1, 2, 3, 8, 16, 255, 0xFFFF, 1 << rng.randrange(BITS[kind])]) % (1 << BITS[kind])
    negative = rng.random() < 0.3
    return rng.choice([negative << BITS[kind] - 1, *(encode(kind, k, 0, negative) for k in (0, 0, 1, -1, 3))])


def literal(kind: str, bits: int) -> str:
    return {"f32": f"0f{bits:08X}", "f64": f"0d{bits:016X}"}.get(kind, hex(bits))


@cache
def inputs() -> NDArray[np.uint64]:
    rng = random.Random(1)
    return np.array([[value(rng, kind) for _ in range(COLUMNS)] for kind in NUMBERS], np.uint64)


def input_offset(kind: str, window: int) -> int:
    return 8 * (COLUMNS * NUMBERS.index(kind) + window % (COLUMNS - MAX_THREADS))
