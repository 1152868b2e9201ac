//! The main loop: while one stage of shared memory is used, copies into the others are in flight.

use super::fault::{FaultInjector, MISSING_BARRIER, MISSING_WAIT};
use crate::Result;
use crate::builder::{Int, Kernel};

pub(super) const SOURCE: (&str, &str) = (file!(), include_str!("pipeline.rs"));

/// Calls `fill` and later `compute` for each step, with the step and its stage. Copies that were begun before count as
/// part of the first step.
pub(super) fn pipeline(
    k: &mut Kernel,
    steps: Int,
    stages: i64,
    injector: &FaultInjector,
    fill: impl Fn(&mut Kernel, &Int, &Int) -> Result<()>,
    compute: impl FnOnce(&mut Kernel, &Int, &Int) -> Result<()>,
) -> Result<()> {
    let prefetch = |k: &mut Kernel, step: Int| {
        k.if_below(step, &steps, |k, step| fill(k, &step, &(&step % stages)))?;
        // Even an empty group is committed, so that the count of groups in flight stays the same to the end.
        k.commit_group();
        Result::Ok(())
    };
    for step in 0..stages - 1 {
        prefetch(k, step.into())?;
    }
    k.repeat("step", &steps, |k, step| {
        if stages == 1 {
            k.barrier();
            prefetch(k, step.clone())?;
        }
        if !injector.injects(&MISSING_WAIT) {
            k.wait_group((stages - 2).max(0) as u32);
        }
        // All threads' copies of this step have landed, and all have finished with the stage of the step before.
        if !injector.injects(&MISSING_BARRIER) {
            k.barrier();
        }
        if stages > 1 {
            prefetch(k, &step + (stages - 1))?;
        }
        compute(k, &step, &(&step % stages))
    })
}
