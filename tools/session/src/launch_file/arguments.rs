//! The values of a launch file that depend on addresses: its arguments, and the pointers and tensor maps in its bytes.

use std::collections::BTreeMap;

use lanescope_sim::{Argument, TENSOR_MAP_BYTES};
use serde::Deserialize;
use toml::Value;

use super::Buffer;
use crate::tensor::choices;
use crate::tensor_map::{MapSpec, MappedTensor};

/// Maps a byte offset to the name of what belongs there.
pub(super) type Places = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StructSpec {
    bytes: String,
    #[serde(default)]
    pointers: Places,
    #[serde(default)]
    tensor_maps: Places,
}

/// What the names in a launch file stand for.
pub(super) struct Names<'a> {
    addresses: BTreeMap<&'a str, u64>,
    maps: BTreeMap<&'a str, [u8; TENSOR_MAP_BYTES]>,
}

impl<'a> Names<'a> {
    /// `addresses` has those of the buffers, and of the variables.
    pub(super) fn new(
        addresses: BTreeMap<&'a str, u64>,
        buffers: &[Buffer],
        maps: &'a BTreeMap<String, MapSpec>,
    ) -> Result<Self, String> {
        let mut names = Self { addresses, maps: BTreeMap::new() };
        for (name, spec) in maps {
            let encode = || {
                if names.addresses.contains_key(&name[..]) {
                    return Err("a buffer has the same name".into());
                }
                let address = spec.buffer.as_ref().map_or(Ok(0), |buffer| names.address(buffer))?;
                let buffer = buffers.iter().find(|buffer| Some(&buffer.name) == spec.buffer.as_ref());
                let (dtype, shape) = buffer.map(|buffer| (buffer.dtype, &buffer.shape[..])).unzip();
                spec.encode(&MappedTensor { address, dtype, shape })
            };
            let map = encode().map_err(|why| format!("tensor map `{name}`: {why}"))?;
            names.maps.insert(name, map);
        }
        Ok(names)
    }

    fn address(&self, name: &str) -> Result<u64, String> {
        let missing =
            || format!("there is no buffer `{name}` in `[buffers]`{}", choices(self.addresses.keys().copied()));
        self.addresses.get(name).copied().ok_or_else(missing)
    }

    pub(super) fn argument(&self, value: &Value) -> Result<Argument, String> {
        Ok(match value {
            Value::String(name) => match self.maps.get(&name[..]) {
                Some(map) => Argument::Bytes(map.to_vec()),
                None => Argument::Address(self.address(name)?),
            },
            Value::Integer(n) => Argument::Integer((*n).into()),
            Value::Boolean(is_true) => Argument::Integer((*is_true).into()),
            Value::Float(x) => Argument::Float(*x),
            Value::Table(table) => {
                let spec: StructSpec = table.clone().try_into().map_err(|error| error.to_string())?;
                let mut bytes = from_hexadecimal(&spec.bytes).ok_or("`bytes` must be pairs of hexadecimal digits")?;
                self.fill_in(&mut bytes, &spec.pointers, &spec.tensor_maps)?;
                Argument::Bytes(bytes)
            }
            _ => return Err("expected the name of a buffer or a tensor map, a number, or a table with `bytes`".into()),
        })
    }

    /// Adds addresses to the 8 bytes at each of `pointers`, and puts the `maps` in their places.
    pub(super) fn fill_in(&self, bytes: &mut [u8], pointers: &Places, maps: &Places) -> Result<(), String> {
        for (offset, name) in pointers {
            let pointer = place(bytes, offset, "pointer")?;
            *pointer = u64::from_le_bytes(*pointer).wrapping_add(self.address(name)?).to_le_bytes();
        }
        for (offset, name) in maps {
            let missing = || format!("there is no `{name}` in `[tensor_maps]`{}", choices(self.maps.keys().copied()));
            *place(bytes, offset, "tensor map")? = *self.maps.get(&name[..]).ok_or_else(missing)?;
        }
        Ok(())
    }
}

fn place<'a, const N: usize>(bytes: &'a mut [u8], offset: &str, what: &str) -> Result<&'a mut [u8; N], String> {
    let length = bytes.len();
    let place = offset.parse().ok().and_then(|offset: usize| bytes.get_mut(offset..)?.first_chunk_mut());
    place.ok_or_else(|| format!("a {what} at offset `{offset}` does not fit the {length} bytes"))
}

fn from_hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u32> =
        text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    digits.len().is_multiple_of(2).then(|| digits.chunks(2).map(|pair| (16 * pair[0] + pair[1]) as u8).collect())
}
