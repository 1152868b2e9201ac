//! What `cute::print` shows besides tuples and layouts: swizzles, pointers, atoms and tiled operations.

use std::sync::Arc;

use super::engine::in_elements;
use super::parser::{CALL_WORK, Context, Parsed, Parser};
use super::scan::leading_word;
use super::value::Traits;
use super::{Engine, Kind};
use crate::atom::{CopyAtom, CopyOp};
use crate::error::{Error, Result, refuse};
use crate::tiled::MmaTables;
use crate::{IntTuple, Layout, Side, Swizzle, SwizzledLayout, Tensor, TiledCopy, TiledMma};

impl Parser<'_, '_> {
    /// Parses the rest of a printed pointer, iterator, atom or tiled operation, if `name` starts one.
    pub(super) fn printed(&mut self, start: usize, name: &str) -> Parsed<Option<Kind>> {
        let next = self.peek();
        let value = match name {
            _ if name.starts_with("M_") && next.starts_with('|') => self.mixed_bits(start, &name[2..])?,
            _ if (name.ends_with("ptr") || name == "tmem_") && starts_width(next) => {
                let pointer = self.pointer(name)?;
                self.tensor(pointer, 0.into())?
            }
            "counting_iter" if next.starts_with('(') => {
                self.expect("(")?;
                let origin = self.integer()?;
                self.expect(")")?;
                self.tensor(Engine::Counting, origin.into())?
            }
            "ArithTuple" => {
                let origin = self.list("(", ")").and_then(|items| self.tuple(start, items))?;
                let Some(origin) = origin.ints() else { return self.invalid(start, "expected a coordinate") };
                self.tensor(Engine::Counting, origin)?
            }
            "MMA_Atom" if next.starts_with("ThrID") => Kind::MmaAtom(Arc::new(self.mma_atom()?), Traits::default()),
            "Copy_Atom" if next.starts_with("ThrID") => Kind::CopyAtom(Arc::new(self.copy_atom()?)),
            "TiledMMA" if next.starts_with("ThrLayoutVMNK") => self.tiled_mma(start)?,
            "TiledCopy" if next.starts_with("Tiler_MN") => self.tiled_copy(start)?,
            // A thread's slice stands for the whole, since partitions take the thread as an argument.
            "ThrMMA" if next.starts_with("Thr") => {
                self.field("Thr VMNK", Kind::ints).and_then(|_| self.expression())?
            }
            "ThrCopy" if next.starts_with("Thr") => self.field("ThrIdx", Kind::ints).and_then(|_| self.expression())?,
            _ => return Ok(None),
        };
        Ok(Some(value))
    }

