//! Parts 3 and 4: the `ldmatrix` copies that feed the tiled MMA.

use lanescope_layout::{Operand, Side, Tensor};

use super::tiled_mma::{tiled_a_element, tiled_a_index};
use crate::Result;
use crate::walkthrough::writer::{Element, Partitions, TranscriptWriter};

/// The (n, k) of value `v` of thread `t`.
fn b_element(t: i64, v: i64) -> Element {
    let l = t % 32;
    let a = v % 4;
    (l / 4 + 8 * (t / 64) + 16 * (v / 4), 2 * (l % 4) + a % 2 + 8 * (a / 2))
}

/// The (m, n) of value `v` of thread `t`.
fn c_element(t: i64, v: i64) -> Element {
    let l = t % 32;
    let a = v % 4;
    (l / 4 + 8 * (a / 2) + 16 * (t / 32 % 2), 2 * (l % 4) + a % 2 + 8 * (t / 64) + 16 * (v / 4))
}

fn index((row, column): Element) -> i64 {
    row + 32 * column
}

pub(super) fn b_and_c(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("3. B and C");
    writer.paragraph(
        "B takes the same steps. Its atom is only 8 wide, so two warps cover 16 of the tile's 32 columns, and each
        takes a second turn. That repeat ends up among the thread's values, next to the atom's four.",
    );
    writer.derive(&[
        ("MMA-B/AtomLayoutB_TV", "LayoutB_TV(atom)"),
        ("MMA-B/ref_B", "ref_B = make_layout((32,16))"),
        ("MMA-B/b_tensor", "b_tensor = zipped_divide(logical_divide(ref_B, (32,16)), <8:1, 16:1>)"),
        ("MMA-B/tv_tensor", "tv_tensor = composition(b_tensor, <LayoutB_TV(atom), _>)"),
        ("MMA-B/logical_divide(tv_tensor,thr_tile)", "logical_divide(tv_tensor, thr_tile)"),
        ("MMA-B/thrfrg_B(ref_B)", "thrfrg = zipped_divide(tv_tensor, thr_tile)"),
        ("MMA-B/get_layoutB_TV", "get_layoutB_TV(mma)"),
        ("MMA-B/partition_B shape", "shape(partition_B(mma, make_identity_tensor((32,16))))"),
        ("MMA-C/partition_C shape", "shape(partition_C(mma, make_identity_tensor((32,32))))"),
    ])?;
    writer.paragraph(
        "Those eight values are what one ldmatrix.x4 delivers. On a 128×64 tile the mma sees 8 fragments of 4 along
        N, and the copy sees 4 of 8.",
    );
    writer.define("LD = Copy_Atom(SM75_U32x4_LDSM_N, f16); cb = make_tiled_copy_B(LD, mma); sB = (128,64):(64,1)")?;
    writer.derive(&[
        ("MMA-B/register layout", "F = partition_fragment_B(mma, sB)"),
        ("MMA-B/retile_D register layout", "X = retile_D(cb, F)"),
        ("MMA-B/Copy partition_D shape", "shape(partition_D(cb, make_identity_tensor((128,64))))"),
        ("MMA-B/Copy partition_S shape", "shape(partition_S(cb, sB))"),
    ])?;
    let mma = writer.mma("mma")?;
    let copy = writer.copy("cb")?;
    let tile = Tensor::identity((32, 16))?;
    let b = Partitions::of_mma(&mma, Operand::B, &tile)?;
    let c = Partitions::of_mma(&mma, Operand::C, &Tensor::identity((32, 32))?)?;
    let delivered = Partitions::of_copy(&copy, Side::Destination, &tile)?;
    writer.paragraph("Lane 0's values from one ldmatrix, as the atom's (value, repeat along N), and as elements of B:");
    writer.lines(
        (0..8).map(|v| delivered.element(0, v).map(|(n, k)| format!("{v} -> ({},{}) -> ({n},{k})", v % 4, v / 4))),
    )?;

    let sizes = [writer.int("size(b_tensor, 1, 0)")? == 4, writer.int("size(thrfrg, 1, 1, 0)")? == 2];
    writer.facts("the tile has 4 atoms along N, and a warp 2 of them", sizes)?;
    for (claim, parts) in [("a thread has 8 values of B", &b), ("a thread has 8 values of C", &c)] {
        writer.check(claim, [128], |[t]| Ok(parts.part(t).size() == 8))?;
    }
    let [b_tv, thrfrg, c_tv] = writer.layouts(["get_layoutB_TV(mma)", "thrfrg", "get_layoutC_TV(mma)"])?;
    let claim = "partition_B at (a,r,0) is n = l/4 + 8·(t/64) + 16r, k = 2·(l%4) + a%2 + 8·(a/2)";
    writer.check(claim, [128, 4, 2], |[t, a, r]| Ok(b.element(t, (a, r, 0))? == b_element(t, a + 4 * r)))?;
    writer.check("so is value v = a + 4r of partition_D", [128, 8], |[t, v]| {
        Ok(delivered.element(t, v)? == b_element(t, v))
    })?;
    writer
        .check("get_layoutB_TV(t,v) is n + 32k", [128, 8], |[t, v]| Ok(b_tv.eval((t, v))? == index(b_element(t, v))))?;
    writer.check("so is thrfrg at (l + 32·(t/64), v)", [128, 8], |[t, v]| {
        Ok(thrfrg.eval((t % 32 + 32 * (t / 64), v))? == index(b_element(t, v)))
    })?;
    let claim = "partition_C at (a,0,r) is m = l/4 + 8·(a/2) + 16·(t/32%2), n = 2·(l%4) + a%2 + 8·(t/64) + 16r";
    writer.check(claim, [128, 4, 2], |[t, a, r]| Ok(c.element(t, (a, 0, r))? == c_element(t, a + 4 * r)))?;
    writer
        .check("get_layoutC_TV(t,v) is m + 32n", [128, 8], |[t, v]| Ok(c_tv.eval((t, v))? == index(c_element(t, v))))?;
    writer.check_cover(
        "each element of B is held by two threads, one in each warp along M",
        [128, 8],
        [32, 16],
        2,
        |t, v| b.element(t, v),
    )?;
    writer.check_cover("each element of C is held by one", [128, 8], [32, 32], 1, |t, v| c.element(t, v))?;
    let shared = writer.layout("sB")?;
    let fragment = |t| mma.partition_fragment(Operand::B, &shared, t);
    writer.check("in every thread, F has 8 fragments of 4 values along N", [128], |[t]| {
        Ok(fragment(t)?.extents()[..2] == [4, 8])
    })?;
    writer.check("and X has 4 of 8", [128], |[t]| Ok(copy.retile(&fragment(t)?)?.extents()[..2] == [8, 4]))?;

    writer.paragraph(
        "On the whole tile, the copy's (v,i,j) should be the mma's (v%4, 2i + v/4, j). A lane should address the row
        l%8 + 8·(t/64) + 16·(l/16) + 32i, from column 8·(l/8%2) + 16j on.",
    );
    let start = |t: i64| (t % 8 + 8 * (t / 64) + 16 * (t % 32 / 16), 8 * (t / 8 % 2));
    whole_tile(writer, Operand::B, ["cb", "sB"], |v, i, j| (v % 4, 2 * i + v / 4, j), start)
}

