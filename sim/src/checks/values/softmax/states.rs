//! The [`State`] of each cell of a tape.

use lanescope_isa::{ArithmeticKind, Matrix};

use super::state::{Score, State, Value, Weights, mixed};
use crate::checks::values::tape::{Input, Node, Operation, Recording};
use crate::shadow::origins::{Marks, Place};

/// With more different states than this, a tape is not analysed.
const MAX_STATES: usize = 1 << 20;
/// A constant that is this low, as −∞ is, starts a running maximum. A higher one clamps a score.
const LOWEST_CLAMP: f32 = -1e9;

pub(super) struct States<'a> {
    pub(super) recording: Recording<'a>,
    /// Whether the results of products count as weights, in a kernel without exponentials.
    pub(super) is_plain: bool,
    /// For each cell, the position of its state. Cells in a row often have the same.
    positions: Vec<u32>,
    states: Vec<State>,
}

/// What one row of an `mma`'s operand holds.
#[derive(Clone, Copy)]
struct OperandRow {
    /// The state of the sum of its elements.
    total: State,
    /// The slots that hold constant zeros, as bits.
    padding: u128,
}

impl<'a> States<'a> {
    /// `None` if there are too many.
    pub(super) fn of(recording: Recording<'a>, live: &[bool], is_plain: bool) -> Option<Self> {
        let mut this = Self { recording, is_plain, positions: vec![0; recording.cells()], states: vec![State::Opaque] };
        for node in &recording.tape.nodes {
            match node.operation {
                Operation::Arithmetic(kind, ty) => {
                    for lane in node.active.iter().filter(|&lane| live[node.cell(lane, 0)]) {
                        let cell = node.cell(lane, 0);
                        let inputs = recording.inputs(node, lane);
                        let state =
                            this.arithmetic(if ty.is_float() { kind } else { ArithmeticKind::Other }, inputs, cell);
                        this.set(
                            cell,
                            state,
                            recording.results(node, 0)[lane],
                            inputs.iter().filter_map(|input| input.cell),
                        );
                    }
                }
                Operation::Mma { matrices, is_dense: true } => this.multiply(node, matrices, live),
                Operation::Mma { .. } => {}
            }
            if this.states.len() > MAX_STATES {
                return None;
            }
        }
        Some(this)
    }

    #[inline]
    pub(super) fn at(&self, cell: usize) -> State {
        self.states[self.positions[cell] as usize]
    }

    #[inline(always)]
    pub(super) fn value(&self, input: Input) -> Value {
        let state = match (input.cell, input.origin.place()) {
            (Some(cell), _) => self.at(cell),
            (_, Place::Element(position)) => {
                let is_gathered = input.origin.marks().has(Marks::GATHERED);
                State::Score(Score { id: mixed(position as u64), is_gathered, ..Score::default() })
            }
            (_, Place::Nowhere) => State::Constant,
            _ => State::Opaque,
        };
        (state, input.number)
    }

    /// `likely` are cells that may have the same state.
    #[inline]
    fn set(&mut self, cell: usize, state: State, number: f32, likely: impl Iterator<Item = usize>) {
        let state = match state {
            _ if number.is_nan() => State::Opaque,
            // Weights of zero do not count. Without exponentials, only masks make those.
            State::Weights(_) | State::Quotient(_) | State::Factor if number == 0.0 && !self.is_plain => {
                State::Constant
            }
            State::Weights(_) | State::Reciprocal(..) | State::Quotient(_) if number.is_infinite() => State::Opaque,
            state => state,
        };
        let last = self.states.len() as u32 - 1;
        let known =
            likely.map(|cell| self.positions[cell]).chain([last, 0]).find(|&it| self.states[it as usize] == state);
        self.positions[cell] = known.unwrap_or_else(|| {
            self.states.push(state);
            last + 1
        });
    }

    /// The state of one over an input.
    pub(super) fn reciprocal(&self, input: Input) -> Value {
        let state = match (self.value(input).0, input.cell) {
            (State::Weights(weights), Some(cell)) => State::Reciprocal(weights, cell as u32),
            (State::Factor, _) => State::Factor,
            (state, _) => State::function(&[(state, 0.0)]),
        };
        (state, 1.0 / input.number)
    }

