"""All the microbenchmarks."""

from pathlib import Path

import arithmetic
import asynchronous
import memory
import whole_gpu
from kernel import Bench

FAMILIES = [arithmetic.benches(), memory.benches(), asynchronous.benches(), whole_gpu.benches()]
BENCHES: dict[str, Bench] = {bench.name: bench for family in FAMILIES for bench in family}


def write_all(parent: Path) -> list[Path]:
    return [bench.write(parent) for bench in BENCHES.values()]
