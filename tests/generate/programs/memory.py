"""Statements on memory, free of races by construction.

A thread writes only its own cells. Others read its shared cell between two barriers. A tally is a word that all
threads update with one commutative atomic whose result is not used. It is read between two barriers.
"""

from .scope import Scope
from .tree import CELL_BYTES, ROW_BYTES, TALLY_OFFSET
from .values import BITS, NUMBERS, input_offset

# Tally i is updated only by the i-th of these operations.
TALLY_OPERATIONS = (
    *("add.u32", "add.u64", "min.s32", "max.u32", "min.s64", "max.u64"),
    *("and.b32", "or.b32", "xor.b32", "or.b64", "xor.b64", "inc.u32"),
)
ATOMICS = (*TALLY_OPERATIONS, "dec.u32", "exch.b32", "exch.b64", "cas.b32", "cas.b64", "cas.b16")
FLOAT_ATOMICS = ("add.f32", "add.f64", "add.noftz.f16", "add.noftz.f16x2", "add.noftz.bf16", "add.noftz.bf16x2")


def address(scope: Scope, space: str, size: int, base: str | None = None) -> tuple[str, str]:
    """The space as an instruction names it, and an aligned place in a cell."""
    base = base or f"%{space}"
    bits = 32 if space == "shared" else 64
    room = CELL_BYTES[space]
    offset = scope.rng.randrange(0, room, size)
    if scope.chance(0.35):
        index = scope.index(room // size - 1)
        base = scope.compute(f"i{bits}", "mad.lo.u32" if bits == 32 else "mad.wide.u32", index, size, base)
        offset = 0
    if scope.chance(0.85):
        return f".{space}", f"[{base}+{offset}]"
    base = scope.compute("i64", f"cvta.{space}.u64", scope.compute("i64", "cvt.u64.u32", base) if bits == 32 else base)
    return "", f"[{base}+{offset}]"


def shape(scope: Scope) -> tuple[str, int, str, int]:
    """A register's kind, how many of them, the type of the access, and its bytes."""
    rng = scope.rng
    kind = rng.choice([*NUMBERS, "i32", "i32"])
    bits = rng.choice([b for b in (8, 16, 32, 64, BITS[kind]) if b <= BITS[kind]]) if kind[0] == "i" else BITS[kind]
    count = rng.choice([n for n in (1, 1, 1, 2, 4) if n * bits <= 128])
    letter = rng.choice("usb") if kind[0] == "i" else "f" if kind in ("f32", "f64") else "b"
    return kind, count, f".v{count}" * (count > 1) + f".{letter}{bits}", count * bits // 8


def vector(registers: list[str]) -> str:
    return f"{{{', '.join(registers)}}}" if len(registers) > 1 else registers[0]


def private_space(scope: Scope) -> str:
    return scope.rng.choice(["shared", "shared", "local", "global"]) if scope.in_kernel else "local"


def read(scope: Scope, space: str, base: str | None = None) -> list[str]:
    kind, count, suffix, size = shape(scope)
    qualifier, place = address(scope, space, size, base)
    results = [scope.new(kind) for _ in range(count)]
    scope.emit(
        f"ld{'.volatile' * (space != 'local' and scope.chance(0.1))}{qualifier}{suffix} {vector(results)}, {place};"
    )
    return results


def load(scope: Scope) -> None:
    scope.finish(*read(scope, private_space(scope)))


def store(scope: Scope) -> None:
    kind, count, suffix, size = shape(scope)
    qualifier, place = address(scope, private_space(scope), size)
    values = [scope.bits(scope.operand(kind, inline=False)) for _ in range(count)]
    scope.emit(f"{scope.guard(0.2)}st{qualifier}{suffix} {place}, {vector(values)};")
    scope.finish()


def add_cells_to_checksum(scope: Scope, text: str) -> None:
    """Adds what is left in the cells that `text` names to the checksum."""
    for space in ("shared", "local"):
        for offset in range(0, CELL_BYTES[space] * (f"%{space}" in text), 16):
            words = [scope.new("i64"), scope.new("i64")]
            scope.emit(f"ld.{space}.v2.b64 {vector(words)}, [%{space}+{offset}];")
            scope.finish(*words)


def load_input(scope: Scope) -> None:
    """A thread's own input, or one that is the same in all lanes and so goes to the uniform registers."""
    rng = scope.rng
    kind = rng.choice(NUMBERS)
    guard = scope.guard()
    offset = input_offset(kind, rng.randrange(1000))
    result = scope.destination(kind, guarded=bool(guard))
    sources = [
        ("global", f"%in+{offset}"),
        ("global.nc", f"%in+{offset}"),
        ("const", f"table+{8 * NUMBERS.index(kind)}"),
    ]
    space, place = rng.choice(sources + [("global", f"%inputs+{offset}")] * scope.in_kernel)
    scope.emit(f"{guard}ld.{space}.b{BITS[kind]} {result}, [{place}];")
    scope.finish(result)


def may_be_shared(scope: Scope, operation: str) -> bool:
    """In shared memory, all but the atomics on 32-bit integers are loops: see ptxas-atomic-in-loop.ptx."""
    return not scope.in_loop or operation.endswith(("u32", "s32", "b32"))


def private_atomic(scope: Scope) -> None:
    """No other thread touches the cell, so the result is defined."""
    operation = scope.rng.choice(ATOMICS + FLOAT_ATOMICS)
    name = operation.split(".")[-1]
    kind = name if operation in FLOAT_ATOMICS else f"i{name[1:]}"
    space = "shared" if may_be_shared(scope, operation) and scope.chance(0.5) else "global"
    qualifier, place = address(scope, space, BITS[kind] // 8)
    operands = [scope.operand(kind) for _ in range(2 if "cas" in operation else 1)]
    results = [scope.compute(kind, f"atom{qualifier}.{operation}", place, *operands)]
    if operation in FLOAT_ATOMICS:
        results.append(scope.compute(kind, f"ld{qualifier}.b{BITS[kind]}", place))
        scope.emit(f"st{qualifier}.b{BITS[kind]} {place}, {scope.bits(results[1])};")
    scope.finish(*results)


def update_tally(scope: Scope) -> None:
    index = scope.rng.randrange(len(TALLY_OPERATIONS))
    operation = TALLY_OPERATIONS[index]
    kind = f"i{operation[-2:]}"
    # `inc` commutes only with itself at the same limit.
    value = "37" if operation == "inc.u32" else scope.operand(kind)
    space = "global"
    place = f"[%out+{ROW_BYTES * index + TALLY_OFFSET}]"
    if may_be_shared(scope, operation) and scope.chance(0.7):
        space = "shared"
        place = f"[tallies+{16 * index}]"
        if scope.chance(0.5):
            which = scope.index(8)
            base = scope.compute("i32", "add.u32", scope.compute("i32", "mov.u32", "tallies"), which)
            place = f"[{base}+{16 * index}]"
    start = f"red.{space}.{operation}" if scope.chance(0.5) else f"atom.{space}.{operation} {scope.new(kind)},"
    scope.emit(f"{scope.guard(0.3)}{start} {place}, {value};")
    scope.finish()


def barrier(scope: Scope) -> None:
    scope.emit(scope.rng.choice(["bar.sync 0;", "bar.sync 0;", "barrier.sync 1;", "barrier.sync.aligned 2;"]))


def read_tallies(scope: Scope) -> None:
    barrier(scope)
    index = scope.compute("i32", "rem.u32", "%thread", 2 * len(TALLY_OPERATIONS))
    place = scope.compute("i32", "mad.lo.u32", index, 8, scope.compute("i32", "mov.u32", "tallies"))
    result = scope.compute("i64", "ld.shared.b64", f"[{place}]")
    barrier(scope)
    scope.finish(result)


def exchange(scope: Scope) -> None:
    """Reads the cell of any thread of the block."""
    barrier(scope)
    other = scope.compute("i32", "add.u32", "%thread", scope.operand("i32"))
    other = scope.compute("i32", "rem.u32", other, scope.style.threads)
    cell = scope.compute("i32", "mad.lo.u32", other, CELL_BYTES["shared"], scope.compute("i32", "mov.u32", "cells"))
    results = [result for _ in range(scope.rng.randint(1, 3)) for result in read(scope, "shared", cell)]
    barrier(scope)
    scope.finish(*results)


def reducing_barrier(scope: Scope) -> None:
    kind, operation = scope.rng.choice([("i32", "popc.u32"), ("pred", "and.pred"), ("pred", "or.pred")])
    scope.finish(scope.compute(kind, f"bar.red.{operation}", 3, scope.condition()))
