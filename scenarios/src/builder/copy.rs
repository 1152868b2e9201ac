//! Copies between global memory, shared memory and registers.

use lanescope_layout::Side;
use lanescope_layout::atom::{CopyAtom, CopyOp};

use super::code::{Class, Code, Guard};
use super::int::Form;
use super::registers::{Byte, bytes_of, vector, whole_registers};
use super::tensor::{Home, Place};
use super::{Int, Kernel, MAX_SHARED_BYTES, Tensor};
use crate::{Result, refuse};

/// The widest access of one thread, and a row of `ldmatrix`.
const VECTOR_BYTES: i64 = 16;

/// One thread's elements in memory.
struct Memory<'a> {
    tensor: &'a Tensor,
    places: Vec<Place>,
}

impl<'a> Memory<'a> {
    /// `None` for registers.
    fn of(tensor: &'a Tensor) -> Result<Option<Self>> {
        match tensor.storage.home {
            Home::Registers(_) => Ok(None),
            Home::Nowhere => refuse!("a tensor of coordinates has no elements to copy"),
            _ => Ok(Some(Self { tensor, places: tensor.places()? })),
        }
    }

    fn space(&self) -> &'static str {
        if matches!(self.tensor.storage.home, Home::Global(_)) { "global" } else { "shared" }
    }

    /// Numbers that are negative where the element is within the storage.
    fn edges(&self, index: usize) -> Vec<Int> {
        let axes = self.places[index].coordinates.iter().zip(self.tensor.storage.layout.inner().extents());
        axes.flat_map(|(coordinate, extent)| [coordinate - extent, coordinate * -1 - 1]).collect()
    }

    /// The same for the tile that was partitioned.
    fn ends(&self, index: usize) -> Vec<Int> {
        self.tensor.ends.iter().map(|(axis, end)| &self.places[index].coordinates[*axis] - end).collect()
    }

    /// Why the elements cannot be accessed in runs of `count`.
    fn obstacle(&self, count: usize) -> Option<&'static str> {
        let width = count as i64;
        let obstacle = |first: usize| {
            let (start, run) = (&self.places[first].offset, self.places.get(first..first + count));
            let follows = |(place, i): (&Place, i64)| (&place.offset - start).as_constant() == Some(i);
            if !run.is_some_and(|run| run.iter().zip(0..).all(follows)) {
                return Some("do not lie together");
            }
            if !start.is_multiple_of(width) {
                return Some("are not aligned");
            }
            let [low, high] = [first, first + count - 1].map(|index| [self.edges(index), self.ends(index)].concat());
            let is_whole = |(low, high): (&Int, &Int)| {
                low == high || low.range().1.max(high.range().1) < 0 || low.is_multiple_of(width)
            };
            (!low.iter().zip(&high).all(is_whole)).then_some("can lie on both sides of its edge")
        };
        (0..self.places.len()).step_by(count).find_map(obstacle)
    }

    fn require_runs(&self, count: usize, what: &str) -> Result<()> {
        let Some(obstacle) = self.obstacle(count) else { return Ok(()) };
        let (name, layout) = (self.tensor.name(), &self.tensor.storage.layout);
        refuse!("the {count} elements of `{name}` that make {what} {obstacle} in its layout {layout}")
    }

    fn address(&self, code: &mut Code, index: usize) -> Result<String> {
        let offset = &self.places[index].offset * self.tensor.bytes();
        let (base, constant) = match &self.tensor.storage.home {
            Home::Global(parameter) => {
                let generic = code.pure(Class::Pointer, "ld.param.u64", [format!("[{parameter}]").as_str().into()]);
                let base = code.pure(Class::Pointer, "cvta.to.global.u64", [generic]);
                let moved = code.terms(&offset)?;
                let moved =
                    moved.map(|bytes| code.pure(Class::Pointer, "mad.wide.s32", [bytes, 1.into(), base.clone()]));
                (moved.unwrap_or(base), offset.constant)
            }
            home => {
                let start = if let Home::Shared(start) = home { *start } else { 0 };
                let address = Int::term(Form::Given("smem"), MAX_SHARED_BYTES) + start + offset;
                (code.terms(&address)?.unwrap_or(0.into()), address.constant)
            }
        };
        Ok(if constant == 0 { format!("[{base}]") } else { format!("[{base}+{constant}]") })
    }
}

