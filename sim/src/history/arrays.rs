//! From addresses to the elements of a launch's arrays, and their numbers.

use std::collections::BTreeMap;
use std::ops::Range;

use half::{bf16, f16};
use lanescope_isa::Type;

use crate::View;
use crate::detail::{AxisRange, ElementSet};
use crate::memory::{Elements, GlobalMemory};

/// The most boxes that a set of elements is listed with.
const MAX_BOXES: usize = 3;

pub(crate) struct Arrays<'a> {
    pub(crate) views: &'a [View],
    /// How each view lies in memory, unless it is empty.
    pub(super) layouts: Vec<Option<Elements>>,
    memory: &'a GlobalMemory,
}

/// The number in the low bits of `bits`. Untyped bits are an unsigned integer.
#[inline(always)]
pub(crate) fn number(ty: Type, bits: u64) -> f64 {
    match ty {
        Type::F64 => f64::from_bits(bits),
        Type::F32 => f32::from_bits(bits as u32).into(),
        Type::F16 => f16::from_bits(bits as u16).to_f32_const().into(),
        Type::Bf16 => bf16::from_bits(bits as u16).to_f32_const().into(),
        _ => ty.number(bits).unwrap_or(bits as f64),
    }
}

impl<'a> Arrays<'a> {
    pub(crate) fn new(views: &'a [View], memory: &'a GlobalMemory) -> Self {
        Self { views, layouts: views.iter().map(Elements::of).collect(), memory }
    }

    /// The index of an array's element that a byte belongs to, and the byte's offset in it.
    pub(crate) fn index_in(&self, array: usize, address: u64) -> Option<(u64, u64)> {
        let layout = self.layouts[array].as_ref().filter(|layout| layout.span.contains(&address))?;
        let view = &self.views[array];
        let mut offset = address - layout.span.start;
        let mut index = 0;
        for axis in layout.outer.iter().chain(layout.inner.iter().rev()) {
            let steps = (offset / axis.stride).min(axis.extent - 1);
            offset -= steps * axis.stride;
            let coordinate = if axis.is_reversed { axis.extent - 1 - steps } else { steps };
            index += coordinate * view.axes[axis.position + 1..].iter().map(|axis| axis.0).product::<u64>();
        }
        (offset < view.element_bytes).then_some((index, offset))
    }

    /// The first array that holds a byte, the index there, and the byte's offset in the element.
    pub(crate) fn find(&self, address: u64) -> Option<(usize, u64, u64)> {
        (0..self.views.len())
            .find_map(|array| self.index_in(array, address).map(|(index, offset)| (array, index, offset)))
    }

    /// Whether any element of an array has several coordinates, or is one of another array too.
    pub(crate) fn is_shared(&self, array: usize) -> bool {
        let view = &self.views[array];
        let ends = [0, view.len().saturating_sub(1)].map(|index| view.address_of(index));
        view.axes.iter().any(|&(extent, stride)| extent > 1 && stride == 0)
            || (0..self.views.len())
                .any(|other| other != array && ends.iter().any(|&end| self.index_in(other, end).is_some()))
    }

    /// Whether any of these bytes belongs to one of an array's elements with these rising indices.
    pub(crate) fn touches(&self, bytes: Range<u64>, array: usize, indices: &[u64]) -> bool {
        self.covering(bytes).any(|(other, index)| other == array && indices.binary_search(&index).is_ok())
    }

    /// The elements that these bytes belong to, each as its array and its index.
    pub(crate) fn covering(&self, bytes: Range<u64>) -> impl Iterator<Item = (usize, u64)> {
        let mut address = bytes.start;
        std::iter::from_fn(move || {
            let (array, index, offset) = (address < bytes.end).then(|| self.find(address))??;
            address += self.views[array].element_bytes - offset;
            Some((array, index))
        })
    }

