//! What a tiled copy does to shared memory, from the layouts alone.

use std::fmt;

use super::{Collision, LANES, Lanes, Request, Service};
use crate::atom::{CopyOp, thread_value_counts};
use crate::error::{Result, checked_product, refuse};
use crate::{Side, SwizzledLayout, TiledCopy};

/// The limit on the values of all threads together. Shared memory holds fewer than a million 4-bit elements.
const MAX_VALUES: i64 = 1 << 24;
pub(super) const WIDEST_BITS: i64 = 128;
/// The width of all 32 banks together. Alignment beyond that makes no difference.
const ROW_BITS: i64 = 1024;

/// One side of a tiled copy, on a tile in shared memory that starts in bank 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedCopy {
    /// The PTX instruction.
    pub instruction: String,
    /// The number of bits that a lane moves at its address.
    pub access_bits: i64,
    /// The widest access, up to 128 bits, that the layout would allow every thread: contiguous and aligned.
    pub vector_bits: i64,
    /// The largest power of two that divides all addresses, up to 1,024 bits.
    pub alignment_bits: i64,
    /// The traffic of one pass over the layout, or why the instruction cannot be used on it.
    pub cost: Result<Cost, String>,
}

/// The shared-memory traffic of a copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// The number of warp-wide accesses.
    pub requests: u64,
    /// The wavefronts that the requests take.
    pub wavefronts: u64,
    /// The wavefronts that the requests would take without bank conflicts.
    pub ideal: u64,
    /// The first request with the most excess wavefronts, if any has a bank conflict.
    pub worst: Option<WorstRequest>,
}

/// The request of a copy that has the worst bank conflict.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorstRequest {
    /// The warp's index in its block.
    pub warp: usize,
    /// The index of the request among the warp's requests, from 0.
    pub access: usize,
    /// The request, with addresses in bytes from the start of the tile.
    pub request: Request,
    /// The lanes and banks that conflict.
    pub collision: Collision,
}

/// The offset of every value of every thread.
pub(super) struct Offsets {
    pub(super) threads: usize,
    pub(super) table: Vec<i64>,
}

impl Offsets {
    fn at(&self, thread: usize, value: usize) -> i64 {
        self.table[thread + self.threads * value]
    }

    fn values(&self) -> usize {
        self.table.len() / self.threads
    }

    /// The (thread, first value) of each vector of `width` values.
    fn vectors(&self, width: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..self.values()).step_by(width).flat_map(|value| (0..self.threads).map(move |thread| (thread, value)))
    }

    /// Why vectors of `width` values cannot be accessed, if so.
    pub(super) fn why_not_vectorizable(&self, width: usize) -> Option<String> {
        if !self.values().is_multiple_of(width) {
            return Some(format!("a thread's {} values are no multiple of {width}", self.values()));
        }
        self.vectors(width).find_map(|(thread, first)| {
            let start = self.at(thread, first);
            let last = first + width - 1;
            match (1..width).find(|&i| self.at(thread, first + i).checked_sub(start) != Some(i as i64)) {
                Some(i) => Some(format!(
                    "values {first} to {last} of thread {thread} must be contiguous, but value {first} lies at \
                     offset {start} and value {} at {}",
                    first + i,
                    self.at(thread, first + i)
                )),
                None => (start % width as i64 != 0).then(|| {
                    format!(
                        "values {first} to {last} of thread {thread} start at offset {start}, which is no \
                         multiple of {width}"
                    )
                }),
            }
        })
    }

    /// The largest power of two that divides the addresses of all vectors of `width` values.
    pub(super) fn alignment_bits(&self, width: usize, element_bits: i64) -> i64 {
        let addresses = self.vectors(width).map(|(thread, value)| self.at(thread, value).wrapping_mul(element_bits));
        1 << addresses.fold(ROW_BITS, |bits, address| bits | address).trailing_zeros()
    }

    /// The cost of accessing vectors of `width` values. `lanes` are the lanes of a full warp that supply an address.
    pub(super) fn cost(&self, width: usize, element_bits: i64, service: Service, lanes: Lanes) -> Cost {
        let mut cost = Cost::default();
        let mut most_excess = 0;
        let bytes = (width as u32 * element_bits as u32).div_ceil(8);
        for (thread, value) in self.vectors(width).filter(|(thread, _)| thread % LANES == 0) {
            let lanes = lanes & Lanes::below(LANES.min(self.threads - thread));
            let address = |lane| (self.at(thread + lane, value).wrapping_mul(element_bits) >> 3) as u32;
            let addresses = std::array::from_fn(|lane| if lanes.has(lane) { address(lane) } else { 0 });
            let request = Request::new(service, bytes, lanes, addresses);
            let (wavefronts, ideal) = request.cost();
            cost.requests += 1;
            cost.wavefronts += u64::from(wavefronts);
            cost.ideal += u64::from(ideal);
            if let Some(collision) = request.collision().filter(|_| wavefronts - ideal > most_excess) {
                most_excess = wavefronts - ideal;
                cost.worst = Some(WorstRequest { warp: thread / LANES, access: value / width, request, collision });
            }
        }
        cost
    }
}

