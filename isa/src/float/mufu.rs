//! The special function unit (`MUFU` in machine code), bit for bit as on an H100.
//!
//! Each function reduces its argument to a segment and a 17-bit offset `r`, and evaluates that segment's quadratic
//! (Oberman and Siu, 2005) in fixed point. The tables in `mufu/` were fitted to an H100's outputs, and hold the
//! rounding biases in `c0`. Subnormal arguments count as zeros, except in `tanh`.

use std::sync::LazyLock;

const NAN: f32 = f32::from_bits(0x7fff_ffff);

/// `c0`, `c1`, `c2` and `scale` of each segment.
struct Table(Vec<[i64; 4]>);

impl Table {
    fn parse(csv: &str) -> Self {
        let segment = |line: &str| {
            let mut fields = line.split(',').skip(1).map(|field| field.parse().ok());
            [(); 4].map(|()| fields.next().flatten().expect("the tables are part of the source"))
        };
        Self(csv.lines().skip(1).map(segment).collect())
    }

    /// The interpolated value as (p, e), for p × 2^e.
    #[inline(always)]
    fn at(&self, segment: u32, r: u32) -> (i64, i32) {
        let ([c0, c1, c2, scale], r) = (self.0[segment as usize], r & 0x1ffff);
        (c0 + c1 * i64::from(r) + c2 * i64::from(SQUARES[r as usize]), -scale as i32)
    }
}

/// r² / 2^19 as the hardware's squarer has it, which drops the low bits of each partial product.
static SQUARES: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let square = |r: u32| (1..17).map(|i| (r >> i & 1).wrapping_neg() & (r >> (18 - i))).sum::<u32>() >> 1;
    (0..1 << 17).map(|r| square(r) as u16).collect()
});
static EX2: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/ex2.csv")));
static LG2: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/lg2.csv")));
static RCP: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/rcp.csv")));
static RSQRT: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/rsqrt.csv")));
static SIN: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/sin.csv")));
static SQRT: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/sqrt.csv")));
static TANH: LazyLock<Table> = LazyLock::new(|| Table::parse(include_str!("mufu/tanh.csv")));

/// p × 2^(e + shift), truncated to 24 bits. Below the normal range it is 0, and above it infinity.
#[inline(always)]
fn cut((p, e): (i64, i32), shift: i32) -> f32 {
    let wide = (p as f64).to_bits(); // exact: p is below 2^53
    match (wide >> 52) as i32 - 1023 + e + shift + 127 {
        ..1 => 0.0,
        255.. => f32::INFINITY,
        biased => f32::from_bits((biased as u32) << 23 | (wide >> 29) as u32 & 0x7f_ffff),
    }
}

/// The unbiased exponent and the fraction.
#[inline(always)]
fn split(x: f32) -> (i32, u32) {
    ((x.to_bits() >> 23 & 0xff) as i32 - 127, x.to_bits() & 0x7f_ffff)
}

#[inline(always)]
pub(crate) fn is_tiny(x: f32) -> bool {
    x.abs() < f32::MIN_POSITIVE
}

#[inline(always)]
pub(crate) fn ex2(x: f32) -> f32 {
    if x.is_nan() {
        return NAN;
    }
    // From ±128 on, the result is out of range whatever the exact argument.
    let q = (x.abs().min(128.0) * 8_388_608.0) as i32;
    let q = if x < 0.0 { -q - i32::from(q & 0x7f_ffff != 0) } else { q };
    cut(EX2.at((q >> 17) as u32 & 63, q as u32), q >> 23)
}

/// The reciprocal of 1.`m`.
pub(crate) fn rcp_significand(m: u32) -> (i64, i32) {
    RCP.at(m >> 16, m << 1)
}

pub(crate) fn rcp(x: f32) -> f32 {
    match split(x) {
        _ if x.is_nan() => NAN,
        (-127, _) => f32::INFINITY.copysign(x),
        (e, m) => cut(rcp_significand(m), -e).copysign(x),
    }
}

/// The reciprocal square root of 1.`m` × 2^`e`.
pub(crate) fn rsqrt_parts(e: i32, m: u32) -> (i64, i32) {
    let odd = (e & 1) as u32;
    let (p, scale) = if (odd, m) == (0, 0) { (1, 0) } else { RSQRT.at(odd * 64 + (m >> 17), m) };
    (p, scale - (e >> 1))
}

pub(crate) fn rsqrt(x: f32) -> f32 {
    match split(x) {
        (-127, _) => f32::INFINITY.copysign(x),
        _ if x.is_nan() || x < 0.0 => NAN,
        (128, _) => 0.0,
        (e, m) => cut(rsqrt_parts(e, m), 0),
    }
}

pub(crate) fn sqrt(x: f32) -> f32 {
    match split(x) {
        (-127, _) => 0f32.copysign(x),
        _ if x.is_nan() || x < 0.0 => NAN,
        (128, _) => x,
        (e, m) => cut(SQRT.at((e & 1) as u32 * 64 + (m >> 17), m), e >> 1),
    }
}

pub(crate) fn lg2(x: f32) -> f32 {
    match split(x) {
        (-127, _) => f32::NEG_INFINITY,
        _ if x.is_nan() || x < 0.0 => NAN,
        (128, _) => x,
        (0, 0) => 0.0,
        (e, m) => match (i64::from(e) << 36) + (LG2.at(m >> 17, m).0 >> 2) {
            v @ 0.. => cut((v, -36), 0),
            v => -cut((!v, -36), 0),
        },
    }
}

pub(crate) fn tanh(x: f32) -> f32 {
    /// For the exponents −8 to 2: log2 of the number of segments, and the first of them.
    const BINADES: [(u32, u32); 11] =
        [(0, 0), (0, 1), (0, 2), (1, 3), (1, 5), (2, 7), (2, 11), (2, 15), (3, 19), (4, 27), (3, 43)];
    match split(x) {
        _ if x.is_nan() => NAN,
        (..-8, _) => x,
        (3.., _) => 1f32.copysign(x),
        (e, m) => {
            let (bits, first) = BINADES[(e + 8) as usize];
            let q = m >> (6 - bits);
            cut(TANH.at(first + (q >> 17), q), 0).copysign(x)
        }
    }
}

/// The sine of `x` turns, or the cosine.
pub(crate) fn sine(x: f32, cosine: bool) -> f32 {
    if !x.is_finite() {
        return NAN;
    }
    let q = (x.abs().fract() * 33_554_432.0) as u32 + (u32::from(cosine) << 23);
    let negative = (x.is_sign_negative() && !cosine) != (q >> 24 & 1 == 1);
    let q = if q >> 23 & 1 == 1 { !q } else { q };
    let magnitude = cut(SIN.at(q >> 17 & 63, q), 0);
    if negative { -magnitude } else { magnitude }
}
