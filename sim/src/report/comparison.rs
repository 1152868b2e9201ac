//! How a run's results compare with a GPU's.

use serde::Serialize;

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
    /// Elements.
    pub compared: u64,
    /// Those whose bits differ.
    pub differing: u64,
    /// Whether none does, or where the method states a bound, none by more than that.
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
    /// Elements.
    pub count: u64,
}
