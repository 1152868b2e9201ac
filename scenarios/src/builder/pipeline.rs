//! A ring of stages in shared memory, which a producer fills with tensor copies and consumers read.

use super::roles::WARP_THREADS;
use super::{Int, Kernel, Mbarrier, Mbarriers};
use crate::Result;

/// Two barriers for each stage: one that says it is full, and one that says it is empty.
///
/// Both sides count their steps from 0. With three stages, step 7 uses stage 1 for the third time. So its consumers wait
/// for phase 2 of `full[1]`, and its producer for phase 1 of `empty[1]`, which ends when step 4 has been released.
#[derive(Clone, Debug)]
pub struct Pipeline {
    full: Mbarriers,
    empty: Mbarriers,
    stages: i64,
    /// The number of blocks to which a consumer releases a stage.
    blocks: i64,
}

impl Pipeline {
    /// The number of stages.
    pub fn stages(&self) -> i64 {
        self.stages
    }

    /// The stage that a step uses.
    pub fn stage(&self, step: &Int) -> Int {
        step % self.stages
    }
}

impl Kernel {
    /// A pipeline that one thread fills, and so many warps of its block read. Its barriers are set up as
    /// [`mbarriers`](Self::mbarriers) are.
    #[track_caller]
    pub fn pipeline(&mut self, name: &str, stages: i64, warps: i64) -> Result<Pipeline> {
        self.pipeline_among(name, stages, warps, 1)
    }

    /// A pipeline for [multicast](Self::multicast_tile): a stage is empty when those warps of all blocks of the cluster
    /// have released it.
    #[track_caller]
    pub fn cluster_pipeline(&mut self, name: &str, stages: i64, warps: i64) -> Result<Pipeline> {
        self.pipeline_among(name, stages, warps, self.cluster.unwrap_or(1))
    }

    #[track_caller]
    fn pipeline_among(&mut self, name: &str, stages: i64, warps: i64, blocks: i64) -> Result<Pipeline> {
        let full = self.mbarriers(&format!("{name}_full"), stages, 1)?;
        let empty = self.mbarriers(&format!("{name}_empty"), stages, warps.saturating_mul(blocks))?;
        Ok(Pipeline { full, empty, stages, blocks })
    }

    #[track_caller]
    fn wait_empty(&mut self, pipeline: &Pipeline, step: &Int) -> Result<()> {
        self.wait_for(&pipeline.empty.at(pipeline.stage(step))?, step / pipeline.stages - 1)
    }

    /// The producer waits until the step's stage is empty, and says how many bytes will fill it. It returns the barrier
    /// for the copies.
    #[track_caller]
    pub fn acquire(&mut self, pipeline: &Pipeline, step: &Int, bytes: i64) -> Result<Mbarrier> {
        self.wait_empty(pipeline, step)?;
        let full = pipeline.full.at(pipeline.stage(step))?;
        self.arrive_expecting(&full, bytes)?;
        Ok(full)
    }

    /// A consumer waits until the step's stage is full.
    #[track_caller]
    pub fn wait_full(&mut self, pipeline: &Pipeline, step: &Int) -> Result<()> {
        self.wait_for(&pipeline.full.at(pipeline.stage(step))?, step / pipeline.stages)
    }

    /// A consumer's warp gives the step's stage back.
    #[track_caller]
    pub fn release(&mut self, pipeline: &Pipeline, step: &Int) -> Result<()> {
        let empty = pipeline.empty.at(pipeline.stage(step))?;
        self.arrive_as_warp(&empty, pipeline.blocks)
    }

    /// Counts one arrival for the warp, after all that its lanes have done. With several `blocks` it arrives in each of
    /// the cluster's first so many.
    #[track_caller]
    pub(crate) fn arrive_as_warp(&mut self, barrier: &Mbarrier, blocks: i64) -> Result<()> {
        self.emit("bar.warp.sync 0xffffffff".into());
        self.if_below(self.thread() % WARP_THREADS, blocks, |k, lane| {
            k.arrive_here(barrier, (blocks > 1).then_some(lane))
        })
    }

    /// The producer waits until all of its `steps` have been released. In a cluster, that keeps its block alive for as
    /// long as others arrive at its barriers.
    #[track_caller]
    pub fn drain(&mut self, pipeline: &Pipeline, steps: &Int) -> Result<()> {
        for ahead in 0..pipeline.stages {
            self.wait_empty(pipeline, &(steps + ahead))?;
        }
        Ok(())
    }
}
