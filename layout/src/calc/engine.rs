//! What a tensor has besides its layout.

use std::fmt;

use crate::atom::{DescriptorFormat, MatrixDescriptor};
use crate::error::{Result, refuse};
use crate::{IntTuple, Swizzle, SwizzledLayout, Tensor};

/// CuTe's engine of a tensor, which it prints before the layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Engine {
    /// The value is a layout, so it has no engine, and its origin is dropped.
    None,
    /// The value is a layout that is known to map (thread, value) into a tile of this shape.
    ThreadValue(Vec<i64>),
    /// The value is a layout whose elements are known to have this width, such as that of a fragment.
    Typed(u32),
    /// `counting_iter(…)`, or for coordinates `ArithTuple(…)`.
    Counting,
    /// `name[16b](address)`. The address is that of origin 0.
    Pointer { name: String, bits: u32, address: u64 },
    /// A pointer to shared memory that swizzles byte addresses. Without an address, the value is a layout that waits
    /// for one, such as `GMMA::Layout_K_SW128_Atom`.
    Swizzling { swizzle: Swizzle, bits: u32, address: Option<u64> },
    /// `GMMA::DescriptorIterator` or that of `UMMA`, whose offsets count 16 bytes.
    Descriptors(DescriptorFormat, MatrixDescriptor),
    /// `tmem_[16b](lane.column)`. The address is that of origin 0.
    TensorMemory { bits: u32, address: u32 },
}

/// The swizzle of elements that is the same function as a swizzle of bytes.
pub(super) fn in_elements(swizzle: Swizzle, bits: u32) -> Result<Swizzle> {
    let base = (swizzle.base() + 3).checked_sub(bits.max(1).ilog2()).filter(|_| bits.is_power_of_two());
    let Some(base) = base else { refuse!(Indivisible, "{swizzle} of bytes would split elements of {bits} bits") };
    Swizzle::new(swizzle.bits(), base, swizzle.shift())
}

fn advanced(address: u64, origin: &IntTuple, bits: u32) -> u64 {
    let elements = if let IntTuple::Int(origin) = *origin { origin } else { 0 };
    address.wrapping_add(((i128::from(elements) * i128::from(bits)) >> 3) as u64)
}

impl Engine {
    /// CuTe leaves a swizzle of no bits out of a pointer, but not out of a layout that waits for one.
    pub(super) fn swizzling(swizzle: Swizzle, bits: u32, address: Option<u64>) -> Result<Self> {
        in_elements(swizzle, bits)?;
        Ok(match address {
            Some(address) if swizzle.bits() == 0 => Self::Pointer { name: "smem_ptr".into(), bits, address },
            _ => Self::Swizzling { swizzle, bits, address },
        })
    }

    /// Whether the value is a tensor, and not a layout.
    pub(super) fn has_origin(&self) -> bool {
        !matches!(self, Self::None | Self::ThreadValue(_) | Self::Typed(_) | Self::Swizzling { address: None, .. })
    }

    /// The width of an element, if it is known.
    pub(crate) fn bits(&self) -> Option<u32> {
        match *self {
            Self::Typed(bits)
            | Self::Pointer { bits, .. }
            | Self::Swizzling { bits, .. }
            | Self::TensorMemory { bits, .. } => Some(bits),
            _ => None,
        }
    }

    /// The address of an origin, before any swizzle.
    pub(super) fn address(&self, origin: &IntTuple) -> Option<u64> {
        match *self {
            Self::Pointer { bits, address, .. } | Self::Swizzling { bits, address: Some(address), .. } => {
                Some(advanced(address, origin, bits))
            }
            // An address counts columns. CuTe keeps the place within a column in its highest bits.
            Self::TensorMemory { bits, address } => {
                let elements = if let IntTuple::Int(origin) = *origin { origin as u32 } else { 0 };
                Some(address.wrapping_add(elements.rotate_right(5).rotate_left(bits.max(1).ilog2())).into())
            }
            _ => None,
        }
    }

