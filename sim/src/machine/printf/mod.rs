//! Device `printf` and `assert`.

mod format;

use lanescope_isa::Space;
use lanescope_isa::op::{Address, Call, Callee};

use self::format::Arguments;
use super::access::spaces;
use super::fault::{Execution, Fault};
use super::regions::{AddressSpaces, Request};
use super::warp::RunningWarp;
use crate::Detail;
use crate::events::{Observer, Site, StackChange};

/// The most bytes that a launch may print.
pub(crate) const MAX_OUTPUT_BYTES: usize = 64 << 20;
const MAX_STRING_BYTES: u64 = 64 << 10;

/// What a cluster has printed.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) text: Vec<u8>,
    pub(crate) is_cut: bool,
    limit: usize,
}

impl Output {
    pub(super) fn new(clusters: u64) -> Self {
        Self { limit: ((MAX_OUTPUT_BYTES as u64 / clusters) as usize).max(256 << 10), ..Self::default() }
    }
}

/// A reader of one thread's `vprintf` arguments.
struct Reader<'a> {
    spaces: AddressSpaces<'a>,
    site: Site<'a>,
    lane: usize,
    next: u64,
    taken: u32,
}

impl Reader<'_> {
    fn read(&self, space: Space, address: u64, bytes: usize) -> Execution<u64> {
        let request = Request::reading(Address::new(space, 0), bytes);
        let region = self.spaces.region_of_lane(self.site, request, address, self.lane)?;
        Ok(region.get(address, bytes) as u64)
    }
}

impl Arguments for Reader<'_> {
    type Error = Box<Fault>;

    fn take(&mut self, bytes: usize) -> Execution<u64> {
        let address = self.next.wrapping_add(bytes as u64 - 1) & !(bytes as u64 - 1);
        self.next = address.wrapping_add(bytes as u64);
        self.taken += 1;
        self.read(Space::Generic, address, bytes)
    }

    fn string(&self, address: u64, limit: Option<usize>) -> Execution<Vec<u8>> {
        let count = limit.map_or(MAX_STRING_BYTES, |limit| MAX_STRING_BYTES.min(limit as u64));
        let bytes = (0..count).map(|i| self.read(Space::Generic, address.wrapping_add(i), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }
}

impl<O: Observer> RunningWarp<'_, O> {
    pub(super) fn call_runtime(&mut self, site: Site, call: &Call, lane: usize) -> Execution<()> {
        let frame = self.warp.stacks.get(lane).map_or(0, |stack| stack.frame());
        let mut reader = Reader { spaces: spaces!(self), site, lane, next: 0, taken: 0 };
        let argument = |i: usize, bytes| reader.read(Space::Local, (frame + call.arguments[i].offset).into(), bytes);
        if call.callee == Callee::AssertionFailed {
            let text =
                |i| reader.string(argument(i, 8)?, None).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let line = argument(2, 4)? as u32;
            return Err(Fault::new(Detail::Assertion {
                condition: text(0)?,
                file: text(1)?,
                line,
                function: text(3)?,
            }));
        }
        let pattern = reader.string(argument(0, 8)?, None)?;
        reader.next = argument(1, 8)?;
        let text = format::format(&pattern, &mut reader)?;
        if let Some(result) = call.results.first() {
            self.cluster.observer.stack(site, lane, StackChange::Written { to: frame + result.offset });
            let address = (frame + result.offset).into();
            let request = Request::reading(Address::new(Space::Local, 0), 4).writing();
            reader.spaces.region_of_lane(site, request, address, lane)?.set(address, 4, reader.taken.into());
        }
        let output = &mut self.cluster.output;
        output.is_cut |= output.text.len() + text.len() > output.limit;
        if !output.is_cut {
            output.text.extend(text);
        }
        Ok(())
    }
}
