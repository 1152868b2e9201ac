"""Random programs in lanescope and on a GPU, with fusing off and on.

    differential.py compare LANESCOPE FOLDER   needs a GPU; writes `outcomes.jsonl`, and reduces programs that differ
    differential.py mutants LANESCOPE          counts the programs in which one wrong bit shows
    differential.py cases FOLDER               writes the programs as cases

`compare` ends with status 1 if any program differs.
"""

import argparse
import json
import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from programs.bench import Bench, write_case, write_inputs
from programs.compare import Outcome, compare, explain
from programs.control import generate
from programs.instructions import catalogue
from programs.mutate import mutate


@cache
def bench(lanescope: Path, scratch: str) -> Bench:
    """One for each worker process."""
    return Bench(lanescope, Path(tempfile.mkdtemp(dir=scratch)))


def compare_seed(lanescope: Path, scratch: str, seed: int) -> Outcome:
    return compare(bench(lanescope, scratch), seed)


def explain_outcome(lanescope: Path, scratch: str, folder: Path, outcome: Outcome) -> None:
    explain(bench(lanescope, scratch), outcome, folder)


def mutant_shows(lanescope: Path, scratch: str, seed: int) -> bool:
    program, simulate = generate(seed), bench(lanescope, scratch).simulate
    return simulate(program, "off").out != simulate(mutate(program), "off").out


def summarize(outcomes: list[Outcome]) -> None:
    instructions = sum(outcome.instructions for outcome in outcomes)
    executed = sum(outcome.warp_instructions for outcome in outcomes)
    print(f"{len(outcomes):,} programs, {instructions:,} instructions, {executed:,} warp instructions executed")
    for mode in ("off", "on"):
        kinds = Counter(outcome.differences[mode] for outcome in outcomes if mode in outcome.differences)
        print(f"--fmad {mode}: {len(outcomes) - kinds.total():,} agree")
        print("".join(f"{count:7}  {kind}\n" for kind, count in kinds.most_common()), end="", flush=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, paths in (("compare", ["lanescope", "folder"]), ("mutants", ["lanescope"]), ("cases", ["folder"])):
        command = commands.add_parser(name)
        for path in paths:
            command.add_argument(path, type=Path)
        command.add_argument("--first", type=int, default=0, help="the first seed")
        command.add_argument("--count", type=int, default=24, help="how many programs")
    commands.choices["compare"].add_argument("--reduce", type=int, default=100, help="how many to reduce at most")
    return parser.parse_args()


def main() -> int:
    options = parse()
    seeds = range(options.first, options.first + options.count)
    if options.command == "cases":
        write_inputs(options.folder)
        for seed in seeds:
            write_case(options.folder / str(seed), generate(seed))
        return 0

    catalogue()  # Once, before the workers are forked.
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(mp_context=context) as pool:
        if options.command == "mutants":
            shown = sum(pool.map(partial(mutant_shows, options.lanescope, scratch), seeds))
            print(f"{shown:,} of {len(seeds):,} mutants change the output")
            return 0
        write_inputs(options.folder)
        outcomes = list(pool.map(partial(compare_seed, options.lanescope, scratch), seeds))
        (options.folder / "outcomes.jsonl").write_text("".join(json.dumps(asdict(one)) + "\n" for one in outcomes))
        summarize(outcomes)
        differing = [outcome for outcome in outcomes if outcome.differences]
        list(
            pool.map(partial(explain_outcome, options.lanescope, scratch, options.folder), differing[: options.reduce])
        )
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main())
