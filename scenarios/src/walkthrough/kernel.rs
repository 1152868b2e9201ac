//! A kernel of one block, put together from the templates in `ptx/`.
//!
//! It holds no address arithmetic. The algebra computes each thread's offsets, and the kernel reads them from a table.
//! The algebra also chooses the registers. So if a result is right, the layouts were.

use half::f16;
use lanescope_layout::atom::CopyOp;
use lanescope_layout::{Layout, Side, SwizzledLayout, Tensor, TiledCopy, slice};
use lanescope_sim::{Argument, Checks, Device, Gpu, Launch, Options, Report};

use super::writer::{Partitions, points};
use crate::{Error, Result};

/// Tiles start at multiples of this many elements, so that a swizzle of offsets is also one of addresses.
const TILE_ALIGNMENT: i64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    /// Two elements share a register.
    F16,
    F32,
}

/// A thread's fragment.
#[derive(Clone)]
pub(super) struct Registers {
    first: i64,
    ty: Type,
    /// Maps a coordinate to a slot, which is the place of one element in the registers.
    pub(super) layout: Layout,
}

impl Registers {
    /// The same registers under another layout.
    pub(super) fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    /// The register of a slot, and the slot's lowest bit in it.
    fn register_and_bit(&self, slot: i64) -> (i64, i64) {
        if self.ty == Type::F16 { (self.first + slot / 2, slot % 2 * 16) } else { (self.first + slot, 0) }
    }

    /// The operand `{%r0, %r1, …}` that holds these slots in this order.
    fn operand(&self, slots: &[i64]) -> Result<String> {
        let whole = |slots: &[i64]| match *slots {
            [low, high] if low % 2 != 0 || high != low + 1 => {
                Err(Error::Invalid(format!("the slots {low} and {high} are not the halves of a register")))
            }
            _ => Ok(format!("%r{}", self.register_and_bit(slots[0]).0)),
        };
        let registers =
            slots.chunks(if self.ty == Type::F16 { 2 } else { 1 }).map(whole).collect::<Result<Vec<_>>>()?;
        Ok(format!("{{{}}}", registers.join(", ")))
    }

    /// The operand of one atom.
    fn atom(&self, row: i64, column: i64) -> Result<String> {
        self.operand(&slice(&Tensor::counting(self.layout.clone()), (.., row, column))?.offsets()?)
    }
}

/// A matrix of f16 in shared memory.
#[derive(Clone)]
pub(super) struct Tile {
    start: i64,
    pub(super) layout: SwizzledLayout,
}

impl Tile {
    /// The same memory under another layout.
    pub(super) fn with_layout(&self, layout: SwizzledLayout) -> Self {
        Self { start: self.start, layout }
    }

    fn parts(&self, copy: &TiledCopy, side: Side) -> Result<Partitions> {
        Partitions::of_copy(copy, side, &Tensor::new((), self.start, self.layout.clone()))
    }
}

pub(super) struct Kernel {
    threads: i64,
    body: String,
    /// The table of byte offsets that the kernel reads, with one entry for each thread and access.
    offset_table: Vec<u32>,
    registers: i64,
    /// The size of its shared memory, in elements.
    shared: i64,
    /// The (rows, columns) of the input matrices, which lie row by row, one after the other.
    inputs: Vec<[i64; 2]>,
    /// The wavefronts that the algebra predicts for all `ldmatrix` together.
    pub(super) ldmatrix_wavefronts: u64,
}

fn fill_template(template: &str, values: &[(&str, &dyn ToString)]) -> String {
    values
        .iter()
        .fold(template.into(), |text: String, (name, value)| text.replace(&format!("${name}"), &value.to_string()))
}

impl Kernel {
    pub(super) fn new(threads: i64) -> Self {
        Self {
            threads,
            body: String::new(),
            offset_table: Vec::new(),
            registers: 0,
            shared: 0,
            inputs: Vec::new(),
            ldmatrix_wavefronts: 0,
        }
    }

    /// Appends each thread's offset to the table, and returns the byte of the table at which they start.
    fn add_offsets(&mut self, offset: impl Fn(i64) -> Result<i64>) -> Result<usize> {
        let start = 4 * self.offset_table.len();
        for thread in 0..self.threads {
            self.offset_table.push(2 * offset(thread)? as u32);
        }
        Ok(start)
    }

