"""Runs one program in lanescope and on the GPU."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cases import HEADER
from safetensors.numpy import load_file, save_file

from .gpu import Gpu
from .tree import ROW_BYTES, Program
from .values import inputs

# The flags of `ptxas`. `plain` is the PTX as written, as lanescope runs that of `nvcc -G`.
MODES = {"off": ["--fmad=false"], "on": [], "plain": ["--fmad=false", "-O0"]}


def write_inputs(parent: Path) -> None:
    parent.mkdir(parents=True, exist_ok=True)
    save_file({"inputs": inputs()}, parent / "inputs.safetensors")


def write_case(folder: Path, program: Program, header: str = HEADER) -> None:
    """A case whose inputs lie in the folder above."""
    folder.mkdir(exist_ok=True)
    (folder / "kernel.ptx").write_text(header + program.ptx())
    (folder / "launch.toml").write_text(
        f'ptx = "kernel.ptx"\ngrid = [{program.blocks}]\nblock = [{program.threads}]\nargs = ["inputs", "out"]\n\n'
        '[buffers]\ninputs = { file = "../inputs.safetensors" }\n'
        f'out = {{ dtype = "u64", shape = [{program.blocks * program.threads}, {ROW_BYTES // 8}] }}\n'
    )


@dataclass(frozen=True)
class Simulated:
    # The bytes of the buffer `out`, or the first error.
    out: bytes | str
    warp_instructions: int = 0


class Runner:
    def __init__(self, lanescope: Path, scratch: Path, gpu: Gpu | None) -> None:
        self.lanescope = lanescope.resolve()
        self.folder = scratch / "case"
        self.gpu = gpu
        write_inputs(scratch)

    def simulate(self, program: Program, mode: str) -> Simulated:
        write_case(self.folder, program, HEADER.replace("sm_90", "sm_90, debug") if mode == "plain" else HEADER)
        flags = ["--fmad", "on" if mode == "on" else "off", "--threads", "1", "--json", "report.json"]
        command = [str(self.lanescope), "run", "launch.toml", *flags, "--out", "out.safetensors"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            return Simulated(done.stderr)
        report = json.loads((self.folder / "report.json").read_text())
        errors = [
            f"{finding['kind']}: {finding['message']}"
            for finding in report["findings"]
            if finding["severity"] == "error"
        ]
        out = errors[0] if errors else load_file(self.folder / "out.safetensors")["out"].tobytes()
        return Simulated(out, report["warp_instructions"])

    def assemble(self, program: Program, mode: str) -> bytes | str:
        write_case(self.folder, program)
        command = ["ptxas", "-arch=sm_90", *MODES[mode], "kernel.ptx", "-o", "kernel.cubin"]
        try:
            done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False, timeout=20)
        except subprocess.TimeoutExpired:
            return "ptxas does not end"
        if done.returncode:
            return f"ptxas ends with {done.returncode}: {done.stderr}"
        return (self.folder / "kernel.cubin").read_bytes()

    def launch(self, program: Program, mode: str) -> bytes | str:
        assert self.gpu
        cubin = self.assemble(program, mode)
        return (
            cubin if isinstance(cubin, str) else self.gpu.launch(program.seed, cubin, program.blocks, program.threads)
        )

    def results(self, program: Program, mode: str) -> tuple[Simulated, bytes | str]:
        """The results of lanescope and of the GPU. A program is launched only if lanescope ran it without an error."""
        ours = self.simulate(program, mode)
        return ours, "not launched" if isinstance(ours.out, str) else self.launch(program, mode)
