//! A GEMM for Hopper with a producer and two consumers, built from layouts: `cargo run --example hopper_gemm`.

use lanescope_layout::atom::MmaAtom;
use lanescope_layout::{Layout, Operand, SwizzledLayout, TiledMma, tile_to_shape};
use lanescope_scenarios::Result;
use lanescope_scenarios::builder::{Kernel, Program};
use lanescope_sim::{Device, Gpu, Options, Type};

fn build(m: i64, n: i64, depth: i64) -> Result<Program> {
    let atom = MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?;
    let mma = TiledMma::new(&atom, &Layout::column_major((8, 1))?, ..)?;
    let stages = tile_to_shape(&"Sw<3,3,3> o 0 o (8,64):(64,1)".parse::<SwizzledLayout>()?, (128, 64, 3))?;
    let steps = (depth + 63) / 64;

    let mut k = Kernel::for_hopper("gemm", [(m + 127) / 128, (n + 127) / 128], 9 * 32, 1)?;
    let [row, column, _] = k.block();
    let (a, b) = (k.global("A", Type::F16, [m, depth])?, k.global("B", Type::F16, [n, depth])?);
    let c = k.global("C", Type::F32, [m, n])?.tile([128, 128], [row.clone(), column.clone()])?;
    let (sa, sb) = (k.shared("sA", Type::F16, stages.clone())?, k.shared("sB", Type::F16, stages)?);
    let ring = k.pipeline("ring", 3, 8)?;
    k.barrier();

    k.lone_role(8..9, None, |k| {
        k.repeat("step", steps, |k, step| {
            let full = k.acquire(&ring, &step, 2 * 128 * 64 * 2)?;
            k.load_tile(&a.tile([128, 64], [row, step.clone()])?, &sa.at(2, ring.stage(&step))?, &full)?;
            k.load_tile(&b.tile([128, 64], [column, step.clone()])?, &sb.at(2, ring.stage(&step))?, &full)
        })
    })?;
    k.role(0..8, None, |k| {
        let sums = k.fragment("sums", Type::F32, &mma, Operand::C, [128, 128])?;
        k.repeat("step", steps, |k, step| {
            k.wait_full(&ring, &step)?;
            k.wgmma_fence()?;
            k.wgmma(&sums, &sa.at(2, ring.stage(&step))?, &sb.at(2, ring.stage(&step))?, &step)?;
            k.wgmma_commit()?;
            k.wgmma_wait(0)?;
            k.release(&ring, &step)
        })?;
        k.copy(&sums, &c.partition(&mma, Operand::C)?)
    })?;
    Ok(k.finish())
}

fn main() -> Result<()> {
    let [m, n, depth] = [150, 100, 264];
    let a = |row: usize, k: usize| ((row + 2 * k) % 5) as f64 - 2.0;
    let b = |column: usize, k: usize| ((3 * column + k) % 7) as f64 - 3.0;

    let mut device = Device::new(&Gpu::SM_90);
    let loaded = build(m as i64, n as i64, depth as i64)?.load(&mut device)?;
    loaded.write(&mut device, "A", |index| a(index / depth, index % depth))?;
    loaded.write(&mut device, "B", |index| b(index / depth, index % depth))?;
    let report = device.launch(&loaded.module, &loaded.launch, &Options::default())?;
    assert!(report.findings.is_empty(), "{:#?}", report.findings);

    let expected = |index: usize| (0..depth).map(|k| a(index / n, k) * b(index % n, k)).sum::<f64>();
    assert_eq!(loaded.read(&device, "C")?, (0..m * n).map(expected).collect::<Vec<_>>());
    println!("{}", report.computed[0].formulas[0].text);
    Ok(())
}

#[test]
fn it_computes_the_product() -> Result<()> {
    main()
}
