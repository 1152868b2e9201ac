//! Parts 2, 5 and 6: from an atom's table to the thread-value layout of a block.

use crate::Result;
use crate::walkthrough::layout_basics::a_element;
use crate::walkthrough::writer::{Element, TranscriptWriter};

/// The (m, k) of value `v` of thread `t`, with two warps along M.
pub(super) fn tiled_a_element(t: i64, v: i64) -> Element {
    let (m, k) = a_element(t % 32, v);
    (m + 16 * (t / 32 % 2), k)
}

/// The index of value `v` of thread `t` in the 32×16 tile of A.
pub(super) fn tiled_a_index(t: i64, v: i64) -> i64 {
    tiled_a_element(t, v).0 + 32 * tiled_a_element(t, v).1
}

pub(super) fn steps(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("2. From the atom to 2×2 warps");
    writer.paragraph(
        "An ldmatrix must deliver what the mma needs, so its TV layout is the mma's. That starts from a tile whose
        offsets are its indices, and takes four steps. The first applies the permutations, and the second cuts out
        atoms.",
    );
    writer.define("atom = SM80_16x8x16_F16F16F16F16_TN; mma = make_tiled_mma(atom, (2,2):(1,2), <32,32,16>)")?;
    writer.derive(&[
        ("get_layoutA/ref_A", "ref_A = make_layout((32,16))"),
        ("get_layoutA/t_tile", "t_tile = (size(tile_shape(mma), 0), size(tile_shape(mma), 2))"),
        ("get_layoutA/t_tensor", "t_tensor = logical_divide(ref_A, t_tile)"),
        ("get_layoutA/zipped_divide(ref_A,t_tile)", "zipped_divide(ref_A, t_tile)"),
        ("get_layoutA/logical_divide(t_tensor,a_tile)", "a_tile = <16:1, 16:1>; logical_divide(t_tensor, a_tile)"),
        ("get_layoutA/a_tensor", "a_tensor = zipped_divide(t_tensor, a_tile)"),
    ])?;
    writer.paragraph(
        "The third turns the atom's (m,k) into (lane, value). The fourth deals the atoms out to warps, and moves the
        lanes next to them. Without the third, it would take the atom's rows for lanes. The first changes nothing
        until part 6.",
    );
    writer.derive(&[
        ("get_layoutA/tv_tensor", "tv_tensor = composition(a_tensor, <LayoutA_TV(atom), _>)"),
        ("get_layoutA/thr_tile", "thr_tile = <_, <2:1, 1:0>>"),
        ("get_layoutA/thread_divide_before_atom_TV", "zipped_divide(a_tensor, thr_tile)"),
        ("get_layoutA/logical_divide(tv_tensor,thr_tile)", "logical_divide(tv_tensor, thr_tile)"),
        ("get_layoutA/thrfrg_A(ref_A)", "thrfrg = zipped_divide(tv_tensor, thr_tile)"),
        (
            "get_layoutA/without_first_divide_dimension_only",
            "unpermuted = zipped_divide(composition(zipped_divide(ref_A, a_tile), <LayoutA_TV(atom), _>), thr_tile)",
        ),
    ])?;
    writer.paragraph(
        "That covers 64 threads, since A has no N. The two warps along N hold the same values, so they come in with
        stride 0. Last, the inverse of the thread layout turns a thread index into (lane, warp m, warp n, warp k).",
    );
    writer.define("VMNK = get_thr_layout_vmnk(mma)")?;
    writer.derive(&[
        ("get_layoutA/atile", "atile = <_, <(2,2):(1,0), _>>"),
        ("get_layoutA/complement(ThrLayoutVMNK)", "complement(VMNK)"),
        ("get_layoutA/inverse_extended_threads", "inverse = right_inverse(make_layout(VMNK, complement(VMNK)))"),
        ("get_layoutA/thridx_2_thrid", "thridx_2_thrid = composition((size(VMNK),1):(1,0), inverse)"),
        ("get_layoutA/with_N_warps", "with_N_warps = composition(thrfrg, <atile, _>)"),
        ("get_layoutA/final_TV", "final_TV = composition(with_N_warps, <thridx_2_thrid, _>)"),
    ])?;

    writer.paragraph(
        "With l = t%32, value v of thread t should be m = l/4 + 8·(v/2%2) + 16·(t/32%2) and k = 2·(l%4) + v%2 +
        8·(v/4).",
    );
    let [thrfrg, unpermuted, built_in] = writer.layouts(["thrfrg", "unpermuted", "thrfrg_A(mma, ref_A)"])?;
    let [ids, all_warps, last, tv] =
        writer.layouts(["thridx_2_thrid", "with_N_warps", "final_TV", "get_layoutA_TV(mma)"])?;
    writer.facts(
        "thrfrg has 64 threads, and with_N_warps 128",
        [thrfrg.extents()[0] == 64, all_warps.extents()[0] == 128],
    )?;
    writer.check("thridx_2_thrid is the identity here", [128], |[t]| Ok(ids.eval(t)? == t))?;
    for (name, layout) in
        [("thrfrg", thrfrg), ("the version without the first step", unpermuted), ("thrfrg_A", built_in)]
    {
        writer.check(&format!("{name} at (t%64, v) is m + 32k"), [128, 8], |[t, v]| {
            Ok(layout.eval((t % 64, v))? == tiled_a_index(t, v))
        })?;
    }
    writer
        .check("with_N_warps(t,v) is m + 32k", [128, 8], |[t, v]| Ok(all_warps.eval((t, v))? == tiled_a_index(t, v)))?;
    writer.check("final_TV is get_layoutA_TV", [128, 8], |[t, v]| Ok(last.eval((t, v))? == tv.eval((t, v))?))?;
    writer.facts(
        "threads 109 and 45 both have A(27,10), or index 347, as value 6",
        [last.eval((109, 6))? == 347, last.eval((45, 6))? == 347],
    )
}

