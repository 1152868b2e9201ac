//! Which entries of tables each element and each result of one cluster has met.

use lanescope_isa::{ArithmeticKind, Matrix, Pc};
use smallvec::SmallVec;

use super::relation::Use;
use super::{Scaled, Scales, TableUse};
use crate::checks::values::Plan;
use crate::checks::values::recorder::multiplies;
use crate::checks::values::tape::{Input, Node, Operation, Recording};
use crate::shadow::origins::{Marks, Place, Position, address_of, allocation_of, position_at};

/// With more different states than this, the rest of a tape is not analysed.
const MAX_STATES: usize = 1 << 17;

/// A loaded element that has gone into a number.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    position: Position,
    bits: u8,
    is_gathered: bool,
    /// Whether it was added to another part, rather than multiplied.
    is_added: bool,
    /// Its load, and the instruction that has joined it with other parts.
    load: Option<Pc>,
    joined_at: Option<Pc>,
}

#[derive(Clone, Copy, PartialEq)]
struct Sum {
    /// The first element of its row of A, and of its column of B. A sum of elements has only the first of those.
    lines: [Position; 2],
    /// Whether an operand had at most eight bits.
    is_quantised: bool,
    /// For each of two tables: an entry that its terms have been scaled by, and whether further terms were added since.
    scales: [Option<(Part, bool)>; 2],
    /// If it is a sum of elements: the zero point of the first.
    offset: Option<Part>,
}

#[derive(Clone, Default, PartialEq)]
enum State {
    /// It is a constant, or nothing is known of it.
    #[default]
    None,
    /// One over a loaded value.
    Reciprocal,
    /// A few elements of different allocations.
    Parts(SmallVec<[Part; 3]>),
    Sum(Sum),
}

pub(super) struct Finder<'a> {
    plan: &'a Plan<'a>,
    recording: Recording<'a>,
    /// For each cell, the position of its state.
    positions: Vec<u32>,
    states: Vec<State>,
    scales: Scales,
}

impl Sum {
    /// The same after further terms, which have these scales.
    fn grown(mut self, others: [Option<(Part, bool)>; 2]) -> Self {
        for (part, _) in others.into_iter().flatten() {
            if let Some(free @ None) = self.scale_from(part) {
                *free = Some((part, true));
            }
        }
        Self { scales: self.scales.map(|scale| scale.map(|(part, _)| (part, true))), ..self }
    }

    /// The place for an entry of a part's table, if there is room.
    fn scale_from(&mut self, part: Part) -> Option<&mut Option<(Part, bool)>> {
        self.scales
            .iter_mut()
            .find(|scale| scale.is_none_or(|(known, _)| allocation_of(known.position) == allocation_of(part.position)))
    }
}

/// The part that gives a number its place: the one whose allocation has the most elements.
fn main_part(plan: &Plan, parts: &[Part]) -> Option<Part> {
    let bytes = |part: &Part| plan.grid.global.near(address_of(part.position)).map_or(0, |it| it.bytes);
    parts.iter().copied().max_by_key(|part| (8 * bytes(part) / u64::from(part.bits.max(1)), !part.is_added))
}

/// Whether the tape multiplies any data by loaded values, going by one lane of each node.
pub(super) fn has_scaling(recording: Recording) -> bool {
    let nodes = &recording.tape.nodes;
    // For each node, whether its results are one element with constants applied.
    let mut is_loaded = vec![false; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        let Operation::Arithmetic(kind, _) = node.operation else { continue };
        let origins = recording.first_origins(node);
        let loaded = origins.map(|origin| match origin.place() {
            Place::Computed { index, .. } => is_loaded[index as usize],
            place => matches!(place, Place::Element(_)),
        });
        if multiplies(kind) && (loaded[0] && !origins[1].is_none() || loaded[1] && !origins[0].is_none()) {
            return true;
        }
        let is_linear = multiplies(kind)
            || matches!(
                kind,
                ArithmeticKind::Convert | ArithmeticKind::Negate | ArithmeticKind::Add | ArithmeticKind::Subtract
            );
        is_loaded[index] =
            is_linear && loaded.contains(&true) && origins.iter().filter(|origin| !origin.is_none()).count() == 1;
    }
    false
}

