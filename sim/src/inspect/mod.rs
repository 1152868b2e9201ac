//! Looking at one instruction of one warp, or back from one element of an output: see
//! [`Device::inspect`](crate::Device::inspect).

mod objects;
mod query;
mod stop;
mod text;
mod trace;
mod views;

use std::ops::ControlFlow;

use lanescope_isa::op::{Mbarrier, Op, Tcgen05};
use lanescope_isa::{Kernel, LANES, Lanes, Pc, Registers, Space, Tile};
use lanescope_layout::atom::TensorMap;

use self::query::Target;
pub use self::query::{Breakpoint, Query};
pub use self::views::{
    Chunk, Departure, Holder, Inspection, Matrix, Object, Operand, RouteRow, SharedTile, Step, Stop, TensorLane,
    TileRow, Trace, Value,
};
use crate::checks::banks::Banks;
use crate::checks::fragments::{FragmentCheck, FragmentContext, Fragments};
use crate::detail::IndexSet;
use crate::events::{MemoryAccess, Observer, Site, StackChange, TensorArea, WarpExchange};
use crate::machine::Grid;
use crate::render::counted;
use crate::report::{Statements, locations};
use crate::{Error, Finding, Options, Progress, history, schedule};

/// The most stores of one element that are traced.
const MAX_DEPARTURES: usize = 64;

struct Inspector<'a> {
    shadow: FragmentCheck<'a>,
    target: &'a Target,
    /// How often the target's warp has come to the line.
    visits: u64,
    /// The warps of the target's block that have come to the line, as bits.
    visitors: Lanes,
    /// The stop, which is completed at its warp's next instruction.
    pending: Option<(Pc, Stop, Banks<'a>)>,
    /// The descriptors of the target warp's latest `wgmma` or `tcgen05` operation.
    descriptors: Vec<Object>,
    departures: Vec<(u64, Departure)>,
    stores: u64,
}

pub(crate) fn inspect(kernel: &Kernel, grid: &Grid, options: &Options, query: &Query) -> Result<Inspection, Error> {
    let mut inspection = Inspection { schema: 1, kernel: kernel.name.clone(), stop: None, trace: None, why: None };
    if let Query::Why { tensor, coordinates } = query {
        inspection.why = Some(history::why(grid, options, tensor, coordinates)?);
        return Ok(inspection);
    }
    let statements = Statements::of(grid.program);
    let mut context = FragmentContext::new(grid, &statements, false)?;
    context.keeps_history = matches!(query, Query::Element { .. });
    let target = Target::new(&context, query)?;
    let is_found = || matches!(&target, Target::Stop { found, .. } if found.get().is_some());
    let progress = |progress: Progress| match is_found() {
        true => ControlFlow::Break(()),
        false => options.progress.map_or(ControlFlow::Continue(()), |callback| callback(progress)),
    };
    let mut inspector = Inspector::new(&context, &target);
    let outcome = schedule::run(grid, &Options { progress: Some(&progress), ..*options }, &mut inspector);
    let ended = |outcome: schedule::Outcome| {
        let fault = outcome.faults.into_iter().next()?;
        Some(format!("the run ended early: {}", Finding::new(fault.detail, Vec::new()).message))
    };
    match &target {
        Target::Stop { found, cluster, warp, .. } => {
            inspection.stop = found.get().cloned();
            if inspection.stop.is_none() {
                let others =
                    Some(inspector.visitors).filter(|_| inspector.visits == 0 && !inspector.visitors.is_empty());
                let others = others.map(|warps| format!("{} of the block did", IndexSet::from(warps).as_warps()));
                let who = grid.warp_id(*cluster, *warp);
                let times = counted(inspector.visits, "time");
                let facts = [
                    Some(format!("{who} executed that line {times}, and visits count from 0")),
                    others,
                    ended(outcome?),
                ];
                return Err(Error::Launch(facts.into_iter().flatten().collect::<Vec<_>>().join("; ")));
            }
        }
        Target::Element { address, .. } => {
            let element = grid.global_address(*address).to_string();
            let note = ended(outcome?);
            let departures = inspector.departures.into_iter().map(|(_, departure)| departure).collect();
            inspection.trace = Some(Trace { element, stores: inspector.stores, departures, note });
        }
    }
    Ok(inspection)
}

impl<'a> Inspector<'a> {
    fn new(context: &'a FragmentContext<'a>, target: &'a Target) -> Self {
        Self {
            shadow: Fragments::observer(context),
            target,
            visits: 0,
            visitors: Lanes::NONE,
            pending: None,
            descriptors: Vec::new(),
            departures: Vec::new(),
            stores: 0,
        }
    }

    fn grid(&self) -> &'a Grid<'a> {
        self.shadow.domain.rules.context.grid
    }

    fn visit(&mut self, site: Site, active: Lanes, values: &Registers) {
        let Target::Stop { pcs, warp, visit, .. } = self.target else { return };
        if active.is_empty() || pcs.binary_search(&site.pc).is_err() {
            return;
        }
        let grid = self.grid();
        let id = grid.warp_id(site.cluster, site.warp);
        if id.block == grid.warp_id(site.cluster, *warp).block {
            self.visitors |= Lanes::only(id.warp as usize);
        }
        self.visits += u64::from(site.warp == *warp);
        if site.warp == *warp && self.visits - 1 == *visit {
            let stop = Stop {
                op: site.instruction.op.name(),
                locations: locations(grid.program, site.pc, None),
                block: id.block,
                warp: id.warp,
                visit: *visit,
                lanes: active.0,
                operands: self.inputs(site, active, values),
                objects: if objects::has_descriptors(&site.instruction.op) {
                    self.descriptors.clone()
                } else {
                    Vec::new()
                },
                route: Vec::new(),
                tile: None,
                tensor_memory: Vec::new(),
            };
            self.pending = Some((site.pc, stop, Banks::new(grid, false)));
        }
    }

