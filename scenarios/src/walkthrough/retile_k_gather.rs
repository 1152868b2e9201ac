//! One `ldmatrix.x4` fills two B fragments that are neighbours along K.

use lanescope_layout::{Layout, Operand, Side, Tensor};

use super::execution::{Fragment, Gemm, label};
use super::kernel::Type;
use super::writer::{Partitions, TranscriptWriter};
use crate::Result;

pub(super) fn write(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("The problem");
    writer.paragraph(
        "The B operand of one mma is 4 values a lane, but an ldmatrix.x4 delivers 8. So it fills two fragments. With
        a tile of 32 in K, those two are neighbours along K. In the registers F, which have the modes (value, n, k),
        the next fragment by index is the neighbour along N. Grouping F by eights therefore picks the wrong partner.",
    );
    writer.define("mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN, (1,1,1):(0,0,0), <16,8,32>)")?;
    writer.define("LD = Copy_Atom(SM75_U32x4_LDSM_N, f16); cb = make_tiled_copy_B(LD, mma); sB = (32,32):(32,1)")?;
    writer.derive(&[
        ("B input", "F = partition_fragment_B(mma, sB)"),
        ("B retile", "X = retile_D(cb, F)"),
        ("B direct", "N = zipped_divide(F, 8:1)"),
    ])?;
    steps(writer)?;
    compare(writer)?;
    execute(writer)
}

fn steps(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("What retile does");
    writer.paragraph(
        "It asks the copy where in the tile its fragments lie. The inverse of the thread-value layout maps (n,k) to
        thread + 32·value. Dividing by 32 threads and 4 values leaves the number of the fragment: it changes along K
        only.",
    );
    writer.derive(&[
        ("B TiledNumVal", "size(TiledLayout_TV(cb), 1)"),
        ("B AtomNumVal", "AtomNumVal = size(ValLayoutRef(LD), 1)"),
        (
            "B inverse with NK shape",
            "inverse = composition(right_inverse(TiledLayout_TV(cb)), make_layout(tile_shape(cb)))",
        ),
        ("B frg_layout_nk", "frg_layout_nk = upcast(inverse, 128)"),
        ("B gather shape", "extents = product_each(frg_layout_nk)"),
    ])?;
    writer.paragraph(
        "Inverted again, that is the order in which to gather fragments. Each brings its 4 values, and the whole is
        cut into what one instruction delivers.",
    );
    writer.derive(&[
        ("B gather", "gather = right_inverse(frg_layout_nk)"),
        ("B product", "product = logical_product(4:1, gather)"),
        ("B frg_layout_v", "frg_layout_v = zipped_divide(product, AtomNumVal)"),
    ])?;
    writer.paragraph(
        "Then it cuts F into tiles of 4 values, 1 fragment along N and 2 along K, puts each tile in that order, and
        drops the mode of size 1 that is left of the values.",
    );
    writer.derive(&[
        ("B tile", "tile = (size(F, 0), size(extents, 0), size(extents, 1))"),
        ("B t_tensor", "t_tensor = zipped_divide(F, tile)"),
        ("B v_tensor", "v_tensor = composition(t_tensor, (frg_layout_v, _))"),
        ("B selection", "selection = (0,_,_)"),
        ("B result", "slice(v_tensor, (_, selection))"),
    ])
}

fn compare(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("The two groupings");
    writer.paragraph(
        "These are the elements that lane 0 gets from the first ldmatrix, and the slots in which each grouping puts
        them.",
    );
    let mma = writer.mma("mma")?;
    let copy = writer.copy("cb")?;
    let tile = Tensor::identity((32, 32))?;
    let needed = Partitions::of_mma(&mma, Operand::B, &tile)?;
    let delivered = Partitions::of_copy(&copy, Side::Destination, &tile)?;
    writer.lines((0..8).map(|a| delivered.element(0, ((a, 0), 0, 0)).map(|(n, k)| format!("r[{a}] -> B({n},{k})"))))?;
    let [retiled, direct] = writer.layouts(["X", "N"])?;
    let slots = |layout: &Layout| -> Result<Vec<String>> {
        Ok(layout.mode(0)?.offsets()?.iter().map(i64::to_string).collect())
    };
    writer.lines(
        [("K", &retiled), ("Direct", &direct)]
            .map(|(name, layout)| Ok(format!("{name} group slots: {}", slots(layout)?.join(" ")))),
    )?;

    let regrouped = needed.retiled(&copy)?;
    let claim = "K-gather matches: the copy's value a is the mma's value a%4 of fragment a/4 along K, \
        as retile says, in slot a + 8n";
    writer.check(claim, [32, 4, 8], |[l, n, a]| {
        let element = needed.element(l, (a % 4, n, a / 4))?;
        let at = ((a, 0), n, 0);
        Ok(delivered.element(l, at)? == element
            && regrouped.element(l, at)? == element
            && retiled.eval(at)? == a + 8 * n)
    })?;
    writer.check("direct groups differ: in each lane, N takes other slots than X", [32], |[l]| {
        let fragment = mma.partition_fragment(Operand::B, &Layout::row_major((32, 32))?, l)?;
        Ok(slots(&copy.retile(&fragment)?)? != slots(&direct)?)
    })
}

fn execute(writer: &mut TranscriptWriter) -> Result<()> {
    writer.start_executing(
        "One warp multiplies a 16×32 tile by this B. It loads B a second time into other registers, through N.",
    );
    writer.define("sA = (16,32):(32,1); ca = make_tiled_copy_A(LD, mma)")?;
    writer
        .define("g2s = make_tiled_copy(Copy_Atom(SM80_CP_ASYNC_CACHEALWAYS<u128>, f16), (8,4):(4,1), (1,8):(0,1))")?;
    let mut gemm = Gemm::new(writer, Type::F32)?;
    let registers = gemm.kernel.registers(writer.layout("F")?, Type::F16)?;
    gemm.kernel.ldmatrix(&writer.copy("cb")?, &gemm.tile_b, &registers.with_layout(writer.layout("N")?))?;
    let direct = Fragment::new(&writer.mma("mma")?, Operand::B, registers, [32, 32])?;
    writer.show_ptx(&gemm.kernel, 4)?;
    gemm.check(writer)?;

    let run = gemm.kernel.run(label)?;
    writer.check(
        "through N, only the first and the last of the eight fragments hold their elements",
        [32, 32],
        |[l, v]| Ok(direct.holds(&run, [l, v], |n, k| label(1, n, k).to_f32())? == [0, 7].contains(&(v / 4))),
    )
}
