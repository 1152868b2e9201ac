//! Causes in shared memory: the elements that an operand needs are looked up there, and their addresses compared with
//! those that were read.

use lanescope_isa::op::Op;
use lanescope_isa::{Matrix, Pc};
use rustc_hash::FxHashSet;

use super::Cause;
use crate::checks::fragments::Fragments;
use crate::checks::fragments::operand::value_source;
use crate::checks::fragments::points::{Point, Points, family_of};
use crate::checks::fragments::product::Product;
use crate::shadow::origins::{Origins, Source, SourceKind};
use crate::swizzle::Swizzle;

/// The instruction that has loaded or packed a lane's value.
#[derive(Clone, Copy)]
pub(crate) struct LastLoad {
    pub(crate) pc: Pc,
    /// Where it has read the value, if in shared memory.
    pub(crate) address: Option<u32>,
    /// If it is an `ldmatrix`: the lane that gave that address, and the output that the value went to.
    pub(crate) route: Option<[usize; 2]>,
}

/// The register that holds one of a lane's values.
pub(super) fn register_of(matrix: &Matrix, value: usize) -> usize {
    value * matrix.ty.bits() as usize / 32
}

impl Fragments<'_> {
    /// The last load of an element of A, B or C.
    pub(in crate::checks::fragments) fn last_load(
        &self,
        origins: &Origins,
        product: &Product,
        side: usize,
        element: usize,
    ) -> Option<LastLoad> {
        let matrix = product.matrix(side);
        let (lane, value) = matrix.holders[element];
        let source = value_source(origins, product.site.warp, product.slots[side], matrix, value);
        let source =
            self.values.loaded(origins, source, product.operands.get(side).map_or(0, |it| family_of(it.base)[0]));
        let packed_by = origins.register(product.site.warp, product.slots[side][register_of(matrix, value)]).packed_by;
        let pc = origins.load(source).or(packed_by)?;
        let read = origins.shared_read(source, lane);
        let route = read.and_then(|read| Some([origins.address_lane(pc, source, lane)?, read.output]));
        Some(LastLoad { pc, address: read.map(|read| read.address), route })
    }

    /// The points of an operand's family in shared memory, in order, with their addresses. Of several copies of one, the
    /// nearest to the operand's load counts.
    pub(super) fn shared_copies(&self, origins: &Origins, product: &Product, side: usize) -> Vec<(Point, u32)> {
        let Some(near) = self.last_load(origins, product, side, 0).and_then(|load| load.address) else {
            return Vec::new();
        };
        let family = family_of(product.operands[side].base);
        let preferred = Some((family[0], Default::default()));
        let mut copies: Vec<_> = origins
            .shared
            .iter()
            .map(|(address, origin)| (self.values.point(self.values.part(origins, origin, preferred)), address))
            .collect();
        copies.dedup_by_key(|copy| copy.0);
        copies.retain(|copy| family_of(copy.0) == family);
        copies.sort_unstable_by_key(|&(point, address)| (point, address.abs_diff(near)));
        copies.dedup_by_key(|copy| copy.0);
        copies
    }

    /// See [`Diagnosis::addresses`](super::Diagnosis::addresses).
    pub(super) fn addresses(
        &self,
        origins: &Origins,
        product: &Product,
        side: usize,
        copies: &[(Point, u32)],
        needs: Option<&Points>,
    ) -> Vec<[Option<u32>; 2]> {
        let look_up = |point: Point| Some(copies[copies.binary_search_by_key(&point, |copy| copy.0).ok()?].1);
        let pair = |(element, &point): (usize, &Point)| {
            let given = self.last_load(origins, product, side, element).and_then(|load| load.address);
            [given.or(look_up(point)), needs.and_then(|needs| look_up(needs.points[element]))]
        };
        product.points(side).points.iter().enumerate().map(pair).collect()
    }

    /// How the addresses that were read differ from those that should have been.
    pub(super) fn misaddressing(
        &self,
        origins: &Origins,
        product: &Product,
        side: usize,
        addresses: &[[Option<u32>; 2]],
    ) -> Option<Cause> {
        let matrix = product.mma.matrices()[side];
        let pairs: Vec<[u32; 2]> = addresses.iter().filter_map(|&[given, wanted]| Some([given?, wanted?])).collect();
        let steps: FxHashSet<_> = pairs.iter().map(|&[given, wanted]| i64::from(wanted) - i64::from(given)).collect();
        if 2 * pairs.len() < addresses.len() || steps.iter().all(|&step| step == 0) {
            return None;
        }
        if let Some(cause) = self.misrouting(origins, product, side, addresses) {
            return Some(cause);
        }
        if steps.len() == 1 {
            return steps.into_iter().next().map(Cause::Stage);
        }
        // The distances between neighbours in the matrix, after undoing a swizzle. Without any, there are few.
        let base = self.context.grid.variable_start(pairs[0][0]);
        let plain = |swizzle: Option<Swizzle>, address: u32| {
            let offset = address.wrapping_sub(base);
            swizzle.map_or(offset, |swizzle| swizzle.apply(offset))
        };
        let distances = |which: usize, swizzle| {
            let at = |element: usize| Some(i64::from(plain(swizzle, addresses.get(element)?[which]?)));
            let neighbours = |i: usize| {
                [(i + matrix.columns), if !(i + 1).is_multiple_of(matrix.columns) { i + 1 } else { usize::MAX }]
                    .map(|j| (i, j))
            };
            (0..addresses.len())
                .flat_map(neighbours)
                .filter_map(|(i, j)| Some(at(j)? - at(i)?))
                .collect::<FxHashSet<_>>()
        };
        let mut swizzles: Vec<_> = [None].into_iter().chain(Swizzle::all(4).map(Some)).collect();
        let readers = swizzles.clone();
        swizzles.sort_by_cached_key(|&swizzle| distances(1, swizzle).len());
        let explains =
            |writer, reader| pairs.iter().all(|&[given, wanted]| plain(reader, given) == plain(writer, wanted));
        let pair =
            |&writer: &Option<Swizzle>| Some([writer, *readers.iter().find(|&&reader| explains(writer, reader))?]);
        if let Some(pair) = swizzles.iter().find_map(pair) {
            return Some(Cause::Swizzles(pair));
        }
        let is_added = |step: &u32| {
            pairs.iter().all(|&[given, wanted]| plain(None, given) == (plain(None, wanted) ^ step).wrapping_add(*step))
        };
        if let Some(step) = (16..128).step_by(16).find(is_added) {
            return Some(Cause::AddedLate(step));
        }
        let pitch = |which| Some(distances(which, None)).filter(|all| all.len() == 2)?.into_iter().max();
        let (reader, writer) = pitch(0).zip(pitch(1))?;
        (reader != writer && (reader - writer).abs() < reader.min(writer) / 2)
            .then_some(Cause::Pitches([writer, reader]))
    }

    /// Causes in which one `ldmatrix` has all that is needed.
    fn misrouting(
        &self,
        origins: &Origins,
        product: &Product,
        side: usize,
        addresses: &[[Option<u32>; 2]],
    ) -> Option<Cause> {
        let matrix = product.matrix(side);
        let first = value_source(origins, product.site.warp, product.slots[side], matrix, 0);
        let pc = origins.load(first)?;
        let Op::LoadMatrix(_, route) = &origins.program[pc].op else { return None };
        let gives = |output: usize, register: usize| {
            let mut elements =
                matrix.holders.iter().zip(addresses).filter(|((_, value), _)| register_of(matrix, *value) == register);
            elements.all(|(&(lane, value), [_, wanted])| {
                let source = Source { part: (32 * output + value * matrix.ty.bits() as usize % 32) as u8, ..first };
                origins.shared_read(source, lane).map(|read| read.address) == *wanted
            })
        };
        let outputs = 0..if first.kind == SourceKind::Table { 0 } else { route.address_lanes().len() as usize / 8 };
        if let Some(outputs) =
            (0..matrix.registers()).map(|register| outputs.clone().find(|&it| gives(it, register))).collect()
        {
            return Some(Cause::Paired(outputs));
        }
        let [given, wanted] = [0, 1].map(|which| addresses.iter().map(|pair| pair[which]).collect::<FxHashSet<_>>());
        let (element, &[_, needed]) = addresses.iter().enumerate().find(|(_, [given, wanted])| given != wanted)?;
        let giver = |element: usize| Some(self.last_load(origins, product, side, element)?.route?[0]);
        let lanes = giver(element).zip(giver(addresses.iter().position(|pair| pair[0] == needed)?));
        lanes.filter(|(own, other)| given == wanted && own != other).map(|(own, other)| Cause::RowAddresses(own, other))
    }
}
