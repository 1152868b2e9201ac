//! What a launch's outputs should be.

use lanescope_isa::Type;

use crate::View;

/// The outputs to compare after a launch, for [`Options::expectation`](crate::Options::expectation).
pub struct Expectation<'a> {
    /// The launch's inputs and outputs. Everything else refers to them by their positions.
    pub arrays: Vec<View>,
    /// What some of them should hold.
    pub outputs: Vec<Expected<'a>>,
}

/// What one array should hold.
pub struct Expected<'a> {
    /// The array's position in [`Expectation::arrays`]. It must have a type.
    pub array: usize,
    /// The type of `data`, which need not be the array's.
    pub ty: Type,
    /// Its elements, little-endian, with the last axis fastest.
    pub data: &'a [u8],
    /// How near the array has to come.
    pub tolerance: Tolerance,
    /// The function that has computed `data`, if it can be asked more.
    pub reference: Option<&'a dyn Reference>,
}

/// When two elements agree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// Their bits are the same.
    Bits,
    /// They differ by at most `atol + rtol × |expected|`.
    Given {
        /// The absolute part.
        atol: f64,
        /// The relative part.
        rtol: f64,
    },
    /// The kernel's own roundings, and those of the reference, explain their difference.
    Derived,
}

/// A function that computes a launch's outputs. An *index* counts an array's elements with the last axis fastest.
///
/// Each method gives `None` if it cannot tell.
pub trait Reference: Sync {
    /// How the function computes one element.
    fn derivation(&self, output: usize, index: u64) -> Option<Derivation>;

    /// Whether an element of an output changes when some of an input do.
    fn depends_on(&self, output: usize, index: u64, input: usize, changed: &Selection) -> Option<bool>;
}

/// Some elements of an array.
pub enum Selection<'a> {
    /// Those with these indices.
    Only(&'a [u64]),
    /// Those in a range on each axis, its end excluded, but for the ones with these indices.
    Within(&'a [[u64; 2]], &'a [u64]),
}

/// What automatic differentiation shows of one element of a reference.
#[derive(Default)]
pub struct Derivation {
    /// For each input that can be differentiated: its position, and the derivatives by its elements that are not zero.
    pub gradients: Vec<(usize, Vec<(u64, f64)>)>,
    /// The results of the function's operations, in order.
    pub intermediates: Vec<Intermediate>,
    /// The root of the sum of the squares of what each of those can lose to rounding, by its effect on the element.
    pub rounding: f64,
}

/// The result of one operation of a reference.
pub struct Intermediate {
    /// Such as `softmax at reference.py:7`.
    pub name: String,
    /// Those of its values that the element depends on.
    pub values: Vec<f64>,
    /// The relative spacing of its type.
    pub precision: f64,
}
