//! What to say about an address that is out of bounds or misaligned.

use lanescope_isa::{Lanes, Space};

use super::fault::{Fault, name_of};
use super::regions::{Addresses, Region, Spaces, Want, fits, permits};
use crate::observer::Site;
use crate::report::counted;
use crate::{Kind, Tensor};

impl Spaces<'_> {
    /// The fault of `lane`, which is one of `lanes`.
    #[cold]
    pub(super) fn fault(&self, site: Site, want: Want, addresses: &Addresses, lane: usize, lanes: Lanes) -> Box<Fault> {
        let (address, bytes, name) =
            (addresses[lane], counted(want.bytes as u64, "byte"), name_of(&site.instruction.op));
        let region = self.region(want.space, address, lane);
        let is_misaligned = |lane: usize| !addresses[lane].is_multiple_of(want.align as u64);
        let is_outside = |lane: usize| {
            !self
                .region(want.space, addresses[lane], lane)
                .is_some_and(|r| permits(&r, want) && fits(&r, Want { align: 1, ..want }, addresses[lane]))
        };
        let verb = if want.writes { "writes" } else { "reads" };
        let (fault, alike) = match region {
            Some(_) if is_misaligned(lane) => {
                let message = format!("this {name} needs an address that is a multiple of {}", want.align);
                let help =
                    "a wide access needs its own width as alignment: check the pitch, the padding and the offset";
                (Fault::new(Kind::Misaligned, message).help(help), Lanes::such_that(is_misaligned))
            }
            _ => {
                let (place, help) = self.outside(want, address, region);
                (
                    Fault::new(Kind::OutOfBounds, format!("this {name} {verb} {place}")).help(help),
                    Lanes::such_that(is_outside),
                )
            }
        };
        let mut fault = fault
            .by(Lanes::only(lane))
            .note(format!("lane {lane} {verb} {bytes} at {}", self.describe(address, region)));
        if let Some(region) = region.filter(|_| fault.kind == Kind::OutOfBounds) {
            fault = fault.note(self.extent(&region));
        }
        let others = lanes & alike & !Lanes::only(lane);
        if others.is_empty() { fault } else { fault.note(format!("likewise {others}")) }
    }

    fn name(&self, region: &Region) -> String {
        match self.grid.global.near(region.address) {
            Some(allocation) if region.space == Space::Global => format!("`{}`", allocation.name),
            _ if region.space == Space::Param => "the kernel's parameters".into(),
            _ => format!("{} memory", region.space.name()),
        }
    }

    /// Where a bad address lies, and the way out.
    fn outside(&self, want: Want, address: u64, region: Option<Region>) -> (String, &'static str) {
        let Some(region) = region else {
            let place = if address < 1 << 32 { "through a null or truncated pointer" } else { "outside every buffer" };
            return (
                place.into(),
                "check that the pointer is an argument that names a buffer, and is of this state space",
            );
        };
        let name = self.name(&region);
        if !permits(&region, want) {
            return (format!("{name}, which it cannot"), "check the state space of the pointer");
        }
        let side = if (address.wrapping_sub(region.address) as i64) < 0 { "before the start" } else { "past the end" };
        let help = match region.space {
            Space::Shared => {
                "check the index, and that the launch's `shared` covers all the dynamic shared memory in use"
            }
            Space::Global => "guard the access with the buffer's extent, or check the buffer's shape in the launch",
            _ => "check the index",
        };
        (format!("{side} of {name}"), help)
    }

    fn tensor(&self, region: &Region) -> Option<&Tensor> {
        self.grid.launch.tensors.iter().find(|tensor| tensor.address == region.address)
    }

    fn describe(&self, address: u64, region: Option<Region>) -> String {
        let Some(region) = region else { return format!("{address:#x}") };
        let place =
            format!("{address:#x}, byte {} of {}", address.wrapping_sub(region.address) as i64, self.name(&region));
        match self.tensor(&region).and_then(|tensor| tensor.element_at(address)) {
            Some(element) => format!("{place}: {element}"),
            None if region.space == Space::Shared => format!("{place}: {}", self.grid.shared_name(address as u32)),
            None => place,
        }
    }

    fn extent(&self, region: &Region) -> String {
        let size = format!("{} has {} bytes", self.name(region), region.bytes);
        match self.tensor(region) {
            Some(tensor) => format!("{size}, in the shape {:?}", tensor.shape),
            None if region.space == Space::Shared => {
                format!("{size}, {} of them from the launch's `shared`", self.grid.launch.shared)
            }
            None => size,
        }
    }
}
