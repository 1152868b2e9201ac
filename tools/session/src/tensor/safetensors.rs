//! `.safetensors` files. Only the tensor that is wanted is read, and buffers are written a piece at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::dtype::bits_of;
use super::{DType, Tensor, choices, read_bytes, read_data};
use crate::files::cannot;
use crate::launch_file::Buffer;

/// The safetensors format allows no longer header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::F64 => Dtype::F64,
        DType::F32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::Bf16 => Dtype::BF16,
        DType::E4m3 | DType::Ue4m3 => Dtype::F8_E4M3,
        DType::Ue8m0 => Dtype::F8_E8M0,
        DType::E5m2 => Dtype::F8_E5M2,
        DType::I8 => Dtype::I8,
        DType::U8 | DType::E2m1x2 | DType::E2m3 | DType::E3m2 => Dtype::U8,
        DType::I16 => Dtype::I16,
        DType::U16 => Dtype::U16,
        DType::I32 => Dtype::I32,
        DType::U32 => Dtype::U32,
        DType::I64 => Dtype::I64,
        DType::U64 => Dtype::U64,
    }
}

fn read_header(mut reader: impl Read) -> Result<Metadata, String> {
    let length = bits_of(&read_bytes(&mut reader, 8)?);
    let header = read_bytes(reader, length.min(MAX_HEADER_BYTES) as usize)?;
    serde_json::from_slice(&header).map_err(|error| format!("its header is damaged: {error}"))
}

/// The free text of a file's header.
pub fn read_metadata(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let header = File::open(path).map_err(|error| error.to_string()).and_then(read_header);
    Ok(header.map_err(|why| cannot("read", path, why))?.metadata().clone().into_iter().flatten().collect())
}

pub(super) fn read(mut reader: impl Read + Seek, key: &str, max_bytes: u64) -> Result<Tensor, String> {
    let header = read_header(&mut reader)?;
    let Some(TensorInfo { dtype: stored, shape, data_offsets: (start, _) }) = header.info(key) else {
        return Err(format!(
            "there is no tensor `{key}` in the file{}",
            choices(header.tensors().keys().map(String::as_str))
        ));
    };
    let dtype = DType::ALL
        .into_iter()
        .find(|&dtype| stored_as(dtype) == *stored)
        .or((*stored == Dtype::BOOL).then_some(DType::U8))
        .or((*stored == Dtype::F4).then_some(DType::E2m1x2));
    let dtype = dtype.ok_or_else(|| format!("the dtype {stored} of `{key}` is not supported"))?;
    reader.seek_relative(i64::try_from(*start).unwrap_or(i64::MAX)).map_err(|error| error.to_string())?;
    let mut shape: Vec<u64> = shape.iter().map(|&extent| extent as u64).collect();
    if dtype == DType::E2m1x2 {
        shape = DType::in_pairs(&shape).map_err(|why| format!("`{key}` {why}"))?;
    }
    Ok(Tensor { dtype, data: read_data(reader, dtype, &shape, max_bytes)?, shape })
}

/// Returns a reader for [`write()`] of buffers whose contents are in host memory.
pub fn reader_of(buffers: &[Buffer], contents: &[Vec<u8>]) -> impl Fn(&Buffer, usize, &mut [u8]) -> io::Result<()> {
    |wanted, offset, piece| {
        let found = buffers.iter().zip(contents.iter()).find(|(buffer, _)| buffer.name == wanted.name);
        found.map_or(&[][..], |(_, bytes)| &bytes[offset..]).read_exact(piece)
    }
}

/// Writes buffers as a safetensors file. `read` fills a slice with a buffer's bytes from an offset on.
pub fn write(
    writer: &mut dyn Write,
    buffers: &[Buffer],
    metadata: BTreeMap<String, String>,
    read: impl Fn(&Buffer, usize, &mut [u8]) -> io::Result<()>,
) -> io::Result<()> {
    // The widest types come first, so that every tensor is aligned.
    let mut buffers: Vec<&Buffer> = buffers.iter().collect();
    buffers.sort_by_key(|buffer| std::cmp::Reverse(buffer.dtype.bytes()));
    let mut end = 0;
    let entry = |buffer: &&Buffer| {
        end += buffer.bytes;
        let shape = buffer.shape.iter().map(|&extent| extent as usize).collect();
        (
            buffer.name.clone(),
            TensorInfo { dtype: stored_as(buffer.dtype), shape, data_offsets: (end - buffer.bytes, end) },
        )
    };
    let metadata = (!metadata.is_empty()).then(|| metadata.into_iter().collect());
    let mut header =
        serde_json::to_vec(&Metadata::new(metadata, buffers.iter().map(entry).collect()).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;

    let mut piece = vec![0; 1 << 20];
    for buffer in buffers {
        for offset in (0..buffer.bytes).step_by(piece.len()) {
            let length = piece.len().min(buffer.bytes - offset);
            read(buffer, offset, &mut piece[..length])?;
            writer.write_all(&piece[..length])?;
        }
    }
    Ok(())
}
