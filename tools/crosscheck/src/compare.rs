//! Compares an executor's results with the simulator's, and explains the first that differs.

use lanescope_isa::{LANES, Matrix, Mma, Row, Type};
use lanescope_sim::detail::{ComparedInstructions, Detail, Difference, InstructionMismatch};
use lanescope_sim::{Comparison, Gpu};

use crate::Result;
use crate::distance::{Distances, show};
use crate::probe::{Probe, operand_rows, unpack};

/// A GPU or a shader that executes single instructions, for comparison with the simulator.
pub trait Executor: Sync {
    /// A comparison that names the back end and the device, and has no figures yet.
    fn describe(&self) -> Comparison;

    /// Executes the probe's instruction on the operands of some tiles.
    fn execute(&self, probe: &Probe, operands: &[Row]) -> Result<Execution>;

    /// Whether the results must agree bit for bit. Those of tensor cores that the simulator does not imitate need only
    /// lie within a bound.
    fn is_exact(&self) -> bool {
        true
    }
}

pub enum Execution {
    Results(Vec<Row>),
    /// The executor cannot run the instruction, for this reason.
    Unsupported(String),
}

/// One tile on which the two sides disagree, as the files of a launch that reproduces it.
pub struct MismatchCase {
    /// The PTX of a kernel whose parameters are the operands and the results.
    pub ptx: String,
    /// The threads of its one block.
    pub threads: u32,
    /// The registers that go in, as `[register, lane]`.
    pub operands: Vec<u8>,
    /// The registers that the simulator computed.
    pub simulated: Vec<u8>,
    /// The registers that the executor computed.
    pub executed: Vec<u8>,
    /// The type of the elements in the results.
    pub ty: Type,
    /// The instruction, as PTX spells it.
    pub instruction: String,
    /// The name of the executor's device.
    pub device: String,
    /// The first element that differs.
    first: Difference,
    /// The names and the values of what that element is computed from.
    first_operands: Vec<(String, Vec<String>)>,
}

/// How an executor's results for some tiles differ from the simulator's.
#[derive(Default)]
pub(crate) struct Differences {
    pub(crate) distances: Distances,
    /// The first tile that is not acceptable, with its index.
    pub(crate) first: Option<(usize, MismatchCase)>,
}

/// Describes [`bound`], if the executor is held to it. These words end a comparison's method.
pub(crate) fn tolerance(executor: &dyn Executor) -> &'static str {
    if executor.is_exact() { "" } else { "; the bound is (K + 1) × 2 ulps of |C| + Σ|A·B|" }
}

/// The rows of A and B, and the element of C, that make an element of D.
fn terms(mma: &Mma, operands: &[Row], element: usize) -> [Vec<u64>; 3] {
    let [a, b, c, d] = mma.matrices();
    let [in_a, in_b, in_c] = operand_rows(mma);
    let n = mma.form().shape.n;
    let (row, product, column) = (element / d.columns, element % d.columns / n, element % n);
    let line = |matrix: &Matrix, rows, index: usize| {
        let depth = matrix.columns / mma.products();
        unpack(matrix, &operands[rows])[index * matrix.columns + product * depth..][..depth].to_vec()
    };
    [line(a, in_a, row), line(b, in_b, column), vec![unpack(c, &operands[in_c])[element]]]
}

/// Each of K + 1 additions may be off by an ulp of the sum of magnitudes, on either side, in whatever order.
fn bound(mma: &Mma, operands: &[Row], element: usize) -> f64 {
    let [a, b, c] = terms(mma, operands, element);
    let types = mma.form().types;
    let size = |ty: Type, bits: u64| ty.number(bits).unwrap_or_default().abs();
    let products: f64 = a.iter().zip(&b).map(|(&x, &y)| size(types.a, x) * size(types.b, y)).sum();
    let (epsilon, smallest_normal) = if types.d == Type::F16 { (-10, -14) } else { (-23, -126) };
    2.0 * (a.len() + 1) as f64 * (products + size(types.c, c[0])).max(2f64.powi(smallest_normal)) * 2f64.powi(epsilon)
}

fn is_within_bound(mma: &Mma, operands: &[Row], element: usize, results: [u64; 2]) -> bool {
    let [x, y] = results.map(|bits| mma.form().types.d.number(bits).unwrap_or_default());
    x == y
        || x.is_nan() && y.is_nan()
        || x.is_finite() && y.is_finite() && (x - y).abs() <= bound(mma, operands, element)
}

/// What a finding calls an element of the results.
fn element_name(probe: &Probe, element: usize) -> String {
    match probe.mma.as_ref().map(|mma| mma.matrices()[3].columns) {
        Some(columns) => format!("D[{}, {}]", element / columns, element % columns),
        None => format!("value {} of lane {}", element / LANES, element % LANES),
    }
}

