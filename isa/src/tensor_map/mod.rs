//! The 128 bytes of a tensor map. CUDA keeps them opaque, and the encoding here is our own.
//!
//! Each field has bytes of its own, so `tensormap.replace` is a plain store. Extents are stored less one, so that it
//! can build a map from zeros. Bytes 8 to 15 are unused, since CUTLASS and Triton patch a bit there for some drivers.

mod hardware;

use lanescope_layout::atom::{Interleave, MapBox, MapElement, SwizzleMode, TensorMap};

pub use self::hardware::{HardwareMap, decode_hardware_tensor_map};

/// The size of an encoded tensor map.
pub const TENSOR_MAP_BYTES: usize = 128;

/// A field of the encoding: a number, or one for each axis.
#[derive(Clone, Copy)]
pub(crate) struct MapField {
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
    pub(crate) count: usize,
    /// What is subtracted from a number before it is stored.
    pub(crate) bias: u64,
}

const fn field(offset: usize, bytes: usize, count: usize, bias: u64) -> MapField {
    MapField { offset, bytes, count, bias }
}

pub(crate) const ADDRESS: MapField = field(0, 8, 1, 0);
/// There is room for a fifth stride, which some kernels write although no map has it.
pub(crate) const STRIDES: MapField = field(16, 8, 5, 0);
pub(crate) const DIMS: MapField = field(56, 4, 5, 1);
/// An im2col map has its channels and its pixels here.
pub(crate) const BOX: MapField = field(76, 2, 5, 1);
pub(crate) const ELEMENT_STRIDES: MapField = field(86, 1, 5, 1);
/// `tensormap.replace` takes the rank less one, too.
pub(crate) const LAST_AXIS: MapField = field(91, 1, 1, 0);
pub(crate) const ELEMENT: MapField = field(92, 1, 1, 0);
pub(crate) const INTERLEAVE: MapField = field(93, 1, 1, 0);
pub(crate) const SWIZZLE: MapField = field(94, 1, 1, 0);
pub(crate) const FILL: MapField = field(95, 1, 1, 0);
const LOWER_CORNER: MapField = field(96, 2, 3, 0);
const UPPER_CORNER: MapField = field(102, 2, 3, 0);
const L2_PROMOTION: MapField = field(108, 2, 1, 0);
const IS_IM2COL: MapField = field(110, 1, 1, 0);
/// The chunks of the 128-byte swizzle: 16 bytes, 32, 32 with a flip of their halves, or 64.
pub(crate) const ATOMICITY: MapField = field(111, 1, 1, 0);
/// A map that the host has made ends with this mark, by which it is found among arguments.
const MARK: &[u8; 8] = b"tensrmap";

/// The types as `tensormap.replace` numbers them, which is not as the driver does.
const ELEMENTS: [MapElement; 16] = {
    use MapElement::*;
    [U8, U16, U32, I32, U64, I64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz, U4, U4Padded, U6Padded]
};

type Encoded = [u8; TENSOR_MAP_BYTES];

impl MapField {
    fn write(self, encoded: &mut Encoded, numbers: impl IntoIterator<Item = u64>) {
        for (bytes, number) in encoded[self.offset..].chunks_mut(self.bytes).take(self.count).zip(numbers) {
            bytes.copy_from_slice(&number.wrapping_sub(self.bias).to_le_bytes()[..self.bytes]);
        }
    }

    fn read(self, encoded: &Encoded, count: usize) -> impl Iterator<Item = u64> {
        let number =
            move |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)) + self.bias;
        encoded[self.offset..].chunks(self.bytes).take(count.min(self.count)).map(number)
    }

    fn number(self, encoded: &Encoded) -> u64 {
        self.read(encoded, 1).sum()
    }

    fn choice<T: Copy>(self, encoded: &Encoded, name: &str, choices: &[T]) -> Result<T, String> {
        let number = self.number(encoded);
        choices.get(number as usize).copied().ok_or_else(|| format!("its {name} has the unknown code {number}"))
    }
}

