//! One call of any of the libraries, with what all their tables need to read arguments and to write results.

use crate::codes::Result;
use crate::context::{Caller, LEGACY, PER_THREAD};
use crate::program::Call;
use crate::server::Client;

pub(crate) struct Api<'a, 'b> {
    pub(crate) client: &'a Client,
    pub(crate) caller: &'a mut Caller<'b>,
    pub(crate) call: &'a Call,
}

/// The calls of one topic. It takes a call's name, and returns whether that is one of them.
pub(crate) type Family = fn(&mut Api, &str) -> Result<bool>;

/// A `dim3` that is passed as two words.
pub(crate) fn extents(xy: u64, z: u64) -> [u32; 3] {
    [xy as u32, (xy >> 32) as u32, z as u32]
}

impl Api<'_, '_> {
    /// Lets the first family that has the call carry it out, and returns whether one has.
    pub(crate) fn dispatch(&mut self, families: &[Family], name: &str) -> Result<bool> {
        for family in families {
            if family(self, name)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn put_word(&self, address: u64, word: u64) -> Result {
        self.caller.write(address, &word.to_ne_bytes())
    }

    pub(crate) fn put_int(&self, address: u64, int: u64) -> Result {
        self.caller.write(address, &(int as u32).to_ne_bytes())
    }

    /// Writes a result that the program need not ask for.
    pub(crate) fn put_optional_word(&self, address: u64, word: u64) -> Result {
        if address == 0 { Ok(()) } else { self.put_word(address, word) }
    }

    pub(crate) fn put_optional_int(&self, address: u64, int: u64) -> Result {
        if address == 0 { Ok(()) } else { self.put_int(address, int) }
    }

    pub(crate) fn put_words(&self, address: u64, words: &[u64]) -> Result {
        if words.is_empty() { Ok(()) } else { self.caller.write(address, bytemuck::cast_slice(words)) }
    }

    /// Writes as much of a text as fits a buffer of `length` bytes, and a zero.
    pub(crate) fn put_text(&self, address: u64, length: u64, text: &str) -> Result {
        let fitting = text.len().min((length as u32 as usize).saturating_sub(1));
        self.caller.write(address, &[&text.as_bytes()[..fitting], &[0]].concat())
    }

    /// The words of a struct of more than 16 bytes that is passed by value. x86-64 copies it to the stack, where it
    /// starts at that word. AArch64 passes a pointer to it, as that argument.
    pub(crate) fn by_value<const N: usize>(&self, stack_word: usize, argument: usize) -> Result<[u64; N]> {
        const REGISTERS: usize = 6;
        if cfg!(target_arch = "x86_64") {
            Ok(std::array::from_fn(|index| self.call.arguments[REGISTERS + stack_word + index]))
        } else {
            self.caller.words(self.call.arguments[argument])
        }
    }

    pub(crate) fn int_at(&self, address: u64) -> Result<u32> {
        Ok(bytemuck::pod_read_unaligned(&self.caller.read(address, 4)?))
    }

    pub(crate) fn text(&self, address: u64) -> Result<String> {
        self.caller.program.text(address)
    }

    /// The address of a copy of a text in the program.
    pub(crate) fn lasting_text(&self, text: &str) -> Result<u64> {
        let mut texts = self.client.texts.lock();
        let address = texts.get(text).copied().map_or_else(|| self.caller.program.allocate_string(text), Ok)?;
        Ok(*texts.entry(text.into()).or_insert(address))
    }

    /// A program that was compiled with `--default-stream per-thread` calls other names.
    pub(crate) fn stream(&self, handle: u64) -> Result<u64> {
        let default = if self.call.name.contains("_pt") { PER_THREAD } else { LEGACY };
        self.caller.stream(if handle == 0 { default } else { handle })
    }

    /// Fails with the sticky error, if a kernel has left one.
    pub(crate) fn check_fault(&self) -> Result {
        Ok(self.caller.fault.map_or(Ok(()), Err)?)
    }
}