impl<'a> Finder<'a> {
    pub(super) fn run(plan: &'a Plan<'a>, recording: Recording<'a>, live: &[bool]) -> Scales {
        let mut this = Self {
            plan,
            recording,
            positions: vec![0; recording.cells()],
            states: vec![State::None],
            scales: Scales::default(),
        };
        for node in &recording.tape.nodes {
            match node.operation {
                Operation::Arithmetic(kind, _) => {
                    for lane in node.active.iter().filter(|&lane| live[node.cell(lane, 0)]) {
                        let inputs = recording.inputs(node, lane);
                        let state = this.arithmetic(node, kind, inputs);
                        this.set(node.cell(lane, 0), state, &inputs);
                    }
                }
                Operation::Mma { matrices, is_dense: true } => this.multiply(node, matrices, live),
                Operation::Mma { .. } => {}
            }
            if this.states.len() > MAX_STATES {
                this.scales.is_incomplete = true;
                break;
            }
        }
        this.scales
    }

    /// Most cells have the state of one of their `inputs`.
    fn set(&mut self, cell: usize, state: State, inputs: &[Input]) {
        let likely = inputs.iter().filter_map(|input| Some(self.positions[input.cell?]));
        let known = [0].into_iter().chain(likely).find(|&position| self.states[position as usize] == state);
        self.positions[cell] = known.unwrap_or_else(|| {
            self.states.push(state);
            self.states.len() as u32 - 1
        });
    }

    fn state(&self, input: Input) -> State {
        if let Some(cell) = input.cell {
            return self.states[self.positions[cell] as usize].clone();
        }
        let is_gathered = input.origin.marks().has(Marks::GATHERED);
        let part = |position| Part {
            position,
            bits: input.bits,
            is_gathered,
            is_added: false,
            load: input.load,
            joined_at: None,
        };
        input.origin.position().map_or(State::None, |position| State::Parts([part(position)].into_iter().collect()))
    }

    fn arithmetic(&mut self, node: &Node, kind: ArithmeticKind, inputs: [Input; 3]) -> State {
        let [mut a, mut b, c] = inputs.map(|input| self.state(input));
        // A factor that is not known may take earlier scales out again, as a ratio of two does.
        if kind == ArithmeticKind::Divide
            || multiplies(kind)
                && [&a, &b].iter().zip(inputs).any(|(state, input)| **state == State::None && input.cell.is_some())
        {
            for state in [&mut a, &mut b] {
                if let State::Sum(sum) = state {
                    sum.scales = [None; 2];
                }
            }
        }
        match kind {
            ArithmeticKind::Convert | ArithmeticKind::Negate => a,
            ArithmeticKind::Add | ArithmeticKind::Subtract => self.join(node, a, b, true),
            ArithmeticKind::Divide if matches!(a, State::Sum(_)) => a,
            ArithmeticKind::Multiply => self.join(node, a, b, false),
            ArithmeticKind::MultiplyAdd { .. } => {
                let product = self.join(node, a, b, false);
                self.join(node, product, c, true)
            }
            // With a scale it makes a ratio, which is no entry of a table.
            ArithmeticKind::Reciprocal if matches!(a, State::Parts(_)) => State::Reciprocal,
            // Integers are subtracted before they are converted.
            ArithmeticKind::Other if matches!(node.operation, Operation::Arithmetic(_, ty) if !ty.is_float()) => {
                self.join(node, a, b, true)
            }
            _ => State::None,
        }
    }

