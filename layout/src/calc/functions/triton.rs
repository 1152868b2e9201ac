//! Comparing layouts, and counting their bank conflicts, whether they are CuTe's or Triton's.

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::banks::SharedCopy;
use crate::error::{Result, refuse};
use crate::{IntTuple, Layout, Tensor};

/// The most coordinates of layouts that are compared, one by one.
const MAX_SIZE: i64 = 1 << 22;

#[rustfmt::skip]
pub(super) const COMPARING: &[Function] = &[
    function("to_cute", "T", "Triton's tensor as (thread, value) → column-major index, or its memdesc as a layout",
        |args| {
        match &args.values[0] {
            Kind::Distributed(tensor) => {
                wrap(Ok(Tensor::new(Engine::ThreadValue(tensor.layout.shape().into()), 0, tensor.layout.to_cute()?)))
            }
            Kind::Shared(memory) => wrap(Ok(Tensor::new(Engine::Typed(memory.bits), 0, memory.layout.to_cute()?))),
            other => refuse!(Invalid, "it takes `tensor<…>` or `!ttg.memdesc<…>`, and not {}", other.noun()),
        }
    }),
    function("equivalent", "A, B", "whether two layouts are the same function, or where they first differ", equivalent),
    function("bank_conflicts", "copy, L", "the wavefronts of a tiled copy, or of Triton's tensor, on a layout", |args| {
        let reports = args.values[0].on_shared(&args.values[1])?;
        Ok(Kind::Text(reports.iter().map(summary).collect::<Vec<_>>().join("; ").into()))
    }),
];

fn summary(report: &SharedCopy) -> String {
    let cost = match &report.cost {
        Ok(cost) if cost.wavefronts == cost.ideal => format!("{} wavefronts, which is ideal", cost.wavefronts),
        Ok(cost) => format!("{} wavefronts where {} would do", cost.wavefronts, cost.ideal),
        Err(why) => format!("impossible, since {why}"),
    };
    format!("{} of {} bits: {cost}", report.instruction, report.access_bits)
}

/// A layout as a function: the size of each of its modes, and its value at each coordinate.
struct Table {
    extents: Vec<i64>,
    values: Vec<i64>,
    /// For a thread-value layout, the extents of the tile.
    tile: Option<Vec<i64>>,
}

impl Table {
    fn of(value: &Kind) -> Result<Self> {
        Ok(match (value, value.view()) {
            (Kind::Distributed(tensor), _) => {
                let values = tensor.layout.indices();
                let threads = tensor.layout.threads();
                Self {
                    extents: vec![threads, values.len() as i64 / threads],
                    values,
                    tile: Some(tensor.layout.shape().into()),
                }
            }
            (Kind::Shared(memory), _) => {
                Self { extents: memory.layout.shape().into(), values: memory.layout.offsets(), tile: None }
            }
            (_, Some(view)) if view.size() > MAX_SIZE => {
                refuse!(TooLarge, "{value} has more than {MAX_SIZE} coordinates")
            }
            (_, Some(view)) => {
                let tile = if let Engine::ThreadValue(tile) = &view.storage { Some(tile.clone()) } else { None };
                Self { extents: view.layout.inner().extents(), values: view.layout.offsets()?, tile }
            }
            _ => refuse!(Invalid, "expected a layout, `tensor<…>` or `!ttg.memdesc<…>`, found {}", value.noun()),
        })
    }

    /// The sorted values of one index of mode 0.
    fn held_by(&self, thread: usize) -> Vec<i64> {
        let mut held: Vec<_> = self.values.iter().copied().skip(thread).step_by(self.extents[0] as usize).collect();
        held.sort_unstable();
        held
    }
}

fn coordinate(extents: &[i64], index: i64) -> Result<IntTuple> {
    Ok(Layout::column_major(IntTuple::from_iter(extents.iter().copied()))?.coordinate_of(index)?.into_iter().collect())
}

fn equivalent(args: &Arguments) -> Result<Kind> {
    let a = Table::of(&args.values[0])?;
    let b = Table::of(&args.values[1])?;
    let no = |why: String| Ok(Kind::Verdict(false, why.into()));
    if a.values.len() != b.values.len() || a.extents != b.extents && a.extents.len().min(b.extents.len()) > 1 {
        return no(format!("the first has modes of {:?}, and the second of {:?}", a.extents, b.extents));
    }
    if let (Some(first), Some(second)) = (&a.tile, &b.tile)
        && first != second
    {
        return no(format!("the first covers a tile of {first:?}, and the second one of {second:?}"));
    }
    let Some(at) = a.values.iter().zip(&b.values).position(|(a, b)| a != b) else {
        return Ok(Kind::Verdict(true, format!("they agree at all {} coordinates", a.values.len()).into()));
    };
    let [first, second] = [a.values[at], b.values[at]];
    let Some(tile) = a.tile.as_ref().or(b.tile.as_ref()).filter(|_| a.extents.len() == 2 && a.extents == b.extents)
    else {
        return no(format!(
            "at {} the first gives {first}, and the second {second}",
            coordinate(&a.extents, at as i64)?
        ));
    };
    let threads = a.extents[0] as usize;
    let is_reordered = (0..threads).all(|thread| a.held_by(thread) == b.held_by(thread));
    no(format!(
        "value {} of thread {} is element {} in the first, and {} in the second{}",
        at / threads,
        at % threads,
        coordinate(tile, first)?,
        coordinate(tile, second)?,
        if is_reordered { "; but each thread holds the same elements, in another order" } else { "" }
    ))
}

impl Kind {
    pub(in crate::calc) fn on_shared(&self, layout: &Self) -> Result<Vec<SharedCopy>> {
        match (self.whole(), layout.view()) {
            (Self::Copy(copy), _) if copy.atom().op().shared_sides().is_empty() => {
                refuse!(Invalid, "{} does not access shared memory", copy.atom().op())
            }
            (Self::Copy(copy), Some(view)) => {
                copy.atom().op().shared_sides().iter().map(|&side| copy.on_shared(side, &view.layout)).collect()
            }
            (Self::Distributed(tensor), _) if !matches!(layout, Self::Distributed(_)) => {
                let table = Table::of(layout)?;
                if table.extents != tensor.layout.shape() {
                    refuse!(
                        Invalid,
                        "the tensor has the shape {:?}, and the layout {:?}",
                        tensor.layout.shape(),
                        table.extents
                    );
                }
                if layout.view().and_then(|view| view.storage.bits()).is_some_and(|bits| bits != tensor.bits) {
                    refuse!(Invalid, "the elements of the tensor and of the layout differ in width");
                }
                tensor.layout.on_shared(&table.values, tensor.bits)
            }
            _ => refuse!(
                Invalid,
                "it takes a tiled copy or Triton's tensor, and a layout; not {} and {}",
                self.noun(),
                layout.noun()
            ),
        }
    }
}
