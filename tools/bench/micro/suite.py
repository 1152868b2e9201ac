"""All the microbenchmarks."""

from pathlib import Path

import arithmetic
import memory

BENCHES = {bench.name: bench for family in [arithmetic, memory] for bench in family.benches()}


def write_all(parent: Path) -> list[Path]:
    return [bench.write(parent) for bench in BENCHES.values()]
