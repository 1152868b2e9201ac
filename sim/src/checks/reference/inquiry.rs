//! From the inputs that an element has too many or too few of, to the lines that have chosen them.

use std::collections::BTreeSet;

use lanescope_isa::op::Op;
use rustc_hash::FxHashSet;

use super::case::{Case, Sample};
use super::dependence::{self, InputDifference, Uses, Weights};
use super::probes::Prober;
use super::suspects::Suspects;
use crate::detail::Suspicion;
use crate::history::{At, Branch, Kind, Node, NodeId};

/// The most elements whose dependence is compared.
const MAX_COMPARED: usize = 3;
/// The most selects of a line whose rejected values are followed.
const MAX_REJECTED: usize = 256;

/// One wrong element, with how its dependence differs from the reference's.
pub(super) struct Inquiry<'a> {
    pub(super) case: &'a Case<'a>,
    pub(super) sample: &'a Sample,
    pub(super) uses: Uses,
    pub(super) inputs: Vec<InputDifference>,
}

impl<'a> Inquiry<'a> {
    /// Takes a wrong element whose dependence differs, or else the worst.
    pub(super) fn new(case: &'a Case<'a>) -> Self {
        let mut prober = Prober::new(case);
        let mut of = |sample| {
            let uses = dependence::uses(case, sample);
            Self { case, sample, inputs: dependence::compare(case, sample, &uses, &mut prober), uses }
        };
        let differs = |inquiry: &Self| inquiry.inputs.iter().any(InputDifference::differs);
        // The first row of a causal softmax needs no scores at all, which is true but says little.
        let is_degenerate = |inquiry: &Self| {
            inquiry.inputs.iter().any(|it| !it.needed.is_empty())
                && inquiry.inputs.iter().any(|it| it.needed.is_empty() && !it.extra.is_empty())
        };
        let mut best = of(&case.wrong[0]);
        for sample in case.wrong.iter().skip(1).rev().take(MAX_COMPARED - 1) {
            if differs(&best) && !is_degenerate(&best) {
                break;
            }
            let other = of(sample);
            if differs(&other) && !(differs(&best) && is_degenerate(&other)) {
                best = other;
            }
        }
        best
    }

    fn chooses(&self, array: usize) -> Suspicion {
        Suspicion::Address { tensor: self.case.context.arrays.views[array].name.clone() }
    }

    fn moves(&self, array: usize) -> Suspicion {
        Suspicion::Move { tensor: self.case.context.arrays.views[array].name.clone() }
    }

    /// Marks the nodes of some elements of an input, or of all.
    fn marks(&self, array: usize, indices: Option<&[u64]>) -> Vec<bool> {
        let mut marks = vec![false; self.sample.graph.nodes.len()];
        let uses = self.uses.get(&array).into_iter().flatten();
        for (_, it) in uses.filter(|(index, _)| indices.is_none_or(|indices| indices.binary_search(index).is_ok())) {
            it.nodes.iter().for_each(|&id| marks[id as usize] = true);
        }
        marks
    }

    /// One step for each instruction among the nodes that pass a test, from the inputs on.
    fn steps(&self, test: impl Fn(NodeId, &Node) -> bool) -> Vec<At> {
        let mut seen = FxHashSet::default();
        let nodes = self.sample.graph.all().filter(|&(id, node)| test(id, node));
        nodes.filter_map(|(_, node)| node.at).filter(|&at| seen.insert(self.case.history.step(at).pc)).collect()
    }

    /// The steps that move and unpack elements of an input, until they meet others.
    fn route(&self, array: usize, indices: Option<&[u64]>) -> Vec<At> {
        let graph = &self.sample.graph;
        let mut marks = self.marks(array, indices);
        for (id, _) in graph.all().filter(|(_, node)| node.is_route() || node.kind == Kind::Opaque) {
            marks[id as usize] = graph.operands(id).iter().any(|&it| marks[it as usize]);
        }
        self.steps(|id, node| marks[id as usize] && !node.is_arithmetic())
    }