    #[inline]
    fn arithmetic(&self, kind: ArithmeticKind, inputs: [Input; 3], cell: usize) -> State {
        let [a, b, c] = [self.value(inputs[0]), self.value(inputs[1]), self.value(inputs[2])];
        let negated = |(state, number): Value| match state {
            // A difference of weights is no sum of them.
            State::Weights(_) | State::Quotient(_) => (State::Opaque, -number),
            _ => (State::product((state, number), (State::Constant, -1.0)), -number),
        };
        let is_single = |value: Value| matches!(value.0, State::Weights(Weights { count: 1, .. }));
        let is_rival = |operand: usize| self.recording.tape.compared.contains(&inputs[operand].origin.bare());
        let is_multiple = |factor: usize| {
            inputs[factor].cell.is_some()
                && inputs[factor].cell == inputs[2].cell
                && [b, a][factor].0 == State::Constant
        };
        match kind {
            // `x × c + x` is x times a constant.
            ArithmeticKind::MultiplyAdd { .. }
                if (c.0.has_weights() || c.0 == State::Factor) && (is_multiple(0) || is_multiple(1)) =>
            {
                c.0
            }
            ArithmeticKind::Add if a.0.has_weights() && inputs[0].cell == inputs[1].cell => a.0,
            ArithmeticKind::Convert => a.0,
            ArithmeticKind::Negate => negated(a).0,
            ArithmeticKind::Add => State::sum(a, b, cell),
            ArithmeticKind::Subtract if matches!(b.0, State::Score(_)) && is_rival(1) => match a.0 {
                State::Score(own) => State::Score(Score {
                    shift: own.shift.map(|shift| shift - b.1),
                    is_between_rivals: is_rival(0),
                    ..own
                }),
                _ => State::sum(a, (State::Maximum, -b.1), cell),
            },
            // A running maximum may start as the first score, whose weight is then 1.
            ArithmeticKind::Subtract if matches!(a.0, State::Score(_)) && a == b => State::Constant,
            ArithmeticKind::Subtract => State::sum(a, negated(b), cell),
            ArithmeticKind::Multiply if self.is_plain && is_single(a) && a.0 == b.0 => a.0,
            ArithmeticKind::Multiply => self.product(a, b),
            ArithmeticKind::MultiplyAdd { negates_product, negates_addend } => {
                let product = (self.product(a, b), a.1 * b.1);
                State::sum(
                    if negates_product { negated(product) } else { product },
                    if negates_addend { negated(c) } else { c },
                    cell,
                )
            }
            ArithmeticKind::Divide => State::product(a, self.reciprocal(inputs[1])),
            ArithmeticKind::Reciprocal => self.reciprocal(inputs[0]).0,
            ArithmeticKind::Maximum => match (a.0, b.0) {
                (State::Score(_) | State::Maximum, State::Score(_) | State::Maximum) => State::Maximum,
                (State::Score(_), State::Constant) | (State::Constant, State::Score(_))
                    if [a, b].iter().any(|&(state, number)| state == State::Constant && number <= LOWEST_CLAMP) =>
                {
                    State::Maximum
                }
                (own @ State::Weights(_), State::Constant) | (State::Constant, own @ State::Weights(_)) => own,
                _ => State::function(&[a, b]),
            },
            ArithmeticKind::Exp2 => match a.0 {
                State::Score(score) => State::Weights(Weights::of(score)),
                State::Maximum => State::Factor,
                state => State::function(&[(state, 0.0)]),
            },
            _ if self.is_plain && is_single(a) && b.0 == State::Constant => a.0,
            _ => State::function(&[a, b, c]),
        }
    }

    /// A product that is zero adds no weights.
    #[inline]
    fn product(&self, a: Value, b: Value) -> State {
        let product = State::product(a, b);
        let is_weighty = product.has_weights() && !self.is_plain || a.0 == State::Factor || b.0 == State::Factor;
        if is_weighty && (a.1 == 0.0 || b.1 == 0.0) { State::Constant } else { product }
    }

