//! The registers and the shared memory at a stop.

use lanescope_isa::op::{Address, DataFlow, Op, Packing};
use lanescope_isa::{Instruction, LANES, Lanes, OperandLocation, Pc, Registers, Route, Slot, Space, Type, ValueFlow};

use super::{Chunk, Holder, Inspector, Matrix, Operand, RouteRow, SharedTile, TileRow, Value};
use crate::checks::fragments::origins::{Bytes, Marks, Origin, Place, Points, halves, results, top_byte};
use crate::detail::MmaOperand;
use crate::events::{MemoryAccess, Site};
use crate::report::locations;

/// The bytes of one row of banks, and of one chunk of it.
const ROW_BYTES: u32 = 128;
const CHUNK_BYTES: u32 = 16;

impl Holder {
    pub(super) fn of(matrix: &lanescope_isa::Matrix, element: usize) -> Self {
        let ((lane, value), each) = (matrix.holders[element], (32 / matrix.ty.bits() as usize).max(1));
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
        let (Instruction { op, outputs, .. }, warp_values) =
            (&self.shadow.domain.origins.program[pc], WarpValues { warp, lanes, values });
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
        let grid = self.shadow.domain.context.grid;
        warp_values.operand(name, vec![name.into()], |lane, _| {
            let (space, at) = located(warp_values, slots, address, lane);
            let place = match space {
                Space::Shared => format!("{}, bank {}", grid.shared_address(at as u32), at / 4 % 32),
                Space::Global => grid.global_address(at).to_string(),
                _ => format!("{}+{:#x}", space.name(), at as u32),
            };
            (vec![Value { bits: format!("{at:#x}"), number: None, origin: Some(place.clone()) }], place)
        })
    }

    /// The type of the tensor that the first lane's address lies in.
    fn type_at(&self, warp_values: &WarpValues, slots: &[Slot], address: Address) -> Option<Type> {
        let (tensor_table, (_, at)) = (
            &self.shadow.domain.context.tensor_table,
            located(warp_values, slots, address, warp_values.lanes.first()?),
        );
        tensor_table.infos[tensor_table.find(at)?.0].tensor.ty
    }

    fn bytes(&mut self, warp_values: &WarpValues, slots: &[Slot]) -> Vec<Bytes> {
        slots.iter().map(|&slot| self.shadow.domain.origins.bytes(warp_values.warp, slot)).collect()
    }

    fn loaded_at(&self, warp_values: &WarpValues, slots: &[Slot]) -> Vec<crate::Location> {
        let origins = &self.shadow.domain.origins;
        let via = origins
            .held(warp_values.warp, slots[0])
            .via()
            .filter(|via| !matches!(origins.program[via.pc].op, Op::Compute(_)));
        via.map(|via| locations(origins.program, via.pc, None)).unwrap_or_default()
    }

