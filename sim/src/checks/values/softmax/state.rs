//! What a number is to a softmax, and what arithmetic makes of that.
//!
//! A *weight* is `2^(score - base)`. A *base* is made of maxima of scores. An online softmax moves the base of its sums
//! by multiplying them with a *factor*, `2^(old maximum - new maximum)`:
//!
//! ```text
//! m = max(s0, s1)           Maximum
//! x = s0 - m                Score, of which -m is from maxima
//! p = exp2(x)               Weights {s0}, with the base m
//! l = p + …                 Weights {s0, s1}
//! l = l * exp2(m - m2)      Weights {s0, s1}, with the base m2
//! o = p / l                 Quotient, whose dividend is off its divisor's base by m - m2
//! ```

/// A pair of numbers: one that counts only maxima, and one that counts constants too. A constant may be part of a
/// base, or part of a score as a positional bias is. So bases differ only if they do under both readings.
pub(super) type Shift = [f32; 2];

/// A number that is computed from loaded data alone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Score {
    /// It is the same wherever the same score is computed again.
    pub(super) id: u64,
    /// How much of its value was added by maxima.
    pub(super) shift: Shift,
    /// Whether loaded indices have picked its data, so that it may rightly come twice.
    pub(super) is_gathered: bool,
    /// Whether it is the difference of two scores that were compared. Either may be a maximum that a branch has kept.
    pub(super) is_between_rivals: bool,
}

/// A sum of weights, each perhaps times other data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Weights {
    /// The sum of their scores' ids, and how many there are.
    pub(super) ids: u64,
    pub(super) count: u32,
    /// The lowest and the highest of their bases.
    pub(super) bases: [Shift; 2],
    /// The cell of the sum in which different bases first met, or 0.
    pub(super) clash: u32,
    /// Whether it is one weight whose score may be an old maximum, so that it may be a factor as well.
    pub(super) may_be_factor: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum State {
    #[default]
    Constant,
    Score(Score),
    Maximum,
    Factor,
    Weights(Weights),
    /// One over weights, which are those of this cell.
    Reciprocal(Weights, u32),
    /// Weights over weights. The bases are those of the dividend less that of the divisor.
    Quotient(Weights),
    /// Nothing is known of it.
    Opaque,
}

/// A state with the number that it is the state of.
pub(super) type Value = (State, f32);

/// Bases that differ by less, in powers of two, are the same within rounding.
const TOLERANCE: f32 = 0.05;

