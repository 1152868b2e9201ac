"""Writes random layouts of Triton with the answers of Triton itself, one JSON object a line.

    triton_layouts.py registers|shared|conflicts COUNT [--seed N]

`type` is a tensor or a memdesc as Triton prints it, and `want` the same as a linear layout. For `conflicts`, `excess`
is what Gluon's `bank_conflicts` gives for `type` on `shared`. It needs no GPU.

Outside a kernel, Triton 3.6 answers `registers` and `conflicts`, and Triton 3.9 `registers` and `shared`.
"""

import argparse
import json
import random
from collections.abc import Callable
from typing import Any, TypeAlias

from triton._C.libtriton import gluon_ir, ir
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language._layouts import DistributedLayout, SharedLayout

TYPES = {8: gl.int8, 16: gl.float16, 32: gl.float32, 64: gl.float64}
Layout: TypeAlias = DistributedLayout | SharedLayout
Case = dict[str, Any]
pick = random.choice


def factors(bits: int, rank: int) -> list[int]:
    axes = random.choices(range(rank), k=bits)
    return [1 << axes.count(axis) for axis in range(rank)]


def order(rank: int) -> list[int]:
    return random.sample(range(rank), rank)


def blocked(rank: int) -> Layout:
    registers, warps = random.randrange(5), random.randrange(4)
    return gl.BlockedLayout(factors(registers, rank), factors(5, rank), factors(warps, rank), order(rank))


def mma(rank: int) -> gl.NVMMADistributedLayout:
    if rank == 2 and random.random() < 0.5:
        instruction = [16, pick([8, 16, 32, 64, 128, 256]), pick([8, 16, 32])]
        return gl.NVMMADistributedLayout([3, 0], [pick([4, 4, 8]), pick([1, 1, 2])], instruction)
    return gl.NVMMADistributedLayout([2, 0], factors(random.randrange(4), rank), [1] * (rank - 2) + [16, 8])


def dot_operand(rank: int) -> Layout:
    if random.random() < 0.15:
        return gl.DotOperandLayout(pick([0, 1]), blocked(rank), 0)
    parent = mma(rank)
    return gl.DotOperandLayout(0 if parent.version[0] == 3 else pick([0, 1]), parent, pick([1, 2, 2, 4, 8]))


def linear(shape: list[int]) -> Layout:
    rank = len(shape)
    bases = [
        [(axis == i) << bit for i in range(rank)] for axis in range(rank) for bit in range(shape[axis].bit_length() - 1)
    ]
    bases += [[0] * rank] * max(random.randrange(2), 7 - len(bases))
    random.shuffle(bases)
    return gl.DistributedLinearLayout(bases[7:], bases[:5], bases[5:7], [], shape)


def in_registers(shape: list[int]) -> Layout:
    rank = len(shape)
    kinds: list[Callable[[], Layout]] = [lambda: blocked(rank), lambda: linear(shape)]
    if rank > 1:
        kinds += [lambda: mma(rank), lambda: dot_operand(rank), lambda: dot_operand(rank)]
    if rank < 3:
        kinds.append(lambda: gl.SliceLayout(random.randrange(rank + 1), pick([blocked, mma, dot_operand])(rank + 1)))
    return pick(kinds)()


def in_shared(shape: list[int], bits: int) -> Layout:
    rank = len(shape)
    transposed = rank == 2 and random.random() < 0.4
    line, lines = (shape[0], shape[1]) if transposed else (shape[-1], shape[0])
    widths = [width for width in (0, 32, 64, 128) if 8 * width <= line * bits]
    if rank > 1 and lines >= 8 and line * bits >= 128 and random.random() < 0.5:
        return gl.NVMMASharedLayout(pick(widths), bits, rank, transposed)
    return gl.SwizzledSharedLayout(pick([1, 2, 4, 8, 16]), pick([1, 2, 4]), pick([1, 2, 4, 8, 16]), order(rank))


class Oracle:
    def __init__(self) -> None:
        self.context = ir.context()
        ir.load_dialects(self.context)
        self.builder = gluon_ir.GluonOpBuilder(self.context)

    def printed(self, layout: Layout, shape: list[int], bits: int) -> str:
        element = TYPES[bits].to_ir(self.builder)
        if isinstance(layout, gl.SwizzledSharedLayout | gl.NVMMASharedLayout):
            return str(self.builder.get_shared_mem_desc_ty(element, shape, layout._to_ir(self.builder), shape))
        return str(self.builder.get_distributed_ty(element, shape, layout._to_ir(self.builder)))

    def as_linear(self, layout: Layout, shape: list[int], bits: int) -> Case:
        found = self.builder.to_linear_layout(layout._to_ir(self.builder), shape)
        printed = self.printed(layout, shape, bits)
        if isinstance(found, gl.SharedLinearLayout):
            want = f"#ttg.shared_linear<{{offset = {found.offset_bases}, block = []}}>"
        else:
            bases = f"register = {found.reg_bases}, lane = {found.lane_bases}, warp = {found.warp_bases}"
            want = f"#ttg.linear<{{{bases}, block = []}}>"
        return {"type": printed, "want": f"{printed.split(',')[0]}, {want}>"}

    def registers(self, shape: list[int], bits: int) -> Case:
        return self.as_linear(in_registers(shape), shape, bits)

    def shared(self, shape: list[int], bits: int) -> Case:
        shape = [*shape[:-1], max(shape[-1], 2)]
        return self.as_linear(in_shared(shape, bits), shape, bits)

    def conflicts(self, _: list[int], bits: int) -> Case:
        shape = [pick([32, 64, 128]), pick([32, 64, 128])]
        layouts = pick([blocked, blocked, mma, dot_operand])(2), in_shared(shape, bits)
        # Triton 3.6 ignores `transposed` without a swizzle, and later versions do not.
        if isinstance(layouts[1], gl.NVMMASharedLayout) and layouts[1].transposed and not layouts[1].swizzle_byte_width:
            return self.conflicts(shape, bits)
        tensor, memory = (self.printed(layout, shape, bits) for layout in layouts)
        excess = self.builder.get_shared_bank_conflicts(
            *(layout._to_ir(self.builder) for layout in layouts), shape, bits
        )
        return {"type": tensor, "shared": memory, "excess": excess}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["registers", "shared", "conflicts"])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    random.seed(options.seed)
    make = getattr(Oracle(), options.kind)
    for _ in range(options.count):
        rank = pick([1, 2, 2, 2, 2, 3])
        extents = [2, 8, 16, 32] if rank == 3 else [1, 4, 8, 16, 32, 64, 64, 128, 256, 512]
        print(json.dumps(make(random.choices(extents, k=rank), pick(list(TYPES)))), flush=True)


if __name__ == "__main__":
    main()
