//! The requests that the machine code makes of the banks for one PTX instruction.

use lanescope_isa::op::{Access, DataFlow, Op, Packing, Piece};
use lanescope_isa::{LANES, Row, Tile};
use lanescope_layout::banks::{Request, Service};

use crate::events::MemoryAccess;

fn shared_addresses(addresses: &[u64; LANES], offset: i8) -> [u32; LANES] {
    Row::from_fn(|lane| (addresses[lane] as u32).wrapping_add_signed(offset.into())).0
}

/// Calls `each` for the requests of an access to shared memory. The requests of `wmma` come from [`of_tile`].
#[inline]
pub(crate) fn of_access(
    op: &Op,
    access @ &MemoryAccess { lanes, addresses, .. }: &MemoryAccess,
    mut each: impl FnMut(Request),
) {
    let mut make = |service, bytes: u8, offset| {
        each(Request::new(service, bytes.into(), lanes, shared_addresses(addresses, offset)))
    };
    let mut pieces = |access: &Access, service: fn(&Piece) -> Service| {
        for piece in access.pieces.iter() {
            make(service(piece), piece.bytes, piece.offset);
        }
    };
    match op.data_flow() {
        // The banks that serve these are another block's, and the accesses reach them one packet at a time.
        _ if access.is_remote() => {}
        DataFlow::Load(_, Packing::Elements(access)) => pieces(access, |_| Service::Load),
        DataFlow::Store(_, Packing::Elements(access)) => pieces(access, |_| Service::Shared),
        DataFlow::ReadModifyWrite(access, _) => {
            pieces(access, |piece| if piece.combined { Service::Shared } else { Service::Atomic });
        }
        DataFlow::Copy(copy) => make(if copy.bypasses_l1 { Service::Bypass } else { Service::Shared }, copy.bytes, 0),
        // The banks serve the eight rows of a matrix like one phase of a 16-byte access.
        DataFlow::Load(_, Packing::Matrices(_)) | DataFlow::Store(_, Packing::Matrices(_)) => {
            make(Service::Shared, 16, 0)
        }
        DataFlow::Load(_, Packing::Fragment) | DataFlow::Store(_, Packing::Fragment) => {}
        // The copy engine moves whole lines, which have no conflicts.
        DataFlow::BulkCopy(_) => {}
        DataFlow::None
        | DataFlow::Compute(_)
        | DataFlow::Multiply(_)
        | DataFlow::Exchange(_)
        | DataFlow::Permute(_) => {}
    }
}

/// Calls `each` for the requests of a `wmma` load or store in shared memory.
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
        each(Request::new(service, access.bytes as u32, access.lanes(), shared_addresses(&addresses, 0)));
    }
}
