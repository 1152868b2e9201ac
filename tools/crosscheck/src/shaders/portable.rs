//! Gives the portable shader a form as constants, and the raw registers.

use lanescope_isa::{Accumulation, Mma, Row, Sum, Type};

use super::Adapter;
use crate::Result;
use crate::compare::Execution;
use crate::probe::{Probe, operand_rows};

const SOURCE: &str = concat!(include_str!("numbers.wgsl"), include_str!("routes.wgsl"), include_str!("portable.wgsl"));

pub(super) fn execute(adapter: &Adapter, probe: &Probe, mma: &Mma, operands: &[Row]) -> Result<Execution> {
    let unused = Accumulation { products: 1, kept_bits: 0, floors: (0, 0), result_bits: 23 };
    let (sum, unit) = match mma.sum() {
        Sum::Steps(_) | Sum::Groups if mma.form().has_kind() || mma.products() > 1 => {
            return Ok(Execution::Unsupported("the shader has no `.kind` forms, and no quad pairs".into()));
        }
        Sum::Steps(unit) => ("STEPS", unit),
        Sum::WidenedFp8(unit) => ("WIDENED_FP8", unit),
        Sum::Exact => ("EXACT", unused),
        Sum::Emulated | Sum::Chain | Sum::Groups => {
            return Ok(Execution::Unsupported("it is a chain of IEEE operations".into()));
        }
    };
    let form = mma.form();
    let [_, b, c] = operand_rows(mma);
    let types = form.types;
    let shape = form.shape;
    let selector = form.kind.selector();
    let numbers = [
        ("M", shape.m),
        ("N", shape.n),
        ("K", shape.k),
        ("SELECTOR", selector.unwrap_or(0)),
        ("FIRST_B", b.start),
        ("FIRST_C", c.start),
        ("INPUTS", probe.inputs),
        ("OUTPUTS", probe.outputs),
        ("PRODUCTS", unit.products),
        ("RESULT_BITS", unit.result_bits as usize),
    ];
    let in_f16 = (types.c, types.d) == (Type::F16, Type::F16);
    let others = [
        ("SUM", sum.to_owned()),
        ("KEPT_BITS", unit.kept_bits.to_string()),
        ("FLOOR", if in_f16 { unit.floors.1 } else { unit.floors.0 }.to_string()),
        ("WIDE", if in_f16 { "F16" } else { "F32" }.into()),
        ("SPARSE", selector.is_some().to_string()),
        ("SATURATE", form.saturate.to_string()),
        ("XOR", form.xor.to_string()),
    ];
    let types = [("A", types.a), ("B", types.b), ("C", types.c), ("D", types.d)];
    let constants = numbers.map(|(name, n)| (name, format!("{n}u"))).into_iter().chain(others);
    let constants = constants.chain(types.map(|(name, ty)| (name, ty.name().to_uppercase())));
    let source = constants.map(|(name, value)| format!("const {name} = {value};\n")).collect::<String>() + SOURCE;

    let blank = probe.blank_results(operands);
    let tiles = operands.len() / probe.inputs;
    let results = adapter.run(source, bytemuck::cast_slice(operands), bytemuck::cast_slice(&blank), tiles)?;
    Ok(Execution::Results(bytemuck::pod_collect_to_vec(&results)))
}