    /// Registers of no fixed form. Without a type, their origins tell how wide their values are.
    fn registers(&mut self, warp_values: &WarpValues, name: &'static str, slots: &[Slot], ty: Option<Type>) -> Operand {
        let rows = self.bytes(warp_values, slots);
        let (origins, letter) = (&self.shadow.domain.origins, if name == "outputs" { "d" } else { "r" });
        let own_type = |origin: Origin| match origin.place() {
            Place::Element { tensor } if !origin.marks().has(Marks::COMPUTED) => {
                origins.tensor_table.infos[tensor].tensor.ty
            }
            Place::Result { sum, .. } if !origin.marks().has(Marks::ALTERED) => {
                Some(results(origins.program, origins.sums.get(sum)).ty)
            }
            _ => None,
        };
        let names = (0..slots.len()).map(|register| format!("{letter}{register}")).collect();
        let operand = warp_values.operand(name, names, |lane, register| {
            let word = &rows[register][lane];
            let differs = |a: usize, b: usize| word[a].bare() != word[b].bare();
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
                Value::new(bits(part), 8 * width as u32, ty.or(own_type(origin)), origins.describe(&[origin]))
            };
            (parts.iter().enumerate().map(value).collect(), origins.describe(&parts).unwrap_or_default())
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
        let (rows, bits) = (self.bytes(warp_values, slots), matrix.ty.bits() as usize);
        let (origins, each) = (&self.shadow.domain.origins, (32 / bits).max(1));
        let origin = |lane: usize, value: usize| top_byte(&rows, bits, (lane, value));
        let names = (0..matrix.values() / each).map(|register| MmaOperand::ALL[side].register_name(register)).collect();
        let mut operand = warp_values.operand(MmaOperand::ALL[side].name(), names, |lane, register| {
            let parts: Vec<_> = (0..each).map(|part| origin(lane, register * each + part)).collect();
            let value = |(part, &origin): (usize, &Origin)| {
                let own = matrix.bits(warp_values.values, slots, lane, register * each + part);
                Value::new(own, bits as u32, Some(matrix.ty), origins.describe(&[origin]))
            };
            (parts.iter().enumerate().map(value).collect(), origins.describe(&parts).unwrap_or_default())
        });

        let tensor_table = origins.tensor_table;
        let all: Vec<_> = matrix.holders.iter().map(|&(lane, value)| origin(lane, value)).collect();
        let grid =
            Points { columns: matrix.columns, points: all.iter().map(|&origin| origins.sums.point(origin)).collect() };
        let blank = all.iter().map(|&origin| origins.sums.blank(origin)).find(|&blank| blank != 0).unwrap_or(0);
        let ([heads, tops], [down, along]) = grid.outline(tensor_table);
        let mut families = all.iter().filter(|origin| origin.is_placed()).map(|origin| origin.family());
        let is_one_family = families.next().is_some_and(|first| families.all(|family| family == first));
        let is_matrix = down & along == 0 && along != 0 && is_one_family;
        // A result's row is named by one of its halves, and its column by the other.
        let half = usize::from(halves(along)[1].is_none() && !halves(grid.example())[1].is_none());
        let row =
            |&head: &u128| tensor_table.name(&[halves(head)[half].0.into()], halves(blank | along)[half].0.into());
        let column = |&top: &u128| if top == 0 { "-".into() } else { tensor_table.index(top, along).to_string() };
        let holders = (0..matrix.rows)
            .map(|row| (0..matrix.columns).map(|i| Holder::of(matrix, row * matrix.columns + i)).collect());
        operand.matrix = Some(Matrix {
            rows: heads.iter().filter(|_| is_matrix).map(row).collect(),
            columns: tops.iter().filter(|_| is_matrix).map(column).collect(),
            holders: holders.collect(),
        });
        Operand { loaded_at: self.loaded_at(warp_values, slots), ..operand }
    }

    /// Adds an access to shared memory to the stop, after it has been made.
    pub(super) fn see_shared(&mut self, site: Site, access: &MemoryAccess) {
        let (grid, origins) = (self.shadow.domain.context.grid, &self.shadow.domain.origins);
        let Some((_, stop, _)) = &mut self.pending else { return };
        let chunk = |address: u32| {
            let mut parts: Vec<_> = (address..address + CHUNK_BYTES).map(|at| origins.shared.get(at).bare()).collect();
            parts.dedup();
            let name = |parts: &[Origin]| origins.describe(parts).unwrap_or("-".into());
            Chunk { elements: name(&parts), first: name(&parts[..parts.len().min(1)]), lanes: 0 }
        };
        let rows = &mut stop.tile.get_or_insert(SharedTile { rows: Vec::new(), traffic: Default::default() }).rows;
        for lane in access.lanes.iter() {
            let (at, start) = (access.short_address(lane), access.short_address(lane) / ROW_BYTES * ROW_BYTES);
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
    match op {
        Op::Compute(compute) => match compute.value_flow {
            ValueFlow::Numbers(from, to, _) => Some([from, to]),
            _ => None,
        },
        _ => None,
    }
}
