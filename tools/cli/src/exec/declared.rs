//! The value of `--tensor`, as in `1=A:f16[256,128]`.

use std::str::FromStr;

use lanescope_session::launch_file::Buffer;
use lanescope_session::tensor::{DType, byte_count};

#[derive(Clone)]
pub(super) struct DeclaredTensor {
    pub(super) number: u64,
    pub(super) name: String,
    dtype: DType,
    shape: Vec<u64>,
}

impl FromStr for DeclaredTensor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = || {
            let (number, rest) = text.split_once('=')?;
            let (name, rest) = rest.split_once(':')?;
            let (dtype, shape) = rest.trim_end().strip_suffix(']')?.split_once('[')?;
            let shape = shape.split(',').map(|extent| extent.trim().parse().ok()).collect::<Option<Vec<u64>>>()?;
            let is_name = !name.trim().is_empty() && name.trim().chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            is_name.then_some((
                number.trim().parse().ok().filter(|&number| number > 0)?,
                name.trim(),
                dtype.trim(),
                shape,
            ))
        };
        let (number, name, dtype, shape) = parts().ok_or("expected something like 1=A:f16[256,128]")?;
        let dtype = dtype.parse()?;
        byte_count(dtype, &shape).map(|_| Self { number, name: name.into(), dtype, shape })
    }
}

impl DeclaredTensor {
    /// The declared tensor as a buffer, in an allocation of `bytes` bytes.
    pub(super) fn buffer(&self, address: u64, bytes: u64) -> Result<Buffer, String> {
        let Self { number, name, .. } = self;
        let buffer = Buffer::on_host(&self.name, self.dtype, self.shape.clone());
        if buffer.bytes as u64 > bytes {
            return Err(format!(
                "`--tensor` gives `{name}` {} bytes, but allocation {number} has {bytes}",
                buffer.bytes
            ));
        }
        Ok(Buffer { address, ..buffer })
    }
}
