//! What a tiled copy costs in shared memory. The walkthroughs compare such counts with the simulator's.

use lanescope_layout::Side;
use lanescope_layout::banks::SharedCopy;
use lanescope_layout::calc::Calculator;

fn report(copy: &str, side: Side, layout: &str) -> SharedCopy {
    let copy = Calculator::default().evaluate(copy).result.unwrap();
    copy.as_tiled_copy().unwrap().on_shared(side, &layout.parse().unwrap()).unwrap()
}

/// Requests, wavefronts and the ideal number.
fn cost(copy: &str, side: Side, layout: &str) -> (u64, u64, u64) {
    let cost = report(copy, side, layout).cost.unwrap();
    (cost.requests, cost.wavefronts, cost.ideal)
}

fn for_a(op: &str) -> String {
    format!("make_tiled_copy_A(Copy_Atom({op}, f16), make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN))")
}

#[test]
fn ldmatrix_conflicts_as_its_rows_share_banks() {
    for (layout, wavefronts) in [
        ("(16,64):(64,1)", 128),
        ("(16,64):(96,1)", 64),
        ("(16,64):(72,1)", 16),
        ("Sw<2,3,3> o 0 o (16,64):(64,1)", 32),
        ("Sw<3,3,3> o 0 o (16,64):(64,1)", 16),
    ] {
        assert_eq!(cost(&for_a("SM75_U32x4_LDSM_N"), Side::Source, layout), (4, wavefronts, 16), "{layout}");
        assert_eq!(cost(&for_a("SM90_U32x1_STSM_N"), Side::Destination, layout), (16, wavefronts, 16), "{layout}");
    }
}

#[test]
fn a_layout_that_breaks_the_vector_is_impossible() {
    let on = |layout| report(&for_a("SM75_U32x4_LDSM_N"), Side::Source, layout);
    let misaligned = on("(16,16):(20,1)");
    assert_eq!((misaligned.vector_bits, misaligned.alignment_bits), (64, 64));
    assert!(misaligned.cost.unwrap_err().contains("thread 1 start at offset 20"));
    assert!(on("(16,16):(1,16)").cost.unwrap_err().contains("contiguous"));
    assert_eq!(on("Sw<3,2,3> o 0 o (16,32):(32,1)").vector_bits, 64);
    assert!(report(&for_a("SM75_U16x8_LDSM_T"), Side::Source, "(16,16):(1,16)").cost.is_ok());
}

#[test]
fn copies_by_single_threads() {
    let column = |op| format!("make_tiled_copy(Copy_Atom({op}, f32), (40,1):(1,0), (1,4):(0,1))");
    let on_rows = |op, side| cost(&column(op), side, "(40,4):(32,1)");
    assert_eq!(on_rows("UniversalCopy<u32>", Side::Source), (8, 160, 8));
    assert_eq!(on_rows("DefaultCopy", Side::Destination), (8, 160, 8));
    assert_eq!(on_rows("AutoVectorizingCopy", Side::Destination), (2, 40, 5));
    assert_eq!(on_rows("SM80_CP_ASYNC_CACHEALWAYS<u128>", Side::Destination), (2, 40, 5));
    assert_eq!(on_rows("SM80_CP_ASYNC_CACHEGLOBAL<u128>", Side::Destination), (2, 5, 5));
    assert_eq!(report(&column("AutoVectorizingCopy"), Side::Source, "(40,4):(6,1)").access_bits, 64);
}
