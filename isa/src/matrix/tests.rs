use lanescope_layout::atom::Shape;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::float::Rounding;
use crate::gpu::{Fp8, Gpu};
use crate::types::Type::{self, *};

fn form(kind: Kind, (m, n, k): (usize, usize, usize), [d, a, b, c]: [Type; 4]) -> Form {
    Form::plain(kind, Shape::new(m, n, k), Types { d, a, b, c })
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
    let is_int4 = |form: &Form| matches!(form.types.a, S4 | U4);
    forms.extend(Form::all(&Gpu::SM_80).into_iter().filter(is_int4));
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

/// Compares each instruction set of this CPU with the reference, with a cache that has seen other operands and then
/// these. Says whether the vector code took the values.
fn compare(mma: &Mma, registers: &Registers, cache: &mut MmaCache, case: impl std::fmt::Display) -> bool {
    let slots: Vec<Slot> = (0..registers.0.len() as u32).map(Slot).collect();
    let operands = mma.operands(registers, &slots);
    let mut exact = [Row::ZERO; 8];
    mma.reference.run(operands, &mut exact);
    let mut is_vectorized = true;
    for &set in InstructionSet::available() {
        let mut fresh = MmaCache::default();
        for cache in [&mut fresh, &mut *cache] {
            let outputs = &slots[mma.rows[1] + mma.rows[2]..][..mma.rows[3]];
            let mut changed = registers.clone();
            let mut expected = registers.clone();
            if mma.run_common(set, &mut cache.common, &mut changed, outputs, &slots) {
                expected.assign(outputs, &exact, Lanes::ALL);
            }
            assert_eq!(changed, expected, "{} as a common form in {set:?}, {case}", mma.form());
            let mut fast = [Row::splat(0xdead_beef); 8];
            if mma.run_vectorized(set, operands, &mut cache.workspace, &mut fast) {
                assert_eq!(fast[..mma.rows[0]], exact[..mma.rows[0]], "{} in {set:?}, {case}", mma.form());
            } else {
                is_vectorized = false;
            }
        }
    }
    is_vectorized
}

#[test]
fn the_vector_path_equals_the_reference_on_hard_inputs() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut cache = MmaCache::default();
    for (form, gpu) in vectorized_forms().into_iter().flat_map(|form| Gpu::ALL.iter().map(move |gpu| (form, gpu))) {
        let Ok(mma) = Mma::new(form, gpu) else {
            let lacks_wgmma = matches!(form.kind, Kind::Warpgroup { .. }) && gpu.warpgroup_fp8.is_none();
            assert!(lacks_wgmma || form.types.a.bits() == 4 || gpu.fp8 == Fp8::Absent && form.types.a.bits() == 8);
            continue;
        };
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
            if mma.sparse_group().is_some() {
                registers.0.push(Row::from_fn(indices));
            }
            vectorized +=
                u32::from(compare(&mma, &registers, &mut cache, format_args!("style {style} on {}", gpu.arch)));
        }
        assert!(vectorized >= 60, "{form:?} was vectorized {vectorized} times");
    }
}

