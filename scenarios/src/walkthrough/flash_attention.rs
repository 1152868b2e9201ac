//! The layouts of a flash-attention kernel: four warps on 64×64 tiles.

use lanescope_layout::{Operand, Side, Tensor, TiledCopy};

use super::execution::{Fragment, label, product, small_integer};
use super::kernel::{Kernel, Type};
use super::writer::{Partitions, TranscriptWriter, points};
use crate::Result;

pub(super) fn write(writer: &mut TranscriptWriter) -> Result<()> {
    fragments(writer)?;
    loads(writer)?;
    scores(writer)?;
    execute(writer)
}

fn fragments(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Fragments");
    writer.paragraph(
        "Attention computes the scores S = Q·Kᵀ, turns them into weights P, and computes O = P·V. Each of four warps
        takes 16 rows of Q, so that a row of S never leaves its warp. The tiles in shared memory are swizzled.",
    );
    writer.define("mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN, (4,1,1):(1,0,0), <64,16,16>)")?;
    writer.define(
        "LD = Copy_Atom(SM75_U32x4_LDSM_N, f16); ca = make_tiled_copy_A(LD, mma); cb = make_tiled_copy_B(LD, mma)",
    )?;
    writer.define("smem = tile_to_shape(Sw<3,3,3> o 0 o (8,64):(64,1), (64,64)); plain = (64,64):(64,1)")?;
    writer.derive(&[
        ("tCrQ", "tCrQ = partition_fragment_A(mma, smem)"),
        ("tCrK", "tCrK = partition_fragment_B(mma, smem)"),
        ("tCrS", "tCrS = partition_fragment_C(mma, (64,64))"),
        ("tXrQ", "tXrQ = retile_D(ca, tCrQ)"),
        ("tXrK", "tXrK = retile_D(cb, tCrK)"),
    ])?;
    writer.paragraph(
        "The accumulator is needed in two more ways. The softmax wants it by (row, column): a lane has 2 rows of 16
        scores. The second product wants it as an A operand, whose 16×16 is two accumulators of 16×8 side by side.",
    );
    writer.define("d = logical_divide(tCrS, (2))")?;
    writer.derive(&[(
        "tCrS_rowcol",
        "tCrS_rowcol = make_layout(make_layout(get(d,0,1), get(d,1)), make_layout(get(d,0,0), get(d,2)))",
    )])?;
    writer.define("d = logical_divide(tCrS_rowcol, <_,<_,2>>)")?;
    writer.derive(&[(
        "tCrP",
        "tCrP = make_layout(make_layout(get(d,1,0), get(d,0,0), get(d,1,1,0)), get(d,0,1), get(d,1,1,1))",
    )])?;

    writer.paragraph(
        "Without the swizzle, K's registers come in another order. A fragment is ordered by the strides in shared
        memory. Under the swizzle, the strides along k are ±16 and ±32 with signs that depend on the thread. CuTe
        can neither merge nor compare such strides, so it leaves them split as (2,2) and puts them last.",
    );
    writer.derive(&[
        ("plain tCrK", "plain_tCrK = partition_fragment_B(mma, plain)"),
        ("plain tXrK", "plain_tXrK = retile_D(cb, plain_tCrK)"),
    ])
}

