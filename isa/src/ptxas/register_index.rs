//! For each register, the instructions that define it, or the instructions that use it.

use crate::ir::{Body, IrInstruction, Reg, Rows};

pub(super) struct RegisterIndex(Vec<(Reg, usize)>);

impl RegisterIndex {
    pub(super) fn writers(body: &Body) -> Self {
        Self::new(body, |instruction| instruction.outputs.clone())
    }

    /// The instructions that have each register as an input or as their guard.
    pub(super) fn readers(body: &Body) -> Self {
        Self::new(body, |instruction| {
            let inputs = instruction.inputs.iter().filter_map(|input| input.reg());
            inputs.chain(instruction.guard.map(|guard| guard.0)).collect()
        })
    }

    fn new(body: &Body, registers: impl Fn(&IrInstruction) -> Rows<Reg>) -> Self {
        let mut pairs = Vec::new();
        for (index, instruction) in body.instructions.iter().enumerate() {
            pairs.extend(registers(instruction).into_iter().map(|reg| (reg, index)));
        }
        pairs.sort_unstable();
        Self(pairs)
    }

    pub(super) fn instructions(&self, reg: Reg) -> impl Iterator<Item = usize> {
        let from_first = self.0[self.0.partition_point(|pair| pair.0 < reg)..].iter();
        from_first.take_while(move |pair| pair.0 == reg).map(|pair| pair.1)
    }
}
