//! Tiled copies that follow from where an instruction finds its data, as those of tensor memory do.

use crate::algebra::widen;
use crate::atom::{CopyAtom, CopyOp, TmemAddress, lane_stride, thread_value_counts};
use crate::error::{Result, refuse};
use crate::explain::step;
use crate::leaf::Leaf;
use crate::{IntTuple, Layout, TiledCopy, Tiler, coalesce, composition, filter, left_inverse};

/// `a`, and 0 beyond its end.
fn bounded(a: &Layout) -> Result<Layout> {
    Layout::from_modes([a.clone(), Layout::leaf(1, 0)?])
}

impl TiledCopy {
    /// CuTe's `make_cotiled_copy`: the copy whose (thread, value) lies at `addresses`, in a tensor with the layout
    /// `data`. Its tile is what those addresses reach of each mode, and may have gaps.
    pub fn cotiled(atom: CopyAtom, addresses: &Layout, data: &Layout) -> Result<Self> {
        let inverse = step("inverse", format_args!("left_inverse({data})"), || left_inverse(data))?;
        let indices = step("indices", format_args!("composition(inverse, {addresses})"), || {
            composition(&bounded(&inverse)?, addresses)
        })?;
        let wanted = coalesce(&addresses.mode(1)?)?;
        if coalesce(&composition(&bounded(data)?, indices.mode(1)?)?)? != wanted {
            refuse!(Indivisible, "{} moves the elements at {wanted}, and {data} lacks some of them", atom.op());
        }
        let whole = Layout::column_major(IntTuple::from_iter(data.extents()))?;
        let reached = |mode: usize| {
            let mut modes = 0..;
            let coordinate =
                whole.map_leaves(|leaf| Ok(Leaf::new(leaf.extent, (modes.next() == Some(mode)).into())))?;
            filter(&composition(&coordinate, &indices)?)
        };
        let tiler = step("tiler", "what the indices reach of each mode", || {
            (0..whole.rank()).map(reached).collect::<Result<Tiler>>()
        })?;
        let tile = step("tile", format_args!("composition({whole}, tiler)"), || composition(&whole, &tiler))?;
        let tv =
            step("TV", "composition(left_inverse(tile), indices)", || composition(&left_inverse(&tile)?, &indices))?;
        Self::with_tiler(atom, tv, tiler)
    }

    /// CuTe's `make_tmem_copy` and `make_utccp_copy`, for a tensor with this layout in tensor memory. A load or a store
    /// is made by four warps, each in its own quarter.
    ///
    /// ```
    /// # use lanescope_layout::{atom::*, *};
    /// let access = TmemAccess { shape: TmemShape::Lanes32x32, repeats: 8, is_packed: false };
    /// let atom = CopyAtom::new(CopyOp::LoadTensorMemory(access), 32)?;
    /// let copy = TiledCopy::for_tensor_memory(atom, &Layout::new((128, 64), (1 << 16, 1))?)?;
    /// // Thread 37 gets row 37, eight columns at a time.
    /// let part = copy.partition(Side::Destination, &Tensor::identity((128, 64))?, 37)?;
    /// assert_eq!(part.coordinate((3, 0, 2))?, (37, 19).into());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn for_tensor_memory(atom: CopyAtom, layout: &Layout) -> Result<Self> {
        let values = coalesce(&widen(&atom.op().bit_addresses()?, atom.element_bits().into())?)?;
        let [threads, _] = thread_value_counts(atom.reference());
        let quarter = i64::from(TmemAddress::QUARTER_LANES) * lane_stride(atom.element_bits());
        let threads = match atom.op() {
            CopyOp::SharedToTensorMemory { .. } => Layout::leaf(threads, 0),
            _ => Layout::new((threads, 4), (0, quarter)),
        };
        Self::cotiled(atom, &Layout::from_modes([threads?, values])?, layout)
    }
}