    fn join(&mut self, node: &Node, a: State, b: State, adds: bool) -> State {
        match (a, b) {
            (State::Reciprocal, State::Sum(sum)) | (State::Sum(sum), State::Reciprocal) => {
                State::Sum(Sum { scales: [None; 2], ..sum })
            }
            (State::Reciprocal, _) | (_, State::Reciprocal) => State::None,
            (State::None, only) | (only, State::None) => only,
            (State::Parts(mut parts), State::Parts(others)) => {
                // Two elements of one tensor are rotated or summed.
                let has_kin = others
                    .iter()
                    .any(|other| parts.iter().any(|it| allocation_of(it.position) == allocation_of(other.position)));
                if has_kin && parts.len() == 2 && others.len() == 2 && parts.iter().all(|part| part.bits > 8) {
                    self.scales.rotations.extend(parts.iter().chain(&others).map(|part| allocation_of(part.position)));
                }
                let main = main_part(self.plan, &parts).filter(|main| main.bits <= 8);
                if let Some(main) = main.filter(|_| has_kin && adds && !self.plan.has_products) {
                    let offset = parts.iter().copied().find(|part| part.is_added);
                    let first =
                        main_part(self.plan, &others).map_or(main.position, |other| other.position.min(main.position));
                    return State::Sum(Sum { lines: [first, 0], is_quantised: true, scales: [None; 2], offset });
                }
                if has_kin || parts.len() + others.len() > 3 {
                    return State::None;
                }
                let mains = [&parts, &others].map(|parts| main_part(self.plan, parts));
                let count = parts.len();
                parts.extend(others);
                let main = main_part(self.plan, &parts);
                let joining = if main == mains[0] { count..parts.len() } else { 0..count };
                for part in &mut parts[joining] {
                    part.is_added |= adds;
                    part.joined_at = Some(node.pc);
                }
                if !self.plan.has_products {
                    self.see_element(&parts);
                }
                State::Parts(parts)
            }
            (State::Sum(result), State::Parts(_)) | (State::Parts(_), State::Sum(result)) if adds => State::Sum(result),
            (State::Sum(result), State::Parts(parts)) | (State::Parts(parts), State::Sum(result)) => {
                State::Sum(self.scale_result(node, result, &parts))
            }
            // A total has the lines of its earliest part.
            (State::Sum(a), State::Sum(b)) if adds => {
                State::Sum(Sum { lines: a.lines.min(b.lines), offset: None, ..a.grown(b.scales) })
            }
            (State::Sum(_), State::Sum(_)) => State::None,
        }
    }

    fn scale_result(&mut self, node: &Node, mut result: Sum, parts: &[Part]) -> Sum {
        let Sum { lines, is_quantised, offset, .. } = result;
        for &part in parts.iter().filter(|part| !part.is_gathered && !part.is_added) {
            let own = Use { entry: part.position, scaled: lines };
            let (scaled, at) =
                if lines[1] == 0 { (Scaled::Addresses, [0, lines[0]]) } else { (Scaled::Results, lines) };
            let table = self.table(scaled, Part { joined_at: Some(node.pc), ..part }, lines[0]);
            self.scales.add(table, part.bits, at, own, part.load);
            if let Some(offset) = offset.filter(|offset| !offset.is_gathered) {
                self.scales.add_pair(table, [(part.position, part.bits), (offset.position, offset.bits)], lines[0]);
            }
            let earlier = result.scale_from(part).and_then(|known| known.replace((part, false)));
            if let Some((earlier, true)) =
                earlier.filter(|(earlier, _)| is_quantised && earlier.position != part.position)
            {
                self.scales.rescaled.entry(table).or_insert([Use { entry: earlier.position, ..own }, own]);
            }
        }
        result
    }

    fn table(&self, scaled: Scaled, part: Part, example: Position) -> TableUse {
        let line = part.joined_at.map(|pc| self.plan.statements.first(pc)).unwrap_or(Pc(0));
        TableUse { line, scaled, allocations: [part.position, example].map(allocation_of) }
    }

