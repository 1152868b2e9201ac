//! The requests that the machine code makes of the banks for one PTX instruction.

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Row, Tile};
use lanescope_layout::banks::{Request, Service};

use crate::events::Touch;

fn low_words(addresses: &[u64; LANES], offset: i8) -> [u32; LANES] {
    Row::from_fn(|lane| (addresses[lane] as u32).wrapping_add_signed(offset.into())).0
}

/// Gives the requests of an access to shared memory. Those of `wmma` come from [`of_tile`].
#[inline]
pub(crate) fn of_touch(op: &Op, &Touch { lanes, addresses, .. }: &Touch, mut each: impl FnMut(Request)) {
    let mut make =
        |service, bytes: u8, offset| each(Request::new(service, bytes.into(), lanes, low_words(addresses, offset)));
    match op {
        Op::Load(access) | Op::Store(access) | Op::Atomic(access, _) => {
            for piece in &access.pieces {
                let service = match op {
                    Op::Load(_) => Service::Load,
                    Op::Atomic(..) if !piece.combined => Service::Atomic,
                    _ => Service::Shared,
                };
                make(service, piece.bytes, piece.offset);
            }
        }
        Op::CopyAsync(copy) => make(if copy.bypasses_l1 { Service::Bypass } else { Service::Shared }, copy.bytes, 0),
        Op::LoadTile(..) | Op::StoreTile(..) => {}
        // The eight rows of a matrix are a phase of 16-byte accesses.
        _ => make(Service::Shared, 16, 0),
    }
}

/// Gives the requests for a tile in shared memory.
pub(crate) fn of_tile(
    op: &Op,
    starts: &[u64; LANES],
    tile: &Tile,
    strides: &[u32; LANES],
    mut each: impl FnMut(Request),
) {
    for access in &tile.shared_requests {
        let mut addresses = *starts;
        tile.locate(access, &mut addresses, strides);
        let service =
            if matches!(op, Op::LoadTile(..)) && !access.matrix_rows { Service::Load } else { Service::Shared };
        each(Request::new(service, access.bytes as u32, access.lanes(), low_words(&addresses, 0)));
    }
}
