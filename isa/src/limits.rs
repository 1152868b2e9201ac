//! Bounds on input, so that none can exhaust the host.

/// How much a device accepts. Start from the default, which is well above real use, and set fields.
///
/// A refusal names the flag of the command that sets the field: see `docs/reference/limits.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of a module's text. A value above the default also raises the number of statements that a kernel may
    /// have.
    pub ptx_bytes: u64,
    /// Levels of brackets and operators in an expression, and of braces in a function.
    pub nesting: u64,
    /// The 32-bit registers that a kernel and its functions declare. One in 128 of these may be in use at once.
    pub registers: u64,
    /// What calls and `alloca` may add to a thread's local memory. A call takes at least 16 bytes.
    pub stack_bytes: u64,
    /// All allocations and `.global` variables together.
    pub buffer_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { ptx_bytes: 256 << 20, nesting: 256, registers: 1 << 22, stack_bytes: 256 << 10, buffer_bytes: 16 << 30 }
    }
}

impl Limits {
    /// The highest limits, to which higher values are clamped. Lines, registers and local addresses have 32 bits, and
    /// the parser recurses on the caller's stack.
    pub const HIGHEST: Self =
        Self { ptx_bytes: 2 << 30, nesting: 1024, registers: 1 << 28, stack_bytes: 1 << 30, buffer_bytes: u64::MAX };

    pub(crate) fn clamped(self) -> Self {
        Self {
            ptx_bytes: self.ptx_bytes.min(Self::HIGHEST.ptx_bytes),
            nesting: self.nesting.min(Self::HIGHEST.nesting),
            registers: self.registers.min(Self::HIGHEST.registers),
            stack_bytes: self.stack_bytes.min(Self::HIGHEST.stack_bytes),
            ..self
        }
    }

    /// The statements, labels and declarations of a kernel with its functions, or of a module outside its functions.
    /// Each takes up to some KiB, however short its text.
    pub(crate) fn items(self) -> usize {
        (self.ptx_bytes.max(Self::default().ptx_bytes) / 128) as usize
    }

    /// The most rows in a warp's register file, which make 4 MiB by default. A GPU thread has 255 registers.
    pub(crate) fn rows(self) -> usize {
        self.registers as usize / 128
    }

    /// Pairs of a register and a branch that it is live across. They bound the memory and the time of the analyses, by
    /// default at some hundred times what the largest real kernels need.
    pub(crate) fn live_pairs(self) -> usize {
        self.registers as usize * 4
    }
}

pub(crate) const RAISE_PTX_BYTES: &str = "`--max-ptx-size` raises the limit";
pub(crate) const RAISE_NESTING: &str = "`--max-nesting` raises the limit";
pub(crate) const RAISE_REGISTERS: &str = "`--max-registers` raises the limit";
