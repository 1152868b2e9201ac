"""The forms of the per-lane instructions, in families that are drawn with a weight each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from cases import accepted
from forms import ALL_FLOATS, INTEGERS, ORDERS, ROUNDINGS, dotted, names, width

from .values import BITS, FLOATING


@dataclass(frozen=True)
class Form:
    """An operand is a kind of value, with or without a role that limits it, as in `divisor i16` or `count i32`."""

    opcode: str
    result: str
    operands: tuple[str, ...]
    suffix: str = ""

    @property
    def shows_nan(self) -> bool:
        """Whether the sign or the payload of a NaN operand can reach the result."""
        parts = self.opcode.split(".")
        narrows = parts[0] == "cvt" and parts[-1] == "f64" and self.result in FLOATING
        return narrows or bool({"copysign", "xorsign", "tf32"} & {*parts})

    def line(self, result: str, operands: list[str]) -> str:
        return f"{self.opcode} {result}, {', '.join(operands)}{self.suffix};"


def kind(name: str) -> str:
    return name if name in (*FLOATING, "pred") or " " in name else f"i{width(name)}"


def form(words: list[str], result: str, *operands: str, suffix: str = "") -> Form:
    return Form(dotted(words), kind(result), tuple(map(kind, operands)), suffix)


def integer() -> Iterator[Form]:
    for w in names("add|sub|min|max", "|sat|relu", INTEGERS + "|u16x2|s16x2"):
        yield form(w, w[-1], w[-1], w[-1])
    for w in names("mul|mad|mul24|mad24", "lo|hi|wide", "|sat", INTEGERS):
        result = f"b{min(64, width(w[-1]) * (2 if w[1] == 'wide' else 1))}"
        yield form(w, result, w[-1], w[-1], *[result] * ("mad" in w[0]))
    for w in names("div|rem", INTEGERS):
        yield form(w, w[1], w[1], f"divisor {kind(w[1])}")
    for w in names("neg|abs", INTEGERS):
        yield form(w, w[1], "negatable i16" if w[1] == "s16" else w[1])
    for w in names("sad", INTEGERS):
        yield form(w, w[1], w[1], w[1], w[1])
    for w in names("dp4a|dp2a.lo|dp2a.hi", "u32|s32", "u32|s32"):
        yield form(w, "b32", "b32", "b32", "b32")


def bits() -> Iterator[Form]:
    for w in names("and|or|xor", "pred|b16|b32|b64"):
        yield form(w, w[1], w[1], w[1])
    for w in names("not|cnot|brev", "pred|b16|b32|b64"):
        yield form(w, w[1], w[1])
    for w in names("popc|clz|bfind|bfind.shiftamt", "b32|b64|" + INTEGERS):
        yield form(w, "u32", w[1])
    for w in names("shl|shr|szext.clamp|szext.wrap", "b16|b32|b64|" + INTEGERS):
        yield form(w, w[1], w[1], "count i32")
    for w in names("bfe", INTEGERS):
        yield form(w, w[1], w[1], *[f"position{width(w[1])} i32"] * 2)
    for w in names("bfi", "b32|b64"):
        yield form(w, w[1], w[1], w[1], *[f"position{width(w[1])} i32"] * 2)
    for w in names("bmsk", "clamp|wrap", "b32"):
        yield form(w, "b32", "count i32", "count i32")
    for w in names("shf", "l|r", "clamp|wrap", "b32"):
        yield form(w, "b32", "b32", "b32", "count i32")
    for w in names("prmt.b32", "|f4e|b4e|rc8|ecl|ecr|rc16"):
        yield form(w, "b32", "b32", "b32", "b32")
    for table in range(256):
        yield form(["lop3.b32"], "b32", "b32", "b32", "b32", suffix=f", {table:#x}")


def fusible() -> Iterator[Form]:
    for w in names("add|sub|mul", "|ftz", ALL_FLOATS):
        yield form(w, w[-1], w[-1], w[-1])


def floating() -> Iterator[Form]:
    for w in names("add|sub|mul|div", ROUNDINGS, "|ftz", "|sat", ALL_FLOATS):
        yield form(w, w[-1], w[-1], w[-1])
    for w in names("fma|mad", ROUNDINGS, "|ftz", "|sat|relu", ALL_FLOATS):
        if w[1] == "rn" or "bf16" not in w[-1]:  # The manual has no other rounding for bf16.
            yield form(w, w[-1], w[-1], w[-1], w[-1])
    for w in names("neg|abs|rcp|sqrt", ROUNDINGS, "|ftz", ALL_FLOATS):
        yield form(w, w[-1], w[-1])
    for w in names("min|max|copysign", "|ftz", "|NaN", "|xorsign.abs", ALL_FLOATS):
        yield form(w, w[-1], w[-1], "unknown " * bool(w[3]) + w[-1])  # ptxas-lost-negation.ptx


def approximate() -> Iterator[Form]:
    for w in names("rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh", "approx", "|ftz", ALL_FLOATS):
        yield form(w, w[-1], w[-1])
    for w in names("div", "approx|full", "|ftz", "f32"):
        yield form(w, "f32", "f32", "f32")


def compare() -> Iterator[Form]:
    types = f"b16|b32|b64|{INTEGERS}|f16|bf16|f32|f64"
    for w in names("setp", ORDERS, "|||and|or|xor", "|ftz", types):
        yield form(w, "pred", w[-1], w[-1], *["pred"] * bool(w[2]))
    for w in names("set", ORDERS, "|ftz", "u16|u32|s32|f32|f16|bf16|f16x2|bf16x2", f"{types}|f16x2|bf16x2"):
        yield form(w, w[-2], w[-1], w[-1])
    for w in names("testp", "finite|infinite|number|notanumber|normal|subnormal", "f32|f64"):
        yield form(w, "pred", w[-1])
    for w in names("selp", f"b16|b32|b64|{INTEGERS}|f32|f64"):
        yield form(w, w[1], w[1], w[1], "pred")
    for w in names("slct", "|ftz", "b16|u32|s64|f32|f64", "s32|f32"):
        yield form(w, w[-2], w[-2], w[-2], "unknown f32" if w[-1] == "f32" else "s32")  # ptxas-never-negative.ptx


def resize() -> Iterator[Form]:
    for w in names("cvt", "|sat", f"u8|s8|{INTEGERS}", f"u8|s8|{INTEGERS}"):
        yield form(w, w[-2], w[-1])


def convert() -> Iterator[Form]:
    whole, narrow = f"u8|s8|{INTEGERS}", "f16|bf16|f16x2|bf16x2|tf32|e4m3x2|e5m2x2"
    scalars = "f16|bf16|f32|f64"
    for w in (
        *names("cvt", ROUNDINGS, "|ftz", "|sat", scalars, f"{whole}|{scalars}"),
        *names("cvt", "rni|rzi|rmi|rpi", "|ftz", "|sat", f"{whole}|{scalars}", scalars),
        *names("cvt", "rn|rz|rna", "|relu", "|satfinite", narrow, "f32|f16x2|e4m3x2|e5m2x2"),
    ):
        to, source = w[-2:]
        yield form(w, to, *[source] * (2 if to.endswith("x2") and source == "f32" else 1))


def video() -> Iterator[Form]:
    signs = "u32.u32.u32|s32.s32.s32|u32.s32.u32|s32.u32.s32"
    for op, parts, *rest in names("vadd|vsub|vavrg|vabsdiff|vmin|vmax", "2|4", signs, "|sat|add"):
        yield form([op + parts, *rest], "b32", "b32", "b32", "b32")
    for w in names("cvt.pack.sat", "u8|s8|u4|s4|u2|s2", "s32.b32"):
        yield form(w, "b32", "s32", "s32", "b32")


FAMILIES = {integer: 8, bits: 7, fusible: 5, floating: 6, approximate: 2, compare: 5, resize: 2, convert: 4, video: 0.5}


@cache
def catalogue() -> dict[str, list[list[Form]]]:
    """For each family, the forms that `ptxas` assembles, grouped by their instruction."""

    def register(kind: str) -> str:
        return "%p" if kind == "pred" else f"%r{BITS.get(kind.split()[-1], 32)}"

    prologue = ".entry forms()\n{\n.reg .pred %p; .reg .b16 %r16; .reg .b32 %r32; .reg .b64 %r64;\n"
    found = {}
    for family in FAMILIES:
        lines = [(f.line(register(f.result), [*map(register, f.operands)]), f) for f in family()]
        kept, groups = set(accepted(prologue, [line for line, _ in lines])), dict[str, list[Form]]()
        for line, one in lines:
            if line in kept:
                groups.setdefault(one.opcode.split(".")[0], []).append(one)
        found[family.__name__] = list(groups.values())
    return found