    /// All the steps that elements of an input go through, as far as they pass a test.
    fn onward(&self, array: usize, indices: Option<&[u64]>, test: impl Fn(&Node) -> bool) -> Vec<At> {
        let mut marks = self.marks(array, indices);
        self.sample.graph.spread_forwards(&mut marks);
        self.steps(|id, node| marks[id as usize] && test(node))
    }

    /// The steps that take the finished value to the output, from the store backwards.
    fn stores(&self) -> Vec<At> {
        let graph = &self.sample.graph;
        let way = std::iter::successors(Some(0), |&id| graph[id].is_route().then(|| graph.operands(id)[0]));
        way.filter(|&id| id == 0 || graph[id].kind == Kind::Move).filter_map(|id| graph[id].at).collect()
    }

    pub(super) fn add_stores(&self, suspects: &mut Suspects) {
        let stores = self.stores();
        suspects.add(
            self.case,
            self.case.address_lines(&stores).into_iter().take(2),
            self.chooses(self.sample.element.array),
        );
        suspects.add(self.case, stores, Suspicion::Store);
    }

    /// Adds the lines that choose the elements on some routes. One slip must reach all of them, and lines that also choose
    /// right elements come later.
    fn add_choosers(&self, routes: &[(usize, Vec<At>)], suspects: &mut Suspects) {
        let case = self.case;
        let is_accused = |array: &usize| routes.iter().any(|route| route.0 == *array);
        let mut sound: Vec<_> =
            self.uses.keys().filter(|it| !is_accused(it)).flat_map(|&array| self.route(array, None)).collect();
        // If all inputs are off, the element may only be stored in the wrong place.
        let are_all_off = sound.is_empty();
        sound.extend(self.stores());
        let innocent: BTreeSet<_> = case.address_lines(&sound).into_iter().filter_map(|at| case.line(at)).collect();
        let makers: Vec<_> = routes.iter().map(|(_, route)| case.address_lines(route)).collect();
        let is_common =
            |at: At| makers.iter().all(|lines| lines.iter().any(|&other| case.line(other) == case.line(at)));
        let is_own = |at: At| case.line(at).is_none_or(|line| !innocent.contains(&line));
        let add_makers = |suspects: &mut Suspects, most: usize, test: &dyn Fn(At) -> bool| {
            for ((array, _), lines) in routes.iter().zip(&makers) {
                suspects.add(case, lines.iter().copied().filter(|&at| test(at)).take(most), self.chooses(*array));
            }
        };
        add_makers(suspects, 4, &|at| is_common(at) && is_own(at));
        if routes.len() > 1 {
            add_makers(suspects, 3, &is_common);
            if are_all_off {
                self.add_stores(suspects);
            }
            add_makers(suspects, 2, &is_own);
        }
        for (array, route) in routes {
            suspects.add(case, route.iter().copied(), self.moves(*array));
        }
        if are_all_off || routes.len() > 1 {
            self.add_stores(suspects);
        }
        add_makers(suspects, usize::MAX, &is_own);
        add_makers(suspects, usize::MAX, &|_| true);
    }

    pub(super) fn add_wrong_addresses(&self, suspects: &mut Suspects) {
        let route = |input: &InputDifference| {
            let mut route = self.route(input.array, Some(&input.extra[..]).filter(|_| !input.is_displaced));
            // Elements that have been loaded were exchanged later on.
            if input.is_displaced && route.len() > 1 && !self.loads_of_missing(input).is_empty() {
                let load = self.case.line(route[0]);
                let later: Vec<_> = route.iter().copied().filter(|&at| self.case.line(at) != load).collect();
                route = if later.is_empty() { route } else { later };
            }
            (input.array, route)
        };
        let exchanged =
            self.inputs.iter().filter(|it| !it.missing.is_empty() && (!it.extra.is_empty() || it.is_displaced));
        let routes: Vec<_> = exchanged.map(route).collect();
        if !routes.is_empty() {
            self.add_choosers(&routes, suspects);
        }
    }

