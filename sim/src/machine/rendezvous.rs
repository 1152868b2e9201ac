//! Lanes of one warp that wait for each other: aligned instructions, member masks, and a warp's arrival at a barrier.

use lanescope_isa::op::Op;
use lanescope_isa::{Exchange, Lanes, Pc, Row, vectorized};

use super::barrier::WarpAtBarrier;
use super::fault::{Execution, Fault};
use super::paths::{Path, PathState, lanes_of};
use super::warp::{Pause, RunningWarp};
use crate::detail::{DivergentSync, Role};
use crate::events::{Observer, WarpExchange};

impl<O: Observer> RunningWarp<'_, O> {
    /// Executes an exchange in the usual case: one path, with one member mask that names exactly its lanes. Returns
    /// false, and does nothing, in any other case.
    pub(super) fn exchange_at_once(&mut self, pc: Pc, lanes: Lanes, exchange: Exchange) -> bool {
        let instruction = &self.grid.program[pc];
        let live = self.warp.paths.live;
        let site = &self.site(pc);
        let registers = &mut self.warp.registers;
        vectorized(
            #[inline(always)]
            || {
                let input = |i: usize| instruction.inputs.get(i).map_or(&Row::ZERO, |&slot| &registers[slot]);
                let mask = input(0)[lanes.first().unwrap_or(0)];
                if Lanes(mask) & live != lanes || !input(0).is_uniform(lanes) {
                    return false;
                }
                let results = exchange.apply([input(1), input(2), input(3)], lanes);
                let places = &[(pc, lanes)];
                let operands = [input(1), input(2), input(3)];
                self.cluster
                    .observer
                    .exchange(site, &WarpExchange { kind: exchange, mask: Lanes(mask), places, operands });
                registers.assign(&instruction.outputs, &results, lanes);
                true
            },
        )
    }

    /// The first `N` inputs of the paths' instructions. Each lane gets the inputs of its own path's instruction.
    fn gather<const N: usize>(&self, paths: impl Iterator<Item = Path>) -> [Row; N] {
        let mut rows = [Row::ZERO; N];
        for path in paths {
            let inputs = &self.grid.program[path.pc].inputs;
            for (row, &slot) in rows.iter_mut().zip(inputs) {
                row.assign(&self.warp.registers[slot], path.lanes);
            }
        }
        rows
    }

    /// Executes each instruction at which all the lanes that it needs have gathered.
    pub(super) fn rendezvous(&mut self) -> Execution<Option<Pause>> {
        let mut tried = Lanes::NONE;
        loop {
            let Some(path) = self.warp.paths.in_state(PathState::Gathering).find(|path| !tried.covers(path.lanes))
            else {
                return Ok(None);
            };
            let program = self.grid.program;
            let is_same_rendezvous = move |other: &Path| match (&program[path.pc].op, &program[other.pc].op) {
                (Op::Exchange(a), Op::Exchange(b)) => a == b,
                (Op::Barrier(a), Op::Barrier(b)) if !a.aligned => a == b,
                _ => other.pc == path.pc,
            };
            let present = lanes_of(self.warp.paths.in_state(PathState::Gathering).filter(is_same_rendezvous));
            tried |= present;
            let pause = match program[path.pc].op {
                Op::Exchange(exchange) => self.exchange(exchange, present).map(|()| None),
                _ if present != self.warp.paths.live => Ok(None),
                _ if present == Lanes::ALL && self.must_stall(&self.site(path.pc), present) => {
                    Ok(Some(Pause::Suspended))
                }
                _ => self.execute_aligned(path, present).map(|arrival| arrival.map(Pause::Barrier)),
            };
            if let Some(pause) = pause.map_err(|fault| self.locate(fault, path))? {
                return Ok(Some(pause));
            }
        }
    }

    fn paths_of(&self, lanes: Lanes) -> impl Iterator<Item = Path> + Clone {
        self.warp.paths.in_state(PathState::Gathering).filter(move |path| lanes.covers(path.lanes))
    }

    fn exchange(&mut self, exchange: Exchange, present: Lanes) -> Execution<()> {
        let [masks, a, b, c] = self.gather(self.paths_of(present));
        let mut rest = present;
        let mut done = Lanes::NONE;
        let mut results = [Row::ZERO; 2];
        while let Some(lane) = rest.first() {
            let mask = Lanes(masks[lane]);
            let group = rest & Lanes::such_that(|other| masks[other] == masks[lane]);
            if !mask.covers(group) {
                return Err(Fault::divergent(DivergentSync::OutsideMask { mask: mask.0 }).in_lanes(group & !mask));
            }
            if group == mask & self.warp.paths.live {
                for (result, of_group) in results.iter_mut().zip(exchange.apply([&a, &b, &c], group)) {
                    result.assign(&of_group, group);
                }
                done |= group;
                let places = self.paths_of(present).map(|path| (path.pc, path.lanes & group));
                let places = &places.filter(|(_, lanes)| !lanes.is_empty()).collect::<Vec<_>>();
                let site = &self.site(places[0].0);
                self.cluster
                    .observer
                    .exchange(site, &WarpExchange { kind: exchange, mask, places, operands: [&a, &b, &c] });
            }
            rest &= !group;
        }
        for path in &self.warp.paths.waiting {
            self.warp.registers.assign(&self.grid.program[path.pc].outputs, &results, path.lanes & done);
        }
        self.warp.paths.pass(done);
        Ok(())
    }

    /// Executes an instruction that needs the whole warp, once all live lanes have reached it.
    fn execute_aligned(&mut self, path: Path, present: Lanes) -> Execution<Option<WarpAtBarrier>> {
        let op = &self.grid.program[path.pc].op;
        let bypassed = self.warp.bypassed.take();
        let Op::Barrier(barrier) = op else {
            if present != Lanes::ALL {
                let detail = DivergentSync::PartialWarp { instruction: op.name(), missing: (!present).into() };
                return Err(Fault::divergent(detail).in_lanes(present));
            }
            self.execute(&self.site(path.pc), present)?;
            self.warp.paths.pass(present);
            return Ok(None);
        };
        if let Some((_, lanes)) = bypassed.filter(|&(pc, lanes)| pc == path.pc && !present.covers(lanes)) {
            let fault = Fault::divergent(DivergentSync::BypassedBarrier { lanes: (lanes & !present).into() });
            let fault = self.locate(fault.in_lanes(present), path);
            fault.add_to(&mut self.cluster.faults);
        }
        let gathered;
        let [numbers, counts, predicates] = if path.lanes == present {
            let inputs = &self.grid.program[path.pc].inputs;
            [0, 1, 2].map(|index| inputs.get(index).map_or(&Row::ZERO, |&slot| &self.warp.registers[slot]))
        } else {
            gathered = self.gather(self.paths_of(present));
            gathered.each_ref()
        };
        let lane = path.lanes.first().unwrap_or(0);
        if !(numbers.is_uniform(present) && counts.is_uniform(present)) {
            return Err(Fault::divergent(DivergentSync::BarriersDiffer).in_lanes(present));
        }
        for path in &mut self.warp.paths.waiting {
            path.state = PathState::AtBarrier;
        }
        let true_votes = (predicates.true_lanes() & present).len();
        let votes = present.len();
        Ok(Some(WarpAtBarrier {
            pc: path.pc,
            number: numbers[lane],
            threads: counts[lane],
            kind: barrier.kind,
            true_votes,
            votes,
        }))
    }

    /// Releases parked lanes when no path is ready. If none are parked, the warp is deadlocked.
    pub(super) fn unblock(&mut self) -> Execution<()> {
        let program = self.grid.program;
        let Some((released, awaited)) = self.warp.paths.release() else { return Err(self.never_reconverges()) };
        let left_behind = self.paths_of(awaited).find(|path| program[path.pc].op.is_aligned());
        self.warp.bypassed = self.warp.bypassed.or(left_behind.map(|path| (path.pc, released)));
        Ok(())
    }

    fn never_reconverges(&self) -> Box<Fault> {
        let program = self.grid.program;
        let mut places = Vec::<Path>::new();
        for path in &self.warp.paths.waiting {
            match places.iter_mut().find(|place| place.pc == path.pc) {
                Some(place) => place.lanes |= path.lanes,
                None => places.push(*path),
            }
        }
        // The instruction that was bypassed is the cause; the others wait as a result.
        places.sort_by_key(|path| (self.warp.bypassed.is_none_or(|(pc, _)| pc != path.pc), path.pc));
        let first = places[0];
        let instruction = &program[first.pc];
        let mask = matches!(instruction.op, Op::Exchange(_))
            .then(|| self.warp.registers[instruction.operands().control[0]][first.lanes.first().unwrap_or(0)]);
        let absent = mask.map_or(Lanes::ALL, Lanes) & self.warp.paths.live & !first.lanes;
        let mut fault = Fault::divergent(DivergentSync::AbsentLanes {
            instruction: instruction.op.name(),
            mask,
            waiting: first.lanes.into(),
            absent: absent.into(),
        });
        for other in &places[1..] {
            let role = Role::OtherLanes { lanes: other.lanes.into(), instruction: program[other.pc].op.name() };
            fault.places.push((other.pc, role));
        }
        self.locate(fault.in_lanes(first.lanes), first)
    }
}
