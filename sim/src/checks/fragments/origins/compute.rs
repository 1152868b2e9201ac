//! How origins pass through computations and shuffles.

use std::sync::Arc;

use lanescope_isa::{
    ArithmeticKind, ByteSource, Compute, Exchange, Instruction, LANES, Lanes, Registers, Row, Slot, Type, ValueFlow,
};
use smallvec::SmallVec;

use super::register::NO_BYTES;
use super::{Bytes, Cells, Content, LastLoad, Loss, Marks, Origin, Origins, Place, RegisterOrigins, results};
use crate::events::{Site, WarpExchange};

/// The bytes that one number of this type takes in a row.
fn width_of(ty: Type) -> usize {
    (ty.element().bits() as usize / 8).clamp(1, 4)
}

fn marks_of(mix: ArithmeticKind) -> Marks {
    if mix == ArithmeticKind::Conversion { Marks::COMPUTED } else { Marks::COMPUTED | Marks::ALTERED }
}

fn loss_of(mix: ArithmeticKind) -> Loss {
    match mix {
        ArithmeticKind::Sum => Loss::Sum,
        ArithmeticKind::Extreme => Loss::Extreme,
        _ => Loss::Mixed,
    }
}

/// Whether a value of a loss's own family goes into the reduction, as in `total + x`, and unlike in `x - mean`.
fn reduces(loss: Loss, mix: ArithmeticKind) -> bool {
    mix == ArithmeticKind::Extreme || (loss, mix) == (Loss::Sum, ArithmeticKind::Sum)
}

