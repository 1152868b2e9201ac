//! How a call can fail.

use crate::Refusal;

/// The number, the name and the string of each `cudaError_t`, as NVIDIA's runtime of CUDA 13.0 gives them.
const TABLE: &str = include_str!("codes.tsv");
const UNKNOWN: &str = "unrecognized error code";

/// A `cudaError_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub(crate) u32);

pub(crate) const INVALID_VALUE: Code = Code(1);
pub(crate) const OUT_OF_MEMORY: Code = Code(2);
pub(crate) const INVALID_CONFIGURATION: Code = Code(9);
pub(crate) const INVALID_PITCH: Code = Code(12);
pub(crate) const INVALID_SYMBOL: Code = Code(13);
pub(crate) const INVALID_DIRECTION: Code = Code(21);
pub(crate) const INVALID_FUNCTION: Code = Code(98);
pub(crate) const INVALID_DEVICE: Code = Code(101);
pub(crate) const NO_KERNEL_IMAGE: Code = Code(209);
pub(crate) const INVALID_HANDLE: Code = Code(400);
pub(crate) const NOT_READY: Code = Code(600);
pub(crate) const ILLEGAL_ADDRESS: Code = Code(700);
pub(crate) const OUT_OF_RESOURCES: Code = Code(701);
pub(crate) const ASSERTION: Code = Code(710);
pub(crate) const ALREADY_REGISTERED: Code = Code(712);
pub(crate) const NOT_REGISTERED: Code = Code(713);
pub(crate) const MISALIGNED: Code = Code(716);
pub(crate) const LAUNCH_FAILURE: Code = Code(719);
pub(crate) const COOPERATIVE_TOO_LARGE: Code = Code(720);

impl Code {
    fn column(self, column: usize) -> &'static str {
        let number = format!("{}\t", self.0);
        TABLE.lines().find_map(|row| row.strip_prefix(&number)?.split('\t').nth(column)).unwrap_or(UNKNOWN)
    }

    pub(crate) fn name(self) -> &'static str {
        self.column(0)
    }

    pub(crate) fn string(self) -> &'static str {
        self.column(1)
    }
}

pub(crate) enum Stop {
    /// The call returns it, as CUDA's would.
    Code(Code),
    /// We cannot do what CUDA would.
    Refused(Refusal),
    /// The program has ended.
    Gone,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Stop>;

pub(crate) fn refuse<T>(message: String) -> Result<T> {
    Err(Stop::Refused(Refusal::Message(message)))
}

impl From<Code> for Stop {
    fn from(code: Code) -> Self {
        Self::Code(code)
    }
}

impl From<std::io::Error> for Stop {
    fn from(_: std::io::Error) -> Self {
        Self::Gone
    }
}

/// A copy that the device refuses has an invalid value.
impl From<lanescope_sim::Error> for Stop {
    fn from(_: lanescope_sim::Error) -> Self {
        INVALID_VALUE.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_the_words_of_nvidias_runtime() {
        assert_eq!((Code(0).name(), Code(0).string()), ("cudaSuccess", "no error"));
        assert_eq!(INVALID_CONFIGURATION.string(), "invalid configuration argument");
        assert_eq!(ILLEGAL_ADDRESS.string(), "an illegal memory access was encountered");
        assert_eq!(COOPERATIVE_TOO_LARGE.name(), "cudaErrorCooperativeLaunchTooLarge");
        assert_eq!((Code(70).name(), Code(70).string()), (UNKNOWN, UNKNOWN));
    }
}
