//! The arguments of a call, each as the type that the function wants.

use super::element::Element;
use super::operators::truth;
use super::value::Traits;
use super::{Engine, Function, Kind, Settings, constants};
use crate::atom::{CopyAtom, CopyOp, OperandMajor};
use crate::error::{Result, refuse};
use crate::explain::warn_if;
use crate::tiled::MmaTables;
use crate::{Coord, IntTuple, Layout, Operand, Side, SwizzledLayout, Tensor, TiledCopy, TiledMma, Tiler};

pub(super) struct Arguments<'a> {
    pub(super) function: &'a Function,
    /// The name by which the function was called.
    pub(super) name: &'a str,
    /// The letter that the called name has in the place of `{A,B,C}` or the like, or a space if it has none.
    pub(super) letter: char,
    pub(super) values: &'a [Kind],
    /// How many of the last values were template arguments.
    pub(super) templates: usize,
    pub(super) settings: Settings,
}

impl<'a> Arguments<'a> {
    pub(super) fn get<T>(&self, i: usize, expected: &str, convert: impl FnOnce(&'a Kind) -> Option<T>) -> Result<T> {
        let value = self.values.get(i).unwrap_or(&Kind::Keep);
        let Some(converted) = convert(value) else {
            let parameter = self.function.parameters.split(", ").take(i + 1).last().unwrap_or_default();
            let parameter = parameter.trim_matches(['[', ']', '…']);
            let found = value.noun();
            refuse!(Invalid, "argument {} ({parameter}) must be {expected}, but is {found}", i + 1)
        };
        Ok(converted)
    }

    /// Whether an optional argument is given. Python's `None` leaves it out.
    pub(super) fn has(&self, i: usize) -> bool {
        !matches!(self.values.get(i), None | Some(Kind::Keep))
    }

    pub(super) fn optional<T>(&self, i: usize, read: impl FnOnce(&Self, usize) -> Result<T>) -> Result<Option<T>> {
        self.has(i).then(|| read(self, i)).transpose()
    }

    pub(super) fn flag(&self, i: usize) -> Result<bool> {
        self.values.get(i).map_or(Ok(false), truth)
    }

    pub(super) fn major(&self, i: usize) -> Result<OperandMajor> {
        self.get(i, "`Major::K` or `Major::MN`", constants::major)
    }

    pub(super) fn int(&self, i: usize) -> Result<i64> {
        self.get(i, "an integer", Kind::int)
    }

    pub(super) fn natural<T: TryFrom<i64>>(&self, i: usize) -> Result<T> {
        let n = self.int(i)?;
        let Ok(natural) = n.try_into() else { refuse!(Invalid, "argument {} is out of range: {n}", i + 1) };
        Ok(natural)
    }

    /// The arguments from `first` on, as the numbers of modes. Python has them in a list.
    pub(super) fn path(&self, first: usize) -> Result<Vec<usize>> {
        let mut path = Vec::new();
        for i in first..self.values.len() {
            for n in self.ints(i)?.leaves() {
                let Ok(mode) = n.try_into() else { refuse!(Invalid, "argument {} is out of range: {n}", i + 1) };
                path.push(mode);
            }
        }
        Ok(path)
    }

    /// An optional thread index. Without it, the thread is that of the slice in argument 0.
    pub(super) fn thread(&self, i: usize) -> Result<i64> {
        match self.values[0] {
            _ if self.has(i) => self.int(i),
            Kind::Thread(_, thread) => Ok(thread),
            _ => Ok(0),
        }
    }

    pub(super) fn ints(&self, i: usize) -> Result<IntTuple> {
        self.get(i, "an integer or a tuple of integers", Kind::ints)
    }

    pub(super) fn coord(&self, i: usize) -> Result<Coord> {
        self.get(i, "a coordinate of integers and `_`", Kind::coord)
    }

    pub(super) fn tiler(&self, i: usize) -> Result<Tiler> {
        self.get(i, "a tiler: a layout without a swizzle, an integer, `_` or a tuple of such", Kind::tiler)
    }

    pub(super) fn element(&self, i: usize) -> Result<Element> {
        self.get(i, "a type, such as f16", |value| if let Kind::Type(element) = value { Some(*element) } else { None })
    }

    pub(super) fn bits(&self, i: usize) -> Result<u32> {
        self.element(i).map(|element| element.bits)
    }

    /// A layout or a tensor.
    pub(super) fn view(&self, i: usize) -> Result<Tensor<Engine>> {
        self.get(i, "a layout", Kind::view).map(Tensor::for_algebra)
    }

    /// A layout, a tensor, or the compact layout of a shape.
    pub(super) fn view_or_shape(&self, i: usize) -> Result<Tensor<Engine>> {
        match self.values[i].ints() {
            Some(shape) => Ok(Tensor::new(Engine::None, 0, Layout::column_major(shape)?)),
            None => self.view(i),
        }
    }

    /// Makes a layout from argument 0. Of its engine only a swizzle of bytes is kept.
    pub(super) fn keeping_swizzle(&self, make: impl FnOnce(&SwizzledLayout) -> Result<SwizzledLayout>) -> Result<Kind> {
        let view = self.view(0)?;
        let engine = match view.storage {
            Engine::Swizzling { swizzle, bits, .. } => Engine::Swizzling { swizzle, bits, address: None },
            Engine::Typed(bits) => Engine::Typed(bits),
            _ => Engine::None,
        };
        Ok(Tensor::new(engine, 0, make(&view.layout)?).into())
    }

    pub(super) fn swizzled(&self, i: usize) -> Result<&'a SwizzledLayout> {
        self.get(i, "a layout", Kind::view).map(Tensor::layout)
    }

