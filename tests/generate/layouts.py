"""Writes random layout expressions with the answers of CuTe itself, one JSON object a line.

    layouts.py KIND COUNT [--seed N] --include FOLDER...

The kinds `algebra`, `swizzles`, `tensors` and `tiled` are in the calculator's spelling, and those of `sources.py` and
`blackwell.py` in C++. The folders hold the headers of CUTLASS and of CUDA. It needs clang++, and no GPU.
"""

import argparse
import json
import math
import random
from collections.abc import Callable

import blackwell
from cute_oracle import answers, to_cpp
from sources import atoms, descriptors, hopper, tensor_copies

Leaves = list[tuple[int, int]]
EXTENTS = [1, 2, 2, 2, 3, 4, 4, 4, 5, 6, 8, 8, 16]
DIVIDES = ["composition", "logical_divide", "zipped_divide", "tiled_divide", "flat_divide"]
PRODUCTS = ["logical_product", "zipped_product", "tiled_product", "flat_product"]
# Each atom, with the width of A in bits.
ATOMS = {
    "SM75_16x8x8_F32F16F16F32_TN": 16,
    "SM80_16x8x16_F32BF16BF16F32_TN": 16,
    "SM80_16x8x16_F16F16F16F16_TN": 16,
    "SM80_16x8x4_F32TF32TF32F32_TN": 32,
    "SM80_16x8x8_F32TF32TF32F32_TN": 32,
    "SM80_8x8x4_F64F64F64F64_TN": 64,
    "SM80_8x8x16_S32U8S8S32_TN": 8,
    "SM80_8x8x32_S32U4S4S32_TN": 8,
    "SM80_16x8x32_S32S4S4S32_TN_SATURATE": 8,
    "SM89_16x8x32_F16E5M2E4M3F16_TN": 8,
}
TYPES = {8: "u8", 16: "f16", 32: "f32", 64: "u64", 128: "u128"}
pick = random.choice


def brackets(items: list[str]) -> str:
    return f"({','.join(items)})"


def nested(leaves: Leaves, bare: float = 0.85) -> tuple[str, str]:
    if len(leaves) == 1 and random.random() < bare:
        return str(leaves[0][0]), str(leaves[0][1])
    cuts = [0, *(i for i in range(1, len(leaves)) if random.random() < 0.7), len(leaves)]
    shapes, strides = zip(*(nested(leaves[a:b], 0.95) for a, b in zip(cuts, cuts[1:], strict=False)), strict=True)
    return brackets(list(shapes)), brackets(list(strides))


def strided(extents: list[int], gaps: list[int]) -> Leaves:
    strides = [0] * len(extents)
    stride = 1
    for i in random.sample(range(len(extents)), len(extents)):
        strides[i] = stride * pick(gaps)
        stride = strides[i] * extents[i]
    return list(zip(extents, strides, strict=True))


def layout(most: int = 5, signed: bool = False) -> str:
    leaves = strided(random.choices(EXTENTS, k=random.randint(1, most)), [1, 1, 1, 1, 2, 3])
    odd = [0, 0, 1, 1, 2, 4, 5, 8] + [-1, -2, -8] * signed
    return ":".join(nested([(e, pick(odd) if random.random() < 0.2 else d) for e, d in leaves]))


def tiler(depth: int = 0) -> str:
    if random.random() < [0.5, 0.1, 0][depth]:
        return brackets([tiler(depth + 1) for _ in range(pick([1, 2, 2, 2, 3]))])
    return pick([layout(2), layout(2), layout(3), str(pick(EXTENTS)), "_" if depth else "4"])


def coordinate(shape: str, keep: bool) -> str:
    parts = [(str(random.randrange(int(part))) if part.isdigit() else part) for part in split(shape)]
    return "".join("_" if part.isdigit() and keep and random.random() < 0.5 else part for part in parts)


def split(shape: str) -> list[str]:
    return shape.replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split()


