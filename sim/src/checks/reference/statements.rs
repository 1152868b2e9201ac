//! Groups the nodes of computations by the operation or the constant in the source that they come from.

use lanescope_isa::RealOperation;
use rustc_hash::FxHashMap;

use super::case::{Case, Sample};
use crate::history::{At, Kind, NodeId};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum What {
    Operation(RealOperation),
    Dot,
    /// A constant with these bits, which the operation at that place takes.
    Constant(u64),
    Load,
}

/// What the source has at one line and column, with its nodes in each of some elements.
pub(super) struct Statement {
    pub(super) what: What,
    pub(super) at: At,
    pub(super) nodes: Vec<Vec<NodeId>>,
}

/// The statements of some elements, in the order in which the first that has them computes them.
pub(super) fn statements(case: &Case, samples: &[&Sample]) -> Vec<Statement> {
    let mut positions = FxHashMap::default();
    let mut statements = Vec::<Statement>::new();
    for (position, Sample { graph, .. }) in samples.iter().enumerate() {
        for (id, node) in graph.all() {
            let Some(at) = node.at else { continue };
            let Some(column) = case.context.lines.column(case.history.step(at).pc) else { continue };
            let operands = graph.operands(id);
            let own = match node.kind {
                Kind::Arithmetic(function) if !node.is_route() || function.factor != 1.0 => {
                    Some(What::Operation(function.operation))
                }
                Kind::Dot => Some(What::Dot),
                Kind::Move if matches!(graph[operands[0]].kind, Kind::Element { .. }) => Some(What::Load),
                _ => None,
            };
            let constants = operands.iter().filter(|&&it| graph[it].kind == Kind::Constant && graph[it].ty.is_float());
            let constants = constants.map(|&it| (What::Constant(graph[it].value.to_bits()), it));
            for (what, id) in constants.chain(own.map(|what| (what, id))) {
                let index = *positions.entry((column, what)).or_insert(statements.len());
                if index == statements.len() {
                    statements.push(Statement { what, at, nodes: vec![Vec::new(); samples.len()] });
                }
                statements[index].nodes[position].push(id);
            }
        }
    }
    statements
}
