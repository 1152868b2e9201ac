//! Recognises the formats that users pass in place of PTX, and says how to get PTX from each.

pub(super) struct Format {
    /// The format's name, worded to follow "it is".
    pub(super) name: &'static str,
    pub(super) advice: &'static str,
}

const COMPILE: &str = "compile its source with `nvcc -ptx`, or name that as `source` in the launch file";
const EXTRACT: &str = "`cuobjdump -ptx FILE > kernel.ptx` takes out the PTX that it has";
const EXTRACT_OR_RUN: &str =
    "`cuobjdump -ptx FILE > kernel.ptx` takes out the PTX that it has, and `lanescope exec` runs a whole program";
pub(super) const USE_NVCC: &str = "`nvcc -ptx` writes PTX";
const USE_TRITON: &str =
    "a compiled Triton kernel has its PTX in `.asm[\"ptx\"]`, and the Python package runs it as it is";
const EM_CUDA: [u8; 2] = 190u16.to_le_bytes();

/// Recognises a binary format by the first bytes of a file.
pub(super) fn binary(start: &[u8]) -> Option<Format> {
    let (name, advice) = match start {
        [0x7f, b'E', b'L', b'F', ..] => match start.get(16..20) {
            Some(&[_, _, low, high]) if [low, high] == EM_CUDA => ("a cubin, which is machine code", COMPILE),
            Some([1, 0, ..]) => ("an object file", EXTRACT),
            _ => ("a program or a shared library", EXTRACT_OR_RUN),
        },
        [0x50, 0xed, 0x55, 0xba, ..] => ("a fat binary", EXTRACT),
        [b'!', b'<', b'a', b'r', b'c', b'h', b'>', ..] => ("a static library", EXTRACT),
        [b'M', b'Z', 0x90, 0, ..] | [0x64, 0x86, _, 0, ..] => ("a Windows program or object file", EXTRACT),
        [b'B', b'C', 0xc0, 0xde, ..] => ("LLVM bitcode", COMPILE),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed", "unpack it first"),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] | [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            ("a tensor file", "name it as the `file` of a buffer")
        }
        _ => return None,
    };
    Some(Format { name, advice })
}

/// Recognises a text format other than PTX. Returns `None` if the text starts as PTX does, or if the format is unknown.
pub(super) fn text(text: &str) -> Option<Format> {
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let has_line =
        |starts: &[&str]| text.lines().any(|line| starts.iter().any(|start| line.trim_start().starts_with(start)));
    let (name, advice) = match lanescope_isa::significant_tokens(text).next() {
        Some(".version") => return None,
        None => ("empty", USE_NVCC),
        _ if text.trim_end().trim_end_matches('\0').contains('\0') => {
            ("binary, or UTF-16 without a byte-order mark", USE_NVCC)
        }
        _ if has_line(&[".headerflags", "code for sm_", ".elftype"]) => ("SASS, which is machine code", COMPILE),
        _ if has_line(&["tt.func"]) => ("Triton's IR", USE_TRITON),
        _ if has_line(&["target triple", "define "]) => ("LLVM's IR", "`llc -march=nvptx64` compiles it"),
        _ if has_line(&["import ", "def ", "@triton"]) => ("Python source", USE_TRITON),
        _ if has(&["__global__", "__device__"]) || has_line(&["#include"]) => {
            ("CUDA source", "compile it with `nvcc -ptx`, or name it as `source` in the launch file, as a `.cu` file")
        }
        _ if has_line(&["[buffers"]) => ("a launch file", "`lanescope run` takes it"),
        _ => return None,
    };
    Some(Format { name, advice })
}
