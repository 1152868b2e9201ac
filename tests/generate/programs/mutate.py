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
    results = [(one, register) for one in walk(program.bodies[-1]) if (register := result(one))]
    victim, register = random.Random(program.seed).choice(results)
    name, kind = register[0], register[1]
    flip = f"not.pred {name}, {name};" if kind == "pred" else f"xor.b{BITS[kind]} {name}, {name}, 1;"

    def visit(body: Body) -> Body:
        return tuple(
            replace(one, text=(f"{one.text[0]}\n{flip}",))
            if one is victim
            else replace(one, bodies=tuple(map(visit, one.bodies)))
            for one in body
        )

    return replace(program, bodies=(*program.bodies[:-1], visit(program.bodies[-1])))
