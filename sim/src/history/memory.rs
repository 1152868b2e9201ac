//! Where each byte of a load lay, which write had put it there, and where that write took it from.

use std::ops::Range;

use lanescope_isa::op::{DataFlow, Packing};
use lanescope_isa::{LANES, Space};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::trace::{Access, Trace};
use super::{At, Cell, History};
use crate::events::Part;

/// No lane's access crosses a multiple of this.
const CHUNK_BYTES: u64 = 16;

/// One lane's part of an access that writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Write {
    /// Its place in the order of all accesses and of their lanes.
    order: u64,
    trace: u16,
    access: u32,
    lane: u8,
}

/// A byte of memory, just before the access with that `order`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Byte {
    pub(super) space: Space,
    pub(super) address: u64,
    trace: u16,
    order: u64,
}

/// What a write has put into a byte, or has combined with it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Data {
    /// That byte of a register.
    Register(Cell, u8),
    Copied(Byte),
    /// The copy had nothing to read for it.
    Filled,
}

type ChunkKey = (Space, u16, u64);

/// The writes to each chunk of memory, in order.
pub(super) struct WriteIndex(FxHashMap<ChunkKey, SmallVec<[Write; 1]>>);

fn key(space: Space, trace: u16, address: u64) -> ChunkKey {
    (space, if space == Space::Global { 0 } else { trace }, address / CHUNK_BYTES)
}

/// Atomics take effect from the lowest lane up, and of stores to one place the lowest lane's stays.
fn order(access: &Access, lane: usize) -> u64 {
    access.time * LANES as u64 + if access.is_atomic { lane } else { LANES - 1 - lane } as u64
}

impl Byte {
    /// A byte of global memory after the launch.
    pub(super) fn at_end(address: u64) -> Self {
        Self { space: Space::Global, address, trace: 0, order: u64::MAX }
    }

    pub(super) fn moved(self, bytes: i64) -> Self {
        Self { address: self.address.wrapping_add_signed(bytes), ..self }
    }
}

impl WriteIndex {
    pub(super) fn of(traces: &[Trace]) -> Self {
        let mut chunks = FxHashMap::<ChunkKey, SmallVec<[Write; 1]>>::default();
        for (index, trace) in (0..).zip(traces) {
            for (position, access) in (0..).zip(&trace.accesses).filter(|(_, access)| access.writes) {
                for lane in access.lanes.iter() {
                    let write = Write { order: order(access, lane), trace: index, access: position, lane: lane as u8 };
                    chunks.entry(key(access.space, index, trace.address(access, lane))).or_default().push(write);
                }
            }
        }
        for writes in chunks.values_mut() {
            writes.sort_unstable_by_key(|write| write.order);
        }
        Self(chunks)
    }
}

