// The accumulation of a tensor core. A workgroup is a tile, and an invocation is one lane's part of one register of D.
// `portable.rs` puts the constants of the form in front.

@group(0) @binding(1) var<storage, read_write> results: array<u32>;

const STEPS = 0;
const WIDENED_FP8 = 1;
const EXACT = 2;

fn input(bits: u32, format: Format) -> Number {
    if SUM == WIDENED_FP8 {
        return decode(convert(bits, format, F16), F16);
    }
    return decode(bits, format);
}

// Term 0 of a step is its start, and the others are its products. Widened fp8 takes two of every four in each step.
fn term(place: vec2u, start: u32, step: u32, index: u32) -> Number {
    if index == 0u {
        return decode(start, WIDE);
    }
    let i = index - 1u;
    let stored = select(step * PRODUCTS + i, i / 2u * 4u + step * 2u + i % 2u, SUM == WIDENED_FP8);
    return multiply(input(element_of_a(place.x, stored), A), input(element_of_b(place.x, place.y, stored), B));
}

fn accumulate(place: vec2u, start: u32, step: u32) -> u32 {
    let products = select(min(PRODUCTS, STORED), STORED / 2u, SUM == WIDENED_FP8);
    var largest: i32 = FLOOR;
    var special = 0u;
    for (var index = 0u; index <= products; index++) {
        let x = term(place, start, step, index);
        special |= x.special;
        largest = select(max(largest, x.exponent), largest, is_zero(x));
    }
    // Seventeen terms can overflow an i32, so each sign has its own sum.
    var sums = vec2u();
    for (var index = 0u; index <= products; index++) {
        let x = term(place, start, step, index);
        let magnitude = scaled(x.significand, x.exponent - x.point - largest + KEPT_BITS);
        sums += select(vec2u(magnitude, 0u), vec2u(0u, magnitude), x.negative);
    }
    let sum = Number(special, sums.y > sums.x, max(sums.x, sums.y) - min(sums.x, sums.y), largest, KEPT_BITS);
    var bits = encode(sum, WIDE, WIDE.bits == 16u);
    if special == 0u && WIDE.bits == 32u {
        bits -= bits % (1u << (23u - RESULT_BITS));
    }
    return select(bits, 0u, is_zero(decode(bits, WIDE)));
}

fn exact(place: vec2u, start: i32) -> i32 {
    var sum = 0;
    for (var stored = 0u; stored < STORED; stored++) {
        let x = integer(element_of_a(place.x, stored), A);
        let y = integer(element_of_b(place.x, place.y, stored), B);
        sum += select(x * y, x ^ y, XOR);
    }
    let wrapped = start + sum;
    let overflowed = (start < 0) == (sum < 0) && (wrapped < 0) != (sum < 0);
    return select(wrapped, select(2147483647, -2147483648, sum < 0), SATURATE && overflowed);
}

fn output(place: vec2u, c: u32) -> u32 {
    if SUM == EXACT {
        return u32(exact(place, i32(c)));
    }
    let is_widened = SUM == WIDENED_FP8;
    var sum = select(convert(c, C, WIDE), 0u, is_widened);
    for (var step = 0u; step < select((STORED + PRODUCTS - 1u) / PRODUCTS, 2u, is_widened); step++) {
        sum = accumulate(place, sum, step);
    }
    return select(convert(sum, WIDE, D), add(c, sum, WIDE), is_widened);
}

@compute @workgroup_size(32, OUTPUTS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_id) local: vec3u) {
    tile = group.x;
    var word = 0u;
    for (var part = 0u; part < 32u / D.bits; part++) {
        let value = local.y * 32u / D.bits + part;
        word |= output(place_in_d(local.x, value), field(FIRST_C, local.x, value, C.bits)) << (part * D.bits);
    }
    results[(tile * OUTPUTS + local.y) * 32u + local.x] = word;
}
