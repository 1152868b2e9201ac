//! Tensor copies (TMA). Their maps follow from the layouts of the two tiles.

use lanescope_layout::Layout;
use lanescope_sim::{MapBox, MapElement, SwizzleMode, TensorMap, Type};

use super::code::RegisterClass;
use super::shared_tile::SharedTile;
use super::tensor::StateSpace;
use super::{BufferMap, Int, Kernel, Mbarrier, Tensor, shared_base};
use crate::{Result, refuse};

const MAX_BOX_EXTENT: usize = 256;
/// A box starts at a multiple of this in shared memory.
const BOX_ALIGNMENT: i64 = 128;
/// A box starts at a multiple of this in its row of the tensor.
const COLUMN_ALIGNMENT: i64 = 16;

/// The operands of the instruction that copies one box.
struct BoxOperands {
    /// The number of the map's axes.
    rank: usize,
    global: String,
    shared: String,
}

/// The longest run, of at most `limit`, such that all `offsets` come in such runs with that `step`.
fn longest_run(offsets: &[i64], step: i64, limit: usize) -> usize {
    let is_even = |run: &[i64]| run.windows(2).all(|pair| pair[1] - pair[0] == step);
    let fits = |&length: &usize| offsets.len().is_multiple_of(length) && offsets.chunks(length).all(is_even);
    (1..=limit).rfind(fits).unwrap_or(1)
}

/// Types that maps lack are copied as they are, and so is tf32, which a map of that type would round.
fn map_element(ty: Type) -> MapElement {
    match ty {
        Type::F16 => MapElement::F16,
        Type::Bf16 => MapElement::Bf16,
        Type::F32 | Type::Tf32 => MapElement::F32,
        Type::S32 => MapElement::I32,
        _ => MapElement::U8,
    }
}

/// The coordinates of the first element of a view whose rows and columns run along the last two axes of its buffer.
fn window_start(global: &Tensor) -> Result<Vec<Int>> {
    let [rows, columns] = global.matrix_extents()?;
    let start = global.unswizzled_position(0)?.coordinates;
    let mut is_window = start.len() >= 2 && global.tile_ends.is_empty();
    for (axes_after, count, step) in [(1, rows, 1), (0, columns, rows)] {
        for index in 0..count {
            let coordinates = global.unswizzled_position(index * step)?.coordinates;
            let moved = coordinates.iter().zip(&start).rev().map(|(now, first)| (now - first).as_constant());
            is_window &= moved.enumerate().all(|(after, by)| by == Some(if after == axes_after { index } else { 0 }));
        }
    }
    if !is_window {
        refuse!("a tensor copy takes a whole tile along the last two axes of `{}`, unlike this view", global.name());
    }
    Ok(start)
}

impl Kernel {
    pub(super) fn map_parameter(&self, index: usize) -> String {
        format!("{}$map{index}", self.name)
    }

    /// Returns the index of the map of `global`'s buffer with such a box.
    fn tensor_map(&mut self, global: &Tensor, [rows, columns]: [usize; 2], swizzle: SwizzleMode) -> Result<usize> {
        let name = global.name();
        let buffer = self.buffers.iter().position(|buffer| buffer.name == name);
        let (StateSpace::Global(_), Some(buffer)) = (&global.storage.space, buffer) else {
            refuse!("`{name}` is not in global memory")
        };
        let dims: Vec<_> = self.buffers[buffer].shape.iter().rev().copied().collect();
        let strides =
            (1..dims.len()).map(|axis| dims[..axis].iter().product::<u64>() * global.bytes() as u64).collect();
        let mut extents = vec![columns as u32, rows as u32];
        extents.resize(dims.len(), 1);
        let mut map = TensorMap::new(0, map_element(global.ty()), dims, strides, MapBox::Tiled(extents));
        map.swizzle = swizzle;
        map.l2_promotion = 128;
        map.check().or_else(|why| refuse!("there is no tensor map for `{name}`: {why}"))?;
        let map = BufferMap { buffer, map };
        Ok(self.tensor_maps.iter().position(|known| *known == map).unwrap_or_else(|| {
            self.tensor_maps.push(map);
            self.tensor_maps.len() - 1
        }))
    }

