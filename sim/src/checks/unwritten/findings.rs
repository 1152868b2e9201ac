//! One finding for each line that reads something unwritten to any effect.

use std::mem::discriminant;

use lanescope_isa::{Lanes, Pc, Space};
use lanescope_layout::atom::TmemAddress;

use crate::detail::{Role, UninitializedRead, UnwrittenSource};
use crate::events::tensor_place;
use crate::machine::Grid;
use crate::report::{SourceLine, finding_locations};
use crate::shadow::marks::{Escape, Sink, Source};
use crate::{Detail, Finding, Report};

/// Reads that are `explained` by another finding are left out.
pub(super) fn report(mut all: Vec<Escape>, grid: &Grid, explained: impl Fn(Pc) -> bool, report: &mut Report) {
    all.retain(|escape| !explained(escape.first_read.pc));
    let cause = |Escape { first_read, .. }: &Escape| {
        let space = if let Source::Memory(space, _) = first_read.source { Some(space) } else { None };
        (SourceLine::of(grid.program, first_read.pc), discriminant(&first_read.source), space)
    };
    while let Some(first) = all.first().map(cause) {
        let group: Vec<_> = all.extract_if(.., |escape| cause(escape) == first).collect();
        report.findings.push(finding(grid, &group));
    }
}

/// Whether it is a value of an input that nothing has ever written any of, and only reaches an output.
fn is_from_unfilled_input(grid: &Grid, escape: &Escape) -> bool {
    let (Source::Memory(Space::Global, address), Sink::Output(_)) = (escape.first_read.source, escape.sink) else {
        return false;
    };
    let Some(input) = grid.global.near(address).filter(|input| input.is_all_unwritten()) else { return false };
    grid.journal.written_allocations(grid.global).all(|output| output.address != input.address)
}

fn finding(grid: &Grid, group: &[Escape]) -> Finding {
    let Escape { first_read, pc, cluster, warp, lane, .. } = group[0];
    let thread = grid.thread_id(cluster, warp, lane);
    let source = match first_read.source {
        Source::Memory(Space::Shared, address) => {
            UnwrittenSource::Shared { address: grid.shared_address(address as u32) }
        }
        Source::Memory(Space::Global, address) => UnwrittenSource::Global { address: grid.global_address(address) },
        Source::Memory(Space::Tensor, address) => {
            let TmemAddress { lane, column } = tensor_place(address as u32);
            UnwrittenSource::TensorMemory { lane, column }
        }
        Source::Memory(_, offset) => UnwrittenSource::Local { offset },
        Source::AbsentLane(lane) => UnwrittenSource::AbsentLane { lane: lane.into() },
        Source::Register | Source::Numbered(_) => UnwrittenSource::Register,
    };
    let detail = Detail::UninitializedRead(UninitializedRead {
        instruction: grid.program[first_read.pc].op.name(),
        source,
        thread,
        effect: group[0].effect(grid),
        is_unfilled_input: group.iter().all(|escape| is_from_unfilled_input(grid, escape)),
    });
    let places = if pc == first_read.pc {
        vec![(pc, Role::Lanes { warp: thread.warp, lanes: Lanes::only(lane).into(), thread: None })]
    } else {
        vec![(first_read.pc, Role::Read { block: thread.warp.block }), (pc, Role::Use { thread: Some(thread) })]
    };
    let further = group.iter().map(|escape| (escape.pc, Role::Use { thread: None }));
    let locations = finding_locations(grid.program, places, further);
    let count = group.iter().map(|escape| escape.count).sum();
    Finding { count, ..Finding::in_language(grid.program.language, detail, locations) }
}
