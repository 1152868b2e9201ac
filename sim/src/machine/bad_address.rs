//! The fault of an address that is out of bounds or misaligned.

use lanescope_isa::{Lanes, PeerAddress, Space};

use super::fault::Fault;
use super::regions::{AddressSpaces, Addresses, Region, Request, permits};
use super::source_name;
use crate::detail::{BadAccess, Bounds, Detail, Memory, ViewShape};
use crate::events::Site;

impl AddressSpaces<'_> {
    /// The fault of the bad address in `lane`. It also lists the other `lanes` whose addresses are bad in the same way.
    #[cold]
    pub(super) fn fault(&self, site: Site, request: Request, at: &Addresses, lane: usize, lanes: Lanes) -> Box<Fault> {
        let region_of = |lane: usize| self.region(site, request.address, at[lane], lane);
        let is_misaligned = |lane: usize| !at[lane].is_multiple_of(request.align as u64);
        let is_inside = |lane: usize| {
            let unaligned = Request { align: 1, ..request };
            let fits = |region: &Region| !self.valid_lanes(region, unaligned, at, Lanes::only(lane)).is_empty();
            region_of(lane).is_some_and(|region| permits(&region, request) && fits(&region))
        };
        let region = region_of(lane);
        let is_shared = region.is_some_and(|region| region.space == Space::Shared);
        let blocks = self.grid.cluster_blocks();
        if let Some(PeerAddress { rank, .. }) = PeerAddress::of(at[lane] as u32)
            && is_shared
            && self.grid.program.reaches_peers
            && (rank >= blocks || !request.address.spans_cluster)
        {
            let detail = Detail::UnreachableBlock { instruction: site.instruction.op.name(), rank, blocks };
            return Fault::new(detail).in_lanes(Lanes::only(lane));
        }
        let bad_access = |alike: Lanes| BadAccess {
            instruction: site.instruction.op.name(),
            writes: request.writes,
            lane: lane as u32,
            address: at[lane],
            bytes: request.bytes as u32,
            other_lanes: (lanes & alike & !Lanes::only(lane)).into(),
            bounds: region.map(|region| Box::new(self.bounds(request, at[lane], &region))),
        };
        let detail = if region.is_some() && is_misaligned(lane) {
            Detail::Misaligned { alignment: request.align as u32, access: bad_access(Lanes::such_that(is_misaligned)) }
        } else {
            Detail::OutOfBounds(bad_access(Lanes::such_that(|other| lanes.has(other) && !is_inside(other))))
        };
        Fault::new(detail).in_lanes(Lanes::only(lane))
    }

    fn bounds(&self, request: Request, address: u64, region: &Region) -> Bounds {
        let start = region.allocation.map(|allocation| allocation.address);
        let tensor = self.grid.launch.tensors.iter().find(|tensor| Some(tensor.address) == start);
        let view = start.and_then(|start| self.grid.bounds.views(start, request.address.parameters).next());
        let view = view.map(|bound| ViewShape {
            name: bound.view.name.clone(),
            shape: bound.view.shape(),
            strides: bound.view.axes.iter().map(|&(_, stride)| stride / bound.view.element_bytes as i64).collect(),
        });
        let name = match region.space {
            Space::Shared => Some(
                self.grid.address_in_block(PeerAddress::of(address as u32).map_or(address as u32, |peer| peer.offset)),
            ),
            _ => tensor.and_then(|tensor| tensor.element_at(address)),
        };
        Bounds {
            memory: self.memory(region),
            space: region.space.name(),
            bytes: region.bytes,
            offset: address.wrapping_sub(region.address) as i64,
            name,
            shape: tensor.map(|tensor| tensor.shape.clone()),
            view,
            is_permitted: permits(region, request),
        }
    }

    fn memory(&self, region: &Region) -> Memory {
        match (region.allocation, region.variable) {
            (Some(allocation), _) => Memory::Allocation {
                name: allocation.name.clone(),
                is_writable: allocation.is_writable,
                is_freed: allocation.is_freed,
            },
            (_, Some(variable)) if variable.name.starts_with("__local_depot") => Memory::LocalArray,
            (_, Some(variable)) if variable.bytes.is_some() => {
                Memory::Variable { name: source_name(&variable.name).into() }
            }
            (_, Some(_)) => Memory::DynamicShared,
            _ if region.space == Space::Param => Memory::Parameters,
            _ if region.space == Space::Shared => Memory::AllShared { dynamic_bytes: self.grid.launch.shared },
            _ => Memory::Space,
        }
    }
}
