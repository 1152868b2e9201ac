"""A program as a tree of statements, and its text.

Any statement can be left out, and what remains is a valid program that ends: a register that nothing defines is
loaded from the inputs. The reducer relies on that.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from .values import BITS, MAX_THREADS, input_offset

# Each thread has a row of `out`: a cell of global memory, its checksum, and a word for atomics.
ROW_BYTES = 32
CHECKSUM_OFFSET = 16
TALLY_OFFSET = 24
CELL_BYTES = {"shared": 32, "local": 32, "global": 16}
STORE_CHECKSUM = f"st.global.v2.b32 [%global+{CHECKSUM_OFFSET}], {{%h0, %h1}};"
# A function gets the thread's inputs, its member mask, the depth of calls still allowed, and values of these kinds.
ARGUMENTS = ("i32", "f32")
SIGNATURE = "(.param .align 16 .b8 result[16]) {}(.param .b64 in, .param .align 16 .b8 given[16])"
REGISTER = re.compile(r"%(pred|i\d\d|b?f\d\d(?:x2)?)_(\d+)")


@dataclass(frozen=True)
class Statement:
    """Its PTX is `text[0]`, `bodies[0]`, `text[1]` and so on.

    The reducer may replace the whole statement by body i, between the two texts of `bare[i]`.
    """

    text: tuple[str, ...]
    defines: frozenset[str] = frozenset()
    bodies: tuple["Body", ...] = ()
    bare: tuple[tuple[str, str], ...] = ()


Body = tuple[Statement, ...]


def walk(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from walk(inner)


def lines(body: Body) -> Iterator[str]:
    for statement in body:
        for text, inner in zip(statement.text, (*statement.bodies, ()), strict=True):
            yield from text.splitlines()
            yield from (f"  {line}" for line in lines(inner))


def expose(kind: str, to: str, source: str, canonical: Collection[str]) -> str:
    """What `BITS.kind to, source;` stands for: a copy, in which all NaNs of a `canonical` kind are alike."""
    if kind not in canonical:
        return f"mov.b{BITS[kind]} {to}, {source};"
    if kind.endswith("x2"):
        return f"set.nan.u32.{kind} {to}, {source}, {source}; or.b32 {to}, {to}, {source};"
    return f"setp.nan.{kind} %nan, {source}, {source}; selp.b{BITS[kind]} {to}, -1, {source}, %nan;"


@dataclass(frozen=True)
class Program:
    """The last body is the kernel's, and the others are those of `function0` and so on."""

    seed: int
    blocks: int
    threads: int
    constants: tuple[int, ...]
    bodies: tuple[Body, ...]
    canonical: tuple[str, ...] = ("f64",)

    def ptx(self) -> str:
        *functions, kernel = (self.routine(index) for index in range(len(self.bodies)))
        called = [f"function{i}" for i in range(len(functions)) if "function" in kernel]
        parts = [f".func {SIGNATURE.format(name)};" for name in called]
        parts += [f".func {SIGNATURE.format(name)}\n{text}" for name, text in zip(called, functions, strict=False)]
        text = "\n".join([*parts, f".visible .entry program(.param .u64 inputs, .param .u64 out)\n{kernel}\n"])
        table = f".const .align 8 .b64 table[{len(self.constants)}] = {{{', '.join(map(hex, self.constants))}}};\n"
        return table * ("[table" in text) + f".global .b32 hide[{MAX_THREADS}];\n" * ("[%hide" in text) + text

    def instructions(self) -> int:
        return len(re.findall(r"(?m)(?:^|;) *(?:@\S+ )?[a-z][^;:\n]*(?=;)", self.ptx()))

    def routine(self, index: int) -> str:
        body = self.bodies[index]
        is_kernel = index == len(self.bodies) - 1
        code = "\n".join(lines(body))
        code = re.sub(r"BITS\.(\w+) (\S+), (\S+);", lambda m: expose(m[1], m[2], m[3], self.canonical), code)
        start = list(self.kernel_start(code) if is_kernel else self.function_start())
        start += self.cell("local") if "%local" in code else []
        start += self.opaque_word_address() if "%hide" in code else []
        end = STORE_CHECKSUM if is_kernel else "st.param.v4.b32 [result], {%h0, %h1, %i32_0, %f32_0};"
        named = dict.fromkeys(REGISTER.findall(code + end))
        defined = {name for statement in walk(body) for name in statement.defines}
        defined |= {f"%{kind}_0" for kind in ARGUMENTS if not is_kernel}
        start += [self.load(kind, int(n)) for kind, n in named if f"%{kind}_{n}" not in defined]
        counts = {kind: 1 + max(int(n) for k, n in named if k == kind) for kind, _ in named}
        declarations = [
            " ".join(f".reg .{f'b{BITS[k]}' if k in BITS else k} %{k}_<{count}>;" for k, count in counts.items()),
            ".reg .pred %nan; .reg .b32 %h0, %h1, %w, %thread, %shared, %lanes, %depth;",
            ".reg .b64 %x, %in, %inputs, %out, %global, %local, %hide;",
        ]
        return "\n".join(["{", *declarations, *start, "mov.b32 %h0, 0; mov.b32 %h1, 0;", code, "DONE:", end, "ret;\n}"])

    def load(self, kind: str, number: int) -> str:
        offset = input_offset("i32" if kind == "pred" else kind, 37 * self.seed + 101 * number)
        if kind == "pred":
            return f"ld.global.b32 %w, [%in+{offset}]; and.b32 %w, %w, 4; setp.ne.b32 %pred_{number}, %w, 0;"
        return f"ld.global.b{BITS[kind]} %{kind}_{number}, [%in+{offset}];"

    def cell(self, space: str) -> Iterator[str]:
        if space == "local":
            yield f".local .align 16 .b8 frame[{CELL_BYTES[space]}]; mov.u64 %local, frame;"
        for offset in range(0, CELL_BYTES[space], 8):
            source = input_offset("i64", self.seed + offset)
            yield f"ld.global.b64 %x, [%in+{source}]; st.{space}.b64 [%{space}+{offset}], %x;"

    def thread_indices(self) -> str:
        """Sets `%thread` to the thread's index in its block, and `%w` to that in the grid."""
        return f"mov.u32 %thread, %tid.x; mov.u32 %w, %ctaid.x; mad.lo.u32 %w, %w, {self.threads}, %thread;"

    def opaque_word_address(self) -> Iterator[str]:
        yield self.thread_indices()
        yield "mov.u64 %hide, hide; mad.wide.u32 %hide, %w, 4, %hide;"

    def kernel_start(self, code: str) -> Iterator[str]:
        yield self.thread_indices()
        yield "ld.param.u64 %inputs, [inputs]; cvta.to.global.u64 %inputs, %inputs; mad.wide.u32 %in, %w, 8, %inputs;"
        yield f"ld.param.u64 %out, [out]; cvta.to.global.u64 %out, %out; mad.wide.u32 %global, %w, {ROW_BYTES}, %out;"
        if "%lanes" in code:
            yield f"and.b32 %w, %thread, -32; sub.u32 %w, {self.threads}, %w; bmsk.clamp.b32 %lanes, 0, %w;"
        if "%shared" in code or "cells" in code:
            yield f".shared .align 16 .b8 cells[{CELL_BYTES['shared'] * self.threads}];"
            yield f"mov.u32 %shared, cells; mad.lo.u32 %shared, %thread, {CELL_BYTES['shared']}, %shared;"
            yield from self.cell("shared")
        if "tallies" in code:
            yield f".shared .align 8 .b64 tallies[{self.threads}];"
            yield f"ld.global.b64 %x, [%in+{input_offset('i64', self.seed)}];"
            yield "mov.u32 %w, tallies; mad.lo.u32 %w, %thread, 8, %w; st.shared.b64 [%w], %x; bar.sync 0;"

    def function_start(self) -> Iterator[str]:
        yield "ld.param.b64 %in, [in]; ld.param.v4.b32 {%lanes, %depth, %i32_0, %f32_0}, [given];"