    /// Cuts a tile into the largest boxes that lie in shared memory as a tensor copy leaves them.
    fn boxes(&mut self, global: &Tensor, shared: &Tensor) -> Result<Vec<BoxOperands>> {
        self.require_hopper("a tensor copy")?;
        let name = shared.name();
        if (global.ty(), global.extents()) != (shared.ty(), shared.extents()) {
            refuse!("the tiles of `{}` and `{name}` differ in their type or their extents", global.name());
        }
        let tile = SharedTile::of(shared)?;
        let start = window_start(global)?;
        let bytes = shared.bytes();
        let swizzled_columns = (i64::from(tile.swizzle.row_bytes()) / bytes) as usize;
        let is_swizzled = tile.swizzle != SwizzleMode::None;
        let width = longest_run(&tile.columns, bytes, if is_swizzled { swizzled_columns } else { MAX_BOX_EXTENT });
        let pitch = if is_swizzled { swizzled_columns } else { width } as i64 * bytes;
        let height = longest_run(&tile.rows, pitch, MAX_BOX_EXTENT);
        let index = self.tensor_map(global, [height, width], tile.swizzle)?;
        let parameter = self.code.pure(RegisterClass::Pointer, "mov.b64", [self.map_parameter(index).as_str().into()]);
        let map = self.code.pure(RegisterClass::Pointer, "cvta.param.u64", [parameter]);

        let mut boxes = Vec::new();
        for column in (0..tile.columns.len()).step_by(width) {
            for row in (0..tile.rows.len()).step_by(height) {
                let offset = &tile.start + tile.rows[row] + tile.columns[column];
                if !offset.is_multiple_of(BOX_ALIGNMENT) {
                    let layout = &shared.storage.layout;
                    refuse!("a box of `{name}` starts at no multiple of {BOX_ALIGNMENT} bytes in its layout {layout}");
                }
                let mut coordinates: Vec<_> = start.iter().rev().cloned().collect();
                coordinates[0] = &coordinates[0] + column as i64;
                coordinates[1] = &coordinates[1] + row as i64;
                if !(&coordinates[0] * bytes).is_multiple_of(COLUMN_ALIGNMENT) {
                    refuse!(
                        "a box starts at no multiple of {COLUMN_ALIGNMENT} bytes in its row of `{}`",
                        global.name()
                    );
                }
                let operands = coordinates.iter().map(|coordinate| Ok(self.code.int(coordinate)?.to_string()));
                let global = format!("[{map}, {{{}}}]", operands.collect::<Result<Vec<_>>>()?.join(", "));
                let shared = format!("[{}]", self.code.int(&(shared_base() + offset))?);
                boxes.push(BoxOperands { rank: start.len(), global, shared });
            }
            self.code.check_length()?;
        }
        Ok(boxes)
    }

    /// Begins to copy a tile from global to shared memory, with zeros for what lies beyond the edge. `barrier` counts
    /// all its bytes. One thread does this, as under [`first_of`](Self::first_of).
    ///
    /// The columns are the contiguous axis. The tensor map, which becomes a parameter of the kernel, has the swizzle of
    /// `to` and the largest box that its layout allows.
    #[track_caller]
    pub fn load_tile(&mut self, from: &Tensor, to: &Tensor, barrier: &Mbarrier) -> Result<()> {
        self.begin([from, to])?;
        self.load_boxes(from, to, barrier, "", "")
    }

    /// [`load_tile`](Self::load_tile) into the same place of several blocks of the cluster, each of which counts the
    /// bytes at its own `barrier`. Their ranks are `first` plus each offset of `ranks`.
    #[track_caller]
    pub fn multicast_tile(
        &mut self,
        from: &Tensor,
        to: &Tensor,
        barrier: &Mbarrier,
        first: &Int,
        ranks: &Layout,
    ) -> Result<()> {
        self.begin([from, to])?;
        self.require_ranks(&0.into(), ranks.size() - 1)?;
        let mut pattern = 0;
        for rank in ranks.offsets()? {
            self.require_ranks(&rank.into(), 0).and(self.require_ranks(first, rank))?;
            pattern |= 1 << rank;
        }
        let first = self.code.int(first)?;
        let mask = self.code.pure(RegisterClass::Word, "shl.b32", [pattern.into(), first]);
        let mask = self.code.pure(RegisterClass::Half, "cvt.u16.u32", [mask]);
        self.load_boxes(from, to, barrier, ".multicast::cluster", &format!(", {mask}"))
    }

    fn load_boxes(&mut self, from: &Tensor, to: &Tensor, barrier: &Mbarrier, modifier: &str, mask: &str) -> Result<()> {
        self.code.comment(format!("{} = {}", to.name(), from.name()));
        let barrier = self.barrier_address(barrier)?;
        for BoxOperands { rank, global, shared } in self.boxes(from, to)? {
            self.code.emit(format!(
                "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes{modifier} \
                 {shared}, {global}, {barrier}{mask}"
            ));
        }
        Ok(())
    }

    /// Begins to copy a tile from shared to global memory, without what lies beyond the edge, as one group of stores.
    /// The threads that wrote the tile need a [`proxy_fence`](Self::proxy_fence) and then a barrier before it.
    #[track_caller]
    pub fn store_tile(&mut self, from: &Tensor, to: &Tensor) -> Result<()> {
        self.begin([from, to])?;
        self.code.comment(format!("{} = {}", to.name(), from.name()));
        for BoxOperands { rank, global, shared } in self.boxes(to, from)? {
            self.code.emit(format!("cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group {global}, {shared}"));
        }
        self.code.emit("cp.async.bulk.commit_group");
        Ok(())
    }

    /// Waits until at most `pending` of this thread's [`store_tile`](Self::store_tile)s still read shared memory.
    #[track_caller]
    pub fn wait_stores(&mut self, pending: u32) -> Result<()> {
        self.require_hopper("a tensor copy")?;
        self.emit(format!("cp.async.bulk.wait_group.read {pending}"));
        Ok(())
    }

    /// Lets tensor copies and `wgmma`s see what this thread has stored to shared memory.
    #[track_caller]
    pub fn proxy_fence(&mut self) -> Result<()> {
        self.require_hopper("a proxy fence")?;
        self.emit("fence.proxy.async.shared::cta".into());
        Ok(())
    }
}
