//! Orders of a region with low register pressure, from which [scheduling](super::schedule) starts.
//!
//! Each is a depth-first postorder of the dependences. Some instructions are *roots*, which keep the order of the PTX.
//! The others are delayed until a root needs them.

use super::schedule::Predecessors;
use super::{Kind, MachineOp, Pipe};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Baseline {
    /// Only loads and address arithmetic are delayed.
    Arithmetic,
    /// The roots are the matrix products, and what has an effect.
    Products,
    /// The same, but all that uses the latest load goes first, so that its registers are soon free again.
    LatestLoad,
    /// The only roots are what has an effect.
    Effects,
}

/// Whether the instruction stays at the end of its region.
pub(super) fn stays_last(op: &MachineOp) -> bool {
    matches!(op.kind, Kind::Rename | Kind::Branch | Kind::Call)
}

fn accumulates(op: &MachineOp) -> bool {
    op.kind == Kind::Compute(Pipe::Tensor) || op.kind == Kind::Compute(Pipe::Float) && op.reads.len() == 3
}

/// For each load, and each instruction that converts what was loaded, the instructions that use its results.
fn users_of_loads(code: &[MachineOp], predecessors: &[Predecessors]) -> Vec<Vec<usize>> {
    let mut users = vec![Vec::new(); code.len()];
    let mut has_loaded_data = vec![false; code.len()];
    for (index, op) in code.iter().enumerate().filter(|(_, op)| op.effect.writes == 0) {
        let mut is_user = false;
        for &(producer, _) in predecessors[index].iter().filter(|&&(producer, _)| has_loaded_data[producer]) {
            users[producer].push(index);
            is_user = true;
        }
        has_loaded_data[index] = op.kind == Kind::Load || is_user && !accumulates(op);
    }
    users
}

impl Baseline {
    pub(super) const ALL: [Self; 4] = [Self::Arithmetic, Self::Products, Self::LatestLoad, Self::Effects];

    fn is_root(self, op: &MachineOp) -> bool {
        let is_address = op.kind.is_integer() && op.reads.len() <= 2;
        let is_read = matches!(op.kind, Kind::Load | Kind::Register | Kind::BlockIndex | Kind::Parameter);
        let keeps_its_place = match self {
            Self::Arithmetic => !is_address && !is_read,
            Self::Products | Self::LatestLoad => op.kind == Kind::Compute(Pipe::Tensor),
            Self::Effects => false,
        };
        (keeps_its_place || op.effect.writes != 0) && !stays_last(op)
    }

    /// The indices of the instructions, in this order.
    pub(super) fn order(self, code: &[MachineOp], predecessors: &[Predecessors]) -> Vec<usize> {
        let all = || 0..code.len();
        let mut roots = all()
            .filter(|&index| self.is_root(&code[index]))
            .chain(all().filter(|&index| !stays_last(&code[index])))
            .chain(all());
        let users = if self == Self::LatestLoad { users_of_loads(code, predecessors) } else { Vec::new() };
        let mut urgent = Vec::new();
        let mut order = Vec::with_capacity(code.len());
        let mut is_placed = vec![false; code.len()];
        while let Some(root) = urgent.pop().or_else(|| roots.next()) {
            let mut path = vec![(root, 0)];
            while let Some((index, next)) = path.pop().filter(|_| !is_placed[root]) {
                if let Some(&(needed, _)) = predecessors[index].get(next) {
                    path.extend([(index, next + 1), (needed, 0)].into_iter().filter(|&(node, _)| !is_placed[node]));
                } else {
                    is_placed[index] = true;
                    order.push(index);
                    urgent.extend(users.get(index).into_iter().flatten().rev());
                }
            }
        }
        order
    }
}
