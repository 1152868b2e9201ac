//! `tcgen05.mma`, one m16n8 tile after another. Each tile gets its operands as an `mma.sync` has them in registers.

use std::ops::Range;

use lanescope_isa::op::{Fetch, Op, ProductOperands, Step, TensorProduct};
use lanescope_isa::{InstructionDescriptor, Lanes, Pc, Row, Type, vectorized};
use lanescope_layout::atom::{DataPath, OperandMajor, TmemAddress};

use super::{A_COLUMNS, Issued, QUARTER_LANES, packed_parts, quarters};
use crate::detail::{IllegalOperand, MmaOperand};
use crate::events::{DescribedOperand, Observer, Site, TensorArea, tensor_byte};
use crate::machine::fault::{Execution, Fault};
use crate::machine::tensor_memory::Placement;
use crate::machine::warp::RunningWarp;

const TILE_ROWS: u32 = 16;
const TILE_COLUMNS: u32 = 8;
/// The places of the registers of A, of a D of 32 bits, and of one of 16.
const OF_A: [(u32, u32); 4] = [(0, 0), (8, 0), (0, 4), (8, 4)];
const OF_WIDE_D: [(u32, u32); 4] = [(0, 0), (0, 1), (8, 0), (8, 1)];
const OF_NARROW_D: [(u32, u32); 2] = [(0, 0), (8, 0)];

/// An instruction whose operands have been decoded and checked.
struct Product<'a> {
    issued: &'a Issued<'a>,
    form: TensorProduct,
    descriptor: InstructionDescriptor,
    given: ProductOperands,
    d: TmemAddress,
    /// The address of A, if it lies in tensor memory.
    a: TmemAddress,
    metadata: TmemAddress,
    scales: [TmemAddress; 2],
    /// A and B in shared memory, from their first rows in the first block.
    shared: [Option<DescribedOperand>; 2],
    /// The steps of each tile: to load B for the first time and again, to start D, to multiply, and to store D.
    steps: [Range<u32>; 5],
}

/// Sixteen rows of D in one quarter.
#[derive(Clone, Copy)]
struct Band {
    rank: u32,
    quarter: u32,
    /// The lane of its first row, from that of an address on.
    lane: u32,
    /// Its first row among those of its block.
    row: u32,
    /// The row of B that its first column stands for.
    first_of_b: u32,
}

/// The tiles of B that an instruction has loaded, as bits, and their registers if nothing observes the run.
struct LoadedTiles {
    tiles: u32,
    registers: Vec<Row>,
}

fn fetch_of(operand: &DescribedOperand) -> Fetch {
    match (operand.ty.packed_bits(), operand.major) {
        (Some(bits), _) => Fetch::Packed(bits),
        (None, OperandMajor::K) => Fetch::Rows,
        (None, OperandMajor::Mn) if operand.ty.bits() == 16 => Fetch::TransposedRows,
        (None, OperandMajor::Mn) => Fetch::Elements,
    }
}

/// The row of a band whose metadata or scales a thread has.
fn row_of_pairs(thread: usize) -> u32 {
    (thread / 4 + 8 * (thread % 2)) as u32
}

