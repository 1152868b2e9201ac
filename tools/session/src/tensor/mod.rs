//! Tensors on the host, and their files.

mod dtype;
mod normal;
mod npy;
mod npz;
mod safetensors;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;

pub use dtype::DType;
pub(crate) use normal::fill_normal;
pub use safetensors::{read_metadata, reader_of, write as write_safetensors};

use crate::files::cannot;

/// A dense, row-major and little-endian tensor.
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub data: Vec<u8>,
}

/// The most axes, as in NumPy.
const MAX_AXES: usize = 64;

/// The size of a tensor. The product of the nonzero extents must fit too, so that no stride overflows.
pub fn byte_count(dtype: DType, shape: &[u64]) -> Result<usize, String> {
    if shape.len() > MAX_AXES {
        return Err(format!("the shape has more than {MAX_AXES} axes"));
    }
    let bytes =
        shape.iter().try_fold(dtype.bytes(), |bytes, &extent| bytes.checked_mul(extent.max(1).try_into().ok()?));
    let bytes = bytes.ok_or_else(|| format!("the shape {shape:?} is too large"))?;
    Ok(if shape.contains(&0) { 0 } else { bytes })
}

/// Lists the names that exist, as a clause that ends a message about one that was not found.
pub fn choices<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 12;
    let mut names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    names.sort();
    match names.len() {
        0 => ", which is empty".into(),
        1..=SHOWN => format!(", which has {}", names.join(", ")),
        count => format!(", which has {} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

/// Reads exactly `count` bytes. The buffer grows as data arrives, so a header with a false size allocates nothing.
fn read_bytes(reader: impl Read, count: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    reader.take(count as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    if bytes.len() == count { Ok(bytes) } else { Err("the file is cut short".into()) }
}

/// Reads a tensor's elements, unless they exceed the limit on buffers.
fn read_data(reader: impl Read, dtype: DType, shape: &[u64], max_bytes: u64) -> Result<Vec<u8>, String> {
    match byte_count(dtype, shape)? {
        bytes if bytes as u64 <= max_bytes => read_bytes(reader, bytes),
        bytes => Err(format!("its {bytes} bytes are more than {max_bytes}; `--max-buffer-memory` raises the limit")),
    }
}

impl Tensor {
    pub fn read(path: &Path, key: &str, max_bytes: u64) -> Result<Self, String> {
        let file = File::open(path).map_err(|error| cannot("read", path, error))?;
        let tensor = Self::parse(BufReader::new(file), key, max_bytes);
        let tensor = tensor.and_then(|tensor| tensor.ok_or_else(|| npz::pickle_advice(&path.to_string_lossy(), key)));
        tensor.map_err(|why| cannot("read", path, why))
    }

    /// Reads an `.npy` file, or the tensor `key` of an `.npz` or `.safetensors` file. The contents tell which it is,
    /// and a PyTorch pickle gives `None`.
    pub fn parse(mut reader: impl BufRead + Seek, key: &str, max_bytes: u64) -> Result<Option<Self>, String> {
        match reader.fill_buf().map_err(|error| error.to_string())? {
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => npy::read(reader, max_bytes).map(Some),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => npz::read(reader, key, max_bytes),
            [0x80, 2, 0x8a, 0x0a, ..] => Ok(None),
            [_, _, _, _, _, _, _, _, b'{', ..] => safetensors::read(reader, key, max_bytes).map(Some),
            _ => Err("it is no `.safetensors`, `.npy` or `.npz` file".into()),
        }
    }

    /// The tensor with another shape of as many elements, or unsigned integers as the bits of another type of their
    /// width.
    pub(crate) fn viewed_as(self, dtype: Option<DType>, shape: Option<&[u64]>) -> Result<Self, String> {
        let dtype = dtype.unwrap_or(self.dtype);
        let shape = shape.unwrap_or(&self.shape).to_vec();
        if !self.dtype.holds_bits_of(dtype) {
            return Err(format!("its `dtype` is {dtype}, but the file holds {}", self.dtype));
        }
        if byte_count(dtype, &shape)? != self.data.len() {
            return Err(format!("its `shape` is {shape:?}, but the file holds {:?}", self.shape));
        }
        Ok(Self { dtype, shape, ..self })
    }
}

/// Reads the name and the coordinates of an element, as in `C[17, 3]`.
pub fn parse_element(text: &str) -> Result<(String, Vec<u64>), &'static str> {
    let parts = text.trim().strip_suffix(']').and_then(|text| text.rsplit_once('['));
    let numbers = |list: &str| -> Option<Vec<u64>> {
        list.split_terminator(',').map(|number| number.trim().parse().ok()).collect()
    };
    let element = parts.and_then(|(name, list)| Some((name.trim().into(), numbers(list.trim())?)));
    element.ok_or("expected a buffer's name and coordinates, like C[17,3]")
}
