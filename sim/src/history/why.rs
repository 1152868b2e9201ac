//! The account of one element: its computation backwards, folded by source line.

use std::collections::{BTreeMap, BTreeSet};

use lanescope_isa::op::{DataFlow, Op};
use lanescope_isa::{Pc, Space, Type, ValueFlow};
use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::Recorder;
use super::{
    Arrays, At, Computation, Context, Control, Element, History, Kind, Line, Lines, NodeId, Rounding, Writers,
};
use crate::machine::Grid;
use crate::render::decimal;
use crate::why::{Decider, Decision, Stage, Why};
use crate::{Error, Finding, Options, View, schedule};

/// Runs a launch, and gives the account of an element of one of its arrays.
pub(crate) fn why(grid: &Grid, options: &Options, name: &str, coordinates: &[u64]) -> Result<Why, Error> {
    let as_view =
        |it: &crate::Tensor| View { ty: it.ty, ..View::row_major(&it.name, it.address, it.element_bytes, &it.shape) };
    let views = if grid.launch.views.is_empty() {
        grid.launch.tensors.iter().map(as_view).collect()
    } else {
        grid.launch.views.clone()
    };
    let Some(array) = views.iter().position(|view| view.name == name) else {
        let names: Vec<_> = views.iter().map(|view| format!("`{}`", view.name)).collect();
        return Err(Error::Launch(format!("there is no tensor `{name}`; there are {}", names.join(", "))));
    };
    let shape = views[array].shape();
    if coordinates.len() != shape.len() || coordinates.iter().zip(&shape).any(|(at, extent)| at >= extent) {
        return Err(Error::Launch(format!("`{name}` has the shape {shape:?}, and no element {coordinates:?}")));
    }
    let index = views[array].index(coordinates);
    let arrays = &Arrays::new(&views, grid.global);
    let mut observer = (Some(Writers::new(grid, arrays, [array].into_iter())), None::<Recorder>);
    let (outcome, value) =
        grid.run_and_undo(|grid| (schedule::run(grid, options, &mut observer), arrays.value(array, index)));
    if let Some(fault) = outcome?.faults.into_iter().next() {
        return Err(Error::Launch(format!("the run ends early: {}", Finding::new(fault.detail, Vec::new()).message)));
    }
    let writers = &observer.0.map(Writers::into_table).unwrap_or_default();
    let context = Context { grid, options, arrays, writers, lines: Lines::of(grid.program) };
    let element = Element { array, index, value };
    let (history, graphs) = History::of(&context, &[element])?;
    Ok(account(&history, &Control::of(&history), element, &graphs[0]))
}

/// What one line has done for the element.
#[derive(Default)]
struct Folded {
    /// Its last step, and that step's instruction. Steps of the cluster that stores the element count as the latest.
    last: Option<((bool, u32), Pc)>,
    operations: BTreeMap<&'static str, u64>,
    /// The nodes that other lines take.
    results: FxHashSet<NodeId>,
    inputs: BTreeMap<usize, Vec<u64>>,
}

fn operation_name(history: &History, graph: &Computation, id: NodeId, at: At) -> Option<&'static str> {
    let op = &history.instruction(at).op;
    match graph[id].kind {
        Kind::Arithmetic(_) if matches!(op, Op::Mma(_)) => None,
        Kind::Arithmetic(function) if matches!(op, Op::Compute(_)) => Some(function.operation.name()),
        Kind::Arithmetic(_) | Kind::Dot | Kind::Move => Some(op.name()),
        Kind::Select => Some("select"),
        Kind::Compare => Some("comparison"),
        Kind::Opaque | Kind::Recoded(_) if matches!(op, Op::Compute(_)) && graph[id].ty != Type::Pred => {
            Some("bit operation")
        }
        _ => None,
    }
}

fn stages(history: &History, graph: &Computation) -> Vec<Stage> {
    let Context { lines, arrays, .. } = history.context;
    let line_of = |id: NodeId| lines.line(history.step(graph[id].at?).pc);
    let mut folded = BTreeMap::<Line, Folded>::new();
    let storing_trace = graph.nodes.iter().find_map(|node| Some(node.at?.trace));
    for (id, node) in graph.all() {
        for &operand in graph.operands(id).iter().filter(|&&operand| line_of(operand) != line_of(id)) {
            if let Some(other) = line_of(operand).and_then(|line| folded.get_mut(&line)) {
                other.results.extend((graph[operand].ty != Type::Pred).then_some(operand));
            }
        }
        let Some((at, line)) = node.at.zip(line_of(id)).filter(|_| node.kind != Kind::Constant) else { continue };
        let own = folded.entry(line).or_default();
        own.last = own.last.max(Some(((Some(at.trace) == storing_trace, at.step), history.step(at).pc)));
        own.results.extend((id == 0).then_some(id));
        if let Some(name) = operation_name(history, graph, id, at) {
            *own.operations.entry(name).or_default() += 1;
        }
        let mut sources: Vec<_> = graph.operands(id).to_vec();
        while let Some(source) = sources.pop() {
            if let Kind::Element { address, bytes } = graph[source].kind {
                for (array, index) in arrays.covering(address..address + u64::from(bytes)) {
                    own.inputs.entry(array).or_default().push(index);
                }
            } else if graph[source].at.is_none() {
                sources.extend(graph.operands(source));
            }
        }
    }
    let mut all: Vec<_> = folded.into_values().filter(|line| !line.operations.is_empty()).collect();
    all.sort_by_key(|line| std::cmp::Reverse(line.last));
    let stage = |Folded { last, operations, results, inputs }| {
        let mut values: Vec<_> = results.iter().map(|&id: &NodeId| graph[id].value).collect();
        values.sort_by(f64::total_cmp);
        let count = values.len() as u64;
        values.dedup_by(|a, b| a.total_cmp(b).is_eq());
        let range = values.first().into_iter().chain(values.last().filter(|_| values.len() > 1));
        let mut operations: Vec<_> = operations.into_iter().collect();
        operations.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        Some(Stage {
            location: lines.location(last?.1),
            operations,
            results: count,
            range: range.map(|&value| decimal(value)).collect(),
            inputs: inputs.into_iter().map(|(array, indices)| arrays.set(array, indices)).collect(),
        })
    };
    all.into_iter().filter_map(stage).collect()
}

