//! From a layout in shared memory to the descriptor that it needs.

use std::fmt;

use super::{DescriptorFormat, MatrixDescriptor, OperandMajor, SwizzleMode};
use crate::algebra::widen;
use crate::error::{Result, checked_product, refuse};
use crate::{SwizzledLayout, coalesce_by, downcast};

/// The bytes along k that one dense instruction reads of a row.
pub(super) const K_BYTES: u32 = 32;
/// A descriptor's addresses have 18 bits.
const ADDRESSES: i64 = 1 << 18;

/// An operand of `wgmma` or `tcgen05.mma` in shared memory: its first descriptor, and what to add for the others.
///
/// ```
/// use lanescope_layout::atom::DescribedOperand;
///
/// let tile = "Sw<3,3,3> o 0 o (64,(64,2)):(64,(1,4096))".parse()?;
/// let operand = DescribedOperand::new(&tile, 16, 0x400, None, None)?;
/// assert_eq!(operand.descriptor.to_bits(), 0x4000_0040_0001_0040);
/// assert_eq!(operand.k_steps, [0, 2, 4, 6, 512, 514, 516, 518]);
/// # Ok::<(), lanescope_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DescribedOperand {
    /// The instruction that reads it.
    pub format: DescriptorFormat,
    /// The descriptor of the first rows at k = 0. A field that the hardware does not read is as CuTe sets it.
    pub descriptor: MatrixDescriptor,
    /// Whether the instruction has to transpose the operand.
    pub major: OperandMajor,
    /// The width of an element.
    pub element_bits: u32,
    /// The rows that one instruction reads.
    pub rows: u32,
    /// What is added to the descriptor for each step of 32 bytes along k.
    pub k_steps: Vec<i64>,
    /// What is added to the descriptor for each block of `rows` rows.
    pub row_steps: Vec<i64>,
    /// What is added to the descriptor for each index of the further modes, such as the stages of a pipeline.
    pub stage_steps: Vec<i64>,
}

/// The address in bits of each element of a layout with the modes (rows, k, stages).
struct Addresses {
    table: Vec<i64>,
    extents: [u32; 3],
    element_bits: u32,
}

impl Addresses {
    fn at(&self, row: u32, k: u32, stage: u32) -> i64 {
        self.table[(row + self.extents[0] * (k + self.extents[1] * stage)) as usize]
    }

    fn k_step(&self) -> u32 {
        8 * K_BYTES / self.element_bits
    }

    /// Reads the fields off a few elements, and then tests every element against them.
    fn fit(
        &self,
        format: DescriptorFormat,
        swizzle: SwizzleMode,
        major: OperandMajor,
        rows: u32,
    ) -> Result<DescribedOperand> {
        let before_swizzle = |row, k, stage| i64::from(swizzle.apply((self.at(row, k, stage) / 8) as u32, 0));
        let start = before_swizzle(0, 0, 0);
        let distance = |row, k| if row < rows && k < self.k_step() { before_swizzle(row, k, 0) - start } else { 0 };
        let width = 8 * swizzle.row_bytes() / self.element_bits;
        let lines = swizzle.group_lines();
        let (leading, stride) = match (major, swizzle) {
            (OperandMajor::K, SwizzleMode::None) => (distance(0, width), distance(8, 0)),
            (OperandMajor::K, _) => (16, distance(lines, 0)),
            (OperandMajor::Mn, SwizzleMode::None) => (distance(0, 8), distance(width, 0)),
            (OperandMajor::Mn, _) => (distance(width, 0), distance(0, lines)),
        };
        let field = |name: &str, bytes: i64| match u32::try_from(bytes) {
            Ok(bytes) if bytes % 16 == 0 => Ok(bytes),
            _ => refuse!(Indivisible, "its {name} would be {bytes} bytes, which is no positive multiple of 16"),
        };
        let unchecked = |bytes: i64| bytes.rem_euclid(ADDRESSES) as u32;
        let descriptor = MatrixDescriptor {
            start: unchecked(start),
            leading: unchecked(leading),
            stride: unchecked(stride),
            base_offset: 0,
            swizzle,
        };
        let [all_rows, all_k, stages] = self.extents;
        let steps = |count: u32, at: &dyn Fn(u32) -> i64| (0..count).map(|i| at(i) - start).collect::<Vec<_>>();
        let row_steps = steps(all_rows / rows, &|i| before_swizzle(i * rows, 0, 0));
        let k_steps = steps(all_k / self.k_step(), &|i| before_swizzle(0, i * self.k_step(), 0));
        let stage_steps = steps(stages, &|i| before_swizzle(0, 0, i));
        for (index, &address) in (0..).zip(&self.table) {
            let (row, k, stage) = (index % all_rows, index / all_rows % all_k, index / all_rows / all_k);
            let step =
                row_steps[(row / rows) as usize] + k_steps[(k / self.k_step()) as usize] + stage_steps[stage as usize];
            let moved = MatrixDescriptor { start: unchecked(start + step), ..descriptor };
            let k_bits = k % self.k_step() * self.element_bits;
            let read = moved.address_of(major, self.element_bits.div_ceil(8), row % rows, k_bits / 8);
            if i64::from(8 * read + k_bits % 8) != address {
                let half = if address % 8 == 0 { "" } else { "½" };
                let address = address / 8;
                refuse!(
                    Indivisible,
                    "element ({row},{k}) lies at byte {address}{half}, but {} with swizzle {swizzle} has rows of \
                     {} bytes in groups of {lines}, and would read it at byte {read}",
                    describe(major),
                    swizzle.row_bytes()
                );
            }
        }
        for (name, bytes) in [("start", start), ("leading offset", leading), ("stride offset", stride)] {
            field(name, bytes)?;
        }
        let in_chunks = |steps: Vec<i64>| {
            steps.into_iter().map(|step| field("start", start + step).map(|_| step / 16)).collect::<Result<_>>()
        };
        Ok(DescribedOperand {
            format,
            descriptor,
            major,
            element_bits: self.element_bits,
            rows,
            k_steps: in_chunks(k_steps)?,
            row_steps: in_chunks(row_steps)?,
            stage_steps: in_chunks(stage_steps)?,
        })
    }
}

