"""Shrinks a program while something stays true of it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .tree import Body, Program, Statement

Bodies = tuple[Body, ...]


def shrink(body: Body, holds: Callable[[Body], bool]) -> Body:
    """Leaves out ever shorter runs of statements, from the end, and then goes into those that remain."""
    size = len(body)
    while size:
        for end in range(len(body), 0, -size):
            if holds(shorter := body[: max(end - size, 0)] + body[end:]):
                body = shorter
        size = min(size // 2, len(body))
    for index in reversed(range(len(body))):
        body = body[:index] + (simplify(body[:index], body[index], body[index + 1 :], holds),) + body[index + 1 :]
    return body


def simplify(before: Body, statement: Statement, after: Body, holds: Callable[[Body], bool]) -> Statement:
    """Runs one of the statement's bodies without its branch or loop if it can, and shrinks the bodies."""
    for inner, text in zip(statement.bodies, statement.bare, strict=False):
        if holds((*before, bare := Statement(text, bodies=(inner,)), *after)):
            statement = bare
            break
    bodies = shrink_each(statement.bodies, lambda new: holds((*before, replace(statement, bodies=new), *after)))
    return replace(statement, bodies=bodies)


def shrink_each(bodies: Bodies, holds: Callable[[Bodies], bool]) -> Bodies:
    def holds_at(index: int, body: Body) -> bool:
        return holds((*bodies[:index], body, *bodies[index + 1 :]))

    for index in reversed(range(len(bodies))):
        bodies = (*bodies[:index], shrink(bodies[index], partial(holds_at, index)), *bodies[index + 1 :])
    return bodies


def reduce(program: Program, holds: Callable[[Program], bool]) -> Program:
    while True:
        bodies = shrink_each(program.bodies, lambda bodies: holds(replace(program, bodies=bodies)))  # noqa: B023
        if bodies == program.bodies:
            return program
        program = replace(program, bodies=bodies)
