//! A second run of some clusters, on the memory from before the launch.

use lanescope_isa::Space;
use lanescope_isa::op::Op;

use crate::events::Observer;
use crate::machine::Grid;
use crate::{Error, Options};

/// Whether the kernel has strong accesses to global memory, or cancels clusters. Its clusters then cannot run without the others.
pub(crate) fn synchronizes_clusters(grid: &Grid) -> bool {
    grid.program.code.iter().any(|instruction| match &instruction.op {
        Op::CopyBulk(copy) => copy.is_store() && copy.reduction.is_some(),
        Op::CancelCluster => true,
        op => op.access().is_some_and(|access| {
            access.order.is_strong() && matches!(access.address.space, Space::Global | Space::Generic)
        }),
    })
}

/// Runs `clusters` again on the memory from before the launch. Returns the observer if they all ran to their end.
pub(crate) fn replay<O: Observer>(
    grid: &Grid,
    options: &Options,
    mut clusters: Vec<u64>,
    mut observer: O,
) -> Result<Option<O>, Error> {
    clusters.sort_unstable();
    clusters.dedup();
    let synchronizes = synchronizes_clusters(grid);
    let grid = Grid { selected: if synchronizes { grid.selected } else { Some(&clusters) }, ..*grid };
    let options = Options { waiting: None, ..*options };
    let run = || grid.run_and_undo(|grid| super::run(grid, &options, &mut observer));
    // The journal counts an atomic as a write alone. Otherwise what was never read makes no difference.
    let outcome = match synchronizes {
        true => grid.journal.with_old_contents(grid.global, run),
        false => grid.journal.with_old_inputs(grid.global, run),
    };
    match outcome {
        Ok(outcome) => Ok(outcome.complete.then_some(observer)),
        Err(Error::Limit(_)) => Ok(None),
        Err(other) => Err(other),
    }
}
