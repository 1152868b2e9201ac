//! The computation of one element, as a graph of numbers.
//!
//! For `y[1] = x[1] * 2 + 1` with `x[1] = 3`:
//!
//! ```text
//! node  kind                 value  operands  weight
//! 0     Move (the store)     7      1         1
//! 1     Arithmetic (fma)     7      2, 3, 4   1
//! 2     Move (the load)      3      5         2
//! 3     Constant             2                3
//! 4     Constant             1                1
//! 5     Element (x[1])       3                2
//! ```
//!
//! A node's *weight* is the derivative of the element by that node, from reverse-mode differentiation.

use std::ops::Range;

use lanescope_isa::{RealFunction, RealOperation, Type};

use super::At;

pub(crate) type NodeId = u32;

/// How far a search for the float behind some bits goes, in nodes.
const MAX_SEARCHED: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Bytes of global memory, as they were before the launch.
    Element {
        address: u64,
        bytes: u8,
    },
    /// An immediate, an argument, a special register, or the outcome of comparing integers.
    Constant,
    /// The history ends here: nothing wrote the value, or a limit was reached.
    Unknown,
    /// A load, a store, a copy or a shuffle.
    Move,
    /// A select has chosen the first operand. The second is its condition.
    Select,
    /// A mask has turned an instruction off, so the operand stays or fills in.
    Masked,
    Arithmetic(RealFunction),
    /// The first operand, plus the products of the pairs that follow.
    Dot,
    /// A comparison of two floats.
    Compare,
    /// Any other function, such as one on bits. It has no derivative.
    Opaque,
    /// Operations on bits whose result is the first operand times this factor, but for rounding.
    Recoded(f64),
}

pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) ty: Type,
    pub(crate) value: f64,
    /// The step that has made or moved it.
    pub(crate) at: Option<At>,
    pub(super) operands: Range<u32>,
}

/// The first node is the element.
#[derive(Default)]
pub(crate) struct Computation {
    pub(crate) nodes: Vec<Node>,
    pub(super) edges: Vec<NodeId>,
    /// The nodes, each after its operands.
    pub(crate) order: Vec<NodeId>,
    weights: Vec<f64>,
    /// Whether a node affects the element through something that has no derivative.
    pub(crate) acts_stepwise: Vec<bool>,
}

impl Node {
    /// Whether it only passes its first operand on.
    pub(crate) fn is_route(&self) -> bool {
        matches!(self.kind, Kind::Move | Kind::Select | Kind::Masked | Kind::Recoded(_))
            || self.operation() == Some(RealOperation::Identity)
    }

    pub(crate) fn operation(&self) -> Option<RealOperation> {
        if let Kind::Arithmetic(function) = self.kind { Some(function.operation) } else { None }
    }

    pub(crate) fn is_arithmetic(&self) -> bool {
        matches!(self.kind, Kind::Arithmetic(_) | Kind::Dot)
    }

    /// Whether it is arithmetic that does more than convert its operand.
    pub(crate) fn computes(&self) -> bool {
        self.is_arithmetic() && !self.is_route()
    }

    pub(super) fn rounds_to_integer(&self) -> bool {
        matches!(self.operation(), Some(RealOperation::Round { .. }))
    }

    /// What it is without rounding, for operands with these values. One without a derivative keeps its value.
    pub(crate) fn exact(&self, operand: impl Fn(usize) -> f64) -> f64 {
        match self.kind {
            Kind::Arithmetic(RealFunction { operation: RealOperation::Round { .. }, .. }) => self.value,
            Kind::Arithmetic(function) => function.at(self.three(operand)).0,
            Kind::Dot => {
                (1..self.operands.len()).step_by(2).fold(operand(0), |sum, i| sum + operand(i) * operand(i + 1))
            }
            Kind::Recoded(factor) => factor * operand(0),
            Kind::Move | Kind::Select | Kind::Masked => operand(0),
            Kind::Element { .. } | Kind::Constant | Kind::Unknown | Kind::Compare | Kind::Opaque => self.value,
        }
    }

    fn three(&self, operand: impl Fn(usize) -> f64) -> [f64; 3] {
        std::array::from_fn(|position| if position < self.operands.len() { operand(position) } else { 0.0 })
    }
}

