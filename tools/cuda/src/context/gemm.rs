//! The matrix products of cuBLAS. They are computed on the host, in f64 with one rounding at the end, so their results
//! are a reference and not the card's bits.

use std::ops::Range;
use std::time::Instant;

use lanescope_session::tensor::DType;
use lanescope_sim::detail::Verb;
use lanescope_sim::{Accesses, Detail, Footprint, Severity};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, Axis};

use super::history::Operation;
use super::queue::Command;
use super::{Context, Rows};
use crate::Notification;
use crate::codes::ILLEGAL_ADDRESS;

/// Matrices are converted to f64 in tiles with this many rows and columns.
const TILE: u64 = 1024;

/// Where the matrices of a batch start.
#[derive(Clone, Copy)]
pub(crate) enum Batches {
    /// The first is at an address, and each next one this many elements further.
    Strided(u64, i64),
    /// At the pointers of the array at this address.
    Listed(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) dtype: DType,
    pub(crate) batches: Batches,
    /// The elements from one row to the next, and from one column to the next. With 0, all have the same values.
    pub(crate) strides: [u64; 2],
}

/// A number of the host's, or one on the device for each element.
#[derive(Clone, Copy)]
pub(crate) enum Factor {
    Host(f64),
    Device(Matrix),
}

#[derive(Clone, Copy)]
pub(crate) enum Activation {
    None,
    Relu,
    Gelu,
    /// The sums are a gradient, and are multiplied by the activation's derivative at the auxiliary matrix.
    ReluGradient,
    GeluGradient,
}

/// The matrix whose sums along its second axis are the gradient of a bias.
#[derive(Clone, Copy)]
pub(crate) enum Summed {
    A,
    TransposedB,
    Result,
}

/// `d = activation(alpha · a · b + beta · c + bias) · scale`, where `alpha` and `beta` are products of factors.
pub(crate) struct Gemm {
    pub(crate) call: String,
    /// The rows of `a`, the columns of `b`, and the length of the sums.
    pub(crate) sizes: [u64; 3],
    pub(crate) batch_count: u64,
    pub(crate) matrices: [Matrix; 4],
    pub(crate) alpha: Vec<Factor>,
    pub(crate) beta: Vec<Factor>,
    pub(crate) bias: Option<Matrix>,
    pub(crate) activation: Activation,
    pub(crate) scale: Vec<Factor>,
    /// The activation's input. For ReLU it has a bit for each, which says whether that is positive, and eight rows in a
    /// byte.
    pub(crate) auxiliary: Option<Matrix>,
    /// Where to store the gradient of a bias, as a column.
    pub(crate) bias_gradient: Option<(Matrix, Summed)>,
    /// Where to store the largest magnitude before `scale`.
    pub(crate) maximum: Option<Matrix>,
}

/// The rows and the columns of a tile.
type Tile = [Range<u64>; 2];
/// A matrix that does not lie in one allocation: what was to be done with it, and what is wrong.
type Outcome<T> = Result<T, (Verb, String)>;

