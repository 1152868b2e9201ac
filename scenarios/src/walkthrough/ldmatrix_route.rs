//! One warp loads one A tile.

use half::f16;
use lanescope_layout::{Layout, Operand, Side, Tensor, upcast};

use super::execution::Gemm;
use super::kernel::Type;
use super::writer::{Partitions, TranscriptWriter};
use crate::Result;

pub(super) fn write(writer: &mut TranscriptWriter) -> Result<()> {
    one_element(writer)?;
    every_route(writer)?;
    registers(writer)?;
    execute(writer)
}

/// The element of A that is followed. It stands out among its neighbours.
fn a(m: i64, k: i64) -> i64 {
    if (m, k) == (0, 9) { 37 } else { 16 * m + k }
}

/// The elements of A, row by row.
fn memory() -> Vec<i64> {
    (0..256).map(|i| a(i / 16, i % 16)).collect()
}

/// A (lane, value) from `lane + 32 · value`.
fn lane_and_value(index: i64) -> (i64, i64) {
    (index % 32, index / 32)
}

/// The (lane, slot) to which the hardware delivers column `c` of the row that lane `s` addresses.
fn delivery(s: i64, c: i64) -> (i64, i64) {
    (4 * (s % 8) + c / 2, 2 * (s / 8) + c % 2)
}

/// Each lane's source row, as elements and as offsets.
fn rows(writer: &mut TranscriptWriter) -> Result<(Partitions, Partitions)> {
    let copy = writer.copy("ca")?;
    Ok((
        Partitions::of_copy(&copy, Side::Source, &Tensor::identity((16, 16))?)?,
        Partitions::of_copy(&copy, Side::Source, &writer.tensor("sA")?)?,
    ))
}

fn one_element(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Three numberings");
    writer.paragraph(
        "With ldmatrix, the lane that gives an address is not the lane that gets the data. The mma fixes who must end
        up with what: q = F(lane, value) is the index of an element of A. A copy atom numbers the 256 elements that
        it moves in its own way, e, and says who has each on either side. Ref is the side that is matched with the
        mma.",
    );
    writer.define("atom = SM80_16x8x16_F16F16F16F16_TN; mma = make_tiled_mma(atom); sA = (16,16):(16,1)")?;
    writer.define("LD = Copy_Atom(SM75_U32x4_LDSM_N, f16); ca = make_tiled_copy_A(LD, mma)")?;
    writer.derive(&[
        ("MMA ALayout", "LayoutA_TV(atom)"),
        ("TiledLayout_TV", "F = TiledLayout_TV(ca)"),
        ("AtomLayoutSrc (half units)", "Src = ValLayoutSrc(LD)"),
        ("AtomLayoutDst (half units)", "Dst = ValLayoutDst(LD)"),
        ("AtomLayoutRef (half units)", "Ref = ValLayoutRef(LD)"),
    ])?;
    writer.paragraph("Going to e on one side and back from e on the other gives the route, as lane + 32·value.");
    writer.derive(&[
        ("source TV -> reference TV", "to_ref = composition(right_inverse(Ref), Src)"),
        ("destination TV -> source TV", "to_src = composition(right_inverse(Src), Dst)"),
    ])?;

    writer.heading("One element");
    writer.paragraph(
        "Lane 0 needs A(0,9) as its value 5. Backwards from there, that is element 1 of the row that lane 16
        addresses. Forwards again, lane 16's row leads to lane 0. The addresses are those of a tile at 0x1000.",
    );
    let [f, src, dst, to_ref, to_src, written] =
        writer.layouts(["F", "Src", "Dst", "to_ref", "to_src", "get_layoutD_TV(ca)"])?;
    let q = f.eval((0, 5))?;
    let copied = written.eval((0, 5))?;
    let e = dst.eval((0, 5))?;
    let (lane, value) = lane_and_value(to_src.eval((0, 5))?);
    let (elements, offsets) = rows(writer)?;
    let forwards = |p: i64| {
        let e = src.eval((16, p))?;
        let tv = to_ref.eval((16, p))?;
        let (m, k) = elements.element(16, p)?;
        let offset = offsets.offset(16, p)?;
        let (l, v) = lane_and_value(tv);
        let q = f.eval(tv)?;
        Ok(format!(
            "(16,{p})    | {e} | ({l},{v})        | {tv} | {q} | A({m},{k}) | {offset:<11} | {:#x}",
            0x1000 + 2 * offset
        ))
    };
    writer.lines([
        Ok(format!("MMA target (0,5): q={q}; Copy final destination q={copied}")),
        Ok(format!("Copy route: destination (0,5) -> e={e} -> source ({lane},{value})\n")),
        Ok("source TV | e   | reference TV | tv  | q   | A(m,k) | half offset | example byte address".into()),
        forwards(0),
        forwards(1),
    ])?;
    writer.facts(
        "the mma and the copy agree on q = 144, which is e = 129, from (16,1)",
        [(q, copied, e, lane, value) == (144, 144, 129, 16, 1)],
    )?;
    writer.check("element p of lane 16 is e = 128+p, and goes to (0, 4+p)", [2], |[p]| {
        Ok(src.eval((16, p))? == 128 + p && lane_and_value(to_ref.eval((16, p))?) == (0, 4 + p))
    })?;
    writer.check("it is q = 128+16p, or A(0, 8+p), at offset 8+p", [2], |[p]| {
        Ok(f.eval(to_ref.eval((16, p))?)? == 128 + 16 * p
            && elements.element(16, p)? == (0, 8 + p)
            && offsets.offset(16, p)? == 8 + p)
    })
}

