//! `wgmma`, with descriptors that follow from the layouts of its operands.

use lanescope_layout::atom::{MatrixDescriptor, MmaAtom, OperandMajor, Shape, SwizzleMode};
use lanescope_sim::Type::{Bf16, E4m3, E5m2, F16, F32, S8, S32, Tf32, U8};

use super::code::{Guard, RegisterClass};
use super::registers::{vector, whole_registers};
use super::shared_tile::SharedTile;
use super::tensor::StateSpace;
use super::{Int, Kernel, Tensor, shared_base};
use crate::{Result, refuse};

/// The rows of one instruction.
const ROWS: i64 = 64;
/// The bytes of a row that one instruction sums over.
const K_BYTES: i64 = 32;
/// A descriptor counts in units of this many bytes.
const UNIT_BYTES: i64 = 16;
/// A descriptor's fields hold bytes below this.
const FIELD_LIMIT: i64 = 1 << 18;

/// A mistake to plant in the descriptors of an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DescriptorSlip {
    /// The swizzle is the next narrower one.
    Swizzle,
    /// The stride offset is halved.
    Stride,
    /// The start moves half as far along k as it should.
    Advance,
}

impl Tensor {
    pub(crate) fn with_slip(&self, slip: DescriptorSlip) -> Self {
        let mut tensor = self.clone();
        tensor.slip = Some(slip);
        tensor
    }
}

/// The descriptor, with the start 0, whose layout is that of a tile of (M or N, K) with elements of that `width`.
fn describe(tile: &SharedTile, width: i64) -> Option<(MatrixDescriptor, OperandMajor)> {
    let SharedTile { rows, columns, swizzle, .. } = tile;
    let major = if columns[1] == width { OperandMajor::K } else { OperandMajor::Mn };
    let (lines, along_line) = if major == OperandMajor::K { (rows, columns) } else { (columns, rows) };
    // A field that the tile does not reach gets CuTe's value of one unit.
    let field = |offset: Option<&i64>| {
        let bytes = offset.copied().unwrap_or(UNIT_BYTES);
        (bytes % UNIT_BYTES == 0 && (0..FIELD_LIMIT).contains(&bytes)).then_some(bytes as u32)
    };
    let group_step = field(lines.get(8))?;
    let panel_step = field(along_line.get(swizzle.row_bytes() as usize / width as usize))?;
    let (leading, stride) = match (major, swizzle) {
        (OperandMajor::Mn, SwizzleMode::None) => (group_step, panel_step),
        _ => (panel_step, group_step),
    };
    let descriptor = MatrixDescriptor { leading, stride, swizzle: *swizzle, ..MatrixDescriptor::default() };
    let layout = descriptor.layout(major, rows.len() as u32, K_BYTES as u32).ok()?;
    let is_at = |row: i64, k: i64, offset: i64| layout.inner().eval((row, k * width)) == Ok(offset);
    let agrees = (0..).zip(rows).all(|(row, &offset)| is_at(row, 0, offset))
        && (0..).zip(columns).all(|(k, &offset)| is_at(0, k, offset));
    (agrees && tile.start.is_multiple_of(UNIT_BYTES)).then_some((descriptor, major))
}

impl Kernel {
    /// Returns the register with the descriptor of one instruction's part of an operand, and whether it is transposed.
    fn descriptor(&mut self, operand: &Tensor, rows: i64, [row, step]: [Int; 2]) -> Result<(String, u8)> {
        let name = operand.name();
        let width = operand.bytes();
        let part = |step: Int| SharedTile::of(&operand.tile([rows, K_BYTES / width], [row.clone(), step])?);
        let tile = part(step)?;
        let Some((mut descriptor, major)) = describe(&tile, width) else {
            let layout = &operand.storage.layout;
            let pitch = tile.swizzle.row_bytes();
            refuse!("no descriptor has the layout {layout} of `{name}`: it needs groups of 8 rows, {pitch} bytes apart")
        };
        if major == OperandMajor::Mn && width != 2 {
            refuse!("a wgmma transposes only f16 and bf16, so `{name}` has to be K-major");
        }
        let mut start = tile.start;
        match operand.slip {
            None => {}
            Some(DescriptorSlip::Swizzle) => {
                descriptor.swizzle = SwizzleMode::ALL[(descriptor.swizzle as usize + 3) % 4];
            }
            Some(DescriptorSlip::Stride) => descriptor.stride /= 2,
            Some(DescriptorSlip::Advance) => start = &start - (&start - part(0.into())?.start) / 2,
        }
        self.code.comment(format!("{name}: {major:?}-major, {}", descriptor.to_string().replace("start 0x0, ", "")));
        // In a cluster, the upper bits of a shared address are the block's rank.
        let bits = descriptor.to_bits();
        let low = shared_base() % FIELD_LIMIT / UNIT_BYTES + start / UNIT_BYTES + i64::from(bits as u32);
        let low = self.code.int(&low)?;
        let low = self.code.pure(RegisterClass::Pointer, "cvt.u64.u32", [low]);
        let high = format!("{:#x}", bits >> 32 << 32);
        let whole = self.code.pure(RegisterClass::Pointer, "or.b64", [low, high.as_str().into()]);
        Ok((whole.to_string(), u8::from(major == OperandMajor::Mn)))
    }

