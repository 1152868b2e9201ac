//! Looking at one instruction of one warp, or back from one element of an output: see
//! [`Device::inspect`](crate::Device::inspect).

mod query;
mod stop;
mod text;
mod trace;
mod views;

use std::ops::ControlFlow;

use lanescope_isa::op::Op;
use lanescope_isa::{Kernel, LANES, Lanes, Pc, Registers, Space, Tile};

use self::query::Target;
pub use self::query::{Breakpoint, Query};
pub use self::views::{
    Chunk, Departure, Holder, Inspection, Matrix, Operand, RouteRow, SharedTile, Step, Stop, TileRow, Trace, Value,
};
use crate::checks::banks::Banks;
use crate::checks::fragments::{FragmentContext, Fragments};
use crate::events::{Meeting, Observer, Site, StackChange, Touch};
use crate::machine::Grid;
use crate::report::{counted, locations};
use crate::{Error, Options, Progress, schedule};

/// The most stores of one element that are traced.
const MAX_DEPARTURES: usize = 64;

struct Inspector<'a> {
    fragments: Fragments<'a>,
    target: &'a Target,
    /// Those of the target's warp, and the other warps of its block that have come to the line.
    visits: u64,
    visitors: Lanes,
    /// From the stop until that warp's next instruction.
    pending: Option<(Pc, Stop, Banks<'a>)>,
    departures: Vec<(u64, Departure)>,
    stores: u64,
}

pub(crate) fn inspect(kernel: &Kernel, grid: &Grid, options: &Options, query: &Query) -> Result<Inspection, Error> {
    let mut context = FragmentContext::new(grid, false)?;
    context.keeps_history = matches!(query, Query::Element { .. });
    let target = Target::new(&context, query)?;
    let is_found = || matches!(&target, Target::Stop { found, .. } if found.get().is_some());
    let progress = |progress: Progress| match is_found() {
        true => ControlFlow::Break(()),
        false => options.progress.map_or(ControlFlow::Continue(()), |callback| callback(progress)),
    };
    let mut inspector = Inspector::new(&context, &target);
    let outcome = schedule::run(grid, &Options { progress: Some(&progress), ..*options }, &mut inspector);
    let mut inspection = Inspection { schema: 1, kernel: kernel.name.clone(), stop: None, trace: None };
    let ended = |outcome: schedule::Outcome| {
        outcome.faults.first().map(|fault| format!("the run ended early: {}", fault.message))
    };
    match &target {
        Target::Stop { found, block, warp, .. } => {
            inspection.stop = found.get().cloned();
            if inspection.stop.is_none() {
                let others =
                    Some(inspector.visitors).filter(|_| inspector.visits == 0 && !inspector.visitors.is_empty());
                let others =
                    others.map(|warps| format!("{} of the block did", warps.to_string().replace("lane", "warp")));
                let (who, times) = (grid.block_name(*block), counted(inspector.visits, "time"));
                let facts = [
                    Some(format!("{who}, warp {warp} executed that line {times}, and visits count from 0")),
                    others,
                    ended(outcome?),
                ];
                return Err(Error::Launch(facts.into_iter().flatten().collect::<Vec<_>>().join("; ")));
            }
        }
        Target::Element { address, .. } => {
            let (element, stores, note) = (grid.global_name(*address), inspector.stores, ended(outcome?));
            let departures = inspector.departures.into_iter().map(|(_, departure)| departure).collect();
            inspection.trace = Some(Trace { element, stores, departures, note });
        }
    }
    Ok(inspection)
}

impl<'a> Inspector<'a> {
    fn new(context: &'a FragmentContext<'a>, target: &'a Target) -> Self {
        let (visits, visitors, pending, departures, stores) = Default::default();
        Self { fragments: Fragments::new(context), target, visits, visitors, pending, departures, stores }
    }

