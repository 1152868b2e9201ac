//! The special function unit (`MUFU` in machine code), bit for bit as on an H100.
//!
//! Each function reduces its argument to a segment and a 17-bit offset `r`, and evaluates that segment's quadratic
//! (Oberman and Siu, 2005) in fixed point. The tables in `mufu/` were fitted to an H100's outputs, and hold the
//! rounding biases in `c0`. Subnormal arguments count as zeros, except in `tanh`.

mod vector;

pub(crate) use self::vector::Ex2OfRow;

const NAN: f32 = f32::from_bits(0x7fff_ffff);

/// The coefficients `c0`, `c1` and `c2` of each segment, divided by 2^`scale`. Every sum of their terms is exact in
/// f64.
struct Table([[f64; 3]; 128]);

impl Table {
    /// Reads a table from a header and lines of `segment,c0,c1,c2,scale`.
    const fn parse(csv: &[u8]) -> Self {
        let mut table = [[0.0; 3]; 128];
        let mut fields = [0i64; 5];
        let mut field = 0;
        let mut sign = 1;
        let mut i = 0;
        while i < csv.len() {
            match csv[i] {
                b'0'..=b'9' => fields[field] = 10 * fields[field] + sign * (csv[i] - b'0') as i64,
                b'-' => sign = -1,
                b',' => (field, sign) = (field + 1, 1),
                b'\n' => {
                    let unit = (1u64 << fields[4]) as f64;
                    table[fields[0] as usize] =
                        [fields[1] as f64 / unit, fields[2] as f64 / unit, fields[3] as f64 / unit];
                    fields = [0; 5];
                    field = 0;
                }
                _ => {}
            }
            i += 1;
        }
        Self(table)
    }

    /// The interpolated value, for the low 17 bits of `r`.
    #[inline(always)]
    fn interpolate(&self, segment: u32, r: u32) -> f64 {
        let [c0, c1, c2] = &self.0[segment as usize % 128];
        let r = r as i32 & 0x1ffff;
        c0 + c1 * f64::from(r) + c2 * f64::from(square(r))
    }
}

/// r² / 2^19 as the hardware's squarer has it, which drops the low bits of each partial product.
#[inline(always)]
fn square(r: i32) -> i32 {
    // Every intermediate value fits 16 bits, so that a vector holds twice as many lanes.
    let bits = (r >> 1) as i16;
    let high = (r >> 2) as u16;
    let mut sum = 0u16;
    for bit in 2..17 {
        sum = sum.wrapping_add((bits << (16 - bit) >> 15) as u16 & high >> (16 - bit));
    }
    i32::from(sum >> 1)
}

static EX2: Table = Table::parse(include_bytes!("mufu/ex2.csv"));
static LG2: Table = Table::parse(include_bytes!("mufu/lg2.csv"));
static RCP: Table = Table::parse(include_bytes!("mufu/rcp.csv"));
static RSQRT: Table = Table::parse(include_bytes!("mufu/rsqrt.csv"));
static SIN: Table = Table::parse(include_bytes!("mufu/sin.csv"));
static SQRT: Table = Table::parse(include_bytes!("mufu/sqrt.csv"));
static TANH: Table = Table::parse(include_bytes!("mufu/tanh.csv"));