fn every_route(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Every route");
    writer.paragraph(
        "Nobody wrote down which row a lane should address. It falls out of partition_S, which applies F after
        to_ref.",
    );
    let (elements, offsets) = rows(writer)?;
    writer.lines((0..4).map(|b| {
        let first = elements.element(8 * b, 0)?;
        let last = elements.element(8 * b + 7, 7)?;
        Ok(format!("lanes {:2}..{:2}: A rows {}..{}, K {}..{}", 8 * b, 8 * b + 7, first.0, last.0, first.1, last.1))
    }))?;
    writer.check("lane s addresses a multiple of 16 bytes", [32], |[s]| Ok(2 * offsets.offset(s, 0)? % 16 == 0))?;
    writer.check("its row starts at A(s%8 + 8·(s/8%2), 8·(s/16))", [32], |[s]| {
        Ok(elements.element(s, 0)? == (s % 8 + 8 * (s / 8 % 2), 8 * (s / 16)))
    })?;
    writer.check("its element c lies c columns on", [32, 8], |[s, c]| {
        let (m, k) = elements.element(s, 0)?;
        Ok(elements.element(s, c)? == (m, k + c))
    })?;
    writer
        .check("and c places on in memory", [32, 8], |[s, c]| Ok(offsets.offset(s, c)? == offsets.offset(s, 0)? + c))?;

    writer.paragraph(
        "The hardware delivers element c of lane s to lane d = 4·(s%8) + c/2, as its value w = 2·(s/8) + c%2.",
    );
    let [f, src, dst, to_ref, s_a] = writer.layouts(["F", "Src", "Dst", "to_ref", "sA"])?;
    let copy = writer.copy("ca")?;
    let memory = memory();
    let needed = Partitions::of_mma(&writer.mma("mma")?, Operand::A, &Tensor::identity((16, 16))?)?;
    writer.check("Src(s,c) is Dst(d,w)", [32, 8], |[s, c]| Ok(src.eval((s, c))? == dst.eval(delivery(s, c))?))?;
    writer.check("F after to_ref is the index of the element that lane s has there", [32, 8], |[s, c]| {
        let (m, k) = elements.element(s, c)?;
        Ok(f.eval(to_ref.eval((s, c))?)? == m + 16 * k)
    })?;
    writer.check("that element is the one that partition_A gives lane d as value w", [32, 8], |[s, c]| {
        let (d, slot) = delivery(s, c);
        Ok(elements.element(s, c)? == needed.element(d, slot)?)
    })?;
    writer.check("hardware routes: lane s's part of the tensor sA holds A at that element", [32, 8], |[s, c]| {
        let (m, k) = elements.element(s, c)?;
        Ok(*copy.partition(Side::Source, &Tensor::new(&memory[..], 0, s_a.clone()), s)?.get(c)? == a(m, k))
    })?;
    writer.check_cover("each (d,w) is reached by one route", [32, 8], [32, 8], 1, |s, c| {
        Ok(lane_and_value(to_ref.eval((s, c))?))
    })
}

