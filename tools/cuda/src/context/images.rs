//! Finds the PTX in what a program loads: a fat binary, a cubin, or the text itself.

use lanescope_sim::link;

use super::Caller;
use crate::builds::rebuild_advice;
use crate::codes::{CallError, INVALID_IMAGE, NO_KERNEL_IMAGE, Result, refuse};
use crate::fatbin::{self, Contents, Image, field};
use crate::{Refusal, cubins};

/// `nvcc` registers a wrapper: this number, a version, the address of a fat binary, and in version 2 the address of a
/// list with the fat binaries of the files that were linked into that one.
const WRAPPER_MAGIC: u64 = 0x4662_43b1;
const LINKED_VERSION: u64 = 2;

fn text_image(ptx: String) -> Image {
    let target =
        ptx.lines().find_map(|line| line.trim_start().strip_prefix(".target")?.trim_start().strip_prefix("sm_"));
    let digits = target.and_then(|target| target.split(|c: char| !c.is_ascii_digit()).next());
    Image { target: digits.and_then(|digits| digits.parse().ok()).unwrap_or(0), binary: None, ptx }
}

fn linked(images: Vec<Image>) -> Option<Image> {
    let ptx = link(&images.iter().map(|image| &image.ptx[..]).collect::<Vec<_>>());
    Some(Image { ptx, ..images.into_iter().next()? })
}

impl Caller<'_> {
    fn lacks_ptx(&self, address: Option<u64>) -> CallError {
        let message = match address.and_then(|address| self.program.file_at(address)) {
            Some(file) => format!("`{}` has only machine code, and no PTX. {}", file.display(), rebuild_advice(&file)),
            None => {
                "the program loads machine code that was not compiled under `lanescope exec`, so its PTX is not known. \
                 Remove it from the cache of the tool that has compiled it, or build it again under `exec`"
                    .into()
            }
        };
        CallError::Refused(Refusal::Message(message))
    }

    /// The image in a fat binary, or `None` if it has only machine code whose PTX is not known.
    fn unpack(&self, fatbin: &[u8]) -> Result<Option<Image>> {
        match fatbin::contents(fatbin, self.frontend.gpu().capability().into(), self.frontend.limits().ptx_bytes) {
            Ok(Contents::Ptx(image)) => Ok(Some(image)),
            Ok(Contents::MachineCode(cubin)) => Ok(cubins::ptx_of(&cubin).map(text_image)),
            Ok(Contents::Nothing) => Err(NO_KERNEL_IMAGE.into()),
            Err(why) => refuse(format!("a module cannot be simulated: {why}")),
        }
    }

    /// Reads the bytes of a fat binary, a cubin or a text, whose size only they themselves tell.
    fn read_code(&self, address: u64) -> Result<Vec<u8>> {
        let start = self.read(address, 4)?;
        let bytes = if start == cubins::MAGIC {
            cubins::size(&self.read(address, cubins::HEADER_BYTES)?)
        } else if field(&start, 0, 4) == Some(fatbin::MAGIC) {
            fatbin::size(&self.read(address, fatbin::HEADER_BYTES)?).ok()
        } else {
            return Ok(self.program.text(address)?.into());
        };
        self.read(address, bytes.ok_or(INVALID_IMAGE)?)
    }

    /// The image in the bytes of a module. `address` is where the program has them, if it does.
    pub(crate) fn image_of(&self, code: &[u8], address: Option<u64>) -> Result<Image> {
        let image = if code.starts_with(cubins::MAGIC) {
            cubins::ptx_of(code).map(text_image)
        } else if field(code, 0, 4) == Some(fatbin::MAGIC) {
            self.unpack(code)?
        } else {
            let text = String::from_utf8_lossy(code);
            Some(text_image(
                Some(text.trim_end_matches('\0')).filter(|text| text.contains(".version")).ok_or(INVALID_IMAGE)?.into(),
            ))
        };
        image.ok_or_else(|| self.lacks_ptx(address))
    }

    pub(crate) fn read_image(&self, address: u64) -> Result<Image> {
        if field(&self.read(address, 4)?, 0, 4) != Some(WRAPPER_MAGIC) {
            return self.image_of(&self.read_code(address)?, Some(address));
        }
        let [magic_and_version, fatbin, mut list] = self.words(address)?;
        if magic_and_version >> 32 != LINKED_VERSION {
            return self.image_of(&self.read_code(fatbin)?, Some(fatbin));
        }
        let mut images = Vec::new();
        while let [file @ (1..)] = self.words(list)? {
            // A file without PTX, as NVIDIA's device runtime is, matters only if a kernel uses it. That is refused by
            // name.
            match self.unpack(&self.read_code(file)?) {
                Err(CallError::Code(NO_KERNEL_IMAGE)) if !images.is_empty() => {}
                image => images.extend(image?),
            }
            list += 8;
        }
        linked(images).ok_or_else(|| self.lacks_ptx(Some(address)))
    }

    /// Keeps the PTX of a cubin in the program's memory.
    pub(crate) fn keep_ptx(&self, cubin: u64, ptx: &str) -> Result {
        cubins::keep(&self.read_code(cubin)?, ptx);
        Ok(())
    }
}
