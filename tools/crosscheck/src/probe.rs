//! A kernel that tries one instruction on raw registers.

use std::ops::Range;
use std::sync::Arc;

use lanescope_isa::{Form, FormKind, LANES, Matrix, Mma, Row, Type};
use lanescope_sim::{Argument, Checks, Device, Gpu, Launch, Options};

use crate::Result;

/// Each block is one warp and one *tile*. It loads the rows `%r0…` from `operands[tile, row, lane]`, runs the body, and
/// stores `%d0…` to `results` in the same way.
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

impl Probe {
    pub(crate) fn of(mma: &Arc<Mma>) -> Self {
        let form @ Form { kind, types, .. } = mma.form();
        let [a, b, c] = operand_rows(mma);
        let outputs = mma.matrices()[3].registers();
        let metadata = c.end;
        let (name, sparse) = match kind {
            FormKind::Sparse { selector } => {
                (format!("{form}, selector {selector}"), format!(", %r{metadata}, {selector}"))
            }
            _ => (form.to_string(), String::new()),
        };
        let [a, b, c] = [a, b, c].map(|rows| Vector::new('r', rows, types.a));
        let d = Vector::new('d', 0..outputs, types.d);
        let operands = [&d, &a, &b, &c].map(|vector| &vector.text[..]).join(", ");
        let body = format!("{}{}{}{form} {operands}{sparse};{}", a.before, b.before, c.before, d.after);
        let inputs = metadata + usize::from(!sparse.is_empty());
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

    pub(crate) fn ptx(&self, gpu: &Gpu) -> String {
        // The PTX has the oldest version with the instruction, so that old drivers accept it.
        let fp8 =
            self.mma.as_ref().map(|mma| mma.form()).filter(|form| matches!(form.types.a, Type::E4m3 | Type::E5m2));
        let version =
            fp8.map_or("7.8", |form| if form.shape.k == 16 || form.types.d == Type::F16 { "8.7" } else { "8.4" });
        let loads = (0..self.inputs).map(|row| format!("ld.global.b32 %r{row}, [%from+{}];\n", 128 * row));
        let stores = (0..self.outputs).map(|row| format!("\nst.global.b32 [%to+{}], %d{row};", 128 * row));
        let middle: String = loads.chain([self.body.clone()]).chain(stores).collect();
        let fields = [
            ("$version", version.into()),
            ("$arch", gpu.arch.into()),
            ("$operand_bytes", (128 * self.inputs).to_string()),
            ("$result_bytes", (128 * self.outputs).to_string()),
            ("$body", middle.replace('\n', "\n    ")),
        ];
        fields.iter().fold(include_str!("probe.ptx").into(), |text: String, (name, value)| text.replace(name, value))
    }

    pub(crate) fn launch(&self, operands: &[Row], addresses: [u64; 2]) -> Launch {
        let tiles = (operands.len() / self.inputs) as u32;
        Launch::new([tiles, 1, 1], [LANES as u32, 1, 1], addresses.map(Argument::Address).into())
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
