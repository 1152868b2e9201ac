//! The data path of an operand: by tensor copies into stages of shared memory, where a `wgmma` reads it.

use lanescope_layout::Layout;

use crate::Result;
use crate::builder::{DescriptorSlip, Int, Kernel, Mbarrier, Pipeline, Tensor};
use crate::design::common::Major;
use crate::design::fault::{self, FaultInjector};
use crate::design::smem::{FragmentLoad, SmemLayout, Tile};

/// The blocks of a cluster that need the same tile. Each loads a slice of its rows for all of them.
pub(super) struct Sharers {
    pub(super) count: i64,
    /// The distance between their ranks.
    pub(super) stride: i64,
}

pub(super) struct TiledOperand {
    major: Major,
    /// The rows of a tile as it lies in memory, and its contiguous columns.
    shape: [i64; 2],
    global: Tensor,
    /// Rows, contiguous columns, and stages.
    shared: Tensor,
    sharers: Sharers,
}

impl TiledOperand {
    /// Declares the stages for tiles with these extents in M or N, and in K.
    pub(super) fn new(
        k: &mut Kernel,
        global: &Tensor,
        major: Major,
        tile: [i64; 2],
        smem: &SmemLayout,
        stages: i64,
    ) -> Result<Self> {
        let ty = global.ty();
        let shape @ [rows, columns] = major.in_memory(tile);
        let stage = Tile { rows, columns, bytes: global.bytes(), load: FragmentLoad::Ldmatrix };
        let shared = k.shared(&format!("s{}", global.name()), ty, smem.layout(stage, stages)?)?;
        Ok(Self { major, shape, global: global.clone(), shared, sharers: Sharers { count: 1, stride: 1 } })
    }

    pub(super) fn shared_by(self, sharers: Sharers) -> Self {
        Self { sharers, ..self }
    }

    /// The bytes of one stage.
    pub(super) fn bytes(&self) -> i64 {
        self.shape[0] * self.shape[1] * self.global.bytes()
    }

    /// Begins to copy the tile that starts there in M or N, and in K.
    #[track_caller]
    pub(super) fn fill(&self, k: &mut Kernel, start: [Int; 2], stage: &Int, barrier: &Mbarrier) -> Result<()> {
        let Sharers { count, stride } = self.sharers;
        let [row, column] = self.major.in_memory(start);
        let slice = [self.shape[0] / count, self.shape[1]];
        let own = k.rank() / stride % count;
        let from = self.global.window(slice, [row + &own * slice[0], column])?;
        let to = self.shared.at(2, stage)?.tile(slice, [own, 0.into()])?;
        if count == 1 {
            return k.load_tile(&from, &to, barrier);
        }
        let first = k.rank() % stride + k.rank() / (stride * count) * (stride * count);
        k.multicast_tile(&from, &to, barrier, &first, &Layout::new(count, stride)?)
    }

    /// A stage as (M or N, K).
    pub(super) fn stage(&self, stage: &Int) -> Result<Tensor> {
        let tile = self.shared.at(2, stage)?;
        if self.major == Major::K { Ok(tile) } else { tile.transposed() }
    }

    /// A [`stage`](Self::stage) of operand A, with the fault that is to be planted in its descriptors.
    pub(super) fn stage_of_a(&self, stage: &Int, injector: &FaultInjector) -> Result<Tensor> {
        let tile = self.stage(stage)?;
        let is_swizzled = tile.without_swizzle().is_some();
        let has_steps = tile.extents()[1] * i64::from(tile.ty().bits()) > 256;
        let slips = [
            (is_swizzled, &fault::DESCRIPTOR_SWIZZLE, DescriptorSlip::Swizzle),
            (true, &fault::DESCRIPTOR_STRIDE, DescriptorSlip::Stride),
            (has_steps, &fault::DESCRIPTOR_ADVANCE, DescriptorSlip::Advance),
        ];
        let planted = slips.into_iter().find(|(has_place, fault, _)| *has_place && injector.injects(fault));
        Ok(planted.map_or_else(|| tile.clone(), |(.., slip)| tile.with_slip(slip)))
    }
}

/// [`Kernel::acquire`], with the faults that a producer can have.
#[track_caller]
pub(super) fn acquire(
    k: &mut Kernel,
    pipeline: &Pipeline,
    step: &Int,
    bytes: i64,
    injector: &FaultInjector,
) -> Result<Mbarrier> {
    let step = step + if injector.injects(&fault::PRODUCER_PARITY) { pipeline.stages() } else { 0 };
    k.acquire(pipeline, &step, if injector.injects(&fault::EXPECT_TOO_MANY) { 2 * bytes } else { bytes })
}