/// The names and the values of what an element of the results is computed from.
fn element_operands(probe: &Probe, operands: &[Row], element: usize) -> Vec<(String, Vec<String>)> {
    let Some(mma) = &probe.mma else {
        let values = operands.iter().map(|row| format!("{:#010x}", row[element % LANES])).collect();
        return vec![("its registers".into(), values)];
    };
    let matrices = mma.matrices();
    let (row, column) = (element / matrices[3].columns, element % matrices[3].columns);
    let names = [format!("A[{row}, :]"), format!("B[:, {column}]"), format!("C[{row}, {column}]")];
    let values = matrices.into_iter().zip(terms(mma, operands, element)).map(|(matrix, bits)| {
        let text = |bits| {
            let x = matrix.ty.number(bits).unwrap_or_default();
            if matrix.ty.is_float() && matrix.ty != Type::F64 { format!("{:?}", x as f32) } else { format!("{x:?}") }
        };
        bits.into_iter().map(text).collect()
    });
    names.into_iter().zip(values).collect()
}

impl Differences {
    pub(crate) fn merge(&mut self, later: Self) {
        self.distances.merge(later.distances);
        self.first = self.first.take().or(later.first);
    }

    /// The inner error is why the executor cannot run the instruction.
    pub(crate) fn of(
        executor: &dyn Executor,
        probe: &Probe,
        gpu: &Gpu,
        operands: &[Row],
        simulated: &[Row],
    ) -> Result<std::result::Result<Self, String>> {
        let executed = match executor.execute(probe, operands)? {
            Execution::Results(rows) => rows,
            Execution::Unsupported(why) => return Ok(Err(why)),
        };
        let mut differences = Self::default();
        let bounded = probe.mma.as_ref().filter(|_| !executor.is_exact());
        let results = simulated.chunks(probe.outputs).zip(executed.chunks(probe.outputs));
        for (tile, (operands, (ours, theirs))) in operands.chunks(probe.inputs).zip(results).enumerate() {
            for (element, (x, y)) in probe.elements(ours).into_iter().zip(probe.elements(theirs)).enumerate() {
                if differences.distances.add(probe.ty, x, y)
                    && differences.first.is_none()
                    && bounded.is_none_or(|mma| !is_within_bound(mma, operands, element, [x, y]))
                {
                    let case = MismatchCase {
                        ptx: probe.ptx(gpu),
                        threads: probe.threads(),
                        operands: bytemuck::pod_collect_to_vec(operands),
                        simulated: bytemuck::pod_collect_to_vec(ours),
                        executed: bytemuck::pod_collect_to_vec(theirs),
                        ty: probe.ty,
                        instruction: probe.name.clone(),
                        device: executor.describe().device,
                        first: Difference {
                            element: element_name(probe, element),
                            actual: show(probe.ty, x),
                            expected: show(probe.ty, y),
                        },
                        first_operands: element_operands(probe, operands, element),
                    };
                    differences.first = Some((tile, case));
                }
            }
        }
        Ok(Ok(differences))
    }
}

impl MismatchCase {
    /// The mismatch of which this tile is the first example.
    pub(crate) fn detail(&self, distances: &Distances, compared_with: ComparedInstructions) -> Detail {
        Detail::InstructionMismatch(InstructionMismatch {
            compared_with,
            compared: distances.compared,
            differing: distances.differing(),
            ulps: distances.ulps(),
            instruction: self.instruction.clone(),
            device: self.device.clone(),
            first: self.first.clone(),
            operands: self.first_operands.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lanescope_isa::Form;

    use super::*;

    /// Adds some ulps to each result.
    struct Foreign(u32);

    impl Executor for Foreign {
        fn describe(&self) -> Comparison {
            Comparison::default()
        }

        fn execute(&self, probe: &Probe, operands: &[Row]) -> Result<Execution> {
            let rows = probe.simulate(&Gpu::SM_90, operands)?;
            Ok(Execution::Results(rows.iter().map(|row| Row::from_fn(|lane| row[lane] + self.0)).collect()))
        }

        fn is_exact(&self) -> bool {
            false
        }
    }

    #[test]
    fn foreign_tensor_cores_are_held_to_the_bound() {
        let gpu = &Gpu::SM_90;
        let is_wanted = |form: &Form| form.to_string() == "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32";
        let probe = Probe::of(&Arc::new(Mma::new(Form::all(gpu).into_iter().find(is_wanted).unwrap(), gpu).unwrap()));
        // Sixteen products of ones make 16, whose bound is 34 ulps.
        let operands = [&[Row::splat(0x3c00_3c00); 6][..], &[Row::ZERO; 4]].concat();
        let simulated = probe.simulate(gpu, &operands).unwrap();
        let compare = |ulps| Differences::of(&Foreign(ulps), &probe, gpu, &operands, &simulated).unwrap().unwrap();
        assert_eq!(
            [34, 35].map(|ulps| (compare(ulps).distances.differing(), compare(ulps).first.is_some())),
            [(128, false), (128, true)]
        );
    }
}
