//! NumPy's `.npy` files, in either order and either byte order.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::{DType, Tensor, byte_count, read_bytes};

pub(super) fn read(mut reader: impl Read) -> Result<Tensor, String> {
    let header = NpyHeader::from_reader(&mut reader).map_err(|error| format!("its header is damaged: {error}"))?;
    let unsupported = || format!("its dtype {} is not supported", header.dtype().descr());
    let npyz::DType::Plain(plain) = header.dtype() else { return Err(unsupported()) };
    let fits = |dtype: &DType| match plain.type_char() {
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
    let mut data = read_bytes(reader, byte_count(dtype, &shape)?)?;
    if plain.endianness() == Endianness::Big {
        data.chunks_mut(dtype.bytes()).for_each(<[u8]>::reverse);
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
