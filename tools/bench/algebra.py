"""Times the layout crate and pycute on the same expressions, and prints the ratios of their rates.

    algebra.py [CASES.jsonl] [--runs N]

It takes each composition, logical_divide and right_inverse of plain layouts that CuTe answers and pycute can run.
Neither side's parsing is timed. The two take turns, and each one's best time counts. pycute comes with
`pip install --no-deps nvidia-cutlass==4.2.0.0`.
"""

import argparse
import importlib
import json
import re
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FUNCTIONS = ["composition", "logical_divide", "right_inverse"]
pycute = importlib.import_module("pycute")

Arguments = tuple[object, ...]


def parse(tokens: list[str]) -> object:
    """Takes an integer, a tuple, a layout or `_` from the end of `tokens`, which are reversed."""
    token = tokens.pop()
    value: object = None
    if token in "(<":
        items = [parse(tokens)]
        while tokens.pop() == ",":
            items.append(parse(tokens))
        value = tuple(items)
    elif token != "_":
        value = int(token)
    if tokens[-1:] == [":"]:
        tokens.pop()
        return pycute.Layout(value, parse(tokens))
    return value


def runnable(name: str, expressions: list[str]) -> dict[str, Arguments]:
    cases = {}
    for expression in expressions:
        if match := re.fullmatch(name + r"(\([^A-Za-z]*\))", expression):
            arguments = parse(re.findall(r"-?\d+|\S", re.sub(r"_(?=-?\d)", "", match[1]))[::-1])
            assert isinstance(arguments, tuple)
            try:
                getattr(pycute, name)(*arguments)
            except (AssertionError, TypeError, ZeroDivisionError):
                continue
            cases[expression] = arguments
    return cases


def nanoseconds(function: Callable[..., object], cases: list[Arguments]) -> float:
    return min(timeit.repeat(lambda: [function(*case) for case in cases], number=5, repeat=10)) / 5 / len(cases) * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="?", type=Path, default=ROOT / "layout/tests/data/reference.jsonl")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()

    answered = [case["expr"] for case in map(json.loads, options.cases.read_text().splitlines()) if "want" in case]
    cases = {name: runnable(name, answered) for name in FUNCTIONS}
    ours: dict[str, list[float]] = {name: [] for name in FUNCTIONS}
    theirs: dict[str, list[float]] = {name: [] for name in FUNCTIONS}
    with tempfile.TemporaryDirectory() as scratch:
        chosen = Path(scratch) / "expressions.txt"
        chosen.write_text("\n".join(expression for name in FUNCTIONS for expression in cases[name]))
        command = ["cargo", "bench", "--quiet", "-p", "lanescope-layout", "--bench", "algebra", "--", str(chosen)]
        for _ in range(options.runs):
            lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
            for name, count, time in map(str.split, lines.splitlines()):
                assert int(count) == len(cases[name]), f"the two sides read other cases of {name}"
                ours[name].append(float(time))
                theirs[name].append(nanoseconds(getattr(pycute, name), list(cases[name].values())))

    print(f"{'':15} {'cases':>5} {'lanescope':>12} {'pycute':>12} {'ratio':>6}")
    for name in FUNCTIONS:
        fast = min(ours[name])
        slow = min(theirs[name])
        print(f"{name:15} {len(cases[name]):5} {fast:9.0f} ns {slow:9.0f} ns {slow / fast:6.0f}")


if __name__ == "__main__":
    main()