impl<'a> Product<'a> {
    fn new(issued: &'a Issued<'a>, form: TensorProduct, given: ProductOperands) -> Execution<Self> {
        let blocks = issued.ranks.len() as u32;
        let descriptor = form.describe(given.instruction, blocks == 2).map_err(|why| {
            Fault::illegal(
                issued.site,
                IllegalOperand::Descriptor { of: "the instruction", bits: given.instruction.into(), why },
            )
        })?;
        let InstructionDescriptor { shape, path, types, majors, scaling, saturates, .. } = descriptor;
        let in_band = |bits| issued.address(bits, if path == DataPath::HalfQuarters { &[0, 16] } else { &[0] });
        let described = |side: usize| -> Execution<_> {
            Ok(DescribedOperand {
                descriptor: issued.descriptor(given.descriptors[side], MmaOperand::ALL[side].name())?,
                major: majors[side],
                ty: [types.a, types.b][side],
                rows: [path.rows(), shape.n as u32 / blocks][side],
                k_bytes: if side == 1 && form.is_sparse { 64 } else { 32 },
                rank: issued.ranks.start,
                first_row: 0,
            })
        };
        let b = described(1)?;
        let load_b = |is_repeat| Step::LoadB { fetch: fetch_of(&b), is_repeat };
        let start = if given.accumulates { Step::LoadAccumulator(types.d) } else { Step::Clear };
        let steps = [
            load_b(false),
            load_b(true),
            start,
            Step::Multiply { types, scaling, saturates },
            Step::StoreAccumulator(types.d),
        ];
        Ok(Self {
            issued,
            form,
            descriptor,
            given,
            d: in_band(given.d)?,
            a: in_band(if form.has_a_in_tensor_memory { given.descriptors[0] as u32 } else { 0 })?,
            metadata: in_band(given.metadata)?,
            scales: [issued.address(given.scales[0], &[0])?, issued.address(given.scales[1], &[0])?],
            shared: [(!form.has_a_in_tensor_memory).then(|| described(0)).transpose()?, Some(b)],
            steps: steps.map(|step| issued.step(step)),
        })
    }

    /// The columns of D.
    fn columns(&self) -> u32 {
        self.descriptor.shape.n as u32 / self.descriptor.path.parts()
    }

    /// The columns of the metadata.
    fn metadata_columns(&self) -> Range<u32> {
        let first = self.metadata.column + self.descriptor.selector;
        first..first + if self.descriptor.types.a.bits() <= 8 { 2 } else { 1 }
    }

    /// The groups of lanes that an operand at that address has.
    fn groups(&self, address: TmemAddress) -> u8 {
        if self.descriptor.path == DataPath::HalfQuarters {
            0x55 << (address.lane / TensorArea::GROUP_LANES)
        } else {
            u8::MAX
        }
    }

    /// Of the sixteen lanes from that one on, those that keep their D, as bits.
    fn disabled(&self, rank: u32, lane: u32) -> u16 {
        let quarter = 4 * (rank - self.issued.ranks.start) + lane / QUARTER_LANES;
        (self.given.disabled[quarter as usize] >> (lane % QUARTER_LANES)) as u16
    }