pub(super) fn gaps(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("5. Warps with gaps");
    writer.paragraph(
        "Why did part 2 add a complement before inverting? A right inverse ends at the first offset that is missing.
        The complement fills the gaps, so the inverse reaches every thread, and a projection then drops the filler's
        digit. It has size 4 but takes indices up to 7, because a layout's last leaf has no bound.",
    );
    writer.derive(&[
        ("thread inverse/gapped L", "L = (2,2):(1,4)"),
        ("thread inverse/complement(L)", "complement(L)"),
        ("thread inverse/completed layout", "completed = make_layout(L, complement(L))"),
        ("thread inverse/right_inverse(L)", "right_inverse(L)"),
        ("thread inverse/right_inverse(completed)", "I = right_inverse(completed)"),
        ("thread inverse/project", "project = (4,1):(1,0)"),
    ])?;
    let [gapped, completed, inverse, project, both] =
        writer.layouts(["L", "completed", "I", "project", "composition(project, I)"])?;
    let sizes = [writer.int("size(right_inverse(L))")? == 2, inverse.size() == 8];
    writer.facts("the inverse of L has size 2, and I has size 8", sizes)?;
    writer.check("completed(I(x)) is x", [8], |[x]| Ok(completed.eval(inverse.eval(x)?)? == x))?;
    writer.check("project(I(x)) is I(x)%4", [8], |[x]| Ok(project.eval(inverse.eval(x)?)? == inverse.eval(x)? % 4))?;
    writer.check("L(i) is i%2 + 4·(i/2)", [4], |[i]| Ok(gapped.eval(i)? == i % 2 + 4 * (i / 2)))?;
    writer.check("project after I maps L(i) back to i", [4], |[i]| Ok(both.eval(gapped.eval(i)?)? == i))?;

    writer.paragraph("With L as its warp layout, the mma runs on warps 0, 1, 4 and 5.");
    writer.define("sparse = make_tiled_mma(atom, L, <32,32,16>)")?;
    writer.derive(&[
        ("thread inverse/sparse MMA L", "Q = get_thr_layout_vmnk(sparse)"),
        ("thread inverse/sparse MMA complement", "complement(Q)"),
    ])?;
    writer
        .define("inverse = right_inverse(make_layout(Q, complement(Q))); ids = composition((128,1):(1,0), inverse)")?;
    let sizes =
        writer.layouts(["Q", "right_inverse(Q)", "inverse", "right_inverse(VMNK)"])?.map(|layout| layout.size());
    writer.check(
        "Q has 128 threads; its inverse reaches 64, the completed one 256, and the dense one 128",
        [4],
        |[i]| Ok(sizes[i as usize] == [128, 64, 256, 128][i as usize]),
    )?;
    let [q, ids, sparse, dense] = writer.layouts(["Q", "ids", "get_layoutA_TV(sparse)", "get_layoutA_TV(mma)"])?;
    writer.check("Q(i) is i%64 + 128·(i/64)", [128], |[i]| Ok(q.eval(i)? == i % 64 + 128 * (i / 64)))?;
    writer.check("ids maps Q(i) back to i", [128], |[i]| Ok(ids.eval(q.eval(i)?)? == i))?;
    writer.check("thread Q(i) holds what thread i holds in the dense mma", [128, 8], |[i, v]| {
        Ok(sparse.eval((q.eval(i)?, v))? == dense.eval((i, v))?)
    })
}

