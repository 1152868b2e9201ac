//! Declarations of registers, variables and parameters, with their initializers.

use super::lexer::{TokenKind, Tokens};
use super::{AddressInitializer, Constant};
use crate::error::{PtxLine, Result};
use crate::types::{Space, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Register,
    Memory(Space),
}

#[derive(Clone, Debug)]
pub(crate) struct VariableDeclaration {
    pub(crate) line: PtxLine,
    pub(crate) name: String,
    pub(crate) storage: Storage,
    /// `None` for a texture, sampler or surface reference.
    pub(crate) ty: Option<Type>,
    /// The 4 of `.v4`, else 1.
    pub(crate) vector: u32,
    /// The 8 of `%r<8>`.
    pub(crate) numbered: Option<u32>,
    pub(crate) is_array: bool,
    pub(crate) is_extern: bool,
    pub(crate) bytes: u64,
    pub(crate) align: u32,
    /// Runs of initial bytes, by offset. The rest starts as zero.
    pub(crate) initial: Vec<(u64, Vec<u8>)>,
    /// Elements that start as an address, by offset.
    pub(crate) addresses: Vec<(u64, AddressInitializer)>,
}

/// The largest size of a variable. No real variable comes near it, and sums of such sizes cannot overflow.
const MAX_BYTES: u64 = 1 << 36;

impl Storage {
    pub(super) fn named(directive: &str) -> Option<Self> {
        Some(match directive {
            ".reg" => Self::Register,
            ".global" => Self::Memory(Space::Global),
            ".shared" => Self::Memory(Space::Shared),
            ".local" => Self::Memory(Space::Local),
            ".const" => Self::Memory(Space::Const),
            ".param" => Self::Memory(Space::Param),
            _ => return None,
        })
    }
}

impl Tokens<'_> {
    /// `.shared .align 4 .b8 a[8], b[8];`
    pub(super) fn declarations(&mut self, is_extern: bool) -> Result<Vec<VariableDeclaration>> {
        let common = VariableDeclaration { is_extern, ..self.attributes()? };
        self.list(";", |tokens| tokens.declarator(common.clone()))
    }

    pub(super) fn parameter(&mut self) -> Result<VariableDeclaration> {
        let attributes = self.attributes()?;
        self.declarator(attributes)
    }

    /// Parses the part of a declaration that comes before the name.
    fn attributes(&mut self) -> Result<VariableDeclaration> {
        let line = self.line;
        let Some(storage) = Storage::named(self.text) else { return self.expected("a state space") };
        self.advance();
        let mut ty = None;
        let mut vector = 1;
        let mut align = 1;
        let mut is_pointer = false;
        while let Some(word) = self.take(TokenKind::Dotted) {
            match word {
                ".align" if is_pointer => _ = self.count()?,
                ".align" => align = self.count()?,
                ".v2" => vector = 2,
                ".v4" => vector = 4,
                ".ptr" => is_pointer = true,
                ".attribute" => self.skip_past(")"),
                ".texref" | ".samplerref" | ".surfref" => ty = Some(None),
                _ if is_pointer && Storage::named(word).is_some() => {}
                _ => match Type::named(&word[1..]).filter(|&ty| ty.bits() >= 8 || ty == Type::Pred) {
                    Some(named) => ty = Some(Some(named)),
                    None => return self.problem(format!("`{word}` is no type or attribute of a variable")),
                },
            }
        }
        let Some(ty) = ty else { return self.expected("a type") };
        if !align.is_power_of_two() {
            return self.problem(format!("the alignment {align} is no power of two"));
        }
        let bytes = ty.map_or(8, Type::bytes) * vector;
        Ok(VariableDeclaration {
            line,
            name: String::new(),
            storage,
            ty,
            vector,
            numbered: None,
            is_array: false,
            is_extern: false,
            bytes: bytes.into(),
            align: align.max(bytes),
            initial: Vec::new(),
            addresses: Vec::new(),
        })
    }

    fn declarator(&mut self, mut variable: VariableDeclaration) -> Result<VariableDeclaration> {
        self.count_item()?;
        variable.name = self.name()?.into();
        if self.eat("<") {
            variable.numbered = Some(self.count()?);
            self.expect(">")?;
        }
        let mut extents = Vec::new();
        while self.eat("[") {
            extents.push(if self.text == "]" { 0 } else { self.integer()? as u64 });
            self.expect("]")?;
            variable.is_array = true;
        }
        if variable.vector > 1 {
            extents.push(variable.vector.into());
        }
        // `sizes` ends up with the size of the whole array, then that of a subarray at each depth, down to one element.
        let mut sizes = vec![u64::from(variable.ty.map_or(8, Type::bytes))];
        for extent in extents.iter().rev() {
            sizes.push(sizes[sizes.len() - 1].saturating_mul(*extent));
        }
        sizes.reverse();
        variable.bytes = sizes[0];
        if sizes.iter().any(|&size| size > MAX_BYTES) {
            return self.problem(format!("`{}` is too large", variable.name));
        }
        if self.eat("=") {
            let end = self.initializer(&mut variable, &sizes, 0)?;
            if extents.first() == Some(&0) && end <= MAX_BYTES {
                variable.bytes = end;
            } else if end > variable.bytes {
                return self.problem(format!("`{}` has more initializers than elements", variable.name));
            }
        }
        Ok(variable)
    }

    /// Reads the value of the part at `offset`, and gives the offset after it.
    fn initializer(&mut self, variable: &mut VariableDeclaration, sizes: &[u64], offset: u64) -> Result<u64> {
        let Some(ty) = variable.ty else { return self.skip_braces().map(|_| offset) };
        if sizes.len() > 1 && self.eat("{") {
            let mut next = offset;
            self.list("}", |tokens| tokens.initializer(variable, &sizes[1..], next).map(|end| next = end))?;
            return Ok(next.max(offset + sizes[0]).min(2 * MAX_BYTES));
        }
        let mut value = if self.kind == TokenKind::Name { Constant::Signed(0) } else { self.constant()? };
        // `0xff00(…)` picks one byte of what it encloses.
        let mask = value.integer().filter(|_| self.eat("("));
        let shift = mask.map_or(0, |mask| mask.trailing_zeros() % 64);
        if self.kind == TokenKind::Name {
            variable.addresses.push((offset, self.symbol(shift)?));
            value = Constant::Signed(0);
        } else if mask.is_some() {
            value = Constant::Signed(self.integer()? >> shift);
        }
        if mask.is_some() {
            self.expect(")")?;
        }
        let Some(bits) = value.bits(ty) else { return self.problem(format!("this value is no `.{}`", ty.name())) };
        let bytes = &u128::from(bits).to_le_bytes()[..ty.bytes() as usize];
        match variable.initial.last_mut() {
            Some((start, run)) if *start + run.len() as u64 == offset => run.extend(bytes),
            _ => variable.initial.push((offset, bytes.to_vec())),
        }
        Ok(offset + bytes.len() as u64)
    }

    /// `name+8` or `generic(name)+8`
    fn symbol(&mut self, shift: u32) -> Result<AddressInitializer> {
        let mut name = self.name()?;
        let generic = name == "generic" && self.eat("(");
        if generic {
            name = self.name()?;
            self.expect(")")?;
        }
        Ok(AddressInitializer { name: name.into(), offset: self.displacement()?, generic, shift })
    }
}
