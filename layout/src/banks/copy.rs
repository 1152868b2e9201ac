//! What a tiled copy does to shared memory, from the layouts alone.

use std::fmt;

use super::{Collision, LANES, Lanes, Request, Service};
use crate::atom::{CopyAtom, CopyOp};
use crate::error::{Result, product, refuse};
use crate::{Side, SwizzledLayout, TiledCopy};

/// The most values of all threads together. Shared memory holds fewer than a million 4-bit elements.
const MAX_VALUES: i64 = 1 << 24;
const WIDEST_BITS: i64 = 128;
/// All 32 banks. Alignment beyond that makes no difference.
const ROW_BITS: i64 = 1024;

/// One side of a tiled copy, on a tile in shared memory that starts in bank 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedCopy {
    /// The PTX instruction.
    pub instruction: String,
    /// What a lane moves at its address.
    pub access_bits: i64,
    /// The widest access, up to 128 bits, that the layout would allow every thread: contiguous and aligned.
    pub vector_bits: i64,
    /// What all addresses are multiples of, up to 1,024 bits.
    pub alignment_bits: i64,
    /// The traffic of one pass over the layout, or why the instruction cannot be used on it.
    pub cost: Result<Cost, String>,
}

/// Requests, with what they take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// Warp-wide accesses.
    pub requests: u64,
    /// What they take.
    pub wavefronts: u64,
    /// What they would take without conflicts.
    pub ideal: u64,
    /// The first of the requests that lose most, if any does.
    pub worst: Option<Worst>,
}

/// A request with a conflict.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Worst {
    /// The warp's index in its block.
    pub warp: usize,
    /// Which of the warp's accesses it is, from 0.
    pub access: usize,
    /// Its addresses, in bytes from the start of the tile.
    pub request: Request,
    /// Where they meet.
    pub collision: Collision,
}

/// The offset of every value of every thread.
struct Offsets {
    threads: usize,
    table: Vec<i64>,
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
    fn obstacle(&self, width: usize) -> Option<String> {
        if !self.values().is_multiple_of(width) {
            return Some(format!("a thread's {} values are no multiple of {width}", self.values()));
        }
        self.vectors(width).find_map(|(thread, first)| {
            let (start, last) = (self.at(thread, first), first + width - 1);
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

    /// `lanes` give the addresses of a full warp.
    fn cost(&self, width: usize, element_bits: i64, service: Service, lanes: Lanes) -> Cost {
        let (mut cost, mut most) = (Cost::default(), 0);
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
            if let Some(collision) = request.collision().filter(|_| wavefronts - ideal > most) {
                most = wavefronts - ideal;
                cost.worst = Some(Worst { warp: thread / LANES, access: value / width, request, collision });
            }
        }
        cost
    }
}

/// The instruction's name, how it is served, and the lanes that give addresses.
fn instruction(op: CopyOp, side: Side, bits: i64) -> Result<(String, Service, Lanes)> {
    let matrix = |verb, matrices: usize, transposed| {
        let name = format!("{verb}matrix.x{matrices}{}", if transposed { ".trans" } else { "" });
        (name, Service::Shared, Lanes::below(8 * matrices))
    };
    Ok(match op {
        _ if !op.shared_sides().contains(&side) => refuse!(Invalid, "that side of {op} is not in shared memory"),
        _ if bits > WIDEST_BITS || bits.count_ones() != 1 => {
            refuse!(Invalid, "no instruction moves {bits} bits a lane")
        }
        CopyOp::LoadMatrix { matrices, transposed } => matrix("ld", matrices, transposed),
        CopyOp::StoreMatrix { matrices, transposed } => matrix("st", matrices, transposed),
        CopyOp::Async { bypasses_l1: false, .. } => ("cp.async.ca".into(), Service::Shared, Lanes::ALL),
        CopyOp::Async { bypasses_l1: true, .. } => ("cp.async.cg".into(), Service::Bypass, Lanes::ALL),
        _ if side == Side::Source => ("ld.shared".into(), Service::Load, Lanes::ALL),
        _ => ("st.shared".into(), Service::Shared, Lanes::ALL),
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
        let (op, element_bits) = (self.atom().op(), i64::from(self.atom().element_bits()));
        let widths = (1..=7).map(|power| 1 << power).take_while(|&width| width * element_bits <= WIDEST_BITS);
        let widest = widths.take_while(|&width| offsets.obstacle(width as usize).is_none()).last().unwrap_or(1);
        let width = match op {
            CopyOp::AutoVectorizing { bits } => widest.min(1 << (i64::from(bits) / element_bits).max(1).ilog2()),
            _ => CopyAtom::counts(self.atom().layout(side))[1],
        };
        let access_bits = product(width, element_bits)?;
        let (instruction, service, lanes) = instruction(op, side, access_bits)?;

        let width = width as usize;
        let starts =
            offsets.vectors(width).fold(ROW_BITS, |all, (t, v)| all | offsets.at(t, v).wrapping_mul(element_bits));
        Ok(SharedCopy {
            instruction,
            access_bits,
            vector_bits: widest * element_bits,
            alignment_bits: 1 << starts.trailing_zeros(),
            cost: offsets.obstacle(width).map_or_else(|| Ok(offsets.cost(width, element_bits, service, lanes)), Err),
        })
    }
}

/// `16 bytes`, or `4 bits`.
fn amount(bits: i64) -> String {
    match bits {
        1 => "1 bit".into(),
        8 => "1 byte".into(),
        ..8 => format!("{bits} bits"),
        _ => format!("{} bytes", bits / 8),
    }
}

/// A short report.
impl fmt::Display for SharedCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, {} a lane", self.instruction, amount(self.access_bits))?;
        writeln!(f, "  vector width  {}", amount(self.vector_bits))?;
        writeln!(f, "  alignment     {}", amount(self.alignment_bits))?;
        let Cost { requests, wavefronts, ideal, worst } = match &self.cost {
            Ok(cost) => cost,
            Err(why) => return write!(f, "  impossible    {why}"),
        };
        writeln!(f, "  requests      {requests}")?;
        let Some(Worst { warp, access, request, collision }) = worst else {
            return write!(f, "  wavefronts    {wavefronts}, which is ideal");
        };
        writeln!(
            f,
            "  wavefronts    {wavefronts} where {ideal} would do ({:.1}×)",
            *wavefronts as f64 / *ideal as f64
        )?;
        let mut places: Vec<_> =
            collision.lanes.iter().take(4).map(|lane| request.addresses[lane].to_string()).collect();
        places.extend((collision.lanes.len() > 4).then(|| "…".into()));
        write!(f, "  worst         warp {warp}, access {access}: {collision}, at bytes {}", places.join(", "))
    }
}
