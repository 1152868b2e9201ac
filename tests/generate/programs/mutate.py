"""Makes one instruction of a program wrong, to measure how much of a program its output shows."""

import random
import re
from dataclasses import replace

from .tree import REGISTER, Body, Program, Statement, walk
from .values import BITS


def result(statement: Statement) -> re.Match[str] | None:
    """The register that the statement's last instruction writes."""
    last = "" if statement.bodies else statement.text[0].rsplit("\n", 1)[-1]
    found = re.fullmatch(r"(?:@\S+ )?(?!st|red\.|bar\.warp)[\w.]+ \{?(%\w+)[^;]*;", last)
    is_tally = last.startswith(("atom", "@")) and ("tallies" in statement.text[0] or "%out" in last)
    return REGISTER.fullmatch(found[1]) if found and not is_tally else None


def mutate(program: Program) -> Program:
    """Flips the lowest bit of one of the kernel's results, the least that a wrong instruction could do."""
    results = [(statement, register) for statement in walk(program.bodies[-1]) if (register := result(statement))]
    mutated, register = random.Random(program.seed).choice(results)
    name = register[0]
    kind = register[1]
    flip = f"not.pred {name}, {name};" if kind == "pred" else f"xor.b{BITS[kind]} {name}, {name}, 1;"

    def visit(body: Body) -> Body:
        return tuple(
            replace(statement, text=(f"{statement.text[0]}\n{flip}",))
            if statement is mutated
            else replace(statement, bodies=tuple(map(visit, statement.bodies)))
            for statement in body
        )

    return replace(program, bodies=(*program.bodies[:-1], visit(program.bodies[-1])))
