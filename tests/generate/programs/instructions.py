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
    for words in names("add|sub|min|max", "|sat|relu", INTEGERS + "|u16x2|s16x2"):
        yield form(words, words[-1], words[-1], words[-1])
    for words in names("mul|mad|mul24|mad24", "lo|hi|wide", "|sat", INTEGERS):
        result = f"b{min(64, width(words[-1]) * (2 if words[1] == 'wide' else 1))}"
        yield form(words, result, words[-1], words[-1], *[result] * ("mad" in words[0]))
    for words in names("div|rem", INTEGERS):
        yield form(words, words[1], words[1], f"divisor {kind(words[1])}")
    for words in names("neg|abs", INTEGERS):
        yield form(words, words[1], "negatable i16" if words[1] == "s16" else words[1])
    for words in names("sad", INTEGERS):
        yield form(words, words[1], words[1], words[1], words[1])
    for words in names("dp4a|dp2a.lo|dp2a.hi", "u32|s32", "u32|s32"):
        yield form(words, "b32", "b32", "b32", "b32")


def bits() -> Iterator[Form]:
    for words in names("and|or|xor", "pred|b16|b32|b64"):
        yield form(words, words[1], words[1], words[1])
    for words in names("not|cnot|brev", "pred|b16|b32|b64"):
        yield form(words, words[1], words[1])
    for words in names("popc|clz|bfind|bfind.shiftamt", "b32|b64|" + INTEGERS):
        yield form(words, "u32", words[1])
    for words in names("shl|shr|szext.clamp|szext.wrap", "b16|b32|b64|" + INTEGERS):
        yield form(words, words[1], words[1], "count i32")
    for words in names("bfe", INTEGERS):
        yield form(words, words[1], words[1], *[f"position{width(words[1])} i32"] * 2)
    for words in names("bfi", "b32|b64"):
        yield form(words, words[1], words[1], words[1], *[f"position{width(words[1])} i32"] * 2)
    for words in names("bmsk", "clamp|wrap", "b32"):
        yield form(words, "b32", "count i32", "count i32")
    for words in names("shf", "l|r", "clamp|wrap", "b32"):
        yield form(words, "b32", "b32", "b32", "count i32")
    for words in names("prmt.b32", "|f4e|b4e|rc8|ecl|ecr|rc16"):
        yield form(words, "b32", "b32", "b32", "b32")
    for table in range(256):
        yield form(["lop3.b32"], "b32", "b32", "b32", "b32", suffix=f", {table:#x}")


def fusible() -> Iterator[Form]:
    for words in names("add|sub|mul", "|ftz", ALL_FLOATS):
        yield form(words, words[-1], words[-1], words[-1])


def floating() -> Iterator[Form]:
    for words in names("add|sub|mul|div", ROUNDINGS, "|ftz", "|sat", ALL_FLOATS):
        yield form(words, words[-1], words[-1], words[-1])
    for words in names("fma|mad", ROUNDINGS, "|ftz", "|sat|relu", ALL_FLOATS):
        if words[1] == "rn" or "bf16" not in words[-1]:  # The manual has no other rounding for bf16.
            yield form(words, words[-1], words[-1], words[-1], words[-1])
    for words in names("neg|abs|rcp|sqrt", ROUNDINGS, "|ftz", ALL_FLOATS):
        yield form(words, words[-1], words[-1])
    for words in names("min|max|copysign", "|ftz", "|NaN", "|xorsign.abs", ALL_FLOATS):
        yield form(words, words[-1], words[-1], "unknown " * bool(words[3]) + words[-1])  # ptxas-lost-negation.ptx


def approximate() -> Iterator[Form]:
    for words in names("rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh", "approx", "|ftz", ALL_FLOATS):
        yield form(words, words[-1], words[-1])
    for words in names("div", "approx|full", "|ftz", "f32"):
        yield form(words, "f32", "f32", "f32")


def compare() -> Iterator[Form]:
    types = f"b16|b32|b64|{INTEGERS}|f16|bf16|f32|f64"
    for words in names("setp", ORDERS, "|||and|or|xor", "|ftz", types):
        yield form(words, "pred", words[-1], words[-1], *["pred"] * bool(words[2]))
    for words in names("set", ORDERS, "|ftz", "u16|u32|s32|f32|f16|bf16|f16x2|bf16x2", f"{types}|f16x2|bf16x2"):
        yield form(words, words[-2], words[-1], words[-1])
    for words in names("testp", "finite|infinite|number|notanumber|normal|subnormal", "f32|f64"):
        yield form(words, "pred", words[-1])
    for words in names("selp", f"b16|b32|b64|{INTEGERS}|f32|f64"):
        yield form(words, words[1], words[1], words[1], "pred")
    for words in names("slct", "|ftz", "b16|u32|s64|f32|f64", "s32|f32"):
        selector = "unknown f32" if words[-1] == "f32" else "s32"  # ptxas-never-negative.ptx
        yield form(words, words[-2], words[-2], words[-2], selector)


def resize() -> Iterator[Form]:
    for words in names("cvt", "|sat", f"u8|s8|{INTEGERS}", f"u8|s8|{INTEGERS}"):
        yield form(words, words[-2], words[-1])


def convert() -> Iterator[Form]:
    whole = f"u8|s8|{INTEGERS}"
    narrow = "f16|bf16|f16x2|bf16x2|tf32|e4m3x2|e5m2x2"
    scalars = "f16|bf16|f32|f64"
    for words in (
        *names("cvt", ROUNDINGS, "|ftz", "|sat", scalars, f"{whole}|{scalars}"),
        *names("cvt", "rni|rzi|rmi|rpi", "|ftz", "|sat", f"{whole}|{scalars}", scalars),
        *names("cvt", "rn|rz|rna", "|relu", "|satfinite", narrow, "f32|f16x2|e4m3x2|e5m2x2"),
    ):
        to, source = words[-2:]
        yield form(words, to, *[source] * (2 if to.endswith("x2") and source == "f32" else 1))


def video() -> Iterator[Form]:
    signs = "u32.u32.u32|s32.s32.s32|u32.s32.u32|s32.u32.s32"
    for op, parts, *rest in names("vadd|vsub|vavrg|vabsdiff|vmin|vmax", "2|4", signs, "|sat|add"):
        yield form([op + parts, *rest], "b32", "b32", "b32", "b32")
    for words in names("cvt.pack.sat", "u8|s8|u4|s4|u2|s2", "s32.b32"):
        yield form(words, "b32", "s32", "s32", "b32")


FAMILIES = {integer: 8, bits: 7, fusible: 5, floating: 6, approximate: 2, compare: 5, resize: 2, convert: 4, video: 0.5}


@cache
def catalogue() -> dict[str, list[list[Form]]]:
    """For each family, the forms that `ptxas` assembles, grouped by their instruction."""

    def register(kind: str) -> str:
        return "%p" if kind == "pred" else f"%r{BITS.get(kind.split()[-1], 32)}"

    prologue = ".entry forms()\n{\n.reg .pred %p; .reg .b16 %r16; .reg .b32 %r32; .reg .b64 %r64;\n"
    found = {}
    for family in FAMILIES:
        lines = [(form.line(register(form.result), [*map(register, form.operands)]), form) for form in family()]
        kept = set(accepted(prologue, [line for line, _ in lines]))
        groups = dict[str, list[Form]]()
        for line, form in lines:
            if line in kept:
                groups.setdefault(form.opcode.split(".")[0], []).append(form)
        found[family.__name__] = list(groups.values())
    return found
