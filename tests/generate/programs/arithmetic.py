"""Statements in which each lane computes on its own registers.

A comment that names a file of `tests/data/files` marks where a fault of `ptxas` is avoided, which that file shows.
"""

from .instructions import Form, catalogue
from .scope import Scope, kind_of
from .values import BITS, FLOATING, NUMBERS, constant

SPECIALS = ("%tid.x", "%ntid.x", "%ctaid.x", "%nctaid.x", "%laneid", "%lanemask_lt", "%lanemask_ge", "%tid.y")


def amount(scope: Scope, role: str) -> str:
    """A shift count, or the position or length of a bit field, which the manual limits to 255."""
    rng = scope.rng
    if scope.chance(0.5):
        number = rng.choice([0, 1, 8, 16, 24, 31, 32, 63, 64, 255, *(rng.randrange(n) for n in (16, 32, 70) * 3)])
        return str(number % 32 if role == "position32" else number)  # ptxas-bit-fields.ptx
    limit = rng.choice([15, 31, 31, 63, 127, 255, -1 if role == "count" else 7])
    return scope.compute("i32", "and.b32", scope.register("i32"), limit)


def divisor(scope: Scope, kind: str) -> str:
    """A divisor that is never zero, since the manual leaves that result unspecified."""
    if scope.chance(0.4):
        return scope.immediate(kind, constant(scope.rng, kind) or 7)
    register = scope.register(kind)
    is_zero = scope.compute("pred", f"setp.eq.b{BITS[kind]}", register, 0)
    return scope.compute(kind, f"selp.b{BITS[kind]}", 3, register, is_zero)


def operand(scope: Scope, wanted: str, inline: bool) -> str:
    role, _, kind = wanted.rpartition(" ")
    if role == "negatable":
        return scope.compute(kind, "max.s16", scope.operand(kind), -32767)  # ptxas-negated-s16.ptx
    if role == "unknown":
        return scope.input(kind)
    if role == "divisor":
        return divisor(scope, kind)
    return amount(scope, role) if role else scope.operand(kind, inline)


def apply(scope: Scope, form: Form, given: str | None = None) -> str:
    """One instruction, of which `given` is an operand if its kind fits."""
    guard = "" if form.opcode.startswith(("set.", "testp.", "v")) else scope.guard()  # ptxas-lost-guards.ptx
    fitting = [i for i, kind in enumerate(form.operands) if given and kind == kind_of(given)]
    place = scope.rng.choice(fitting or [-1])
    inline = not form.opcode.startswith(("v", "cvt")) and not form.opcode.endswith("x2")
    result = scope.destination(form.result, guarded=bool(guard))
    operands = [
        scope.use(given) if given and i == place else operand(scope, kind, inline)
        for i, kind in enumerate(form.operands)
    ]
    scope.emit(guard + form.line(result, [*map(scope.bits, operands)] if form.shows_nan else operands))
    scope.finish(result)
    return result


def apply_for_checksum(scope: Scope, form: Form) -> None:
    """One instruction whose result goes into the checksum, and nowhere else."""
    result = scope.compute(form.result, form.opcode, *(operand(scope, kind, False) for kind in form.operands))
    scope.finish()
    scope.add_to_checksum(result)


def instruction(scope: Scope) -> None:
    """A random instruction. It often takes a result that is still unused, so that chains form."""
    rng = scope.rng
    families = scope.style.families
    wanted = rng.choice(scope.unused) if scope.unused and scope.chance(0.6) else None
    for _ in range(12):
        (family,) = rng.choices(list(families), list(families.values()))
        form = rng.choice(rng.choice(catalogue()[family]))
        if wanted is None or kind_of(wanted) in form.operands:
            break
    if form.opcode.startswith("cvt") and form.opcode.endswith((".f16.bf16", ".bf16.f16")):
        apply_for_checksum(scope, form)  # ptxas-dropped-conversion.ptx
    else:
        apply(scope, form, wanted)


def product_and_sum(scope: Scope) -> None:
    kind = scope.rng.choice([*FLOATING, "f32", "f32", "f32"])
    suffix = ".ftz" * (kind in ("f32", "f16", "f16x2") and scope.chance(0.2)) + f".{kind}"
    product = apply(scope, Form(f"mul{suffix}", kind, (kind, kind)))
    if scope.chance(0.3):
        instruction(scope)
    apply(scope, Form(scope.rng.choice(["add", "sub"]) + suffix, kind, (kind, kind)), product)


def carry_chain(scope: Scope) -> None:
    rng = scope.rng
    bits = rng.choice([32, 32, 64])
    opcodes = rng.choice([["sub"], ["add"], ["add", "mad.lo", "mad.hi"]])
    length = rng.randint(2, 4)
    results = []
    chain = [rng.choice(opcodes) for _ in range(length)]
    operands = [[scope.operand(f"i{bits}") for _ in range(3 if "mad" in opcode else 2)] for opcode in chain]
    for index, opcode in enumerate(chain):
        name = opcode[:3] + "c" * (index > 0) + opcode[3:] + ".cc" * (index < length - 1)
        results.append(scope.compute(f"i{bits}", f"{name}.{rng.choice('us')}{bits}", *operands[index]))
    scope.finish(*results)


def move(scope: Scope) -> None:
    """A copy, a constant, a special register, or the bits of another kind."""
    kind = scope.rng.choice(NUMBERS)
    result = scope.destination(kind)
    if BITS[kind] == 32 and scope.chance(0.3):
        source = scope.rng.choice(SPECIALS)
    elif scope.chance(0.5):
        source = scope.operand(kind, inline=False)
    else:
        source = scope.bits(scope.register(scope.rng.choice([k for k in NUMBERS if BITS[k] == BITS[kind]])))
    scope.emit(f"mov.b{BITS[kind]} {result}, {source};")
    scope.finish(result)


def pack(scope: Scope) -> None:
    whole, part = scope.rng.choice(
        [("i32", "i16"), ("i64", "i32"), ("i64", "i16"), ("f16x2", "f16"), ("bf16x2", "bf16"), ("f64", "i32")]
    )
    count = BITS[whole] // BITS[part]
    opcode = f"mov.b{BITS[whole]}"
    if scope.chance(0.5):
        parts = [scope.operand(part, inline=False) for _ in range(count)]
        scope.finish(scope.compute(whole, opcode, f"{{{', '.join(parts)}}}"))
    else:
        parts = [scope.new(part) for _ in range(count)]
        scope.emit(f"{opcode} {{{', '.join(parts)}}}, {scope.bits(scope.register(whole))};")
        scope.finish(*parts)
