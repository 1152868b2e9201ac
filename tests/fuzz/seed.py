"""Fills `corpus/TARGET` with inputs that are made from the repository's own files."""

import hashlib
import io
import json
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MAX_BYTES = 32768
BANNER = "\nFatbin ptx code:\n================\narch = sm_{}\ncompressed\n\n"
# As in `tests/suites/files.rs`.
HEADER = ".version 8.7 .target sm_90 .address_size 64\n"
PROLOGUE = """.entry test(.param .u64 out) { .reg .pred %p<4>; .reg .b32 %r<16>, %t, %b; .reg .b64 %a<4>, %out;
ld.param.u64 %out, [out]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;"""
# One `mma`, so that shapes and intents matter, and a parameter of each kind.
LAUNCHED = """.version 8.0 .target sm_80 .address_size 64
.entry _Z4tilePfS_S_if1S(.param .u64 a, .param .u64 b, .param .u64 c, .param .u32 n, .param .f32 x, .param .b8 s[16]) {
.reg .b32 %r<8>; .reg .f32 %f<4>; .reg .b64 %a<3>;
ld.param.u64 %a0, [a]; ld.param.u64 %a1, [b]; ld.param.u64 %a2, [c]; ld.param.f32 %f0, [x];
mov.u32 %r0, %laneid; shr.u32 %r1, %r0, 2; and.b32 %r0, %r0, 3; mad.lo.u32 %r0, %r1, 4, %r0;
mad.wide.u32 %a0, %r0, 4, %a0; mad.wide.u32 %a1, %r0, 4, %a1; mad.wide.u32 %a2, %r0, 8, %a2;
ld.global.b32 %r2, [%a0]; ld.global.b32 %r3, [%a0+128]; ld.global.b32 %r4, [%a1];
mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%f0,%f1,%f2,%f3}, {%r2,%r3}, {%r4}, {%f0,%f0,%f0,%f0};
st.global.v2.f32 [%a2], {%f0,%f1}; st.global.v2.f32 [%a2+256], {%f2,%f3};
}"""
LAUNCH = """ptx = "kernel.ptx"
kernel = "tile"
grid = [1, 1]
block = [32]
shared = 0
args = ["A", "B", "C", 256, 0.125, { bytes = "04000000 00000000 00000000 00000000", pointers = { 8 = "A" } }]
%s
[buffers]
A = { file = "x.npy", dtype = "f16", shape = [16, 8] }
B = { dtype = "f16", shape = [8, 8], fill = "normal", seed = 1 }
C = { dtype = "f32", shape = [16, 8], expect = { file = "x.safetensors", key = "x", atol = 1e-3, rtol = 1e-3 } }
"""
OPTIONS = """x = word; // lanescope: allow uninitialized, race: it is set by the caller
allow=uninitialized@kernel.cu:2
allow=copy<int>,race@kernel.cu:1,kernel.cu:2
blocks=0:2,-1
blocks=sample
deny=unchecked,bank-conflict
checks=banks,hazards
arch=sm_80
max_ptx_size=1.5MiB
atol=1e-3
O[3, 7]
torch.bfloat16
-DTILE -I include --std c++17 -Xptxas -v -optf flags.txt -O3
"""


def files(pattern: str) -> list[Path]:
    folders = [
        "tests/data/cases",
        "tests/data/files",
        "tests/data/fragments",
        "tests/data/advice",
        "scenarios/examples",
    ]
    return sorted(path for folder in folders for path in (ROOT / folder).rglob(pattern))


def npy(descr: str, fortran: bool, shape: tuple[int, ...], size: int) -> bytes:
    header = f"{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n".encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + bytes(at % 61 for at in range(size))