    /// Notes the scales of an element at these coordinates, and which offsets they go with.
    fn see(&mut self, scaled: Scaled, at: [i64; 2], main: Part, parts: &[Part]) {
        let others =
            || parts.iter().filter(|part| part.position != main.position && !part.is_gathered && !main.is_gathered);
        for &scale in others().filter(|part| !part.is_added) {
            let table = self.table(scaled, scale, main.position);
            self.scales.add(
                table,
                scale.bits,
                at,
                Use { entry: scale.position, scaled: [main.position, 0] },
                scale.load,
            );
            for offset in others().filter(|part| part.is_added && main.bits <= 8) {
                self.scales.add_pair(
                    table,
                    [(scale.position, scale.bits), (offset.position, offset.bits)],
                    main.position,
                );
            }
        }
    }

    /// An element of a kernel without products has the coordinates of its tensor, or else its address.
    fn see_element(&mut self, parts: &[Part]) {
        let Some(main) = main_part(self.plan, parts) else { return };
        let tensor = self.plan.grid.tensor_at(address_of(main.position)).filter(|tensor| tensor.shape.len() > 1);
        let row =
            tensor.and_then(|it| Some((position_at(it.address)?, (8 * it.element_bytes * it.shape.last()?) as i64)));
        match row {
            Some((start, pitch)) => self.see(
                Scaled::Elements,
                [(main.position - start) / pitch, (main.position - start) % pitch],
                main,
                parts,
            ),
            None => self.see(Scaled::Addresses, [0, main.position], main, parts),
        }
    }

    fn multiply(&mut self, node: &Node, matrices: [&Matrix; 4], live: &[bool]) {
        let [a, b, c] = self.recording.matrices(node, matrices);
        let k = matrices[0].columns;
        let columns = matrices[3].columns;
        let states = [a, b].map(|inputs| inputs.into_iter().map(|input| self.state(input)).collect::<Vec<_>>());
        let main = |state: &State| if let State::Parts(parts) = state { main_part(self.plan, parts) } else { None };
        let mains = states.each_ref().map(|states| states.iter().map(main).collect::<Vec<_>>());
        let is_quantised = mains.iter().flatten().flatten().any(|part| part.bits <= 8);
        // A line is the first element of a row, or for results as operands their own line on that side.
        let first = |side: usize, row: usize| match &states[side][row * k] {
            State::Sum(inner) => Some(inner.lines[side]),
            _ => mains[side][row * k].map(|part| part.position),
        };
        let mut lines = [vec![None; matrices[3].rows], vec![None; columns]];
        for (element, &(lane, value)) in
            matrices[3].holders.iter().enumerate().filter(|(_, it)| live[node.cell(it.0, it.1)])
        {
            let at = [element / columns, element % columns];
            let result = match self.state(c[element]) {
                State::Sum(earlier) => Some(earlier.grown([None; 2])),
                _ => first(0, at[0]).zip(first(1, at[1])).map(|lines| Sum {
                    lines: lines.into(),
                    is_quantised,
                    scales: [None; 2],
                    offset: None,
                }),
            };
            for side in 0..2 {
                lines[side][at[side]] = result.map(|result| result.lines[side]);
            }
            self.set(node.cell(lane, value), result.map_or(State::None, State::Sum), &c[element..=element]);
        }
        // An operand's k is counted by the elements of the other that it meets, which packed weights have in order.
        for side in 0..2 {
            let Some((other_row, other_line)) =
                lines[1 - side].iter().enumerate().find_map(|(row, line)| Some((row, (*line)?)))
            else {
                continue;
            };
            for (element, state) in states[side].iter().enumerate() {
                let partner = mains[1 - side][other_row * k + element % k].filter(|it| {
                    it.bits >= 8
                        && mains[side][element].is_some_and(|own| it.bits > 8 || own.bits <= 8)
                        && allocation_of(it.position) == allocation_of(other_line)
                });
                if let (State::Parts(parts), Some(main), Some(line), Some(partner)) =
                    (state, mains[side][element], lines[side][element / k], partner)
                    && parts.len() > 1
                {
                    self.see(Scaled::Operand, [line, partner.position - other_line], main, parts);
                }
            }
        }
    }
}