pub(super) fn a(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("4. A");
    writer.paragraph(
        "A tiled copy is an atom, a TV layout and a tile. The TV layout says who ends up with what, so it is the
        mma's. Who gives which address is derived from it.",
    );
    writer.derive(&[
        ("MMA/AtomLayoutA_TV", "LayoutA_TV(atom)"),
        ("MMA/ThrLayoutVMNK", "VMNK"),
        ("MMA/tile_shape", "tile_shape(mma)"),
        ("MMA/get_layoutA_TV", "TV = get_layoutA_TV(mma)"),
    ])?;
    writer.define("ca = make_tiled_copy_impl(LD, TV, (32,16))")?;
    writer.derive(&[
        ("MMA-A/Tiler_MN", "tile_shape(ca)"),
        ("MMA-A/TiledLayout_TV", "TiledLayout_TV(ca)"),
        ("MMA-A/get_layoutS_TV", "get_layoutS_TV(ca)"),
        ("MMA-A/get_layoutD_TV", "get_layoutD_TV(ca)"),
        ("MMA-A/AtomLayoutSrc", "ValLayoutSrc(LD)"),
        ("MMA-A/AtomLayoutDst", "ValLayoutDst(LD)"),
        ("MMA-A/AtomLayoutRef", "ValLayoutRef(LD)"),
        ("MMA-A/simplified row-major shared layout", "sA = (128,64):(64,1)"),
        ("MMA-A/register layout", "F = partition_fragment_A(mma, sA)"),
        ("MMA-A/retile_D register layout", "X = retile_D(ca, F)"),
        ("MMA-A/partition_S shape", "shape(partition_S(ca, sA))"),
    ])?;
    let mma = writer.mma("mma")?;
    let copy = writer.copy("ca")?;
    let tile = Tensor::identity((32, 16))?;
    let needed = Partitions::of_mma(&mma, Operand::A, &tile)?;
    let read = Partitions::of_copy(&copy, Side::Source, &tile)?;
    let delivered = Partitions::of_copy(&copy, Side::Destination, &tile)?;
    let [tv, written] = writer.layouts(["TV", "get_layoutD_TV(ca)"])?;
    let start = |t: i64| (t % 16 + 16 * (t / 32 % 2), 8 * (t % 32 / 16));
    for (claim, parts) in [("partition_A gives the (m,k) of part 2", &needed), ("so does partition_D", &delivered)] {
        writer.check(claim, [128, 8], |[t, v]| Ok(parts.element(t, v)? == tiled_a_element(t, v)))?;
    }
    writer.check("partition_S gives row l%16 + 16·(t/32%2), column 8·(l/16) + v", [128, 8], |[t, v]| {
        Ok(read.element(t, v)? == (start(t).0, start(t).1 + v))
    })?;
    writer.check("TV(t,v) is m + 32k", [128, 8], |[t, v]| Ok(tv.eval((t, v))? == tiled_a_index(t, v)))?;
    writer.check("get_layoutD_TV is TV", [128, 8], |[t, v]| Ok(written.eval((t, v))? == tv.eval((t, v))?))?;
    for (claim, parts) in
        [("each element is read by two threads, one in each warp along N", &read), ("and received by two", &delivered)]
    {
        writer.check_cover(claim, [128, 8], [32, 16], 2, |t, v| parts.element(t, v))?;
    }
    writer.paragraph(
        "On the whole tile, the copy and the mma should agree on (v,i,j), with i counting 32 rows and j 16 columns.",
    );
    whole_tile(writer, Operand::A, ["ca", "sA"], |v, i, j| (v, i, j), start)?;

    writer.paragraph(
        "A classic mistake is to build the copy from the layout of the addresses. The route is then applied twice,
        and the eight elements at a lane's address are no longer one row.",
    );
    writer.define("wrong = make_tiled_copy_impl(LD, get_layoutS_TV(ca), (32,16))")?;
    let wrong = Partitions::of_copy(&writer.copy("wrong")?, Side::Source, &tile)?;
    let elements =
        (0..8).map(|u| wrong.element(0, u).map(|(m, k)| format!("({m},{k})"))).collect::<Result<Vec<_>>>()?;
    writer.lines([Ok(format!("wrong source lane 0 coordinates: {}", elements.join(" ")))])?;
    writer.check("its element u is (u/2, u%2)", [8], |[u]| Ok(wrong.element(0, u)? == (u / 2, u % 2)))?;
    let is_same = writer.copy("make_tiled_copy_A(LD, mma)")? == copy;
    writer.facts("make_tiled_copy_A(LD, mma) is ca, and leaves no room for that mistake", [is_same])
}

