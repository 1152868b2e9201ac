//! The calls that encode tensor maps.

use lanescope_sim::{
    Interleave, MapBox, MapElement, SwizzleMode, TENSOR_MAP_BYTES, TensorMap, decode_tensor_map, encode_tensor_map,
};

use crate::Notification;
use crate::api::Api;
use crate::codes::{CallError, INVALID_VALUE, Result};

/// The alignment of a `CUtensorMap`.
const MAP_ALIGNMENT: u64 = 64;

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        ("cuTensorMapEncodeTiled", [result, element, rank, address, dims, strides, extents, rest @ ..]) => {
            let rank = api.rank(rank)?;
            let copied = MapBox::Tiled(api.numbers(extents, rank, u32::from_ne_bytes)?);
            api.encode(result, api.tensor_map([element, address, dims, strides], rank, copied, &rest)?)?;
        }
        (
            "cuTensorMapEncodeIm2col",
            [result, element, rank, address, dims, strides, lower, upper, channels, pixels, rest @ ..],
        ) => {
            let rank = api.rank(rank)?;
            let corner = |at| api.numbers(at, rank.saturating_sub(2), i32::from_ne_bytes);
            let (lower, upper) = (corner(lower)?, corner(upper)?);
            let copied = MapBox::Im2col { lower, upper, channels: channels as u32, pixels: pixels as u32 };
            api.encode(result, api.tensor_map([element, address, dims, strides], rank, copied, &rest)?)?;
        }
        ("cuTensorMapReplaceAddress", [result, address, ..]) => {
            let bytes = api.caller.read(result, TENSOR_MAP_BYTES as u64)?;
            let mut map =
                decode_tensor_map(bytes.first_chunk().ok_or(INVALID_VALUE)?).map_err(|why| api.refusal(&why))?;
            map.address = address;
            api.encode(result, map)?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}

impl Api<'_, '_> {
    /// The driver only returns a code. The warning has the cause.
    fn refusal(&self, why: &str) -> CallError {
        self.caller.frontend.notify(Notification::Warning(format!("`{}` fails: {why}", self.call.name)));
        INVALID_VALUE.into()
    }

    fn rank(&self, word: u64) -> Result<usize> {
        match word as u32 as usize {
            rank @ 1..=TensorMap::MAX_RANK => Ok(rank),
            rank => Err(self.refusal(&format!("the rank is {rank}, and must be from 1 to {}", TensorMap::MAX_RANK))),
        }
    }

    fn numbers<const N: usize, T>(&self, address: u64, count: usize, parse: fn([u8; N]) -> T) -> Result<Vec<T>> {
        let bytes = if count == 0 { Vec::new() } else { self.caller.read(address, (N * count) as u64)? };
        Ok(bytes.as_chunks().0.iter().copied().map(parse).collect())
    }

    fn choice<T: Copy>(&self, what: &str, word: u64, choices: &[T]) -> Result<T> {
        let code = word as u32;
        choices
            .get(code as usize)
            .copied()
            .ok_or_else(|| self.refusal(&format!("this GPU has no {what} with the code {code}")))
    }

    /// `last` has the arguments from `elementStrides` on.
    fn tensor_map(
        &self,
        [element, address, dims, strides]: [u64; 4],
        rank: usize,
        copied: MapBox,
        last: &[u64],
    ) -> Result<TensorMap> {
        let is_blackwell = self.caller.frontend.gpu().capability() >= 100;
        let elements =
            Vec::from_iter(MapElement::ALL.into_iter().filter(|element| is_blackwell || element.bits() >= 8));
        let element = self.choice("type", element, &elements)?;
        let dims = self.numbers(dims, rank, u64::from_ne_bytes)?;
        let mut map =
            TensorMap::new(address, element, dims, self.numbers(strides, rank - 1, u64::from_ne_bytes)?, copied);
        map.element_strides = self.numbers(last[0], rank, u32::from_ne_bytes)?;
        map.interleave = self.choice("interleave", last[1], &Interleave::ALL)?;
        map.swizzle = match last[2] as u32 {
            4 if is_blackwell => SwizzleMode::Bytes128Atom32,
            5 if is_blackwell => return Err(self.refusal("the swizzle that flips 8 bytes is not simulated")),
            6 if is_blackwell => SwizzleMode::Bytes128Atom64,
            _ => self.choice("swizzle", last[2], &SwizzleMode::ALL)?,
        };
        map.l2_promotion = self.choice("L2 promotion", last[3], &[0, 64, 128, 256])?;
        map.fills_nan = self.choice("fill", last[4], &[false, true])?;
        Ok(map)
    }

    fn encode(&self, result: u64, map: TensorMap) -> Result {
        if !result.is_multiple_of(MAP_ALIGNMENT) {
            return Err(self.refusal(&format!("the map's own address is no multiple of {MAP_ALIGNMENT}")));
        }
        self.caller.write(result, &encode_tensor_map(&map).map_err(|why| self.refusal(&why))?)
    }
}
