//! What the builder can do beyond the scenarios, and what it refuses.

use lanescope_layout::atom::{CopyAtom, CopyOp, MmaAtom};
use lanescope_layout::{Layout, Operand, TiledCopy, TiledMma, composition};
use lanescope_scenarios::Result;
use lanescope_scenarios::builder::{Int, Kernel, Reduction, Tensor, Value};
use lanescope_sim::{Device, Gpu, Kind, Options, Report, Type};

/// Fills the buffer `X`, and gives `Y`.
fn run(k: Kernel, x: impl FnMut(usize) -> f64) -> Result<(Report, Vec<f64>)> {
    let mut device = Device::new(&Gpu::SM_90);
    let loaded = k.finish().load(&mut device)?;
    loaded.write(&mut device, "X", x)?;
    let report = device.launch(&loaded.module, &loaded.launch, &Options::default())?;
    Ok((report, loaded.read(&device, "Y")?))
}

fn output(k: Kernel, x: impl FnMut(usize) -> f64) -> Result<Vec<f64>> {
    let (report, y) = run(k, x)?;
    assert!(!report.has_errors(), "{:#?}", report.findings);
    Ok(y)
}

fn mma(warps: (i64, i64), tile: (i64, i64, i64)) -> Result<TiledMma> {
    Ok(TiledMma::new(&MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?, &Layout::column_major(warps)?, tile)?)
}

/// One thread computes `Y = formula(X)` in registers.
fn map(from: Type, to: Type, xs: &[f64], formula: impl FnOnce(&Tensor) -> Result<Value>) -> Result<Vec<f64>> {
    let mut k = Kernel::new("map", [1], 1)?;
    let count = xs.len() as i64;
    let x = k.global("X", from, [count])?;
    let y = k.global("Y", to, [count])?;
    let layout = Layout::column_major(count)?;
    let rx = k.registers("x", from, &layout)?;
    let ry = if from == to { rx.clone() } else { k.registers("y", to, &layout)? };
    k.copy(&x, &rx)?;
    k.assign(&ry, formula(&rx)?)?;
    k.copy(&ry, &y)?;
    output(k, |i| xs[i])
}

#[test]
fn every_type_converts_to_every_other() -> Result<()> {
    use Type::*;
    let types = [F32, Tf32, F16, Bf16, E4m3, E5m2, S32, S8, U8];
    let xs = [0.0, 1.0, 2.75, 13.2, 100.0, 0.4, 7.0];
    let round = |ty: Type, x: f64| ty.number(ty.nearest(x).unwrap()).unwrap();
    for (from, to) in types.into_iter().flat_map(|from| types.map(|to| (from, to))) {
        assert_eq!(map(from, to, &xs, |x| Ok(x.value()))?, xs.map(|x| round(to, round(from, x))), "{from:?} to {to:?}");
    }
    assert_eq!(map(F32, S8, &[-300.0, -2.5, 300.0], |x| Ok(x.value()))?, [-128.0, -2.0, 127.0]);
    assert_eq!(map(S8, F16, &[-128.0, -1.0, 5.0], |x| Ok(x.value()))?, [-128.0, -1.0, 5.0]);
    assert_eq!(map(F32, E4m3, &[-1e3, 1.06, 1.07], |x| Ok(x.value()))?, [-448.0, 1.0, 1.125]);
    Ok(())
}

#[test]
fn formulas_mean_what_they_say() -> Result<()> {
    let f = |formula: fn(&Tensor) -> Value| map(Type::F32, Type::F32, &[-4.0, 0.25, 16.0], |x| Ok(formula(x)));
    assert_eq!(f(|x| (x + 1.0) * x / 2.0 - x)?, [10.0, -0.09375, 120.0]);
    assert_eq!(f(|x| (-x).abs().sqrt().recip().min(1.0))?, [0.5, 1.0, 0.25]);
    assert_eq!(f(|x| x.value().abs().log2().exp2().max(1.0))?, [4.0, 1.0, 16.0]);
    assert_eq!(f(|x| (x * 100.0).tanh().mul_add(x, Int::from(3)))?, [7.0, 3.25, 19.0]);
    assert_eq!(f(|x| x.value().is_at_most(0.25).select(x.coordinate(0), x))?, [0.0, 1.0, 16.0]);
    Ok(())
}

#[test]
fn a_part_of_a_formula_is_evaluated_once_however_often_it_is_used() -> Result<()> {
    let newton = |x: &Tensor| Ok((0..85).fold(x.value(), |root, _| (root.clone() + x / root) * 0.5));
    assert_eq!(map(Type::F32, Type::F32, &[0.25, 16.0], newton)?, [0.5, 4.0]);
    Ok(())
}