    /// Adds the ways of the inputs whose derivatives are not known to be right.
    pub(super) fn add_routes(&self, suspects: &mut Suspects) {
        let is_involved =
            |array: &usize| self.inputs.iter().all(|it| it.array != *array || it.weights != Weights::Same);
        for &array in self.uses.keys().filter(|it| is_involved(it)) {
            let route = self.route(array, None);
            suspects.add(self.case, self.case.address_lines(&route).into_iter().take(2), self.chooses(array));
            suspects.add(self.case, route, self.moves(array));
        }
    }

    /// The masks that have kept missing elements out: of loads with their addresses, and selects that have rejected them.
    fn masks_of(&self, input: &InputDifference, is_loaded: bool) -> Vec<At> {
        let case = self.case;
        let graph = &self.sample.graph;
        let is_missing = |bytes| case.context.arrays.touches(bytes, input.array, &input.missing);
        let mut seen = FxHashSet::default();
        let masked = graph.all().filter(|(_, node)| node.kind == Kind::Masked).filter_map(|(_, node)| node.at);
        let masked = masked.filter(|at| !is_loaded && seen.insert((at.trace, at.step)));
        let mut masks =
            case.by_line(masked.filter(|&at| case.history.global_bytes(at, false, true).into_iter().any(is_missing)));
        let is_silenced =
            self.uses.get(&input.array).is_some_and(|uses| input.missing.iter().any(|it| uses.contains_key(it)));
        let replaces =
            |id: NodeId, node: &Node| node.kind == Kind::Select && graph[graph.source(id)].kind == Kind::Constant;
        for select in case.by_line(self.steps(replaces)) {
            let is_on_line = |node: &Node| node.at.is_some_and(|at| case.line(at) == case.line(select));
            let selects = graph.all().filter(|&(id, node)| replaces(id, node) && is_on_line(node));
            let rejected = case.history.rejected(&selects.map(|it| it.1).take(MAX_REJECTED).collect::<Vec<_>>());
            // A select that adds -inf or multiplies by 0 rejects only a constant.
            if is_silenced && rejected.elements().next().is_none()
                || rejected.elements().any(|(_, bytes)| is_missing(bytes))
            {
                masks.push(select);
            }
        }
        masks
    }

    /// Whether a branch acts as a mask: it lets some values into the element and keeps others out.
    fn is_gate(&self, branch: &Branch) -> bool {
        let Case { history, control, .. } = self.case;
        let is_around_store = self.stores().first().is_some_and(|&at| branch.is_around(history.step(at).pc));
        !branch.is_loop() && !is_around_store && control.goes_both_ways(branch)
    }

    /// The steps of the element's clusters that have loaded missing elements all the same.
    fn loads_of_missing(&self, input: &InputDifference) -> BTreeSet<At> {
        let Case { history, context, .. } = self.case;
        let traces: FxHashSet<_> = self.sample.graph.nodes.iter().filter_map(|node| Some(node.at?.trace)).collect();
        let is_missing = |bytes| context.arrays.touches(bytes, input.array, &input.missing);
        let steps = history.steps().map(|(at, _)| at).filter(|at| traces.contains(&at.trace));
        steps.filter(|&at| history.global_bytes(at, false, false).into_iter().any(is_missing)).collect()
    }

