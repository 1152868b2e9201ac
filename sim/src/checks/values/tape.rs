//! A record of all arithmetic in one cluster, with its operands' origins and values.
//!
//! Each number that a lane computes has a *cell*. An analysis keeps a state for each cell, and goes through the nodes
//! forwards or backwards.

use lanescope_isa::{ArithmeticKind, LANES, Lanes, Matrix, Pc, Type};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::shadow::origins::{Origin, Origins, Place, Source};

/// One number for each lane. Wider ones are rounded, but stay finite if they were.
pub(super) type Numbers = [f32; LANES];

/// An operand or a result of a node.
#[derive(Clone, Copy, Default)]
pub(super) struct Operand {
    pub(super) source: Source,
    /// How many of its bits have origins.
    pub(super) bits: u8,
    /// Its position in [`Tape::numbers`].
    pub(super) numbers: u32,
}

#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Arithmetic(ArithmeticKind, Type),
    /// The matrices are A, B, C and D. If A is sparse, or there are several products or block scales, the terms are not known.
    Mma {
        matrices: [&'a Matrix; 4],
        is_dense: bool,
    },
}

/// One computation of a warp.
pub(super) struct Node<'a> {
    pub(super) pc: Pc,
    pub(super) warp: u32,
    pub(super) active: Lanes,
    pub(super) operation: Operation<'a>,
    /// The position of its first operand in [`Tape::operands`]. Arithmetic has three, and an `mma` one for each value of
    /// A, B and C. Its results follow them.
    pub(super) first_operand: u32,
    pub(super) first_cell: u32,
}

/// A value that leaves the kernel.
pub(super) struct Output {
    pub(super) origin: Origin,
    /// The store and its address, unless the value is printed.
    pub(super) store: Option<(Pc, u64)>,
}

#[derive(Default)]
pub(super) struct Tape<'a> {
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) operands: Vec<Operand>,
    pub(super) numbers: Vec<Numbers>,
    /// For each 32 cells, the index of their node.
    pub(super) owners: Vec<u32>,
    pub(super) outputs: Vec<Output>,
    /// The values that go into addresses, predicates and the like.
    pub(super) consumed: Vec<Operand>,
    /// The values that have been compared with other data, as in `if (score > top)`.
    pub(super) compared: FxHashSet<Origin>,
}

/// A finished tape, with the tables that its sources refer to.
#[derive(Clone, Copy)]
pub(super) struct Recording<'a> {
    pub(super) tape: &'a Tape<'a>,
    pub(super) origins: &'a Origins<'a>,
    pub(super) cluster: u64,
}

/// One lane's operand.
#[derive(Clone, Copy, Default)]
pub(super) struct Input {
    pub(super) origin: Origin,
    /// Its cell, if it was computed.
    pub(super) cell: Option<usize>,
    /// The load that it last came through.
    pub(super) load: Option<Pc>,
    pub(super) number: f32,
    pub(super) bits: u8,
}

impl Node<'_> {
    fn operand_count(&self) -> usize {
        match self.operation {
            Operation::Arithmetic(..) => 3,
            Operation::Mma { matrices, .. } => matrices[..3].iter().map(|matrix| matrix.values()).sum(),
        }
    }

    /// The cell of one of a lane's results.
    #[inline]
    pub(super) fn cell(&self, lane: usize, value: usize) -> usize {
        self.first_cell as usize + value * LANES + lane
    }
}

impl Tape<'_> {
    #[inline(always)]
    fn operand(&self, node: &Node, position: usize) -> Operand {
        self.operands[node.first_operand as usize + position]
    }

    #[inline]
    pub(super) fn result(&self, node: &Node, value: usize) -> Operand {
        self.operand(node, node.operand_count() + value)
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..])
            + size_of_val(&self.operands[..])
            + size_of_val(&self.numbers[..])
            + size_of_val(&self.owners[..])
            + size_of_val(&self.outputs[..])
            + size_of_val(&self.consumed[..])
            + 2 * size_of::<Origin>() * self.compared.len()
    }
}

impl<'a> Recording<'a> {
    pub(super) fn cells(self) -> usize {
        self.tape.owners.len() * LANES
    }

    #[inline]
    pub(super) fn cell_of(self, origin: Origin) -> Option<usize> {
        match origin.place() {
            Place::Computed { index, lane } => Some(self.tape.nodes[index as usize].cell(lane, 0)),
            Place::Result { index, lane, value } => Some(self.tape.nodes[index as usize].cell(lane, value)),
            _ => None,
        }
    }

    /// The node that a cell belongs to, and the cell's lane and value.
    pub(super) fn node_of(self, cell: usize) -> (&'a Node<'a>, usize, usize) {
        let node = &self.tape.nodes[self.tape.owners[cell / LANES] as usize];
        let within = cell - node.first_cell as usize;
        (node, within % LANES, within / LANES)
    }

    #[inline(always)]
    fn input(self, node: &Node, operand: usize, lane: usize) -> Input {
        let Operand { source, bits, numbers } = self.tape.operand(node, operand);
        let number = self.tape.numbers[numbers as usize][lane];
        if source.is_none() {
            return Input { number, ..Input::default() };
        }
        let origin = self.origins.get(source, lane);
        Input { origin, cell: self.cell_of(origin), load: self.origins.load(source), number, bits }
    }

