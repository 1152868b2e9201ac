//! How a front end lends `ptxas` to the cycle model.

/// A kernel that `ptxas` should assemble, with line information.
#[derive(Clone, Copy, Debug, Hash)]
#[non_exhaustive]
pub struct Source<'a> {
    /// The module.
    pub ptx: &'a str,
    /// The name of its entry.
    pub kernel: &'a str,
    /// The value of `-arch`.
    pub target: &'a str,
    /// The value of `--fmad`.
    pub fmad: bool,
}

/// What `ptxas` has made of a kernel.
#[derive(Clone, Debug)]
pub struct Assembly {
    /// The registers of a thread.
    pub registers: u32,
    /// What `nvdisasm -g -c -hex` prints, or why it has printed nothing.
    pub disassembly: Result<String, String>,
}

/// Assembles a kernel, or says why it cannot.
pub type Assembler<'a> = &'a (dyn Fn(Source) -> Result<Assembly, String> + Sync);
