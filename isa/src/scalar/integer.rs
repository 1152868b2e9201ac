//! Integer arithmetic, carry chains and dot products.

use super::kernel::LaneValue;
use super::{Compute, Scalar};
use crate::decode::Decoder;
use crate::error::Result;
use crate::ir::Input;
use crate::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Integer {
    Add,
    Sub,
    /// `a × b + c`; `mul` adds a zero.
    Mad(ProductPart),
    /// The `.s32` sum of `c` and a term, clamped.
    Saturating(Addend),
    Mad24 {
        high: bool,
    },
    /// `term + c + carry`, and the carry out of it.
    Carrying(Addend),
    Sad,
    Div,
    Rem,
    Abs,
    Neg,
    Min {
        relu: bool,
    },
    Max {
        relu: bool,
    },
    /// `dp4a` and `dp2a`: `c` plus the products of the parts of `a` with the bytes of `b` from `first_byte` on.
    Dot {
        parts: u32,
        first_byte: u32,
        b_signed: bool,
    },
}

/// Which part of a double-width product is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProductPart {
    Low,
    High,
    Wide,
}

/// What is added to `c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addend {
    Plus,
    Minus,
    Low,
    High,
    High24,
}

pub(crate) const INTEGERS: &[Type] = &[U16, U32, U64, S16, S32, S64];
const WITH_PACKED: &[Type] = &[U16, U32, U64, S16, S32, S64, U16x2, S16x2];
const CARRYING: &[Type] = &[U32, S32, U64, S64];

pub(crate) fn add_or_sub(decoder: &mut Decoder) -> Result<()> {
    let (op, term) =
        if decoder.opcode.starts_with("add") { (Integer::Add, Addend::Plus) } else { (Integer::Sub, Addend::Minus) };
    let carry_in = decoder.opcode.ends_with('c');
    let carry_out = decoder.flag("cc");
    let saturating = !carry_in && !carry_out && decoder.flag("sat");
    let ty = decoder.ty(match op {
        _ if carry_in || carry_out => CARRYING,
        _ if saturating => &[S32],
        Integer::Add => WITH_PACKED,
        _ => INTEGERS,
    })?;
    decoder.signature(ty, &[ty, ty])?;
    if carry_in || carry_out || saturating {
        // These operations take `(a, b, c)` and add a term of `a` and `b` to `c`. The term of an addition or a
        // subtraction ignores `b`.
        let (a, b) = decoder.inputs.split_at(ty.rows());
        decoder.inputs = [b, b, a].concat().into();
    }
    if carry_in || carry_out {
        return carrying(decoder, term, ty, carry_in, carry_out);
    }
    decoder.scalar(Scalar::Integer(if saturating { Integer::Saturating(term) } else { op }, ty))
}

/// Emits an instruction of a carry chain. The hardware subtracts by adding the complement, so after `sub.cc` the flag
/// is set if nothing was borrowed.
fn carrying(decoder: &mut Decoder, term: Addend, ty: Type, carry_in: bool, carry_out: bool) -> Result<()> {
    let flag = decoder.carry_flag();
    decoder.inputs.push(if carry_in { flag.into() } else { Input::Immediate((term == Addend::Minus).into()) });
    decoder.outputs.extend(carry_out.then_some(flag));
    decoder.scalar(Scalar::Integer(Integer::Carrying(term), ty))
}

/// `mul`, `mad`, `madc`, `mul24` and `mad24`.
pub(crate) fn multiply(decoder: &mut Decoder) -> Result<()> {
    let adds = decoder.opcode.starts_with("mad");
    let is_24_bit = decoder.opcode.ends_with("24");
    let carry_in = decoder.opcode == "madc";
    let carry_out = adds && !is_24_bit && decoder.flag("cc");
    let carries = carry_in || carry_out;
    let parts = [("lo", ProductPart::Low), ("hi", ProductPart::High), ("wide", ProductPart::Wide)];
    let part = decoder.require_choice(&parts[..if is_24_bit || carries { 2 } else { 3 }])?;
    let saturating = adds && !carries && part == ProductPart::High && decoder.flag("sat");
    let ty = decoder.ty(match part {
        _ if saturating => &[S32],
        _ if is_24_bit => &[U32, S32],
        _ if carries => CARRYING,
        ProductPart::Wide => &[U16, S16, U32, S32],
        _ => INTEGERS,
    })?;
    let result = match (part, ty.bits()) {
        (ProductPart::Wide, 16) => B32,
        (ProductPart::Wide, _) => B64,
        _ => ty,
    };
    decoder.signature(result, &[ty, ty, result][..2 + usize::from(adds)])?;
    if !adds {
        decoder.inputs.extend(std::iter::repeat_n(Input::ZERO, result.rows()));
    }
    let op = match part {
        ProductPart::Low if carries => return carrying(decoder, Addend::Low, ty, carry_in, carry_out),
        _ if carries => return carrying(decoder, Addend::High, ty, carry_in, carry_out),
        _ if saturating => Integer::Saturating(if is_24_bit { Addend::High24 } else { Addend::High }),
        _ if is_24_bit => Integer::Mad24 { high: part == ProductPart::High },
        _ => Integer::Mad(part),
    };
    decoder.scalar(Scalar::Integer(op, ty))
}

