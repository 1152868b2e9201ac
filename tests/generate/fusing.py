"""Random graphs of `mul` and `add`, with what `ptxas` fuses across and what it does not in between.

    fusing.py FOLDER [GRAPHS]

`out[graph, i, lane]` is the i-th result of a graph. A fused result differs from an unfused one in most lanes.
"""

import random
import sys
from pathlib import Path

import numpy as np
from cases import write_case
from numpy.typing import NDArray

RESULTS = 8
INPUTS = 5
TYPES = {"f32": 32, "f64": 64, "f16": 16, "f16x2": 32, "bf16": 16, "bf16x2": 32}
CONSTANTS = {
    "f32": ["0f40490FDB", "0f3F000000", "0f40800000", "0fBF800000", "0f3F800000"],
    "f64": ["0d400921FB54442D18", "0d3FE0000000000000", "0dBFF0000000000000"],
    "f16": ["0x4248"],
    "f16x2": ["0x42484170"],
    "bf16": ["0x4049"],
    "bf16x2": ["0x4049402E"],
}
STATEMENTS_BETWEEN = [
    "bar.sync 0;",
    "@%odd st.global.b32 [%scratch], %lane;",
    "@%odd bra SKIP; st.volatile.global.b32 [%scratch], %lane; SKIP:",
    "@%odd add.u32 %i, %i, 1;",
    "shfl.sync.bfly.b32 %i, %i, 1, 31, -1;",
    "membar.cta;",
    "div.rn.f32 %i, %i, %lane;",
    'mov.u32 %j, %lane; AGAIN: .pragma "nounroll"; xor.b32 %i, %i, %j; shr.u32 %j, %j, 1; '
    "setp.ne.u32 %more, %j, 0; @%more bra AGAIN;",
]


def graph(rng: random.Random, kind: str, index: int) -> list[str]:
    bits = TYPES[kind]
    ftz = ".ftz" if kind in ("f32", "f16") and rng.random() < 0.2 else ""
    values = [f"%x{i}" for i in range(INPUTS)]
    products = list[str]()
    unused = list[str]()
    lines = [f".reg .b{bits} %x<{INPUTS}>, %v<{RESULTS}>, %c;", f"mov.b{bits} %c, {rng.choice(CONSTANTS[kind])};"]
    lines += [f"ld.volatile.global.b{bits} %x{i}, [%in+{256 * ((index + 7 * i) % 32)}];" for i in range(INPUTS)]
    seen = set[frozenset[str]]()
    for name in (f"%v{i}" for i in range(RESULTS)):
        op = rng.choice(
            ["mul"] * 4 + ["add"] * 4 + ["sub", "sub", "neg"] + ["div.full", "div.approx"] * (kind == "f32")
        )
        op = op if products else "mul"
        multiplies = op.startswith(("mul", "div"))
        pool = values[:INPUTS] * 3 + values + ["%c"] * 4 if multiplies else values + products * 6
        a = rng.choice(products if op == "neg" else [v for v in pool if v != "%c"])
        b = rng.choice(pool)
        if a == b or frozenset((op[:3], a, b)) in seen:
            continue
        seen.add(frozenset((op[:3], a, b)))
        rounding = ".rn" if op in ("mul", "add", "sub") and rng.random() < 0.08 else ""
        operands = [a] if op == "neg" else [a, b]
        lines.append(f"{op}{rounding}{ftz}.{kind} {name}, {', '.join(operands)};")
        unused = [value for value in unused if value not in operands] + [name]
        values.append(name)
        products += [name] * (multiplies or op == "neg")
        if rng.random() < 0.12:
            lines.append(f"{{ {rng.choice(STATEMENTS_BETWEEN)} }}")
    stored = [value for value in values[INPUTS:] if value in unused or rng.random() < 0.05]
    first = RESULTS * index
    return lines + [
        f"st.volatile.global.b{bits} [%out+{256 * (first + i)}], {value};" for i, value in enumerate(stored)
    ]


def inputs_for(kind: str) -> NDArray[np.uint64]:
    normal = np.random.default_rng(1).standard_normal((32, 32, 2))
    if kind == "f64":
        return normal[..., 0].copy().view(np.uint64)
    single = normal.astype(np.float32).view(np.uint32).astype(np.uint64)
    if kind == "f32":
        return single[..., 0].copy()
    halves = single >> np.uint64(16) if kind.startswith("bf") else normal.astype(np.float16).view(np.uint16)
    return halves[..., 0].astype(np.uint64) | halves[..., 1].astype(np.uint64) << np.uint64(16)


def main() -> None:
    folder = Path(sys.argv[1])
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 16
    for kind in TYPES:
        rng = random.Random(kind)
        graphs = count * (4 if kind == "f32" else 1)
        lines = [
            ".visible .entry fusing(.param .u64 inputs, .param .u64 out)\n{",
            ".reg .pred %odd, %more; .reg .b32 %lane, %i, %j; .reg .b64 %in, %out, %scratch;",
            "mov.u32 %lane, %tid.x; and.b32 %i, %lane, 1; setp.ne.u32 %odd, %i, 0;",
            "ld.param.u64 %in, [inputs]; mad.wide.u32 %in, %lane, 8, %in;",
            "ld.param.u64 %out, [out]; mad.wide.u32 %out, %lane, 8, %out;",
            f"add.u64 %scratch, %out, {256 * RESULTS * graphs};",
        ]
        for index in range(graphs):
            lines += [f"{{ // graph {index}", *(f"    {line}" for line in graph(rng, kind, index)), "}"]
        ptx = "\n".join([*lines, "st.global.b32 [%scratch], %i;", "}\n"])
        about = f"{graphs} random graphs of {kind} products and sums"
        write_case(folder / kind, about, ptx, (1, 32), {"inputs": inputs_for(kind)}, ("u64", [graphs + 1, RESULTS, 32]))


if __name__ == "__main__":
    main()
