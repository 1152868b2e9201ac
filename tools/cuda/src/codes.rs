//! How a call can fail.

use crate::Refusal;

/// The number, the name and the string of each `cudaError_t`, as NVIDIA's runtime of CUDA 13.0 gives them.
const TABLE: &str = include_str!("codes.tsv");
const UNKNOWN: &str = "unrecognized error code";

/// A `cudaError_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ErrorCode(pub(crate) u32);

pub(crate) const INVALID_VALUE: ErrorCode = ErrorCode(1);
pub(crate) const OUT_OF_MEMORY: ErrorCode = ErrorCode(2);
pub(crate) const INVALID_CONFIGURATION: ErrorCode = ErrorCode(9);
pub(crate) const INVALID_PITCH: ErrorCode = ErrorCode(12);
pub(crate) const INVALID_SYMBOL: ErrorCode = ErrorCode(13);
pub(crate) const INVALID_DIRECTION: ErrorCode = ErrorCode(21);
pub(crate) const INVALID_FUNCTION: ErrorCode = ErrorCode(98);
pub(crate) const INVALID_DEVICE: ErrorCode = ErrorCode(101);
pub(crate) const INVALID_IMAGE: ErrorCode = ErrorCode(200);
pub(crate) const INVALID_CONTEXT: ErrorCode = ErrorCode(201);
pub(crate) const NO_KERNEL_IMAGE: ErrorCode = ErrorCode(209);
pub(crate) const FILE_NOT_FOUND: ErrorCode = ErrorCode(301);
pub(crate) const INVALID_HANDLE: ErrorCode = ErrorCode(400);
pub(crate) const ILLEGAL_STATE: ErrorCode = ErrorCode(401);
pub(crate) const NOT_FOUND: ErrorCode = ErrorCode(500);
pub(crate) const NOT_READY: ErrorCode = ErrorCode(600);
pub(crate) const ILLEGAL_ADDRESS: ErrorCode = ErrorCode(700);
pub(crate) const OUT_OF_RESOURCES: ErrorCode = ErrorCode(701);
pub(crate) const ASSERTION: ErrorCode = ErrorCode(710);
pub(crate) const ALREADY_REGISTERED: ErrorCode = ErrorCode(712);
pub(crate) const NOT_REGISTERED: ErrorCode = ErrorCode(713);
pub(crate) const ILLEGAL_INSTRUCTION: ErrorCode = ErrorCode(715);
pub(crate) const MISALIGNED: ErrorCode = ErrorCode(716);
pub(crate) const LAUNCH_FAILURE: ErrorCode = ErrorCode(719);
pub(crate) const COOPERATIVE_TOO_LARGE: ErrorCode = ErrorCode(720);
pub(crate) const NOT_SUPPORTED: ErrorCode = ErrorCode(801);
pub(crate) const CAPTURE_UNSUPPORTED: ErrorCode = ErrorCode(900);
pub(crate) const CAPTURE_INVALIDATED: ErrorCode = ErrorCode(901);
pub(crate) const CAPTURE_MERGE: ErrorCode = ErrorCode(902);
pub(crate) const CAPTURE_UNMATCHED: ErrorCode = ErrorCode(903);
pub(crate) const CAPTURE_UNJOINED: ErrorCode = ErrorCode(904);
pub(crate) const CAPTURE_ISOLATION: ErrorCode = ErrorCode(905);
pub(crate) const CAPTURE_IMPLICIT: ErrorCode = ErrorCode(906);
pub(crate) const CAPTURED_EVENT: ErrorCode = ErrorCode(907);
pub(crate) const UPDATE_FAILURE: ErrorCode = ErrorCode(910);
pub(crate) const INVALID_CLUSTER_SIZE: ErrorCode = ErrorCode(912);

impl ErrorCode {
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

pub(crate) enum CallError {
    /// The call returns this code to the program, as CUDA's runtime would.
    Code(ErrorCode),
    /// The call cannot be simulated, so the program, or the test that it is running, has to end.
    Refused(Refusal),
    /// The program has ended.
    ProgramEnded,
}

pub(crate) type Result<T = ()> = std::result::Result<T, CallError>;

pub(crate) fn refuse<T>(message: String) -> Result<T> {
    Err(CallError::Refused(Refusal::Message(message)))
}

/// Refuses a call that we do not have.
pub(crate) fn lack<T>(call: &str) -> Result<T> {
    let is_about = |words: &[&str]| words.iter().any(|word| call.contains(word));
    let advice = if is_about(&["Tex", "Surf", "Array", "ChannelDesc"]) {
        "use plain global memory"
    } else if call.starts_with("cublas") {
        "of cuBLAS it has only the products of real matrices"
    } else {
        "leave that call out, or run the kernel from a launch file"
    };
    refuse(format!("the program calls `{call}`, which lanescope does not have; {advice}"))
}

impl From<ErrorCode> for CallError {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

impl From<std::io::Error> for CallError {
    fn from(_: std::io::Error) -> Self {
        Self::ProgramEnded
    }
}

/// A copy that the device refuses has an invalid value.
impl From<lanescope_sim::Error> for CallError {
    fn from(_: lanescope_sim::Error) -> Self {
        INVALID_VALUE.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_have_the_words_of_nvidias_runtime() {
        assert_eq!((ErrorCode(0).name(), ErrorCode(0).string()), ("cudaSuccess", "no error"));
        assert_eq!(INVALID_CONFIGURATION.string(), "invalid configuration argument");
        assert_eq!(ILLEGAL_ADDRESS.string(), "an illegal memory access was encountered");
        assert_eq!(COOPERATIVE_TOO_LARGE.name(), "cudaErrorCooperativeLaunchTooLarge");
        assert_eq!((ErrorCode(70).name(), ErrorCode(70).string()), (UNKNOWN, UNKNOWN));
    }
}
