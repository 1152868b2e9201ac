//! A kernel that tries one instruction on raw registers.

use std::ops::Range;
use std::sync::Arc;

use lanescope_isa::{Form, FormKind, LANES, Matrix, Mma, Row, Scaling, Type};
use lanescope_sim::{Argument, Checks, Device, Gpu, Launch, Options};

use crate::Result;

/// Each block is one warp and one *tile*. It loads the rows `%r0…` from `operands[tile, row, lane]`, runs the body, and
/// stores `%d0…` to `results` in the same way. For a `wgmma` or a `tcgen05.mma` a block has four such warps, and one of
/// them stores.
#[derive(Clone)]
pub struct Probe {
    /// The instruction, as reports name it.
    pub(crate) name: String,
    pub(crate) body: String,
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    /// The type of the elements in the outputs.
    pub(crate) ty: Type,
    pub(crate) mma: Option<Arc<Mma>>,
}

/// A range of rows as a PTX vector operand. Pairs of rows go through 64-bit registers, with the moves `before` or
/// `after`.
pub(crate) struct Vector {
    pub(crate) before: String,
    pub(crate) text: String,
    pub(crate) after: String,
}

impl Vector {
    /// `file` is `r` for inputs and `d` for outputs.
    pub(crate) fn new(file: char, rows: Range<usize>, ty: Type) -> Self {
        let mut before = String::new();
        let mut names = Vec::new();
        let mut after = String::new();
        for row in rows.step_by(if ty == Type::F64 { 2 } else { 1 }) {
            let wide = format!("%w{file}{row}");
            let pair = format!("{{%{file}{row}, %{file}{}}}", row + 1);
            match (ty, file) {
                (Type::F64, 'r') => before += &format!("mov.b64 {wide}, {pair};\n"),
                (Type::F64, _) => after += &format!("\nmov.b64 {pair}, {wide};"),
                _ => {}
            }
            names.push(if ty == Type::F64 { wide } else { format!("%{file}{row}") });
        }
        Self { before, text: format!("{{{}}}", names.join(", ")), after }
    }
}

/// The rows of A, B and C among those of a tile.
pub(crate) fn operand_rows(mma: &Mma) -> [Range<usize>; 3] {
    let [a, b, c, _] = mma.matrices().map(Matrix::registers);
    [0..a, a..a + b, a + b..a + b + c]
}

/// Extracts one of a lane's values from packed registers.
fn value(ty: Type, rows: &[Row], lane: usize, value: usize) -> u64 {
    match ty.bits() as usize {
        64 => u64::from(rows[2 * value + 1][lane]) << 32 | u64::from(rows[2 * value][lane]),
        bits => u64::from(rows[value * bits / 32][lane]) >> (value * bits % 32) & ((1 << bits) - 1),
    }
}

/// A matrix's elements, row by row.
pub(crate) fn unpack(matrix: &Matrix, rows: &[Row]) -> Vec<u64> {
    matrix.holders.iter().map(|&(lane, index)| value(matrix.ty, rows, lane, index)).collect()
}

/// Packs a matrix's elements, given row by row, into registers. It is the inverse of [`unpack`].
pub(crate) fn pack(matrix: &Matrix, elements: &[u64]) -> Vec<Row> {
    let mut rows = vec![Row::ZERO; matrix.registers()];
    let bits = matrix.ty.bits() as usize;
    for (lane, value) in (0..matrix.values()).flat_map(|value| (0..LANES).map(move |lane| (lane, value))) {
        let element = elements[matrix.element(lane, value)];
        for part in 0..bits.div_ceil(32) {
            rows[value * bits / 32 + part][lane] |= ((element >> (32 * part)) as u32) << (value * bits % 32);
        }
    }
    rows
}

