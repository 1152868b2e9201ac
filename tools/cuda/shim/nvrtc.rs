//! Two functions that stand in front of NVRTC's own, so that its code has line information and its PTX is kept.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr, slice};

const RTLD_LAZY_IF_LOADED: c_int = 0x1 | 0x4;
/// `NVRTC_ERROR_INTERNAL_ERROR`
const INTERNAL_ERROR: c_int = 11;

/// Each of NVRTC's functions that is called here takes a program and up to two more words.
type Function = extern "C" fn(*mut c_void, usize, usize) -> c_int;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

/// Calls a function of the NVRTC that the program has loaded.
fn call(name: &CStr, program: *mut c_void, first: usize, second: usize) -> c_int {
    // SAFETY: the names are C strings, and the symbol is a function whose arguments lie where words do.
    unsafe {
        let loaded = [c"libnvrtc.so.13", c"libnvrtc.so.12"].map(|name| dlopen(name.as_ptr(), RTLD_LAZY_IF_LOADED));
        let library = loaded.into_iter().find(|library| !library.is_null());
        let function = library.map_or(ptr::null_mut(), |library| crate::dlsym(library, name.as_ptr()));
        mem::transmute::<*mut c_void, Option<Function>>(function)
            .map_or(INTERNAL_ERROR, |call| call(program, first, second))
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcCompileProgram(program: *mut c_void, count: c_int, options: *const *const c_char) -> c_int {
    let mut options = match usize::try_from(count) {
        // SAFETY: the program passes that many C strings.
        Ok(count) if !options.is_null() => unsafe { slice::from_raw_parts(options, count) }.to_vec(),
        _ => Vec::new(),
    };
    let has_lines = options.iter().any(|&option| {
        // SAFETY: it is one of those strings.
        let option = unsafe { CStr::from_ptr(option) };
        [c"-lineinfo", c"--generate-line-info", c"-G", c"--device-debug"].contains(&option)
    });
    if !has_lines {
        options.push(c"-lineinfo".as_ptr());
    }
    call(c"nvrtcCompileProgram", program, options.len(), options.as_ptr() as usize)
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetCUBIN(program: *mut c_void, cubin: *mut c_char) -> c_int {
    let result = call(c"nvrtcGetCUBIN", program, cubin as usize, 0);
    let size = |name| {
        let mut bytes = 0_usize;
        call(name, program, &raw mut bytes as usize, 0);
        bytes
    };
    let mut ptx = vec![0_u8; size(c"nvrtcGetPTXSize") + 1];
    if result == 0 && size(c"nvrtcGetCUBINSize") > 0 && call(c"nvrtcGetPTX", program, ptx.as_mut_ptr() as usize, 0) == 0
    {
        crate::forward("lanescopeKeepPtx", 0, &[cubin as u64, ptx.as_ptr() as u64]);
    }
    result
}
