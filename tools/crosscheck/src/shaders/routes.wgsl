// Which lane holds which element. These formulas repeat the simulator's atom table on purpose, to check it.
//
// A register of A or B holds 8 rows by 128 bits of k: lane 4g + t has the t-th word of row g.

// The registers of every tile, as [tile, register, lane]: A, B, C, and the metadata if A is sparse.
@group(0) @binding(0) var<storage, read> operands: array<u32>;
var<private> tile: u32;

const IN_WORD = 32u / A.bits;
// The elements in a row of A.
const STORED = select(K, K / 2u, SPARSE);

fn field(first: u32, lane: u32, value: u32, bits: u32) -> u32 {
    return extractBits(operands[(tile * INPUTS + first + value * bits / 32u) * 32u + lane], value * bits % 32u, bits);
}

// Registers go down 16 rows and then along k, or else along k and then down.
fn factor(first: u32, row: u32, k: u32, depth: u32, down_first: bool) -> u32 {
    let across = depth / IN_WORD / 4u;
    let along = k / IN_WORD / 4u;
    let index = select(along + row / 8u * across, row / 8u % 2u + 2u * (along + row / 16u * across), down_first);
    return field(first + index, row % 8u * 4u + k / IN_WORD % 4u, k % IN_WORD, A.bits);
}

fn element_of_a(row: u32, stored: u32) -> u32 {
    return factor(0u, row, stored, STORED, M > 8u);
}

// The element in a column of B that meets a stored element of a row of A.
fn element_of_b(row: u32, column: u32, stored: u32) -> u32 {
    var k = stored;
    if SPARSE {
        // Two stored units stand for four, and each has a 2-bit index.
        let unit_bits = clamp(A.bits, 8u, 16u);
        let unit = stored * A.bits / unit_bits;
        let quad = row % 8u * 4u + SELECTOR * (STORED * A.bits / unit_bits / 8u);
        let lane = quad + select(row / 8u + unit / 16u * 2u, unit / 8u, unit_bits == 16u);
        let index = field(INPUTS - 1u, lane, select(unit % 16u, row / 8u * 8u + unit % 8u, unit_bits == 16u), 2u);
        k = ((unit / 2u * 4u + index) * unit_bits + stored * A.bits % unit_bits) / A.bits;
    }
    return factor(FIRST_B, column, k, K, N == 32u);
}

// The row and the column of a lane's value of C or D. m8n32k16 is the transpose of m32n8k16.
fn place_in_d(lane: u32, value: u32) -> vec2u {
    let down = select(M, N, N == 32u) / 8u;
    let place = vec2u(lane / 4u + value / 2u % down * 8u, lane % 4u * 2u + value % 2u + value / 2u / down * 8u);
    return select(place, place.yx, N == 32u);
}
