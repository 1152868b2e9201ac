//! `C = max(A · Bᵀ + bias, 0)` in f16: `cargo run --example bias_relu`

use lanescope_layout::atom::{CopyAtom, CopyOp, MmaAtom};
use lanescope_layout::{Layout, Operand, SwizzledLayout, TiledCopy, TiledMma, tile_to_shape};
use lanescope_scenarios::Result;
use lanescope_scenarios::builder::{Kernel, Program};
use lanescope_sim::{Device, Gpu, Options, Text, Type};

fn build(m: i64, n: i64, depth: i64) -> Result<Program> {
    let atom = MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?;
    let mma = TiledMma::new(&atom, &Layout::column_major((2, 2))?, (32, 32, 16))?;
    let cp_async = CopyAtom::new(CopyOp::Async { bits: 128, bypasses_l1: true }, 16)?;
    let fill = TiledCopy::new(cp_async.clone(), &Layout::row_major((16, 8))?, &Layout::row_major((1, 8))?)?;
    let ldmatrix = CopyAtom::new(CopyOp::LoadMatrix { matrices: 4, transposed: false }, 16)?;
    let swizzled = tile_to_shape(&"Sw<3,3,3> o 0 o (8,64):(64,1)".parse::<SwizzledLayout>()?, (64, 64))?;

    let tiles = |extent: i64| (extent + 63) / 64;
    let mut k = Kernel::new("bias_relu", [tiles(m), tiles(n)], 128)?;
    let [row, column, _] = k.block();
    let (a, b) = (k.global("A", Type::F16, [m, depth])?, k.global("B", Type::F16, [n, depth])?);
    let (bias, c) = (k.global("bias", Type::F16, [m, n])?, k.global("C", Type::F16, [m, n])?);
    let (sa, sb) = (k.shared("sA", Type::F16, swizzled.clone())?, k.shared("sB", Type::F16, swizzled)?);
    let mut fragment = |name, ty, operand| k.fragment(name, ty, &mma, operand, [64, 64]);
    let (ra, rb) = (fragment("rA", Type::F16, Operand::A)?, fragment("rB", Type::F16, Operand::B)?);
    let (sums, rc) = (fragment("sums", Type::F32, Operand::C)?, fragment("rC", Type::F16, Operand::C)?);

    k.assign(&sums, 0.0)?;
    k.repeat("step", tiles(depth), |k, step| {
        for (global, shared, index) in [(&a, &sa, &row), (&b, &sb, &column)] {
            let tile = global.tile([64, 64], [index.clone(), step.clone()])?;
            k.copy_with(&cp_async, &tile.partition_source(&fill)?, &shared.partition_destination(&fill)?)?;
        }
        k.commit_group();
        k.wait_group(0);
        k.barrier();
        for (shared, registers, operand) in [(&sa, &ra, Operand::A), (&sb, &rb, Operand::B)] {
            let load = TiledCopy::for_operand(ldmatrix.clone(), &mma, operand)?;
            k.copy_with(&ldmatrix, &shared.partition_source(&load)?, &registers.retile(&load)?)?;
        }
        k.gemm(&sums, &ra, &rb)?;
        k.barrier();
        Ok(())
    })?;
    let [bias, c] = [bias, c].map(|it| it.tile([64, 64], [row.clone(), column.clone()])?.partition(&mma, Operand::C));
    k.copy(&bias?, &rc)?;
    k.assign(&rc, (&sums + &rc).max(0.0))?;
    k.copy(&rc, &c?)?;
    Ok(k.finish())
}

fn main() -> Result<()> {
    let program = build(100, 72, 200)?;
    let mut device = Device::new(&Gpu::SM_90);
    let loaded = program.load(&mut device)?;
    loaded.write(&mut device, "A", |index| (index / 200) as f64)?;
    loaded.write(&mut device, "B", |_| 0.125)?;
    loaded.write(&mut device, "bias", |_| -30.0)?;
    let report = device.launch(&loaded.module, &loaded.launch, &Options::default())?;
    print!("{}", Text::new("bias_relu.ptx", &program.ptx).report(&report));

    let c = loaded.read(&device, "C")?;
    assert!(report.findings.is_empty());
    assert_eq!([c[72], c[2 * 72], c[50 * 72 + 71]], [0.0, 20.0, 1220.0]);
    Ok(())
}

#[test]
fn it_is_right_and_the_manual_shows_it() -> Result<()> {
    let source = include_str!("bias_relu.rs");
    let build = &source[source.find("fn build").unwrap()..source.find("\nfn main").unwrap()];
    assert!(include_str!("../../docs/tasks/builder.md").contains(build));
    main()
}
