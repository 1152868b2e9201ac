//! Copies between global memory, shared memory and registers.

use lanescope_layout::atom::{CopyAtom, CopyOp};
use lanescope_layout::{Layout, Side};
use lanescope_sim::Type;

use super::code::{Code, Guard, RegisterClass};
use super::registers::{Byte, bytes_of, vector, whole_registers};
use super::tensor::{Position, StateSpace};
use super::{Int, Kernel, Tensor, shared_base};
use crate::{Result, refuse};

/// The widest access of one thread, and a row of `ldmatrix`.
const VECTOR_BYTES: i64 = 16;

/// One thread's elements in memory.
struct MemoryElements<'a> {
    tensor: &'a Tensor,
    positions: Vec<Position>,
}

impl<'a> MemoryElements<'a> {
    /// The elements of `tensor`, or `None` if it is in registers.
    fn of(tensor: &'a Tensor) -> Result<Option<Self>> {
        match tensor.storage.space {
            StateSpace::Registers(_) => Ok(None),
            StateSpace::None => refuse!("a tensor of coordinates has no elements to copy"),
            _ => Ok(Some(Self { tensor, positions: tensor.positions()? })),
        }
    }

    fn space(&self) -> &'static str {
        if matches!(self.tensor.storage.space, StateSpace::Global(_)) { "global" } else { "shared" }
    }

    /// Numbers that are all negative exactly where the element is within the bounds of the storage.
    fn storage_bounds(&self, index: usize) -> Vec<Int> {
        let axes = self.positions[index].coordinates.iter().zip(self.tensor.storage.layout.inner().extents());
        axes.flat_map(|(coordinate, extent)| [coordinate - extent, coordinate * -1 - 1]).collect()
    }

    /// Numbers that are all negative exactly where the element is within the tile that was partitioned.
    fn tile_bounds(&self, index: usize) -> Vec<Int> {
        self.tensor.tile_ends.iter().map(|(axis, end)| &self.positions[index].coordinates[*axis] - end).collect()
    }

    /// Why the elements cannot be accessed in runs of `count`.
    fn why_not_vectorizable(&self, count: usize) -> Option<&'static str> {
        let width = count as i64;
        let reason_at = |first: usize| {
            let start = &self.positions[first].offset;
            let run = self.positions.get(first..first + count);
            let follows = |(position, i): (&Position, i64)| (&position.offset - start).as_constant() == Some(i);
            if !run.is_some_and(|run| run.iter().zip(0..).all(follows)) {
                return Some("do not lie together");
            }
            if !start.is_multiple_of(width) {
                return Some("are not aligned");
            }
            let [low, high] =
                [first, first + count - 1].map(|index| [self.storage_bounds(index), self.tile_bounds(index)].concat());
            let is_on_one_side = |(low, high): (&Int, &Int)| {
                low == high || low.range().1.max(high.range().1) < 0 || low.is_multiple_of(width)
            };
            (!low.iter().zip(&high).all(is_on_one_side)).then_some("can lie on both sides of its edge")
        };
        (0..self.positions.len()).step_by(count).find_map(reason_at)
    }

    fn require_vectors(&self, count: usize, what: &str) -> Result<()> {
        let Some(reason) = self.why_not_vectorizable(count) else { return Ok(()) };
        let name = self.tensor.name();
        let layout = &self.tensor.storage.layout;
        refuse!("the {count} elements of `{name}` that make {what} {reason} in its layout {layout}")
    }

    fn address(&self, code: &mut Code, index: usize) -> Result<String> {
        let offset = &self.positions[index].offset * self.tensor.bytes();
        let (base, constant) = match &self.tensor.storage.space {
            StateSpace::Global(parameter) => {
                let generic =
                    code.pure(RegisterClass::Pointer, "ld.param.u64", [format!("[{parameter}]").as_str().into()]);
                let base = code.pure(RegisterClass::Pointer, "cvta.to.global.u64", [generic]);
                let indexed = code.terms(&offset)?;
                let indexed = indexed
                    .map(|bytes| code.pure(RegisterClass::Pointer, "mad.wide.s32", [bytes, 1.into(), base.clone()]));
                (indexed.unwrap_or(base), offset.constant)
            }
            space => {
                let start = if let StateSpace::Shared(start) = space { *start } else { 0 };
                let address = shared_base() + start + offset;
                (code.terms(&address)?.unwrap_or(0.into()), address.constant)
            }
        };
        Ok(if constant == 0 { format!("[{base}]") } else { format!("[{base}+{constant}]") })
    }
}

