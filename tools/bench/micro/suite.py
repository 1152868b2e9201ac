"""All the microbenchmarks."""

from pathlib import Path

import arithmetic
import memory
from kernel import Bench

BENCHES: dict[str, Bench] = {bench.name: bench for family in [arithmetic, memory] for bench in family.benches()}


def write_all(parent: Path) -> list[Path]:
    return [bench.write(parent) for bench in BENCHES.values()]
