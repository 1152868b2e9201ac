//! What to say about an address that is out of bounds or misaligned.

use lanescope_isa::{Lanes, Space};

use super::fault::Fault;
use super::plain_name;
use super::regions::{Addresses, Region, Request, Spaces, permits};
use crate::events::Site;
use crate::report::counted;
use crate::report::name_of;
use crate::{Detail, Kind, Tensor, View};

impl Spaces<'_> {
    /// The fault of `lane`, which is one of `lanes`.
    #[cold]
    pub(super) fn fault(&self, site: Site, request: Request, at: &Addresses, lane: usize, lanes: Lanes) -> Box<Fault> {
        let (address, name) = (at[lane], name_of(&site.instruction.op));
        let region = self.region(site, request.address, address, lane);
        let is_misaligned = |lane: usize| !at[lane].is_multiple_of(request.align as u64);
        let is_outside = |lane: usize| {
            let fits =
                |own: &Region| !self.fitting(own, Request { align: 1, ..request }, at, Lanes::only(lane)).is_empty();
            !self.region(site, request.address, at[lane], lane).is_some_and(|own| permits(&own, request) && fits(&own))
        };
        let verb = if request.writes { "writes" } else { "reads" };
        let (fault, alike) = match region {
            Some(_) if is_misaligned(lane) => {
                let message = format!("this {name} needs an address that is a multiple of {}", request.align);
                let help =
                    "a wide access needs its own width as alignment: check the pitch, the padding and the offset";
                (Fault::new(Kind::Misaligned, message).help(help), Lanes::such_that(is_misaligned))
            }
            _ => {
                let (place, help) = self.outside(request, address, region);
                let mut fault = Fault::new(Kind::OutOfBounds, format!("this {name} {verb} {place}")).help(help);
                fault.detail = match region.map(|region| region.allocation) {
                    None => Some(Detail::UnknownAddress { address }),
                    Some(Some(own)) if request.writes && !own.is_writable => {
                        Some(Detail::ReadOnly { allocation: own.name.clone() })
                    }
                    _ => None,
                };
                (fault, Lanes::such_that(|other| lanes.has(other) && is_outside(other)))
            }
        };
        let (bytes, place) = (counted(request.bytes as u64, "byte"), self.describe(address, region));
        let mut fault = fault.by(Lanes::only(lane)).note(format!("lane {lane} {verb} {bytes} at {place}"));
        if let Some(region) = region.filter(|_| fault.kind == Kind::OutOfBounds) {
            fault = fault.note(self.extent(request, &region));
        }
        let others = lanes & alike & !Lanes::only(lane);
        if others.is_empty() { fault } else { fault.note(format!("likewise {others}")) }
    }

    fn name(&self, region: &Region) -> String {
        match (region.allocation, region.variable) {
            (Some(allocation), _) => format!("`{}`", allocation.name),
            (_, Some(variable)) if variable.name.starts_with("__local_depot") => "a local array".into(),
            (_, Some(variable)) if variable.bytes.is_some() => format!("`{}`", plain_name(&variable.name)),
            (_, Some(_)) => "dynamic shared memory".into(),
            _ if region.space == Space::Param => "the kernel's parameters".into(),
            _ => format!("{} memory", region.space.name()),
        }
    }

    /// The view that the access should have kept to, if its allocation has more than that view's elements.
    fn view(&self, request: Request, region: &Region) -> Option<&View> {
        let mut views = self.grid.bounds.views(region.allocation?.address, request.address.parameters);
        views.next().map(|bound| bound.view)
    }

    /// Where a bad address lies, and the way out.
    fn outside(&self, request: Request, address: u64, region: Option<Region>) -> (String, &'static str) {
        let Some(region) = region else {
            let place = if address < 1 << 32 { "through a null or truncated pointer" } else { "outside every buffer" };
            return (
                place.into(),
                "check that the pointer is an argument that names a buffer, and is of this state space",
            );
        };
        let name = self.name(&region);
        if !permits(&region, request) {
            return (format!("{name}, which it cannot"), "check the state space of the pointer");
        }
        if let Some(view) = self.view(request, &region) {
            let help = "guard the access with the view's extents, and step by its strides";
            return (format!("outside the elements of `{}`", view.name), help);
        }
        let side = if (address.wrapping_sub(region.address) as i64) < 0 { "before the start" } else { "past the end" };
        let help = match region.space {
            Space::Shared if region.variable.is_none_or(|variable| variable.bytes.is_none()) => {
                "check the index, and that the launch's `shared` covers all the dynamic shared memory in use"
            }
            Space::Global => "guard the access with the buffer's extent, or check the buffer's shape in the launch",
            _ => "check the index",
        };
        (format!("{side} of {name}"), help)
    }

    fn tensor(&self, region: &Region) -> Option<&Tensor> {
        let address = region.allocation?.address;
        self.grid.launch.tensors.iter().find(|tensor| tensor.address == address)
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

    fn extent(&self, request: Request, region: &Region) -> String {
        if let Some(View { name, axes, element_bytes, .. }) = self.view(request, region) {
            let (shape, strides): (Vec<_>, Vec<_>) =
                axes.iter().map(|&(extent, stride)| (extent, stride / *element_bytes as i64)).unzip();
            return format!("`{name}` has the shape {shape:?} and the strides {strides:?}");
        }
        let size = format!("{} has {} bytes", self.name(region), region.bytes);
        match (self.tensor(region), region.variable) {
            (Some(tensor), _) => format!("{size}, in the shape {:?}", tensor.shape),
            (_, Some(variable)) if variable.bytes.is_none() => format!("{size}, which is the launch's `shared`"),
            (_, None) if region.space == Space::Shared => {
                format!("{size}, {} of them from the launch's `shared`", self.grid.launch.shared)
            }
            _ => size,
        }
    }
}
