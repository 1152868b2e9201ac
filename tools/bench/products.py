"""Times forms of the matrix product against an f16 `mma`, for each MAC: python3 tools/bench/products.py [LANESCOPE]

Each form replaces the product of an example, which then goes on counting k in bytes. There is one thread and no check.
"""

import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "scenarios/examples"
ROW_BYTES = 4096
# The forms take turns so many times, and the best time of each counts.
ROUNDS = 15
# The bits of an element, by the type of its buffer. int4 comes as u8.
BITS = {"f16": 16, "e4m3": 8, "e2m1x2": 4, "i8": 8, "u8": 4, "f64": 64}
# For `mma`: the type, the form, and the word that has its scales.
WARP_FORMS = {
    "f16 mma": ("f16", "m16n8k16.row.col.f32.f16.f16.f32", ""),
    "int8 mma": ("i8", "m16n8k32.row.col.s32.s8.s8.s32", ""),
    "int4 mma": ("u8", "m16n8k64.row.col.s32.s4.s4.s32", ""),
    "e4m3 mma": ("e4m3", "m16n8k32.row.col.kind::f8f6f4.f32.e4m3.e4m3.f32", ""),
    "mxfp8 mma": ("e4m3", "m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3.f32.ue8m0", "0x7e"),
    "nvfp4 mma": (
        "e2m1x2",
        "m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3",
        "0x3a393b35",
    ),
}
# For `tcgen05.mma`: the type, the kind, the instruction descriptor, and the type of its scales.
TENSOR_FORMS = {
    "f16 tcgen05": ("f16", "f16", 0x8200010, ""),
    "e4m3 tcgen05": ("e4m3", "f8f6f4", 0x8200010, ""),
    "mxfp8 tcgen05": ("e4m3", "mxf8f6f4.block_scale", 0x8A00000, "ue8m0"),
    "nvfp4 tcgen05": ("e2m1x2", "mxf4nvf4.block_scale.scale_vec::4X", 0x8200480, "ue4m3"),
}


def buffers(dtype: str, rows: int, columns: int) -> str:
    shape = ROW_BYTES * 8 // max(BITS[dtype], 8)
    return f"""[buffers]
        A = {{ dtype = "{dtype}", shape = [{rows}, {shape}], fill = "normal", seed = 1 }}
        B = {{ dtype = "{dtype}", shape = [{columns}, {shape}], fill = "normal", seed = 2 }}
        C = {{ dtype = "f32", shape = [{rows}, {columns}] }}\n"""


def warp_case(dtype: str, form: str, scales: str) -> tuple[str, str]:
    ptx = (EXAMPLES / "gemm/swizzled.ptx").read_text().replace(".target sm_80", ".target sm_120a")
    ptx = ptx.replace(".reg .f32", ".reg .b32")
    operands = f", {scales}, {{0, 0}}" * 2 if scales else ""
    launch = f'grid = [8, 8]\nblock = 128\nargs = ["A", "B", "C", 512, {ROW_BYTES // 2}]\n{buffers(dtype, 512, 512)}'
    return re.sub(r"m16n8k16\S+ (.*);", rf"{form} \1{operands};", ptx), launch


def f64_case() -> tuple[str, str]:
    """Pairs of registers make the operands, and all products share one accumulator."""
    ptx, launch = warp_case("f64", WARP_FORMS["f16 mma"][1], "")
    product = (
        r"mov.b64 a0, {\1}; mov.b64 a1, {\2}; mov.b64 b, {\3}; "
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {c0, c1, c2, c3}, {a0, a1}, {b}, {c0, c1, c2, c3};"
    )
    ptx = re.sub(r"mma\S+ {.*?}, *{([^,]+,[^,]+),(.*?)}, *{(.*?)}.*;", product, ptx)
    return ptx.replace(".reg .pred", ".reg .b64 a<2>, b, c<4>; .reg .pred", 1).replace("sm_120a", "sm_90"), launch


def non_finite_case(folder: Path, value: float) -> tuple[str, str]:
    """Every third element of A has that value, so that no instruction is without one."""
    a = np.random.default_rng(1).standard_normal((512, ROW_BYTES // 2)).astype(np.float16)
    a[:, ::3] = value
    path = folder / f"{value}.npy"
    np.save(path, a)
    ptx, launch = warp_case(*WARP_FORMS["f16 mma"])
    return ptx, launch.replace('fill = "normal", seed = 1', f'file = "{path}"')


def tensor_case(dtype: str, kind: str, descriptor: int, scales: str) -> tuple[str, str]:
    ptx = (EXAMPLES / "blackwell/kernel.ptx").read_text()
    ptx = re.sub(
        r"mxf8f6f4.block_scale (\S+ \S+ \S+) \S+ (\S+ \S+)", rf"{kind} \1 {descriptor}," + r" \2" * bool(scales), ptx
    )
    steps = ROW_BYTES // 128
    launch = f'grid = 1\nblock = 192\nshared = 67584\nargs = ["a", "b", "S", "S", "C", 16, {steps}]\n'
    launch += buffers(dtype, 2048, 128)
    launch += f'S = {{ dtype = "{scales or "u8"}", shape = [16, {steps}, 512], fill = "normal" }}\n[tensor_maps]\n'
    for name, rows in [("A", 2048), ("B", 128)]:
        fields = f'dtype = "u8", dims = [{ROW_BYTES}, {rows}], box = [128, 128], swizzle = "128B"'
        launch += f'{name.lower()} = {{ buffer = "{name}", {fields} }}\n'
    return ptx, launch


def seconds(program: str, ptx: str, launch: str) -> float:
    """The processor time of one run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        Path(folder, "launch.toml").write_text(f'ptx = "kernel.ptx"\n{launch}')
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [program, "run", f"{folder}/launch.toml", "--threads", "1", "--checks", "none"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def main(program: str = str(ROOT / "target/release/lanescope")) -> None:
    cases = {name: (form[0], warp_case(*form)) for name, form in WARP_FORMS.items()}
    cases |= {name: (form[0], tensor_case(*form)) for name, form in TENSOR_FORMS.items()}
    cases["f64 mma"] = ("f64", f64_case())
    with tempfile.TemporaryDirectory() as folder:
        cases |= {f"f16 with {it}": ("f16", non_finite_case(Path(folder), it)) for it in [-np.inf, np.nan]}
        # All have as many outputs and as many bytes of k.
        rounds = [[seconds(program, *case) * BITS[dtype] for dtype, case in cases.values()] for _ in range(ROUNDS)]
    costs = dict(zip(cases, map(min, *rounds), strict=True))
    for name, cost in costs.items():
        print(f"{name:14} {cost / costs['f16 mma']:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
