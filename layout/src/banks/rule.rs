//! How many wavefronts a shared-memory request takes on an H100.
//!
//! There are 32 banks of 4 bytes. A request is split into *phases* by lane, each of at most 128 bytes. A phase takes
//! as many wavefronts as the most distinct words that its lanes touch in one bank. For `ld.v2.f32` at `lane * 16`:
//!
//! ```text
//! phase         lanes 0 and 8   1 and 9   …    wavefronts
//! lanes 0-15    banks 0-1       4-5            2
//! lanes 16-31   likewise                       2           so 4, where 2 would be ideal
//! ```

use std::cmp::Reverse;
use std::fmt;

use super::{LANES, Lanes};

pub(crate) const BANKS: u32 = 32;

/// How the banks serve an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Service {
    /// Lanes on the same word take one wavefront together. In a load of 8 or 16 bytes a phase has twice as many lanes
    /// if pairs of lanes have the same address.
    Load,
    /// Lanes on the same word take one wavefront together.
    Shared,
    /// Each lane in a bank takes a wavefront, even on the same word as another.
    Atomic,
    /// `cp.async.cg` writes past the banks' arbiter: the hardware counts no conflict for it.
    Bypass,
}

/// One warp-wide access of the machine code. For `ldmatrix` and `stmatrix` a lane accesses the 16 bytes of its row.
///
/// ```
/// use lanescope_layout::banks::{Lanes, Request, Service};
///
/// let column = Request::new(Service::Load, 4, Lanes::ALL, std::array::from_fn(|lane| 128 * lane as u32));
/// assert_eq!(column.cost(), (32, 1));
/// assert_eq!(column.collision().unwrap().to_string(), "lanes 0-31 collide in bank 0");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// How the banks serve the instruction.
    pub service: Service,
    /// What each lane moves: 1, 2, 4, 8 or 16 bytes.
    pub bytes: u32,
    /// The lanes that take part.
    pub lanes: Lanes,
    /// Each lane's address, a multiple of `bytes`.
    pub addresses: [u32; LANES],
}

/// The worst bank conflict of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Collision {
    /// The conflicting lanes, which all belong to one phase.
    pub lanes: Lanes,
    /// The first and the last bank that each conflicting lane touches.
    pub banks: (u32, u32),
}

impl fmt::Display for Collision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.banks {
            (first, last) if first == last => write!(f, "{} collide in bank {first}", self.lanes),
            (first, last) => write!(f, "{} collide in banks {first}-{last}", self.lanes),
        }
    }
}

impl Request {
    /// A request from its parts.
    #[inline]
    pub fn new(service: Service, bytes: u32, lanes: Lanes, addresses: [u32; LANES]) -> Self {
        Self { service, bytes, lanes, addresses }
    }

    /// The bytes of the banks that one lane occupies, which are whole words.
    fn occupied_bytes(&self) -> u32 {
        self.bytes.clamp(4, 16).next_power_of_two()
    }

    /// Whether throughout the warp, each lane has the address of its neighbour at distance 1, or each at distance 2.
    fn is_paired(&self) -> bool {
        let has_same_address =
            |lane: usize, other: usize| !self.lanes.has(other) || self.addresses[lane] == self.addresses[other];
        self.service == Service::Load
            && [1, 2].into_iter().any(|step| self.lanes.iter().all(|lane| has_same_address(lane, lane ^ step)))
    }

    /// The active lanes of each phase that has any.
    fn phases(&self) -> impl Iterator<Item = Lanes> {
        let width =
            (4 * BANKS / self.occupied_bytes()) as usize * if self.bytes > 4 && self.is_paired() { 2 } else { 1 };
        let phase = move |first: usize| self.lanes & Lanes(Lanes::below(width).0 << first);
        (0..LANES).step_by(width).map(phase).filter(|lanes| !lanes.is_empty())
    }

    /// The first and the last bank of a lane.
    fn banks(&self, lane: usize) -> (u32, u32) {
        let first = self.addresses[lane] / 4 % BANKS;
        (first, first + self.occupied_bytes() / 4 - 1)
    }

    /// The wavefronts of a phase, and a lane in the banks that take that many.
    fn phase_wavefronts(&self, phase: Lanes) -> (u32, usize) {
        let word = |lane: usize| self.addresses[lane] / 4;
        let first = phase.first().unwrap_or(0);
        let banks = phase.iter().fold(0u32, |banks, lane| banks | 1 << (word(lane) % BANKS));
        if banks.count_ones() == phase.len() || self.service == Service::Bypass {
            return (1, first);
        }
        // For each bank: the lanes that need a separate wavefront so far, and their highest word. Addresses mostly rise
        // with the lane, so the highest word often saves the search.
        let mut counted = [(Lanes::NONE, 0); BANKS as usize];
        let mut worst = (1, first);
        for lane in phase.iter() {
            let (same_bank, highest) = &mut counted[(word(lane) % BANKS) as usize];
            let is_new = word(lane) > *highest || same_bank.iter().all(|other| word(other) != word(lane));
            if is_new || self.service == Service::Atomic {
                *same_bank |= Lanes::only(lane);
                *highest = word(lane).max(*highest);
                if same_bank.len() > worst.0 {
                    worst = (same_bank.len(), lane);
                }
            }
        }
        worst
    }