    fn visit(&mut self, site: Site, active: Lanes, values: &Registers) {
        let Target::Stop { pcs, warp, visit, .. } = self.target else { return };
        if active.is_empty() || pcs.binary_search(&site.pc).is_err() {
            return;
        }
        self.visitors |= Lanes::only(site.warp as usize);
        self.visits += u64::from(site.warp == *warp);
        if site.warp == *warp && self.visits - 1 == *visit {
            let grid = self.fragments.context.grid;
            let stop = Stop {
                op: crate::report::name_of(&site.instruction.op),
                locations: locations(grid.program, site.pc, None),
                block: grid.block_coordinates(site.block),
                warp: site.warp,
                visit: *visit,
                lanes: active.0,
                operands: self.inputs(site, active, values),
                route: Vec::new(),
                tile: None,
            };
            self.pending = Some((site.pc, stop, Banks::new(grid, false)));
        }
    }

    /// The stop, if this is its instruction.
    fn stopped(&mut self, site: Site) -> Option<(&mut Stop, &mut Banks<'a>)> {
        let (pc, stop, banks) = self.pending.as_mut()?;
        (*pc == site.pc && stop.warp == site.warp).then_some((stop, banks))
    }

    /// Without `values`, the instruction has faulted.
    fn conclude(&mut self, values: Option<&Registers>) {
        let (Some((pc, mut stop, banks)), Target::Stop { found, .. }) = (self.pending.take(), self.target) else {
            return;
        };
        stop.operands.extend(values.and_then(|values| self.outputs(pc, stop.warp, Lanes(stop.lanes), values)));
        stop.tile.iter_mut().for_each(|tile| tile.traffic = banks.total());
        _ = found.set(stop);
    }
}

impl Observer for Inspector<'_> {
    fn fork(&self) -> Self {
        Self::new(self.fragments.context, self.target)
    }

    fn absorb(&mut self, block: Self) {
        (self.visits, self.visitors) = (self.visits + block.visits, self.visitors | block.visitors);
        self.stores += block.stores;
        self.departures.extend(block.departures);
        self.departures.sort_by_key(|(block, _)| *block);
        self.departures.truncate(MAX_DEPARTURES);
    }

    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &Registers) {
        if !self.target.concerns(site.block) {
            return;
        }
        self.fragments.origins.start(|| self.fragments.context.grid.warps());
        if self.pending.as_ref().is_some_and(|(_, stop, _)| stop.warp == site.warp) {
            self.conclude(Some(values));
        }
        if matches!(
            site.instruction.op,
            Op::Compute(_) | Op::Branch { .. } | Op::Call(_) | Op::Return | Op::Exit | Op::Exchange(_) | Op::Barrier(_)
        ) {
            self.visit(site, active, values);
        }
        self.fragments.issue(site, lanes, active, values);
    }

    fn execute(&mut self, site: Site, active: Lanes, values: &Registers) {
        if self.target.concerns(site.block) {
            self.visit(site, active, values);
            self.fragments.execute(site, active, values);
        }
    }

    fn access(&mut self, site: Site, touch: &Touch) {
        if !self.target.concerns(site.block) {
            return;
        }
        if let (Target::Element { address, tensor }, Space::Global, true) = (self.target, touch.space, touch.writes) {
            for lane in
                touch.lanes.iter().filter(|&lane| address.wrapping_sub(touch.addresses[lane]) < touch.bytes as u64)
            {
                self.stores += 1;
                if self.departures.len() < MAX_DEPARTURES {
                    let departure =
                        self.departure(site, touch, lane, (address - touch.addresses[lane]) as usize, *tensor);
                    self.departures.push((site.block, departure));
                }
            }
        }
        self.fragments.access(site, touch);
        if let Some((_, banks)) = self.stopped(site).filter(|_| touch.space == Space::Shared) {
            banks.access(site, touch);
            self.see_shared(site, touch);
        }
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        self.stopped(site).into_iter().for_each(|(_, banks)| banks.tile(site, space, starts, tile, strides));
    }

    fn exchange(&mut self, warp: u32, meeting: &Meeting) {
        if self.fragments.origins.has_started() {
            self.fragments.exchange(warp, meeting);
        }
    }

    fn stack(&mut self, site: Site, lane: usize, change: StackChange) {
        if self.target.concerns(site.block) {
            self.fragments.stack(site, lane, change);
        }
    }

    fn finish(&mut self) {
        self.conclude(None);
        self.fragments = self.fragments.fork();
    }
}
