//! The read ports of the register file.
//!
//! Even and odd registers lie in two banks, each of which gives one operand in a cycle. So a run of `FFMA`s with three
//! registers issues at two thirds of the full rate, unless operands come from the *reuse cache*, where the instruction
//! before has left them. The structure is that of Huerta et al., "Analyzing Modern NVIDIA GPU cores" (2025).

use super::pressure::RegisterFile;
use super::{Kind, MachineOp, Pipe, ValueList};
use crate::gpu::Speeds;

/// The scheduler goes on only when no bank has more than so many reads to make. This fits the `float-of-…` benchmarks best.
const MAX_PENDING_READS: f32 = 2.0;

/// The reads that each bank has yet to make, while a scheduler issues one instruction after another.
#[derive(Default)]
pub(super) struct ReadPorts([f32; 2]);

impl ReadPorts {
    /// Adds to an instruction's issue slots the cycles for which these reads of each bank hold it back.
    pub(super) fn charge(&mut self, op: &mut MachineOp, reads: [f32; 2]) {
        // What takes several slots was measured with its reads, and what has no fixed latency reads when the ports are idle.
        let takes_ports = op.kind.is_integer() || op.kind == Kind::Compute(Pipe::Float);
        if takes_ports && op.cost.slots == 1.0 {
            self.0 = [0, 1].map(|bank| self.0[bank] + reads[bank]);
            op.cost.slots += (self.0[0].max(self.0[1]) - MAX_PENDING_READS).max(0.0);
        }
        self.0 = self.0.map(|pending| (pending - op.cost.slots).max(0.0));
    }
}

/// Charges modelled code for its reads, which are taken to fall evenly on the banks.
pub(super) fn charge_evenly(code: &mut [MachineOp], files: &[RegisterFile], speeds: &Speeds) {
    let mut ports = ReadPorts::default();
    let mut previous = ValueList::new();
    for op in code {
        let registers = op.reads.iter().filter(|value| files[value.index()] == RegisterFile::General).take(3);
        let reads: f32 = registers.map(|value| speeds.operand_reads[usize::from(previous.contains(value))]).sum();
        previous.clone_from(&op.reads);
        ports.charge(op, [reads; 2]);
    }
}
