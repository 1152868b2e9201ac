//! Which picture shows a value of the calculator.

use super::{banks, layout, rows_and_columns, table, thread_values, tiled_copy, tiled_mma};
use crate::atom::CopyOp;
use crate::calc::{Engine, Kind, Value};
use crate::error::{Result, refuse};
use crate::{Layout, Side, Swizzle, SwizzledLayout, TiledCopy, TiledMma, Tiler};

/// Choices for [`Value::picture`]. Start from the default, and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Colours a layout by bank, for elements of this width. A swizzled one is coloured so anyway, by default for 16
    /// bits.
    pub element_bits: Option<u32>,
    /// Takes a layout as (thread, value) → column-major index in a tile of so many rows and columns.
    pub tile: Option<[i64; 2]>,
    /// The thread that is outlined.
    pub thread: i64,
}

/// As many rows of 128 bytes as it takes for the swizzle to repeat, and at least eight.
fn period(swizzle: Swizzle, element_bits: u32) -> Result<SwizzledLayout> {
    let row = (1024 / i64::from(element_bits.max(1))).max(1);
    let rows = swizzle.period() / row;
    Ok(SwizzledLayout::new(swizzle, 0, Layout::row_major((rows.max(8), row))?))
}

impl Value {
    /// The [`table()`] of a layout or a tensor of rank 2.
    pub fn table(&self) -> Option<Result<String>> {
        let is_distributed = matches!(self.0, Kind::Distributed(_));
        self.as_tensor()
            .filter(|_| !is_distributed)
            .filter(|tensor| tensor.layout.inner().rank() == 2)
            .map(|tensor| table(&tensor))
    }

    /// The SVG picture that suits the value.
    pub fn picture(&self, options: &Options) -> Result<String> {
        let Options { element_bits, tile, thread } = *options;
        match &self.0 {
            Kind::Distributed(tensor) => super::threads::distributed(&tensor.layout, thread),
            Kind::Thread(whole, own) => Value((**whole).clone())
                .picture(&Options { thread: if thread == 0 { *own } else { thread }, ..*options }),
            Kind::View(view) => {
                let (known_tile, pointer_bits) = match &view.storage {
                    Engine::ThreadValue(tile) => (Some(rows_and_columns(tile)), None),
                    other => (None, other.bits()),
                };
                match (view.layout.as_plain(), tile.or(known_tile), element_bits) {
                    (Some(tv), Some(tile), _) => thread_values(tv, tile, thread),
                    (None, Some(_), _) => refuse!(Invalid, "a thread-value layout cannot be swizzled"),
                    (Some(_), None, None) => layout(&view.without_engine()),
                    _ => banks(&view.layout, element_bits.or(pointer_bits).unwrap_or(16)),
                }
            }
            Kind::Swizzle(swizzle) => {
                let bits = element_bits.unwrap_or(16);
                banks(&period(*swizzle, bits)?, bits)
            }
            Kind::MmaAtom(atom, _) => {
                tiled_mma(&TiledMma::over_warps((**atom).clone(), &Layout::leaf(1, 0)?, &Tiler::Keep)?, thread)
            }
            Kind::Mma(mma, _) => tiled_mma(mma, thread),
            Kind::Copy(copy) => tiled_copy(copy, thread),
            Kind::CopyAtom(atom) => {
                // The rows in memory, one below the other.
                let tv = atom.reference();
                let tile = match atom.op() {
                    CopyOp::LoadTensorMemory(access) | CopyOp::StoreTensorMemory(access) => {
                        let lanes = access.shape.lanes() as i64;
                        [lanes, (tv.mode(1)?.size() / lanes).max(1)]
                    }
                    op => {
                        let columns = atom.layout(*op.shared_sides().first().unwrap_or(&Side::Source)).mode(1)?.size();
                        [(tv.size() / columns).max(1), columns]
                    }
                };
                let rows = crate::composition(&crate::right_inverse(&Layout::row_major(tile)?)?, tv)?;
                tiled_copy(&TiledCopy::from_tv((**atom).clone(), rows, tile)?, thread)
            }
            Kind::Shared(memory) => memory.layout.to_cute().and_then(|layout| banks(&layout, memory.bits)),
            Kind::Encoding(_) => refuse!(Invalid, "an encoding needs a shape: draw `tensor<64x64xf16, #name>`"),
            other => refuse!(
                Invalid,
                "{} has no picture: draw a layout, a swizzle, an atom, a tiled MMA or a tiled copy",
                other.noun()
            ),
        }
    }
}
