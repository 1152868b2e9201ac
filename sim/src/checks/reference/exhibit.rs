//! The picture of a mismatch, for the page.

use std::collections::BTreeMap;

use super::case::{Case, Sample};
use super::output::Output;
use crate::history::{Context, account};
use crate::render::{decimal, why};
use crate::report::exhibits::{ElementHistory, MismatchMap};

const MAX_COLUMNS: u64 = 128;
const MAX_ROWS: u64 = 128;

pub(super) fn map(context: &Context, output: &Output, wrong: &[u64]) -> MismatchMap {
    let shape = output.view.shape();
    let width = if let [.., _, last] = shape[..] {
        last
    } else {
        output.len().min(output.len().isqrt().next_power_of_two().max(64))
    };
    let height = output.len().div_ceil(width);
    let cell_width = width.div_ceil(MAX_COLUMNS).next_power_of_two();
    let cell_height = height.div_ceil(MAX_ROWS).next_power_of_two();
    let columns = width.div_ceil(cell_width);
    let cells = columns * height.div_ceil(cell_height);
    let mut counts = vec![0; cells as usize];
    let mut examples = BTreeMap::new();
    for &index in wrong {
        let cell = index / width / cell_height * columns + index % width / cell_width;
        counts[cell as usize] += 1;
        examples.entry(cell).or_insert_with(|| (index, decimal(output.actual(index)), decimal(output.wanted(index))));
    }
    let writer = |cell: u64| {
        let index =
            Some(cell / columns * cell_height * width + cell % columns * cell_width).filter(|&it| it < output.len())?;
        let (cluster, warp) = output.writer(context, index)?;
        let warps = context.grid.block_warps();
        Some((context.grid.block_index(cluster, warp / warps), warp % warps))
    };
    MismatchMap {
        finding: 0,
        tensor: output.view.name.clone(),
        shape,
        width,
        cell: [cell_height, cell_width],
        columns,
        wrong: counts,
        writers: (0..cells).map(writer).collect(),
        examples,
        histories: Vec::new(),
    }
}

pub(super) fn histories(case: &Case) -> Vec<ElementHistory> {
    let history = |sample: &Sample| {
        let account = account(case.history, &case.control, sample.element, &sample.graph);
        ElementHistory {
            index: sample.element.index,
            is_wrong: sample.is_wrong(),
            headline: format!("{}. Expected: {}.", why::headline(&account), decimal(sample.wanted)),
            stages: account.stages.iter().map(|stage| (stage.location.clone(), why::stage(stage))).collect(),
            decisions: account.decisions.iter().map(|it| (it.location.clone(), why::decision(it))).collect(),
        }
    };
    case.wrong.iter().chain(&case.right).map(history).collect()
}
