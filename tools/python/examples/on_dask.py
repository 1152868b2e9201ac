"""Runs a folder of captured launches on a Dask cluster, and prints those with errors.

usage: on_dask.py FOLDER [SCHEDULER]

The workers need lanescope, and must see the folder at the same path. Without a scheduler's address they are local.
"""

import sys
from pathlib import Path

from dask.distributed import Client, as_completed

import lanescope


def main(folder: str, scheduler: str | None = None) -> int:
    paths = sorted(Path(folder).resolve().glob("*/launch.toml"))
    failures = 0
    with Client(scheduler) if scheduler else Client(dashboard_address=None) as client:
        futures = dict(zip(client.map(lanescope.run, paths, threads=1), paths, strict=True))
        for future in as_completed(futures):
            if future.exception() or not future.result().ok:
                failures += 1
                print(f"{futures[future]}:\n{future.exception() or future.result()}\n")
    print(f"{failures} of {len(paths)} launches failed")
    return int(failures > 0 or not paths)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
