//! What the operators of C++ and Python do to values. Truth is 1 or 0, as CuTe prints it.

use super::Kind;
use crate::Layout;
use crate::error::{Result, checked_product, checked_sum, refuse};
use crate::leaf::{Axis, Leaf};
use crate::limits::check_count;

/// An operand without the brackets that were read as a tuple of one.
pub(super) fn ungrouped(mut value: &Kind) -> &Kind {
    while let Kind::Tuple(items) = value
        && let [item] = &items[..]
    {
        value = item;
    }
    value
}

pub(super) fn truth(value: &Kind) -> Result<bool> {
    match ungrouped(value) {
        Kind::Int(n) => Ok(*n != 0),
        Kind::Keep => Ok(false),
        Kind::Verdict(holds, _) => Ok(*holds),
        other => refuse!(Invalid, "a condition must be an integer, but this is {}", other.noun()),
    }
}

pub(super) fn unary(sign: &str, operand: &Kind) -> Result<Kind> {
    Ok(match (sign, ungrouped(operand)) {
        ("!" | "not", _) => (!truth(operand)?).into(),
        ("*", Kind::Struct(_)) | ("+", Kind::Int(_)) => operand.clone(),
        ("-", &Kind::Int(n)) => checked_product(n, -1)?.into(),
        ("-", &Kind::Scaled(n, axis)) => Kind::Scaled(checked_product(n, -1)?, axis),
        ("~", &Kind::Int(n)) => checked_product(!n, 1)?.into(),
        _ => refuse!(Invalid, "`{sign}` does not apply to {}", operand.noun()),
    })
}

pub(super) fn binary(sign: &str, a: &Kind, b: &Kind, is_python: bool) -> Result<Kind> {
    let [a, b] = if is_python { [a, b] } else { [a, b].map(ungrouped) };
    match (sign, a, b) {
        (_, &Kind::Int(a), &Kind::Int(b)) if !sign.ends_with("in") => integers(sign, a, b, is_python).map(Kind::Int),
        ("==" | "!=", ..) => Ok((a.is_same(b) == (sign == "==")).into()),
        ("in" | "not in", _, Kind::Tuple(items)) => {
            Ok((items.iter().any(|item| a.is_same(item)) == (sign == "in")).into())
        }
        ("*", &Kind::Scaled(n, axis), &Kind::Int(factor)) | ("*", &Kind::Int(factor), &Kind::Scaled(n, axis)) => {
            Ok(Kind::Scaled(checked_product(n, factor)?, axis))
        }
        ("+", Kind::Tuple(a), Kind::Tuple(b)) if is_python => Kind::tuple([&a[..], b].concat()),
        ("*", Kind::Tuple(items), &Kind::Int(times)) if is_python => {
            let count = items.len().saturating_mul(times.max(0) as usize);
            check_count(count)?;
            Kind::tuple(items.iter().cycle().take(count).cloned().collect())
        }
        ("+" | "-", Kind::Pointer(engine, origin), &Kind::Int(distance)) => {
            let mut origin = origin.clone();
            Axis::NONE.advance(&mut origin, integers(sign, 0, distance, is_python)?)?;
            Ok(Kind::Pointer(engine.clone(), origin))
        }
        ("+" | "|", Kind::Descriptor(format, descriptor, _), &Kind::Int(n)) => {
            let bits = format.encode(*descriptor);
            Kind::descriptor(if sign == "+" { bits.wrapping_add_signed(n) } else { bits | n as u64 })
        }
        _ => refuse!(Invalid, "`{sign}` does not apply to {} and {}", a.noun(), b.noun()),
    }
}

fn integers(sign: &str, a: i64, b: i64, is_python: bool) -> Result<i64> {
    if b == 0 && matches!(sign, "/" | "//" | "%") {
        refuse!(Invalid, "{a} {sign} 0 divides by zero");
    }
    let power = |base: i64| match u32::try_from(b).ok().and_then(|exponent| base.checked_pow(exponent)) {
        Some(power) => Ok(power),
        None => refuse!(TooLarge, "{a} {sign} {b} is no integer of 64 bits"),
    };
    // Python rounds a quotient down, and C++ toward zero.
    let quotient = || a.wrapping_div(b) - i64::from(is_python && a.wrapping_rem(b) != 0 && (a < 0) != (b < 0));
    let result = match sign {
        "+" => checked_sum(a, b)?,
        "-" => checked_sum(a, checked_product(b, -1)?)?,
        "*" => checked_product(a, b)?,
        "/" if is_python && a.wrapping_rem(b) != 0 => refuse!(Invalid, "{a} / {b} is no integer; `//` rounds down"),
        "/" | "//" => quotient(),
        "%" => a.wrapping_sub(quotient().wrapping_mul(b)),
        "**" => power(a)?,
        "<<" => checked_product(a, power(2)?)?,
        ">>" => a.div_euclid(power(2)?),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "==" => (a == b).into(),
        "!=" => (a != b).into(),
        "<" => (a < b).into(),
        "<=" => (a <= b).into(),
        ">" => (a > b).into(),
        _ => (a >= b).into(),
    };
    checked_product(result, 1)
}

/// The layout `shape:stride`. Its strides may be coordinate strides such as `8@1`.
pub(super) fn pair(shape: &Kind, stride: &Kind) -> Result<Layout> {
    match (shape, stride) {
        (&Kind::Int(extent), &Kind::Int(stride)) => Layout::leaf(extent, stride),
        (&Kind::Int(extent), &Kind::Scaled(stride, axis)) => {
            Layout::leaf(extent, stride)?.map_leaves(|leaf| Ok(Leaf { axis, ..leaf }))
        }
        (Kind::Tuple(shapes), Kind::Tuple(strides)) if shapes.len() == strides.len() => {
            Layout::try_from_modes(shapes.iter().zip(strides).map(|(shape, stride)| pair(shape, stride)))
        }
        (Kind::Int(_) | Kind::Tuple(_), Kind::Int(_) | Kind::Scaled(..) | Kind::Tuple(_)) => {
            refuse!(Invalid, "the shape {shape} and the stride {stride} are nested differently")
        }
        (Kind::Int(_) | Kind::Tuple(_), other) | (other, _) => {
            refuse!(Invalid, "expected integers, found {}", other.noun())
        }
    }
}
