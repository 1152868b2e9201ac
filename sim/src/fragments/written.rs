//! Which elements of each tensor any block has written.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::observer::Touch;
use crate::origins::{Atlas, Chart};

/// For each tensor, from its first write on, a bit for each element.
pub(super) struct Written(Vec<OnceLock<Box<[AtomicU64]>>>);

impl Written {
    pub(super) fn new(atlas: &Atlas) -> Self {
        Self(atlas.charts.iter().map(|_| OnceLock::new()).collect())
    }

    pub(super) fn mark(&self, atlas: &Atlas, touch: &Touch) {
        // Neighbouring lanes mostly share a word.
        let mut pending: Option<(&AtomicU64, u64)> = None;
        let flush = |pending: Option<(&AtomicU64, u64)>| {
            let new = pending.filter(|(word, bits)| word.load(Relaxed) & bits != *bits);
            new.into_iter().for_each(|(word, bits)| _ = word.fetch_or(bits, Relaxed));
        };
        for address in touch.lanes.iter().map(|lane| touch.addresses[lane]) {
            let Some((tensor, first)) = atlas.find(address) else { continue };
            let chart = &atlas.charts[tensor];
            let words = self.0[tensor].get_or_init(|| {
                bytemuck::try_zeroed_slice_box(chart.elements.div_ceil(64) as usize).unwrap_or_default()
            });
            let bits = ((1u128 << (((touch.bytes - 1) >> chart.shift()) + 1)) - 1) << (first % 64);
            for (word, bits) in words.iter().skip(first as usize / 64).zip([bits as u64, (bits >> 64) as u64]) {
                match &mut pending {
                    _ if bits == 0 => {}
                    Some((known, all)) if std::ptr::eq(*known, word) => *all |= bits,
                    _ => flush(pending.replace((word, bits))),
                }
            }
        }
        flush(pending);
    }

    pub(super) fn is_touched(&self, tensor: usize) -> bool {
        self.0[tensor].get().is_some()
    }

    /// How many elements were not written, and the range of each coordinate of those.
    pub(super) fn gaps(&self, tensor: usize, chart: &Chart) -> (u64, Vec<[u64; 2]>) {
        let Some(words) = self.0[tensor].get() else {
            return (chart.elements, chart.axes.iter().map(|axis| [0, axis.extent]).collect());
        };
        let (mut count, mut bounds) = (0, vec![[u64::MAX, 0]; chart.axes.len()]);
        for (start, word) in (0..).step_by(64).zip(words) {
            let mut open = !word.load(Relaxed) & !u64::MAX.unbounded_shl((chart.elements - start).min(64) as u32);
            while open != 0 {
                let (skipped, length) = (open.trailing_zeros(), (open >> open.trailing_zeros()).trailing_ones());
                let (mut first, mut last) = (start + u64::from(skipped), start + u64::from(skipped + length - 1));
                for (axis, bounds) in chart.axes.iter().zip(&mut bounds).rev() {
                    let wraps = first / axis.extent != last / axis.extent;
                    let (from, to) =
                        if wraps { (0, axis.extent) } else { (first % axis.extent, last % axis.extent + 1) };
                    (*bounds, first, last) =
                        ([bounds[0].min(from), bounds[1].max(to)], first / axis.extent, last / axis.extent);
                }
                (count, open) = (count + u64::from(length), open & u64::MAX.unbounded_shl(skipped + length));
            }
        }
        (count, if count == 0 { Vec::new() } else { bounds })
    }
}
