//! The descriptors, tensor maps and `mbarrier`s at a stop.

use std::fmt::Display;

use lanescope_isa::Registers;
use lanescope_isa::op::{Op, Warpgroup};
use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, TensorMap};

use super::Object;
use crate::detail::MmaOperand;
use crate::events::{MemoryAccess, Site};
use crate::machine::{Grid, MbarrierState};

fn field(name: &'static str, value: impl Display) -> (&'static str, String) {
    (name, value.to_string())
}

/// The descriptors of an instruction, if it begins a `wgmma`.
pub(super) fn descriptors(grid: &Grid, site: Site, values: &Registers) -> Vec<Object> {
    let Op::Warpgroup(Warpgroup::Issue(wgmma)) = &site.instruction.op else { return Vec::new() };
    let sides = (0..2).filter_map(|side| Some((side, wgmma.majors[side]?)));
    let object = |((side, major), slots): ((usize, OperandMajor), &[_])| {
        let bits = values.pair(slots, 0);
        let descriptor = MatrixDescriptor::from_bits(bits);
        let layout = descriptor.layout(major, [64, wgmma.columns][side], wgmma.k_bytes(side));
        let fields = [
            field("bits", format!("{bits:#018x}")),
            field("start", grid.shared_address(descriptor.start)),
            field("leading offset", format!("{} bytes", descriptor.leading)),
            field("stride offset", format!("{} bytes", descriptor.stride)),
            field("base offset", descriptor.base_offset),
            field("swizzle", descriptor.swizzle),
            field("major", if major == OperandMajor::K { "K" } else { "MN" }),
        ];
        let layout = layout.ok().map(|layout| field("(row, byte of k) → address", layout));
        Object {
            name: format!("the descriptor of {}", MmaOperand::ALL[side]),
            fields: fields.into_iter().chain(layout).collect(),
        }
    };
    sides.zip(site.instruction.operands().control.chunks(2)).map(object).collect()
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
