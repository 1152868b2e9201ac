//! From a layout in shared memory to the descriptor that it needs.

use std::fmt;

use super::{MatrixDescriptor, OperandMajor, SwizzleMode};
use crate::error::{Result, checked_product, refuse};
use crate::{Layout, Swizzle, SwizzledLayout};

/// The bytes along k that one dense `wgmma` reads of a row.
pub(super) const K_BYTES: u32 = 32;
/// A descriptor's addresses have 18 bits.
const ADDRESSES: i64 = 1 << 18;

/// An operand of `wgmma` in shared memory: its first descriptor, and what to add to that for the others.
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
    /// The same for each further block of `rows` rows.
    pub row_steps: Vec<i64>,
    /// The same for each index of the further modes, such as the stages of a pipeline.
    pub stage_steps: Vec<i64>,
}

/// The address of each element of a layout with the modes (rows, k, stages).
struct Addresses {
    table: Vec<i64>,
    extents: [u32; 3],
    element_bytes: u32,
}

impl Addresses {
    fn at(&self, row: u32, k: u32, stage: u32) -> i64 {
        self.table[(row + self.extents[0] * (k + self.extents[1] * stage)) as usize]
    }

    fn k_step(&self) -> u32 {
        K_BYTES / self.element_bytes
    }

    /// Reads the fields off a few elements, and then tests every element against them.
    fn fit(&self, swizzle: SwizzleMode, major: OperandMajor, rows: u32) -> Result<DescribedOperand> {
        let before_swizzle = |row, k, stage| i64::from(swizzle.apply(self.at(row, k, stage) as u32, 0));
        let start = before_swizzle(0, 0, 0);
        let distance = |row, k| if row < rows { before_swizzle(row, k, 0) - start } else { 0 };
        let width = swizzle.row_bytes() / self.element_bytes;
        let (leading, stride) = match (major, swizzle) {
            (OperandMajor::K, SwizzleMode::None) => (distance(0, width), distance(8, 0)),
            (OperandMajor::K, _) => (16, distance(8, 0)),
            (OperandMajor::Mn, SwizzleMode::None) => (distance(0, 8), distance(width, 0)),
            (OperandMajor::Mn, _) => (distance(width, 0), distance(0, 8)),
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
            let read = moved.address(major, row % rows, k % self.k_step() * self.element_bytes);
            if i64::from(read) != address {
                refuse!(
                    Indivisible,
                    "element ({row},{k}) lies at byte {address}, but {} with swizzle {swizzle} has rows of {} bytes in \
                     groups of 8, and would read it at byte {read}",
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
            descriptor,
            major,
            element_bits: 8 * self.element_bytes,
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

/// Refuses an operand that no `wgmma` has.
pub(super) fn check_operand(element_bits: u32, major: OperandMajor, rows: u32) -> Result<()> {
    if !matches!(element_bits, 8 | 16 | 32) {
        refuse!(Invalid, "an operand of wgmma has elements of 8, 16 or 32 bits, and not of {element_bits}");
    }
    if major == OperandMajor::Mn && element_bits != 16 {
        refuse!(Invalid, "it is MN-major, and wgmma can transpose only elements of 16 bits");
    }
    if !(8..=256).contains(&rows) || !rows.is_multiple_of(8) {
        refuse!(Invalid, "wgmma reads from 8 to 256 rows in groups of 8, and not {rows}");
    }
    Ok(())
}

impl DescribedOperand {
    /// The descriptors of a layout from (row, k, further modes…) to elements after `address`, or why it has none.
    ///
    /// Without `major`, the contiguous mode decides. Without `rows`, one descriptor spans all rows, or failing that 64.
    pub fn new(
        layout: &SwizzledLayout,
        element_bits: u32,
        address: u32,
        major: Option<OperandMajor>,
        rows: Option<u32>,
    ) -> Result<Self> {
        Self::search(layout, element_bits, address, major, rows).map_err(|error| error.within("no descriptor fits"))
    }

    fn search(
        layout: &SwizzledLayout,
        bits: u32,
        address: u32,
        major: Option<OperandMajor>,
        rows: Option<u32>,
    ) -> Result<Self> {
        check_operand(bits, OperandMajor::K, 8)?;
        let addresses = tabulate(layout, bits / 8, address)?;
        let [all_rows, all_k, _] = addresses.extents;
        if !all_k.is_multiple_of(addresses.k_step()) {
            refuse!(
                Indivisible,
                "wgmma reads {} elements along k at once, and the layout has {all_k}",
                addresses.k_step()
            );
        }
        let neighbours = |row, k| (addresses.at(row, k, 0) - addresses.at(0, 0, 0)).abs() == (bits / 8).into();
        let major = match major {
            Some(major) => major,
            None if neighbours(0, 1) => OperandMajor::K,
            None if all_rows > 1 && neighbours(1, 0) => OperandMajor::Mn,
            None => refuse!(Indivisible, "neither along its rows nor along k do its elements lie together"),
        };
        let fit = |rows: u32| {
            check_operand(bits, major, rows)?;
            if !all_rows.is_multiple_of(rows) {
                refuse!(Indivisible, "its {all_rows} rows are no multiple of {rows}");
            }
            // On a small tile two swizzles can be one function, so the others are tried too.
            let any = || SwizzleMode::ALL.into_iter().find_map(|mode| addresses.fit(mode, major, rows).ok());
            named_mode(layout.swizzle(), bits)
                .and_then(|mode| addresses.fit(mode, major, rows))
                .or_else(|why| any().ok_or(why))
        };
        match rows {
            None if all_rows > 64 && all_rows.is_multiple_of(64) => fit(all_rows).or_else(|_| fit(64)),
            _ => fit(rows.unwrap_or(all_rows)),
        }
    }
}

/// The mode that has this swizzle of elements.
pub(crate) fn named_mode(swizzle: Swizzle, element_bits: u32) -> Result<SwizzleMode> {
    let base = 7 - element_bits.ilog2();
    match SwizzleMode::ALL.get(swizzle.bits() as usize) {
        Some(&mode) if swizzle.bits() == 0 || (swizzle.base(), swizzle.shift()) == (base, 3) => Ok(mode),
        _ => refuse!(
            Indivisible,
            "on elements of {element_bits} bits the hardware has Sw<1,{base},3>, Sw<2,{base},3> and Sw<3,{base},3>, \
             and not {swizzle}"
        ),
    }
}

fn tabulate(layout: &SwizzledLayout, element_bytes: u32, address: u32) -> Result<Addresses> {
    let size = layout.inner().size();
    let &[rows, k, ..] = &layout.inner().extents()[..] else {
        refuse!(Invalid, "an operand has a mode of rows and a mode of k, unlike {layout}")
    };
    if size > ADDRESSES {
        refuse!(TooLarge, "its {size} elements are more than shared memory holds");
    }
    let in_bytes = |offset: i64| match checked_product(offset, element_bytes.into())?.saturating_add(address.into()) {
        byte @ 0..ADDRESSES => Ok(byte),
        byte => refuse!(TooLarge, "it reaches byte {byte}, outside the 256 KiB that a descriptor can address"),
    };
    let table = layout.offsets()?.into_iter().map(in_bytes).collect::<Result<_>>()?;
    Ok(Addresses { table, extents: [rows, k, size / rows / k].map(|extent| extent as u32), element_bytes })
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
        write!(f, "{:#018x}: {}; {major}-major, {} rows", self.descriptor.to_bits(), self.descriptor, self.rows)?;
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
        check_operand(element_bits, major, rows)?;
        let bytes = i64::from(element_bits / 8);
        let [rows, width, leading, stride] = [rows, self.swizzle.row_bytes(), self.leading, self.stride].map(i64::from);
        let [width, leading, stride, k] = [width, leading, stride, K_BYTES.into()].map(|n| n / bytes);
        let layout = match (major, self.swizzle) {
            (OperandMajor::K, _) => {
                Layout::new(((8, rows / 8), (k.min(width), (k / width).max(1))), ((width, stride), (1, leading)))
            }
            _ if rows > width && rows % width != 0 => refuse!(Indivisible, "{rows} rows end within a panel of {width}"),
            (OperandMajor::Mn, swizzle) => {
                let (panel, group) = if swizzle == SwizzleMode::None { (stride, leading) } else { (leading, stride) };
                Layout::new(((rows.min(width), (rows / width).max(1)), (8, 2)), ((1, panel), (width, group)))
            }
        };
        let swizzle = Swizzle::new(self.swizzle as u32, 7 - element_bits.ilog2(), 3)?;
        let offset = (i64::from(self.start) - 128 * i64::from(self.base_offset)) / bytes;
        Ok(SwizzledLayout::new(swizzle, offset, crate::coalesce_by(&layout?, (1, 1))?))
    }
}
