//! Allocations of all kinds, and memory pools.

use crate::api::Api;
use crate::codes::{INVALID_VALUE, Result};
use crate::context::{DEFAULT_POOL, MemoryKind};

/// The alignment of the rows of `cudaMallocPitch`.
const PITCH_UNIT: u64 = 512;
/// `cudaHostRegisterReadOnly`
const READ_ONLY: u64 = 8;
/// `cudaMemPoolAttrReleaseThreshold`. The attributes before it are `int`s, and those after it count bytes: reserved
/// now, at most, used now, and at most.
const RELEASE_THRESHOLD: u32 = 4;

fn allocate(api: &mut Api, result: u64, bytes: u64, kind: MemoryKind) -> Result {
    api.put_word(result, 0)?;
    api.caller.forbid_unsafe_call_in_capture()?;
    let address = api.caller.allocate(bytes, kind)?;
    api.put_word(result, address)
}

/// Allocates rows, and returns their pitch.
fn allocate_rows(api: &mut Api, result: u64, width: u64, count: u64) -> Result<u64> {
    let pitch = width.checked_next_multiple_of(PITCH_UNIT).ok_or(INVALID_VALUE)?;
    allocate(api, result, pitch.saturating_mul(count), MemoryKind::Device).map(|()| pitch)
}

fn free(api: &mut Api, address: u64, kinds: &[MemoryKind]) -> Result {
    api.caller.forbid_unsafe_call_in_capture()?;
    api.caller.free(address, kinds)
}

fn allocate_in_stream(api: &mut Api, [result, bytes, pool, stream]: [u64; 4]) -> Result {
    let address = api.caller.allocate_in_stream(bytes, pool, api.stream(stream)?)?;
    api.put_word(result, address)
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        ("cudaMalloc", [result, bytes, ..]) => allocate(api, result, bytes, MemoryKind::Device)?,
        ("cudaMallocManaged", [result, bytes, ..]) => allocate(api, result, bytes, MemoryKind::Managed)?,
        ("cudaMallocHost" | "cudaHostAlloc", [result, bytes, ..]) => allocate(api, result, bytes, MemoryKind::Pinned)?,
        ("cudaMallocPitch", [result, pitch_result, width, height, ..]) => {
            let pitch = allocate_rows(api, result, width, height)?;
            api.put_word(pitch_result, pitch)?;
        }
        ("cudaMalloc3D", [result, ..]) => {
            let [width, height, depth] = api.by_value(0, 1)?;
            let pitch = allocate_rows(api, result, width, height.saturating_mul(depth))?;
            api.put_words(result + 8, &[pitch, width, height])?;
        }
        ("cudaFree", [address, ..]) => free(api, address, &[MemoryKind::Device, MemoryKind::Managed])?,
        ("cudaFreeHost", [address, ..]) => free(api, address, &[MemoryKind::Pinned])?,
        ("cudaHostRegister", [address, bytes, flags, ..]) => {
            api.caller.register(address, bytes, flags & READ_ONLY == 0)?
        }
        ("cudaHostUnregister", [address, ..]) => api.caller.unregister(address)?,
        ("cudaHostGetDevicePointer", [result, address, ..]) => {
            api.caller.kind_at(address).filter(|&kind| kind != MemoryKind::Device).ok_or(INVALID_VALUE)?;
            api.put_word(result, address)?;
        }
        ("cudaPointerGetAttributes", [result, address, ..]) => {
            // The `cudaMemoryType`, then the pointers for the device and the host.
            let words = match api.caller.kind_at(address) {
                None => [0, 0, address],
                Some(MemoryKind::Pinned | MemoryKind::Registered { .. }) => [1, address, address],
                Some(MemoryKind::Device) => [2, address, 0],
                Some(MemoryKind::Managed) => [3, address, address],
            };
            api.put_words(result, &words)?;
        }
        _ => return pool_call(api, name),
    }
    Ok(true)
}

fn pool_call(api: &mut Api, name: &str) -> Result<bool> {
    let current = api.caller.pools.current;
    match (name, api.call.arguments) {
        ("cudaMallocAsync", [result, bytes, stream, ..]) => allocate_in_stream(api, [result, bytes, current, stream])?,
        ("cudaMallocFromPoolAsync", [result, bytes, pool, stream, ..]) => {
            allocate_in_stream(api, [result, bytes, pool, stream])?
        }
        ("cudaFreeAsync", [address, stream, ..]) => api.caller.free_in_stream(address, api.stream(stream)?)?,
        ("cudaDeviceGetDefaultMemPool", [result, ..]) => api.put_word(result, DEFAULT_POOL)?,
        ("cudaDeviceGetMemPool", [result, ..]) => api.put_word(result, current)?,
        ("cudaDeviceSetMemPool", [_, pool, ..]) => {
            api.caller.pools.current = api.caller.pools.get(pool).map(|_| pool)?
        }
        ("cudaMemPoolCreate", [result, ..]) => {
            let pool = api.caller.pools.create();
            api.put_word(result, pool)?;
        }
        ("cudaMemPoolDestroy", [pool, ..]) => api.caller.pools.destroy(pool)?,
        ("cudaMemPoolTrimTo" | "cudaMemPoolSetAccess", [pool, ..]) => _ = api.caller.pools.get(pool)?,
        ("cudaMemPoolSetAttribute", [pool, attribute, value, ..]) => {
            let attribute = attribute as u32;
            let [value] =
                if attribute < RELEASE_THRESHOLD { [api.int_at(value)?.into()] } else { api.caller.words(value)? };
            let pool = api.caller.pools.get(pool)?;
            match attribute {
                1..=RELEASE_THRESHOLD => _ = pool.attributes.insert(attribute, value),
                6 | 8 => pool.most_bytes = pool.used_bytes,
                _ => return Err(INVALID_VALUE.into()),
            }
        }
        ("cudaMemPoolGetAttribute", [pool, attribute, result, ..]) => {
            let attribute = attribute as u32;
            let pool = api.caller.pools.get(pool)?;
            let value = match attribute {
                1..=RELEASE_THRESHOLD => {
                    pool.attributes.get(&attribute).copied().unwrap_or((attribute < RELEASE_THRESHOLD).into())
                }
                5 | 7 => pool.used_bytes,
                6 | 8 => pool.most_bytes,
                _ => return Err(INVALID_VALUE.into()),
            };
            if attribute < RELEASE_THRESHOLD { api.put_int(result, value) } else { api.put_word(result, value) }?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
