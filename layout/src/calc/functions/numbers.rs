//! What constant expressions compute with.

use super::{Arguments, Engine, Function, Kind, function, wrap};
use crate::calc::element::Element;
use crate::error::{Result, ceil_div, checked_product, checked_sum, gcd, refuse};
use crate::{IntTuple, Layout, Tensor};

#[rustfmt::skip]
pub(super) const NUMBERS: &[Function] = &[
    function("min const_min", "n…", "the least", |args| fold(args, |a, b| Ok(a.min(b)))),
    function("max const_max", "n…", "the greatest", |args| fold(args, |a, b| Ok(a.max(b)))),
    function("gcd", "n…", "the greatest common divisor", |args| fold(args, |a, b| Ok(gcd(a, b)))),
    function("lcm", "n…", "the least common multiple",
        |args| fold(args, |a, b| checked_product(a / gcd(a, b).max(1), b))),
    function("ceil_div", "a, b", "a / b rounded up, mode by mode",
        |args| wrap(divide(&args.ints(0)?, &args.ints(1)?, false))),
    function("shape_div", "a, b", "the same, where one must divide the other",
        |args| wrap(divide(&args.ints(0)?, &args.ints(1)?, true))),
    function("log2 log_2", "n", "the logarithm of a power of two", |args| match args.int(0)? {
        n @ 1.. if n.count_ones() == 1 => wrap(Ok(i64::from(n.ilog2()))),
        n => refuse!(Invalid, "{n} is no power of two"),
    }),
    function("round_up", "a, b", "a rounded up to a multiple of b",
        |args| wrap(checked_product(quotient(args.int(0)?, args.int(1)?)?, args.int(1)?))),
    function("sizeof", "type", "the bytes of a type, or of a tensor of registers", |args| match args.values[0].view() {
        Some(Tensor { storage: Engine::Typed(bits), layout, .. }) =>
            wrap(Ok(ceil_div(checked_product(layout.inner().cosize()?, (*bits).into())?.max(1), 8))),
        _ => wrap(Ok(i64::from(args.bits(0)?.div_ceil(8)))),
    }),
    function("sizeof_bits sizeof_bits_v width", "type", "its bits", |args| wrap(Ok(i64::from(args.bits(0)?)))),
    function("uint_bit_t", "bits", "the unsigned type of that width", |args| unsigned(args, 1)),
    function("uint_byte_t", "bytes", "the same in bytes", |args| unsigned(args, 8)),
    function("AlignedArray", "type, n", "the type of a vector",
        |args| unsigned_of(checked_product(args.bits(0)?.into(), args.int(1)?)?)),
    function("is_same is_same_v", "a, b", "whether two types are the same",
        |args| wrap(Ok(args.values[0].is_same(&args.values[1])))),
    function("integral_constant", "type, value", "the value", |args| Ok(args.values[1].clone())),
    function("conditional_t conditional conditional_return", "condition, a, b",
        "a if the condition holds, and otherwise b",
        |args| Ok(args.values[if args.flag(0)? { 1 } else { 2 }].clone())),
];

fn fold(args: &Arguments, combine: fn(i64, i64) -> Result<i64>) -> Result<Kind> {
    wrap((1..args.values.len()).try_fold(args.int(0)?, |so_far, i| combine(so_far, args.int(i)?)))
}

fn quotient(a: i64, b: i64) -> Result<i64> {
    if b < 1 {
        refuse!(Invalid, "the divisor {b} is not positive");
    }
    Ok(checked_sum(a, b - 1)? / b)
}

/// An integer divides the modes of a tuple from the left, each taking what the ones before leave of it.
fn divide(a: &IntTuple, b: &IntTuple, must_divide: bool) -> Result<IntTuple> {
    let size = |shape: &IntTuple| Layout::column_major(shape).map(|layout| layout.size());
    match (a, b) {
        (&IntTuple::Int(a), &IntTuple::Int(b)) if must_divide && a > 0 && b > 0 && a % b != 0 && b % a != 0 => {
            refuse!(Indivisible, "neither of {a} and {b} divides the other")
        }
        (&IntTuple::Int(a), &IntTuple::Int(b)) => quotient(a, b).map(IntTuple::Int),
        (IntTuple::Int(_), _) => divide(a, &size(b)?.into(), must_divide),
        (IntTuple::Tuple(modes), &IntTuple::Int(mut rest)) => {
            let mode = |mode: &IntTuple| {
                let divided = divide(mode, &rest.into(), must_divide);
                rest = quotient(rest, size(mode)?)?;
                divided
            };
            modes.iter().map(mode).collect()
        }
        (IntTuple::Tuple(modes), IntTuple::Tuple(divisors)) if divisors.len() <= modes.len() => {
            let divisors = divisors.iter().chain(std::iter::repeat(&IntTuple::Int(1)));
            modes.iter().zip(divisors).map(|(mode, divisor)| divide(mode, divisor, must_divide)).collect()
        }
        _ => refuse!(Invalid, "{b} has more modes than {a}"),
    }
}

fn unsigned(args: &Arguments, unit: i64) -> Result<Kind> {
    unsigned_of(checked_product(args.int(0)?, unit)?)
}

fn unsigned_of(bits: i64) -> Result<Kind> {
    let Ok(bits @ 1..) = u32::try_from(bits) else { refuse!(Invalid, "no type has {bits} bits") };
    Ok(Kind::Type(Element::unsigned(bits)))
}
