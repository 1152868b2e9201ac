//! How a run's results compare with a GPU's.

use serde::Serialize;

use super::detail::Loss;

/// Results that were set beside those of a GPU, or of a golden file that recorded one.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// `cuda`, `golden`, `wgpu-tensor-cores` or `wgpu-portable`.
    pub backend: &'static str,
    /// The card or the adapter.
    pub device: String,
    /// Its driver.
    pub driver: String,
    /// What was compared, and how the other side computed it.
    pub method: String,
    /// The number of elements that were compared.
    pub compared: u64,
    /// The number of elements whose bits differ.
    pub differing: u64,
    /// Whether no element differs, or where the method states a bound, none by more than that.
    pub agrees: bool,
    /// The differing elements, by their distance.
    pub ulps: Vec<Ulps>,
}

/// A bar of a histogram of distances in units of the last place.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Ulps {
    /// `1`, `2`, `3-4`, `5-16`, `17-256` or `more`; `sign of zero`; or `NaN` where either side is one.
    pub distance: &'static str,
    /// The number of elements at that distance.
    pub count: u64,
}

/// An output that agrees with what is expected of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Agreement {
    /// The output.
    pub tensor: String,
    /// Whether it was compared with the result of a reference function, and not with a launch file's tensor.
    pub is_function: bool,
    /// The number of its elements.
    pub compared: u64,
    /// How many elements differ at all, if the tolerance was derived.
    pub rounded: u64,
    /// The largest difference of a rounded element.
    pub largest: f64,
    /// How many rounded elements were followed, to derive their tolerance.
    pub followed: usize,
    /// The operation that has lost most of the element with the largest difference.
    pub loss: Option<Loss>,
}
