"""These tests are of the installed wheel. They need PyTorch, Triton, g++, and pip's nvcc and CUTLASS."""

import os
import subprocess
import sys
from pathlib import Path

import nvidia
import pytest

pytest_plugins = ["pytester"]

CUDA = next(Path(folder, "cu13") for folder in nvidia.__path__ if Path(folder, "cu13/bin/nvcc").exists())
SHARED_RUNTIME = ["-cudart", "none", f"-L{CUDA}/lib", "-l:libcudart.so.13"]


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    os.environ.update({name: str(tmp_path_factory.mktemp("cache")) for name in ["XDG_CACHE_HOME", "TRITON_CACHE_DIR"]})


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def build(source, *flags, runtime=SHARED_RUNTIME):
        program = tmp_path_factory.mktemp("program") / "program"
        source = Path(__file__).parent / "cuda" / source
        subprocess.run(
            [CUDA / "bin/nvcc", "-lineinfo", source, *flags, *runtime, f"-L{CUDA}/lib", "-o", program], check=True
        )
        return program

    return build


@pytest.fixture
def command(tmp_path):
    """The wheel's command, with both of its outputs in `stdout`."""

    def command(*arguments):
        words = [Path(sys.executable).with_name("lanescope"), *arguments]
        return subprocess.run(
            words, cwd=tmp_path, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=600
        )

    return command
