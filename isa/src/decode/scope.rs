//! What names mean inside a function's nested braces.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::ir::{Label, Reg};
use crate::types::{Space, Type};

/// Where a variable lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VariableLocation {
    pub(crate) space: Space,
    /// The address in its space. A local one counts from the start of the function's frame.
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) element_bytes: u32,
    pub(crate) kind: VariableKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VariableKind {
    Sized,
    /// An `.extern .shared` array, which is as long as the launch says.
    Dynamic,
    Parameter,
}

/// A register, or a vector of them, in consecutive rows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Register {
    pub(super) first: Reg,
    pub(super) ty: Type,
    pub(super) vector: u32,
}

#[derive(Clone, Debug)]
pub(super) enum Symbol {
    Register(Register),
    Variable(VariableLocation),
    Label(Label),
    Targets(Rc<[Label]>),
}

impl Register {
    pub(super) fn rows(self) -> u32 {
        self.ty.rows() as u32 * self.vector
    }

    /// The register that comes `index` places later.
    pub(super) fn nth(self, index: u32) -> Self {
        Self { first: Reg(self.first.0 + index * self.rows()), ..self }
    }
}

#[derive(Default)]
pub(super) struct LexicalScope<'a> {
    pub(super) names: FxHashMap<&'a str, Symbol>,
    /// For each declaration like `%r<8>`, the first register and the count.
    pub(super) numbered: FxHashMap<&'a str, (Register, u32)>,
    /// The size of the frame when the scope opened.
    pub(super) frame_start: u64,
}

impl LexicalScope<'_> {
    pub(super) fn find(&self, name: &str) -> Option<Symbol> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).take(10).count();
        let numbered = (name.len() - digits..name.len()).find_map(|split| {
            let &(first, count) = self.numbered.get(&name[..split])?;
            let index = name[split..].parse().ok()?;
            (index < count).then(|| Symbol::Register(first.nth(index)))
        });
        numbered.or_else(|| self.names.get(name).cloned())
    }
}