def safetensors(dtype: str, shape: list[int], size: int) -> bytes:
    tensors = {"__metadata__": {"by": "seed"}, "x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}
    header = json.dumps(tensors).encode()
    return struct.pack("<Q", len(header)) + header + bytes(at % 61 for at in range(size))


def kernels() -> Iterator[str]:
    yield LAUNCHED
    for path in files("*.ptx"):
        text = path.read_text()
        if "KERNEL {" in text:
            yield HEADER + re.sub(r"//.*", "", text).replace("KERNEL {", PROLOGUE)
            continue
        lines = re.sub(r"[ \t]+", " ", re.sub(r"//.*", "", text)).splitlines(keepends=True)
        yield "".join(line.lstrip() for line in lines)
        if path.parent.parent.name in ("forms", "instructions"):
            # These are long and straight, so each piece runs after their start.
            yield from ("".join([*lines[:40], *lines[at : at + 80], "}"]) for at in range(40, len(lines) - 90, 80))


def parse() -> Iterator[bytes]:
    yield from (text.encode() for text in kernels() if len(text) < 8192)
    with_calls = [text for text in kernels() if ".func" in text and len(text) < 8192]
    yield from (f"{text}\f{text.replace('.entry ', '.entry other_')}".encode() for text in with_calls)
    yield LAUNCHED.replace("\n", "\r\n").encode("utf-16")
    yield ("member a.a:a.o:" + BANNER.format(80) + LAUNCHED + BANNER.format(90) + LAUNCHED).encode()
    yield from (path.read_bytes()[:2048] for path in files("*.cu")[:2] + files("*.py"))


def execute() -> Iterator[bytes]:
    for index, text in enumerate(kernels()):
        switches = [0x3F, 0x27, 0x3F, 0x20, 0x3F, 0xE7][index % 6]
        shape = 0x22 if "mma" in text else 0x25 if "bar" in text or "%b" in text else 0x10
        yield text.encode() + bytes([switches, shape, index % 2, 20])


def layout() -> Iterator[bytes]:
    for path in sorted((ROOT / "layout/tests/data").glob("*.jsonl")):
        cases = map(json.loads, path.read_text().splitlines()[::5])
        yield from (case.get("expr", case.get("type")).encode() for case in cases)
    yield from (block.encode() for block in (ROOT / "layout/tests/data/printed.txt").read_text().split("\n\n"))
    for path in sorted((ROOT / "layout/tests/data/pasted").iterdir()):
        yield path.read_bytes()
        yield from path.read_bytes().split(b"\n\n")
    for path in [ROOT / "tests/suites/layout.rs", *sorted((ROOT / "layout/tests").glob("*.rs"))]:
        for literal in re.findall(r'"([^"{]*\([^"{]*)"', path.read_text()):
            yield literal.encode() + b"\n--smem Sw<3,3,3> o 0 o (64,64):(64,1)" * ("copy" in literal)


def launch() -> Iterator[bytes]:
    folder = HERE / "corpus/launch-files"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.ptx").write_text(LAUNCHED)
    (folder / "x.npy").write_bytes(npy("<u2", False, (128,), 256))
    (folder / "x.safetensors").write_bytes(safetensors("F32", [16, 8], 512))
    for line in ["", "registers = 64", 'intent = "C[m,n] = A[m,k] * B[n,k]"', 'intent = ["C[n,m] = A[k,m] * B[n,k]"]']:
        yield (LAUNCH % line).encode()
    for path in files("*.toml"):
        yield path.read_bytes()
        yield from ((LAUNCH % line).encode() for line in re.findall("intent.*", path.read_text()))


def tensor() -> Iterator[bytes]:
    for descr in ["<f4", ">f8", "<f2", "|u1", "|b1", "<i8", ">u2", "|V2"]:
        yield from (npy(descr, fortran, shape, 192) for fortran in (False, True) for shape in [(), (2, 3, 4), (0, 2)])
    for dtype, width in [("F32", 4), ("BF16", 2), ("F8_E4M3", 1), ("BOOL", 1), ("I64", 8)]:
        yield safetensors(dtype, [2, 3], 6 * width)
    yield from (path.read_bytes()[:2048] for path in files("*.safetensors"))
    for compression in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
        with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
            archive.writestr("x.npy", npy("<f4", False, (2, 3), 24))
        yield file.getvalue()
    maps = (ROOT / "tests/data/hardware/driver_tensor_maps.csv").read_text()
    yield from (bytes.fromhex(encoded).ljust(128, b"\0") for encoded in re.findall("[0-9a-f]{128}", maps))


def machine_code() -> Iterator[bytes]:
    """The recorded kernel, and more where `ptxas` and `nvdisasm` are installed."""
    recorded = ROOT / "tests/data/hardware/unrolled"
    yield (recorded / "kernel.ptx").read_bytes() + b"\f" + (recorded / "nvdisasm.txt").read_bytes()
    if not (shutil.which("ptxas") and shutil.which("nvdisasm")):
        return
    script = "cat > kernel.ptx && ptxas -arch=sm_90 -lineinfo kernel.ptx -o cubin && nvdisasm -g -c -hex cubin"
    with tempfile.TemporaryDirectory() as folder:
        for ptx in [text.encode() for text in kernels() if len(text) < 2048][::5]:
            result = subprocess.run(script, shell=True, cwd=folder, input=ptx, capture_output=True)
            if result.returncode == 0:
                yield ptx + b"\f" + re.sub(rb"[ \t]+", b" ", result.stdout)


def options() -> Iterator[bytes]:
    yield from (line.encode() for line in OPTIONS.splitlines())
    yield OPTIONS.encode()


def fatbin() -> Iterator[bytes]:
    """One small kernel from `nvcc -fatbin`, with each `--compress-mode`."""
    yield from (path.read_bytes() for path in sorted((HERE / "seeds").glob("*.fatbin")))


if __name__ == "__main__":
    sources = [parse, execute, layout, launch, tensor, fatbin, machine_code, options]
    source = {seeds.__name__: seeds for seeds in sources}[sys.argv[1]]
    corpus = HERE / "corpus" / sys.argv[1]
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in source():
        if len(seed) <= MAX_BYTES:
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
