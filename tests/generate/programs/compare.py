"""Compares the program of one seed, and narrows a difference down."""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path

from .control import generate
from .reduce import reduce
from .runner import Runner, write_case
from .tree import CHECKSUM_OFFSET, ROW_BYTES, Program
from .values import FLOATING

REDUCING_SECONDS = 30
REDUCIBLE = (
    "lanescope fails",
    "values, also at -O0",
    "the GPU faults",
    "values, not at -O0",
    "bits of a NaN",
    "values, only with fusing",
    "ptxas fails",
)


@dataclass(frozen=True)
class Outcome:
    seed: int
    instructions: int
    warp_instructions: int
    # For each `--fmad`: a hash of the GPU's output, and the kind of difference if there is one.
    hashes: dict[str, str]
    differences: dict[str, str]

    def first_difference(self) -> tuple[str, str]:
        return next(iter(self.differences.items()))


def digest(out: bytes | str) -> str:
    return out if isinstance(out, str) else hashlib.sha256(out).hexdigest()[:16]


def symptom(ours: bytes | str, theirs: bytes | str) -> str | None:
    if isinstance(ours, str):
        return "lanescope fails"
    if isinstance(theirs, str):
        return "ptxas fails" if theirs.startswith("ptxas") else "the GPU faults"
    return "values" if ours != theirs else None


def check(runner: Runner, program: Program, mode: str) -> str | None:
    ours, theirs = runner.results(program, mode)
    return symptom(ours.out, theirs)


def without_nan_bits(program: Program) -> Program:
    return replace(program, canonical=FLOATING)


def classify(runner: Runner, program: Program, mode: str) -> str:
    if not check(runner, without_nan_bits(program), mode):
        return "bits of a NaN"
    if mode == "on" and not check(runner, without_nan_bits(program), "off"):
        return "values, only with fusing"
    return "values, also at -O0" if check(runner, without_nan_bits(program), "plain") else "values, not at -O0"


def compare(runner: Runner, seed: int) -> Outcome:
    program = generate(seed)
    hashes = {}
    differences = {}
    for mode in ("off", "on"):
        ours, theirs = runner.results(program, mode)
        hashes[mode] = digest(theirs)
        if kind := symptom(ours.out, theirs):
            differences[mode] = classify(runner, program, mode) if kind == "values" else kind
    return Outcome(seed, program.instructions(), ours.warp_instructions, hashes, differences)


def describe(ours: bytes | str, theirs: bytes | str) -> list[str]:
    """The first rows that differ, as words. The checksum of a single value is that value."""
    if isinstance(ours, str) or isinstance(theirs, str):
        return [ours if isinstance(ours, str) else str(theirs)]
    words = [(at, ours[at : at + 8], theirs[at : at + 8]) for at in range(0, len(ours), 8)]
    wrong = [
        f"thread {at // ROW_BYTES}, {'checksum' if at % ROW_BYTES == CHECKSUM_OFFSET else f'byte {at % ROW_BYTES}'}: "
        f"lanescope {a[::-1].hex()}, GPU {b[::-1].hex()}"
        for at, a, b in words
        if a != b
    ]
    return [f"{len(wrong)} words differ", *wrong[:4]]


def worth_reducing(outcomes: list[Outcome]) -> list[Outcome]:
    """The outcomes that differ. Those that are most likely a fault of lanescope come first."""
    differing = [outcome for outcome in outcomes if outcome.differences]
    return [outcome for kind in REDUCIBLE for outcome in differing if outcome.first_difference()[1] == kind]


def explain(runner: Runner, outcome: Outcome, folder: Path) -> None:
    """Writes a reduced case, with what each side gave in `difference.json`."""
    mode, kind = outcome.first_difference()
    program = generate(outcome.seed)
    program = without_nan_bits(program) if kind.startswith("values") else program
    wanted = check(runner, program, mode)
    deadline = time.monotonic() + REDUCING_SECONDS
    program = reduce(program, lambda smaller: time.monotonic() < deadline and check(runner, smaller, mode) == wanted)
    ours, theirs = runner.results(program, mode)
    write_case(folder / str(outcome.seed), program)
    found = {
        "fmad": mode,
        "kind": kind,
        "shows": describe(ours.out, theirs),
        "at -O0": check(runner, program, "plain") or "agrees",
        "out": theirs if isinstance(theirs, str) else theirs.hex(),
    }
    (folder / str(outcome.seed) / "difference.json").write_text(json.dumps(found, indent=1) + "\n")
