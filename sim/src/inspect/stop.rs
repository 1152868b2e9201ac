//! The registers, the shared memory and the tensor memory at a stop.

use lanescope_isa::op::{Address, DataFlow, Op, Packing};
use lanescope_isa::{Instruction, LANES, Lanes, OperandLocation, Pc, Registers, Route, Slot, Space, Type, ValueFlow};
use lanescope_layout::atom::TmemAddress;

use super::{Chunk, Holder, Inspector, Matrix, Operand, RouteRow, SharedTile, TensorLane, TileRow, Value};
use crate::checks::fragments::{Points, element_origins, value_source};
use crate::detail::MmaOperand;
use crate::events::{MemoryAccess, Site, tensor_place};
use crate::report::locations;
use crate::shadow::RegisterBytes;
use crate::shadow::origins::{Marks, Origin, OriginDomain, Place, position_at};

/// The bytes of one row of banks, and of one chunk of it.
const ROW_BYTES: u32 = 128;
const CHUNK_BYTES: u32 = 16;

impl Holder {
    pub(super) fn of(matrix: &lanescope_isa::Matrix, element: usize) -> Self {
        let (lane, value) = matrix.holders[element];
        let each = (32 / matrix.ty.bits() as usize).max(1);
        Self { lane, register: value / each, part: value % each }
    }
}

impl Value {
    pub(super) fn new(bits: u64, width: u32, ty: Option<Type>, origin: Option<String>) -> Self {
        let number = ty.filter(|ty| ty.element().bits() == width).and_then(|ty| ty.number(bits));
        Self { bits: format!("0x{bits:00$x}", width.div_ceil(4) as usize), number, origin }
    }
}

/// The registers of an operand, as they are being described.
struct WarpValues<'a> {
    warp: u32,
    lanes: Lanes,
    values: &'a Registers,
}

impl WarpValues<'_> {
    /// `cell` gives a lane's values in one register, and their origins together.
    fn operand(
        &self,
        name: &'static str,
        registers: Vec<String>,
        cell: impl Fn(usize, usize) -> (Vec<Value>, String),
    ) -> Operand {
        let lane =
            |lane| (0..registers.len()).filter(|_| self.lanes.has(lane)).map(|register| cell(lane, register)).unzip();
        let (lanes, origins) = (0..LANES).map(lane).unzip();
        Operand { name, registers, lanes, origins, matrix: None, loaded_at: Vec::new() }
    }
}

