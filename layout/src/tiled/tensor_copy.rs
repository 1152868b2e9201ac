//! The tensor copy that CuTe makes from a tensor, a tile of it and a layout in shared memory.
//!
//! The box follows shared memory from its first element on, for as long as each further mode starts a new axis of the
//! tensor. The map's axes are then in the order of shared memory, whatever their order in the tensor.

use crate::atom::{CopyAtom, CopyOp, MapBox, MapElement, SwizzleMode, TensorMap};
use crate::error::{Result, checked_product, refuse};
use crate::explain::step;
use crate::leaf::{Axis, Leaf, Leaves};
use crate::{IntTuple, Layout, TiledCopy, coalesce, composition, right_inverse, tile_to_shape};

/// What CuTe's `make_tma_atom` derives.
#[derive(Clone, Debug)]
pub(crate) struct TensorCopy {
    tensor: Layout,
    /// Index in the tile → coordinate in the tensor.
    tile: Layout,
    /// Offset in shared memory → index in the tile.
    inverse: Layout,
    /// For each axis of the map: the extent of the box, and the leaves of the tensor that it runs through.
    axes: Vec<(i64, Vec<usize>)>,
    /// Among how many blocks a multicast divides the box.
    blocks: i64,
}

impl TensorCopy {
    /// `select` picks a block's tile from the coordinates of the tensor.
    pub(crate) fn new(
        tensor: &Layout,
        shared: &Layout,
        select: impl FnOnce(&Layout) -> Result<Layout>,
        blocks: i64,
    ) -> Result<Self> {
        tensor.reject_coordinate_strides()?;
        let identity = Layout::identity(&tensor.shape(), 0)?;
        let tile = select(&identity)?;
        if tile.size() != shared.size() {
            refuse!(
                Invalid,
                "the tile has {} elements, and the layout in shared memory {}",
                tile.size(),
                shared.size()
            );
        }
        let inverse = step("inv_smem_layout", format_args!("right_inverse({shared})"), || right_inverse(shared))?;
        let formula = format_args!("coalesce(composition({tile}, inv_smem_layout))");
        let in_order = step("sidx2gmode", formula, || coalesce(&composition(&tile, &inverse)?))?;
        let mut axes: Vec<(i64, Vec<usize>)> = Vec::new();
        for leaf in in_order.leaves().iter().take_while(|leaf| leaf.stride == 1) {
            let Some(index) = identity.leaves().iter().position(|own| own.axis == leaf.axis) else { break };
            let stride = |index: usize| tensor.leaves()[index].stride;
            match axes.last_mut() {
                Some((extent, leaves))
                    if extent.checked_mul(stride(leaves[0])) == Some(stride(index))
                        && *extent * leaf.extent <= TensorMap::MAX_BOX_EXTENT =>
                {
                    *extent *= leaf.extent;
                    leaves.push(index);
                }
                _ => axes.push((leaf.extent, vec![index])),
            }
        }
        if axes.is_empty() {
            refuse!(Indivisible, "shared memory does not start with neighbours along an axis of the tensor");
        }
        for (index, leaf) in tensor.leaves().iter().enumerate() {
            if leaf.extent > 1 && leaf.stride != 0 && axes.iter().all(|(_, leaves)| !leaves.contains(&index)) {
                axes.push((1, vec![index]));
            }
        }
        if axes.len() > TensorMap::MAX_RANK {
            refuse!(
                Invalid,
                "the map would have {} axes, and merging those beyond the fifth is not implemented",
                axes.len()
            );
        }
        let copy = Self { tensor: tensor.clone(), tile, inverse, axes, blocks };
        if blocks < 1 || copy.box_size() % blocks != 0 {
            refuse!(Indivisible, "{blocks} blocks cannot share a box of {} elements", copy.box_size());
        }
        Ok(copy)
    }

    fn box_size(&self) -> i64 {
        self.axes.iter().map(|(extent, _)| extent).product()
    }

    pub(crate) fn atom(&self, name: &'static str, element_bits: u32) -> Result<CopyAtom> {
        let Ok(bits) = checked_product(self.box_size(), element_bits.into())?.try_into() else {
            refuse!(TooLarge, "a box of {} elements is more than any shared memory", self.box_size())
        };
        CopyAtom::new(CopyOp::Tensor { name, bits }, element_bits)
    }

    /// The copy of the whole tile, whose "threads" are the blocks of a multicast.
    pub(crate) fn tiled(&self, atom: CopyAtom) -> Result<TiledCopy> {
        let one_box = Layout::from_modes([composition(&self.inverse, self.box_size())?])?;
        let values = tile_to_shape(&one_box, self.tile.size())?;
        let shares = Layout::new(self.blocks, self.box_size() / self.blocks)?;
        let blocks = composition(&self.inverse, composition(&shares, Layout::column_major(self.blocks)?)?)?;
        TiledCopy::from_tv(atom, Layout::from_modes([blocks, values])?, self.tile.extents())
    }

    /// A coordinate of a tensor of that shape → the coordinates that the instruction takes.
    pub(crate) fn coordinates(&self, shape: &IntTuple) -> Result<Layout> {
        let mut strides = Leaves::from_elem(Leaf::UNIT, self.tensor.leaves().len());
        for (axis, (_, leaves)) in self.axes.iter().enumerate() {
            let stride = |index: usize| self.tensor.leaves()[index].stride;
            for &index in leaves.iter().filter(|&&index| stride(index) != 0) {
                let scale = stride(index).checked_div(stride(leaves[0])).unwrap_or(0);
                strides[index] = Leaf { axis: Axis::NONE.inside(axis)?, ..Leaf::new(1, scale) };
            }
        }
        let mut strides = strides.into_iter();
        Layout::new(shape, self.tensor.stride())?
            .map_leaves(|leaf| Ok(Leaf { extent: leaf.extent, ..strides.next().unwrap_or(leaf) }))
    }

    /// The map, with the box that one block of a multicast copies.
    pub(crate) fn map(&self, address: u64, element: MapElement, swizzle: SwizzleMode) -> Result<TensorMap> {
        let mut dims = Vec::new();
        let mut strides = Vec::new();
        for (_, leaves) in &self.axes {
            let merged = Layout::flat(leaves.iter().map(|&index| self.tensor.leaves()[index]).collect())?;
            let stride = merged.leaves()[0].stride;
            dims.push(((merged.cosize()? - 1) / stride.max(1) + 1) as u64);
            strides.push(checked_product(stride, element.bytes().into())? as u64);
        }
        if strides.remove(0) != element.bytes().into() {
            refuse!(Invalid, "the mode that is contiguous in shared memory is not so in the tensor");
        }
        let mut extents: Vec<_> = self.axes.iter().map(|&(extent, _)| extent).collect();
        let mut blocks = self.blocks;
        for extent in extents.iter_mut().rev() {
            let parts = blocks.min(*extent);
            if *extent % parts != 0 || blocks % parts != 0 {
                refuse!(Indivisible, "{blocks} blocks cannot share an axis of {extent}");
            }
            *extent /= parts;
            blocks /= parts;
        }
        let extents = extents.into_iter().map(|extent| extent.try_into().unwrap_or(u32::MAX)).collect();
        let mut map = TensorMap::new(address, element, dims, strides, MapBox::Tiled(extents));
        map.swizzle = swizzle;
        map.check().map(|()| map)
    }
}
