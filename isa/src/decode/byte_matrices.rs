//! `ldmatrix` and `stmatrix` on elements of 8, 6 and 4 bits.
//!
//! In memory, sixteen narrower elements lie at the start of a row's 16 bytes. A load brings each lane the bytes that
//! hold its four elements, and shifts and masks then put each at the low end of a byte.

use std::sync::Arc;

use super::Decoder;
use super::matrix::MATRIX_COUNTS;
use super::routine::widening;
use crate::error::Result;
use crate::ir::{Input, Reg, Rows};
use crate::matrix::{ByteRoute, Route};
use crate::op::{Address, Op, Special};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::integer::{Integer, ProductPart};
use crate::types::Type::*;

const EACH_BYTE: u32 = 0x0101_0101;

impl Decoder<'_, '_> {
    /// Takes the format of elements that are widened to bytes, and gives their width.
    pub(super) fn packed_bits(&mut self) -> Result<u32> {
        self.require_choice(&[("b4x16_p64", 4), ("b6x16_p32", 6)])
    }

    fn byte_route(&mut self, route: ByteRoute, matrices: usize) -> Arc<Route> {
        let known = self.context.matrices.byte_routes.entry((route, matrices));
        known.or_insert_with(|| Arc::new(Route::of_bytes(route, matrices))).clone()
    }

    /// Emits a load into new registers.
    fn load_bytes(&mut self, route: ByteRoute, count: usize, (address, base): (Address, &[Input])) -> Rows<Reg> {
        let loaded: Rows<Reg> = (0..count).map(|_| self.function.body.new_register()).collect();
        let route = self.byte_route(route, count);
        self.emit(Op::LoadMatrix(address, route), &loaded, base);
        loaded
    }
}

pub(super) fn store(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("m16n8")?;
    decoder.require_flag("trans")?;
    decoder.ty(&[B8])?;
    let count = decoder.require_choice(MATRIX_COUNTS)?;
    let space = decoder.space();
    let address = decoder.address(space)?;
    decoder.push_inputs(count, B32)?;
    let route = decoder.byte_route(ByteRoute::TransposedStore, count);
    decoder.op(Op::StoreMatrix(address, route))
}

pub(super) fn load(decoder: &mut Decoder) -> Result<()> {
    let is_transposed = decoder.require_choice(&[("m16n16", true), ("m8n16", false)])?;
    let count = if is_transposed {
        decoder.require_flag("trans")?;
        decoder.require_choice(&[("x1", 2), ("x2", 4)])?
    } else {
        decoder.require_choice(MATRIX_COUNTS)?
    };
    let bits = if is_transposed && decoder.flag("b8") {
        8
    } else {
        decoder.require_flag("b8x16")?;
        decoder.packed_bits()?
    };
    let space = decoder.space();
    decoder.push_outputs(count, B32)?;
    let address = decoder.address(space)?;
    if bits == 8 {
        let route = decoder.byte_route(ByteRoute::TransposedLoad { bits, is_last_byte: false }, count);
        return decoder.op(Op::LoadMatrix(address, route));
    }
    let outputs = std::mem::take(&mut decoder.outputs);
    let base = std::mem::take(&mut decoder.inputs);
    if is_transposed {
        load_columns(decoder, bits, &outputs, (address, &base));
        return Ok(());
    }
    let loaded = decoder.load_bytes(ByteRoute::PackedLoad { bits }, count, (address, &base));
    for (&packed, &output) in loaded.iter().zip(&outputs) {
        let temporary = decoder.function.body.new_register();
        for (scalar, output, inputs) in widening(packed, bits, 0, [output, temporary]) {
            decoder.emit_scalar(scalar, &[output], &inputs);
        }
    }
    Ok(())
}

/// A lane's elements are one column of four rows, so all start at the same bit of their bytes. One of 6 bits may end in
/// the next byte.
fn load_columns(decoder: &mut Decoder, bits: u32, outputs: &[Reg], address: (Address, &[Input])) {
    let first = decoder.load_bytes(ByteRoute::TransposedLoad { bits, is_last_byte: false }, outputs.len(), address);
    let route = ByteRoute::TransposedLoad { bits, is_last_byte: true };
    let last = if bits == 6 { decoder.load_bytes(route, outputs.len(), address) } else { first.clone() };
    let lane = decoder.read_special::<1>(Special::Lane)[0].into();
    let times = Scalar::Integer(Integer::Mad(ProductPart::Low), U32);
    let mut word =
        |scalar, a: Input, b: Input| decoder.word(scalar, &[a, b, Input::ZERO][..2 + usize::from(scalar == times)]);
    let [and, left, right] = [Bits::And, Bits::ShiftLeft, Bits::ShiftRight].map(|it| Scalar::Bits(it, U32));
    let column = word(right, lane, Input::Immediate(2));
    let start = word(times, column, Input::Immediate(bits));
    let start = word(and, start, Input::Immediate(7));
    let rest = word(Scalar::Integer(Integer::Sub, U32), Input::Immediate(8), start);
    let in_first = word(right, Input::Immediate(0xff), start);
    let in_first = word(times, in_first, Input::Immediate(EACH_BYTE));
    for ((&output, first), last) in outputs.iter().zip(first).zip(last) {
        let low = decoder.word(right, &[first.into(), start]);
        let high = decoder.word(left, &[last.into(), rest]);
        // This table takes the bits of the first operand where the third has ones, and else those of the second.
        let both = decoder.word(Scalar::Bits(Bits::Lop3(0xe4), B32), &[low, high, in_first]);
        decoder.emit_scalar(and, &[output], &[both, Input::Immediate(((1 << bits) - 1) * EACH_BYTE)]);
    }
}