#[test]
fn a_name_can_be_given_to_many_registers() -> Result<()> {
    let mut k = Kernel::new("many", [1], 1)?;
    let one = Layout::column_major(1)?;
    for _ in 0..10_000 {
        k.registers("r", Type::F32, &one)?;
    }
    assert!(k.finish().ptx.contains("%r$9999_<1>"));
    Ok(())
}

#[test]
fn all_elements_are_read_before_any_is_written() -> Result<()> {
    for ty in [Type::F32, Type::F16, Type::S8] {
        let transposed = |x: &Tensor| Ok(x.view(|x| composition(x, Layout::new(((2, 3),), ((3, 1),))?))?.value());
        assert_eq!(map(ty, ty, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], transposed)?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    }
    Ok(())
}

#[test]
fn rows_are_reduced_across_their_lanes_and_broadcast() -> Result<()> {
    let x = |i: usize| (i * 37 % 101) as f64;
    let folds = [
        (Reduction::Sum, (|a, b| a + b) as fn(f64, f64) -> f64),
        (Reduction::Max, f64::max),
        (Reduction::Min, f64::min),
    ];
    for (reduction, fold) in folds {
        let mut k = Kernel::new("rows", [1], 64)?;
        let mma = mma((2, 1), (32, 8, 16))?;
        let [from, to] = ["X", "Y"].map(|name| k.global(name, Type::F32, [64, 24])?.partition(&mma, Operand::C));
        let fragment = k.fragment("x", Type::F32, &mma, Operand::C, [64, 24])?;
        let matrix = fragment.as_matrix(&mma)?;
        let rows = k.registers("rows", Type::F32, &Layout::column_major(4)?)?;
        k.copy(&from?, &fragment)?;
        k.reduce_rows(&rows, reduction, &matrix, &mma)?;
        k.assign(&matrix, &rows - &matrix)?;
        k.copy(&fragment, &to?)?;
        let expected = (0..64 * 24).map(|i| (i / 24 * 24..).take(24).map(x).reduce(fold).unwrap() - x(i));
        assert_eq!(output(k, x)?, expected.collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn a_fragment_leaves_through_stmatrix_and_a_copy_that_overshoots_its_tile() -> Result<()> {
    let mut k = Kernel::new("transpose", [2], 32)?;
    let mma = mma((1, 1), (16, 16, 16))?;
    let x = k.global("X", Type::F16, [16, 30])?;
    let y = k.global("Y", Type::F16, [30, 16])?;
    let [block, ..] = k.block();
    let zero = Int::from(0);
    let fragment = k.fragment("x", Type::F16, &mma, Operand::C, [16, 16])?;
    let shared = k.shared("s", Type::F16, Layout::row_major((16, 16))?)?;
    k.copy(&x.tile([16, 16], [zero.clone(), block.clone()])?.partition(&mma, Operand::C)?, &fragment)?;
    let stmatrix = CopyAtom::new(CopyOp::StoreMatrix { matrices: 4, transposed: true }, 16)?;
    let store = TiledCopy::for_operand(stmatrix.clone(), &mma, Operand::C)?;
    k.copy_with(&stmatrix, &fragment.retile(&store)?, &shared.transposed()?.partition_destination(&store)?)?;
    k.barrier();
    let atom = CopyAtom::new(CopyOp::Universal { bits: 128 }, 16)?;
    let rows = TiledCopy::new(atom.clone(), &Layout::row_major((32, 1))?, &Layout::row_major((1, 8))?)?;
    k.copy_with(
        &atom,
        &shared.partition_source(&rows)?,
        &y.tile([16, 16], [block, zero])?.partition_destination(&rows)?,
    )?;
    assert_eq!(output(k, |i| i as f64)?, (0..480).map(|i| f64::from(i % 16 * 30 + i / 16)).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn loops_and_branches_follow_the_thread() -> Result<()> {
    let mut k = Kernel::new("triangle", [1], 8)?;
    _ = k.global("X", Type::F32, [1])?;
    let y = k.global("Y", Type::F32, [6, 1])?;
    let sum = k.registers("sum", Type::F32, &Layout::column_major(1)?)?;
    k.assign(&sum, 0.0)?;
    k.repeat("i", k.thread(), |k, i| k.repeat("i", 2, |k, j| k.assign(&sum, &sum + (i * 10 + j))))?;
    k.if_below(k.thread(), 6, |k, thread| k.copy(&sum, &y.at(0, thread)?))?;
    assert_eq!(output(k, |_| 0.0)?, [0.0, 1.0, 22.0, 63.0, 124.0, 205.0]);
    Ok(())
}

#[test]
fn a_finding_points_at_the_line_that_called_the_builder() -> Result<()> {
    let mut k = Kernel::new("race", [1], 64)?;
    let x = k.global("X", Type::F32, [64, 1])?;
    let y = k.global("Y", Type::F32, [64, 1])?;
    let shared = k.shared("s", Type::F32, Layout::row_major((64, 1))?)?;
    let thread = k.thread();
    let lines = [line!() + 1, line!() + 2];
    k.copy(&x.at(0, &thread)?, &shared.at(0, &thread)?)?;
    k.copy(&shared.at(0, (&thread + 32) % 64)?, &y.at(0, thread)?)?;
    let finding = run(k, |i| i as f64)?.0.findings.remove(0);
    let mut found: Vec<_> = finding.locations.iter().map(|at| (at.file.clone().unwrap(), at.line.unwrap())).collect();
    found.sort();
    assert_eq!((finding.kind, found), (Kind::Race, lines.map(|line| (file!().replace('\\', "/"), line)).into()));
    Ok(())
}

#[test]
fn mistakes_are_refused_in_words() {
    type Mistake = fn(&mut Kernel, Tensor, Tensor) -> Result<()>;
    let cases: [(Mistake, &str); 20] = [
        (|k, x, r| k.copy(&x, &r), "512 elements of `X` cannot be copied to 8 of `r`"),
        (|k, x, r| k.copy(&x.at(0, k.thread() + 1)?, &r), "runs from 1 to 64, but must stay within 0..64"),
        (|k, x, r| k.copy(&x.at(0, k.thread() / 0)?, &r), "an index is divided by a number below 1"),
        (|k, _, r| k.assign(&r, k.thread() / 0 - k.thread() % 0), "below 1"),
        (|k, _, r| k.assign(&r, (k.thread() / 0).at_most(0) / (1 << 40)), "below 1"),
        (|k, _, _| k.if_below(k.thread(), i64::MAX, |_, _| Ok(())), "an index overflows"),
        (|k, _, _| k.repeat("i", i64::MAX, |_, _| Ok(())), "an index overflows"),
        (|k, _, r| k.assign(&r, (0..100_000).fold(k.thread(), |x, _| (x * 5 + 3) % 97)), "too many divisions"),
        (|k, _, r| k.assign(&r, (0..100).fold(k.thread(), |x, _| &x * 7 % 97 + x * 5 % 89)), "too many divisions"),
        (|k, _, r| k.assign(&r, k.thread() * i64::MAX), "an index overflows"),
        (|k, _, r| k.assign(&r, k.thread() * (1 << 40)), "does not fit 32 bits"),
        (|k, x, r| k.assign(&r, &x.at(0, 0)?), "`X` is not in registers"),
        (|k, _, r| k.assign(&r.tile([1], [k.thread() % 8])?, 0.0), "known only at run time"),
        (|k, _, r| k.assign(&r, (0..100_000).fold(r.value(), |x, _| x + 1.0)), "nested more than 256 deep"),
        (|_, _, _| Kernel::new("smem", [1], 1).map(drop), "is taken"),
        (|k, _, r| k.gemm(&r, &r, &r), "make no product"),
        (
            |_, x, _| x.partition(&mma((1, 1), (16, 8, 16))?, Operand::C).map(drop),
            "among 32 threads, but the block has 64",
        ),
        (|_, _, r| Kernel::new("other", [1], 1)?.assign(&r, 0.0), "belongs to another kernel"),
        (
            |k, _, r| {
                let mut leaked = Int::default();
                k.repeat("i", 4, |k, i| k.assign(&r, 0.0).map(|()| leaked = i))?;
                k.assign(&r, leaked)
            },
            "is used outside its loop",
        ),
        (
            |k, _, _| {
                let mma = mma((1, 2), (16, 16, 16))?;
                k.fragment("p", Type::F16, &mma, Operand::C, [16, 32])?.as_operand_a(&mma, [16, 32]).map(drop)
            },
            "would have to leave their lanes",
        ),
    ];
    for (mistake, reason) in cases {
        let mut k = Kernel::new("wrong", [1], 64).unwrap();
        let x = k.global("X", Type::F32, [64, 8]).unwrap();
        let r = k.registers("r", Type::F32, &Layout::column_major(8).unwrap()).unwrap();
        let why = mistake(&mut k, x, r).unwrap_err().to_string();
        assert!(why.contains(reason), "{why}");
    }
}