fn registers(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Two views of four registers");
    writer.paragraph(
        "The mma sees a lane's eight halves as tCrA, and the copy sees them as tXrA. retile moves nothing: the two
        are views of the same slots. Below, A(m,k) is 16m+k, except that A(0,9) is 37.",
    );
    writer.derive(&[
        ("lane 0 tCrA layout", "tCrA = partition_fragment_A(mma, sA)"),
        ("lane 0 tXrA layout", "tXrA = retile_D(ca, tCrA)"),
    ])?;
    let [fragment, to_src] = writer.layouts(["tCrA", "to_src"])?;
    let copy = writer.copy("ca")?;
    let (_, offsets) = rows(writer)?;
    let memory = memory();
    let needed = Partitions::of_mma(&writer.mma("mma")?, Operand::A, &Tensor::identity((16, 16))?)?;
    // All lanes' slots in one array, filled along the routes.
    let mma_view = |l: i64| Tensor::new((), 8 * l, fragment.clone());
    let copy_view = |l: i64| copy.retile(&mma_view(l));
    let mut slots = [0; 256];
    for (l, v) in (0..256).map(lane_and_value) {
        let (s, c) = lane_and_value(to_src.eval((l, v))?);
        slots[copy_view(l)?.offset(v)? as usize] = memory[offsets.offset(s, c)? as usize];
    }
    writer.lines((0..4).map(|j| Ok(format!("dst{j} / a{j}: low={}, high={}", slots[2 * j], slots[2 * j + 1]))))?;

    writer.check("tXrA starts where tCrA does", [32], |[l]| Ok(copy_view(l)?.offset(0)? == mma_view(l).offset(0)?))?;
    writer.check("tXrA(v,0,0) and tCrA(v,0,0) are one slot", [32, 8], |[l, v]| {
        Ok(copy_view(l)?.offset((v, 0, 0))? == mma_view(l).offset((v, 0, 0))?)
    })?;
    writer.check(
        "fragment slots: filled through tXrA along the routes, tCrA holds what partition_A names",
        [32, 8],
        |[l, v]| {
            let (m, k) = needed.element(l, v)?;
            Ok(slots[mma_view(l).offset(v)? as usize] == a(m, k))
        },
    )?;
    let words = |view: Tensor| -> Result<Tensor> {
        Ok(Tensor::new((), view.offset(0)? / 2, upcast::<Layout>(&view.layout().inner().mode(0)?, 2)?))
    };
    let both = |l: i64| -> Result<_> { Ok((words(mma_view(l))?, words(copy_view(l)?)?)) };
    writer.check("as 32-bit words, each view has four", [32], |[l]| {
        both(l).map(|(c, x)| c.size() == 4 && x.size() == 4)
    })?;
    writer.check("word j of the two is one register", [32, 4], |[l, j]| {
        both(l).and_then(|(c, x)| Ok(c.offset(j)? == x.offset(j)?))
    })?;
    writer.check(
        "packed operands: word j has value 2j in its low half and 2j+1 in its high half",
        [32, 4],
        |[l, j]| {
            let view = mma_view(l);
            let word = both(l)?.0.offset(j)?;
            Ok(view.offset(2 * j)? == 2 * word && view.offset(2 * j + 1)? == 2 * word + 1)
        },
    )?;
    writer.facts("slot 5 of lane 0 holds 37", [slots[5] == 37])
}

fn execute(writer: &mut TranscriptWriter) -> Result<()> {
    writer.start_executing(
        "Now the instructions themselves. cp.async brings the tiles in, each lane gives ldmatrix the address from its
        partition_S, and mma reads the registers that tCrA names. With the identity for B, the product is A again.",
    );
    writer.define("sB = sA; cb = make_tiled_copy_B(Copy_Atom(SM75_U32x2_LDSM_N, f16), mma)")?;
    writer
        .define("g2s = make_tiled_copy(Copy_Atom(SM80_CP_ASYNC_CACHEALWAYS<u128>, f16), (16,2):(2,1), (1,8):(0,1))")?;
    let gemm = Gemm::new(writer, Type::F16)?;
    writer.show_ptx(&gemm.kernel, 3)?;
    let run =
        gemm.kernel.run(|matrix, m, k| f16::from_f32(if matrix == 0 { a(m, k) } else { (m == k).into() } as f32))?;
    let slot = |v| run.value(&gemm.a.registers, 0, v);
    writer.lines(
        (0..4).map(|j| Ok(format!("lane 0 after ldmatrix, %r{j}: low={}, high={}", slot(2 * j)?, slot(2 * j + 1)?))),
    )?;
    writer.facts("the high half of lane 0's third register is 37", [slot(5)? == 37.0])?;
    writer.check_fragment(
        "A times the identity is A, in the accumulators that partition_C names",
        &run,
        &gemm.c,
        |m, n| a(m, n) as f32,
    )?;
    gemm.check(writer)
}
