//! The table of cuBLASLt. Its descriptors are sets of attributes, which `cublasLtMatmul` reads.

use std::collections::HashMap;

use lanescope_session::tensor::DType;

use super::{data_type, enqueue, lack_option, on_device, product, scalar};
use crate::api::Api;
use crate::codes::{INVALID_VALUE, Result};
use crate::context::{Activation, Batches, Factor, Gemm, Matrix, Summed};

/// The attributes of `cublasLtMatrixLayoutAttribute_t`.
mod layout {
    pub(super) const TYPE: u32 = 0;
    pub(super) const ORDER: u32 = 1;
    pub(super) const ROWS: u32 = 2;
    pub(super) const COLUMNS: u32 = 3;
    pub(super) const LEADING: u32 = 4;
    pub(super) const BATCH_COUNT: u32 = 5;
    pub(super) const BATCH_STRIDE: u32 = 6;
    pub(super) const BATCH_MODE: u32 = 8;
}

/// The attributes of `cublasLtMatmulDescAttributes_t`.
mod matmul {
    pub(super) const COMPUTE_TYPE: u32 = 0;
    pub(super) const SCALE_TYPE: u32 = 1;
    pub(super) const POINTER_MODE: u32 = 2;
    /// The transpositions of B and C have the next numbers.
    pub(super) const TRANSPOSE_A: u32 = 3;
    pub(super) const EPILOGUE: u32 = 7;
    pub(super) const BIAS: u32 = 8;
    pub(super) const BIAS_BATCH_STRIDE: u32 = 10;
    pub(super) const AUXILIARY: u32 = 11;
    pub(super) const AUXILIARY_LEADING: u32 = 12;
    pub(super) const AUXILIARY_BATCH_STRIDE: u32 = 13;
    pub(super) const ALPHA_BATCH_STRIDE: u32 = 14;
    /// The scales of B, C and D have the next numbers.
    pub(super) const SCALE_A: u32 = 17;
    pub(super) const MAXIMUM: u32 = 21;
    pub(super) const AUXILIARY_TYPE: u32 = 22;
    pub(super) const BIAS_TYPE: u32 = 26;
    /// The scale modes of B, C and D have the next numbers.
    pub(super) const SCALE_MODE_A: u32 = 31;
}

/// The bits of `cublasLtEpilogue_t`.
const RELU: u64 = 2;
const BIAS: u64 = 4;
const RELU_GRADIENT: u64 = 8;
const BIAS_GRADIENT: u64 = 16;
const GELU: u64 = 32;
const GELU_GRADIENT: u64 = 64;
const AUXILIARY: u64 = 128;
const BIAS_GRADIENT_OF_A: u64 = 256;
const BIAS_GRADIENT_OF_B: u64 = 512;
/// `CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F`: a scale for each row of A, or for each column of B.
const OUTER_VECTOR: u64 = 3;
/// The size of a `cublasLtMatmulHeuristicResult_t`.
const HEURISTIC_WORDS: usize = 12;

#[derive(Clone, Default)]
pub(super) struct Descriptor(HashMap<u32, u64>);

impl Descriptor {
    /// An attribute that was not set is 0.
    fn get(&self, attribute: u32) -> u64 {
        self.0.get(&attribute).copied().unwrap_or(0)
    }

    /// An attribute that is a `cudaDataType`, unless it is not set or -1.
    fn data_type(&self, api: &Api, attribute: u32) -> Result<Option<DType>> {
        self.0.get(&attribute).filter(|&&code| code as i32 >= 0).map(|&code| data_type(api, code)).transpose()
    }
}

fn descriptor(api: &Api, handle: u64) -> Result<Descriptor> {
    Ok(api.client.blas.lock().descriptors.get(&handle).ok_or(INVALID_VALUE)?.clone())
}

/// A matrix and its shape, after its transposition.
fn matrix(api: &Api, address: u64, layout: &Descriptor, is_transposed: bool) -> Result<(Matrix, [u64; 2])> {
    let shape = [layout::ROWS, layout::COLUMNS].map(|attribute| layout.get(attribute));
    let leading = layout.get(layout::LEADING);
    let (strides, line) = match layout.get(layout::ORDER) {
        0 => ([1, leading], shape[0]),
        1 => ([leading, 1], shape[1]),
        order => lack_option(api, "order", order)?,
    };
    if leading < line {
        return Err(INVALID_VALUE.into());
    }
    let batches = match layout.get(layout::BATCH_MODE) {
        0 => Batches::Strided(address, layout.get(layout::BATCH_STRIDE) as i64),
        _ => Batches::Listed(address),
    };
    let matrix = Matrix { dtype: data_type(api, layout.get(layout::TYPE))?, batches, strides };
    Ok(if is_transposed { (matrix.transposed(), [shape[1], shape[0]]) } else { (matrix, shape) })
}

