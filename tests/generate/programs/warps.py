"""Statements in which the lanes of `scope.mask` work together. None depends on where lanes reconverge."""

from .memory import read
from .scope import Scope
from .tree import CELL_BYTES

FULL = "0xffffffff"


def members(scope: Scope) -> str:
    """The scope's mask, or one for each of a few groups that it is split into."""
    assert scope.mask
    if scope.chance(0.8):
        return scope.mask
    group = scope.compute("i32", "and.b32", scope.register("i32"), scope.rng.choice([1, 3, 0x11]))
    return scope.compute("i32", "match.any.sync.b32", group, scope.mask)


def distance(scope: Scope, mask: str, opcode: str) -> str:
    """A number for which `opcode` of it and the lane is a member: any if that fits, and else 0."""
    wanted = scope.compute("i32", "and.b32", scope.operand("i32"), 31)
    lane = scope.compute("i32", opcode, scope.compute("i32", "mov.u32", "%laneid"), wanted)
    is_member = scope.compute("i32", "and.b32", scope.compute("i32", "shr.u32", mask, lane), 1)
    return scope.compute("i32", "mul.lo.u32", wanted, is_member)


def shuffle(scope: Scope) -> None:
    rng = scope.rng
    mask = members(scope)
    kind = rng.choice(["i32", "i32", "f32", "f16x2"])
    mode = rng.choice(["up", "down", "bfly", "idx"])
    clamp = rng.choice([0, 0, 16, 24, 28]) << 8 | (0 if mode == "up" else 31)
    if mask == FULL:
        lane = rng.choice([str(rng.randrange(32)), scope.compute("i32", "and.b32", scope.register("i32"), 31)])
        clamp ^= rng.randrange(32) * scope.chance(0.2)
    else:
        lane = distance(scope, mask, {"up": "sub.u32", "down": "add.u32"}.get(mode, "xor.b32"))
        if mode == "idx":
            lane = scope.compute("i32", "xor.b32", scope.compute("i32", "mov.u32", "%laneid"), lane)
            clamp = 31
    source = scope.operand(kind, inline=False)
    results = [scope.new(kind), *([scope.new("pred")] if scope.chance(0.3) else [])]
    scope.emit(f"shfl.sync.{mode}.b32 {'|'.join(results)}, {source}, {lane}, {clamp:#x}, {mask};")
    scope.finish(*results)


def vote(scope: Scope) -> None:
    kind, mode = scope.rng.choice([("i32", "ballot.b32")] * 2 + [("pred", f"{m}.pred") for m in ("all", "any", "uni")])
    scope.finish(scope.compute(kind, f"vote.sync.{mode}", scope.condition(), members(scope)))


def match(scope: Scope) -> None:
    bits = scope.rng.choice([32, 64])
    mask = members(scope)
    keep = scope.rng.choice([-1, 3, 1 << bits - 1, 1 << bits - 2 | 1])
    value = scope.compute(f"i{bits}", f"and.b{bits}", scope.register(f"i{bits}"), keep)
    results = [scope.new("i32"), *([scope.new("pred")] if scope.chance(0.4) else [])]
    scope.emit(f"match.{'all' if results[1:] else 'any'}.sync.b{bits} {'|'.join(results)}, {value}, {mask};")
    scope.finish(*results)


def redux(scope: Scope) -> None:
    operation = scope.rng.choice(
        ["add.u32", "add.s32", "min.u32", "min.s32", "max.u32", "max.s32", "and.b32", "or.b32", "xor.b32"]
    )
    scope.finish(scope.compute("i32", f"redux.sync.{operation}", scope.operand("i32", inline=False), members(scope)))


def warp_exchange(scope: Scope) -> None:
    """Reads the shared cell of another member."""
    mask = members(scope)
    other = scope.compute("i32", "xor.b32", "%thread", distance(scope, mask, "xor.b32"))
    cell = scope.compute("i32", "mad.lo.u32", other, CELL_BYTES["shared"], scope.compute("i32", "mov.u32", "cells"))
    scope.emit(f"bar.warp.sync {mask};")
    results = read(scope, "shared", cell)
    scope.emit(f"bar.warp.sync {mask};")
    scope.finish(*results)