    /// Up to eight bytes of global memory, lowest first.
    pub(crate) fn bits_at(&self, address: u64, count: usize) -> u64 {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..count.min(8)]);
        u64::from_le_bytes(bytes)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) {
        if let Ok((allocation, offset)) = self.memory.locate(address, bytes.len()) {
            allocation.read(offset, bytes);
        }
    }

    /// What an element holds now.
    pub(crate) fn value(&self, array: usize, index: u64) -> f64 {
        let view = &self.views[array];
        number(view.ty.unwrap_or(Type::B64), self.bits_at(view.address_of(index), view.element_bytes as usize))
    }

    /// What an array holds now, in the order of its indices.
    pub(crate) fn contents(&self, array: usize) -> Vec<u8> {
        let view = &self.views[array];
        let mut run_bytes = view.element_bytes;
        for &(extent, stride) in view.axes.iter().rev() {
            if extent != 1 && stride != run_bytes as i64 {
                break;
            }
            run_bytes *= extent;
        }
        let mut data = vec![0; (view.len() * view.element_bytes) as usize];
        for (run, bytes) in (0..).zip(data.chunks_mut(run_bytes.max(1) as usize)) {
            self.read(view.address_of(run * (run_bytes / view.element_bytes)), bytes);
        }
        data
    }

    /// Describes some elements of an array by a few boxes.
    pub(crate) fn set(&self, array: usize, mut indices: Vec<u64>) -> ElementSet {
        let view = &self.views[array];
        indices.sort_unstable();
        indices.dedup();
        let mut boxes = boxes(&view.shape(), &indices);
        let is_complete = boxes.len() <= MAX_BOXES;
        boxes.truncate(MAX_BOXES);
        ElementSet { tensor: view.name.clone(), count: indices.len() as u64, boxes, is_complete }
    }
}

/// Splits rising indices into boxes. Slices along the first axis that look alike are joined.
fn boxes(shape: &[u64], indices: &[u64]) -> Vec<Vec<AxisRange>> {
    let Some((&extent, rest)) = shape.split_first() else { return vec![Vec::new(); indices.len()] };
    if rest.is_empty() {
        return AxisRange::cover(indices, extent).into_iter().map(|range| vec![range]).collect();
    }
    let size: u64 = rest.iter().product();
    let mut slices = BTreeMap::<Vec<AxisRange>, Vec<u64>>::new();
    for slice in indices.chunk_by(|a, b| a / size == b / size) {
        for inner in boxes(rest, &slice.iter().map(|index| index % size).collect::<Vec<_>>()) {
            slices.entry(inner).or_default().push(slice[0] / size);
        }
    }
    let with_first = |(inner, firsts): (Vec<AxisRange>, Vec<u64>)| {
        AxisRange::cover(&firsts, extent).into_iter().map(move |first| [&[first], &inner[..]].concat())
    };
    let mut all: Vec<_> = slices.into_iter().flat_map(with_first).collect();
    all.sort();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_are_listed_as_slices() {
        let views = [View::row_major("A", 0, 4, &[4, 8])];
        let memory = GlobalMemory::default();
        let named = |indices: &[u64]| Arrays::new(&views, &memory).set(0, indices.to_vec()).to_string();
        assert_eq!(named(&[8, 9, 10, 11, 12, 13, 14, 15]), "A[1, :]");
        assert_eq!(named(&[1, 3, 5, 17, 19, 21, 9, 11, 13]), "A[0..3, 1..6 by 2]");
        assert_eq!(named(&[0, 1, 31]), "A[0, 0..2] and A[3, 7]");
    }

    #[test]
    fn an_address_leads_back_to_its_index_in_any_view() {
        let views = [View::new("B", 1000, 2, vec![(3, -4), (1, 0), (5, 40)])];
        let memory = GlobalMemory::default();
        let arrays = Arrays::new(&views, &memory);
        assert!((0..15).all(|index| arrays.find(views[0].address_of(index) + 1) == Some((0, index, 1))));
        assert_eq!(arrays.find(1002), None);
    }
}
