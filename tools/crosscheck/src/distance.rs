//! How far apart two sets of results are.

use lanescope_sim::detail::{Detail, Difference, Mismatch, Reference};
use lanescope_sim::{Comparison, Finding, Tensor, Type, Ulps};

/// The histogram's bins, each with its label and its largest distance.
const BINS: [(&str, u128); 7] =
    [("sign of zero", 0), ("1", 1), ("2", 2), ("3-4", 4), ("5-16", 16), ("17-256", 256), ("more", u128::MAX)];
const SHOWN: usize = 8;

/// A histogram of the distances between pairs of elements, in units of the last place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Distances {
    pub(crate) compared: u64,
    /// The count for each of the [`BINS`], and then the count of pairs with a NaN.
    bins: [u64; BINS.len() + 1],
}

/// The bits of a little-endian element.
pub(crate) fn bits_of(element: &[u8]) -> u64 {
    element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// An element's position among all values of its type, unless it is a NaN.
fn rank(ty: Type, bits: u64) -> Option<i128> {
    let sign = 1 << (ty.bits() - 1);
    let number = ty.number(bits).unwrap_or(0.0);
    match (ty.is_float(), number < 0.0) {
        _ if number.is_nan() => None,
        (true, true) => Some(-i128::from(bits & !sign)),
        (true, false) => Some((bits & !sign).into()),
        (false, true) => Some(i128::from(bits) - 2 * i128::from(sign)),
        (false, false) => Some(bits.into()),
    }
}

/// Formats an element as its value and its bits.
pub(crate) fn show(ty: Type, bits: u64) -> String {
    let hex = format!("{bits:#0width$x}", width = 2 + ty.bits().div_ceil(4) as usize);
    match (ty.number(bits), rank(ty, bits)) {
        (Some(x), _) if ty == Type::F64 => format!("{x:?} ({hex})"),
        (Some(x), _) if ty.is_float() => format!("{:?} ({hex})", x as f32),
        (Some(_), Some(n)) => n.to_string(),
        _ => hex,
    }
}

impl Distances {
    /// Counts a pair, and says whether it differs.
    #[inline]
    pub(crate) fn add(&mut self, ty: Type, ours: u64, theirs: u64) -> bool {
        self.compared += 1;
        if ours != theirs {
            let ulps = rank(ty, ours).zip(rank(ty, theirs)).map(|(m, n)| m.abs_diff(n));
            self.bins[ulps.and_then(|ulps| BINS.iter().position(|bin| ulps <= bin.1)).unwrap_or(BINS.len())] += 1;
        }
        ours != theirs
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.compared += other.compared;
        for (count, other) in self.bins.iter_mut().zip(other.bins) {
            *count += other;
        }
    }

    pub(crate) fn differing(&self) -> u64 {
        self.bins.iter().sum()
    }

    pub(crate) fn ulps(&self) -> Vec<Ulps> {
        let names = BINS.iter().map(|bin| bin.0).chain(["NaN"]);
        let bin = |(distance, count)| {
            let mut bin = Ulps::default();
            bin.distance = distance;
            bin.count = count;
            bin
        };
        names.zip(self.bins).filter(|&(_, count)| count > 0).map(bin).collect()
    }

    /// Counts the elements of a tensor, as simulated and as `device` has them. Gives a finding if any differ.
    pub fn compare(&mut self, tensor: &Tensor, ours: &[u8], theirs: &[u8], device: &str) -> Option<Finding> {
        let ty = tensor.ty.unwrap_or(Type::B8);
        let width = tensor.element_bytes as usize;
        let mut distances = Self::default();
        let mut examples = Vec::new();
        for (index, (x, y)) in ours.chunks(width).map(bits_of).zip(theirs.chunks(width).map(bits_of)).enumerate() {
            if distances.add(ty, x, y) && examples.len() < SHOWN {
                let element = tensor.element_at(tensor.address + (index * width) as u64);
                let element = element.map_or_else(|| tensor.name.clone(), |element| element.to_string());
                examples.push(Difference { element, actual: show(ty, x), expected: show(ty, y) });
            }
        }
        self.merge(distances);
        let mismatch = Mismatch {
            tensor: tensor.name.clone(),
            reference: Reference::Device { name: device.into(), ulps: distances.ulps() },
            compared: distances.compared,
            differing: distances.differing(),
            examples,
        };
        (mismatch.differing > 0).then(|| Finding::new(Detail::Mismatch(mismatch), Vec::new()))
    }

    /// Fills in the figures of a comparison, which agrees if nothing differs.
    pub fn summarize(&self, mut comparison: Comparison) -> Comparison {
        comparison.compared = self.compared;
        comparison.differing = self.differing();
        comparison.ulps = self.ulps();
        comparison.agrees = comparison.differing == 0;
        comparison
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_count_across_zero_and_set_nans_apart() {
        let bin = |ty, x, y| {
            let mut distances = Distances::default();
            distances.add(ty, x, y);
            distances.ulps().first().map(|bin| bin.distance)
        };
        assert_eq!(bin(Type::F32, 0x7fff_ffff, 0x7fff_ffff), None);
        assert_eq!(bin(Type::F32, 0x7fff_ffff, 0x7fc0_0000), Some("NaN"));
        assert_eq!(bin(Type::F16, 0x8000, 0), Some("sign of zero"));
        assert_eq!(bin(Type::F16, 0x8001, 1), Some("2"));
        assert_eq!(bin(Type::Bf16, 0xbf7f, 0xbf80), Some("1"));
        assert_eq!(bin(Type::S8, 0xff, 2), Some("3-4"));
        assert_eq!(bin(Type::U8, 0xff, 2), Some("17-256"));
        assert_eq!(bin(Type::S64, 1 << 63, u64::MAX >> 1), Some("more"));
    }
}
