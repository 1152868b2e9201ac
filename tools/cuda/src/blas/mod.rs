//! The table of cuBLAS: its products of real matrices, which programs compare their kernels with.

mod lt;

use std::collections::HashMap;
use std::sync::Arc;

use lanescope_session::tensor::DType;

use crate::api::Api;
use crate::codes::{self, ErrorCode, INVALID_HANDLE, INVALID_VALUE, Result, lack};
use crate::context::{Activation, Batches, Factor, Gemm, Matrix, MemcpyKind, Rows, Work};
use crate::server::Library;

pub(crate) const LIBRARY: Library = Library { call, status };
const VERSION: u64 = 130_000;
const FIRST_HANDLE: u64 = 0x4000_0000;

/// Each `cublasStatus_t` that is returned, with the error that it stands for.
const STATUSES: [(u32, &str, ErrorCode); 5] = [
    (0, "CUBLAS_STATUS_SUCCESS", ErrorCode(0)),
    (1, "CUBLAS_STATUS_NOT_INITIALIZED", INVALID_HANDLE),
    (7, "CUBLAS_STATUS_INVALID_VALUE", INVALID_VALUE),
    (15, "CUBLAS_STATUS_NOT_SUPPORTED", codes::NOT_SUPPORTED),
    (13, "CUBLAS_STATUS_EXECUTION_FAILED", codes::LAUNCH_FAILURE),
];

#[derive(Clone, Copy, Default)]
struct Handle {
    stream: u64,
    /// A `cublasPointerMode_t`: 1 if `alpha` and `beta` are on the device.
    pointer_mode: u32,
    /// A `cublasMath_t`. It makes no difference here.
    math_mode: u32,
}

#[derive(Default)]
pub(crate) struct State {
    handles: HashMap<u64, Handle>,
    descriptors: HashMap<u64, lt::Descriptor>,
    created: u64,
}

impl State {
    fn new_handle(&mut self) -> u64 {
        self.created += 1;
        FIRST_HANDLE + self.created
    }
}

fn status(_: &Api, code: ErrorCode) -> u32 {
    let [.., last] = STATUSES;
    STATUSES.into_iter().find(|status| status.2 == code).unwrap_or(last).0
}

fn with_handle<T>(api: &Api, handle: u64, work: impl FnOnce(&mut Handle) -> T) -> Result<T> {
    Ok(work(api.client.blas.lock().handles.get_mut(&handle).ok_or(INVALID_HANDLE)?))
}

/// Refuses a call for one of its arguments.
fn lack_option<T>(api: &Api, option: &str, value: u64) -> Result<T> {
    lack(&format!("{}` with the {option} `{value}", api.call.base_name()))
}

/// The type of a `cudaDataType`.
fn data_type(api: &Api, code: u64) -> Result<DType> {
    use DType::*;
    let types = [(0, F32), (1, F64), (2, F16), (3, I8), (8, U8), (10, I32), (14, Bf16), (28, E4m3), (29, E5m2)];
    let found = types.into_iter().find(|&(known, _)| known == code as u32);
    found.map_or_else(|| lack_option(api, "cudaDataType", (code as u32).into()), |(_, dtype)| Ok(dtype))
}

/// An argument that is an `int`, or an `int64_t` in the calls that end with `_64`. It must not be negative.
fn size(api: &Api, word: u64) -> Result<u64> {
    let value = if api.call.name.ends_with("_64") { word as i64 } else { (word as i32).into() };
    Ok(u64::try_from(value).map_err(|_| INVALID_VALUE)?)
}

fn on_device(dtype: DType, address: u64, strides: [u64; 2]) -> Matrix {
    Matrix { dtype, batches: Batches::Strided(address, 0), strides }
}

fn scalar(api: &Api, dtype: DType, address: u64, is_on_device: bool) -> Result<Factor> {
    if is_on_device {
        return Ok(Factor::Device(on_device(dtype, address, [0, 0])));
    }
    Ok(Factor::Host(dtype.value(&api.caller.read(address, dtype.bytes() as u64)?)))
}

/// A column-major matrix under a `cublasOperation_t`, which makes it `[rows, columns]`.
fn operand(dtype: DType, batches: Batches, leading: u64, operation: u64, shape: [u64; 2]) -> Result<Matrix> {
    let is_transposed = operation as u32 != 0;
    if operation as u32 > 2 || leading < shape[usize::from(is_transposed)].max(1) {
        return Err(INVALID_VALUE.into());
    }
    let matrix = Matrix { dtype, batches, strides: [1, leading] };
    Ok(if is_transposed { matrix.transposed() } else { matrix })
}

