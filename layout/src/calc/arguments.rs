//! The arguments of a call, each as the type that the function wants.

use super::value::FaultyTable;
use super::{Engine, Function, Kind};
use crate::atom::CopyAtom;
use crate::error::{Result, refuse};
use crate::explain::warn_if;
use crate::tiled::MmaTables;
use crate::{Coord, IntTuple, Layout, Operand, Side, SwizzledLayout, Tensor, TiledCopy, TiledMma, Tiler};

pub(super) struct Arguments<'a> {
    pub(super) function: &'a Function,
    /// The letter that the called name has in the place of `{A,B,C}` or the like, or a space if it has none.
    pub(super) letter: char,
    pub(super) values: &'a [Kind],
}

impl<'a> Arguments<'a> {
    pub(super) fn get<T>(&self, i: usize, expected: &str, convert: impl FnOnce(&'a Kind) -> Option<T>) -> Result<T> {
        let Some(converted) = convert(&self.values[i]) else {
            let parameter = self.function.parameters.split(", ").take(i + 1).last().unwrap_or_default();
            let parameter = parameter.trim_matches(['[', ']', '…']);
            let found = self.values[i].noun();
            refuse!(Invalid, "argument {} ({parameter}) must be {expected}, but is {found}", i + 1)
        };
        Ok(converted)
    }

    pub(super) fn has(&self, i: usize) -> bool {
        i < self.values.len()
    }

    pub(super) fn int(&self, i: usize) -> Result<i64> {
        self.get(i, "an integer", Kind::int)
    }

    pub(super) fn natural<T: TryFrom<i64>>(&self, i: usize) -> Result<T> {
        let n = self.int(i)?;
        let Ok(natural) = n.try_into() else { refuse!(Invalid, "argument {} is out of range: {n}", i + 1) };
        Ok(natural)
    }

    /// The arguments from `first` on, as the numbers of modes.
    pub(super) fn path(&self, first: usize) -> Result<Vec<usize>> {
        (first..self.values.len()).map(|i| self.natural(i)).collect()
    }

    /// An optional thread index.
    pub(super) fn thread(&self, i: usize) -> Result<i64> {
        if self.has(i) { self.int(i) } else { Ok(0) }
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

    pub(super) fn bits(&self, i: usize) -> Result<u32> {
        self.get(i, "a type, such as f16", |value| if let Kind::Type(bits) = value { Some(*bits) } else { None })
    }

    /// A layout or a tensor. The mark of a thread-value layout is dropped, since a layout that is derived from it need
    /// not be one.
    pub(super) fn view(&self, i: usize) -> Result<Tensor<Engine>> {
        let view = self.get(i, "a layout", Kind::view)?;
        Ok(match view.storage {
            Engine::None | Engine::ThreadValue(_) => Tensor::new(Engine::None, 0, view.layout.clone()),
            _ => view.clone(),
        })
    }

    pub(super) fn swizzled(&self, i: usize) -> Result<&'a SwizzledLayout> {
        self.get(i, "a layout", Kind::view).map(Tensor::layout)
    }

    pub(super) fn plain(&self, i: usize) -> Result<&'a Layout> {
        self.get(i, "a layout without a swizzle", Kind::plain)
    }

    /// A layout with the shape of argument 0, or of its mode that the further arguments name.
    pub(super) fn domain(&self) -> Result<Layout> {
        let whole = match &self.values[0] {
            Kind::Mma(mma, _) => mma.thread_layout().clone(),
            Kind::Copy(copy) => copy.reference_tv().mode(0)?,
            Kind::Int(_) | Kind::Tuple(_) => Layout::column_major(self.ints(0)?)?,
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
    fn warn_of_faulty_table(&self, fault: Option<FaultyTable>) {
        let applies = |fault: &FaultyTable| self.letter != ' ' && fault.operand == self.operand();
        warn_if(|| fault.filter(applies).map(|fault| fault.warning.into()));
    }

    pub(super) fn mma_atom(&self, i: usize) -> Result<(&'a MmaTables, Option<FaultyTable>)> {
        let atom =
            |value: &'a Kind| if let Kind::MmaAtom(atom, fault) = value { Some((&**atom, *fault)) } else { None };
        self.get(i, "an MMA atom", atom).inspect(|&(_, fault)| self.warn_of_faulty_table(fault))
    }

    pub(super) fn mma(&self, i: usize) -> Result<&'a TiledMma> {
        let mma = |value: &'a Kind| if let Kind::Mma(mma, fault) = value { Some((&**mma, *fault)) } else { None };
        self.get(i, "a tiled MMA", mma).inspect(|&(_, fault)| self.warn_of_faulty_table(fault)).map(|(mma, _)| mma)
    }

    pub(super) fn copy_atom(&self, i: usize) -> Result<CopyAtom> {
        let atom = |value: &Kind| if let Kind::CopyAtom(atom) = value { Some(CopyAtom::clone(atom)) } else { None };
        self.get(i, "a Copy_Atom(operation, type)", atom)
    }

    pub(super) fn copy(&self, i: usize) -> Result<&'a TiledCopy> {
        self.get(i, "a tiled copy", |value| if let Kind::Copy(copy) = value { Some(&**copy) } else { None })
    }
}
