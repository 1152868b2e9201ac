"""Random expressions in C++ about the atoms of Volta, Turing and Hopper, for `layouts.py`."""

import math
import random
from dataclasses import dataclass

pick = random.choice
TYPES = {
    "F16": ("half_t", 16),
    "BF16": ("bfloat16_t", 16),
    "TF32": ("tfloat32_t", 32),
    "F32": ("float", 32),
    "E4M3": ("float_e4m3_t", 8),
    "E5M2": ("float_e5m2_t", 8),
    "S8": ("int8_t", 8),
    "U8": ("uint8_t", 8),
    "S32": ("int32_t", 32),
}
SWIZZLES = {"INTER": 16, "SW32": 32, "SW64": 64, "SW128": 128}


@dataclass
class Warpgroup:
    """An atom of wgmma. `letters` are those of D, A and B."""

    name: str
    shape: list[int]
    letters: list[str]
    majors: list[str]


def shape(*extents: int) -> str:
    return f"Shape<{', '.join(f'Int<{extent}>' for extent in extents)}>{{}}"


def warpgroup() -> Warpgroup:
    letters = pick(
        [
            [pick(["F16", "F32"]), "F16", "F16"],
            ["F32", "BF16", "BF16"],
            ["F32", "TF32", "TF32"],
            [pick(["F16", "F32"]), pick(["E4M3", "E5M2"]), pick(["E4M3", "E5M2"])],
            ["S32", pick(["S8", "U8"]), pick(["S8", "U8"])],
        ]
    )
    bits = TYPES[letters[1]][1]
    n = 8 * random.randint(1, 32)
    source = pick(["SS", "RS"])
    majors = [pick(["K", "MN"]) if can else "K" for can in (bits == 16 and source == "SS", bits == 16)]
    if bits == 16:
        suffix = f"<GMMA::Major::{majors[0]}, GMMA::Major::{majors[1]}>"
    else:
        suffix = pick(["_TN", "_TN_SATURATE"]) if letters[0] == "S32" else "_TN<>"
    return Warpgroup(
        f"SM90_64x{n}x{256 // bits}_{''.join(letters)}_{source}{suffix}", [64, n, 256 // bits], letters, majors
    )


def atoms() -> str:
    """An atom's table, or that of a tiled MMA, or a thread's part."""
    accumulator = pick(["F16", "F32"])
    k = pick([4, 8, 16])
    atom = warpgroup()
    name, extents = pick(
        [(atom.name, atom.shape)] * 6
        + [(f"SM70_8x8x4_{accumulator}F16F16{accumulator}_{pick(['TN', 'NT', 'NN', 'TT'])}", [8, 8, 4])] * 3
        + [
            pick([("SM75_16x8x8_F32F16F16F32_TN", [16, 8, 8]), ("SM75_8x8x16_S32S8S8S32_TN", [8, 8, 16])]),
            (f"SM90_16x8x{k}_{4 * pick(['F64', 'C64'])}_TN", [16, 8, k]),
            ("UniversalFMA<float>", [1, 1, 1]),
        ]
    )
    groups = [pick([1, 2, 2, 3, 4]), pick([1, 1, 2]), 1]
    tile = [extent * count * pick([1, 2]) for extent, count in zip(extents, groups, strict=True)]
    threads = f"make_layout({shape(*groups)}, {pick(['LayoutLeft', 'LayoutRight'])}{{}})"
    mma = f"make_tiled_mma({name}{{}}, {threads}{pick(['', ', ' + shape(*tile)])})"
    operand, rows, columns = pick([("A", tile[0], tile[2]), ("B", tile[1], tile[2]), ("C", tile[0], tile[1])])
    thread = random.randrange(math.prod(groups) * {1: 1, 64: 128}.get(extents[0], 4 if "SM70" in name else 32))
    return pick(
        [
            f"typename MMA_Traits<{name}>::{operand}Layout{{}}",
            f"{mma}.get_layout{operand}_TV()",
            f"{mma}.get_slice({thread}).partition_{operand}(make_identity_tensor({shape(rows, 2 * columns)}))",
            f"partition_shape_{operand}({mma}, {shape(2 * rows, columns)})",
        ]
    )


def tile_in_shared(element: str, major: str, extents: list[int]) -> str:
    """A layout of (rows, k, stages…), with a swizzle that its contiguous extent allows."""
    name, bits = TYPES[element]
    contiguous = extents[major == "K"] * bits // 8
    swizzle = pick([swizzle for swizzle, width in SWIZZLES.items() if contiguous % width == 0])
    order = pick(["", f", Step<_2, _1{', _3' * (len(extents) - 2)}>{{}}"])
    return f"tile_to_shape(GMMA::Layout_{major}_{swizzle}_Atom<{name}>{{}}, {shape(*extents)}{order})"


def hopper() -> str:
    """The layouts, partitions and fragments of a wgmma's operands, the selectors, and stmatrix."""
    atom = warpgroup()
    m, n, k = atom.shape
    groups = pick([1, 2])
    mma = f"make_tiled_mma({atom.name}{{}}, Layout<Shape<_{groups}, _1, _1>>{{}})"
    i = pick([0, 1])
    element = TYPES[atom.letters[1 + i]][0]
    extents = [[m * groups, n][i] * pick([1, 2]), k * pick([1, 2, 4]), pick([1, 2])]
    layout = tile_in_shared(atom.letters[1 + i], atom.majors[i], extents)
    tensor = f"make_tensor(make_smem_ptr<{element}>(nullptr), {layout})"
    thread = random.randrange(128 * groups)
    part = f"{mma}.get_slice({thread}).partition_{'AB'[i]}({tensor})"
    types = ", ".join(TYPES[atom.letters[j]][0] for j in (1, 2, 0))
    selected = f"GMMA::{pick(['ss', 'rs'])}_op_selector<{types}, {shape(128, n * pick([1, 2, 3]), 4 * k)[:-2]}>()"
    store = f"Copy_Atom<{pick(['SM90_U32x4_STSM_N', 'SM90_U32x2_STSM_N', 'SM90_U16x8_STSM_T'])}, half_t>{{}}"
    result = f"make_tensor(make_smem_ptr<half_t>(nullptr), {tile_in_shared('F16', pick(['K', 'MN']), [m * groups, n])})"
    result = pick([result, f"as_position_independent_swizzle_tensor({result})"])
    return pick(
        [
            layout,
            part,
            f"layout({mma}.make_fragment_{'AB'[i]}({part}))",
            f"layout({mma}.get_slice({thread}).partition_fragment_{'AB'[i]}({tensor}))",
            f"layout(partition_fragment_C({mma}, {shape(m * groups * 2, n)}))",
            pick([f"{layout}(_, _, _0{{}})", f"take<0, 2>({layout})", f"{layout}({random.randrange(512)})"]),
            pick([f"upcast<2>({layout})", f"as_position_independent_swizzle_layout({layout})", f"cosize({layout})"]),
            pick([f"recast<uint128_t>({tensor})", f"group_modes<0, 2>({tensor})", f"{tensor}(_, 1, _)"]),
            f"tile_shape(make_tiled_mma({selected}))",
            f"make_tiled_copy_C({store}, {mma}).get_slice({thread}).partition_D({result})",
        ]
    )


def descriptors() -> str:
    """A tile whose descriptors `described` of `cute_oracle.py` prints. Some have none."""
    element = pick(["F16", "F16", "BF16", "TF32", "E4M3", "S8"])
    name, bits = TYPES[element]
    major = pick(["K", "MN"]) if bits == 16 else "K"
    rows = pick([8, 16, 24, 32, 48, 64, 64, 64, 96, 128, 192, 256])
    extents = [rows * pick([1, 1, 2]), 256 // bits * pick([1, 2, 3, 4, 8])]
    layout = tile_in_shared(element, major, extents)
    if random.random() < 0.2:
        width = pick([16, 32, 64, 128]) * 8 // bits
        pitch = width + pick([0, 0, 128 // bits])
        atom = f"Layout<Shape<_8, Int<{width}>>, Stride<Int<{pitch}>, _1>>"
        atom = f"ComposedLayout<Swizzle<{random.randrange(4)}, 4, 3>, smem_ptr_flag_bits<{bits}>, {atom}>{{}}"
        layout = f"tile_to_shape({atom}, {shape(extents[0], math.lcm(width, extents[1]))})"
    return f"described<GMMA::Major::{major}, {rows}, {name}>({layout})"


def tensor_copies() -> str:
    """A tensor copy's layouts, for a tensor whose extents and outer strides are known only at run time."""
    element = pick(["F16", "TF32", "E4M3"])
    name = TYPES[element][0]
    major = pick(["K", "MN"])
    extents = [pick([32, 64, 128, 256]), pick([32, 64, 128])]
    layout = tile_in_shared(element, major, extents)
    batch = pick(["", ", 6"])
    whole = f"make_shape(1024, 512{batch})"
    strides = ("2048, _1{}" if major == "K" else "_1{}, 2048") + (batch and ", 4194304")
    tensor = f"make_tensor(make_gmem_ptr<{name}>(nullptr), {whole}, make_stride({strides}))"
    blocks = pick([1, 1, 2, 4])
    operation = "SM90_TMA_LOAD_MULTICAST" if blocks > 1 else pick(["SM90_TMA_LOAD", "SM90_TMA_STORE"])
    arguments = f"{operation}{{}}, {tensor}, {layout}, {shape(*extents)}, _{blocks}{{}}"
    copy = f"make_tma_copy({arguments})"
    atom = f"make_tma_atom({arguments})"
    tile = f"local_tile({copy}.get_tma_tensor({whole}), {shape(*extents)}, make_coord(1, _{batch and ', 2'}))"
    shared = f"make_tensor(make_smem_ptr<{name}>(nullptr), {layout})"
    block = random.randrange(blocks)
    grouped = f"group_modes<0, 2>({shared}), group_modes<0, 2>({tile})"
    return pick(
        [
            f"typename decltype({copy})::TiledLayout_TV{{}}",
            f"{atom}.get_tma_tensor({whole})",
            f"{copy}.get_slice({block}).partition_S({tile})",
            f"{copy}.get_slice({block}).partition_D({shared})",
            f"get<{pick([0, 1])}>(tma_partition({atom}, {block}, Layout<_{blocks}>{{}}, {grouped}))",
        ]
    )