/// Moves the operands and C through every exponent, and so across each end of what the common kernel takes.
#[test]
fn the_common_kernel_takes_ordinary_values_and_leaves_the_others() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut cache = MmaCache::default();
    let slots: Vec<Slot> = (0..10).map(Slot).collect();
    for (ty, gpu) in [F16, Bf16, Tf32].into_iter().flat_map(|ty| [(ty, &Gpu::SM_80), (ty, &Gpu::SM_90)]) {
        let mma = Mma::new(form(Kind::Dense, (16, 8, 256 / ty.bits() as usize), [F32, ty, ty, F32]), gpu).unwrap();
        for (exponent, of_c) in (-50..25).flat_map(|it| [(it, 2 * it), (it, -200), (0, 4 * it), (-200, 4 * it)]) {
            // Some rounds have mostly zeros, and some have sums that fill 32 bits.
            let style = random.random_range(0..3);
            let mut value = |exponent: i32| match style {
                0 => 2f64.powi(exponent) * (2.0 - 1.0 / if ty == Bf16 { 128.0 } else { 1024.0 }),
                1 if random.random_range(0..4) > 0 => 0.0,
                _ => 2f64.powi(exponent) * random.random_range(1.0..1.9) * if random.random() { 1.0 } else { -1.0 },
            };
            let mut word = |ty: Type, exponent| match ty {
                F16 | Bf16 => {
                    (ty.nearest(value(exponent)).unwrap() << 16 | ty.nearest(value(exponent)).unwrap()) as u32
                }
                _ => (value(exponent) as f32).to_bits(),
            };
            let rows = (0..10).map(|row| Row::from_fn(|_| if row < 6 { word(ty, exponent) } else { word(F32, of_c) }));
            let mut registers = Registers(rows.collect());
            let case = format!("2^{exponent} and 2^{of_c} in style {style} on {}", gpu.arch);
            compare(&mma, &registers, &mut cache, &case);
            let is_ordinary = (-44..16).contains(&exponent) && (-80..80).contains(&of_c) && style > 0;
            for &set in InstructionSet::available().iter().filter(|_| is_ordinary && 2 * exponent > -60) {
                assert!(mma.run_common(set, &mut cache.common, &mut registers, &slots[6..], &slots), "{ty:?}, {case}");
            }
        }
    }
}

#[test]
fn infinities_and_nans_stay_on_the_vector_path() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let is_dense_float = |form: &Form| form.types.a.is_float() && form.kind.selector().is_none();
    for (form, gpu) in vectorized_forms()
        .into_iter()
        .filter(is_dense_float)
        .flat_map(|it| [&Gpu::SM_89, &Gpu::SM_90, &Gpu::SM_120].map(|gpu| (it, gpu)))
    {
        let Ok(mma) = Mma::new(form, gpu) else { continue };
        let types = [form.types.a, form.types.b, form.types.c];
        for round in 0..24 {
            let rows =
                Vec::from_iter((0..3).flat_map(|operand| std::iter::repeat_n(types[operand], mma.rows[operand + 1])));
            let style = 49 + round % 2 * 96;
            let mut registers =
                Registers(rows.iter().map(|&ty| Row::from_fn(|_| hard_word(&mut random, ty, style))).collect());
            for _ in 0..=round {
                let row = random.random_range(0..rows.len());
                let bits = rows[row]
                    .nearest([f64::INFINITY, f64::NEG_INFINITY, f64::NAN][random.random_range(0..=round as usize % 3)]);
                registers.0[row][random.random_range(0..32)] = bits.unwrap() as u32;
            }
            let case = format!("round {round} on {}", gpu.arch);
            assert!(compare(&mma, &registers, &mut MmaCache::default(), &case), "{form}, {case}");
        }
    }
}

#[test]
fn the_vector_path_for_f64_equals_the_reference() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for form in Form::all(&Gpu::SM_90).into_iter().filter(|form| form.types.a == F64) {
        let mma = Mma::new(form, &Gpu::SM_90).unwrap();
        for exponents in [1020..1026, 0..540, 1500..1530] {
            let high = |random: &mut Xoshiro256PlusPlus| {
                random.random::<u32>() & 0x800f_ffff | random.random_range(exponents.clone()) << 20
            };
            let rows = (0..mma.rows[1..].iter().sum())
                .map(|row: usize| Row::from_fn(|_| if row % 2 == 1 { high(&mut random) } else { random.random() }));
            let registers = Registers(rows.collect());
            let is_vectorized = compare(&mma, &registers, &mut MmaCache::default(), format_args!("{exponents:?}"));
            assert!(is_vectorized || form.rounding != Rounding::Nearest, "{form}");
        }
    }
}

