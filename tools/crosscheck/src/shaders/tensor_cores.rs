//! Cuts tiles into the square blocks of cooperative matrices. What a tile does not fill is zero, which changes no sum.

use lanescope_isa::{Matrix, Mma, Row, Type};
use wgpu::CooperativeScalarType as Scalar;

use super::Adapter;
use crate::Result;
use crate::compare::Execution;
use crate::distance::bits_of;
use crate::probe::{Probe, operand_rows, pack, unpack};

/// The largest square of f16 that the adapter adds to an accumulator of that type, and that WGSL can name.
fn side(adapter: &Adapter, accumulator: Type) -> Option<usize> {
    let types = (Scalar::F16, if accumulator == Type::F16 { Scalar::F16 } else { Scalar::F32 });
    let has = |side| {
        adapter.matrices.iter().any(|offered| {
            (offered.ab_type, offered.cr_type) == types && [offered.m_size, offered.n_size, offered.k_size] == [side; 3]
        })
    };
    [16, 8].into_iter().find(|&side| has(side)).map(|side| side as usize)
}

pub(super) fn exist(adapter: &Adapter) -> bool {
    side(adapter, Type::F32).or(side(adapter, Type::F16)).is_some()
}

fn source(side: usize, depth: usize, subgroup: u32, sum: &str) -> String {
    let matrix = format!("coop_mat{side}x{side}");
    format!(
        "enable f16; enable wgpu_cooperative_matrix;
        alias Sum = {sum}; alias MatrixA = {matrix}<f16, A>; alias MatrixB = {matrix}<f16, B>;
        alias MatrixC = {matrix}<{sum}, C>;
        const SIDE = {side}u; const DEPTH = {depth}u; const SUBGROUP = {subgroup}u;\n{}",
        include_str!("tensor_cores.wgsl")
    )
}

/// Appends the block of a matrix that starts at a row and a column.
fn push_block(to: &mut Vec<u8>, matrix: &Matrix, elements: &[u64], side: usize, (top, left): (usize, usize)) {
    for (row, column) in (top..top + side).flat_map(|row| (left..left + side).map(move |column| (row, column))) {
        let is_inside = row < matrix.rows && column < matrix.columns;
        let bits = if is_inside { elements[row * matrix.columns + column] } else { 0 };
        to.extend(&bits.to_le_bytes()[..matrix.ty.bits() as usize / 8]);
    }
}

pub(super) fn execute(adapter: &Adapter, probe: &Probe, mma: &Mma, operands: &[Row]) -> Result<Execution> {
    let form = mma.form();
    let [a, b, c, d] = mma.matrices();
    let ranges = operand_rows(mma);
    let is_plain = a.ty == Type::F16 && c.ty == d.ty && form.kind.selector().is_none();
    let Some(side) = side(adapter, d.ty).filter(|_| is_plain && mma.products() == 1) else {
        return Ok(Execution::Unsupported("the adapter has no such cooperative matrices through wgpu".into()));
    };
    let starts = |extent| (0..extent).step_by(side);
    let corners: Vec<_> = starts(d.rows).flat_map(|row| starts(d.columns).map(move |column| (row, column))).collect();
    let mut factors = Vec::new();
    let mut sums = Vec::new();
    let width = d.ty.bits() as usize / 8;
    for tile in operands.chunks(probe.inputs) {
        let elements = [0, 1, 2].map(|index| unpack(mma.matrices()[index], &tile[ranges[index].clone()]));
        for &(row, column) in &corners {
            for k in starts(a.columns) {
                push_block(&mut factors, a, &elements[0], side, (row, k));
                push_block(&mut factors, b, &elements[1], side, (column, k));
            }
            push_block(&mut sums, c, &elements[2], side, (row, column));
            sums.resize(sums.len() + side * side * width, 0xff);
        }
    }

    let source = source(side, a.columns.div_ceil(side), adapter.info.subgroup_max_size, d.ty.name());
    let sums = adapter.run(source, &factors, &sums, operands.len() / probe.inputs * corners.len())?;
    let results = |blocks: &[u8]| {
        let element = |index: usize| {
            let (row, column) = (index / d.columns, index % d.columns);
            let block = row / side * d.columns.div_ceil(side) + column / side;
            bits_of(&blocks[(((2 * block + 1) * side + row % side) * side + column % side) * width..][..width])
        };
        pack(d, &(0..d.rows * d.columns).map(element).collect::<Vec<_>>())
    };
    Ok(Execution::Results(sums.chunks(2 * corners.len() * side * side * width).flat_map(results).collect()))
}

#[cfg(test)]
mod tests {
    use wgpu::naga;

    /// The shader is validated here, since only an adapter with tensor cores ever compiles it.
    #[test]
    fn the_shader_is_valid() {
        for (side, sum) in [(16, "f32"), (16, "f16"), (8, "f32")] {
            let module = naga::front::wgsl::parse_str(&super::source(side, 2, 32, sum)).unwrap();
            let mut validator = naga::valid::Validator::new(Default::default(), naga::valid::Capabilities::all());
            validator.validate(&module).unwrap();
        }
    }
}
