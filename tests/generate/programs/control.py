"""Branches, loops and calls, and whole programs.

Every program ends. Jumps go forward, except at the end of a loop, whose counter and limit nothing else writes. A call
from a function lowers a depth that starts at 2 or less. A member mask comes from a vote before the lanes diverge, and
after a jump that it cannot follow, no statement gets a mask or a barrier until the lanes are sure to have reconverged.
Faults of `ptxas` must not change that, so counters, limits and the conditions that make masks are `Scope.opaque`.
"""

import random
from collections.abc import Callable

from . import arithmetic, memory, warps
from .instructions import FAMILIES
from .scope import VARIABLES, Scope, Style
from .tree import ARGUMENTS, SIGNATURE, STORE_CHECKSUM, Body, Program, Statement, lines
from .values import MAX_THREADS, NUMBERS, input_offset, value

MAX_DEPTH = 4


def uniform(scope: Scope, limit: int) -> str:
    """A number up to `limit`, which is all ones, that is the same in the whole block and that `ptxas` cannot know."""
    word = scope.compute("i32", "ld.global.b32", f"[%inputs+{input_offset('i32', scope.rng.randrange(1000))}]")
    word = scope.compute("i32", "add.u32", word, scope.compute("i32", "mov.u32", "%ctaid.x"))
    return scope.compute("i32", "and.b32", word, limit)


def nest(scope: Scope, inner: list[Scope], text: list[str], bare: list[tuple[str, str]], labels: set[str]) -> None:
    """Ends a statement around the inner scopes. After a jump to none of `labels`, the active lanes are unknown."""
    head, defined = scope.take()
    bodies = tuple(fill(child, scope.rng.randint(1, 7 - scope.depth)) for child in inner)
    scope.statements.append(Statement((f"{head}\n{text[0]}".strip(), *text[1:]), defined, bodies, tuple(bare)))
    if escapes := {label for child in inner for label in child.jumps} - labels:
        scope.jumps |= escapes
        scope.mask = None
        scope.whole_block = False


def copy_mask(scope: Scope, mask: str | None) -> str:
    return f"mov.b32 {mask}, {scope.mask};" if mask and mask != scope.mask else ""


def branch(scope: Scope) -> None:
    other = scope.label()
    end = scope.label()
    is_uniform = scope.in_kernel and scope.chance(0.15)
    taken = scope.compute("pred", "setp.ne.u32", uniform(scope, 3), 0) if is_uniform else scope.branch_predicate()
    masks = [scope.mask if is_uniform else None] * scope.rng.randint(1, 2)
    if scope.mask and not is_uniform and scope.chance(0.6):
        taken = scope.opaque(taken)
        masks = [scope.compute("i32", "vote.sync.ballot.b32", "!" * i + taken, scope.mask) for i in range(len(masks))]
    inner = [scope.inner(mask, scope.whole_block and is_uniform, (*scope.targets, end)) for mask in masks]
    text = [f"@!{taken} bra {other};", f"bra {end};\n{other}:", f"{end}:"]
    text = text if masks[1:] else [f"@!{taken} bra {end};", f"{end}:"]
    nest(scope, inner, text, [(copy_mask(scope, mask), f"{end}:") for mask in masks], {end})


def switch(scope: Scope) -> None:
    table = scope.label()
    end = scope.label()
    arms = [scope.label() for _ in range(scope.rng.randint(2, 3))]
    index = scope.index(3)
    entries = scope.rng.sample([*arms, *scope.rng.choices([*arms, end], k=4 - len(arms))], 4)
    mask = scope.compute("i32", "match.any.sync.b32", index, scope.mask) if scope.mask and scope.chance(0.5) else None
    text = [f"{table}: .branchtargets {', '.join(entries)};\nbrx.idx {index}, {table};\n{arms[0]}:"]
    text += [f"bra {end};\n" * (bool(mask) or scope.chance(0.7)) + f"{arm}:" for arm in arms[1:]] + [f"{end}:"]
    inner = [scope.inner(mask, False, (*scope.targets, end)) for _ in arms]
    nest(scope, inner, text, [(copy_mask(scope, mask), f"{end}:")] * len(arms), {end})


