//! NumPy's `.npy` files, in either order and either byte order.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::dtype::bits_of;
use super::{DType, Tensor, read_bytes, read_data};

/// The most bytes of a header, as in NumPy.
const MAX_HEADER_BYTES: usize = 10_000;

/// `npyz` trusts the header's length and its extents, and takes exponential time over nested brackets. So it gets only
/// what a plain array's header can be. It also says whether the type is e5m2, which `ml_dtypes` saves as `f1`.
fn read_header(mut reader: impl Read) -> Result<(NpyHeader, bool), String> {
    let magic = read_bytes(&mut reader, 8)?;
    let length = read_bytes(&mut reader, if magic[6] == 1 { 2 } else { 4 })?;
    let bytes = bits_of(&length) as usize;
    if bytes > MAX_HEADER_BYTES {
        return Err(format!("its header is longer than {MAX_HEADER_BYTES} bytes"));
    }
    let mut header = read_bytes(reader, bytes)?;
    let text = String::from_utf8_lossy(&header);
    if text.matches(['{', '(', '[']).count() > 3 || text.contains(['+', '-']) {
        return Err("its header is damaged, or has a dtype with fields, which is not supported".into());
    }
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut numbers = words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    let product = numbers.try_fold(1u64, |product, word| product.checked_mul(word.parse::<u64>().ok()?.max(1)));
    product.ok_or("its shape is damaged or too large")?;
    let narrow_float = header.windows(3).position(|word| word == b"f1'");
    if let Some(at) = narrow_float {
        header[at] = b'u';
    }
    let header = NpyHeader::from_reader(&[magic, length, header].concat()[..]);
    Ok((header.map_err(|error| format!("its header is damaged: {error}"))?, narrow_float.is_some()))
}

pub(super) fn read(mut reader: impl Read, max_bytes: u64) -> Result<Tensor, String> {
    let (header, is_e5m2) = read_header(&mut reader)?;
    let unsupported = || format!("its dtype {} is not supported", header.dtype().descr());
    let npyz::DType::Plain(plain) = header.dtype() else { return Err(unsupported()) };
    let fits = |dtype: &DType| match plain.type_char() {
        _ if is_e5m2 => *dtype == DType::E5m2,
        TypeChar::Float => matches!(dtype, DType::F16 | DType::F32 | DType::F64),
        TypeChar::Int => dtype.is_signed(),
        // `ml_dtypes` saves bf16 and fp8 as raw data.
        TypeChar::Uint | TypeChar::Bool | TypeChar::RawData => dtype.is_unsigned(),
        _ => false,
    };
    let dtype = DType::ALL
        .into_iter()
        .filter(fits)
        .find(|dtype| dtype.bytes() as u64 == plain.size_field())
        .ok_or_else(unsupported)?;
    let shape = header.shape().to_vec();
    let mut data = read_data(reader, dtype, &shape, max_bytes)?;
    if plain.endianness() == Endianness::Big {
        for element in data.chunks_mut(dtype.bytes()) {
            element.reverse();
        }
    }
    if header.order() == Order::Fortran {
        data = row_major(&data, &shape, dtype.bytes());
    }
    Ok(Tensor { dtype, shape, data })
}

fn row_major(column_major: &[u8], shape: &[u64], width: usize) -> Vec<u8> {
    // The last coordinate is the fastest in `index`, and the slowest in the file.
    let source = |index: u64| {
        shape.iter().rfold((index, 0), |(rest, at), extent| (rest / extent, at * extent + rest % extent)).1
    };
    let element = |index| &column_major[source(index) as usize * width..][..width];
    (0..(column_major.len() / width) as u64).flat_map(element).copied().collect()
}