impl Matrix {
    pub(crate) fn transposed(self) -> Self {
        Self { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// GELU and its derivative, in the approximation with `tanh` that cuBLAS documents.
fn gelu(x: f64) -> (f64, f64) {
    const CUBIC: f64 = 0.044715;
    let scale = (2.0 / std::f64::consts::PI).sqrt();
    let tanh = (scale * (x + CUBIC * x.powi(3))).tanh();
    let slope = (1.0 - tanh * tanh) * scale * (1.0 + 3.0 * CUBIC * x * x);
    (0.5 * x * (1.0 + tanh), 0.5 * (1.0 + tanh + x * slope))
}

fn tiles(size: u64) -> impl Iterator<Item = Range<u64>> {
    (0..size).step_by(TILE as usize).map(move |start| start..size.min(start + TILE))
}

fn shape(tile: &Tile) -> [usize; 2] {
    tile.each_ref().map(|range| (range.end - range.start) as usize)
}

fn row_sums(values: &Array2<f64>) -> Array2<f64> {
    values.sum_axis(Axis(1)).insert_axis(Axis(1))
}

/// The work on one matrix of a batch.
struct Product<'a> {
    context: &'a Context,
    batch: u64,
    /// The bytes that have been read, and those that have been written.
    touched: [Vec<Range<u64>>; 2],
}

impl Product<'_> {
    /// The bytes of a tile, and the strides of its rows and columns among them.
    fn locate(&mut self, matrix: Matrix, tile: &Tile, verb: Verb) -> Outcome<(Vec<Range<u64>>, [usize; 2])> {
        let element = matrix.dtype.bytes() as u64;
        let start = match matrix.batches {
            Batches::Strided(first, stride) => first.wrapping_add((stride as u64).wrapping_mul(self.batch * element)),
            Batches::Listed(list) => {
                let mut pointer = [0; 8];
                let read = self.context.device.read(list.wrapping_add(8 * self.batch), &mut pointer);
                read.map_err(|_| (verb, "its array of pointers is not in the device's memory".to_owned()))?;
                u64::from_ne_bytes(pointer)
            }
        };
        let (extent, offset) =
            self.context.device.find(start).ok_or((verb, format!("{start:#x} is in no allocation")))?;
        let mut rows = Rows::one(offset, element);
        let mut strides = [0; 2];
        let axes = if matrix.strides[0] <= matrix.strides[1] { [0, 1] } else { [1, 0] };
        for axis in axes.into_iter().filter(|&axis| matrix.strides[axis] != 0) {
            let pitch = matrix.strides[axis].saturating_mul(element);
            strides[axis] = rows.bytes() as usize;
            rows.start = rows.start.saturating_add(tile[axis].start.saturating_mul(pitch));
            rows = rows.repeated(tile[axis].end - tile[axis].start, pitch);
        }
        if rows.start.saturating_add(rows.span()) > extent.bytes {
            return Err((verb, format!("that goes past the end of `{}`", extent.name)));
        }
        let runs = rows.runs_from(extent.address + rows.start);
        self.touched[usize::from(verb == Verb::Writes)].extend_from_slice(&runs);
        Ok((runs, strides))
    }

    fn load(&mut self, matrix: Matrix, tile: &Tile) -> Outcome<Array2<f64>> {
        let (runs, strides) = self.locate(matrix, tile, Verb::Reads)?;
        let mut bytes = Vec::new();
        for run in runs {
            let length = bytes.len();
            bytes.resize(length + (run.end - run.start) as usize, 0);
            _ = self.context.device.read(run.start, &mut bytes[length..]);
        }
        let element = |(row, column)| &bytes[row * strides[0] + column * strides[1]..][..matrix.dtype.bytes()];
        Ok(Array2::from_shape_fn(shape(tile), |index| matrix.dtype.value(element(index))))
    }

    fn store(&mut self, matrix: Matrix, tile: &Tile, values: &Array2<f64>) -> Outcome<()> {
        let (runs, strides) = self.locate(matrix, tile, Verb::Writes)?;
        let element = matrix.dtype.bytes();
        let mut bytes = vec![0; values.len() * element];
        for ((row, column), &value) in values.indexed_iter() {
            let bits = matrix.dtype.nearest(value).to_le_bytes();
            bytes[row * strides[0] + column * strides[1]..][..element].copy_from_slice(&bits[..element]);
        }
        let mut rest = &bytes[..];
        for run in runs {
            _ = self
                .context
                .device
                .write(run.start, rest.split_off(..(run.end - run.start) as usize).unwrap_or_default());
        }
        Ok(())
    }

    fn factor(&mut self, factors: &[Factor], tile: &Tile) -> Outcome<Array2<f64>> {
        factors.iter().try_fold(Array2::ones(shape(tile)), |product, factor| match *factor {
            Factor::Host(value) => Ok(product * value),
            Factor::Device(matrix) => Ok(product * self.load(matrix, tile)?),
        })
    }

    fn activate(&mut self, gemm: &Gemm, tile: &Tile, sums: &mut Array2<f64>) -> Outcome<()> {
        let packed = [tile[0].start / 8..tile[0].end.div_ceil(8), tile[1].clone()];
        match (gemm.activation, gemm.auxiliary) {
            (Activation::Relu, Some(mask)) => {
                let is_positive = |row, column| sums.get((row, column)).is_some_and(|&sum| sum > 0.0);
                let byte = |(index, column)| {
                    (0..8).filter(|bit| is_positive(8 * index + bit, column)).map(|bit| f64::from(1 << bit)).sum()
                };
                self.store(mask, &packed, &Array2::from_shape_fn(shape(&packed), byte))?;
            }
            (Activation::Gelu, Some(input)) => self.store(input, tile, sums)?,
            (Activation::ReluGradient, Some(mask)) => {
                let mask = self.load(mask, &packed)?;
                *sums *= &Array2::from_shape_fn(shape(tile), |(row, column)| {
                    f64::from(mask[(row / 8, column)] as u8 >> (row % 8) & 1)
                });
            }
            (Activation::GeluGradient, Some(input)) => *sums *= &self.load(input, tile)?.mapv(|x| gelu(x).1),
            _ => {}
        }
        match gemm.activation {
            Activation::Relu => sums.mapv_inplace(|x| x.max(0.0)),
            Activation::Gelu => sums.mapv_inplace(|x| gelu(x).0),
            _ => {}
        }
        Ok(())
    }

    /// Computes one tile of the result, and returns it as it is before `scale`.
    fn compute(&mut self, gemm: &Gemm, tile: &Tile) -> Outcome<Array2<f64>> {
        let [a, b, c, d] = gemm.matrices;
        let alpha = self.factor(&gemm.alpha, tile)?;
        let beta = self.factor(&gemm.beta, tile)?;
        // A matrix whose factor is 0 is not read, so it may hold anything.
        let matters = |factor: &Array2<f64>| factor.iter().any(|&value| value != 0.0);
        let mut sums = Array2::zeros(shape(tile));
        for inner in tiles(if matters(&alpha) { gemm.sizes[2] } else { 0 }) {
            let left = self.load(a, &[tile[0].clone(), inner.clone()])?;
            general_mat_mul(1.0, &left, &self.load(b, &[inner, tile[1].clone()])?, 1.0, &mut sums);
        }
        sums *= &alpha;
        if matters(&beta) {
            sums += &(beta * self.load(c, tile)?);
        }
        if let Some(bias) = gemm.bias {
            sums += &self.load(bias, tile)?;
        }
        self.activate(gemm, tile, &mut sums)?;
        let scaled = self.factor(&gemm.scale, tile)? * &sums;
        self.store(d, tile, &scaled).map(|()| sums)
    }

    /// Stores the sums of a matrix's rows.
    fn store_row_sums(&mut self, target: Matrix, matrix: Matrix, [rows, columns]: [u64; 2]) -> Outcome<()> {
        for rows in tiles(rows) {
            let column = [rows.clone(), 0..1];
            let mut sums = Array2::zeros(shape(&column));
            for columns in tiles(columns) {
                sums += &row_sums(&self.load(matrix, &[rows.clone(), columns])?);
            }
            self.store(target, &column, &sums)?;
        }
        Ok(())
    }

    /// Computes the matrix of this batch, and returns its largest magnitude.
    fn compute_matrix(&mut self, gemm: &Gemm) -> Outcome<f64> {
        let [m, n, k] = gemm.sizes;
        let mut maximum = 0.0;
        for rows in tiles(m) {
            let column = [rows.clone(), 0..1];
            let mut sums = Array2::zeros(shape(&column));
            for columns in tiles(n) {
                let result = self.compute(gemm, &[rows.clone(), columns])?;
                maximum = result.fold(maximum, |maximum, value| value.abs().max(maximum));
                sums += &row_sums(&result);
            }
            if let Some((target, Summed::Result)) = gemm.bias_gradient {
                self.store(target, &column, &sums)?;
            }
        }
        match gemm.bias_gradient {
            Some((target, Summed::A)) => self.store_row_sums(target, gemm.matrices[0], [m, k])?,
            Some((target, Summed::TransposedB)) => {
                self.store_row_sums(target, gemm.matrices[1].transposed(), [n, k])?
            }
            _ => {}
        }
        Ok(maximum)
    }

    fn compute_all(&mut self, gemm: &Gemm) -> Outcome<()> {
        let mut maximum = 0.0;
        for batch in 0..gemm.batch_count {
            self.batch = batch;
            maximum = self.compute_matrix(gemm)?.max(maximum);
            self.touched.iter_mut().filter(|runs| runs.len() > 1 << 20).for_each(merge);
        }
        gemm.maximum.map_or(Ok(()), |matrix| self.store(matrix, &[0..1, 0..1], &Array2::from_elem((1, 1), maximum)))
    }
}

/// Sorts runs, and joins those that touch.
fn merge(runs: &mut Vec<Range<u64>>) {
    runs.sort_unstable_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let touches = next.start <= run.end;
        if touches {
            run.end = run.end.max(next.end);
        }
        touches
    });
}

impl Context {
    pub(super) fn multiply(&mut self, command: &Command, gemm: &Gemm) {
        let start = Instant::now();
        let mut product = Product { context: self, batch: 0, touched: Default::default() };
        let outcome = product.compute_all(gemm);
        let mut touched = product.touched;
        self.flush_mirrors();
        self.time += start.elapsed().as_secs_f64() * 1e3;
        self.frontend.notify(Notification::ComputedOnHost(gemm.call.clone()));
        if let Err((verb, explanation)) = outcome {
            self.report(Detail::BadMatrix { command: command.access(&gemm.call, verb), explanation }, Severity::Error);
            self.fault = Some(ILLEGAL_ADDRESS);
        } else if self.checks_hazards() {
            touched.iter_mut().for_each(merge);
            let accesses = touched.into_iter().zip([false, true]).map(|(runs, writes)| Accesses {
                writes,
                runs,
                ..Accesses::default()
            });
            let footprint = Footprint { accesses: accesses.collect(), ..Footprint::default() };
            self.check_and_record(
                command,
                Operation::Call { name: gemm.call.as_str().into(), verb: None },
                footprint,
                None,
            );
        }
    }
}