def loop(scope: Scope) -> None:
    """A loop. Either its active lanes stay known and `continue` is its only jump, or lanes leave and enter anywhere."""
    rng = scope.rng
    top, middle, again, end = (scope.label() for _ in range(4))
    trips = rng.choice(["constant", "per-lane", "per-lane", *["uniform"] * scope.in_kernel])
    if trips == "per-lane":
        limit = scope.index(rng.choice([3, 3, 7]))
    else:
        limit = uniform(scope, 3) if trips == "uniform" else str(rng.randint(1, 4))
    counter = scope.opaque("0")
    more = scope.new("pred")
    mask = None
    text = [f"{top}:" + ' .pragma "nounroll";' * scope.chance(0.3)]
    latch = f"{again}:\nsetp.lt.u32 {more}, {counter}, {limit}; add.u32 {counter}, {counter}, 1;\n"
    if scope.mask and scope.chance(0.5):
        mask = scope.compute("i32", "mov.b32", scope.mask) if trips == "per-lane" else scope.mask
        latch += f"vote.sync.ballot.b32 {mask}, {more}, {mask};\n" * (trips == "per-lane")
        inner = [scope.inner(mask, scope.whole_block and trips != "per-lane", (again,))]
    else:
        entries = 1 + (scope.in_kernel and not scope.in_loop and scope.chance(0.25))
        inner = [scope.inner(None, False, (*scope.targets, again, end)) for _ in range(entries)]
        if inner[1:]:
            text = [f"@{scope.branch_predicate()} bra {middle};\n{text[0]}", f"{middle}:"]
    for child in inner:
        child.visible.append(counter)
        child.in_loop = True
    bare = (f"mov.u32 {counter}, 0; {copy_mask(scope, mask)}", f"{again}:\n{end}:")
    nest(scope, inner, [*text, f"{latch}@{more} bra {top};\n{end}:"], [bare] * len(inner), {again, end})


def jump(scope: Scope) -> None:
    """`break`, `continue`, `return` or `exit`."""
    target = scope.rng.choice(scope.targets)
    condition = "!" * scope.chance(0.3) + scope.branch_predicate()
    if target == "DONE" and scope.in_kernel and scope.chance(0.5):
        scope.emit(f"@{condition} {STORE_CHECKSUM}\n@{condition} exit;")
    else:
        scope.emit(f"@{condition} bra {target};")
    scope.finish()
    scope.jumps.add(target)
    scope.mask = None
    scope.whole_block = False


def exit_some_threads(scope: Scope) -> None:
    """Some threads exit, and the others go on with barriers and warp operations."""
    stays = scope.opaque(scope.compute("pred", "or.pred", scope.register("pred"), scope.register("pred")))
    memory.barrier(scope)
    scope.emit(f"vote.sync.ballot.b32 %lanes, {stays}, %lanes;\n@!{stays} {STORE_CHECKSUM}\n@!{stays} exit;")
    scope.finish()
    scope.mask = "%lanes"


def call(scope: Scope) -> None:
    rng = scope.rng
    target = f"function{rng.randrange(scope.style.functions)}"
    prototype = ""
    mask = scope.mask
    arguments = [scope.operand(kind, inline=False) for kind in ARGUMENTS]
    if scope.chance(0.25):
        names = (target, f"function{rng.randrange(scope.style.functions)}")
        pointers = [scope.compute("i64", "mov.u64", name) for name in names]
        target = scope.compute("i64", "selp.b64", *pointers, scope.register("pred"))
        prototype = scope.label()
        mask = None
        scope.emit(f"{prototype}: .callprototype {SIGNATURE.format('_')};")
    mask = scope.compute("i32", "mov.u32", mask or "%lanemask_eq")
    results = [scope.compute(kind, "mov.b32", "%h0") for kind in ("i32", "i32", *ARGUMENTS)]
    skip = scope.label()
    if scope.in_kernel:
        depth = scope.compute("i32", "mov.u32", rng.randrange(3))
    else:
        scope.emit(f"@{scope.compute('pred', 'setp.eq.u32', '%depth', 0)} bra {skip};")
        depth = scope.compute("i32", "sub.u32", "%depth", 1)
    scope.emit("{ .param .b64 pointer; .param .align 16 .b8 passed[16]; .param .align 16 .b8 returned[16];")
    scope.emit(f"st.param.b64 [pointer], %in; st.param.v4.b32 [passed], {memory.vector([mask, depth, *arguments])};")
    scope.emit(f"call (returned), {target}, (pointer, passed){f', {prototype}' * bool(prototype)};")
    scope.emit(f"ld.param.v4.b32 {memory.vector(results)}, [returned]; }}\n{skip}:")
    scope.finish(*results)