pub(crate) fn min_or_max(decoder: &mut Decoder) -> Result<()> {
    let relu = decoder.flag("relu");
    let ty = decoder.ty(if relu { &[S32, S16x2] } else { WITH_PACKED })?;
    let op = if decoder.opcode == "min" { Integer::Min { relu } } else { Integer::Max { relu } };
    decoder.signature(ty, &[ty, ty])?.scalar(Scalar::Integer(op, ty))
}

/// An instruction with no modifier but its type.
pub(crate) fn plain(decoder: &mut Decoder, op: Integer, inputs: usize) -> Result<()> {
    let ty = decoder.ty(if inputs == 1 { &[S16, S32, S64] } else { INTEGERS })?;
    decoder.signature(ty, &[ty; 3][..inputs])?.scalar(Scalar::Integer(op, ty))
}

pub(crate) fn dot(decoder: &mut Decoder) -> Result<()> {
    let (parts, first_byte) =
        if decoder.opcode == "dp4a" { (4, 0) } else { (2, decoder.require_choice(&[("lo", 0), ("hi", 2)])?) };
    let a = decoder.ty(&[U32, S32])?;
    let b = decoder.ty(&[U32, S32])?;
    decoder
        .signature(B32, &[B32; 3])?
        .scalar(Scalar::Integer(Integer::Dot { parts, first_byte, b_signed: b == S32 }, a))
}

/// An integer register type. Effects compute in `i128`, which the compiler narrows to what the result needs.
pub(super) trait Int: LaneValue + Ord + Default {
    const BITS: u32;
    /// The type of twice the width, where `.wide` exists.
    type Wide: Int;
    fn get(self) -> i128;
    fn wrap(value: i128) -> Self;

    /// The bits as an unsigned number.
    #[inline(always)]
    fn unsigned(self) -> i128 {
        self.get() & ((1 << Self::BITS) - 1)
    }
}

macro_rules! int {
    ($($ty:ty, $wide:ty;)*) => {$(
        impl Int for $ty {
            const BITS: u32 = <$ty>::BITS;
            type Wide = $wide;
            #[inline(always)]
            fn get(self) -> i128 {
                self.into()
            }
            #[inline(always)]
            fn wrap(value: i128) -> Self {
                value as Self
            }
        }
    )*};
}

int! { u16, u32; i16, i32; u32, u64; i32, i64; u64, u64; i64, i64; }

impl Integer {
    pub(super) fn compute(self, ty: Type) -> Compute {
        match (self, ty) {
            (Self::Saturating(term), _) => Compute::by_lane(move |(a, b, c): (i32, i32, i32)| {
                S32.saturate(c.get() + if term == Addend::Minus { -a.get() } else { term.of(a, b).get() }) as i32
            }),
            (Self::Mad24 { high }, _) => Compute::by_lane(move |(a, b, c): (u32, u32, u32)| {
                c.wrapping_add((product24(a, b, ty == S32) >> if high { 16 } else { 0 }) as u32)
            }),
            (Self::Dot { parts: 4, b_signed, .. }, _) => {
                Compute::new(move |(a, b, c): (u32, u32, i32)| dot_product::<4>(a, ty == S32, b, b_signed, c))
            }
            (Self::Dot { first_byte, b_signed, .. }, _) => Compute::new(move |(a, b, c): (u32, u32, i32)| {
                dot_product::<2>(a, ty == S32, b >> (8 * first_byte), b_signed, c)
            }),
            (_, U16x2 | S16x2) => Compute::by_lane(move |(a, b): (u32, u32)| {
                let half = |shift: u32| {
                    let [a, b] = [a, b].map(|x| ty.element().integer((x >> shift).into()));
                    let value = match self {
                        Self::Min { relu } => rectified(a.min(b), relu),
                        Self::Max { relu } => rectified(a.max(b), relu),
                        _ => a + b,
                    };
                    u32::from(value as u16) << shift
                };
                half(0) | half(16)
            }),
            // These make addresses. In halves they stay in lanes of 32 bits, which saves the host its shuffles.
            (Self::Add, U64 | S64) => Compute::new(|(a, b)| add_halves(a, b)),
            (Self::Mad(ProductPart::Wide), U32) => Compute::new(|(a, b, c): (u32, u32, _)| {
                add_halves((a.wrapping_mul(b), ((u64::from(a) * u64::from(b)) >> 32) as u32), c)
            }),
            (Self::Mad(ProductPart::Wide), S32) => Compute::new(|(a, b, c): (i32, i32, _)| {
                add_halves((a.wrapping_mul(b) as u32, ((i64::from(a) * i64::from(b)) >> 32) as u32), c)
            }),
            (_, U16) => self.typed::<u16>(),
            (_, S16) => self.typed::<i16>(),
            (_, U32) => self.typed::<u32>(),
            (_, S32) => self.typed::<i32>(),
            (_, U64) => self.typed::<u64>(),
            _ => self.typed::<i64>(),
        }
    }