    pub(super) fn add_causes_of_missing(&self, suspects: &mut Suspects) {
        let case = self.case;
        let history = case.history;
        let inputs = self.inputs.iter().filter(|it| !it.missing.is_empty() && it.extra.is_empty() && !it.is_displaced);
        let inputs: Vec<_> = inputs.map(|input| (input, self.loads_of_missing(input))).collect();
        for mask in inputs.iter().flat_map(|(input, loads)| self.masks_of(input, !loads.is_empty())) {
            suspects.add_decision(case, mask, Suspicion::Mask, 3);
        }
        // A loop that ends early leaves out elements of each input that it loads.
        let all_routes: Vec<_> = inputs.iter().map(|(input, _)| self.route(input.array, None)).collect();
        let is_common_loop = |branch: &Branch| {
            let has_step = |route: &Vec<At>| route.iter().any(|&at| branch.is_around(history.step(at).pc));
            branch.is_loop() && all_routes.iter().all(|route| route.is_empty() || has_step(route))
        };
        let mut routes = Vec::new();
        for (input, loads) in inputs {
            let route = self.route(input.array, None);
            if route.is_empty() {
                // All of the input is missing. It may be loaded, and be dropped later.
                let users = case.by_line(history.users(|at| loads.contains(&at)));
                suspects.add(case, users.into_iter().take(3), Suspicion::Arithmetic);
                suspects.add(case, loads, self.moves(input.array));
                continue;
            }
            if loads.is_empty() {
                suspects.add_branches(case, &route, 2, |it| self.is_gate(it));
                suspects.add_branches(case, &route, 2, is_common_loop);
            } else {
                let sums = self.sums(input.array);
                suspects.add_branches(case, &sums, 1, |it| self.is_gate(it));
                suspects.add(case, sums.iter().copied().take(3), Suspicion::Arithmetic);
                suspects.add_branches(case, &sums, 1, Branch::is_loop);
            }
            routes.push((input.array, route));
        }
        if !routes.is_empty() {
            self.add_choosers(&routes, suspects);
        }
        suspects.add_branches(case, &all_routes.concat(), 1, Branch::is_loop);
    }

    /// The lines that compute with an input. Those that lie in a loop or gather values from other lanes come first.
    fn sums(&self, array: usize) -> Vec<At> {
        let Case { history, control, .. } = self.case;
        let gathers = |at: At| matches!(history.instruction(at).op, Op::Mma(_) | Op::Exchange(_));
        let mut steps =
            self.case.by_line(self.onward(array, None, |node| node.computes() || node.at.is_some_and(gathers)));
        steps.sort_by_key(|&at| !(gathers(at) || control.branches_around(history.step(at).pc).any(|it| it.is_loop())));
        steps
    }

    pub(super) fn add_causes_of_extra(&self, suspects: &mut Suspects) {
        let case = self.case;
        let inputs = || self.inputs.iter().filter(|it| !it.extra.is_empty() && it.missing.is_empty());
        let before = suspects.len();
        let is_masked = |at: &At| !case.history.mask_cells(*at).is_empty();
        for input in inputs() {
            let selects = self.onward(input.array, Some(&input.extra), |node| node.kind == Kind::Select);
            let guarded = self.route(input.array, Some(&input.extra)).into_iter().filter(is_masked);
            for mask in case.by_line(selects.into_iter().chain(guarded)).into_iter().take(2) {
                suspects.add_decision(case, mask, Suspicion::Mask, 2);
            }
            let onward = self.onward(input.array, Some(&input.extra), |_| true);
            suspects.add_branches(case, &onward, 1, |it| self.is_gate(it));
        }
        let has_mask = suspects.len() > before;
        for input in inputs() {
            let route = self.route(input.array, Some(&input.extra));
            suspects.add(case, route.first().copied(), self.moves(input.array));
            self.add_masks(suspects, |node| node.kind == Kind::Select);
            suspects.add_branches(case, &route, 1, Branch::is_loop);
            if !has_mask {
                suspects.add_branches(case, &route, 1, |_| true);
                let users = case.by_line(self.onward(input.array, Some(&input.extra), Node::computes));
                suspects.add(case, users.into_iter().take(2), Suspicion::Arithmetic);
            }
        }
    }

    pub(super) fn add_masks(&self, suspects: &mut Suspects, test: impl Fn(&Node) -> bool) {
        for mask in self.case.by_line(self.steps(|_, node| test(node))) {
            suspects.add_decision(self.case, mask, Suspicion::Mask, 1);
        }
    }
}