    pub(super) fn plain(&self, i: usize) -> Result<&'a Layout> {
        self.get(i, "a layout without a swizzle", Kind::plain)
    }

    /// A layout with the shape of argument 0, or of its mode that the further arguments name.
    pub(super) fn domain(&self) -> Result<Layout> {
        let whole = match self.values[0].whole() {
            Kind::Mma(mma, _) => mma.thread_layout().clone(),
            Kind::Copy(copy) => copy.reference_tv().mode(0)?,
            Kind::Int(_) | Kind::Tuple(_) => Layout::column_major(self.get(0, "a shape or a tiler", shape_of)?)?,
            _ => self.swizzled(0)?.inner().clone(),
        };
        whole.descend(self.path(1)?)
    }

    pub(super) fn operand(&self) -> Operand {
        [Operand::A, Operand::B, Operand::C][self.letter as usize - 'A' as usize]
    }

    pub(super) fn side(&self) -> Side {
        if self.letter == 'S' { Side::Source } else { Side::Destination }
    }

    /// Warns if the function is about an operand whose table is faulty.
    fn warn_of_faulty_table(&self, traits: Traits) {
        let fault = traits.fault.filter(|fault| matches!(self.letter, 'A'..='C') && fault.operand == self.operand());
        warn_if(|| fault.map(|fault| fault.warning.into()));
    }

    /// An atom, or that of a tiled MMA.
    pub(super) fn mma_atom(&self, i: usize) -> Result<(&'a MmaTables, Traits)> {
        let atom = |value: &'a Kind| match value.whole() {
            Kind::MmaAtom(atom, traits) => Some((&**atom, *traits)),
            Kind::Mma(mma, traits) => Some((&mma.atom, *traits)),
            _ => None,
        };
        self.get(i, "an MMA atom", atom).inspect(|&(_, traits)| self.warn_of_faulty_table(traits))
    }

    pub(super) fn mma(&self, i: usize) -> Result<&'a TiledMma> {
        let mma =
            |value: &'a Kind| if let Kind::Mma(mma, traits) = value.whole() { Some((&**mma, *traits)) } else { None };
        self.get(i, "a tiled MMA", mma).inspect(|&(_, traits)| self.warn_of_faulty_table(traits)).map(|(mma, _)| mma)
    }

    pub(super) fn copy_op(&self, i: usize) -> Result<CopyOp> {
        self.get(i, "a copy operation", |value| if let Kind::CopyOp(op) = value { Some(*op) } else { None })
    }

    /// A copy operation, or that of an atom or a tiled copy.
    pub(super) fn operation(&self, i: usize) -> Result<CopyOp> {
        self.copy_atom(i).map(|atom| atom.op()).or_else(|_| self.copy_op(i))
    }

    /// An atom, or that of a tiled copy.
    pub(super) fn copy_atom(&self, i: usize) -> Result<CopyAtom> {
        self.get(i, "a Copy_Atom(operation, type)", |value| match value.whole() {
            Kind::CopyAtom(atom) => Some(CopyAtom::clone(atom)),
            Kind::Copy(copy) => Some(copy.atom().clone()),
            _ => None,
        })
    }

    pub(super) fn copy(&self, i: usize) -> Result<&'a TiledCopy> {
        self.get(i, "a tiled copy", |value| if let Kind::Copy(copy) = value.whole() { Some(&**copy) } else { None })
    }
}

/// The extents of a shape or a tiler.
fn shape_of(value: &Kind) -> Option<IntTuple> {
    match value {
        Kind::Tuple(items) => items.iter().map(shape_of).collect(),
        _ => value.int().map(IntTuple::Int).or_else(|| value.plain().map(Layout::shape)),
    }
}
