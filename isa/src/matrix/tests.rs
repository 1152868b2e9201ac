use lanescope_layout::atom::{Major, Shape};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::float::Rounding;
use crate::gpu::{Fp8, Gpu};
use crate::types::Type::{self, *};

fn form(kind: Kind, (m, n, k): (usize, usize, usize), [d, a, b, c]: [Type; 4]) -> Form {
    let shape = Shape::new(m, n, k);
    let types = Types { d, a, b, c };
    Form {
        kind,
        shape,
        majors: (Major::Row, Major::Col),
        types,
        rounding: Rounding::Nearest,
        saturate: false,
        xor: false,
        scaling: None,
    }
}

/// D[0, 0] of an f16 `m16n8k16`, from C[0, 0] and the pairs that are multiplied for it.
fn first_output(gpu: &Gpu, c: f32, pairs: &[(f32, f32)]) -> u32 {
    let mma = Mma::new(form(Kind::Dense, (16, 8, 16), [F32, F16, F16, F32]), gpu).unwrap();
    let mut registers = Registers(vec![Row::ZERO; 10]);
    for (k, &(a, b)) in pairs.iter().enumerate() {
        let bits = |x: f32| u32::from(half::f16::from_f32(x).to_bits()) << (k % 2 * 16);
        registers.0[k / 8 * 2][k % 8 / 2] |= bits(a);
        registers.0[4 + k / 8][k % 8 / 2] |= bits(b);
    }
    registers.0[6][0] = c.to_bits();
    let slots: Vec<Slot> = (0..10).map(Slot).collect();
    mma.run(&mut registers, &slots[6..], &slots);
    registers.0[6][0]
}

#[test]
fn a_step_keeps_25_bits_below_the_largest_exponent() {
    let power = |exponent: i32| (2f32.powi(-13), 2f32.powi(exponent + 13));
    let h100 = |c, pairs: &[_]| first_output(&Gpu::SM_90, c, pairs);
    assert_eq!(h100(1.0, &[power(-25); 4]), 0x3f80_0001);
    assert_eq!(h100(1.0, &[power(-26); 16]), 0x3f80_0000);
    assert_eq!(h100(1.0, &[power(-24); 3]), 0x3f80_0001);
    assert_eq!(h100(1.0, &[(-power(-26).0, power(-26).1)]), 0x3f80_0000);
    assert_eq!(h100(0.0, &[(1.5, 1.5), (-1.5, 1.5), power(-25)]), 0x3300_0000);
    assert_eq!(h100(0.0, &[(2.0, 1.125), (-2.0, 1.125), power(-25)]), 0);
    // Just past 32 bits: 16 × (2 − 2^−10)² + 1.5
    assert_eq!(h100(1.5, &[(1.9990234, 1.9990234); 16]), (65.4375 + 2f32.powi(-16)).to_bits());
}

#[test]
fn ampere_keeps_24_bits_and_takes_two_steps() {
    let tiny = (2f32.powi(-12), 2f32.powi(-12));
    let zero = (0.0, 0.0);
    assert_eq!(first_output(&Gpu::SM_80, 1.0, &[(2f32.powi(-12), 2f32.powi(-13)); 4]), 0x3f80_0000);
    assert_eq!(first_output(&Gpu::SM_80, 1.0, &[tiny; 2]), 0x3f80_0001);
    let apart = [&[tiny][..], &[zero; 7], &[tiny]].concat();
    assert_eq!(
        (first_output(&Gpu::SM_80, 1.0, &apart), first_output(&Gpu::SM_90, 1.0, &apart)),
        (0x3f80_0000, 0x3f80_0001)
    );
}

