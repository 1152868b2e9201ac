"""Random runs of neighbouring shared-memory accesses, which `ptxas` merges, narrows or leaves.

    merging.py FOLDER [RUNS]

One access to a line, in runs that end with a barrier. The recorded counters tell what the machine code has.
"""

import random
import sys
from pathlib import Path

import numpy as np
from cases import write_case

STATEMENTS_BETWEEN = [
    "st.global.b32 [%out], %sum;",
    "@%odd st.global.b32 [%out], %sum;",
    "shfl.sync.bfly.b32 %sum, %sum, 1, 31, -1;",
    "bar.warp.sync -1;",
]


def run(rng: random.Random, index: int, loads: bool) -> list[str]:
    size = rng.choice([2, 4, 4, 4, 8])
    pitch = size * rng.choice([1, 2, 3, 4, 4, 6, 8, 8, 12, 16])
    bits = 8 * size
    lines = [
        f".reg .b32 %at, %row; .reg .b{bits} %v<32>;",
        f"ld.volatile.global.u32 %row, [%in+{128 * (index % 8)}];",
        f"mov.u32 %at, tile; mad.lo.u32 %at, %row, {pitch}, %at;",
    ]
    first = rng.choice([0, 0, 0, 1, 2])
    length = rng.choice([2, 3, 4, 4, 6, 8])
    count = 2 if rng.random() < 0.25 and pitch % (2 * size) == 0 else 1
    places = [count * (first + i) for i in range(length) if rng.random() < 0.9]
    if rng.random() < 0.2:
        rng.shuffle(places)
    used = []
    for place in places:
        names = [f"%v{place + i}" for i in range(count)]
        kind, data = (f"v2.b{bits}", f"{{{', '.join(names)}}}") if count == 2 else (f"b{bits}", names[0])
        if loads:
            lines.append(f"ld.shared.{kind} {data}, [%at+{size * place}];")
            used += names[: rng.choice([1, 2, 2, 2])]
        else:
            lines.append(f"st.shared.{kind} [%at+{size * place}], {data};")
            used += names
        if rng.random() < 0.08:
            lines.append(rng.choice(STATEMENTS_BETWEEN))
    if loads:
        return lines + [f"st.volatile.global.b{bits} [%out], {name};" for name in used]
    return [*lines[:3], *(f"ld.volatile.global.b{bits} {name}, [%out];" for name in used), *lines[3:]]


def main() -> None:
    folder = Path(sys.argv[1])
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 60
    rows = np.array(
        [np.random.default_rng(seed).permutation(32) if seed else range(32) for seed in range(8)], np.uint32
    )
    for name in ("loads", "stores"):
        rng = random.Random(name)
        lines = [
            ".visible .entry merging(.param .u64 rows, .param .u64 out)\n{",
            ".shared .align 16 .b8 tile[4608];",
            ".reg .pred %odd; .reg .b32 %lane, %sum; .reg .b64 %in, %out;",
            "mov.u32 %lane, %tid.x; and.b32 %sum, %lane, 1; setp.ne.u32 %odd, %sum, 0;",
            "ld.param.u64 %in, [rows]; mad.wide.u32 %in, %lane, 4, %in;",
            "ld.param.u64 %out, [out]; mad.wide.u32 %out, %lane, 8, %out;",
        ]
        for index in range(count):
            body = run(rng, index, name == "loads")
            lines += [f"{{ // run {index}", *(f"    {line}" for line in [*body, "bar.sync 0;"]), "}"]
        ptx = "\n".join([*lines, "st.global.u32 [%out], %sum;", "st.global.u32 [%out+4], %lane;", "}\n"])
        write_case(folder / name, f"{count} random runs of shared {name}", ptx, (1, 32), {"rows": rows}, ("u64", [32]))


if __name__ == "__main__":
    main()
