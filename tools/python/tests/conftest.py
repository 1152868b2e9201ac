"""These tests are of the installed wheel. They need PyTorch, Triton, g++, Chromium and `.ci/wheel-requirements.txt`."""

import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nvidia
import pytest

pytest_plugins = ["pytester"]

CUDA = next(Path(folder, "cu13") for folder in nvidia.__path__ if Path(folder, "cu13/bin/nvcc").exists())
SHARED_RUNTIME = ["-cudart", "none", f"-L{CUDA}/lib", "-l:libcudart.so.13"]
collect_ignore = ["projects"]


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    os.environ.update({name: str(tmp_path_factory.mktemp("cache")) for name in ["XDG_CACHE_HOME", "TRITON_CACHE_DIR"]})


@pytest.fixture
def toolkit(monkeypatch):
    """Puts pip's `nvcc` where builds look for it."""
    monkeypatch.setenv("CUDA_HOME", str(CUDA))
    for name, folder in [("PATH", "bin"), ("LIBRARY_PATH", "lib"), ("LD_LIBRARY_PATH", "lib")]:
        monkeypatch.setenv(name, str(CUDA / folder), prepend=os.pathsep)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def build(source, *flags, runtime=SHARED_RUNTIME, under_exec=False):
        program = tmp_path_factory.mktemp("program") / "program"
        source = Path(__file__).parent / "cuda" / source
        prefix = [Path(sys.executable).with_name("lanescope"), "exec"] if under_exec else []
        words = [*prefix, CUDA / "bin/nvcc", "-lineinfo", source, *flags, *runtime, f"-L{CUDA}/lib", "-o", program]
        subprocess.run(words, check=True)
        return program

    return build


@pytest.fixture(scope="session")
def cutlass_source():
    return Path(importlib.util.find_spec("cutlass_library").origin).parent / "source"


@pytest.fixture(scope="session")
def cutlass_examples(build, cutlass_source):
    include = [f"-I{cutlass_source / folder}" for folder in ["include", "tools/util/include", "examples/common"]]
    flags = ["-arch=sm_80", "-std=c++17", "--expt-relaxed-constexpr", *include]
    examples = ["cute/tutorial/sgemm_sm80.cu", "14_ampere_tf32_tensorop_gemm/ampere_tf32_tensorop_gemm.cu"]
    return [*ThreadPoolExecutor().map(lambda example: build(cutlass_source / "examples" / example, *flags), examples)]


@pytest.fixture
def command(tmp_path):
    """The wheel's command, with both of its outputs in `stdout`."""

    def command(*arguments):
        words = [Path(sys.executable).with_name("lanescope"), *arguments]
        return subprocess.run(
            words, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600
        )

    return command


@pytest.fixture
def report(tmp_path):
    """Reads the file that `--json report.json` has written."""
    return lambda: json.loads((tmp_path / "report.json").read_text())
