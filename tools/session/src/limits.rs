//! The flags that raise limits: see `docs/reference/limits.md`.

use clap::builder::RangedU64ValueParser;
use lanescope_sim::Limits;

#[derive(Clone, Default, clap::Args)]
pub struct LimitFlags {
    /// The largest PTX, as in 512M or 1GiB [default: 256MiB]
    #[arg(long, value_name = "SIZE", help_heading = HEADING, value_parser = size(Limits::HIGHEST.ptx_bytes))]
    max_ptx_size: Option<u64>,
    /// The most levels of brackets or braces in the PTX [default: 256]
    #[arg(long, value_name = "N", help_heading = HEADING, value_parser = count(Limits::HIGHEST.nesting))]
    max_nesting: Option<u64>,
    /// The most registers that a kernel declares; one in 128 may be in use at once [default: 4194304]
    #[arg(long, value_name = "N", help_heading = HEADING, value_parser = count(Limits::HIGHEST.registers))]
    max_registers: Option<u64>,
    /// A thread's stack, which bounds the depth of calls [default: 256KiB]
    #[arg(long, value_name = "SIZE", help_heading = HEADING, value_parser = size(Limits::HIGHEST.stack_bytes))]
    max_stack_size: Option<u64>,
    /// All buffers together [default: 16GiB]
    #[arg(long, value_name = "SIZE", help_heading = HEADING, value_parser = size(Limits::HIGHEST.buffer_bytes))]
    max_buffer_memory: Option<u64>,
}

pub(crate) const HEADING: &str = "Limits";

fn count(highest: u64) -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..=highest)
}

fn size(highest: u64) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes) if bytes <= highest => Ok(bytes),
        Ok(_) => Err(format!("it can be at most {}GiB", highest >> 30)),
        Err(_) => Err("expected a number of bytes, or a size like 512M or 2GiB".into()),
    }
}

impl LimitFlags {
    pub fn get(&self) -> Limits {
        let mut limits = Limits::default();
        limits.ptx_bytes = self.max_ptx_size.unwrap_or(limits.ptx_bytes);
        limits.nesting = self.max_nesting.unwrap_or(limits.nesting);
        limits.registers = self.max_registers.unwrap_or(limits.registers);
        limits.stack_bytes = self.max_stack_size.unwrap_or(limits.stack_bytes);
        limits.buffer_bytes = self.max_buffer_memory.unwrap_or(limits.buffer_bytes);
        limits
    }
}