def algebra() -> str:
    a = layout()
    signed = layout(signed=True)
    target = brackets([str(pick([12, 16, 48, 64, 96])) for _ in range(random.randint(1, 3))])
    order = brackets([str(random.randrange(3)) for _ in target.split(",")])
    return pick(
        [f"{name}({signed}, {tiler()})" for name in DIVIDES]
        + [f"{name}({layout(3)}, {tiler()})" for name in PRODUCTS]
        + [f"{name}({layout(3)}, {layout(3)})" for name in ["blocked_product", "raked_product"]]
        + [f"{name}({signed})" for name in ["coalesce", "right_inverse", "make_fragment_like", "cosize"]]
        + [f"{name}({signed}, {pick([1, 2, 3, 4, 8])})" for name in ["upcast", "downcast"]]
        + [f"{name}({signed}, {pick(['1', '(1)', '(1,1)', '(1,(1,1))'])})" for name in ["coalesce", "filter"]]
        + [
            f"composition({signed}, {layout(3, signed=True)})",
            f"complement({a})",
            f"complement({a}, {pick(['1', '24', '100', '1024', '(6,8)', '(5,(3,16))'])})",
            f"left_inverse({a})",
            f"max_common_vector({a}, {layout()})",
            f"group({a}, {random.randrange(2)}, {random.randrange(1, 4)})",
            f"slice({signed}, {coordinate(signed.split(':')[0], keep=True)})",
            f"crd2idx({signed}, {random.randrange(200)})",
            f"tile_to_shape({layout(2)}, {target})",
            f"tile_to_shape({layout(2)}, {target}, {order})",
        ]
    )


def swizzle() -> str:
    bits = pick([0, 1, 2, 2, 3, 3])
    return f"Sw<{bits},{random.randrange(5)},{max(1, bits + pick([0, 0, 1, 2])) * pick([1, 1, 1, -1])}>"


def swizzles() -> str:
    extents = random.choices([1, 2, 2, 4, 4, 8, 8, 16, 64, 3], k=random.randint(2, 4))
    shape, stride = nested(strided(extents, [1, 1, 1, 1, 2]))
    front = swizzle()
    a = f"{front} o {pick([0, 0, 0, 8, 64, 72, 5])} o {shape}:{stride}"
    return pick(
        [f"slice({a}, {coordinate(shape, keep=True)})"] * 8
        + [f"{name}({a}, {pick([1, 2, 4, 8, 16, 3])})" for name in ["upcast", "downcast"]]
        + [f"{name}({front} o 0 o {shape}:{stride})" for name in ["right_inverse", "left_inverse"]]
        + [
            f"crd2idx({a}, {coordinate(shape, keep=False)})",
            f"{pick(DIVIDES + PRODUCTS)}({a}, {tiler()})",
            f"max_common_vector({a}, {pick(['', front + ' o 0 o ', swizzle() + ' o 0 o '])}{shape}:{stride})",
            f"max_common_vector({layout()}, {a})",
        ]
    )


def tensors() -> str:
    m = pick([8, 16, 24, 100])
    n = pick([8, 32, 64])
    tensor = pick(
        [
            f"make_identity_tensor(({m},{n}))",
            f"make_identity_tensor((({m},2),{n},3))",
            f"make_tensor(({m},{n}):({n + 8},1))",
            f"make_tensor(Sw<2,2,3> o 0 o (16,{n}):({n},1))",
        ]
    )
    tile = f"({pick([2, 4, 8])},{pick(['4', '8', '2:2'])})"
    return pick(
        [
            f"local_tile({tensor}, {tile}, {pick(['(1,0)', '(1,_)', '(_,0)', '1', '(1)'])})",
            f"local_tile({tensor}, (4,2,8), (1,1,_), {pick(['(1,_,1)', '(_,1,1)'])})",
            f"local_partition({tensor}, {pick(['(4,8):(8,1)', '(2,4):(1,2)'])}, {random.randrange(8)})",
            f"{pick(DIVIDES)}({tensor}, {tiler()})",
            f"coalesce({tensor})",
        ]
    )


def tiled_mma() -> tuple[str, list[int], int, int]:
    """The expression of a tiled MMA, its tile, the width of A, and one of its threads."""
    atom = pick(list(ATOMS))
    warps = strided([pick([1, 2, 2, 4, 3]), pick([1, 2, 2]), pick([1, 1, 1, 2])], [1, 1, 1, 1, 1, 2])
    tile = [int(e) * w * pick([1, 2, 2]) for e, (w, _) in zip(atom.split("_")[1].split("x"), warps, strict=True)]
    permutations = [pick([str(e), str(e), "_", f"(2,2,{e // 4}):(1,{e // 2},2)"]) for e in tile]
    shape, stride = (brackets([str(x) for x in half]) for half in zip(*warps, strict=True))
    thread = random.randrange(32) + 32 * sum(random.randrange(extent) * stride for extent, stride in warps)
    return f"make_tiled_mma({atom}, {shape}:{stride}, <{','.join(permutations)}>)", tile, ATOMS[atom], thread


