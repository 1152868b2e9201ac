//! Causes in shared memory: the elements that an operand needs are looked up there, and their addresses compared with
//! those that were read.

use lanescope_isa::Matrix;
use lanescope_isa::op::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Fragments;
use super::causes::Cause;
use super::product::Product;
use crate::checks::fragments::origins::{LastLoad, Point, Points};
use crate::swizzle::Swizzle;

/// The register and the byte at which a lane's value starts.
pub(super) fn position(matrix: &Matrix, value: usize) -> (usize, usize) {
    let bit = value * matrix.ty.bits() as usize;
    (bit / 32, bit / 8 % 4)
}

impl Fragments<'_> {
    pub(super) fn via(&self, product: &Product, side: usize, register: usize) -> Option<LastLoad> {
        self.origins.held(product.site.warp, product.slots[side][register]).via()
    }

    /// See [`Diagnosis::addresses`](super::causes::Diagnosis::addresses). Of several copies of an element, the one
    /// nearest to the load counts.
    pub(super) fn addresses(&self, product: &Product, side: usize, needs: &Points) -> Vec<[Option<u32>; 2]> {
        let (matrix, own, origins) = (product.mma.matrices()[side], &product.operands[side], &self.origins);
        let near = self.via(product, side, 0).and_then(|via| via.shared).map(|(addresses, _)| addresses[0]);
        let Some(near) = near else { return vec![[None; 2]; matrix.holders.len()] };
        let mut found: FxHashMap<Point, Option<u32>> =
            own.grid().known().chain(needs.known()).map(|p| (p, None)).collect();
        let mut last = 0;
        for (address, origin) in origins.shared.iter() {
            let point = if Some(origin.family()) == own.family { origins.sums.point(origin) } else { 0 };
            if std::mem::replace(&mut last, point) != point
                && let Some(known) = found.get_mut(&point)
                && known.is_none_or(|known| address.abs_diff(near) < known.abs_diff(near))
            {
                *known = Some(address);
            }
        }
        let look_up = |point: Option<&Point>| *found.get(point?)?;
        let element = |(element, &(lane, value)): (usize, &(usize, usize))| {
            let (register, byte) = position(matrix, value);
            let given = self.via(product, side, register).and_then(|via| via.source(origins.program, lane, byte));
            [given.map(|given| given.0).or(look_up(own.grid().points.get(element))), look_up(needs.points.get(element))]
        };
        matrix.holders.iter().enumerate().map(element).collect()
    }

    /// How the addresses that were read differ from those that should have been.
    pub(super) fn misaddressing(
        &self,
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
        if let Some(cause) = self.misrouting(product, side, addresses) {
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
    fn misrouting(&self, product: &Product, side: usize, addresses: &[[Option<u32>; 2]]) -> Option<Cause> {
        let (matrix, program, via) = (product.mma.matrices()[side], self.origins.program, self.via(product, side, 0)?);
        let (Op::LoadMatrix(..), outputs) = (&program[via.pc].op, program[via.pc].outputs.len()) else { return None };
        let of_register = |register| {
            let elements = matrix.holders.iter().zip(addresses);
            elements.filter(move |((_, value), _)| position(matrix, *value).0 == register)
        };
        let output = |register: usize| {
            (0..outputs).find(|&output| {
                of_register(register).all(|(&(lane, value), [_, wanted])| {
                    let source = via.output(output).source(program, lane, position(matrix, value).1);
                    source.map(|source| source.0) == *wanted
                })
            })
        };
        if let Some(outputs) = (0..matrix.registers()).map(output).collect() {
            return Some(Cause::Paired(outputs));
        }
        let [given, wanted] = [0, 1].map(|which| addresses.iter().map(|pair| pair[which]).collect::<FxHashSet<_>>());
        let (element, &[_, needed]) = addresses.iter().enumerate().find(|(_, [given, wanted])| given != wanted)?;
        let giver = |element: usize| {
            let (lane, value) = matrix.holders[element];
            let (register, byte) = position(matrix, value);
            Some(self.via(product, side, register)?.source(program, lane, byte)?.1)
        };
        let lanes = giver(element).zip(giver(addresses.iter().position(|pair| pair[0] == needed)?));
        lanes.filter(|(own, other)| given == wanted && own != other).map(|(own, other)| Cause::RowAddresses(own, other))
    }
}
