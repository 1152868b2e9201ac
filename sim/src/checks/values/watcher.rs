//! What the first run notes: the bytes that are read or written twice, and the clusters that may store a NaN or an
//! infinity of their own making.

use lanescope_isa::op::Op;
use lanescope_isa::{LANES, Lanes, Registers, Space, Type, ValueFlow, vectorized};

use crate::checks::coverage::Traffic;
use crate::events::{MemoryAccess, Observer, Site};
use crate::machine::Grid;

/// For each format, the bits that are all set in a word's numbers if they are not finite, and the lowest bit of each
/// number's exponent. The last is the upper word of an f64.
const FORMATS: [(u32, u32); 5] = [
    (0x7f80_0000, 1 << 23),
    (0x7c00_7c00, 0x0400_0400),
    (0x7f80_7f80, 0x0080_0080),
    (0x7c7c_7c7c, 0x0404_0404),
    (0x7ff0_0000, 1 << 20),
];

pub(crate) struct Watcher<'a> {
    grid: &'a Grid<'a>,
    traffic: &'a Traffic,
    /// The formats in which the cluster has computed a number that is not finite, as bits.
    formats: u8,
    pub(super) non_finite: Vec<u64>,
}

#[inline]
fn format_of(ty: Type) -> Option<usize> {
    match (ty.element(), ty.element().bits()) {
        _ if !ty.is_float() => None,
        (Type::F16, _) => Some(1),
        (Type::Bf16, _) => Some(2),
        (_, ..=8) => Some(3),
        (_, 64) => Some(4),
        _ => Some(0),
    }
}

/// Zero, unless one of these words may have a number of that format that is not finite.
#[inline(always)]
fn non_finite_carries<const N: usize>(words: &[u32; N], format: usize) -> u32 {
    let (exponents, lowest) = FORMATS[format];
    let mut carries = 0;
    for word in words {
        // An exponent of all ones carries into its sign.
        carries |= (word & exponents) + lowest;
    }
    carries & (exponents + lowest)
}

impl<'a> Watcher<'a> {
    pub(super) fn new(grid: &'a Grid<'a>, traffic: &'a Traffic) -> Self {
        Self { grid, traffic, formats: 0, non_finite: Vec::new() }
    }
}

impl Observer for Watcher<'_> {
    fn fork(&self) -> Self {
        Self::new(self.grid, self.traffic)
    }

    fn absorb(&mut self, cluster: Self) {
        self.non_finite.extend(cluster.non_finite);
    }

    #[inline(always)]
    fn computed(&mut self, site: Site, _: Lanes, registers: &Registers) {
        let ty = match &site.instruction.op {
            Op::Compute(compute) => match compute.value_flow {
                ValueFlow::Numbers(_, to, _) => to,
                _ => return,
            },
            Op::Mma(mma) => mma.matrices()[3].ty,
            _ => return,
        };
        if let Some(format) = format_of(ty).filter(|format| self.formats >> format & 1 == 0) {
            let is_found = vectorized(
                #[inline(always)]
                || {
                    let mut carries = 0;
                    for &slot in &site.instruction.outputs {
                        carries |= non_finite_carries(&registers[slot].0, format);
                    }
                    carries != 0
                },
            );
            self.formats |= u8::from(is_found) << format;
        }
    }

    fn tensor_map(&mut self, _: Site, _: usize, access: &MemoryAccess) {
        if access.space == Space::Global {
            self.traffic.add(self.grid, access, false);
        }
    }

    #[inline]
    fn access(&mut self, site: Site, access: &MemoryAccess) {
        if let Some(source) = access.source.filter(|source| source.space == Space::Global) {
            self.traffic.add_copy(self.grid, access.lanes, source);
        }
        if access.space != Space::Global || access.operation.is_some() && !access.writes {
            return;
        }
        self.traffic.add(self.grid, access, access.is_atomic());
        if access.writes && self.formats != 0 && self.non_finite.is_empty() {
            let formats = || (0..FORMATS.len()).filter(|format| self.formats >> format & 1 == 1);
            let bits = u128::MAX >> (128 - 32 * access.bytes.div_ceil(4));
            // An atomic does not show its operand.
            let may_be_stored = access.data.is_none_or(|data| {
                let mut words = [[0; 4]; LANES];
                for lane in access.lanes.iter() {
                    words[lane] = bytemuck::cast(data(lane) & bits);
                }
                formats().any(|format| non_finite_carries::<{ 4 * LANES }>(bytemuck::cast_ref(&words), format) != 0)
            });
            if may_be_stored {
                self.non_finite.push(site.cluster);
            }
        }
    }
}
