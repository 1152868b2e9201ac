//! One finding for each line that reads something unwritten to any effect.

use lanescope_isa::{Pc, Space};

use super::{Escape, Sink, Unwritten};
use crate::machine::{Grid, name_of};
use crate::report::{Line, locate};
use crate::{Finding, Kind, Report};

impl Unwritten<'_> {
    /// Reads that are `explained` by another finding are left out.
    pub(in crate::hazards) fn report(self, grid: &Grid, explained: impl Fn(Pc) -> bool, report: &mut Report) {
        let mut escapes: Vec<_> = self.escapes.into_values().filter(|escape| !explained(escape.read.pc)).collect();
        escapes.sort_by_key(|escape| (escape.read.pc, escape.pc));
        let cause =
            |escape: &Escape| (Line::of(grid.program, escape.read.pc), escape.read.place.map(|(space, _)| space));
        while let Some(first) = escapes.first().map(cause) {
            let group: Vec<_> = escapes.extract_if(.., |escape| cause(escape) == first).collect();
            report.findings.push(finding(grid, &group));
        }
    }
}

fn finding(grid: &Grid, group: &[Escape]) -> Finding {
    let Escape { read, sink, pc, block, warp, lane, .. } = group[0];
    let (what, place, help) = match read.place {
        Some((Space::Shared, address)) => (
            "shared memory",
            format!("nothing in the block has written {}", grid.shared_name(address)),
            "write these bytes first, with zeros where there is no data (`cp.async` does that with a source size of 0), \
             or keep what comes of them from being used",
        ),
        Some((_, address)) => (
            "local memory",
            format!("the thread has not written byte {address} of its stack"),
            "initialise the array or the struct",
        ),
        None => (
            "a register",
            "the thread has taken a way on which the register is never set".into(),
            "give the variable a value where it is declared",
        ),
    };
    let (harm, fact) = match sink {
        Sink::Output(address) => ("an output", format!("{} depends on it", grid.global_name(address))),
        Sink::Address => ("an address", format!("the address of the {} depends on it", name_of(&grid.program[pc].op))),
        Sink::Branch => ("a branch", "which way the thread goes depends on it".into()),
    };
    let name = name_of(&grid.program[read.pc].op);
    let mut finding = Finding::new(
        Kind::UninitializedRead,
        format!("this {name} reads {what} that nothing wrote, and that reaches {harm}"),
    );
    (finding.count, finding.help) = (group.iter().map(|escape| escape.count).sum(), Some(help.into()));
    finding.notes = vec![place, format!("in {}, {fact}", grid.thread_name(warp, lane))];

    let who = format!("{}, warp {warp}, lane {lane}", grid.block_name(block));
    let places = match pc == read.pc {
        true => vec![(pc, who)],
        false => vec![
            (read.pc, format!("read in {}", grid.block_name(block))),
            (pc, format!("used by warp {warp}, lane {lane}")),
        ],
    };
    locate(grid.program, &mut finding, places, group.iter().map(|escape| (escape.pc, "also used here".into())));
    finding
}
