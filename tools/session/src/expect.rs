//! The tensor that a buffer should hold.

use lanescope_sim::{Reference, Tolerance};

use crate::tensor::{DType, Tensor};

pub struct Expected {
    tensor: Tensor,
    tolerance: Tolerance,
}

/// The tolerance that `atol` and `rtol` give, if either is there.
pub(crate) fn given_tolerance(atol: Option<f64>, rtol: Option<f64>) -> Result<Option<Tolerance>, String> {
    if [atol, rtol].into_iter().flatten().any(|tolerance| tolerance.is_nan() || tolerance < 0.0) {
        return Err("`atol` and `rtol` cannot be negative".into());
    }
    Ok(atol.or(rtol).map(|_| Tolerance::Given { atol: atol.unwrap_or(0.0), rtol: rtol.unwrap_or(0.0) }))
}

impl Expected {
    /// Without a tolerance, tensors of the same type must agree bit for bit, and others but for rounding.
    pub(crate) fn new(
        mut tensor: Tensor,
        dtype: DType,
        shape: &[u64],
        tolerance: Option<Tolerance>,
    ) -> Result<Self, String> {
        if tensor.shape != shape {
            return Err(format!("its shape is {shape:?}, but that of the expected tensor is {:?}", tensor.shape));
        }
        if tensor.dtype.holds_bits_of(dtype) {
            tensor.dtype = dtype;
        }
        let usual = if tensor.dtype == dtype { Tolerance::Bits } else { Tolerance::Derived };
        Ok(Self { tensor, tolerance: tolerance.unwrap_or(usual) })
    }

    /// The simulator's form of this expectation, for the array at a position. `tolerance` overrides the tensor's own.
    pub(crate) fn of_array<'a>(
        &'a self,
        array: usize,
        tolerance: Option<Tolerance>,
        reference: Option<&'a dyn Reference>,
    ) -> lanescope_sim::Expected<'a> {
        let Tensor { dtype, data, .. } = &self.tensor;
        lanescope_sim::Expected {
            array,
            ty: dtype.in_ptx(),
            data,
            tolerance: tolerance.unwrap_or(self.tolerance),
            reference,
        }
    }
}
