//! Searches for a small edit of the arithmetic with which all the followed elements agree.
//!
//! An edit changes each node of a statement alike. The elements are then worked out again from their computations, with no
//! further run of the kernel.

use lanescope_isa::{RealFunction, RealOperation};

use super::case::{Case, Sample};
use super::evaluator::Evaluator;
use super::statements::{Statement, What, statements};
use crate::detail::Edit;
use crate::history::{At, Computation, NodeId};
use crate::render::decimal;

/// The most operands that all trials together may visit.
const MAX_WORK: u64 = 300_000_000;
/// A number is fitted to one element, so it takes others to confirm it.
const MIN_FOR_FITTING: usize = 3;
const MAX_SECANT_STEPS: usize = 12;

/// The families of edits, from the plainest slips to the rarest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Family {
    SpecialConstant,
    Operator,
    AnyConstant,
    Factor,
    OtherOperand,
    MissingStep,
}

/// An edit of a statement. Each `usize` is an operand's position, or else a statement that has one value for an element.
#[derive(Clone, Copy)]
enum Change {
    Set(f64),
    Scale(Option<usize>, f64),
    Offset(f64),
    /// The result is one of the operands.
    Bypass(usize),
    Replace(RealOperation),
    Take {
        operand: usize,
        statement: usize,
    },
    /// An operand is one of those that it is itself computed from.
    TakeEarlier {
        operand: usize,
        earlier: usize,
    },
    Combine(RealOperation, usize),
}

/// An edit that mends the followed elements.
pub(super) struct Mending {
    pub(super) edit: Edit,
    pub(super) at: At,
    /// The steps that the edited value comes from.
    pub(super) sources: Vec<At>,
}

struct Search<'a> {
    samples: &'a [&'a Sample],
    statements: &'a [Statement],
    /// The statements that have one value for each element.
    singles: Vec<usize>,
    evaluators: Vec<Evaluator<'a>>,
    work: u64,
}

