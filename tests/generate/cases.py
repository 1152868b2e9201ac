"""Writes case folders (see ../README.md), and asks `ptxas` which instructions exist."""

import json
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

HEADER = ".version 8.7\n.target sm_90\n.address_size 64\n\n"


def write_case(
    folder: Path,
    about: str,
    ptx: str,
    shape: tuple[int, int],
    inputs: dict[str, NDArray[np.generic]],
    output: tuple[str, Sequence[int]],
) -> None:
    """A case of `shape` = (blocks, threads), whose arguments are the inputs in order and then `out`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.ptx").write_text(f"// {about}\n{HEADER}{ptx}")
    (folder / "case.json").write_text(json.dumps({"about": about}) + "\n")
    save_file(inputs, folder / "inputs.safetensors")
    buffers = "".join(f'{name} = {{ file = "inputs.safetensors" }}\n' for name in inputs)
    (folder / "launch.toml").write_text(
        f'ptx = "kernel.ptx"\ngrid = [{shape[0]}]\nblock = [{shape[1]}]\nargs = {json.dumps([*inputs, "out"])}\n\n'
        f'[buffers]\n{buffers}out = {{ dtype = "{output[0]}", shape = {list(output[1])} }}\n'
    )


def accepted(prologue: str, lines: Sequence[str]) -> list[str]:
    """The `lines` that `ptxas` assembles in a kernel that starts with `prologue`."""
    kept = list(lines)
    first = (HEADER + prologue).count("\n") + 1
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "forms.ptx")
        while True:
            source.write_text(HEADER + prologue + "\n".join(kept) + "\n}\n")
            command = ["ptxas", "-arch=sm_90", "-O0", str(source), "-o", f"{scratch}/forms.cubin"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                return kept
            refused = {int(line) - first for line in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
            if not any(0 <= index < len(kept) for index in refused):
                raise RuntimeError(done.stderr)
            kept = [line for index, line in enumerate(kept) if index not in refused]