#[test]
fn ada_keeps_13_bits_of_fp8() {
    // 1 + 2^-7 × b + 2^-7 × b, where b is 2^-6 or 2^-7 in e5m2
    let first_output = |gpu, b: u32| {
        let mma = Mma::new(form(Kind::Dense, (16, 8, 16), [F32, E5m2, E5m2, F32]), gpu).unwrap();
        let mut registers = Registers(vec![Row::ZERO; 7]);
        registers.0[0][0] = 0x2020;
        registers.0[2][0] = b * 0x101;
        registers.0[3][0] = 1f32.to_bits();
        let slots: Vec<Slot> = (0..7).map(Slot).collect();
        mma.run(&mut registers, &slots[3..], &slots);
        f32::from_bits(registers.0[3][0]) - 1.0
    };
    assert_eq!([first_output(&Gpu::SM_89, 0x24), first_output(&Gpu::SM_89, 0x20)], [2f32.powi(-12), 0.0]);
    assert_eq!(first_output(&Gpu::SM_90, 0x20), 2f32.powi(-13));
}

fn vectorized_forms() -> Vec<Form> {
    let mut forms = Vec::new();
    for types in
        [[F32, F16, F16, F32], [F16; 4], [F32, Bf16, Bf16, F32], [F32, Tf32, Tf32, F32], [F32, E4m3, E5m2, F32]]
            .into_iter()
            .chain([[F16, E5m2, E4m3, F16], [S32, S8, U8, S32], [S32, U8, S8, S32]])
    {
        forms.extend([128, 256].map(|bits| form(Kind::Dense, (16, 8, bits / types[1].bits() as usize), types)));
    }
    for types in [[F32, F16, F16, F16], [F16, F16, F16, F32], [F16; 4], [F32, Bf16, Bf16, F32], [S32, S8, S8, S32]] {
        forms.extend([(16, 16, 16), (32, 8, 16), (8, 32, 16)].map(|shape| form(Kind::Wmma, shape, types)));
    }
    for types in [[F32, F16, F16, F32], [F16; 4], [F32, Bf16, Bf16, F32], [F32, Tf32, Tf32, F32], [S32, S8, U8, S32]] {
        let sparse = |bits, selector| form(Kind::Sparse { selector }, (16, 8, bits / types[1].bits() as usize), types);
        forms.extend([sparse(256, 1), sparse(512, 0)]);
    }
    let is_wgmma = |form: &Form| matches!(form.kind, Kind::Warpgroup { .. }) && form.types.a != B1;
    forms.extend(Form::all(&Gpu::SM_90).into_iter().filter(is_wgmma));
    forms.push(form(Kind::Wmma, (16, 16, 8), [F32, Tf32, Tf32, F32]));
    forms.push(Form { saturate: true, ..form(Kind::Dense, (8, 8, 16), [S32, S8, S8, S32]) });
    forms
}

/// A register of values that are hard to add exactly. `style` selects the exponents, fractions and signs.
fn hard_word(random: &mut Xoshiro256PlusPlus, ty: Type, style: u32) -> u32 {
    let Some(format) = ty.format() else {
        return [random.random(), i32::MAX as u32, 1 << 31][random.random_range(0..3)];
    };
    let unit = format.smallest_normal();
    let bits = ty.bits();
    let top = format.infinity() / unit;
    let mut element = || {
        let exponent = match style % 6 {
            0 => top / 2,
            1 => top / 2 - random.random_range(0..6),
            2 => random.random_range(0..top * 2 / 3),
            3 => random.random_range(0..3) + top / 4 * u64::from(style / 6 % 2),
            4 => random.random_range(top / 4..top * 3 / 4),
            _ => random.random_range(0..=top),
        };
        let fraction = [random.random::<u64>(), 0, u64::MAX, unit / 2][style as usize / 12 % 4] % unit;
        let sign = if style / 48 % 2 == 1 { random.random::<u64>() & format.sign() } else { 0 };
        let value = if style / 96 % 2 == 1 && random.random() { sign } else { sign | (exponent * unit) | fraction };
        (if ty == Tf32 { (value << 13) | (random.random::<u64>() % 8192) } else { value }) as u32
    };
    (0..32 / bits).fold(0, |word, i| word | element() << (i * bits))
}