pub(super) fn describe(major: OperandMajor) -> &'static str {
    if major == OperandMajor::K { "a K-major descriptor" } else { "an MN-major descriptor" }
}

impl DescribedOperand {
    /// The `wgmma` descriptors of a layout from (row, k, further modes…) to elements after `address`, or why it has
    /// none.
    ///
    /// Without `major`, the contiguous mode decides. Without `rows`, one descriptor spans all rows, or failing that 64.
    pub fn new(
        layout: &SwizzledLayout,
        element_bits: u32,
        address: u32,
        major: Option<OperandMajor>,
        rows: Option<u32>,
    ) -> Result<Self> {
        Self::in_format(DescriptorFormat::Wgmma, layout, element_bits, address, major, rows)
    }

    /// [`new`](Self::new) for a `wgmma` or a `tcgen05.mma`. For the latter it tries 128 rows before 64.
    pub fn in_format(
        format: DescriptorFormat,
        layout: &SwizzledLayout,
        element_bits: u32,
        address: u32,
        major: Option<OperandMajor>,
        rows: Option<u32>,
    ) -> Result<Self> {
        let checked = |found: Self| found.descriptor.swizzle.check_major(found.major, element_bits).map(|()| found);
        let found = Self::search(format, layout, element_bits, address, major, rows).and_then(checked);
        found.map_err(|error| error.within("no descriptor fits"))
    }

    fn search(
        format: DescriptorFormat,
        layout: &SwizzledLayout,
        bits: u32,
        address: u32,
        major: Option<OperandMajor>,
        rows: Option<u32>,
    ) -> Result<Self> {
        format.check_operand(bits, OperandMajor::K, 8)?;
        let addresses = tabulate(layout, bits, address)?;
        let [all_rows, all_k, _] = addresses.extents;
        if !all_k.is_multiple_of(addresses.k_step()) {
            refuse!(
                Indivisible,
                "{format} reads {} elements along k at once, and the layout has {all_k}",
                addresses.k_step()
            );
        }
        let neighbours = |row, k| (addresses.at(row, k, 0) - addresses.at(0, 0, 0)).abs() == bits.into();
        let major = match major {
            Some(major) => major,
            None if neighbours(0, 1) => OperandMajor::K,
            None if all_rows > 1 && neighbours(1, 0) => OperandMajor::Mn,
            None => refuse!(Indivisible, "neither along its rows nor along k do its elements lie together"),
        };
        let fit = |rows: u32| {
            format.check_operand(bits, major, rows)?;
            if !all_rows.is_multiple_of(rows) {
                refuse!(Indivisible, "its {all_rows} rows are no multiple of {rows}");
            }
            // On a small tile two swizzles can be one function, so the others are tried too.
            let any = || format.swizzles().find_map(|mode| addresses.fit(format, mode, major, rows).ok());
            SwizzleMode::find(format.swizzles(), layout.swizzle(), bits)
                .and_then(|mode| addresses.fit(format, mode, major, rows))
                .or_else(|why| any().ok_or(why))
        };
        let usual: &[u32] = if format == DescriptorFormat::Wgmma { &[64] } else { &[128, 64] };
        let fewer = usual.iter().filter(|&&fewer| rows.is_none() && all_rows > fewer && all_rows.is_multiple_of(fewer));
        fewer.fold(fit(rows.unwrap_or(all_rows)), |found, &rows| found.or_else(|_| fit(rows)))
    }
}