    /// The stop, if this is its instruction.
    fn stopped(&mut self, site: Site) -> Option<(&mut Stop, &mut Banks<'a>)> {
        let (pc, stop, banks) = self.pending.as_mut()?;
        (*pc == site.pc && self.target.is_warp(site.warp)).then_some((stop, banks))
    }

    /// Completes the pending stop with its outputs. Without `values`, the instruction has faulted.
    fn conclude(&mut self, values: Option<&Registers>) {
        let (Some((pc, mut stop, banks)), Target::Stop { found, warp, .. }) = (self.pending.take(), self.target) else {
            return;
        };
        stop.operands.extend(values.and_then(|values| self.outputs(pc, *warp, Lanes(stop.lanes), values)));
        if let Some(tile) = &mut stop.tile {
            tile.traffic = banks.total();
        }
        _ = found.set(stop);
    }
}

impl Observer for Inspector<'_> {
    fn fork(&self) -> Self {
        Self::new(self.shadow.domain.rules.context, self.target)
    }

    fn absorb(&mut self, cluster: Self) {
        self.visits += cluster.visits;
        self.visitors |= cluster.visitors;
        self.stores += cluster.stores;
        self.departures.extend(cluster.departures);
        self.departures.sort_by_key(|(cluster, _)| *cluster);
        self.departures.truncate(MAX_DEPARTURES);
    }

    fn issue(&mut self, site: Site, lanes: Lanes, active: Lanes, values: &Registers) {
        if !self.target.concerns(site.cluster) {
            return;
        }
        self.shadow.start_at(site);
        if self.pending.is_some() && self.target.is_warp(site.warp) {
            self.conclude(Some(values));
        }
        if matches!(
            site.instruction.op,
            Op::Compute(_) | Op::Branch { .. } | Op::Call(_) | Op::Return | Op::Exit | Op::Exchange(_) | Op::Barrier(_)
        ) {
            self.visit(site, active, values);
        }
        self.shadow.issue(site, lanes, active, values);
    }

    fn execute(&mut self, site: Site, active: Lanes, values: &Registers) {
        if self.target.concerns(site.cluster) {
            if self.target.is_warp(site.warp)
                && matches!(site.instruction.op, Op::Warpgroup(_) | Op::Tcgen05(Tcgen05::Issue { .. }))
                && site.instruction.outputs.is_empty()
            {
                self.descriptors = objects::descriptors(self.grid(), site, active, values);
            }
            self.visit(site, active, values);
            self.shadow.execute(site, active, values);
        }
    }

    fn access(&mut self, site: Site, access: &MemoryAccess) {
        if !self.target.concerns(site.cluster) {
            return;
        }
        if let (Target::Element { address, tensor }, Space::Global, true) = (self.target, access.space, access.writes) {
            for lane in
                access.lanes.iter().filter(|&lane| address.wrapping_sub(access.addresses[lane]) < access.bytes as u64)
            {
                self.stores += 1;
                if self.departures.len() < MAX_DEPARTURES {
                    let departure =
                        self.departure(site, access, lane, (address - access.addresses[lane]) as usize, *tensor);
                    self.departures.push((site.cluster, departure));
                }
            }
        }
        self.shadow.access(site, access);
        if let Some((_, banks)) = self.stopped(site).filter(|_| access.space == Space::Shared) {
            banks.access(site, access);
            self.see_shared(site, access);
        } else if access.space == Space::Tensor && self.stopped(site).is_some() {
            self.see_tensor_memory(access);
        }
    }

    fn tensor_area(&mut self, site: Site, _: Lanes, area: &TensorArea) {
        let is_target = self.target.concerns(site.cluster) && self.target.is_warp(site.warp);
        if is_target && matches!(site.instruction.op, Op::Tcgen05(Tcgen05::Issue { .. })) {
            self.descriptors.push(objects::tensor_area(area));
        }
    }

    fn tensor_copy(&mut self, site: Site, map: &TensorMap, start: &[i32]) {
        let grid = self.grid();
        if let Some((stop, _)) = self.stopped(site) {
            stop.objects.push(objects::tensor_map(grid, map, start));
        }
    }

    fn mbarrier(&mut self, site: Site, access: &MemoryAccess, operation: Mbarrier) {
        if !self.target.concerns(site.cluster) {
            return;
        }
        self.shadow.mbarrier(site, access, operation);
        let grid = self.grid();
        if let Some((stop, _)) = self.stopped(site)
            && let Some(object) = objects::mbarrier(grid, access)
        {
            stop.objects.retain(|known| known.name != object.name);
            stop.objects.push(object);
        }
    }

    fn tile(&mut self, site: Site, space: Space, starts: &[u64; LANES], tile: &Tile, strides: &[u32; LANES]) {
        if let Some((_, banks)) = self.stopped(site) {
            banks.tile(site, space, starts, tile, strides);
        }
    }

    fn exchange(&mut self, site: Site, exchange: &WarpExchange) {
        self.shadow.exchange(site, exchange);
    }

    fn stack(&mut self, site: Site, lane: usize, change: StackChange) {
        if self.target.concerns(site.cluster) {
            self.shadow.stack(site, lane, change);
        }
    }

    fn finish(&mut self) {
        self.conclude(None);
        self.shadow = self.shadow.fork();
    }
}
