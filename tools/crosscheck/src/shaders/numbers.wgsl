// Floating point in 32-bit integers, since an adapter's own may flush subnormals or round as it likes.

struct Format {
    bits: u32,
    // The exponent and the fraction have 0 bits in an integer format.
    exponent_bits: u32,
    fraction_bits: u32,
    is_signed: bool,
}

const F32 = Format(32, 8, 23, true);
const TF32 = Format(32, 8, 10, true);
const F16 = Format(16, 5, 10, true);
const BF16 = Format(16, 8, 7, true);
const E5M2 = Format(8, 5, 2, true);
const E4M3 = Format(8, 4, 3, true);
const S32 = Format(32, 0, 0, true);
const S8 = Format(8, 0, 0, true);
const U8 = Format(8, 0, 0, false);
const S4 = Format(4, 0, 0, true);
const U4 = Format(4, 0, 0, false);
const B1 = Format(1, 0, 0, false);

// These flags mark a number that is not finite. A sum has the flags of all its terms, so NaN is both infinities.
const PLUS_INFINITY = 1u;
const MINUS_INFINITY = 2u;
const NAN = 3u;

// ±significand × 2^(exponent - point)
struct Number {
    special: u32,
    negative: bool,
    significand: u32,
    exponent: i32,
    point: i32,
}

fn bias(format: Format) -> i32 {
    return i32((1u << format.exponent_bits) / 2u) - 1;
}

fn infinite(negative: bool) -> u32 {
    return select(PLUS_INFINITY, MINUS_INFINITY, negative);
}

// Multiplies by 2^by, and truncates toward zero.
fn scaled(magnitude: u32, by: i32) -> u32 {
    return select(select(magnitude >> u32(-by), 0u, by <= -32), magnitude << u32(by), by >= 0);
}

// tf32 loses its low 13 bits here.
fn decode(stored: u32, format: Format) -> Number {
    let bits = stored >> (format.bits - 1u - format.exponent_bits - format.fraction_bits);
    let one = 1u << format.fraction_bits;
    let fraction = bits % one;
    let field = extractBits(bits, format.fraction_bits, format.exponent_bits);
    let negative = stored >> (format.bits - 1u) != 0u;
    var special = 0u;
    if field == (1u << format.exponent_bits) - 1u {
        // e4m3 has no infinity, and one NaN.
        let in_e4m3 = select(0u, NAN, fraction == one - 1u);
        special = select(select(NAN, infinite(negative), fraction == 0u), in_e4m3, format.exponent_bits == 4u);
    }
    let significand = fraction + select(one, 0u, field == 0u);
    return Number(special, negative, significand, i32(max(field, 1u)) - bias(format), i32(format.fraction_bits));
}

// Encodes as f32 or f16. What is too large becomes infinite, also when the rounding is toward zero.
fn encode(x: Number, format: Format, to_nearest: bool) -> u32 {
    let sign = 1u << (format.bits - 1u);
    let infinity = sign - (1u << format.fraction_bits);
    if x.special != 0u {
        return select(infinity | select(0u, sign, x.special == MINUS_INFINITY), sign - 1u, x.special == NAN);
    }
    var magnitude = 0u;
    if x.significand != 0u {
        let last_place = x.exponent - x.point;
        let exponent = clamp(last_place + i32(firstLeadingBit(x.significand)), 1 - bias(format), bias(format) + 1);
        let dropped = exponent - i32(format.fraction_bits) - last_place;
        let halves = scaled(x.significand, 1 - dropped);
        let is_exact = dropped <= 1 || (halves != 0u && scaled(halves, dropped - 1) == x.significand);
        let up = to_nearest && halves % 2u == 1u && (!is_exact || halves % 4u == 3u);
        magnitude = (u32(exponent + bias(format) - 1) << format.fraction_bits) + halves / 2u + u32(up);
        magnitude = select(magnitude, infinity, exponent > bias(format));
    }
    return magnitude | select(0u, sign, x.negative);
}

fn convert(bits: u32, source: Format, format: Format) -> u32 {
    return encode(decode(bits, source), format, true);
}

fn is_zero(x: Number) -> bool {
    return x.special == 0u && x.significand == 0u;
}

// The product is exact and not normalised: its exponent is the sum of the two exponents.
fn multiply(x: Number, y: Number) -> Number {
    let negative = x.negative != y.negative;
    let invalid = x.special == NAN || y.special == NAN || is_zero(x) || is_zero(y);
    let special = select(select(infinite(negative), NAN, invalid), 0u, (x.special | y.special) == 0u);
    return Number(special, negative, x.significand * y.significand, x.exponent + y.exponent, x.point + y.point);
}

// Aligns a significand to `exponent`, with a guard, a round and a sticky bit below the last place.
fn aligned(x: Number, exponent: i32) -> i32 {
    let by = 3 + x.exponent - exponent;
    let kept = scaled(x.significand, by);
    let magnitude = i32(kept | u32(scaled(kept, -by) != x.significand));
    return select(magnitude, -magnitude, x.negative);
}

// Adds as IEEE 754 does, rounding to nearest even.
fn add(first: u32, second: u32, format: Format) -> u32 {
    let x = decode(first, format);
    let y = decode(second, format);
    let exponent = max(x.exponent, y.exponent);
    let sum = aligned(x, exponent) + aligned(y, exponent);
    let negative = sum < 0 || (x.negative && y.negative);
    return encode(Number(x.special | y.special, negative, u32(abs(sum)), exponent, x.point + 3), format, true);
}

fn integer(bits: u32, format: Format) -> i32 {
    return select(i32(bits), extractBits(i32(bits), 0u, format.bits), format.is_signed);
}