/// Spreads the bits of an id, so that sums of ids differ.
pub(super) fn mixed(id: u64) -> u64 {
    let id = (id ^ id >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (id ^ id >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

pub(super) fn differ(a: Shift, b: Shift) -> bool {
    (0..2).all(|reading| (a[reading] - b[reading]).abs() > TOLERANCE + 1e-5 * a[reading].abs())
}

impl Weights {
    pub(super) fn of(score: Score) -> Self {
        Self {
            ids: mixed(score.id),
            count: 1,
            bases: [score.shift.map(|shift| -shift); 2],
            clash: 0,
            may_be_factor: score.is_between_rivals,
        }
    }

    /// Their sum with others, which is computed in `cell`.
    #[inline]
    pub(super) fn plus(self, other: Self, cell: usize) -> Self {
        let bound =
            |end: usize, pick: fn(f32, f32) -> f32| [0, 1].map(|it| pick(self.bases[end][it], other.bases[end][it]));
        let bases = [bound(0, f32::min), bound(1, f32::max)];
        let clash = [self.clash, other.clash].into_iter().find(|&clash| clash != 0);
        let clash = clash.unwrap_or(if differ(bases[0], bases[1]) { cell as u32 } else { 0 });
        Self {
            ids: self.ids.wrapping_add(other.ids),
            count: self.count.saturating_add(other.count),
            bases,
            clash,
            may_be_factor: false,
        }
    }

    fn moved(self, by: Shift) -> Self {
        Self { bases: self.bases.map(|base| [base[0] + by[0], base[1] + by[1]]), ..self }
    }
}

impl State {
    pub(super) fn has_weights(self) -> bool {
        matches!(self, Self::Weights(_) | Self::Reciprocal(..) | Self::Quotient(_))
    }

    /// How much of a number with this state was added by maxima.
    fn shift(self, number: f32) -> Shift {
        match self {
            Self::Score(score) => score.shift,
            Self::Maximum => [number; 2],
            _ => [0.0, number],
        }
    }

    /// The state of a function of some numbers that is neither a sum nor a product.
    pub(super) fn function(inputs: &[Value]) -> Self {
        let both = |all, &(state, _): &Value| match (all, state) {
            (Self::Constant, Self::Score(score))
            | (Self::Score(score), Self::Constant | Self::Maximum)
            | (Self::Maximum, Self::Score(score)) => Self::Score(Score { shift: [0.0; 2], ..score }),
            (Self::Score(a), Self::Score(b)) => Self::Score(Score { shift: [0.0; 2], ..joined(a, b) }),
            (Self::Constant, Self::Constant) => Self::Constant,
            (Self::Constant | Self::Maximum, Self::Constant | Self::Maximum) => Self::Maximum,
            _ => Self::Opaque,
        };
        inputs.iter().fold(Self::Constant, both)
    }

    #[inline]
    pub(super) fn sum((a, x): Value, (b, y): Value, cell: usize) -> Self {
        let shift = || [0, 1].map(|reading| a.shift(x)[reading] + b.shift(y)[reading]);
        match (a, b) {
            (Self::Weights(a), Self::Weights(b)) => Self::Weights(a.plus(b, cell)),
            (Self::Quotient(a), Self::Quotient(b)) => Self::Quotient(a.plus(b, cell)),
            (own @ (Self::Weights(_) | Self::Quotient(_)), Self::Constant | Self::Score(_))
            | (Self::Constant | Self::Score(_), own @ (Self::Weights(_) | Self::Quotient(_))) => own,
            // A weight of 1 that a maximum has rescaled is that of a sink.
            (own @ Self::Weights(_), Self::Factor) | (Self::Factor, own @ Self::Weights(_)) => own,
            (Self::Score(own), Self::Score(other)) => Self::Score(Score { shift: shift(), ..joined(own, other) }),
            (Self::Score(own), Self::Constant | Self::Maximum) | (Self::Constant | Self::Maximum, Self::Score(own)) => {
                Self::Score(Score { shift: shift(), ..own })
            }
            (Self::Factor, Self::Constant) | (Self::Constant, Self::Factor) if x == 0.0 || y == 0.0 => Self::Factor,
            _ => Self::function(&[(a, x), (b, y)]),
        }
    }

    #[inline]
    pub(super) fn product((a, x): Value, (b, y): Value) -> Self {
        if b.has_weights() && !a.has_weights() || matches!((a, b), (Self::Reciprocal(..), Self::Weights(_))) {
            return Self::product((b, y), (a, x));
        }
        let by = || [-y.abs().log2(); 2];
        match (a, b) {
            (Self::Weights(dividend), Self::Reciprocal(divisor, _)) if divisor.count > 1 => {
                let offsets = dividend.moved(divisor.bases[0].map(|base| -base));
                Self::Quotient(Weights { clash: dividend.clash.max(divisor.clash), ..offsets })
            }
            // Of two that may be factors, the one that leads to the higher maximum is.
            (Self::Weights(own), Self::Weights(other))
                if other.may_be_factor && (!own.may_be_factor || other.bases[0][0] > own.bases[0][0]) =>
            {
                Self::Weights(Weights { may_be_factor: false, ..own.moved(by()) })
            }
            (Self::Weights(own), Self::Weights(other))
                if own.may_be_factor && (!other.may_be_factor || own.bases[0][0] > other.bases[0][0]) =>
            {
                Self::product((b, y), (a, x))
            }
            (Self::Weights(own), Self::Factor) => Self::Weights(own.moved(by())),
            (Self::Quotient(own), Self::Factor) => Self::Quotient(own.moved(by())),
            (Self::Reciprocal(own, cell), Self::Factor) => Self::Reciprocal(own.moved(by().map(|by| -by)), cell),
            (_, Self::Constant | Self::Score(_) | Self::Maximum) if a.has_weights() => a,
            (Self::Factor, Self::Factor | Self::Maximum) | (Self::Maximum, Self::Factor) => Self::Factor,
            // A constant factor moves no base, and cannot be told from the factor's own value afterwards.
            (Self::Factor, Self::Constant) if y == 1.0 => Self::Factor,
            (Self::Constant, Self::Factor) if x == 1.0 => Self::Factor,
            (Self::Score(own), Self::Score(other)) => Self::Score(Score {
                shift: [0, 1].map(|it| own.shift[it] * y + other.shift[it] * x),
                ..joined(own, other)
            }),
            (Self::Score(own), Self::Constant) => Self::Score(Score { shift: own.shift.map(|shift| shift * y), ..own }),
            (Self::Constant, Self::Score(own)) => Self::Score(Score { shift: own.shift.map(|shift| shift * x), ..own }),
            // It may be a score over its maximum, or a maximum times a loaded scale.
            (Self::Score(_), Self::Maximum) | (Self::Maximum, Self::Score(_)) => Self::Opaque,
            _ => Self::function(&[(a, x), (b, y)]),
        }
    }
}

fn joined(a: Score, b: Score) -> Score {
    Score {
        id: mixed(a.id).wrapping_add(mixed(b.id)),
        shift: [0.0; 2],
        is_gathered: a.is_gathered || b.is_gathered,
        is_between_rivals: a.is_between_rivals || b.is_between_rivals,
    }
}

#[cfg(test)]
mod tests {
    use super::State::{self, *};

    #[test]
    fn half_a_factor_is_no_factor_even_where_the_maximum_has_stayed() {
        for factor in [1.0, 0.25] {
            for (constant, product) in [(0.5, Opaque), (1.0, Factor)] {
                assert_eq!(State::product((Factor, factor), (Constant, constant)), product);
                assert_eq!(State::product((Constant, constant), (Factor, factor)), product);
            }
        }
    }
}
