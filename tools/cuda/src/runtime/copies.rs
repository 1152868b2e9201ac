//! Copies and memsets, in one to three dimensions.

use crate::api::Api;
use crate::codes::{INVALID_DIRECTION, INVALID_VALUE, Result, lack};
use crate::context::{MemcpyKind, Rows, Transfer};

/// A box of `[width, height, depth]` at a position in pitched memory, which is `[address, pitch, height]`.
pub(crate) fn box_at([address, pitch, rows]: [u64; 3], [x, y, z]: [u64; 3], [width, height, depth]: [u64; 3]) -> Rows {
    let slice = pitch.saturating_mul(rows);
    let start = address.wrapping_add(x).wrapping_add(y.wrapping_mul(pitch)).wrapping_add(z.wrapping_mul(slice));
    Rows::one(start, width).repeated(height, pitch).repeated(depth, slice)
}

/// Reads a `cudaMemcpy3DParms`.
pub(super) fn read_3d_copy(api: &Api, call: &str, parameters: u64) -> Result<Transfer> {
    let words: [u64; 20] = api.caller.words(parameters)?;
    let [.., width, height, depth, kind] = words;
    let side = |words: &[u64]| match *words {
        [0, x, y, z, address, pitch, _, rows] => Ok(box_at([address, pitch, rows], [x, y, z], [width, height, depth])),
        _ => lack(&format!("{call}` with a `cudaArray")),
    };
    api.caller.copy(call, side(&words[8..16])?, side(&words[..8])?, MemcpyKind::of(kind)?)
}

/// The bytes of a variable from an offset on.
fn in_variable(api: &mut Api, symbol: u64, offset: u64, bytes: u64) -> Result<Rows> {
    let (address, size) = api.caller.variable(symbol)?;
    if let past @ 1.. = offset.saturating_add(bytes).saturating_sub(size) {
        let why =
            format!("it goes {past} bytes past the end of `{}`", api.caller.registry.name(symbol).unwrap_or_default());
        return Err(api.caller.refuse_transfer(api.call.base_name(), &why, INVALID_VALUE));
    }
    Ok(Rows::one(address + offset, bytes))
}

/// The transfer of a call without its `Async`, and how many of the arguments that takes.
pub(super) fn read_transfer(api: &mut Api, name: &str, arguments: &[u64]) -> Result<Option<(Transfer, usize)>> {
    let call = api.call.base_name();
    let (to, from, kind, count) = match (name, arguments) {
        ("cudaMemset", &[start, byte, bytes, ..]) => {
            return Ok(Some((api.caller.fill(call, Rows::one(start, bytes), &[byte as u8])?, 3)));
        }
        ("cudaMemset2D", &[start, pitch, byte, width, count, ..]) => {
            return Ok(Some((
                api.caller.fill(call, Rows::one(start, width).repeated(count, pitch), &[byte as u8])?,
                5,
            )));
        }
        ("cudaMemset3D", _) => {
            let [address, pitch, _, rows] = api.by_value(0, 0)?;
            let (byte, count) = if cfg!(target_arch = "x86_64") { (arguments[0], 1) } else { (arguments[1], 3) };
            let rows = box_at([address, pitch, rows], [0; 3], api.by_value(4, 2)?);
            return Ok(Some((api.caller.fill(call, rows, &[byte as u8])?, count)));
        }
        ("cudaMemcpy3D", &[parameters, ..]) => return Ok(Some((read_3d_copy(api, call, parameters)?, 1))),
        ("cudaMemcpy", &[to, from, bytes, kind, ..]) => {
            (Rows::one(to, bytes), Rows::one(from, bytes), MemcpyKind::of(kind)?, 4)
        }
        ("cudaMemcpyPeer", &[to, _, from, _, bytes, ..]) => {
            (Rows::one(to, bytes), Rows::one(from, bytes), MemcpyKind::DeviceToDevice, 5)
        }
        ("cudaMemcpy2D", &[to, to_pitch, from, from_pitch, width, count, kind, ..]) => {
            let rows = |start, pitch| Rows::one(start, width).repeated(count, pitch);
            (rows(to, to_pitch), rows(from, from_pitch), MemcpyKind::of(kind)?, 7)
        }
        ("cudaMemcpyToSymbol", &[symbol, from, bytes, offset, kind, ..]) => {
            let kind = Some(MemcpyKind::of(kind)?).filter(|&kind| kind.is_to_device() || kind == MemcpyKind::Default);
            let kind = kind.ok_or(INVALID_DIRECTION)?;
            (in_variable(api, symbol, offset, bytes)?, Rows::one(from, bytes), kind, 5)
        }
        ("cudaMemcpyFromSymbol", &[to, symbol, bytes, offset, kind, ..]) => {
            let kind = Some(MemcpyKind::of(kind)?).filter(|&kind| kind.is_from_device() || kind == MemcpyKind::Default);
            let kind = kind.ok_or(INVALID_DIRECTION)?;
            (Rows::one(to, bytes), in_variable(api, symbol, offset, bytes)?, kind, 5)
        }
        _ => return Ok(None),
    };
    Ok(Some((api.caller.copy(call, to, from, kind)?, count)))
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    let arguments = api.call.arguments;
    let Some((transfer, count)) = read_transfer(api, name.trim_end_matches("Async"), &arguments)? else {
        return Ok(false);
    };
    api.enqueue_transfer(transfer, arguments[count]).map(|()| true)
}

impl Api<'_, '_> {
    /// `stream` is the argument behind those of the transfer. Only the `Async` calls have it.
    pub(crate) fn enqueue_transfer(&mut self, transfer: Transfer, stream: u64) -> Result {
        let is_async = self.call.base_name().ends_with("Async");
        let stream = self.stream(if is_async { stream } else { 0 })?;
        self.caller.enqueue_transfer(stream, transfer, is_async)
    }
}
