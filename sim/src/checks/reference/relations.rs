//! How the wrong values relate to the expected ones.

use super::output::{Output, median};
use crate::detail::Relation;
use crate::history::Context;
use crate::render::decimal;

/// A relation is tried on so many wrong elements. It takes some, and nine in ten must bear it out.
const MAX_TRIED: usize = 512;
const MIN_TRIED: usize = 4;
/// The most places that are tried as the home of one misplaced value.
const MAX_HOMES: usize = 1024;
/// The most values that are sorted, to compare two sets of them.
const MAX_SORTED: usize = 1 << 22;

pub(super) fn find(context: &Context, output: &Output, wrong: &[u64], slack: f64) -> Option<Relation> {
    if let count @ 1.. = wrong.iter().filter(|&&index| output.writer(context, index).is_none()).count() as u64 {
        return Some(Relation::NeverWritten { count });
    }
    let tried: Vec<_> = wrong.iter().copied().step_by((wrong.len() / MAX_TRIED) | 1).collect();
    if tried.len() < MIN_TRIED {
        return None;
    }
    let holds =
        |test: &dyn Fn(u64) -> bool| tried.iter().filter(|&&index| !test(index)).nth(tried.len() / 10).is_none();
    let is_near = |x: f64, home: u64| (x - output.wanted(home)).abs() <= output.estimate(home, slack);

    let first = output.actual(tried[0]);
    if wrong.iter().all(|&index| output.actual(index) == first || output.actual(index).is_nan() && first.is_nan()) {
        return Some(Relation::Constant { value: decimal(first) });
    }
    // What is left must be far less than the difference itself.
    let explains =
        |index, x: f64| is_near(x, index) && 4.0 * (x - output.wanted(index)).abs() <= output.distance(index);
    let factor = median(tried.iter().map(|&index| output.actual(index) / output.wanted(index)));
    if let Some(factor) = factor.filter(|factor| holds(&|index| explains(index, output.actual(index) / factor))) {
        return Some(Relation::Factor { factor: decimal(factor) });
    }
    let offset = median(tried.iter().map(|&index| output.actual(index) - output.wanted(index)));
    if let Some(offset) = offset.filter(|offset| holds(&|index| explains(index, output.actual(index) - offset))) {
        return Some(Relation::Offset { offset: decimal(offset) });
    }
    let has_value_of = |index: u64, home: u64| {
        let value = output.actual(index);
        is_near(value, home) && 4.0 * (value - output.wanted(home)).abs() <= output.distance(index)
    };
    if let [.., (rows, _), (columns, _)] = output.view.axes[..] {
        let transposed = |index: u64| {
            let within = index % (rows * columns);
            index - within + within % rows * columns + within / rows
        };
        if holds(&|index| has_value_of(index, transposed(index))) {
            return Some(Relation::Transposed);
        }
    }

    // Few elements are expected to have a large value.
    let finite = tried.iter().copied().filter(|&index| output.actual(index).is_finite());
    let rare = finite.max_by(|&a, &b| output.actual(a).abs().total_cmp(&output.actual(b).abs()))?;
    let gap = |home: u64| (output.wanted(home) - output.actual(rare)).abs();
    let reach = 2.0 * output.estimate(rare, slack).max(slack * output.actual(rare).abs());
    let homes: Vec<_> = (0..output.len()).filter(|&home| gap(home) <= reach).take(MAX_HOMES).collect();
    for &home in &homes {
        let ends = output.view.coordinates(home).into_iter().zip(output.view.coordinates(rare));
        let by: Vec<_> = ends.map(|(to, from)| to as i64 - from as i64).collect();
        // Elements whose source would lie outside count for neither side.
        let source = |index: u64| {
            let moved = output.view.coordinates(index).into_iter().zip(&by).zip(&output.view.axes);
            let moved: Option<Vec<_>> =
                moved.map(|((at, &by), axis)| at.checked_add_signed(by).filter(|&at| at < axis.0)).collect();
            moved.map(|coordinates| output.view.index(&coordinates))
        };
        let inside = || tried.iter().filter(|&&index| source(index).is_some()).count();
        if holds(&|index| source(index).is_none_or(|home| has_value_of(index, home))) && 3 * inside() >= 2 * tried.len()
        {
            return Some(Relation::Shifted { by });
        }
    }
    let home = homes.into_iter().min_by(|&a, &b| gap(a).total_cmp(&gap(b)))?;
    is_permutation(output, wrong, slack).then(|| Relation::Permuted {
        element: output.view.element_name(rare),
        belongs_at: output.view.element_name(home),
    })
}

/// Whether the wrong elements have each other's values. Sorted, many values of one distribution agree in the middle
/// anyway, so the ends decide.
fn is_permutation(output: &Output, wrong: &[u64], slack: f64) -> bool {
    if wrong.len() > MAX_SORTED {
        return false;
    }
    let mut actual: Vec<_> = wrong.iter().map(|&index| output.actual(index)).collect();
    let mut homes: Vec<_> = wrong.iter().map(|&index| (output.wanted(index), index)).collect();
    actual.sort_unstable_by(f64::total_cmp);
    homes.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let count = (wrong.len() / 2).min(16);
    let fits = |rank: usize| {
        let (wanted, home) = homes[rank];
        (actual[rank] - wanted).abs() <= output.estimate(home, slack).min(output.distance(home) / 4.0)
    };
    10 * (0..count).chain(wrong.len() - count..wrong.len()).filter(|&rank| fits(rank)).count() >= 18 * count
}