    /// The engine for elements of another width, whose origin 0 is where `origin` was.
    pub(super) fn recast(&self, origin: &IntTuple, bits: u32) -> Result<Self> {
        let address = self.address(origin);
        Ok(match self {
            Self::Pointer { name, .. } => Self::Pointer { name: name.clone(), bits, address: address.unwrap_or(0) },
            Self::Swizzling { swizzle, .. } => Self::swizzling(*swizzle, bits, address)?,
            Self::Typed(_) => Self::Typed(bits),
            Self::TensorMemory { .. } => Self::TensorMemory { bits, address: address.unwrap_or(0) as u32 },
            other => other.clone(),
        })
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, origin: &IntTuple) -> fmt::Result {
        match (self, self.address(origin), origin) {
            (Self::None | Self::ThreadValue(_) | Self::Typed(_), ..) => f.write_str("registers"),
            (Self::Pointer { name, bits, .. }, Some(address), _) => write!(f, "{name}[{bits}b]({address:#x})"),
            (Self::Swizzling { swizzle, bits, .. }, Some(address), _) => {
                write!(f, "{swizzle}_smem_ptr[{bits}b]({address:#x})")
            }
            (Self::Swizzling { swizzle, bits, .. }, None, _) => write!(f, "{swizzle} o smem_ptr[{bits}b](unset)"),
            (Self::Descriptors(DescriptorFormat::Wgmma, _), ..) => f.write_str("GMMA::DescriptorIterator"),
            (Self::Descriptors(DescriptorFormat::Tcgen05, _), ..) => f.write_str("UMMA::DescriptorIterator"),
            (Self::TensorMemory { bits, .. }, Some(address), _) => {
                write!(f, "tmem_[{bits}b](0x{:04x}.{:04x})", address >> 16, address & 0xffff)
            }
            (.., IntTuple::Int(origin)) => write!(f, "counting_iter({origin})"),
            _ => write!(f, "ArithTuple{origin}"),
        }
    }
}

/// The algebra sees a swizzling pointer's layout without the swizzle, as CuTe does. A value has the swizzle in its
/// layout too, so that tables, pictures and bank counts show where the elements really lie.
impl Tensor<Engine> {
    pub(super) fn with_swizzle_in_layout(self) -> Self {
        let Engine::Swizzling { swizzle, bits, .. } = self.storage else { return self };
        let within = self.storage.address(&self.origin).unwrap_or(0) % swizzle.period() as u64;
        let offset = (u128::from(within) * 8 / u128::from(bits)) as i64;
        let swizzle = in_elements(swizzle, bits).unwrap_or(Swizzle::NONE);
        Self { layout: SwizzledLayout::new(swizzle, offset, self.layout.layout), ..self }
    }

    /// The view that the algebra takes. The mark of a thread-value layout is dropped, since a layout that is derived
    /// from it need not be one.
    pub(super) fn for_algebra(&self) -> Self {
        let origin = if self.storage.has_origin() { self.origin.clone() } else { 0.into() };
        match self.storage {
            Engine::ThreadValue(_) => Tensor::new(Engine::None, 0, self.layout.clone()),
            Engine::Swizzling { .. } => {
                Self { origin, layout: self.layout.inner().clone().into(), storage: self.storage.clone() }
            }
            _ => Self { origin, ..self.clone() },
        }
    }

    /// The same view as a tensor of offsets or coordinates. Only a counting engine keeps its origin: a pointer's
    /// offsets count from the pointer, and a layout has no origin.
    pub(crate) fn without_engine(&self) -> Tensor {
        let origin = if self.storage == Engine::Counting { self.origin.clone() } else { 0.into() };
        Tensor { storage: (), origin, layout: self.layout.clone() }
    }

    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_swizzling = matches!(self.storage, Engine::Swizzling { .. });
        if self.storage.has_origin() || is_swizzling {
            self.storage.write(f, &self.origin)?;
            f.write_str(" o ")?;
        }
        if is_swizzling { write!(f, "{}", self.layout.inner()) } else { write!(f, "{}", self.layout) }
    }
}
