//! The decoding of operands into register rows and immediates.

use std::ops::RangeInclusive;

use super::Decoder;
use super::scope::{Register, Symbol, VariableKind, VariableLocation};
use crate::error::Result;
use crate::image::function_address;
use crate::ir::{Action, Input, Reg, Rows};
use crate::op::{Address, Roots};
use crate::scalar::Scalar;
use crate::scalar::convert::Convert;
use crate::scalar::integer::Integer;
use crate::syntax::Operand;
use crate::types::{Space, Type};

const COMPONENTS: [[&str; 2]; 4] = [["x", "r"], ["y", "g"], ["z", "b"], ["w", "a"]];

impl<'decoder, 'a> Decoder<'decoder, 'a> {
    pub(super) fn has_operand(&self) -> bool {
        self.operands_left() > 0
    }

    pub(crate) fn operands_left(&self) -> usize {
        self.statement.operands.as_ref().map_or(1, |operands| operands.len() - self.operands_taken)
    }

    pub(super) fn peek(&self) -> Option<&'decoder Operand<'a>> {
        self.statement.operands.as_ref().ok()?.get(self.operands_taken)
    }

    /// Takes the next operand.
    pub(crate) fn operand(&mut self) -> Result<&'decoder Operand<'a>> {
        self.statement.operands.as_ref().map_err(Clone::clone)?;
        let Some(operand) = self.peek() else { return self.missing("more operands") };
        self.operands_taken += 1;
        Ok(operand)
    }

    pub(crate) fn input(&mut self, ty: Type) -> Result<Rows<Input>> {
        let operand = self.operand()?;
        self.read(operand, ty)
    }

    pub(crate) fn output(&mut self, ty: Type) -> Result<Rows<Reg>> {
        let operand = self.operand()?;
        self.write(operand, ty)
    }

    /// Takes an output and inputs of these types, for the instruction that is emitted next.
    pub(crate) fn signature(&mut self, output: Type, inputs: &[Type]) -> Result<&mut Self> {
        self.outputs = self.output(output)?;
        for &ty in inputs {
            self.push_input(ty)?;
        }
        Ok(self)
    }

    pub(crate) fn push_input(&mut self, ty: Type) -> Result<()> {
        let rows = self.input(ty)?;
        self.inputs.extend(rows);
        Ok(())
    }

    pub(crate) fn immediate(&mut self, range: RangeInclusive<i64>) -> Result<i64> {
        match self.operand()? {
            Operand::Constant(constant) if constant.integer().is_some_and(|n| range.contains(&n)) => {
                Ok(constant.integer().unwrap_or_default())
            }
            _ => self.problem(format!("`{}` needs a constant from {} to {}", self.name(), range.start(), range.end())),
        }
    }