    /// A lane's operands of arithmetic. Those that it lacks are constant zeros.
    #[inline(always)]
    pub(super) fn inputs(self, node: &Node, lane: usize) -> [Input; 3] {
        [self.input(node, 0, lane), self.input(node, 1, lane), self.input(node, 2, lane)]
    }

    /// For each operand of arithmetic, the first origin that any lane has.
    pub(super) fn first_origins(self, node: &Node) -> [Origin; 3] {
        std::array::from_fn(|operand| {
            let source = self.tape.operand(node, operand).source;
            let mut origins =
                node.active.iter().take_while(|_| !source.is_none()).map(|lane| self.origins.get(source, lane));
            origins.find(|origin| !origin.is_none()).unwrap_or_default()
        })
    }

    /// The numbers of one of a node's results.
    #[inline]
    pub(super) fn results(self, node: &Node, value: usize) -> &'a Numbers {
        &self.tape.numbers[self.tape.result(node, value).numbers as usize]
    }

    /// The elements of an `mma`'s A, B and C, row by row.
    pub(super) fn matrices(self, node: &Node, matrices: [&Matrix; 4]) -> [Vec<Input>; 3] {
        let mut first = 0;
        [0, 1, 2].map(|side| {
            let elements =
                matrices[side].holders.iter().map(|&(lane, value)| self.input(node, first + value, lane)).collect();
            first += matrices[side].values();
            elements
        })
    }

    /// Calls `visit` with each input of a cell, and returns the cell's node.
    pub(super) fn visit_inputs(self, cell: usize, mut visit: impl FnMut(Input)) -> &'a Node<'a> {
        let (node, lane, value) = self.node_of(cell);
        let Operation::Mma { matrices, .. } = node.operation else {
            self.inputs(node, lane).into_iter().for_each(visit);
            return node;
        };
        let element = matrices[3].element(lane, value);
        let rows = [element / matrices[3].columns, element % matrices[3].columns];
        let mut first = 0;
        for (side, matrix) in matrices[..3].iter().enumerate() {
            let range =
                rows.get(side).map_or(element..element + 1, |row| row * matrix.columns..(row + 1) * matrix.columns);
            for &(lane, value) in matrix.holders.get(range).unwrap_or_default() {
                visit(self.input(node, first + value, lane));
            }
            first += matrix.values();
        }
        node
    }

    /// Extends a set of cells to all that they are computed from, as far as `passes` lets an input through. It sees each
    /// input of the cells in the set at least once, but for the constants of arithmetic.
    pub(super) fn close_backwards(self, set: &mut [bool], mut passes: impl FnMut(Input) -> bool) {
        let mut add = |set: &mut [bool], input: Input| {
            if passes(input)
                && let Some(cell) = input.cell
            {
                set[cell] = true;
            }
        };
        // The factors whose elements have all been added. Most take part in several products.
        let mut closed = FxHashSet::<SmallVec<[Source; 8]>>::default();
        for node in self.tape.nodes.iter().rev() {
            let Operation::Mma { matrices, is_dense } = node.operation else {
                let has_source = |&operand: &usize| !self.tape.operand(node, operand).source.is_none();
                let given: SmallVec<[usize; 3]> = (0..3).filter(has_source).collect();
                for lane in node.active.iter() {
                    if set[node.cell(lane, 0)] {
                        for &operand in &given {
                            add(set, self.input(node, operand, lane));
                        }
                    }
                }
                continue;
            };
            let results: Vec<_> =
                matrices[3].holders.iter().map(|&(lane, value)| set[node.cell(lane, value)]).collect();
            let mut rows = [0u64; 2];
            for element in (0..results.len()).filter(|&element| results[element]) {
                rows[0] |= 1 << (element / matrices[3].columns % 64);
                rows[1] |= 1 << (element % matrices[3].columns % 64);
            }
            if rows[0] == 0 {
                continue;
            }
            let is_whole = !results.contains(&false);
            let mut first = 0;
            for (side, matrix) in matrices[..3].iter().enumerate() {
                let source = |value: usize| self.tape.operand(node, first + value).source;
                let is_new = !is_whole || side == 2 || closed.insert((0..matrix.values()).map(source).collect());
                for (element, &(lane, value)) in matrix.holders.iter().enumerate().take_while(|_| is_new) {
                    let is_needed = rows.get(side).map_or_else(
                        || results.get(element) == Some(&true),
                        |rows| rows >> (element / matrix.columns % 64) & 1 == 1,
                    );
                    if is_needed || !is_dense && side < 2 {
                        add(set, self.input(node, first + value, lane));
                    }
                }
                first += matrix.values();
            }
        }
    }

    /// The cells of the outputs.
    pub(super) fn output_cells(self) -> Vec<bool> {
        let mut cells = vec![false; self.cells()];
        for cell in self.tape.outputs.iter().filter_map(|output| self.cell_of(output.origin)) {
            cells[cell] = true;
        }
        cells
    }
}