impl Code {
    fn all_negative(&mut self, numbers: impl IntoIterator<Item = Int>) -> Result<Guard> {
        let mut all = Guard::Always;
        for number in numbers {
            let is_negative = self.is_negative(&number)?;
            all = self.both(all, is_negative);
        }
        Ok(all)
    }
}

/// The modifiers and the register operand of an `ld` or `st`.
fn access(bytes: usize, registers: &[String]) -> (String, String) {
    match bytes {
        ..4 => (format!("u{}", 8 * bytes), registers[0].clone()),
        4 => ("b32".into(), registers[0].clone()),
        _ => (format!("v{}.b32", bytes / 4), vector(registers)),
    }
}

impl Kernel {
    /// Copies each element of `from` to the same index of `to`, with the widest loads and stores that the layouts allow.
    ///
    /// Beyond the edge of a tensor in memory, zeros are read and nothing is written.
    #[track_caller]
    pub fn copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin_copy(from, to)?;
        self.widest_copy(from, to, VECTOR_BYTES)
    }

    /// [`copy`](Self::copy) with one instruction, such as `cp.async` or `ldmatrix`. It is refused unless the layouts
    /// prove that each access is contiguous and aligned.
    #[track_caller]
    pub fn copy_with(&mut self, atom: &CopyAtom, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin_copy(from, to)?;
        if atom.element_bits() != from.ty().bits() {
            refuse!("the copy atom has {} bits to an element, but `{}` has not", atom.element_bits(), from.name());
        }
        let count = |side| atom.layout(side).extents()[1] as usize;
        let source = count(Side::Source);
        let destination = count(Side::Destination);
        match (atom.op(), MemoryElements::of(from)?, MemoryElements::of(to)?) {
            (CopyOp::AutoVectorizing { bits }, ..) => self.widest_copy(from, to, i64::from(bits / 8)),
            (CopyOp::Universal { bits: 8 | 16 | 32 | 64 | 128 }, from_memory, to_memory) => {
                for memory in [from_memory, to_memory].iter().flatten() {
                    memory.require_vectors(source, "one access")?;
                }
                self.plain_copy(from, to, source)
            }
            (CopyOp::Async { bypasses_l1, .. }, Some(from), Some(to))
                if (from.space(), to.space()) == ("global", "shared") =>
            {
                from.require_vectors(source, "one cp.async")?;
                to.require_vectors(source, "one cp.async")?;
                self.async_copy(&from, &to, source, if bypasses_l1 { "cg" } else { "ca" })
            }
            (CopyOp::LoadMatrix { .. }, Some(rows), None) if rows.space() == "shared" => {
                rows.require_vectors(source, "a row of ldmatrix")?;
                self.matrix_copy(atom.op(), &rows, to)
            }
            (CopyOp::StoreMatrix { .. }, None, Some(rows)) if rows.space() == "shared" => {
                rows.require_vectors(destination, "a row of stmatrix")?;
                self.matrix_copy(atom.op(), &rows, from)
            }
            (op, ..) => refuse!("{op} cannot copy from `{}` to `{}`", from.name(), to.name()),
        }
    }

    /// Loads the only element of a view of `S32`s, as an index from 0 to `max`. Any other number gives `max`.
    #[track_caller]
    pub fn load_index(&mut self, from: &Tensor, max: i64) -> Result<Int> {
        self.begin([from])?;
        if from.ty() != Type::S32 || from.extents().iter().any(|&extent| extent != 1) {
            refuse!("an index is loaded from one element of s32, which this view of `{}` is not", from.name());
        }
        if !(0..=i32::MAX.into()).contains(&max) {
            refuse!("an index goes from 0 to at most {}, and not to {max}", i32::MAX);
        }
        let loaded = self.registers("index", Type::S32, &Layout::column_major(1)?)?;
        self.copy(from, &loaded)?;
        let word = self.code.gather(&loaded.register_bytes()?, None);
        Ok(self.variable("min.u32", &format!("{word}, {max}"), max))
    }

    /// Emits an `ldmatrix` at the first element of each row. Like CuTe, it does not check that the other elements
    /// follow it.
    #[track_caller]
    pub(crate) fn load_matrices_unchecked(&mut self, atom: &CopyAtom, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin_copy(from, to)?;
        self.matrix_copy(atom.op(), &MemoryElements { tensor: from, positions: from.positions()? }, to)
    }

    #[track_caller]
    fn begin_copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin([from, to])?;
        let source = from.name();
        let destination = to.name();
        if from.ty() != to.ty() {
            let [from, to] = [from, to].map(|tensor| tensor.ty().name());
            refuse!("`{source}` holds {from} and `{destination}` {to}, but only `assign` converts");
        }
        if matches!(from.storage.space, StateSpace::Registers(_)) && from.storage.space == to.storage.space {
            refuse!("the registers `{source}` cannot be copied onto themselves");
        }
        self.code.comment(format!("{destination} = {source}"));
        Ok(())
    }

    fn widest_copy(&mut self, from: &Tensor, to: &Tensor, most_bytes: i64) -> Result<()> {
        let memories: Vec<_> = [MemoryElements::of(from)?, MemoryElements::of(to)?].into_iter().flatten().collect();
        let counts = [16, 8, 4, 2].into_iter().filter(|&n| n as i64 * from.bytes() <= most_bytes.min(VECTOR_BYTES));
        let mut counts =
            counts.filter(|&count| memories.iter().all(|memory| memory.why_not_vectorizable(count).is_none()));
        self.plain_copy(from, to, counts.next().unwrap_or(1))
    }

    /// All loads come before all stores, so that they can be in flight together.
    fn plain_copy(&mut self, from: &Tensor, to: &Tensor, count: usize) -> Result<()> {
        let size = require_same_size(from, to)?;
        let code = &mut self.code;
        let width = from.bytes() as usize;
        let source = MemoryElements::of(from)?;
        let destination = MemoryElements::of(to)?;
        let registers = if destination.is_none() { to.register_bytes()? } else { Vec::new() };
        let mut bytes: Vec<Byte> = if source.is_none() { from.register_bytes()? } else { Vec::new() };
        for (source, first) in source.iter().flat_map(|source| (0..size).step_by(count).map(move |i| (source, i))) {
            let guard = code.all_negative([source.storage_bounds(first), source.tile_bounds(first)].concat())?;
            let into = registers.get(first * width..(first + count) * width).and_then(whole_registers);
            let fresh = || (0..count * width).step_by(4).map(|_| code.temporary(RegisterClass::Word)).collect();
            let into: Vec<String> = into.unwrap_or_else(fresh);
            if guard != Guard::Always {
                for word in &into {
                    code.emit(format!("mov.b32 {word}, 0"));
                }
            }
            if let Some(guard) = guard.prefix() {
                let (modifiers, data) = access(count * width, &into);
                let address = source.address(code, first)?;
                code.emit(format!("{guard}ld.{}.{modifiers} {data}, {address}", source.space()));
            }
            bytes.extend(into.iter().flat_map(|word| bytes_of(word, count * width)));
        }
        let Some(destination) = destination else {
            code.scatter(&bytes, &registers);
            return Ok(());
        };
        for (first, bytes) in (0..size).step_by(count).zip(bytes.chunks(count * width)) {
            let tiles = source.iter().chain([&destination]).flat_map(|memory| memory.tile_bounds(first));
            if let Some(guard) = code.all_negative(tiles.chain(destination.storage_bounds(first)))?.prefix() {
                let (modifiers, data) = access(bytes.len(), &code.gather_words(bytes));
                let address = destination.address(code, first)?;
                code.emit(format!("{guard}st.{}.{modifiers} {address}, {data}", destination.space()));
            }
        }
        Ok(())
    }

    fn async_copy(&mut self, from: &MemoryElements, to: &MemoryElements, count: usize, cache: &str) -> Result<()> {
        let code = &mut self.code;
        let bytes = count as i64 * from.tensor.bytes();
        for first in (0..require_same_size(from.tensor, to.tensor)?).step_by(count) {
            let guard =
                code.all_negative([to.tile_bounds(first), to.storage_bounds(first), from.tile_bounds(first)].concat())?;
            let Some(guard) = guard.prefix() else { continue };
            let source_size = match code.all_negative(from.storage_bounds(first))? {
                Guard::Always => String::new(),
                Guard::Never => ", 0".into(),
                Guard::When(inside) => {
                    format!(", {}", code.pure(RegisterClass::Word, "selp.u32", [bytes.into(), 0.into(), inside]))
                }
            };
            let to = to.address(code, first)?;
            let from = from.address(code, first)?;
            code.emit(format!("{guard}cp.async.{cache}.shared.global {to}, {from}, {bytes}{source_size}"));
        }
        Ok(())
    }

    fn matrix_copy(&mut self, op: CopyOp, rows: &MemoryElements, registers: &Tensor) -> Result<()> {
        let (CopyOp::LoadMatrix { matrices, transposed } | CopyOp::StoreMatrix { matrices, transposed }) = op else {
            refuse!("{op} moves no matrices")
        };
        let name = rows.tensor.name();
        let bytes = registers.register_bytes()?;
        let row = (VECTOR_BYTES / registers.bytes()) as usize;
        if rows.positions.len() * 4 * matrices != bytes.len() * row {
            refuse!("the parts of `{name}` and `{}` differ in size", registers.name());
        }
        let modifiers = format!("sync.aligned.m8n8.x{matrices}{}.shared.b16", if transposed { ".trans" } else { "" });
        for (first, bytes) in (0..).step_by(row).zip(bytes.chunks(4 * matrices)) {
            let code = &mut self.code;
            if code.all_negative([rows.storage_bounds(first), rows.tile_bounds(first)].concat())? != Guard::Always {
                refuse!("{op} would reach beyond the edge of `{name}`");
            }
            let address = rows.address(code, first)?;
            if matches!(op, CopyOp::StoreMatrix { .. }) {
                let words = vector(&code.gather_words(bytes));
                code.emit(format!("stmatrix.{modifiers} {address}, {words}"));
                self.target = 90;
                continue;
            }
            let fresh = || (0..matrices).map(|_| code.temporary(RegisterClass::Word)).collect();
            let words = whole_registers(bytes).unwrap_or_else(fresh);
            code.emit(format!("ldmatrix.{modifiers} {}, {address}", vector(&words)));
            code.scatter(&words.iter().flat_map(|word| bytes_of(word, 4)).collect::<Vec<_>>(), bytes);
        }
        Ok(())
    }
}

fn require_same_size(from: &Tensor, to: &Tensor) -> Result<usize> {
    let [source, destination] = [from, to].map(|tensor| tensor.extents().iter().product::<i64>());
    if source != destination {
        refuse!("{source} elements of `{}` cannot be copied to {destination} of `{}`", from.name(), to.name());
    }
    Ok(source as usize)
}
