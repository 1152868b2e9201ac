//! What the matrix products and `ex2` need of an instruction set.

use std::ops::{Add, BitAnd, BitOr, BitXor, Shl, Shr, Sub};

use crate::lanes::{LANES, Row};

/// Proof that this CPU has an instruction set. Only such a proof makes vectors, so their operations are safe.
pub(crate) trait Simd: Copy {
    type Vector: Vector;

    /// The words of a vector: one quad of lanes, or several.
    const WIDTH: usize;
    /// The vectors of a row.
    const PARTS: usize = LANES / Self::WIDTH;

    /// Runs `work`, compiled for this instruction set as far as it is inlined.
    fn enable<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: i32) -> Self::Vector;

    fn load(self, row: &Row, part: usize) -> Self::Vector;

    /// One of a row's eight quads, in every quad.
    fn quad(self, row: &Row, index: usize) -> Self::Vector;

    /// Sorts a register of B, in which quad n has the four words of column n. In the result, quad `2 * word + parity`
    /// has that word of the columns of that parity, which is the order of the columns in a register of C.
    fn by_columns(self, row: &Row) -> Row;

    /// The words of a row that the low five bits of the indices name.
    fn look_up(self, row: &Row, indices: Self::Vector) -> Self::Vector;

    #[inline(always)]
    fn float(self, value: f32) -> Self::Vector {
        self.splat(value.to_bits() as i32)
    }

    /// The same value in both halves of each word.
    #[inline(always)]
    fn halves(self, value: i32) -> Self::Vector {
        self.splat(value << 16 | value & 0xffff)
    }
}

/// Words, which each operation takes as integers, as pairs of 16-bit halves, or as f32. The operators wrap, and `>>`
/// shifts zeros in.
pub(crate) trait Vector:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    fn store(self, row: &mut Row, part: usize);

    /// For each word of a quad, the vector that has it in all of its quad.
    fn spread(self) -> [Self; 4];

    fn any_negative(self) -> bool;
    fn any_nonzero(self) -> bool;

    fn without(self, bits: Self) -> Self;
    fn signed_shr(self, count: u32) -> Self;
    fn abs(self) -> Self;
    fn max(self, other: Self) -> Self;

    fn max_halves(self, other: Self) -> Self;
    fn shr_halves(self, count: u32) -> Self;
    /// All ones in each half whose sign bit is set.
    fn sign_mask_of_halves(self) -> Self;

    /// The bytes count as unsigned.
    fn max_bytes(self, other: Self) -> Self;
    fn sub_halves(self, other: Self) -> Self;
    /// The sum of the products of the low halves and of the high halves, which are signed.
    fn dot_halves(self, other: Self) -> Self;

    /// The product of floats.
    fn times(self, other: Self) -> Self;
    /// The sum of floats.
    fn plus(self, other: Self) -> Self;
    fn fused_multiply_add(self, factor: Self, addend: Self) -> Self;
    /// From f32 to an integer, toward zero. What a value out of range gives depends on the CPU.
    fn truncated(self) -> Self;
    /// From an integer to the nearest f32.
    fn to_float(self) -> Self;
    /// From the low and the high f16 to f32.
    fn widened(self) -> [Self; 2];
    /// The nearest f16 in the low halves, and that of `high` in the high halves.
    fn narrowed(self, high: Self) -> Self;

    /// From an integer to f32, toward zero.
    #[inline(always)]
    fn to_float_toward_zero(self) -> Self {
        // With the bit after the leading 24 cleared, the conversion rounds down.
        let magnitude = self.abs();
        magnitude.without(magnitude >> 24).to_float() | self >> 31 << 31
    }

    /// All ones where the sign bit is set.
    #[inline(always)]
    fn sign_mask(self) -> Self {
        self.signed_shr(31)
    }

    /// The bits of `chosen` where this mask has ones, and else those of `other`.
    #[inline(always)]
    fn select(self, chosen: Self, other: Self) -> Self {
        self & chosen | other.without(self)
    }
}

/// Methods of a vector type that are one intrinsic each, on the types that it wants.
#[allow(unused_macros, reason = "a CPU may have none of the instruction sets")]
macro_rules! intrinsics {
    ($($method:ident($($operand:ident),*) = $intrinsic:path;)+) => {$(
        #[inline(always)]
        #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
        fn $method(self $(, $operand: Self)*) -> Self {
            use std::mem::transmute;
            // SAFETY: a vector exists only if the CPU has its instruction set, and any bits are valid in each vector
            // type.
            unsafe { Self(transmute($intrinsic(transmute(self.0) $(, transmute($operand.0))*))) }
        }
    )+};
}

/// The operators of a vector type. It has `shifted_left` and `shifted_right` for the shifts.
#[allow(unused_macros, reason = "a CPU may have none of the instruction sets")]
macro_rules! operators {
    ($vector:ty: $($operator:ident::$method:ident = $intrinsic:path;)+) => {
        $(impl std::ops::$operator for $vector {
            type Output = Self;
            intrinsics!($method(other) = $intrinsic;);
        })+

        impl std::ops::Shl<u32> for $vector {
            type Output = Self;
            #[inline(always)]
            fn shl(self, count: u32) -> Self {
                self.shifted_left(count)
            }
        }

        impl std::ops::Shr<u32> for $vector {
            type Output = Self;
            #[inline(always)]
            fn shr(self, count: u32) -> Self {
                self.shifted_right(count)
            }
        }
    };
}