impl Code {
    fn all_negative(&mut self, numbers: impl IntoIterator<Item = Int>) -> Result<Guard> {
        numbers
            .into_iter()
            .try_fold(Guard::Always, |all, number| self.is_negative(&number).map(|it| self.both(all, it)))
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
        let (source, destination) = (count(Side::Source), count(Side::Destination));
        match (atom.op(), Memory::of(from)?, Memory::of(to)?) {
            (CopyOp::AutoVectorizing { bits }, ..) => self.widest_copy(from, to, i64::from(bits / 8)),
            (CopyOp::Universal { bits: 8 | 16 | 32 | 64 | 128 }, from_memory, to_memory) => {
                from_memory.iter().chain(&to_memory).try_for_each(|it| it.require_runs(source, "one access"))?;
                self.plain_copy(from, to, source)
            }
            (CopyOp::Async { bypasses_l1, .. }, Some(from), Some(to))
                if (from.space(), to.space()) == ("global", "shared") =>
            {
                [&from, &to].into_iter().try_for_each(|memory| memory.require_runs(source, "one cp.async"))?;
                self.async_copy(&from, &to, source, if bypasses_l1 { "cg" } else { "ca" })
            }
            (CopyOp::LoadMatrix { .. }, Some(rows), None) if rows.space() == "shared" => {
                rows.require_runs(source, "a row of ldmatrix")?;
                self.matrix_copy(atom.op(), &rows, to)
            }
            (CopyOp::StoreMatrix { .. }, None, Some(rows)) if rows.space() == "shared" => {
                rows.require_runs(destination, "a row of stmatrix")?;
                self.matrix_copy(atom.op(), &rows, from)
            }
            (op, ..) => refuse!("{op} cannot copy from `{}` to `{}`", from.name(), to.name()),
        }
    }

    /// An `ldmatrix` at the first element of each row, wherever the others are. That is what CuTe does.
    #[track_caller]
    pub(crate) fn load_matrices_unchecked(&mut self, atom: &CopyAtom, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin_copy(from, to)?;
        self.matrix_copy(atom.op(), &Memory { tensor: from, places: from.places()? }, to)
    }

    #[track_caller]
    fn begin_copy(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin([from, to])?;
        let (source, destination) = (from.name(), to.name());
        if from.ty() != to.ty() {
            let [from, to] = [from, to].map(|tensor| tensor.ty().name());
            refuse!("`{source}` holds {from} and `{destination}` {to}, but only `assign` converts");
        }
        if matches!(from.storage.home, Home::Registers(_)) && from.storage.home == to.storage.home {
            refuse!("the registers `{source}` cannot be copied onto themselves");
        }
        self.code.comment(format!("{destination} = {source}"));
        Ok(())
    }

    fn widest_copy(&mut self, from: &Tensor, to: &Tensor, most_bytes: i64) -> Result<()> {
        let memories: Vec<_> = [Memory::of(from)?, Memory::of(to)?].into_iter().flatten().collect();
        let counts = [16, 8, 4, 2].into_iter().filter(|&n| n as i64 * from.bytes() <= most_bytes.min(VECTOR_BYTES));
        let mut counts = counts.filter(|&count| memories.iter().all(|memory| memory.obstacle(count).is_none()));
        self.plain_copy(from, to, counts.next().unwrap_or(1))
    }