/// A product in which a zero beats an infinity or a NaN, as a mask does.
pub(super) fn times(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

impl std::ops::Index<NodeId> for Computation {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl Computation {
    pub(crate) fn operands(&self, id: NodeId) -> &[NodeId] {
        let Range { start, end } = self[id].operands;
        &self.edges[start as usize..end as usize]
    }

    pub(crate) fn weight(&self, id: NodeId) -> f64 {
        self.weights[id as usize]
    }

    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.order.iter().map(|&id| (id, &self[id]))
    }

    /// The nodes that are elements of inputs, with their bytes.
    pub(crate) fn elements(&self) -> impl Iterator<Item = (NodeId, Range<u64>)> {
        self.all().filter_map(|(id, node)| match node.kind {
            Kind::Element { address, bytes } => Some((id, address..address + u64::from(bytes))),
            _ => None,
        })
    }

    /// The node that a value comes from, past moves and conversions.
    pub(crate) fn source(&self, mut id: NodeId) -> NodeId {
        while self[id].is_route() {
            id = self.operands(id)[0];
        }
        id
    }

    /// What a node has lost to rounding.
    pub(crate) fn rounding_error(&self, id: NodeId) -> f64 {
        let operands = self.operands(id);
        let error = self[id].value - self[id].exact(|position| self[operands[position]].value);
        if error.is_finite() && !matches!(self[id].kind, Kind::Move | Kind::Select | Kind::Masked) {
            error
        } else {
            0.0
        }
    }

    /// Calls `visit` with each operand of a node, and the node's derivative by it.
    pub(crate) fn for_each_slope(&self, id: NodeId, mut visit: impl FnMut(NodeId, f64)) {
        let operands = self.operands(id);
        let value = |position: usize| self[operands[position]].value;
        let node = &self[id];
        let slopes =
            if let Kind::Arithmetic(function) = node.kind { function.at(node.three(value)).1 } else { [0.0; 3] };
        for (position, &operand) in operands.iter().enumerate() {
            let slope = match (node.kind, position) {
                (Kind::Arithmetic(_), _) => slopes[position],
                (Kind::Recoded(factor), 0) => factor,
                (Kind::Dot | Kind::Move | Kind::Select | Kind::Masked, 0) => 1.0,
                (Kind::Dot, _) => value(((position - 1) ^ 1) + 1),
                _ => 0.0,
            };
            visit(operand, slope);
        }
    }

    /// Marks the nodes that are computed from any of the marked ones.
    pub(crate) fn spread_forwards(&self, marks: &mut [bool]) {
        for &id in &self.order {
            marks[id as usize] |= self.operands(id).iter().any(|&operand| marks[operand as usize]);
        }
    }

    /// Marks the nodes that any of the marked ones is computed from.
    pub(crate) fn spread_backwards(&self, marks: &mut [bool]) {
        for &id in self.order.iter().rev() {
            if marks[id as usize] {
                self.operands(id).iter().for_each(|&operand| marks[operand as usize] = true);
            }
        }
    }

    /// Completes a graph whose nodes all have their operands.
    pub(super) fn finish(mut self) -> Self {
        self.sort();
        for position in 0..self.order.len() {
            self.recognize(self.order[position]);
        }
        let mut weights = vec![0.0; self.nodes.len()];
        let mut acts_stepwise = vec![false; self.nodes.len()];
        if let Some(first) = weights.first_mut() {
            *first = 1.0;
        }
        for (id, node) in self.all().rev() {
            let weight = weights[id as usize];
            let is_step = node.kind == Kind::Opaque || node.rounds_to_integer();
            let was_stepwise = acts_stepwise[id as usize];
            self.for_each_slope(id, |operand, slope| {
                weights[operand as usize] += times(weight, slope);
                acts_stepwise[operand as usize] |=
                    was_stepwise && (is_step || slope != 0.0) || is_step && weight != 0.0;
            });
        }
        Self { weights, acts_stepwise, ..self }
    }

    fn sort(&mut self) {
        let mut is_seen = vec![false; self.nodes.len()];
        let mut stack = Vec::new();
        for root in 0..self.nodes.len() as NodeId {
            if !std::mem::replace(&mut is_seen[root as usize], true) {
                stack.push((root, 0));
            }
            while let Some((id, next)) = stack.pop() {
                let Some(&operand) = self.operands(id).get(next) else {
                    self.order.push(id);
                    continue;
                };
                stack.push((id, next + 1));
                if !std::mem::replace(&mut is_seen[operand as usize], true) {
                    stack.push((operand, 0));
                }
            }
        }
    }

    /// Gives a node the kind that its numbers show it to have.
    fn recognize(&mut self, id: NodeId) {
        let node = &self[id];
        let operands = self.operands(id);
        let exact = || node.exact(|position| self[operands[position]].value);
        let kind = match node.kind {
            Kind::Arithmetic(_) if self.rounds_by_addend(id) => {
                Kind::Arithmetic(RealFunction::plain(RealOperation::Round { is_to_nearest: true }))
            }
            // Integers may have wrapped, or be several in one word.
            Kind::Arithmetic(_) | Kind::Dot if !node.ty.is_float() && exact() != node.value => Kind::Opaque,
            // A tensor copy may round, and a `wgmma` may negate what it loads.
            Kind::Move if node.ty.is_float() && exact() != node.value => {
                power_of_two(node, exact()).map_or(Kind::Move, Kind::Recoded)
            }
            Kind::Opaque => match self.recoded_number(id) {
                Some((source, factor)) => {
                    let operands = [&[source], operands].concat();
                    self.nodes[id as usize].operands =
                        self.edges.len() as u32..(self.edges.len() + operands.len()) as u32;
                    self.edges.extend(operands);
                    Kind::Recoded(factor)
                }
                None => Kind::Opaque,
            },
            kind => kind,
        };
        self.nodes[id as usize].kind = kind;
    }

    /// Whether a sum has a constant so large that it leaves no fraction, which is how `expf` rounds to an integer.
    fn rounds_by_addend(&self, id: NodeId) -> bool {
        let node = &self[id];
        let addends = match node.operation() {
            Some(RealOperation::Add) => self.operands(id),
            Some(RealOperation::MultiplyAdd) => &self.operands(id)[2..],
            _ => &[],
        };
        let has_no_fraction = |value| node.ty.spacing(value) == 1.0;
        has_no_fraction(node.value)
            && addends.iter().any(|&addend| self[addend].kind == Kind::Constant && has_no_fraction(self[addend].value))
    }

    /// The number that some operations on bits have only moved, scaled by a power of two or rounded, with that factor.
    fn recoded_number(&self, id: NodeId) -> Option<(NodeId, f64)> {
        let node = &self[id];
        let mut searched = self.operands(id).to_vec();
        let mut next = 0;
        while let Some(&candidate) = searched.get(next).filter(|_| next < MAX_SEARCHED) {
            let other = &self[candidate];
            let is_direct = next < self.operands(id).len();
            if self[self.source(candidate)].kind != Kind::Constant {
                if node.ty.is_float() && other.ty.is_float() {
                    // Two small integers in floats, such as 1024 + q and 1024 + r, are near without one being the other's rounding.
                    let may_round = self[self.source(candidate)].kind != Kind::Opaque;
                    let is_credible = |factor: &f64| {
                        node.value == factor * other.value || may_round && (factor.abs() == 1.0 || node.ty.bits() <= 8)
                    };
                    if let Some(factor) = power_of_two(node, other.value).filter(is_credible) {
                        return Some((candidate, factor));
                    }
                } else if is_direct && other.value == node.value && (node.value != 0.0 || searched.len() == 1) {
                    return Some((candidate, 1.0));
                }
            }
            if node.ty.is_float() && (!other.ty.is_float() || other.kind == Kind::Opaque) {
                searched.extend(self.operands(candidate));
            }
            next += 1;
        }
        None
    }
}

/// The signed power of two by which a node's value is `other`, within the rounding of bf16 or of the node's own type.
fn power_of_two(node: &Node, other: f64) -> Option<f64> {
    if node.value == other {
        return Some(1.0);
    }
    let ratio = node.value / other;
    let factor = ratio.abs().log2().round().exp2().copysign(ratio);
    let slack = node.ty.spacing(1.0).max(Type::Bf16.spacing(1.0));
    // Bits that hold only an exponent are near any number, by some power of two.
    let is_bare_exponent = node.value.to_bits() << 12 == 0 && factor != 1.0;
    let is_near = ratio == factor || (ratio / factor - 1.0).abs() <= slack && !is_bare_exponent;
    Some(factor).filter(|factor| is_near && factor.is_normal())
}
