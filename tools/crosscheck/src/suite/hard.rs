//! Operands whose results depend on the order, the precision and the rounding of the accumulation.

use std::ops::RangeInclusive;

use lanescope_isa::{Matrix, Mma, Registers, Row, Slot, Type};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::probe::{operand_rows, pack, scale_selectors, unpack};

pub(super) type Random = Xoshiro256PlusPlus;

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Moderate,
    WideExponents,
    ProductsCancel,
    StartCancels,
    Underflow,
    SubnormalTimesLarge,
    SignedZeros,
    NotFinite,
    Overflow,
    LargeStart,
    LongCarries,
    Ties,
    AnyBits,
    NearTheFloor,
}

use Style::*;

#[rustfmt::skip]
const STYLES: [Style; 14] = [
    Moderate, WideExponents, ProductsCancel, StartCancels, Underflow, SubnormalTimesLarge, SignedZeros, NotFinite,
    Overflow, LargeStart, LongCarries, Ties, AnyBits, NearTheFloor,
];

/// The largest exponent, and the bits of the fraction.
fn format(ty: Type) -> (i32, i32) {
    match ty {
        Type::F64 => (1023, 52),
        Type::F16 => (15, 10),
        Type::Bf16 => (127, 7),
        Type::Tf32 => (127, 10),
        Type::E5m2 => (15, 2),
        Type::E4m3 => (7, 3),
        Type::E3m2 => (4, 2),
        Type::E2m3 => (2, 3),
        Type::E2m1 | Type::PaddedE2m1 => (2, 1),
        _ => (127, 23),
    }
}

fn sign(ty: Type) -> u64 {
    if matches!(ty, Type::E3m2 | Type::E2m3 | Type::PaddedE2m1) { 1 << 5 } else { 1 << (ty.bits() - 1) }
}

/// The exponents of A, B or C. `sum` is the accumulator's type.
fn exponents(style: Style, operand: usize, sum: Type) -> RangeInclusive<i32> {
    let (top, fraction) = format(sum);
    let (factors, start) = match style {
        WideExponents => (-fraction..=fraction / 2, -2 * fraction..=fraction),
        ProductsCancel => (-4..=4, -fraction - 8..=0),
        Underflow => (-(top + fraction) / 2 - 2..=2 - top / 2, -top - fraction..=2 - top),
        SubnormalTimesLarge => (if operand == 0 { -top - 4..=-top } else { top - 4..=top }, -8..=2),
        Overflow => (top / 2 - 2..=top / 2 + 1, top - 2..=top),
        LargeStart => (-6..=0, fraction - 10..=fraction - 2),
        LongCarries => (0..=0, 0..=0),
        Ties => (-fraction / 2 - 3..=2 - fraction / 2, 0..=1),
        NearTheFloor => (-(top + 16) / 2..=-(top + 2) / 2, -top - 2 * fraction..=-top - fraction / 2),
        _ => (-2..=2, -3..=3),
    };
    if operand == 2 { start } else { factors }
}

fn float(random: &mut Random, ty: Type, style: Style, exponents: RangeInclusive<i32>) -> u64 {
    let (top, fraction_bits) = format(ty);
    // The padding of the types of 6 and 4 bits must be zero.
    let any = random.random::<u64>() >> (sign(ty).leading_zeros()) & if ty == Type::PaddedE2m1 { !3 } else { !0 };
    let exponent = match random.random_range(exponents) {
        // What the type cannot reach is spread over its smallest numbers, or over its largest.
        exponent if exponent < 1 - top - fraction_bits && style != NearTheFloor => {
            1 - top - random.random_range(0..=fraction_bits)
        }
        exponent => exponent.min(top - i32::from(exponent > top && random.random())),
    };
    let significand = match style {
        LongCarries => 2.0 - f64::from(random.random_range(1..3)) * 2f64.powi(-fraction_bits),
        Ties => 1.0,
        _ => 1.0 + (random.random::<u64>() >> (64 - fraction_bits)) as f64 * 2f64.powi(-fraction_bits),
    };
    let magnitude = match style {
        AnyBits => return any,
        SignedZeros if random.random_bool(0.8) => 0.0,
        NotFinite if random.random_bool(0.06) => {
            [0.0, 0.0, f64::INFINITY, f64::INFINITY, f64::NAN][random.random_range(0..5)]
        }
        _ => significand * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2),
    };
    let kept = if style == LongCarries { 0 } else { sign(ty) } | if ty == Type::Tf32 { 0x1fff } else { 0 };
    ty.nearest(magnitude).unwrap_or_default() & !sign(ty) | any & kept
}

