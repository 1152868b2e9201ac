//! How far rounding can take an element from the exact value of its formula.
//!
//! To first order, an error `e` in a node moves the element by `e` times the node's weight (Linnainmaa, "Taylor expansion
//! of the accumulated rounding error", 1976). We know each node's actual error, so what the kernel has lost is a sum and
//! not a bound. A reference rounds too, in ways that we do not see, so there are allowances for that.

use std::collections::BTreeMap;

use lanescope_isa::op::Op;
use lanescope_isa::{Compute, Pc, RealOperation, Sum, Type, ValueFlow};
use rustc_hash::FxHashMap;

use super::computation::times;
use super::{Computation, History, Kind, Node, NodeId, number};
use crate::detail::{Loss, Lossy};

/// An allowance for independent roundings is this many times the root of the sum of their squared limits. One that is
/// uniform has a standard deviation of 0.58 limits, so that is seven of those.
const SPREAD: f64 = 4.0;

pub(crate) struct Rounding {
    /// What each operation of each line has actually lost, by its effect on the element.
    losses: Vec<(Pc, Lossy, Type, f64)>,
    /// What a reference may lose that rounds where the kernel does.
    repeated: f64,
    /// What follows where rounding may have tipped a comparison or a rounding to an integer, or is not known.
    undecided: f64,
    /// What a reference may lose in a wide type and in any order, for a relative error of 1 in each operation.
    reordered: f64,
    /// What a reference may lose that narrows each result but the partial sums, for a relative error of 1 in each.
    narrowed: f64,
    /// For each node, a bound on its own error.
    pub(crate) errors: Vec<f64>,
    /// Whether the history has ended before the inputs.
    pub(crate) is_partial: bool,
}

#[derive(Default)]
struct Spread {
    /// The root of the sum of the squares.
    norm: f64,
    sum: f64,
    largest: f64,
}

impl Spread {
    fn add(&mut self, term: f64) {
        if term.is_finite() {
            self.norm = self.norm.hypot(term);
            self.sum += term.abs();
            self.largest = self.largest.max(term.abs());
        }
    }

    fn allowance(&self) -> f64 {
        (SPREAD * self.norm).min(2.0 * self.sum)
    }
}

/// The relative error of one rounding in the arithmetic of a reference.
fn unit(ty: Type) -> f64 {
    (if ty == Type::F64 { ty } else { Type::F32 }).spacing(1.0) / 2.0
}

/// The type that a node is rounded to, and what does that.
fn cause(history: &History, node: &Node) -> (Lossy, Type) {
    let op = node.at.map(|at| &history.instruction(at).op);
    match (node.kind, op) {
        (Kind::Dot, Some(Op::Mma(mma)))
            if matches!(mma.sum(), Sum::Steps(it) if it.result_bits < 23) && node.ty == Type::F32 =>
        {
            (Lossy::ShortSums, mma.matrices()[0].ty)
        }
        (Kind::Dot, _) => (Lossy::Accumulator, node.ty),
        (_, Some(Op::Mma(_))) => (Lossy::Operands, node.ty),
        (Kind::Arithmetic(_), Some(Op::Compute(compute))) if node.is_route() => match compute.value_flow {
            ValueFlow::Numbers(_, to, _) => (Lossy::Conversion, to.element()),
            _ => (Lossy::Conversion, node.ty),
        },
        (Kind::Arithmetic(function), _) => (Lossy::Arithmetic { operation: function.operation.name() }, node.ty),
        _ => (Lossy::Conversion, node.ty),
    }
}

