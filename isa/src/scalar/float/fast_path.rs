//! The fast path: rounding to nearest on the host's vector unit. Lanes in which the host's result may differ from the
//! GPU's fall back to [`Float::exact`].

use std::ops;

use super::{Arithmetic, Clamp, Float};
use crate::float::Rounding;
use crate::float::narrow::{self, Half};
use crate::scalar::Compute;
use crate::types::Type::*;

impl Float {
    pub(super) fn fast_path(self) -> Option<Compute> {
        match self.ty {
            _ if self.rounding.unwrap_or_default() != Rounding::Nearest => None,
            F64 => self.on_host::<Double>(),
            F32 if self.ftz || self.clamp != Clamp::None => self.on_host::<Single<true>>(),
            F32 => self.on_host::<Single<false>>(),
            _ if self.ftz => None,
            F16 | F16x2 => self.on_host::<Halves<narrow::F16>>(),
            _ => self.on_host::<Halves<narrow::Bf16>>(),
        }
    }

    fn on_host<A: HostArithmetic>(self) -> Option<Compute> {
        use Arithmetic::*;
        Some(match self.op {
            Add => A::compute(self, |a, b, _| a + b),
            Sub => A::compute(self, |a, b, _| a - b),
            Mul => A::compute(self, |a, b, _| a * b),
            Fma { negate_product, negate_addend } => A::compute(self, move |a, b, c| {
                (if negate_product { -a } else { a }).fma(b, if negate_addend { -c } else { c })
            }),
            Div => A::compute(self, |a, b, _| a / b),
            Rcp => A::compute(self, |a, _, _| A::Host::from(1.0) / a),
            Sqrt => A::compute(self, |a, _, _| a.square_root()),
            Neg => A::compute(self, |a, _, _| -a),
            Abs => A::compute(self, |a, _, _| a.extreme(-a, true)),
            Extreme { max, nan: false, xor_sign: false } => A::compute(self, move |a, b, _| a.extreme(b, max)),
            _ => return None,
        })
    }
}

/// The host's own f32 or f64.
trait Host:
    Copy
    + From<f32>
    + ops::Add<Output = Self>
    + ops::Sub<Output = Self>
    + ops::Mul<Output = Self>
    + ops::Div<Output = Self>
    + ops::Neg<Output = Self>
{
    fn fma(self, b: Self, c: Self) -> Self;
    fn square_root(self) -> Self;
    fn extreme(self, other: Self, max: bool) -> Self;
}

macro_rules! host {
    ($($ty:ty),*) => {$(
        impl Host for $ty {
            #[inline(always)]
            fn fma(self, b: Self, c: Self) -> Self {
                self.mul_add(b, c)
            }
            #[inline(always)]
            fn square_root(self) -> Self {
                self.sqrt()
            }
            #[inline(always)]
            fn extreme(self, other: Self, max: bool) -> Self {
                if other.is_nan() | (!self.is_nan() & (self.total_cmp(&other).is_gt() == max)) { self } else { other }
            }
        }
    )*};
}

host!(f32, f64);

/// The conversion of a register type to the host's arithmetic and back.
trait HostArithmetic {
    type Host: Host;
    fn compute(
        op: Float,
        effect: impl Fn(Self::Host, Self::Host, Self::Host) -> Self::Host + Send + Sync + 'static,
    ) -> Compute;
}

struct Double;
struct Single<const HAS_MODIFIERS: bool>;
struct Halves<H>(H);

impl HostArithmetic for Double {
    type Host = f64;

    fn compute(op: Float, effect: impl Fn(f64, f64, f64) -> f64 + Send + Sync + 'static) -> Compute {
        Compute::checked(
            #[inline(always)]
            move |(a, b, c): (f64, f64, f64)| (effect(a, b, c).to_bits(), effect(a, b, c).is_nan()),
            Some(move |(a, b, c): (f64, f64, f64)| op.exact([a, b, c].map(f64::to_bits))),
        )
    }
}

