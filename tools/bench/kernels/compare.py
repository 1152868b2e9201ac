"""Compares the cycle model with an H100 on kernels of many kinds, some of which had no part in building it.

    compare.py FOLDER [--held-out] [-- FLAGS]

The cases are compiled into the folder unless it has them, which needs nvcc 13.0 and Triton 3.6. The flags go to
`lanescope run`. `h100.csv` is what `micro/record.py FOLDER/*/` printed on the card.
"""

import argparse
import csv
import json
import statistics
import subprocess
from pathlib import Path

import emit
from catalogue import TUNED_ON
from held_out import HELD_OUT

ROOT = Path(__file__).resolve().parents[3]


def modelled(program: Path, case: Path, flags: list[str]) -> int:
    command = [str(program), "run", str(case / "launch.toml"), "--checks", "none", "--timing", "--json", "-", *flags]
    return int(json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["timing"]["cycles"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--held-out", action="store_true", help="compare those that are not for tuning")
    parser.add_argument("--program", type=Path, default=ROOT / "target/release/lanescope")
    options = parser.parse_intermixed_args()
    sets = HELD_OUT if options.held_out else TUNED_ON
    for case in (case for cases in sets.values() for case in cases):
        if not (options.folder / case.name / "launch.toml").exists():
            emit.write(case, options.folder, options.program)

    rows = csv.DictReader(Path(__file__).with_name("h100.csv").read_text().splitlines())
    recorded = {row["name"]: int(row["cycles"]) for row in rows}
    for title, cases in sets.items():
        errors = []
        for name in (case.name for case in cases):
            ours = modelled(options.program, options.folder / name, options.flags)
            errors.append(abs(ours / recorded[name] - 1))
            print(f"{ours:8} {recorded[name]:8} {ours / recorded[name] - 1:+5.0%}  {name}")
        print(f"{title}: {len(errors)} kernels, median error {statistics.median(errors):.1%}, worst {max(errors):.1%}")


if __name__ == "__main__":
    main()