#[test]
fn the_vector_path_for_narrow_floats_equals_the_reference() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut cache = MmaCache::default();
    let forms = [(Form::of_tensor_cores(&Gpu::SM_100), &Gpu::SM_100), (Form::all(&Gpu::SM_120), &Gpu::SM_120)];
    let forms = forms.into_iter().flat_map(|(forms, gpu)| forms.into_iter().map(move |form| (form, gpu)));
    for (form, gpu) in forms.filter(|(form, _)| form.types.a.is_float() && form.types.a.bits() <= 8) {
        let mma = Mma::new(form, gpu).unwrap();
        let styles = if form.types.a == E2m1 { 480 } else { 60 };
        let mut vectorized = 0;
        for style in 0..styles {
            // Without its top bit, an exponent is finite and small. Values that are all positive and alike make sums
            // past 32 bits.
            let (kept, set) =
                [(0xbfbf_bfbf, 0), (0xf7f7_f7f7, 0), (0x8383_8383, 0), (u32::MAX, 0), (0x0101_0101, 0x1e1e_1e1e)]
                    [style % 5];
            let words = (0..mma.rows[1] + mma.rows[2]).map(|_| Row::from_fn(|_| random.random::<u32>() & kept | set));
            let mut rows = Vec::from_iter(words);
            let of_c = random.random_range(0..192);
            rows.extend((0..mma.rows[3]).map(|_| Row::from_fn(|_| hard_word(&mut random, form.types.c, of_c))));
            if mma.sparse_group().is_some() {
                rows.push(Row::splat(0x49c8_de49_u32.rotate_left(4 * style as u32)));
            }
            for _ in form.scaling.iter().flat_map(|_| 0..2) {
                let (kept, set) =
                    [(0x0707_0707, 0x7878_7878), (0x3f3f_3f3f, 0x4040_4040), (0x0f0f_0f0f, 0x8080_8080), (u32::MAX, 0)]
                        [style % 4];
                let flipped = if form.scaling.is_some_and(|it| it.ty == Ue4m3) { 0x4040_4040 } else { 0 };
                rows.push(Row::from_fn(|_| (random.random::<u32>() & kept | set) ^ flipped));
                rows.extend([(); 2].map(|()| Row::splat(random.random_range(0..4))));
            }
            vectorized += usize::from(compare(&mma, &Registers(rows), &mut cache, format_args!("style {style}")));
        }
        assert!(vectorized >= styles / 3, "{form} was vectorized {vectorized} times");
    }
}

#[test]
fn blocks_of_zeros_stay_on_the_vector_path_with_the_least_scale() {
    for form in Form::all(&Gpu::SM_120).into_iter().filter(|form| form.scaling.is_some() && form.kind == Kind::Dense) {
        let rows = [vec![Row::ZERO; 6], vec![Row::splat(1.5f32.to_bits()); 4], vec![Row::ZERO; 6]].concat();
        let mma = Mma::new(form, &Gpu::SM_120).unwrap();
        assert!(compare(&mma, &Registers(rows), &mut MmaCache::default(), "zeros"), "{form}");
    }
}

#[test]
fn the_cache_notices_a_change_to_any_input() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let scaling = Some(crate::Scaling { ty: Ue8m0, blocks: 2 });
    let form = Form { scaling, ..form(Kind::Sparse { selector: 0 }, (16, 8, 128), [F32, E2m1, E2m1, F32]) };
    let mma = Mma::new(form, &Gpu::SM_120).unwrap();
    let mut row = |index| match index {
        0..8 => Row::from_fn(|_| random.random()),
        8..12 => Row::ZERO,
        12 => Row::splat(0x49c8_de49_u32.rotate_left(4 * random.random_range(0..8))),
        13 | 16 => Row::from_fn(|_| random.random::<u32>() & 0x0707_0707 | 0x7878_7878),
        _ => Row::splat(random.random_range(0..4)),
    };
    let mut registers = Registers((0..19).map(&mut row).collect());
    let mut cache = MmaCache::default();
    for index in (0..19).cycle().take(190) {
        registers.0[index] = row(index);
        assert!(compare(&mma, &registers, &mut cache, format_args!("after row {index}")));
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