    /// Allocates a fragment, and fills it with zeros.
    pub(super) fn registers(&mut self, layout: Layout, ty: Type) -> Result<Registers> {
        let registers = Registers { first: self.registers, ty, layout };
        self.registers = registers.register_and_bit(registers.layout.cosize()? - 1).0 + 1;
        for register in registers.first..self.registers {
            self.body += &format!("    mov.b32 %r{register}, 0;\n");
        }
        Ok(registers)
    }

    /// Brings the next input matrix into shared memory, and waits for it.
    pub(super) fn cp_async(&mut self, copy: &TiledCopy, layout: SwizzledLayout) -> Result<Tile> {
        let extents = layout.inner().extents();
        let shape = [extents[0], extents[1]];
        let tile = Tile { start: self.shared, layout };
        let input = Tensor::new((), self.inputs.iter().map(|[m, n]| m * n).sum(), Layout::row_major(shape)?);
        let from = Partitions::of_copy(copy, Side::Source, &input)?;
        let to = tile.parts(copy, Side::Destination)?;
        let width = copy.atom().reference().size();
        for value in (0..from.bounds()[1]).step_by(width as usize) {
            let from_row = self.add_offsets(|thread| from.offset(thread, value))?;
            let to_row = self.add_offsets(|thread| to.offset(thread, value))?;
            let values: &[(_, &dyn ToString)] = &[("FROM", &from_row), ("TO", &to_row), ("BYTES", &(2 * width))];
            self.body += &fill_template(include_str!("ptx/cp_async.ptx"), values);
        }
        self.body += "    cp.async.wait_all;\n    bar.sync 0;\n";
        self.shared += (tile.layout.inner().cosize()? + TILE_ALIGNMENT - 1) / TILE_ALIGNMENT * TILE_ALIGNMENT;
        self.inputs.push(shape);
        Ok(tile)
    }

    fn load(&mut self, opcode: &str, registers: String, offset: impl Fn(i64) -> Result<i64>) -> Result<()> {
        let values: &[(_, &dyn ToString)] =
            &[("FROM", &self.add_offsets(offset)?), ("OPCODE", &opcode), ("REGISTERS", &registers)];
        self.body += &fill_template(include_str!("ptx/load.ptx"), values);
        Ok(())
    }

    /// Fills registers that are laid out for `copy`.
    pub(super) fn ldmatrix(&mut self, copy: &TiledCopy, tile: &Tile, to: &Registers) -> Result<()> {
        let CopyOp::LoadMatrix { matrices, transposed } = copy.atom().op() else {
            return Err(Error::Invalid(format!("{} is no ldmatrix", copy.atom().op())));
        };
        let opcode =
            format!("ldmatrix.sync.aligned.m8n8.x{matrices}{}.shared.b16", if transposed { ".trans" } else { "" });
        let rows = tile.parts(copy, Side::Source)?;
        for (row, slots) in (0..).zip(to.layout.offsets()?.chunks(2 * matrices)) {
            self.load(&opcode, to.operand(slots)?, |thread| rows.offset(thread, 8 * row))?;
        }
        self.ldmatrix_wavefronts +=
            copy.on_shared(Side::Source, &tile.layout)?.cost.map_err(Error::Invalid)?.wavefronts;
        Ok(())
    }

    /// Reads `count` values a thread with plain loads, two at a time, at the offsets of (thread, value).
    pub(super) fn read(&mut self, tile: &Tile, count: i64, offset: impl Fn(i64, i64) -> i64) -> Result<Registers> {
        let to = self.registers(Layout::column_major(count)?, Type::F16)?;
        for value in (0..count).step_by(2) {
            self.load("ld.shared.b32", format!("%r{}", to.register_and_bit(value).0), |thread| {
                Ok(tile.start + offset(thread, value))
            })?;
        }
        Ok(to)
    }

    /// `c += a · bᵀ`, on fragments of (value, m, n), (value, m, k) and (value, n, k).
    pub(super) fn mma(&mut self, c: &Registers, a: &Registers, b: &Registers) -> Result<()> {
        let extents = c.layout.extents();
        let depth = a.layout.extents()[2];
        for [k, m, n] in points([depth, extents[1], extents[2]]) {
            let ty = if c.ty == Type::F16 { "f16" } else { "f32" };
            let values: &[(_, &dyn ToString)] =
                &[("TYPE", &ty), ("A", &a.atom(m, k)?), ("B", &b.atom(n, k)?), ("C", &c.atom(m, n)?)];
            self.body += &fill_template(include_str!("ptx/mma.ptx"), values);
        }
        Ok(())
    }