/// The bits of an f32 result, with the GPU's canonical NaN.
#[inline(always)]
pub(crate) fn canonical(x: f32) -> u32 {
    if x.is_nan() { 0x7fff_ffff } else { x.to_bits() }
}

#[inline(always)]
pub(crate) fn flushed(x: f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { 0f32.copysign(x) } else { x }
}

impl<const HAS_MODIFIERS: bool> HostArithmetic for Single<HAS_MODIFIERS> {
    type Host = f32;

    fn compute(op: Float, effect: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Compute {
        Compute::checked(
            #[inline(always)]
            move |(a, b, c): (f32, f32, f32)| {
                let flush = |x| if HAS_MODIFIERS && op.ftz { flushed(x) } else { x };
                let result = flush(effect(flush(a), flush(b), flush(c)));
                let saturated = if result > 0.0 { result.min(1.0) } else { 0.0 };
                // The host may round up to the smallest normal number what the GPU flushes.
                (
                    canonical(if HAS_MODIFIERS && op.clamp == Clamp::Unit { saturated } else { result }),
                    result.abs() == f32::MIN_POSITIVE,
                )
            },
            HAS_MODIFIERS
                .then_some(move |(a, b, c): (f32, f32, f32)| op.exact([a, b, c].map(|x| x.to_bits().into())) as u32),
        )
    }
}

impl<H: Half> HostArithmetic for Halves<H> {
    type Host = f32;

    /// Computes in f32, which has more than twice the bits, so rounding a sum or a product twice does no harm. An `fma`
    /// whose f32 result is a tie needs the exact path.
    fn compute(op: Float, effect: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Compute {
        let fused = matches!(op.op, Arithmetic::Fma { .. });
        let clamped = op.clamp != Clamp::None;
        Compute::checked(
            #[inline(always)]
            move |(a, b, c): (u32, u32, u32)| {
                let low = effect(H::widen(a as u16), H::widen(b as u16), H::widen(c as u16));
                let high = effect(H::widen((a >> 16) as u16), H::widen((b >> 16) as u16), H::widen((c >> 16) as u16));
                let bits = u32::from(H::narrow(low)) | u32::from(H::narrow(high)) << 16;
                (bits, clamped | (fused & (H::may_tie(low) | H::may_tie(high))))
            },
            Some(move |(a, b, c): (u32, u32, u32)| op.exact([a, b, c].map(u64::from)) as u32),
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::scalar::float::FLOATS;

    #[test]
    fn the_fast_path_equals_the_definition() {
        use Arithmetic::*;
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let negated = Fma { negate_product: true, negate_addend: true };
        let [min, max] = [false, true].map(|max| Extreme { max, nan: false, xor_sign: false });
        for &ty in FLOATS {
            let format = ty.format().unwrap();
            // Few set bits make ties, and these exponents make results that are nearly subnormal, or not finite.
            let mut element = || {
                let near = [0, format.smallest_normal(), format.one() >> 1, format.one(), format.infinity()];
                let offset = (random.random_range(-9..9i64) << random.random_range(0..format.fraction_bits)) as u64;
                near[random.random_range(0..5)].wrapping_add(offset) & format.nan()
                    | random.random::<u64>() & format.sign()
            };
            for (op, ftz) in
                [Add, Sub, Mul, Float::FMA, negated, Neg, Abs, min, max].map(|op| [(op, false), (op, true)]).concat()
            {
                let float = Float { ftz: ftz && ty == F32, ..Float::nearest(op, ty) };
                let fast_path = float.fast_path().unwrap();
                for _ in 0..3000 {
                    let operands =
                        [(); 3].map(|()| if ty.is_packed() { element() << 16 | element() } else { element() });
                    let rows: Vec<u32> =
                        operands.iter().flat_map(|&x| [x as u32, (x >> 32) as u32][..ty.rows()].to_vec()).collect();
                    let result = fast_path.evaluate(&rows, 2);
                    let result = ty.integer(u64::from(result[0]) | u64::from(result[1]) << 32) as u64;
                    assert_eq!(result, float.exact(operands), "{float:?} of {operands:x?}");
                }
            }
        }
    }
}
