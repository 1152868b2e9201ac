"""Expressions in C++ about Blackwell's atoms, for `layouts.py`."""

import itertools
import random
from dataclasses import dataclass

from sources import SWIZZLES, shape

pick = random.choice
# Each shape of a load or a store, with the registers of one repeat.
ACCESSES = {"32dp32b": 1, "16dp32b": 1, "16dp64b": 1, "16dp128b": 2, "16dp256b": 4}
COPY_SHAPES = ["128dp256bit", "128dp128bit", "4dp256bit", "4x32dp128bit", "2x64dp128bitlw0213", "2x64dp128bitlw0123"]
MATRIX_COPIES = [
    *(f"SM100_U8x{values}_LDSM_T" for values in (8, 16)),
    *(f"SM100_U8x{values}_STSM_T" for values in (4, 8, 16)),
    *(f"SM100_SU{bits}_DU8x16_x{count}_LDSM_N" for bits in (4, 6) for count in (1, 2, 4)),
]
WIDE_COPIES = [f"SM100_{verb}_256bit_CACHE_NOALLOCATION" for verb in ("LOAD", "STORE")]
TMEM_ACCESSES = [
    f"SM100_TMEM_{verb}_{name}{1 << power}x{packed}"
    for verb in ("LOAD", "STORE")
    for name, registers in ACCESSES.items()
    for power in range(8)
    for packed in ("", "_16b")
    if registers << power <= 128
]
TMEM_COPIES = [f"SM100_UTCCP_{name}_{blocks}cta" for name in COPY_SHAPES for blocks in (1, 2)]
EVERY_COPY = itertools.cycle(TMEM_ACCESSES + TMEM_COPIES + MATRIX_COPIES + WIDE_COPIES)

NARROW = ["float_e4m3_t", "float_e5m2_t", "float_e2m3_t", "float_e3m2_t", "float_e2m1_t"]
# Each kind of product, with the types of A and B, their width in shared memory, and the types of C.
KINDS = {
    "TF32": (["tfloat32_t"], 32, ["float"]),
    "F16BF16": (["half_t"], 16, ["float", "half_t"]),
    "S8": (["int8_t", "uint8_t"], 8, ["int32_t"]),
    "F8F6F4": (NARROW, 8, ["float", "half_t"]),
    "MXF8F6F4": (NARROW, 8, ["float"]),
    "MXF4": (["float_e2m1_t"], 4, ["float"]),
}
OF_WIDTH = {4: "float_e2m1_t", 8: "uint8_t", 16: "half_t", 32: "tfloat32_t"}


def members(owner: str, names: list[str]) -> str:
    return f"make_tuple({', '.join(f'typename {owner}::{name}{{}}' for name in names)})"


def copy_traits() -> str:
    """All layouts of a copy operation. The operations come in turn, so 173 expressions cover them."""
    name = next(EVERY_COPY)
    addresses = ["ValID"] * (name in TMEM_ACCESSES + TMEM_COPIES)
    return members(f"Copy_Traits<{name}>", ["ThrID", "SrcLayout", "DstLayout", "RefLayout", *addresses])


@dataclass
class Umma:
    """An atom of tcgen05.mma, as a type. `bits` is the width of A and B in shared memory."""

    name: str
    shape: list[int]
    blocks: int
    bits: int
    majors: list[str]
    vector: int

    def tiled(self) -> str:
        return f"make_tiled_mma({self.name}{{}})"