pub(super) fn permutation(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("6. A permutation");
    writer.paragraph(
        "This is what the first step of part 2 is for. A layout in place of the tile's extent reorders the rows
        before the atoms are cut out. With p(u) = 16·(u%2) + u/2, what was row u of the mma is now row p(u) of the
        matrix.",
    );
    writer.define("P = (2,16):(16,1); permuted = make_tiled_mma(atom, (2,2):(1,2), <P,32,16>)")?;
    writer.derive(&[
        ("permuted get_layoutA/ref_A", "ref_A"),
        ("permuted get_layoutA/t_tensor", "t_tensor = logical_divide(ref_A, <P,16>)"),
    ])?;
    let [permutation, reference, divided] = writer.layouts(["P", "ref_A", "t_tensor"])?;
    let [permuted, unpermuted] = writer.layouts(["thrfrg_A(permuted, ref_A)", "unpermuted"])?;
    let p = |u: i64| 16 * (u % 2) + u / 2;
    let [m, _, k] = writer.mma("permuted")?.tile_shape();
    writer.facts("the tile is still 32 in M and 16 in K", [(m, k) == (32, 16)])?;
    writer.check("P(x) is p(x)", [32], |[x]| Ok(permutation.eval(x)? == p(x)))?;
    writer.check("ref_A(x,y) is x + 32y", [32, 16], |[x, y]| Ok(reference.eval((x, y))? == x + 32 * y))?;
    writer.check("t_tensor((x,0),(y,0)) is p(x) + 32y", [32, 16], |[x, y]| {
        Ok(divided.eval(((x, 0), (y, 0)))? == p(x) + 32 * y)
    })?;
    writer.check("thrfrg_A(t,v) is p(m) + 32k, with m and k of part 2", [64, 8], |[t, v]| {
        let (m, k) = tiled_a_element(t, v);
        Ok(permuted.eval((t, v))? == p(m) + 32 * k)
    })?;
    writer.check("without the first step it is m + 32k, and P is lost", [64, 8], |[t, v]| {
        Ok(unpermuted.eval((t, v))? == tiled_a_index(t, v))
    })?;
    writer.facts(
        "so value 2 of thread 0 is row 4 with it, and row 8 without",
        [permuted.eval((0, 2))? == 4, unpermuted.eval((0, 2))? == 8],
    )
}