/// The product `alpha · a · b + beta · c`, without an epilogue.
fn product(api: &Api, sizes: [u64; 3], matrices: [Matrix; 4], [alpha, beta]: [Factor; 2]) -> Gemm {
    Gemm {
        call: api.call.base_name().into(),
        sizes,
        batch_count: 1,
        matrices,
        alpha: vec![alpha],
        beta: vec![beta],
        bias: None,
        activation: Activation::None,
        scale: Vec::new(),
        auxiliary: None,
        bias_gradient: None,
        maximum: None,
    }
}

fn enqueue(api: &mut Api, stream: u64, gemm: Gemm) -> Result {
    api.caller.enqueue(api.stream(stream)?, Work::Gemm(Arc::new(gemm)))
}

/// Carries out any of the `gemm` calls. `letter` is the type in its name. The other words of the name add arguments.
fn gemm(api: &mut Api, name: &str, letter: Option<DType>) -> Result {
    let [handle, operation_a, operation_b, m, n, k, alpha, rest @ ..] = api.call.arguments;
    let handle = with_handle(api, handle, |handle| *handle)?;
    let [m, n, k] = [size(api, m)?, size(api, n)?, size(api, k)?];
    let rest = std::cell::RefCell::new(rest.into_iter());
    let next = || rest.borrow_mut().next().unwrap_or(0);
    let next_matrix = |operation, shape| {
        let address = next();
        let dtype = letter.filter(|_| !name.ends_with("Ex")).map_or_else(|| data_type(api, next()), Ok)?;
        let leading = size(api, next())?;
        let batches = match (name.contains("Strided"), name.contains("Batched")) {
            (true, _) => Batches::Strided(address, next() as i64),
            (false, true) => Batches::Listed(address),
            (false, false) => Batches::Strided(address, 0),
        };
        operand(dtype, batches, leading, operation, shape)
    };
    let a = next_matrix(operation_a, [m, k])?;
    let b = next_matrix(operation_b, [k, n])?;
    let beta = next();
    let c = next_matrix(0, [m, n])?;
    let batch_count = if name.contains("Batched") { size(api, next())? } else { 1 };
    // The `cublasComputeType_t` gives the type of `alpha` and `beta`.
    let scale_type = letter.unwrap_or_else(|| match next() as u32 {
        64 | 65 => DType::F16,
        70 | 71 | 79 => DType::F64,
        72 | 73 => DType::I32,
        _ => DType::F32,
    });
    let factor = |address| scalar(api, scale_type, address, handle.pointer_mode != 0);
    let gemm = Gemm { batch_count, ..product(api, [m, n, k], [a, b, c, c], [factor(alpha)?, factor(beta)?]) };
    enqueue(api, handle.stream, gemm)
}

fn gemv(api: &mut Api, dtype: DType) -> Result {
    let [handle, operation, rows, columns, alpha, a, leading, x, x_step, beta, y, y_step, ..] = api.call.arguments;
    let handle = with_handle(api, handle, |handle| *handle)?;
    let [m, k] = if operation as u32 == 0 { [rows, columns] } else { [columns, rows] };
    let [m, k] = [size(api, m)?, size(api, k)?];
    let a = operand(dtype, Batches::Strided(a, 0), size(api, leading)?, operation, [m, k])?;
    let vector = |address, step| match size(api, step) {
        Ok(step @ 1..) => Ok(on_device(dtype, address, [step, 0])),
        _ => lack(&format!("{}` with an increment below `1", api.call.base_name())),
    };
    let y = vector(y, y_step)?;
    let factor = |address| scalar(api, dtype, address, handle.pointer_mode != 0);
    let gemm = product(api, [m, 1, k], [a, vector(x, x_step)?, y, y], [factor(alpha)?, factor(beta)?]);
    enqueue(api, handle.stream, gemm)
}