    /// Rounds each f32 slot into the same slot of a new f16 fragment.
    pub(super) fn narrow(&mut self, from: &Registers) -> Result<Registers> {
        let to = self.registers(from.layout.clone(), Type::F16)?;
        for slot in (0..from.layout.cosize()?).step_by(2) {
            let pair = to.register_and_bit(slot).0;
            let low = from.register_and_bit(slot).0;
            self.body += &format!("    cvt.rn.f16x2.f32 %r{pair}, %r{}, %r{low};\n", low + 1);
        }
        Ok(to)
    }

    /// The first `count` lines with each of these opcodes, and how many there are.
    pub(super) fn excerpt(&self, opcodes: &[&str], count: usize) -> Vec<String> {
        let lines_with = |opcode: &&str| {
            let all: Vec<_> = self.body.lines().map(str::trim).filter(|line| line.starts_with(opcode)).collect();
            let more = (all.len() > count).then(|| format!("// and {} more", all.len() - count));
            all.into_iter().take(count).map(String::from).chain(more).collect::<Vec<_>>()
        };
        opcodes.iter().flat_map(lines_with).collect()
    }

    fn ptx(&self) -> String {
        let store = |register| format!("    st.global.b32 [%results+{}], %r{register};\n", 4 * self.threads * register);
        let body = self.body.clone() + &(0..self.registers).map(store).collect::<String>();
        fill_template(
            include_str!("ptx/kernel.ptx"),
            &[("BYTES", &(2 * self.shared)), ("REGISTERS", &self.registers), ("BODY", &body)],
        )
    }

    /// Runs the kernel on inputs that are given by (matrix, row, column).
    pub(super) fn run(&self, input: impl Fn(usize, i64, i64) -> f16) -> Result<Run> {
        let elements =
            self.inputs.iter().enumerate().flat_map(|(i, &shape)| points(shape).map(move |[m, n]| (i, m, n)));
        let inputs: Vec<u8> = elements.flat_map(|(i, m, n)| input(i, m, n).to_le_bytes()).collect();
        let offset_table: Vec<u8> = self.offset_table.iter().flat_map(|offset| offset.to_le_bytes()).collect();
        let mut results = vec![0; (4 * self.threads * self.registers) as usize];

        let mut device = Device::new(&Gpu::SM_90);
        let mut upload = |name, bytes: &[u8]| {
            let address = device.allocate(name, bytes.len() as u64)?;
            device.write(address, bytes).map(|()| address)
        };
        let addresses = [upload("inputs", &inputs)?, upload("places", &offset_table)?, upload("results", &results)?];
        let launch = Launch::new([1; 3], [self.threads as u32, 1, 1], addresses.map(Argument::Address).into());
        let module = device.load(&self.ptx())?;
        let mut options = Options::default();
        options.checks = Checks::NONE;
        options.checks.banks = true;
        let report = device.launch(&module, &launch, &options)?;
        if let Some(fault) = report.findings.last().filter(|_| !report.complete) {
            return Err(Error::Invalid(format!("the kernel stopped: {}", fault.message)));
        }
        device.read(addresses[2], &mut results)?;
        let words = results.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect();
        Ok(Run { threads: self.threads, words, report })
    }
}

/// What a kernel left in its registers.
pub(super) struct Run {
    threads: i64,
    words: Vec<u32>,
    report: Report,
}

impl Run {
    pub(super) fn value(&self, registers: &Registers, thread: i64, index: i64) -> Result<f32> {
        let (register, bit) = registers.register_and_bit(registers.layout.eval(index)?);
        let word = self.words[(register * self.threads + thread) as usize];
        Ok(if registers.ty == Type::F16 { f16::from_bits((word >> bit) as u16).to_f32() } else { f32::from_bits(word) })
    }

    /// The wavefronts of all `ldmatrix`, and the ideal number.
    pub(super) fn ldmatrix_wavefronts(&self) -> (u64, u64) {
        let traffic = self.report.shared.iter().filter(|site| site.op == "ldmatrix").map(|site| site.traffic);
        traffic.fold((0, 0), |(taken, ideal), site| (taken + site.wavefronts, ideal + site.ideal))
    }
}