impl Search<'_> {
    fn value(&mut self, sample: usize, statement: usize, change: Change) -> f64 {
        let graph = &self.samples[sample].graph;
        let other = match change {
            Change::Take { statement, .. } | Change::Combine(_, statement) => {
                self.statements[statement].nodes[sample].first().map_or(f64::NAN, |&id| graph[id].value)
            }
            _ => 0.0,
        };
        let edit = |id: NodeId, values: &[f64]| {
            let operands = graph.operands(id);
            let operand = |position: usize| operands.get(position).map_or(0.0, |&it| values[it as usize]);
            let with =
                |changed: usize, value: f64| graph[id].exact(|it| if it == changed { value } else { operand(it) });
            let result = || graph[id].exact(operand);
            match change {
                Change::Set(value) => value,
                Change::Scale(None, factor) => factor * result(),
                Change::Scale(Some(position), factor) => with(position, factor * operand(position)),
                Change::Offset(offset) => result() + offset,
                Change::Bypass(position) => operand(position),
                Change::Replace(operation) => RealFunction::plain(operation).at([0, 1, 2].map(operand)).0,
                Change::Take { operand, .. } => with(operand, other),
                Change::TakeEarlier { operand: position, earlier } => {
                    let source = operands.get(position).and_then(|&it| graph.operands(graph.source(it)).get(earlier));
                    with(position, source.map_or(operand(position), |&it| values[it as usize]))
                }
                Change::Combine(operation, _) => RealFunction::plain(operation).at([result(), other, 0.0]).0,
            }
        };
        self.evaluators[sample].evaluate(&self.statements[statement].nodes[sample], &mut self.work, edit)
    }

    fn mends(&mut self, statement: usize, change: Change) -> bool {
        self.work < MAX_WORK
            && (0..self.samples.len()).all(|sample| self.samples[sample].accepts(self.value(sample, statement, change)))
    }

    /// The number with which the first element agrees, by the secant method from the number that changes nothing.
    fn fit(&mut self, statement: usize, neutral: f64, change: impl Fn(f64) -> Change) -> Option<Change> {
        let Sample { element, wanted, distance, tolerance, .. } = *self.samples[0];
        let mut last = (neutral, element.value - wanted);
        let mut x = if neutral == 0.0 { 1e-3 } else { neutral * 0.9 };
        for _ in 0..MAX_SECANT_STEPS {
            let error = (self.work < MAX_WORK).then(|| self.value(0, statement, change(x)) - wanted)?;
            if error.abs() <= (distance * 1e-5).max(tolerance / 100.0) {
                return Some(change(x));
            }
            // A step out of a function's domain is halved.
            let next = if error.is_finite() { x - error * (x - last.0) / (error - last.1) } else { x.midpoint(last.0) };
            last = if error.is_finite() { (x, error) } else { last };
            x = Some(next).filter(|next| next.is_finite())?;
        }
        None
    }

    fn changes(&mut self, statement: usize, family: Family) -> Vec<Change> {
        use RealOperation::*;
        const KIN: [[RealOperation; 2]; 7] = [
            [Add, Subtract],
            [Add, Multiply],
            [Multiply, Divide],
            [Maximum, Minimum],
            [Maximum, Add],
            [SquareRoot, ReciprocalSquareRoot],
            [Sine, Cosine],
        ];
        let what = self.statements[statement].what;
        let operands = if let What::Operation(operation) = what { 0..operation.operands() } else { 0..0 };
        let addends: &[usize] = match what {
            What::Operation(Add | Subtract) => &[1, 0],
            What::Operation(MultiplyAdd | MultiplySubtract) => &[0, 2],
            What::Dot => &[0],
            _ => &[],
        };
        let targets = addends.iter().copied().map(Some).chain([None]);
        let singles = &self.singles;
        let others = || singles.iter().copied().filter(|&other| other != statement);
        match (family, what) {
            (Family::SpecialConstant, What::Constant(bits)) => {
                [0.0, 1.0, f64::NEG_INFINITY, f64::INFINITY, -f64::from_bits(bits)].map(Change::Set).into()
            }
            (Family::Operator, What::Operation(operation)) => {
                let kin = KIN
                    .into_iter()
                    .filter(|pair| pair.contains(&operation))
                    .map(|[a, b]| if a == operation { b } else { a });
                let signs = targets.map(|target| Change::Scale(target, -1.0));
                kin.map(Change::Replace).chain(signs).chain(operands.map(Change::Bypass)).collect()
            }
            (Family::AnyConstant, What::Constant(bits)) => {
                self.fit(statement, f64::from_bits(bits), Change::Set).into_iter().collect()
            }
            (Family::Factor, What::Operation(_) | What::Dot) => {
                let mut changes: Vec<_> =
                    targets.filter_map(|target| self.fit(statement, 1.0, |x| Change::Scale(target, x))).collect();
                changes.extend(self.fit(statement, 0.0, Change::Offset));
                changes
            }
            (Family::OtherOperand, What::Operation(_)) => {
                let earlier = operands
                    .clone()
                    .flat_map(|operand| (0..3).map(move |earlier| Change::TakeEarlier { operand, earlier }));
                operands
                    .flat_map(|operand| others().map(move |statement| Change::Take { operand, statement }))
                    .chain(earlier)
                    .collect()
            }
            (Family::MissingStep, What::Operation(_) | What::Dot) => others()
                .flat_map(|other| [Multiply, Divide, Add, Subtract].map(|it| Change::Combine(it, other)))
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// The edits that mend all of a case's wrong elements and spoil no right one, the plainest first.
pub(super) fn find(case: &Case) -> Vec<Mending> {
    use Family::*;
    let mut samples: Vec<_> = case.wrong.iter().chain(&case.right).collect();
    // Each trial starts with the first, so that is a small one, which is still clearly wrong.
    samples[..case.wrong.len()]
        .sort_by_key(|it| (!it.distance.is_finite(), it.distance < 8.0 * it.tolerance, it.graph.nodes.len().ilog2()));
    let statements = &statements(case, &samples);
    let has_one_value = |statement: &Statement| {
        let is_single = |(nodes, sample): (&Vec<NodeId>, &&Sample)| {
            nodes.iter().all(|&id| sample.graph[id].value == sample.graph[nodes[0]].value)
        };
        !matches!(statement.what, What::Constant(_)) && statement.nodes.iter().zip(&samples).all(is_single)
    };
    let singles = (0..statements.len()).filter(|&it| has_one_value(&statements[it])).collect();
    let evaluators = samples.iter().map(|sample| Evaluator::new(&sample.graph)).collect();
    let mut search = Search { samples: &samples, statements, singles, evaluators, work: 0 };
    let mut found = Vec::new();
    for family in [SpecialConstant, Operator, AnyConstant, Factor, OtherOperand, MissingStep] {
        if family > Factor && !found.is_empty() || family > Operator && case.wrong.len() < MIN_FOR_FITTING {
            break;
        }
        for statement in (0..statements.len()).filter(|&it| !statements[it].nodes[0].is_empty()) {
            let change = search.changes(statement, family).into_iter().find(|&it| search.mends(statement, it));
            found.extend(change.map(|change| describe(case, &samples[0].graph, statements, statement, change)));
        }
    }
    found
}

fn describe(case: &Case, graph: &Computation, statements: &[Statement], statement: usize, change: Change) -> Mending {
    let Statement { what, at, nodes } = &statements[statement];
    let node = nodes[0][0];
    let operation = if let What::Operation(operation) = what { operation.name() } else { "mma" };
    let source = |id: NodeId| graph[graph.source(id)].at.or(graph[id].at);
    let operand_sources = || graph.operands(node).iter().take(3).filter_map(|&it| source(it)).collect();
    let value_of = |statement: usize| case.location(statements[statement].at);
    let (edit, sources) = match change {
        Change::Set(to) => {
            (Edit::Constant { from: decimal(graph[node].value), to: decimal(to) }, graph[node].at.into_iter().collect())
        }
        Change::Scale(operand, factor) => {
            (Edit::Scale { operation, operand, factor: decimal(factor) }, operand_sources())
        }
        Change::Offset(offset) => (Edit::Offset { operation, offset: decimal(offset) }, Vec::new()),
        Change::Bypass(_) => (Edit::Remove { operation }, Vec::new()),
        Change::Replace(by) => (Edit::Replace { operation, by: by.name() }, Vec::new()),
        Change::Take { operand, statement } => {
            (Edit::Operand { operation, operand, value_of: value_of(statement) }, operand_sources())
        }
        Change::TakeEarlier { operand, earlier } => {
            let skipped = graph.source(graph.operands(node).get(operand).copied().unwrap_or(node));
            let value_of =
                case.location(graph.operands(skipped).get(earlier).and_then(|&it| source(it)).unwrap_or(*at));
            (Edit::Operand { operation, operand, value_of }, graph[skipped].at.into_iter().collect())
        }
        Change::Combine(by, other) => {
            (Edit::Combine { operation, by: by.name(), value_of: value_of(other) }, Vec::new())
        }
    };
    Mending { edit, at: *at, sources }
}
