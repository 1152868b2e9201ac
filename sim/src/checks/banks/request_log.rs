//! The evidence on which advice is proved: the distinct requests of a launch, and which instructions share data.

use std::hash::BuildHasher;

use lanescope_isa::{LANES, Lanes, Pc, Row};
use lanescope_layout::banks::{Request, Service};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::events::MemoryAccess;

/// The most distinct requests that are kept.
const MAX_LOGGED_REQUESTS: usize = 1 << 15;
/// The number of words by which the table of last writers grows.
const WRITER_TABLE_GROWTH: usize = 256;

/// A request with the instruction that made it, in a form that is equal for repetitions of the request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct LoggedRequest {
    pub(super) access_index: u32,
    service: Service,
    bytes: u32,
    lanes: u32,
    /// The address of each lane, which is 0 in inactive lanes.
    addresses: [u32; LANES],
}

#[derive(Clone, Copy)]
pub(super) struct Occurrences {
    pub(super) count: u64,
    /// See [`Request::cost`].
    pub(super) cost: (u32, u32),
}

/// What is known of an instruction's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum DataFact {
    /// The instruction reads data that the instruction with this access index wrote.
    ReadsFrom(u32),
    /// The instruction is a `wmma` load or store whose rows are this many bytes apart.
    WmmaStride(u32),
    /// The instruction is a tensor copy. It has a width if its box has rows of so many bytes, and no swizzle.
    TensorBox(Option<u32>),
}

#[derive(Default)]
pub(super) struct RequestLog {
    /// The distinct requests. Beyond [`MAX_LOGGED_REQUESTS`], only the requests whose hash starts with `sampling_level` zero
    /// bits are kept, so the sample does not depend on the order of the requests.
    pub(super) logged_requests: FxHashMap<LoggedRequest, Occurrences>,
    sampling_level: u32,
    /// The facts about each instruction, with its access index.
    pub(super) facts: FxHashSet<(u32, DataFact)>,
    /// For each instruction on global memory, the smallest element size among the tensors that it accesses first in
    /// each cluster.
    pub(super) tensor_element_bytes: FxHashMap<Pc, Option<u32>>,
    /// For each word of shared memory, the access index of its last writer plus one, or 0 if nothing has written it.
    writers: Vec<u32>,
}

impl LoggedRequest {
    pub(super) fn request(&self) -> Request {
        self.moved_request(|address| address)
    }

    /// The request with `moved` applied to each address.
    pub(super) fn moved_request(&self, moved: impl Fn(u32) -> u32) -> Request {
        Request::new(self.service, self.bytes, Lanes(self.lanes), self.addresses.map(moved))
    }

    fn is_sampled(&self, sampling_level: u32) -> bool {
        sampling_level == 0
            || FxBuildHasher.hash_one(self).wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() >= sampling_level
    }
}

impl RequestLog {
    /// Counts a request, and gives its [cost](Request::cost).
    #[inline]
    pub(super) fn add(&mut self, access_index: u32, request: &Request) -> (u32, u32) {
        let Request { service, bytes, lanes, addresses, .. } = *request;
        let mut active = Row::ZERO;
        active.assign(&Row(addresses), lanes);
        let logged = LoggedRequest { access_index, service, bytes, lanes: lanes.0, addresses: active.0 };
        if let Some(known) = self.logged_requests.get_mut(&logged) {
            known.count += 1;
            return known.cost;
        }
        let cost = request.cost();
        self.count(logged, Occurrences { count: 1, cost });
        cost
    }

    fn count(&mut self, logged: LoggedRequest, new: Occurrences) {
        if logged.is_sampled(self.sampling_level) {
            self.logged_requests.entry(logged).and_modify(|known| known.count += new.count).or_insert(new);
        }
        while self.logged_requests.len() > MAX_LOGGED_REQUESTS {
            self.raise_sampling_level(self.sampling_level + 1);
        }
    }

    fn raise_sampling_level(&mut self, sampling_level: u32) {
        if sampling_level > self.sampling_level {
            self.sampling_level = sampling_level;
            self.logged_requests.retain(|logged, _| logged.is_sampled(sampling_level));
        }
    }

    /// Records which instructions wrote the words that an access reads, and makes it the last writer of those it
    /// writes.
    #[inline]
    pub(super) fn track_writers(&mut self, access_index: u32, access: &MemoryAccess) {
        let addresses = access.short_addresses();
        let end = addresses.bounds().1 as usize / 4 + 4;
        if self.writers.len() < end {
            self.writers.resize(end.next_multiple_of(WRITER_TABLE_GROWTH), 0);
        }
        match access.bytes {
            ..=4 => self.track_words::<1>(access_index, access, &addresses.0),
            5..=8 => self.track_words::<2>(access_index, access, &addresses.0),
            _ => self.track_words::<4>(access_index, access, &addresses.0),
        }
    }

    /// Each address is that of `N` aligned words.
    #[inline(always)]
    fn track_words<const N: usize>(&mut self, access_index: u32, access: &MemoryAccess, addresses: &[u32; LANES]) {
        let (writers, _) = self.writers.as_chunks_mut::<N>();
        let mut previous = 0;
        let read = if !access.writes || access.is_atomic() { &addresses[..] } else { &[] };
        for &address in read {
            let words = writers[address as usize / (4 * N)];
            if words != [previous; N] {
                for writer in words.into_iter().take(access.bytes.div_ceil(4)) {
                    if writer != std::mem::replace(&mut previous, writer) && writer != 0 {
                        self.facts.insert((access_index, DataFact::ReadsFrom(writer - 1)));
                    }
                }
            }
        }
        if access.writes {
            for &address in addresses {
                writers[address as usize / (4 * N)] = [access_index + 1; N];
            }
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.raise_sampling_level(other.sampling_level);
        for (logged, occurrences) in other.logged_requests {
            self.count(logged, occurrences);
        }
        self.facts.extend(other.facts);
        for (pc, bytes) in other.tensor_element_bytes {
            self.tensor_element_bytes.entry(pc).and_modify(|known| *known = bytes.min(*known)).or_insert(bytes);
        }
    }
}
