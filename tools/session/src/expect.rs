//! Compares a buffer with the tensor that it should hold.

use lanescope_sim::Finding;
use lanescope_sim::detail::{Detail, Difference, Mismatch, Reference};

use crate::tensor::{DType, Tensor};

const MAX_SHOWN_ELEMENTS: usize = 8;

pub struct Expected {
    tensor: Tensor,
    /// The absolute and the relative tolerance. Without them, tensors of the same type must agree bit for bit.
    tolerance: Option<(f64, f64)>,
}

impl Expected {
    pub fn new(
        mut tensor: Tensor,
        dtype: DType,
        shape: &[u64],
        atol: Option<f64>,
        rtol: Option<f64>,
    ) -> Result<Self, String> {
        if tensor.shape != shape {
            return Err(format!("its shape is {shape:?}, but that of the expected tensor is {:?}", tensor.shape));
        }
        if [atol, rtol].into_iter().flatten().any(|tolerance| tolerance.is_nan() || tolerance < 0.0) {
            return Err("`atol` and `rtol` cannot be negative".into());
        }
        if tensor.dtype.holds_bits_of(dtype) {
            tensor.dtype = dtype;
        }
        Ok(Self { tensor, tolerance: atol.or(rtol).map(|_| (atol.unwrap_or(0.0), rtol.unwrap_or(0.0))) })
    }

    /// How far an element is off, if it is off by too much.
    fn error(&self, dtype: DType, actual: &[u8], expected: &[u8]) -> Option<f64> {
        let (x, y) = (dtype.value(actual), self.tensor.dtype.value(expected));
        let distance = match dtype.integer(actual).zip(self.tensor.dtype.integer(expected)) {
            Some((m, n)) => m.abs_diff(n) as f64,
            None if x == y || x.is_nan() && y.is_nan() => 0.0,
            None => (x - y).abs().min(f64::INFINITY),
        };
        let agrees = match self.tolerance {
            None if dtype == self.tensor.dtype => actual == expected,
            Some((atol, rtol)) if y.is_finite() => distance <= atol + rtol * y.abs(),
            _ => distance == 0.0,
        };
        (!agrees).then_some(distance)
    }

    fn coordinates(&self, index: usize) -> Vec<u64> {
        let mut rest = index as u64;
        let mut coordinates = vec![0; self.tensor.shape.len()];
        for (coordinate, extent) in coordinates.iter_mut().zip(&self.tensor.shape).rev() {
            *coordinate = rest % extent;
            rest /= extent;
        }
        coordinates
    }

    pub fn compare(&self, name: &str, dtype: DType, data: &[u8]) -> Option<Finding> {
        let pairs = || data.chunks(dtype.bytes()).zip(self.tensor.data.chunks(self.tensor.dtype.bytes()));
        let mut count = 0;
        let mut first = Vec::new();
        let mut worst = (0.0, 0);
        let mut ranges = vec![(u64::MAX, 0); self.tensor.shape.len()];
        for (index, (actual, expected)) in pairs().enumerate() {
            let Some(error) = self.error(dtype, actual, expected) else { continue };
            count += 1;
            if first.len() < MAX_SHOWN_ELEMENTS {
                first.push(index);
            }
            if error > worst.0 || count == 1 {
                worst = (error, index);
            }
            for ((low, high), coordinate) in ranges.iter_mut().zip(self.coordinates(index)) {
                *low = coordinate.min(*low);
                *high = coordinate.max(*high);
            }
        }
        if count == 0 {
            return None;
        }
        let describe = |index: usize| {
            let (actual, expected) = pairs().nth(index).unwrap_or_default();
            Difference {
                element: format!("{name}{:?}", self.coordinates(index)),
                actual: self.show(dtype, actual),
                expected: self.show(self.tensor.dtype, expected),
            }
        };
        let reference = Reference::Expected {
            tolerance: self.tolerance.map(Into::into),
            within: ranges.into_iter().map(|(low, high)| [low, high + 1]).collect(),
            worst: describe(worst.1),
        };
        let mismatch = Mismatch {
            tensor: name.into(),
            reference,
            compared: pairs().len() as u64,
            differing: count,
            examples: first.into_iter().map(describe).collect(),
        };
        Some(Finding::new(Detail::Mismatch(mismatch), Vec::new()))
    }

    fn show(&self, dtype: DType, element: &[u8]) -> String {
        let bits: String = element.iter().rev().map(|byte| format!("{byte:02x}")).collect();
        let value = if dtype == DType::F64 {
            format!("{:?}", dtype.value(element))
        } else {
            format!("{:?}", dtype.value(element) as f32)
        };
        match dtype.integer(element) {
            Some(n) => n.to_string(),
            None if self.tolerance.is_none() => format!("{value} (0x{bits})"),
            None => value,
        }
    }
}
