"""Builds the cases in ../fragments, runs each, and compares its outputs with a float64 reference.

    fragments.py LANESCOPE [NAME ...]

Needs NumPy, safetensors, Triton, and `nvcc` in the PATH or in $NVCC. No GPU is used. Right kernels must match their
reference and the others must not, and none may have a finding other than a bank conflict or, if it is wrong, a wrong
fragment.
"""

import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors
from fragments_cases import CASES, Array, Buffer, Case, Cuda, Triton
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parent.parent / "data/fragments"
SOURCES = ROOT / "src"


def compile_cuda(kernel: Cuda) -> str:
    command = [os.environ.get("NVCC", "nvcc"), "-arch=sm_80", "-ptx", "-G" if kernel.debug else "-lineinfo"]
    command += [f"-D{name}" for name in kernel.defines]
    with tempfile.TemporaryDirectory() as scratch:
        ptx = Path(scratch, "kernel.ptx")
        subprocess.run([*command, kernel.file, "-o", str(ptx)], cwd=SOURCES, check=True)
        # A file may hold several kernels, and the case keeps only the one that it launches.
        others = rf"(?ms)^\.visible \.entry (?!{kernel.name}\().*?(?=^\t// \.globl|^\t\.file)"
        return re.sub(others, "", ptx.read_text())


def compile_triton(kernel: Triton, case: Case) -> tuple[str, int]:
    """The PTX and its dynamic shared memory, specialised on multiples of 16 as a launch would be."""
    triton = importlib.import_module("triton")
    function = getattr(importlib.import_module("kernels"), kernel.name)
    names = {"f16": "fp16", "f32": "fp32", "e4m3": "fp8e4nv"}
    types = ["*" + names.get(buffer.dtype, buffer.dtype) for buffer in case.buffers.values()]
    types += ["i32"] * len(case.sizes) + ["constexpr"] * len(kernel.constants)
    values = [0] * len(case.buffers) + list(case.sizes)
    source = triton.compiler.ASTSource(
        function,
        dict(zip(function.arg_names, types, strict=True)),
        constexprs=kernel.constants,
        attrs={(index,): [["tt.divisibility", 16]] for index, value in enumerate(values) if value % 16 == 0},
    )
    target = triton.backends.compiler.GPUTarget("cuda", 89 if "*fp8e4nv" in types else 80, 32)
    compiled = triton.compile(source, target=target, options={"num_warps": case.threads // 32, "num_stages": 3})
    return compiled.asm["ptx"], compiled.metadata.shared


def portable(ptx: str) -> str:
    """`ptx` with relative paths, and without comments or the debug sections that `.loc` does not need."""

    def relative(found: re.Match[str]) -> str:
        name = Path(found[2]).name
        return f'{found[1]}"{"../../src/" if (SOURCES / name).exists() else ""}{name}"'

    ptx = re.sub(r'(\.file\s+\d+\s+)"([^"]*)".*', relative, ptx)
    ptx = re.sub(r"\.section\s+\.debug_(?!str)\w+\s*\{[^}]*\}", "", ptx).replace(", debug\n", "\n")
    header, version, body = ptx.partition(".version")
    lines = (line.partition("//")[0].rstrip() for line in (version + body).splitlines())
    return header + "".join(f"{line}\n" for line in lines if line)


def declaration(buffer: Buffer, seed: int) -> str:
    if buffer.data is not None:
        return 'file = "inputs.safetensors"'
    fill = f', fill = "normal", seed = {seed}' if buffer.random else ""
    return f'dtype = "{buffer.dtype}", shape = {list(buffer.shape)}{fill}'


def build(case: Case, folder: Path) -> None:
    args: list[str | int] = [*case.buffers, *case.sizes]
    if isinstance(case.kernel, Cuda):
        ptx = compile_cuda(case.kernel)
        shared = case.kernel.shared
    else:
        ptx, shared = compile_triton(case.kernel, case)
        args += [0, 0]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.ptx").write_text(portable(ptx))
    if inputs := {name: buffer.data for name, buffer in case.buffers.items() if buffer.data is not None}:
        save_file(inputs, folder / "inputs.safetensors")
    lines = [f"# {case.about}", 'ptx = "kernel.ptx"', f"grid = {list(case.grid)}", f"block = [{case.threads}]"]
    lines += [f"shared = {shared}"] if shared else []
    lines += [f"args = {json.dumps(args)}", "", "[buffers]"]
    lines += [
        f"{name} = {{ {declaration(buffer, seed)} }}" for seed, (name, buffer) in enumerate(case.buffers.items(), 1)
    ]
    (folder / "launch.toml").write_text("\n".join(lines) + "\n")


def decode(dtype: str, data: bytes) -> Array:
    if dtype == "BF16":
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    if dtype == "F8_E4M3":
        bits = np.frombuffer(data, np.uint8).astype(np.uint16)
        return ((bits & 0x80) << 8 | (bits & 0x7F) << 7).view(np.float16).astype(np.float64) * 256
    values = np.frombuffer(data, f"{dtype[0].lower()}{int(dtype[1:]) // 8}")
    return values.astype(np.float64 if dtype[0] == "F" else np.int64)


def check(case: Case, folder: Path, lanescope: str) -> list[str]:
    """Runs a built case, and lists its problems."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.safetensors")
        report = Path(scratch, "report.json")
        command = [lanescope, "run", str(folder / "launch.toml"), "--out", str(out), "--json", str(report)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if not out.exists():
            return [done.stderr]
        kinds = {finding["kind"] for finding in json.loads(report.read_text())["findings"]}
        stored = safetensors.deserialize(out.read_bytes())  # type: ignore[no-untyped-call]
    tensors = {name: decode(tensor["dtype"], tensor["data"]).reshape(tensor["shape"]) for name, tensor in stored}
    problems = sorted(kinds - {"bank-conflict"} - ({"wrong-fragment"} if case.group == "wrong" else set()))
    error = np.max(
        [
            np.abs(tensors[name].ravel() - expected.ravel()).max() / np.abs(expected).max()
            for name, expected in case.reference(tensors).items()
        ]
    )
    if not (error <= case.tolerance if case.group == "right" else error > 0.1):
        problems.append(f"the largest error is {error:.2g} of the largest value")
    if case.group != "right" and not any(
        f"// fault: {case.name}\n" in source.read_text() for source in SOURCES.glob("*.cu")
    ):
        problems.append("no line is marked as the fault")
    return problems


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    lanescope, *names = sys.argv[1:]
    if unknown := set(names) - {case.name for case in CASES}:
        sys.exit(f"no such case: {', '.join(sorted(unknown))}")
    sys.path.append(str(SOURCES))
    failed = False
    for case in CASES:
        if case.name in names or not names:
            folder = ROOT / case.group / case.name
            build(case, folder)
            problems = check(case, folder, lanescope)
            print(f"{case.group}/{case.name}: {'; '.join(problems) or 'ok'}", flush=True)
            failed |= bool(problems)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