/// The code of a `wgmma` on a tile's registers. B's registers, stored in order, are a K-major tile without a swizzle.
fn warpgroup_body(mma: &Mma, extra_operands: &str) -> String {
    let form = mma.form();
    let [a, b, c] = operand_rows(mma);
    let stores = b.enumerate().map(|(index, row)| format!("@%p st.shared.b32 [%at+{}], %r{row};\n", 128 * index));
    let moves = c.clone().enumerate().map(|(index, row)| format!("mov.b32 %d{index}, %r{row};\n"));
    let operands = [Vector::new('d', 0..c.len(), Type::B32).text, Vector::new('r', a, Type::B32).text].join(", ");
    let scales = if form.types.d == Type::S32 { "" } else { ", 1, 1" };
    let major = if form.types.b.bits() == 16 { ", 0" } else { "" };
    format!(
        "mov.u32 %t, %tid.x;\nxor.b32 %t, %t, %lane;\nshl.b32 %at, %block, 5;\nand.b32 %at, %at, 96;\n\
         setp.eq.u32 %p, %t, %at;\nmov.u32 %t, tile;\nmad.lo.u32 %at, %lane, 4, %t;\n{}\
         fence.proxy.async.shared::cta;\nbar.sync 0;\n\
         // The descriptor has a leading offset of 128 bytes.\n\
         bfe.u32 %t, %t, 4, 14;\nor.b32 %t, %t, 0x80000;\ncvt.u64.u32 %wr0, %t;\n{}wgmma.fence.sync.aligned;\n\
         {form} {operands}, %wr0{extra_operands}, 1{scales}{major};\n\
         wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n@!%p ret;",
        stores.collect::<String>(),
        moves.collect::<String>(),
    )
}

/// The byte and the lanes that a probe takes the scales of A (`side` 0) or of B from. They are not zero where they need
/// not be.
pub(crate) fn scale_selectors(scaling: Scaling, side: usize) -> [u32; 2] {
    [4 - scaling.blocks as u32, 1 + side as u32]
}

/// The inputs of an `mma`, with its scales moved to where a probe takes them from.
pub(crate) fn with_own_selectors(mma: &Mma, given: Vec<Row>) -> Vec<Row> {
    let Some(scaling) = mma.form().scaling else { return given };
    let mut moved = given[..mma.first_scale_input()].to_vec();
    for side in 0..2 {
        moved.push(Row::ZERO);
        moved.extend(scale_selectors(scaling, side).map(Row::splat));
        for element in 0..mma.matrices()[side].holders.len() {
            let [from, to] = [&given, &moved].map(|rows| mma.scale_of(side, element, |row| rows[row][0]));
            if let Some((from, to)) = from.zip(to) {
                let scale = (given[from.row][from.lane] & from.mask) >> from.mask.trailing_zeros();
                moved[to.row][to.lane] |= scale << to.mask.trailing_zeros();
            }
        }
    }
    moved
}

impl Probe {
    pub(crate) fn of(mma: &Arc<Mma>) -> Self {
        let form @ Form { kind, types, .. } = mma.form();
        let [a, b, c] = operand_rows(mma);
        let outputs = mma.matrices()[3].registers();
        let metadata = c.end;
        let (name, sparse) = match kind.selector() {
            Some(selector) => (format!("{form}, selector {selector}"), format!(", %r{metadata}, {selector}")),
            None => (form.to_string(), String::new()),
        };
        // The selectors of scales are constants. Their rows stay among the inputs, for the simulator.
        let first_scale = mma.first_scale_input();
        let scales = form.scaling.into_iter().flat_map(|scaling| {
            [0, 1].map(|side| {
                let [byte, lanes] = scale_selectors(scaling, side);
                format!(", %r{}, {{{byte}, {lanes}}}", first_scale + 3 * side)
            })
        });
        let extra_operands = sparse + &scales.collect::<String>();
        let [a, b, c] = [a, b, c].map(|rows| Vector::new('r', rows, types.a));
        let d = Vector::new('d', 0..outputs, types.d);
        let operands = [&d, &a, &b, &c].map(|vector| &vector.text[..]).join(", ");
        let body = match kind {
            FormKind::Warpgroup { .. } => warpgroup_body(mma, &extra_operands),
            FormKind::TensorCore { .. } => crate::probe_tcgen05::body(mma),
            _ => format!("{}{}{}{form} {operands}{extra_operands};{}", a.before, b.before, c.before, d.after),
        };
        let inputs = first_scale + form.scaling.map_or(0, |_| Scaling::INPUTS);
        Self { name, body, inputs, outputs, ty: types.d, mma: Some(Arc::clone(mma)) }
    }