impl Rounding {
    pub(crate) fn of(history: &History, graph: &Computation) -> Self {
        let errors = Self::bounds(graph);
        let mut losses = FxHashMap::<_, (Pc, f64)>::default();
        let mut constants = BTreeMap::<u64, f64>::new();
        let [mut repeated, mut reordered, mut narrowed] = std::array::from_fn(|_| Spread::default());
        let mut undecided = 0.0;
        let narrowest = narrowest_spacing(history);
        let mut terms = 0.0;
        let mut is_partial = false;
        let reduces_range = range_reductions(graph);
        let is_partial_sum = partial_sums(history, graph);
        for (id, node) in graph.all().filter(|&(id, _)| graph.weight(id) != 0.0) {
            let weight = graph.weight(id);
            let error = graph.rounding_error(id);
            if let Some(at) = node.at.filter(|_| error != 0.0 && weight.is_finite()) {
                let pc = history.step(at).pc;
                let (lossy, ty) = cause(history, node);
                losses.entry((history.context.lines.line(pc), lossy, ty)).or_insert((pc, 0.0)).1 += weight * error;
                let spacing = if lossy == Lossy::ShortSums { node.ty } else { ty }.spacing(node.value);
                repeated.add(weight * (spacing / 2.0).max(error.abs()));
            }
            match node.kind {
                Kind::Arithmetic(_) | Kind::Dot if node.ty.is_float() => {
                    let products = graph.operands(id)[1..].chunks_exact(2).filter(|_| node.kind == Kind::Dot);
                    for pair in products {
                        reordered.add(weight * graph[pair[0]].value * graph[pair[1]].value);
                        terms += 1.0;
                    }
                    if !node.rounds_to_integer() {
                        reordered.add(weight * node.value);
                        narrowed.add(if is_partial_sum[id as usize] { 0.0 } else { weight * node.value });
                    }
                    terms += f64::from(is_partial_sum[id as usize]);
                }
                // A constant such as 1/3 is rounded once for all its uses.
                Kind::Constant if node.value.fract() != 0.0 && !is_short(node) => {
                    *constants.entry(node.value.to_bits()).or_default() += weight * node.ty.spacing(node.value);
                }
                Kind::Unknown if node.ty.is_float() => {
                    is_partial = true;
                    undecided += times(weight, SPREAD * narrowest * node.value).abs();
                }
                _ => {}
            }
            if !reduces_range[id as usize] {
                undecided += times(weight, tipping(history, graph, &errors, id)).abs();
            }
        }
        constants.into_values().for_each(|effect| repeated.add(effect));
        let mut losses: Vec<_> =
            losses.into_iter().map(|((_, lossy, ty), (pc, sum))| (pc, lossy, ty, sum.abs())).collect();
        losses.sort_by(|a, b| b.3.total_cmp(&a.3).then(a.0.cmp(&b.0)));
        Self {
            losses,
            repeated: repeated.allowance(),
            undecided: if undecided.is_finite() { undecided } else { 0.0 },
            // A sum in order loses the root of its length times its size.
            reordered: 2.0 * reordered.allowance() + f64::sqrt(terms) * reordered.largest,
            narrowed: narrowed.allowance(),
            errors,
            is_partial,
        }
    }

    /// A running bound on the error of each node, as in Wilkinson's analysis.
    fn bounds(graph: &Computation) -> Vec<f64> {
        let mut errors = vec![0.0; graph.nodes.len()];
        for (id, node) in graph.all() {
            // An integer that a value is rounded to is exact, unless it has tipped.
            if node.rounds_to_integer() {
                continue;
            }
            let is_rounded = node.ty.is_float() && node.computes();
            let mut error =
                graph.rounding_error(id).abs() + if is_rounded { unit(node.ty) * node.value.abs() } else { 0.0 };
            graph.for_each_slope(id, |operand, slope| error += times(slope, errors[operand as usize]).abs());
            errors[id as usize] = if error.is_finite() { error } else { 0.0 };
        }
        errors
    }

    fn total_loss(&self) -> f64 {
        self.losses.iter().map(|loss| loss.3).sum()
    }

    /// How far an element of type `output` may lie from a reference's value of type `ty`.
    pub(crate) fn tolerance(&self, output: Type, ty: Type, expected: f64) -> f64 {
        let own = self.total_loss();
        let arithmetic = unit(output).max(unit(ty)) * self.reordered + ty.spacing(expected) / 2.0;
        let underflow = if output == Type::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let all =
            own + self.repeated + self.undecided + arithmetic + if self.losses.is_empty() { 0.0 } else { underflow };
        // No kernel can come nearer than the nearest float.
        if output.is_float() { all.max(output.spacing(expected) / 2.0) } else { all }
    }

    /// What to add for a reference that may have rounded each of its steps to a type.
    pub(crate) fn allowance_for_steps_in(&self, ty: Type) -> f64 {
        if ty.is_float() && ty.bits() < 32 { self.narrowed * ty.spacing(1.0) / 2.0 } else { 0.0 }
    }

    /// What to add for a reference whose roundings have that root of a sum of squares.
    pub(crate) fn allowance_for(rounding: f64) -> f64 {
        if rounding.is_finite() { SPREAD * rounding } else { 0.0 }
    }

    /// The operation that has lost most.
    pub(crate) fn worst_loss(&self, history: &History) -> Option<Loss> {
        let &(pc, cause, ty, amount) = self.losses.first()?;
        let all = self.total_loss();
        let location = history.context.lines.location(pc);
        (all > 0.0).then(|| Loss { location, cause, ty: ty.name(), share: amount / all, total: all })
    }
}

/// Whether a constant has so few digits that it is exact.
fn is_short(node: &Node) -> bool {
    (node.value / node.ty.spacing(node.value) / 16.0).fract() == 0.0
}

