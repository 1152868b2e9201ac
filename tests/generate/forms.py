"""Every form of the scalar and atomic instructions that `ptxas` accepts, on hard inputs.

    forms.py FOLDER [BLOCKS]

Each family is a case with one form to a line. `out[form, thread]` is its result.
"""

import itertools
import random
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cases import accepted, write_case

# The exponent bits and the fraction bits of each type.
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
INTEGERS = "u16|s16|u32|s32|u64|s64"
ALL_FLOATS = "f16|f16x2|bf16|bf16x2|f32|f64"
ROUNDINGS = "|rn|rz|rm|rp"
ORDERS = "eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan"
# Each pool of inputs, and the width of its registers. `n` is for shift counts and positions.
POOLS = {
    "i16": 16,
    "i32": 32,
    "i64": 64,
    "n": 32,
    "f16": 16,
    "bf16": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "f32": 32,
    "f64": 64,
}
OPERANDS = "abcd"


def hard_float(rng: random.Random, name: str) -> int:
    exponent_bits, fraction_bits = FLOATS[name]
    bias = 2 ** (exponent_bits - 1) - 1
    top = 2**exponent_bits - 1
    # Exponents around that of 1.0, and at the limits of this format and of the narrower types.
    edges = [0, 0, 0, 0, 0, 7, 8, 15, 16, 31, 32, 63, 64, 127, -6, -9, -14, -24, -126, -133, -149, -bias // 2, -bias]
    exponent = rng.choice([0, top, rng.randint(0, top), *[bias + rng.choice(edges) + rng.randint(-1, 1)] * 7])
    coarse = rng.getrandbits(fraction_bits) >> (shift := rng.randint(0, fraction_bits)) << shift
    fraction = rng.choice([0, -1, coarse, coarse, coarse + rng.choice([-1, 1]), rng.getrandbits(fraction_bits)])
    signed = rng.getrandbits(1) << exponent_bits | min(max(exponent, 0), top)
    return signed << fraction_bits | fraction % (1 << fraction_bits)


def hard_value(rng: random.Random, pool: str) -> int:
    bits = POOLS[pool]
    if pool in FLOATS:
        return hard_float(rng, pool)
    if pool.endswith("x2"):
        return hard_float(rng, pool[:-2]) << 16 | hard_float(rng, pool[:-2])
    if pool == "n":
        return rng.choice([rng.randint(0, 32), rng.randint(0, 70), rng.randint(0, 300), 2**32 - rng.randint(1, 9)])
    power = (1 << rng.choice([0, 7, 8, 15, 16, 24, 31, 32, 63, rng.randrange(bits)])) + rng.randint(-1, 1)
    return rng.choice([power, -power, rng.getrandbits(bits), rng.getrandbits(bits)]) % (1 << bits)


def width(kind: str) -> int:
    if kind in POOLS or kind == "pred":
        return POOLS.get(kind, 1)
    digits = int("".join(c for c in kind.removesuffix("x2") if c.isdigit()))
    return 16 if kind.startswith("e") else max(16, digits * (2 if kind.endswith("x2") else 1))


def register(kind: str, operand: int) -> str:
    if kind == "pred":
        return f"%p{OPERANDS[operand]}"
    return f"%{kind if kind in POOLS else f'i{width(kind)}'}_{OPERANDS[operand]}"


def names(*parts: str) -> Iterator[list[str]]:
    """Every choice of one `|`-separated word from each part."""
    return (list(words) for words in itertools.product(*(part.split("|") for part in parts)))


def dotted(words: list[str]) -> str:
    return ".".join(word for word in words if word)


def form(words: list[str], result: str, *operands: str) -> str:
    sources = ", ".join(register(kind, i) for i, kind in enumerate(operands))
    return with_store(f"{dotted(words)} %r{width(result)}, {sources};", width(result))


def with_store(code: str, bits: int) -> str:
    if bits == 1:
        return with_store(f"{code} selp.b32 %r32, 1, 0, %r1;", 32)
    return f"{code} st.global.b{bits} [%out+OFFSET], %r{bits};"


def integer_forms() -> Iterator[str]:
    for words in names("add|sub|min|max|div|rem", "|sat|relu", INTEGERS + "|u16x2|s16x2"):
        yield form(words, words[-1], words[-1], words[-1])
    for words in names("mul|mad|mul24|mad24", "lo|hi|wide", "|sat", INTEGERS):
        result = f"b{min(64, width(words[-1]) * (2 if words[1] == 'wide' else 1))}"
        # Next to a wrapping `mad.hi` with the same factors, `ptxas` 13.0 loses the saturation of `mad.hi.sat`.
        factors = ["f32", "f16x2"] if words[2] else [words[-1]] * 2
        yield form(words, result, *factors, *[result] * ("mad" in words[0]))
    for words in names("and|or|xor", "pred|b16|b32|b64"):
        yield form(words, words[1], words[1], words[1])
    for words in names("not|cnot|brev|neg|abs", "pred|b16|b32|b64|s16|s32|s64"):
        yield form(words, words[1], words[1])
    for words in names("popc|clz|bfind|bfind.shiftamt", "b32|b64|" + INTEGERS):
        yield form(words, "u32", words[1])
    for words in names("shl|shr|szext.clamp|szext.wrap", "b16|b32|b64|" + INTEGERS):
        yield form(words, words[1], words[1], "n")
    for words in names("bfe", INTEGERS):
        yield form(words, words[1], words[1], "n", "n")
    for words in names("bfi", "b32|b64"):
        yield form(words, words[1], words[1], words[1], "n", "n")
    for words in names("bmsk", "clamp|wrap", "b32"):
        yield form(words, "b32", "n", "n")
    for words in names("shf", "l|r", "clamp|wrap", "b32"):
        yield form(words, "b32", "b32", "b32", "n")
    yield with_store("and.b32 %t, %n_b, 31; rem.s32 %r32, %i32_c, 6; fns.b32 %r32, %i32_a, %t, %r32;", 32)
    for (combine,) in names("and|or"):
        yield with_store(f"lop3.{combine}.b32 _|%r1, %i32_a, %i32_b, %n_c, 0x80, %pa;", 1)
    for first, second, kind in names(
        "add.cc|sub.cc|mad.lo.cc|mad.hi.cc", "addc|subc|madc.lo|madc.hi", "u32|s32|u64|s64"
    ):
        bits, a, b, c, d = width(kind), *(register(kind, i) for i in range(4))
        start = f"{first}.{kind} %r{bits}, {a}, {b}{f', {c}' * ('mad' in first)};"
        middle = f"{second}.cc.{kind} %r{bits}, {c}, {d}{f', %r{bits}' * ('mad' in second)};"
        yield with_store(f"{start} {middle} addc.{kind} %r{bits}, %r{bits}, %r{bits};", bits)


def float_forms() -> Iterator[str]:
    for words in names("add|sub|mul|div", ROUNDINGS + "|approx|full", "|ftz", "|sat", ALL_FLOATS):
        yield form(words, words[-1], words[-1], words[-1])
    for words in names("fma|mad", ROUNDINGS, "|ftz", "|sat|relu", ALL_FLOATS):
        # On bf16, `ptxas` takes roundings that the manual does not have, and its code for them is wrong.
        if words[1] == "rn" or "bf16" not in words[-1]:
            yield form(words, words[-1], words[-1], words[-1], words[-1])
    for words in names("neg|abs|rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh", ROUNDINGS + "|approx", "|ftz", ALL_FLOATS):
        yield form(words, words[-1], words[-1])
    for words in names("min|max|copysign", "|ftz", "|NaN", "|xorsign.abs", ALL_FLOATS):
        yield form(words, words[-1], words[-1], words[-1])


def compare_forms() -> Iterator[str]:
    types = f"b16|b32|b64|{INTEGERS}|{ALL_FLOATS}"
    for words in names("setp", ORDERS, "|ftz", types):
        pair = "%r1" if words[-1] in ("f16", "bf16") else "%q|%r1"
        yield with_store(f"{dotted(words)} {pair}, {register(words[-1], 0)}, {register(words[-1], 1)};", 1)
    for words in names("setp", "lt", "and|or|xor", "s32|f32|f16x2"):
        yield with_store(f"{dotted(words)} %q|%r1, {register(words[-1], 0)}, {register(words[-1], 1)}, !%pc;", 1)
    for words in names("set", "le", "|ftz", "u16|s16|u32|s32|f32|f16|bf16|f16x2|bf16x2", types):
        yield form(words, words[-2], words[-1], words[-1])
    for words in names("set", "gt", "and|xor", "u32|f32", "s32|f64|f16x2"):
        yield form(words, words[-2], words[-1], words[-1], "pred")
    for words in names("slct", "|ftz", "b16|u32|f32|f64", "s32|f32"):
        yield form(words, words[-2], words[-2], words[-2], words[-1])
    for words in names("testp", "finite|infinite|number|notanumber|normal|subnormal", "f32|f64"):
        yield form(words, "pred", words[-1])


def convert_forms() -> Iterator[str]:
    types = f"u8|s8|{INTEGERS}|{ALL_FLOATS}|tf32|e4m3x2|e5m2x2"
    for words in names("cvt", ROUNDINGS + "|rna|rni|rzi|rmi|rpi", "|ftz", "|sat|relu", "|satfinite", types, types):
        to, source = words[-2:]
        yield form(words, to, *[source] * (2 if to.endswith("x2") and source == "f32" else 1))
    for words in names("cvt", "|sat", "u8|s8|u16|s16|u32|s32", "s8|u16|s32"):
        yield with_store(f"{dotted(words)} %r64, %i64_a;", 64)
    for words in names("cvt.pack.sat", "u8|s8|u4|s4|u2|s2", "s32.b32"):
        yield form(words, "b32", "n", "s32", "b32")


def video_forms() -> Iterator[str]:
    selections = {"4": [("", "", ""), (".b31", ".b7205", ".b0163")], "2": [("", "", ""), (".h1", ".h30", ".h12")]}
    selections[""] = [("", "", ""), ("", ".b2", ".h1")]
    signs = "u32.u32.u32|s32.s32.s32|u32.s32.u32|s32.u32.s32"
    for parts, choices in selections.items():
        arithmetic = names(
            "|".join(f"v{op}{parts}" for op in ("add", "sub", "avrg", "absdiff", "min", "max")),
            signs,
            "|sat" * bool(parts),
        )
        comparisons = names(f"vset{parts}", "u32.u32|s32.u32", "eq|lt|ge")
        for words, then, (d, a, b) in itertools.product([*arithmetic, *comparisons], ["", "add"], choices):
            c = ", %i32_c" if parts or then else ""
            yield with_store(f"{dotted([*words, then])} %r32{d}, %i32_a{a}, %i32_b{b}{c};", 32)


def atomic_forms() -> Iterator[str]:
    operations = "add|add.noftz|min|max|and|or|xor|inc|dec|exch|cas"
    for words in names("atom|red", "global|shared|", operations, f"b16|b32|b64|{INTEGERS}|{ALL_FLOATS}"):
        bits = width(words[-1])
        a = register(words[-1], 0)
        b = register(words[-1], 1)
        space, cell = (".shared", "[%cell]") if words[1] == "shared" else (".global", "[%out+OFFSET]")
        # The compared value equals the cell in some lanes, so that `cas` both succeeds and fails.
        operands = f"%r{bits}, {register(words[-1], 2)}" if words[2] == "cas" else b
        start = f"st.volatile{space}.b{bits} {cell}, {a}; selp.b{bits} %r{bits}, {a}, {b}, %pa;"
        update = f"{dotted(words)} {f'%r{bits}, ' * (words[0] == 'atom')}{cell}, {operands};"
        yield with_store(f"{start} {update} ld.volatile{space}.b{bits} %r{bits}, {cell};", bits)
    for words in names("red.global", "add|add.noftz|min.noftz|max.noftz", "v2", "f32|f16|bf16|f16x2|bf16x2"):
        a, b, c, d = (register(words[-1], i) for i in range(4))
        store = f"st.global.v2.b{width(words[-1])} [%out+OFFSET], {{{a}, {b}}};"
        yield f"{store} {dotted(words)} [%out+OFFSET], {{{c}, {d}}};"


def prologue(threads: int) -> str:
    lines = [
        ".visible .entry forms(.param .u64 inputs, .param .u64 out)\n{",
        ".shared .align 8 .b8 cells[256];",
        ".reg .pred %r1, %q, %pa, %pb, %pc; .reg .b16 %r16; .reg .b32 %r32, %t, %cell; .reg .b64 %r64, %in, %out;",
        "mov.u32 %t, %tid.x; mov.u32 %cell, cells; mad.lo.u32 %cell, %t, 8, %cell;",
        "mov.u32 %r32, %ctaid.x; mad.lo.u32 %t, %r32, 32, %t;",
        "ld.param.u64 %in, [inputs]; mad.wide.u32 %in, %t, 8, %in;",
        "ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 8, %out;",
    ]
    for index, (pool, operand) in enumerate(itertools.product(POOLS, OPERANDS)):
        name = f"%{pool}_{operand}"
        bits = POOLS[pool]
        lines.append(f".reg .b{bits} {name}; ld.global.b{bits} {name}, [%in+{8 * threads * index}];")
    lines += [f"setp.lt.s32 %p{operand}, %i32_{operand}, 0;" for operand in "abc"]
    return "\n".join(lines) + "\n"


def main() -> None:
    folder = Path(sys.argv[1])
    blocks = int(sys.argv[2]) if len(sys.argv) > 2 else 2
    rng = random.Random(1)
    threads = 32 * blocks
    inputs = np.array(
        [[[hard_value(rng, pool) for _ in range(threads)] for _ in OPERANDS] for pool in POOLS], np.uint64
    )
    for family in (integer_forms, float_forms, compare_forms, convert_forms, video_forms, atomic_forms):
        lines = accepted(prologue(threads), [line.replace("OFFSET", "0x0") for line in family()])
        body = "".join(line.replace("+0x0]", f"+{8 * threads * index}]") + "\n" for index, line in enumerate(lines))
        name = family.__name__.removesuffix("_forms")
        about = f"{len(lines)} {name} forms, one to a line"
        ptx = f"{prologue(threads)}{body}}}\n"
        write_case(folder / name, about, ptx, (blocks, 32), {"inputs": inputs}, ("u64", [len(lines), threads]))


if __name__ == "__main__":
    main()