#[test]
fn the_vector_path_equals_the_reference_on_hard_inputs() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut cache = MmaCache::default();
    for (form, gpu) in vectorized_forms().into_iter().flat_map(|form| Gpu::ALL.iter().map(move |gpu| (form, gpu))) {
        let Ok(mma) = Mma::new(form, gpu) else {
            let lacks_wgmma = matches!(form.kind, Kind::Warpgroup { .. }) && gpu.warpgroup_fp8.is_none();
            assert!(lacks_wgmma || gpu.fp8 == Fp8::Absent && form.types.a.bits() == 8);
            continue;
        };
        // sm_120 adds fp8 on the scalar path alone.
        if gpu.arch == "sm_120" && matches!(form.types.a, E4m3 | E5m2) {
            continue;
        }
        let types = [form.types.a, form.types.b, form.types.c];
        let mut vectorized = 0;
        for style in 0..192 {
            let rows = (0..3).flat_map(|operand| std::iter::repeat_n(types[operand], mma.rows[operand + 1]));
            let mut registers = Registers(rows.map(|ty| Row::from_fn(|_| hard_word(&mut random, ty, style))).collect());
            let pairs: &[u32] = match (types[0], style % 16) {
                (_, 0) => &[0b0100, 0b0101],
                (Tf32, _) => &[0b0100, 0b1110],
                _ => &[0b0100, 0b1110, 0b1000, 0b0011, 0b1001],
            };
            let indices = |_| (0..8).fold(0, |word, _| word << 4 | pairs[random.random_range(0..pairs.len())]);
            registers.0.push(Row::from_fn(indices));
            let slots: Vec<Slot> = (0..registers.0.len() as u32).map(Slot).collect();
            let operands = mma.operands(&registers, &slots);
            let mut fast = [Row::ZERO; 8];
            let mut exact = [Row::ZERO; 8];
            cache.clear();
            let mut again = [Row::ZERO; 8];
            let is_vectorized = mma.run_vectorized(operands, &mut cache, &mut fast);
            assert_eq!((mma.run_vectorized(operands, &mut cache, &mut again), again), (is_vectorized, fast));
            if is_vectorized {
                mma.reference.run(operands, &mut exact);
                assert_eq!(fast[..mma.rows[0]], exact[..mma.rows[0]], "{form:?} on {}, style {style}", gpu.arch);
                vectorized += 1;
            }
        }
        #[cfg(target_arch = "x86_64")]
        assert!(
            vectorized >= 60 || crate::simd::Avx2::detect().is_none(),
            "{form:?} was vectorized {vectorized} times"
        );
    }
}

#[test]
fn selectors_pick_the_scales_of_each_row_column_and_block() {
    let scaling = Some(crate::Scaling { ty: Ue8m0, blocks: 2 });
    let mma =
        Mma::new(Form { scaling, ..form(Kind::Dense, (16, 8, 64), [F32, E2m1, E2m1, F32]) }, &Gpu::SM_120).unwrap();
    // All elements are 1, and all scales but two.
    let mut rows = [vec![Row::splat(0x2222_2222); 6], vec![Row::ZERO; 4]].concat();
    for (byte, lanes) in [(2, 1), (0, 3)] {
        rows.extend([0x7f7f_7f7f, byte, lanes].map(Row::splat));
    }
    // The second block of row 9 is times 4, and the first of column 2 times 8.
    rows[10][7] = 0x817f_0000;
    rows[13][11] = 0x0000_7f82;
    let mut registers = Registers(rows);
    let slots: Vec<Slot> = (0..16).map(Slot).collect();
    mma.run(&mut registers, &slots[6..10], &slots);
    let d = mma.matrices()[3];
    for (element, &(lane, value)) in d.holders.iter().enumerate() {
        let expected = 32.0 * (if element % 8 == 2 { 8.0 } else { 1.0 } + if element / 8 == 9 { 4.0 } else { 1.0 });
        assert_eq!(f32::from_bits(registers.0[6 + value][lane]), expected, "element {element}");
    }
}