fn tabulate(layout: &SwizzledLayout, element_bits: u32, address: u32) -> Result<Addresses> {
    let size = layout.inner().size();
    let &[rows, k, ..] = &layout.inner().extents()[..] else {
        refuse!(Invalid, "an operand has a mode of rows and a mode of k, unlike {layout}")
    };
    if size > 8 * ADDRESSES / i64::from(element_bits.min(8)) {
        refuse!(TooLarge, "its {size} elements are more than shared memory holds");
    }
    let in_bits =
        |offset: i64| match checked_product(offset, element_bits.into())?.saturating_add(8 * i64::from(address)) {
            bit if (0..8 * ADDRESSES).contains(&bit) => Ok(bit),
            bit => refuse!(TooLarge, "it reaches byte {}, outside the 256 KiB that a descriptor can address", bit >> 3),
        };
    let table = layout.offsets()?.into_iter().map(in_bits).collect::<Result<_>>()?;
    Ok(Addresses { table, extents: [rows, k, size / rows / k].map(|extent| extent as u32), element_bits })
}

/// Writes `+2` for even steps, and otherwise all of them, or the first few.
fn write_steps(f: &mut fmt::Formatter<'_>, what: fmt::Arguments, steps: &[i64]) -> fmt::Result {
    let Some(&first) = steps.get(1) else { return Ok(()) };
    if (0..).zip(steps).all(|(i, &step)| step == i * first) {
        return write!(f, "; each {what} adds {first}");
    }
    let listed: Vec<_> = steps.iter().take(16).map(|step| format!("{step:+}")).collect();
    write!(f, "; each {what} is at {}{}", listed.join(", "), if steps.len() > 16 { ", …" } else { "" })
}

impl fmt::Display for DescribedOperand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let major = if self.major == OperandMajor::K { "K" } else { "MN" };
        write!(
            f,
            "{:#018x}: {}; {major}-major, {} rows",
            self.format.encode(self.descriptor),
            self.descriptor,
            self.rows
        )?;
        write_steps(f, format_args!("step of {} along k", 8 * K_BYTES / self.element_bits), &self.k_steps)?;
        write_steps(f, format_args!("block of {} rows", self.rows), &self.row_steps)?;
        write_steps(f, format_args!("stage"), &self.stage_steps)
    }
}

impl MatrixDescriptor {
    /// (row, k) → the element's offset from byte `128 * base_offset`, for the operand of one dense `wgmma`.
    ///
    /// It is [`layout`](Self::layout) in elements, with the base offset.
    pub fn element_layout(self, major: OperandMajor, rows: u32, element_bits: u32) -> Result<SwizzledLayout> {
        self.element_layout_in(DescriptorFormat::Wgmma, major, rows, element_bits)
    }

    /// [`element_layout`](Self::element_layout) for a `wgmma` or a `tcgen05.mma`.
    pub fn element_layout_in(
        self,
        format: DescriptorFormat,
        major: OperandMajor,
        rows: u32,
        element_bits: u32,
    ) -> Result<SwizzledLayout> {
        format.check_operand(element_bits, major, rows)?;
        self.swizzle.check_major(major, element_bits)?;
        let width = 8 * self.swizzle.row_bytes() / element_bits;
        if major == OperandMajor::Mn && rows > width && !rows.is_multiple_of(width) {
            refuse!(Indivisible, "{rows} rows end within a panel of {width}");
        }
        let bytes = element_bits.div_ceil(8);
        let in_bytes = self.layout_of(major, bytes, rows, K_BYTES)?.layout;
        let layout = if element_bits == 4 { downcast(&in_bytes, 2) } else { widen(&in_bytes, bytes.into()) }?;
        let offset = 8 * (i64::from(self.start) - 128 * i64::from(self.base_offset)) / i64::from(element_bits);
        Ok(SwizzledLayout::new(self.swizzle.on_elements(element_bits)?, offset, coalesce_by(&layout, (1, 1))?))
    }
}
