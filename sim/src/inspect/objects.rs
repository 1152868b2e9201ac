//! The descriptors, tensor maps and `mbarrier`s at a stop.

use std::fmt::Display;

use lanescope_isa::op::{Op, ProductOperands, Tcgen05, TensorOperation, Warpgroup};
use lanescope_isa::{Lanes, Registers};
use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, TensorMap};

use super::Object;
use crate::detail::MmaOperand;
use crate::events::{MemoryAccess, Site, TensorArea};
use crate::machine::{Grid, MbarrierState};

fn field(name: &'static str, value: impl Display) -> (&'static str, String) {
    (name, value.to_string())
}

/// Whether an instruction is a part of one with descriptors.
pub(super) fn has_descriptors(op: &Op) -> bool {
    op.is_wgmma() || matches!(op, Op::Step(_)) || matches!(op, Op::Mma(mma) if mma.is_tile())
}

/// `size` has the operand's rows, the bytes of a row, and those of an element.
fn descriptor(
    grid: &Grid,
    of: &str,
    bits: u64,
    descriptor: MatrixDescriptor,
    major: OperandMajor,
    size: [u32; 3],
) -> Object {
    let fields = [
        field("bits", format!("{bits:#018x}")),
        field("start", grid.shared_address(descriptor.start)),
        field("leading offset", format!("{} bytes", descriptor.leading)),
        field("stride offset", format!("{} bytes", descriptor.stride)),
        field("base offset", descriptor.base_offset),
        field("swizzle", descriptor.swizzle),
        field("major", if major == OperandMajor::K { "K" } else { "MN" }),
    ];
    let layout =
        descriptor.layout_of(major, size[2], size[0], size[1]).ok().map(|it| field("(row, byte of k) → address", it));
    Object { name: format!("the descriptor of {of}"), fields: fields.into_iter().chain(layout).collect() }
}

/// The descriptors of an instruction, if it begins a `wgmma` or an operation of Blackwell's tensor cores.
pub(super) fn descriptors(grid: &Grid, site: Site, active: Lanes, values: &Registers) -> Vec<Object> {
    let inputs = site.instruction.operands().control;
    let lane = active.first().unwrap_or(0);
    let of_tcgen05 = |of, bits, major, size| {
        Some(descriptor(grid, of, bits, MatrixDescriptor::from_tcgen05_bits(bits).ok()?, major, size))
    };
    match site.instruction.op {
        Op::Warpgroup(Warpgroup::Issue(ref wgmma)) => {
            let sides = (0..2).filter_map(|side| Some((side, wgmma.majors[side]?)));
            let object = |((side, major), slots): ((usize, OperandMajor), &[_])| {
                let bits = values.pair(slots, 0);
                let size = [[64, wgmma.columns][side], wgmma.k_bytes(side), 2];
                descriptor(grid, MmaOperand::ALL[side].name(), bits, MatrixDescriptor::from_bits(bits), major, size)
            };
            sides.zip(inputs.chunks(2)).map(object).collect()
        }
        Op::Tcgen05(Tcgen05::Issue { operation: TensorOperation::Multiply(product), is_pair, .. }) => {
            let given = ProductOperands::read(|index| values[inputs[index]][lane]);
            let Ok(decoded) = product.describe(given.instruction, is_pair) else { return Vec::new() };
            let fields = vec![field("bits", format!("{:#010x}", given.instruction)), field("fields", decoded)];
            let rows = [decoded.path.rows(), decoded.shape.n as u32 >> u32::from(is_pair)];
            let operands = (usize::from(product.has_a_in_tensor_memory)..2).filter_map(|side| {
                let size =
                    [rows[side], 32 << (side * usize::from(product.is_sparse)), decoded.types.a.bits().div_ceil(8)];
                of_tcgen05(MmaOperand::ALL[side].name(), given.descriptors[side], decoded.majors[side], size)
            });
            [Object { name: "the instruction descriptor".into(), fields }].into_iter().chain(operands).collect()
        }
        Op::Tcgen05(Tcgen05::Issue { operation: TensorOperation::Copy { shape, .. }, .. }) => {
            let size = [shape.rows_of(3).end, shape.row_bytes(), 1];
            of_tcgen05("the source", values.pair(&inputs[1..], lane), OperandMajor::K, size).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn tensor_area(area: &TensorArea) -> Object {
    let groups = Vec::from_iter(Lanes(area.groups.into()).iter().map(|group| group as u32 * TensorArea::GROUP_LANES));
    let runs = groups.chunk_by(|a, b| a + TensorArea::GROUP_LANES == *b);
    let lanes =
        Vec::from_iter(runs.map(|run| format!("{}-{}", run[0], run[run.len() - 1] + TensorArea::GROUP_LANES - 1)));
    let columns = format!("{}-{}", area.columns.start, area.columns.end - 1);
    Object {
        name: format!("the tensor memory that it {}", if area.writes { "writes" } else { "reads" }),
        fields: vec![field("block's rank", area.rank), field("lanes", lanes.join(", ")), field("columns", columns)],
    }
}

/// `start` has the coordinates of the box.
pub(super) fn tensor_map(grid: &Grid, map: &TensorMap, start: &[i32]) -> Object {
    let fields = [
        field("tensor", grid.global_address(grid.global.translate(map.address))),
        field("fields", map),
        field("coordinates", format!("{start:?}")),
        field("bytes", map.box_bytes()),
    ];
    let layout = map.box_layout().ok().map(|layout| field("box → offset", layout));
    Object { name: "the tensor map".into(), fields: fields.into_iter().chain(layout).collect() }
}

/// An `mbarrier` after an access to it.
pub(super) fn mbarrier(grid: &Grid, access: &MemoryAccess) -> Option<Object> {
    let lane = access.lanes.first()?;
    let state = MbarrierState::from_bits(access.data?(lane) as u64);
    let fields = [
        field("parity of the phase", u8::from(state.phase)),
        field("arrivals", format!("{} of {}", state.expected.saturating_sub(state.pending), state.expected)),
        field("outstanding bytes", state.outstanding),
    ];
    let fields = if state.valid { fields.into() } else { vec![field("state", "invalid")] };
    Some(Object {
        name: format!("the mbarrier at {}, afterwards", grid.shared_address(access.short_address(lane))),
        fields,
    })
}
