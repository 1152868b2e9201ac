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

pub(super) fn branch(decoder: &mut Decoder) -> Result<()> {
    decoder.ignore_flags(&["uni"]);
    let indexed = decoder.opcode == "brx";
    if indexed {
        decoder.require_flag("idx")?;
        decoder.push_input(U32)?;
    }
    let Operand::Name(name, None) = decoder.operand()? else { return decoder.missing("a label") };
    match decoder.function.find(name) {
        Some(Symbol::Label(label)) if !indexed => decoder.finish(Action::Branch(vec![label])),
        Some(Symbol::Targets(labels)) if indexed && !labels.is_empty() => {
            decoder.context.branch_targets += labels.len();
            let limit = decoder.function.body.limits.items();
            if decoder.context.branch_targets > limit {
                let message = format!("all `brx.idx` of a kernel and its functions may have {limit} targets together");
                return Err(Problem::new(decoder.statement.line, message).with_help(RAISE_PTX_BYTES));
            }
            decoder.finish(Action::Branch(labels.to_vec()))
        }
        _ => decoder.problem(format!(
            "`{name}` is no {} of this function",
            if indexed { "`.branchtargets` list" } else { "label" }
        )),
    }
}

pub(super) fn ret(decoder: &mut Decoder) -> Result<()> {
    decoder.ignore_flags(&["uni"]);
    decoder.finish(Action::Branch(vec![decoder.function.end]))
}

impl<'decoder, 'a> Decoder<'decoder, 'a> {
    fn operand_list(&mut self) -> Result<&'decoder [Operand<'a>]> {
        let Some(Operand::List(items)) = self.peek() else { return Ok(&[]) };
        self.operand().map(|_| &items[..])
    }

    /// The place of an argument or a result in the frame. A register or a constant gets a new place, and its type is
    /// returned too.
    fn frame_span(&mut self, operand: &Operand<'a>) -> Result<(Span, Option<Type>)> {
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

pub(super) fn call(decoder: &mut Decoder) -> Result<()> {
    decoder.ignore_flags(&["uni"]);
    let results = decoder.operand_list()?;
    let target = decoder.operand()?;
    let arguments = decoder.operand_list()?;
    let module = decoder.context.image.module();
    let callee = match target {
        _ if decoder.register(target).is_some() => decoder.operand().map(|_prototype| Callee::Function)?,
        Operand::Name(name, None) => match (module.function_index.get(*name).map(|&i| &module.functions[i]), *name) {
            (None, _) => return decoder.problem(format!("the function `{name}` is not declared")),
            (Some(function), _) if function.is_entry => {
                return decoder.problem(format!("`{name}` is a kernel, and cannot be called"));
            }
            (Some(function), _)
                if (function.results.len(), function.parameters.len()) != (results.len(), arguments.len()) =>
            {
                return decoder.problem(format!("this call does not match the parameters and results of `{name}`"));
            }
            (Some(function), _) if function.is_defined() => Callee::Function,
            (_, "vprintf") if arguments.len() == 2 => Callee::Print,
            (_, "__assertfail") if arguments.len() >= 4 => Callee::AssertionFailed,
            _ => {
                let help = "of the device runtime, only `printf` and `assert` are provided; compile without `-rdc`";
                return Err(Problem::new(decoder.statement.line, format!("`{name}` is not defined in this PTX"))
                    .with_help(help));
            }
        },
        _ => return decoder.missing("a function"),
    };

    let mut call = Call { callee, arguments: Vec::new(), results: Vec::new() };
    for argument in arguments {
        let (span, ty) = decoder.frame_span(argument)?;
        if let Some(ty) = ty {
            decoder.transfer(argument, ty, span, false)?;
        }
        call.arguments.push(span);
    }
    let places = results.iter().map(|result| decoder.frame_span(result)).collect::<Result<Vec<_>>>()?;
    call.results = places.iter().map(|place| place.0).collect();
    decoder.inputs = decoder.read(target, U64)?;
    decoder.op(Op::Call(Box::new(call)))?;
    for (result, (span, ty)) in results.iter().zip(places) {
        if let Some(ty) = ty {
            decoder.transfer(result, ty, span, true)?;
        }
    }
    Ok(())
}

/// `alloca`, `stacksave` and `stackrestore`.
pub(super) fn stack(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.ty(&[U32, U64])?;
    match decoder.opcode {
        "stacksave" => decoder.signature(ty, &[])?.op(Op::Special(Special::Stack)),
        "stackrestore" => decoder.push_input(ty).and_then(|()| decoder.op(Op::RestoreStack)),
        _ => {
            decoder.signature(ty, &[ty])?.inputs.resize(2, Input::ZERO);
            let align = if decoder.has_operand() { decoder.immediate(0..=1 << 23)? as u32 } else { 0 };
            decoder.op(Op::Allocate(align.next_power_of_two().max(8)))
        }
    }
}
