"""What a statement can use at its place: registers, labels, and what is known of the threads that get there."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from .tree import Body, Statement
from .values import BITS, FLOATING, NUMBERS, constant, literal

# Registers of each kind that are written again and again, and so carry values around loops and out of branches.
VARIABLES = {**dict.fromkeys(NUMBERS, 1), "i32": 3, "f32": 2, "pred": 3}
# The one predicate that loops write. No branch tests it: see ptxas-predicate-in-loop.ptx.
CARRIED = "%pred_0"


def kind_of(register: str) -> str:
    return register[1:].split("_")[0]


@dataclass(frozen=True)
class Style:
    """The sizes and the weights that are drawn once for each program."""

    threads: int
    functions: int
    families: dict[str, float]
    statements: dict[str, float]
    immediates: float
    # The chance that a result goes into the checksum even if something else uses it.
    checksum_chance: float


@dataclass
class Scope:
    rng: random.Random
    style: Style
    in_kernel: bool
    # The member mask of exactly the lanes that get here, if that is known.
    mask: str | None
    # Whether all live threads of the block get here.
    whole_block: bool
    depth: int = 0
    in_loop: bool = False
    # The labels that a jump may go to, and those that one went to.
    targets: tuple[str, ...] = ()
    jumps: set[str] = field(default_factory=set)
    # Results that are defined on every path to here, and those of this scope that nothing has used yet.
    visible: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=lambda: Counter(VARIABLES))
    statements: list[Statement] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)

    def inner(self, mask: str | None, whole_block: bool, targets: tuple[str, ...]) -> "Scope":
        fresh = replace(self, jumps=set(), unused=[], statements=[], pending=[], defined=set(), visible=[*self.visible])
        return replace(fresh, mask=mask, whole_block=whole_block, targets=targets, depth=self.depth + 1)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def label(self) -> str:
        self.counts["label"] += 1
        return f"L{self.counts['label']}"

    def emit(self, line: str) -> None:
        self.pending.append(line)

    def take(self) -> tuple[str, frozenset[str]]:
        """The lines and the definitions of the statement that is being written."""
        taken = "\n".join(self.pending), frozenset(self.defined)
        self.pending = []
        self.defined = set()
        return taken

    def finish(self, *results: str) -> None:
        """Ends a statement, whose results later ones may use."""
        text, defined = self.take()
        self.statements.append(Statement((text,), defined))
        for result in results:
            self.visible.append(result)
            self.unused += [result] * (result not in self.unused)
            if self.chance(self.style.checksum_chance):
                self.add_to_checksum(result)

    def close(self) -> Body:
        while self.unused:
            self.add_to_checksum(self.unused[0])
        return tuple(self.statements)

    def new(self, kind: str) -> str:
        name = f"%{kind}_{self.counts[kind]}"
        self.counts[kind] += 1
        self.defined.add(name)
        return name

    def compute(self, kind: str, opcode: str, *operands: object) -> str:
        result = self.new(kind)
        self.emit(f"{opcode} {result}, {', '.join(map(str, operands))};")
        return result

    def variable(self, kind: str) -> str:
        return f"%{kind}_{self.rng.randrange(VARIABLES[kind])}"

    def destination(self, kind: str, guarded: bool = False) -> str:
        if not guarded and self.chance(0.75):
            return self.new(kind)
        variable = CARRIED if kind == "pred" and self.in_loop else self.variable(kind)
        if variable in self.unused:
            self.add_to_checksum(variable)
        return variable

    def register(self, kind: str) -> str:
        """A register to read, most often a recent result. Now and then it is a new input."""
        for pool, probability in ((self.unused, 0.7), (self.visible, 0.5)):
            if (fitting := [name for name in pool if kind_of(name) == kind]) and self.chance(probability):
                return self.use(self.rng.choice(fitting[-5:]))
        if self.chance(0.6):
            return self.use(self.variable(kind))
        return self.input(kind)

    def input(self, kind: str) -> str:
        name = self.new(kind)
        self.defined.remove(name)
        return name

    def use(self, register: str) -> str:
        if register in self.unused:
            self.unused.remove(register)
        return register

    def immediate(self, kind: str, bits: int, inline: bool = True) -> str:
        if inline and "f16" not in kind and self.chance(0.7):
            return literal(kind, bits)
        return self.compute(kind, f"mov.{kind if kind in ('f32', 'f64') else f'b{BITS[kind]}'}", literal(kind, bits))

    def operand(self, kind: str, inline: bool = True) -> str:
        if kind != "pred" and self.chance(self.style.immediates):
            return self.immediate(kind, constant(self.rng, kind), inline)
        return self.register(kind)

    def condition(self) -> str:
        return "!" * self.chance(0.3) + self.register("pred")

    def branch_predicate(self) -> str:
        while (predicate := self.register("pred")) == CARRIED:
            self.unused += [CARRIED] * (CARRIED not in self.unused)
        return predicate

    def opaque(self, operand: str) -> str:
        """Passes an i32 or a predicate through memory, so that `ptxas` knows nothing of it and evaluates it once."""
        if operand.startswith("%pred"):
            return self.compute("pred", "setp.ne.u32", self.opaque(self.compute("i32", "selp.b32", 1, 0, operand)), 0)
        self.emit(f"st.volatile.global.b32 [%hide], {operand};")
        return self.compute("i32", "ld.volatile.global.b32", "[%hide]")

    def index(self, mask: int) -> str:
        """A number with no bits but those of `mask`, even if `ptxas` is wrong about the range of its source."""
        return self.compute("i32", "and.b32", self.opaque(self.register("i32")), mask)

    def guard(self, probability: float = 0.12) -> str:
        return f"@{self.condition()} " if self.chance(probability) else ""

    def bits(self, operand: str) -> str:
        """The operand for an instruction whose result depends on the bits of a NaN."""
        kind = kind_of(operand)
        return self.compute(kind, f"BITS.{kind}", operand) if kind in FLOATING else operand

    def add_to_checksum(self, register: str) -> None:
        """Adds a register to the thread's checksum. Each step is invertible, so no single wrong value is lost."""
        words = [self.bits(self.use(register))]
        kind = kind_of(register)
        if kind == "pred":
            words = [self.compute("i32", "selp.b32", 1, 0, register)]
        elif BITS[kind] == 16:
            words = [self.compute("i32", "mov.b32", f"{{{words[0]}, 0}}")]
        elif BITS[kind] == 64:
            whole = words[0]
            words = [self.new("i32"), self.new("i32")]
            self.emit(f"mov.b64 {{{', '.join(words)}}}, {whole};")
        for index, word in enumerate(words):
            self.emit(f"shf.l.wrap.b32 %h{index}, %h{index}, %h{index}, 7; xor.b32 %h{index}, %h{index}, {word};")
        self.pending = [" ".join(self.pending)]
        self.finish()
