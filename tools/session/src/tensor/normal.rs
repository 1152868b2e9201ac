//! Standard normal values from a seed.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Distribution, StandardNormal};

use super::DType;

/// Each span of this many bytes has a separate random stream, so the values do not depend on the number of threads.
const SPAN: usize = 1 << 18;
/// The values that are converted at once.
const BATCH: usize = 1 << 10;

/// Generates `bytes` bytes of values, and calls `write` with each piece and its offset.
pub(crate) fn fill_normal<E: Send>(
    dtype: DType,
    bytes: usize,
    seed: u64,
    threads: Option<NonZero<usize>>,
    write: impl Fn(usize, &[u8]) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let spans = bytes.div_ceil(SPAN);
    let next = AtomicUsize::new(0);
    let fill_span = |span: usize| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed.wrapping_add((span as u64) << 40));
        let mut piece = vec![0; if dtype == DType::E2m1x2 { BATCH / 2 } else { BATCH * dtype.bytes() }];
        let end = bytes.min((span + 1) * SPAN);
        (span * SPAN..end).step_by(piece.len()).try_for_each(|offset| {
            encode(dtype, draw(&mut random), &mut piece);
            write(offset, &piece[..piece.len().min(end - offset)])
        })
    };
    let take_span = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&span| span < spans);
    let work = || std::iter::from_fn(take_span).try_for_each(fill_span);
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let threads = threads.map_or(cores, NonZero::get).min(cores).min(spans);
    thread::scope(|scope| {
        // The work of a thread that cannot start falls to the others.
        let others: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        work()?;
        others.into_iter().try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn draw(random: &mut Xoshiro256PlusPlus) -> [f32; BATCH] {
    // A copy of the generator stays in registers.
    let mut local = random.clone();
    let mut values = [0.0; BATCH];
    for value in &mut values {
        *value = StandardNormal.sample(&mut local);
    }
    *random = local;
    values
}

/// Rounds moderate values to a type. Unsigned types take their magnitudes, and a ue8m0 two to their power.
fn encode(dtype: DType, values: [f32; BATCH], piece: &mut [u8]) {
    let halves = |values: [f32; BATCH]| {
        let mut halves = [f16::ZERO; BATCH];
        halves.convert_from_f32_slice(&values);
        halves.map(f16::to_bits)
    };
    let rounded = |x: f32| (x + 0.5f32.copysign(x)) as i32;
    let integer = |x: f32| i64::from(rounded(if dtype.is_signed() { x } else { x.abs() }));
    match dtype {
        DType::F64 => pack(piece, values, |x| f64::from(x).to_le_bytes()),
        DType::F32 => pack(piece, values, f32::to_le_bytes),
        DType::F16 => pack(piece, halves(values), u16::to_le_bytes),
        DType::Bf16 => pack(piece, values, |x| bf16::from_f32(x).to_le_bytes()),
        // The fp8 types are the leading bits of an f16, which for e4m3 is scaled to leave one bit of the exponent out.
        DType::E5m2 => pack(piece, halves(values), |half| [((half + 0x80) >> 8) as u8]),
        DType::E4m3 => {
            pack(
                piece,
                halves(values.map(|x| x / 256.0)),
                |half| [(half >> 8 & 0x80 | (half + 0x40) >> 7 & 0x7f) as u8],
            )
        }
        DType::E2m3 | DType::E3m2 | DType::Ue4m3 => pack(piece, values, |x| [dtype.nearest(x.into()) as u8]),
        DType::Ue8m0 => pack(piece, values, |x| [(127 + rounded(x)) as u8]),
        DType::E2m1x2 => {
            let midpoints = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0];
            let code = |x: f32| midpoints.iter().map(|&it| u8::from(x.abs() > it)).sum::<u8>() | u8::from(x < 0.0) << 3;
            for (byte, &[low, high]) in piece.iter_mut().zip(values.as_chunks().0) {
                *byte = code(low) | code(high) << 4;
            }
        }
        DType::I8 | DType::U8 => pack(piece, values, |x| [integer(x) as u8]),
        DType::I16 | DType::U16 => pack(piece, values, |x| (integer(x) as u16).to_le_bytes()),
        DType::I32 | DType::U32 => pack(piece, values, |x| (integer(x) as u32).to_le_bytes()),
        DType::I64 | DType::U64 => pack(piece, values, |x| integer(x).to_le_bytes()),
    }
}

fn pack<T, const N: usize>(piece: &mut [u8], values: [T; BATCH], bytes: impl Fn(T) -> [u8; N]) {
    for (element, value) in piece.as_chunks_mut().0.iter_mut().zip(values) {
        *element = bytes(value);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    fn filled(dtype: DType, elements: usize, threads: usize) -> Vec<u8> {
        let data = Mutex::new(vec![0; elements * dtype.bytes()]);
        let write = |offset: usize, piece: &[u8]| {
            data.lock().unwrap()[offset..][..piece.len()].copy_from_slice(piece);
            Ok::<_, ()>(())
        };
        fill_normal(dtype, elements * dtype.bytes(), 1, NonZero::new(threads), write).unwrap();
        data.into_inner().unwrap()
    }

    #[test]
    fn floats_have_mean_0_and_variance_1() {
        for dtype in DType::ALL.into_iter().filter(|dtype| {
            !dtype.is_signed() && dtype.value(&dtype.nearest(-1.0).to_le_bytes()[..dtype.bytes()]) == -1.0
        }) {
            let data = filled(dtype, 70_000, 1);
            let moment = |power| {
                data.chunks(dtype.bytes()).map(|element| dtype.value(element).powi(power)).sum::<f64>() / 70_000.0
            };
            assert!(moment(1).abs() < 0.02 && (moment(2) - 1.0).abs() < 0.03, "{dtype}: {} {}", moment(1), moment(2));
        }
    }

    #[test]
    fn spans_differ_and_threads_change_nothing() {
        let data = filled(DType::U8, 3 * SPAN + 5, 1);
        assert!(data[..SPAN] != data[SPAN..2 * SPAN] && data == filled(DType::U8, 3 * SPAN + 5, 3));
    }

    #[test]
    fn values_are_rounded() {
        let encoded = |dtype: DType, x| {
            let mut piece = vec![0; BATCH * dtype.bytes()];
            encode(dtype, [x; BATCH], &mut piece);
            dtype.value(&piece[..dtype.bytes()])
        };
        assert_eq!([1.06, 1.07, -3.0, 0.002].map(|x| encoded(DType::E4m3, x)), [1.0, 1.125, -3.0, 2f64.powi(-9)]);
        for x in [0.2, 0.3, -1.7, 2.6, 4.9, -9.0] {
            assert_eq!(encoded(DType::E2m1x2, x), DType::E2m1x2.nearest(x.into()) as f64);
        }
        assert_eq!([1.12, 1.13, -1.9].map(|x| encoded(DType::E5m2, x)), [1.0, 1.25, -2.0]);
        assert_eq!([DType::I8, DType::U16, DType::I32, DType::U64].map(|ty| encoded(ty, -1.6)), [-2.0, 2.0, -2.0, 2.0]);
    }
}
