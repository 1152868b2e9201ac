//! A fault in the kernel, as a value.

use lanescope_isa::{Lanes, Pc};

use super::Grid;
use super::paths::Path;
use super::warp::Running;
use crate::{Detail, Kind};

/// The result of executing something.
pub(super) type Execution<T> = Result<T, Box<Fault>>;

/// Call sites shown for a fault inside a device function.
const MAX_CALLERS: usize = 8;

/// What the machine knows of a finding.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    pub(crate) message: String,
    /// Instructions with their labels, the guilty one first.
    pub(crate) places: Vec<(Pc, String)>,
    pub(crate) notes: Vec<String>,
    pub(crate) help: Option<&'static str>,
    pub(crate) detail: Option<Detail>,
    pub(crate) block: u64,
    pub(crate) count: u64,
    lanes: Lanes,
}

impl Fault {
    pub(super) fn new(kind: Kind, message: impl Into<String>) -> Box<Self> {
        let (places, notes) = (Vec::new(), Vec::new());
        Box::new(Self {
            kind,
            message: message.into(),
            places,
            notes,
            help: None,
            detail: None,
            block: 0,
            count: 1,
            lanes: Lanes::NONE,
        })
    }

    /// The guilty lanes.
    pub(super) fn by(mut self: Box<Self>, lanes: Lanes) -> Box<Self> {
        self.lanes = lanes;
        self
    }

    /// Another place that is involved.
    pub(super) fn also(mut self: Box<Self>, pc: Pc, label: String) -> Box<Self> {
        self.places.push((pc, label));
        self
    }

    pub(super) fn note(mut self: Box<Self>, note: String) -> Box<Self> {
        self.notes.push(note);
        self
    }

    pub(super) fn help(mut self: Box<Self>, help: &'static str) -> Box<Self> {
        self.help = Some(help);
        self
    }

    /// The guilty instruction, and who executed it.
    pub(super) fn at(mut self: Box<Self>, grid: &Grid, block: u64, who: String, pc: Pc) -> Box<Self> {
        self.block = block;
        self.places.insert(0, (pc, format!("{}, {who}", grid.block_name(block))));
        self
    }

    /// Adds the fault to a list that has one fault for each cause: the one from the first block, with a count of all.
    pub(crate) fn add_to(self, faults: &mut Vec<Self>) {
        let cause = |fault: &Self| (fault.kind, fault.places[0].0);
        let Some(known) = faults.iter_mut().find(|known| cause(known) == cause(&self)) else {
            return faults.push(self);
        };
        let count = known.count + self.count;
        if self.block < known.block {
            *known = self;
        }
        known.count = count;
    }
}

impl<O> Running<'_, O> {
    /// Completes a fault of a path's instruction with who it is and how it was called.
    pub(super) fn locate(&self, mut fault: Box<Fault>, path: Path) -> Box<Fault> {
        let lanes = if fault.lanes.is_empty() { path.lanes } else { fault.lanes };
        let lane = lanes.first().unwrap_or(0);
        let mut who = format!("warp {}, {lanes}", self.warp.index);
        if lanes.len() == 1 {
            who += &format!(": {}", self.grid.thread_name(self.warp.index, lane));
        }
        let mut callers: Vec<Pc> = self.warp.stacks.get(lane).into_iter().flat_map(|stack| stack.callers()).collect();
        callers.dedup();
        fault.places.extend(callers.into_iter().take(MAX_CALLERS).map(|pc| (pc, "called from here".into())));
        fault.at(self.grid, self.block_state.block, who, path.pc)
    }
}
