//! Code that a program loads while it runs, and the variables of modules. A library is a module, and a kernel a
//! function.

use std::sync::Arc;

use crate::api::Api;
use crate::codes::{FILE_NOT_FOUND, Result};
use crate::context::Source;
use crate::fatbin::Image;

fn add_module(api: &mut Api, result: u64, image: Image) -> Result {
    let module = api.caller.registry.add_module(Source::Image(Arc::new(image)));
    api.caller.load(module)?;
    api.put_word(result, module)
}

impl Api<'_, '_> {
    /// Reads the file whose path the program has passed.
    pub(crate) fn read_file(&self, path: u64) -> Result<Vec<u8>> {
        let path = self.caller.program.proc("cwd").join(self.text(path)?);
        Ok(path.is_file().then(|| std::fs::read(&path).ok()).flatten().ok_or(FILE_NOT_FOUND)?)
    }
}

pub(super) fn call(api: &mut Api, name: &str) -> Result<bool> {
    match (name, api.call.arguments) {
        ("cudaLibraryLoadData", [result, code, ..]) => add_module(api, result, api.caller.read_image(code)?)?,
        ("cudaLibraryLoadFromFile", [result, path, ..]) => {
            add_module(api, result, api.caller.image_of(&api.read_file(path)?, None)?)?
        }
        ("cudaLibraryUnload", [module, ..]) => api.caller.registry.remove_module(module)?,
        ("cudaLibraryGetKernel", [result, module, name, ..]) => {
            let kernel = api.caller.find_kernel(module, api.text(name)?)?;
            api.put_word(result, kernel)?;
        }
        ("cudaLibraryGetKernelCount", [result, module, ..]) => {
            let count = api.caller.kernel_names(module)?.len();
            api.put_int(result, count as u64)?;
        }
        ("cudaLibraryEnumerateKernels", [result, count, module, ..]) => {
            let names = api.caller.kernel_names(module)?.into_iter().take(count as u32 as usize);
            let kernels = names.map(|name| api.caller.find_kernel(module, name)).collect::<Result<Vec<_>>>()?;
            api.put_words(result, &kernels)?;
        }
        ("cudaLibraryGetGlobal", [address_result, size_result, module, name, ..]) => {
            let name = api.text(name)?;
            let (address, bytes) = api.caller.find_variable(module, &name)?;
            api.put_optional_word(address_result, address).and(api.put_optional_word(size_result, bytes))?;
        }
        ("cudaGetSymbolAddress" | "cudaGetSymbolSize", [result, symbol, ..]) => {
            let (address, bytes) = api.caller.variable(symbol)?;
            api.put_word(result, if name.ends_with("Size") { bytes } else { address })?;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
