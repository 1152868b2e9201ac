// A workgroup adds DEPTH products of square blocks to one block of `sums`. `tensor_cores.rs` puts in front the types
// Sum, MatrixA, MatrixB and MatrixC, and the constants SIDE, DEPTH and SUBGROUP.

// For each workgroup and each step along k: a block of A, then one of B. In both, k is contiguous.
@group(0) @binding(0) var<storage, read> factors: array<f16>;
@group(0) @binding(1) var<storage, read_write> sums: array<Sum>;

const AREA = SIDE * SIDE;

@compute @workgroup_size(SUBGROUP)
fn main(@builtin(workgroup_id) group: vec3u) {
    // The second half takes the results, so a workgroup that has several subgroups reads nothing that it writes.
    let start = 2u * group.x * AREA;
    var sum = coopLoadT<MatrixC>(&sums[start], SIDE);
    for (var step = 0u; step < DEPTH; step++) {
        let at = 2u * (group.x * DEPTH + step) * AREA;
        let a = coopLoadT<MatrixA>(&factors[at], SIDE);
        let b = coopLoad<MatrixB>(&factors[at + AREA], SIDE);
        sum = coopMultiplyAdd(a, b, sum);
    }
    coopStoreT(sum, &sums[start + AREA], SIDE);
}