Precondition = Callable[[Scope], object]
# What each group of statements requires of its scope, and the usual weight of each statement.
STATEMENTS: list[tuple[Precondition, dict[Callable[[Scope], None], float]]] = [
    (lambda s: True, {arithmetic.instruction: 55, arithmetic.product_and_sum: 3, arithmetic.carry_chain: 1.5}),
    (lambda s: True, {arithmetic.move: 3, arithmetic.pack: 2, memory.load_input: 3, memory.load: 3, memory.store: 4}),
    (lambda s: s.in_kernel, {memory.private_atomic: 1, memory.update_tally: 2}),
    (lambda s: s.whole_block, {memory.exchange: 3, memory.read_tallies: 1, memory.reducing_barrier: 1}),
    (lambda s: s.mask, {warps.shuffle: 4, warps.vote: 2, warps.match: 1.5, warps.redux: 2}),
    (lambda s: s.mask and s.in_kernel, {warps.warp_exchange: 1}),
    (lambda s: s.depth < MAX_DEPTH, {branch: 6, switch: 0.7, loop: 3.5}),
    (lambda s: s.targets and s.depth, {jump: 5}),
    (lambda s: s.whole_block and s.mask and not s.depth, {exit_some_threads: 0.4}),
    (lambda s: s.style.functions and (s.depth < 3 if s.in_kernel else not s.in_loop), {call: 3}),
]


def fill(scope: Scope, count: int) -> Body:
    for _ in range(count):
        allowed = [statement for precondition, group in STATEMENTS if precondition(scope) for statement in group]
        scope.rng.choices(allowed, [scope.style.statements[statement.__name__] for statement in allowed])[0](scope)
    return scope.close()


def routine(scope: Scope, count: int) -> Body:
    """Only the last third can jump to the end, since nothing after such a jump has a mask."""
    fill(scope, count - count // 3)
    if scope.whole_block and "tallies" in "".join(lines(scope.close())):
        memory.read_tallies(scope)
    scope.targets = ("DONE",)
    text = "\n".join(lines(fill(scope, count // 3)))
    memory.add_cells_to_checksum(scope, text)
    for name in (f"%{kind}_{n}" for kind, variables in VARIABLES.items() for n in range(variables)):
        if name in text:
            scope.add_to_checksum(name)
    return scope.close()


def generate(seed: int) -> Program:
    rng = random.Random(seed)
    threads = rng.choice([32, 32, 64, 64, 96, 128, 40, 57])
    style = Style(
        threads=threads,
        functions=rng.choice([0, 0, 0, 1, 2]),
        families={family.__name__: weight * rng.choice([0.1, 1, 1, 4]) for family, weight in FAMILIES.items()},
        statements={s.__name__: w * rng.choice([0.3, 1, 1, 2]) for _, group in STATEMENTS for s, w in group.items()},
        immediates=rng.choice([0.05, 0.15, 0.3]),
        checksum_chance=rng.choice([0.1, 0.3, 0.8]),
    )
    bodies = [routine(Scope(rng, style, False, "%lanes", False), 6) for _ in range(style.functions)]
    kernel = Scope(rng, style, True, "%lanes" if threads % 32 else warps.FULL, True)
    bodies.append(routine(kernel, rng.randint(20, 50)))
    blocks = rng.randint(1, min(2, MAX_THREADS // threads))
    return Program(seed, blocks, threads, tuple(value(rng, kind) for kind in NUMBERS), tuple(bodies))
