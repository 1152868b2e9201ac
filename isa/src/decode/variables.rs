//! Notes which variables the statements name, so that lowering can follow pointers back to them.

use rustc_hash::FxHashMap;

use super::Decoder;
use super::scope::{VariableKind, VariableLocation};
use crate::op::Roots;
use crate::syntax::{Item, Operand, Statement};
use crate::types::Space;
use crate::variable::Variable;

/// The variables that have been named so far.
#[derive(Default)]
pub(crate) struct VariableTable {
    pub(crate) all: Vec<Variable>,
    indices: FxHashMap<Variable, usize>,
}

/// The offset in `add.u64 %rd, %SP, offset`.
///
/// LLVM gives a function one local variable, its depot, and takes the address of each of the author's arrays in it with
/// this very statement. Its other additions are `add.s64`.
fn depot_offset(statement: &Statement) -> Option<u64> {
    match (statement.opcode, &statement.modifiers[..], statement.operands.as_deref()) {
        ("add", ["u64"], Ok([_, Operand::Name("%SP" | "%SPL", None), Operand::Constant(offset)])) => {
            offset.integer()?.try_into().ok()
        }
        _ => None,
    }
}

/// Where the objects in a function's depot start, in order.
pub(super) fn depot_offsets(items: &[Item]) -> Vec<u64> {
    let statements =
        items.iter().filter_map(|item| if let Item::Statement(statement) = item { Some(statement) } else { None });
    let mut offsets: Vec<_> = statements.filter_map(depot_offset).collect();
    offsets.sort_unstable();
    offsets
}

impl Decoder<'_, '_> {
    /// The root that stands for a variable. It is empty for a parameter, and for a global variable, which has an
    /// allocation of its own.
    pub(super) fn root_of(&mut self, name: &str, place: VariableLocation) -> Roots {
        if place.kind == VariableKind::Parameter || !matches!(place.space, Space::Shared | Space::Const | Space::Local)
        {
            return Roots::default();
        }
        let variable = Variable {
            name: name.into(),
            space: place.space,
            address: place.address as u32,
            bytes: (place.kind == VariableKind::Sized).then_some(place.bytes as u32),
            function: if place.space == Space::Local { self.context.function } else { 0 },
        };
        let VariableTable { all, indices } = &mut self.context.variables;
        Roots::only(*indices.entry(variable).or_insert_with_key(|variable| {
            all.push(variable.clone());
            all.len() - 1
        }))
    }

    /// The object in the depot whose address the statement takes.
    pub(super) fn depot_object(&mut self) -> Option<Roots> {
        let (name, depot) = self.function.depot?;
        let start = depot_offset(self.statement).filter(|&start| start < depot.bytes)?;
        let offsets = &self.function.depot_offsets;
        let next = offsets.get(offsets.partition_point(|&offset| offset <= start));
        let end = next.map_or(depot.bytes, |&next| next.min(depot.bytes));
        Some(self.root_of(name, VariableLocation { address: depot.address + start, bytes: end - start, ..depot }))
    }
}