/// The relative spacing of the narrowest float that the kernel computes or multiplies.
fn narrowest_spacing(history: &History) -> f64 {
    let spacing = |op: &Op| match op {
        Op::Compute(Compute { value_flow: ValueFlow::Numbers(_, to, _), .. }) => to.spacing(1.0),
        Op::Mma(mma) => mma.matrices()[0].ty.spacing(1.0),
        _ => 0.0,
    };
    history.executed().map(|instruction| spacing(&instruction.op)).fold(0.0, f64::max)
}

/// Whether each node is only a stage of a sum that its line goes on with.
fn partial_sums(history: &History, graph: &Computation) -> Vec<bool> {
    let line = |node: &Node| node.at.map(|at| history.context.lines.line(history.step(at).pc));
    let addends = |id: NodeId| match (graph[id].kind, graph[id].operation()) {
        (Kind::Dot, _) => &graph.operands(id)[..1],
        (_, Some(RealOperation::Add)) => graph.operands(id),
        (_, Some(RealOperation::MultiplyAdd)) => graph.operands(id).get(2..).unwrap_or_default(),
        _ => &[],
    };
    let mut is_partial = vec![false; graph.nodes.len()];
    for (id, node) in graph.all() {
        for source in addends(id).iter().map(|&addend| graph.source(addend)) {
            is_partial[source as usize] |= !addends(source).is_empty() && line(&graph[source]) == line(node);
        }
    }
    is_partial
}

/// Whether each node is the integer that `exp` or `sin` splits off its argument. Either neighbour gives the same result, since
/// the integer also goes into an exponent's bits, or counts quarter turns.
fn range_reductions(graph: &Computation) -> Vec<bool> {
    let is_quarter_turn = |id: NodeId| {
        let node = &graph[graph.source(id)];
        node.kind == Kind::Constant && (node.value.abs() - std::f64::consts::FRAC_PI_2).abs() < 1e-6
    };
    let mut marks = vec![false; graph.nodes.len()];
    for (id, node) in graph.all() {
        let operands = graph.operands(id);
        let is_reduction = match node.operation() {
            Some(RealOperation::MultiplyAdd) => operands.iter().take(2).any(|&it| is_quarter_turn(it)),
            _ => matches!(node.kind, Kind::Opaque | Kind::Recoded(_)),
        };
        for source in operands.iter().filter(|_| is_reduction).map(|&operand| graph.source(operand)) {
            marks[source as usize] |= graph[source].rounds_to_integer();
        }
    }
    marks
}

/// How far a node would jump if errors within their bounds tipped its rounding to an integer, or its select.
fn tipping(history: &History, graph: &Computation, errors: &[f64], id: NodeId) -> f64 {
    let node = &graph[id];
    let operands = graph.operands(id);
    let error = |id: NodeId| SPREAD * errors[id as usize];
    if let Some(RealOperation::Round { is_to_nearest }) = node.operation() {
        let values: Vec<_> = operands.iter().map(|&operand| graph[operand].value).collect();
        let (unrounded, error) = match (operands, &values[..]) {
            (&[a, b, _], &[x, y, z]) => (
                x * y + z,
                times(y.abs(), error(a)) + times(x.abs(), error(b)) + SPREAD * unit(node.ty) * (x * y).abs(),
            ),
            _ => (values.iter().sum(), operands.iter().map(|&operand| error(operand)).sum()),
        };
        let shifted = unrounded + if is_to_nearest { 0.5 } else { 0.0 };
        return f64::from(error > 0.0 && (shifted - shifted.round()).abs() <= error);
    }
    let (Kind::Select, Some(at)) = (node.kind, node.at.filter(|_| node.ty.bits() <= 32)) else { return 0.0 };
    let is_close = |a: NodeId, b: NodeId| {
        graph.source(a) != graph.source(b) && (graph[a].value - graph[b].value).abs() < error(a) + error(b)
    };
    let mut conditions = vec![operands[1]];
    for _ in 0..16 {
        let Some(condition) = conditions.pop() else { break };
        match (graph[condition].kind, graph.operands(condition)) {
            (Kind::Compare, &[a, b]) if is_close(a, b) => {
                let rejected = number(node.ty, history.word(history.alternatives(at, 0)[1]).into());
                return Some(rejected - node.value).filter(|jump| jump.is_finite()).unwrap_or(0.0);
            }
            (_, parts) if graph[condition].ty == Type::Pred => {
                conditions.extend(parts.iter().filter(|&&part| graph[part].ty == Type::Pred))
            }
            _ => {}
        }
    }
    0.0
}