    /// The elements of one tile's outputs: in the order of D if it is an `mma`, and else value by value.
    pub(crate) fn elements(&self, rows: &[Row]) -> Vec<u64> {
        let values = 0..self.outputs * 32 / self.ty.bits() as usize;
        match &self.mma {
            Some(mma) => unpack(mma.matrices()[3], rows),
            None => values.flat_map(|index| (0..LANES).map(move |lane| value(self.ty, rows, lane, index))).collect(),
        }
    }

    fn is_wgmma(&self) -> bool {
        self.mma.as_ref().is_some_and(|mma| mma.is_of_wgmma())
    }

    /// The threads of a block.
    pub(crate) fn threads(&self) -> u32 {
        if self.mma.as_ref().is_some_and(|mma| mma.is_tile()) { 128 } else { 32 }
    }

    pub(crate) fn ptx(&self, gpu: &Gpu) -> String {
        // The PTX has the oldest version with the instruction, so that old drivers accept it.
        let fp8 =
            self.mma.as_ref().map(|mma| mma.form()).filter(|form| matches!(form.types.a, Type::E4m3 | Type::E5m2));
        let version =
            fp8.map_or("7.8", |form| if form.shape.k == 16 || form.types.d == Type::F16 { "8.7" } else { "8.4" });
        let (version, arch) = match gpu.capability() {
            100.. if self.name.starts_with("tcgen05") && self.name.contains("4X.ue8m0") => ("9.1", gpu.target()),
            100.. => ("8.7", gpu.target()),
            _ if self.is_wgmma() => ("8.4", gpu.target()),
            _ => (version, gpu.arch.into()),
        };
        let loads = (0..self.inputs).map(|row| format!("ld.global.b32 %r{row}, [%from+{}];\n", 128 * row));
        let stores = (0..self.outputs).map(|row| format!("\nst.global.b32 [%to+{}], %d{row};", 128 * row));
        let middle: String = loads.chain([self.body.clone()]).chain(stores).collect();
        let fields = [
            ("$version", version.into()),
            ("$arch", arch),
            ("$operand_bytes", (128 * self.inputs).to_string()),
            ("$result_bytes", (128 * self.outputs).to_string()),
            ("$body", middle.replace('\n', "\n    ")),
        ];
        fields.iter().fold(include_str!("probe.ptx").into(), |text: String, (name, value)| text.replace(name, value))
    }

    pub(crate) fn launch(&self, operands: &[Row], addresses: [u64; 2]) -> Launch {
        let tiles = (operands.len() / self.inputs) as u32;
        Launch::new([tiles, 1, 1], [self.threads(), 1, 1], addresses.map(Argument::Address).into())
    }

    pub(crate) fn blank_results(&self, operands: &[Row]) -> Vec<Row> {
        vec![Row::ZERO; operands.len() / self.inputs * self.outputs]
    }

    /// Runs the kernel in the simulator, on one thread.
    pub(crate) fn simulate(&self, gpu: &'static Gpu, operands: &[Row]) -> Result<Vec<Row>> {
        let mut device = Device::new(gpu);
        let mut results = self.blank_results(operands);
        let module = device.load(&self.ptx(gpu))?;
        let from = device.allocate("operands", size_of_val(operands) as u64)?;
        let to = device.allocate("results", size_of_val(&results[..]) as u64)?;
        device.write(from, bytemuck::cast_slice(operands))?;
        let mut options = Options::default();
        options.checks = Checks::NONE;
        options.threads = 1.try_into().ok();
        let report = device.launch(&module, &self.launch(operands, [from, to]), &options)?;
        assert!(report.findings.is_empty(), "the probe of {} has a fault: {:?}", self.name, report.findings);
        device.read(to, bytemuck::cast_slice_mut(&mut results))?;
        Ok(results)
    }
}