    /// Begins `c += a · bᵀ` on the tensor cores. Where `adds` is 0 or less, it begins `c = a · bᵀ`.
    ///
    /// `b` is a tile of (N, K) in shared memory, and `a` one of (M, K) or a fragment. The fragments are those of a tiled
    /// MMA of 16×8 atoms whose warps all lie along M, so the warpgroups take 64 rows each in turn. It is refused unless
    /// a descriptor has each tile's layout.
    ///
    /// A [`wgmma_fence`](Self::wgmma_fence) comes before it, and a [`wgmma_commit`](Self::wgmma_commit) and a
    /// [`wgmma_wait`](Self::wgmma_wait) before the next use of its registers.
    #[track_caller]
    pub fn wgmma(&mut self, c: &Tensor, a: &Tensor, b: &Tensor, adds: impl Into<Int>) -> Result<()> {
        self.begin([c, a, b])?;
        let groups = self.require_warpgroups("a wgmma")?;
        let names = [c, a, b].map(Tensor::name);
        let extents = [c, a, b].map(Tensor::extents);
        let types = [c, a, b].map(Tensor::ty);
        let [c_type, a_type, b_type] = types.map(|ty| ty.name());
        let (scales, can_transpose) = match types {
            [F32 | F16, F16, F16] | [F32, Bf16, Bf16] => (", 1, 1", true),
            [F32, Tf32, Tf32] | [F32 | F16, E4m3 | E5m2, E4m3 | E5m2] => (", 1, 1", false),
            [S32, S8 | U8, S8 | U8] => ("", false),
            _ => refuse!("no wgmma takes {c_type}, {a_type} and {b_type}, as {names:?} have"),
        };
        let atom_k = K_BYTES / b.bytes();
        let a_is_fragment = matches!(a.storage.space, StateSpace::Registers(_));
        let a_extents = |m: i64, k: i64| match a_is_fragment {
            true => vec![atom_k / 2, m, k / atom_k],
            false => vec![m * groups * ROWS, k],
        };
        let (repeats, n, depth) = match (&extents[0][..], &extents[2][..]) {
            (&[4, m, tiles], &[n, k]) if n == 8 * tiles && k % atom_k == 0 && extents[1] == a_extents(m, k) => {
                (m, n, k)
            }
            _ => refuse!("{names:?} have the extents {extents:?}, which make no product for {groups} warpgroups"),
        };
        let shape = Shape::new(ROWS as usize, n as usize, atom_k as usize);
        let is_skipped_width = c.ty() == S32 && n > 32 && n % 16 != 0;
        if MmaAtom::warpgroup_tile(shape, b.ty().bits() as usize, false).is_none() || is_skipped_width {
            refuse!("there is no wgmma {shape} of {b_type}");
        }
        let adds = match self.code.is_negative(&(adds.into() * -1))? {
            Guard::Always => "1".into(),
            Guard::Never => "0".into(),
            Guard::When(predicate) => predicate.to_string(),
        };
        let registers = |fragment: Tensor| match whole_registers(&fragment.register_bytes()?) {
            Some(registers) => Ok(vector(&registers)),
            None => refuse!("the values of `{}` do not lie in their registers as a wgmma needs them", fragment.name()),
        };
        self.code.comment(format!("{} += {} * {}", names[0], names[1], names[2]));
        for step in 0..depth / atom_k {
            let (b, b_transposed) = self.descriptor(b, n, [0.into(), step.into()])?;
            for repeat in 0..repeats {
                let (a, transposed) = if a_is_fragment {
                    (registers(a.at(1, repeat)?.at(1, step)?)?, format!(", {b_transposed}"))
                } else {
                    let (a, a_transposed) =
                        self.descriptor(a, ROWS, [self.warpgroup() + repeat * groups, step.into()])?;
                    (a, format!(", {a_transposed}, {b_transposed}"))
                };
                let transposed = if can_transpose { &transposed } else { "" };
                let adds = if step == 0 { &adds } else { "1" };
                self.code.emit(format!(
                    "wgmma.mma_async.sync.aligned.{shape}.{c_type}.{a_type}.{b_type} {}, {a}, {b}, {adds}{scales}{transposed}",
                    registers(c.at(1, repeat)?)?
                ));
            }
            self.code.check_length()?;
        }
        Ok(())
    }

    #[track_caller]
    fn emit_for_warpgroups(&mut self, instruction: String) -> Result<()> {
        self.require_warpgroups("a wgmma")?;
        self.emit(instruction);
        Ok(())
    }

    /// Orders what this warpgroup has done to registers before the `wgmma`s that follow.
    #[track_caller]
    pub fn wgmma_fence(&mut self) -> Result<()> {
        self.emit_for_warpgroups("wgmma.fence.sync.aligned".into())
    }

    /// Makes a group of this warpgroup's `wgmma`s since the last one.
    #[track_caller]
    pub fn wgmma_commit(&mut self) -> Result<()> {
        self.emit_for_warpgroups("wgmma.commit_group.sync.aligned".into())
    }

    /// Waits until at most `pending` of this warpgroup's groups are in flight.
    #[track_caller]
    pub fn wgmma_wait(&mut self, pending: u32) -> Result<()> {
        self.emit_for_warpgroups(format!("wgmma.wait_group.sync.aligned {pending}"))
    }
}
