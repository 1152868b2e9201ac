//! A tensor map as launch files and Python describe it: see `docs/tasks/hopper.md`.

use lanescope_sim::{Interleave, MapBox, MapElement, SwizzleMode, TENSOR_MAP_BYTES, TensorMap, encode_tensor_map};
use serde::{Deserialize, Serialize};

use crate::tensor::DType;

const L2_PROMOTIONS: [(&str, u32); 4] = [("none", 0), ("64B", 64), ("128B", 128), ("256B", 256)];
const FILLS: [(&str, bool); 2] = [("zero", false), ("nan", true)];

/// The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`. Lists have the innermost axis first.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table with `buffer` and `box`")]
pub struct MapSpec {
    /// Without a buffer, the map's address is its `offset`. Libraries pass such maps for operands that are absent.
    pub buffer: Option<String>,
    #[serde(default)]
    offset: u64,
    dtype: Option<String>,
    dims: Option<Vec<u64>>,
    strides: Option<Vec<u64>>,
    #[serde(rename = "box")]
    extents: Option<Vec<u32>>,
    lower_corner: Option<Vec<i32>>,
    upper_corner: Option<Vec<i32>>,
    channels: Option<u32>,
    pixels: Option<u32>,
    element_strides: Option<Vec<u32>>,
    interleave: Option<String>,
    swizzle: Option<String>,
    l2_promotion: Option<String>,
    oob_fill: Option<String>,
}

/// The tensor that a map points into, which gives it the keys that it leaves out.
pub struct MappedTensor<'a> {
    pub address: u64,
    pub dtype: Option<DType>,
    /// The outermost axis is first.
    pub shape: Option<&'a [u64]>,
}

/// Looks a key's value up, whatever its case. The first choice is the default.
fn choose<T: Copy>(key: &str, given: &Option<String>, choices: &[(impl AsRef<str>, T)]) -> Result<T, String> {
    let Some(given) = given else { return Ok(choices[0].1) };
    let found = choices.iter().find(|(name, _)| name.as_ref().eq_ignore_ascii_case(given.trim()));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name.as_ref()).collect();
        format!("`{key}` is `{given}`, expected one of {}", names.join(", "))
    })
}

fn name_of<T: PartialEq>(value: T, choices: &[(&str, T)]) -> Option<String> {
    choices.iter().find(|(_, choice)| *choice == value).map(|(name, _)| name.to_string())
}

/// A type that maps lack is copied as an unsigned integer of its size.
fn element_of(dtype: DType) -> MapElement {
    let same = MapElement::ALL.into_iter().find(|element| element.name() == dtype.to_string());
    same.unwrap_or(if dtype.bytes() == 1 { MapElement::U8 } else { MapElement::U16 })
}

impl MapSpec {
    /// Describes a map whose address lies `offset` bytes into a buffer.
    pub fn of(map: &TensorMap, buffer: Option<String>, offset: u64) -> Self {
        let (extents, column) = match &map.copied {
            MapBox::Tiled(extents) => (Some(extents.clone()), None),
            MapBox::Im2col { lower, upper, channels, pixels } => (None, Some((lower, upper, *channels, *pixels))),
        };
        Self {
            buffer,
            offset,
            dtype: Some(map.element.name().into()),
            dims: Some(map.dims.clone()),
            strides: Some(map.strides.clone()),
            extents,
            lower_corner: column.map(|(lower, ..)| lower.clone()),
            upper_corner: column.map(|(_, upper, ..)| upper.clone()),
            channels: column.map(|(.., channels, _)| channels),
            pixels: column.map(|(.., pixels)| pixels),
            element_strides: Some(map.element_strides.clone()),
            interleave: Some(map.interleave.name().into()),
            swizzle: Some(map.swizzle.to_string()),
            l2_promotion: name_of(map.l2_promotion, &L2_PROMOTIONS),
            oob_fill: name_of(map.fills_nan, &FILLS),
        }
    }

    fn element(&self, tensor: &MappedTensor) -> Result<MapElement, String> {
        let Some(name) = &self.dtype else { return tensor.dtype.map(element_of).ok_or("it needs a `dtype`".into()) };
        match MapElement::ALL.into_iter().find(|element| element.name().eq_ignore_ascii_case(name.trim())) {
            Some(element) => Ok(element),
            None => name
                .parse()
                .map(element_of)
                .map_err(|why| format!("{why}, or tf32, f32_ftz, tf32_ftz, u4, u4_padded or u6_padded")),
        }
    }

    fn copied(&self) -> Result<MapBox, String> {
        match (self.extents.clone(), self.lower_corner.clone(), self.upper_corner.clone(), self.channels, self.pixels) {
            (Some(extents), None, None, None, None) => Ok(MapBox::Tiled(extents)),
            (None, Some(lower), Some(upper), Some(channels), Some(pixels)) => {
                Ok(MapBox::Im2col { lower, upper, channels, pixels })
            }
            _ => Err("it needs a `box`, or for im2col `lower_corner`, `upper_corner`, `channels` and `pixels`".into()),
        }
    }

    /// The map's bytes, or why the driver would refuse it.
    pub fn encode(&self, tensor: &MappedTensor) -> Result<[u8; TENSOR_MAP_BYTES], String> {
        let element = self.element(tensor)?;
        let has_same_elements = tensor.dtype.is_some_and(|dtype| dtype.bytes() == element.bytes() as usize);
        let in_elements = |(axis, &extent): (usize, &u64)| {
            if axis == 0 { extent * 8 / u64::from(element.bits().min(8)) } else { extent }
        };
        let own_dims = tensor
            .shape
            .filter(|_| has_same_elements)
            .map(|shape| shape.iter().rev().enumerate().map(in_elements).collect());
        let dims: Vec<u64> = self.dims.clone().or(own_dims).ok_or("it needs `dims`")?;
        let dense_strides = dims[..dims.len().saturating_sub(1)].iter().scan(element.bits().into(), |bits, &dim| {
            *bits = dim.saturating_mul(*bits);
            Some(*bits / 8)
        });
        let strides = self.strides.clone().unwrap_or_else(|| dense_strides.collect());
        let mut map = TensorMap::new(tensor.address.wrapping_add(self.offset), element, dims, strides, self.copied()?);
        if let Some(strides) = &self.element_strides {
            map.element_strides.clone_from(strides);
        }
        map.interleave = choose("interleave", &self.interleave, &Interleave::ALL.map(|mode| (mode.name(), mode)))?;
        let swizzles = SwizzleMode::ALL.into_iter().chain(SwizzleMode::WITH_LARGE_CHUNKS);
        map.swizzle = choose("swizzle", &self.swizzle, &Vec::from_iter(swizzles.map(|mode| (mode.to_string(), mode))))?;
        map.l2_promotion = choose("l2_promotion", &self.l2_promotion, &L2_PROMOTIONS)?;
        map.fills_nan = choose("oob_fill", &self.oob_fill, &FILLS)?;
        encode_tensor_map(&map)
    }
}