    /// All loads come before all stores, so that they can be in flight together.
    fn plain_copy(&mut self, from: &Tensor, to: &Tensor, count: usize) -> Result<()> {
        let size = require_same_size(from, to)?;
        let (code, width) = (&mut self.code, from.bytes() as usize);
        let (source, destination) = (Memory::of(from)?, Memory::of(to)?);
        let registers = if destination.is_none() { to.register_bytes()? } else { Vec::new() };
        let mut bytes: Vec<Byte> = if source.is_none() { from.register_bytes()? } else { Vec::new() };
        for (source, first) in source.iter().flat_map(|source| (0..size).step_by(count).map(move |i| (source, i))) {
            let guard = code.all_negative([source.edges(first), source.ends(first)].concat())?;
            let into = registers.get(first * width..(first + count) * width).and_then(whole_registers);
            let fresh = || (0..count * width).step_by(4).map(|_| code.temporary(Class::Word)).collect();
            let into: Vec<String> = into.unwrap_or_else(fresh);
            into.iter().filter(|_| guard != Guard::Always).for_each(|word| code.emit(format!("mov.b32 {word}, 0")));
            if let Some(guard) = guard.prefix() {
                let ((form, data), address) = (access(count * width, &into), source.address(code, first)?);
                code.emit(format!("{guard}ld.{}.{form} {data}, {address}", source.space()));
            }
            bytes.extend(into.iter().flat_map(|word| bytes_of(word, count * width)));
        }
        let Some(destination) = destination else {
            code.scatter(&bytes, &registers);
            return Ok(());
        };
        for (first, bytes) in (0..size).step_by(count).zip(bytes.chunks(count * width)) {
            let tiles = source.iter().chain([&destination]).flat_map(|memory| memory.ends(first));
            if let Some(guard) = code.all_negative(tiles.chain(destination.edges(first)))?.prefix() {
                let (form, data) = access(bytes.len(), &code.gather_words(bytes));
                let address = destination.address(code, first)?;
                code.emit(format!("{guard}st.{}.{form} {address}, {data}", destination.space()));
            }
        }
        Ok(())
    }

    fn async_copy(&mut self, from: &Memory, to: &Memory, count: usize, cache: &str) -> Result<()> {
        let (code, bytes) = (&mut self.code, count as i64 * from.tensor.bytes());
        for first in (0..require_same_size(from.tensor, to.tensor)?).step_by(count) {
            let guard = code.all_negative([to.ends(first), to.edges(first), from.ends(first)].concat())?;
            let Some(guard) = guard.prefix() else { continue };
            let read = match code.all_negative(from.edges(first))? {
                Guard::Always => String::new(),
                Guard::Never => ", 0".into(),
                Guard::When(inside) => {
                    format!(", {}", code.pure(Class::Word, "selp.u32", [bytes.into(), 0.into(), inside]))
                }
            };
            let (to, from) = (to.address(code, first)?, from.address(code, first)?);
            code.emit(format!("{guard}cp.async.{cache}.shared.global {to}, {from}, {bytes}{read}"));
        }
        Ok(())
    }

    fn matrix_copy(&mut self, op: CopyOp, rows: &Memory, registers: &Tensor) -> Result<()> {
        let (CopyOp::LoadMatrix { matrices, transposed } | CopyOp::StoreMatrix { matrices, transposed }) = op else {
            refuse!("{op} moves no matrices")
        };
        let (name, bytes) = (rows.tensor.name(), registers.register_bytes()?);
        let row = (VECTOR_BYTES / registers.bytes()) as usize;
        if rows.places.len() * 4 * matrices != bytes.len() * row {
            refuse!("the parts of `{name}` and `{}` differ in size", registers.name());
        }
        let form = format!("sync.aligned.m8n8.x{matrices}{}.shared.b16", if transposed { ".trans" } else { "" });
        for (first, bytes) in (0..).step_by(row).zip(bytes.chunks(4 * matrices)) {
            let code = &mut self.code;
            if code.all_negative([rows.edges(first), rows.ends(first)].concat())? != Guard::Always {
                refuse!("{op} would reach beyond the edge of `{name}`");
            }
            let address = rows.address(code, first)?;
            if matches!(op, CopyOp::StoreMatrix { .. }) {
                let words = vector(&code.gather_words(bytes));
                code.emit(format!("stmatrix.{form} {address}, {words}"));
                self.target = 90;
                continue;
            }
            let fresh = || (0..matrices).map(|_| code.temporary(Class::Word)).collect();
            let words = whole_registers(bytes).unwrap_or_else(fresh);
            code.emit(format!("ldmatrix.{form} {}, {address}", vector(&words)));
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