    fn bands(&self) -> impl Iterator<Item = Band> {
        quarters(&self.issued.ranks).flat_map(|(rank, quarter)| {
            let held = self.descriptor.path.quarter(quarter);
            let first_of_b = held.part * self.columns();
            let band = move |row| Band {
                rank,
                quarter,
                lane: quarter * QUARTER_LANES + row,
                row: held.first_row + row,
                first_of_b,
            };
            (0..held.rows).step_by(TILE_ROWS as usize).map(band)
        })
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn multiply(&mut self, issued: &Issued, form: TensorProduct, lane: usize) -> Execution<()> {
        let given = ProductOperands::read(|index| self.warp.registers[issued.site.instruction.inputs[index]][lane]);
        let product = Product::new(issued, form, given)?;
        self.claim_operands(&product)?;
        let mut loaded = LoadedTiles { tiles: 0, registers: Vec::new() };
        for band in product.bands() {
            self.load_band(&product, band)?;
            self.multiply_band(&product, band, &mut loaded)?;
        }
        if form.shifts_a { self.shift(issued, product.a.column) } else { Ok(()) }
    }

    fn claim_operands(&mut self, product: &Product) -> Execution<()> {
        let &Product { issued, form, d, a, metadata, scales, .. } = product;
        if form.has_a_in_tensor_memory {
            self.claim_columns(issued, |_| product.groups(a), a.column..a.column + A_COLUMNS, false)?;
        }
        if form.is_sparse {
            self.claim_columns(issued, |_| product.groups(metadata), product.metadata_columns(), false)?;
        }
        if form.blocks > 0 {
            for (at, rows) in scales.into_iter().zip([product.descriptor.path.rows(), product.columns()]) {
                self.claim_columns(issued, |_| u8::MAX, at.column..at.column + rows.div_ceil(QUARTER_LANES), false)?;
            }
        }
        let written = |rank| {
            let enabled = (0..8).filter(|group| product.disabled(rank, group * TensorArea::GROUP_LANES) != u16::MAX);
            product.groups(d) & enabled.map(|group| 1 << group).sum::<u8>()
        };
        self.claim_columns(issued, written, d.column..d.column + product.columns(), true)
    }

    /// Loads what all tiles of a band have in common: A, with its metadata and its scales.
    fn load_band(&mut self, product: &Product, band: Band) -> Execution<()> {
        let &Product { issued, form, descriptor, a, metadata, .. } = product;
        let rank = band.rank;
        if let Some(a) = product.shared[0] {
            let step = issued.step(Step::LoadA(fetch_of(&a)));
            self.load_shared(issued, step, 0, &DescribedOperand { rank, first_row: band.row, ..a })?;
        } else {
            let threads =
                [Row::from_fn(|it| a.lane + band.lane + it as u32 / 4), Row::from_fn(|it| a.column + it as u32 % 4)];
            let placement = Placement { rank, threads, registers: &OF_A, is_packed: false };
            self.run_move(issued.step(Step::LoadA(Fetch::TensorMemory)), &placement)?;
        }
        if descriptor.negates {
            self.run_step(issued.step(Step::Negate(descriptor.types.a)), |_, _| Ok(()))?;
        }
        if form.is_sparse {
            let columns = product.metadata_columns();
            let column = |thread: usize| columns.start + (thread / 2 % columns.len()) as u32;
            let threads = [Row::from_fn(|it| metadata.lane + band.lane + row_of_pairs(it)), Row::from_fn(column)];
            self.run_move(
                issued.step(Step::LoadMetadata),
                &Placement { rank, threads, registers: &[(0, 0)], is_packed: false },
            )?;
        }
        self.load_scales(product, band, 0, |thread| band.row + row_of_pairs(thread))
    }

    /// Loads the scales of A (`side` 0) or of B. Each quarter has all scales, with 32 rows in each column.
    #[inline(always)]
    fn load_scales(
        &mut self,
        product: &Product,
        band: Band,
        side: usize,
        row_of: impl Fn(usize) -> u32,
    ) -> Execution<()> {
        if product.form.blocks == 0 {
            return Ok(());
        }
        let addresses = Row::from_fn(|thread| {
            let lane = row_of(thread) % QUARTER_LANES;
            let column = product.scales[side].column + row_of(thread) / QUARTER_LANES;
            tensor_byte(band.rank, band.quarter * QUARTER_LANES + lane, column) + product.descriptor.scale_bytes[side]
        });
        self.run_step(product.issued.step(Step::LoadScales(side)), |this, site| {
            this.move_bytes(site, &addresses, Lanes::ALL, product.form.blocks, 0);
            Ok(())
        })
    }

    fn multiply_band(&mut self, product: &Product, band: Band, loaded: &mut LoadedTiles) -> Execution<()> {
        let &Product {
            issued, d, shared: [a, Some(whole_b)], steps: [_, _, ref start, ref multiply, ref store], ..
        } = product
        else {
            unreachable!("B lies in shared memory")
        };
        let is_packed = product.descriptor.types.d == Type::F16;
        let registers = if is_packed { &OF_NARROW_D[..] } else { &OF_WIDE_D };
        let lanes = Row::from_fn(|thread| d.lane + band.lane + thread as u32 / 4);
        let disabled = product.disabled(band.rank, d.lane + band.lane);
        let enabled = [0, 8].map(|down| Lanes::such_that(|thread| disabled >> (down + thread / 4) & 1 == 0));
        for column in (0..product.columns()).step_by(TILE_COLUMNS as usize) {
            let row = band.first_of_b + column;
            let b =
                DescribedOperand { rank: whole_b.rank + row / whole_b.rows, first_row: row % whole_b.rows, ..whole_b };
            if O::IS_OBSERVING && (column == 0 || b.first_row == 0) {
                let a = a.map(|a| DescribedOperand { rank: band.rank, first_row: band.row, ..a });
                self.cluster.observer.describe(issued.site, &[a, Some(b)]);
            }
            self.load_b(product, &b, row / TILE_COLUMNS, loaded)?;
            self.load_scales(product, band, 1, |thread| column + thread as u32 / 4)?;
            let threads = [lanes, Row::from_fn(|thread| d.column + column + thread as u32 % 4 * 2)];
            let placement = Placement { rank: band.rank, threads, registers, is_packed };
            self.run_move(start.clone(), &placement)?;
            self.run_step(multiply.clone(), |_, _| Ok(()))?;
            self.run_step(store.clone(), |this, site| {
                this.move_registers(site, &placement, |down| enabled[down as usize / 8]);
                Ok(())
            })?;
            self.warp.instructions += 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn load_b(
        &mut self,
        product: &Product,
        b: &DescribedOperand,
        tile: u32,
        loaded: &mut LoadedTiles,
    ) -> Execution<()> {
        let is_repeat = loaded.tiles >> tile & 1 == 1;
        loaded.tiles |= 1 << tile;
        if !is_repeat || O::IS_OBSERVING {
            self.load_shared(product.issued, product.steps[usize::from(is_repeat)].clone(), 1, b)?;
        }
        if !O::IS_OBSERVING {
            // The inputs of a tile start with four rows of A.
            let slots = &self.grid.program[Pc(product.steps[3].start)].inputs[4..][..b.k_bytes as usize / 16];
            let first = tile as usize * slots.len();
            loaded.registers.resize(loaded.registers.len().max(first + slots.len()), Row::ZERO);
            for (&slot, kept) in slots.iter().zip(&mut loaded.registers[first..]) {
                if is_repeat { self.warp.registers[slot] = *kept } else { *kept = self.warp.registers[slot] }
            }
        }
        Ok(())
    }

    /// Loads a tile of A (`side` 0) or of B. Each of its registers has eight rows of 16 bytes.
    fn load_shared(
        &mut self,
        issued: &Issued,
        step: Range<u32>,
        side: usize,
        operand: &DescribedOperand,
    ) -> Execution<()> {
        let &DescribedOperand { descriptor, major, ty, rank, first_row, .. } = operand;
        let element_bytes = ty.bits().div_ceil(8);
        let address = move |register: u32, row: u32, k_bytes: u32| {
            let (down, right) = if side == 0 { (register % 2, register / 2) } else { (0, register) };
            descriptor.address_of(major, element_bytes, first_row + 8 * down + row, 16 * right + k_bytes)
        };
        let load = |this: &mut Self, site: Site| {
            if let Op::Step(access) = &site.instruction.op
                && let Some(route) = &access.route
            {
                let (down, right) = if major == OperandMajor::K { (1, 0) } else { (0, 2) };
                return vectorized(
                    #[inline(always)]
                    || {
                        let line = |lane: u32| address(lane / 8, lane % 8 * down, lane % 8 * right);
                        let (via, addresses) = this.in_block((rank, descriptor), |lane| line(lane as u32));
                        this.read_matrices(site, via, &addresses, route, Some(&issued.operation))
                    },
                );
            }
            for register in 0..site.instruction.outputs.len() as u32 {
                let mut read = |part, quad_bytes: u32, byte: u32| {
                    let element = |lane: u32| address(register, lane / 4, lane % 4 * quad_bytes + byte);
                    let from = this.in_block((rank, descriptor), |lane| element(lane as u32));
                    this.read_elements(site, from, Lanes::ALL, part, &issued.operation)
                };
                match ty.packed_bits() {
                    Some(bits) => {
                        packed_parts(bits, register).try_for_each(|(part, byte)| read(part, bits / 2, byte))?
                    }
                    None => (0..4)
                        .step_by(element_bytes as usize)
                        .try_for_each(|byte| read(((4 * register + byte) as usize, element_bytes as usize), 4, byte))?,
                }
            }
            Ok(())
        };
        self.run_step(step, load).map_err(|fault| issued.blame(fault, MmaOperand::ALL[side], descriptor))
    }
}