/// The instruction with which a copy accesses shared memory.
struct Instruction {
    name: String,
    service: Service,
    /// The lanes that supply an address.
    lanes: Lanes,
}

fn instruction(op: CopyOp, side: Side, bits: i64) -> Result<Instruction> {
    let by_rows = |name, rows| Instruction { name, service: Service::Shared, lanes: Lanes::below(rows) };
    let matrix = |verb, matrices: usize, transposed| {
        by_rows(format!("{verb}matrix.x{matrices}{}", if transposed { ".trans" } else { "" }), 8 * matrices)
    };
    let per_lane = |name: &str, service| Instruction { name: name.into(), service, lanes: Lanes::ALL };
    Ok(match op {
        _ if !op.shared_sides().contains(&side) => refuse!(Invalid, "that side of {op} is not in shared memory"),
        CopyOp::Tensor { .. } => refuse!(Invalid, "{op} moves whole boxes, so no lanes of it can conflict"),
        CopyOp::SharedToTensorMemory { .. } => {
            refuse!(Invalid, "{op} reads through a descriptor, so no lanes of it can conflict")
        }
        _ if bits > WIDEST_BITS || bits.count_ones() != 1 => {
            refuse!(Invalid, "no instruction moves {bits} bits a lane")
        }
        CopyOp::LoadMatrix { matrices, transposed } => matrix("ld", matrices, transposed),
        CopyOp::StoreMatrix { matrices, transposed } => matrix("st", matrices, transposed),
        CopyOp::LoadByteMatrix { matrices } => by_rows(format!("ldmatrix.m16n16.x{matrices}.trans"), 16 * matrices),
        CopyOp::StoreByteMatrix { matrices } => by_rows(format!("stmatrix.m16n8.x{matrices}.trans"), 8 * matrices),
        CopyOp::LoadPackedMatrix { matrices, .. } => by_rows(format!("ldmatrix.m8n16.x{matrices}"), 8 * matrices),
        CopyOp::Async { bypasses_l1: false, .. } => per_lane("cp.async.ca", Service::Shared),
        CopyOp::Async { bypasses_l1: true, .. } => per_lane("cp.async.cg", Service::Bypass),
        _ if side == Side::Source => per_lane("ld.shared", Service::Load),
        _ => per_lane("st.shared", Service::Shared),
    })
}

