//! How a run's results compare with a GPU's.

use std::fmt;

use serde::Serialize;

use super::{counted, thousands};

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

impl fmt::Display for Ulps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.distance, thousands(self.count))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { backend, device, driver, method, .. }, all) = (self, counted(self.compared, "element"));
        let ulps = self.ulps.iter().map(Ulps::to_string).collect::<Vec<_>>().join(", ");
        let verdict = match (self.differing, self.agrees) {
            (0, _) => format!("all {all} agree bit for bit"),
            (some, true) => format!("all {all} are within the bound, and {} differ (in ulps: {ulps})", thousands(some)),
            (some, false) => format!("{} of {all} differ", thousands(some)),
        };
        write!(f, "{backend}: {verdict}\n  on {device}, driver {driver}\n  {method}")
    }
}