fn integer(random: &mut Random, ty: Type, style: Style) -> u64 {
    let near = match style as usize % 3 {
        0 => random.random(),
        _ if ty == Type::S32 => sign(ty).wrapping_add_signed(random.random_range(-2000..2000)),
        1 => sign(ty) - random.random_range(0..2),
        _ => u64::MAX - u64::from(random.random_bool(0.1)),
    };
    near & u64::MAX >> (64 - ty.bits())
}

/// Makes every second element repeat its neighbour with the bits of `flip` inverted. A few differ in the last bit.
fn pair_up(random: &mut Random, elements: &mut [u64], ty: Type, flip: u64) {
    for pair in elements.chunks_mut(2) {
        pair[1] = pair[0] ^ flip ^ u64::from(random.random_bool(0.1)) << if ty == Type::PaddedE2m1 { 2 } else { 0 };
    }
}

fn metadata(random: &mut Random, ty: Type) -> Row {
    let ascending: &[u32] = if ty == Type::Tf32 { &[0x4, 0xe] } else { &[0x4, 0xe, 0x8, 0xc, 0x9, 0xd] };
    Row::from_fn(|_| (0..8).fold(0, |word, _| word << 4 | ascending[random.random_range(0..ascending.len())]))
}

fn scale(random: &mut Random, ty: Type, style: Style) -> u8 {
    match (ty, style) {
        (Type::Ue4m3, AnyBits | NotFinite | WideExponents | Underflow) => random.random_range(0..128),
        (Type::Ue4m3, _) => random.random_range(0x30..0x48),
        (_, AnyBits | NotFinite) => random.random(),
        (_, Underflow | NearTheFloor) => random.random_range(50..70),
        (_, Overflow) => random.random_range(184..194),
        (_, WideExponents) => random.random_range(107..147),
        _ => random.random_range(125..130),
    }
}

/// The input rows of a tile. Its number picks the style.
pub(super) fn tile(random: &mut Random, mma: &Mma, number: usize) -> Vec<Row> {
    let style = STYLES[number % STYLES.len()];
    let [a, b, c, d] = mma.matrices();
    let mut rows = Vec::new();
    for (operand, matrix @ Matrix { ty, holders, .. }) in [a, b, c].into_iter().enumerate() {
        let mut draw = || {
            if ty.is_float() {
                float(random, *ty, style, exponents(style, operand, c.ty))
            } else {
                integer(random, *ty, style)
            }
        };
        let mut elements: Vec<_> = holders.iter().map(|_| draw()).collect();
        match (style, operand) {
            (ProductsCancel, 0 | 1) => pair_up(random, &mut elements, *ty, if operand == 0 { sign(*ty) } else { 0 }),
            (StartCancels, 2) => elements.fill(0),
            _ => {}
        }
        rows.extend(pack(matrix, &elements));
    }
    if mma.form().kind.selector().is_some() {
        rows.push(metadata(random, a.ty));
    }
    if let Some(scaling) = mma.form().scaling {
        for side in 0..2 {
            rows.push(Row::from_fn(|_| u32::from_le_bytes([(); 4].map(|()| scale(random, scaling.ty, style)))));
            rows.extend(scale_selectors(scaling, side).map(Row::splat));
        }
    }

    if style == StartCancels && c.ty == d.ty {
        let [.., in_c] = operand_rows(mma);
        let slots = (0..rows.len() as u32).map(Slot).collect::<Vec<_>>();
        let mut registers = Registers(rows);
        mma.run(&mut registers, &slots[in_c.clone()], &slots);
        rows = registers.0;
        let opposite = |sum: u64| sum ^ sign(c.ty) ^ random.random_range(0..2);
        let start: Vec<_> = unpack(d, &rows[in_c.clone()]).into_iter().map(opposite).collect();
        rows.splice(in_c, pack(c, &start));
    }
    rows
}
