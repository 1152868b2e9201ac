//! How a call can fail.

use crate::Refusal;

/// A `cudaError_t`, with the name and the words that programs print for it.
#[derive(Clone, Copy)]
pub(crate) struct Code(pub(crate) u32, pub(crate) &'static str, pub(crate) &'static str);

pub(crate) const SUCCESS: Code = Code(0, "cudaSuccess", "no error");
pub(crate) const INVALID_VALUE: Code = Code(1, "cudaErrorInvalidValue", "invalid argument");
pub(crate) const OUT_OF_MEMORY: Code = Code(2, "cudaErrorMemoryAllocation", "out of memory");
pub(crate) const INVALID_LAUNCH: Code = Code(9, "cudaErrorInvalidConfiguration", "invalid launch configuration");
pub(crate) const INVALID_SYMBOL: Code = Code(13, "cudaErrorInvalidSymbol", "invalid device symbol");
pub(crate) const INVALID_FUNCTION: Code = Code(98, "cudaErrorInvalidDeviceFunction", "invalid device function");
pub(crate) const INVALID_DEVICE: Code = Code(101, "cudaErrorInvalidDevice", "invalid device ordinal");
pub(crate) const INVALID_HANDLE: Code = Code(400, "cudaErrorInvalidResourceHandle", "invalid resource handle");
pub(crate) const ILLEGAL_ADDRESS: Code = Code(700, "cudaErrorIllegalAddress", "illegal memory access");
pub(crate) const ASSERTION: Code = Code(710, "cudaErrorAssert", "failed assertion on the device");
pub(crate) const MISALIGNED: Code = Code(716, "cudaErrorMisalignedAddress", "misaligned address");
pub(crate) const LAUNCH_FAILURE: Code = Code(719, "cudaErrorLaunchFailure", "launch failure");

impl Code {
    pub(crate) fn of(number: u32) -> Self {
        let arguments =
            [INVALID_VALUE, INVALID_LAUNCH, INVALID_SYMBOL, INVALID_FUNCTION, INVALID_DEVICE, INVALID_HANDLE];
        let mut all = arguments.into_iter().chain([
            SUCCESS,
            OUT_OF_MEMORY,
            ILLEGAL_ADDRESS,
            ASSERTION,
            MISALIGNED,
            LAUNCH_FAILURE,
        ]);
        all.find(|code| code.0 == number).unwrap_or(Self(number, "cudaErrorUnknown", "unknown error"))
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

/// Of a copy.
impl From<lanescope_sim::Error> for Stop {
    fn from(_: lanescope_sim::Error) -> Self {
        INVALID_VALUE.into()
    }
}
