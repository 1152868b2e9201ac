//! The hardware's encoding of a tiled tensor map, which CuTe DSL writes without the driver's help.
//!
//! It is not published. These fields are those of 400 random maps that driver 580.178.04 encoded on an H200, and the
//! code of packed 4-bit elements is that which CuTe DSL 4.9 gives them. All lie in the first 64 bytes.

use lanescope_layout::atom::{Interleave, MapBox, MapElement, SwizzleMode, TensorMap};

use super::Encoded;

/// The bit that CUTLASS and Triton patch.
const PATCHED: u64 = 1 << 21;
/// The bit among the modes that CuTe DSL sets, and the driver does not.
const OF_DSL: u64 = 1 << 1;
/// The bits among the modes that are understood.
const KNOWN_MODES: u64 = 0x7_fff0 | OF_DSL | PATCHED;

/// What some bytes are in the hardware's encoding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HardwareMap {
    /// A valid map.
    Tiled(TensorMap),
    /// Perhaps a map of CuTe DSL's for the tensor at this address, with a mode or a type whose code is not known.
    Unknown(u64),
    /// No map.
    Other,
}

/// Reads a map that a real driver or CuTe DSL has encoded.
pub fn decode_hardware_tensor_map(encoded: &Encoded) -> HardwareMap {
    use MapElement::*;
    let field = |first: usize, bits: usize| {
        (first..first + bits).rfold(0, |number, bit| number << 1 | u64::from(encoded[bit / 8] >> (bit % 8) & 1))
    };
    let address = field(0, 64);
    let modes = field(64, 32);
    let rank = field(68, 3) as usize + 1;
    // Our own encoding leaves these bits clear.
    if modes & !PATCHED == 0 || rank > TensorMap::MAX_RANK {
        return HardwareMap::Other;
    }
    let elements = [U8, U16, U32, I32, U64, I64, F16, F32, F32Ftz, F64, Bf16, U4];
    let element = match (elements.get(field(71, 4) as usize), field(80, 1) == 1) {
        (Some(F32), true) => Some(Tf32),
        (Some(F32Ftz), true) => Some(Tf32Ftz),
        (element, is_tf32) => element.copied().filter(|_| !is_tf32),
    };
    let interleave = Interleave::ALL.get(field(75, 2) as usize);
    let (Some(element), Some(&interleave), 0) = (element, interleave, modes & !KNOWN_MODES) else {
        return if modes & OF_DSL != 0 && modes < 2 * PATCHED {
            HardwareMap::Unknown(address)
        } else {
            HardwareMap::Other
        };
    };
    let dims = (0..rank).map(|axis| field(256 + 32 * axis, 32) + 1).collect();
    let strides = (0..rank - 1).map(|axis| (field(96 + 32 * axis, 32) | field(224 + 4 * axis, 4) << 32) * 16).collect();
    let extents = (0..rank).map(|axis| field(440 + 8 * axis, 8) as u32 + 1).collect();
    let mut map = TensorMap::new(address, element, dims, strides, MapBox::Tiled(extents));
    map.element_strides = (0..rank).map(|axis| field(416 + 3 * axis, 3) as u32 + 1).collect();
    map.interleave = interleave;
    map.swizzle = SwizzleMode::ALL[field(77, 2) as usize];
    map.fills_nan = field(79, 1) == 1;
    map.l2_promotion = [0, 64, 128, 256][field(81, 2) as usize];
    if map.check().is_ok() { HardwareMap::Tiled(map) } else { HardwareMap::Other }
}
