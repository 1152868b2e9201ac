//! What `cute::print` shows besides tuples and layouts: swizzles, pointers, atoms and tiled operations.

use std::sync::Arc;

use super::reader::{Read, Reader};
use super::{Engine, Kind};
use crate::atom::{CopyAtom, CopyOp};
use crate::error::{Error, Result, refuse};

use crate::tiled::MmaTables;
use crate::{IntTuple, Layout, Side, Swizzle, SwizzledLayout, Tensor, TiledCopy, TiledMma};

impl Reader<'_> {
    /// Reads on after `name`, if that starts one of these.
    pub(super) fn printed(&mut self, start: usize, name: &str) -> Read<Option<Kind>> {
        let next = self.peek();
        let value = match name {
            _ if name.starts_with("M_") && next.starts_with('|') => self.mixed_bits(start, &name[2..])?,
            _ if name.ends_with("ptr") && next.starts_with('[') => {
                let pointer = self.pointer(name)?;
                self.tensor(pointer, 0.into())?
            }
            "counting_iter" => {
                let origin = self.expect("(").and_then(|()| self.integer())?;
                self.expect(")")?;
                self.tensor(Engine::Counting, origin.into())?
            }
            "ArithTuple" => {
                let origin = self.typed("a coordinate", Kind::ints)?;
                self.tensor(Engine::Counting, origin)?
            }
            "MMA_Atom" if next.starts_with("ThrID") => Kind::MmaAtom(Arc::new(self.mma_atom()?), None),
            "Copy_Atom" if next.starts_with("ThrID") => Kind::CopyAtom(Arc::new(self.copy_atom()?)),
            "TiledMMA" if next.starts_with("ThrLayoutVMNK") => self.tiled_mma(start)?,
            "TiledCopy" if next.starts_with("Tiler_MN") => self.tiled_copy(start)?,
            // A thread's slice stands for the whole, since partitions take the thread as an argument.
            "ThrMMA" => self.field("Thr VMNK", Kind::ints).and_then(|_| self.expression())?,
            "ThrCopy" => self.field("ThrIdx", Kind::ints).and_then(|_| self.expression())?,
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn typed<T>(&mut self, what: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Read<T> {
        let start = self.start();
        let value = self.expression()?;
        self.since(
            start,
            convert(&value).ok_or_else(|| Error::Invalid(format!("expected {what}, found {}", value.noun()))),
        )
    }

    /// `M_0|(64&448)=64`: the known bits, then the run-time bits with their mask, then the whole.
    fn mixed_bits(&mut self, start: usize, known: &str) -> Read {
        let mut numbers = [0; 3];
        for (number, before) in numbers.iter_mut().zip(["|(", "&", ")="]) {
            *number = self.expect(before).and_then(|()| self.integer())?;
        }
        let [bits, run_time, offset] = numbers;
        let adds_up = known.parse::<i64>().is_ok_and(|known| known | (bits & run_time) == offset);
        let front = adds_up.then_some(Kind::Offset { value: offset, run_time });
        self.since(start, front.ok_or_else(|| Error::Syntax(format!("these bits do not make {offset}"))))
    }

    /// `[16b](0x7f00)`, or with `(nil)` or `unset` for the address.
    fn pointer(&mut self, name: &str) -> Read<Engine> {
        self.expect("[")?;
        let Some(bits) = u32::try_from(self.integer()?).ok().filter(|&bits| bits > 0) else {
            return self.expected("a width");
        };
        self.expect("b](")?;
        let address = match self.eat("unset") || self.eat("(nil)") {
            true => Ok(0),
            false => u64::from_str_radix(self.take_while(|c| c.is_ascii_alphanumeric()).trim_start_matches("0x"), 16),
        };
        let Ok(address) = address else { return self.expected("an address") };
        self.expect(")").map(|()| Engine::Pointer { name: name.into(), bits, address })
    }

    fn tensor(&mut self, storage: Engine, origin: IntTuple) -> Read {
        self.expect("o")?;
        let layout = self.typed("a layout", |value| Some(value.view()?.layout.clone()))?;
        Ok(Tensor { storage, origin, layout }.into())
    }

    /// `o offset o layout`, `o layout`, or a swizzled pointer. A swizzle alone stays what it is.
    pub(super) fn after_swizzle(&mut self, start: usize, swizzle: Swizzle) -> Read {
        if !self.eat("o") && !self.eat("_") {
            return Ok(Kind::Swizzle(swizzle));
        }
        let (offset, run_time) = match self.expression()? {
            Kind::Int(offset) => (offset, 0),
            Kind::Offset { value, run_time } => (value, run_time),
            value => {
                let swizzled = self.swizzled(swizzle, &value);
                return self.since(start, swizzled);
            }
        };
        self.expect("o")?;
        let layout = self.typed("a layout without a swizzle", |value| value.plain().cloned())?;
        let mut swizzled = SwizzledLayout::new(swizzle, offset, layout);
        swizzled.front.run_time = run_time;
        Ok(swizzled.into())
    }

    /// A swizzle of a pointer acts on byte addresses. The same function is a narrower swizzle of elements.
    fn swizzled(&mut self, swizzle: Swizzle, value: &Kind) -> Result<Kind> {
        let (Some(view), Some(layout)) = (value.view(), value.plain()) else {
            refuse!(Invalid, "expected an offset or a layout after {swizzle}, found {}", value.noun())
        };
        let Engine::Pointer { ref name, bits, address } = view.storage else {
            return Ok(SwizzledLayout::new(swizzle, 0, layout.clone()).into());
        };
        let base = (swizzle.base() + 3).checked_sub(bits.ilog2()).filter(|_| bits.is_power_of_two());
        let Some(base) = base else { refuse!(Indivisible, "{swizzle} of bytes would split elements of {bits} bits") };
        let in_elements = Swizzle::new(swizzle.bits(), base, swizzle.shift())?;
        if in_elements != swizzle {
            self.warn(format!(
                "{swizzle} of a pointer acts on bytes, so it is taken as {in_elements} of {bits}-bit elements"
            ));
        }
        let within = address % swizzle.period() as u64;
        let offset = (u128::from(within) * 8 / u128::from(bits)) as i64;
        let storage = match address {
            0 => Engine::None,
            _ => Engine::Pointer { name: name.clone(), bits, address: address - within },
        };
        Ok(Tensor::new(storage, 0, SwizzledLayout::new(in_elements, offset, layout.clone())).into())
    }

    fn field<T>(&mut self, label: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Read<T> {
        self.expect(&format!("{label}:"))?;
        self.typed(&format!("the {label}"), convert)
    }

    fn layout_field(&mut self, label: &str) -> Read<Layout> {
        self.field(label, |value| value.plain().cloned())
    }

    fn mma_atom(&mut self) -> Read<MmaTables> {
        let threads = self.layout_field("ThrID")?;
        let shape = self.field("Shape_MNK", |value| extents(value)?.try_into().ok())?;
        let mut table = |label| self.field(label, |value| value.plain().filter(|table| table.rank() == 2).cloned());
        Ok(MmaTables { threads, shape, tables: [table("LayoutA_TV")?, table("LayoutB_TV")?, table("LayoutC_TV")?] })
    }

    fn tiled_mma(&mut self, start: usize) -> Read {
        let (vmnk, permutations) = (self.layout_field("ThrLayoutVMNK")?, self.field("PermutationMNK", Kind::tiler)?);
        let atom = self.expect("MMA_Atom").and_then(|()| self.mma_atom())?;
        self.since(start, TiledMma::from_parts(atom, vmnk, &permutations).map(|mma| Kind::Mma(Arc::new(mma), None)))
    }

    /// The print does not name the instruction, so it is told by its layouts. A `cp.async` looks like a plain copy.
    fn copy_atom(&mut self) -> Read<CopyAtom> {
        let start = self.start();
        self.layout_field("ThrID")?;
        let (source, destination) = (self.layout_field("ValLayoutSrc")?, self.layout_field("ValLayoutDst")?);
        let reference = self.layout_field("ValLayoutRef")?;
        let bits = self.field("ValueType", |value| u32::try_from(value.int()?).ok())?;
        self.expect("b")?;
        let whole = u32::try_from(source.size()).ok().and_then(|size| size.checked_mul(bits));
        let plain =
            whole.map(|bits| CopyOp::Universal { bits }).into_iter().chain([CopyOp::AutoVectorizing { bits: 128 }]);
        let mut atoms = CopyOp::matrix_ops().chain(plain).filter_map(|op| CopyAtom::new(op, bits).ok());
        let layouts = [&source, &destination, &reference];
        let found =
            atoms.find(|atom| [atom.layout(Side::Source), atom.layout(Side::Destination), atom.reference()] == layouts);
        let unknown =
            || Error::Invalid("these are not the layouts of ldmatrix, stmatrix or a copy by one thread".into());
        self.since(start, found.ok_or_else(unknown))
    }

    fn tiled_copy(&mut self, start: usize) -> Read {
        let (tile, tv) = (self.field("Tiler_MN", extents)?, self.layout_field("TiledLayout_TV")?);
        let atom = self.expect("Copy_Atom").and_then(|()| self.copy_atom())?;
        self.since(start, TiledCopy::from_tv(atom, tv, tile).map(Kind::from))
    }
}

/// A flat tuple of positive integers.
pub(super) fn extents(value: &Kind) -> Option<Vec<i64>> {
    let Kind::Tuple(items) = value else { return None };
    items.iter().map(|item| item.int().filter(|&extent| extent > 0)).collect()
}