impl Origins<'_> {
    #[inline(always)]
    pub(crate) fn compute(&mut self, site: Site, compute: &Compute, active: Lanes, values: &Registers) {
        match self.are_nothing(site.warp, &site.instruction.inputs) {
            true => self.clear(site.warp, &site.instruction.outputs, active),
            false => self.compute_on_data(site, compute, active, values),
        }
    }

    fn compute_on_data(&mut self, site: Site, compute: &Compute, active: Lanes, values: &Registers) {
        let (Instruction { inputs, outputs, .. }, warp) = (site.instruction, site.warp);
        let held = |row: usize| inputs.get(row).map(|&slot| self.held(warp, slot).clone()).unwrap_or_default();
        let results: SmallVec<[RegisterOrigins; 4]> = match compute.value_flow {
            ValueFlow::Copy if outputs.len() == 1 => return self.set(warp, outputs[0], active, held(0)),
            ValueFlow::Copy => (0..outputs.len()).map(held).collect(),
            ValueFlow::Select => {
                let (rows, first) = (outputs.len(), values[inputs[inputs.len() - 1]].true_lanes());
                let both: SmallVec<[RegisterOrigins; 4]> = (0..2 * rows).map(held).collect();
                for (row, &slot) in outputs.iter().enumerate() {
                    for (lanes, held) in [(active & first, &both[row]), (active & !first, &both[rows + row])] {
                        if !lanes.is_empty() {
                            self.set(warp, slot, lanes, held.clone());
                        }
                    }
                }
                return;
            }
            ValueFlow::Numbers(_, Type::Pred, _) => return self.clear(warp, outputs, active),
            ValueFlow::Numbers(from, to, mix) => {
                let quick = self.narrowed(site, from, to).or_else(|| self.uniform(site, from, to, mix));
                let result = quick.unwrap_or_else(|| self.arithmetic(site, from, to, mix));
                let Some((&first, others)) = outputs.split_first() else { return };
                others.iter().for_each(|&slot| self.set(warp, slot, active, result.clone()));
                return self.set(warp, first, active, result);
            }
            ValueFlow::Join => match self.joined(site) {
                Some(result) => [result].into_iter().collect(),
                None => self.bitwise(site, compute, inputs, values),
            },
            ValueFlow::Pack(ty) => [self.pack(site, ty)].into_iter().collect(),
            ValueFlow::Shift(rows) => self.bitwise(site, compute, &inputs[..rows.min(inputs.len())], values),
            ValueFlow::Mask | ValueFlow::Flip => self.bitwise(site, compute, &inputs[..inputs.len().min(4)], values),
        };
        outputs.iter().zip(results).for_each(|(&slot, held)| self.set(warp, slot, active, held));
    }

    /// One or two whole registers of one D, converted to 16 bits.
    #[inline]
    fn narrowed(&self, site: Site, from: Type, to: Type) -> Option<RegisterOrigins> {
        let result = |slot: Slot| match self.held(site.warp, slot) {
            RegisterOrigins { content: Content::Result(sum, register), marks }
                if results(self.program, sum).ty == from =>
            {
                Some((sum, *register as u8, *marks))
            }
            _ => None,
        };
        let (low, high) = match (from, to, &site.instruction.inputs[..]) {
            (Type::F32, Type::F16 | Type::Bf16, &[only]) => (result(only)?, None),
            // `cvt` to a pair takes the upper number first.
            (Type::F32, Type::F16x2 | Type::Bf16x2, &[high, low]) => (result(low)?, Some(result(high)?)),
            _ => return None,
        };
        let content = || Content::Narrow(low.0.clone(), (low.1, high.map(|high| high.1)), high.map(|_| site.pc));
        high.is_none_or(|high| Arc::ptr_eq(low.0, high.0) && low.2 == high.2)
            .then(|| RegisterOrigins { content: content(), marks: low.2 })
    }

    /// Two of those that have only a low half, side by side.
    fn joined(&self, site: Site) -> Option<RegisterOrigins> {
        let [low, high] = [0, 1].map(|i| self.held(site.warp, site.instruction.inputs[i]));
        match (&low.content, &high.content) {
            (Content::Narrow(sum, (own, None), _), Content::Narrow(same, (other, None), _))
                if Arc::ptr_eq(sum, same) && low.marks == high.marks =>
            {
                Some(RegisterOrigins {
                    content: Content::Narrow(sum.clone(), (*own, Some(*other)), None),
                    marks: low.marks,
                })
            }
            _ => None,
        }
    }

    /// The result of arithmetic on whole registers of results and of losses, which does in all lanes what it does in
    /// the first. Likewise for one register of numbers and constants.
    fn uniform(&mut self, site: Site, from: Type, to: Type, mix: ArithmeticKind) -> Option<RegisterOrigins> {
        let width =
            Some(width_of(from)).filter(|&width| from.bits() == 32 && to.bits() == 32 && width_of(to) == width)?;
        let (mut indices, mut count) = ([0; 4], 0);
        for &slot in site.instruction.inputs.iter().filter(|&&slot| !self.held(site.warp, slot).is_nothing()) {
            (*indices.get_mut(count)?, count) = (self.index(site.warp, slot), count + 1);
        }
        let inputs = &indices[..count];
        let fits = |held: &RegisterOrigins| match &held.content {
            Content::Result(sum, _) => {
                width_of(results(self.program, sum).ty) == width && (inputs.len() == 1 || sum.suspicions.is_none())
            }
            Content::Cells(cells) => cells.width == width && inputs.len() == 1,
            Content::Narrow(_, (_, high), _) => width == 2 && high.is_some() && inputs.len() == 1,
            content => matches!(content, Content::Lost(_)),
        };
        if !inputs.iter().all(|&index| fits(&self.registers[index])) {
            return None;
        }
        if let [only] = inputs[..] {
            return Some(RegisterOrigins {
                marks: self.registers[only].marks | marks_of(mix),
                ..self.registers[only].clone()
            });
        }
        let (mut result, mut register) = (Origin::NONE, 0);
        for &index in inputs {
            let (first, own) = self.registers[index].first(self.program, &mut self.sums);
            let combined = self.combine(result, first, mix);
            // Two results that are the same in the first lane need not be so in the others.
            if let (Place::Result { sum, .. }, Place::Result { sum: other, .. }) = (result.place(), first.place())
                && result.family() == first.family()
                && combined.is_placed()
                && (register != own || self.sums.get(sum).frame().lines != self.sums.get(other).frame().lines)
            {
                return None;
            }
            (result, register) = (combined, if combined.bare() == first.bare() { own } else { register });
        }
        let content = match result.place() {
            Place::Result { sum, .. } => Content::Result(self.sums.get(sum).clone(), register),
            _ => Content::Lost(result.bare()),
        };
        Some(RegisterOrigins { content, marks: result.marks() | marks_of(mix) })
    }

    /// The inputs that have origins, with their positions.
    fn rows(&mut self, warp: u32, slots: &[Slot]) -> Vec<(usize, Bytes)> {
        let mut rows = Vec::with_capacity(slots.len());
        for (position, &slot) in slots.iter().enumerate() {
            if !self.held(warp, slot).is_nothing() {
                rows.push((position, self.bytes(warp, slot)));
            }
        }
        rows
    }

    /// The way of the input that a result mostly comes from.
    fn inherited(&self, warp: u32, slots: &[Slot], result: &Bytes) -> Option<LastLoad> {
        let family = |bytes: &Bytes| bytes.as_flattened().iter().find(|byte| !byte.is_none()).map(|byte| byte.family());
        let is_source = |held: &&RegisterOrigins| match &held.content {
            Content::Runs(runs, _) => Some(runs.firsts[0].family()) == family(result),
            Content::Cells(cells) => cells.via.is_some() && family(&cells.bytes) == family(result),
            Content::Narrow(sum, _, packer) => packer.is_some() && Some(sum.family()) == family(result),
            _ => false,
        };
        let via = slots.iter().map(|&slot| self.held(warp, slot)).find(is_source)?.via()?;
        Some(via.worked_on())
    }

    fn arithmetic(&mut self, site: Site, from: Type, to: Type, mix: ArithmeticKind) -> RegisterOrigins {
        let (inputs, [from_width, to_width]) = (&site.instruction.inputs, [from, to].map(width_of));
        let is_shuffled = |&slot: &Slot| self.held(site.warp, slot).cells().is_some_and(|cells| cells.is_shuffled);
        let is_across_lanes =
            matches!(mix, ArithmeticKind::Sum | ArithmeticKind::Extreme) && inputs.iter().any(is_shuffled);
        let (rows, mut bytes) = (self.rows(site.warp, inputs), NO_BYTES);
        // Other arithmetic than a conversion may fill its register, as `mul.wide.u16` does.
        let filled = if to.is_packed() || mix == ArithmeticKind::Conversion { to_width } else { 4 };
        for number in 0..if to.is_packed() { 2 } else { 1 } {
            let first = if from.is_packed() { number * from_width } else { 0 };
            // `cvt` to a pair takes the upper number first.
            let takes = |position: usize| from.is_packed() || !to.is_packed() || position == 1 - number;
            for (lane, word) in bytes.iter_mut().enumerate() {
                let (mut result, mut givers) = (Origin::NONE, 0);
                for (_, row) in rows.iter().filter(|(position, _)| takes(*position)) {
                    let operand = self.number(&row[lane][first..][..from_width]);
                    (result, givers) = (self.combine(result, operand, mix), givers + usize::from(operand.is_placed()));
                }
                // Where all of a row but one element is masked, its maximum is still no element.
                if is_across_lanes && givers == 1 && rows.len() > 1 {
                    result = Origin::lost(result.family(), loss_of(mix)).marked(result.marks());
                }
                word[number * to_width..][..filled].fill(result.marked(marks_of(mix)));
            }
        }
        let width = if to.is_packed() { to_width } else { filled };
        let packed = (to.is_packed() && !from.is_packed()).then_some(LastLoad::packed(site.pc));
        RegisterOrigins::of(Cells { width, ..Cells::new(bytes, self.inherited(site.warp, inputs, &bytes).or(packed)) })
    }

    fn pack(&mut self, site: Site, ty: Type) -> RegisterOrigins {
        let (mut bytes, width) = (NO_BYTES, width_of(ty));
        for (position, row) in self.rows(site.warp, &site.instruction.inputs) {
            for (word, from) in bytes.iter_mut().zip(&row) {
                match position {
                    0 | 1 => word[(1 - position) * width..][..width].fill(self.number(from).marked(Marks::COMPUTED)),
                    _ => word[2 * width..].copy_from_slice(&from[..4 - 2 * width]),
                }
            }
        }
        RegisterOrigins::of(Cells::new(bytes, None))
    }

    fn bitwise(
        &mut self,
        site: Site,
        compute: &Compute,
        data: &[Slot],
        values: &Registers,
    ) -> SmallVec<[RegisterOrigins; 4]> {
        let (Instruction { inputs, outputs, .. }, warp) = (site.instruction, site.warp);
        let rows: Vec<Bytes> = data.iter().map(|&slot| self.bytes(warp, slot)).collect();
        let mask = |word: [Origin; 4]| u32::from_le_bytes(word.map(|byte| if byte.is_none() { 0 } else { 0xff }));
        let followed: Vec<Row> = rows.iter().map(|row| Row::from_fn(|lane| mask(row[lane]))).collect();
        let mut results = SmallVec::new();
        for (output, sources) in compute.byte_sources(values, inputs, &followed, outputs.len()).iter().enumerate() {
            let mut bytes = NO_BYTES;
            for (lane, byte) in (0..LANES).flat_map(|lane| (0..4).map(move |byte| (lane, byte))) {
                bytes[lane][byte] = match sources[lane][byte] {
                    ByteSource::Nowhere => Origin::NONE,
                    ByteSource::Byte(from) => {
                        rows.get(usize::from(from / 4)).map_or(Origin::NONE, |row| row[lane][usize::from(from % 4)])
                    }
                    ByteSource::Bits => {
                        let (first, step, within) = match compute.value_flow {
                            ValueFlow::Shift(_) | ValueFlow::Join => (0, 1, 0..4),
                            _ => (output, outputs.len(), byte..byte + 1),
                        };
                        let givers = rows.iter().skip(first).step_by(step).flat_map(|row| &row[lane][within.clone()]);
                        let all =
                            givers.fold(Origin::NONE, |all, &giver| self.combine(all, giver, ArithmeticKind::Other));
                        match all.is_none() || all.marks().has(Marks::COMPUTED) || compute.value_flow == ValueFlow::Flip
                        {
                            true => all.marked(Marks::ALTERED),
                            false => Origin::lost(all.family(), Loss::Packed),
                        }
                    }
                };
            }
            results.push(RegisterOrigins::of(Cells::new(bytes, self.inherited(warp, data, &bytes))));
        }
        results
    }

    /// The origin of the number that these bytes are.
    #[inline(always)]
    pub(super) fn number(&self, bytes: &[Origin]) -> Origin {
        let top = bytes[bytes.len() - 1];
        if (top.is_none() || top.marks().has(Marks::COMPUTED)) && bytes[0] == top && bytes[bytes.len() / 2] == top {
            return top;
        }
        self.number_of_bytes(bytes)
    }

    fn number_of_bytes(&self, bytes: &[Origin]) -> Origin {
        let mut known = bytes.iter().rev().filter(|byte| !byte.is_none());
        let Some(&top) = known.next() else { return Origin::NONE };
        let (same, all) = (1 + known.clone().filter(|byte| byte.bare() == top.bare()).count(), 1 + known.count());
        let needed =
            self.tensor_table.info(top).filter(|_| !top.marks().has(Marks::COMPUTED)).map_or(1, |c| c.element_bytes());
        // An f32 without its low bits is still that element.
        let is_cut = needed == 4 && matches!(bytes, &[_, _, high, highest] if high == top && highest == top);
        match same == all && same >= needed.min(4) || is_cut {
            true => top,
            false => Origin::lost(top.family(), Loss::Packed).marked(top.marks()),
        }
    }

    /// The origin of a function of two numbers.
    #[inline(always)]
    pub(super) fn combine(&mut self, x: Origin, y: Origin, mix: ArithmeticKind) -> Origin {
        if x.is_none() || y.is_none() { Origin(x.0 | y.0) } else { self.choose(x, y, mix) }
    }

    fn choose(&mut self, x: Origin, y: Origin, mix: ArithmeticKind) -> Origin {
        let suspicion = Marks::suspected((x.marks() | y.marks()).suspicion());
        let (is_kin, lost) = (x.family() == y.family(), Origin::lost(x.family(), loss_of(mix)));
        let size = |origin: Origin| self.tensor_table.infos.get(origin.family()).map_or(u64::MAX, |info| info.elements);
        let chosen = match (x.place(), y.place()) {
            (Place::Lost(a), Place::Lost(b)) => {
                [x, y][usize::from(a != Loss::Packed && matches!(b, Loss::Packed | Loss::Sum))]
            }
            (_, Place::Lost(_)) | (Place::Element { .. }, Place::Result { .. }) => return self.choose(y, x, mix),
            (Place::Lost(loss), _) if is_kin && loss != Loss::Unnamed && reduces(loss, mix) => x,
            (Place::Lost(Loss::Packed), Place::Element { .. }) => x,
            (Place::Lost(loss), Place::Element { .. }) if loss != Loss::Unnamed && size(x) > size(y) => x,
            (Place::Lost(_), _) => y,
            _ if x.bare() == y.bare() && matches!(mix, ArithmeticKind::Sum | ArithmeticKind::Difference) => {
                x.marked(Marks::REMAINDER)
            }
            _ if x.bare() == y.bare() => x.marked(y.marks()),
            (Place::Result { sum, row, column }, Place::Result { sum: other, .. }) => {
                let [own, others] = [sum, other].map(|sum| self.sums.get(sum).frame());
                let rank = |frame: &super::Frame| (frame.known_sides(), frame.form.depth());
                match is_kin {
                    // Of two different products, the later one is what the kernel goes on with.
                    false => [x, y][usize::from(rank(others) > rank(own))],
                    true if own.known_sides() < 2 || self.sums.point(x) != self.sums.point(y) => lost,
                    true if mix != ArithmeticKind::Sum => x,
                    true => Origin::result(x.family(), self.sums.total([sum, other]), row, column).marked(x.marks()),
                }
            }
            (Place::Element { .. }, Place::Element { .. }) if is_kin => lost,
            // Weights are larger than their scales.
            (Place::Element { .. }, Place::Element { .. }) => {
                let (winner, loser) = if size(y) > size(x) { (y, x) } else { (x, y) };
                let is_vector = self.tensor_table.info(loser).is_some_and(|info| info.is_flat());
                winner.marked(if is_vector { Marks::NONE } else { Marks::BLENDED })
            }
            _ => x,
        };

        chosen.marked(suspicion)
    }

    /// The first data operand of each instruction of an exchange, unless that comes from nowhere.
    fn exchanged<'s>(&'s self, warp: u32, exchange: &'s WarpExchange) -> impl Iterator<Item = (Slot, Lanes)> + 's {
        let slots =
            exchange.places.iter().filter_map(|&(pc, lanes)| Some((*self.program[pc].operands().data.first()?, lanes)));
        slots.filter(move |&(slot, _)| !self.held(warp, slot).is_nothing())
    }

    pub(crate) fn set_shuffled(&mut self, warp: u32, exchange: &WarpExchange, bytes: &Bytes) {
        let via = self.exchanged(warp, exchange).last().and_then(|(slot, _)| self.held(warp, slot).via());
        let is_shuffled = bytes.iter().any(|word| word[0].is_placed());
        self.set_exchanged(
            warp,
            exchange,
            &RegisterOrigins::of(Cells { is_shuffled, ..Cells::new(*bytes, via.map(LastLoad::worked_on)) }),
        );
    }

    /// Sets the outputs of a vote, a match or a `redux`. Only the last gives data.
    pub(crate) fn reduce(&mut self, warp: u32, exchange: &WarpExchange) {
        let mut any = Origin::NONE;
        if matches!(exchange.kind, Exchange::Reduce(_)) {
            for (slot, lanes) in self.exchanged(warp, exchange).collect::<Vec<_>>() {
                let bytes = self.bytes(warp, slot);
                any = lanes.iter().flat_map(|lane| bytes[lane]).fold(any, Origin::max);
            }
        }
        let lost = Content::Lost(Origin::lost(any.family(), Loss::Mixed).marked(any.marks()));
        self.set_exchanged(warp, exchange, &RegisterOrigins::new(if any.is_none() { Content::Nothing } else { lost }));
    }

    fn set_exchanged(&mut self, warp: u32, exchange: &WarpExchange, result: &RegisterOrigins) {
        for &(pc, lanes) in exchange.places {
            if let Some((&first, others)) = self.program[pc].outputs.split_first() {
                self.set(warp, first, lanes, result.clone());
                self.clear(warp, others, lanes);
            }
        }
    }
}