impl Inspector<'_> {
    pub(super) fn inputs(&mut self, site: Site, lanes: Lanes, values: &Registers) -> Vec<Operand> {
        let Instruction { op, inputs, .. } = site.instruction;
        let operands = site.instruction.operands();
        let warp_values = WarpValues { warp: site.warp, lanes, values };
        let address = match op.data_flow() {
            DataFlow::Multiply(mma) => {
                let slots = mma.locations(inputs).map(|OperandLocation::Registers(slots)| slots);
                return (0..3)
                    .map(|side| self.fragment(&warp_values, side, mma.matrices()[side], slots[side]))
                    .collect();
            }
            DataFlow::Copy(copy) => {
                return vec![
                    self.address(&warp_values, "address", operands.address, copy.to),
                    self.address(&warp_values, "source", operands.source, copy.from),
                ];
            }
            DataFlow::BulkCopy(copy) => {
                return vec![
                    self.address(&warp_values, "address", &operands.address[..2], copy.to),
                    self.address(&warp_values, "source", &operands.source[..2], copy.from),
                ];
            }
            // A step of the tensor cores has no address rows.
            _ if matches!(op, Op::Step(_)) && inputs.is_empty() => return Vec::new(),
            _ if matches!(op, Op::Step(_)) => return vec![self.registers(&warp_values, "data", inputs, None)],
            // The route has their addresses.
            DataFlow::Load(_, Packing::Matrices(_)) => return Vec::new(),
            DataFlow::Store(_, Packing::Matrices(_)) => {
                return vec![self.registers(&warp_values, "data", operands.data, None)];
            }
            DataFlow::Load(address, _) | DataFlow::Store(address, _) => address,
            DataFlow::ReadModifyWrite(access, _) => access.address,
            DataFlow::None | DataFlow::Compute(_) | DataFlow::Exchange(_) | DataFlow::Permute(_) => {
                let ty = types(op).map(|types| types[0]);
                return if inputs.is_empty() {
                    Vec::new()
                } else {
                    vec![self.registers(&warp_values, "inputs", inputs, ty)]
                };
            }
        };
        let mut shown = vec![self.address(&warp_values, "address", operands.address, address)];
        if !operands.data.is_empty() {
            let ty = self.type_at(&warp_values, operands.address, address);
            shown.push(self.registers(&warp_values, "data", operands.data, ty));
        }
        shown
    }

    pub(super) fn outputs(&mut self, pc: Pc, warp: u32, lanes: Lanes, values: &Registers) -> Option<Operand> {
        let Instruction { op, outputs, .. } = &self.shadow.domain.origins.program[pc];
        let warp_values = WarpValues { warp, lanes, values };
        match op {
            Op::Mma(mma) => Some(self.fragment(&warp_values, 3, mma.matrices()[3], outputs)),
            _ if outputs.is_empty() => None,
            _ => Some(Operand {
                loaded_at: Vec::new(),
                ..self.registers(&warp_values, "outputs", outputs, types(op).map(|types| types[1]))
            }),
        }
    }

    fn address(&self, warp_values: &WarpValues, name: &'static str, slots: &[Slot], address: Address) -> Operand {
        let grid = self.grid();
        warp_values.operand(name, vec![name.into()], |lane, _| {
            let (space, at) = located(warp_values, slots, address, lane);
            let place = match space {
                Space::Shared => format!("{}, bank {}", grid.shared_address(at as u32), at / 4 % 32),
                Space::Global => grid.global_address(at).to_string(),
                Space::Tensor => TmemAddress::from_bits(at as u32).to_string(),
                _ => format!("{}+{:#x}", space.name(), at as u32),
            };
            (vec![Value { bits: format!("{at:#x}"), number: None, origin: Some(place.clone()) }], place)
        })
    }

    /// The type of the tensor that the first lane's address lies in.
    fn type_at(&self, warp_values: &WarpValues, slots: &[Slot], address: Address) -> Option<Type> {
        let (_, at) = located(warp_values, slots, address, warp_values.lanes.first()?);
        self.shadow.domain.rules.context.shapes.find(position_at(at)?)?.ty
    }

    fn loaded_at(&self, warp_values: &WarpValues, slots: &[Slot]) -> Vec<crate::Location> {
        let origins = &self.shadow.domain.origins;
        let (source, _) = origins.register(warp_values.warp, slots[0]).number(0, 32);
        origins.load(source).map(|pc| locations(origins.program, pc, None)).unwrap_or_default()
    }

    /// Registers of no fixed form. Without a type, their origins tell how wide their values are.
    fn registers(&mut self, warp_values: &WarpValues, name: &'static str, slots: &[Slot], ty: Option<Type>) -> Operand {
        let OriginDomain { origins, rules, .. } = &self.shadow.domain;
        let shapes = &rules.current_names();
        let describe = |values: &[Origin]| rules.describe(origins, shapes, values);
        let rows: Vec<RegisterBytes<Origin>> =
            slots.iter().map(|&slot| origins.bytes(origins.register(warp_values.warp, slot))).collect();
        let letter = if name == "outputs" { "d" } else { "r" };
        let own_type = |origin: Origin| match origin.place() {
            Place::Element(position) if !origin.marks().has(Marks::NUMBER) => shapes.find(position)?.ty,
            Place::Result { index, .. } if !origin.marks().has(Marks::ALTERED) => {
                Some(rules.values.sums[index].matrix.ty)
            }
            _ => None,
        };
        let names = (0..slots.len()).map(|register| format!("{letter}{register}")).collect();
        let operand = warp_values.operand(name, names, |lane, register| {
            let word = &rows[register][lane];
            let differs = |a: usize, b: usize| rules.element_of(shapes, word[a]) != rules.element_of(shapes, word[b]);
            let width = if differs(0, 1) || differs(2, 3) {
                1
            } else if differs(0, 2) {
                2
            } else {
                4
            };
            let (width, count) = match ty.filter(|ty| (8..32).contains(&ty.element().bits()) && ty.is_float()) {
                Some(ty) if !ty.is_packed() && name != "data" => (ty.bits() as usize / 8, 1),
                Some(ty) => (ty.element().bits() as usize / 8, 32 / ty.element().bits() as usize),
                None => (width, if word[width..].iter().all(|byte| byte.is_none()) { 1 } else { 4 / width }),
            };
            let bits = |part: usize| {
                u64::from(warp_values.values[slots[register]][lane]) >> (8 * width * part) & ((1 << (8 * width)) - 1)
            };
            let parts: Vec<_> = (0..count).map(|part| word[width * part]).collect();
            let value = |(part, &origin)| {
                Value::new(bits(part), 8 * width as u32, ty.or(own_type(origin)), describe(&[origin]))
            };
            (parts.iter().enumerate().map(value).collect(), describe(&parts).unwrap_or_default())
        });
        Operand { loaded_at: self.loaded_at(warp_values, slots), ..operand }
    }

    fn fragment(
        &mut self,
        warp_values: &WarpValues,
        side: usize,
        matrix: &lanescope_isa::Matrix,
        slots: &[Slot],
    ) -> Operand {
        let OriginDomain { origins, rules, .. } = &self.shadow.domain;
        let all = element_origins(origins, warp_values.warp, slots, matrix);
        let points =
            Points { columns: matrix.columns, points: all.iter().map(|&origin| rules.values.point(origin)).collect() };
        let shapes = &rules.names_with(&points);
        let describe = |values: &[Origin]| rules.describe(origins, shapes, values);
        let bits = matrix.ty.bits() as usize;
        let each = (32 / bits).max(1);
        let origin = |lane: usize, value: usize| {
            origins.get(value_source(origins, warp_values.warp, slots, matrix, value), lane)
        };
        let names = (0..matrix.values() / each).map(|register| MmaOperand::ALL[side].register_name(register)).collect();
        let mut operand = warp_values.operand(MmaOperand::ALL[side].name(), names, |lane, register| {
            let parts: Vec<_> = (0..each).map(|part| origin(lane, register * each + part)).collect();
            let value = |(part, &origin): (usize, &Origin)| {
                let own = matrix.bits(warp_values.values, slots, lane, register * each + part);
                Value::new(own, bits as u32, Some(matrix.ty), describe(&[origin]))
            };
            (parts.iter().enumerate().map(value).collect(), describe(&parts).unwrap_or_default())
        });

        let blank = all.iter().map(|&origin| rules.values.blank(origin)).find(|&it| it != [0; 2]).unwrap_or_default();
        let [rows, columns] = shapes.headings(&points, blank).unwrap_or_default();
        let holders = (0..matrix.rows)
            .map(|row| (0..matrix.columns).map(|i| Holder::of(matrix, row * matrix.columns + i)).collect());
        operand.matrix = Some(Matrix { rows, columns, holders: holders.collect() });
        Operand { loaded_at: self.loaded_at(warp_values, slots), ..operand }
    }

    /// Adds an access to tensor memory to the stop, after it has been made.
    pub(super) fn see_tensor_memory(&mut self, access: &MemoryAccess) {
        let OriginDomain { origins, rules, .. } = &self.shadow.domain;
        let shapes = &rules.current_names();
        let Some((_, stop, _)) = &mut self.pending else { return };
        let lanes = &mut stop.tensor_memory;
        for thread in access.lanes.iter() {
            for address in (access.short_address(thread)..).take(access.bytes).step_by(4) {
                let mut word = [Origin::NONE; 4];
                origins.read_tensor(address / 4 * 4, &mut word);
                let mut parts =
                    Vec::from_iter(word.into_iter().filter(|it| !it.is_none()).map(|it| rules.element_of(shapes, it)));
                parts.dedup();
                let TmemAddress { lane, column } = tensor_place(address);
                let position = lanes.binary_search_by_key(&lane, |it| it.lane).unwrap_or_else(|position| {
                    lanes.insert(position, TensorLane { lane, columns: Default::default() });
                    position
                });
                lanes[position]
                    .columns
                    .insert(column, (thread, rules.describe(origins, shapes, &parts).unwrap_or("-".into())));
            }
        }
    }

    /// Adds an access to shared memory to the stop, after it has been made.
    pub(super) fn see_shared(&mut self, site: Site, access: &MemoryAccess) {
        let OriginDomain { origins, rules, .. } = &self.shadow.domain;
        let grid = rules.context.grid;
        let shapes = &rules.current_names();
        let describe = |values: &[Origin]| rules.describe(origins, shapes, values);
        let Some((_, stop, _)) = &mut self.pending else { return };
        let chunk = |address: u32| {
            let mut parts: Vec<_> =
                (address..address + CHUNK_BYTES).map(|at| rules.element_of(shapes, origins.shared.get(at))).collect();
            parts.dedup();
            let name = |parts: &[Origin]| describe(parts).unwrap_or("-".into());
            Chunk { elements: name(&parts), first: name(&parts[..parts.len().min(1)]), lanes: 0 }
        };
        let rows = &mut stop.tile.get_or_insert(SharedTile { rows: Vec::new(), traffic: Default::default() }).rows;
        for lane in access.lanes.iter() {
            let at = access.short_address(lane);
            let start = at / ROW_BYTES * ROW_BYTES;
            let position = rows.binary_search_by_key(&start, |row| row.address).unwrap_or_else(|position| {
                let chunks = (start..start + ROW_BYTES).step_by(CHUNK_BYTES as usize).map(chunk).collect();
                rows.insert(position, TileRow { address: start, name: grid.shared_address(start).to_string(), chunks });
                position
            });
            let own = &mut rows[position].chunks[(at % ROW_BYTES / CHUNK_BYTES) as usize];
            *own = Chunk { lanes: own.lanes | 1 << lane, ..chunk(at / CHUNK_BYTES * CHUNK_BYTES) };
            if let Op::LoadMatrix(_, route) | Op::StoreMatrix(_, route) = &site.instruction.op {
                let holders = (8 * lane..8 * lane + 8).map(|half| holder(route, half, access.writes)).collect();
                stop.route.push(RouteRow {
                    lane,
                    address: grid.shared_address(at).to_string(),
                    bank: at / 4 % 32,
                    elements: own.elements.clone(),
                    holders,
                });
            }
        }
    }
}

/// Where a 16-bit part of a route's memory side is in the registers.
fn holder(route: &Route, half: usize, stores: bool) -> Holder {
    let at = if stores { route.source(half) } else { (0..256).find(|&to| route.source(to) == half).unwrap_or(0) };
    Holder { lane: at / 2 % LANES, register: at / 2 / LANES, part: at % 2 }
}

fn located(warp_values: &WarpValues, slots: &[Slot], address: Address, lane: usize) -> (Space, u64) {
    let at = warp_values.values.pair(slots, lane).wrapping_add_signed(address.offset);
    let space = if address.space == Space::Generic { Space::of(at) } else { address.space };
    (space, if space == Space::Global { at } else { at & u64::from(u32::MAX) })
}

/// The types of a computation's inputs and its outputs.
fn types(op: &Op) -> Option<[Type; 2]> {
    let Op::Compute(compute) = op else { return None };
    if let ValueFlow::Numbers(from, to, _) = compute.value_flow { Some([from, to]) } else { None }
}