impl TiledCopy {
    /// The wavefronts, the vector width and the alignment of this copy, where `side` is `layout` in shared memory.
    ///
    /// Each access of the atom is one request. A [`CopyOp::AutoVectorizing`] is taken to be as wide as this side
    /// allows.
    ///
    /// ```
    /// # use lanescope_layout::{atom::*, *};
    /// let mma = TiledMma::new(&MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN")?, &"(4,1):(1,0)".parse()?, ..)?;
    /// let ldmatrix = CopyAtom::new(CopyOp::LoadMatrix { matrices: 4, transposed: false }, 16)?;
    /// let copy = TiledCopy::for_operand(ldmatrix, &mma, Operand::A)?;
    ///
    /// let plain = copy.on_shared(Side::Source, &"(64,64):(64,1)".parse()?)?;
    /// let swizzled = copy.on_shared(Side::Source, &"Sw<3,3,3> o 0 o (64,64):(64,1)".parse()?)?;
    /// assert_eq!([plain, swizzled].map(|report| report.cost.unwrap().wavefronts), [512, 64]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on_shared(&self, side: Side, layout: &SwizzledLayout) -> Result<SharedCopy> {
        let all = self.tidfrg(side, layout)?;
        if all.inner().size() > MAX_VALUES {
            refuse!(
                TooLarge,
                "the copy moves {} values of {layout}, far more than shared memory holds",
                all.inner().size()
            );
        }
        for (i, (whole, tile)) in layout.inner().extents().into_iter().zip(self.tile_shape()).enumerate() {
            if whole % tile != 0 {
                refuse!(Indivisible, "in mode {i}: the copy's tile of {tile} does not divide the {whole} of {layout}");
            }
        }
        let offsets = Offsets { threads: self.threads() as usize, table: all.offsets()? };
        let op = self.atom().op();
        let element_bits = i64::from(self.atom().element_bits());
        let widths = (1..=7).map(|power| 1 << power).take_while(|&width| width * element_bits <= WIDEST_BITS);
        let widest =
            widths.take_while(|&width| offsets.why_not_vectorizable(width as usize).is_none()).last().unwrap_or(1);
        let width = match op {
            CopyOp::AutoVectorizing { bits } => widest.min(1 << (i64::from(bits) / element_bits).max(1).ilog2()),
            _ => thread_value_counts(self.atom().layout(side))[1],
        };
        let access_bits = checked_product(width, element_bits)?;
        let Instruction { name, service, lanes } = instruction(op, side, access_bits)?;

        let width = width as usize;
        Ok(SharedCopy {
            instruction: name,
            access_bits,
            vector_bits: widest * element_bits,
            alignment_bits: offsets.alignment_bits(width, element_bits),
            cost: offsets
                .why_not_vectorizable(width)
                .map_or_else(|| Ok(offsets.cost(width, element_bits, service, lanes)), Err),
        })
    }
}

/// Writes a size as `16 bytes` or `4 bits`.
fn format_size(bits: i64) -> String {
    match bits {
        1 => "1 bit".into(),
        8 => "1 byte".into(),
        ..8 => format!("{bits} bits"),
        _ => format!("{} bytes", bits / 8),
    }
}

impl fmt::Display for SharedCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, {} a lane", self.instruction, format_size(self.access_bits))?;
        writeln!(f, "  vector width  {}", format_size(self.vector_bits))?;
        writeln!(f, "  alignment     {}", format_size(self.alignment_bits))?;
        let Cost { requests, wavefronts, ideal, worst } = match &self.cost {
            Ok(cost) => cost,
            Err(why) => return write!(f, "  impossible    {why}"),
        };
        writeln!(f, "  requests      {requests}")?;
        let Some(WorstRequest { warp, access, request, collision }) = worst else {
            return write!(f, "  wavefronts    {wavefronts}, which is ideal");
        };
        writeln!(
            f,
            "  wavefronts    {wavefronts} where {ideal} would do ({:.1}×)",
            *wavefronts as f64 / *ideal as f64
        )?;
        let mut addresses: Vec<_> =
            collision.lanes.iter().take(4).map(|lane| request.addresses[lane].to_string()).collect();
        if collision.lanes.len() > 4 {
            addresses.push("…".into());
        }
        write!(f, "  worst         warp {warp}, access {access}: {collision}, at bytes {}", addresses.join(", "))
    }
}