fn loads(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Loading Q and K");
    for (copy, values, prose) in [
        ("ca", 8, "Q's retile has nothing to gather: one ldmatrix.x4 is one fragment of 8 values."),
        ("cb", 4, "K's fragments have 4 values, so one ldmatrix.x4 fills two of them, which are neighbours along N."),
    ] {
        writer.paragraph(prose);
        writer.define(&format!(
            "inverse = composition(right_inverse(TiledLayout_TV({copy})), make_layout(tile_shape({copy})))"
        ))?;
        writer.derive(&[
            ("frg_layout_mn", &format!("frg_layout_mn = upcast(inverse, size((128, {values})))")),
            ("gather extents", "product_each(frg_layout_mn)"),
            ("frg_layout_v", &format!("zipped_divide(logical_product({values}:1, right_inverse(frg_layout_mn)), 8)")),
        ])?;
    }
    writer.paragraph(
        "The two orders of K's registers put the same elements in different slots. Either is right, as long as the
        copy and the mma use the same one.",
    );
    let mma = writer.mma("mma")?;
    let ca = writer.copy("ca")?;
    let cb = writer.copy("cb")?;
    let tile = Tensor::identity((64, 64))?;
    let q = Partitions::of_mma(&mma, Operand::A, &tile)?.retiled(&ca)?;
    let k = Partitions::of_mma(&mma, Operand::B, &tile)?.retiled(&cb)?;
    let [swizzled, plain] = writer.layouts(["tXrK", "plain_tXrK"])?;
    writer.lines((0..8).map(|v| {
        let at = ((v, 0), 0, 0);
        let (n, k) = k.element(0, at)?;
        Ok(format!(
            "K x4 value {v} -> actual slot {}, plain slot {:2} -> ({n},{k})",
            swizzled.eval(at)?,
            plain.eval(at)?
        ))
    }))?;

    // Each thread derives its registers from its index, as it would in a kernel.
    let tiles = [writer.swizzled("smem")?, writer.swizzled("plain")?];
    let registers = |operand, copy: &TiledCopy, tile: usize| -> Result<Vec<_>> {
        let fragment_of =
            |t| mma.partition_fragment(operand, &tiles[tile], t).map(|slots| Tensor::new((), 1000 * t, slots));
        (0..128).map(|t| Ok(copy.retile(&fragment_of(t)?)?)).collect()
    };
    let rq = registers(Operand::A, &ca, 0)?;
    let rk = registers(Operand::B, &cb, 0)?;
    let plain_rk = registers(Operand::B, &cb, 1)?;
    writer.check("tXrQ and tXrK start where tCrQ and tCrK do", [128], |[t]| {
        Ok(rq[t as usize].offset(0)? == 1000 * t && rk[t as usize].offset(0)? == 1000 * t)
    })?;
    for (name, copy, retiled) in [("Q", &ca, &q), ("K", &cb, &k)] {
        let delivered = Partitions::of_copy(copy, Side::Destination, &tile)?;
        let claim = format!("{name}: what the copy delivers is the mma's partition, retiled");
        writer.check(&claim, delivered.bounds(), |[t, i]| Ok(delivered.element(t, i)? == retiled.element(t, i)?))?;
    }
    let slot = |registers: &[Tensor], [t, v, n, k]: [i64; 4]| registers[t as usize].layout().eval(((v, 0), n, k));
    writer.check("in every thread, tXrK((v,0),n,k) is v + 8n + 32k", [128, 8, 4, 4], |point @ [_, v, n, k]| {
        Ok(slot(&rk, point)? == v + 8 * n + 32 * k)
    })?;
    writer.check("and without the swizzle v%4 + 16·(2n + v/4) + 4k", [128, 8, 4, 4], |point @ [_, v, n, k]| {
        Ok(slot(&plain_rk, point)? == v % 4 + 16 * (2 * n + v / 4) + 4 * k)
    })
}

fn scores(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Scores, and V");
    writer.paragraph(
        "tCrP only renames registers. It is right if the score in each slot is the very element that the A operand
        needs there. V is stored like K, by rows, but the second product sums over those rows. smemT is the same
        memory with its modes exchanged.",
    );
    writer.define("smemT = tile_to_shape(Sw<3,3,3> o 0 o (64,64):(1,64), (64,64))")?;
    let mma = writer.mma("mma")?;
    let tile = Tensor::identity((64, 64))?;
    let a = Partitions::of_mma(&mma, Operand::A, &tile)?;
    let c = Partitions::of_mma(&mma, Operand::C, &tile)?;
    let [weights, by_row] = writer.layouts(["tCrP", "tCrS_rowcol"])?;
    writer.check(
        "C-to-A: slot tCrP(i) of the accumulator is value i of the A operand, in the same lane",
        [128, 32],
        |[t, i]| Ok(c.element(t, weights.eval(i)?)? == a.element(t, i)?),
    )?;
    let claim = "score coordinates: tCrS_rowcol(r,j) is row 16·(t/32) + t%32/4 + 8r, column 2·(t%4) + j%2 + 8·(j/2)";
    writer.check(claim, [128, 2, 16], |[t, r, j]| {
        Ok(c.element(t, by_row.eval((r, j))?)?
            == (16 * (t / 32) + t % 32 / 4 + 8 * r, 2 * (t % 4) + j % 2 + 8 * (j / 2)))
    })?;
    let smem = writer.swizzled("smem")?;
    let transposed = writer.swizzled("smemT")?;
    writer.check("V addresses: smem(x,y) is smemT(y,x)", [64, 64], |[x, y]| {
        Ok(smem.eval((x, y))? == transposed.eval((y, x))?)
    })
}