    fn typed<T: Int>(self) -> Compute {
        let product = |a: T, b: T| a.get().wrapping_mul(b.get());
        match self {
            Self::Sub => Compute::new(|(a, b): (T, T)| T::wrap(a.get() - b.get())),
            Self::Mad(ProductPart::Low) => {
                Compute::new(move |(a, b, c): (T, T, T)| T::wrap(product(a, b).wrapping_add(c.get())))
            }
            Self::Mad(ProductPart::High) => {
                Compute::new(|(a, b, c): (T, T, T)| T::wrap(Addend::High.of(a, b).get() + c.get()))
            }
            Self::Mad(ProductPart::Wide) => {
                Compute::new(move |(a, b, c): (T, T, T::Wide)| T::Wide::wrap(product(a, b).wrapping_add(c.get())))
            }
            Self::Carrying(term) => Compute::by_lane(move |(a, b, c, carry): (T, T, T, bool)| {
                let sum = term.of(a, b).unsigned() + c.unsigned() + i128::from(carry);
                (T::wrap(sum), sum >> T::BITS != 0)
            }),
            Self::Sad => Compute::by_lane(|(a, b, c): (T, T, T)| T::wrap((a.get() - b.get()).abs() + c.get())),
            // Dividing by zero gives all ones on an H100, at every width.
            Self::Div => Compute::by_lane(|(a, b): (T, T)| T::wrap(a.get().checked_div(b.get()).unwrap_or(-1))),
            Self::Rem => Compute::by_lane(|(a, b): (T, T)| T::wrap(a.get().checked_rem(b.get()).unwrap_or(-1))),
            Self::Abs => Compute::new(|a: T| if a < T::default() { T::wrap(-a.get()) } else { a }),
            Self::Neg => Compute::new(|a: T| T::wrap(-a.get())),
            Self::Min { relu } => Compute::new(move |(a, b): (T, T)| rectified(a.min(b), relu)),
            Self::Max { relu } => Compute::new(move |(a, b): (T, T)| rectified(a.max(b), relu)),
            _ => Compute::new(|(a, b): (T, T)| T::wrap(a.get() + b.get())),
        }
    }
}

impl Addend {
    #[inline(always)]
    fn of<T: Int>(self, a: T, b: T) -> T {
        T::wrap(match self {
            Self::Plus => a.get(),
            Self::Minus => !a.get(),
            Self::Low => a.get().wrapping_mul(b.get()),
            Self::High => a.get().wrapping_mul(b.get()) >> T::BITS,
            Self::High24 => (product24(a.get() as u32, b.get() as u32, true) >> 16).into(),
        })
    }
}

/// The sum of two numbers of 64 bits, each as its low and its high half.
#[inline(always)]
fn add_halves(a: (u32, u32), b: (u32, u32)) -> (u32, u32) {
    let low = a.0.wrapping_add(b.0);
    (low, a.1.wrapping_add(b.1).wrapping_add((low < a.0).into()))
}

#[inline(always)]
fn rectified<T: Ord + Default>(value: T, relu: bool) -> T {
    if relu { value.max(T::default()) } else { value }
}

/// The `bits` bits of `word` from `start` up, as an integer.
#[inline(always)]
pub(super) fn field(word: u32, start: u32, bits: u32, signed: bool) -> i32 {
    let top = word << (32 - start - bits);
    if signed { top as i32 >> (32 - bits) } else { (top >> (32 - bits)) as i32 }
}

fn product24(a: u32, b: u32, signed: bool) -> i64 {
    i64::from(field(a, 0, 24, signed)) * i64::from(field(b, 0, 24, signed))
}

#[inline(always)]
fn dot_product<const PARTS: u32>(a: u32, a_signed: bool, b: u32, b_signed: bool, c: i32) -> i32 {
    let bits = 32 / PARTS;
    (0..PARTS).fold(c, |sum, i| sum.wrapping_add(field(a, bits * i, bits, a_signed) * field(b, 8 * i, 8, b_signed)))
}