    /// The total of the elements of a row of an operand, but for the slots that are `skipped`.
    fn total(&self, row: &[Input], skipped: u128, cell: usize) -> State {
        let mut total = State::Constant;
        for (_, &input) in row.iter().enumerate().filter(|(slot, _)| skipped >> (slot % 128) & 1 == 0) {
            total = match (total, self.value(input).0) {
                (_, State::Constant) => total,
                // Ids are only added, so that a score is the same however its k is cut up.
                (State::Score(all), State::Score(own)) => State::Score(Score {
                    id: all.id.wrapping_add(mixed(own.id)),
                    is_gathered: all.is_gathered || own.is_gathered,
                    ..all
                }),
                (State::Constant, State::Score(own)) => {
                    State::Score(Score { id: mixed(own.id), shift: [0.0; 2], ..own })
                }
                (_, state) => State::sum((total, 1.0), (state, 1.0), cell),
            };
        }
        total
    }

    fn multiply(&mut self, node: &Node, matrices: [&Matrix; 4], live: &[bool]) {
        let [a, b, c] = self.recording.matrices(node, matrices);
        let k = matrices[0].columns;
        let first = node.cell(0, 0);
        let operands = [&a, &b];
        let rows = operands.map(|elements| {
            let row = |row: &[Input]| {
                let zeros = row.iter().enumerate().filter(|(_, input)| input.origin.is_none() && input.number == 0.0);
                OperandRow {
                    total: self.total(row, 0, first),
                    padding: zeros.fold(0, |bits, (slot, _)| bits | 1 << (slot % 128)),
                }
            };
            elements.chunks(k).map(row).collect::<Vec<_>>()
        });
        // Weights times any column of data are the same weights. So the last such result is kept, as its row, its
        // accumulator's state and its cell.
        let mut last_weighted = None;
        for (element, &(lane, value)) in matrices[3].holders.iter().enumerate() {
            let cell = node.cell(lane, value);
            if !live[cell] {
                continue;
            }
            let at = [element / matrices[3].columns, element % matrices[3].columns];
            let number = self.recording.results(node, value)[lane];
            let column = &rows[1][at[1]];
            let is_weighted = rows[0][at[0]].total.has_weights()
                && matches!(column.total, State::Score(_))
                && column.padding == 0
                && number.is_normal();
            let key = (at[0], c[element].cell.map(|cell| self.positions[cell]).ok_or(c[element].origin));
            match last_weighted {
                Some((known, earlier)) if is_weighted && known == key => {
                    self.positions[cell] = self.positions[earlier];
                    continue;
                }
                _ => last_weighted = is_weighted.then_some((key, cell)),
            }
            let [x, y] = [0, 1].map(|side| match rows[1 - side][at[1 - side]].padding {
                padding @ 1.. if rows[side][at[side]].total.has_weights() => {
                    self.total(&operands[side][at[side] * k..][..k], padding, first)
                }
                _ => rows[side][at[side]].total,
            });
            let start = self.value(c[element]);
            let state = match (x, y, start.0) {
                (State::Score(_) | State::Constant, State::Score(_) | State::Constant, _)
                    if x != State::Constant || y != State::Constant =>
                {
                    self.product_of_data([x, y], start.0, cell)
                }
                _ => State::sum((State::product((x, 1.0), (y, 1.0)), 1.0), start, cell),
            };
            self.set(cell, state, number, c[element].cell.into_iter());
        }
    }

    /// The state of a result whose operands have no weights. `start` is that of the accumulator.
    fn product_of_data(&self, operands: [State; 2], start: State, cell: usize) -> State {
        let mut score = Score::default();
        for state in operands.into_iter().chain([start]) {
            if let State::Score(own) = state {
                score = Score {
                    id: score.id.wrapping_add(own.id),
                    is_gathered: score.is_gathered || own.is_gathered,
                    ..own
                };
            }
        }
        match start {
            State::Weights(own) if self.is_plain && own.count == 1 => {
                State::Weights(Weights { ids: own.ids.wrapping_add(score.id), ..own })
            }
            State::Constant | State::Score(_) if self.is_plain => {
                State::Weights(Weights { ids: score.id, count: 1, ..Weights::default() })
            }
            State::Constant | State::Score(_) => State::Score(score),
            _ if operands.contains(&State::Constant) => State::sum((State::Constant, 0.0), (start, 1.0), cell),
            _ => State::sum((State::Score(score), 1.0), (start, 1.0), cell),
        }
    }
}