fn execute(writer: &mut TranscriptWriter) -> Result<()> {
    writer.start_executing(
        "The kernel computes (Q·Kᵀ)·V. It leaves out the softmax, which moves nothing between these layouts, so that
        every result is exact. The scores are rounded to f16 where they are, and V comes through ldmatrix.trans.",
    );
    writer
        .define("g2s = make_tiled_copy(Copy_Atom(SM80_CP_ASYNC_CACHEALWAYS<u128>, f16), (16,8):(8,1), (1,8):(0,1))")?;
    writer.define("cv = make_tiled_copy_B(Copy_Atom(SM75_U16x8_LDSM_T, f16), mma)")?;
    let mma = writer.mma("mma")?;
    let g2s = writer.copy("g2s")?;
    let smem = writer.swizzled("smem")?;
    let mut kernel = Kernel::new(128);
    let mut tile = || kernel.cp_async(&g2s, smem.clone());
    let q = tile()?;
    let k = tile()?;
    let v = tile()?.with_layout(writer.swizzled("smemT")?);
    let q = Fragment::load(&mut kernel, &mma, Operand::A, &writer.copy("ca")?, &q)?;
    let k = Fragment::load(&mut kernel, &mma, Operand::B, &writer.copy("cb")?, &k)?;
    let v = Fragment::load(&mut kernel, &mma, Operand::B, &writer.copy("cv")?, &v)?;
    let s = Fragment::multiply(&mut kernel, &mma, [&q.registers, &k.registers], [64, 64], Type::F32)?;
    let p =
        Fragment::new(&mma, Operand::A, kernel.narrow(&s.registers)?.with_layout(writer.layout("tCrP")?), [64, 64])?;
    let o = Fragment::multiply(&mut kernel, &mma, [&p.registers, &v.registers], [64, 64], Type::F32)?;
    writer.show_ptx(&kernel, 1)?;

    let run = kernel.run(label)?;
    writer.check_fragment("tCrQ holds the elements of Q that partition_A names", &run, &q, |m, k| {
        label(0, m, k).to_f32()
    })?;
    writer.check_fragment("tCrK holds the elements of K that partition_B names", &run, &k, |n, k| {
        label(1, n, k).to_f32()
    })?;
    writer.check_fragment("V's fragment holds the elements of Vᵀ that partition_B names", &run, &v, |n, k| {
        label(2, k, n).to_f32()
    })?;
    writer.check_wavefronts(&kernel, &run)?;

    let run = kernel.run(small_integer)?;
    let scores: Vec<_> = points([64, 64]).map(|[m, n]| product(64, m, n)).collect();
    let score = |m, n| scores[(64 * m + n) as usize];
    writer.check_fragment("on random integers, tCrS holds Q·Kᵀ", &run, &s, score)?;
    writer.check_fragment(
        "seen through tCrP, the same slots hold the A operand of the second product",
        &run,
        &p,
        score,
    )?;
    writer.check_fragment("the output is (Q·Kᵀ)·V", &run, &o, |m, n| {
        (0..64).map(|k| score(m, k) * small_integer(2, k, n).to_f32()).sum()
    })
}
