//! The bounds within a memory: those of each variable, and those of the elements of each view.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use lanescope_isa::op::{Op, Purpose, Roots};
use lanescope_isa::{LANES, Lanes, Pc, Program, SharedLayout, Space, Variable};
use rustc_hash::FxHashMap;

use crate::events::Site;
use crate::memory::{Elements, GlobalMemory, region_of};
use crate::{Launch, View};

pub(crate) struct Bounds<'a> {
    variables: &'a [Variable],
    /// The size of dynamic shared memory.
    dynamic_bytes: u32,
    /// Whether shared, constant and local memory each have more than one variable.
    has_several_variables: [bool; 3],
    /// The views of each allocation, by its region. An allocation that one view fills is left out.
    views: FxHashMap<u64, Vec<BoundView<'a>>>,
    /// The first instruction that accessed memory through a pointer which cannot be traced to a variable.
    first_untraced: AtomicU32,
}

pub(super) struct BoundView<'a> {
    pub(super) view: &'a View,
    elements: Elements,
    /// The words of the kernel's parameters that point at the view.
    parameters: Roots,
}

/// The index of a space in [`Bounds::has_several_variables`].
fn space_index(space: Space) -> usize {
    usize::from(space == Space::Const) + 2 * usize::from(space == Space::Local)
}

impl<'a> Bounds<'a> {
    /// `parameters` are the bytes of the parameter space.
    pub(crate) fn new(program: &'a Program, launch: &'a Launch, memory: &GlobalMemory, parameters: &[u8]) -> Self {
        let mut views = FxHashMap::<u64, Vec<BoundView>>::default();
        for (view, elements) in launch.views.iter().filter_map(|view| Some((view, Elements::of(view)?))) {
            let words = parameters.as_chunks().0.iter().enumerate();
            let pointing = words.filter(|(_, word)| u64::from_le_bytes(**word) == view.address);
            let parameters = Roots(pointing.fold(0, |roots, (index, _)| roots | Roots::only(index).0));
            views.entry(region_of(view.address)).or_default().push(BoundView { view, elements, parameters });
        }
        let fills_allocation = |bound: &BoundView| {
            memory.near(bound.view.address).is_some_and(|allocation| allocation.bytes == bound.elements.run_bytes)
        };
        views.retain(|_, views| !views.iter().all(fills_allocation));
        let has_several_variables = [Space::Shared, Space::Const, Space::Local].map(|space| {
            let mut starts = program
                .variables
                .iter()
                .filter(|variable| variable.space == space)
                .map(|variable| (variable.function, variable.address));
            starts.next().is_some_and(|first| starts.any(|other| other != first))
        });
        let variables = &program.variables[..];
        let first_untraced = AtomicU32::new(u32::MAX);
        Self { variables, dynamic_bytes: launch.shared, has_several_variables, views, first_untraced }
    }

    /// Visits the variables in a space that a pointer with these roots may point into.
    #[inline(always)]
    pub(super) fn for_each_candidate(
        &self,
        space: Space,
        Roots(mut roots): Roots,
        mut visit: impl FnMut(&'a Variable),
    ) {
        while roots != 0 {
            let mut index = roots.trailing_zeros() as usize;
            roots &= roots - 1;
            while let Some(variable) = self.variables.get(index) {
                if variable.space == space {
                    visit(variable);
                }
                index += 64;
            }
        }
    }

    /// The roots of a pointer to the shared variable that has an address.
    pub(super) fn shared_roots(&self, address: u32) -> Roots {
        let has =
            |variable: &Variable| variable.space == Space::Shared && self.extent(variable, 0).contains(&address.into());
        self.variables.iter().position(has).map_or(Roots(0), Roots::only)
    }

    /// A variable's addresses in its space. `frame` is the start of a local variable's stack frame, and 0 for any
    /// other.
    #[inline(always)]
    pub(super) fn extent(&self, variable: &Variable, frame: u32) -> Range<u64> {
        let start = u64::from(frame) + u64::from(variable.address);
        start..start + u64::from(variable.bytes.unwrap_or(self.dynamic_bytes))
    }

    /// Records an access that could be checked only against the bounds of its whole space.
    #[inline]
    pub(super) fn record_untraced(&self, space: Space, address: u64, site: Site) {
        let is_implicit = match &site.instruction.op {
            Op::Load(access) | Op::Store(access) if access.purpose == Purpose::Argument => true,
            Op::Call(_) => true,
            _ => space == Space::Shared && address < SharedLayout::RESERVED.into(),
        };
        if self.has_several_variables[space_index(space)]
            && !is_implicit
            && site.pc.0 < self.first_untraced.load(Relaxed)
        {
            self.first_untraced.fetch_min(site.pc.0, Relaxed);
        }
    }

    /// An instruction that may have gone beyond the bounds of its variable without being noticed.
    pub(crate) fn untraced(&self) -> Option<Pc> {
        Some(Pc(self.first_untraced.load(Relaxed))).filter(|pc| pc.0 != u32::MAX)
    }

    #[inline(always)]
    pub(super) fn has_views(&self) -> bool {
        !self.views.is_empty()
    }

    /// The views around an address that a pointer with these roots may point into.
    pub(super) fn views(&self, address: u64, roots: Roots) -> impl Iterator<Item = &BoundView<'a>> + Clone {
        let all = self.views.get(&region_of(address)).map_or(&[][..], Vec::as_slice);
        let is_root = move |view: &BoundView| view.parameters.0 & roots.0 != 0;
        let has_root = all.iter().any(is_root);
        all.iter().filter(move |view| !has_root || is_root(view))
    }

    /// Whether all these bytes of one allocation belong to the elements of one view, or it has no views.
    pub(super) fn is_within_view(&self, roots: Roots, span: Range<u64>) -> bool {
        let mut views = self.views(span.start, roots).peekable();
        views.peek().is_none() || views.any(|bound| bound.elements.contains(span.start, span.end - span.start))
    }

    /// The subset of `lanes` whose bytes belong to the elements of a view. All addresses must lie in one allocation.
    pub(super) fn within_views(&self, roots: Roots, addresses: &[u64; LANES], lanes: Lanes, bytes: usize) -> Lanes {
        let views = self.views(addresses[lanes.first().unwrap_or(0)], roots);
        if views.clone().next().is_none() {
            return lanes;
        }
        let is_inside = |lane: usize| views.clone().any(|bound| bound.elements.contains(addresses[lane], bytes as u64));
        lanes.iter().filter(|&lane| is_inside(lane)).fold(Lanes::NONE, |inside, lane| inside | Lanes::only(lane))
    }
}