/// `alpha` and `beta`, in any `cublasLtPointerMode_t`.
fn factors(api: &Api, operation: &Descriptor, alpha: u64, beta: u64) -> Result<[Factor; 2]> {
    let dtype = data_type(api, operation.get(matmul::SCALE_TYPE))?;
    let batches = |address| Batches::Strided(address, operation.get(matmul::ALPHA_BATCH_STRIDE) as i64);
    let vector = |address| Factor::Device(Matrix { dtype, batches: batches(address), strides: [1, 0] });
    Ok(match operation.get(matmul::POINTER_MODE) {
        mode @ (0 | 1) => [scalar(api, dtype, alpha, mode == 1)?, scalar(api, dtype, beta, mode == 1)?],
        2 => [vector(alpha), vector(beta)],
        3 => [vector(alpha), Factor::Host(0.0)],
        _ => [vector(alpha), scalar(api, dtype, beta, false)?],
    })
}

fn add_scales(api: &Api, operation: &Descriptor, gemm: &mut Gemm) -> Result {
    for index in (0..4).filter(|index| operation.get(matmul::SCALE_A + index) != 0) {
        let strides = match (index, operation.get(matmul::SCALE_MODE_A + index)) {
            (_, 0) => [0, 0],
            (0, OUTER_VECTOR) => [1, 0],
            (1, OUTER_VECTOR) => [0, 1],
            (_, mode) => lack_option(api, "scale mode", mode)?,
        };
        let factors = match index {
            0 | 1 => &mut gemm.alpha,
            2 => &mut gemm.beta,
            _ => &mut gemm.scale,
        };
        factors.push(Factor::Device(on_device(DType::F32, operation.get(matmul::SCALE_A + index), strides)));
    }
    gemm.maximum =
        Some(operation.get(matmul::MAXIMUM)).filter(|&at| at != 0).map(|at| on_device(DType::F32, at, [0, 0]));
    Ok(())
}

fn add_epilogue(api: &Api, operation: &Descriptor, gemm: &mut Gemm) -> Result {
    let epilogue = operation.get(matmul::EPILOGUE);
    let default_type = match gemm.matrices[3].dtype {
        DType::E4m3 | DType::E5m2 => DType::Bf16,
        DType::I8 => DType::F32,
        dtype => dtype,
    };
    let extra = |dtype, pointer, batch_stride, strides| -> Result<_> {
        let batches = Batches::Strided(operation.get(pointer), operation.get(batch_stride) as i64);
        Ok(Matrix { dtype: operation.data_type(api, dtype)?.unwrap_or(default_type), batches, strides })
    };
    let (activation, summed) = match epilogue & !(BIAS | BIAS_GRADIENT | AUXILIARY) {
        0 | 1 => (Activation::None, None),
        RELU => (Activation::Relu, None),
        GELU => (Activation::Gelu, None),
        RELU_GRADIENT => (Activation::ReluGradient, None),
        GELU_GRADIENT => (Activation::GeluGradient, None),
        BIAS_GRADIENT_OF_A => (Activation::None, Some(Summed::A)),
        BIAS_GRADIENT_OF_B => (Activation::None, Some(Summed::TransposedB)),
        _ => lack_option(api, "epilogue", epilogue)?,
    };
    let bias = extra(matmul::BIAS_TYPE, matmul::BIAS, matmul::BIAS_BATCH_STRIDE, [1, 0])?;
    gemm.activation = activation;
    gemm.bias = (epilogue & BIAS != 0).then_some(bias);
    gemm.bias_gradient =
        summed.or((epilogue & BIAS_GRADIENT != 0).then_some(Summed::Result)).map(|summed| (bias, summed));
    if epilogue & AUXILIARY != 0 {
        let [leading, batch_stride] =
            [matmul::AUXILIARY_LEADING, matmul::AUXILIARY_BATCH_STRIDE].map(|it| operation.get(it));
        gemm.auxiliary = Some(if epilogue & (RELU | RELU_GRADIENT) == 0 {
            extra(matmul::AUXILIARY_TYPE, matmul::AUXILIARY, matmul::AUXILIARY_BATCH_STRIDE, [1, leading.max(1)])?
        } else {
            // The strides of a mask count bits.
            let batches = Batches::Strided(operation.get(matmul::AUXILIARY), batch_stride as i64 / 8);
            Matrix { dtype: DType::U8, batches, strides: [1, (leading / 8).max(1)] }
        });
    }
    Ok(())
}