fn decisions(history: &History, control: &Control, graph: &Computation) -> Vec<Decision> {
    let lines = &history.context.lines;
    // For each line that masks: a step, how many values have passed, and how many a constant has replaced.
    let mut masks = BTreeMap::<Line, (At, u64, u64)>::new();
    let mut steps = FxHashMap::<Pc, At>::default();
    for (id, node) in graph.all().rev() {
        let Some(at) = node.at.filter(|_| node.kind != Kind::Constant) else { continue };
        let pc = history.step(at).pc;
        steps.entry(pc).or_insert(at);
        let flow = history.instruction(at).op.data_flow();
        let is_global = matches!(flow, DataFlow::Copy(_))
            || flow.address().is_some_and(|it| !matches!(it.space, Space::Shared | Space::Tensor));
        let may_mask = node.ty != Type::Pred
            && (matches!(node.kind, Kind::Select | Kind::Masked) || node.kind == Kind::Move && is_global);
        if let Some(line) = lines.line(pc).filter(|_| may_mask && !history.mask_cells(at).is_empty()) {
            let mask = masks.entry(line).or_insert((at, 0, 0));
            let is_replaced = graph[graph.operands(id)[0]].kind == Kind::Constant;
            *if is_replaced { &mut mask.2 } else { &mut mask.1 } += 1;
        }
    }
    let decision = |at: At, cells: Vec<_>, decider| {
        let own = lines.line(history.step(at).pc);
        let is_comparison = |&other: &At| {
            matches!(&history.instruction(other).op,
            Op::Compute(it) if matches!(it.value_flow, ValueFlow::Numbers(_, Type::Pred, _)))
        };
        let comparison = history.makers(cells).into_iter().find(is_comparison).map(|at| history.step(at).pc);
        let condition = comparison.filter(|&pc| lines.line(pc).is_some_and(|line| Some(line) != own));
        Decision {
            location: lines.location(history.step(at).pc),
            decider,
            condition: condition.map(|pc| lines.location(pc)),
        }
    };
    let mut all: Vec<_> = masks
        .into_values()
        .map(|(at, passed, replaced)| decision(at, history.mask_cells(at), Decider::Mask { passed, replaced }))
        .collect();
    let mut steps: Vec<_> = steps.into_iter().collect();
    steps.sort_unstable();
    let mut seen = BTreeSet::new();
    for (pc, at) in steps {
        for branch in control.branches_around(pc) {
            let Some(line) = lines.line(branch.pc).filter(|&line| !seen.contains(&(line, branch.is_loop()))) else {
                continue;
            };
            let Some(last) = control.executions(branch, at).next_back() else { continue };
            seen.insert((line, branch.is_loop()));
            let turns = control.executions(branch, at).count() as u64;
            let decider = if branch.is_loop() { Decider::Loop { turns } } else { Decider::Branch };
            all.push(decision(last, history.guard(last).into_iter().collect(), decider));
        }
    }
    // A loop's test before its first turn is no decision of its own.
    let is_loop = |it: &Decision| matches!(it.decider, Decider::Loop { .. });
    let loops: Vec<_> = all.iter().filter(|it| is_loop(it)).map(|it| it.location.line).collect();
    all.retain(|it| it.decider != Decider::Branch || !loops.contains(&it.location.line));
    all
}

pub(crate) fn account(history: &History, control: &Control, element: Element, graph: &Computation) -> Why {
    let grid = history.context.grid;
    let rounding = Rounding::of(history, graph);
    Why {
        element: history.context.arrays.views[element.array].element_name(element.index),
        value: decimal(element.value),
        writer: graph
            .all()
            .rev()
            .find_map(|(_, node)| node.at)
            .map(|at| grid.thread_id(history.cluster(at), history.step(at).warp, at.lane.into())),
        stages: stages(history, graph),
        decisions: decisions(history, control, graph),
        loss: rounding.worst_loss(history),
        is_complete: graph.nodes.iter().all(|node| node.kind != Kind::Unknown),
    }
}