/// Carries out `cublasSetMatrix` or `cublasGetMatrix`. A vector is a matrix of one row.
fn copy(api: &mut Api, [rows, columns, element, from, from_leading, to, to_leading, stream]: [u64; 8]) -> Result {
    let element = size(api, element)?;
    let side = |start, leading| -> Result<Rows> {
        let column = Rows::one(start, size(api, rows)?.saturating_mul(element));
        Ok(column.repeated(size(api, columns)?, size(api, leading)?.saturating_mul(element)))
    };
    let transfer =
        api.caller.copy(api.call.base_name(), side(to, to_leading)?, side(from, from_leading)?, MemcpyKind::Default)?;
    api.enqueue_transfer(transfer, stream)
}

fn call(api: &mut Api, full_name: &str) -> Result<u64> {
    let name = full_name.trim_start_matches("cublas");
    // Some names are also those of the first API, which has no handles.
    let has_handle = api.call.has_version(2);
    let letter = [('S', DType::F32), ('D', DType::F64), ('H', DType::F16)]
        .into_iter()
        .find(|&(letter, _)| name.starts_with(letter));
    let letter = letter.map(|(_, dtype)| dtype);
    match (name, api.call.arguments) {
        ("GetStatusName" | "GetStatusString" | "LtGetStatusName" | "LtGetStatusString", [status, ..]) => {
            return api.lasting_text(
                STATUSES.iter().find(|known| known.0 == status as u32).map_or("<unknown>", |known| known.1),
            );
        }
        ("LtGetVersion", _) => return Ok(VERSION),
        ("GetVersion", [_, result, ..]) if has_handle => api.put_int(result, VERSION)?,
        ("GetProperty" | "LtGetProperty", [property, result, ..]) => {
            api.put_int(result, if property as u32 == 0 { VERSION / 10_000 } else { 0 })?
        }
        ("Create" | "LtCreate", [result, ..]) => {
            let mut state = api.client.blas.lock();
            let handle = state.new_handle();
            state.handles.insert(handle, Handle::default());
            api.put_word(result, handle)?;
        }
        ("Destroy" | "LtDestroy", [handle, ..]) => {
            _ = api.client.blas.lock().handles.remove(&handle).ok_or(INVALID_HANDLE)?
        }
        ("SetStream", [handle, stream, ..]) => with_handle(api, handle, |handle| handle.stream = stream)?,
        ("GetStream", [handle, result, ..]) => {
            api.put_word(result, with_handle(api, handle, |handle| handle.stream)?)?
        }
        ("SetPointerMode", [handle, mode, ..]) => with_handle(api, handle, |handle| handle.pointer_mode = mode as u32)?,
        ("GetPointerMode", [handle, result, ..]) => {
            api.put_int(result, with_handle(api, handle, |handle| handle.pointer_mode)?.into())?
        }
        ("SetMathMode", [handle, mode, ..]) => with_handle(api, handle, |handle| handle.math_mode = mode as u32)?,
        ("GetMathMode", [handle, result, ..]) => {
            api.put_int(result, with_handle(api, handle, |handle| handle.math_mode)?.into())?
        }
        ("SetWorkspace" | "SetAtomicsMode" | "SetSmCountTarget", [handle, ..]) => with_handle(api, handle, |_| {})?,
        (
            "SetMatrix" | "GetMatrix" | "SetMatrixAsync" | "GetMatrixAsync",
            [rows, columns, element, from, from_leading, to, to_leading, stream, ..],
        ) => copy(api, [rows, columns, element, from, from_leading, to, to_leading, stream])?,
        (
            "SetVector" | "GetVector" | "SetVectorAsync" | "GetVectorAsync",
            [count, element, from, from_step, to, to_step, stream, ..],
        ) => copy(api, [1, count, element, from, from_step, to, to_step, stream])?,
        ("Sgemv", _) if has_handle => gemv(api, DType::F32)?,
        ("Dgemv", _) if has_handle => gemv(api, DType::F64)?,
        ("Sgemm" | "Dgemm", _) if has_handle => gemm(api, name, letter)?,
        (
            "Hgemm"
            | "SgemmEx"
            | "GemmEx"
            | "SgemmBatched"
            | "DgemmBatched"
            | "HgemmBatched"
            | "GemmBatchedEx"
            | "SgemmStridedBatched"
            | "DgemmStridedBatched"
            | "HgemmStridedBatched"
            | "GemmStridedBatchedEx",
            _,
        ) => gemm(api, name, letter)?,
        _ if lt::call(api, name)? => {}
        _ => lack(full_name)?,
    }
    Ok(0)
}