fn multiply(api: &mut Api) -> Result {
    let [_, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, _, _, _, stream, ..] =
        api.call.arguments;
    let operation = descriptor(api, operation)?;
    let input = |index, address, layout| {
        matrix(api, address, &descriptor(api, layout)?, operation.get(matmul::TRANSPOSE_A + index) != 0)
    };
    let d_layout_attributes = descriptor(api, d_layout)?;
    let (a, [m, k]) = input(0, a, a_layout)?;
    let (b, [inner, n]) = input(1, b, b_layout)?;
    let (c, c_shape) = input(2, c, if c_layout == 0 { d_layout } else { c_layout })?;
    let (d, d_shape) = matrix(api, d, &d_layout_attributes, false)?;
    if inner != k || [c_shape, d_shape] != [[m, n]; 2] {
        return Err(INVALID_VALUE.into());
    }
    let mut gemm = product(api, [m, n, k], [a, b, c, d], factors(api, &operation, alpha, beta)?);
    gemm.batch_count = d_layout_attributes.get(layout::BATCH_COUNT).max(1);
    add_scales(api, &operation, &mut gemm)?;
    add_epilogue(api, &operation, &mut gemm)?;
    enqueue(api, stream, gemm)
}

/// The attributes that a descriptor starts with, from the arguments of its `Create` or `Init`.
fn initial(kind: &str, arguments: &[u64]) -> Descriptor {
    let int = |word: u64| u64::from(word as u32);
    Descriptor(match (kind, arguments) {
        ("MatmulDesc", &[compute, scale, ..]) => {
            [(matmul::COMPUTE_TYPE, int(compute)), (matmul::SCALE_TYPE, int(scale)), (matmul::EPILOGUE, 1)].into()
        }
        ("MatrixLayout", &[dtype, rows, columns, leading, ..]) => [
            (layout::TYPE, int(dtype)),
            (layout::ROWS, rows),
            (layout::COLUMNS, columns),
            (layout::LEADING, leading),
            (layout::BATCH_COUNT, 1),
        ]
        .into(),
        _ => HashMap::new(),
    })
}

fn descriptor_call(api: &Api, kind: &str, action: &str) -> Result<bool> {
    let state = &mut *api.client.blas.lock();
    match (action, api.call.arguments) {
        ("Create", [result, rest @ ..]) => {
            let handle = state.new_handle();
            state.descriptors.insert(handle, initial(kind, &rest));
            api.put_word(result, handle)?;
        }
        // The program's own memory for a descriptor serves as its handle.
        ("Init_internal", [handle, _, rest @ ..]) => _ = state.descriptors.insert(handle, initial(kind, &rest)),
        ("Destroy", [handle, ..]) => _ = state.descriptors.remove(&handle),
        ("SetAttribute", [handle, attribute, value, bytes, ..]) => {
            let value =
                api.caller.read(value, bytes.min(8))?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
            state.descriptors.get_mut(&handle).ok_or(INVALID_VALUE)?.0.insert(attribute as u32, value);
        }
        ("GetAttribute", [handle, attribute, result, bytes, written, ..]) => {
            let value = state.descriptors.get(&handle).ok_or(INVALID_VALUE)?.get(attribute as u32);
            api.caller.write(result, &value.to_le_bytes()[..bytes.min(8) as usize])?;
            api.put_optional_word(written, bytes.min(8))?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    let Some(name) = name.strip_prefix("Lt") else { return Ok(false) };
    match (name, api.call.arguments) {
        ("Matmul", _) => multiply(api)?,
        // There is one algorithm, which needs no workspace.
        ("MatmulAlgoGetHeuristic", [_, _, _, _, _, _, _, _, results, count, ..]) => {
            api.put_words(results, &[0; HEURISTIC_WORDS]).and(api.put_int(count, 1))?
        }
        ("MatmulAlgoCheck", [_, _, _, _, _, _, _, result, ..]) => api.put_words(result, &[0; HEURISTIC_WORDS])?,
        _ => {
            let mut kinds = ["MatmulDesc", "MatrixLayout", "MatmulPreference"].into_iter();
            let found = kinds.find_map(|kind| Some((kind, name.strip_prefix(kind)?)));
            return found.map_or(Ok(false), |(kind, action)| descriptor_call(api, kind, action));
        }
    }
    Ok(true)
}
