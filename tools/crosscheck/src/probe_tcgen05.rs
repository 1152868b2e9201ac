//! The code of a `tcgen05.mma` on the registers of one tile, which go through shared and tensor memory.

use lanescope_isa::op::TensorProduct;
use lanescope_isa::{Mma, Type};

use crate::probe::{Vector, operand_rows, scale_selectors};

/// Stores an input row as eight rows of 16 bytes, at each of these offsets from `%at`. Narrow elements are packed.
fn store_matrix(ty: Type, row: usize, offsets: &[usize]) -> String {
    let Some(bits) = ty.packed_bits() else {
        return offsets.iter().map(|offset| format!("st.shared.b32 [%at+{offset}], %r{row};\n")).collect();
    };
    let padding = if bits == 4 { 2 } else { 0 };
    let pack = (0..4).map(|index| {
        let so_far = if index == 0 { "0" } else { "%word" };
        format!(
            "shr.u32 %t, %r{row}, {};\nbfi.b32 %word, %t, {so_far}, {}, {bits};\n",
            8 * index + padding,
            bits * index
        )
    });
    let stores = (0..bits as usize / 2).flat_map(|byte| {
        offsets
            .iter()
            .map(move |offset| format!("shr.u32 %t, %word, {};\nst.shared.b8 [%at+{}], %t;\n", 8 * byte, offset + byte))
    });
    pack.chain(stores).collect()
}

/// Sets `%at` to the place of a lane's elements in a matrix, with `warp_bytes` from warp to warp.
fn lane_address(ty: Type, warp_bytes: usize) -> String {
    format!(
        "shr.u32 %t, %lane, 2;\nmad.lo.u32 %at, %t, 16, %tile;\nand.b32 %t, %lane, 3;\nmad.lo.u32 %at, %t, {}, %at;\n\
         mad.lo.u32 %at, %warp, {warp_bytes}, %at;\n",
        ty.packed_bits().unwrap_or(8) / 2
    )
}

/// Fills a column: lane l of tensor memory gets the input row of lane `first` of quad l mod 8, or with `has_halves` and
/// bit 3 of l that of the next lane.
fn store_column(row: usize, first: u32, has_halves: bool, column: u32) -> String {
    format!(
        "bfe.u32 %word, %lane, 3, {};\nand.b32 %t, %lane, 7;\nmad.lo.u32 %t, %t, 4, %word;\nadd.u32 %t, %t, {first};\n\
         shfl.sync.idx.b32 %word, %r{row}, %t, 31, -1;\ntcgen05.st.sync.aligned.32x32b.x1.b32 [%own+{column}], {{%word}};\n",
        u32::from(has_halves)
    )
}

pub(crate) fn body(mma: &Mma) -> String {
    let form = mma.form();
    let [a, b, c] = operand_rows(mma);
    let mut operands = lane_address(form.types.a, 512);
    for (index, row) in a.enumerate() {
        let first = 128 * (index % 2) + 2048 * (index / 2);
        operands += &store_matrix(form.types.a, row, &[first, first + 256]);
    }
    operands += &lane_address(form.types.b, 0);
    for (index, row) in b.enumerate() {
        operands += &store_matrix(form.types.b, row, &[4096 + 128 * index]);
    }
    let [shape, unpack, pack] =
        if form.types.d == Type::F16 { ["16x128b.x1", ".unpack::16b", ".pack::16b"] } else { ["16x256b.x1", "", ""] };
    let [starts, sums] =
        [Vector::new('r', c.clone(), Type::B32), Vector::new('d', 0..c.len(), Type::B32)].map(|it| it.text);
    let store = |lane: u32| format!("tcgen05.st.sync.aligned.{shape}{unpack}.b32 [%own+{}], {starts};\n", lane << 16);
    let mut columns = store(0) + &store(16);
    let scale_bytes = [0, 1].map(|side| form.scaling.map_or(0, |scaling| scale_selectors(scaling, side)[0]));
    let (product, descriptor) = TensorProduct::of_tile(form, scale_bytes);
    let mut rest = descriptor.to_string();
    if product.is_sparse {
        columns += &(store_column(c.end, 0, true, 8) + &store_column(c.end, 2, true, 9));
        rest = format!("[%columns+8], {rest}");
    }
    let mut modifiers = product.kind.name().to_string();
    if let Some(scaling) = form.scaling {
        let [of_a, of_b] = [0, 1].map(|side| (mma.first_scale_input() + 3 * side, scale_selectors(scaling, side)[1]));
        columns.extend((16..20).map(|column| store_column(of_a.0, 2 * of_a.1, true, column)));
        columns += &store_column(of_b.0, of_b.1, false, 24);
        modifiers += &format!(".block_scale.scale_vec::{}X", scaling.blocks);
        rest += ", [%columns+16], [%columns+24]";
    }
    let sparse = if product.is_sparse { ".sp" } else { "" };
    include_str!("probe_tcgen05.ptx")
        .replace("$operands", &operands)
        .replace("$columns", &columns)
        .replace("$product", &format!("tcgen05.mma{sparse}.cta_group::1.{modifiers} [%columns], %a, %b, {rest}"))
        .replace("$results", &format!("tcgen05.ld.sync.aligned.{shape}{pack}.b32 {sums}, [%own];"))
}
