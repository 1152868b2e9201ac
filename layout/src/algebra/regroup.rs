//! Operations that change only how the leaves are nested.

use std::iter;
use std::ops::Range;

use crate::error::{Result, refuse};
use crate::leaf::{Leaf, Leaves};
use crate::{Layout, Tiler, View};

/// The leaves of `a` as one tuple: `flatten(a)(i) == a(i)`.
///
/// ```
/// # use lanescope_layout::*;
/// let flat = flatten(&Layout::new(((2, 3), 4), ((1, 8), 2))?)?;
/// assert_eq!(flat.to_string(), "(2,3,4):(1,8,2)");
/// assert_eq!(group(&flat, 1..3)?.to_string(), "(2,(3,4)):(1,(8,2))");
/// # Ok::<(), Error>(())
/// ```
pub fn flatten<A: View>(a: &A) -> Result<A> {
    let lifted = |leaf: &Leaf| Leaf { depth: leaf.depth.min(1), common_depth: leaf.common_depth.min(1), ..*leaf };
    a.map(|a| Layout::checked(a.leaves().iter().map(lifted).collect::<Leaves>()))
}

/// `a` with some of its modes wrapped into one: `group(a, modes)(i) == a(i)`.
pub fn group<A: View>(a: &A, modes: Range<usize>) -> Result<A> {
    a.map(|a| {
        if modes.start > modes.end || modes.end > a.rank() {
            refuse!(Invalid, "{a} has rank {}, so it has no modes {modes:?}", a.rank());
        }
        let mut all: Vec<_> = a.modes().collect();
        if !modes.is_empty() {
            let grouped = Layout::from_modes(all.drain(modes.clone()))?;
            all.insert(modes.start, grouped);
        }
        Layout::from_modes(all)
    })
}

/// Transposes the two outer levels: `((a,b),(c,d))` becomes `((a,c),(b,d))`. If mode 0 is no tuple, `(a,b)` becomes
/// `((a,b))`.
///
/// ```
/// # use lanescope_layout::*;
/// assert_eq!(zip(&Layout::column_major(((2, 3), (4, 5)))?)?.to_string(), "((2,4),(3,5)):((1,6),(2,24))");
/// # Ok::<(), Error>(())
/// ```
pub fn zip<A: View>(a: &A) -> Result<A> {
    a.map(|a| {
        let first = a.mode(0)?;
        if !first.is_tuple() {
            return if a.is_tuple() { Layout::from_modes([a.clone()]) } else { Ok(first) };
        }
        if let Some(mismatched) = a.modes().find(|mode| !mode.is_tuple() || mode.rank() != first.rank()) {
            refuse!(Invalid, "cannot zip {first} with {mismatched}, which is no tuple of rank {}", first.rank());
        }
        Layout::try_from_modes((0..first.rank()).map(|i| Layout::try_from_modes(a.modes().map(|mode| mode.mode(i)))))
    })
}

/// Gathers the halves of a divide or a product: `((A,a),(B,b),c)` by a tiler of rank 2 becomes `((A,B),(a,b,c))`.
pub(super) fn unzip(a: &Layout, tiler: &Tiler) -> Result<Layout> {
    let Tiler::Tuple(tilers) = tiler else {
        if a.rank() != 2 {
            refuse!(Invalid, "`_` leaves the mode {a} undivided, so that must be a (tile, rest) pair already");
        }
        return Ok(a.clone());
    };
    let pairs = a.modes().zip(tilers).map(|(mode, tiler)| unzip(&mode, tiler)).collect::<Result<Vec<_>>>()?;
    let halves = |half| pairs.iter().map(move |pair| pair.mode(half));
    let rests = halves(1).chain(a.modes().skip(tilers.len()).map(Ok));
    Layout::from_modes([Layout::try_from_modes(halves(0))?, Layout::try_from_modes(rests)?])
}

/// Unpacks the modes from `first` on by one level. A tuple of one stays, as in CuTe.
pub(super) fn unpack_modes(a: &Layout, first: usize) -> Result<Layout> {
    let parts =
        |(i, mode): (usize, Layout)| if i < first || mode.rank() == 1 { vec![mode] } else { mode.modes().collect() };
    Layout::from_modes(a.modes().enumerate().flat_map(parts))
}

/// `a`, with modes `1:0` added up to `rank`.
pub(crate) fn padded(a: &Layout, rank: usize) -> Result<Layout> {
    if a.rank() >= rank {
        return Ok(a.clone());
    }
    Layout::try_from_modes(a.modes().map(Ok).chain(iter::repeat_with(|| Layout::leaf(1, 0))).take(rank))
}