def umma(kinds: list[str], widths: list[int]) -> Umma:
    kind = pick(kinds)
    inputs, bits, outputs = KINDS[kind]
    is_scaled = kind.startswith("MX")
    blocks = pick([1, 2])
    source = "SS" if is_scaled else pick(["SS", "SS", "TS"])
    m = blocks * pick([128] * 6 + [64] * (1 if is_scaled else 5))
    n = pick(widths)
    majors = [pick(["K", "K", "MN"]) if can else "K" for can in (bits > 4 and source == "SS", bits > 4)]
    vector = pick([16, 32]) if kind == "MXF4" else 32
    types = [pick(inputs), pick(inputs), pick(outputs)] + ["float_ue8m0_t"] * is_scaled
    operation = f"SM100_MMA_{kind}{'_2x1SM' * (blocks - 1)}_{source}"
    if kind == "F8F6F4" and source == "SS":
        constants = [f"integral_constant<UMMA::Major, UMMA::Major::{major}>" for major in majors]
        constants += ["integral_constant<UMMA::ScaleIn, UMMA::ScaleIn::One>"] * 2
        name = f"MMA_Traits<{', '.join([operation, *types, f'C<{m}>', f'C<{n}>', *constants])}>"
    else:
        numbers = [m, n] + [vector] * (kind == "MXF4")
        name = f"{operation}<{', '.join([*types, *map(str, numbers), *(f'UMMA::Major::{x}' for x in majors)])}>"
    return Umma(name, [m, n, 256 // bits], blocks, bits, majors, vector)


def layout_atom(bits: int, major: str, extents: list[int]) -> str:
    """One of the atoms of shared memory that the contiguous extent allows."""
    contiguous = extents[major == "K"] * bits // 8
    widths = SWIZZLES | ({"SW128_32B": 128} if major == "MN" else {})
    swizzle = pick([name for name, width in widths.items() if contiguous % width == 0] or ["INTER"])
    return f"UMMA::Layout_{major}_{swizzle}_Atom<{OF_WIDTH[bits]}>{{}}"


def in_shared(bits: int, layout: str) -> str:
    return f"make_tensor(make_smem_ptr<{OF_WIDTH[bits]}>(nullptr), {layout})"


def umma_atoms() -> str:
    """The tables, partitions, fragments and tensor copies of a tcgen05.mma. Some widths do not exist."""
    atom = umma(list(KINDS), [32, 64, 96, 128, 192, 256] * 4 + [8, 16, 24, 40, 48])
    mma = atom.tiled()
    tile = [atom.shape[0] * pick([1, 1, 2]), atom.shape[1], atom.shape[2] * pick([1, 2, 4])]
    operand, rows, columns = pick([("A", tile[0], tile[2]), ("B", tile[1], tile[2]), ("C", tile[0], tile[1])])
    block = random.randrange(atom.blocks)
    i = pick([0, 1])
    stages = pick([[], [3]])
    parted = f"partition_shape_{'AB'[i]}({mma}, {shape(tile[i], tile[2], *stages)})"
    order = pick(["", f", Step<_2, _1{', _3' * len(stages)}>{{}}"])
    block_atom = layout_atom(atom.bits, atom.majors[i], [tile[i] // atom.blocks, tile[2]])
    layout = f"UMMA::tile_to_mma_shape({block_atom}, {parted}{order})"
    all_of_a = f"tile_to_shape({layout_atom(atom.bits, atom.majors[0], tile[::2])}, {shape(*tile[::2])})"
    strides = "2048, _1{}" if atom.majors[i] == "K" else "_1{}, 2048"
    whole = "make_shape(1536, 1024)"
    matrix = f"make_tensor(make_gmem_ptr<{OF_WIDTH[atom.bits]}>(nullptr), {whole}, make_stride({strides}))"
    load = ["SM90_TMA_LOAD", "SM100_TMA_2SM_LOAD"][atom.blocks - 1] + pick(["", "_MULTICAST"])
    cluster = f"make_layout({shape(atom.blocks, pick([1, 2]), pick([1, 2]), 1)})"
    stage = f"{layout}(_, _, _, _0{{}})" if stages else layout
    copy = f"make_tma_atom_{'AB'[i]}_sm100({load}{{}}, {matrix}, {stage}, {shape(*tile)}, {mma}, {cluster})"
    return pick(
        [
            members(f"decltype({mma})", ["AtomThrID", "AtomShape_MNK", "ThrLayoutVMNK", f"Layout{operand}_TV"]),
            f"{mma}.get_layout{operand}_TV()",
            f"{mma}.get_slice({block}).partition_{operand}(make_identity_tensor({shape(rows, 2 * columns)}))",
            f"partition_shape_{operand}({mma}, {shape(2 * rows, columns)})",
            layout,
            f"{mma}.make_fragment_{'AB'[i]}({in_shared(atom.bits, layout)})",
            f"{mma}.get_slice({block}).partition_fragment_A({in_shared(atom.bits, all_of_a)})",
            f"partition_fragment_C({mma}, {shape(tile[0], tile[1])})",
            f"{mma}.make_fragment_C(partition_shape_C({mma}, {shape(tile[0], tile[1], 2)}))",
            pick([members(f"decltype({copy})", ["ThrID", "ValLayoutSrc"]), f"{copy}.get_tma_tensor({whole})"]),
        ]
    )


def tmem_fragment(element: str, storage: str, n: int) -> str:
    """A tensor in tensor memory."""
    kind, rows, allocations = pick(
        [
            ("1sm", pick([64, 128, 128]), ["", ", UMMA::TmemAllocMode::NonInterleaved"]),
            ("2sm", pick([32, 64, 128]), ["", "", ", UMMA::TmemAllocMode::Duplicated"]),
            ("ws_1sm", pick([32, 64, 128]), [""]),
        ]
    )
    fragment = f"UMMA::tmem_frg_{kind}<{element}, {storage}{pick(allocations)}>"
    extents = f"make_shape({shape(rows, n)}, _{pick([1, 1, 2])}{{}}, _1{{}})"
    return pick([f"make_tensor<{fragment}>({extents})", f"{fragment}::make({extents})"])


def tmem_copies() -> str:
    """Fragments in tensor memory, and the copies that fit them or do not."""
    element, storage, packed = pick(
        [("float", "uint32_t", "")] * 3
        + [("half_t", "uint32_t", "_16b"), ("half_t", "half_t", ""), ("uint8_t", "uint8_t", "")]
    )
    tensor = tmem_fragment(element, storage, pick([64, 128, 128, 256]))
    is_load = random.random() < 0.7
    operation = f"SM100_TMEM_{'LOAD' if is_load else 'STORE'}_{pick(list(ACCESSES))}{pick([1, 1, 2, 4, 8])}x{packed}"
    target = pick([tensor, f"{tensor}(make_coord(_, _), _0{{}}, _0{{}})"])
    copy = f"make_tmem_copy({operation}{{}}, {target})"
    tmem_side, register_side = "SD" if is_load else "DS"
    thread = f"{copy}.get_slice({random.randrange(128)})"
    blockwise = f"make_utccp_copy({pick(TMEM_COPIES)}{{}}, {target})"
    return pick(
        [
            tensor,
            members(f"decltype({pick([copy, copy, blockwise])})", ["Tiler_MN", "TiledLayout_TV"]),
            f"{copy}.get_layout{register_side}_TV()",
            f"{thread}.partition_{tmem_side}({target})",
            f"{thread}.partition_{register_side}(make_identity_tensor(shape({target})))",
            f"{blockwise}.get_slice(0).partition_{pick('SD')}({target})",
            members(f"Copy_Atom<{pick(TMEM_ACCESSES + TMEM_COPIES)}, {element}>", ["ValLayoutSrc", "ValLayoutDst"]),
        ]
    )


def block_scales() -> str:
    """The layouts of scale factors in global, shared and tensor memory."""
    atom = umma(["MXF8F6F4", "MXF4"], [64, 128, 192, 256])
    config = f"cutlass::detail::Sm1xxBlockScaledConfig<{atom.vector}>"
    operand = pick("AB")
    fixed = shape(128 * pick([1, 2, 5]), 128 * pick([1, 3]), 4 * atom.vector * pick([1, 2, 6]), pick([1, 3]))
    ragged = f"make_shape({', '.join(str(random.randrange(129, 2000)) for _ in range(3))}, 2)"
    tile = shape(*atom.shape[:2], atom.shape[2] * pick([4, 8]))
    shared = f"{config}::deduce_smem_layoutSF{operand}({atom.tiled()}, {tile})"
    tensor = f"make_tensor<typename decltype({atom.tiled()})::FrgTypeSF{operand}>(shape({shared}))"
    copy = f"make_utccp_copy(SM100_UTCCP_4x32dp128bit_{atom.blocks}cta{{}}, filter_zeros({tensor}))"
    return pick(
        [
            members(config, ["SfAtom", "Blk_MN", "Blk_SF"]),
            f"{config}::tile_atom_to_shape_SF{operand}({fixed})",
            f"{config}::tile_atom_to_shape_SF{operand}({ragged})",
            shared,
            tensor,
            f"{copy}.get_slice(0).partition_D(filter_zeros({tensor}))",
        ]
    )


def byte_atoms() -> str:
    """The warp-wide products of SM120, and the copies of bytes that feed them."""
    types = f"{pick(NARROW)}, {pick(NARROW)}"
    plain = f"SM120_16x8x32_TN<{types}, {pick(['float', 'half_t'])}>"
    scaled, k = pick(
        [
            (f"SM120_16x8x32_TN_VS<{types}, float, float_ue8m0_t, 32>", 32),
            (f"SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, {pick([16, 32])}>", 64),
        ]
    )
    scaled = f"SM120::BLOCKSCALED::{scaled}"
    warps = f"make_layout({shape(pick([1, 2]), pick([1, 2]), 1)})"
    mma = f"make_tiled_mma({plain}{{}}, {warps}, {shape(32, 64, 64)})"
    operand = pick("ABC")
    copy = f"make_tiled_copy_{operand}(Copy_Atom<{pick(MATRIX_COPIES)}, uint8_t>{{}}, {mma})"
    wide = f"Copy_Atom<{pick(WIDE_COPIES)}, {pick(['float', 'half_t'])}>{{}}"
    wide = f"make_tiled_copy({wide}, make_layout({shape(8, 4)}), make_layout({shape(pick([16, 32]), 1)}))"
    part = f"make_identity_tensor({shape(64, 2 * k)})"
    return pick(
        [
            members(f"MMA_Traits<{plain}>", ["ALayout", "BLayout", "CLayout"]),
            members(f"MMA_Traits<{scaled}>", ["ALayout", "BLayout", "CLayout", "SFALayout", "SFBLayout"]),
            f"make_tiled_mma({scaled}{{}}, {warps}).get_slice({random.randrange(32)}).partition_{operand}({part})",
            f"{pick([copy, copy, wide])}.get_layout{pick('SD')}_TV()",
            f"{copy}.get_slice({random.randrange(32)}).partition_{pick('SD')}(make_identity_tensor({shape(64, 64)}))",
        ]
    )


def umma_descriptors() -> str:
    """A tile whose descriptors `described` of `cute_oracle.py` prints."""
    bits = pick([4, 8, 8, 16, 32, 32])
    major = pick(["K", "MN", "MN"]) if bits > 4 else "K"
    rows = pick([16, 32, 48, 64, 64, 96, 128, 128, 192, 256])
    extents = [rows * pick([1, 1, 2]), 256 // bits * pick([1, 2, 3, 4])]
    order = pick(["", ", Step<_2, _1>{}"])
    layout = f"tile_to_shape({layout_atom(bits, major, extents)}, {shape(*extents)}{order})"
    return f"described<UMMA::Major::{major}, {rows}, {OF_WIDTH[bits]}>({layout})"


GENERATORS = copy_traits, umma_atoms, tmem_copies, block_scales, byte_atoms, umma_descriptors
