//! The driver's copies and memsets, and what it tells about a pointer.

use super::contexts::PRIMARY;
use crate::api::Api;
use crate::codes::{INVALID_VALUE, NOT_FOUND, Result, lack};
use crate::context::{MemcpyKind, MemoryKind, Rows, Transfer};
use crate::runtime::box_at;

/// The address that a `CUmemorytype` picks from those for the host and for the device.
fn address_of(api: &Api, memory_type: u64, host: u64, device: u64) -> Result<u64> {
    match memory_type as u32 {
        1 => Ok(host),
        2 | 4 => Ok(device),
        3 => lack(&format!("{}` with a `CUarray", api.call.base_name())),
        _ => Err(INVALID_VALUE.into()),
    }
}

/// Reads a `CUDA_MEMCPY2D`.
fn read_2d_copy(api: &Api, parameters: u64) -> Result<Transfer> {
    let words: [u64; 16] = api.caller.words(parameters)?;
    let ([from, to], &[width, height]) = words.as_chunks::<7>() else { return Err(INVALID_VALUE.into()) };
    let side = |&[x, y, memory_type, host, device, _, pitch]: &[u64; 7]| {
        address_of(api, memory_type, host, device)
            .map(|address| box_at([address, pitch, 0], [x, y, 0], [width, height, 1]))
    };
    api.caller.copy(api.call.base_name(), side(to)?, side(from)?, MemcpyKind::Default)
}

/// Reads a `CUDA_MEMCPY3D`. A pitch or a height of 0 is that of the box.
pub(crate) fn read_3d_copy(api: &Api, parameters: u64) -> Result<Transfer> {
    let words: [u64; 25] = api.caller.words(parameters)?;
    let ([from, to], &[width, height, depth]) = words.as_chunks::<11>() else { return Err(INVALID_VALUE.into()) };
    let side = |&[x, y, z, _, memory_type, host, device, _, _, pitch, rows]: &[u64; 11]| {
        let or = |given: u64, default: u64| if given == 0 { default } else { given };
        let address = address_of(api, memory_type, host, device);
        address.map(|address| box_at([address, or(pitch, width), or(rows, height)], [x, y, z], [width, height, depth]))
    };
    api.caller.copy(api.call.base_name(), side(to)?, side(from)?, MemcpyKind::Default)
}

/// The transfer of a call without its `Async`, and the argument that follows its own.
fn read_transfer(api: &Api, name: &str) -> Result<Option<(Transfer, u64)>> {
    let call = api.call.base_name();
    let fill = |rows: &dyn Fn(u64) -> Rows, value: u64| {
        let size = if name.ends_with("32") {
            4
        } else if name.ends_with("16") {
            2
        } else {
            1
        };
        api.caller.fill(call, rows(size), &value.to_le_bytes()[..size as usize])
    };
    Ok(Some(match (name, api.call.arguments) {
        ("cuMemcpy" | "cuMemcpyHtoD" | "cuMemcpyDtoH" | "cuMemcpyDtoD", [to, from, bytes, next, ..]) => {
            let kind = match name {
                "cuMemcpyHtoD" => MemcpyKind::HostToDevice,
                "cuMemcpyDtoH" => MemcpyKind::DeviceToHost,
                "cuMemcpyDtoD" => MemcpyKind::DeviceToDevice,
                _ => MemcpyKind::Default,
            };
            (api.caller.copy(call, Rows::one(to, bytes), Rows::one(from, bytes), kind)?, next)
        }
        ("cuMemcpy2D" | "cuMemcpy2DUnaligned", [parameters, next, ..]) => (read_2d_copy(api, parameters)?, next),
        ("cuMemcpy3D", [parameters, next, ..]) => (read_3d_copy(api, parameters)?, next),
        ("cuMemsetD8" | "cuMemsetD16" | "cuMemsetD32", [start, value, count, next, ..]) => {
            (fill(&|size| Rows::one(start, count.saturating_mul(size)), value)?, next)
        }
        ("cuMemsetD2D8" | "cuMemsetD2D16" | "cuMemsetD2D32", [start, pitch, value, width, height, next, ..]) => {
            (fill(&|size| Rows::one(start, width.saturating_mul(size)).repeated(height, pitch), value)?, next)
        }
        _ => return Ok(None),
    }))
}

/// Writes a `CUpointer_attribute`. For memory that CUDA does not know, each is 0.
fn put_attribute(api: &Api, attribute: u32, address: u64, result: u64) -> Result {
    let kind = api.caller.kind_at(address);
    let range = api.caller.range_at(address).unwrap_or(0..0);
    let known = |value: u64| kind.map_or(0, |_| value);
    let is_on_device = matches!(kind, Some(MemoryKind::Device | MemoryKind::Managed));
    match attribute {
        1 => api.put_word(result, known(PRIMARY)),                    // CONTEXT
        2 => api.put_int(result, known(1 + u64::from(is_on_device))), // MEMORY_TYPE
        3 => api.put_word(result, known(address)),                    // DEVICE_POINTER
        4 => api.put_word(result, if kind == Some(MemoryKind::Device) { 0 } else { known(address) }), // HOST_POINTER
        7 | 11 => api.put_word(result, range.start),                  // BUFFER_ID, RANGE_START_ADDR
        8 => api.put_int(result, (kind == Some(MemoryKind::Managed)).into()), // IS_MANAGED
        9 => api.put_int(result, 0),                                  // DEVICE_ORDINAL
        12 => api.put_word(result, range.end - range.start),          // RANGE_SIZE
        _ => lack(&format!("{}` for the attribute `{attribute}", api.call.base_name())),
    }
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        ("cuPointerGetAttribute", [result, attribute, address, ..]) => {
            api.caller.kind_at(address).ok_or(INVALID_VALUE)?;
            put_attribute(api, attribute as u32, address, result)?;
        }
        ("cuPointerGetAttributes", [count, attributes, results, address, ..]) => {
            for (index, result) in (0..).zip(api.caller.list(results, (count as u32).into())?) {
                put_attribute(api, api.int_at(attributes.wrapping_add(4 * index))?, address, result)?;
            }
        }
        ("cuMemGetAddressRange", [start_result, size_result, address, ..]) => {
            let range = api.caller.range_at(address).ok_or(NOT_FOUND)?;
            api.put_optional_word(start_result, range.start)
                .and(api.put_optional_word(size_result, range.end - range.start))?;
        }
        ("cuStreamWriteValue32" | "cuStreamWriteValue64", [stream, address, value, ..]) => {
            let bytes = if name.ends_with("32") { 4 } else { 8 };
            let transfer = api.caller.fill(name, Rows::one(address, bytes), &value.to_le_bytes()[..bytes as usize])?;
            api.caller.enqueue_transfer(api.stream(stream)?, transfer, true)?;
        }
        _ => match read_transfer(api, name.trim_end_matches("Async"))? {
            Some((transfer, stream)) => api.enqueue_transfer(transfer, stream)?,
            None => return Ok(false),
        },
    }
    Ok(true)
}