/// Encodes a map, or says why the driver would refuse it.
pub fn encode_tensor_map(map: &TensorMap) -> Result<Encoded, String> {
    map.check().map_err(|error| error.to_string())?;
    let mut encoded = [0; TENSOR_MAP_BYTES];
    let to = &mut encoded;
    ADDRESS.write(to, [map.address]);
    STRIDES.write(to, map.strides.iter().copied());
    DIMS.write(to, map.dims.iter().copied());
    ELEMENT_STRIDES.write(to, map.element_strides.iter().map(|&stride| stride.into()));
    LAST_AXIS.write(to, [map.dims.len() as u64 - 1]);
    ELEMENT.write(to, ELEMENTS.iter().position(|&element| element == map.element).map(|code| code as u64));
    INTERLEAVE.write(to, [map.interleave as u64]);
    SWIZZLE.write(to, [(map.swizzle.row_bytes() / 16).ilog2().into()]);
    ATOMICITY.write(to, [(map.swizzle.chunk_bytes() / 16 - 1).into()]);
    FILL.write(to, [map.fills_nan.into()]);
    L2_PROMOTION.write(to, [map.l2_promotion.into()]);
    match &map.copied {
        MapBox::Tiled(extents) => BOX.write(to, extents.iter().map(|&extent| extent.into())),
        MapBox::Im2col { lower, upper, channels, pixels } => {
            IS_IM2COL.write(to, [1]);
            BOX.write(to, [*channels, *pixels].map(u64::from));
            LOWER_CORNER.write(to, lower.iter().map(|&corner| corner as u64));
            UPPER_CORNER.write(to, upper.iter().map(|&corner| corner as u64));
        }
    }
    encoded[TENSOR_MAP_BYTES - MARK.len()..].copy_from_slice(MARK);
    Ok(encoded)
}

/// Decodes a map, or says why it is not valid.
pub fn decode_tensor_map(encoded: &Encoded) -> Result<TensorMap, String> {
    if encoded.iter().all(|&byte| byte == 0) {
        return Err("all its bytes are zero".into());
    }
    if matches!(decode_hardware_tensor_map(encoded), HardwareMap::Tiled(_)) {
        return Err("it has the hardware's own encoding, which is read only as a kernel's argument under `exec`".into());
    }
    let rank = LAST_AXIS.choice(encoded, "rank", &[1, 2, 3, 4, 5])?;
    let extents = |count| BOX.read(encoded, count).map(|extent| extent as u32).collect::<Vec<_>>();
    let corner = |field: MapField| field.read(encoded, rank.max(2) - 2).map(|at| (at as i16).into()).collect();
    let copied = if IS_IM2COL.choice(encoded, "mode", &[false, true])? {
        let column = extents(2);
        MapBox::Im2col {
            lower: corner(LOWER_CORNER),
            upper: corner(UPPER_CORNER),
            channels: column[0],
            pixels: column[1],
        }
    } else {
        MapBox::Tiled(extents(rank))
    };
    let element = ELEMENT.choice(encoded, "element type", &ELEMENTS)?;
    let dims = DIMS.read(encoded, rank).collect();
    let mut map =
        TensorMap::new(ADDRESS.number(encoded), element, dims, STRIDES.read(encoded, rank - 1).collect(), copied);
    map.element_strides = ELEMENT_STRIDES.read(encoded, rank).map(|stride| stride as u32).collect();
    map.interleave = INTERLEAVE.choice(encoded, "interleave", &Interleave::ALL)?;
    map.swizzle = SWIZZLE.choice(encoded, "swizzle", &SwizzleMode::ALL)?;
    if map.swizzle == SwizzleMode::Bytes128 {
        let [of_32, of_64] = SwizzleMode::WITH_LARGE_CHUNKS.map(Some);
        let mode = ATOMICITY.choice(encoded, "atomicity", &[Some(map.swizzle), of_32, None, of_64])?;
        map.swizzle = mode.ok_or("its swizzle flips 8 bytes, which is not simulated")?;
    }
    map.fills_nan = FILL.choice(encoded, "fill", &[false, true])?;
    map.l2_promotion = L2_PROMOTION.number(encoded) as u32;
    map.check().map(|()| map).map_err(|error| error.to_string())
}

/// The maps that the host has encoded among these bytes, each with its offset.
pub fn find_tensor_maps(bytes: &[u8]) -> impl Iterator<Item = (usize, TensorMap)> {
    let candidates = (0..bytes.len()).step_by(16).filter_map(|offset| Some((offset, bytes[offset..].first_chunk()?)));
    let marked = candidates.filter(|(_, encoded): &(usize, &Encoded)| encoded.ends_with(MARK));
    marked.filter_map(|(offset, encoded)| Some((offset, decode_tensor_map(encoded).ok()?)))
}
