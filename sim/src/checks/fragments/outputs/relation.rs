//! How the coordinates of a factor follow those of the destination.

use smallvec::SmallVec;

use crate::checks::fragments::shapes::{Axes, Shape, Shapes};
use crate::shadow::origins::Position;

/// How a coordinate of a factor has followed one of the destination, in all results so far.
#[derive(Clone, Copy, Debug)]
pub(super) struct Relation {
    /// The least and the most of the factor's coordinate, and of that less the destination's.
    pub(super) values: [i64; 2],
    pub(super) offsets: [i64; 2],
    /// The least and the most divisor of the destination's coordinate that gives the factor's.
    pub(super) divisors: [i64; 2],
    /// Whether it is the destination's modulo the factor's extent.
    pub(super) wraps: bool,
}

/// The relations of one tensor's lines.
#[derive(Clone, Debug, Default)]
pub(super) struct Role {
    /// The axes that vary within a tile.
    pub(super) spread: Axes,
    /// For each axis of the tensor, one for each axis of the destination.
    pub(super) relations: Vec<Relation>,
}

impl Relation {
    /// The relation before any result.
    const OPEN: Self =
        Self { values: [i64::MAX, i64::MIN], offsets: [i64::MAX, i64::MIN], divisors: [0, i64::MAX], wraps: true };

    /// A coordinate has this `value` where the destination's is `to`. It divides only if that changes something.
    #[inline]
    fn see(&mut self, value: i64, extent: i64, to: i64) {
        let widened = |[least, most]: [i64; 2], new: i64| [least.min(new), most.max(new)];
        let [least, most] = self.divisors;
        self.divisors = [
            if least.saturating_mul(value + 1) > to { least } else { to / (value + 1) + 1 },
            if most.saturating_mul(value) <= to { most } else { to / value },
        ];
        self.wraps &= !self.wraps || to == value || to % extent == value;
        self.values = widened(self.values, value);
        self.offsets = widened(self.offsets, value - to);
    }
}

impl Role {
    /// Takes in the lines of one tile, each with its place in the destination.
    pub(super) fn see(
        &mut self,
        shapes: &Shapes,
        destination: &Shape,
        lines: impl Iterator<Item = (Position, Position)> + Clone,
    ) {
        let Some((first, _)) = lines.clone().next() else { return };
        let Some(own) = shapes.find(first) else { return };
        let width = destination.axes.len().max(1);
        self.relations.resize(own.axes.len() * width, Relation::OPEN);
        self.spread |= own.differing(first, lines.clone().map(|(line, _)| line));
        for (line, place) in lines {
            let places: SmallVec<[i64; 4]> = destination.axes.iter().map(|axis| axis.of(place)).collect();
            for (axis, relations) in own.axes.iter().zip(self.relations.chunks_mut(width)) {
                let value = axis.of(line);
                for (relation, &to) in relations.iter_mut().zip(&places) {
                    relation.see(value, axis.extent, to);
                }
            }
        }
    }
}
