//! One finding for each line that reads something unwritten to any effect.

use std::mem::discriminant;

use lanescope_isa::{Pc, Space};

use crate::machine::Grid;
use crate::report::name_of;
use crate::report::{Line, locate};
use crate::shadow::{Escape, Sink, Source};
use crate::{Detail, Finding, Kind, Report};

/// Reads that are `explained` by another finding are left out.
pub(super) fn report(mut all: Vec<Escape>, grid: &Grid, explained: impl Fn(Pc) -> bool, report: &mut Report) {
    all.retain(|escape| !explained(escape.cause.pc));
    let cause = |Escape { cause, .. }: &Escape| {
        let space = if let Source::Memory(space, _) = cause.source { Some(space) } else { None };
        (Line::of(grid.program, cause.pc), discriminant(&cause.source), space)
    };
    while let Some(first) = all.first().map(cause) {
        let group: Vec<_> = all.extract_if(.., |escape| cause(escape) == first).collect();
        report.findings.push(finding(grid, &group));
    }
}

/// Whether it is a value of an input that nothing has ever written any of, and only reaches an output.
fn is_from_unfilled_input(grid: &Grid, escape: &Escape) -> bool {
    let (Source::Memory(Space::Global, address), Sink::Output(_)) = (escape.cause.source, escape.sink) else {
        return false;
    };
    let Some(input) = grid.global.near(address).filter(|input| input.is_all_unwritten()) else { return false };
    grid.journal.written_allocations(grid.global).all(|output| output.address != input.address)
}

fn finding(grid: &Grid, group: &[Escape]) -> Finding {
    let Escape { cause, sink, pc, block, warp, lane, .. } = group[0];
    let (what, place, help) = match cause.source {
        Source::Memory(Space::Shared, address) => (
            "shared memory that nothing wrote",
            format!("nothing in the block has written {}", grid.shared_name(address as u32)),
            "write these bytes first, with zeros where there is no data (`cp.async` does that with a source size of 0), \
             or keep what comes of them from being used",
        ),
        Source::Memory(Space::Global, address) => (
            "global memory that nothing wrote",
            format!("nothing has written {} since it was allocated", grid.global_name(address)),
            "fill it before the launch, as with `cudaMemcpy` or `cudaMemset`: `cudaMalloc` does not clear memory",
        ),
        Source::Memory(_, address) => (
            "local memory that nothing wrote",
            format!("the thread has not written byte {address} of its stack"),
            "initialise the array or the struct",
        ),
        Source::AbsentLane(source) => (
            "a lane that does not take part in it",
            format!("lane {source} is not in the mask or has exited, so the value is undefined"),
            "use the value only where its lane takes part, or keep all lanes running and give the idle ones a neutral value",
        ),
        Source::Register | Source::Numbered(_) => (
            "a register that nothing wrote",
            "the thread has taken a way on which the register is never set".into(),
            "give the variable a value where it is declared",
        ),
    };
    let (harm, fact) = match sink {
        Sink::Output(address) => ("an output", format!("{} depends on it", grid.global_name(address))),
        Sink::Print => ("an output", "what it prints depends on it".into()),
        Sink::Address => ("an address", format!("the address of the {} depends on it", name_of(&grid.program[pc].op))),
        Sink::Branch => ("a branch", "which way the thread goes depends on it".into()),
    };
    let name = name_of(&grid.program[cause.pc].op);
    let mut finding =
        Finding::new(Kind::UninitializedRead, format!("this {name} reads {what}, and that reaches {harm}"));
    (finding.count, finding.help) = (group.iter().map(|escape| escape.count).sum(), Some(help.into()));
    finding.notes = vec![place, format!("in {}, {fact}", grid.thread_name(warp, lane))];
    finding.detail = group.iter().all(|escape| is_from_unfilled_input(grid, escape)).then_some(Detail::UnfilledInput);

    let who = format!("{}, warp {warp}, lane {lane}", grid.block_name(block));
    let places = match pc == cause.pc {
        true => vec![(pc, who)],
        false => vec![
            (cause.pc, format!("read in {}", grid.block_name(block))),
            (pc, format!("used by warp {warp}, lane {lane}")),
        ],
    };
    locate(grid.program, &mut finding, places, group.iter().map(|escape| (escape.pc, "also used here".into())));
    finding
}
