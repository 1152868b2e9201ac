//! Branches, calls and the stack.

use super::Decoder;
use super::scope::Symbol;
use crate::error::{Problem, Result};
use crate::ir::{Action, Input};
use crate::limits::RAISE_PTX_BYTES;
use crate::op::{Call, Callee, Op, Special};
use crate::program::Span;
use crate::syntax::{Constant, Operand};
use crate::types::Space;
use crate::types::Type::{self, *};

pub(super) fn branch(d: &mut Decoder) -> Result<()> {
    d.allow(&["uni"]);
    let indexed = d.opcode == "brx";
    if indexed {
        d.demand("idx")?;
        d.push_input(U32)?;
    }
    let Operand::Name(name, None) = d.operand()? else { return d.missing("a label") };
    match d.function.find(name) {
        Some(Symbol::Label(label)) if !indexed => d.finish(Action::Branch(vec![label])),
        Some(Symbol::Targets(labels)) if indexed && !labels.is_empty() => {
            d.context.branch_targets += labels.len();
            let most = d.function.body.limits.items();
            if d.context.branch_targets > most {
                let message = format!("all `brx.idx` of a kernel and its functions may have {most} targets together");
                return Err(Problem::new(d.statement.line, message).with_help(RAISE_PTX_BYTES));
            }
            d.finish(Action::Branch(labels.to_vec()))
        }
        _ => d.problem(format!(
            "`{name}` is no {} of this function",
            if indexed { "`.branchtargets` list" } else { "label" }
        )),
    }
}

pub(super) fn ret(d: &mut Decoder) -> Result<()> {
    d.allow(&["uni"]);
    d.finish(Action::Branch(vec![d.function.end]))
}

impl<'d, 'a> Decoder<'d, 'a> {
    fn list(&mut self) -> Result<&'d [Operand<'a>]> {
        let Some(Operand::List(items)) = self.peek() else { return Ok(&[]) };
        self.operand().map(|_| &items[..])
    }

    /// Where an argument or a result lies in the frame. A register or a constant is given a place, and its type.
    fn in_frame(&mut self, operand: &Operand<'a>) -> Result<(Span, Option<Type>)> {
        let ty = match (self.register(operand), operand) {
            (Some(register), _) => register.ty,
            (_, Operand::Constant(Constant::Single(_))) => F32,
            (_, Operand::Constant(_)) => B64,
            (_, Operand::Name(name, None)) => match self.variable(name)? {
                place if place.space == Space::Local => {
                    return Ok((Span { offset: place.address as u32, bytes: place.bytes as u32 }, None));
                }
                _ => return self.problem(format!("`{name}` cannot be passed to a function")),
            },
            _ => return self.missing("registers, constants or parameters as arguments"),
        };
        Ok((self.function.reserve(ty.bytes().into(), ty.bytes(), self.statement.line)?, Some(ty)))
    }
}

pub(super) fn call(d: &mut Decoder) -> Result<()> {
    d.allow(&["uni"]);
    let (results, target, arguments) = (d.list()?, d.operand()?, d.list()?);
    let module = d.context.image.module();
    let callee = match target {
        _ if d.register(target).is_some() => d.operand().map(|_prototype| Callee::Function)?,
        Operand::Name(name, None) => match (module.function_index.get(*name).map(|&i| &module.functions[i]), *name) {
            (None, _) => return d.problem(format!("the function `{name}` is not declared")),
            (Some(function), _) if function.is_entry => {
                return d.problem(format!("`{name}` is a kernel, and cannot be called"));
            }
            (Some(function), _)
                if (function.results.len(), function.parameters.len()) != (results.len(), arguments.len()) =>
            {
                return d.problem(format!("this call does not match the parameters and results of `{name}`"));
            }
            (Some(function), _) if function.is_defined() => Callee::Function,
            (_, "vprintf") if arguments.len() == 2 => Callee::Print,
            (_, "__assertfail") if arguments.len() >= 4 => Callee::AssertionFailed,
            _ => {
                let help = "of the device runtime, only `printf` and `assert` are provided; compile without `-rdc`";
                return Err(
                    Problem::new(d.statement.line, format!("`{name}` is not defined in this PTX")).with_help(help)
                );
            }
        },
        _ => return d.missing("a function"),
    };

    let mut call = Call { callee, arguments: Vec::new(), results: Vec::new() };
    for argument in arguments {
        let (span, ty) = d.in_frame(argument)?;
        ty.map_or(Ok(()), |ty| d.transfer(argument, ty, span, false))?;
        call.arguments.push(span);
    }
    let places = results.iter().map(|result| d.in_frame(result)).collect::<Result<Vec<_>>>()?;
    call.results = places.iter().map(|place| place.0).collect();
    d.inputs = d.read(target, U64)?;
    d.op(Op::Call(Box::new(call)))?;
    results
        .iter()
        .zip(places)
        .try_for_each(|(result, (span, ty))| ty.map_or(Ok(()), |ty| d.transfer(result, ty, span, true)))
}

/// `alloca`, `stacksave` and `stackrestore`.
pub(super) fn stack(d: &mut Decoder) -> Result<()> {
    let ty = d.ty(&[U32, U64])?;
    match d.opcode {
        "stacksave" => d.signature(ty, &[])?.op(Op::Special(Special::Stack)),
        "stackrestore" => d.push_input(ty).and_then(|()| d.op(Op::RestoreStack)),
        _ => {
            d.signature(ty, &[ty])?.inputs.resize(2, Input::ZERO);
            let align = if d.has_operand() { d.immediate(0..=1 << 23)? as u32 } else { 0 };
            d.op(Op::Allocate(align.next_power_of_two().max(8)))
        }
    }
}
