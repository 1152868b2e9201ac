"""The launches of the cases, and others that are made from them."""

import json
import math
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
CASES = Path(__file__).parent / "cases"

ELEMENT_BYTES = {"f32": 4, "i32": 4, "f16": 2, "bf16": 2, "e4m3": 1, "i8": 1}
F16_FORM = "m16n8k16.row.col.f32.f16.f16.f32"
# These forms take as many registers as `F16_FORM`. With each come the type of A and B, and that of C.
MMA_FORMS = {
    "bf16": ("m16n8k16.row.col.f32.bf16.bf16.f32", "bf16", "f32"),
    "tf32": ("m16n8k8.row.col.f32.tf32.tf32.f32", "f32", "f32"),
    "fp8": ("m16n8k32.row.col.f32.e4m3.e4m3.f32", "e4m3", "f32"),
    "int8": ("m16n8k32.row.col.s32.s8.s8.s32", "i8", "i32"),
}
# For each kernel, what grows with the rows of its output: an axis of the grid, arguments, and buffers with their axis.
GROWTH = {
    "gemm": (1, [3], {"A": 0, "C": 0}),
    "triton-matmul": (0, [3], {"A": 0, "C": 0}),
    "wgmma-gemm": (1, [], {"A": 0, "C": 0}),
    "triton-attention": (1, [], {"Q": 0, "K": 0, "V": 0, "O": 0}),
    "triton-softmax": (0, [], {"X": 0, "Y": 0}),
    "transpose": (1, [2], {"x": 0, "y": 1}),
}


def inline(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


class Launch:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem

    def keys(self) -> dict[str, Any]:
        keys = tomllib.loads(self.path.read_text())
        return keys | {"ptx": str((self.path.parent / keys["ptx"]).resolve())}

    def buffer_bytes(self) -> int:
        return sum(
            math.prod(buffer["shape"]) * ELEMENT_BYTES[buffer["dtype"]] for buffer in self.keys()["buffers"].values()
        )


def written(path: Path, keys: dict[str, Any]) -> Launch:
    path.write_text("".join(f"{key} = {inline(value)}\n" for key, value in keys.items()))
    return Launch(path)


def retyped(gemm: Launch, name: str, folder: Path) -> Launch:
    """The same kernel and sizes with another mma. The kernel goes on counting K in units of two bytes."""
    form, operands, results = MMA_FORMS[name]
    keys = gemm.keys()
    ptx = folder / f"{name}.ptx"
    text = Path(keys["ptx"]).read_text().replace(F16_FORM, form).replace(".reg .f32", ".reg .b32")
    ptx.write_text(text.replace(".target sm_80", ".target sm_90"))
    keys["args"][5] = keys["args"][5] * ELEMENT_BYTES[operands] // 2
    for buffer, dtype in [("A", operands), ("B", operands), ("C", results)]:
        keys["buffers"][buffer]["dtype"] = dtype
    return written(folder / f"{name}.toml", keys | {"ptx": str(ptx)})


def tenfold(launch: Launch, folder: Path) -> Launch:
    keys = launch.keys()
    axis, arguments, buffers = GROWTH[Path(keys["ptx"]).parent.name]
    keys["grid"][axis] *= 10
    for argument in arguments:
        keys["args"][argument] *= 10
    for name, buffer_axis in buffers.items():
        keys["buffers"][name]["shape"][buffer_axis] *= 10
    for tensor_map in keys.get("tensor_maps", {}).values():
        tensor_map["dims"] = keys["buffers"][tensor_map["buffer"]]["shape"][::-1]
    return written(folder / f"{launch.name}.toml", keys)


def counter(blocks: int, folder: Path) -> Launch:
    """Each thread takes a ticket from one counter."""
    buffers = {"count": {"dtype": "i32", "shape": [1]}, "tickets": {"dtype": "i32", "shape": [256 * blocks]}}
    keys = {"ptx": str(CASES.parent / "kernels/counter/kernel.ptx"), "grid": [blocks], "block": [256]}
    return written(folder / f"counter-{blocks}.toml", keys | {"args": [*buffers], "buffers": buffers})