def data(rows: int, columns: int) -> str:
    rows = math.lcm(rows * pick([1, 2]), 8)
    columns = math.lcm(columns * pick([1, 2, 4]), 8)
    wide = math.gcd(columns, 64)
    stages = pick(["", "", ",3"])
    swizzled = [
        f"tile_to_shape({swizzle()} o 0 o (8,{wide}):({wide},1), ({rows},{columns}{stages}))",
        f"tile_to_shape({swizzle()} o 0 o ({math.gcd(rows, 64)},8):(1,{math.gcd(rows, 64)}), ({rows},{columns}))",
    ]
    return pick([*swizzled, *swizzled, f"({rows},{columns}):({columns + 8},1)", f"({rows},{columns}):(1,{rows})"])


def tiled() -> str:
    mma, (m, n, k), bits, thread = tiled_mma()
    operand, tile = pick([("A", (m, k)), ("B", (n, k)), ("C", (m, n))])
    count = pick([1, 2, 4])
    side = pick("SD")
    matrix = pick(["SM75_U32x{n}_LDSM_N", "SM75_U16x{t}_LDSM_T", "SM90_U32x{n}_STSM_N", "SM90_U16x{t}_STSM_T"])
    op = pick([matrix.format(n=count, t=2 * count)] * 4 + ["DefaultCopy", "UniversalCopy<u32>"])
    matched = f"make_tiled_copy_{operand}(Copy_Atom({op}, {TYPES[bits]}), {mma})"
    fragment = f"partition_fragment_{operand}({mma}, {data(*tile)}, {thread})"

    threads, values = (strided([pick(e), pick(e)], [1]) for e in ([2, 4, 8, 16, 3], [1, 2, 4, 8]))
    plain = pick(["UniversalCopy", "SM80_CP_ASYNC_CACHEALWAYS", "SM80_CP_ASYNC_CACHEGLOBAL_ZFILL"])
    atom = f"Copy_Atom({plain}<{TYPES[pick([16, 32, 64, 128])]}>, {TYPES[pick([8, 16, 32])]})"
    copy = f"make_tiled_copy({atom}, {':'.join(nested(threads))}, {':'.join(nested(values))})"
    target = data(threads[0][0] * values[0][0], threads[1][0] * values[1][0])
    return pick(
        [
            f"get_layout{operand}_TV({mma})",
            f"partition_{operand}({mma}, {data(*tile)}, {thread})",
            f"coalesce(partition_{operand}({mma}, {data(*tile)}, {thread}))",
            f"partition_{operand}({mma}, make_identity_tensor(({2 * tile[0]},{tile[1]})), {thread})",
            fragment,
            f"get_layout{side}_TV({pick([matched, copy])})",
            f"partition_{side}({matched}, {data(*tile)}, {thread})",
            f"partition_{side}({copy}, {target}, {random.randrange(threads[0][0] * threads[1][0])})",
            f"partition_{side}({copy}, make_tensor({target}), {random.randrange(threads[0][0] * threads[1][0])})",
            f"retile_{side}({matched}, {fragment})",
        ]
    )


def main() -> None:
    in_cpp = atoms, hopper, tensor_copies, descriptors, *blackwell.GENERATORS
    kinds: dict[str, Callable[[], str]] = {kind.__name__: kind for kind in (algebra, swizzles, tensors, tiled, *in_cpp)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--include", nargs="+", required=True)
    options = parser.parse_args()

    random.seed(options.seed)
    expressions = [kinds[options.kind]() for _ in range(options.count)]
    spell = str if kinds[options.kind] in in_cpp else to_cpp
    for expression, answer in answers(expressions, options.include, spell):
        print(json.dumps({"expr": expression} | ({"want": answer} if answer else {"error": True})), flush=True)


if __name__ == "__main__":
    main()