    /// The number of wavefronts that the request takes, and the number without bank conflicts.
    pub fn cost(&self) -> (u32, u32) {
        self.phases()
            .fold((0, 0), |(wavefronts, ideal), phase| (wavefronts + self.phase_wavefronts(phase).0, ideal + 1))
    }

    /// The lanes that each wavefront serves. Their number is measured; that a bank serves lower lanes first is a model.
    pub fn wavefronts(&self) -> Vec<Lanes> {
        let word = |lane: usize| self.addresses[lane] / 4;
        let mut wavefronts = Vec::new();
        for mut waiting in self.phases() {
            while !waiting.is_empty() {
                let fits = |served: Lanes, lane: usize| {
                    let shares = |other: usize| word(other) == word(lane) && self.service != Service::Atomic;
                    let mut same_bank = served.iter().filter(|&other| word(other) % BANKS == word(lane) % BANKS);
                    self.service == Service::Bypass || same_bank.all(shares)
                };
                let add = |served, lane| if fits(served, lane) { served | Lanes::only(lane) } else { served };
                let served = waiting.iter().fold(Lanes::NONE, add);
                wavefronts.push(served);
                waiting &= !served;
            }
        }
        wavefronts
    }

    /// The conflict in the first of the slowest phases, if any phase takes more than one wavefront.
    pub fn collision(&self) -> Option<Collision> {
        let phases = self.phases().map(|phase| (self.phase_wavefronts(phase), phase));
        let ((wavefronts, lane), phase) = phases.min_by_key(|&((wavefronts, _), _)| Reverse(wavefronts))?;
        let banks = self.banks(lane);
        (wavefronts > 1)
            .then(|| Collision { lanes: phase & Lanes::such_that(|other| self.banks(other) == banks), banks })
    }
}

#[cfg(test)]
mod tests {
    use super::Service::*;
    use super::*;

    fn cost(service: Service, bytes: u32, lanes: u32, address: impl Fn(u32) -> u32) -> (u32, u32) {
        let request = Request::new(service, bytes, Lanes(lanes), std::array::from_fn(|lane| address(lane as u32)));
        let wavefronts = request.wavefronts();
        assert_eq!(wavefronts.len() as u32, request.cost().0);
        assert_eq!(wavefronts.iter().map(|lanes| u64::from(lanes.0)).sum::<u64>(), lanes.into(), "each lane once");
        request.cost()
    }

    #[test]
    fn wavefronts_are_as_many_as_the_cost_says() {
        for (service, bytes) in
            [Load, Shared, Atomic, Bypass].into_iter().flat_map(|service| [1, 4, 8, 16].map(|n| (service, n)))
        {
            for seed in 1..200u32 {
                let scatter = |n: u32| n.wrapping_mul(seed).wrapping_mul(0x9e37_79b9);
                cost(service, bytes, scatter(7) | scatter(11), |lane| (scatter(lane / (1 + seed % 2)) >> 25) * bytes);
            }
        }
    }

    #[test]
    fn a_phase_takes_as_long_as_its_fullest_bank() {
        assert_eq!(cost(Load, 4, !0, |lane| 4 * lane), (1, 1));
        assert_eq!(cost(Load, 4, !0, |lane| 128 * lane), (32, 1));
        assert_eq!(cost(Load, 1, !0, |lane| lane), (1, 1));
        assert_eq!(cost(Load, 8, !0, |lane| 16 * lane), (4, 2));
        assert_eq!(cost(Shared, 16, 0xff, |lane| 128 * lane), (8, 1));
        assert_eq!(cost(Bypass, 16, !0, |lane| 128 * lane), (4, 4));
    }

    #[test]
    fn only_atomics_count_lanes_on_one_word() {
        assert_eq!(cost(Shared, 4, !0, |_| 0), (1, 1));
        assert_eq!(cost(Atomic, 4, !0, |_| 0), (32, 1));
    }

    #[test]
    fn only_loads_pair() {
        assert_eq!(cost(Load, 16, !0, |lane| lane / 2 * 16), (2, 2));
        assert_eq!(cost(Load, 8, 0x5555_5555, |lane| lane / 2 * 8), (1, 1));
        assert_eq!(cost(Shared, 16, !0, |lane| lane / 2 * 16), (4, 4));
    }
}
