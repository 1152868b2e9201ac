//! How origins pass through computations.

use lanescope_isa::{
    ArithmeticKind, BitMove, BitOperation, Compute, Instruction, LANES, Lanes, Pc, Registers, Row, Slot, Type,
    ValueFlow,
};
use smallvec::SmallVec;

use super::{Arithmetic, Field, Marks, OriginDomain, OriginRules, Register, Table};
use crate::events::Site;

/// The most input rows of an instruction that moves bits.
const MAX_INPUTS: usize = 6;
/// The most different operands for which the moves of bits are remembered.
const MAX_REMEMBERED_MOVES: usize = 1 << 14;

/// An instruction, and for each input either the bits that have origins or, if it has none, its value.
pub(super) type BitMovesKey = (Pc, [u32; MAX_INPUTS], u8);

impl<R: OriginRules> OriginDomain<'_, R> {
    /// Sets the outputs of a computation.
    pub(super) fn compute(&mut self, site: Site, compute: &Compute, active: Lanes, values: &Registers) {
        let Instruction { inputs, outputs, .. } = site.instruction;
        match compute.value_flow {
            ValueFlow::Copy if outputs.len() == 1 => {
                self.origins.set(site.warp, outputs[0], active, self.input(site, 0))
            }
            ValueFlow::Copy => {
                let copies: SmallVec<[Register; 4]> = (0..outputs.len()).map(|row| self.input(site, row)).collect();
                self.set_outputs(site, active, &copies);
            }
            ValueFlow::Select => {
                let lanes = values[inputs[inputs.len() - 1]].true_lanes();
                let mut selected = [Register::default(); 2];
                for (row, register) in selected.iter_mut().enumerate().take(outputs.len()) {
                    *register =
                        self.origins.select(lanes, self.input(site, row), self.input(site, outputs.len() + row));
                }
                self.set_outputs(site, active, &selected);
            }
            ValueFlow::Bits(rows, operation) => {
                let rows = rows.min(inputs.len());
                let registers = self.move_bits(site, compute, rows, operation, values);
                self.consume(site.warp, &inputs[rows..]);
                self.set_outputs(site, active, &registers);
            }
            ValueFlow::Numbers(from, Type::Pred, _) => {
                if R::FOLLOWS_ALL && from.is_float() && from.bits() <= 32 {
                    let operands = [0, 1].map(|row| self.input(site, row).number(0, from.element().bits() as u8).0);
                    self.rules.compare(&self.origins, operands, active);
                }
                self.consume(site.warp, inputs);
                self.origins.clear(site.warp, outputs, active);
            }
            ValueFlow::Numbers(from, to, kind) if from.is_float() || to.is_float() => {
                self.float_arithmetic(site, active, values, [from, to], kind);
            }
            ValueFlow::Numbers(from, to, kind) => {
                let register = self.integer_arithmetic(site, active, values, [from, to], kind);
                self.set_outputs(site, active, &[register]);
            }
            ValueFlow::Pack(ty) => self.set_outputs(site, active, &[self.pack(site, ty.bits() as u8)]),
        }
    }

    #[inline(always)]
    fn input(&self, site: Site, row: usize) -> Register {
        site.instruction.inputs.get(row).map(|&slot| *self.origins.register(site.warp, slot)).unwrap_or_default()
    }

    /// Outputs past the end of `registers` come from nowhere.
    #[inline]
    fn set_outputs(&mut self, site: Site, lanes: Lanes, registers: &[Register]) {
        for (row, &slot) in site.instruction.outputs.iter().enumerate() {
            self.origins.set(site.warp, slot, lanes, registers.get(row).copied().unwrap_or_default());
        }
    }

    /// Tells the rules that these registers take effect in a way that origins do not follow.
    #[inline]
    pub(super) fn consume(&mut self, warp: u32, slots: &[Slot]) {
        if R::FOLLOWS_ALL {
            for &slot in slots {
                self.consume_register(&{ *self.origins.register(warp, slot) });
            }
        }
    }

    pub(super) fn consume_register(&mut self, register: &Register) {
        for field in register.fields() {
            self.rules.consume(field.source, field.width);
        }
    }

    #[inline]
    fn float_arithmetic(
        &mut self,
        site: Site,
        active: Lanes,
        values: &Registers,
        [from, to]: [Type; 2],
        kind: ArithmeticKind,
    ) {
        let Instruction { inputs, outputs, .. } = site.instruction;
        let [from_bits, to_bits] = [from, to].map(|ty| ty.element().bits() as u8);
        let rows = usize::from(from_bits.div_ceil(32));
        let number = |this: &mut Self, kind, operands: &[usize], half: u8, output: usize| {
            let mut step = Arithmetic::new(site, active, values, kind, [from, to]);
            step.input_start = if from.is_packed() { half * from_bits } else { 0 };
            step.output = (output, half * to_bits);
            for (index, &operand) in operands.iter().enumerate() {
                let Some(&slot) = inputs.get(operand * rows) else { break };
                let register = this.origins.register(site.warp, slot);
                let (source, bits) = register.number(step.input_start, from_bits.min(32));
                let marks = if bits <= 8 { Marks::NUMBER | Marks::NARROW } else { Marks::NUMBER };
                step.inputs[index] = source.marked(marks);
                step.bits[index] = bits * rows as u8;
                step.rows[index] = Some(operand * rows);
            }
            this.rules.combine(&mut this.origins, &step)
        };
        if kind == ArithmeticKind::DivisionFactors {
            let dividend = number(self, ArithmeticKind::Convert, &[0], 0, 0);
            let reciprocal = number(self, ArithmeticKind::Reciprocal, &[1], 0, 1);
            self.set_outputs(site, active, &[dividend, reciprocal].map(|source| Register::of(source, 32)));
        } else if to.is_packed() {
            let mut register = Register::default();
            for half in 0..2 {
                // `cvt` to a pair takes the upper number first.
                let operands: &[usize] = if from.is_packed() { &[0, 1, 2] } else { &[1 - usize::from(half)] };
                let source = number(self, kind, operands, half, 0);
                register.add(Field { source, start: half * to_bits, width: to_bits });
            }
            register.packed_by = if from.is_packed() { self.input(site, 0).packed_by } else { Some(site.pc) };
            self.origins.set(site.warp, outputs[0], active, register);
        } else {
            let source = number(self, kind, &[0, 1, 2], 0, 0);
            for &slot in outputs {
                self.origins.set_number(site.warp, slot, active, source, to_bits.min(32));
            }
        }
    }

    /// Integer arithmetic often works on several small numbers in one word. So where only one input has origins, or
    /// one has several fields, the fields stay where they are.
    fn integer_arithmetic(
        &mut self,
        site: Site,
        active: Lanes,
        values: &Registers,
        types: [Type; 2],
        kind: ArithmeticKind,
    ) -> Register {
        let registers = (0..site.instruction.inputs.len()).map(|row| self.input(site, row));
        let data: SmallVec<[Register; 3]> = registers.filter(|register| !register.is_empty()).collect();
        let Some(&richest) = data.iter().rev().max_by_key(|register| register.fields().len()) else {
            return Register::default();
        };
        let keeps_fields = data.len() == 1 || data.len() > 3 || richest.fields().len() > 1;
        if keeps_fields {
            for other in data.iter().filter(|&&register| register != richest) {
                self.consume_register(other);
            }
            let marks = if kind == ArithmeticKind::Convert { Marks::NONE } else { Marks::ALTERED };
            return richest.map(|source| source.marked(marks));
        }
        let mut step = Arithmetic::new(site, active, values, ArithmeticKind::Other, types);
        if data.len() == 2 && matches!(kind, ArithmeticKind::Add | ArithmeticKind::Maximum | ArithmeticKind::Minimum) {
            step.kind = kind;
        }
        for (index, register) in data.iter().enumerate() {
            let (source, bits) = register.number(0, 32);
            step.inputs[index] = source.marked(if bits <= 8 { Marks::NUMBER | Marks::NARROW } else { Marks::NUMBER });
            step.bits[index] = bits;
        }
        Register::of(self.rules.combine(&mut self.origins, &step), types[1].bits().min(32) as u8)
    }

    fn pack(&self, site: Site, width: u8) -> Register {
        let mut packed = Register::default();
        for (row, start) in [(1, 0), (0, width)] {
            packed.add(Field { source: self.input(site, row).number(0, 32).0.marked(Marks::NUMBER), start, width });
        }
        for field in self.input(site, 2).fields().iter().filter_map(|field| field.within(0, 32 - 2 * width)) {
            packed.add(Field { start: field.start + 2 * width, ..field });
        }
        packed.packed_by = Some(site.pc);
        packed
    }

    /// The outputs of an instruction that moves the bits of its first `rows` inputs.
    fn move_bits(
        &mut self,
        site: Site,
        compute: &Compute,
        rows: usize,
        operation: BitOperation,
        values: &Registers,
    ) -> [Register; 4] {
        let inputs = &site.instruction.inputs;
        let mut moved = [Register::default(); 4];
        if self.origins.are_empty(site.warp, &inputs[..rows]) {
            if operation == BitOperation::Permute {
                moved[0] = looked_up_bytes(&self.input(site, 2));
            }
            return moved;
        }
        let is_control = |row: usize| row >= rows || self.origins.are_empty(site.warp, &inputs[row..=row]);
        let varying: SmallVec<[&Row; 2]> = (0..inputs.len())
            .filter(|&row| is_control(row))
            .map(|row| &values[inputs[row]])
            .filter(|row| !row.is_all(row[0]))
            .collect();
        if varying.is_empty() {
            return self.move_bits_as_in(0, site, compute, rows, operation, values);
        }
        if let (BitOperation::ShiftRight, 1, &[field]) = (operation, rows, self.input(site, 0).fields())
            && let Some(shifted) = self.shift_each_lane(field, varying[0])
        {
            moved[0] = shifted;
            return moved;
        }
        // Lanes whose other operands agree are handled together. Where there are many groups, those operands are
        // mostly parts of addresses, and the first group stands for all.
        let mut rest = Lanes::ALL;
        let mut groups = SmallVec::<[Lanes; 8]>::new();
        while let Some(first) = rest.first() {
            let group = Lanes::such_that(|lane| varying.iter().all(|row| row[lane] == row[first]));
            groups.push(group);
            rest &= !group;
        }
        let is_logic = rows == inputs.len();
        if is_logic && groups.len() > 4 {
            groups = SmallVec::from_slice(&[Lanes::ALL]);
        }
        for (index, group) in groups.into_iter().enumerate() {
            let registers = self.move_bits_as_in(group.first().unwrap_or(0), site, compute, rows, operation, values);
            for (all, register) in moved.iter_mut().zip(registers) {
                *all = if index == 0 { register } else { self.origins.select(group, register, *all) };
            }
        }
        moved
    }

    /// The outputs, if all lanes had the operands that one `lane` has.
    fn move_bits_as_in(
        &mut self,
        lane: usize,
        site: Site,
        compute: &Compute,
        rows: usize,
        operation: BitOperation,
        values: &Registers,
    ) -> [Register; 4] {
        let Instruction { inputs, outputs, .. } = site.instruction;
        let mut key: BitMovesKey = (site.pc, [0; MAX_INPUTS], 0);
        for (row, &slot) in inputs.iter().enumerate().take(MAX_INPUTS) {
            let fields = if row < rows { self.origins.register(site.warp, slot).fields() } else { &[] };
            key.1[row] = fields.iter().fold(0, |mask, field| mask | field.mask());
            if fields.is_empty() {
                key.1[row] = values[slot][lane];
            } else {
                key.2 |= 1 << row;
            }
        }
        if self.bit_moves.len() > MAX_REMEMBERED_MOVES {
            self.bit_moves.clear();
        }
        let moves = self.bit_moves.entry(key).or_insert_with(|| {
            let part = |is_data| {
                (0..inputs.len()).map(move |row| if (key.2 >> row & 1 == 1) == is_data { key.1[row] } else { 0 })
            };
            compute.bit_moves(&part(false).collect::<Vec<_>>(), &part(true).collect::<Vec<_>>(), outputs.len())
        });
        let marks = if operation == BitOperation::Xor { Marks::ALTERED } else { Marks::NONE };
        let mut moved = [Register::default(); 4];
        for &BitMove { input, from, output, to, width } in moves.iter() {
            let given = self.origins.register(site.warp, inputs[usize::from(input)]);
            let register = &mut moved[usize::from(output)];
            for piece in given.fields().iter().filter_map(|field| field.within(from, width)) {
                if !register.add(Field { source: piece.source.marked(marks), start: piece.start - from + to, ..piece })
                {
                    self.rules.consume(piece.source, piece.width);
                }
            }
            register.packed_by = if key.2.count_ones() > 1 { Some(site.pc) } else { given.packed_by };
        }
        if key.2.count_ones() > 1 && moves.is_empty() {
            self.consume(site.warp, &inputs[..rows]);
        }
        moved
    }

    /// Shifts loaded bits right by an amount of each lane's own, as in `word >> (k % 8 * 4)`.
    fn shift_each_lane(&mut self, field: Field, amounts: &Row) -> Option<Register> {
        let most = amounts.0.iter().copied().max().filter(|&most| field.start == 0 && most < field.width.into())?;
        let mut origins = self.origins.lanes(field.source);
        for lane in 0..LANES {
            origins[lane] = origins[lane].skip(amounts[lane] as usize);
        }
        let source = self.origins.source(Table::new(origins, self.origins.load(field.source)));
        Some(Register::of(source, field.width - most as u8))
    }
}

/// The output of a `prmt` that picks constants by a selector with origins. Each byte stands for its nibble.
fn looked_up_bytes(selector: &Register) -> Register {
    let mut bytes = Register::default();
    for byte in 0..4 {
        let source = selector.number(4 * byte, 4).0.marked(Marks::NUMBER | Marks::NARROW | Marks::ALTERED);
        bytes.add(Field { source, start: 8 * byte, width: 8 });
    }
    bytes
}