impl History<'_> {
    fn access(&self, write: Write) -> (&Trace, &Access) {
        let trace = self.trace(write.trace);
        (trace, &trace.accesses[write.access as usize])
    }

    /// The step of a write. The lanes of a bulk copy's access are pieces, so the lane that issued it stands for them.
    pub(super) fn writer(&self, write: Write) -> At {
        let at = At { trace: write.trace, step: self.access(write).1.step, lane: write.lane };
        let active = self.step(at).active;
        if active.has(at.lane.into()) { at } else { At { lane: active.first().unwrap_or(0) as u8, ..at } }
    }

    /// The byte that an atomic has replaced, if the write is one.
    pub(super) fn replaced(&self, write: Write, address: u64) -> Option<Byte> {
        let (_, access) = self.access(write);
        access.is_atomic.then_some(Byte { space: access.space, address, trace: write.trace, order: write.order })
    }

    pub(super) fn last_write(&self, byte: Byte) -> Option<Write> {
        let writes = self.writes.0.get(&key(byte.space, byte.trace, byte.address))?;
        writes[..writes.partition_point(|write| write.order < byte.order)].iter().copied().rfind(|&write| {
            let (trace, access) = self.access(write);
            byte.address.wrapping_sub(trace.address(access, write.lane.into())) < access.bytes.into()
        })
    }

    /// Where a byte of a load's output lay. There is none for the upper bytes of a narrow load.
    pub(super) fn loaded_byte(&self, at: At, output: usize, byte: usize) -> Option<Byte> {
        let trace = self.trace(at.trace);
        let packing = self.instruction(at).op.data_flow().packing()?;
        let own_lane = usize::from(at.lane);
        trace.accesses[trace.accesses_of(at.step)].iter().find_map(|access| {
            let (lane, offset) = if let Packing::Matrices(route) = packing {
                let source = route.source_byte(4 * (output * LANES + own_lane) + byte);
                (source / 16, source % 16)
            } else {
                let part = Part::all(packing, access.bytes.into(), access.position.into())
                    .find(|part| part.register == output && byte.wrapping_sub(part.in_register) < part.bytes)?;
                (own_lane, part.in_memory + byte - part.in_register)
            };
            access.lanes.has(lane).then(|| Byte {
                space: access.space,
                address: trace.address(access, lane) + offset as u64,
                trace: at.trace,
                order: order(access, lane),
            })
        })
    }

    /// What a write has brought for the byte at that address.
    pub(super) fn written_byte(&self, write: Write, address: u64) -> Option<Data> {
        let (trace, access) = self.access(write);
        let lane = usize::from(write.lane);
        let offset = address - trace.address(access, lane);
        if let Some(space) = access.source {
            let (start, count) = trace.source(access, lane);
            let byte = Byte { space, address: start.wrapping_add(offset), trace: write.trace, order: write.order };
            return Some(if offset < count { Data::Copied(byte) } else { Data::Filled });
        }
        let at = At { trace: write.trace, step: access.step, lane: write.lane };
        let flow = self.instruction(at).op.data_flow();
        let data = self.operands(at).data;
        let data = match flow {
            DataFlow::ReadModifyWrite(_, atomic) if atomic.compares() => &data[data.len() / 2..],
            _ => data,
        };
        let offset = offset as usize;
        let (register, lane, byte) = match flow.packing()? {
            Packing::Matrices(route) => {
                let source = route.source_byte(16 * lane + offset);
                (source / 4 / LANES, source / 4 % LANES, source % 4)
            }
            packing => {
                let part = Part::all(packing, access.bytes.into(), access.position.into())
                    .find(|part| offset.wrapping_sub(part.in_memory) < part.bytes)?;
                (part.register, lane, part.in_register + offset - part.in_memory)
            }
        };
        Some(Data::Register(Cell { trace: write.trace, version: *data.get(register)?, lane: lane as u8 }, byte as u8))
    }

    /// The bytes of global memory that a step's lanes read, or write. With `masked`, they are those that a guard or a
    /// copy's size has kept it from.
    pub(crate) fn global_bytes(&self, at: At, writes: bool, masked: bool) -> SmallVec<[Range<u64>; 4]> {
        let trace = self.trace(at.trace);
        let step = self.step(at);
        let mut all = SmallVec::<[Range<u64>; 4]>::new();
        for access in &trace.accesses[trace.accesses_of(at.step)] {
            let width = u64::from(access.bytes);
            for lane in access.lanes.iter() {
                if access.source == Some(Space::Global) && !writes {
                    let (start, count) = trace.source(access, lane);
                    let [middle, end] = [count, width].map(|bytes| start.saturating_add(bytes));
                    all.push(if masked { middle..end } else { start..middle });
                } else if access.space == Space::Global && access.writes == writes && !masked {
                    all.push(trace.address(access, lane)..trace.address(access, lane) + width);
                }
            }
        }
        let operands = self.operands(at);
        let guarded = match self.instruction(at).op.data_flow() {
            DataFlow::Load(address, Packing::Elements(it)) if !writes => Some((address, operands.address, it.bytes)),
            DataFlow::Store(address, Packing::Elements(it)) if writes => Some((address, operands.address, it.bytes)),
            DataFlow::ReadModifyWrite(it, _) if writes => Some((it.address, operands.address, it.bytes)),
            DataFlow::Copy(copy) if !writes => Some((copy.from, operands.source, copy.bytes)),
            _ => None,
        };
        if let Some((address, rows, bytes)) = guarded.filter(|_| masked) {
            for lane in (step.arrived & !step.active).iter() {
                let start = self.wide_word(At { lane: lane as u8, ..at }, rows).wrapping_add_signed(address.offset);
                all.push(start..start.saturating_add(bytes.into()));
            }
        }
        all.retain(|bytes| !bytes.is_empty());
        all
    }
}
