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
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from programs.compare import Outcome, compare, explain, worth_reducing
from programs.control import generate
from programs.gpu import Gpu, GpuManager
from programs.instructions import catalogue
from programs.mutate import mutate
from programs.runner import Runner, write_case, write_inputs

# Each worker process has its own runner.
runner: Runner


def start_worker(lanescope: Path, scratch: str, gpu: Gpu | None) -> None:
    global runner
    runner = Runner(lanescope, Path(tempfile.mkdtemp(dir=scratch)), gpu)


@contextmanager
def workers(lanescope: Path, gpu: Gpu | None) -> Iterator[ProcessPoolExecutor]:
    catalogue()  # It is cached, so computing it before the fork saves each worker the time.
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(None, multiprocessing.get_context("fork"), start_worker, (lanescope, scratch, gpu)) as pool,
    ):
        yield pool


def compare_seed(seed: int) -> Outcome:
    return compare(runner, seed)


def explain_outcome(folder: Path, outcome: Outcome) -> None:
    explain(runner, outcome, folder)


def mutant_shows(seed: int) -> bool:
    program = generate(seed)
    return runner.simulate(program, "off").out != runner.simulate(mutate(program), "off").out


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

    if options.command == "mutants":
        with workers(options.lanescope, None) as pool:
            print(f"{sum(pool.map(mutant_shows, seeds)):,} of {len(seeds):,} mutants change the output")
        return 0

    write_inputs(options.folder)
    with GpuManager() as manager, workers(options.lanescope, manager.gpu()) as pool:
        outcomes = []
        with (options.folder / "outcomes.jsonl").open("w") as log:
            for outcome in pool.map(compare_seed, seeds):
                outcomes.append(outcome)
                print(json.dumps(asdict(outcome)), file=log, flush=True)
        summarize(outcomes)
        list(pool.map(partial(explain_outcome, options.folder), worth_reducing(outcomes)[: options.reduce]))
    return int(any(outcome.differences for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
