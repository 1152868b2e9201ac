//! The readers of tensor maps and of `.npy`, `.npz` and `.safetensors` files. A tensor that they accept must survive being
//! written and read again.
#![no_main]

use std::io::Cursor;

use lanescope_session::launch_file::Buffer;
use lanescope_session::tensor::{Tensor, reader_of, write_safetensors};

const MAX_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(map) = bytes.first_chunk() {
        _ = lanescope_isa::decode_tensor_map(map);
        _ = lanescope_isa::decode_hardware_tensor_map(map);
    }
    let Ok(Some(Tensor { dtype, shape, data })) = Tensor::parse(Cursor::new(bytes), "x", MAX_BYTES) else { return };
    let (buffers, contents, mut file) = ([Buffer::on_host("x", dtype, shape.clone())], [data], Vec::new());
    write_safetensors(&mut file, &buffers, [].into(), reader_of(&buffers, &contents)).unwrap();
    let again = Tensor::parse(Cursor::new(file), "x", MAX_BYTES).unwrap().unwrap();
    assert!((again.dtype, &again.shape, &again.data) == (dtype, &shape, &contents[0]));
});