    fn expression_as<T>(&mut self, what: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Parsed<T> {
        let start = self.start();
        let value =
            self.with(Context { brackets_group: false, spans_lines: false, ..self.context }, Self::expression)?;
        self.spanned(
            start,
            convert(&value).ok_or_else(|| Error::Invalid(format!("expected {what}, found {}", value.noun()))),
        )
    }

    /// Parses CuTe's `MixedBits`, such as `M_0|(64&448)=64`: the static bits, the dynamic bits with their mask, and the
    /// whole value.
    fn mixed_bits(&mut self, start: usize, static_bits: &str) -> Parsed {
        let mut numbers = [0; 3];
        for (number, before) in numbers.iter_mut().zip(["|(", "&", ")="]) {
            self.expect(before)?;
            *number = self.integer()?;
        }
        let [bits, dynamic_bits, offset] = numbers;
        let adds_up = static_bits.parse::<i64>().is_ok_and(|static_bits| static_bits | (bits & dynamic_bits) == offset);
        let parsed = adds_up.then_some(Kind::Offset { value: offset, dynamic_bits });
        self.spanned(start, parsed.ok_or_else(|| Error::Syntax(format!("these bits do not make {offset}"))))
    }

    /// Parses `[16b](0x7f00)`. The address may also be `(nil)` or `unset`, and in tensor memory is `0x0020.0004`.
    fn pointer(&mut self, name: &str) -> Parsed<Engine> {
        self.expect("[")?;
        let Some(bits) = u32::try_from(self.integer()?).ok().filter(|&bits| bits > 0) else {
            return self.expected("a width");
        };
        self.expect("b](")?;
        if name == "tmem_" {
            let halves =
                self.take_while(|c| c.is_ascii_alphanumeric() || c == '.').trim_start_matches("0x").split_once('.');
            let half = |digits| u16::from_str_radix(digits, 16).ok().map(u32::from);
            let Some(address) = halves.and_then(|(lane, column)| Some(half(lane)? << 16 | half(column)?)) else {
                return self.expected("a lane and a column");
            };
            return self.expect(")").map(|()| Engine::TensorMemory { bits, address });
        }
        let address = if self.eat("unset") || self.eat("(nil)") {
            Ok(0)
        } else {
            u64::from_str_radix(self.take_while(|c| c.is_ascii_alphanumeric()).trim_start_matches("0x"), 16)
        };
        let Ok(address) = address else { return self.expected("an address") };
        self.expect(")").map(|()| Engine::Pointer { name: name.into(), bits, address })
    }

    fn tensor(&mut self, storage: Engine, origin: IntTuple) -> Parsed {
        self.expect("o")?;
        let layout = self.expression_as("a layout", |value| Some(value.view()?.layout.clone()))?;
        Ok(Tensor { storage, origin, layout }.into())
    }

    /// Parses what follows a swizzle: `o offset o layout`, `o layout`, a pointer with its layout, or nothing.
    pub(super) fn after_swizzle(&mut self, start: usize, swizzle: Swizzle) -> Parsed {
        let is_composed = self.peek().strip_prefix('o').is_some_and(|rest| leading_word(rest).is_empty());
        if !(is_composed && self.eat("o") || !self.is_at_line_end() && self.eat("_")) {
            return Ok(Kind::Swizzle(swizzle));
        }
        let (offset, dynamic_bits) = match self.expression()? {
            Kind::Int(offset) => (offset, 0),
            Kind::Offset { value, dynamic_bits } => (value, dynamic_bits),
            value => {
                let swizzled = self.swizzled(swizzle, &value);
                return self.spanned(start, swizzled);
            }
        };
        self.expect("o")?;
        let layout = self.expression_as("a layout without a swizzle", |value| value.plain().cloned())?;
        let mut swizzled = SwizzledLayout::new(swizzle, offset, layout);
        swizzled.outer.dynamic_bits = dynamic_bits;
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
        let in_elements = in_elements(swizzle, bits)?;
        if in_elements != swizzle {
            self.warn(format!(
                "{swizzle} of a pointer acts on bytes, so it is taken as {in_elements} of {bits}-bit elements"
            ));
        }
        let within = address % swizzle.period() as u64;
        let offset = (u128::from(within) * 8 / u128::from(bits)) as i64;
        let storage = match address {
            0 => Engine::Typed(bits),
            _ => Engine::Pointer { name: name.clone(), bits, address: address - within },
        };
        Ok(Tensor::new(storage, 0, SwizzledLayout::new(in_elements, offset, layout.clone())).into())
    }

    fn field<T>(&mut self, label: &str, convert: impl FnOnce(&Kind) -> Option<T>) -> Parsed<T> {
        self.expect(&format!("{label}:"))?;
        self.expression_as(&format!("the {label}"), convert)
    }

    fn layout_field(&mut self, label: &str) -> Parsed<Layout> {
        self.field(label, |value| value.plain().cloned())
    }

    fn mma_atom(&mut self) -> Parsed<MmaTables> {
        let threads = self.layout_field("ThrID")?;
        let shape = self.field("Shape_MNK", |value| extents(value)?.try_into().ok())?;
        let mut table = |label| self.field(label, |value| value.plain().filter(|table| table.rank() == 2).cloned());
        Ok(MmaTables { threads, shape, tables: [table("LayoutA_TV")?, table("LayoutB_TV")?, table("LayoutC_TV")?] })
    }

    fn tiled_mma(&mut self, start: usize) -> Parsed {
        let vmnk = self.layout_field("ThrLayoutVMNK")?;
        let permutations = self.field("PermutationMNK", Kind::tiler)?;
        self.expect("MMA_Atom")?;
        let atom = self.mma_atom()?;
        self.spanned(
            start,
            TiledMma::from_parts(atom, vmnk, &permutations).map(|mma| Kind::Mma(Arc::new(mma), Traits::default())),
        )
    }

    /// CuTe does not print the instruction, so it is identified by its layouts. A `cp.async` looks like a plain copy,
    /// and an access to tensor memory with `_16b` like one without.
    fn copy_atom(&mut self) -> Parsed<CopyAtom> {
        let start = self.start();
        self.charge(start, 16 * CALL_WORK)?;
        self.layout_field("ThrID")?;
        let source = self.layout_field("ValLayoutSrc")?;
        let destination = self.layout_field("ValLayoutDst")?;
        let reference = self.layout_field("ValLayoutRef")?;
        let bits = self.field("ValueType", |value| u32::try_from(value.int()?).ok())?;
        self.expect("b")?;
        let whole = u32::try_from(source.size()).ok().and_then(|size| size.checked_mul(bits));
        let plain =
            whole.map(|bits| CopyOp::Universal { bits }).into_iter().chain([CopyOp::AutoVectorizing { bits: 128 }]);
        let of_pair = whole.map(|bits| CopyOp::Tensor { name: "SM100_TMA_2SM_LOAD", bits: bits / 2 });
        let ops = CopyOp::matrix_ops().chain(plain).chain(of_pair).chain(CopyOp::blackwell_ops());
        let mut atoms = ops.filter_map(|op| CopyAtom::new(op, bits).ok());
        let layouts = [&source, &destination, &reference];
        let found =
            atoms.find(|atom| [atom.layout(Side::Source), atom.layout(Side::Destination), atom.reference()] == layouts);
        let unknown = || {
            Error::Invalid("these are not the layouts of ldmatrix, stmatrix, tcgen05 or a copy by one thread".into())
        };
        self.spanned(start, found.ok_or_else(unknown))
    }

    fn tiled_copy(&mut self, start: usize) -> Parsed {
        let tile = self.field("Tiler_MN", Kind::tiler)?;
        let tv = self.layout_field("TiledLayout_TV")?;
        self.expect("Copy_Atom")?;
        let atom = self.copy_atom()?;
        self.spanned(start, TiledCopy::with_tiler(atom, tv, tile).map(Kind::from))
    }
}

/// Whether the text starts as `[16b]` does.
fn starts_width(text: &str) -> bool {
    text.strip_prefix('[')
        .is_some_and(|rest| rest.trim_start_matches(|c: char| !c.is_alphabetic() && c != ']').starts_with("b]"))
}

/// A flat tuple of positive integers.
pub(super) fn extents(value: &Kind) -> Option<Vec<i64>> {
    let Kind::Tuple(items) = value else { return None };
    items.iter().map(|item| item.int().filter(|&extent| extent > 0)).collect()
}