/// `value` × 2^`shift`, truncated to 24 bits. Below the normal range it is 0, and above it infinity.
#[inline(always)]
fn truncate(value: f64, shift: i32) -> f32 {
    let biased = (value.to_bits() >> 52) as i32 - 1023 + shift + 127;
    let normal = f32::from_bits((biased as u32) << 23 | (value.to_bits() >> 29) as u32 & 0x7f_ffff);
    if biased < 1 {
        0.0
    } else if biased > 254 {
        f32::INFINITY
    } else {
        normal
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

pub(crate) fn ex2(x: f32) -> f32 {
    // `fixed` is trunc(|x| × 2^23). From ±128 on, the result is out of range whatever the exact argument.
    let (exponent, fraction) = split(x);
    let fixed =
        if exponent >= 7 { 1 << 30 } else { ((fraction | 1 << 23) << 7).unbounded_shr((7 - exponent) as u32) as i32 };
    let fixed = if x < 0.0 { -fixed - i32::from(fixed & 0x7f_ffff != 0) } else { fixed };
    let result = truncate(EX2.interpolate((fixed >> 17) as u32 & 63, fixed as u32), fixed >> 23);
    if x.is_nan() { NAN } else { result }
}

/// The reciprocal of 1.`fraction` × 2^`exponent`, as a value and a shift.
#[inline(always)]
pub(crate) fn rcp_parts(exponent: i32, fraction: u32) -> (f64, i32) {
    (RCP.interpolate(fraction >> 16, fraction << 1), -exponent)
}

#[inline(always)]
pub(crate) fn rcp(x: f32) -> f32 {
    let (exponent, fraction) = split(x);
    let (value, shift) = rcp_parts(exponent, fraction);
    let magnitude = if exponent == -127 { f32::INFINITY } else { truncate(value, shift) };
    if x.is_nan() { NAN } else { magnitude.copysign(x) }
}

/// The reciprocal square root of 1.`fraction` × 2^`exponent`, as a value and a shift.
pub(crate) fn rsqrt_parts(exponent: i32, fraction: u32) -> (f64, i32) {
    let odd = (exponent & 1) as u32;
    (
        if (odd, fraction) == (0, 0) { 1.0 } else { RSQRT.interpolate(odd * 64 + (fraction >> 17), fraction) },
        -(exponent >> 1),
    )
}

pub(crate) fn rsqrt(x: f32) -> f32 {
    match split(x) {
        (-127, _) => f32::INFINITY.copysign(x),
        _ if x.is_nan() || x < 0.0 => NAN,
        (128, _) => 0.0,
        (exponent, fraction) => {
            let (value, shift) = rsqrt_parts(exponent, fraction);
            truncate(value, shift)
        }
    }
}

pub(crate) fn sqrt(x: f32) -> f32 {
    match split(x) {
        (-127, _) => 0f32.copysign(x),
        _ if x.is_nan() || x < 0.0 => NAN,
        (128, _) => x,
        (exponent, fraction) => {
            truncate(SQRT.interpolate((exponent & 1) as u32 * 64 + (fraction >> 17), fraction), exponent >> 1)
        }
    }
}

pub(crate) fn lg2(x: f32) -> f32 {
    match split(x) {
        (-127, _) => f32::NEG_INFINITY,
        _ if x.is_nan() || x < 0.0 => NAN,
        (128, _) => x,
        (0, 0) => 0.0,
        // The hardware adds in fixed point with 36 bits of fraction, and negates by inverting the bits.
        (exponent, fraction) => match (i64::from(exponent) << 36)
            + (LG2.interpolate(fraction >> 17, fraction) * (1u64 << 36) as f64) as i64
        {
            sum @ 0.. => truncate(sum as f64, -36),
            sum => -truncate(!sum as f64, -36),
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
        (exponent, fraction) => {
            let (bits, first) = BINADES[(exponent + 8) as usize];
            let fixed = fraction >> (6 - bits);
            truncate(TANH.interpolate(first + (fixed >> 17), fixed), 0).copysign(x)
        }
    }
}

/// The sine of `x` turns, or the cosine.
pub(crate) fn sine(x: f32, cosine: bool) -> f32 {
    if !x.is_finite() {
        return NAN;
    }
    let fixed = (x.abs().fract() * 33_554_432.0) as u32 + (u32::from(cosine) << 23);
    let negative = (x.is_sign_negative() && !cosine) != (fixed >> 24 & 1 == 1);
    let fixed = if fixed >> 23 & 1 == 1 { !fixed } else { fixed };
    let magnitude = truncate(SIN.interpolate(fixed >> 17 & 63, fixed), 0);
    if negative { -magnitude } else { magnitude }
}