/// Checks a copy on the whole 128×64 tile. `in_mma` turns the copy's coordinate into the mma's, and `start` is a
/// thread's first element in shared memory.
fn whole_tile(
    writer: &mut TranscriptWriter,
    operand: Operand,
    [copy, shared]: [&str; 2],
    in_mma: fn(i64, i64, i64) -> (i64, i64, i64),
    start: fn(i64) -> Element,
) -> Result<()> {
    let copy = writer.copy(copy)?;
    let tile = Tensor::identity((128, 64))?;
    let all = [128, 8, 4, 4];
    let needed = Partitions::of_mma(&writer.mma("mma")?, operand, &tile)?;
    let delivered = Partitions::of_copy(&copy, Side::Destination, &tile)?;
    let read = Partitions::of_copy(&copy, Side::Source, &tile)?;
    let offsets = Partitions::of_copy(&copy, Side::Source, &writer.tensor(shared)?)?;
    let [fragment, retiled] = writer.layouts(["F", "X"])?;
    let element = |[t, v, i, j]: [i64; 4]| (start(t).0 + 32 * i, start(t).1 + v + 16 * j);
    writer.check("register aliases: X and F name the same slot", all, |[_, v, i, j]| {
        Ok(retiled.eval((v, i, j))? == fragment.eval(in_mma(v, i, j))?)
    })?;
    writer.check("partition_D and the mma's partition name the same element", all, |[t, v, i, j]| {
        Ok(delivered.element(t, (v, i, j))? == needed.element(t, in_mma(v, i, j))?)
    })?;
    writer.check("partition_S names that row and column", all, |point @ [t, v, i, j]| {
        Ok(read.element(t, (v, i, j))? == element(point))
    })?;
    writer.check("source addresses: it lies at 64·row + column", all, |point @ [t, v, i, j]| {
        Ok(offsets.offset(t, (v, i, j))? == 64 * element(point).0 + element(point).1)
    })?;
    writer.check("which is v elements after the lane's address", all, |[t, v, i, j]| {
        Ok(offsets.offset(t, (v, i, j))? == offsets.offset(t, (0, i, j))? + v)
    })
}