    /// The elements of `{a, b}`, or of a vector register.
    pub(crate) fn as_vector(&self, operand: &Operand<'a>) -> Option<Vec<Operand<'a>>> {
        match operand {
            Operand::Vector(elements) => Some(elements.clone()),
            Operand::Name(name, None) => {
                let is_special = matches!(*name, "%tid" | "%ntid" | "%ctaid" | "%nctaid");
                let length = if is_special {
                    4
                } else {
                    self.register(operand).filter(|register| register.vector > 1)?.vector as usize
                };
                Some(COMPONENTS[..length].iter().map(|names| Operand::Name(name, Some(names[0]))).collect())
            }
            _ => None,
        }
    }

    /// The `count` elements of a vector. One element may come without braces.
    pub(crate) fn elements(&self, operand: &Operand<'a>, count: usize) -> Result<Vec<Operand<'a>>> {
        let elements = self.as_vector(operand).unwrap_or_else(|| vec![operand.clone()]);
        if elements.len() != count {
            return self.problem(format!("`{}` needs a vector of {count}, not of {}", self.name(), elements.len()));
        }
        Ok(elements)
    }

    /// Takes a vector as inputs of the instruction that is emitted next.
    pub(super) fn push_inputs(&mut self, count: usize, ty: Type) -> Result<()> {
        let operand = self.operand()?;
        for element in self.elements(operand, count)? {
            let rows = self.read_low(&element, ty)?;
            self.inputs.extend(rows);
        }
        Ok(())
    }

    /// Takes a vector as outputs of the instruction that is emitted next.
    pub(super) fn push_outputs(&mut self, count: usize, ty: Type) -> Result<()> {
        let operand = self.operand()?;
        for element in self.elements(operand, count)? {
            let rows = self.write_extended(&element, ty)?;
            self.outputs.extend(rows);
        }
        Ok(())
    }

    pub(super) fn register(&self, operand: &Operand) -> Option<Register> {
        let Operand::Name(name, component) = operand else { return None };
        let Symbol::Register(register) = self.function.find(name)? else { return None };
        let Some(component) = component else { return Some(register) };
        let index = COMPONENTS.iter().position(|names| names.contains(component))? as u32;
        (register.vector > index.max(1)).then(|| Register { vector: 1, ..register }.nth(index))
    }

    /// The rows of a register that holds a `ty`. If `wider` is true, the register may hold it in its low bits.
    fn rows(&self, operand: &Operand, register: Register, ty: Type, wider: bool) -> Result<Rows<Reg>> {
        let bits = register.ty.bits();
        if register.vector == 1 && (bits == ty.bits() || wider && bits > ty.bits() && ty != Type::Pred) {
            return Ok((0..register.rows()).map(|row| Reg(register.first.0 + row)).collect());
        }
        let name = if let Operand::Name(name, _) = operand { name } else { "" };
        self.problem(format!("`{name}` is no `.{}` register, which `{}` needs there", ty.name(), self.name()))
    }

    pub(crate) fn read(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Rows<Input>> {
        self.read_as(operand, ty, false)
    }

    /// Reads an operand as `st` and `cvt` do: the register may be wider than the type.
    pub(crate) fn read_low(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Rows<Input>> {
        self.read_as(operand, ty, true)
    }

    fn read_as(&mut self, operand: &Operand<'a>, ty: Type, wider: bool) -> Result<Rows<Input>> {
        if let Some(register) = self.register(operand) {
            return Ok(self.rows(operand, register, ty, wider)?.into_iter().take(ty.rows()).map(Input::from).collect());
        }
        let pair = match *operand {
            Operand::Constant(constant) => match constant.bits(ty) {
                Some(bits) => return Ok(Input::rows_of(bits, ty.rows())),
                None => return self.problem(format!("this constant is no `.{}`", ty.name())),
            },
            Operand::Not(ref predicate) if ty == Type::Pred => {
                let predicate = self.read(predicate, ty)?[0];
                [self.negated(predicate).into(), Input::ZERO]
            }
            Operand::Name(name, component) if name.starts_with('%') && self.function.find(name).is_none() => {
                self.special(name, component, ty)?
            }
            Operand::Name(name, None) if ty != Type::Pred => self.address_of(name, 0)?.1,
            Operand::Offset(name, offset) if ty != Type::Pred => self.address_of(name, offset)?.1,
            Operand::Element(name, index) if ty != Type::Pred => {
                let offset = index.wrapping_mul(self.variable(name)?.element_bytes.into());
                self.address_of(name, offset)?.1
            }
            _ => return self.problem(format!("`{}` needs a `.{}` register or constant there", self.name(), ty.name())),
        };
        Ok(pair.into_iter().chain([Input::ZERO; 2]).take(ty.rows()).collect())
    }

    pub(crate) fn write(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Rows<Reg>> {
        match (self.register(operand), operand) {
            (Some(register), _) => self.rows(operand, register, ty, false),
            (None, Operand::Name("_", None)) => Ok((0..ty.rows()).map(|_| self.function.body.new_register()).collect()),
            (None, Operand::Name(name, _)) => self.problem(format!("`{name}` is no declared register")),
            _ => self.problem(format!("`{}` needs a register to write", self.name())),
        }
    }

    /// Writes an operand as `ld` and `cvt` do: a register that is wider than the type gets the value extended.
    pub(crate) fn write_extended(&mut self, operand: &Operand<'a>, ty: Type) -> Result<Rows<Reg>> {
        let Some(register) =
            self.register(operand).filter(|register| (ty.bits() + 1..=64).contains(&register.ty.bits()))
        else {
            return self.write(operand, ty);
        };
        let rows = self.rows(operand, register, ty, true)?;
        let narrow = self.function.body.new_register();
        let extend = self.instruction(Action::Scalar(Scalar::Convert(Convert::Extend(ty))), &rows, &[narrow.into()]);
        self.epilogue.push(extend);
        Ok([narrow][..].into())
    }

    pub(super) fn variable(&self, name: &str) -> Result<VariableLocation> {
        match self.function.find(name) {
            Some(Symbol::Variable(place)) => Ok(place),
            Some(_) => self.problem(format!("`{name}` is no variable")),
            None => self
                .context
                .image
                .place(name, self.context.shared)
                .or_else(|why| self.problem(format!("`{name}` {why}"))),
        }
    }

    /// The space of a variable and its address there, or the address of a function.
    fn address_of(&mut self, name: &str, offset: i64) -> Result<(Space, [Input; 2])> {
        let constant = |address: u64| [address as u32, (address >> 32) as u32].map(Input::Immediate);
        if let Some(&index) =
            self.context.image.module().function_index.get(name).filter(|_| self.function.find(name).is_none())
        {
            return Ok((Space::Generic, constant(function_address(index))));
        }
        let place = self.variable(name)?;
        self.named = self.root_of(name, place);
        let mut rows = constant(place.address.wrapping_add_signed(offset));
        let base = match place.space {
            Space::Local => Some(self.function.frame_pointer),
            Space::Shared if self.context.gpu.has_tensor_memory() => Some(self.own_shared_base()),
            _ => None,
        };
        if let Some(base) = base {
            rows[0] = self.word(Scalar::Integer(Integer::Add, Type::U32), &[base, rows[0]]);
        }
        Ok((place.space, rows))
    }

    /// Takes `[base + offset]` as the next two inputs. A variable's own space takes the place of the generic one.
    pub(super) fn address(&mut self, space: Space) -> Result<Address> {
        let operand = self.operand()?;
        self.address_from(operand, space)
    }

    pub(super) fn address_from(&mut self, operand: &Operand<'a>, space: Space) -> Result<Address> {
        let (base, offset) = match *operand {
            Operand::Address(base, offset) => (base, offset),
            Operand::Element(name, index) => {
                (Some(name), index.wrapping_mul(self.variable(name)?.element_bytes.into()))
            }
            _ => return self.missing("an address in brackets"),
        };
        // The parameters of device functions lie in their frames.
        let mut space = if space == Space::Param && !self.function.is_kernel { Space::Local } else { space };
        let mut rows = [Input::ZERO; 2];
        let mut variables = Roots::default();
        if let Some(name) = base {
            let operand = Operand::Name(name, None);
            if let Some(register) = self.register(&operand) {
                let base = self.rows(&operand, register, Type::B16, true)?;
                for (row, reg) in rows.iter_mut().zip(base) {
                    *row = reg.into();
                }
            } else {
                let declared_space;
                (declared_space, rows) = self.address_of(name, 0)?;
                if ![Space::Generic, declared_space].contains(&space)
                    && (space, declared_space) != (Space::Param, Space::Local)
                {
                    return self.problem(format!("`{name}` is not in the {} space", space.name()));
                }
                space = declared_space;
                variables = std::mem::take(&mut self.named);
                if let Ok(place) = self.variable(name)
                    && (place.space, place.kind) == (Space::Local, VariableKind::Parameter)
                {
                    self.frame_offset = Some(place.address.wrapping_add_signed(offset) as u32);
                }
            }
        }
        let high = if matches!(space, Space::Generic | Space::Global) { rows[1] } else { Input::ZERO };
        self.inputs.extend([rows[0], high]);
        Ok(Address { variables, ..Address::new(space, offset) })
    }
}
