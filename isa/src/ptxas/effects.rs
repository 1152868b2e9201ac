//! What a function can do to memory, as far as its code shows. Checks use this to leave out what cannot go wrong.

use super::register_index::RegisterIndex;
use crate::ir::{Action, Body, Input, IrInstruction, Reg};
use crate::op::{Address, Op};
use crate::scalar::Scalar;
use crate::scalar::integer::{Integer, ProductPart};
use crate::types::Space;

/// Makes each `atom` whose result nothing reads a `red`, as `ptxas` does.
pub(super) fn drop_unused_results(body: &mut Body) {
    let mut is_read = vec![false; body.registers as usize];
    for instruction in &body.instructions {
        for reg in instruction.inputs.iter().filter_map(|input| input.reg()) {
            is_read[reg.index()] = true;
        }
    }
    for instruction in
        body.instructions.iter_mut().filter(|instruction| matches!(instruction.op(), Some(Op::Atomic(..))))
    {
        if !instruction.outputs.iter().any(|reg| is_read[reg.index()]) {
            instruction.outputs.clear();
        }
    }
}

/// The input rows of the address at which the instruction may write global memory.
fn global_write_address(instruction: &IrInstruction) -> &[Input] {
    let Some(op) = instruction.op() else { return &[] };
    match op.data_flow().destination().map(|address| address.space) {
        _ if matches!(op, Op::CopyBulk(copy) if copy.tensor.is_some()) => &[],
        Some(Space::Global | Space::Generic) => op.operands(&instruction.inputs).address,
        _ => &[],
    }
}

/// The offsets of the parameters that are tensor maps through which the function writes. A map starts with its pointer.
fn written_tensor_maps(body: &Body) -> Option<Vec<u64>> {
    let stores = body.instructions.iter().filter_map(|instruction| match instruction.op()? {
        Op::CopyBulk(copy) if copy.is_store() && copy.tensor.is_some() => Some((copy.to, &instruction.inputs[..2])),
        _ => None,
    });
    let offset = |(map, rows): (Address, &[Input])| {
        let &[Input::Immediate(low), Input::Immediate(high)] = rows else { return None };
        let is_parameter = map.space == Space::Param || Space::of(u64::from(high) << 32) == Space::Param;
        is_parameter.then(|| u64::from(low).wrapping_add_signed(map.offset))
    };
    stores.map(offset).collect()
}

/// The offsets of the 8-byte words of the kernel's parameters from which the addresses of writes are computed. The
/// result is `None` if such an address may also come from a pointer in memory.
pub(super) fn output_pointer_offsets(body: &Body) -> Option<Vec<u64>> {
    let writers = RegisterIndex::writers(body);
    // Each pending register is paired with whether it may be the upper half of a pointer, which an index never is.
    let mut pending: Vec<_> = body
        .instructions
        .iter()
        .flat_map(|instruction| tagged_registers(global_write_address(instruction), |row| row == 1))
        .collect();
    let mut seen = vec![[false; 2]; body.registers as usize];
    let mut offsets = written_tensor_maps(body)?;
    while let Some((reg, is_upper)) = pending.pop() {
        if std::mem::replace(&mut seen[reg.index()][usize::from(is_upper)], true) {
            continue;
        }
        for instruction in writers.instructions(reg).map(|index| &body.instructions[index]) {
            match (&instruction.action, instruction.inputs.first()) {
                (Action::Op(Op::Load(access)), Some(&Input::Immediate(base)))
                    if access.address.space == Space::Param =>
                {
                    let row = instruction.outputs.iter().position(|&output| output == reg)?;
                    let offset = u64::from(base).wrapping_add_signed(access.address.offset);
                    offsets.push(offset.wrapping_add((row * access.row_bytes()) as u64) & !7);
                }
                (Action::Op(Op::Load(access) | Op::Atomic(access, _)), _) => {
                    if access.element_bytes >= 8 || is_upper {
                        return None;
                    }
                }
                _ => pending.extend(tagged_registers(&instruction.inputs, |row| {
                    is_upper && feeds_upper_half(instruction, row)
                })),
            }
        }
    }
    Some(offsets)
}

/// The registers among `inputs`, each with whether it may be the upper half of a pointer.
fn tagged_registers(inputs: &[Input], is_upper: impl Fn(usize) -> bool) -> impl Iterator<Item = (Reg, bool)> {
    inputs.iter().enumerate().filter_map(move |(row, input)| Some((input.reg()?, is_upper(row))))
}

/// Whether input `row` may become the upper half of a pointer that the instruction computes.
fn feeds_upper_half(instruction: &IrInstruction, row: usize) -> bool {
    match instruction.scalar() {
        Some(Scalar::Integer(Integer::Mad(ProductPart::Wide), _)) => row == 3,
        _ => instruction.outputs.len() != 2 || row % 2 == 1,
    }
}
