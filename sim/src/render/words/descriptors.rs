//! The sentences for wrong descriptors, and for boxes that a tensor copy reads in another layout.

use crate::report::detail::{DescribedElement, DescriptorFix, MmaOperand, TensorStoreFix};

fn swizzle_name(mode: &str) -> String {
    if mode == "none" { "no swizzle".into() } else { format!("the {mode} swizzle") }
}

/// An offset in bytes, and as a descriptor encodes it, in units of 16.
fn offset(bytes: impl Into<i64>) -> String {
    let bytes = bytes.into();
    format!("{bytes} bytes (encoded as {})", bytes / 16)
}

fn misaligned(past: u32, period: u32) -> String {
    format!(
        "the tile is swizzled from its own start, which lies {past} bytes past a multiple of {period}, and the hardware \
         swizzles by the address: align the tile to {period} bytes"
    )
}

pub(super) fn described_words(DescribedElement { start, leading, stride, swizzle, .. }: &DescribedElement) -> String {
    let swizzle = swizzle_name(swizzle);
    format!(
        "its descriptor starts at {start}, with a leading offset of {leading}, a stride offset of {stride} and {swizzle}"
    )
}

pub(super) fn descriptor_fix(fix: &DescriptorFix, operand: MmaOperand) -> String {
    match fix {
        DescriptorFix::Swizzle { given, needed, stride } => format!(
            "the tile is written with {}, and the descriptor of {operand} has {}: use the same in both places{}",
            swizzle_name(needed),
            swizzle_name(given),
            stride.map(|stride| format!(", with a stride offset of {}", offset(stride))).unwrap_or_default()
        ),
        DescriptorFix::WriterSwizzle { written, needed } => format!(
            "the tile is written with {}, and the descriptor of {operand} has {}: give that to the tensor map or the stores too",
            swizzle_name(written),
            swizzle_name(needed)
        ),
        DescriptorFix::Leading { given, needed } => {
            format!("the leading offset of {operand}'s descriptor is {given} bytes, and should be {}", offset(*needed))
        }
        DescriptorFix::Stride { given, needed } => {
            format!("the stride offset of {operand}'s descriptor is {given} bytes, and should be {}", offset(*needed))
        }
        DescriptorFix::ExchangeOffsets { leading, stride } => format!(
            "the offsets of {operand}'s descriptor are exchanged: the leading offset should be {stride} bytes, and the \
             stride offset {leading}"
        ),
        DescriptorFix::Alignment { past, period } => {
            format!("{}, or give the descriptor a base offset of {}", misaligned(*past, *period), past / 128)
        }
        DescriptorFix::BaseOffset { given, needed } => {
            format!("the base offset of {operand}'s descriptor is {given}, and should be {needed}")
        }
        DescriptorFix::Major { is_k_major } => {
            let (has, flag) = if *is_k_major { ("does not have", 1) } else { ("has", 0) };
            format!(
                "this tile {has} k contiguous: give the wgmma {flag} for `imm-trans-{}`, or a tcgen05.mma for its bit of the instruction descriptor",
                operand.name().to_lowercase()
            )
        }
        DescriptorFix::Start { steps: Some([given, needed]), .. } => format!(
            "the step along k is wrong: from the product before, the start of {operand}'s descriptor moves by {given} bytes, \
             and should move by {}",
            offset(*needed)
        ),
        DescriptorFix::Start { given, needed, .. } => format!(
            "the stage or the step of k is off: move the start of {operand}'s descriptor by {}",
            offset(i64::from(*needed) - i64::from(*given))
        ),
    }
}

pub(super) fn tensor_store_fix(fix: &TensorStoreFix) -> String {
    match fix {
        TensorStoreFix::Swizzle { written, map } => format!(
            "the tile is written with {}, and the tensor map has {}: use the same in both places",
            swizzle_name(written),
            swizzle_name(map)
        ),
        TensorStoreFix::Alignment { past, period } => misaligned(*past, *period),
    }
}
