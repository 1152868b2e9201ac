"""Compiles the cases, and writes each as a folder that can be recorded and simulated. It needs nvcc and Triton."""

import json
import re
import subprocess
import tomllib
from pathlib import Path

from case import Buffer, Case, Cuda, Scenario, Triton

SOURCES = Path(__file__).parent
TRITON_TYPES = {"f32": "fp32", "f16": "fp16", "bf16": "bf16", "i8": "i8", "i32": "i32", "e4m3": "fp8e4nv"}


def inline(value: object) -> str:
    """A value in TOML."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(each)}" for key, each in value.items()) + " }"
    return json.dumps(value)


def declaration(dtype: str, shape: list[int], is_random: bool) -> dict[str, object]:
    return {"dtype": dtype, "shape": shape} | ({"fill": "normal"} if is_random else {})


def bind(arguments: list[Buffer | int]) -> dict[str, object]:
    """The keys of a launch file that give these arguments."""
    buffers = {}
    maps = {}
    values = list[str | int]()
    for index, argument in enumerate(arguments):
        name = f"arg{index}"
        if isinstance(argument, int):
            values.append(argument)
            continue
        buffers[name] = declaration(argument.dtype, [argument.elements], argument.is_random)
        if argument.is_random:
            buffers[name]["seed"] = index
        if argument.descriptor is None:
            values.append(name)
            continue
        width, box_rows, _ = argument.descriptor
        rows = argument.elements // width
        layout = {"dims": [width, rows], "strides": [2 * width], "box": [64, box_rows], "swizzle": "128B"}
        maps[f"map{index}"] = {"buffer": name, **layout}
        values += [f"map{index}", rows, width, width, 1]
    return {"args": values, "buffers": buffers} | ({"tensor_maps": maps} if maps else {})


def cuda_launch(case: Cuda, folder: Path) -> dict[str, object]:
    source = next(path for path in SOURCES.glob("*.cu") if re.search(rf"KERNEL.* {case.kernel}\(", path.read_text()))
    ptx = folder.parent / f"{source.stem}.ptx"
    if not ptx.exists():
        subprocess.run(["nvcc", "-arch=sm_90", "-std=c++20", "-ptx", source, "-o", ptx], check=True)
    launch = {"ptx": f"../{ptx.name}", "kernel": case.kernel, "grid": case.grid, "block": case.block}
    return launch | bind(case.arguments)


def triton_type(argument: Buffer | int) -> str:
    if isinstance(argument, int):
        return "i32"
    element = TRITON_TYPES[argument.dtype]
    return f"tensordesc<{element}{list(argument.descriptor[1:])}>" if argument.descriptor else f"*{element}"


def triton_launch(case: Triton, folder: Path) -> dict[str, object]:
    import triton
    import triton_products
    import triton_rows
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel = (vars(triton_products) | vars(triton_rows))[case.kernel]
    types = [*map(triton_type, case.arguments), *["constexpr"] * len(case.constants)]
    constants = dict(zip(kernel.arg_names[len(case.arguments) :], case.constants, strict=True))
    aligned = [each % 16 == 0 if isinstance(each, int) else not each.descriptor for each in case.arguments]
    hints = {(index,): [["tt.divisibility", 16]] for index, is_aligned in enumerate(aligned) if is_aligned}
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants, hints)
    compiled = triton.compile(source, GPUTarget("cuda", case.target, 32), case.options)
    (folder / "kernel.ptx").write_text(compiled.asm["ptx"])
    sizes = {"grid": case.grid, "block": [32 * compiled.metadata.num_warps], "shared": compiled.metadata.shared}
    # Triton adds two pointers to scratch memory, which these kernels do not use.
    return {"ptx": "kernel.ptx", **sizes} | bind([*case.arguments, 0, 0])


def scenario_launch(case: Scenario, folder: Path, program: Path) -> dict[str, object]:
    """The scenario's launch, with filled buffers in place of its files."""
    command = [str(program), "scenario", *case.command.split(), "--checks", "none", "--emit", str(folder)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    launch = tomllib.loads((folder / "launch.toml").read_text())
    data = (folder / "inputs.safetensors").read_bytes()
    tensors = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    for name, buffer in launch["buffers"].items():
        stored = tensors.get(name, buffer)
        dtype = stored["dtype"].lower().removeprefix("f8_")
        launch["buffers"][name] = declaration(dtype, stored["shape"], name in tensors and dtype[0] in "fb")
    for path in folder.glob("*.safetensors"):
        path.unlink()
    return {key: value for key, value in launch.items() if key not in ["expect", "intent"]}


def write(case: Case, parent: Path, program: Path) -> None:
    folder = parent / case.name
    folder.mkdir(parents=True, exist_ok=True)
    match case:
        case Cuda():
            launch = cuda_launch(case, folder)
        case Triton():
            launch = triton_launch(case, folder)
        case Scenario():
            launch = scenario_launch(case, folder, program)
    (folder / "launch.toml").write_text("".join(f"{key} = {inline(value)}\n" for key, value in launch.items()))
